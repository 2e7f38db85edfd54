"""What particular callers write: gVCF blocks, haplotype records and phase sets."""

import numpy as np
import pytest
from plain_vcf import plain_changes
from vcf_files import names, on_contigs, prepare, records_of, simulate, snps_of, write_vcf

from popgen.errors import PopgenError
from popgen.vcf import MAX_SNPS, split_allele


@pytest.fixture(autouse=True)
def a_line_at_a_time(monkeypatch):
    """What the parser knows of earlier lines must outlive a chunk."""
    monkeypatch.setattr("popgen.vcf.CHUNK_BYTES", 10)


def callable_of(genome):
    return [(start, end) for _, start, end in on_contigs(genome, genome.callable)]


#: From ALT on: a block with reads, and one without.
BLOCKS = {
    "GATK": ("<NON_REF> . . END={end} GT:DP:MIN_DP", "0/0:30:25", "0/0:0:0"),
    "GATK, reads on some bases": ("<NON_REF> . . END={end} GT:DP:MIN_DP", "0/0:30:25", "0/0:2:0"),
    "DeepVariant": ("<*> 0 . END={end} GT:GQ:MIN_DP:PL", "0/0:50:25:0,75,749", "0/0:1:0:0,0,0"),
    "freebayes": ("<*> 0 . END={end} GQ:DP:MIN_DP:RO", "900:30:25:30", "0:0:0:0"),
    "freebayes, no data": ("<*> 0 . END={end} GQ:DP:MIN_DP:RO", "900:30.5:25:30", "."),
    "bcftools": (". . . END={end};MinDP={depth} GT:DP", "0/0:25", "0/0:0"),
    "MinDP in INFO": (". . . END={end};MinDP={depth} GT", "0/0", "0/0"),
    "DP in INFO": (". . . DP={depth};MQ0F=0;END={end} GT", "0/0", "0/0"),
    "VCF 4.5": ("<*> . . . GT:DP:LEN", "0/0:30:{size}", "0/0:0:{size}"),
    "VCF 4.5, with END": ("<*> . . END={end} GT:LEN", "0/0:.", "./.:{size}"),
}


@pytest.mark.parametrize("caller", BLOCKS)
def test_blocks_without_reads_are_not_callable(tmp_path, caller):
    shared, read, unread = BLOCKS[caller]
    records = ["1 20 A C 0/1 0/0", "1 80 A C 0/1 1/1"]
    for start, end, depth in [(1, 19, 25), (21, 40, 25), (41, 60, 0), (61, 79, 25), (81, 100, 25)]:
        line = f"1 {start} . A {shared}" + f" {read if depth else unread}" * 2
        records.append(line.format(end=end, size=end - start + 1, depth=depth))
    genome = prepare(tmp_path, write_vcf(tmp_path / "a.vcf", records, lengths={"1": 100}))
    assert callable_of(genome) == [(0, 40), (60, 100)]


def test_each_sample_has_its_own_blocks(tmp_path):
    records = [
        "1 1 . A <*> . . END=100 GT:LEN 0/0:19 0/0:30 0/0:100",
        "1 20 . A C,<*> . . . GT 0/1 . .",
        "1 21 . A <*> . . END=40 GT:LEN 0/0:20 . .",
        "1 61 . A C,<*> . . . GT:LEN 0/1 0/0:10 .",
        "1 81 . A <*> . . END=100 GT:LEN 0/0:20 . .",
        "1 90 . A C,<*> . . . GT . 1/1 .",
        "1 95 . A C,<*> . . . GT . . 0/1",
    ]
    vcf = write_vcf(tmp_path / "a.vcf", records, "abc", {"1": 100})
    (panel := tmp_path / "panel.tsv").write_text("a\tp\nb\tp\n")
    genome = prepare(tmp_path, vcf, panel=panel, haplotypes={"p": 4})
    assert callable_of(genome) == [(0, 40), (60, 70), (80, 100)]
    assert snps_of(genome) == {("1", 20): "0100", ("1", 61): "0100", ("1", 90): "0011"}


