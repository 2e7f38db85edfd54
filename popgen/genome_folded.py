"""A site frequency spectrum as a genome of one segment, whose SNPs have no places."""

import hashlib
from dataclasses import replace

import numpy as np

from .errors import PopgenError
from .genome_spec import GenomeData
from .genome_spectrum import read_spectrum
from .genome_store import Genome, ploidy_of, rarest_count, whole_individuals, word_count

#: Without a sequence length, bases are nominal: so many for each SNP that two mutations seldom meet.
_NOMINAL_SPACING = 1000


def _mirrored(counts: np.ndarray, axes: int) -> np.ndarray:
    return np.flip(counts, tuple(range(-axes, 0)))


def folding_weights(sizes: list[int]) -> np.ndarray:
    """The share of a cell and its mirror image that the cell keeps. At a tie, the first haplotype's allele is
    major."""
    index = np.indices([n + 1 for n in sizes])
    twice = 2 * index.sum(axis=0)
    return np.where(twice == sum(sizes), 1 - index[0] / sizes[0], twice < sum(sizes))


def spectrum_genome(data: GenomeData) -> Genome:
    """The spectrum is folded as simulated SNPs are, so that no error in the ancestral allele can matter."""
    notes: list[str] = []
    asked = {name: whole_individuals(name, count, notes) for name, count in data.haplotypes.items()}
    file = read_spectrum(data.model_copy(update={"haplotypes": asked}))
    sizes, index = list(file.populations.values()), np.indices(file.counts.shape)
    haplotypes, minor = sum(sizes), index.sum(axis=0)
    masked = file.masked | _mirrored(file.masked, len(sizes))
    weight = folding_weights(sizes)
    weight = weight * (minor >= rarest_count(haplotypes, data.min_frequency)) * ~masked
    counts, replicates = (
        (one + _mirrored(one, len(sizes))) * weight for one in (file.counts, file.replicates)
    )
    snps, length = round(counts.sum()), data.sequence_length or file.sequence_length
    if length is None:
        raise PopgenError(
            f"{data.spectrum}: it does not say from how many bases its SNPs came. Give "
            f"`data.sequence_length`, the bases that passed the same filters, or `sequence_length: unknown` "
            f"for a relative history."
        )
    bases = max(snps, 1) * _NOMINAL_SPACING if length == "unknown" else round(float(length))
    if bases < snps:
        raise PopgenError(f"data.sequence_length: {bases:,} bases cannot hold the spectrum's {snps:,} SNPs")
    notes += file.notes
    if ploidy_of(sizes) == 1:
        notes.append(
            "The spectrum has an odd number of haplotypes, so inbreeding is not allowed for. For diploids, "
            "project it to even counts with `haplotypes`."
        )
    if not len(replicates):
        notes.append(
            "The spectrum has no bootstrap replicates. The intervals assume that its SNPs are linked as "
            "along chromosomes with as much recombination as mutation (or `fixed.reco`); they are too wide "
            "for unlinked SNPs. Give `data.bootstraps` to measure the noise."
        )
    min_count, whole = int(minor[counts > 0].min(initial=haplotypes)), np.array([[0, bases]])
    summary = {
        "snps": snps,
        "haplotypes": file.populations,
        "callable_bases": None if length == "unknown" else bases,
        "min_count": min_count,
        "bootstrap_replicates": len(replicates),
        "left_out_samples": {},
    }
    return Genome(
        populations=file.populations,
        samples=[],
        ploidy=ploidy_of(sizes),
        phased=True,
        masking="mirror",
        min_count=min_count,
        min_frequency=0.0,
        length_known=length != "unknown",
        summary=summary,
        notes=notes,
        digest=hashlib.sha256(b"".join(array.tobytes() for array in (counts, replicates, whole))).hexdigest(),
        alleles=np.zeros((0, word_count(haplotypes)), np.uint64),
        missing=None,
        position=np.zeros(0, np.int64),
        contigs=[""],
        segments=whole,
        segment_contig=np.zeros(1, np.int64),
        segment_origin=np.zeros(1, np.int64),
        callable=whole,
        spectrum=replace(file, counts=counts, masked=masked, folded=True, replicates=replicates),
    )
