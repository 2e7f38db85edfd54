"""Steps of observation: what sequencing, calling and filtering did to the real genome, done to simulations.

Each step learns from the real file, changes simulated calls in place, and tells the user. `STEPS` gives their
order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numba import njit

from .compiled import EVEN_BITS, ONE, bare_njit, inlined, popcount, uniform
from .genome_store import Genome
from .sim_models import Values
from .sim_regions import Regions


class Calls(NamedTuple):
    """Regions on their way through the steps. Positions are on the genome's axis."""

    offsets: np.ndarray
    position: np.ndarray
    #: (SNPs, words) a bit for each haplotype that carries the allele, and for each that was called.
    alleles: np.ndarray
    called: np.ndarray
    #: (SNPs,) false once a step has dropped the SNP.
    kept: np.ndarray
    #: (regions, 2) where each region stands.
    places: np.ndarray


class Step(Protocol):
    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        """The step for this genome; None if it never happened there."""

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        """`values` holds the parameters, and `state` the random state."""

    def describe(self, values: Values) -> str:
        """What the simulations get, for the report; nothing if there is nothing to tell."""


@inlined
def _count(bits: np.ndarray, row: int) -> int:
    count = 0
    for w in range(bits.shape[1]):
        count += popcount(bits[row, w])
    return count


@bare_njit()
def _merge_repeats(calls: Calls, state: np.ndarray) -> None:
    for r in range(len(calls.places)):
        first = calls.offsets[r]
        for row in range(first + 1, calls.offsets[r + 1]):
            if calls.position[row] != calls.position[first]:
                first = row
                continue
            calls.kept[first] &= uniform(state) < 1 / 3
            calls.kept[row] = False
            for w in range(calls.alleles.shape[1]):
                calls.alleles[first, w] ^= calls.alleles[row, w]


class FiniteSites:
    """A second mutation at a base makes a third allele two times in three (Jukes and Cantor 1969), and the
    site is then no biallelic SNP."""

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls()

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _merge_repeats(calls, state)

    def describe(self, values: Values) -> str:
        return ""


@njit(cache=True, nogil=True)
def _keep_inside(calls: Calls, intervals: np.ndarray) -> None:
    for r in range(len(calls.places)):
        i = np.searchsorted(intervals[:, 1], calls.places[r, 0], side="right")
        for row in range(calls.offsets[r], calls.offsets[r + 1]):
            while i < len(intervals) and intervals[i, 1] <= calls.position[row]:
                i += 1
            calls.kept[row] &= i < len(intervals) and intervals[i, 0] <= calls.position[row]


@dataclass(frozen=True)
class Holes:
    """Bases that could not be called hold no SNP."""

    callable: np.ndarray
    share: float

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        share = 1 - np.diff(genome.callable).sum() / np.diff(genome.segments).sum()
        return cls(np.array(genome.callable), share) if share and genome.masking == "mirror" else None

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _keep_inside(calls, self.callable)

    def describe(self, values: Values) -> str:
        return f"the holes of the mask, which take {self.share:.1%} of the bases"


@njit(cache=True, nogil=True)
def _lose_calls(calls: Calls, real_position: np.ndarray, missing: np.ndarray) -> None:
    for r in range(len(calls.places)):
        real = np.searchsorted(real_position, calls.places[r, 0])
        for row in range(calls.offsets[r], calls.offsets[r + 1]):
            if calls.kept[row]:
                for w in range(missing.shape[1]):
                    calls.called[row, w] &= ~missing[real % len(missing), w]
                real += 1


@dataclass(frozen=True)
class MissingCalls:
    """A region's SNPs take, in order, the missing calls of the real SNPs where it stands."""

    position: np.ndarray
    missing: np.ndarray

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        return None if genome.missing is None else cls(genome.position, genome.missing)

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _lose_calls(calls, self.position, self.missing)

    def describe(self, values: Values) -> str:
        return "the missing calls of the real SNPs"


