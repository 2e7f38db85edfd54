"""Time the VAE's training with banded attention beside its twin, which encodes every window on its own.

Both train the same network with the default settings. The twin is timed at the paper's batch of 100, at
1,000 and at the default batch, and the fastest counts.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

from popgen.compute import load_keras, using_threads
from popgen.er_spec import Vae

LEAST_RATIO, TIMES = 30, 6


def rate(model, rows, width, focal, seconds):
    """Examples a second, on batches of `rows` stretches of `width` SNPs of which `focal` are examples."""
    from popgen.er_network import compile_for_training

    rng = np.random.default_rng(1)
    inputs = (
        rng.random((rows, width, TIMES), np.float32),
        np.ones((rows, width), np.float32),
        rng.standard_normal((rows, focal, Vae().latent), np.float32),
    )
    targets = rng.random((rows, focal, 1), np.float32)
    compile_for_training(model, Vae())
    for _ in range(2):
        model.train_on_batch(inputs, targets)
    steps, start = 0, time.perf_counter()
    while time.perf_counter() < start + seconds:
        model.train_on_batch(inputs, targets)
        steps += 1
    return steps * rows * focal / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=3, help="for each timing")
    options, spec = parser.parse_args(), Vae()
    with using_threads(options.threads):
        load_keras()
        from er_network_twin import PerWindow

        from popgen.er_network import VaeNetwork

        def network():
            return VaeNetwork(spec, TIMES, True, np.random.default_rng(1))

        twin = {
            batch: rate(PerWindow(network()), batch, 2 * spec.window + 1, 1, options.seconds)
            for batch in (100, 1000, spec.batch)
        }
        for batch, found in twin.items():
            print(f"per window, batch {batch:>5,}: {found:9,.0f} examples a second")
        stretch = spec.stretch
        banded = rate(network(), spec.batch // stretch, stretch + 2 * spec.window, stretch, options.seconds)
    ratio = banded / max(twin.values())
    print(f"banded,     batch {spec.batch:>5,}: {banded:9,.0f} examples a second; {ratio:.0f} times")
    return 0 if ratio >= LEAST_RATIO else f"the ratio is below {LEAST_RATIO}"


if __name__ == "__main__":
    sys.exit(main())
