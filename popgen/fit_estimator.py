"""The estimator of feature matching: designs, their simulations, and posteriors from them.

Each round simulates at a design of points, regresses their features on the parameters, and draws the next
design from the posterior that the regression implies, widened to the noise of one point. The design thus
shrinks where the data is informative, follows curved ridges, and stays wide where nothing is identified.
The last step compresses the features to a few summaries and simulates afresh: with as many noisy slopes
as there are features, the same simulations would show information that is not there.

From posterior draws to reported intervals, and the allowance for a model that does not fit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, stats
from scipy.stats import qmc

from .compute import thread_map, track
from .errors import PopgenError
from .fit_emulator import Emulator, monomials, whitener
from .fit_features import Evidence, Features, Tiling
from .fit_learned import LearnedFeatures
from .fit_scorecard import tile_covariance
from .fit_spec import FitSpec
from .gan_windows import split
from .sim_generator import Generator, Scenario
from .sim_models import ImpossibleHistory, Space
from .sim_observe import Regions

#: An interval over more than this share of a range, on the parameter's scale, identifies nothing.
_UNIDENTIFIED = 0.5
#: Draws pile up against a bound however little the data says, so such an interval spans at least this share.
_AT_BOUND = 0.25
#: A variance from n skewed blocks is uncertain. Times 1 + this / n, it gives about Student's quantiles.
_FEW_BLOCKS_COST = 10


def sampling_covariance(evidence: Evidence, compress: np.ndarray, per_tile: np.ndarray) -> np.ndarray:
    """Of the summaries, features @ `compress`: from the real blocks, steadied by simulated tiles."""
    independent = compress.T @ per_tile @ compress / evidence.tiles
    whiten = whitener(independent, 1e-6)
    standard = evidence.influence @ compress @ whiten
    between = compress.T @ evidence.covariance @ compress
    linkage = max(1.0, np.trace(whiten.T @ between @ whiten) / len(between))
    neighbours = max(0.0, (standard[1:] * standard[:-1]).sum() / ((standard**2).sum() + 1e-300))
    blocks, prior = len(standard), 2 * len(between)
    steadied = (blocks * between + prior * linkage * independent) / (blocks + prior)
    return steadied * (1 + 2 * neighbours) * (1 + _FEW_BLOCKS_COST / blocks)


def discrepancy(
    features: Features, used: np.ndarray, residual: np.ndarray, noise: np.ndarray, inferred: int
) -> tuple[np.ndarray, dict[str, float]]:
    """The covariance of the model's own error in the used features, and its size in each kind.

    It is zero unless `noise` clearly cannot explain the best fit's `residual`. Otherwise each kind gets the
    relative error that makes the residual likeliest. Adding it to the noise stops the most precise features
    from dragging a wrong model to its bounds, and widens the intervals.
    """
    free = max(len(residual) - inferred, 1)
    families = {
        kind: shape[np.ix_(used, used)] for kind, shape in features.kinships().items() if shape[used].any()
    }
    if not families or residual @ linalg.solve(noise, residual, assume_a="pos") < 1.4 * stats.chi2.isf(
        1e-3, free
    ):
        return np.zeros_like(noise), {}
    shapes = np.array(list(families.values()))

    def deviance(log_variances: np.ndarray) -> tuple[float, np.ndarray]:
        variances = np.exp(log_variances)
        factor = linalg.cho_factor(noise + np.tensordot(variances, shapes, 1))
        inverse = linalg.cho_solve(factor, np.eye(len(noise)))
        solved = inverse @ residual
        slopes = np.tensordot(shapes, inverse - np.outer(solved, solved), 2) * variances
        return residual @ solved + 2 * np.log(np.diag(factor[0])).sum(), slopes

    start = np.full(len(families), np.log(0.05**2))
    variances = np.exp(optimize.minimize(deviance, start, jac=True, bounds=[(-16, 0)] * len(families)).x)
    return np.tensordot(variances, shapes, 1), dict(zip(families, np.sqrt(variances).tolist(), strict=True))


def summarise(space: Space, estimate: np.ndarray, draws: np.ndarray) -> dict[str, dict[str, Any]]:
    """Each free parameter's estimate, 95% interval and status, from points of the unit cube."""
    summary = {}
    for (name, parameter), best, own in zip(space.free.items(), estimate, draws.T, strict=True):
        low, middle, high = np.quantile(own, [0.025, 0.5, 0.975])
        width, status = high - low, "estimated"
        # Draws that crowd up to a bound do not exclude it.
        low, high = (0.0 if low < 0.06 * width else low), (1.0 if 1 - high < 0.06 * width else high)
        if width > _UNIDENTIFIED:
            status = "unidentified"
        elif (low == 0 and middle < 0.36 * width) or (high == 1 and 1 - middle < 0.36 * width):
            status = "at_bound"
            if high == 1:
                low = min(low, 1 - _AT_BOUND)
            elif parameter.range[0] != 0:  # zero is a limit of nature, and the data can confirm it
                high = max(high, _AT_BOUND)
        elif low == 0 or high == 1:
            status = "one_sided"
        values = parameter.from_unit(np.array([best, min(low, best), max(high, best)])).tolist()
        summary[name] = dict(zip(("estimate", "low", "high"), values, strict=True)) | {"status": status}
    return summary


