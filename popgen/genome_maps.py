"""Genetic maps in the formats of HapMap, PLINK, SHAPEIT and deCODE."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .errors import PopgenError, some
from .genome_samples import taken_for
from .intervals import contig_key, runs
from .tables import Table, is_number, read_table

#: Morgans a base, three times yeast's. A map with a higher mean has columns or units other than they seem.
MAX_MEAN_RATE = 1e-5
#: Chromosomes measure from about half a Morgan to ten, so one that is longer than this is measured in cM.
MAX_MORGANS = 25

#: Positions, and the cumulative Morgans at each.
ContigMap = tuple[np.ndarray, np.ndarray]

_HEADINGS = {
    "contig": "chr|chrom|chromosome|contig|scaffold",
    "linkage group": "lg|linkagegroup",
    "position": "p?pos(ition)?(bp)?|bp|bppos(ition)?|physicalpos(ition)?(bp)?",
    "start": "(chrom)?(begin|start)(bp)?",
    "end": "(chrom)?(end|stop)(bp)?",
    "cM": "cm|(genetic)?(map|pos|position|distance)cm|centimorgans?",
    "Morgans": "morgans?|(genetic)?(map|pos|position|distance)m(organs?)?",
    "distance": "gpos(ition)?|(genetic)?map",
    "cM/Mb": ".*cmmb|.*cmpermb|rrate",
}
_CURE = "Give it a header that names the columns to use and their unit, from `chr pos cM Morgans cM/Mb`."


@dataclass(frozen=True)
class Maps:
    """The maps in some files."""

    contigs: dict[str, ContigMap]
    """By `contig_key`: two or more increasing positions, as in the file, and the cumulative Morgans at each.
    A map that names no contig gets a key that no contig has."""
    columns: list[str]
    """What the columns were taken for, once for each layout."""

    def summary(self, contigs: Sequence[str]) -> dict[str, str]:
        """How the maps were read, and how they fit data on these contigs."""
        keys = set(map(contig_key, contigs))
        found = {
            "columns": "; ".join(self.columns),
            "unused_contigs": some(key for key in self.contigs if key not in keys),
            "contigs_without_a_map": some(name for name in contigs if contig_key(name) not in self.contigs),
        }
        return {key: text for key, text in found.items() if text}


def _named_columns(table: Table) -> dict[str, int]:
    """The columns to use, by their headings. Of several that say the same, the most direct is taken."""

    def first(*names: str) -> dict[str, int]:
        columns = ((name, table.column(name, name)) for name in names)
        return next(({name: column} for name, column in columns if column is not None), {})

    # Whether an interval's cM is that of its start or its end is not written, so its rate is used.
    if place := first("position"):
        measure = first("cM", "Morgans", "distance", "cM/Mb")
    else:
        place, measure = first("start") and first("start") | first("end"), first("cM/Mb")
    if not place or not measure:
        raise PopgenError(
            f"{table.path}: expected columns for the position and for cM, Morgans or cM/Mb, or for the start "
            f"and for cM/Mb; found {some(table.header, 12)}. {_CURE}"
        )
    if not (contig := first("contig", "linkage group")):
        _require_one_contig(table)
    return contig | place | (first("cM/Mb") if "distance" in measure else {}) | measure


def _require_one_contig(table: Table) -> None:
    """Stop if a column of unknown heading may name contigs, whose maps would be merged."""
    known = {column for found in table.candidates.values() for column in found}
    for column, cells in enumerate(table.cells):
        if column in known:
            continue
        labels = list(dict.fromkeys(cells.tolist()))
        measures = any(is_number(label) and not label.isdecimal() for label in labels)
        if 1 < len(labels) <= len(table) // 2 and not measures:
            raise PopgenError(
                f"{table.path}: no column is headed `chr`, and `{table.heading(column):.60}` holds "
                f"{some(labels, 4)}. If these are contigs, head it `chr`; otherwise remove it."
            )


def _unnamed_columns(table: Table) -> dict[str, int]:
    """The columns of a map that has no header, told from its first rows."""
    top = [column[:1000].tolist() for column in table.cells[:4]]
    numeric = [2 * sum(map(is_number, column)) > len(column) for column in top]
    repeats = [len(set(column)) <= (len(column) + 1) // 2 for column in top]
    if len(top) == 4 and numeric[2] and numeric[3]:
        # PLINK's names of markers may be numbers too, but its positions dwarf them and the distances.
        if not numeric[1] or table.numbers(3, "last column").max() > table.numbers(1, "position").max():
            return {"contig": 0, "distance": 2, "position": 3}
        return {"contig": 0, "position": 1, "cM/Mb": 2, "distance": 3}
    if len(top) >= 3 and numeric[2]:
        if repeats[0] or not numeric[0]:
            return {"contig": 0, "position": 1, "distance": 2}
        if not numeric[1] or (repeats[1] and all(cell.isdecimal() for cell in top[1])):
            return {"position": 0, "contig": 1, "distance": 2}
        return {"position": 0, "cM/Mb": 1, "distance": 2}
    raise table.error(0, f"not a HapMap, PLINK or SHAPEIT map. {_CURE}")


def _rows_by_contig(
    table: Table, column: int | None, position: np.ndarray, unnamed: str
) -> dict[str, np.ndarray]:
    """The rows of each contig, in the order of their positions."""
    keys, contig = {unnamed: 0}, np.zeros(len(table), np.int64)
    if column is not None:
        names, lengths = runs(table.text(column, "contig"))
        keys = {}
        number = {name: keys.setdefault(contig_key(name), len(keys)) for name in dict.fromkeys(names)}
        contig = np.repeat([number[name] for name in names], lengths)
    groups = np.split(np.lexsort((position, contig)), np.cumsum(np.bincount(contig))[:-1])
    return dict(zip(keys, groups, strict=True))


def _is_slope(rate: np.ndarray, distance: np.ndarray, position: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the rates, as cM/Mb, give most of the steps in the distances, as cM, to within rounding."""
    step, bases = np.diff(distance[rows]), np.diff(position[rows])
    rises = (step > 0) & (bases > 0)
    slope = 1e6 * step[rises] / bases[rises]
    # A row's rate is that of the interval after it or, in some programs, before it.
    return not len(slope) or any(
        np.isclose(slope, rate[side][rises], rtol=0.1).mean() > 0.5 for side in (rows[:-1], rows[1:])
    )


