"""`popgen check` of a fit: what the data holds, and the run time from a short trial of the generator."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .compute import choose_device, thread_count
from .errors import some
from .fit_design import Effort
from .fit_problem import Problem
from .fit_scenarios import SCENARIOS
from .fit_setup import choosing_a_pair, joined_data, joined_notes, one_by_one, set_up
from .fit_spec import FitSpec
from .gan_statistics import simulated_tiles
from .gan_windows import TooFewWindows, WindowSource, region_bases
from .sim_generator import Generator, Scenario
from .sim_models import Space
from .storage import plain

_TRIAL_SECONDS = 0.05
#: Seconds on the machine where sorting a million numbers, the measure of another's speed, takes _SORT:
#: start-up and the report; a design point's history and regression; the network on one SNP, scored and in
#: training.
_SORT, _FIXED, _POINT, _SCORED, _TRAINED = 0.08, 5.0, 2e-3, 0.7e-6, 1.5e-6
#: The annealer's usual number of pre-training sets.
_PRETRAINING_SETS = 3
#: Rough seconds of `auto`, by the number of populations: for its search, and for each SNP.
_AUTO = {1: (6.0, 5e-5), 2: (50.0, 1e-4)}
#: The exact spectrum adds this for each pair of haplotypes, which counts only from about a thousand.
_EXACT = 2e-6


def _slowness() -> float:
    numbers, started = np.random.default_rng(0).random(10**6), time.thread_time()
    numbers.sort(kind="stable")
    return (time.thread_time() - started) / _SORT


def _seconds_each(work: Callable[[int], object]) -> float:
    """The CPU time for one item, from batches that double until they take long enough to measure."""
    work(1)
    for count in (2**power for power in range(1, 10)):
        started = time.thread_time()
        work(count)
        if (spent := time.thread_time() - started) > _TRIAL_SECONDS:
            break
    return spent / count


def _at_real_density(generator: Generator, space: Space, rng: np.random.Generator) -> Scenario:
    """The default history, resized until it has the data's SNPs, which the cost of a simulation follows."""
    scenario = generator.scenario(generator.model.defaults() | space.fixed)
    for _ in range(3):
        density = generator.snp_densities(scenario, 20, rng).mean() * generator.layout.spacing
        scenario = generator.resized(scenario, 1 / np.clip(density, 0.01, 100))
    return scenario


def expected_seconds(spec: FitSpec, problem: Problem) -> float:
    """On the threads in use, once the compiled code is cached."""
    generator, space, evidence = problem.generator, problem.space, problem.evidence
    rng, layout, tiling = np.random.default_rng(0), generator.layout, evidence.tiling
    scenario, slowness = _at_real_density(generator, space, rng), _slowness()

    def simulate(places: np.ndarray) -> None:
        tiling.sums(generator.regions(scenario, places, rng), places)

    tile, window, work = _seconds_each(lambda count: simulate(tiling.draw(count, rng))), 0.0, 0.0
    verdict_batches = 0.0
    with suppress(TooFewWindows):
        source = WindowSource(generator, spec.S, np.ones(layout.blocks, bool))
        window = _seconds_each(lambda count: source.simulated_here(scenario, count, rng))
        verdict_batches = source.enough(spec.match.verdict_batches * spec.network.batch) / spec.network.batch
        length = region_bases(layout, spec.S)
        work = (
            tile
            * length
            / tiling.length
            * simulated_tiles(len(layout.tiles(length)), spec.evaluation_windows)
        )
    scored, serial = window + slowness * _SCORED * spec.S, slowness * _FIXED
    batch = spec.network.batch * (window + 2 * slowness * _TRAINED * spec.S)
    work += 3 * spec.evaluation_windows * scored
    if spec.method == "match":
        effort = Effort.of(space, evidence, spec.match.effort)
        work += 2 * effort.expected_tiles * tile + verdict_batches * batch
        serial += slowness * _POINT * effort.points * 8
    else:
        plan = spec.anneal
        iteration = len(space.free) * plan.proposals * spec.network.batch * scored + plan.batches * batch
        pretraining = min(_PRETRAINING_SETS, plan.pretrain_sets) * plan.pretrain_batches * batch
        work += plan.runs * (plan.iterations_for(len(generator.samples)) * iteration + pretraining)
    return serial + work / thread_count()


def _shown(data: dict[str, Any]) -> dict[str, Any]:
    return plain({key: value for key, value in data.items() if key not in ("digest", "simulated")})


def _survey_auto(spec: FitSpec, cache: Path) -> dict[str, Any]:
    parts = one_by_one(spec)
    setups = [set_up(part, cache) for part in parts.values() or [spec]]
    names = [name for setup in setups for name in setup.data["populations"]]
    plan = (
        f"a size curve for {some(names)}" if names != ["all"] else "a size curve for all the samples together"
    )
    if len(names) == 2:
        plan = f"the sizes of {' and '.join(names)}, under each of the scenarios {', '.join(SCENARIOS)}"
    seconds = 0.0
    for setup in setups:
        layout = setup.generator.layout
        search, per_snp = _AUTO[len(layout.genome.populations)]
        search += _EXACT * layout.haplotypes**2
        snps = 0 if layout.genome.spectrum else layout.snps
        seconds += _FIXED + search * (1 + spec.match.effort) / 2 + per_snp * snps / thread_count()
    return {
        "data": _shown(joined_data(setups) if parts else setups[0].data),
        "summary": [f"With no model, the fit infers {plan}."],
        "notes": [
            choosing_a_pair(parts),
            *joined_notes(dict(zip(parts, (s.notes for s in setups), strict=True))),
        ]
        if parts
        else setups[0].notes,
        "expected_seconds": seconds * _slowness(),
    }


def survey(spec: FitSpec, cache: Path) -> dict[str, Any]:
    """See `popgen.check`."""
    if spec.model == "auto":
        return _survey_auto(spec, cache)
    problem, _, notes, data = set_up(spec, cache)
    generator, space = problem.generator, problem.space
    if spec.device == "gpu":
        choose_device(spec.device)
    if spec.method == "anneal":
        held_out = generator.layout.held_out(spec.anneal.held_out)
        for blocks in (held_out, ~held_out):
            WindowSource(generator, spec.S, blocks)
    return {
        "data": _shown(data),
        "summary": [f"Model {generator.model.name}, by {spec.method}, infers {', '.join(space.free)}."],
        "notes": notes,
        "expected_seconds": expected_seconds(spec, problem),
    }
