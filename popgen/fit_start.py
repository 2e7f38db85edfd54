"""Where matching begins: around the histories whose exact spectra fit best, from many cheap starts.

A polynomial over all the ranges cannot tell one optimum from another, and may lead the search to a poor one.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import qmc

from .fit_design import Simulator
from .fit_expected import ExpectedSpectrum, Quadratic, minimise
from .fit_families import BASES
from .fit_problem import Problem
from .fit_theory import ExactFeatures
from .sim_models import ImpossibleHistory, is_of_history
from .sim_spectrum import epochs_of

#: Parameters beside the history's that the exact spectrum answers to, and the value at which it is
#: calibrated.
_SINGLETONS = {"singleton_error": 0.0, "singleton_loss": 0.0}
#: For each parameter: points that are scored, and the best of them that are climbed from.
_SCORED, _STARTS = 32, 2
#: So many optima are climbed again once the spectrum is calibrated at the best.
_KEPT = 4
#: Of a calibration, as a share of the simulations behind a final answer.
_EFFORT = 0.1
#: The optimiser's steps are made for log scales; a range spans about this much of one.
_SPAN = 7.0
_STEP = 1e-4
#: The design allows for the noise of its own points, and for this many times the misfit.
_MISFIT_MARGIN = 2
#: Of so many draws, one enters the design.
_CANDIDATES = 3


class _NoExactSpectrum(Exception):
    """The history has ghost demes, ancient samples or more than two populations."""


@dataclass(frozen=True)
class _Surface:
    """The misfit of the exact spectrum over the unit cube. Only the `seen` parameters move it."""

    expected: ExpectedSpectrum
    seen: np.ndarray

    @classmethod
    def at(
        cls, problem: Problem, point: np.ndarray, known: dict[str, float], rng: np.random.Generator
    ) -> Self:
        """Calibrated at this point, with the `known` values of parameters that it does not see."""
        free, values = problem.space.free, problem.space.values(point)
        seen = [is_of_history(name) or name in ("mut", *_SINGLETONS) for name in free]
        for name, sees in zip(free, seen, strict=True):
            values[name] = _SINGLETONS.get(name, values[name]) if sees else free[name].usual
        scenario = problem.generator.scenario(values | known)
        if not (epochs := epochs_of(scenario.history)):
            raise _NoExactSpectrum
        return cls(ExpectedSpectrum.of(problem, scenario, epochs, rng, _EFFORT), np.array(seen))

    def uncalibrated(self) -> Self:
        """With one correction for all classes, and the noise of independent SNPs. A history far from the
        truth may leave classes empty, and so say nothing of their own."""
        expected, problem = self.expected, self.expected.problem
        features, classes = problem.evidence.features, np.diff(expected.to_columns.indptr) > 0
        typical = np.median(expected.correction[classes & (expected.correction > 0)])
        shares = np.where(features.family("spectrum"), features.ratios(features.observed), 1)[expected.used]
        whiten = np.diag(np.sqrt(shares * problem.generator.layout.snps))
        correction = np.where(classes, typical, expected.correction)
        return replace(self, expected=replace(expected, correction=correction, whiten=whiten))

    def features(self, point: np.ndarray) -> np.ndarray:
        """0 for those that it does not give; not finite where there is no history."""
        expected, problem = self.expected, self.expected.problem
        values = problem.space.values(point)
        try:
            epochs = epochs_of(problem.generator.scenario(values).history)
        except ImpossibleHistory:
            epochs = None
        if not epochs:
            return np.full(len(expected.used), np.nan)
        sums = expected.sums(epochs, _singleton_factor(values) / _singleton_factor(expected.values))
        sums[problem.evidence.tiling.columns.index(BASES)] *= expected.values["mut"] / values["mut"]
        with np.errstate(all="ignore"):
            return np.where(expected.used, problem.evidence.features.of(sums), 0)

    def residuals(self, point: np.ndarray) -> np.ndarray:
        expected = self.expected
        return (self.features(point) - expected.problem.evidence.features.observed)[
            expected.used
        ] @ expected.whiten

    def value(self, point: np.ndarray) -> float:
        """Half of chi-square."""
        return float(np.nan_to_num((self.residuals(point) ** 2).sum() / 2, nan=math.inf, posinf=math.inf))

    def quadratic(self, point: np.ndarray) -> Quadratic:
        here = self.residuals(point)
        slopes = np.zeros((len(here), len(point)))
        for i in np.flatnonzero(self.seen):
            step = _STEP if point[i] < 0.5 else -_STEP
            slopes[:, i] = (self.residuals(point + step * (np.arange(len(point)) == i)) - here) / step
        return Quadratic.of_squares(here, np.nan_to_num(slopes, posinf=0, neginf=0))

    def optima(self, starts: list[np.ndarray], noise: float) -> list[np.ndarray]:
        """The best first. Gains that are small beside `noise` times the data's variance are not pursued."""

        def objective(scaled: np.ndarray) -> Quadratic:
            value, gradient, information = self.quadratic(scaled / _SPAN)
            return Quadratic(value / noise, gradient / (noise * _SPAN), information / (noise * _SPAN**2))

        bounds = np.outer([0, _SPAN], np.ones(len(self.seen)))
        found = [
            minimise(objective, start * _SPAN, bounds, lambda scaled: self.value(scaled / _SPAN) / noise)
            for start in starts
        ]
        return [scaled / _SPAN for scaled, _ in sorted(found, key=lambda pair: pair[1].value)]

    def draws(self, optimum: np.ndarray, noise: float, count: int, rng: np.random.Generator) -> np.ndarray:
        """Normal about `optimum` and reflected into the cube; flat where the spectrum says nothing."""
        precision = self.quadratic(optimum).information / noise + 12 * np.eye(len(optimum))  # as the cube's
        normal = rng.multivariate_normal(optimum, np.linalg.inv(precision), count, check_valid="ignore")
        return np.where(self.seen, 1 - abs(1 - normal % 2), rng.random(normal.shape))


