import csv
import gzip
import subprocess
import sys

import numpy as np
import pysam
import pytest
from saved_tables import WAYS, write_workbook

from popgen.errors import PopgenError
from popgen.tables import read_table, write_table

HEADINGS = {"name": "name|id", "count": "count", "share": "share.*"}


def read(tmp_path, content, **options):
    path = tmp_path / "table.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, HEADINGS, **({"width": 3, "numeric": True} | options))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("header", [[], [["Name", "COUNT", "Share(%)"]]])
def test_random_tables_come_back_however_they_are_saved(tmp_path, way, header):
    rng = np.random.default_rng(list(way.encode()))
    for size in (2, 3, 300):
        names = [rng.choice(["NA", "007", "x_1", "nan", "1e5", "track"]).item() for _ in range(size)]
        counts, shares = rng.integers(0, 2**40, size).tolist(), rng.random(size).round(4).tolist()
        table = read(tmp_path, WAYS[way](header + list(zip(names, counts, shares, strict=True))))
        assert table.columns == ({"name": 0, "count": 1, "share": 2} if header else {})
        assert table.text(0, "name").tolist() == names
        assert table.integers(1, "count").tolist() == counts
        assert table.numbers(2, "share").tolist() == shares


def test_ragged_rows_keep_their_lines_across_blocks(tmp_path):
    rows = ["a,1,2"] * 600 + ['b,3,4,"two\nlines"'] + [""] * 1200 + ["c,5,6"]
    table = read(tmp_path, "\n".join(rows))
    assert table.lines[-3:].tolist() == [600, 601, 1803]
    assert [column[-2:].tolist() for column in table.cells[2:]] == [["4", "6"], ["two\nlines", ""]]


