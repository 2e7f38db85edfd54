"""Genotype files for tests, and what a prepared genome holds in plain terms."""

import msprime
import numpy as np

from popgen.compiled import unpack
from popgen.genome_prepare import prepare_genome
from popgen.genome_spec import GenomeData


def vcf_text(records, samples, lengths=None):
    """`records` are lines with single spaces for tabs, in full or as `CHROM POS REF ALT GT...`."""
    lines = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={name}" + (f",length={n}>" if n else ">") for name, n in (lengths or {}).items()),
        '##FILTER=<ID=low,Description="">',
        '##INFO=<ID=END,Number=1,Type=Integer,Description="">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">',
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *samples]),
    ]
    for record in records:
        cells = record.split(" ")
        if len(cells) == 4 + len(samples):
            cells = [*cells[:2], ".", *cells[2:4], ".", "PASS", ".", "GT", *cells[4:]]
        lines.append("\t".join(cells))
    return "\n".join([*lines, ""])


def write_vcf(path, records, samples=("a", "b"), lengths=None):
    path.write_text(vcf_text(records, samples, lengths), encoding="utf-8")
    return path


def simulate(samples=20, length=500_000, seed=1, demography=None, reco=1e-8, mut=1.25e-8):
    """Positions from 1, and haplotypes (SNPs, 2 x samples) of zeros and ones, from msprime."""
    trees = msprime.sim_ancestry(
        samples,
        demography=demography or msprime.Demography.isolated_model([10_000]),
        sequence_length=length,
        recombination_rate=reco,
        random_seed=seed,
    )
    trees = msprime.sim_mutations(trees, mut, model=msprime.BinaryMutationModel(), random_seed=seed)
    haplotypes = trees.genotype_matrix()
    keep = haplotypes.min(axis=1) < haplotypes.max(axis=1)
    return trees.sites_position.astype(int)[keep] + 1, haplotypes[keep]


def records_of(positions, haplotypes, contig="1", mark="|"):
    """Short records of diploid samples; -1 is a missing allele."""
    calls = np.array([f"{a}{mark}{b}" for a in ".01" for b in ".01"], object)
    rows = calls[3 * (haplotypes[:, ::2] + 1) + haplotypes[:, 1::2] + 1]
    return [
        f"{contig} {position} A C " + " ".join(row) for position, row in zip(positions, rows, strict=True)
    ]


def names(count):
    return [f"s{i}" for i in range(count)]


def prepare(folder, vcf, **settings):
    return prepare_genome(GenomeData(vcf=vcf, **settings), folder / "cache")


def on_contigs(genome, intervals):
    """Intervals of the genome's axis as (contig, start, end)."""
    segment = np.searchsorted(genome.segments[:, 1], intervals[:, 0], side="right")
    moved = intervals + (genome.segment_origin - genome.segments[:, 0])[segment, None]
    contigs = [genome.contigs[i] for i in genome.segment_contig[segment]]
    return [(contig, *pair) for contig, pair in zip(contigs, moved.tolist(), strict=True)]


def snps_of(genome):
    """{(contig, position from 1): a character of `01.` for each haplotype}."""
    haplotypes = sum(genome.populations.values())
    codes = unpack(genome.alleles, haplotypes)
    if genome.missing is not None:
        codes = codes + 2 * unpack(genome.missing, haplotypes)
    places = on_contigs(genome, genome.position[:, None] + np.array([0, 1]))
    return {
        (contig, end): "".join("01."[code] for code in row)
        for (contig, _, end), row in zip(places, codes.tolist(), strict=True)
    }
