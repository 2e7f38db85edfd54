"""Dropout is learned from calls whose truth is known."""

import numpy as np
import pysam
import pytest

from popgen.genome_depth import UNKNOWN, ReadCounts, find_dropout
from popgen.genome_prepare import prepare_genome
from popgen.genome_spec import GenomeData


def sequenced(depths, snps=20_000, inbreeding=0):
    """True dosages, depths and ALT reads under a neutral spectrum."""
    rng, haplotypes = np.random.default_rng(1), 2 * len(depths)
    weights = 1 / np.arange(1, haplotypes)
    copies = rng.choice(np.arange(1, haplotypes), (snps, 1), p=weights / weights.sum())
    alleles = rng.permuted(np.arange(haplotypes) < copies, axis=1).reshape(snps, -1, 2)
    true = np.where(rng.random(alleles.shape[:2]) < inbreeding, 2 * alleles[..., 0], alleles.sum(2))
    depth = rng.poisson(depths, true.shape)
    return true, depth, rng.binomial(depth, true / 2)


def by_threshold(depth, alt, alt_needed=2, ref_needed=1):
    few_ref = (depth - alt < ref_needed) & (2 * alt > depth)
    return np.select([depth == 0, few_ref, alt < alt_needed], [UNKNOWN, 2, 0], 1)


def learned(calls, depth, alt, with_reads=True):
    in_file = (calls > 0).any(1)
    alt = alt if with_reads else np.full_like(alt, UNKNOWN)
    return find_dropout(ReadCounts(calls[in_file], depth[in_file], alt[in_file]))


def true_dropout(true, calls, sites=True):
    hets = (true == 1) & (calls >= 0) & sites
    return np.transpose([(hets & (calls == call)).sum(0) / hets.sum(0) for call in (0, 2)])


@pytest.mark.parametrize("with_reads", [True, False])
@pytest.mark.parametrize(("needed", "inbreeding"), [((1, 1), 0), ((2, 1), 0), ((2, 2), 0), ((2, 1), 0.3)])
def test_each_samples_dropout_under_a_threshold(needed, inbreeding, with_reads):
    true, depth, alt = sequenced([4, 8] * 5, inbreeding=inbreeding)
    calls = by_threshold(depth, alt, *needed)
    dropout = learned(calls, depth, alt, with_reads)
    assert dropout[:, 1] == pytest.approx(true_dropout(true, calls), abs=0.025)
    assert dropout[:, 0] == pytest.approx(true_dropout(true, calls), abs=0.05)


@pytest.mark.parametrize("with_reads", [True, False])
def test_singletons_that_never_reached_the_file_count(with_reads):
    true, depth, alt = sequenced([7] * 10)
    calls = by_threshold(depth, alt, 1, 1)
    calls[alt.sum(1) < 3] = 0
    rare = true_dropout(true, calls, true.sum(1, keepdims=True) == 1).mean(0)
    assert rare[0] > 0.3
    assert learned(calls, depth, alt, with_reads)[:, 0].mean(0) == pytest.approx(rare, abs=0.03)


def test_false_heterozygotes_offset_lost_ones():
    true, depth, alt = sequenced([3] * 10)
    calls = by_threshold(depth, alt, 1, 1)
    calls[(calls == 2) & (depth == 1) & (true.mean(1, keepdims=True) < 1)] = 1
    lost = learned(calls, depth, alt)[:, 1].sum(1).mean()
    common = (true.sum(1, keepdims=True) > 2) & (calls >= 0)
    assert lost == pytest.approx(1 - (calls == 1)[common].sum() / (true == 1)[common].sum(), abs=0.02)


@pytest.mark.parametrize("with_reads", [True, False])
def test_imputed_and_deep_calls_lose_nothing(with_reads):
    assert not learned(*sequenced([3] * 10), with_reads).any()
    _, depth, alt = sequenced([30] * 10)
    assert not learned(by_threshold(depth, alt), depth, alt, with_reads).any()


@pytest.mark.parametrize("samples", [1, 2])
def test_the_fewest_samples(samples):
    true, depth, alt = sequenced([8] * samples)
    calls = by_threshold(depth, alt)
    assert learned(calls, depth, alt)[:, 0] == pytest.approx(true_dropout(true, calls), abs=0.03)


LAYOUTS = {
    "AD:DP": "{ref},{alt}:{depth}",
    "DP:RO:AO": "{depth}:{ref}:{alt}",
    "DP:CATG": "{depth}:0,{ref},0,{alt}",
    "RD:AD": "{ref}:{alt}",
    "DP": "{depth}",
    "GQ": "30",
}


def prepared(folder, layout, *, bcf=False, clean=False, **keys):
    _, depth, alt = sequenced([5] * 6, 1500)
    calls = by_threshold(depth, alt)
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=1>"]
    for key in ["GT", *layout.split(":")]:
        kind = "1,Type=String" if key == "GT" else ".,Type=Integer"
        lines.append(f'##FORMAT=<ID={key},Number={kind},Description="">')
    lines.append("#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c d e f".replace(" ", "\t"))
    positions = np.random.default_rng(2).geometric(1e-3, len(calls)).cumsum()
    for position, *row in zip(positions, calls, depth, alt, strict=True):
        cells = [
            ["0/0:", "0/1:", "1/1:", "./.:"][call] + LAYOUTS[layout].format(ref=d - a, alt=a, depth=d)
            for call, d, a in zip(*row, strict=True)
        ]
        lines.append("\t".join([f"1\t{position}\t.\tA\tG\t.\t.\t.\tGT:{layout}", *cells]))
    (path := folder / "calls.vcf").write_text("\n".join([*lines, ""]))
    if bcf:
        with (
            pysam.VariantFile(path) as text,
            pysam.VariantFile(path := folder / "calls.bcf", "wb", header=text.header) as out,
        ):
            for record in text:
                out.write(record)
    data = GenomeData(vcf=[path], check_filters=False, keep_samples=["all"], **keys)
    return prepare_genome(data, folder / "cache", clean=clean)


@pytest.mark.parametrize("bcf", [False, True])
@pytest.mark.parametrize("layout", list(LAYOUTS)[:-1])
def test_every_way_to_write_depths(tmp_path, layout, bcf):
    found = prepared(tmp_path, layout, bcf=bcf)
    assert found.depth == pytest.approx([5] * 6, abs=0.3)
    assert np.mean(found.dropout, 0)[1] == pytest.approx([0.255, 0.075], abs=0.04)


def test_no_dropout_without_depths_or_heterozygotes(tmp_path):
    assert prepared(tmp_path, "GQ").depth == prepared(tmp_path, "AD:DP", clean=True).dropout == []
    inbred = prepared(tmp_path, "AD:DP", inbred=True)
    assert np.shape(inbred.dropout) == (6, 2, 2) and not np.any(inbred.dropout)
