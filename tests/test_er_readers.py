import gzip
import shutil
import subprocess

import numpy as np
import pytest
from er_experiments import as_files, design_rows, unlinked, write_rows
from saved_tables import WAYS, write_workbook

from popgen import PopgenError, er_sync
from popgen.er_counts import Reads
from popgen.er_data import BASES, FOUNDERS, neighbours_of
from popgen.er_spec import Data
from popgen.er_sync import SyncFile

HEADER = ["column", "replicate", "generation"]


def load(section, folder, until=10**6):
    return Reads(Data(**section)).load(until, folder / "cache")


def content(data):
    arrays = (data.pos, data.alleles, data.counts, data.depth, *vars(data.samples[:]).values())
    return [[data.contigs[c] for c in data.contig], *(np.asarray(values).tolist() for values in arrays)]


def read_all(path):
    source = SyncFile(path)
    parts = list(source.sites(np.arange(source.samples)))
    return [np.concatenate([getattr(p, name) for p in parts]).tolist() for name in ("contig", "pos", "bases")]


def read_plainly(text):
    rows = [line.split() for line in text.splitlines() if line.strip()]
    rows = [row for row in rows if not row[0].startswith("#") and row[1].isdigit()]
    cells = [[cell.replace(".", "0").split(":")[:4] for cell in row[3:] if ":" in cell] for row in rows]
    return [[row[0] for row in rows], [int(row[1]) for row in rows], np.array(cells).astype(int).tolist()]


def random_sync(rng):
    samples, extra = rng.integers(1, 6), rng.choice(["", "\t0.5\tNA", "\t-3e-05"])
    lines = [rng.choice(["#chr", "#\tchr", "chr"]) + "\tpos\tref" + "\tS" * samples][: rng.integers(2)]
    for _ in range(rng.integers(1, 40)):
        cells = [
            ".:.:.:.:.:." if lines[1:] and rng.random() < 0.1 else ":".join(map(str, rng.integers(0, top, 6)))
            for top in 10 ** rng.integers(0, 7, samples)
        ]
        contig = rng.choice(["2", "2L", "2R", "séq:1"])
        lines.append("\t".join([contig, str(rng.integers(1, 2**40)), "N", *cells]) + extra)
        lines += [rng.choice(["", "# a remark"])] * (rng.random() < 0.05)
    return rng.choice(["\n", "\r\n"]).join(lines).replace(
        "\t", rng.choice(["\t", " "])
    ) + "\n" * rng.integers(2)


