"""Do the simulations pass for real? A fresh discriminator decides, beside a check of its power."""

from typing import Any

import demes
import numpy as np
from scipy import stats

from .fit_spec import FitSpec
from .gan_network import Discriminator, new_discriminator, sharp_architecture, train
from .gan_windows import WindowSource
from .sim_generator import Generator, Scenario
from .sim_history import tabulate

#: The power check multiplies every population size by this.
PERTURBATION = 1.3
#: The share of blocks kept for scoring.
_HELD_OUT = 0.4
#: An accuracy counts as better than a coin only if its whole interval lies above this.
_COIN = 0.51


def resized(generator: Generator, scenario: Scenario, factor: float) -> Scenario:
    """The same history with every population `factor` times as large."""
    document = scenario.graph.asdict()
    for epoch in (epoch for deme in document["demes"] for epoch in deme["epochs"]):
        epoch["start_size"] *= factor
        epoch["end_size"] *= factor
    graph = demes.Graph.fromdict(document)
    return Scenario(scenario.values, graph, tabulate(graph, generator.samples))


def _accuracy(
    network: Discriminator, source: WindowSource, scenario: Scenario, count: int, rng: np.random.Generator
) -> dict[str, float]:
    """With a 95% interval in which each genomic block counts once, however many windows it gave."""
    windows, block = source.real(count, rng)
    real = network.logits(windows)[:, 0] >= 0
    simulated = network.logits(source.simulated(scenario, count, rng))[:, 0] < 0
    blocks = max(len(np.unique(block)), 2)
    between = (np.bincount(block, real - real.mean()) ** 2).sum() / count**2 * blocks / (blocks - 1)
    # Some simulated windows share a region, which adds about a quarter to their variance.
    error = np.sqrt(max(between, real.var() / count) + 1.25 * simulated.var() / count) / 2
    estimate, margin = (
        float(real.mean() + simulated.mean()) / 2,
        float(stats.t.isf(0.025, blocks - 1) * error),
    )
    return {"estimate": estimate, "low": max(0.0, estimate - margin), "high": min(1.0, estimate + margin)}


def discriminate(
    spec: FitSpec, generator: Generator, scenario: Scenario, device: str, rng: np.random.Generator
) -> tuple[dict[str, float], Discriminator]:
    """Train a new network against `scenario` on some blocks, and score it on the others."""
    held_out = generator.layout.held_out(_HELD_OUT)
    training, unseen = (WindowSource(generator, spec.S, blocks) for blocks in (~held_out, held_out))
    network = new_discriminator(sharp_architecture(generator.layout, spec.S), spec.network, device, rng)
    train(network, training, scenario, spec.match.verdict_batches, spec.network.batch, rng)
    return _accuracy(network, unseen, scenario, spec.evaluation_windows, rng), network


def verdict(
    fitted: dict[str, float] | None, power: dict[str, float] | None, telling: list[dict[str, Any]]
) -> dict[str, Any]:
    """`rejected`, `passed` or `inconclusive`, in plain words. Accuracies are None without windows."""

    def told(accuracy: dict[str, float]) -> str:
        return f"{accuracy['estimate']:.1%} of the time ({accuracy['low']:.1%} to {accuracy['high']:.1%})"

    caught = fitted is not None and fitted["low"] > _COIN
    # To pass, the fit must also be clearly harder to catch than the known error is.
    powerful = fitted and power and power["low"] > _COIN and fitted["high"] < power["estimate"]
    status = "rejected" if caught or telling else "passed" if powerful else "inconclusive"
    words = {
        "rejected": ["The simulations do not pass for real."],
        "passed": ["The simulations pass for real."],
        "inconclusive": ["There is too little data to say whether the simulations pass for real."],
    }[status]
    if fitted and power:
        words.append(
            f"On blocks that it never saw, a fresh discriminator is right {told(fitted)}; a coin gets 50%. "
            f"Trained alike against sizes {PERTURBATION - 1:.0%} too large, it is right {told(power)}."
        )
    else:
        words.append("No discriminator was trained, so the verdict rests on the statistics alone.")
    if telling:
        worst = [f"{item['name']} ({item['simulated_excess']:+.0%})" for item in telling[:3]]
        words.append(f"What gives them away, as simulated against real: {'; '.join(worst)}.")
    elif caught:
        words.append("No single statistic gives them away.")
    return {"status": status, "text": " ".join(words), "accuracy": fitted, "power": power, "telling": telling}
