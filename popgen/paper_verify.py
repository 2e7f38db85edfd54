"""`make verify`: fresh runs against the committed numbers, and those files against their checksums."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .errors import PopgenError
from .paper_draw import read_stored
from .paper_plan import COMMITTED, REFERENCE, SPREAD
from .paper_runs import numbers
from .runs import read_result
from .storage import atomic, checksum

MANIFEST = "SHA256SUMS"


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
    stored = {path.name: read_stored(path) for path in sorted(committed.glob("*.json"))}
    tolerances = read_stored(committed / f"{SPREAD}.json")["numbers"]["tolerances"]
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


def _results(folder: Path) -> list[Path]:
    """The drawings in a folder: each JSON file, and its figure or table."""
    stems = {path.stem for path in folder.glob("*.json")}
    return sorted(path for path in folder.iterdir() if path.stem in stems and path.is_file())


def _listed(committed: Path) -> dict[str, str]:
    """The checksum that each committed result had when it was adopted."""
    manifest = committed / MANIFEST
    lines = manifest.read_text(encoding="utf-8").splitlines() if manifest.exists() else []
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def altered(committed: Path = COMMITTED) -> list[str]:
    """The committed results that are not as they were drawn, which covers those that are not run again."""
    listed, present = _listed(committed), {path.name: checksum(path) for path in _results(committed)}
    return sorted(name for name in listed | present if listed.get(name) != present.get(name))


def adopt(committed: Path = COMMITTED) -> list[Path]:
    """Make the reference profile's drawings the committed ones. Stand-ins lie in another folder."""
    source = committed / REFERENCE
    drawn = {path.name: checksum(path) for path in _results(source)} if source.is_dir() else {}
    if not drawn:
        raise PopgenError(f"{source}: holds no drawings; `make paper PROFILE={REFERENCE}` makes them")
    listed = {name: digest for name, digest in _listed(committed).items() if (committed / name).exists()}
    for name, digest in drawn.items():
        if (path := committed / name).exists() and checksum(path) not in (digest, listed.get(name)):
            raise PopgenError(f"{path}: differs from {MANIFEST}, so someone changed it; move it away")
    for name in drawn:
        with atomic(committed / name) as scratch:
            scratch.write_bytes((source / name).read_bytes())
    with atomic(committed / MANIFEST) as scratch:
        lines = [f"{digest}  {name}\n" for name, digest in sorted((listed | drawn).items())]
        scratch.write_text("".join(lines), encoding="utf-8")
    return [committed / name for name in drawn]
