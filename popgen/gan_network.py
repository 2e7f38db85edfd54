"""The paper's permutation-invariant CNN (its Figure 2): its shape, its weights and what each engine
offers."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .gan_windows import Windows, region_bases
from .sim_generator import Layout

TAPS, FILTERS_1, FILTERS_2, HIDDEN = 5, 32, 64, 128


@dataclass(frozen=True)
class Architecture:
    #: Haplotypes of each population.
    haplotypes: tuple[int, ...]
    #: Without phase, a row is an individual, coded -1, 0 or +1 for 0, 1 or 2 minor alleles.
    phased: bool
    snps: int
    #: Distances between SNPs are divided by this.
    distance_unit: float
    pooling: str = "sum"
    outputs: int = 1

    @property
    def rows(self) -> tuple[int, ...]:
        return tuple(count if self.phased else count // 2 for count in self.haplotypes)

    @property
    def positions(self) -> int:
        """Positions left after two convolutions, each followed by pooling of pairs."""
        return ((self.snps - TAPS + 1) // 2 - TAPS + 1) // 2

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each layer's kernel and bias, in Keras's order."""
        flat = len(self.haplotypes) * self.positions * FILTERS_2
        kernels = [(1, TAPS, 2, FILTERS_1), (1, TAPS, FILTERS_1, FILTERS_2)]
        dense = [(flat, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, self.outputs)]
        return [shape for kernel in [*kernels, *dense] for shape in (kernel, kernel[-1:])]

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """All weights in one vector: Glorot-uniform kernels and zero biases, as Keras would start."""
        parts = []
        for shape in self.shapes:
            limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:]))) if len(shape) > 1 else 0
            parts.append(rng.uniform(-limit, limit, math.prod(shape)))
        return np.concatenate(parts).astype(np.float32)

    def split(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views of the weight vector, shaped as `shapes`."""
        parts = np.split(weights, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def published_architecture(layout: Layout, snps: int, pooling: str) -> Architecture:
    """The paper's scaling. Sums over 198 rows make the first steps so large that most dense units die, and
    distances over the region's 50 kb are too small to learn from."""
    genome = layout.genome
    return Architecture(
        tuple(genome.populations.values()), genome.phased, snps, region_bases(layout, snps), pooling
    )


def scaled_architecture(layout: Layout, snps: int, pooling: str = "sum", outputs: int = 1) -> Architecture:
    """The same network up to two fixed factors, which bring its inputs and pooled values near 1."""
    genome, scaled = layout.genome, "mean" if pooling == "sum" else pooling
    return Architecture(
        tuple(genome.populations.values()), genome.phased, snps, layout.spacing, scaled, outputs
    )


class Discriminator(Protocol):
    """A network with its optimiser. A positive logit means real."""

    architecture: Architecture

    @property
    def weights(self) -> np.ndarray: ...

    def logits(self, windows: Windows) -> np.ndarray:
        """(windows, outputs), without dropout."""

    def step(self, windows: Windows, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One Adam step on twice the mean of cross-entropy less weighted entropy. Returns the logits."""

    def state(self) -> dict[str, np.ndarray]:
        """`weights`, Adam's two `moments` of each and its count of `steps`, which any engine can restore."""

    def restore(self, state: dict[str, np.ndarray]) -> None: ...
