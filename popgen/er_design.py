"""Design tables: which replicate and generation each pool of a file is."""

import re
from dataclasses import dataclass, replace

import numpy as np

from .er_data import FOUNDERS, Samples
from .er_spec import MAX_GENERATION, MAX_SAMPLES, MAX_TIME_POINTS, Data
from .er_sync import CountsFile
from .errors import PopgenError, some
from .tables import Table, is_number, read_table

_NUMBERED = "(number|num|no|nr)?"
_HEADINGS = {
    "column": f"(sync|vcf)?col(umn)?({_NUMBERED}|index)",
    "sample": f"(sample|pool)({_NUMBERED}|name|id)|name|id",
    "replicate": f"(replicates?|reps?|repl)({_NUMBERED}|name|id)",
    "generation": f"(time(in)?|{_NUMBERED}(of)?)(gens?|generations?){_NUMBERED}",
    "individuals": f"(pool(size)?|n|{_NUMBERED}(of)?)individuals?((per|in)pool)?|(n|no|num)(of)?ind(iv)?s?",
    "treatment": "(.*treatment|treat|trt|.*regime|selection|condition|environment|env|group"
    "|temperature|temp|diet)s?(name|id)?|medium|media",
    # The replicate, unless another column is; then they may be treatments.
    "population": "line|cage|population",
    # These do not say their unit.
    "time": f"(time(point)?|tp|day|week|month|year|transfer|passage|cycle)s?{_NUMBERED}",
    "size": "(pool|sample)sizes?.*|size",
}
#: As in F10, G10 or gen_10.
_GENERATION_PREFIX = re.compile(r"^(f|g|gen|generation)[ _.]*(?=\d)", re.I)
#: Replicates of these names, if sampled only at the start, are the founders of all the others.
_FOUNDER_NAMES = {"all", "*", "founder", "founders", "base", "ancestor", "ancestral", "shared", "0"}


@dataclass(frozen=True)
class Design:
    pools: np.ndarray
    """The file's samples that the design names, counted from 0, in order of generation."""
    samples: Samples
    """What each of those is. Several of one replicate and generation are libraries of one pool."""
    labels: list[str]
    """Each one's name, if it has one, and column."""
    headings: dict[str, str]
    """The heading that was taken for each of the pool, replicate, generation and pool's individuals."""
    unread: list[str]
    """The headings of the other columns."""
    unused: list[str]
    """The file's other samples."""


def read_design(spec: Data, source: CountsFile) -> Design:
    table = read_table(spec.design, _HEADINGS, width=3, numeric=True)
    if len(table) > MAX_SAMPLES:
        raise PopgenError(f"{spec.design}: has {len(table):,} rows, and the limit is {MAX_SAMPLES:,}")
    where = _find_columns(table, source)
    pool = _pools(table, where["pool"], source)
    names = _spelled_alike(table.text(where["replicate"], "replicate"))
    generation = _generations(table, where["generation"])
    individuals = _individuals(table, where.get("pool_individuals"), spec)

    first = generation == generation.min()
    unread = [i for i, cells in enumerate(table.cells) if i not in where.values() and (cells != "").any()]
    treatment_of: dict[str, str] = {}
    if (column := _treatment_column(table, unread, names, first)) is not None:
        where["treatment"] = column
        unread.remove(column)
        names, treatment_of = _with_treatments(table, column, names, first)
    continued = {name for name, is_first in zip(names, first, strict=True) if not is_first}
    has_own_start = any(name in continued for name, is_first in zip(names, first, strict=True) if is_first)
    replicates = tuple(
        name
        for name in dict.fromkeys(names)
        if name in continued or (has_own_start and name.casefold() not in _FOUNDER_NAMES)
    )
    replicate = np.array([replicates.index(name) if name in replicates else FOUNDERS for name in names])
    treatments = tuple(treatment_of[name] for name in replicates) if treatment_of else ()

    by_pool: dict[int, int] = {}
    for row in range(len(table)):
        if (earlier := by_pool.setdefault(pool[row], row)) != row:
            if not (first[row] and first[earlier]):
                raise table.error(
                    row,
                    f"{_pool_name(source, pool[row])} is on line {table.lines[earlier]} too; "
                    "only a sample of the founders can serve several replicates",
                )
            replicate[earlier] = FOUNDERS
    rows = np.array(list(by_pool.values()))
    rows = rows[np.lexsort((replicate[rows], generation[rows]))]
    return Design(
        pool[rows],
        Samples(replicates, replicate, generation, spec.ploidy * individuals, treatments)[rows],
        labels=[_pool_name(source, index) for index in pool[rows]],
        headings={name: table.heading(column) for name, column in where.items()},
        unread=[table.heading(column) for column in unread],
        unused=[_pool_name(source, index) for index in range(source.samples) if index not in by_pool],
    )


