"""The kept SNPs of a genome while it is prepared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .compiled import unpack
from .genome_store import ROUNDING, Spool

#: The calls (SNPs times haplotypes) that are unpacked for a test, and the pairs of SNPs that are compared.
#: Both bound a test's time and memory, whatever the size of the genome.
_SAMPLED_CALLS = 4_000_000
PAIRS = 1000
#: Samples are compared at this many SNPs at least, however many they are: enough to tell close kin.
_MIN_COMPARED_SNPS = 20_000
#: Two SNPs above this r² are taken to lie on one branch of the genealogy. Pruning cuts at or below it.
STRONG_R2 = 0.8
#: Fewer SNPs than these say nothing of the branches that bear them.
MIN_SNPS_FOR_BRANCHES = 20


@dataclass(frozen=True)
class SampleCalls:
    """The genotypes of named samples at some SNPs."""

    names: list[str]
    populations: list[str]
    home: np.ndarray
    """Each sample's index in `populations`."""
    place: np.ndarray
    dosage: np.ndarray
    """(SNPs, samples): ALT alleles of two, so that a single haplotype counts twice; 0 if missing."""
    made: np.ndarray

    @property
    def heterozygosity(self) -> np.ndarray:
        """Each sample's share of heterozygous calls."""
        return (self.dosage == 1).sum(axis=0) / self.made.sum(axis=0).clip(1)


@dataclass(frozen=True)
class Snps:
    """The kept SNPs of a genome."""

    populations: Mapping[str, int]
    ploidy: int
    place: np.ndarray
    minor: np.ndarray
    called: np.ndarray
    alleles: Spool
    missing: Spool

    def genotypes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For these SNPs (rows, samples): the ALT alleles of each sample, and whether it was called."""
        haplotypes = sum(self.populations.values())
        alleles = unpack(self.alleles.take(rows), haplotypes)
        dosage = alleles if self.ploidy == 1 else alleles[:, ::2] + alleles[:, 1::2]
        return dosage, unpack(self.missing.take(rows), haplotypes)[:, :: self.ploidy] == 0

    def linked(self, one: np.ndarray, other: np.ndarray) -> int:
        """How many of these pairs of SNPs have genotypes with r² above `STRONG_R2`."""
        (x, x_made), (y, y_made) = self.genotypes(one), self.genotypes(other)
        both = x_made & y_made
        size = both.sum(axis=1, keepdims=True).clip(1)
        x, y = ((z - (z * both).sum(axis=1, keepdims=True) / size) * both for z in (x, y))
        variances = (x * x).sum(axis=1), (y * y).sum(axis=1)
        return int(((x * y).sum(axis=1) ** 2 > STRONG_R2 * variances[0] * variances[1] + ROUNDING).sum())

    def branches(self, chosen: np.ndarray) -> float:
        """About how many branches of the genealogy bear the `chosen` SNPs, judged from random pairs of them.

        After a crash in size a few branches bear most SNPs over megabases, and the spectrum is all accident.
        """
        rows = np.flatnonzero(chosen)
        if len(rows) < MIN_SNPS_FOR_BRANCHES:
            return 0.0
        one, other = np.random.default_rng(0).choice(rows, (2, PAIRS))
        return PAIRS / (1 + self.linked(one, other))

    def spread(self, least: int = 0) -> np.ndarray:
        """As many SNPs as can be unpacked, evenly through the genome."""
        count = min(len(self.place), max(least, _SAMPLED_CALLS // sum(self.populations.values())))
        return np.arange(count) * len(self.place) // count

    def calls(self, taken: Mapping[str, int]) -> SampleCalls:
        """A spread of the SNPs, for samples that gave so many haplotypes each."""
        rows, counts = self.spread(_MIN_COMPARED_SNPS), np.array(list(taken.values()))
        first, last = counts.cumsum() - counts, counts.cumsum() - 1
        alleles, missing = (unpack(bits.take(rows), counts.sum()) for bits in (self.alleles, self.missing))
        home = np.searchsorted(np.cumsum(list(self.populations.values())), first, side="right")
        dosage = alleles.take(first, axis=1) + alleles.take(last, axis=1)
        made = missing.take(first, axis=1) == 0
        return SampleCalls(list(taken), list(self.populations), home, self.place[rows], dosage, made)

    def only(self, keep: np.ndarray, alleles: Spool, missing: Spool) -> "Snps":
        """The SNPs to `keep`, with their bits copied to these empty spools."""
        for old, new in (self.alleles, alleles), (self.missing, missing):
            for start, block in zip(range(0, old.rows, old.block_rows), old.blocks(), strict=True):
                new.append(block.compress(keep[start : start + len(block)], axis=0))
        place, minor, called = self.place[keep], self.minor[keep], self.called[keep]
        return replace(self, place=place, minor=minor, called=called, alleles=alleles, missing=missing)