@pytest.mark.parametrize("seed", range(40))
def test_the_parser_agrees_with_plain_splitting(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(er_sync, "CHUNK_BYTES", int(rng.choice([7, 100, 10_000])))
    text = random_sync(rng)
    raw = text.encode(rng.choice(["utf-8", "utf-8-sig"]))
    (tmp_path / "a").write_bytes(gzip.compress(raw) if seed % 2 else raw)
    assert read_all(tmp_path / "a") == read_plainly(text)


@pytest.mark.parametrize(
    "way", ["commas", "semicolons", "quoted", "bom", "title", "padded title", "empty rows"]
)
def test_a_sync_file_from_a_spreadsheet(way, tmp_path):
    rows = [["chr", "pos", "ref", "a", "b"], *(["2L", p, "A", "9:0:3:0:0:0", "7:0:4:0:0:0"] for p in (5, 8))]
    (tmp_path / "a").write_bytes(WAYS[way](rows))
    (tmp_path / "b").write_bytes(b"Experiment 3 flies\n" + WAYS["tabs"](rows))
    expected = read_plainly(WAYS["tabs"](rows).decode())
    assert read_all(tmp_path / "a") == read_all(tmp_path / "b") == expected
    assert SyncFile(tmp_path / "a").names == ["a", "b"]


def test_unknown_headings_are_not_read_by_position(tmp_path):
    (tmp_path / "a").write_text("2L 5 A 9:0:3:0:0:0 7:0:4:0:0:0\n")
    (tmp_path / "b").write_text("library,generation,vial\n4,0,1\n5,10,2\n")
    with pytest.raises(PopgenError, match="expected the headings"):
        load({"sync": tmp_path / "a", "design": tmp_path / "b", "pool_individuals": 9}, tmp_path)
    (tmp_path / "b").write_text("column,generation,replicate,n_flies\n4,0,1,20\n5,10,1,20\n")
    reads = Reads(Data(sync=tmp_path / "a", design=tmp_path / "b", pool_individuals=9))
    reads.load(10**6, tmp_path / "cache")
    assert reads.design.unread == ["n_flies"]


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_cell_is_always_named(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = [["2L", str(pos), "A", "12:0:3:0:0:0", "7:0:45:0:0:0", "1:0:1:0:0:0"] for pos in range(1, 9)]
    line, column = rng.integers(8), rng.integers(3, 6)
    cell, at = rows[line][column], rng.integers(11)
    rows[line][column] = rng.choice(
        [cell[:at] + rng.choice(list("x-.,")) + cell[at:], cell[:-2], cell + ":0"]
    )
    with pytest.raises(PopgenError, match=rf"line {line + 1}: .* column {column + 1},"):
        read_all(write_rows(tmp_path / "a", rows))


@pytest.fixture
def files(tmp_path):
    return as_files(tmp_path, unlinked(1, snps=60, replicates=2, times=(0, 5, 12))[0])


def test_what_is_written_is_read_back(files, tmp_path):
    written = unlinked(1, snps=60, replicates=2, times=(0, 5, 12))[0]
    data, account = load(files, tmp_path)
    same = (data.alleles == written.alleles).all(1)[:, None]
    assert (data.counts == np.where(same, written.counts, written.depth - written.counts)).all()
    assert (2 * data.counts[:, :2].sum(1) >= data.depth[:, :2].sum(1)).all()
    assert account.sites == 60 and not account.dropped


def test_order_of_lines_and_columns_and_naming_change_nothing(files, tmp_path):
    clean = content(load(files, tmp_path)[0])
    header, *lines = (line.split("\t") for line in files["sync"].read_text().splitlines())
    order = [0, 1, 2, 8, 3, 6, 4, 7, 5]
    write_rows(files["sync"], [[row[i] for i in order] for row in [header, *lines[::-1]]])
    design = [["Generation", "Sample name", "Rep"]] + [[n.split("G")[1], n, n[1]] for n in header[3:]]
    write_rows(files["design"], design)
    assert content(load(files, tmp_path)[0]) == clean


@pytest.mark.parametrize("way", WAYS)
def test_designs_as_people_save_them(way, files, tmp_path):
    clean = load(files, tmp_path)[0]
    files["design"].write_bytes(WAYS[way](design_rows(clean.samples)))
    assert content(load(files, tmp_path)[0]) == content(clean)


@pytest.mark.parametrize(("below", "samples"), [("1:2:0:0:0:0", 2), ("0.5", 1)])
def test_a_lone_dot_on_the_first_line(below, samples, tmp_path):
    rows = [["2L", pos, "A", "5:5:0:0:0:0", cell] for pos, cell in ((1, "."), (2, "."), (3, below))]
    assert np.shape(read_all(write_rows(tmp_path / "a", rows))[2]) == (3, samples, 4)


def test_sites_and_missing_samples(tmp_path):
    rows = [
        ["b", 5, "A", "9:0:1:0:0:0", "0:0:0:0:7:0", "4:1:6:0:0:0"],
        ["a", 9, "A", "0:2:0:8:0:0", ".:.:.:.:.:.", "0:200000:0:100000:0:0"],
        ["a", 2, "A", "9:0:0:0:0:0", "9:0:0:0:0:0", "0:9:0:0:0:0"],
        ["b", 1, "A", "0:0:0:0:0:0", "0:0:0:0:0:0", "0:0:0:0:0:0"],
        ["b", 3, "A", "9:1:0:0:0:0", "9:0:0:0:0:0", "9:0:0:0:0:0"],
    ]
    section = {
        "sync": write_rows(tmp_path / "s", rows),
        "design": write_rows(tmp_path / "d", [HEADER, [4, "x", 0], [5, "x", 5], [6, "x", 9]]),
        "pool_individuals": 50,
    }
    data, account = load(section, tmp_path)
    assert (data.contigs, data.pos.tolist()) == (("b", "a"), [5, 2, 9])
    assert BASES[data.alleles].tolist() == [["A", "C"], ["A", "T"], ["G", "T"]]
    expected = np.array([[0.9, np.nan, 0.4], [1, 1, 0], [0.8, np.nan, 1 / 3]])
    assert data.frequencies()[:, 0] == pytest.approx(expected, nan_ok=True, abs=1e-4)
    assert account.dropped == {"no reads": 1, "second allele too rare": 1}
    assert np.array(neighbours_of(data, np.arange(3), 2)).T.tolist() == [[1, 2], [2, 1]]
    assert load(section | {"exclude_contigs": "b"}, tmp_path)[0].pos.tolist() == [2, 9]
    assert "names z," in load(section | {"exclude_contigs": ["b", "z"]}, tmp_path)[1].notes[0]
    for key in ("contigs", "exclude_contigs"):
        with pytest.raises(PopgenError, match=f"data.{key}: no contig z"):
            load(section | {key: "z"}, tmp_path)
    # An allele that shows only after training makes no SNP.
    assert load(section, tmp_path, until=5)[0].pos.tolist() == [9]


def test_a_founder_sample_counts_once_however_it_is_given(files, tmp_path):
    rows = [line.split("\t") for line in files["sync"].read_text().splitlines()]
    write_rows(files["sync"], [[*row[:4], row[3], *row[5:]] for row in rows])
    later, found = [[6, 1, 5], [7, 2, 5], [8, 1, 12], [9, 2, 12]], []
    for first in ([[4, 1, 0], [5, 2, 0]], [[4, 1, 0], [4, 2, 0]], [[4, "ancestral pool", 0]]):
        write_rows(files["design"], [HEADER, *first, *later])
        found.append(load(files, tmp_path)[0])
    assert found[0].samples.replicate.tolist() == [FOUNDERS, 0, 1, 0, 1]
    assert content(found[0]) == content(found[1]) == content(found[2])


def test_the_letter_case_of_replicates_makes_no_new_ones(files, tmp_path):
    write_rows(files["design"], [HEADER, [4, "Hot", 0], [5, "cold", 0], [6, "hot", 5], [7, "COLD", 5]])
    assert load(files, tmp_path)[0].samples.replicates == ("Hot", "cold")


def test_pool_sizes_by_sample(files, tmp_path):
    rows = [["column", "replicate", "generation", "Pool individuals"], [4, 1, 0, 30], [6, 1, 5, ""]]
    write_rows(files["design"], rows)
    assert load(files, tmp_path)[0].samples.chromosomes.tolist() == [60, 200]
    assert len(Reads(Data(**files)).design.unused) == 4
    with pytest.raises(PopgenError, match="line 3: how many individuals"):
        load(files | {"pool_individuals": None}, tmp_path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[4, 1, 0], [10, 1, 5]], "line 3: column 10 holds no read counts.* 4 to 9"),
        ([[1, 1, 0], [2, 1, 5]], "line 2: column 1 holds no read counts"),
        ([[4, 1, 0], [4, 1, 5]], r"line 3: R1_G0 \(column 4\) is on line 2 too"),
        ([[4, 1, 0], [5, 2, 0]], "expected 2 to 100 generations, found 1"),
        ([[4, 1, 0], [5, 1, "day 5"]], "line 3: expected a number for the generation"),
        ([[4, 1, -1], [5, 1, 5]], "line 2: expected a generation from 0"),
        ([["R1_G0", 1, 0], ["R9", 1, 5]], "line 3: .* no samples named 'R9'"),
        ([[4, 1, 0], ["#N/A", 1, 5], [6, 1, 9]], "line 3: the column or sample is #N/A"),
        ([[4, 1, 0], [5, "#REF!", 5]], "line 3: the replicate is #REF!"),
        ([[4, 1, g] for g in range(2001)], "the limit is 2,000"),
    ],
)
def test_a_design_that_does_not_fit(rows, message, files, tmp_path):
    write_rows(files["design"], [HEADER, *rows])
    with pytest.raises(PopgenError, match=message):
        load(files, tmp_path)


