"""Pools' VCF files as their callers write them."""

import gzip

import numpy as np
import pysam
import pytest
from vcf_files import write_vcf

from popgen.er_data import BASES
from popgen.er_vcf import DepthVcf
from popgen.errors import PopgenError


def reads_of(path, wanted=(0, 1)):
    """{position: for each pool, {base: reads}}"""
    return {
        pos: [{base: n for base, n in zip(BASES, pool, strict=True) if n} for pool in pools]
        for sites in DepthVcf(path).sites(np.array(wanted))
        for pos, pools in zip(sites.pos.tolist(), sites.bases.tolist(), strict=True)
    }


@pytest.mark.parametrize("header", ["", '##FORMAT=<ID=AD,Number=1,Type=Integer,Description="">\n'])
def test_poolsnp_and_varscan_give_depths_of_the_alleles_that_gt_names(tmp_path, capfd, header):
    keys = ". . ADP=30.5;NC=0 GT:RD:AD:FREQ"
    records = [
        f"2L 1 . A T {keys} 0/0:20:1:4.8% 1/1:0:9:100%",
        f"2L 2 . A T,G {keys} 0/1:20:10:0.33 0/2:16:14:0.47",
        f"2L 3 . A T,G,C {keys} 0/1/3:20:8,4:0.25,0.12 2/2:0:7:1.0",
        f"2L 4 . A T,G {keys} 0/0:20:0:0.0 0/1/2:20:8,4:0.25,0.12",
        f"2L 5 . A T,G {keys} 0/0:20:1:4.8% ./.:.:.:.",
        f"2L 6 . A T,G {keys} ./. 0/2:1:2",
    ]
    vcf = write_vcf(tmp_path / "a.vcf", records)
    vcf.write_text(header + vcf.read_text())
    assert reads_of(vcf) == {
        1: [{"A": 20, "T": 1}, {"T": 9}],
        2: [{"A": 20, "T": 10}, {"A": 16, "G": 14}],
        3: [{"A": 20, "T": 8, "C": 4}, {"G": 7}],
        4: [{"A": 20}, {"A": 20, "T": 8, "G": 4}],
        5: [{}, {}],
        6: [{}, {"A": 1, "G": 2}],
    }
    assert capfd.readouterr() == ("", "")


def test_haplotype_records_give_the_reads_of_each_snp(tmp_path):
    records = [
        "1 10 . CAT GAT,GAA,CAA . . . GT:RO:AO 0/1:1:2,4,8 .",
        "1 20 . TGGAC TGAC,TGGAT,TGAT,TGCAC,<*> . . . GT:RO:AO 0/1:1:2,4,8,16,32 .",
    ]
    assert reads_of(write_vcf(tmp_path / "a.vcf", records), [0]) == {
        10: [{"C": 9, "G": 6}],
        12: [{"T": 3, "A": 12}],
        22: [{"G": 15, "C": 16}],
        24: [{"C": 19, "T": 12}],
    }


@pytest.fixture
def vcf(tmp_path, monkeypatch):
    monkeypatch.setattr("popgen.vcf.CHUNK_BYTES", 300)
    return write_vcf(
        tmp_path / "a.vcf", [f"1 {i} . A C . . . GT:AD 0/1:{i},7 0/1:5,11" for i in range(1, 31)]
    )


def test_every_way_of_saving_gives_the_same_reads(vcf):
    text = vcf.read_bytes()
    for content in [
        gzip.compress(text),
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        text.replace(b"\n", b"\t\n\n"),
        text.partition(b"\n")[2],
    ]:
        vcf.write_bytes(content)
        assert reads_of(vcf, [1, 0]) == {i: [{"A": 5, "C": 11}, {"A": i, "C": 7}] for i in range(1, 31)}


def test_truncated_files_are_refused(vcf, capfd):
    pysam.tabix_compress(str(vcf), f"{vcf}.gz")
    text, bgzip = vcf.read_bytes(), vcf.with_suffix(".vcf.gz").read_bytes()
    for content in [bgzip[:-28], bgzip[:-40], gzip.compress(text)[:-3], *(text[:-n] for n in range(1, 38))]:
        vcf.write_bytes(content)
        with pytest.raises(PopgenError, match=r"truncated|cut off"):
            reads_of(vcf)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("1 5x . A C . . . AD 1,2 3,4", "a position, genotype or depth is malformed"),
        ("1 5 . A C . . . AD 1,2 3,many", "a position, genotype or depth is malformed"),
        ("1 5 . A C . . . AD 1,2 3,-4", "a depth in AD is negative"),
        ("1 5 . A C . . . RD:AD 1:2 3:4,5", "expected 2 allele depths in RD/AD, found 3 in column 11"),
        ("1 5 . A C . . . AD 1,2 3,4 5,6", "expected 11 columns, found 12"),
    ],
)
def test_bad_records_are_refused_by_line_and_cause(vcf, capfd, record, message):
    vcf.write_text(vcf.read_text() + "\n" + record.replace(" ", "\t") + "\n")
    with pytest.raises(PopgenError, match=f"line 38: {message}"):
        reads_of(vcf)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("declared", ["R,Type=Integer", "1,Type=Integer", "1,Type=String", ".,Type=String"])
def test_a_bcf_gives_its_depths_however_its_header_declares_them(tmp_path, declared):
    records = ["2L 1 . A T . . . AD 20,1 .", "2L 2 . A T,G . . . AD 3,0,400 1,2,."]
    vcf = write_vcf(tmp_path / "a.vcf", records, lengths={"2L": 9})
    line = f'##FORMAT=<ID=AD,Number={declared},Description="">'
    vcf.write_text(vcf.read_text().replace("#CHROM", f"{line}\n#CHROM"))
    with (
        pysam.VariantFile(str(vcf)) as source,
        pysam.VariantFile(str(tmp_path / "a.bcf"), "wb", header=source.header) as out,
    ):
        for record in source:
            out.write(record)
    expected = {1: [{"A": 20, "T": 1}, {}], 2: [{"A": 3, "G": 400}, {"A": 1, "T": 2}]}
    assert reads_of(tmp_path / "a.bcf") == reads_of(vcf) == expected
