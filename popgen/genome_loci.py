"""RAD, GBS and capture data: telling sparse loci from whole genomes by how the SNPs lie.

Each sign holds under any demographic history. SNPs are given as increasing places (see `intervals`).
"""

import re
from pathlib import Path

import numpy as np

from .genome_snps import PAIRS, Snps
from .intervals import POSITION_BITS, SHIFT, Bases
from .tables import reading

#: Nothing is concluded from fewer loci than these.
MIN_LOCI = 50
#: Contigs are loci that were assembled de novo if nine in ten have all their SNPs within the first length,
#: which few sequenced fragments exceed, or if they are known to be no longer than the second.
MAX_FRAGMENT, MAX_LOCUS = 800, 2000
#: A locus whose length does not show is taken to be one read long.
READ_LENGTH = 150
#: Distances at which SNPs share a locus (the closest may be one mutation), and at which they seldom do.
NEAR, FAR = (5, 60), (1000, 5000)
#: Genealogies and clustered errors make SNPs a few times as dense near a SNP as far from it. Loci make them
#: denser by the inverse of the share that was sequenced. The excess must rest on enough pairs.
MIN_CLUSTERING, MIN_NEAR_PAIRS = 8, 12
#: The SNPs whose neighbours are counted, which bounds the time.
_ANCHORS = 50_000
#: In a whole genome, far more than this share of the closest common SNPs are strongly linked. If more than
#: the second share of distant ones are, the samples are too few to tell.
MAX_LINKED_SHARE, MAX_CHANCE_SHARE = 0.05, 0.15
#: Where one SNP was kept of each locus, this share may hold more: loci that adjoin are taken for one.
MAX_MULTIPLE_SHARE = 0.03
#: That is no accident if chance would give enough loci several SNPs, and under a quarter as many have them.
MIN_EXPECTED_MULTIPLE = 10

_PIPELINE = re.compile(rb"##(?:source=\W?)?(stacks|i?pyrad|tassel)", re.IGNORECASE)
_HEADER_BYTES = 1 << 14


def sign_of_loci(snps: Snps, callable: np.ndarray, lengths: np.ndarray, *, sampled: bool) -> str | None:
    """What shows that only short loci among the `callable` bases were sequenced, in words.

    `lengths` holds each contig's length, or 0. `sampled` says that SNPs were dropped at random.
    """
    places = snps.place
    if is_de_novo(places):
        return "the contigs are short"
    if is_clustered(places, callable, lengths):
        return "the SNPs lie in short clusters, far apart"
    if len(places) >= 4 * MIN_LOCI and len(_last_on_contigs(places)) == len(places):
        return "each contig has one SNP"
    if not sampled and _is_scattered(snps):
        return "the SNPs lie far apart, and neighbours are not linked"
    return None


def pipeline_of(path: Path) -> str | None:
    """The program for RAD or GBS data that the file's header names."""
    with reading(path) as file:
        found = _PIPELINE.search(file.read(_HEADER_BYTES))
    return found[1].decode() if found else None


def _last_on_contigs(places: np.ndarray) -> np.ndarray:
    stops = np.searchsorted(places, (np.arange(1 + (places[-1] >> SHIFT)) + 1) << SHIFT)
    return places[np.unique(stops[stops > 0]) - 1]


def is_de_novo(places: np.ndarray) -> bool:
    last = _last_on_contigs(places) & POSITION_BITS
    # Most SNPs must lie on those contigs, and not on a few chromosomes beside them.
    reach = max(np.quantile(last, 0.9), np.median(_anchors(places) & POSITION_BITS))
    return len(last) >= MIN_LOCI and bool(reach < MAX_FRAGMENT)


