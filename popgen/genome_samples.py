"""Which samples stand for each population: the panel, and the choice of haplotypes."""

import difflib
import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from .errors import PopgenError, some
from .genome_calls import GenotypeFile
from .genome_spec import MAX_HAPLOTYPES, GenomeData
from .intervals import natural
from .tables import Table, read_table

_HEADINGS = {
    "sample": "samples?|sample(id|name)|iid|ind|indiv|individuals?|individual(id|name)|id|name",
    "population": "pop|populations?|pop(ulation)?(code|id)|pop(ulation)?name|group|deme|cluster",
    "sex": "sex|gender",
}
#: A column of these labels alone is taken for sex, unless its heading or the spec says otherwise.
_SEXES = {"m", "f", "male", "female", "u", "unknown", "na", "?", ""}
#: Labels this alike, by difflib's ratio, may be one mistyped: nroth and north score 0.8, CHB and CHS 0.67.
_ALIKE = 0.75
#: Unused populations that are listed with their samples.
_LISTED = 8


@dataclass(frozen=True)
class Group:
    """A population's samples, in the order in which they are taken."""

    samples: list[str]
    absent: list[str]
    """Those that the panel lists and the genotypes lack."""
    wanted: int | None
    """Haplotypes; None for all."""


@dataclass(frozen=True)
class Panel:
    """Which population each sample belongs to."""

    population: dict[str, str]
    """Samples are spelled as in the genotypes, if they are there."""
    columns: str
    """What the columns were taken for."""


def taken_for(table: Table, columns: Mapping[str, int]) -> str:
    """What each column was taken for, for a summary."""
    return ", ".join(
        f"{table.heading(columns[what])} as {what}" for what in sorted(columns, key=columns.__getitem__)
    )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,;")


def _only(table: Table, what: str, readings: Mapping[int, Sequence[object]]) -> int:
    """The first of the columns that could hold `what`, if all of them are read alike."""
    first = next(iter(readings))
    if any(reading != readings[first] for reading in readings.values()):
        listed = (f"{table.heading(i)} ({some(dict.fromkeys(table.cells[i].tolist()), 3)})" for i in readings)
        raise PopgenError(
            f"{table.path}: the {what} could be {' or '.join(listed)}. Head the columns to use `sample` and "
            "`population`, or remove the others."
        )
    return first


def _best(table: Table, what: str, scores: Mapping[int, int]) -> list[int]:
    """The columns of the highest score or, of those, the ones whose headings say most surely `what`."""
    top = max(scores.values())
    best = [i for i in scores if scores[i] == top]
    headed = [i for i in best if i in table.candidates.get(what, ())]
    return [i for i in headed if _folded(table.heading(i)) == what] or headed or best


def _sample_column(table: Table, named: list[list[str | None]], samples: Sequence[str]) -> int:
    """The column that names most of the genotypes' samples, unless a heading points to another."""
    counts = {i: len(set(column) - {None}) for i, column in enumerate(named)}
    headed = [i for i in table.candidates.get("sample", ()) if i in counts]
    if not any(counts.values()):
        listed = table.cells[min(headed, default=0)].tolist()
        raise PopgenError(
            f"{table.path}: none of its samples ({some(listed, 3)}) is in the genotypes, "
            f"whose samples are {some(samples, 3)}"
        )
    best = _best(table, "sample", counts)
    if not set(best) & set(headed):
        best += [i for i in headed if counts[i]]
    return _only(table, "sample", {i: named[i] for i in best})


def _grouping(labels: Sequence[str]) -> list[int]:
    """Which rows go together, whatever they are called."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _population_column(table: Table, labels: Mapping[int, list[str]], asked: set[str]) -> int:
    """The column that holds the populations asked for. `labels` are the folded cells, by column."""
    held = {i: len(asked.intersection(column)) for i, column in labels.items()}
    sexes = table.candidates.get("sex", [])
    if not any(held.values()):
        filled = {i: 0 for i in held if i not in sexes and any(labels[i])} or held
        named = table.candidates.get("population", ())
        held = {i: 0 for i in filled if i in named or not _SEXES.issuperset(labels[i])} or filled
    headed = {i: held[i] for i in table.candidates.get("population", ()) if held.get(i)}
    best = _best(table, "population", headed or held)
    if asked:
        groupings = {i: [label if label in asked else "" for label in labels[i]] for i in best}
        column = _only(table, "population", groupings)
    else:
        column = _only(table, "population", {i: _grouping(labels[i]) for i in best})
    if set(best) <= set(sexes):
        raise PopgenError(
            f"{table.path}: only the column {table.heading(column)} could be the population. Name those "
            "of another column in `haplotypes` or, to group by this one, head it `population`."
        )
    return column


def _refuse_error_values(table: Table, column: int, what: str, rows: Iterable[int]) -> None:
    """Stop at a spreadsheet's error value in these rows. Empty cells pass."""
    filled = [row for row in rows if table.cells[column][row]]
    replace(table, cells=[cells[filled] for cells in table.cells], lines=table.lines[filled]).text(
        column, what
    )