def _singleton_factor(values: dict[str, float]) -> float:
    error = values["singleton_error"]
    return (1 - values["singleton_loss"]) * (1 / (1 - error) if error > 0 else 1 + error)


def first_design(
    problem: Problem, simulator: Simulator, rng: np.random.Generator
) -> tuple[np.ndarray, ExactFeatures | None]:
    """With the exact features. From all over the ranges, if there are none or too few to go by."""
    everywhere, dimensions = simulator.first_design(rng), len(problem.space.free)
    if "spectrum" not in problem.families or sum(map(is_of_history, problem.space.free)) < 2:
        return everywhere, None
    try:
        with np.errstate(all="ignore"):
            surface = _Surface.at(problem, everywhere[0], {}, rng).uncalibrated()
            seen, points = int(surface.seen.sum()), len(everywhere)
            scored = sorted(
                [*everywhere, *qmc.LatinHypercube(dimensions, rng=rng).random(_SCORED * seen)],
                key=surface.value,
            )
            noise = 1 + problem.evidence.tiles / simulator.effort.search_tiles
            optima = surface.optima(scored[: _STARTS * seen], noise)
            surface = _Surface.at(problem, optima[0], surface.expected.inbreeding(), rng)
            optima = surface.optima(optima[:_KEPT], noise)
            if math.isinf(best := surface.value(optima[0])):
                return everywhere, None
            noise += _MISFIT_MARGIN * 2 * best / len(surface.expected.whiten)
            rivals = [one for one in optima if surface.value(one) - best < noise]
            count = _CANDIDATES * points // len(rivals)
            draws = np.vstack([surface.draws(one, noise, count, rng) for one in rivals])
            values = np.array([surface.value(one) for one in draws])
    except (_NoExactSpectrum, ImpossibleHistory):
        return everywhere, None
    if np.isfinite(values).sum() < points:
        return everywhere, None
    # Gumbel's noise makes this a sample without replacement, weighted by the widened likelihood.
    chosen = np.argsort(values / noise - rng.gumbel(size=len(values)))[:points]
    return draws[chosen], ExactFeatures(surface.features, surface.seen)