def _anchors(places: np.ndarray) -> np.ndarray:
    return places[:: 1 + len(places) // _ANCHORS]


def is_clustered(places: np.ndarray, callable: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether SNPs are far denser near other SNPs than a few kilobases on, in callable bases."""
    counted, anchors = Bases(callable), _anchors(places)
    start = anchors >> SHIFT << SHIFT
    last = places[np.searchsorted(places, start + POSITION_BITS) - 1]
    along = counted.before(anchors)
    room = counted.before(np.maximum(last + 1, start + lengths[anchors >> SHIFT])) - along - 1
    along, room = along[room > FAR[0]], room[room > FAR[0]]

    def pairs(window: tuple[int, int]) -> tuple[int, int]:
        """The SNPs at these distances after the anchors, and the bases in which they were sought."""
        low, high = (np.minimum(room, distance) for distance in window)
        first, stop = (np.searchsorted(places, counted.nth(along + d), side="right") for d in (low, high))
        return int((stop - first).sum()), int((high - low).sum())

    (near, near_bases), (far, far_bases) = pairs(NEAR), pairs(FAR)
    if near < MIN_NEAR_PAIRS or near * far_bases <= MIN_CLUSTERING * (far + 1) * near_bases:
        return False
    return int((np.diff(places) > FAR[0]).sum()) >= MIN_LOCI


def _is_scattered(snps: Snps) -> bool:
    """Whether each SNP is a locus. In a genome of low diversity SNPs lie as far apart, but are linked."""
    rows = np.arange(0, len(snps.place) - 1, 1 + len(snps.place) // _ANCHORS)
    distances = snps.place[rows + 1] - snps.place[rows]
    distances = distances[distances < POSITION_BITS // 2]
    if len(distances) < MIN_LOCI:
        return False
    # Thinning a whole genome by distance leaves SNPs evenly spaced, and pruning it leaves close ones.
    short, median = np.quantile(distances, [0.1, 0.5])
    close = np.count_nonzero(distances <= NEAR[1])
    if median < MAX_LOCUS or 2 * short > median or close > 3 + len(distances) * NEAR[1] / (4 * median):
        return False
    common = np.flatnonzero(snps.minor >= np.maximum(2, snps.called // 20))
    distances = np.diff(snps.place[common])
    pairs = min(int((distances < POSITION_BITS // 2).sum()) // 4, PAIRS)
    if pairs < MIN_LOCI:
        return False
    closest = np.sort(np.argpartition(distances, pairs)[:pairs])
    near, chance = (
        snps.linked(common[closest], common[(closest + step) % len(common)]) / pairs
        for step in (1, len(common) // 2)
    )
    return chance < MAX_CHANCE_SHARE and near - chance < MAX_LINKED_SHARE


def loci_around(places: np.ndarray, clustered: bool) -> tuple[np.ndarray, int, int]:
    """A locus for each contig or cluster of SNPs, their usual length, and the fewest bases they can have."""
    if is_de_novo(places):
        last = _last_on_contigs(places) + 1
        starts, positions = last >> SHIFT << SHIFT, (places & POSITION_BITS) + 1
        # SNPs fall evenly along a locus, and a high quantile is safe from the few loci that are longer.
        length = int(min(positions.max(), np.ceil(np.quantile(positions, 0.95) / 0.95)))
        return (
            np.column_stack([starts, np.maximum(last, starts + length)]),
            length,
            int((last - starts).sum()),
        )
    length = _cluster_length(places) if clustered else READ_LENGTH
    apart = np.diff(places) > length
    first, stop = places[np.r_[True, apart]], places[np.r_[apart, True]] + 1
    spare = (length - (stop - first)).clip(0)
    starts = np.maximum(first - spare // 2, first >> SHIFT << SHIFT)
    return np.column_stack([starts, stop + (spare + 1) // 2]), length, int((stop - first).sum())


def _cluster_length(places: np.ndarray) -> int:
    """From the median distance between two SNPs of one locus, which is 1 - sqrt(1/2) of its length."""
    anchors, distances = _anchors(places), np.arange(0, FAR[0] + 1, 10)
    within = np.array([np.searchsorted(places, anchors + d, side="right").sum() for d in distances])
    return round(float(np.interp((within[0] + within[-1]) / 2, within, distances)) / (1 - np.sqrt(0.5)))


def has_one_snp_each(counts: np.ndarray, *, complete: bool) -> bool:
    """Whether one SNP was kept of each locus. `complete` says that `counts` includes the loci with none."""
    variable, multiple = int((counts > 0).sum()), int((counts > 1).sum())
    if variable < MIN_LOCI or multiple > MAX_MULTIPLE_SHARE * variable:
        return False
    if not complete:
        return True
    # By Poisson's law. Loci that differ in their genealogies have several SNPs more often still.
    empty = len(counts) - variable
    expected = variable + empty * np.log(max(empty, 1) / len(counts))
    return bool(expected >= max(MIN_EXPECTED_MULTIPLE, 4 * multiple))


def lacks_empty_loci(counts: np.ndarray) -> bool:
    """Whether a list of loci, with these numbers of SNPs, was cut down to the variable ones."""
    none, one, two = np.bincount(counts.clip(max=3), minlength=3)[:3]
    if has_one_snp_each(counts, complete=False):
        return not none
    # Chao's (1984) lower bound, which holds however the loci differ in diversity.
    fewest = one * (one - 1) / (2 * (two + 1))
    return bool(fewest > max(MIN_LOCI, len(counts) / 20, 4 * none))