@bare_njit()
def fold(alleles: np.ndarray, called: np.ndarray, phased: bool) -> None:
    """Recode real or simulated SNPs so that 1 is a called minor allele: a missing call reads as the major.

    Nothing of the reference or the ancestral allele may survive, or a discriminator would find it: at a
    tie the first haplotype (without phase, the first homozygote) is major. Without phase, a heterozygote
    carries the minor allele on its first haplotype.
    """
    words = alleles.shape[1]
    for row in range(len(alleles)):
        for w in range(words):
            alleles[row, w] &= called[row, w]
        count, calls = _count(alleles, row), _count(called, row)
        flip = 2 * count > calls
        if 2 * count == calls:
            for w in range(words):
                x = alleles[row, w]
                deciders = called[row, w] if phased else called[row, w] & EVEN_BITS & ~(x ^ (x >> ONE))
                if deciders:
                    flip = (x & deciders & (~deciders + ONE)) != 0
                    break
        for w in range(words):
            x = alleles[row, w] ^ called[row, w] if flip else alleles[row, w]
            if not phased:
                x = ((x | (x >> ONE)) & EVEN_BITS) | ((x & (x >> ONE) & EVEN_BITS) << ONE)
            alleles[row, w] = x


@dataclass(frozen=True)
class Folding:
    """See `fold`. The steps after this one see minor alleles."""

    phased: bool

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls(genome.phased)

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        fold(calls.alleles, calls.called, self.phased)

    def describe(self, values: Values) -> str:
        return "" if self.phased else "no phase"


@bare_njit()
def _keep_common(calls: Calls, min_count: int, min_frequency: float) -> None:
    for row in range(len(calls.kept)):
        count = _count(calls.alleles, row)
        calls.kept[row] &= count >= min_count and count >= min_frequency * _count(calls.called, row) - 1e-9


@dataclass(frozen=True)
class FrequencyFloor:
    """SNPs that are rarer than any in the file are dropped, as are sites that no longer segregate."""

    min_count: int
    min_frequency: float

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls(int(genome.min_count), float(genome.min_frequency))

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _keep_common(calls, self.min_count, self.min_frequency)

    def describe(self, values: Values) -> str:
        if self.min_frequency:
            return f"no minor allele below a frequency of {self.min_frequency:.3g}"
        return f"no minor allele below a count of {self.min_count}" if self.min_count > 1 else ""


@bare_njit()
def _lose_singletons(calls: Calls, share: float, state: np.ndarray) -> None:
    for row in range(len(calls.kept)):
        if calls.kept[row] and _count(calls.alleles, row) == 1:
            calls.kept[row] = uniform(state) >= share


class SingletonLoss:
    """Callers miss the share `singleton_loss` of the alleles that one haplotype carries."""

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls()

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        if values["singleton_loss"]:
            _lose_singletons(calls, float(values["singleton_loss"]), state)

    def describe(self, values: Values) -> str:
        return (
            f"the loss of {values['singleton_loss']:.0%} of the singletons"
            if values["singleton_loss"]
            else ""
        )


STEPS: tuple[type[Step], ...] = (FiniteSites, Holes, MissingCalls, Folding, FrequencyFloor, SingletonLoss)


def observe(
    steps: Sequence[Step],
    raw: Regions,
    places: np.ndarray,
    everyone: np.ndarray,
    values: Values,
    state: np.ndarray,
) -> Regions:
    """Treat simulated regions as if each had been called at its place in the real genome."""
    position = raw.position + np.repeat(places[:, 0], np.diff(raw.offsets))
    called = everyone.repeat(len(position), axis=0)
    calls = Calls(raw.offsets, position, raw.alleles, called, np.ones(len(position), bool), places.copy())
    for step in steps:
        step.apply(calls, values, state)
    rows = np.flatnonzero(calls.kept)
    return Regions(np.searchsorted(rows, raw.offsets), position[rows], raw.alleles.take(rows, axis=0))