def _check_is_cm(
    table: Table, columns: dict[str, int], position: np.ndarray, groups: list[np.ndarray]
) -> None:
    """Stop unless distances whose unit is not written can only be cM."""
    distance, name = (
        table.numbers(columns["distance"], "genetic distance"),
        table.heading(columns["distance"]),
    )
    if "cM/Mb" in columns:
        if _is_slope(table.numbers(columns["cM/Mb"], "rate"), distance, position, np.concatenate(groups)):
            return
        raise PopgenError(
            f"{table.path}: {table.heading(columns['cM/Mb'])} and {name} are not a rate in cM/Mb and its sum "
            f"in cM, so either could be the map, as with Lep-MAP's male and female positions. {_CURE}"
        )
    rate = sum(np.ptp(distance[rows]) for rows in groups) / max(1, sum(np.ptp(position[r]) for r in groups))
    if 0 < rate <= MAX_MEAN_RATE and max(distance.max(), rate * position.max()) <= MAX_MORGANS:
        raise PopgenError(
            f"{table.path}: {name} gives {1e6 * rate:.3g} cM/Mb if it is in cM. Is it in Morgans, which "
            f"gives {1e8 * rate:.3g}? Name the unit in a header, such as `chr marker cM pos` or "
            "`chr marker Morgans pos`."
        )


def _summed_steps(table: Table, column: int, groups: list[np.ndarray]) -> np.ndarray | None:
    """Cumulative distances, if the column holds each marker's distance from the last, as deCODE's of 2010.

    The first marker of each contig then has none, and the values fall about as often as they rise.
    """
    firsts = [rows[0] for rows in groups]
    if not np.isin(np.strings.upper(table.cells[column][firsts]), ["NA", ""]).all():
        return None
    cells = list(table.cells)
    cells[column] = cells[column].copy()
    cells[column][firsts] = "0"
    values = replace(table, cells=cells).numbers(column, "genetic distance")
    change = np.diff(values[np.concatenate(groups)])
    if 2 * (change < 0).sum() < (change > 0).sum():
        return None
    for rows in groups:
        values[rows] = np.cumsum(values[rows])
    return values


