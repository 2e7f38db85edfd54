"""`make verify`: fresh runs against the committed numbers, and those files against their checksums."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import PopgenError
from .paper_archive import MANIFEST, manifest_text, read_manifest
from .paper_plan import COMMITTED, REFERENCE, SPREAD
from .paper_runs import DRAWN_FORMAT, Drawn, PrintedTable, Runs, numbers
from .runs import read_result
from .storage import checksum, read_json, write_file

#: `verify` allows this many standard deviations between seeds. Two seeds differ by the square root of two of
#: them, so this is 4.2 standard deviations of the difference, from an estimate on few seeds.
TOLERANCE_SDS = 6


def spread(groups: Sequence[Runs]) -> Drawn:
    """The table of the spread between seeds, which holds the tolerances."""
    tables, tolerances = [], {}
    for runs in groups:
        each = list(map(numbers, runs.results))
        values = {name: np.array([found[name] for found in each]) for name in each[0]}
        tolerances[runs.name] = {name: TOLERANCE_SDS * row.std(ddof=1) for name, row in values.items()}
        seeds = [f"Seed {result['provenance']['seed']}" for result in runs.results]
        rows = [
            [name, *map(float, (*row, row.std(ddof=1), tolerances[runs.name][name]))]
            for name, row in values.items()
        ]
        tables.append(PrintedTable(runs.name, ["", *seeds, "Standard deviation", "Tolerance"], rows))
    caption = f"`make verify` repeats seed 1 of each, and allows {TOLERANCE_SDS} standard deviations."
    return Drawn(caption, None, tuple(tables), {"tolerances": tolerances})


class Check(NamedTuple):
    run: str
    name: str
    files: list[str]
    committed: float
    found: float | None
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.found is not None and abs(self.found - self.committed) <= self.tolerance


def compare(reruns: Mapping[str, Path], committed: Path = COMMITTED) -> list[Check]:
    """Every committed copy of a number of these runs, with its new value. Equal copies make one check."""
    stored = {path.name: read_json(path, DRAWN_FORMAT) for path in sorted(committed.glob("*.json"))}
    tolerances = read_json(committed / f"{SPREAD}.json", DRAWN_FORMAT)["numbers"]["tolerances"]
    checks: dict[tuple[str, str, float], Check] = {}
    for run, folder in reruns.items():
        result = read_result(folder)
        found, seed = numbers(result), result["provenance"]["seed"]
        copies = [
            (file, each["numbers"])
            for file, content in stored.items()
            for each in content["runs"].get(run, {}).get("runs", ())
            if each["seed"] == seed
        ]
        if not copies or any(values.keys() != tolerances.get(run, {}).keys() for _, values in copies):
            raise PopgenError(
                f"{committed}: the numbers and tolerances of {run}, seed {seed}, are not all there"
            )
        for file, values in copies:
            for name, value in values.items():
                check = Check(run, name, [], value, found.get(name), tolerances[run][name])
                checks.setdefault((run, name, value), check).files.append(file)
    return list(checks.values())


def _checksums(folder: Path) -> dict[str, str]:
    """Of the drawings in a folder: each JSON file, and its figure or table."""
    stems = {path.stem for path in folder.glob("*.json")}
    files = sorted(path for path in folder.glob("*") if path.stem in stems and path.is_file())
    return {path.name: checksum(path) for path in files}


def altered(committed: Path = COMMITTED) -> list[str]:
    """The committed results that are not as they were drawn, which covers those that are not run again."""
    listed, present = read_manifest(committed), _checksums(committed)
    return sorted(name for name in listed | present if listed.get(name) != present.get(name))


def adopt(committed: Path = COMMITTED) -> list[Path]:
    """Make the reference profile's drawings the committed ones. Stand-ins lie in another folder."""
    source = committed / REFERENCE
    drawn = _checksums(source)
    if not drawn:
        raise PopgenError(f"{source}: holds no drawings; `make paper PROFILE={REFERENCE}` makes them")
    listed = {
        name: digest for name, digest in read_manifest(committed).items() if (committed / name).exists()
    }
    for name, digest in drawn.items():
        if (path := committed / name).exists() and checksum(path) not in (digest, listed.get(name)):
            raise PopgenError(f"{path}: differs from {MANIFEST}, so someone changed it; move it away")
    for name in drawn:
        write_file(committed / name, (source / name).read_bytes())
    write_file(committed / MANIFEST, manifest_text(listed | drawn))
    return [committed / name for name in drawn]