#: Columns for the six pools of `files`.
COLUMNS = {
    "column": [4, 5, 6, 7, 8, 9],
    "replicate": [1, 2] * 3,
    "generation": [0, 0, 5, 5, 12, 12],
}
NAMES = [f"R{r}_G{g}" for g in (0, 5, 12) for r in (1, 2)]
POINTS = [1, 1, 2, 2, 3, 3]


def design_with(files, changes):
    columns = {heading: cells for heading, cells in (COLUMNS | changes).items() if cells}
    write_rows(files["design"], [list(columns), *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize(
    "changes",
    [
        {"generation": None, "Timepoint": POINTS, "Generation no.": COLUMNS["generation"]},
        {"generation": None, "Time (generations)": COLUMNS["generation"]},
        {"generation": ["F0", "f0", "G5", "gen_5", "Generation 12", "F012"]},
        {"sample": NAMES},
        {"sample": list("abcdef")},
        {"column": None, "id": COLUMNS["column"][::-1], "pool": NAMES},
        {"replicate": None, "cage": COLUMNS["replicate"]},
        {"population": ["left", "right"] * 3},
        {"population": list("abcdef")},
        {"lane": [1, 1, 1, 2, 2, 2]},
        {"treatment": ["base", "base", "hot", "Hot", "", "hot"]},
        {"pool_size": [200] * 6, "pool_individuals": [100] * 6},
    ],
)
def test_columns_that_are_certain_give_the_clean_result(changes, files, tmp_path):
    clean = content(load(files, tmp_path)[0])
    design_with(files, changes)
    assert content(load(files, tmp_path)[0]) == clean


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"generation": None, "Timepoint": POINTS}, "the unit of `Timepoint` is not known"),
        ({"generation": None, "time": POINTS, "day": POINTS}, "the unit of `time` or `day` is not known"),
        ({"gen": POINTS}, "could be `generation` .* or `gen`"),
        ({"rep": POINTS}, "could be `replicate` .* or `rep`"),
        ({"replicate": None, "line": POINTS, "cage": POINTS}, "could be `line` .* or `cage`"),
        ({"replicate": None, "vial": POINTS}, "expected the headings"),
        ({"Pool size": [100] * 6}, "`Pool size` is not known: .* `pool_individuals`"),
        ({"column": None, "pool": COLUMNS["column"]}, "`pool` may count pools or columns"),
        ({"column": None, "sample": list("abcdef")}, "`sample` names no sample .* R1_G0"),
        ({"sample": [NAMES[i] for i in (0, 1, 4, 3, 2, 5)]}, "line 4: `column` and `sample` disagree"),
        ({"column": None, "name": NAMES, "pool": NAMES[::-1]}, "line 2: `name` and `pool` disagree"),
        ({"diet": ["rich", "poor"] * 3, "temp": [18, 28] * 3}, r"several treatments \(rich, poor\)"),
        (
            {"replicate": [1] * 6, "treatment": ["hot", "cold"] * 2 + ["hot", ""]},
            "line 7: the treatment is missing",
        ),
        (
            {"replicate": [1, 2, 3] * 2, "generation": [0] * 3 + [5] * 3, "host": list("aab") * 2},
            "`host` holds",
        ),
        ({"replicate": [1] * 6, "population": ["hot", "cold"] * 3}, "`population` holds several treatments"),
    ],
)
def test_a_column_is_never_guessed(changes, message, files, tmp_path):
    design_with(files, changes)
    with pytest.raises(PopgenError, match=message):
        load(files, tmp_path)


