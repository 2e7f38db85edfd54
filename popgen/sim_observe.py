"""Stretches of genome as ragged arrays of SNPs, and what sequencing and calling do to them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from .compiled import EVEN_BITS, ONE, inlined, popcount, uniform


class Rates(NamedTuple):
    """The regions to simulate. Each is cut into equal cells, with constant rates within a cell."""

    #: (regions,) bases.
    length: np.ndarray
    #: (regions, cells + 1) genetic position of each cell's edges, from 0.
    morgans: np.ndarray
    #: (regions, cells) mutations per base per generation.
    mut: np.ndarray


class Region(NamedTuple):
    """The bases from `left` to `right` of one row of `Rates`."""

    left: float
    right: float
    morgans: np.ndarray
    mut: np.ndarray
    cells_per_base: float


@inlined
def morgans_at(region: Region, position: float) -> float:
    cell = position * region.cells_per_base
    index = min(int(cell), len(region.mut) - 1)
    return region.morgans[index] + (cell - index) * (region.morgans[index + 1] - region.morgans[index])


class Mutations(NamedTuple):
    """Room for one region's mutations: m lies at `site[m]`, in the samples whose bits are
    `sets[carriers[m]]`."""

    site: np.ndarray
    carriers: np.ndarray
    sets: np.ndarray


class Regions(NamedTuple):
    """Region r holds the SNPs `offsets[r]:offsets[r + 1]`."""

    offsets: np.ndarray
    #: (SNPs,) 0-based, sorted within a region.
    position: np.ndarray
    #: (SNPs, words) a bit for each haplotype.
    alleles: np.ndarray


class Calling(NamedTuple):
    """How the real genomes were seen. Positions are on the prepared genome's axis."""

    #: (words,) a bit for each haplotype.
    everyone: np.ndarray
    phased: bool
    #: (intervals, 2) callable bases.
    callable: np.ndarray
    #: The real SNPs' positions and, if any call is missing, their (SNPs, words) missing calls.
    position: np.ndarray
    missing: np.ndarray
    min_count: int
    min_frequency: float


@njit(inline="always")
def _to_minor(alleles: np.ndarray, row: int, called: np.ndarray, phased: bool) -> tuple[int, int]:
    """Recode a row so that 1 is a called minor allele. Returns the minor count and the calls.

    Nothing of the reference or the ancestral allele may survive, or a discriminator would find it: at a
    tie the first haplotype (without phase, the first homozygote) is major. Without phase, a heterozygote
    carries the minor allele on its first haplotype.
    """
    count = calls = 0
    for w in range(len(called)):
        alleles[row, w] &= called[w]
        count += popcount(alleles[row, w])
        calls += popcount(called[w])
    flip = 2 * count > calls
    if 2 * count == calls:
        for w in range(len(called)):
            x = alleles[row, w]
            deciders = called[w] if phased else called[w] & EVEN_BITS & ~(x ^ (x >> ONE))
            if deciders:
                flip = (x & deciders & (~deciders + ONE)) != 0
                break
    for w in range(len(called)):
        x = alleles[row, w] ^ called[w] if flip else alleles[row, w]
        if not phased:
            x = ((x | (x >> ONE)) & EVEN_BITS) | ((x & (x >> ONE) & EVEN_BITS) << ONE)
        alleles[row, w] = x
    return min(count, calls - count), calls


@njit(cache=True, nogil=True)
def read_real(calling: Calling, alleles: np.ndarray, first: np.ndarray, stop: np.ndarray) -> Regions:
    """The real SNPs `first[r]:stop[r]` of each region, recoded as simulated ones are."""
    offsets = np.zeros(len(first) + 1, np.int64)
    offsets[1:] = np.cumsum(stop - first)
    position, out = np.empty(offsets[-1], np.int64), np.empty((offsets[-1], alleles.shape[1]), np.uint64)
    called = calling.everyone.copy()
    for r in range(len(first)):
        for source in range(first[r], stop[r]):
            row = offsets[r] + source - first[r]
            position[row] = calling.position[source]
            for w in range(len(called)):
                out[row, w] = alleles[source, w]
                if len(calling.missing):
                    called[w] = calling.everyone[w] & ~calling.missing[source, w]
            _to_minor(out, row, called, calling.phased)
    return Regions(offsets, position, out)


@njit(cache=True, nogil=True)
def observe(
    calling: Calling, raw: Regions, start: np.ndarray, singleton_loss: float, state: np.ndarray
) -> Regions:
    """Treat simulated regions, in place, as if each had been called at `start` in the real genome.

    They take the holes of the mask there, the missing calls of the real SNPs there, the loss of phase and
    the frequency filter. A missing call reads as the major allele, in real and simulated data alike.
    """
    offsets, position, alleles = raw
    kept_offsets = np.zeros_like(offsets)
    called = calling.everyone.copy()
    callable_ends = calling.callable[:, 1]
    kept = 0
    for r in range(len(start)):
        interval = np.searchsorted(callable_ends, start[r], side="right")
        pattern = np.searchsorted(calling.position, start[r]) if len(calling.missing) else 0
        row = offsets[r]
        while row < offsets[r + 1]:
            site, biallelic = position[row], True
            for w in range(len(called)):
                alleles[kept, w] = alleles[row, w]
            row += 1
            # A second mutation at a base makes a third allele two times in three (Jukes and Cantor).
            while row < offsets[r + 1] and position[row] == site:
                biallelic &= uniform(state) < 1 / 3
                for w in range(len(called)):
                    alleles[kept, w] ^= alleles[row, w]
                row += 1
            site += start[r]
            while interval < len(callable_ends) and callable_ends[interval] <= site:
                interval += 1
            if not biallelic or interval == len(callable_ends) or site < calling.callable[interval, 0]:
                continue
            if len(calling.missing):
                for w in range(len(called)):
                    called[w] = calling.everyone[w] & ~calling.missing[pattern % len(calling.missing), w]
                pattern += 1
            count, calls = _to_minor(alleles, kept, called, calling.phased)
            if count < calling.min_count or count < calling.min_frequency * calls - 1e-9:
                continue
            if count == 1 and singleton_loss > 0 and uniform(state) < singleton_loss:
                continue
            position[kept] = site
            kept += 1
        kept_offsets[r + 1] = kept
    return Regions(kept_offsets, position[:kept], alleles[:kept])
