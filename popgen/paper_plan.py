"""From the catalogue in specs/paper/, a profile and a folder of data to the runs and drawings to make.

A run's folder is named after a digest of its resolved spec, its input files and the code. A change to any
gives a new folder, so that the runs which depend on it are made again and no finished run is ever replaced.
"""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, StringConstraints

from .er_spec import ForecastSpec
from .errors import PopgenError
from .fit_spec import FitSpec
from .provenance import code_digest
from .spec import BUNDLED, InputFile, InputFiles, RunSpec, Section, load_spec, read_spec, read_yaml, validate
from .storage import checksum, fingerprint, plain, write_file
from .tables import read_table, write_table

WORK = Path("results/paper")
COMMITTED = Path("paper")
DRAWING_FORMAT = "popgen-drawing/1"
#: The profile of the committed results, and the target whose runs `verify` repeats.
REFERENCE, SPREAD = "reference", "table-spread"
_PEERS = ("moments", "fastsimcoal")
#: Per base and generation: Wang et al.'s rate, for stand-ins, which have no genetic map.
_STAND_IN_RECO = 1.25e-8
#: The autosomes of 1000 Genomes, about 15 GB of compressed VCF, take about 20 minutes to prepare.
_PREPARING_SECONDS_PER_BYTE = 20 * 60 / 15e9
#: Whole genomes take a minute to read, so the checksums of files from this size on are kept between calls.
_REMEMBERED_BYTES = 10_000_000
_GENOTYPES = r".*\.(vcf|vcf\.gz|bcf)"
_PANEL = r".*\.panel"
_MASK = r".*mask.*\.bed(\.gz)?"
_MAP = r"genetic_map.*\.txt(\.gz)?"
_NOT_AUTOSOME = re.compile(r"chr(X|Y|MT?)(?![a-z])", re.IGNORECASE)

#: Names end up in Makefiles, scripts and paths, so they hold nothing that those would interpret.
Name = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9-]*$")]
RunName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9-]*\.[a-z][a-z-]*$")]


class Setting(Section):
    """An entry under `experiments`: what is simulated or read, whatever the method."""

    spec: InputFile
    haplotypes: dict[str, int] = {}
    """The populations of 1000 Genomes that it runs on."""
    stand_in: Name | None = None
    """The experiment whose published estimates make its stand-in, if not its own."""
    grid: dict[str, list[Any]] = {}
    """Values of dotted keys. Every combination is a data set."""
    files: dict[str, str] = {}
    """Keys, and the names of the files under DATA that they take. Without those it is left out."""
    weight: float = Field(1, gt=0)


class Target(Section):
    title: str
    draw: str
    runs: list[RunName] = []
    models: InputFiles = []


class Rule(Section):
    seeds: int = Field(1, ge=1, le=1000)
    seconds: float = Field(60, gt=0)
    set: dict[str, Any] = {}
    spec: InputFile | None = None
    """Replaces the experiment's spec."""
    grid: dict[str, list[Any]] = {}
    """Replaces these keys of the experiment's grid."""


class Profile(Section):
    description: str
    stand_in_bases: float
    rules: dict[str, Rule]

    def rule(self, run: str) -> Rule:
        """All that the matching rules say of a run."""
        merged: dict[str, Any] = {"set": {}}
        for pattern, rule in self.rules.items():
            if fnmatchcase(run, pattern):
                merged |= rule.model_dump(exclude_unset=True) | {"set": merged["set"] | rule.set}
        return Rule(**merged)


class Catalogue(Section):
    """The three files of specs/paper/."""

    experiments: dict[Name, Setting]
    targets: dict[Name, Target]
    profiles: dict[Name, Profile]
    published: dict[str, dict[str, dict[str, float]]]
    """By experiment and source: `pg-gan`, `fastsimcoal` or `accuracy`."""


def read_catalogue(folder: Path) -> Catalogue:
    targets = folder / "targets.yaml"
    others = {name: read_yaml(folder / f"{name}.yaml") for name in ("profiles", "published")}
    listed = validate(Catalogue, read_yaml(targets) | others, name=str(folder))
    wanted = [run.partition(".")[0] for target in listed.targets.values() for run in target.runs]
    for name in wanted + [each.stand_in for each in listed.experiments.values() if each.stand_in]:
        if name not in listed.experiments:
            raise PopgenError(f"{targets}: no experiment `{name}`; there are {', '.join(listed.experiments)}")
    return listed