def sample_names(files: Sequence[GenotypeFile]) -> list[str]:
    """Sorted, so that no file's order matters."""
    return sorted({name for file in files for name in file.samples}, key=natural)


def read_panel(data: GenomeData, files: Sequence[GenotypeFile]) -> Panel | None:
    if data.panel is None:
        return None
    if nameless := next((file for file in files if not file.has_names), None):
        raise PopgenError(
            f"{nameless.path}: it names no samples, so a panel cannot apply. Remove `panel`, and give the "
            "populations in `haplotypes` in the order of the file's columns."
        )
    table, samples = read_table(data.panel, _HEADINGS), sample_names(files)
    spelling = {_folded(name): name for name in samples}
    if len(spelling) < len(samples):
        spelling = {}
    spelling |= {name: name for name in samples}
    columns = [column.tolist() for column in table.cells]
    named = [[spelling.get(cell) or spelling.get(_folded(cell)) for cell in column] for column in columns]
    sample = _sample_column(table, named, samples)
    rows = [row for row, name in enumerate(named[sample]) if name]
    labels = {i: [_folded(column[row]) for row in rows] for i, column in enumerate(columns) if i != sample}
    population = _population_column(table, labels, set(map(_folded, data.haplotypes)))
    _refuse_error_values(table, sample, "sample", range(len(table)))
    _refuse_error_values(table, population, "population", rows)
    panel: dict[str, str] = {}
    for row, label in enumerate(columns[population]):
        name = named[sample][row] or columns[sample][row]
        if named[sample][row] and not label:
            raise table.error(row, f"sample {name} has no population. Give it one, or remove the row.")
        if name and label and _folded(panel.setdefault(name, label)) != _folded(label):
            raise table.error(row, f"sample {name} is in two populations, {panel[name]} and {label}")
    return Panel(panel, taken_for(table, {"sample": sample, "population": population}))


def _refuse_slips(data: GenomeData, labels: Sequence[str], sizes: Mapping[str, int]) -> None:
    """A mistyped label must not become a population of one sample."""
    larger = [label for label in labels if sizes[_folded(label)] > 1]
    for label in labels:
        if label not in larger and (meant := _resembled(label, larger)):
            raise PopgenError(
                f"{data.panel}: only one sample is of {label}. Is {meant} meant? Correct the panel, or name "
                "the populations to use in `haplotypes`."
            )