@pytest.mark.parametrize(
    ("changes", "replicates", "start"),
    [
        ({"Treatment": ["hot", "cold"] * 3}, ("2",), [0]),
        ({"regime": ["hot", "cold", "", "", "", ""]}, ("2",), [0]),
        ({"treatment": ["base", "base", "hot", "cold", "Hot", "COLD"]}, ("2",), [0]),
        ({"replicate": [1] * 6, "treatment": ["hot", "cold"] * 3}, ("cold 1",), [0]),
        ({"replicate": [1] * 6, "treatment": ["", ""] + ["hot", "cold"] * 2}, ("cold 1",), [-1, -1]),
    ],
)
def test_a_treatment_keeps_its_replicates_and_the_founders(changes, replicates, start, files, tmp_path):
    design_with(files, changes)
    data = load(files | {"ploidy": 1}, tmp_path)[0]
    cold = data.of_treatment("cold")
    assert data.treatments == ("hot", "cold")
    assert (cold.samples.replicates, cold.samples.replicate.tolist()) == (replicates, [*start, 0, 0])
    assert np.array_equal(cold.counts[:, -2:], data.counts[:, [3, 5]])
    assert (cold.ploidy, cold.samples.chromosomes[0]) == (1, files["pool_individuals"])


def test_a_design_needs_headings(files, tmp_path):
    write_rows(files["design"], zip(*COLUMNS.values(), strict=True))
    with pytest.raises(PopgenError, match=r"expected the headings .* found none"):
        load(files, tmp_path)


