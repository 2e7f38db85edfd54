"""Genotype files as they come, against htslib."""

import gzip
import shutil
import subprocess

import h5py
import numpy as np
import pysam
import pytest
from plain_vcf import bcftools_records, plain_snps, pysam_records
from vcf_files import names, prepare, records_of, simulate, snps_of, vcf_text, write_vcf

from popgen import genome_store
from popgen.errors import PopgenError

needs_bcftools = pytest.mark.skipif(not shutil.which("bcftools"), reason="bcftools is not installed")
CONTIGS = {"1": 0, "2": 0, "scaffold_10": 0}


@pytest.fixture
def small_blocks(monkeypatch):
    """Sites and lines then straddle the ends of blocks."""
    monkeypatch.setattr("popgen.vcf.CHUNK_BYTES", 700)
    monkeypatch.setattr(genome_store, "BLOCK_BYTES", 200)


def random_records(rng, samples, ploidy=2, repeats=True):
    """Unsorted records with every kind of allele, call and FORMAT."""
    records = []
    for number in range(300):
        ref, pool = [
            ("A", ["C", "G", "t"]),
            ("a", ["C", "G", "T", "AT", "*", "<DEL>", "<NON_REF>", *("A" + "C" * n for n in range(1, 7))]),
            ("CAT", ["CGT", "CAA", "GAT", "C", "GGT", "GGA", "CG", "GAAT", "CTCAA"]),
        ][rng.choice(3, p=[0.6, 0.2, 0.2])]
        alts = rng.permutation(pool)[: rng.choice([1, 1, 2, 13])]
        carried = rng.choice(len(alts) + 1, rng.choice([1, 2, 2, 2, 3]))
        alleles = rng.choice(carried, (samples, ploidy)).astype(str)
        alleles[rng.random(alleles.shape) < rng.choice([0, 0.2, 1], p=[0.5, 0.45, 0.05])] = "."
        calls = [rng.choice(["|", "/"]).join(call) if rng.random() > 0.02 else "." for call in alleles]
        keys = rng.choice(["GT", "GT:DP"])
        calls = [call + rng.choice([":12", ":0", ":.", ""]) * (keys != "GT") for call in calls]
        position = rng.integers(1, 400) if repeats else 5 * number + 1
        passed = rng.choice(["PASS", "PASS", "PASS", ".", "low"])
        record = f"{rng.choice(list(CONTIGS))} {position} . {ref} {','.join(alts)} . {passed} . {keys} "
        records += [record + " ".join(calls)] * (1 + (repeats and rng.random() < 0.1))
    return records


def to_bcf(vcf, mode="wb"):
    path = vcf.with_suffix(f".{mode}.bcf")
    with (
        pysam.VariantFile(str(vcf)) as source,
        pysam.VariantFile(str(path), mode, header=source.header) as out,
    ):
        for record in source:
            out.write(record)
    return path


def to_bgzip(vcf):
    pysam.tabix_compress(str(vcf), f"{vcf}.bgz")
    return vcf.with_name(f"{vcf.name}.bgz")


@pytest.mark.parametrize("seed", range(24))
def test_random_files_agree_with_the_plain_twin(tmp_path, small_blocks, seed):
    rng = np.random.default_rng(seed)
    samples, ploidy, inbred = [2, 5, 32, 70][seed % 4], 1 + (seed % 3 > 0), seed % 3 == 2
    chosen = max(2, samples - seed % 2)
    vcf = write_vcf(
        tmp_path / "a.vcf", random_records(rng, samples, ploidy), rng.permutation(names(samples)), CONTIGS
    )
    count = chosen * (1 if inbred else ploidy)
    genome = prepare(tmp_path, vcf, haplotypes={"p": count}, inbred=inbred, check_filters=False)
    assert genome.samples == [name for name in names(samples) if name in genome.samples]
    assert len(genome.samples) == chosen
    assert snps_of(genome) == plain_snps(pysam_records(vcf, genome.samples), ploidy, inbred)
    assert (np.diff(genome.position) > 0).all()
    from_bcf = prepare(tmp_path, to_bcf(vcf), haplotypes={"p": count}, inbred=inbred, check_filters=False)
    assert from_bcf.digest == genome.digest


@needs_bcftools
@pytest.mark.parametrize("seed", range(4))
def test_whole_and_split_sites_give_the_same(tmp_path, small_blocks, seed):
    records = random_records(np.random.default_rng(seed), 6, repeats=False)
    records.sort(key=lambda record: record.split()[0])
    whole = write_vcf(tmp_path / "whole.vcf", records, names(6), CONTIGS)
    subprocess.run(
        ["bcftools", "norm", "-m-", "-o", tmp_path / "split.vcf", whole], check=True, capture_output=True
    )
    one, other = (prepare(tmp_path, vcf, check_filters=False) for vcf in (whole, tmp_path / "split.vcf"))
    assert other.summary["records"] > one.summary["records"]
    assert one.digest == other.digest


