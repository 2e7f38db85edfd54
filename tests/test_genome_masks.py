import gzip

import numpy as np
import pytest
from saved_tables import WAYS

from popgen import genome_masks
from popgen import intervals as masks
from popgen.errors import PopgenError
from popgen.genome_masks import read_mask
from popgen.genome_segments import find_segments


def random_intervals(rng, count):
    starts = rng.integers(0, 300, count)
    return np.column_stack([starts, starts + rng.integers(0, 20, count)])


def covered(intervals):
    return {base for start, end in intervals.tolist() for base in range(start, end)}


def test_spellings_of_contigs():
    for spellings in (
        ["1", "chr1", "Chr01", "chromosome_1"],
        ["chrM", "MT"],
        ["2L", "chr2l"],
        ["0", "chr00"],
    ):
        assert len(set(map(masks.contig_key, spellings))) == 1
    distinct = ["1", "10", "100", "1_random", "scaffold_1", "scaffold_01", "chr", "X"]
    assert len(set(map(masks.contig_key, distinct))) == len(distinct)


@pytest.mark.parametrize("seed", range(20))
def test_intervals_agree_with_sets(seed):
    rng = np.random.default_rng(seed)
    raw = random_intervals(rng, seed), random_intervals(rng, rng.integers(30))
    one, other = map(masks.union, raw)
    a, b = map(covered, raw)
    assert covered(one) == a and masks.bases(one) == len(a) and (np.diff(one.ravel()) > 0).all()
    assert covered(masks.intersection(one, other)) == a & b
    assert covered(masks.intersection(one, masks.complement(other))) == a - b
    assert set(np.flatnonzero(masks.contains(one, np.arange(400)))) == a


@pytest.mark.parametrize("seed", range(20))
def test_segments_hold_every_snp_and_split_at_callable_gaps(seed):
    rng = np.random.default_rng(seed)
    callable = masks.union(np.concatenate([random_intervals(rng, 40) + (c << masks.SHIFT) for c in range(3)]))
    bases = np.array(sorted(covered(callable)))
    chosen = np.sort(rng.choice(len(bases), 2 + 4 * seed, replace=False))
    snps, max_gap = bases[chosen], int(rng.integers(1, 30))
    segments, _ = find_segments(snps, callable, np.array([320, 0, 1000]), max_gap)
    assert masks.contains(segments, snps).all() and (np.diff(segments.ravel()) >= 0).all()
    assert (segments[:, 0] >> masks.SHIFT == segments[:, 1] >> masks.SHIFT).all()
    splits = (np.diff(chosen) - 1 > max_gap) | (np.diff(snps >> masks.SHIFT) > 0)
    assert (np.diff(np.searchsorted(segments[:, 1], snps, side="right")) == splits).all()


@pytest.mark.parametrize("way", WAYS)
def test_masks_however_saved(tmp_path, way):
    intervals = random_intervals(np.random.default_rng(list(way.encode())), 30)
    rows = [[["chr1", "1", "chr9"][i % 3], *pair] for i, pair in enumerate(intervals.tolist())]
    header = ["Chrom", "chromStart", "chromEnd"]
    for table in (rows, [header, *rows], [row[::-1] for row in [header, *rows]]):
        (tmp_path / "a.bed").write_bytes(WAYS[way](table))
        assert covered(read_mask(tmp_path / "a.bed", tmp_path).on({"1": 0})) == covered(
            intervals[np.arange(30) % 3 < 2]
        )


@pytest.mark.parametrize("row", ["1 9 5", "1 -1 5", "1 5", "1 a 5", "1 5 1e13"])
def test_bad_rows(tmp_path, row):
    for lines, line in ([row, "1 0 5", "1 0 5"], 1), (["1 0 5", "1 0 5", row], 3):
        (tmp_path / "a.bed").write_text("\n".join(lines))
        with pytest.raises(PopgenError, match=f"a.bed, line {line}: "):
            read_mask(tmp_path / "a.bed", tmp_path)