def bundled_data(haplotypes: dict[str, int]) -> dict[str, Any] | None:
    """A spec's `data` from the bundled example, if that holds the populations."""
    if list(haplotypes) != ["CEU"]:
        return None
    example = BUNDLED / "data" / "example"
    return {
        "vcf": [example / "ceu_chr20.vcf.gz"],
        "haplotypes": {"CEU": "all"},
        "genetic_map": [example / "chr20.map.txt.gz"],
    }


class DataFolder:
    """Genotypes, one panel, one mask and maps, anywhere under a folder and known by their usual names."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        if not self.folder.is_dir():
            raise PopgenError(f"DATA: there is no folder {folder}")

    def named(self, name: str) -> Path | None:
        return min(self.folder.rglob(name), default=None)

    def _find(self, pattern: str, what: str, *, one: bool = False) -> list[Path]:
        found = [
            path
            for path in sorted(self.folder.rglob("[!.]*"))
            if re.fullmatch(pattern, path.name) and not _NOT_AUTOSOME.search(path.name)
        ]
        if not found or (one and len(found) > 1):
            names = ", ".join(path.name for path in found) or "none"
            raise PopgenError(f"DATA: expected {what} under {self.folder}, found {names}")
        return found

    @functools.cached_property
    def _panel(self) -> Path:
        return self._find(_PANEL, "one panel (*.panel)", one=True)[0]

    @functools.cached_property
    def _samples(self) -> dict[Path, set[str]]:
        import pysam

        samples, loudness = {}, pysam.set_verbosity(0)
        try:
            for path in self._find(_GENOTYPES, "genotypes (*.vcf.gz, *.vcf or *.bcf)"):
                with pysam.VariantFile(str(path)) as file:
                    samples[path] = set(file.header.samples)
        except (OSError, ValueError):
            raise PopgenError(f"{path}: cannot be read as VCF or BCF; is it complete?") from None
        finally:
            pysam.set_verbosity(loudness)
        return samples

    def data(self, haplotypes: dict[str, int]) -> dict[str, Any]:
        """A spec's `data`: every file with more than half of the haplotypes wanted from each population.

        Only samples that all those files hold are used, through a shorter panel.
        """
        panel = read_table(self._panel, {"sample": "sample", "population": "pop|population"})
        homes = list(zip(panel.text(0, "sample"), panel.text(1, "population"), strict=True))
        members = {name: {sample for sample, home in homes if home == name} for name in haplotypes}
        files = {
            path: samples
            for path, samples in self._samples.items()
            if all(4 * len(samples & members[name]) > count for name, count in haplotypes.items())
        }
        if not files:
            wanted = " and ".join(f"{count} haplotypes of {name}" for name, count in haplotypes.items())
            raise PopgenError(f"DATA: no genotype file under {self.folder} holds {wanted}, or even half")
        common = {name: sorted(own.intersection(*files.values())) for name, own in members.items()}
        listing = self._panel
        if any(len(common[name]) < len(members[name]) for name in members):
            rows = [(sample, name) for name, samples in common.items() for sample in samples]
            listing = WORK.absolute() / "panels" / f"common-{fingerprint(rows)[:12]}.panel"
            if not listing.exists():
                write_table(listing, ["sample", "population"], rows)
        return {
            "vcf": list(files),
            "panel": listing,
            "haplotypes": {name: min(count, 2 * len(common[name])) for name, count in haplotypes.items()},
            "callable": self._find(_MASK, "one mask of callable bases (*mask*.bed)", one=True)[0],
            "genetic_map": self._find(_MAP, "HapMap maps (genetic_map*.txt)"),
        }


class PeerSpec(FitSpec):
    """A fit by another program, which is judged by the annealer's statistics."""

    estimates: dict[str, float] = Field({})
    """Published estimates. Without them, moments makes its own."""


@dataclass(frozen=True)
class Preparation:
    """Reading genotypes into a prepared file, which is done once for all the jobs with the same data."""

    digest: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class Job:
    """One call of `popgen`, independent of all others."""

    command: str
    spec: Path
    seed: int
    seconds: float
    preparation: Preparation

    @property
    def folder(self) -> Path:
        return self.spec.with_name(f"seed{self.seed}")

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def arguments(self) -> str:
        cache = self.spec.parents[1] / "prepared"
        return f"{self.command} {self.spec} --seed {self.seed} --out {self.folder} --cache {cache}"


@dataclass(frozen=True)
class Drawing:
    """A figure or table: the file that describes it, the runs that it reads and the files that it writes."""

    name: str
    file: Path
    runs: list[str]
    outputs: list[Path]


