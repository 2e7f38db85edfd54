"""A polynomial stand-in for the generator's mean features, and the posterior that it implies."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import linalg, optimize

from .sim_models import GENOME_PARAMETERS, Space

_MAX_TERMS = 460
#: The distance in the unit cube over which features are expected to bend.
_BEND = 0.3
#: The polynomial's bias adds about as much to its squared error as the simulations' noise does.
_WITH_BIAS = 2
#: A profile interval reaches to where chi-square has risen by this, its 90% point. It is thus narrower than
#: the posterior's 95% interval, wherever that is sound.
_PROFILE_RISE = 2.71
_STEP = 1e-6
_PENALTIES = 10.0 ** np.arange(-7, 3, 0.5)


def kinks(space: Space) -> list[tuple[int, float]]:
    """Where a model's signed parameters cross zero in the unit cube. Pulses turn round there: features
    kink."""
    ranges = [
        (i, *p.range) for i, (name, p) in enumerate(space.free.items()) if name not in GENOME_PARAMETERS
    ]
    return [(i, low / (low - high)) for i, low, high in ranges if low < 0 < high]


def monomials(space: Space) -> np.ndarray:
    """(terms, degree) factors of each term, by rising degree; factor 0 is the constant."""
    inputs = len(space.free) + len(kinks(space))
    degree = 3 if math.comb(inputs + 3, 3) <= _MAX_TERMS else 2
    terms = np.array(list(itertools.combinations_with_replacement(range(inputs + 1), degree)))
    return terms[np.argsort(np.count_nonzero(terms, axis=1), kind="stable")]


class Emulator:
    """Bayesian ridge regression on a design. Each target's penalty best predicts points left out."""

    def __init__(self, space: Space, design: np.ndarray, targets: np.ndarray) -> None:
        self.design = design
        self._kinks, self._terms, self._centre = kinks(space), monomials(space), design.mean(axis=0)
        basis, flat = self._basis(design), 1 + design.shape[1]
        # Rotate to orthogonal columns: the constant and the slopes, unpenalised, then the remainder.
        gram, self._rotation = basis.T @ basis, np.zeros((len(self._terms),) * 2)
        straight = whitener(gram[:flat, :flat], 1e-10)
        overlap = straight.T @ gram[:flat, flat:]
        sizes, curved = np.linalg.eigh(gram[flat:, flat:] - overlap.T @ overlap)
        self._rotation[:flat] = np.hstack([straight, -straight @ overlap @ curved])
        self._rotation[flat:, flat:] = curved
        scores = basis @ self._rotation
        #: (columns, penalties) the variance of each coefficient, over that of a design point.
        variances = np.vstack([np.ones((flat, len(_PENALTIES))), 1 / (sizes.clip(0)[:, None] + _PENALTIES)])
        projections, leverages = scores.T @ targets, (scores**2 @ variances).clip(max=0.999)
        errors = np.array(
            [
                (targets - scores @ (variance[:, None] * projections)) / (1 - leverage[:, None])
                for variance, leverage in zip(variances.T, leverages.T, strict=True)
            ]
        )
        chosen = (errors**2).sum(axis=1).argmin(axis=0)
        #: (points, targets) each point's error when it is left out.
        self.errors = errors[chosen, :, np.arange(len(chosen))].T
        self._variances = variances[:, chosen]
        self._coefficients = self._rotation @ (self._variances * projections)
        self._reach = 2 * float(np.quantile(leverages[:, chosen].mean(axis=1), 0.99))

    def _basis(self, points: np.ndarray) -> np.ndarray:
        inputs = [np.ones(len(points)), *((points - self._centre) / _BEND).T]
        inputs += [
            (abs(points[:, i] - zero) - abs(self._centre[i] - zero)) / _BEND for i, zero in self._kinks
        ]
        return functools.reduce(np.multiply, map(np.array(inputs).__getitem__, self._terms.T)).T

    def predict(self, points: np.ndarray) -> np.ndarray:
        return self._basis(points) @ self._coefficients

    def plus(self, points: np.ndarray, values: np.ndarray, weights: np.ndarray, seen: np.ndarray) -> Self:
        """With a polynomial in the `seen` parameters added, which fits noise-free `values` by weighted least
        squares."""
        factors = np.array([True, *seen, *(seen[i] for i, _ in self._kinks)])
        terms, whole = factors[self._terms].all(axis=1), copy.copy(self)
        basis, weights = self._basis(points)[:, terms], weights[:, None]
        whole._coefficients = self._coefficients.copy()
        whole._coefficients[terms] += np.linalg.lstsq(basis * weights, values * weights)[0]
        return whole

    def leverage(self, points: np.ndarray) -> np.ndarray:
        """(points, targets) the variance of a prediction, over that of one design point."""
        return (self._basis(points) @ self._rotation) ** 2 @ self._variances

    def deviations(self, point: np.ndarray, whiten: np.ndarray) -> np.ndarray:
        """The parameters' posterior standard deviations about `point`, to first order."""
        steps = np.diag(self.design.std(axis=0))
        slopes = (
            (self.predict(point + steps) - self.predict(point - steps))
            @ whiten
            / (2 * steps.sum(axis=1)[:, None])
        )
        return np.sqrt(
            np.diag(np.linalg.inv(slopes @ slopes.T + 12 * np.eye(len(point))))
        )  # the cube's variance is 1/12

    def leading(self, whiten: np.ndarray, points: np.ndarray, count: int) -> np.ndarray:
        """The `count` combinations of `whiten`'s columns whose predictions vary most over `points`."""
        moves = self.predict(points) @ whiten
        return whiten @ np.linalg.svd(moves - moves.mean(axis=0), full_matrices=False)[2][:count].T

    def posterior(
        self, observed: np.ndarray, whiten: np.ndarray | None, walkers: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws under a flat prior on the unit cube, where `whiten` makes the errors standard normal.

        With None, the targets are standard already. The polynomial's own uncertainty is added to theirs.
        Draws stay where the design supports the polynomial, which reaches a little beyond it.
        """
        coefficients, target, errors = self._coefficients, observed, self.errors
        if whiten is not None:
            # Each target's noisy slopes pull the draws somewhere, even in directions of which the data says
            # nothing. Few combinations of the targets hold nearly all the signal, and little of that noise.
            whiten = self.leading(whiten, self.design, 2 * self.design.shape[1] + 2)
            coefficients, target, errors = coefficients @ whiten, target @ whiten, errors @ whiten
        rotation, mean_variance = self._rotation.astype(np.float32), self._variances.mean(axis=1)
        variances = self._variances if whiten is None else mean_variance[:, None]
        doubt = _WITH_BIAS * variances * (errors**2).mean(axis=0)

        def energy(points: np.ndarray) -> np.ndarray:
            values = np.full(len(points), np.inf)
            inside = ((points >= 0) & (points <= 1)).all(axis=1)
            basis = self._basis(points[inside])
            squares, scores = (basis @ coefficients - target) ** 2, (basis.astype(np.float32) @ rotation) ** 2
            variance = 1 + scores @ doubt
            # Weights for a search are wider than any real noise, so vague predictions are not penalised.
            total = (squares / variance + (np.log(variance) if whiten is None else 0)).sum(axis=1)
            values[inside] = np.where(scores @ mean_variance <= self._reach, total / 2, np.inf)
            return values

        return _tempered_walk(energy, self.design[rng.integers(len(self.design), size=walkers)], rng)

    def profile(self, observed: np.ndarray, whiten: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """(2 * parameters, parameters): the points at the ends of the profile-likelihood intervals.

        The posterior favours the parts of a ridge on which the other parameters are loose, and can leave out
        a narrow part that fits as well. This search follows the ridge from the draws, as far as the design
        supports the polynomial.
        """
        unit, mean_variance = np.eye(draws.shape[1]), self._variances.mean(axis=1)

        def measure(points: np.ndarray) -> np.ndarray:
            """Chi-square, and leverage as a share of the most that is supported."""
            basis = self._basis(points)
            misses = (basis @ self._coefficients - observed) @ whiten
            return np.array(
                [(misses**2).sum(axis=1), (basis @ self._rotation) ** 2 @ mean_variance / self._reach]
            )

        def slopes(point: np.ndarray) -> np.ndarray:
            values = measure(np.vstack([point, point + _STEP * unit]))
            return (values[:, 1:] - values[:, :1]) / _STEP

        def search(cost: Callable, start: np.ndarray, limits: np.ndarray) -> np.ndarray:
            """In units of the draws' spread. It stays at `start` if it ends outside the limits."""
            within = {
                "type": "ineq",
                "fun": lambda x: limits - measure(x[None] * spread)[:, 0],
                "jac": lambda x: -slopes(x * spread) * spread,
            }
            found = optimize.minimize(
                cost, start / spread, jac=True, method="SLSQP", constraints=within,
                bounds=optimize.Bounds(0, 1 / spread), options={"ftol": 1e-3, "maxiter": 60},
            ).x * spread  # fmt: skip
            return found.clip(0, 1) if (measure(found[None])[:, 0] <= 1.02 * limits).all() else start

        spread, chi_square = draws.std(axis=0) + 1e-9, measure(draws)[0]
        best = search(
            lambda x: (measure(x[None] * spread)[0, 0], slopes(x * spread)[0] * spread),
            draws[chi_square.argmin()],
            np.array([chi_square.min(), 1]),
        )
        limits = np.array([measure(best[None])[0, 0] + _PROFILE_RISE, 1])
        starts = np.vstack([best, draws[chi_square < limits[0]]])
        ways = np.vstack([unit, -unit])
        return np.array(
            [
                search(lambda x, way=way: (way @ x, way), starts[(starts @ way).argmin()], limits)
                for way in ways
            ]
        )

    def central(self, observed: np.ndarray, whiten: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """A point that fits well and lies near the draws' mean, which on a curved ridge does not fit."""
        mean, pull = draws.mean(axis=0), whitener(np.atleast_2d(np.cov(draws.T)), 1e-9)

        def residuals(points: np.ndarray) -> np.ndarray:
            return np.hstack([(self.predict(points) - observed) @ whiten, (points - mean) @ pull])

        start = draws[(residuals(draws) ** 2).sum(axis=1).argmin()]
        bounds = draws.min(axis=0) - 1e-12, draws.max(axis=0) + 1e-12
        return optimize.least_squares(
            lambda u: residuals(u[None])[0], start, bounds=bounds, max_nfev=30
        ).x.clip(0, 1)


def whitener(covariance: np.ndarray, shrinkage: float) -> np.ndarray:
    """W such that errors @ W are standard, once `shrinkage` times the diagonal is added to the covariance."""
    lower = linalg.cholesky(covariance + np.diag(shrinkage * np.diag(covariance) + 1e-18), lower=True)
    return linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T


def _tempered_walk(
    energy: Callable[[np.ndarray], np.ndarray], points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sequential Monte Carlo to exp(-energy), with differential-evolution moves, which follow ridges."""
    count, dimensions = points.shape
    level, heat = energy(points), 0.0
    while heat < 1:
        step = 1 - heat
        while True:
            weights = np.exp(-step * (level - level.min()))
            if weights.sum() ** 2 > 0.3 * np.isfinite(level).sum() * (weights**2).sum():
                break
            step *= 0.7
        heat = 1.0 if step == 1 - heat else heat + step
        kept = rng.choice(count, count, p=weights / weights.sum())
        points, level = points[kept], level[kept]
        for _ in range(6 if heat < 1 else 20 + 4 * dimensions):
            first, second = points[rng.integers(count, size=(2, count))]
            stride = rng.choice([0.1, 0.35, 1.0], (count, 1)) * 1.7 / math.sqrt(dimensions)
            moved = points + stride * (first - second) + rng.normal(0, 1e-6, points.shape)
            moved_level = energy(moved)
            accept = heat * (moved_level - level) < rng.exponential(size=count)
            points[accept], level[accept] = moved[accept], moved_level[accept]
    return points