def _pool_name(source: CountsFile, index: int) -> str:
    if not source.columns:
        return source.names[index]
    column = f"column {source.columns[index]}"
    return f"{source.names[index]} ({column})" if index < len(source.names) else column


def _listed(table: Table, columns: list[int]) -> str:
    return " or ".join(f"`{table.heading(column):.60}`" for column in columns)


def _filled(table: Table, name: str) -> list[int]:
    """The candidates for `name` that hold anything."""
    found = table.candidates.get(name, [])
    return [column for column in found if column < len(table.cells) and (table.cells[column] != "").any()]


def _find_columns(table: Table, source: CountsFile) -> dict[str, int]:
    """The columns to read. Their headings must say what they hold, and in which unit."""
    generation = table.column("generation", "generation")
    if generation is None and (times := _filled(table, "time")):
        raise PopgenError(
            f"{table.path}: the unit of {_listed(table, times)} is not known. If it counts generations, "
            "head it `generation`; otherwise add a column `generation`."
        )
    individuals = table.column("individuals", "number of individuals in a pool")
    if individuals is None and (sizes := _filled(table, "size")):
        raise PopgenError(
            f"{table.path}: the unit of {_listed(table, sizes)} is not known: it may count individuals or "
            "chromosomes. Give individuals (for diploids, half the chromosomes), and head it "
            "`pool_individuals`."
        )
    replicate = table.column("replicate" if "replicate" in table.candidates else "population", "replicate")
    pool = table.column("column", "pool's column") if source.columns else None
    if replicate is None or generation is None or (pool is None and "sample" not in table.candidates):
        raise PopgenError(
            f"{table.path}: expected the headings `column` (or `sample`), `replicate` and `generation` above "
            f"the first row, found {', '.join(table.header) or 'none':.200}"
        )
    where = {
        "pool": _column_of_names(table, source) if pool is None else pool,
        "replicate": replicate,
        "generation": generation,
    }
    return where if individuals is None else where | {"pool_individuals": individuals}


def _naming(table: Table, source: CountsFile) -> list[int]:
    """The columns that name samples of the file. Others with such headings hold the user's own labels."""
    return [i for i in _filled(table, "sample") if set(table.cells[i].tolist()) & set(source.names)]


def _column_of_names(table: Table, source: CountsFile) -> int:
    if naming := _naming(table, source):
        return naming[0]
    name = source.path.name
    if not source.columns:
        raise PopgenError(
            f"{table.path}: `sample` must name the samples of {name}: {', '.join(source.names):.300}"
        )
    first = source.columns[0]
    for column in _filled(table, "sample"):
        if all(map(is_number, table.text(column, "sample"))):
            raise PopgenError(
                f"{table.path}: the numbers in {_listed(table, [column])} may count pools or columns. Give "
                f"each pool's column in {name}, where the first pool's is {first}, and head it `column`."
            )
    has = f"whose samples are {', '.join(source.names):.300}" if source.names else "which has no header"
    raise PopgenError(
        f"{table.path}: {_listed(table, table.candidates['sample'])} names no sample of {name}, {has}. "
        f"Add a column `column` with each pool's column in that file, where the first pool's is {first}."
    )


def _pools(table: Table, column: int, source: CountsFile) -> np.ndarray:
    """Each row's sample of the file, counted from 0. Every column that names samples must agree."""
    cells = table.text(column, "column or sample").tolist()
    if column in table.candidates.get("column", []) and any(map(is_number, cells)):
        numbers = table.integers(column, "column")
        if (wrong := ~np.isin(numbers, source.columns)).any():
            first, last = source.columns[0], source.columns[-1]
            listed = (
                f"{first} to {last}"
                if last - first < source.samples
                else some([str(column) for column in source.columns])
            )
            raise table.error(
                wrong.argmax(),
                f"column {numbers[wrong][0]} holds no read counts: in {source.path.name} they are in columns "
                f"{listed}, counting the contig's as 1",
            )
        pools = np.searchsorted(source.columns, numbers)
    else:
        for row, cell in enumerate(cells):
            if source.names.count(cell) != 1:
                raise table.error(
                    row,
                    f"{source.path.name} has {source.names.count(cell) or 'no'} samples named {cell!r:.60}; "
                    f"it has {', '.join(source.names) or 'no header, so give column numbers':.300}",
                )
        pools = np.array([source.names.index(cell) for cell in cells])
    for other in _naming(table, source):
        for row, (pool, name) in enumerate(zip(pools, table.cells[other].tolist(), strict=True)):
            if name and [name] != source.names[pool : pool + 1]:
                raise table.error(
                    row,
                    f"`{table.heading(column)}` and `{table.heading(other)}` disagree: one gives "
                    f"{_pool_name(source, pool):.80} of {source.path.name}, the other {name:.60}. Correct "
                    "the row, or keep only the column that is right.",
                )
    return pools


