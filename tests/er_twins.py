"""Plain versions of the forecaster's fast paths, for tests to compare them with."""

import numpy as np
from scipy import special

from popgen.er_moments import spread_of
from popgen.er_simulate import Founders, Pedigree


def hand_down_plain(founders: Founders, pedigree: Pedigree) -> np.ndarray:
    """Every generation's alleles, (generation, haplotype, SNP): the twin of `allele_counts`."""
    history = [np.ascontiguousarray(founders.alleles(slice(None)).T)]
    generation, child = np.divmod(pedigree.crossover_gamete, founders.haplotypes)
    for index, source in enumerate(pedigree.source):
        switches = np.zeros(history[0].shape, int)
        for gamete, pos in zip(
            child[generation == index], pedigree.crossover_pos[generation == index], strict=True
        ):
            switches[gamete] += founders.pos > pos
        history.append(np.take_along_axis(history[-1], source[:, None] ^ (switches % 2), axis=0))
    return np.stack(history)


def interval_plain(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 5% and 95% points of the beta distribution with these moments."""
    size = 1 / spread_of(mean, sd) - 1
    low, high = (special.betaincinv(mean * size, (1 - mean) * size, level) for level in (0.05, 0.95))
    return low, high


def simulate_wright_fisher(
    start: np.ndarray, s: np.ndarray | float, ne: int, generations: int, rng: np.random.Generator
) -> np.ndarray:
    """Frequencies after some generations of selection and binomial drift: the twin of `WrightFisher`."""
    p = start
    for _ in range(generations):
        p = rng.binomial(2 * ne, np.clip(p + s * p * (1 - p) / (2 * (1 + s * p)), 0, 1)) / (2 * ne)
    return p