@needs_bcftools
def test_conformance_files_agree_with_bcftools(tmp_path, shared):
    agreed = 0
    for path in sorted(shared.glob("vcf_conformance/*/*.vcf")):
        listing = subprocess.run(
            ["bcftools", "query", "-l", path], capture_output=True, text=True, check=True
        )
        samples = sorted(listing.stdout.split())
        if "ploidy" in path.name or not samples:
            with pytest.raises(PopgenError, match="polyploid" if samples else "no samples"):
                prepare(tmp_path, path)
        elif expected := plain_snps(bcftools_records(path, samples)):
            assert snps_of(prepare(tmp_path, path)) == expected, path
            agreed += 1
        else:
            with pytest.raises(PopgenError, match="no SNPs"):
                prepare(tmp_path, path)
    assert agreed >= 10


@needs_bcftools
def test_real_genotypes_agree_with_bcftools(tmp_path, shared):
    vcf, panel = next(shared.glob("1kg_phase3/chr7_116*.gz")), next(shared.glob("1kg_phase3/*.panel"))
    genome = prepare(tmp_path, vcf, panel=panel, haplotypes={"CHB": 20, "YRI": 48})
    subset = tmp_path / "subset.bcf"
    subprocess.run(["bcftools", "view", "-s", ",".join(genome.samples), "-o", subset, vcf], check=True)
    assert snps_of(genome) == plain_snps(bcftools_records(subset, genome.samples))


def test_each_record_is_kept_or_dropped_for_a_cause(tmp_path):
    records = [
        "1 10 A C 0|1 0|0",
        "1 20 A C,G 0|2 2|2",
        "1 30 A G,C 1|2 2|2",
        "1 40 AT CT,A 0|1 0|0",
        "1 50 A C 0|1 .|1",
        "1 50 A C 0|1 .",
        "1 60 A C,G 0|1 2|2",
        "1 70 A C,* 0|1 2|2",
        "1 80 A C 0|1 0|0",
        "1 80 A C 0|0 0|1",
        "1 90 A AT 0|1 0|0",
        "1 100 A C 1|1 1|1",
        "1 110 A . 0|0 0|0",
        "1 120 A C ./. .",
        "1 130 . A C . low . GT 0|1 0|0",
        "1 140 . A C . PASS . DP:GT 3:|0|1 7:1|1",
        "1 150 . A C . PASS . GT:DP 0/0:0 0|1:0",
        "1 160 . A C . PASS . GT:DP 0|0:0 0|1:9",
        f"1 {2**33} A C 1|0 0|0",
        "X 1 A C 0 0|1",
    ]
    genome = prepare(tmp_path, write_vcf(tmp_path / "a.vcf", records), exclude_contigs="chrX")
    expected = {10: "0100", 20: "0111", 30: "1000", 40: "0100", 50: "01..", 140: "0111", 2**33: "1000"}
    expected |= {150: "..01", 160: "0001"}
    assert snps_of(genome) == {("1", position): calls for position, calls in expected.items()}
    assert genome.summary["records"] == len(records)
    assert genome.summary["dropped"] == {
        "further lines of a kept SNP": 1,
        "multi-allelic": 2,
        "conflicting repeats": 2,
        "not a SNP": 1,
        "not segregating": 1,
        "invariant": 1,
        "no genotypes called": 1,
        "failed FILTER": 1,
        "on other contigs": 1,
    }


@pytest.fixture(scope="module")
def simulated():
    positions, haplotypes = simulate(samples=6, length=300_000)
    haplotypes[::7, 2:4] = -1
    return [record for contig in ("2", "10") for record in records_of(positions, haplotypes, contig)]


