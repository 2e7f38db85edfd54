"""Steps of observation: what sequencing, calling and filtering did to the real genome, done to simulations.

Each step learns from the real file, changes simulated calls, and tells the user. `STEPS` gives their
order; the first few are in `sim_calling`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numba import njit

from .compiled import (
    EVEN_BITS,
    ONE,
    bare_njit,
    population_bits,
    uniform,
)
from .genome_store import ROUNDING, Genome
from .sim_calling import Calls, Dropout, FalseCalls, FiniteSites, GenotypeErrors, Inbreeding, count_bits
from .sim_models import Values
from .sim_regions import Regions


class Step(Protocol):
    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        """The step for this genome; None if it never happened there."""

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> Calls | None:
        """Changes `calls` in place, or returns others. `values` holds the parameters, and `state` the random
        state."""

    def describe(self, values: Values) -> str:
        """What the simulations get, for the report; nothing if there is nothing to tell."""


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
def _lose_calls(
    calls: Calls, real_position: np.ndarray, missing: np.ndarray, segment_ends: np.ndarray
) -> None:
    for r in range(len(calls.places)):
        first = np.searchsorted(real_position, calls.places[r, 0]) % len(missing)
        # Samples lack a locus whole, so its SNPs take the calls of one real locus, again and again if need
        # be.
        end = segment_ends[np.searchsorted(segment_ends, real_position[first], side="right")]
        count, taken = np.searchsorted(real_position, end) - first, 0
        for row in range(calls.offsets[r], calls.offsets[r + 1]):
            if calls.kept[row]:
                for w in range(missing.shape[1]):
                    calls.called[row, w] &= ~missing[first + taken % count, w]
                taken += 1


@dataclass(frozen=True)
class MissingCalls:
    """A region's SNPs take, in order, the missing calls of the real SNPs where it stands."""

    position: np.ndarray
    missing: np.ndarray
    segment_ends: np.ndarray

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        return (
            None
            if genome.missing is None
            else cls(genome.position, genome.missing, genome.segments[:, 1].copy())
        )

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _lose_calls(calls, self.position, self.missing, self.segment_ends)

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
        count, calls = count_bits(alleles, row), count_bits(called, row)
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
        count = count_bits(calls.alleles, row)
        calls.kept[row] &= (
            count >= min_count and count >= min_frequency * count_bits(calls.called, row) - ROUNDING
        )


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
def _lose_rare(calls: Calls, copies: int, share: float, state: np.ndarray) -> None:
    for row in range(len(calls.kept)):
        if calls.kept[row] and count_bits(calls.alleles, row) == copies:
            calls.kept[row] = uniform(state) >= share


class RareLoss:
    """Callers doubt sites of little evidence. They miss a share of the singletons (`singleton_loss`, and a
    negative `singleton_error`) and, at low depth, of the doubletons (`doubleton_loss`)."""

    @classmethod
    def learn(cls, genome: Genome) -> Self:
        return cls()

    @staticmethod
    def _shares(values: Values) -> dict[int, float]:
        singletons = 1 - (1 - values["singleton_loss"]) * (1 + min(values["singleton_error"], 0.0))
        return {
            copies: float(share)
            for copies, share in ((1, singletons), (2, values["doubleton_loss"]))
            if share
        }

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        for copies, share in self._shares(values).items():
            _lose_rare(calls, copies, share, state)

    def describe(self, values: Values) -> str:
        return "a loss of rare alleles" if self._shares(values) else ""


@bare_njit()
def _keep_one(calls: Calls, state: np.ndarray) -> None:
    for r in range(len(calls.places)):
        chosen, seen = 0, 0
        for row in range(calls.offsets[r], calls.offsets[r + 1]):
            if calls.kept[row]:
                seen, calls.kept[row] = seen + 1, False
                chosen = row if uniform(state) * seen < 1 else chosen
        if seen:
            calls.kept[chosen] = True


class OneSnpPerLocus:
    """One of a locus's SNPs is kept, which gives short genealogies more weight. Each region is a locus."""

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        return cls() if genome.one_snp_per_locus else None

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        _keep_one(calls, state)

    def describe(self, values: Values) -> str:
        return "one SNP to a locus"


@dataclass(frozen=True)
class MaskedCells:
    """SNPs in the cells that a spectrum's file masks are dropped."""

    members: np.ndarray
    masked: np.ndarray

    @classmethod
    def learn(cls, genome: Genome) -> Self | None:
        if genome.spectrum is None or not genome.spectrum.masked.any():
            return None
        return cls(population_bits(genome.populations.values()), genome.spectrum.masked)

    def apply(self, calls: Calls, values: Values, state: np.ndarray) -> None:
        calls.kept[
            self.masked[tuple(np.bitwise_count(calls.alleles & own).sum(axis=1) for own in self.members)]
        ] = False

    def describe(self, values: Values) -> str:
        return "no SNPs in the spectrum's masked cells"


#: What happens to the genomes, then to the reads, then to the file.
STEPS: tuple[type[Step], ...] = (
    *(FiniteSites, Inbreeding),
    *(Dropout, GenotypeErrors, FalseCalls, Holes, MissingCalls),
    *(Folding, FrequencyFloor, RareLoss, OneSnpPerLocus, MaskedCells),
)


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
        calls = step.apply(calls, values, state) or calls
    rows = np.flatnonzero(calls.kept)
    return Regions(
        np.searchsorted(rows, calls.offsets), calls.position[rows], calls.alleles.take(rows, axis=0)
    )
