"""RAD, GBS and capture data: which bases count as sequenced, and when that cannot be known."""

import msprime
import numpy as np
import pytest
from vcf_files import names, on_contigs, prepare, records_of, simulate, snps_of, write_vcf

from popgen import genome_extent
from popgen.errors import PopgenError

COUNT, LENGTH, SAMPLES = 3000, 200, names(10)
ASKS = r"`data.callable`.*`data.sequence_length`.*`sequence_length: unknown`"


def unlinked(count=COUNT, length=LENGTH, mean=0.8, lowest=1):
    """Each locus's positions and haplotypes. Counts of SNPs are overdispersed, and the spectrum neutral."""
    rng = np.random.default_rng(1)
    copies = np.arange(lowest, 21 - lowest)
    found = []
    for snps in rng.poisson(rng.gamma(6, mean / 6, count)):
        ones = rng.choice(copies, (snps, 1), p=1 / copies / (1 / copies).sum())
        # The SNPs of a locus lie on nested branches.
        haplotypes = (rng.permutation(20) < ones).astype(int)
        found.append((np.sort(rng.choice(length, snps, replace=False)) + 1, haplotypes))
    return found


def de_novo(count=COUNT):
    return [(f"locus_{i}", 0) for i in range(count)]


def mapped():
    gaps = 200 + np.random.default_rng(2).exponential(20_000, (3, COUNT // 3)).astype(int)
    return [(f"chr{i + 1}", start) for i, row in enumerate(np.cumsum(LENGTH + gaps, 1)) for start in row]


def vcf_of(folder, sites, loci=None, lengths=None, kept=None):
    records = [
        record
        for (contig, start), (positions, haplotypes) in zip(sites, loci or unlinked(), strict=True)
        for record in records_of(start + positions[:kept], haplotypes[:kept], contig, "/")
    ]
    return write_vcf(folder / "loci.vcf", records, SAMPLES, lengths)


def bed_of(folder, sites, length=LENGTH):
    (folder / "loci.bed").write_text("".join(f"{c}\t{start}\t{start + length}\n" for c, start in sites))
    return folder / "loci.bed"


def counts(genome):
    return np.diff(np.searchsorted(genome.position, genome.segments)).ravel()


def test_loci_without_a_snp_count_by_mask_or_header(tmp_path):
    sites, loci = de_novo(), unlinked()
    masked = prepare(tmp_path, vcf_of(tmp_path, sites), callable=bed_of(tmp_path, sites))
    headed = prepare(tmp_path, vcf_of(tmp_path, sites, lengths={name: LENGTH for name, _ in sites}))
    assert masked.digest == headed.digest and not masked.one_snp_per_locus and masked.length_known
    assert sorted(on_contigs(masked, masked.callable)) == sorted((name, 0, LENGTH) for name, _ in sites)
    assert set(snps_of(masked)) == {(c, p) for (c, _), (at, _) in zip(sites, loci, strict=True) for p in at}
    assert masked.summary["loci_without_a_snp"] == sum(not len(at) for at, _ in loci)
    assert (headed.summary["length_from"], masked.summary["unused_contigs"]) == ("the header", {})
    # Blocks of the axis must be alike, so the empty loci are spread along it.
    assert [part.mean() for part in np.split(counts(masked), 3)] == pytest.approx([0.8] * 3, rel=0.15)


def test_invariant_records_count(tmp_path):
    records = []
    for i, (positions, haplotypes) in enumerate(unlinked(200, 50)):
        records += records_of(positions, haplotypes, i)
        records += [f"{i} {p} A ." + " 0/0" * 10 for p in range(1, 51) if p not in positions]
    genome = prepare(tmp_path, write_vcf(tmp_path / "a.vcf", records, SAMPLES))
    assert (genome.summary["loci"], genome.summary["callable_bases"]) == (200, 10_000)


def test_contigs_that_the_file_never_covered_do_not_count(tmp_path):
    sites = de_novo()
    lengths = {name: LENGTH for name, _ in sites} | {"chr1": 10**7} | {f"un{i}": 1500 for i in range(300)}
    genome = prepare(tmp_path, vcf_of(tmp_path, sites, lengths=lengths))
    assert genome.summary["callable_bases"] == COUNT * LENGTH
    records = records_of(*simulate(10, 200_000))
    alone, beside = (
        prepare(tmp_path, write_vcf(tmp_path / "a.vcf", records, SAMPLES, {"1": 200_000} | others))
        for others in ({}, lengths | {"chr1": 200_000})
    )
    assert alone.digest == beside.digest


def test_a_list_of_only_the_variable_loci_is_no_evidence(tmp_path):
    sites = de_novo()
    variable = bed_of(tmp_path, [site for site, (at, _) in zip(sites, unlinked(), strict=True) if len(at)])
    with pytest.raises(PopgenError, match="nearly every locus has a SNP"):
        prepare(tmp_path, vcf_of(tmp_path, sites), callable=variable)
    genome = prepare(tmp_path, vcf_of(tmp_path, sites), callable=variable, sequence_length=COUNT * LENGTH)
    assert genome.summary["loci"] == COUNT


def test_mapped_loci_are_segments(tmp_path):
    sites = mapped()
    vcf, mask = vcf_of(tmp_path, sites), bed_of(tmp_path, [*sites, *(("chrX", s) for _, s in sites[:900])])
    genome = prepare(tmp_path, vcf, callable=mask)
    assert on_contigs(genome, genome.segments) == [(c, start, start + LENGTH) for c, start in sites]
    assert len(prepare(tmp_path, vcf, callable=mask, masking="half", check_filters=False).segments) == 3
    assert prepare(tmp_path, vcf, callable=mask, sequence_length=6.1e5).snp_share == pytest.approx(61 / 60)
    with pytest.raises(PopgenError, match="by the callable mask 600,000 bases"):
        prepare(tmp_path, vcf, callable=mask, sequence_length=2e6)


@pytest.mark.parametrize("kept", [None, 1])
@pytest.mark.parametrize("layout", [de_novo, mapped])
def test_sparse_loci_need_a_length(tmp_path, layout, kept):
    sites = layout()
    lengths = {f"chr{i}": 25_000_000 for i in (1, 2, 3)} if layout is mapped else None
    vcf = vcf_of(tmp_path, sites, lengths=lengths, kept=kept)
    with pytest.raises(PopgenError, match=ASKS):
        prepare(tmp_path, vcf)
    with pytest.raises(PopgenError, match="too few"):
        prepare(tmp_path, vcf, sequence_length=1000)
    stated, unknown = (prepare(tmp_path, vcf, sequence_length=n) for n in (COUNT * LENGTH, "unknown"))
    masked = prepare(tmp_path, vcf, callable=bed_of(tmp_path, sites))
    assert stated.summary["callable_bases"] * stated.snp_share == pytest.approx(COUNT * LENGTH)
    assert stated.snp_share == pytest.approx(1, abs=0.001)
    if layout is de_novo or not kept:
        assert stated.summary["loci"] == pytest.approx(COUNT, rel=0.15)
    assert len(unknown.segments) == pytest.approx(np.count_nonzero(counts(masked)), rel=0.01)
    assert [genome.length_known for genome in (stated, unknown, masked)] == [True, False, True]
    for genome in (stated, unknown, masked):
        assert genome.one_snp_per_locus == bool(kept) == (counts(genome).max() == 1)
        assert snps_of(genome) == snps_of(masked)


def test_a_mask_of_the_whole_genome_says_nothing_of_loci(tmp_path):
    mask = bed_of(tmp_path, [(f"chr{i}", 0) for i in (1, 2, 3)], 25_000_000)
    with pytest.raises(PopgenError, match=ASKS):
        prepare(tmp_path, vcf_of(tmp_path, mapped()), callable=mask)


def test_added_loci_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(genome_extent, "MAX_ADDED_LOCI", 100)
    genome = prepare(tmp_path, vcf_of(tmp_path, de_novo()), sequence_length=1e7)
    assert genome.summary["loci_without_a_snp"] == 100
    assert genome.summary["callable_bases"] * genome.snp_share == pytest.approx(1e7)


def test_one_snp_to_a_locus_with_a_floor_or_by_accident(tmp_path):
    sites = de_novo()
    floored = vcf_of(tmp_path, sites, unlinked(lowest=3), kept=1)
    genome = prepare(tmp_path, floored, sequence_length="unknown")
    assert genome.one_snp_per_locus and genome.min_count == 3
    with pytest.raises(PopgenError, match="another set of loci"):
        prepare(tmp_path, floored, callable=bed_of(tmp_path, sites[:1000]))
    poor = vcf_of(tmp_path, sites, unlinked(mean=0.03))
    assert not prepare(tmp_path, poor, callable=bed_of(tmp_path, sites)).one_snp_per_locus


def test_scaffolds_of_unknown_length_are_noted(tmp_path):
    genome = prepare(tmp_path, vcf_of(tmp_path, de_novo(), unlinked(length=3000, mean=2)))
    assert any("nothing lists those" in note for note in genome.notes)


def test_the_header_can_show_loci(tmp_path):
    vcf = vcf_of(tmp_path, mapped()[:30], unlinked(30))
    assert prepare(tmp_path, vcf).length_known
    vcf.write_text(vcf.read_text().replace("\n", '\n##source="Stacks v2.41"\n', 1))
    with pytest.raises(PopgenError, match="the header names Stacks"):
        prepare(tmp_path, vcf)


@pytest.mark.parametrize("samples", [2, 10])
def test_a_whole_genome_of_low_diversity_is_not_loci(tmp_path, samples):
    found = simulate(samples, 30_000_000, demography=msprime.Demography.isolated_model([300]))
    vcf = write_vcf(tmp_path / "a.vcf", records_of(*found), names(samples))
    plain, stated, unknown = (prepare(tmp_path, vcf, sequence_length=n) for n in (None, 2e7, "unknown"))
    assert plain.summary["callable_bases"] == pytest.approx(3e7, rel=0.05) and "loci" not in plain.summary
    assert stated.snp_share == pytest.approx(2 / 3, rel=0.05) and not unknown.length_known
    assert plain.segments.tolist() == stated.segments.tolist() == unknown.segments.tolist()
    assert len({plain.digest, stated.digest, unknown.digest}) == 3


@pytest.mark.parametrize("name", ["gbs_sparrow/wcs_1200.vcf.gz", "rad_corals/AG1-AG2.vcf.gz"])
def test_real_loci_need_a_length(tmp_path, shared, name):
    with pytest.raises(PopgenError, match=ASKS):
        prepare(tmp_path, shared / name)