def labelled(tmp_path, labels, *, header="", gap=0, excludes=False):
    """The rows, numbered from 0, that belong to a mask whose rows have these further cells."""
    rows = [f"1 {10 * i} {10 * i + 10 - gap} {label}" for i, label in enumerate(labels)]
    lines = [f"chrom start end {header}"] * bool(header) + rows
    (tmp_path / "a.bed").write_text("\n".join(lines).replace(" ", "\t").replace("~", " "))
    mask = read_mask(tmp_path / "a.bed", tmp_path, excludes=excludes)
    return sorted({base // 10 for base in covered(mask.on({"1": 0}))})


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        ("NO_COVERAGE", "CALLABLE"),
        ("no_coverage", "callable"),
        ("Not~callable", "Callable"),
        ("non-callable", "callable_1"),
        ("FAIL", "PASS"),
        ("LowDP;LowMQ", "passed"),
        ("bad", "ok"),
        ("inaccessible", "accessible"),
        ("locus FAIL", "locus PASS"),
    ],
)
def test_rows_labelled_by_callability(tmp_path, bad, good):
    labels = [bad, good, good, bad]
    assert labelled(tmp_path, labels) == labelled(tmp_path, labels, gap=2) == [1, 2]
    assert labelled(tmp_path, labels, excludes=True) == [0, 3]


@pytest.mark.parametrize(
    ("labels", "header"),
    [
        (["0", "30", "7", "0"], ""),
        (["0.00", "0.5", "31.2", "NA"], ""),
        (["FALSE", "TRUE", "TRUE", "FALSE"], ""),
        (["no", "yes", "yes", "no"], "callable"),
        (["a 0", "b 9", "c 9", "d 0"], "name depth"),
        (["N", "Y", "y", "N"], "callable"),
        (["F", "P", "P", "F"], ""),
        (["a 0 + 0", "b 0 + 30", "c 0 - 9", "d 0 + 0"], ""),
        (["a 0 + 0 0 10 0.0", "b 0 + 3 10 10 1.0", "c 0 - 2 5 10 0.5", "d 0 + 0 0 10 0.0"], ""),
    ],
)
def test_rows_without_reads_are_not_callable(tmp_path, labels, header):
    assert labelled(tmp_path, labels, header=header) == [1, 2]


@pytest.mark.parametrize("excludes", [False, True])
@pytest.mark.parametrize(
    "labels",
    [
        ["pilot"] * 3,
        ["NOTCH1", "UNC13", "PASS1"],
        ["BAD", "ok", *(f"gene{i}" for i in range(30))],
        ["0", "1", "2"],
        ["exon", "exon", "utr"],
        ["a 0", "b 0"],
        ["a 0 +", "b 900 -"],
        ["a 0 + 0 8 0 1 8 0", "b 5 - 12 14 255,0,0 2 2,2 0,6"],
        [".", "."],
        ["12", "30", "12"],
    ],
)
def test_names_and_scores_leave_every_row_in(tmp_path, labels, excludes):
    assert labelled(tmp_path, labels, gap=2, excludes=excludes) == list(range(len(labels)))


