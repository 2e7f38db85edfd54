"""Which bases the data speaks for: those that are callable, and the segments that the SNPs span.

A segment is a stretch of a contig with no gap in the data.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .errors import PopgenError, some
from .genome_masks import Mask
from .genome_sites import Contigs
from .intervals import POSITION_BITS, SHIFT, Bases, complement, intersection

#: In mean spacings between SNPs: the longest stretch without one, far beyond what chance or a shallow
#: genealogy gives, and the reach to a contig's end.
GAP_SPACINGS = 100
END_SPACINGS = 10
#: The mean spacing settles in a few rounds; this only bounds them.
_MAX_ITERATIONS = 20
#: SNPs that are measured at a time, which bounds the temporary arrays.
_BLOCK_SNPS = 1 << 20


@dataclass(frozen=True)
class Extent:
    """The bases that the data speaks for, as sets of intervals of places."""

    segments: np.ndarray
    callable: np.ndarray
    spacing: float
    """The mean number of callable bases between SNPs."""
    contigs: list[str]
    """Those with records, by their numbers, and then others that were sequenced."""
    length_from: str
    """What says how many bases were sequenced, in words."""
    unplaced: int = 0
    """So many segments at the end lie on those other contigs, and have no SNP."""
    are_loci: bool = False
    """Whether the segments are short loci, as of RAD or capture data."""
    one_snp_per_locus: bool = False
    length_known: bool = True
    snp_share: float = 1.0

    def snp_counts(self, snps: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(snps, self.segments)).ravel()


def apply_masks(
    callable: np.ndarray, masks: Mapping[str, Mask], places: np.ndarray, contigs: Contigs, notes: list[str]
) -> np.ndarray:
    """What the masks, by their keys in the spec, leave of `callable`. Each must overlap the variants."""
    if not masks or not len(places):
        return callable
    spans = contigs.whole()[:, ::-1].copy()
    np.minimum.at(spans[:, 0], places >> SHIFT, places)
    np.maximum.at(spans[:, 1], places >> SHIFT, places + 1)
    spans = spans[spans[:, 1] > spans[:, 0]]
    for key, file in masks.items():
        mask = file.on(contigs.numbers)
        overlap = intersection(spans, mask)
        if not len(overlap):
            start, end = spans[0] & POSITION_BITS
            raise PopgenError(
                f"{file.path}: the `{key}` mask overlaps nothing. It is on {some(file.names, 4)}, and "
                f"the variants are on {some(contigs.names, 4)} (the first from {start + 1:,} to "
                f"{end:,}). Check the contig names and the assembly, or remove the key."
            )
        callable = intersection(callable, mask if key == "callable" else complement(mask))
        bare = np.setdiff1d(spans[:, 0] >> SHIFT, overlap[:, 0] >> SHIFT)
        if key == "callable" and len(bare):
            names = some(contigs.names[i] for i in bare)
            notes.append(f"The callable mask leaves out all of {names}.")
    return callable


def trusted_lengths(contigs: Contigs, snps: np.ndarray, notes: list[str]) -> np.ndarray:
    """The header's length of each contig; 0 where it gives none, or SNPs lie beyond it."""
    whole = contigs.whole()
    lengths = contigs.lengths()
    last = snps[np.searchsorted(snps, whole[:, 1]) - 1]
    beyond = (lengths > 0) & (last >= whole[:, 0] + lengths) & (last < whole[:, 1])
    if beyond.any():
        names = some(contigs.names[i] for i in np.flatnonzero(beyond))
        notes.append(f"SNPs lie beyond the header's length of {names}, so that length is ignored.")
        lengths[beyond] = 0
    return lengths


def mean_spacing(distances: np.ndarray) -> float:
    """The mean distance between neighbouring SNPs, leaving out those long enough to be gaps in the data."""
    # The lower quartile is a safe start even when half of the distances are gaps, as between RAD loci.
    # That of an exponential distribution is ln(4/3) of its mean.
    spacing = float(np.quantile(distances, 0.25, method="lower")) / np.log(4 / 3)
    for _ in range(_MAX_ITERATIONS):
        last, spacing = spacing, float(distances.mean(where=distances <= GAP_SPACINGS * spacing))
        if spacing == last:
            break
    return spacing


def find_segments(
    snps: np.ndarray, callable: np.ndarray, lengths: np.ndarray, max_gap: int | None
) -> tuple[np.ndarray, float]:
    """The segments around these SNPs, as intervals of places, and the mean spacing in callable bases.

    `snps` are increasing places within `callable`. `lengths` holds each contig's length, or 0 if unknown.
    A segment that stopped at its outermost SNPs would overstate their density, so it runs on to the
    contig's end if that is near, and otherwise by the one spacing that is expected to lie beyond.
    """
    counted = Bases(callable)
    along = np.empty_like(snps)
    for start in range(0, len(snps), _BLOCK_SNPS):
        along[start : start + _BLOCK_SNPS] = counted.before(snps[start : start + _BLOCK_SNPS])
    distances = np.diff(along)
    apart = (snps[1:] ^ snps[:-1]) > POSITION_BITS
    if apart.all():
        spacing = max(1.0, float(np.median(lengths[snps >> SHIFT])))
    else:
        spacing = mean_spacing(distances[~apart])
    apart |= distances - 1 > (max_gap or GAP_SPACINGS * spacing)
    first = np.flatnonzero(np.r_[True, apart])
    last = np.r_[first[1:] - 1, len(snps) - 1]

    contig = snps[first] >> SHIFT
    opens = np.r_[True, contig[1:] != contig[:-1]]
    closes = np.r_[opens[1:], True]
    contig_start = contig << SHIFT
    contig_end = contig_start + np.where(lengths[contig] > 0, lengths[contig], POSITION_BITS)
    # The callable bases on each side that are this segment's to take; neighbours share a gap evenly.
    halves = (along[first[1:]] - along[last[:-1]] - 1) // 2
    left = np.where(opens, along[first] - counted.before(contig_start), np.r_[0, halves])
    right = np.where(closes, counted.before(contig_end) - along[last] - 1, np.r_[halves, 0])
    reach, step = min(END_SPACINGS * spacing, max_gap or np.inf), round(spacing)
    to_start, to_end = opens & (left <= reach), closes & (right <= reach)
    starts = np.where(to_start, contig_start, counted.nth(along[first] - np.minimum(left, step)))
    ends = counted.nth(along[last] + np.where(to_end, right, np.minimum(right, step))) + 1
    return np.column_stack([starts, np.where(to_end & (lengths[contig] > 0), contig_end, ends)]), spacing
