"""What was sequenced: whole contigs, regions or sparse loci, with those that have no SNP.

The evidence is a mask, invariant records, the header's lengths of short contigs, or `sequence_length`.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from . import genome_loci as loci
from .errors import PopgenError
from .genome_calls import CAUSES, MASKED
from .genome_masks import Mask
from .genome_reading import Reading, Source
from .genome_segments import Extent, find_segments, trusted_lengths
from .intervals import POSITION_BITS, SHIFT, bases, complement, contig_key, intersection, joined

#: A contig may lack a SNP by chance if it is no longer than a locus, or than this many mean spacings.
SHORT_SPACINGS = 30
#: With fewer short contigs that have a SNP, nothing shows that the file covers short contigs.
MIN_SHORT_CONTIGS = 10
#: Contigs without a SNP may be this many times as many as a geometric law gives from those with one and two.
#: That law is a single pair of haplotypes', the most uneven; the factor allows for uneven mutation rates.
MAX_EMPTY_EXCESS = 3
#: A mask lists sparse loci if it leaves less than this share, or the second if the header names a pipeline
#: for RAD data, and most of its holes are longer than a fragment. Holes up to the last lie within loci.
MAX_SPARSE_SHARE, MAX_RAD_SHARE, MAX_INNER_HOLE = 0.15, 0.5, 100
#: A mask that drops more than this share of the SNPs does more than leave out sex-linked or repeated loci.
MAX_UNLISTED_SHARE = 0.25
#: `sequence_length` may differ from a mask by this share, as a rounded number does.
LENGTH_TOLERANCE = 0.05
#: No more loci are added to make up `sequence_length`, which bounds the memory.
MAX_ADDED_LOCI = 1_000_000
#: The contig that holds them. No VCF has a name with spaces.
ADDED_CONTIG = "loci without a SNP"


def find_extent(source: Source, read: Reading, masks: Mapping[str, Mask], notes: list[str]) -> Extent:
    """The bases that the data speaks for. Stops at sparse loci if nothing says how many were sequenced."""
    data, contigs, places = source.data, source.contigs, read.snps.place
    lengths = trusted_lengths(contigs, places, notes)
    counted = read.callable if data.masking == "mirror" else contigs.whole()
    segments, spacing = find_segments(places, counted, lengths, data.max_gap)
    gaps = int((np.diff(segments[:, 0] >> SHIFT) == 0).sum())
    masked = read.all_sites or "callable" in masks
    evidence = "invariant records" if read.all_sites else "the callable mask" if masked else "the SNPs' range"
    extent = Extent(segments, intersection(segments, read.callable), spacing, contigs.names, evidence)
    if data.masking == "half":
        return _scaled(source, extent, places, gaps, notes, masked=False)

    pipeline = loci.pipeline_of(source.files[0].path)
    extent, listed = _with_short_contigs(source, read, masks, extent, lengths)
    if masked and (cut := _cut_into_loci(extent, MAX_RAD_SHARE if pipeline else MAX_SPARSE_SHARE)):
        extent, listed = cut, True
    if listed and not masked:
        extent = replace(extent, length_from="the header")
    stated = data.sequence_length if isinstance(data.sequence_length, float) else None
    # A header's list yields to `sequence_length`, since it may hold loci that were filtered out.
    if listed and not (stated and not masked and loci.is_de_novo(places)):
        if not loci.lacks_empty_loci(extent.snp_counts(places)):
            extent = _as_loci(extent, places, complete=True)
            _check_same_loci(source, read, extent)
            return _scaled(source, extent, places, gaps, notes, masked=masked)
        sign: str | None = f"by {extent.length_from} nearly every locus has a SNP, though many have only one"
        length = bases(extent.callable) // len(extent.segments)
        needed = round(bases(extent.callable) * (1 - LENGTH_TOLERANCE))
    else:
        sign = loci.sign_of_loci(read.snps, read.callable, lengths, sampled=data.snp_share < 1)
        sign = sign or (pipeline and f"the header names {pipeline}")
        # Loci never fill most of the range of their SNPs, unless each is a contig.
        filled = stated and 2 * stated > bases(extent.callable) and not loci.is_de_novo(places)
        if not (sign or masked or data.sequence_length) and loci.lacks_empty_loci(extent.snp_counts(places)):
            notes.append(
                "Warning: Many scaffolds have one SNP, so many must have none, and nothing lists those: "
                "sizes will come out high. Give every scaffold's length in the header, `callable` or "
                "`sequence_length`."
            )
        if not sign or filled:
            return _scaled(source, extent, places, gaps, notes, masked=masked)
        around, length, needed = loci.loci_around(places, loci.is_clustered(places, read.callable, lengths))
        extent = Extent(around, intersection(around, read.callable), spacing, contigs.names, evidence)

    if data.sequence_length is None:
        raise PopgenError(
            f"{source.name}: this looks like RAD, GBS or capture data ({sign}), and nothing says how many "
            "bases were sequenced, with or without a SNP. Sizes and times depend on that. Give a BED file of "
            "all the sequenced loci as `data.callable`, or their total length as `data.sequence_length`, or "
            "set `sequence_length: unknown` for a history relative to the ancestral size."
        )
    if stated:
        _check_length(source, stated, needed)
        extent = _with_empty_loci(extent, length, stated)
    extent = _as_loci(extent, places, complete=bool(stated))
    return _scaled(source, extent, places, 0, notes, masked=False)


def _with_short_contigs(
    source: Source, read: Reading, masks: Mapping[str, Mask], extent: Extent, lengths: np.ndarray
) -> tuple[Extent, bool]:
    """Take short contigs whole, with or without a SNP. Also says whether most SNPs lie on loci."""
    places = read.snps.place
    longest = max(loci.MAX_LOCUS, SHORT_SPACINGS * bases(extent.callable) / len(places))
    names, sequenced = _sequenced(source, read, masks, lengths)
    contig = sequenced[:, 0] >> SHIFT
    size = np.bincount(contig, sequenced[:, 1] - sequenced[:, 0], len(names))
    snps = np.diff(np.searchsorted(places, np.arange(len(names) + 1) << SHIFT))
    short = (size > 0) & (size <= longest)
    if np.count_nonzero(short & (snps > 0)) < MIN_SHORT_CONTIGS:
        return extent, False
    if not read.all_sites:
        # A file may leave out a kind of contig, such as unplaced ones, so each class of size is judged.
        kind = np.log2(size.clip(1)).astype(int)
        none, one, two = (np.bincount(kind, short & (snps == count)) for count in range(3))
        plausible = none <= MAX_EMPTY_EXCESS * (one + 1) ** 2 / (two + 1)
        plausible |= np.bincount(kind, size * (snps == 0)) <= longest
        short &= (snps > 0) | plausible[kind]
    whole = sequenced[short[contig]]
    segments, callable = (
        _in_order(old[~short[old[:, 0] >> SHIFT]], new)
        for old, new in ((extent.segments, joined(whole, POSITION_BITS)), (extent.callable, whole))
    )
    listed = snps[size <= loci.MAX_LOCUS]
    are_loci = 2 * int(listed.sum()) > len(places) and int((listed > 0).sum()) >= MIN_SHORT_CONTIGS
    unplaced = int(short[len(source.contigs.names) :].sum())
    return replace(extent, segments=segments, callable=callable, contigs=names, unplaced=unplaced), are_loci


def _sequenced(
    source: Source, read: Reading, masks: Mapping[str, Mask], lengths: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """The contigs with records, then those that only the mask or header lists; and their callable bases."""
    contigs, mask = source.contigs, masks.get("callable")
    others = {} if read.all_sites else contigs.without_records(mask.names if mask else None)
    numbers = contigs.numbers | {contig_key(name): i for i, name in enumerate(others, len(contigs.names))}
    lengths = np.r_[lengths, np.fromiter(others.values(), np.int64)]
    starts = np.arange(len(lengths)) << SHIFT
    whole = np.column_stack([starts, starts + np.where(lengths > 0, lengths, POSITION_BITS)])
    further = whole[len(contigs.names) :]
    if others:
        for key, given in masks.items():
            on = given.on(numbers)
            further = intersection(further, on if key == "callable" else complement(on))
    return [*contigs.names, *others], np.r_[intersection(whole, read.callable), further]


def _in_order(*intervals: np.ndarray) -> np.ndarray:
    both = np.concatenate(intervals)
    return both[np.argsort(both[:, 0], kind="stable")]


def _cut_into_loci(extent: Extent, max_share: float) -> Extent | None:
    """A segment for each locus, if the callable bases are sparse loci."""
    if bases(extent.callable) > max_share * bases(extent.segments):
        return None
    pieces = joined(extent.callable, MAX_INNER_HOLE)
    holes = (pieces[1:, 0] - pieces[:-1, 1])[np.diff(pieces[:, 0] >> SHIFT) == 0]
    if len(holes) < loci.MIN_LOCI or np.median(holes) < loci.MAX_FRAGMENT:
        return None
    first_unplaced = np.r_[extent.segments[:, 0], np.iinfo(np.int64).max][-1 - extent.unplaced]
    return replace(extent, segments=pieces, unplaced=int((pieces[:, 0] >= first_unplaced).sum()))


def _with_empty_loci(extent: Extent, length: int, total: float) -> Extent:
    """Add loci of this length until the callable bases are `total`."""
    count = int(np.clip(round((total - bases(extent.callable)) / length), 0, MAX_ADDED_LOCI))
    added = (len(extent.contigs) << SHIFT) + length * (np.arange(count)[:, None] + [0, 1])
    return replace(
        extent,
        segments=np.r_[extent.segments, added],
        callable=np.r_[extent.callable, added],
        contigs=[*extent.contigs, ADDED_CONTIG],
        unplaced=extent.unplaced + count,
    )


def _as_loci(extent: Extent, places: np.ndarray, *, complete: bool) -> Extent:
    """Mark the segments as loci. `complete` says that those without a SNP are among them."""
    extent = replace(extent, are_loci=True, spacing=bases(extent.callable) / len(places))
    if not loci.has_one_snp_each(extent.snp_counts(places), complete=complete):
        return extent
    # Two SNPs in a segment then belong to loci that adjoin.
    segment = np.searchsorted(extent.segments[:, 1], places, side="right")
    cuts = (places[:-1] + (np.diff(places) + 1) // 2)[np.diff(segment) == 0]
    segments = np.sort(np.r_[extent.segments.ravel(), cuts, cuts]).reshape(-1, 2)
    callable = intersection(segments, extent.callable)
    return replace(extent, segments=segments, callable=callable, one_snp_per_locus=True)


def _check_same_loci(source: Source, read: Reading, extent: Extent) -> None:
    """With one SNP to a locus, diversity shows only in the share of loci that have none.

    Where the mask and the file were filtered apart, a locus that the file lacks may well have had SNPs.
    """
    places, unlisted = read.snps.place, read.dropped.get(CAUSES[MASKED], 0)
    data, total = source.data, len(places) + unlisted
    relied_on = extent.one_snp_per_locus and data.callable and data.sequence_length is None
    if relied_on and unlisted > MAX_UNLISTED_SHARE * total and loci.is_de_novo(places):
        raise PopgenError(
            f"{source.name}: it has one SNP to a locus, and the masks leave out {unlisted:,} of the "
            f"{total:,}. If they list another set of loci, those without a SNP cannot be counted. Remove "
            "`data.callable` and set `sequence_length: unknown`, or if the mask is right, confirm it with "
            f"`sequence_length: {bases(extent.callable)}`."
        )


def _check_length(source: Source, stated: float, needed: int) -> None:
    if stated < needed:
        raise PopgenError(
            f"data.sequence_length: {stated:,.0f} bases are too few: the SNPs of {source.name} take up "
            f"{needed:,}. Give the total length of all the sequenced loci, in bases."
        )


def _scaled(
    source: Source, extent: Extent, places: np.ndarray, gaps: int, notes: list[str], *, masked: bool
) -> Extent:
    """Apply `sequence_length`. `masked` says that the callable bases are known, so that it must agree."""
    if gaps:
        notes.append(
            f"Long stretches without a SNP ({gaps:,}) are taken for gaps in the data; see `max_gap`."
        )
    stated, callable = source.data.sequence_length, bases(extent.callable)
    if stated is None:
        return extent
    if stated == "unknown":
        return replace(extent, length_known=False, length_from="unknown")
    _check_length(source, stated, len(places))
    if abs(stated / callable - 1) > LENGTH_TOLERANCE:
        if masked:
            raise PopgenError(
                f"data.sequence_length: it is {stated:,.0f}, but by {extent.length_from} {callable:,} bases "
                "were sequenced where the file has data. Remove the key, or correct the mask."
            )
        notes.append(
            f"`sequence_length` is {stated / callable:.3g} times the {callable:,} bases of the segments, so "
            "simulations scale the mutation rate by that."
        )
    return replace(extent, snp_share=stated / callable, length_from="sequence_length")
