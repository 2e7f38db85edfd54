"""Sequence of which samples have other than two copies.

Sex chromosomes and organelles are known by name, or by too few heterozygotes. Collapsed paralogs, where reads
of two copies pile on one, have too many.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import bdtrc, gammaln

from .compiled import EVEN_BITS
from .genome_calls import GenotypeFile, Records, Selection
from .genome_sites import Contigs, select
from .genome_snps import SampleCalls, Snps
from .intervals import POSITION_BITS, SHIFT, contig_key, union

_NAMES = re.compile(
    r"(super_)?[xyzw](_(.*_)?(random|alt|unloc.*))?"
    r"|mt|mtdna|mito|mitochondri(a|on)(_genome)?|pt|pltd|plastid|chloroplast"
)
#: Beside these, X is the tenth chromosome.
_ROMAN = {"ix", "xi"}
#: A sample has one copy of a contig if it has under this share of the heterozygous calls expected there,
#: which leaves room for errors and a pseudoautosomal region; and at least so many must be expected.
ONE_COPY, MIN_EXPECTED = 0.15, 20
#: So many samples, and such a share of them, must have one copy.
MIN_SAMPLES, MIN_SHARE = 3, 0.2
#: The contig must lack this share of the heterozygotes that those samples account for. Where one haplotype is
#: common, many samples are homozygous throughout, but the others make up for them.
MIN_DEFICIT = 0.6
#: The chance that runs of homozygosity, as common as elsewhere in the genome, put any contig out.
FALSE_ALARM = 0.001
#: More samples than these add nothing but time.
MAX_SAMPLES = 200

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


def _named(name: str) -> bool:
    return bool(_NAMES.fullmatch(contig_key(name)))


def holds_autosomes(files: Sequence[GenotypeFile], contigs: Contigs) -> bool:
    """Whether any wanted record is on a contig with an ordinary name. The first block mostly tells."""
    for file in files:
        for _ in file.read(select(file, dict.fromkeys(file.samples[:1], 1), contigs, ploidy=2)):
            if not all(map(_named, contigs.names)):
                return True
    return False


class Autosomes(GenotypeFile):
    """A file whose records are unwanted where the contig's name says that it is no autosome."""

    def __init__(self, file: GenotypeFile, contigs: Contigs) -> None:
        self._file, self._contigs = file, contigs
        self.path, self.samples, self.lengths = file.path, file.samples, file.lengths
        self.unit, self.first_number = file.unit, file.first_number
        self.has_names, self.has_phase = file.has_names, file.has_phase
        self.skipped: Counter[str] = Counter()
        """By contig, the records that were passed over."""

    def read(self, selection: Selection) -> Iterator[Records]:
        contigs = self._contigs
        declared = _ROMAN.intersection(map(contig_key, self.lengths))
        for block in self._file.read(selection):
            numbers = block.records["contig"]
            roman = declared or any(key in contigs.numbers for key in _ROMAN)
            for number in np.unique(numbers[(numbers >= 0) & ~block.records["blank"]]).tolist():
                name = contigs.names[number]
                if _named(name) and not (roman and contig_key(name).partition("_")[0] == "x"):
                    self.skipped[name] += int(np.count_nonzero(numbers == number))
                    numbers[numbers == number] = -1
            yield block


def single_copy_contigs(calls: SampleCalls) -> list[int]:
    """The contigs of which many samples have one copy, though they have two of the rest."""
    if calls.place[0] >> SHIFT == calls.place[-1] >> SHIFT or not (calls.dosage == 1).any():
        return []
    step = -(-len(calls.names) // MAX_SAMPLES)
    dosage, made, home = calls.dosage[:, ::step], calls.made[:, ::step], calls.home[::step]
    observed, expected = dosage == 1, np.zeros(dosage.shape, np.float32)
    for population in np.unique(home):
        inside = home == population
        alt, total = dosage[:, inside].sum(axis=1, dtype=float), 2 * made[:, inside].sum(axis=1)
        expected[:, inside] = (2 * alt * (total - alt) / (total * (total - 1)).clip(1))[:, None]
    expected *= made
    expected *= (observed.sum(axis=0) / expected.sum(axis=0).clip(1)).clip(max=1)
    contigs, starts, sizes = np.unique(calls.place >> SHIFT, return_index=True, return_counts=True)
    rank = np.arange(len(dosage)) - np.repeat(starts, sizes)

    @functools.cache
    def windows(size: int) -> tuple[np.ndarray, ...]:
        """For windows of so many SNPs: the contig, the samples judged, those with one copy, the deficit."""
        cuts = np.flatnonzero(rank % size == 0)
        seen, due = np.add.reduceat(observed, cuts, dtype=np.int32), np.add.reduceat(expected, cuts)
        judged = due >= MIN_EXPECTED
        deficit = 1 - (seen * judged).sum(axis=1) / (due * judged).sum(axis=1).clip(1)
        single = judged & (seen < ONE_COPY * due)
        return calls.place[cuts] >> SHIFT, judged.sum(axis=1), single.sum(axis=1), deficit

    _, judged, single, deficit = windows(len(dosage))
    share, found = single / judged.clip(1), []
    for i in np.flatnonzero((single >= MIN_SAMPLES) & (share >= MIN_SHARE) & (deficit > MIN_DEFICIT * share)):
        # Runs of homozygosity fill short windows more often, so the windows are no longer than the contig.
        contig, others, runs, _ = windows(1 << int(np.log2(min(sizes[i], np.delete(sizes, i).max()))))
        elsewhere = contig != contigs[i]
        usual = (runs[elsewhere].sum() + 1) / (others[elsewhere].sum() + 2)
        if bdtrc(single[i] - 1, judged[i], usual) < FALSE_ALARM / np.count_nonzero(judged):
            found.append(int(contigs[i]))
    return found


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
