"""Training a discriminator on real against simulated windows, and scoring it."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from .gan_network import Architecture, Discriminator
from .gan_spec import NetworkSettings
from .gan_windows import WindowSource, join
from .sim_generator import Scenario

#: Training draws its windows about this many at a time.
_DRAW = 5000
#: Some simulated windows share a region, which adds about a quarter to their variance.
_SHARED_REGIONS = 1.25


class Training(NamedTuple):
    """What a run's networks have in common."""

    settings: NetworkSettings
    device: str
    #: In a window.
    snps: int
    #: Real and simulated windows behind a score.
    windows: int


class Accuracy(NamedTuple):
    estimate: float
    low: float
    high: float


def new_discriminator(
    architecture: Architecture, settings: NetworkSettings, device: str, rng: np.random.Generator
) -> Discriminator:
    weights = architecture.initial_weights(rng)
    if settings.engine == "numba" or (settings.engine == "auto" and device == "cpu"):
        from .gan_numba import CompiledDiscriminator

        return CompiledDiscriminator(architecture, settings, weights)
    from .gan_keras import KerasDiscriminator

    return KerasDiscriminator(architecture, settings, weights, device, seed=int(rng.integers(2**30)))


def generator_loss(logits: np.ndarray) -> np.ndarray:
    """-log D(z) for each window."""
    return np.logaddexp(0, -logits.astype(float))


def train(
    network: Discriminator,
    source: WindowSource,
    scenario: Scenario,
    batches: int,
    batch: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Train on real windows against fresh simulated ones. Returns the scores of the last ten batches."""
    labels = np.repeat(np.array([[1], [0]], np.float32), batch, axis=0)
    seen: list[np.ndarray] = []
    while len(seen) < batches:
        count = min(batches - len(seen), max(1, _DRAW // batch)) * batch
        real, simulated = source.real(count, rng)[0], source.simulated(scenario, count, rng)
        for start in range(0, count, batch):
            part = slice(start, start + batch)
            seen.append(network.step(join([real.take(part), simulated.take(part)]), labels, rng)[:, 0])
    return scores(*np.split(np.array(seen[-10:]), 2, axis=1))


def scores(real: np.ndarray, simulated: np.ndarray) -> dict[str, float]:
    """Accuracies and the discriminator's loss, from the logits of real and simulated windows."""
    accuracies = {"real": float((real >= 0).mean()), "simulated": float((simulated < 0).mean())}
    return accuracies | {
        "overall": sum(accuracies.values()) / 2,
        "loss": float(generator_loss(real).mean() + generator_loss(-simulated).mean()),
    }


def held_out_accuracy(
    network: Discriminator, source: WindowSource, scenario: Scenario, count: int, rng: np.random.Generator
) -> Accuracy:
    """With a 95% interval in which each genomic block counts once, however many windows it gave."""
    windows, block = source.real(count, rng)
    real = network.logits(windows)[:, 0] >= 0
    simulated = network.logits(source.simulated(scenario, count, rng))[:, 0] < 0
    blocks = max(len(np.unique(block)), 2)
    between = (np.bincount(block, real - real.mean()) ** 2).sum() / count**2 * blocks / (blocks - 1)
    error = np.sqrt(max(between, real.var() / count) + _SHARED_REGIONS * simulated.var() / count) / 2
    estimate = float(real.mean() + simulated.mean()) / 2
    margin = float(stats.t.isf(0.025, blocks - 1) * error)
    return Accuracy(estimate, max(0.0, estimate - margin), min(1.0, estimate + margin))