@dataclass
class Plan:
    profile: str
    description: str
    jobs: dict[str, list[Job]] = field(default_factory=dict)
    stand_ins: set[str] = field(default_factory=set)
    drawings: list[Drawing] = field(default_factory=list)
    #: With the goal `paper`: the page that shows every drawing.
    page: Path | None = None
    #: With the goal `verify`: the runs to compare with the committed numbers.
    checks: dict[str, Job] = field(default_factory=dict)

    def waiting(self, run: str) -> list[Job]:
        return [job for job in self.jobs[run] if not job.result.exists()]

    def cost(self) -> list[str]:
        """What is left to run, in words; nothing if all is done."""
        left = [job for run in self.jobs for job in self.waiting(run)]
        lines = []
        if left:
            total = sum(map(len, self.jobs.values()))
            lines.append(f"Profile {self.profile}: {self.description}.")
            lines.append(f"{len(left)} of {total} runs to make: about {self._duration(left)} on one core.")
        if simulated := sorted({run.partition(".")[0] for run in self.stand_ins if self.waiting(run)}):
            lines.append(
                f"Simulated stand-ins replace the real data of {', '.join(simulated)}; see `make data`."
            )
        if checks := [job for job in self.checks.values() if not job.result.exists()]:
            lines.append(f"Verifying repeats {len(checks)} runs: about {self._duration(checks)} on one core.")
        return lines

    def _duration(self, left: Sequence[Job]) -> str:
        done = {job.preparation for jobs in self.jobs.values() for job in jobs if job.result.exists()}
        steps: list[Job | Preparation] = [*left, *{job.preparation for job in left} - done]
        minutes = max(1, round(sum(step.seconds for step in steps) / 60))
        if minutes >= 120:
            return f"{minutes / 60:.0f} hours"
        return f"{minutes} minutes" if minutes > 1 else "1 minute"