def changes_of(ref, alt):
    rows = np.zeros((min(len(ref), MAX_SNPS), 2), np.int64)
    count = split_allele(*(np.frombuffer(text.encode(), np.uint8) for text in (ref, alt)), rows)
    assert count <= len(rows)
    return [(offset, chr(base) if base else None) for offset, base in rows[:count].tolist()]


def test_alleles_are_split_into_their_snps():
    assert changes_of("CATG", "taTC") == [(0, "T"), (3, "C")]
    assert changes_of("GCAAAT", "GCAAC") == [(5, "C"), (1, None)]
    assert changes_of("TGCA", "AGCTTA") == [(0, "A"), (2, None)]
    for ref, alt in [("A", "AT"), ("CAA", "CA"), ("AT", "*"), ("ACGTA", "<DEL>"), ("A" * 20, "C" * 20)]:
        assert changes_of(ref, alt) == [(0, None)]
    rng = np.random.default_rng(1)
    for _ in range(2000):
        ref, alt = ("".join(rng.choice([*"AAAAAAcCGN"], rng.integers(1, 14))) for _ in range(2))
        assert changes_of(ref, alt) == plain_changes(ref, alt), (ref, alt)


def test_haplotype_records_give_the_snps_that_they_hold(tmp_path):
    positions, haplotypes = simulate(samples=6, length=3000, mut=6e-7)
    joined = []
    for group in np.split(np.arange(len(positions)), np.flatnonzero(np.diff(positions) > 4) + 1):
        offsets = positions[group] - positions[group[0]]
        letters = np.full((12, offsets[-1] + 1), "A")
        letters[:, offsets] = np.where(haplotypes[group].T, "C", "A")
        carried = ["".join(row) for row in letters]
        alleles = list(dict.fromkeys(["A" * letters.shape[1], *carried]))
        calls = [f"{a}|{b}" for a, b in np.reshape([alleles.index(text) for text in carried], (6, 2))]
        joined.append(" ".join(["1", str(positions[group[0]]), alleles[0], ",".join(alleles[1:]), *calls]))
    assert len(joined) < 0.85 * len(positions)
    genomes = [
        prepare(tmp_path, write_vcf(tmp_path / name, records, names(6)), check_filters=False)
        for name, records in [("joined.vcf", joined), ("apart.vcf", records_of(positions, haplotypes))]
    ]
    assert len(genomes[0].position) == len(positions)
    assert genomes[0].digest == genomes[1].digest


@pytest.mark.parametrize(
    ("keys", "cells", "phased"),
    [
        ("GT:PS", ["0|1:10", "1|0:10", "0|1:30"], False),
        ("GT:PS", ["0|1:10", "1|0:10", "0|1"], False),
        ("GT:PGT:PID", ["0|1:0|1:10_A_C", "1|0:1|0:10_A_C", "0|1:0|1:30_A_C"], False),
        ("GT:PSL", ["|0|1:x,x", "|1|0:x,x", "|0|1:y,y"], False),
        ("GT:PS", ["0|1:10", "1|0:10", "0|1:10"], True),
        ("GT:PS", ["0|1:10", "1|1:20", "0|1:10"], True),
        ("GT:PS", ["0|1:.", "1|0", "0|1:."], True),
        ("GT:PID:PS", ["0|1:10_A_C:7", "1|0:.:7", "0|1:30_A_C:7"], True),
        ("GT:PSL", ["|0|1:x,x", "|1|0:x,x", "|0|1:x,x"], True),
    ],
)
def test_phase_is_used_only_if_it_spans_each_contig(tmp_path, keys, cells, phased):
    records = [f"1 {10 * i} . A C . . . {keys} {cell} 0|0" for i, cell in enumerate(cells, 1)]
    # Another sample and another contig have sets of their own.
    records += ["1 40 . A C . . . GT:PS 0|0 0|1:40", "2 5 . A C . . . GT:PS 0|1:5 1|0:4"]
    vcf = write_vcf(tmp_path / "a.vcf", records)
    assert prepare(tmp_path, vcf).phased == phased
    if not phased:
        with pytest.raises(PopgenError, match="phased: true"):
            prepare(tmp_path, vcf, phased=True)
