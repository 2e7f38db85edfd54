"""`model: auto`: a size curve for one population, or a scenario with changing sizes for two."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .fit_curve import SIZES, CurveModel
from .fit_expected import ExpectedSpectrum, jacobian
from .fit_history import DRAWS, SizeCurve, graph_of, size_curve
from .fit_pairs import HomozygousRuns
from .fit_problem import Problem, lacks_linkage
from .fit_scenarios import (
    FLOW,
    RULED_OUT,
    SCENARIOS,
    SINGLETONS,
    SPLIT,
    SWITCH,
    ScenarioFit,
    ScenarioModel,
    dispersion,
    rank,
    search,
)
from .fit_scorecard import Prediction
from .sim_generator import Scenario
from .sim_history import tabulate
from .sim_models import Estimate, Parameter, inbreeding_names
from .sim_spectrum import Epochs, pair_sizes

log = logging.getLogger(__name__)

#: The first calibration only has to find the neighbourhood, at this share of the effort.
_ROUGH = 0.15
#: A joint spectrum has many sparse classes, and its last calibration takes this many times the effort.
_JOINT_EFFORT = 2
#: Above this F, runs of homozygosity show the mating system and not the size.
_INBRED = 0.03
#: Runs of homozygosity are left out if they raise the spectrum's chi-square by more than this, the 99% point
#: for the five or so parameters that it determines, unless haplotypes are few.
_CONFLICT = 15
#: With so few haplotypes in a population the joint spectrum says little, and its runs of homozygosity join
#: in. They are read as if it stood alone, so each epoch's log size is granted this error.
_FEW_HAPLOTYPES, _ALONE = 12, 0.1
#: An estimate whose interval spans more than this factor is not to be quoted.
_UNIDENTIFIED = 50
#: A best value and the ends of its 95% interval, in standard deviations.
_Z = np.array([0, -1.96, 1.96])


@dataclass(frozen=True)
class Found:
    #: Without linkage, for the verdict and for `compare`.
    problem: Problem
    estimates: dict[str, Estimate]
    scenario: Scenario
    curves: list[SizeCurve]
    prediction: Prediction
    #: How many parameters the spectrum determines.
    parameters: float
    entries: dict[str, Any]
    notes: Sequence[str] = ()


def _scenario(problem: Problem, epochs: Epochs, values: dict[str, float]) -> Scenario:
    graph = graph_of(epochs, problem.generator.model.samples)
    return Scenario(values, graph, tabulate(graph, problem.generator.samples))


def _calibrated(
    problem: Problem, epochs: Epochs, before: ExpectedSpectrum | None, rng: np.random.Generator, effort: float
) -> ExpectedSpectrum:
    """The expected spectrum, corrected by simulations of a history that fits better than the one `before`."""
    # Recombination changes only the noise of the spectrum, which the real blocks measure.
    rates = dict.fromkeys(("mut", "reco"), problem.mut)
    values = problem.generator.model.defaults() | problem.space.fixed | rates
    values |= before.inbreeding() if before else {}
    return ExpectedSpectrum.of(problem, _scenario(problem, epochs, values), epochs, rng, effort)


def _runs(problem: Problem, population: int, values: dict[str, float]) -> HomozygousRuns | None:
    """None where the spacing of heterozygous sites does not show the history."""
    layout = problem.generator.layout
    genome, sizes = layout.genome, list(layout.genome.populations.values())
    filtered = genome.min_count > 1 or genome.min_frequency * layout.haplotypes > 1
    if (
        lacks_linkage(genome)
        or layout.has_loci
        or filtered
        or values[inbreeding_names(len(sizes))[population]] > _INBRED
    ):
        return None
    first = sum(sizes[:population])
    runs = HomozygousRuns.of(layout, range(-(-first // 2), (first + sizes[population]) // 2))
    return runs if runs.individuals else None


def _from_log(
    unit: str, value: float, deviation: float, convert: Callable[[np.ndarray], np.ndarray] = np.exp
) -> Estimate:
    best, low, high = convert(value + _Z * deviation).tolist()
    return Estimate(
        Parameter(range=(0, 1e12), unit=unit),
        best,
        "estimated" if np.ptp(_Z) * deviation < math.log(_UNIDENTIFIED) else "unidentified",
        (low, high),
    )


def _nuisances(spectrum: ExpectedSpectrum, log_factor: np.ndarray) -> dict[str, Estimate]:
    """`log_factor` is that on singletons, with the ends of its interval."""
    problem, estimates = spectrum.problem, {}
    if parameter := problem.space.free.get("singleton_error"):
        best, low, high = (np.sign(log_factor) * -np.expm1(-abs(log_factor))).tolist()
        estimates["singleton_error"] = Estimate(parameter, best, "estimated", (low, high))
    errors, items = np.sqrt(np.diag(problem.evidence.covariance)), problem.evidence.features.items
    error = max(
        (error for error, one in zip(errors, items, strict=True) if one.family == "heterozygosity"), default=0
    )
    for name, value in spectrum.inbreeding().items():
        interval = np.clip(value + _Z[1:] * error * (1 - value), 0, 1).tolist()
        estimates[name] = Estimate(problem.space.free[name], value, "estimated", (interval[0], interval[1]))
    return estimates


def _one_population(problem: Problem, rng: np.random.Generator, effort: float) -> Found:
    generator = problem.generator
    model = CurveModel.around(
        problem.size, problem.mut * generator.snp_share, allows_errors="singleton_error" in problem.space.free
    )
    spectrum, point, notes = None, model.start, []
    for share in (_ROUGH, _ROUGH, 1):
        spectrum = _calibrated(problem, model.epochs(point), spectrum, rng, share * effort)
        point = (curve := model.fit(spectrum, None, point)).point
    assert spectrum
    if runs := _runs(problem, 0, spectrum.values):
        log.info("Reading the spacing of heterozygous sites (pairs of haplotypes: %d)", runs.individuals)
        # One individual's spectrum is its heterozygosity, which the runs have too.
        joint = model.fit(spectrum if generator.layout.haplotypes > 3 else None, runs, point)
        conflict = sum(model.residuals(spectrum, joint.point) ** 2 - model.residuals(spectrum, point) ** 2)
        if conflict > _CONFLICT and generator.layout.haplotypes > _FEW_HAPLOTYPES:
            runs = None
            notes.append(
                "The spacing of heterozygous sites disagrees with the spectrum, as gene conversion or "
                "errors in calls can make it. The curve rests on the spectrum alone."
            )
        else:
            curve = joint

    point = (band := model.band(curve, spectrum, rng))[0]
    # Each epoch's size stands at its middle in log time.
    edges = np.append(model.starts[1:], model.starts[-1] ** 2 / model.starts[-2])
    times = edges * math.sqrt(edges[0] / edges[1])
    estimates = _nuisances(spectrum, band[:, -1])
    values = spectrum.values | {name: one.value for name, one in estimates.items()}
    values |= {"reco": model.pairs(point).reco} if runs else {}
    _, slopes = jacobian(lambda x: model.residuals(spectrum, x), point)
    inverse = np.linalg.inv(curve.curvature)
    prediction = spectrum.prediction(spectrum.sums(model.epochs(point), math.exp(point[-1])), slopes, inverse)
    return Found(
        problem,
        estimates,
        _scenario(problem, model.epochs(point), values),
        [SizeCurve(times, *np.exp(band[:, SIZES]))],
        prediction,
        float(np.trace(slopes @ inverse @ slopes.T)),
        {"auto": {"epochs": len(times), "individuals_in_runs": runs.individuals if runs else 0}},
        notes,
    )


def _from_runs(
    problem: Problem, population: int, values: dict[str, float]
) -> Callable[[Epochs], np.ndarray] | None:
    """Residuals of a history against the curve that one population's runs of homozygosity give."""
    generator = problem.generator
    if list(generator.samples.values())[population] > _FEW_HAPLOTYPES or not (
        runs := _runs(problem, population, values)
    ):
        return None
    model = CurveModel.around(problem.size, problem.mut * generator.snp_share, allows_errors=False)
    curve = model.fit(None, runs, model.start)
    weights, directions = np.linalg.eigh(curve.data.information[SIZES, SIZES])
    whiten = directions * np.sqrt(weights.clip(0) / (1 + weights.clip(0) * _ALONE**2))
    return lambda epochs: (pair_sizes(epochs, population, model.starts) - curve.point[SIZES]) @ whiten