def test_a_design_in_a_workbook(files, tmp_path):
    clean = load(files, tmp_path)[0]
    book = write_workbook(tmp_path / "design.xlsx", design=design_rows(clean.samples))
    assert content(load(files | {"design": book}, tmp_path)[0]) == content(clean)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: gzip.compress(raw)[:-40], "truncated"),
        (lambda raw: raw[: raw.rindex(b"\t")], "line 61: expected 9 columns.* cut off"),
        (lambda raw: raw.replace(b"\n", b"\t0.5\tNA\n")[:-5], "line 61: expected 11 columns.* cut off"),
        (lambda raw: raw[:-4], "line 61: expected six counts"),
        (lambda raw: raw[:-1] + b"\t1:1:0:0:0:0", "line 61: has more columns"),
        (lambda raw: raw.replace(b"\t300\t", b"\t3e2\t"), "line 4: expected a position"),
        (lambda raw: raw.replace(b"\t300\t", b"\t200\t"), "chr:200 stands on two lines"),
        (lambda raw: b"chr pos ref a b\n2L 5 A 0.5 0.25\n", "the depth is needed"),
        (lambda raw: b"", "found no read counts"),
    ],
)
def test_a_bad_file_gets_its_cause_and_leaves_nothing(damage, message, files, tmp_path):
    files["sync"].write_bytes(damage(files["sync"].read_bytes()))
    with pytest.raises(PopgenError, match=message):
        load(files, tmp_path)
    assert not list(tmp_path.glob("cache/*.h5"))


