"""Least squares on expected spectra. Theory gives the slopes, and simulations only what observation
changes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from .fit_emulator import whitener
from .fit_families import BASES, SNPS, Spectrum
from .fit_problem import Problem
from .fit_scorecard import Prediction, simulated_sums
from .genome_folded import folding_weights
from .sim_generator import Scenario
from .sim_models import inbreeding_names
from .sim_spectrum import Epochs, expected_spectrum

#: Added to correlations: shares that sum to one would otherwise seem to be known exactly.
_SHRINKAGE = 0.01
#: Simulated tiles for each real one, and the most of them that count as full.
_EFFORT, _MOST_TILES = 6, 60_000
_STEP = 1e-4
#: A search ends after this many steps, or at one that gains less than this in log posterior.
_MOST_STEPS, _CONVERGED = 60, 0.05
#: No step moves a parameter further, on its log scale.
_LONGEST_STEP = 1.5
#: Of Gibbs sampling; and the degrees of freedom of the prior on a learned scale, which is weak.
_SWEEPS, _SCALE_FREEDOM = 4000, 4
#: Draws keep within about this of the mode. Where the data is silent its quadratic is a slope without end,
#: down which heavy tails would let them run.
_REACH = 5.0


class Quadratic(NamedTuple):
    """Of minus a log density about a point: its value, gradient and information (Gauss-Newton or Fisher)."""

    value: float
    gradient: np.ndarray
    information: np.ndarray

    def plus(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(
            self.value + other.value, self.gradient + other.gradient, self.information + other.information
        )

    @classmethod
    def of_squares(cls, residuals: np.ndarray, slopes: np.ndarray) -> Self:
        return cls(residuals @ residuals / 2, slopes.T @ residuals, slopes.T @ slopes)


def jacobian(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The function's value, and its (outputs, parameters) forward differences."""
    value = function(point)
    return value, np.array([function(point + step) - value for step in np.eye(len(point)) * _STEP]).T / _STEP