def _split_estimates(
    fits: dict[str, ScenarioFit], kept: list[str], chosen: str, widening: float
) -> dict[str, Estimate]:
    def estimate(name: str, index: int, unit: str, convert: Callable = np.exp) -> Estimate:
        return _from_log(
            unit, fits[name].point[index], math.sqrt(fits[name].covariance[index, index] * widening), convert
        )

    if chosen == SCENARIOS[0]:
        return {}
    model, point = fits[chosen].model, fits[chosen].point
    splits = {name: estimate(name, SPLIT, "generations") for name in kept}
    ends = [end for one in splits.values() for end in one.interval or ()]
    estimates = {"T_split": replace(splits[chosen], interval=(min(ends), max(ends)))}
    if max(ends) > _UNIDENTIFIED * min(ends):
        estimates["T_split"] = replace(estimates["T_split"], status="unidentified")
    if chosen in SCENARIOS[3:]:
        name = "T_contact" if chosen == "secondary-contact" else "T_isolation"
        estimates[name] = estimate(
            chosen, SWITCH, "generations", lambda x: math.exp(point[SPLIT]) / (1 + np.exp(-x))
        )
    for name, index in (("m_2_to_1", FLOW.start), ("m_1_to_2", FLOW.start + 1)) if model.has_flow else ():
        estimates[name] = estimate(chosen, index, "per generation", lambda x: np.exp(x) / (2 * model.size))
    return estimates