def find_groups(data: GenomeData, files: Sequence[GenotypeFile], listed: Panel | None) -> dict[str, Group]:
    """The populations in the order of `haplotypes`, or else of the panel."""
    samples = sample_names(files)
    wanted = {name: None if count == "all" else count for name, count in data.haplotypes.items()}
    nameless = next((file for file in files if not file.has_names), None)
    if listed is None:
        if len(wanted) <= 1:
            return {name: Group(samples, [], count) for name, count in (wanted or {"all": None}).items()}
        if not nameless:
            raise PopgenError(f"data.panel: needed to tell which samples belong to {some(wanted)}")
        total = sum(count or 0 for count in wanted.values())
        each = total // len(samples)
        if total not in (len(samples), 2 * len(samples)) or any(not n or n % each for n in wanted.values()):
            raise PopgenError(
                f"{nameless.path}: it names no samples, so the counts in `haplotypes` must share out all of "
                f"its {len(samples)} samples, in the order of its columns"
            )
        queue = iter(samples)
        return {
            name: Group([next(queue) for _ in range((n or 0) // each)], [], n) for name, n in wanted.items()
        }

    panel, present = listed.population, set(samples)
    spellings: dict[str, str] = {}
    for name, label in panel.items():
        if name in present:
            spellings.setdefault(_folded(label), label)
    labels = list(spellings.values())
    if not wanted:
        _refuse_slips(data, labels, Counter(_folded(panel[name]) for name in present.intersection(panel)))
    if len(set(map(_folded, wanted))) < len(wanted):
        raise PopgenError(
            f"data.haplotypes: the names {some(wanted)} must differ by more than letter case or a stop"
        )
    groups = {}
    for label, count in (wanted or dict.fromkeys(labels)).items():
        members = sorted((name for name in panel if _folded(panel[name]) == _folded(label)), key=natural)
        if not present.intersection(members):
            cause = (
                f"no sample of population {label} is in the genotypes"
                if members
                else f"no population {label}"
            )
            raise PopgenError(f"{data.panel}: {cause}. Those with genotypes are {some(sorted(labels), 30)}.")
        absent = [s for s in members if s not in present]
        # If the panel names every sample, those that it has to spare are not misspelt.
        doubtful = count is not None or not present.issubset(panel)
        groups[label] = Group([s for s in members if s in present], absent if doubtful else [], count)
    return groups


def shuffled(groups: Mapping[str, Group]) -> dict[str, Group]:
    """In the order of a hash of the names, since their own order often follows locality."""
    return {
        label: replace(
            group, samples=sorted(group.samples, key=lambda s: hashlib.sha256(s.encode()).digest())
        )
        for label, group in groups.items()
    }


def without(
    groups: Mapping[str, Group], left_out: Mapping[str, str], each: int, notes: list[str]
) -> dict[str, Group]:
    """The groups less these samples, and with lower counts where no spare ones can replace them."""
    smaller = {}
    for label, group in groups.items():
        samples, wanted = [name for name in group.samples if name not in left_out], group.wanted
        if (held := each * len(samples)) < 2:
            causes = some(f"{name} ({left_out[name]})" for name in group.samples if name in left_out)
            raise PopgenError(
                f"data.haplotypes: too few haplotypes in {label} without {causes}. Correct the panel, or "
                "list those that do belong in `keep_samples`."
            )
        if wanted and held < wanted:
            notes.append(f"{label} has {held:,} haplotypes, not {wanted:,}: it has no more samples to spare.")
        smaller[label] = Group(samples, group.absent, wanted and min(wanted, held))
    return smaller


def choose(
    groups: dict[str, Group], each: int, data: GenomeData, notes: list[str]
) -> tuple[dict[str, int], dict[str, int]]:
    """The haplotypes of each population, and of each chosen sample, when a sample has `each` to give."""
    populations: dict[str, int] = {}
    taken: dict[str, int] = {}
    for label, group in groups.items():
        held = each * len(group.samples)
        count = group.wanted or held
        lacking = f"the genotypes lack {some(group.absent)}, which the panel lists for {label}"
        if held < max(count, 2):
            raise PopgenError(
                f"data.haplotypes: too few haplotypes in {label}: {max(count, 2)} are needed, and its "
                f"{len(group.samples)} samples give {held}" + (f"; {lacking}" if group.absent else "")
            )
        if group.absent and group.wanted is None:
            raise PopgenError(
                f"{data.panel}: {lacking}. Correct the panel or, to use the others, set `{label}: {held}` "
                "in `haplotypes`."
            )
        if group.absent:
            notes.append(f"Other samples were taken, for {lacking}.")
        used = sorted(group.samples[: -(-count // each)], key=natural)
        if data.panel is None and len(used) < len(group.samples):
            notes.append(
                f"Warning: There is no panel, so {label} is {len(used):,} of all {len(group.samples):,} "
                f"samples ({some(used, 3)}). If they are of several populations, give `data.panel`."
            )
        populations[label] = count
        taken |= {name: min(each, count - each * i) for i, name in enumerate(used)}
    if (total := sum(populations.values())) > MAX_HAPLOTYPES:
        example = ", ".join(f"{label}: {min(count, 200)}" for label, count in populations.items())
        raise PopgenError(
            f"data.haplotypes: the samples give {total:,} haplotypes, more than the limit of "
            f"{MAX_HAPLOTYPES:,}. Take fewer, as in `haplotypes: {{{example}}}`."
        )
    return populations, taken


def _resembled(label: str, used: Iterable[str]) -> str | None:
    """The name among `used` of which `label` may be a slip. Names that differ only in numbers are not."""

    def slip(one: str, other: str) -> bool:
        numbered = re.sub(r"\d", "", one) == re.sub(r"\d", "", other)
        return not numbered and difflib.SequenceMatcher(None, one, other).ratio() >= _ALIKE

    return next((name for name in used if slip(_folded(label), _folded(name))), None)


def unused_samples(
    samples: Sequence[str],
    panel: Panel | None,
    groups: Mapping[str, Group],
    taken: Collection[str],
    notes: list[str],
) -> dict[str, str]:
    """By cause, the first few samples that were not taken. Likely slips are noted."""
    unused = {
        f"beyond the count of {label}": sorted(set(group.samples).difference(taken), key=natural)
        for label, group in groups.items()
    }
    if panel:
        grouped = {name for group in groups.values() for name in group.samples}
        others: dict[str, list[str]] = {}
        for name in samples:
            if name in panel.population and name not in grouped:
                others.setdefault(panel.population[name], []).append(name)
        unused["not in the panel"] = unlisted = [name for name in samples if name not in panel.population]
        chosen, present = set(map(_folded, groups)), set(samples)
        doubted = {name for group in groups.values() for name in group.absent}
        if absent := [
            name
            for name, label in panel.population.items()
            if _folded(label) in chosen and name not in present and name not in doubted
        ]:
            notes.append(f"The genotypes lack {some(absent)}, which the panel lists.")
        if unlisted:
            notes.append(f"The panel does not list {some(unlisted)}, which went unused.")
        slips = {label: meant for label in others if (meant := _resembled(label, groups))}
        notes += [
            f"The panel puts {some(others[label])} in {label}, which went unused. Is {meant} meant?"
            for label, meant in list(slips.items())[:_LISTED]
        ]
        # A mistyped label has few samples, so the smallest populations are listed.
        labels = sorted(others, key=lambda label: (label not in slips, len(others[label]), natural(label)))
        unused |= {f"of population {label}": others[label] for label in labels[:_LISTED]}
        unused[f"of {some(labels[_LISTED:])}"] = [
            name for label in labels[_LISTED:] for name in others[label]
        ]
    return {cause: some(names) for cause, names in unused.items() if names}
