"""The steps of a fit, in order."""

import logging
from pathlib import Path
from typing import Any

import demes
import numpy as np

from .compute import choose_device, thread_count
from .errors import PopgenError
from .fit_export import write_generator
from .fit_features import Evidence, Tiling
from .fit_match import match
from .fit_report import RESULT_FORMAT, may_be_zero, summary_lines, write_report
from .fit_scorecard import predict, telling_features, write_scorecard
from .fit_setup import Setup, expected_seconds, set_up
from .fit_spec import FitSpec
from .fit_verdict import PERTURBATION, discriminate, resized, verdict
from .gan_anneal import anneal
from .gan_network import Architecture
from .gan_statistics import evaluate
from .gan_windows import WindowSource
from .runs import Run, dispensable
from .sim_generator import Generator, Scenario
from .storage import plain, write_json

log = logging.getLogger(__name__)

OUTPUTS = (
    "report.html",
    "model.yaml",
    "statistics.json",
    "scorecard.h5",
    "generator.h5",
    "discriminator.keras",
)
_MIN_TILES = 5


def _tiling(generator: Generator) -> Tiling:
    tiling = Tiling.of(generator.layout)
    if len(tiling.tiles) < _MIN_TILES:
        raise PopgenError(f"too few SNPs: only {len(tiling.tiles)} stretches of the data are half callable")
    return tiling


def _data_summary(setup: Setup) -> dict[str, Any]:
    genome = setup.generator.layout.genome
    return genome.summary | {
        "populations": genome.populations,
        "digest": genome.digest,
        "simulated": bool(setup.truth),
    }


def _judge(
    run: Run, spec: FitSpec, generator: Generator, scenario: Scenario, device: str
) -> tuple[dict[str, float], dict[str, float], tuple[Architecture, np.ndarray]]:
    log.info("Training a fresh discriminator on the fit, and another on a known error")
    fitted, network = discriminate(spec, generator, scenario, device, run.rng(3, 0))
    power, _ = discriminate(
        spec, generator, resized(generator, scenario, PERTURBATION), device, run.rng(3, 1)
    )
    return fitted, power, (network.architecture, network.weights)


def _status_notes(parameters: dict[str, dict[str, Any]], setup: Setup) -> list[str]:
    notes = []
    if loose := [name for name, entry in parameters.items() if entry["status"] == "unidentified"]:
        notes.append(f"The data does not identify {', '.join(loose)}: much of the range fits about as well.")
    if "reco" in parameters and "reco_spread" not in parameters and not setup.truth:
        notes.append(
            "`reco` is the even rate that best explains the linkage. Where recombination has hotspots, it "
            "lies well below a genetic map's mean; give a map, or infer `reco_spread` too."
        )
    for name, entry in parameters.items():
        low, high = setup.space.free[name].range
        if entry["status"] == "one_sided" and not may_be_zero(entry):
            notes.append(
                f"The interval of {name} ends where its range does, {low:g} to {high:g}, so the data may "
                f"allow values beyond. Widen it under `ranges`."
            )
        elif entry["status"] == "at_bound" and not may_be_zero(entry):
            cure = (
                "If parts of the genome were not sequenced, give `data.callable`"
                if name == "mut_spread"
                else "Widen it under `ranges`"
            )
            notes.append(
                f"{name} sits on a bound of its range, {low:g} to {high:g}, and the other estimates depend "
                f"on that bound. {cure}, or try another model."
            )
    return notes


def carry_out(run: Run, spec: FitSpec) -> dict[str, Any]:
    """Fit, judge and report. Returns the result, less what `Run.finish` adds."""
    setup = set_up(spec, run.cache)
    generator, space, layout = setup.generator, setup.space, setup.generator.layout
    device = choose_device(spec.device)
    log.info(
        "%s SNPs of %d haplotypes; networks on the %s; %d threads",
        f"{layout.snps:,}",
        layout.haplotypes,
        device.upper(),
        thread_count(),
    )
    started = run.seconds
    tiling = _tiling(generator)
    real = tiling.real_sums()
    evidence = Evidence(tiling, tiling.candidates, real)

    network: tuple[Architecture, np.ndarray] | None = None
    if spec.method == "match":
        result, prediction = match(run, spec, generator, space, tiling, real, device)
    else:
        result, network = anneal(run, spec, generator, space, device)
    result["estimation_seconds"] = run.seconds - started
    scenario = generator.scenario(
        {name: entry["estimate"] for name, entry in result["parameters"].items()} | space.fixed
    )
    failures: list[str] = []
    if spec.method == "match":
        fitted = power = None
        with dispensable("The discriminator's verdict", failures):
            fitted, power, network = _judge(run, spec, generator, scenario, device)
        result["verdict"] = verdict(fitted, power, telling_features(evidence, prediction))
        result["accuracy"] = {"held_out": fitted and fitted["estimate"]}

    for name, entry in result["parameters"].items():
        entry |= {"unit": space.free[name].unit, "range": space.free[name].range}
    result = {
        "format": RESULT_FORMAT,
        "label": spec.label,
        "model": generator.model.name,
        "method": spec.method,
        **result,
        "fixed": {
            name: value
            for name, value in space.fixed.items()
            if not (generator.genetic_map and name == "reco")
        },
        "truth": setup.truth,
        "data": _data_summary(setup),
        "engine": generator.engine,
        "device": device,
        "notes": result["notes"] + _status_notes(result["parameters"], setup) + setup.notes + failures,
    }
    result = plain(result | {"summary": summary_lines(result)})

    log.info("Writing the report")
    statistics, notes = None, result["notes"]
    with run.output("model.yaml") as path:
        demes.dump(scenario.graph, path)
    with run.output("generator.h5") as path:
        write_generator(path, generator, scenario)
    with dispensable("The scorecard", notes), run.output("scorecard.h5") as path:
        scorable = np.ones(layout.blocks, bool)
        if spec.method == "anneal":
            prediction = predict(generator, scenario, tiling, evidence.features, run.rng(4))
            scorable = layout.held_out(spec.anneal.held_out)
        write_scorecard(path, evidence, prediction, scorable)
    if network:
        with dispensable("The table of statistics", notes):
            statistics = plain(evaluate(generator, scenario, spec.S, spec.evaluation_windows, run.rng(5)))
            write_json(run.staged("statistics.json"), statistics)
        with dispensable("The discriminator's file", notes), run.output("discriminator.keras") as path:
            from .gan_keras import save_network

            save_network(*network, path)
    with dispensable("The report", notes), run.output("report.html") as path:
        write_report(path, result | {"provenance": run.provenance()}, statistics, scenario.graph)
    return result


def survey(spec: FitSpec, cache: Path) -> dict[str, Any]:
    """What `popgen check` reports."""
    setup = set_up(spec, cache)
    generator, space = setup.generator, setup.space
    if spec.device == "gpu":
        choose_device(spec.device)
    tiling = _tiling(generator)
    if spec.method == "anneal":
        held_out = generator.layout.held_out(spec.anneal.held_out)
        for blocks in (held_out, ~held_out):
            WindowSource(generator, spec.S, blocks)

    data = {key: value for key, value in _data_summary(setup).items() if key not in ("digest", "simulated")}
    plan_lines = [f"Model {generator.model.name}, by {spec.method}, infers {', '.join(space.free)}."]
    return {
        "data": plain(data),
        "summary": plan_lines,
        "notes": setup.notes,
        "expected_seconds": expected_seconds(spec, generator, space, tiling),
    }
