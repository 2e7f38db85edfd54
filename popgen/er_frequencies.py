"""Tables of allele frequencies or counts with their depths: wide, long, or one table of each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .er_data import blocks
from .er_spec import MAX_SAMPLES
from .er_sync import Sites, base_index
from .errors import PopgenError, some
from .tables import MAX_COLUMNS, Table, read_table

_HEADINGS = {
    "contig": "(chr|chrom|chromosome|contig|scaffold|seqnames?|arm)(name|id)?",
    "position": "pos|position|bp",
    "ref": "(ref|reference|major)(allele|base)?",
    "alt": "(alt|alternate|alternative|minor)(allele|base)?",
    "sample": "(sample|pool|library)(name|id)?",
    "treatment": "treatment",
    "replicate": "replicate|rep|population|pop|cage|line",
    "generation": "generation|gen|time|timepoint",
}
_FREQUENCY, _COUNT = r"(allele\W?)?(freq|frq|frequency)|af", r"(allele\W?)?(cnt|counts?|reads)"
#: What a column holds, by the word before or after its pool's name. The first that fits counts.
_MEASURES = {
    "ref_frequency": rf"(ref|major)\W?({_FREQUENCY})|({_FREQUENCY})\W?ref",
    "frequency": rf"((alt|minor)\W?)?({_FREQUENCY})|({_FREQUENCY})\W?alt|[mv]af",
    "ref_count": rf"(ref|major)(\W?({_COUNT}|depth))?|ro|rd",
    "count": rf"(alt|minor)(\W?({_COUNT}|depth))?|ao",
    "depth": rf"((total|read)\W?)?(depth|dp|cov|coverage)|total(\W?({_COUNT}))?|n",
}
#: The last is what a spreadsheet makes of a count over a depth of 0.
_MISSING = ["", ".", "-", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "#div/0!"]
#: Frequencies are folded if none passes one half, though in so many cells the alleles are near this ratio.
FOLDED_CELLS, NEAR_EVEN = 30, 0.8


@dataclass(frozen=True)
class _Layout:
    """A table by site and pool."""

    table: Table
    measures: dict[str, dict[str, int]]
    """For each pool, the column of each measure that it has."""
    rows: dict[str, np.ndarray]
    """For each pool, its rows."""
    site: np.ndarray
    """For each row, an index into `first`."""
    first: np.ndarray
    """Each site's first row."""
    contig: np.ndarray
    pos: np.ndarray

    def values(self, pool: str, measure: str) -> np.ndarray:
        """By site; NaN where missing."""
        rows, column = self.rows[pool], self.measures[pool][measure]
        rows = rows[~np.isin(np.strings.lower(self.table.cells[column][rows]).astype("U8"), _MISSING)]
        text, cells = self.table.cells[column][rows], list(self.table.cells)
        cells[column] = np.strings.rstrip(text, "% ")
        part, what = replace(self.table, cells=cells, lines=self.table.lines[rows]), measure.split("_")[-1]
        if what == "frequency":
            found = part.numbers(column, what) / np.where(np.strings.endswith(text, "%"), 100, 1)
            wrong, expected = (found < 0) | (found > 1), "a frequency from 0 to 1, or a percentage with its %"
        else:
            found = part.numbers(column, what)
            wrong, expected = (found < 0) | (found > 1e9), f"a {what} from 0 to a billion"
            # An effective depth need not be whole, but 1,000 must not be read as 1.
            wrong |= np.strings.str_len(np.strings.partition(text, np.array(",", text.dtype))[2]) == 3
        if wrong.any():
            row = wrong.argmax()
            raise part.error(row, f"expected {expected} in column {column + 1}, found {text[row]!r:.40}")
        values = np.full(len(self.first), np.nan)
        values[self.site[rows]] = found
        return values


