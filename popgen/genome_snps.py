"""The kept SNPs of a genome while it is prepared."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .compiled import unpack
from .genome_store import Spool

#: The calls (SNPs times haplotypes) that are unpacked for a test, and the pairs of SNPs that are compared.
#: Both bound a test's time and memory, whatever the size of the genome.
_SAMPLED_CALLS = 4_000_000
PAIRS = 1000
#: Two SNPs above this r² are taken to lie on one branch of the genealogy. Pruning cuts at or below it.
STRONG_R2 = 0.8
#: Fewer SNPs than these say nothing of the branches that bear them.
MIN_SNPS_FOR_BRANCHES = 20
#: Guards comparisons of exact ratios against rounding.
ROUNDING = 1e-9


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

    def spread(self) -> np.ndarray:
        """As many SNPs as can be unpacked, evenly through the genome."""
        count = min(len(self.place), _SAMPLED_CALLS // sum(self.populations.values()))
        return np.arange(count) * len(self.place) // count
