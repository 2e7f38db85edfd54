import gzip

import numpy as np
import openpyxl
import pytest
from er_experiments import unlinked, write_rows

from popgen import PopgenError
from popgen.er_counts import Reads
from popgen.er_data import BASES
from popgen.er_spec import Data

DATA = unlinked(1, 200, 2, (0, 10, 20))[0]
DATA.counts[7, 3] = DATA.depth[7, 3] = 0
POOLS = [f"R{r + 1}_{g}" for r, g in zip(DATA.samples.replicate, DATA.samples.generation, strict=True)]
CELLS = {
    "freq": lambda k, n: round(k / n, 4) if n else "NA",
    "percent": lambda k, n: f"{100 * k / n:.2f}%" if n else ".",
    "formula": lambda k, n: round(k / n, 4) if n else "#DIV/0!",
    "ref freq": lambda k, n: round(1 - k / n, 4) if n else "nan",
    "alt": lambda k, n: k,
    "ref": lambda k, n: n - k,
    "depth": lambda k, n: n,
}


def wide(columns):
    """`columns` maps the form of a heading to what its cells hold. The alternative allele is C."""
    rows = [["CHROM", "POS", "REF", "ALT", *(form.format(pool) for pool in POOLS for form in columns)]]
    for pos, counts, depth in zip(DATA.pos.tolist(), DATA.counts.tolist(), DATA.depth.tolist(), strict=True):
        cells = (CELLS[kind](k, n) for k, n in zip(counts, depth, strict=True) for kind in columns.values())
        rows.append(["2L", pos, "T", "C", *cells])
    return rows


def long(naming):
    rows = [["chr", "position", "ref", "alt", *naming, "af", "coverage"]]
    for index, pool in enumerate(POOLS):
        for row in wide({"a{}": "freq", "b{}": "depth"})[1:]:
            names = pool.split("_") if len(naming) > 1 else [pool]
            rows += [[*row[:4], *names, *row[4 + 2 * index : 6 + 2 * index]]] * bool(row[5 + 2 * index])
    return rows


def load(folder, table, key=("sample", POOLS), **keys):
    path = write_rows(folder / "table.tsv", table) if isinstance(table, list) else table
    design = [
        [key[0], "replicate", "generation"],
        *([k, *p.split("_")] for k, p in zip(key[1], POOLS, strict=True)),
    ]
    spec = Data(
        frequencies=path, design=write_rows(folder / "design.tsv", design), pool_individuals=100, **keys
    )
    return Reads(spec).load(100, folder / "cache")


def is_right(loaded, allele="C"):
    data = loaded[0]
    counts = np.where(BASES[data.alleles[:, :1]] == allele, data.counts, data.depth - data.counts)
    return np.array_equal(counts, DATA.counts) and np.array_equal(data.depth, DATA.depth)


PLAIN = {"{}.freq": "freq", "{}.cov": "depth"}


@pytest.mark.parametrize(
    "columns",
    [
        PLAIN,
        {"{} freq": "formula", "{} depth": "depth"},
        {"maf_{}": "freq", "N_{}": "depth"},
        {"{} DP": "depth", "{} allele frequency": "percent"},
        {"{}.REF_FREQ": "ref freq", "{}.total_depth": "depth"},
        {"{}.REF_CNT": "ref", "{}.ALT_CNT": "alt", "{}.DEPTH": "depth", "{}.FREQ": "ref freq"},
        {"alt_{}": "alt", "depth_{}": "depth"},
    ],
)
def test_wide_tables(columns, tmp_path):
    assert is_right(load(tmp_path, wide(columns)))


@pytest.mark.parametrize("naming", [["pool"], ["replicate", "generation"]])
def test_long_tables(naming, tmp_path):
    assert is_right(load(tmp_path, long(naming)))


def test_a_table_of_each(tmp_path):
    depths = wide({"{}": "depth"})
    assert is_right(load(tmp_path, wide({"{}": "freq"}), depths=write_rows(tmp_path / "d.tsv", depths)))
    with pytest.raises(PopgenError, match="must list the sites of table"):
        load(tmp_path, wide({"{}": "freq"}), depths=write_rows(tmp_path / "e.tsv", depths[:-1]))


def test_pools_by_column(tmp_path):
    loaded = load(tmp_path, wide(PLAIN), ("column", range(5, 17, 2)))
    assert is_right(loaded) and loaded[1].labels[1] == "R2_0 (column 7)"
    with pytest.raises(PopgenError, match=r"column 6 holds no read counts.*5, 7, 9"):
        load(tmp_path, wide(PLAIN), ("column", range(5, 11)))


def test_as_r_and_spreadsheets_save_them(tmp_path):
    rows = wide(PLAIN)
    lines = [
        ";".join(f'"{c}"' if isinstance(c, str) else str(c).replace(".", ",") for c in [str(n or ""), *row])
        for n, row in enumerate(rows)
    ]
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    book = openpyxl.Workbook()
    for row in [["Table S1"], *rows]:
        book.active.append(row)
    book.save(tmp_path / "s1.xlsx")
    assert is_right(load(tmp_path, tmp_path / "r.csv.gz")) and is_right(load(tmp_path, tmp_path / "s1.xlsx"))


def test_alleles_may_be_unnamed_and_indels_are_dropped(tmp_path):
    rows = wide(PLAIN)
    unnamed = load(tmp_path, [row[:2] + row[4:] for row in rows])
    assert is_right(unnamed, "T") and "T stands for" in str(unnamed[1].notes)
    rows[5][3] = "CA"
    assert load(tmp_path, rows)[1].dropped == {"not a SNP": 1}


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (4, 35, "line 4: expected a frequency from 0 to 1"),
        (5, -3, "line 4: expected a depth"),
        (5, "1,200", "line 4: expected a depth"),
        (4, "high", "line 4: expected a number"),
        (1, 100, "two lines"),
    ],
)
def test_a_bad_cell_is_named(column, cell, message, tmp_path):
    rows = wide(PLAIN)
    rows[3][column] = cell
    with pytest.raises(PopgenError, match=message):
        load(tmp_path, rows)


def test_tables_that_cannot_be_used(tmp_path):
    folded = [[min(c, 1 - c) if isinstance(c, float) else c for c in row] for row in wide(PLAIN)]
    for table, message in (
        (wide({"{}": "freq"}), "the depth is needed"),
        (folded, "whichever allele is rarer"),
        (wide({"{}.alt": "depth", "{}.dp": "alt"}), "count above its depth"),
        (long(["pool"]) + long(["pool"])[1:2], "R1_0 has this site on an earlier line"),
    ):
        with pytest.raises(PopgenError, match=message):
            load(tmp_path, table)