def write_vcf(path, data, layout, extra=()):
    header = [["##fileformat=VCFv4.2"], ["##contig=<ID=chr>"]]
    header += [[f'##FORMAT=<ID={key},Number=.,Type=Integer,Description="">'] for key in layout.split(":")]
    names = [f"p{i}" for i in range(data.counts.shape[1])]
    rows = [["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]]
    for pos, alleles, counts, depth in zip(
        data.pos, BASES[data.alleles], data.counts, data.depth, strict=True
    ):
        joint = "," if layout == "DP:AD" else ":"
        cells = [f"{d}:{d - c}{joint}{c}" for c, d in zip(counts, depth, strict=True)]
        rows.append(["chr", pos, ".", alleles[1], alleles[0], ".", "PASS", ".", layout, *cells])
    return write_rows(path, header + rows + list(extra))


@pytest.mark.parametrize("layout", ["DP:AD", "DP:RD:AD", "DP:RO:AO", "bcf"])
def test_a_vcf_with_depths_gives_what_the_sync_file_gives(layout, files, tmp_path):
    clean = load(files, tmp_path)[0]
    vcf = write_vcf(tmp_path / "a.vcf", clean, layout.replace("bcf", "DP:AD"))
    if layout == "bcf":
        if not shutil.which("bcftools"):
            pytest.skip("bcftools is absent")
        subprocess.run(
            ["bcftools", "view", "-Ob", "-o", vcf := tmp_path / "a.bcf", tmp_path / "a.vcf"], check=True
        )
    write_rows(
        files["design"],
        [["sample", *HEADER[1:]], *([f"p{row[0] - 4}", *row[1:]] for row in design_rows(clean.samples)[1:])],
    )
    assert content(load(files | {"sync": None, "vcf": vcf}, tmp_path)[0]) == content(clean)


def test_a_vcf_cut_within_its_last_depth_is_refused(files, tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", load(files, tmp_path)[0], "DP:AD")
    vcf.write_bytes(vcf.read_bytes()[:-2])
    design = write_rows(tmp_path / "d", [HEADER, [10, 1, 0], [15, 1, 9]])
    with pytest.raises(PopgenError, match=r"line 65: .* cut off"):
        load({"vcf": vcf, "design": design, "pool_individuals": 9}, tmp_path)


def test_odd_vcf_records(files, tmp_path):
    def record(pos, ref, alt, cell, passed=".", layout="GT:AD"):
        return ["chr", pos, ".", ref, alt, ".", passed, ".", layout, *[cell] * 5, "./."]

    def read(*records):
        vcf = write_vcf(tmp_path / "a.vcf", load(files, tmp_path)[0][:0], "DP:AD", records)
        design = write_rows(tmp_path / "d", [HEADER, [10, 1, 0], [11, 1, 4], [15, 1, 9]])
        return load({"vcf": vcf, "design": design, "pool_individuals": 9}, tmp_path)

    data, account = read(
        record(1, "A", "AT", "0/1:5,5"),
        record(2, "A", "C", "0/1:5,5", "LowQual"),
        record(3, "a", "*,g,<*>", "0/1:5,9,7,0"),
        record(4, "A", "C", "0/1:9,2"),
        record(4, "A", "T", "0/1:9,6"),
    )
    assert BASES[data.alleles].tolist() == [["G", "A"], ["A", "T"]]
    assert data.depth.tolist() == [[12, 12, 0], [15, 15, 0]]
    assert account.dropped == {"not a SNP": 1, "failed a filter": 1, "further allele of a SNP": 1}
    with pytest.raises(PopgenError, match=r"line 6: FORMAT is GT:FREQ, and the depth .* is needed"):
        read(record(1, "A", "C", "0/1:0.5", layout="GT:FREQ"))
    with pytest.raises(PopgenError, match="line 6: expected 2 allele depths"):
        read(record(1, "A", "C", "0/1:5"))


def test_real_sync_files_are_read_as_plain_splitting_reads_them(shared):
    paths = [*shared.glob("sync_variants/*.sync*"), *shared.glob("er_*/*.sync*")]
    assert len(paths) >= 11
    for path in paths:
        raw = path.read_bytes()
        assert read_all(path) == read_plainly(
            (gzip.decompress(raw) if path.suffix == ".gz" else raw).decode()
        )