def _measure_of(heading: str) -> tuple[str, str] | None:
    """The pool's name, which may be empty, and the measure that a heading such as `F10.freq` gives."""
    spaced = heading.replace("_", " ")
    for form in (r"(?P<pool>)(?:{})", r"(?P<pool>.+?)\W+(?:{})", r"(?:{})\W+(?P<pool>.+)"):
        for measure, words in _MEASURES.items():
            if match := re.fullmatch(form.format(words), spaced, re.I):
                return heading[slice(*match.span("pool"))], measure
    return None


def _layout(path: Path, only: str | None) -> _Layout:
    """Read a table. If it holds `only` one measure, a pool's name is heading enough."""
    table = read_table(path, _HEADINGS, width=3, numeric=True)
    contig_column, pos_column = table.column("contig", "contig"), table.column("position", "position")
    if contig_column is None or pos_column is None:
        raise PopgenError(
            f"{path}: expected the headings `chrom` and `pos`, found {', '.join(table.header) or 'none':.200}"
        )
    if len(table.header) > MAX_COLUMNS:
        raise PopgenError(f"{path}: the limit is {MAX_COLUMNS} columns. Give a row for each site and pool.")
    known = {column for columns in table.candidates.values() for column in columns}
    measures: dict[str, dict[str, int]] = {}
    for column, heading in enumerate(table.header[: len(table.cells)]):
        found = _measure_of(heading) or ((heading, only) if only and heading else None)
        if column in known or not found:
            continue
        if measures.setdefault(found[0], {}).setdefault(found[1], column) < column:
            raise PopgenError(f"{path}: two columns hold the same as `{heading:.60}`. Keep one.")
    contig, pos = table.text(contig_column, "contig").astype(object), table.integers(pos_column, "position")
    naming = ["sample"] if "sample" in table.columns else ["treatment", "replicate", "generation"]
    parts = [table.cells[table.columns[name]].tolist() for name in naming if name in table.columns]
    rows = np.arange(len(table))
    if not (parts and "" in measures):
        measures.pop("", None)
        return _Layout(table, measures, dict.fromkeys(measures, rows), rows, rows, contig, pos)

    pool, names = _numbered(["_".join(filter(None, cells)) for cells in zip(*parts, strict=True)])
    if len(names) > MAX_SAMPLES:
        raise PopgenError(f"{path}: names {len(names):,} pools, and the limit is {MAX_SAMPLES:,}")
    site = _numbered(list(zip(contig, pos.tolist(), strict=True)))[0]
    if len(repeats := np.delete(rows, np.unique(site * len(names) + pool, return_index=True)[1])):
        raise table.error(repeats[0], f"{names[pool[repeats[0]]]:.60} has this site on an earlier line too")
    first = np.unique(site, return_index=True)[1]
    by_pool = {name: rows[pool == index] for index, name in enumerate(names)}
    return _Layout(table, dict.fromkeys(names, measures[""]), by_pool, site, first, contig[first], pos[first])


def _numbered(keys: list) -> tuple[np.ndarray, list]:
    """For each key an index into the distinct ones, and those in order of appearance."""
    seen: dict = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys]), list(seen)