def _generations(table: Table, column: int) -> np.ndarray:
    written = table.text(column, "generation")
    cells = list(table.cells)
    cells[column] = np.array([_GENERATION_PREFIX.sub("", cell) for cell in written], written.dtype)
    generation = replace(table, cells=cells).integers(column, "generation")
    if (wrong := (generation < 0) | (generation > MAX_GENERATION)).any():
        raise table.error(wrong.argmax(), f"expected a generation from 0 to {MAX_GENERATION:,}")
    if not 2 <= (count := len(set(generation))) <= MAX_TIME_POINTS:
        raise PopgenError(f"{table.path}: expected 2 to {MAX_TIME_POINTS} generations, found {count}")
    return generation


def _individuals(table: Table, column: int | None, spec: Data) -> np.ndarray:
    individuals = np.full(len(table), spec.pool_individuals or np.nan)
    if column is not None and column < len(table.cells):
        given = table.cells[column] != ""
        rows = replace(table, cells=[cells[given] for cells in table.cells], lines=table.lines[given])
        individuals[given] = rows.integers(column, "pool's individuals")
    if (wrong := ~(individuals >= 1)).any():
        raise table.error(
            wrong.argmax(),
            "how many individuals are in this pool? Give 1 or more, as `data.pool_individuals` in the spec "
            "or in a column `pool_individuals`",
        )
    return individuals


def _spelled_alike(cells: np.ndarray) -> list[str]:
    """Each cell in the letter case of its first occurrence."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(cell.casefold(), cell) for cell in cells.tolist()]


def _treatment_column(table: Table, unread: list[int], names: list[str], first: np.ndarray) -> int | None:
    """The column that divides the replicates. Ignored, it would let opposite responses cancel."""
    replicate, found = np.array(names), []
    headed = _filled(table, "treatment")
    for column in unread:
        cells = table.cells[column]
        # The first samples are often labelled `base`; they count only if no later one has a label.
        labelled = (cells != "") & np.isin(replicate, replicate[~first])
        rows = labelled & ~first if (labelled & ~first).any() else labelled
        labels = _spelled_alike(cells[rows])
        kinds, replicates = len(set(labels)), len(set(replicate[rows]))
        pairs = len(set(zip(labels, replicate[rows], strict=True)))
        if pairs == replicates:
            # One label to each replicate is only its other name, unless the heading says otherwise.
            treats = kinds < replicates or column in headed
        else:
            # Treatments may share the numbers of their replicates. A new label in every row names samples.
            treats = column in headed or (pairs < len(labels) and column in _filled(table, "population"))
        if treats and kinds > 1:
            found.append((column, ", ".join(dict.fromkeys(labels))))
    for column, _ in found:
        if table.heading(column).casefold() == "treatment" or (len(found) == 1 and column in headed):
            return column
    for column, listed in found:
        raise PopgenError(
            f"{table.path}: `{table.heading(column)}` holds several treatments ({listed:.200}), or other "
            "groups of replicates. Head the one column that gives the treatments `treatment`; if there are "
            "none, remove this column."
        )
    return None


def _with_treatments(
    table: Table, column: int, names: list[str], first: np.ndarray
) -> tuple[list[str], dict[str, str]]:
    """Each row's replicate, by a name that no other treatment has, and the treatment of each such name."""
    labels = _spelled_alike(table.cells[column])
    later = {label for label, is_first in zip(labels, first, strict=True) if label and not is_first}
    under: dict[str, set[str]] = {name: set() for name in names}
    for name, label in zip(names, labels, strict=True):
        if label and (label in later or not later):
            under[name].add(label)
    continued = {name for name, is_first in zip(names, first, strict=True) if not is_first}
    repeated = any(len(under[name]) > 1 for name in continued)
    unique, treatment_of = [], {}
    for row, (name, label) in enumerate(zip(names, labels, strict=True)):
        if label not in under[name]:
            label = min(under[name]) if len(under[name]) == 1 else ""
        if not label and not first[row]:
            raise table.error(row, "the treatment is missing; only the founders may go without")
        if not label or name not in continued:
            unique.append("*")
        else:
            unique.append(f"{label} {name}" if repeated else name)
        treatment_of[unique[-1]] = label
    return unique, treatment_of
