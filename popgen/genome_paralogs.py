"""Collapsed paralogs: where reads of two copies pile on one, too many samples are heterozygous."""

import numpy as np
from scipy.special import gammaln

from .compiled import EVEN_BITS
from .genome_snps import Snps
from .intervals import POSITION_BITS, SHIFT, union

#: Upper bounds of the classes of P values. The first is beyond chance in any genome.
P_CLASSES = np.array([1e-10, 1e-4, 1e-3, 0.01, 0.04, 0.1])
#: A class marks paralogs if it holds this many times the SNPs that random mating could put there.
MIN_ENRICHMENT = 4
#: Linked SNPs repeat one accident, so the class must also be met in so many places, so many bases apart.
MIN_PLACES, PLACES_APART = 5, 100_000
#: A paralog reaches this many median distances between its marked SNPs beyond them, and a read's length at
#: least. Marked SNPs within two reaches are one paralog.
REACH_GAPS, MIN_REACH = 4, 150
#: Contigs and callable intervals up to this length are loci, and go whole. It also bounds the reach.
MAX_LOCUS = 1000


def excess_p(samples: np.ndarray, minor: np.ndarray, heterozygous: np.ndarray) -> np.ndarray:
    """The chance of so many heterozygotes or more under random mating (Levene 1949), or a little above it.

    The terms of the tail fall ever faster, so a geometric series bounds their sum.
    """
    log_factorial = gammaln(np.arange(2 * samples.max(initial=0) + 1) + 1)
    major = 2 * samples - minor
    rare, common = (minor - heterozygous) // 2, (major - heterozygous) // 2
    above = sum(log_factorial[count] for count in (samples, minor, major)) + heterozygous * np.log(2)
    below = sum(log_factorial[count] for count in (2 * samples, rare, common, heterozygous))
    ratio = 4 * rare * common / ((heterozygous + 1) * (heterozygous + 2))
    return np.where(ratio < 1, np.exp(above - below) / (1 - ratio).clip(1e-9), 1).clip(max=1)


def _marked(snps: Snps) -> np.ndarray:
    """The places of SNPs in classes that chance cannot fill. Structure and inbreeding only empty those."""
    classes, possible, start = np.empty(len(snps.place), np.int8), np.zeros(len(P_CLASSES) + 1), 0
    for block in snps.alleles.blocks():
        rows, start = slice(start, start + len(block)), start + len(block)
        heterozygous = np.bitwise_count((block ^ (block >> np.uint64(1))) & EVEN_BITS).sum(axis=1, dtype=int)
        samples, minor = snps.called[rows].astype(int) // 2, snps.minor[rows].astype(int)
        classes[rows] = np.searchsorted(P_CLASSES, excess_p(samples, minor, heterozygous))
        best = np.searchsorted(P_CLASSES, excess_p(samples, minor, minor))
        possible += np.bincount(best, minlength=len(possible))
    last = 0
    for i, expected in enumerate(possible.cumsum()[:-1] * P_CLASSES):
        places = snps.place[classes == i]
        if len(places) > MIN_ENRICHMENT * expected and len(np.unique(places // PLACES_APART)) >= MIN_PLACES:
            last = i
    return snps.place[classes <= last]


def find_paralogs(snps: Snps, callable: np.ndarray) -> np.ndarray:
    """The intervals to leave out. Their ends do not depend on ordinary SNPs, so diversity stays unbiased."""
    if snps.ploidy == 1 or not len(marked := _marked(snps)):
        return np.empty((0, 2), np.int64)
    gaps = np.diff(marked)
    gaps = gaps[gaps < MAX_LOCUS]
    reach = int(np.clip(REACH_GAPS * np.median(gaps) if len(gaps) else 0, MIN_REACH, MAX_LOCUS))
    origin = marked >> SHIFT << SHIFT
    around = np.column_stack([np.maximum(marked - reach, origin), marked + reach + 1])
    holding = callable[(np.searchsorted(callable[:, 0], marked, side="right") - 1).clip(0)]
    last_snp = snps.place[np.searchsorted(snps.place, origin + POSITION_BITS) - 1]
    contigs = origin[last_snp - origin < MAX_LOCUS, None] + np.array([0, POSITION_BITS])
    return union(np.r_[around, holding[holding[:, 1] - holding[:, 0] <= MAX_LOCUS], contigs])