_FIRST_TILES = 8
#: Simulated tiles for each real one, in the last round of the search and in the final step.
_SEARCH_EFFORT, _FINAL_EFFORT = 6, 10
#: The final design is wider than the posterior, but for this share of it.
_NARROW = 0.4
#: Added to correlations. Shares that sum to one would otherwise seem to be known exactly.
_SHRINKAGE = 0.02
_WALKERS = 2000
#: The polynomial's squared error is taken to be this much larger over the design than over the posterior.
_FAR_TO_NEAR = 4


class Effort(NamedTuple):
    """Design points in a round, and tiles at each in the last round of the search and in the final step."""

    points: int
    search_tiles: int
    final_tiles: int

    @classmethod
    def of(cls, space: Space, evidence: Evidence, factor: float) -> "Effort":
        points = max(200, 5 * len(monomials(space)) // 2, 3 * len(evidence.features.items))
        tiles = [
            factor * max(least, times * evidence.tiles / points)
            for least, times in ((32, _SEARCH_EFFORT), (48, _FINAL_EFFORT))
        ]
        return cls(points, *(max(_FIRST_TILES, 2 * round(count / 2)) for count in tiles))

    def tiles_in(self, round_: int) -> int:
        rounds = max(3, round(math.log(self.search_tiles / _FIRST_TILES, 2.3)))
        growth = (self.search_tiles / _FIRST_TILES) ** min(1, round_ / rounds)
        return 2 * round(_FIRST_TILES * growth / 2)

    @property
    def expected_tiles(self) -> int:
        return self.points * (sum(map(self.tiles_in, range(5))) + self.final_tiles)


class Round(NamedTuple):
    design: np.ndarray
    features: np.ndarray
    #: The covariance of one point's simulation noise.
    noise: np.ndarray


def _second_moment(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / len(rows)


def _shrunk(covariance: np.ndarray, share: float) -> np.ndarray:
    return covariance + np.diag(share * np.diag(covariance) + 1e-14)


class Matcher:
    def __init__(
        self, spec: FitSpec, generator: Generator, space: Space, tiling: Tiling, real: np.ndarray
    ) -> None:
        self.spec, self.generator, self.space, self.tiling = spec, generator, space, tiling
        self.learned: LearnedFeatures | None = None
        self._real = real
        self._use(Evidence(tiling, tiling.candidates, real))
        self.effort = Effort.of(space, self.evidence, spec.match.effort)

    def _use(self, evidence: Evidence) -> None:
        self.evidence, self.features = evidence, evidence.features
        self.used = self.features.family("density", *self.spec.match.features)
        self._select = np.eye(len(self.used))[:, self.used]

    def add_learned(self, learned: LearnedFeatures) -> None:
        parts = np.array_split(self.tiling.tiles, len(self.tiling.tiles) // 2000 + 1)
        more = np.concatenate([learned.sums(self.generator.layout.read_tiles(part)) for part in parts])
        candidates = self.tiling.candidates + learned.candidates(self._real.shape[1])
        self.learned = learned
        self._use(Evidence(self.tiling, candidates, np.hstack([self._real, more])))

    def scenario(self, point: np.ndarray) -> Scenario | None:
        try:
            return self.generator.scenario(self.space.values(point))
        except ImpossibleHistory:
            return None

    def first_design(self, rng: np.random.Generator) -> np.ndarray:
        """Points from all over the ranges, less those whose SNP density is hopelessly far off."""
        sobol, wanted = qmc.Sobol(len(self.space.free), rng=rng), self.effort.points
        points: list[np.ndarray] = []
        misses: list[float] = []
        while sum(miss < 1 for miss in misses) < wanted and len(points) < 16 * wanted:
            for point in sobol.random(128):
                points.append(point)
                try:
                    scenario = self.generator.scenario(self.space.values(point))
                    density = self.generator.snp_densities(scenario, 3, rng).mean()
                    misses.append(abs(math.log(density * self.generator.layout.spacing + 1e-12)))
                except ImpossibleHistory:
                    misses.append(math.inf)
        return np.array(points)[np.argsort(np.maximum(misses, 1), kind="stable")[:wanted]]

    def tile_sums(self, points: np.ndarray, tiles: int, rng: np.random.Generator) -> list[np.ndarray | None]:
        """For each point, the (tiles, columns) sums of simulated tiles; None if it cannot be simulated."""

        def simulate(job: tuple[np.ndarray, np.random.Generator]) -> tuple[np.ndarray, Regions] | None:
            places = self.tiling.draw(tiles, job[1])
            try:
                regions = self.generator.regions(
                    self.generator.scenario(self.space.values(job[0])), places, job[1]
                )
            except ImpossibleHistory:
                return None
            return self.tiling.sums(regions, places), regions

        made = thread_map(simulate, zip(points, split(rng, len(points)), strict=True))
        if self.learned:
            return [one and np.hstack([one[0], self.learned.sums(one[1])]) for one in made]
        return [one and one[0] for one in made]

    def simulate(self, design: np.ndarray, tiles: int, rng: np.random.Generator, what: str) -> Round:
        kept, halves = [], []
        slabs = np.array_split(design, min(len(design), max(8, len(design) * tiles // 5000)))
        for slab in track(slabs, what):
            for point, sums in zip(slab, self.tile_sums(slab, tiles, rng), strict=True):
                if sums is not None:
                    kept.append(point)
                    halves.append([sums[0::2].sum(axis=0), sums[1::2].sum(axis=0)])
        if len(kept) < len(design) / 5:
            raise PopgenError(
                f"model {self.generator.model.name}: only {len(kept)} of {len(design)} points in the ranges "
                "could be simulated. Look for epochs that change order, or huge sizes times `mut`."
            )
        features, noise = self.features.unbiased(np.array(halves))
        return Round(np.array(kept), features, _second_moment(noise))

    def _own(self, covariance: np.ndarray) -> np.ndarray:
        return covariance[np.ix_(self.used, self.used)]

    def _data_noise(self, per_tile: np.ndarray) -> np.ndarray:
        independent = _shrunk(per_tile, 0) / self.evidence.tiles
        return self._own(independent) * self.evidence.linkage_factor(independent)

    def _allow_for_misfit(
        self, emulator: Emulator, noise: np.ndarray, best: np.ndarray
    ) -> tuple[np.ndarray, dict[str, float]]:
        residual = (self.features.observed - emulator.predict(best[None])[0])[self.used]
        return discrepancy(self.features, self.used, residual, noise, len(best))

    def next_design(self, made: Round, tiles: int, next_tiles: int, rng: np.random.Generator) -> np.ndarray:
        emulator = Emulator(self.space, made.design, made.features)
        shrinkage = max(_SHRINKAGE, 0.3 * self.used.sum() / len(made.design))
        error = _shrunk(self._own(_second_moment(emulator.errors)), shrinkage)
        data = _shrunk(self._data_noise(made.noise * tiles), shrinkage)
        # The part of a point's error that is not noise does not fall with more tiles.
        spread = error - _shrunk(self._own(made.noise), shrinkage) * 0.5 * (1 - tiles / next_tiles)
        spread = (spread if np.linalg.eigvalsh(spread - error / 4)[0] > 0 else error) + 4 * data
        observed, points = self.features.observed, self.effort.points
        whiten = self._select @ whitener(spread, 0)
        draws = emulator.posterior(observed, whiten, points, rng)
        misfit, _ = self._allow_for_misfit(
            emulator, data + error / 3, emulator.central(observed, whiten, draws)
        )
        if misfit.any():
            draws = emulator.posterior(observed, self._select @ whitener(spread + 6 * misfit, 0), points, rng)
        return draws

    def summaries(self, made: Round, draws: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        """Compress the features, weighting them by their noise and by the model's error in them."""
        emulator = Emulator(self.space, made.design, made.features)
        observed, count = self.features.observed, len(self.space.free)
        error = _shrunk(self._own(_second_moment(emulator.errors)), 0.1)
        best = emulator.central(observed, self._select @ whitener(error, 0), draws)
        sums = self.tile_sums(self._possible(best, draws)[None].repeat(16, axis=0), 250, rng)
        per_tile = tile_covariance(self.features, np.concatenate([part for part in sums if part is not None]))
        data = _shrunk(self._data_noise(per_tile), _SHRINKAGE)
        noise = data + error * emulator.leverage(best[None]).mean()
        misfit = np.zeros_like(noise)
        sizes: dict[str, float] = {}
        for attempt in range(3):
            whiten = self._select @ whitener(noise + misfit, 0)
            best = emulator.central(observed, whiten, draws)
            if attempt < 2:
                misfit, sizes = self._allow_for_misfit(emulator, noise, best)
        compress = emulator.leading(whiten, draws, count + 3)
        covariance = sampling_covariance(self.evidence, compress, per_tile)
        covariance += compress[self.used].T @ misfit @ compress[self.used]
        doubt = compress[self.used].T @ (noise - data) @ compress[self.used]
        whiten = compress @ whitener(covariance + doubt, 1e-9)
        design = self._final_design(emulator, observed, whiten, rng)
        compress = compress @ whitener(covariance, 1e-9)
        return {"compress": compress, "per_tile": per_tile, "misfit": sizes, "design": design}

    def _possible(self, best: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`best`, or the nearest draw for which the model has a history."""
        nearest = draws[np.argsort((((draws - best) / (draws.std(axis=0) + 1e-12)) ** 2).sum(axis=1))]
        for point in [best, *nearest]:
            if self.scenario(point):
                return point
        raise PopgenError(f"model {self.generator.model.name}: its epochs are out of order at the best fit")

    def _final_design(
        self, emulator: Emulator, observed: np.ndarray, whiten: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Wide enough for slopes that stand out of the simulations' noise, and no wider: features bend."""
        points = self.effort.points
        width = math.sqrt(10 * whiten.shape[1] * self.evidence.tiles / (points * self.effort.final_tiles))
        near, far = (emulator.posterior(observed, whiten / w, points, rng) for w in (1, np.clip(width, 2, 4)))
        return np.vstack([near[: round(_NARROW * points)], far[round(_NARROW * points) :]])

    def conclude(self, made: Round, compress: np.ndarray, rng: np.random.Generator) -> dict[str, Any]:
        """The posterior from all final simulations so far. `compress` gives summaries of unit variance."""
        emulator = Emulator(self.space, made.design, made.features @ compress)
        # Errors clearly above the simulations' own noise are the polynomial's.
        noise, unit = _shrunk(compress.T @ made.noise @ compress, 1e-6), np.eye(compress.shape[1])
        excess, directions = linalg.eigh(_second_moment(emulator.errors), noise)
        chance = 1.3 * (1 + 2 * math.sqrt(len(noise) / len(made.design))) ** 2
        if excess.max() > chance:
            unexplained = (noise @ directions * (excess - chance).clip(0)) @ (noise @ directions).T
            compress = compress @ whitener(unit + unexplained / _FAR_TO_NEAR, 0)
            emulator = Emulator(self.space, made.design, made.features @ compress)
        observed = self.features.observed @ compress
        draws = emulator.posterior(observed, None, _WALKERS, rng)
        if len(made.design) % self.effort.points:  # some points had no history, so some draws may have none
            possible = [self.scenario(draw) is not None for draw in draws]
            draws = draws[possible] if sum(possible) > 100 else draws
        doubt = np.median(emulator.leverage(draws), axis=0) * (emulator.errors**2).mean(axis=0)
        whiten = unit / np.sqrt(1 + doubt)
        best = self._possible(emulator.central(observed, whiten, draws), draws)

        every = Emulator(self.space, made.design, made.features)
        scale = np.sqrt(every.leverage(best[None])[0])
        moves = [
            moved - moved.mean(axis=0) for moved in (every.predict(draws), emulator.predict(draws) @ whiten)
        ]
        return {
            "draws": draws,
            "best": best,
            "predicted": every.predict(best[None])[0],
            "prediction_noise": _second_moment(every.errors * scale),
            # The predicted features follow the summaries by their posterior covariance with them.
            "response": moves[0].T @ moves[1] / len(draws) @ (compress @ whiten).T,
            "settled": shift(made.design, draws) < 1.5,
            "noise_share": float(doubt.mean()),
            "design": self._final_design(emulator, observed, whiten, rng),
        }


def shift(design: np.ndarray, draws: np.ndarray) -> float:
    """How far the draws' mean lies from the design's, in the design's standard deviations."""
    whiten = whitener(np.atleast_2d(np.cov(design.T)), 1e-9)
    return float(
        np.abs(np.linalg.norm((draws.mean(axis=0) - design.mean(axis=0)) @ whiten)) / len(whiten) ** 0.25
    )


def narrowing(design: np.ndarray, draws: np.ndarray) -> float:
    """The largest factor by which the draws are narrower than the design, in any direction."""
    old, new = (_shrunk(np.atleast_2d(np.cov(points.T)), 1e-9) for points in (design, draws))
    return math.sqrt(linalg.eigvalsh(old, new)[-1])
