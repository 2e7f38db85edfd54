"""From alleles to sites: which positions are biallelic SNPs in the chosen haplotypes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

from .gan_vcf_parse import CONFLICT, FIRST, KEPT, MONOMORPHIC, MULTIALLELIC, NOT_SNP, PARTIAL, UNPHASED
from .gan_vcf_scan import Entries
from .vcf_alleles import NO_BASE


class Sites(NamedTuple):
    """A block of sites, in the order of their places."""

    place: np.ndarray
    fate: np.ndarray
    records: np.ndarray
    unphased: np.ndarray
    minor: np.ndarray
    """The count of the rarer allele."""
    called: np.ndarray
    alleles: np.ndarray
    missing: np.ndarray


@njit(cache=True)
def _bits(word: np.uint64) -> int:
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@njit(cache=True, inline="always")
def _carriers_of(
    base: int, first: int, stop: int, word: int, bases: np.ndarray, flags: np.ndarray, carriers: np.ndarray
) -> tuple[np.uint64, np.uint64]:
    """The haplotypes with this base in any of a site's entries, and those on which repeats of it disagree."""
    anywhere = in_some = np.uint64(0)
    in_all = ~np.uint64(0)
    for entry in range(first, stop):
        if bases[entry] == base:
            anywhere |= carriers[entry, word]
            if not flags[entry] & PARTIAL:
                in_some |= carriers[entry, word]
                in_all &= carriers[entry, word]
    return anywhere, in_some & ~in_all


@njit(cache=True, nogil=True)
def _judge(
    bounds: np.ndarray,
    bases: np.ndarray,
    flags: np.ndarray,
    carriers: np.ndarray,
    missing: np.ndarray,
    haplotypes: int,
    out: Sites,
) -> None:
    """Site s has the entries from `bounds[s]` to `bounds[s + 1]`. A call missing in any is missing."""
    _, fates, records, unphased, minor, called, site_alleles, site_missing = out
    words = carriers.shape[1]
    for site in range(len(bounds) - 1):
        first, stop = bounds[site], bounds[site + 1]
        low = high = first
        for entry in range(first, stop):
            records[site] += flags[entry] & FIRST
            unphased[site] |= flags[entry] & UNPHASED != 0
            low = entry if bases[entry] < bases[low] else low
            high = entry if bases[entry] > bases[high] else high
            for word in range(words):
                site_missing[site, word] |= missing[entry, word]
        third = conflict = False
        absent = ones = others = 0
        for word in range(words):
            made = ~site_missing[site, word]
            absent += _bits(~made)
            upper, clash = _carriers_of(bases[high], first, stop, word, bases, flags, carriers)
            site_alleles[site, word] = upper & made
            ones += _bits(upper & made)
            conflict |= clash & made != 0
            if low != high:
                lower, clash = _carriers_of(bases[low], first, stop, word, bases, flags, carriers)
                others += _bits(lower & made)
                third |= lower & upper & made != 0
                conflict |= clash & made != 0
        for entry in range(first, stop):
            third |= bases[low] < bases[entry] < bases[high]
        total = haplotypes - absent
        called[site], minor[site] = total, min(ones, total - ones)
        if bases[high] == NO_BASE:
            fates[site] = NOT_SNP
        elif third or bases[low] == NO_BASE or (low != high and ones + others < total):
            fates[site] = MULTIALLELIC
        elif conflict:
            fates[site] = CONFLICT
        else:
            fates[site] = KEPT if minor[site] else MONOMORPHIC


def sites(entries: Entries, places: np.ndarray) -> Iterator[Sites]:
    """Gather the entries, which lie at `places`, into sites. Sorts `places`."""
    order = np.argsort(places, kind="stable") if (places[1:] < places[:-1]).any() else None
    if order is not None:
        places.sort(kind="stable")
    bases, flags = np.frombuffer(entries.bases, np.uint8), np.frombuffer(entries.flags, np.uint8)
    start = 0
    while start < len(places):
        last = places[min(start + entries.carriers.block_rows, len(places)) - 1]
        stop = int(np.searchsorted(places, last, side="right"))
        rows = np.arange(start, stop) if order is None else order[start:stop]
        bounds = np.flatnonzero(np.diff(places[start:stop], prepend=-1, append=-1))
        count, words = len(bounds) - 1, entries.carriers.width
        block = Sites(
            place=places[start + bounds[:-1]],
            fate=np.zeros(count, np.uint8),
            records=np.zeros(count, np.int64),
            unphased=np.zeros(count, bool),
            minor=np.zeros(count, np.int16),
            called=np.zeros(count, np.int16),
            alleles=np.zeros((count, words), np.uint64),
            missing=np.zeros((count, words), np.uint64),
        )
        carriers, missing = entries.carriers.take(rows), entries.missing.take(rows)
        _judge(bounds, bases[rows], flags[rows], carriers, missing, entries.haplotypes, block)
        yield block
        start = stop