def _two_populations(problem: Problem, rng: np.random.Generator, effort: float) -> Found:
    names, allows_errors = problem.generator.model.samples, "singleton_error" in problem.space.free
    steady = ScenarioModel("migration", problem.size, allows_errors)
    spectrum = _calibrated(problem, steady.epochs(steady.start), None, rng, _ROUGH * effort)
    rough = steady.fit(spectrum.residuals, steady.start)
    spectrum = _calibrated(problem, steady.epochs(rough.point), spectrum, rng, _ROUGH * effort)
    curves = [one for p in range(2) if (one := _from_runs(problem, p, spectrum.values))]

    def residuals(epochs: Epochs, factor: float) -> np.ndarray:
        return np.concatenate([spectrum.residuals(epochs, factor), *(curve(epochs) for curve in curves)])

    log.info("Fitting %d scenarios", len(SCENARIOS))
    fits = search(residuals, problem.size, {}, allows_errors=allows_errors)
    best = min(fits.values(), key=lambda fit: fit.deviance)
    spectrum = _calibrated(problem, best.model.epochs(best.point), spectrum, rng, _JOINT_EFFORT * effort)
    fits = search(residuals, problem.size, fits, allows_errors=allows_errors)
    excess, chosen = rank(fits)
    kept, fit = [name for name in SCENARIOS if excess[name] < RULED_OUT], fits[chosen]
    model, widening = fit.model, dispersion(fit)

    estimates = _split_estimates(fits, kept, chosen, widening)
    nuisances = _nuisances(
        spectrum, fit.point[SINGLETONS] + _Z * math.sqrt(fit.covariance[SINGLETONS, SINGLETONS])
    )
    scenario = _scenario(
        problem,
        model.epochs(fit.point),
        spectrum.values | {name: one.value for name, one in nuisances.items()},
    )
    points = rng.multivariate_normal(fit.point, fit.covariance * widening, DRAWS)
    draws = [graph_of(model.epochs(point), names) for point in points]
    sums = spectrum.sums(model.epochs(fit.point), math.exp(fit.point[SINGLETONS]))
    ranking = [
        {
            "name": name,
            "excess": excess[name],
            "kept": name in kept,
            "T_split": math.exp(fits[name].point[SPLIT]) if name != SCENARIOS[0] else None,
        }
        for name in sorted(SCENARIOS, key=excess.__getitem__)
    ]
    return Found(
        problem,
        estimates | nuisances,
        scenario,
        [size_curve(scenario.graph, draws, name) for name in names],
        spectrum.prediction(sums, fit.slopes[: spectrum.used.sum()], fit.covariance),
        fit.parameters,
        {
            "scenario": chosen,
            "scenarios": ranking,
            "auto": {"populations_in_runs": len(curves), "dispersion": widening},
        },
    )


def auto(problem: Problem, rng: np.random.Generator, effort: float) -> Found:
    problem = replace(problem, linkage="none", has_fallback=False, families=("spectrum",))
    return (_one_population if len(problem.generator.samples) == 1 else _two_populations)(
        problem, rng, effort
    )
