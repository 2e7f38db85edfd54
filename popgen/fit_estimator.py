"""From rounds of simulations to a posterior: history matching, then synthetic likelihood.

History matching (Craig et al. 1997): each round regresses the features of a design of points on the
parameters, and draws the next design from the posterior that the regression implies, widened to the noise of
one point. The design thus shrinks where the data is informative, follows curved ridges, and stays wide where
nothing is identified.

Synthetic likelihood (Wood 2010): the features are compressed to a few summaries s, taken as normal about the
emulator's mean m(theta), so that -2 log L = (s - m)' C^-1 (s - m). The emulator is then fitted to fresh
simulations: with as many noisy slopes as there are features, the old ones would show information that is not
there.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, stats

from .fit_design import Round, Simulator
from .fit_emulator import Emulator, whitener
from .fit_scorecard import Prediction
from .fit_theory import ExactFeatures, Theory
from .sim_models import Estimate, Space, Status

#: Added to correlations: shares that sum to one would otherwise seem to be known exactly. More is added to
#: those of the emulator's errors, and in the search this much for each feature per design point.
_SHRINKAGE, _ERROR_SHRINKAGE, _SHRINKAGE_PER_FEATURE = 0.02, 0.1, 0.3
#: The next design allows for this many times the data's noise, and the model's own error.
_NOISE_MARGIN, _MISFIT_MARGIN = 4, 6
#: Summaries beyond one for each parameter: features bend, so their information has more directions.
_SPARE_SUMMARIES = 3
#: The final design is 2 to 4 times as wide as the posterior, but for this share of it.
_NARROW, _WIDER = 0.4, (2, 4)
#: It is made wide enough for the slopes' signal to be about this many times their noise.
_SIGNAL_TO_NOISE = 10
_WALKERS = 2000
#: The polynomial's squared error is taken to be this much larger over the design than over the posterior.
_FAR_TO_NEAR = 4
#: Variances count as above chance if they pass its limit by these factors, as the noise is itself estimated.
_EMULATOR_CHANCE, _MISFIT_CHANCE = 1.3, 1.4
#: A misfit touches a parameter if it widens its interval by this factor.
_TOUCHED = 1.5
#: A posterior lies inside its design if their means are within this many of the design's standard deviations.
_INSIDE = 1.5
#: A variance from n skewed blocks is uncertain. Times 1 + this / n, it gives about Student's quantiles.
_FEW_BLOCKS_COST = 10
#: An interval over more than this share of a range, on the parameter's scale, identifies nothing.
_UNIDENTIFIED = 0.5
#: As shares of its width: an interval that ends this near a bound does not exclude it (a normal that is cut
#: at its 5% point ends so near), and a median this near sits on it (a half-normal's lies at 0.3).
_REACHES_BOUND, _SITS_ON_BOUND = 0.06, 0.36
#: Draws pile up against a bound however little the data says, so such an interval spans at least this share.
_AT_BOUND = 0.25


@dataclass(frozen=True)
class Summaries:
    """What the search hands to the final step."""

    #: (features, summaries): gives summaries whose sampling covariance is the identity.
    compress: np.ndarray
    #: The covariance of the features of one tile.
    per_tile: np.ndarray
    #: The model's own relative error in each kind of feature; empty if chance explains its misses.
    misfit: dict[str, float]
    #: The parameters whose intervals that error widens.
    touched: list[str]
    design: np.ndarray


@dataclass(frozen=True)
class PosteriorSample:
    """Points are in the unit cube of the free parameters."""

    draws: np.ndarray
    best: np.ndarray
    #: The likelihood: a point's summaries by the emulator, less the observed, times `whiten`, are standard.
    emulator: Emulator
    observed: np.ndarray
    whiten: np.ndarray
    prediction: Prediction
    inside_design: bool
    #: What the finite simulations add to the variance, as a share of the data's own.
    noise_share: float
    #: For a further pass.
    design: np.ndarray

    @cached_property
    def extremes(self) -> np.ndarray:
        """The points at the ends of the profile-likelihood intervals."""
        return self.emulator.profile(self.observed, self.whiten, self.draws)


class Misfit(NamedTuple):
    covariance: np.ndarray
    sizes: dict[str, float]


def _second_moment(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / len(rows)


def _shrunk(covariance: np.ndarray, share: float) -> np.ndarray:
    return covariance + np.diag(share * np.diag(covariance) + 1e-14)


class Estimator:
    """The analysis of one simulator's rounds. `used` marks the features that are matched, and `tolerance` is
    the covariance of an error that the model is granted in any case."""

    def __init__(
        self, simulator: Simulator, used: np.ndarray, tolerance: np.ndarray, exact: ExactFeatures | None
    ) -> None:
        self.simulator, self.used, self.tolerance = simulator, used, tolerance
        self.space, self.evidence, self.features = (
            simulator.space,
            simulator.evidence,
            simulator.evidence.features,
        )
        self._all, self._theory = np.eye(len(used)), Theory(self.space, self.features.observed, exact)
        self._select = self._all[:, used]

    def _own(self, covariance: np.ndarray) -> np.ndarray:
        return covariance[np.ix_(self.used, self.used)]

    def _whitener(self, covariance: np.ndarray) -> np.ndarray:
        """(features, used), from the covariance of the used ones."""
        return self._select @ whitener(covariance, 0)

    def _data_noise(self, per_tile: np.ndarray) -> np.ndarray:
        return self._own(self.evidence.noise(per_tile) + self.tolerance)

    def _misfit(self, emulator: Emulator, noise: np.ndarray, best: np.ndarray) -> Misfit:
        """The model's own error in the used features: the discrepancy of Kennedy and O'Hagan (2001).

        It is zero unless `noise` clearly cannot explain the best fit's residual. Otherwise each kind of
        feature gets the relative error that makes the residual likeliest. Adding it to the noise stops the
        most precise features from dragging a wrong model to its bounds, and widens the intervals.
        """
        residual = (self.features.observed - emulator.predict(best[None])[0])[self.used]
        kinds = self.features.misfit_correlations()
        kinds = {kind: self._own(shape) for kind, shape in kinds.items() if shape[self.used].any()}
        by_chance = _MISFIT_CHANCE * stats.chi2.isf(1e-3, max(len(residual) - len(best), 1))
        if not kinds or residual @ linalg.solve(noise, residual, assume_a="pos") < by_chance:
            return Misfit(np.zeros_like(noise), {})
        shapes = np.array(list(kinds.values()))

        def deviance(log_variances: np.ndarray) -> tuple[float, np.ndarray]:
            variances = np.exp(log_variances)
            factor = linalg.cho_factor(noise + np.tensordot(variances, shapes, 1))
            inverse = linalg.cho_solve(factor, np.eye(len(noise)))
            solved = inverse @ residual
            slopes = np.tensordot(shapes, inverse - np.outer(solved, solved), 2) * variances
            return residual @ solved + 2 * np.log(np.diag(factor[0])).sum(), slopes

        start = np.full(len(kinds), np.log(0.05**2))
        variances = np.exp(optimize.minimize(deviance, start, jac=True, bounds=[(-16, 0)] * len(kinds)).x)
        return Misfit(
            np.tensordot(variances, shapes, 1), dict(zip(kinds, np.sqrt(variances).tolist(), strict=True))
        )

    def _sampling_covariance(self, compress: np.ndarray, per_tile: np.ndarray) -> np.ndarray:
        """Of the summaries: from the real blocks, shrunk toward that of simulated tiles, and inflated for the
        correlation of neighbouring blocks."""
        evidence = self.evidence
        independent = compress.T @ per_tile @ compress / evidence.tiles
        whiten = whitener(independent, 1e-6)
        standard = evidence.influence @ compress @ whiten
        between = compress.T @ evidence.covariance @ compress
        linkage = max(evidence.least_linkage, np.trace(whiten.T @ between @ whiten) / len(between))
        if len(standard) == 1:
            return linkage * independent
        neighbours = max(0.0, (standard[1:] * standard[:-1]).sum() / ((standard**2).sum() + 1e-300))
        blocks, prior = len(standard), 2 * len(between)
        steadied = (blocks * between + prior * linkage * independent) / (blocks + prior)
        return steadied * (1 + 2 * neighbours) * (1 + _FEW_BLOCKS_COST / blocks)

    def next_design(
        self, made: Round, tiles: int, next_tiles: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        """With the model's error in each kind of feature, as far as this round shows it."""
        emulator = Emulator(self.space, made.design, made.features)
        shrinkage = max(_SHRINKAGE, _SHRINKAGE_PER_FEATURE * self.used.sum() / len(made.design))
        error = _shrunk(self._own(_second_moment(emulator.errors)), shrinkage)
        data = _shrunk(self._data_noise(made.noise * tiles), shrinkage)
        # The part of a point's error that is not noise does not fall with more tiles.
        spread = error - _shrunk(self._own(made.noise), shrinkage) * 0.5 * (1 - tiles / next_tiles)
        spread = (spread if np.linalg.eigvalsh(spread - error / 4)[0] > 0 else error) + _NOISE_MARGIN * data
        observed, points, whiten = (
            self.features.observed,
            self.simulator.effort.points,
            self._whitener(spread),
        )
        draws = emulator.posterior(observed, whiten, points, rng)
        misfit = self._misfit(emulator, data + error / 3, emulator.central(observed, whiten, draws))
        if misfit.sizes:
            whiten = self._whitener(spread + _MISFIT_MARGIN * misfit.covariance)
            draws = emulator.posterior(observed, whiten, points, rng)
        return draws, misfit.sizes

    def summaries(self, made: Round, draws: np.ndarray, rng: np.random.Generator) -> Summaries:
        """Compress the features, weighting them by their noise and by the model's error in them."""
        emulator, observed = self._theory.emulator(made, self._all), self.features.observed
        error = _shrunk(self._own(_second_moment(emulator.errors)), _ERROR_SHRINKAGE)
        best = emulator.central(observed, self._whitener(error), draws)
        per_tile = self.simulator.tile_covariance(self.simulator.nearest_possible(best, draws), rng)
        data = _shrunk(self._data_noise(per_tile), _SHRINKAGE)
        noise = data + error * emulator.leverage(best[None]).mean()
        whiten = self._whitener(noise)
        for _ in range(2):  # the best fit and the misfit depend on each other
            misfit = self._misfit(emulator, noise, emulator.central(observed, whiten, draws))
            whiten = self._whitener(noise + misfit.covariance)
            emulator = self._theory.sharpened(made, self._all, whiten, rng)
        widening = emulator.deviations(best, whiten) / emulator.deviations(best, self._whitener(noise))
        touched = [name for name, factor in zip(self.space.free, widening, strict=True) if factor > _TOUCHED]
        compress = emulator.leading(whiten, draws, len(self.space.free) + _SPARE_SUMMARIES)
        covariance = self._sampling_covariance(compress, per_tile) + compress.T @ self.tolerance @ compress
        covariance += compress[self.used].T @ misfit.covariance @ compress[self.used]
        emulator_variance = compress[self.used].T @ (noise - data) @ compress[self.used]
        whiten = compress @ whitener(covariance + emulator_variance, 1e-9)
        design = self._final_design(emulator, observed, whiten, rng)
        return Summaries(compress @ whitener(covariance, 1e-9), per_tile, misfit.sizes, touched, design)

    def _final_design(
        self, emulator: Emulator, observed: np.ndarray, whiten: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Wide enough for slopes that stand out of the simulations' noise, and no wider: features bend."""
        points, tiles = self.simulator.effort.points, self.simulator.effort.final_tiles
        width = math.sqrt(_SIGNAL_TO_NOISE * whiten.shape[1] * self.evidence.tiles / (points * tiles))
        near, far = (
            emulator.posterior(observed, whiten / w, points, rng) for w in (1, np.clip(width, *_WIDER))
        )
        return np.vstack([near[: round(_NARROW * points)], far[round(_NARROW * points) :]])

    def posterior(self, made: Round, summaries: Summaries, rng: np.random.Generator) -> PosteriorSample:
        """From all the final simulations so far."""
        compress = summaries.compress
        emulator = self._theory.sharpened(made, compress, np.eye(compress.shape[1]), rng)
        # Errors clearly above the simulations' own noise (Marchenko and Pastur's edge) are the polynomial's.
        noise, unit = _shrunk(compress.T @ made.noise @ compress, 1e-6), np.eye(compress.shape[1])
        excess, directions = linalg.eigh(_second_moment(emulator.errors), noise)
        chance = _EMULATOR_CHANCE * (1 + 2 * math.sqrt(len(noise) / len(made.design))) ** 2
        if excess.max() > chance:
            unexplained = (noise @ directions * (excess - chance).clip(0)) @ (noise @ directions).T
            compress = compress @ whitener(unit + unexplained / _FAR_TO_NEAR, 0)
            emulator = self._theory.emulator(made, compress)
        observed = self.features.observed @ compress
        draws = emulator.posterior(observed, None, _WALKERS, rng)
        if (
            len(made.design) % self.simulator.effort.points
        ):  # some points had no history, so some draws may not
            possible = [self.simulator.scenario(draw) is not None for draw in draws]
            draws = draws[possible] if sum(possible) > _WALKERS / 20 else draws
        emulator_variance = np.median(emulator.leverage(draws), axis=0) * (emulator.errors**2).mean(axis=0)
        whiten = unit / np.sqrt(1 + emulator_variance)
        best = self.simulator.nearest_possible(emulator.central(observed, whiten, draws), draws)

        every = self._theory.emulator(made, self._all)
        moves = [
            moved - moved.mean(axis=0) for moved in (every.predict(draws), emulator.predict(draws) @ whiten)
        ]
        prediction = Prediction(
            mean=every.predict(best[None])[0],
            noise=_second_moment(every.errors * np.sqrt(every.leverage(best[None])[0])),
            per_tile=summaries.per_tile,
            # The predicted features follow the summaries by their posterior covariance with them.
            response=moves[0].T @ moves[1] / len(draws) @ (compress @ whiten).T,
        )
        design, inside = (
            self._final_design(emulator, observed, whiten, rng),
            shift(made.design, draws) < _INSIDE,
        )
        return PosteriorSample(
            draws,
            best,
            emulator,
            observed,
            whiten,
            prediction,
            inside,
            float(emulator_variance.mean()),
            design,
        )


def shift(design: np.ndarray, draws: np.ndarray) -> float:
    """How far the draws' mean lies from the design's, in the design's standard deviations."""
    whiten = whitener(np.atleast_2d(np.cov(design.T)), 1e-9)
    return float(np.linalg.norm((draws.mean(axis=0) - design.mean(axis=0)) @ whiten) / len(whiten) ** 0.25)


def narrowing(design: np.ndarray, draws: np.ndarray) -> float:
    """The largest factor by which the draws are narrower than the design, in any direction."""
    old, new = (_shrunk(np.atleast_2d(np.cov(points.T)), 1e-9) for points in (design, draws))
    return math.sqrt(linalg.eigvalsh(old, new)[-1])


def estimates_from(
    space: Space, point: np.ndarray, draws: np.ndarray, profile: np.ndarray
) -> dict[str, Estimate]:
    """Each free parameter's estimate, 95% interval and status, from points of the unit cube. The interval is
    the posterior's, stretched to hold the `profile` points."""
    estimates = {}
    for (name, parameter), best, own, ends in zip(space.free.items(), point, draws.T, profile.T, strict=True):
        low, middle, high = np.quantile(own, [0.025, 0.5, 0.975])
        low, high = min(low, *ends), max(high, *ends)
        width = high - low
        low, high = (
            0.0 if low < _REACHES_BOUND * width else low,
            1.0 if 1 - high < _REACHES_BOUND * width else high,
        )
        status: Status = "estimated"
        if width > _UNIDENTIFIED:
            status = "unidentified"
        elif high == 1 and 1 - middle < _SITS_ON_BOUND * width:
            status, low = "at_bound", min(low, 1 - _AT_BOUND)
        elif low == 0 and middle < _SITS_ON_BOUND * width:
            # Zero is a limit of nature, and the data can confirm it.
            status, high = "at_bound", high if parameter.range[0] == 0 else max(high, _AT_BOUND)
        elif low == 0 or high == 1:
            status = "one_sided"
        value, low, high = parameter.from_unit(np.array([best, min(low, best), max(high, best)])).tolist()
        estimates[name] = Estimate(parameter, value, status, (low, high))
    return estimates