@pytest.mark.parametrize("value", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!", "#Н/Д"])  # noqa: RUF001
@pytest.mark.parametrize("way", ["tabs", "semicolons", "quoted", "spaces"])
def test_a_spreadsheets_error_is_no_comment(tmp_path, value, way):
    table = read(tmp_path, WAYS[way]([["a", 1, 2], ["#b", 3, 4], ["#NVIDIA", 3, 4], [value, 5, 6]]))
    assert table.lines.tolist() == [1, 4]
    with pytest.raises(PopgenError, match=r"line 4: the name is #.*spreadsheet's error"):
        table.text(0, "name")


def test_workbooks(tmp_path):
    rows = [
        ["My table"],
        [],
        [None, "Name", "Count", "Share"],
        [None, 'a, "b"\nc', 7, 0.5],
        [None, "007", 8.0, 1],
    ]
    path = write_workbook(tmp_path / "a.XLSX", notes=[["read", "me", "first"]], data=rows, empty=[])
    table = read_table(path, HEADINGS, width=3, numeric=True)
    assert table.columns == {"name": 1, "count": 2, "share": 3} and table.lines.tolist() == [4, 5]
    assert [column.tolist() for column in table.cells[1:]] == [['a, "b" c', "007"], ["7", "8"], ["0.5", "1"]]
    with pytest.raises(PopgenError, match="on sheet old or new"):
        read_table(write_workbook(path, old=rows, new=rows), HEADINGS)
    with pytest.raises(PopgenError, match="no rows"):
        read_table(write_workbook(path, empty=[]), HEADINGS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(PopgenError, match="cannot be read as a workbook"):
        read_table(path, HEADINGS)


@pytest.mark.parametrize("absent", [[], ["isal"], ["isal", "zlib_ng"]])
def test_a_corrupt_file_is_named_whichever_library_inflates_it(tmp_path, absent):
    (tmp_path / "a").write_bytes(gzip.compress(b"")[:10] + b"\xff" * 50)
    program = (
        f"import pathlib, sys; sys.modules.update(dict.fromkeys({absent}));"
        "from popgen.tables import read_table; read_table(pathlib.Path(sys.argv[1]), {})"
    )
    ended = subprocess.run([sys.executable, "-c", program, tmp_path / "a"], capture_output=True, text=True)
    assert "the file is truncated or corrupt" in ended.stderr.splitlines()[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_accents_and_spaces_in_names(tmp_path, encoding):
    table = read(tmp_path, "name,count,share\nSão Tomé 1,1,2\nZürich,3,4\n".encode(encoding))
    assert table.text(0, "name").tolist() == ["São Tomé 1", "Zürich"]


def test_headers(tmp_path):
    assert read(tmp_path, "#count\tx\tname\n1\t2\t3\n").columns == {"count": 0, "name": 2}
    assert read(tmp_path, "# the name and count of each\na 2 3\n").columns == {}
    assert read(tmp_path, "name count share\na 1 2\n" * 2).lines.tolist() == [2, 4]
    assert read(tmp_path, "a 1 2 255,0,0\n").integers(2, "share").tolist() == [2]


def test_no_heading_wins_over_another(tmp_path):
    table = read(tmp_path, "Count,ID,Name,\n1,2,3,4\n")
    assert table.candidates == {"name": [1, 2], "count": [0]} and table.columns == {"count": 0}
    assert (table.column("count", "count"), table.column("share", "share")) == (0, None)
    assert [table.heading(i) for i in (0, 3, 9)] == ["Count", "column 4", "column 10"]
    with pytest.raises(PopgenError, match=r"the name could be `ID` \(column 2\) or `Name` \(column 3\)"):
        table.column("name", "name")


def test_unknown_headings_are_not_a_title(tmp_path):
    assert read(tmp_path, "who,count,part\na,1,2\n").header == ["who", "count", "part"]
    assert read(tmp_path, "My fine table\na 1 2\n").header == []


def test_row_names_as_r_writes_them(tmp_path):
    for rows in ("1 a 5 1\n2 b 6 1\n", '"4" "a" 5 1\n"9" "b" 6 1\n', "4 5 1 note\n9 6 1 note\n"):
        assert read(tmp_path, "name count share\n" + rows).integers(1, "count").tolist() == [5, 6]
    with pytest.raises(PopgenError, match="row names"):
        read(tmp_path, "name count share\n4 7 5 1\n9 8 6 1\n")


def test_whole_numbers_as_r_and_spreadsheets_write_them(tmp_path):
    assert read(tmp_path, "a 1e+05 1\nb 12.0 1\n").integers(1, "count").tolist() == [100_000, 12]


@pytest.mark.parametrize("cell", ["1,000", "1.000", "2.5", "n/a", "inf", "", "1e30", "9" * 30])
def test_a_bad_cell_is_named_by_its_line(tmp_path, cell):
    table = read(tmp_path, f"Title\n\nname;count;share\na;1;2\n# remark\n\nb;{cell};2\n")
    with pytest.raises(PopgenError, match=r"table.txt, line 7: .*count"):
        table.integers(1, "count")


def test_a_bad_first_row_is_not_taken_for_a_title(tmp_path):
    with pytest.raises(PopgenError, match=r"line 1: the share .* is missing"):
        read(tmp_path, "a\t1\nb\t1\t2\nc\t1\t2\n").numbers(2, "share")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"name,count,share\n", "no rows"),
        (b'a,1,2\n"b,1,2\nc,1,2\n', "line 2: .*quotes"),
        (b"PK\x03\x04\x14\0\0\0\x08\0", "not a text table"),
        (gzip.compress(b"a 1 2\n" * 1000)[:-12], "truncated"),
    ],
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(PopgenError, match=message):
        read(tmp_path, content)


def test_bgzip_cut_between_blocks(tmp_path):
    with pysam.BGZFile(str(tmp_path / "whole.gz"), "wb") as file:
        file.write(b"a 1 2\n")
    whole = (tmp_path / "whole.gz").read_bytes()
    assert len(read(tmp_path, whole)) == 1
    with pytest.raises(PopgenError, match="truncated"):
        read(tmp_path, whole[:-28])


def test_written_text_stays_text(tmp_path):
    write_table(tmp_path / "out.tsv", ["=a", "b"], [["=1+1", -1.5], ["@x", 'two\t"cells"'], ["-2", 3]])
    with (tmp_path / "out.tsv").open(newline="") as file:
        rows = list(csv.reader(file, delimiter="\t"))
    assert rows == [["'=a", "b"], ["'=1+1", "-1.5"], ["'@x", 'two\t"cells"'], ["'-2", "3"]]