@dataclass(frozen=True)
class StudentPrior:
    """Independent Student's t distributions of linear combinations of the parameters."""

    combinations: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    freedom: np.ndarray

    def at(self, point: np.ndarray) -> Quadratic:
        """The information is that of the normal which touches it there, as in iteratively reweighted least
        squares."""
        away = (self.combinations @ point - self.centre) / self.scale
        weight = (self.freedom + 1) / (self.freedom + away**2)
        rows = self.combinations / self.scale[:, None]
        value = ((self.freedom + 1) / 2 * np.log1p(away**2 / self.freedom)).sum()
        return Quadratic(value, rows.T @ (weight * away), rows.T * weight @ rows)

    def draws(
        self, point: np.ndarray, data: Quadratic, shared: slice, rng: np.random.Generator
    ) -> np.ndarray:
        """From the posterior whose likelihood is `data` about `point`, by Gibbs sampling.

        Each t is a normal with a random precision. The `shared` ones have a common factor too, which is
        learned.
        """
        rows = self.combinations / self.scale[:, None]
        offset = rows @ point - self.centre / self.scale
        away, factor, draws = offset, np.ones(len(rows)), np.empty((_SWEEPS, len(point)))
        information = data.information + np.eye(len(point)) / _REACH**2
        for draw in draws:
            weight = rng.gamma((self.freedom + 1) / 2, 2 / (self.freedom + factor * away**2))
            squares = (weight * away**2)[shared]
            factor[shared] = rng.gamma(
                (_SCALE_FREEDOM + len(squares)) / 2, 2 / (_SCALE_FREEDOM + squares.sum())
            )
            weighed = rows.T * (weight * factor)
            root = np.linalg.cholesky(information + weighed @ rows)
            pull = linalg.solve_triangular(root, -data.gradient - weighed @ offset, lower=True)
            draw[:] = linalg.solve_triangular(root.T, pull + rng.standard_normal(len(point)))
            away = offset + rows @ draw
        return point + draws[_SWEEPS // 10 :]


def minimise(
    objective: Callable[[np.ndarray], Quadratic],
    point: np.ndarray,
    bounds: np.ndarray,
    value: Callable[[np.ndarray], float] | None = None,
) -> tuple[np.ndarray, Quadratic]:
    """Levenberg and Marquardt's method within (2, parameters) bounds. `value` may give the objective's more
    cheaply."""
    here, damping = objective(point := point.clip(*bounds)), 0.1
    for _ in range(_MOST_STEPS):
        free = ~((point <= bounds[0]) & (here.gradient > 0) | (point >= bounds[1]) & (here.gradient < 0))
        step, curvature = np.zeros(len(point)), here.information[np.ix_(free, free)]
        step[free] = -np.linalg.solve(curvature + damping * np.eye(free.sum()), here.gradient[free])
        trial = (point + step / max(1, abs(step).max() / _LONGEST_STEP)).clip(*bounds)
        there = None if value and not value(trial) < here.value else objective(trial)
        if there and there.value < here.value:
            point, here, gain, damping = trial, there, here.value - there.value, damping / 4
            if gain < _CONVERGED:
                break
        elif -here.gradient @ step < _CONVERGED:
            break
        else:
            damping = max(damping * 8, 1.0)
    return point, here


@dataclass(frozen=True)
class ExpectedSpectrum:
    """The features of density and spectrum, as a function of a history of one or two populations."""

    problem: Problem
    #: Marks the features that it gives.
    used: np.ndarray
    #: (columns, cells): from derived counts to the tiles' sums, whose singletons are marked.
    to_columns: sparse.csr_array
    singletons: np.ndarray
    #: What observation multiplies each column by, at a history that fits.
    correction: np.ndarray
    #: The features of the simulations behind that, and the values at which they were made.
    simulated: Prediction
    values: dict[str, float]
    whiten: np.ndarray

    @classmethod
    def of(
        cls, problem: Problem, scenario: Scenario, epochs: Epochs, rng: np.random.Generator, effort: float
    ) -> Self:
        """Calibrated by simulating `scenario`, which has these `epochs`."""
        evidence, genome = problem.evidence, problem.generator.layout.genome
        features, tiling, sizes = evidence.features, evidence.tiling, list(genome.populations.values())
        weight, minor = folding_weights(sizes).ravel(), np.indices([n + 1 for n in sizes]).sum(axis=0).ravel()
        weight *= minor >= genome.rarest
        weight *= ~genome.spectrum.masked.ravel() if genome.spectrum else 1
        spectrum = next(family for family in tiling.families if isinstance(family, Spectrum))
        column, cell = (
            tiling.columns.index(spectrum.columns[0]) + spectrum.column_of(sizes).ravel(),
            np.arange(len(minor)),
        )
        to_columns = sparse.csr_array(
            (np.tile(weight, 2), (np.tile(column, 2), np.append(cell, cell[::-1]))),
            (len(tiling.columns), len(cell)),
        )
        singletons = np.isin(np.arange(len(tiling.columns)), column[minor == 1])
        density = np.array([one.family == "density" and not one.needs_linkage for one in features.items])
        used = density | problem.used(features) & [one.family == "spectrum" for one in features.items]

        tiles = min(_EFFORT * evidence.tiles, _MOST_TILES * evidence.tiles_for_one) * effort
        sums = simulated_sums(problem.generator, scenario, tiling, round(tiles), rng)
        per_tile, total = features.tile_covariance(sums), sums.sum(axis=0)
        simulated = Prediction(features.of(total), per_tile / len(sums), per_tile, np.zeros_like(per_tile))
        noise = (evidence.noise(per_tile) + simulated.noise + problem.tolerance(features))[np.ix_(used, used)]
        # Per base, and for the columns that theory does not give, as simulated.
        ideal = to_columns @ expected_spectrum(epochs, sizes).ravel()
        correction = total / total[tiling.columns.index(BASES)] / np.where(ideal > 0, ideal, 1)
        if not problem.used(features)[density].any():
            # The data does not show its diversity, so the scale is arbitrary. This holds it where it is.
            correction[tiling.columns.index(BASES)] *= np.exp(simulated.mean - features.observed)[
                density
            ].item()
        return cls(
            problem,
            used,
            to_columns,
            singletons,
            correction,
            simulated,
            dict(scenario.values),
            whitener(noise, _SHRINKAGE),
        )

    def sums(self, epochs: Epochs, singleton_factor: float = 1.0) -> np.ndarray:
        """Per base."""
        ideal = (
            self.to_columns @ expected_spectrum(epochs, list(self.problem.generator.samples.values())).ravel()
        )
        classes = np.diff(self.to_columns.indptr) > 0
        sums = (
            np.where(ideal > 0, ideal, 1 - classes)
            * self.correction
            * np.where(self.singletons, singleton_factor, 1)
        )
        sums[self.problem.evidence.tiling.columns.index(SNPS)] = sums[classes].sum()
        return sums

    def residuals(self, epochs: Epochs, singleton_factor: float = 1.0) -> np.ndarray:
        """Standard normal, if the history is right."""
        features = self.problem.evidence.features
        return (features.of(self.sums(epochs, singleton_factor)) - features.observed)[self.used] @ self.whiten

    def inbreeding(self) -> dict[str, float]:
        """The free coefficients, moved by what the simulations lacked of the real heterozygotes."""
        features, populations = (
            self.problem.evidence.features,
            self.problem.generator.layout.genome.populations,
        )
        index, moved = {one.name: i for i, one in enumerate(features.items)}, {}
        for name, population in zip(inbreeding_names(len(populations)), populations, strict=True):
            if name in self.problem.space.free and (i := index.get(f"heterozygotes in {population}")):
                ratio = features.ratios(features.observed)[i] / features.ratios(self.simulated.mean)[i]
                moved[name] = float(
                    np.clip(1 - (1 - self.values[name]) * ratio, *self.problem.space.free[name].range)
                )
        return moved

    def prediction(self, sums: np.ndarray, slopes: np.ndarray, covariance: np.ndarray) -> Prediction:
        """At a fit with these sums, slopes of the residuals and posterior covariance."""
        features, response = self.problem.evidence.features, np.zeros_like(self.simulated.response)
        response[np.ix_(self.used, self.used)] = np.linalg.solve(
            self.whiten.T, slopes @ covariance @ slopes.T @ self.whiten.T
        )
        return self.simulated._replace(
            mean=np.where(self.used, features.of(sums), self.simulated.mean), response=response
        )
