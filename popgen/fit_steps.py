"""The steps of a fit, in order: estimate, judge, and write the outputs."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import demes
import numpy as np

from .compute import choose_device, thread_count
from .fit_auto import auto
from .fit_events import events
from .fit_export import write_generator
from .fit_families import Spectrum
from .fit_history import DRAWS, SizeCurve, size_curve
from .fit_match import match
from .fit_problem import Problem
from .fit_report import FIGURE_FILES, RESULT_FORMAT, write_report
from .fit_scorecard import Prediction, Residuals, predict, write_scorecard
from .fit_setup import Setup, choosing_a_pair, joined_data, joined_notes, one_by_one, set_up
from .fit_spec import FitSpec
from .fit_summary import may_be_zero, summary_lines
from .fit_verdict import Verdict, discriminate
from .gan_anneal import anneal
from .gan_archive import save_network
from .gan_network import Architecture
from .gan_statistics import evaluate
from .gan_training import Training
from .gan_windows import TooFewWindows
from .genome_store import Genome
from .report import number
from .runs import Run, dispensable
from .sim_generator import Scenario
from .sim_models import Estimate, ImpossibleHistory, is_of_history
from .storage import plain, write_json

log = logging.getLogger(__name__)

OUTPUTS = (
    "report.html",
    "model.yaml",
    "statistics.json",
    "scorecard.h5",
    "generator.h5",
    "discriminator.keras",
    *FIGURE_FILES,
)
_NUISANCE = ("singleton_error", "doubleton_loss", "genotype_error", "hotspots", "gene_conversion")


@dataclass(frozen=True)
class Fitted:
    """What either method leaves."""

    problem: Problem
    estimates: dict[str, Estimate]
    scenario: Scenario
    #: With the blocks on which it can be scored; None if it failed.
    prediction: Prediction | None
    scorable: np.ndarray
    #: A trained discriminator's shape and weights.
    network: tuple[Architecture, np.ndarray] | None
    #: The method's own entries in the result.
    entries: dict[str, Any]
    notes: list[str]
    #: Of each population.
    curves: list[SizeCurve] = field(default_factory=list)


def _scenario(setup: Setup, estimates: dict[str, Estimate]) -> Scenario:
    return setup.generator.scenario(setup.space.fixed | {name: one.value for name, one in estimates.items()})


def _spectrum(problem: Problem, prediction: Prediction) -> list[dict[str, Any]]:
    """Each class's observed and fitted share of the SNPs. As in the verdict, `z` is fitted less observed."""
    features = problem.evidence.features
    classes = next(one.classes for one in problem.evidence.tiling.families if isinstance(one, Spectrum))
    z = Residuals.of(problem, prediction, np.ones(len(features.items), bool)).z
    columns = features.ratios(features.observed), features.ratios(prediction.mean), z
    return [
        {
            "class": one.name.removeprefix("share of SNPs with minor count "),
            "counts": classes[one.name],
            "observed": real,
            "fitted": fitted,
            "z": z,
        }
        for one, real, fitted, z in zip(features.items, *columns, strict=True)
        if one.family == "spectrum"
    ]


def _announce(problem: Problem, estimates: dict[str, Estimate]) -> None:
    """The history's estimates, while they are still to be judged and drawn."""
    found = [
        f"{name} {number(one.value)}"
        for name, one in problem.reported(estimates).items()
        if is_of_history(name)
    ]
    log.info("Estimated: %s", "; ".join(found))


def _by_matching(run: Run, spec: FitSpec, setup: Setup, training: Training) -> Fitted:
    generator, started = setup.generator, run.seconds
    matched = match(run, spec.match, training, setup.problem)
    seconds, scenario = run.seconds - started, _scenario(setup, matched.estimates)
    _announce(matched.problem, matched.estimates)
    verdict, network, prediction = matched.verdict, None, matched.posterior.prediction
    with dispensable("The discriminator", matched.notes), suppress(TooFewWindows):
        accuracy, trained = discriminate(
            training, spec.match.verdict_batches, generator, scenario, run.rng(3, 0)
        )
        verdict, network = replace(verdict, accuracy=accuracy), (trained.architecture, trained.weights)
    entries = {
        "correlation": {
            "names": list(matched.problem.space.free),
            "matrix": np.atleast_2d(np.corrcoef(matched.posterior.draws.T)),
        },
        "converged": matched.converged,
        "match": matched.account,
        "spectrum": _spectrum(matched.problem, prediction),
        "estimation_seconds": seconds,
        "verdict": verdict.written(),
        "accuracy": {"held_out": verdict.accuracy and verdict.accuracy.estimate},
    }

    def graphs(points: np.ndarray) -> Iterator[demes.Graph]:
        for point in points:
            with suppress(ImpossibleHistory):
                yield generator.model.graph(matched.problem.space.values(point))

    everywhere = np.ones(generator.layout.blocks, bool)
    draws, extremes = (list(graphs(points)) for points in (matched.posterior.draws[:DRAWS], matched.extremes))
    curves = [size_curve(scenario.graph, draws, name, extremes) for name in generator.model.samples]
    return Fitted(
        matched.problem,
        matched.estimates,
        scenario,
        prediction,
        everywhere,
        network,
        entries,
        matched.notes,
        curves,
    )