def test_every_way_of_saving_gives_one_digest(tmp_path, simulated):
    lengths = {"2": 300_000, "10": 300_000}
    vcf = write_vcf(tmp_path / "a.vcf", simulated, names(6), lengths)
    text, half = vcf.read_bytes(), len(simulated) // 2
    mirrored = [" ".join(record.split()[:4] + record.split()[:3:-1]) for record in reversed(simulated)]
    contents = [
        gzip.compress(text),
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        text.rstrip(),
        text.replace(b"\n", b"\t\n\n"),
        text.replace(b"\n2\t", b"\nchr2\t"),
        vcf_text(mirrored, names(6)[::-1], lengths).encode(),
    ]
    ways = [to_bgzip(vcf), to_bcf(vcf), to_bcf(vcf, "wb0")]
    for i, content in enumerate(contents):
        ways.append(tmp_path / f"{i}.vcf.gz")
        ways[-1].write_bytes(content)
    parts = {"b.vcf": simulated[half + 9 :], "c.vcf": simulated[: half + 20]}
    ways.append([write_vcf(tmp_path / name, part, names(6), lengths) for name, part in parts.items()])
    clean = prepare(tmp_path, vcf)
    assert clean.contigs == ["2", "10"]
    assert [prepare(tmp_path, way).digest for way in ways] == [clean.digest] * len(ways)
    changed = write_vcf(tmp_path / "d.vcf", simulated[:9] + simulated[10:], names(6), lengths)
    assert prepare(tmp_path, changed).digest != clean.digest


@pytest.mark.parametrize("seed", range(3))
def test_scikit_allel_files(tmp_path, small_blocks, seed):
    allel = pytest.importorskip("allel")
    ploidy = 1 if seed == 2 else 2
    records = random_records(np.random.default_rng(seed), 9, ploidy, repeats=False)
    # These files keep neither depths nor the difference between `.` and a failed FILTER.
    records = [record.replace(":0", ":1") for record in records if " . . GT" not in record]
    records.sort(key=lambda record: record.split()[0])
    vcf = write_vcf(tmp_path / "a.vcf", records, names(9), CONTIGS)
    allel.vcf_to_hdf5(str(vcf), str(tmp_path / "a.h5"), alt_number=13)
    assert snps_of(prepare(tmp_path, tmp_path / "a.h5")) == snps_of(prepare(tmp_path, vcf))


def test_hdf5_files_with_no_names_as_pg_gan_writes_them(tmp_path):
    positions, haplotypes = simulate(samples=12, length=100_000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["calldata/GT"] = haplotypes.reshape(-1, 12, 2).astype(np.int8)
        file["variants/POS"], file["variants/CHROM"] = positions, ["1"] * len(positions)
    genome = prepare(tmp_path, tmp_path / "a.h5", haplotypes={"B": 20, "A": 4}, phased=True)
    assert list(snps_of(genome).values()) == ["".join(map(str, row)) for row in haplotypes]
    assert genome.phased and not prepare(tmp_path, tmp_path / "a.h5").phased
    for counts in ({"B": 10, "A": 4}, {"B": 8, "A": 4}):
        with pytest.raises(PopgenError, match="must share out all"):
            prepare(tmp_path, tmp_path / "a.h5", haplotypes=counts)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:-100])
    with pytest.raises(PopgenError, match="truncated"):
        prepare(tmp_path, tmp_path / "cut.h5")


def test_truncated_and_corrupt_files_are_errors(tmp_path, simulated, capfd):
    vcf = write_vcf(tmp_path / "a.vcf", simulated, names(6), {"2": 0, "10": 0})
    rng = np.random.default_rng(1)
    text, bgzip, bcf = vcf.read_bytes(), to_bgzip(vcf).read_bytes(), to_bcf(vcf).read_bytes()
    damaged = [bgzip[:-28], bcf[:-28], to_bcf(vcf, "wb0").read_bytes()[:-3], b""]
    damaged += [text[:-cut] for cut in range(2, 40)]
    for whole in (bgzip, bcf, gzip.compress(text)):
        damaged += [whole[:cut] for cut in rng.integers(1, len(whole), 8)]
        damaged += [whole[:at] + bytes(9) + whole[at + 9 :] for at in rng.integers(30, len(whole) - 40, 8)]
    for i, content in enumerate(damaged):
        (tmp_path / f"bad{i}").write_bytes(content)
        with pytest.raises(PopgenError, match=f"bad{i}"):
            prepare(tmp_path, tmp_path / f"bad{i}")
    assert not list((tmp_path / "cache").glob("*.h5"))
    assert capfd.readouterr() == ("", "")


