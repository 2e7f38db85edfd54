"""Which samples stand for each population: the panel, and the choice of haplotypes."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import PopgenError
from .gan_masks import natural
from .gan_spec import MAX_HAPLOTYPES, GenomeData
from .gan_vcf import GenotypeFile
from .tables import Table, read_table

_HEADINGS = {
    "sample": "samples?|sample(id|name)|iid|ind|indiv|individuals?|individual(id|name)|id|name",
    "population": "pop|populations?|pop(ulation)?(code|id)|pop(ulation)?name|group|deme|cluster",
}


@dataclass(frozen=True)
class Group:
    """A population's samples, in the order in which they are taken."""

    samples: list[str]
    absent: list[str]
    """Those that the panel lists and the genotypes lack."""
    wanted: int | None
    """Haplotypes; None for all."""


def some(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:60] for name in names[:limit]) + more


def taken_for(table: Table, columns: Mapping[str, int]) -> str:
    """What each column was taken for, for a summary."""
    return ", ".join(
        f"{table.heading(columns[what])} as {what}" for what in sorted(columns, key=columns.__getitem__)
    )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,;")


def _read_panel(path: Path, samples: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """Each listed sample's population. Samples are spelled as in the genotypes, if they are there."""
    table = read_table(path, _HEADINGS)
    spelling = {_folded(name): name for name in samples}
    if len(spelling) < len(samples):
        spelling = {}
    spelling |= {name: name for name in samples}
    columns = [column.tolist() for column in table.cells]
    named = [[spelling.get(cell) or spelling.get(_folded(cell)) for cell in column] for column in columns]
    # Content decides which column is which, and the header breaks ties.
    sample = max(
        range(len(columns)), key=lambda i: (len(set(named[i]) - {None}), i == table.columns.get("sample"))
    )
    if not any(named[sample]):
        raise PopgenError(
            f"{path}: none of its samples ({some(columns[table.columns.get('sample', 0)], 3)}) is in the "
            f"genotypes, whose samples are {some(samples, 3)}"
        )
    others = sorted(
        set(range(len(columns))) - {sample}, key=lambda i: (i != table.columns.get("population"), i)
    )
    asked = set(map(_folded, wanted))
    population = next((i for i in others if asked & set(map(_folded, columns[i]))), others[0])
    panel: dict[str, str] = {}
    for row, label in enumerate(columns[population]):
        name = named[sample][row] or columns[sample][row]
        if named[sample][row] and not label:
            raise table.error(row, f"sample {name} has no population. Give it one, or remove the row.")
        if name and label and _folded(panel.setdefault(name, label)) != _folded(label):
            raise table.error(row, f"sample {name} is in two populations, {panel[name]} and {label}")
    return panel


def find_groups(data: GenomeData, files: Sequence[GenotypeFile]) -> dict[str, Group]:
    """The populations in the model's order. Samples are sorted by name, so that no file's order matters."""
    samples = sorted({name for file in files for name in file.samples}, key=natural)
    wanted = {name: None if count == "all" else count for name, count in data.haplotypes.items()}
    nameless = next((file for file in files if not file.has_names), None)
    if nameless and data.panel:
        raise PopgenError(
            f"{nameless.path}: it names no samples, so a panel cannot apply. Remove `panel`, and give the "
            "populations in `haplotypes` in the order of the file's columns."
        )
    if data.panel is None:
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

    panel = _read_panel(data.panel, samples, list(wanted))
    present = set(samples)
    labels = sorted({_folded(panel[name]): panel[name] for name in samples if name in panel}.values())
    if not wanted and len(labels) > 1:
        raise PopgenError(
            f"{data.panel}: the samples are of {len(labels)} populations ({some(labels)}). Name those to use "
            f"in the model's order, as in `haplotypes: {{{labels[0]}: all}}`."
        )
    if len(set(map(_folded, wanted))) < len(wanted):
        raise PopgenError(
            f"data.haplotypes: the names {some(wanted)} must differ by more than letter case or a stop"
        )
    groups = {}
    for label, count in (wanted or {labels[0]: None}).items():
        members = sorted((name for name in panel if _folded(panel[name]) == _folded(label)), key=natural)
        if not present.intersection(members):
            cause = (
                f"no sample of population {label} is in the genotypes"
                if members
                else f"no population {label}"
            )
            raise PopgenError(f"{data.panel}: {cause}. Those with genotypes are {some(labels, 30)}.")
        groups[label] = Group(
            [s for s in members if s in present], [s for s in members if s not in present], count
        )
    return groups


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
        used = group.samples[: -(-count // each)]
        if data.panel is None and len(used) < len(group.samples):
            notes.append(
                f"There is no panel, so {label} is the first {len(used):,} of all {len(group.samples):,} "
                f"samples by name ({some(used, 3)}). If they are of several populations, give `data.panel`."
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