def _without_a_model(run: Run, spec: FitSpec, setup: Setup) -> Fitted:
    started, found = run.seconds, auto(setup.problem, run.rng(6), spec.match.effort)
    verdict = Verdict.of(found.problem, found.prediction, round(found.parameters), [], converged=True)
    entries = found.entries | {
        "converged": True,
        "effective_parameters": found.parameters,
        "spectrum": _spectrum(found.problem, found.prediction),
        "estimation_seconds": run.seconds - started,
        "verdict": replace(verdict, linkage="").written(),
        "accuracy": {"held_out": None},
    }
    everywhere = np.ones(setup.generator.layout.blocks, bool)
    return Fitted(
        found.problem,
        found.estimates,
        found.scenario,
        found.prediction,
        everywhere,
        None,
        entries,
        list(found.notes),
        found.curves,
    )


def _by_annealing(run: Run, spec: FitSpec, setup: Setup, training: Training) -> Fitted:
    generator, started = setup.generator, run.seconds
    estimates, architecture, weights, outcomes, selected, notes = anneal(
        run, spec.anneal, training, generator, setup.space
    )
    entries = {
        "accuracy": outcomes[selected]["accuracy"],
        "anneal": {"iterations": len(outcomes[selected]["trace"]), "selected": selected, "runs": outcomes},
        "estimation_seconds": run.seconds - started,
    }
    _announce(setup.problem, estimates)
    scenario, prediction = _scenario(setup, estimates), None
    with dispensable("The scorecard", notes):
        prediction = predict(generator, scenario, setup.problem.evidence, run.rng(4))
    held_out = generator.layout.held_out(spec.anneal.held_out)
    return Fitted(
        setup.problem, estimates, scenario, prediction, held_out, (architecture, weights), entries, notes
    )


def _status_notes(parameters: dict[str, dict[str, Any]]) -> list[str]:
    # That these are hard to pin down is no news.
    notes, parameters = (
        [],
        {
            name: entry
            for name, entry in parameters.items()
            if name not in _NUISANCE or entry["status"] == "at_bound"
        },
    )
    if loose := [name for name, entry in parameters.items() if entry["status"] == "unidentified"]:
        notes.append(
            f"Warning: The data does not identify {', '.join(loose)}: do not quote "
            f"{'them' if loose[1:] else 'it'}."
        )
    for name, entry in parameters.items():
        low, high = entry["range"]
        if entry["status"] == "one_sided" and not may_be_zero(entry):
            notes.append(
                f"Warning: The interval of {name} ends where its range does, {low:g} to {high:g}, so the "
                "data may allow values beyond. Widen it under `ranges`."
            )
        elif entry["status"] == "at_bound" and not may_be_zero(entry):
            cure = (
                "If parts of the genome were not sequenced, give `data.callable`"
                if name == "mut_spread"
                else "Widen it under `ranges`"
            )
            notes.append(
                f"Warning: {name} sits on a bound of its range, {low:g} to {high:g}, and the other estimates "
                f"depend on that bound. {cure}, or try another model."
            )
    return notes


def _sample_table(genome: Genome) -> dict[str, list]:
    table, depths = genome.sample_table, dict(zip(genome.samples, genome.depth, strict=False))
    return table | {"depth": [depths.get(name) for name in table["sample"]]} if table and depths else table