def write_if_changed(path: Path, text: str) -> None:
    """Keep the time of a file whose content stands, since make goes by times."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        write_file(path, text)


def _remembered_checksum(path: Path) -> str:
    status = path.stat()
    if status.st_size < _REMEMBERED_BYTES:
        return checksum(path)
    memo = WORK / "checksums" / _digest([str(path), status.st_size, status.st_ctime_ns])
    if not memo.exists():
        write_if_changed(memo, checksum(path))
    return memo.read_text(encoding="utf-8")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value, path=_remembered_checksum)).encode()).hexdigest()[:12]


def _preparation(spec: RunSpec) -> Preparation:
    if not (isinstance(spec, FitSpec) and spec.data):
        return Preparation()
    size = sum(path.stat().st_size for path in spec.data.vcf)
    return Preparation(_digest(spec.data.model_dump()), size * _PREPARING_SECONDS_PER_BYTE)


@dataclass
class _JobMaker:
    """Turns the name of a run into jobs, for one profile and one source of data."""

    catalogue: Catalogue
    profile: Profile
    data: DataFolder | None
    folder: Path

    def is_stand_in(self, run: str) -> bool:
        wanted = self.catalogue.experiments[run.partition(".")[0]].haplotypes
        return bool(wanted) and not self.data and not bundled_data(wanted)

    def _files(self, run: str) -> dict[str, Path | None]:
        wanted = self.catalogue.experiments[run.partition(".")[0]].files
        return {key: self.data.named(name) if self.data else None for key, name in wanted.items()}

    def can_run(self, run: str) -> bool:
        return all(self._files(run).values())

    def _inputs(self, run: str, experiment: Setting) -> dict[str, Any]:
        name, _, method = run.partition(".")
        if not experiment.haplotypes:
            return self._files(run)
        if not self.is_stand_in(run):
            found = (self.data.data if self.data else bundled_data)(experiment.haplotypes)
            if method == "match":
                return {"data": found}
            return {"data": found, "data.masking": "half", "clean": True}
        source = experiment.stand_in or name
        return {
            "label": f"A simulated stand-in for {' and '.join(experiment.haplotypes)}; not real data.",
            "simulate": self.catalogue.published.get(source, {}).get("pg-gan", {}),
            "fixed.reco": _STAND_IN_RECO,
            "study": {
                "model": read_spec(self.catalogue.experiments[source].spec)["model"],
                "haplotypes": list(experiment.haplotypes.values()),
                "bases": self.profile.stand_in_bases,
                "seed": 1,
            },
        }

    def jobs(self, run: str) -> list[Job]:
        name, _, method = run.partition(".")
        experiment, rule = self.catalogue.experiments[name], self.profile.rule(run)
        changes = self._inputs(run, experiment) | {"method": "anneal" if method in _PEERS else method}
        source, grid = rule.spec or experiment.spec, experiment.grid | rule.grid
        kind: type[RunSpec]
        if method in _PEERS:
            kind, command, module = PeerSpec, "paper peer", "paper_peers"
            if method != "moments":
                changes["estimates"] = self.catalogue.published.get(name, {}).get(method)
                if not changes["estimates"]:
                    raise PopgenError(f"{run}: published.yaml holds no estimates of {method} for {name}")
        elif "model" in read_spec(source):
            kind, command, module = FitSpec, "fit", "fit_run"
        else:
            kind, command, module = ForecastSpec, "forecast", "er_run"
        jobs, code = [], code_digest(module)
        for values in itertools.product(*grid.values()):
            spec = load_spec(kind, source, changes | rule.set | dict(zip(grid, values, strict=True)))
            path = self.folder / f"{run}-{_digest([spec.model_dump(), code])}" / "spec.yaml"
            written = json.loads(json.dumps(plain(spec.model_dump(exclude_unset=True, by_alias=True))))
            write_if_changed(path, yaml.safe_dump(written, sort_keys=False))
            seconds, preparation = rule.seconds * experiment.weight, _preparation(spec)
            jobs += [Job(command, path, seed, seconds, preparation) for seed in range(1, rule.seeds + 1)]
        return jobs


def _drawing(plan: Plan, catalogue: Catalogue, name: str) -> Drawing:
    """Nothing is drawn into paper/ itself, and a stand-in never shares a folder with full results."""
    target = catalogue.targets[name]
    apart = plan.profile != "quick" and plan.stand_ins.intersection(target.runs)
    folder = f"{plan.profile}-stand-in" if apart else plan.profile
    outputs = [COMMITTED / folder / f"{name}.{end}" for end in ("md" if "table" in name else "png", "json")]
    runs = {}
    for run in filter(plan.jobs.__contains__, target.runs):
        experiment = run.partition(".")[0]
        runs[run] = {
            "folders": [job.folder for job in plan.jobs[run]],
            "populations": list(catalogue.experiments[experiment].haplotypes),
            "stand_in": run in plan.stand_ins,
            "published": catalogue.published.get(experiment, {}),
        }
    description = {
        "format": DRAWING_FORMAT,
        "title": target.title,
        "draw": target.draw,
        "code": code_digest("paper_draw"),
        "profile": plan.profile,
        "models": {str(path): checksum(path) for path in target.models},
        "runs": runs,
        "outputs": outputs,
    }
    file = WORK / "drawings" / folder / f"{name}.json"
    write_if_changed(file, json.dumps(plain(description), indent=1))
    return Drawing(name, file, list(runs), outputs)


def make_plan(goals: Sequence[str], *, profile: str = "quick", data: Path | None = None) -> Plan:
    """Write the specs and descriptions that the goals need under results/paper/, and run nothing.

    A goal is a target of the catalogue, `paper` for all of them, or `verify`.
    """
    listed = read_catalogue(Path("specs/paper"))
    if profile not in listed.profiles:
        raise PopgenError(f"PROFILE: expected one of {', '.join(listed.profiles)}, found `{profile}`")
    for goal in goals:
        if goal not in (*listed.targets, "paper", "verify"):
            raise PopgenError(
                f"no result `{goal}`. There are {', '.join(listed.targets)}, and `paper` for all."
            )
    plan = Plan(profile, listed.profiles[profile].description)
    maker = _JobMaker(listed, listed.profiles[profile], DataFolder(data) if data else None, WORK / "runs")
    for name, target in listed.targets.items():
        if name in goals or "paper" in goals:
            plan.jobs |= {
                run: maker.jobs(run) for run in filter(maker.can_run, target.runs) if run not in plan.jobs
            }
            plan.stand_ins |= set(filter(maker.is_stand_in, target.runs))
            plan.drawings.append(_drawing(plan, listed, name))
    if "paper" in goals:
        plan.page = COMMITTED / profile / "index.html"
    if "verify" in goals:
        # The runs behind the committed numbers would prove nothing, so these have a folder of their own.
        maker = _JobMaker(listed, listed.profiles[REFERENCE], None, WORK / "verify")
        plan.checks = {run: maker.jobs(run)[0] for run in listed.targets[SPREAD].runs}
    return plan