class FrequencyTable:
    """Frequencies become reads by rounding. The whole table is held in memory."""

    repeats_positions = False

    def __init__(self, path: Path, depths: Path | None) -> None:
        self.path = path
        self.dropped: dict[str, int] = {}
        self.notes: list[str] = []
        self._own = own = _layout(path, "frequency" if depths else None)
        self._depths = _layout(depths, "depth") if depths else own
        #: For each pool, the measure of an allele and the measure that completes it.
        self._read: dict[str, tuple[str, str]] = {}
        for pool, measures in own.measures.items():
            allele = [m for m in ("count", "frequency", "ref_count", "ref_frequency") if m in measures]
            if {"count", "ref_count"} <= measures.keys():
                self._read[pool] = "count", "ref_count"
            elif allele and "depth" in self._depths.measures.get(pool, {}):
                self._read[pool] = allele[0], "depth"
        if not self._read:
            raise PopgenError(
                f"{path}: found no pool with both a frequency and a depth; the depth is needed, because it "
                "says how far each frequency can be trusted. Head the columns as in `F10.freq` and "
                "`F10.depth`; or as `sample`, `freq` and `depth`; or give a table with the same headings as "
                f"`data.depths`. The headings are {', '.join(own.table.header):.200}."
            )
        self.names, self.samples = list(self._read), len(self._read)
        columns = [min(own.measures[pool].values()) + 1 for pool in self.names]
        self.columns: Sequence[int] = columns if len(set(columns)) == len(columns) else []
        if lacking := [pool for pool in own.measures if pool not in self._read]:
            self.notes.append(
                f"Not read from {path.name}, for lack of a frequency or depth: {some(lacking)}."
            )

    def _alleles(self) -> tuple[np.ndarray, np.ndarray]:
        """Each site's reference and alternative base."""
        own = self._own
        if {"ref", "alt"} <= own.table.columns.keys():
            letters = (
                own.table.cells[own.table.columns[name]][own.first].astype("U2") for name in ("ref", "alt")
            )
            ref, alt = map(base_index, letters)
            return ref, alt
        self.notes.append(
            f"{self.path.name} has no `ref` and `alt`, so T stands for the allele that it counts, and A for "
            "the other."
        )
        return np.zeros(len(own.pos), int), np.ones(len(own.pos), int)

    def _reads(self, pool: str) -> np.ndarray:
        """(site, 2): of the reference allele and the alternative."""
        measure, other = self._read[pool]
        values = self._own.values(pool, measure)
        if other == "ref_count":
            depth = values + self._own.values(pool, other)
        else:
            depth = self._depths.values(pool, other).round()
        reads = (values * depth if measure.endswith("frequency") else values).round()
        if (wrong := reads > depth).any():
            site = f"{self._own.contig[wrong.argmax()]}:{self._own.pos[wrong.argmax()]}"
            raise PopgenError(f"{self.path}: at {site}, {pool} has a count above its depth")
        both = np.column_stack(
            [reads, depth - reads] if measure.startswith("ref") else [depth - reads, reads]
        )
        both[np.isnan(both).any(1)] = 0
        return both

    def sites(self, wanted: np.ndarray) -> Iterator[Sites]:
        own, depths, pools = self._own, self._depths, [self.names[index] for index in wanted]
        if not (np.array_equal(own.pos, depths.pos) and np.array_equal(own.contig, depths.contig)):
            raise PopgenError(
                f"{depths.table.path}: must list the sites of {self.path.name}, in the same order"
            )
        reads = np.stack([self._reads(pool).round().astype(np.uint32) for pool in pools], 1)
        rarer, commoner = reads[..., 1], reads[..., 0]
        if (rarer <= commoner + 1).all() and (rarer > NEAR_EVEN * commoner).sum() >= FOLDED_CELLS:
            raise PopgenError(
                f"{self.path}: no frequency passes 0.5, so they seem to be of whichever allele is rarer in "
                "each pool. Give the frequency of one allele in all pools."
            )
        heading = own.table.heading(own.measures[pools[0]][self._read[pools[0]][0]])
        allele = "reference" if self._read[pools[0]][0].startswith("ref") else "alternative"
        self.notes.append(f"`{heading}` and its like were taken for the {allele} allele's.")
        ref, alt = self._alleles()
        snps = np.flatnonzero((ref >= 0) & (alt >= 0) & (ref != alt))
        self.dropped["not a SNP"] = len(ref) - len(snps)
        for block in blocks(len(snps)):
            rows = snps[block]
            bases = np.zeros((len(rows), len(pools), 4), np.uint32)
            for side, base in enumerate((ref, alt)):
                bases[np.arange(len(rows)), :, base[rows]] = reads[rows, :, side]
            yield Sites(own.contig[rows], own.pos[rows], bases, ref[rows])
