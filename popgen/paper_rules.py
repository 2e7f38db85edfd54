"""A plan as rules for make, and as jobs for Slurm. Both hold only names that the catalogue has checked."""

import math
from pathlib import Path

from .paper_plan import WORK, Drawing, Job, Plan, write_if_changed

#: Slurm's time limit for a run is this many times its expected cost, and half an hour more.
_TIME_MARGIN = 4
_RESOURCES = ("--cpus-per-task=1", "--requeue", "--open-mode=append")
#: sbatch refuses two ways of asking for memory, so the default is given only if the user names none.
_MEMORY = (
    "memory=--mem=6G",
    '[[ " ${SBATCH_OPTIONS-} " =~ " --mem"(=|" "|-per-) ]] && memory=',
    '[ -n "${SBATCH_MEM_PER_NODE-}${SBATCH_MEM_PER_CPU-}${SBATCH_MEM_PER_GPU-}" ] && memory=',
)
LOGS = WORK / "slurm"


def _words(paths: list[Path]) -> str:
    return " ".join(map(str, paths))


def _page_arguments(plan: Plan) -> str:
    return f"paper page {plan.page} {_words([drawing.outputs[-1] for drawing in plan.drawings])}"


def _results(plan: Plan, drawing: Drawing) -> list[Path]:
    return [job.result for run in drawing.runs for job in plan.jobs[run]]


def write_makefile(plan: Plan, path: Path) -> None:
    """Rules for the Makefile to include. It defines POPGEN and RUN_OPTIONS."""
    rules = []
    for job in [*(job for jobs in plan.jobs.values() for job in jobs), *plan.checks.values()]:
        rules.append(f"{job.result}:\n\t$(POPGEN) {job.arguments} $(RUN_OPTIONS)")
    for drawing in plan.drawings:
        # One call makes all the targets of a pattern rule; `&:` says the same, but only from make 4.3 on.
        together = " ".join(f"{path.with_suffix('')}%{path.suffix[1:]}" for path in drawing.outputs)
        rules.append(
            f"{together}: {drawing.file} {_words(_results(plan, drawing))}\n"
            f"\t$(POPGEN) paper draw {drawing.file}"
        )
        rules.append(f".PHONY: {drawing.name}\n{drawing.name}: {_words(drawing.outputs)}")
    if plan.page:
        # Which folders the page draws on depends on the data, so the list of them is a dependency too.
        shown = _words([output for drawing in plan.drawings for output in drawing.outputs])
        contents = WORK / "drawings" / plan.profile / "page"
        write_if_changed(contents, shown)
        rules.append(
            f"{plan.page}: {contents} {shown}\n\t$(POPGEN) {_page_arguments(plan)}\npaper: {plan.page}"
        )
    if plan.checks:
        pairs = " ".join(f"{run}={job.folder}" for run, job in plan.checks.items())
        results = _words([job.result for job in plan.checks.values()])
        rules.append(f"verify: {results}\n\t@$(POPGEN) paper verify {pairs}")
    write_if_changed(path, "\n\n".join(["# Written by `popgen paper plan`.", *rules]) + "\n")


def _sbatch(variable: str, name: str, seconds: float, options: str, body: list[str]) -> list[str]:
    """Defaults are directives, which the user's SBATCH_* variables and $SBATCH_OPTIONS override."""
    log = "%x-%A_%a" if "--array" in options else "%x-%j"
    command = f"sbatch --parsable --export=ALL --job-name={name} {options} $memory ${{SBATCH_OPTIONS-}}"
    return [
        f"{variable}=$({command} <<'JOB'",
        "#!/bin/sh",
        *(f"#SBATCH {option}" for option in _RESOURCES),
        f"#SBATCH --time={30 + math.ceil(_TIME_MARGIN * seconds / 60)}",
        f"#SBATCH --output={LOGS}/{log}.log",
        *body,
        "JOB",
        ")",
        f'{variable}=${{{variable}%%;*}}; submitted="$submitted ${variable}"; echo "Job ${variable}: {name}"',
    ]


def _tasks(jobs: list[Job]) -> list[str]:
    cases = [
        f"{index}) echo {job.folder}; exec $POPGEN {job.arguments} --threads $SLURM_CPUS_PER_TASK ;;"
        for index, job in enumerate(jobs, 1)
    ]
    return ["case $SLURM_ARRAY_TASK_ID in", *cases, "esac"]


def write_submission(plan: Plan, path: Path) -> None:
    """A script that submits an array for each run's unfinished jobs, then the drawings. It reads $POPGEN.

    A drawing starts when its arrays have ended, well or not: it then names every run that has no result, and
    fails without writing. Waiting for success would leave it pending, with no word of why.
    """
    lines = [
        "#!/usr/bin/env bash",
        "# Written by `popgen paper plan`.",
        "set -eu",
        "submitted=",
        *_MEMORY,
        """trap '[ $? = 0 ] || [ -z "$submitted" ] || scancel $submitted' EXIT""",
        f"mkdir -p {LOGS}",
    ]
    arrays = {run: f"runs{index}" for index, run in enumerate(plan.jobs) if plan.waiting(run)}
    for run, variable in arrays.items():
        jobs = plan.waiting(run)
        # Any task may be the one that prepares the data, or have to wait for it.
        seconds = max(job.seconds + job.preparation.seconds for job in jobs)
        lines += _sbatch(variable, run, seconds, f"--array=1-{len(jobs)}", _tasks(jobs))
    for index, drawing in enumerate(plan.drawings):
        after = "".join(f":${arrays[run]}" for run in drawing.runs if run in arrays)
        body = [f"exec $POPGEN paper draw {drawing.file}"]
        lines += _sbatch(f"drawing{index}", drawing.name, 0, after and f"--dependency=afterany{after}", body)
    if plan.page:
        after = "".join(f":$drawing{index}" for index in range(len(plan.drawings)))
        options = f"--dependency=afterok{after} --kill-on-invalid-dep=yes"
        lines += _sbatch("page", "paper", 0, options, [f"exec $POPGEN {_page_arguments(plan)}"])
    write_if_changed(path, "\n".join([*lines, f'echo "Logs: {LOGS}"', ""]))
