"""Finished runs as figures, tables and checks read them, and what a drawing is made of."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from . import gan_anneal, gan_statistics
from .runs import read_result
from .storage import read_json

DRAWN_FORMAT = "popgen-paper-result/1"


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
    populations: list[str] = field(default_factory=list)
    stand_in: bool = False
    published: dict[str, dict[str, float]] = field(default_factory=dict)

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
        names = "/".join(self.populations)
        return f"{names} stand-in" if self.stand_in else names or "simulated data"

    def statistics(self) -> dict[str, Any]:
        return read_json(self.folders[self.selected] / "statistics.json", gan_statistics.FORMAT)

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
    """An annealed fit's own selected run, with its trace. Version 1 of the format may lack two entries."""
    return {"as_published": True, "distance": None} | result["anneal"]["runs"][result["anneal"]["selected"]]


def failure(result: dict[str, Any]) -> str:
    """How an annealed run went wrong, if it did."""
    return gan_anneal.failure(outcome(result))


def numbers(result: dict[str, Any]) -> dict[str, float]:
    """A run's estimates and scores, by name."""
    found = {name: entry["estimate"] for name, entry in result.get("parameters", {}).items()}
    found |= {
        f"accuracy {k}": x for k, x in result.get("accuracy", {}).items() if k in ("overall", "held_out")
    }
    if "anneal" in result and (own := outcome(result))["distance"] is not None:
        # A dead network stays at 0.5 against the random parameters of pre-training.
        pretrained = max(trial["accuracy"] for trial in own["pretrained"])
        found |= {"accuracy in pre-training": pretrained, "distance": own["distance"]}
    if scores := result.get("scores"):
        found |= {"poolSeq's Ne": result["pool_seq"]["ne"]}
        found |= {f"reads, {name}": scores["reads"][name] for name in ("crps", "coverage")}
        for statistic, groups in (scores.get("truth") or {}).get("distance", {}).items():
            found |= {
                f"distance of {statistic}, {group}": entry["estimate"] for group, entry in groups.items()
            }
    return {name: value for name, value in found.items() if value is not None}