def _from_distances(table: Table, rows: np.ndarray, position: np.ndarray, morgans: np.ndarray) -> ContigMap:
    rows = rows[np.lexsort((morgans[rows], position[rows]))]
    position, morgans = position[rows], morgans[rows]
    if (falls := np.diff(morgans) < 0).any():
        i = falls.argmax()
        raise table.error(
            rows[i + 1],
            f"the genetic distance falls between positions {position[i]} and {position[i + 1]}. It must be "
            "cumulative: remove misplaced markers or, if the column holds rates, head it `cM/Mb`.",
        )
    return position, morgans


def _from_rates(start: np.ndarray, end: np.ndarray | None, rate: np.ndarray) -> ContigMap:
    """A rate holds up to its end or the next start. Bases between intervals get the mean rate."""
    if end is None:
        return start, np.r_[0, np.cumsum(rate[:-1] * np.diff(start))]
    end = np.minimum(end, np.r_[start[1:], end[-1]])
    mean = rate @ (end - start) / max(1, (end - start).sum())
    edges = np.column_stack([start, end]).ravel()
    return _from_rates(edges, None, np.column_stack([rate, np.full_like(rate, mean)]).ravel())


def _refuse_below(table: Table, values: np.ndarray, least: np.ndarray | int, expected: str) -> None:
    if (wrong := values < least).any():
        raise table.error(wrong.argmax(), f"expected {expected}, found {values[wrong.argmax()]}")


def _read_map(path: Path, unnamed: str) -> Maps:
    table = read_table(path, _HEADINGS, numeric=True)
    columns = _named_columns(table) if table.header else _unnamed_columns(table)
    position = table.integers(columns["position" if "position" in columns else "start"], "position")
    _refuse_below(table, position, 0, "a position of 0 or more")
    by_contig = _rows_by_contig(table, columns.get("contig", columns.get("linkage group")), position, unnamed)
    groups = list(by_contig.values())
    if "distance" in columns:
        _check_is_cm(table, columns, position, groups)
        columns["cM"] = columns.pop("distance")
    if unit := next((name for name in ("cM", "Morgans") if name in columns), None):
        values = _summed_steps(table, columns[unit], groups)
        if values is None:
            values = table.numbers(columns[unit], "genetic distance")
        else:
            columns[f"{unit} from the previous marker"] = columns.pop(unit)
        values /= 100 if unit == "cM" else 1
        pieces = [_from_distances(table, rows, position, values) for rows in groups]
    else:
        rate, end = table.numbers(columns["cM/Mb"], "rate"), None
        _refuse_below(table, rate, 0, "a rate of 0 or more")
        if "end" in columns:
            end = table.integers(columns["end"], "end")
            _refuse_below(table, end, position, "an end after the start")
        pieces = [_from_rates(position[r], None if end is None else end[r], rate[r] * 1e-8) for r in groups]
    maps = {}
    for key, (at, morgans) in zip(by_contig, pieces, strict=True):
        if (distinct := np.r_[True, np.diff(at) > 0]).sum() > 1:
            maps[key] = at[distinct], morgans[distinct]
    length, total = (sum(float(np.ptp(found[i])) for found in maps.values()) for i in (0, 1))
    if not total:
        raise PopgenError(f"{path}: the map holds no genetic distances: no two positions differ in cM")
    if total > MAX_MEAN_RATE * length:
        raise PopgenError(
            f"{path}: the mean rate is {1e8 * total / length:,.0f} cM/Mb. Positions must be in bases and "
            "distances in cM."
        )
    return Maps(maps, [taken_for(table, columns)])


def read_maps(paths: Iterable[Path]) -> Maps:
    maps: dict[str, ContigMap] = {}
    sources: dict[str, Path] = {}
    layouts: list[str] = []
    for number, path in enumerate(paths, 1):
        one = _read_map(path, f"Unnamed map {number}")
        layouts += one.columns
        for key, found in one.contigs.items():
            if key in maps and not all(map(np.array_equal, maps[key], found)):
                raise PopgenError(f"{path}: contig {key} already has a different map, in {sources[key]}")
            maps[key], sources[key] = found, path
    return Maps(maps, list(dict.fromkeys(layouts)))