def test_any_changed_byte_gives_a_genome_or_a_message(tmp_path):
    rng = np.random.default_rng(1)
    text = vcf_text(random_records(rng, 3)[:12], names(3)).encode()
    outcomes = set()
    for i in range(300):
        content = bytearray(text)
        for at in rng.integers(text.index(b"#CHROM"), len(text), rng.integers(1, 3)):
            content[at] = rng.choice(list(b"\0\t\n\r ,./019:|#A\xff"))
        (tmp_path / f"{i}.vcf").write_bytes(content)
        try:
            outcomes.add(len(prepare(tmp_path, tmp_path / f"{i}.vcf").position) > 0)
        except PopgenError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("7 5 A C 0|1 1", r"line 8: mixed ploidy: sample b on contig 7 .* haploid.*`exclude_contigs`"),
        ("2 5 A C 0/1/1/1 0/0", r"sample a on contig 2 .* polyploid.*`exclude_contigs`"),
        ("1 5 A C 0|2 0|0", r"sample a .* '0\|2', an allele that ALT"),
        ("1 5 A C 0|1 0-1", r"sample b .* '0-1', which is no genotype"),
        ("1 5.5 A C 0|1 0|1", "line 8: expected a position"),
        (f"1 {10**13} A C 0|1 0|1", "expected a position from 1 to 1e"),
        ("1 5 . A C . . . GT 0|1 0|1 0|1", "expected 11 tab-separated columns, found 12"),
        ("##fileformat=VCFv4.2", "a header line among the records"),
    ],
)
def test_bad_records_are_refused_by_place_and_cause(tmp_path, record, message):
    with pytest.raises(PopgenError, match=message):
        prepare(tmp_path, write_vcf(tmp_path / "a.vcf", ["1 1 A C 0|1 0|0", record]))


def test_bad_headers(tmp_path):
    record = ["1 1 A C 0|1 0|0"]
    with pytest.raises(PopgenError, match="sample a has 2 columns"):
        prepare(tmp_path, write_vcf(tmp_path / "a.vcf", record, ["a", "a"]))
    files = [write_vcf(tmp_path / f"{n}.vcf", record, lengths={"1": n}) for n in (100, 200)]
    with pytest.raises(PopgenError, match="one assembly"):
        prepare(tmp_path, files)
    with pytest.raises(PopgenError, match=r"100.vcf: it lacks c\."):
        prepare(tmp_path, [files[0], write_vcf(tmp_path / "c.vcf", record, ["a", "c"])])


def declared(vcf):
    """The file with every key of these tests in its header, as BCF needs."""
    kinds = {"INFO": {"DP": "Integer", "MinDP": "Integer"}}
    kinds["FORMAT"] = {"MIN_DP": "Integer", "LEN": "Integer", "PS": "Integer", "PID": "String"}
    lines = "".join(
        f'##{column}=<ID={key},Number=1,Type={kind},Description="">\n'
        for column, keys in kinds.items()
        for key, kind in keys.items()
    )
    vcf.write_text(vcf.read_text().replace("#CHROM", f"{lines}#CHROM"))
    return vcf


@pytest.mark.parametrize(
    "record",
    [
        "<*> . . END=60 GT:MIN_DP 0/0:0 0/0:0",
        "<*> . . END=60 GT:MIN_DP 0/0:400 0/0:0",
        "<NON_REF> . . END=60 DP:MIN_DP 70000:25 .",
        "<*> . . END=60 DP 0 .",
        ". . . END=60;MinDP=0 GT 0/0 0/0",
        ". . . END=60;DP=0 GT:DP 0/0:4 0/0:0",
        "<*> . . . GT:DP:LEN 0/0:30:50 0/0:0:20",
        "C . . . GT:PS 0|1:1234 0|0:.",
        "C . . . GT:PID 0|1:41_A_C 0|0:.",
        "C . low . GT 0|1 1|1",
        "ACGTACGTACGTACGTACGT,C . . . GT 0|2 .",
    ],
)
def test_bcf_is_read_as_its_text_is(tmp_path, record):
    records = [
        "1 1 . A <*> . . END=40 GT 0/0 0/0",
        f"1 41 . A {record}",
        "1 80 . A C . . . GT 0|1 ./.",
        "1 81 . A <*> . . END=99 GT 0/0 0/0",
    ]
    vcf = declared(write_vcf(tmp_path / "a.vcf", records, lengths={"1": 100}))
    text, binary = prepare(tmp_path, vcf), prepare(tmp_path, to_bcf(vcf))
    assert (binary.digest, binary.summary, binary.notes) == (text.digest, text.summary, text.notes)


def test_any_changed_byte_of_a_bcf_gives_a_genome_or_a_message(tmp_path):
    rng = np.random.default_rng(1)
    vcf = write_vcf(tmp_path / "a.vcf", random_records(rng, 3)[:12], names(3), CONTIGS)
    whole = gzip.decompress(to_bcf(vcf).read_bytes())
    outcomes = set()
    for i in range(100):
        content = bytearray(whole)
        content[rng.integers(whole.index(b"\ts2\n") + 5, len(whole))] = rng.integers(256)
        (tmp_path / f"{i}.bcf").write_bytes(content)
        try:
            outcomes.add(type(prepare(tmp_path, tmp_path / f"{i}.bcf")).__name__)
        except PopgenError:
            outcomes.add("message")
    assert outcomes == {"Genome", "message"}
