"""Both methods beside the plain twin, on Table 2's setting: `im`, 98 + 98 haplotypes, 165 Mb.

The plain twin runs msprime on 50 kb for each window, and the Keras network on all rows, with the same cores.
An accepted iteration scores 60 proposals at the truth and then trains on 100 batches.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from fresh_process import POPGEN, timed

SPEC = Path(__file__).parents[2] / "specs" / "table2.yaml"
ENGINES = {"fast": {}, "plain": {"engine": "msprime", "network.engine": "plain"}}
MIN_ITERATION_RATIO, MIN_FIT_RATIO, MAX_MEMORY = 100, 300, 2e9


def iterations_here(engine, count, cache):
    """Print the seconds of each accepted iteration."""
    import numpy as np

    from popgen.compute import using_threads
    from popgen.fit_setup import set_up
    from popgen.fit_spec import FitSpec
    from popgen.gan_anneal import Annealer
    from popgen.gan_training import Training
    from popgen.spec import load_spec

    spec = load_spec(FitSpec, SPEC, {"method": "anneal"} | ENGINES[engine])
    rng, seconds = np.random.default_rng(1), []
    with using_threads(None):
        setup = set_up(spec, Path(cache))
        truth = {name: setup.truth[name] for name in setup.space.free}
        annealer = Annealer(
            spec.anneal,
            Training(spec.network, "cpu", spec.S, spec.evaluation_windows),
            setup.generator,
            setup.space,
            rng,
        )
        annealer.start(truth, rng)
        annealer._train(truth, 3, rng)  # compiles
        while len(seconds) < int(count):
            annealer.chain.current = truth
            started = time.perf_counter()
            annealer.iterate(rng)
            if annealer.chain.trace[-1]["accepted"]:
                seconds.append(time.perf_counter() - started)
    print(json.dumps(seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("iterations", nargs="?", type=int, default=3, help="of the plain twin; default 3")
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return iterations_here(*options.here)

    with tempfile.TemporaryDirectory() as folder:
        usage, iteration = {}, {}
        for engine, count in (("fast", 5 * options.iterations), ("plain", options.iterations)):
            usage[engine] = timed([sys.executable, __file__, "--here", engine, str(count), folder])
            iteration[engine] = statistics.mean(json.loads(usage[engine].output))
            peak = usage[engine].peak_bytes / 1e6
            print(f"{engine}: {iteration[engine]:.2f} s an iteration, peak {peak:,.0f} MB", flush=True)
        fit = [*POPGEN, "fit", SPEC, "--cache", folder, "--out"]
        timed([*fit, f"{folder}/compile", "--set", "study.bases=2e6", "--set", "match.verdict_batches=1"])
        usage["match"] = timed([*fit, f"{folder}/match"])
        estimation = json.loads(Path(folder, "match", "result.json").read_bytes())["estimation_seconds"]

    ratio, plain_run = iteration["plain"] / iteration["fast"], 300 * iteration["plain"]
    print(f"The annealer is {ratio:.0f} times faster than its plain twin (target {MIN_ITERATION_RATIO})")
    print(f"300 plain iterations would take {plain_run / 3600:.1f} hours")
    print(f"match, estimates and intervals: {estimation:.1f} s, 1/{plain_run / estimation:.0f} of that")
    whole = plain_run / usage["match"].seconds
    print(f"match, with verdict and report: {usage['match']}, 1/{whole:.0f} (target 1/{MIN_FIT_RATIO})")
    small = max(usage["fast"].peak_bytes, usage["match"].peak_bytes) <= MAX_MEMORY
    return 0 if small and ratio >= MIN_ITERATION_RATIO and whole >= MIN_FIT_RATIO else "a limit was missed"


if __name__ == "__main__":
    sys.exit(main())
