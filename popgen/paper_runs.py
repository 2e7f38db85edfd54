"""Finished runs as the drawings see them, and the words that say what data and schedule they had."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from . import gan_anneal, gan_statistics
from .runs import read_result
from .storage import check_format

#: GRCh37's chromosomes 1 to 22.
AUTOSOME_BASES = 2.88e9
METHODS = {
    "anneal": "annealer",
    "match": "matching",
    "moments": "moments",
    "fastsimcoal": "fastsimcoal's published estimates",
}
_PUBLISHED_RUNS, _PUBLISHED_SNPS = 10, 910_880


class PrintedTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


class Drawn(NamedTuple):
    caption: str
    figure: Figure | None = None
    tables: tuple[PrintedTable, ...] = ()
    numbers: Any = None


@dataclass(frozen=True)
class Runs:
    """One experiment by one method: a run folder for each seed and data set."""

    name: str
    folders: list[Path]
    #: The populations of 1000 Genomes that the data is, or stands in for.
    populations: list[str]
    stand_in: bool
    published: dict[str, dict[str, float]]

    @property
    def experiment(self) -> str:
        return self.name.partition(".")[0]

    @property
    def method(self) -> str:
        return self.name.partition(".")[2]

    @functools.cached_property
    def results(self) -> list[dict[str, Any]]:
        return [read_result(folder) for folder in self.folders]

    @functools.cached_property
    def selected(self) -> int:
        """The paper's choice among annealed runs; of any other method, the first seed."""
        return gan_anneal.select(list(map(outcome, self.results))) if self.method == "anneal" else 0

    @property
    def result(self) -> dict[str, Any]:
        return self.results[self.selected]

    @property
    def who(self) -> str:
        return "/".join(self.populations) + " stand-in" * self.stand_in or "simulated data"

    def statistics(self) -> dict[str, Any]:
        path = self.folders[self.selected] / "statistics.json"
        statistics = json.loads(path.read_bytes())
        check_format(path, statistics.get("format"), gan_statistics.FORMAT)
        return statistics

    def record(self) -> dict[str, Any]:
        """What a drawing keeps of its runs: every seed's numbers, and where they came from."""
        provenance = self.result["provenance"]
        return {
            "stand_in": self.stand_in,
            "versions": provenance["versions"],
            "inputs": {Path(path).name: entry["sha256"] for path, entry in provenance["inputs"].items()},
            "selected": self.selected,
            "runs": [
                {"spec": folder.parent.name, "seed": result["provenance"]["seed"], "numbers": numbers(result)}
                for folder, result in zip(self.folders, self.results, strict=True)
            ],
        }


def outcome(result: dict[str, Any]) -> dict[str, Any]:
    """An annealed fit's own selected run, with its trace."""
    return result["anneal"]["runs"][result["anneal"]["selected"]]


def failure(result: dict[str, Any]) -> str:
    """How an annealed run went wrong, if it did."""
    own = outcome(result)
    return "degenerate" if own["degenerate"] else "stalled" * gan_anneal.stalled(own)


def numbers(result: dict[str, Any]) -> dict[str, float]:
    """A run's estimates and scores, by name."""
    found = {name: entry["estimate"] for name, entry in result.get("parameters", {}).items()}
    found |= {
        f"accuracy {k}": x for k, x in result.get("accuracy", {}).items() if k in ("overall", "held_out")
    }
    if scores := result.get("scores"):
        found |= {"poolSeq's Ne": result["pool_seq"]["ne"]}
        found |= {f"reads, {name}": scores["reads"][name] for name in ("crps", "coverage")}
        for statistic, groups in (scores.get("truth") or {}).get("distance", {}).items():
            found |= {
                f"distance of {statistic}, {group}": entry["estimate"] for group, entry in groups.items()
            }
    return {name: value for name, value in found.items() if value is not None}


def _data(runs: Runs) -> tuple[str, str]:
    data = runs.result["data"]
    size = f"{data['bases'] / 1e6:.3g} Mb" if data["bases"] < 1e9 else f"{data['bases'] / 1e9:.2f} Gb"
    count = "+".join(map(str, data["populations"].values()))
    if runs.stand_in:
        return (
            "SIMULATED STAND-IN from published estimates, not real data",
            f"{'/'.join(runs.populations)} {size}",
        )
    if data["simulated"]:
        return "Data simulated by msprime", f"{size}, n = {count}"
    share = f"{100 * data['bases'] / AUTOSOME_BASES:.2g}% of the autosomes"
    return "Real 1000 Genomes data", f"{'/'.join(data['populations'])} {size} ({share}), n = {count}"


def _schedule(runs: Runs) -> tuple[str, str]:
    settings, iterations = runs.result["provenance"]["spec"]["anneal"], runs.result["anneal"]["iterations"]
    count = len(runs.results) * settings["runs"]
    reduced = (
        iterations < (300 if len(runs.result["data"]["populations"]) < 3 else 500)
        or settings["batches"] < 100
        or count < _PUBLISHED_RUNS
    )
    return (
        "REDUCED SCHEDULE (the paper: K = 10, 300 iterations or 500 for three populations, 100 batches)"
        if reduced
        else "The published schedule",
        f"K = {count}, {iterations} iterations, {settings['batches']} batches",
    )


def _experiment(runs: Runs) -> tuple[str, str]:
    simulated, snps = runs.result["provenance"]["spec"]["simulate"], runs.result["data"]["snps"]
    if not simulated:
        return "Real Pool-Seq data", f"{runs.result['label']}, {snps:,} SNPs"
    kind = "Simulated experiments"
    if snps < _PUBLISHED_SNPS:
        kind += f" of REDUCED SIZE (the paper: {_PUBLISHED_SNPS:,} SNPs)"
    return kind, f"{snps:,} SNPs"


def stamp(groups: Sequence[Runs]) -> list[str]:
    """A line for each kind of data and of schedule. It is read from the runs, so it cannot be out of date."""
    lines: dict[str, dict[str, None]] = {}
    fits = [runs for runs in groups if "parameters" in runs.result]
    found = [_data(runs) if runs in fits else _experiment(runs) for runs in groups]
    for kind, detail in found + [_schedule(runs) for runs in fits if runs.method == "anneal"]:
        lines.setdefault(kind, {})[detail] = None
    return [f"{kind}: {'; '.join(details)}." for kind, details in lines.items()]