def _result(spec: FitSpec, setup: Setup, fitted: Fitted, device: str) -> dict[str, Any]:
    generator, problem = setup.generator, setup.problem
    # Without a sequence length, the oldest size is the unit.
    unit = fitted.scenario.graph.demes[0].epochs[0].start_size if problem.reference else None
    parameters = {name: one.written() for name, one in problem.reported(fitted.estimates, unit).items()}
    populations = generator.layout.genome.populations
    result = {
        "format": RESULT_FORMAT,
        "label": spec.label,
        "model": generator.model.name,
        "method": spec.method,
        "parameters": parameters,
        "history": {
            name: curve.written(unit) for name, curve in zip(populations, fitted.curves, strict=False)
        },
        **events(fitted.scenario.graph, dict(zip(generator.model.samples, populations, strict=True)), unit),
        "ancestral_size": unit,
        "generation_time": spec.generation_time,
        **fitted.entries,
        "fixed": {
            name: value
            for name, value in setup.space.fixed.items()
            if name not in fitted.estimates and not (generator.genetic_map and name == "reco")
        },
        "truth": setup.truth,
        "data": setup.data,
        "samples": _sample_table(generator.layout.genome),
        "observation": [
            text for step in generator.layout.steps if (text := step.describe(fitted.scenario.values))
        ],
        "engine": generator.engine,
        "device": device,
        "notes": fitted.notes + _status_notes(parameters) + setup.notes,
    }
    for row in fitted.entries.get("scenarios", ()):
        if unit and row["T_split"]:
            row["T_split"] /= 2 * unit
    return plain(result | {"summary": summary_lines(result)})


def _each_alone(run: Run, parts: dict[str, FitSpec]) -> dict[str, Any]:
    """The curves of several populations. They have no joint history, and so no model to export."""
    setups, results = {name: set_up(part, run.cache) for name, part in parts.items()}, {}
    for name, part in parts.items():
        log.info("Fitting the size of %s", name)
        results[name] = _result(part, setups[name], _without_a_model(run, part, setups[name]), "cpu")
    first = next(iter(results.values()))
    notes = {
        name: one["notes"] + [f"Warning: {one['verdict']['text']}"] * (one["verdict"]["status"] == "rejected")
        for name, one in results.items()
    }
    shared = (
        "format",
        "label",
        "model",
        "method",
        "ancestral_size",
        "generation_time",
        "truth",
        "engine",
        "device",
    )
    result: dict[str, Any] = {key: first[key] for key in shared} | {
        "parameters": {
            f"{key}_{name}": entry
            for name, one in results.items()
            for key, entry in one["parameters"].items()
        },
        "history": {name: one["history"][name] for name, one in results.items()},
        "auto": {"individuals_in_runs": sum(one["auto"]["individuals_in_runs"] for one in results.values())},
        "by_population": {
            name: {key: one[key] for key in ("verdict", "spectrum", "auto")} for name, one in results.items()
        },
        "fixed": next(iter(parts.values())).fixed,
        "data": joined_data(list(setups.values())),
        "observation": list(dict.fromkeys(text for one in results.values() for text in one["observation"])),
        "notes": joined_notes(notes),
    }
    result["summary"] = [*summary_lines(result), choosing_a_pair(parts)]
    with dispensable("The report", result["notes"]), run.output("report.html") as path:
        shown = {"provenance": run.provenance(), "notes": [choosing_a_pair(parts), *result["notes"]]}
        write_report(path, result | shown, None, None)
    return result


def carry_out(run: Run, spec: FitSpec) -> dict[str, Any]:
    """Returns the result, less what `Run.finish` adds."""
    if parts := one_by_one(spec):
        return _each_alone(run, parts)
    setup, device = set_up(spec, run.cache), "cpu" if spec.model == "auto" else choose_device(spec.device)
    generator, layout = setup.generator, setup.generator.layout
    where = f"threads: {thread_count()}" + ("; networks on the GPU" if device == "gpu" else "")
    log.info(f"{layout.snps:,} SNPs of {layout.haplotypes} haplotypes; {where}")
    if spec.model == "auto":
        fitted = _without_a_model(run, spec, setup)
    else:
        training = Training(spec.network, device, spec.S, spec.evaluation_windows)
        fitted = (_by_matching if spec.method == "match" else _by_annealing)(run, spec, setup, training)
    result = _result(spec, setup, fitted, device)

    if spec.model == "auto":
        log.info("Estimated: %s", result["summary"][0])
    log.info("Writing the report")
    scenario, statistics, notes = fitted.scenario, None, result["notes"]
    with run.output("model.yaml") as path:
        demes.dump(scenario.graph, path)
    with run.output("generator.h5") as path:
        write_generator(path, generator, scenario)
    if fitted.prediction:
        with run.output("scorecard.h5") as path:
            write_scorecard(path, fitted.problem, fitted.prediction, fitted.scorable)
    with dispensable("The table of statistics", notes), suppress(TooFewWindows):
        statistics = plain(evaluate(generator, scenario, spec.S, spec.evaluation_windows, run.rng(5)))
        write_json(run.staged("statistics.json"), statistics)
    if fitted.network:
        with dispensable("The discriminator's file", notes), run.output("discriminator.keras") as path:
            save_network(*fitted.network, path)
    with dispensable("The report", notes), run.output("report.html") as path:
        write_report(path, result | {"provenance": run.provenance()}, statistics, scenario.graph)
    return result