@pytest.mark.parametrize("name", ["", "w"])
def test_windows_may_be_numbered_on_each_contig(tmp_path, name):
    rows = [f"{contig} {10 * i} {10 * i + 10} {name}{i}\n" for contig in (1, 2) for i in range(4)]
    (tmp_path / "a.bed").write_text("".join(rows))
    assert masks.bases(read_mask(tmp_path / "a.bed", tmp_path).on({"1": 0, "2": 1})) == 80


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "0"],
        ["LOW_COVERAGE", "FAIL", "FAIL"],
        ["BAD", "TP53"],
        ["exon", "intron", "exon"],
        ["telomere no", "scaffold yes", "telomere no"],
    ],
)
def test_failing_rows_are_excluded(tmp_path, labels):
    assert labelled(tmp_path, labels, excludes=True) == list(range(len(labels)))


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["0:1", "5:inf"], {}, "bins of depth"),
        (["FAIL", "fine"], {}, r"failing \(FAIL\), and none as callable"),
        (["NO_COVERAGE"], {}, "none as callable"),
        (["gut", "schlecht", "gut"], {}, "gut, schlecht, of unknown meaning"),
        (["ja", "nein"], {"header": "callable", "gap": 2}, "of unknown meaning"),
        (["high_depth", "unmapped", "gap", "."], {"gap": 2}, "none as callable"),
        (["0:1", "0:1"], {"gap": 2}, "bins of depth"),
        (["0", "0"], {}, "nothing callable"),
        (["a 0", "b 30"], {}, "column 5 is 0 in some rows"),
        (["0", "1", "0"], {"header": "masked"}, "masked is 0 in some rows"),
        (["yes", "no"], {"header": "masked"}, "callable or masked"),
        (["yes", "no"], {"excludes": True}, "callable or masked"),
        (["0", "30", "0"], {"excludes": True}, "to exclude or to keep"),
        (["PASS", "LowQual"], {"excludes": True, "gap": 2}, "whether to exclude PASS"),
        (["CALLABLE"], {"excludes": True}, "whether to exclude CALLABLE"),
    ],
)
def test_unclear_labels(tmp_path, labels, settings, message):
    with pytest.raises(PopgenError, match=f"{message}.* Keep only the rows"):
        labelled(tmp_path, labels, **settings)


@pytest.mark.parametrize("row", ["1,11,20,10,*", "1,10,20,10,*"])
def test_widths_show_where_starts_count_from(tmp_path, row):
    (tmp_path / "a.csv").write_text(f"seqnames,start,end,width,strand\n{row}\n")
    assert read_mask(tmp_path / "a.csv", tmp_path).on({"1": 0}).tolist() == [[10, 20]]


@pytest.mark.parametrize(
    ("header", "message"),
    [("start end chrom begin", "start could be"), ("locus seq start end", "not in BED's order")],
)
def test_unclear_columns(tmp_path, header, message):
    (tmp_path / "a.bed").write_text(f"{header}\n1 2 3 4\n")
    with pytest.raises(PopgenError, match=message):
        read_mask(tmp_path / "a.bed", tmp_path)


@pytest.mark.parametrize(("good", "bad"), [("P", "NLHZQ0"), ("3", "012")])
@pytest.mark.parametrize(
    "save", [bytes, gzip.compress, bytes.lower, lambda text: text.replace(b"\n", b"\r\n")]
)
def test_fasta_masks_agree_with_their_letters(tmp_path, monkeypatch, good, bad, save):
    monkeypatch.setattr(genome_masks, "_BLOCK", 37)
    rng = np.random.default_rng(0)
    contigs = ["".join(rng.choice(list(good * 12 + bad), length)) for length in (500, 37, 1)]
    lines = [
        line
        for i, text in enumerate(contigs)
        for line in (f">chr{i} a mask", *(text[j : j + 60] for j in range(0, len(text), 60)))
    ]
    (path := tmp_path / "mask").write_bytes(save("\n".join(lines).encode()))
    for excludes in (False, True):
        mask = read_mask(path, tmp_path, excludes=excludes)
        for i, text in enumerate(contigs):
            expected = {base for base, letter in enumerate(text) if (letter == good) != excludes}
            assert covered(mask.on({str(i): 0})) == expected
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b">1\nACGTN\n", "holds A, C, G, N, T, but"),
        (b">1\n00110\n", "holds 0, 1, but"),
        (b">1\nPP\nPPPP\nP\n", "cannot be read as FASTA"),
        (b">1\n", "FASTA"),
        (gzip.compress(b">1\n" + b"PL" * 9000)[:-12], "truncated"),
    ],
    ids=["reference", "flags", "ragged", "empty", "cut"],
)
def test_bad_fasta_masks(tmp_path, content, message):
    (tmp_path / "mask").write_bytes(content)
    with pytest.raises(PopgenError, match=message):
        read_mask(tmp_path / "mask", tmp_path)
