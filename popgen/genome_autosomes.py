"""Contigs that are not autosomes: sex chromosomes and organelles, known by name or by their genotypes."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import bdtrc

from .genome_calls import GenotypeFile, Records, Selection
from .genome_sites import Contigs, select
from .genome_snps import SampleCalls
from .intervals import SHIFT, contig_key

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
