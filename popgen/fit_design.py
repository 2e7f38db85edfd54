"""Designs of points in the unit cube of the free parameters, and the features of simulations at them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import qmc

from .compute import thread_map, track
from .errors import PopgenError
from .fit_emulator import monomials
from .fit_features import Evidence
from .gan_windows import split
from .sim_generator import Generator, Scenario
from .sim_models import ImpossibleHistory, Space
from .sim_regions import Regions

#: A design has at least this many points, and 2.5 for each of the emulator's terms and 3 for each feature.
_FEWEST_POINTS = 200
#: Tiles at a point in the first round; each round has about _GROWTH times those of the one before.
_FIRST_TILES, _GROWTH = 8, 2.3
#: In the last round of the search, and in the final step: the fewest tiles at a point, and the simulated
#: tiles for each real one.
_SEARCH_EFFORT, _FINAL_EFFORT = (32, 6), (48, 10)
#: Real tiles beyond these add no effort: no model fits so much data to within its noise.
_MOST_TILES = 25_000
#: The first design keeps points whose SNP density is within a factor e of the data's, from at most this many
#: times as many.
_CANDIDATES = 16
#: Jobs, and full tiles in each, behind the covariance of one tile.
_COVARIANCE_JOBS, _COVARIANCE_TILES = 16, 250
#: Tiles between two updates of the progress bar.
_SLAB = 5000


class Effort(NamedTuple):
    """Design points in a round, and tiles at each in the last round of the search in the final step, and at
    first."""

    points: int
    search_tiles: int
    final_tiles: int
    first_tiles: int

    @classmethod
    def of(cls, space: Space, evidence: Evidence, factor: float) -> Self:
        terms = len(monomials(space))
        points = max(_FEWEST_POINTS, 5 * terms // 2, 3 * len(evidence.features.items))
        loci = evidence.tiles_for_one
        real = min(evidence.tiles, _MOST_TILES * loci)
        tiles = [
            factor * max(least * loci, times * real / points)
            for least, times in (_SEARCH_EFFORT, _FINAL_EFFORT)
        ]
        return cls(points, *(2 * round(max(_FIRST_TILES * loci, count) / 2) for count in (*tiles, 0)))

    def tiles_in(self, round_: int) -> int:
        rounds = max(3, round(math.log(self.search_tiles / self.first_tiles, _GROWTH)))
        growth = (self.search_tiles / self.first_tiles) ** min(1, round_ / rounds)
        return 2 * round(self.first_tiles * growth / 2)

    @property
    def expected_tiles(self) -> int:
        return self.points * (sum(map(self.tiles_in, range(5))) + self.final_tiles)


class Round(NamedTuple):
    design: np.ndarray
    features: np.ndarray
    #: The covariance of one point's simulation noise.
    noise: np.ndarray


@dataclass(frozen=True)
class Simulator:
    """Runs the generator at points of a space, and gives the features that the evidence has."""

    generator: Generator
    space: Space
    evidence: Evidence
    effort: Effort

    def scenario(self, point: np.ndarray) -> Scenario | None:
        try:
            return self.generator.scenario(self.space.values(point))
        except ImpossibleHistory:
            return None

    def nearest_possible(self, best: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`best`, or the nearest draw for which the model has a history."""
        nearest = draws[np.argsort((((draws - best) / (draws.std(axis=0) + 1e-12)) ** 2).sum(axis=1))]
        for point in [best, *nearest]:
            if self.scenario(point):
                return point
        raise PopgenError(f"model {self.generator.model.name}: its epochs are out of order at the best fit")

    def first_design(self, rng: np.random.Generator) -> np.ndarray:
        """Sobol points from all over the ranges, less those whose SNP density is hopelessly far off."""
        sobol, wanted = qmc.Sobol(len(self.space.free), rng=rng), self.effort.points
        points: list[np.ndarray] = []
        misses: list[float] = []
        while sum(miss < 1 for miss in misses) < wanted and len(points) < _CANDIDATES * wanted:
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
        generator, tiling = self.generator, self.evidence.tiling

        def simulate(job: tuple[np.ndarray, np.random.Generator]) -> tuple[Regions, np.ndarray] | None:
            point, rng = job
            places = tiling.draw(tiles, rng)
            try:
                return generator.regions(generator.scenario(self.space.values(point)), places, rng), places
            except ImpossibleHistory:
                return None

        def sums(made: tuple[Regions, np.ndarray] | None) -> np.ndarray | None:
            return tiling.sums(*made) if made else None

        jobs = zip(points, split(rng, len(points)), strict=True)
        if tiling.uses_threads:
            return list(map(sums, thread_map(simulate, jobs)))
        return thread_map(lambda job: sums(simulate(job)), jobs)

    def tile_covariance(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        tiles = _COVARIANCE_TILES * self.effort.first_tiles // _FIRST_TILES
        sums = self.tile_sums(point[None].repeat(_COVARIANCE_JOBS, axis=0), tiles, rng)
        return self.evidence.features.tile_covariance(
            np.concatenate([part for part in sums if part is not None])
        )

    def round(self, design: np.ndarray, tiles: int, rng: np.random.Generator, what: str) -> Round:
        kept, halves = [], []
        for slab in track(
            np.array_split(design, min(len(design), max(8, len(design) * tiles // _SLAB))), what
        ):
            for point, sums in zip(slab, self.tile_sums(slab, tiles, rng), strict=True):
                if sums is not None:
                    kept.append(point)
                    halves.append([sums[0::2].sum(axis=0), sums[1::2].sum(axis=0)])
        if len(kept) < len(design) / 5:
            raise PopgenError(
                f"model {self.generator.model.name}: only {len(kept)} of {len(design)} points in the ranges "
                "could be simulated. Look for epochs that change order, or huge sizes times `mut`."
            )
        features, noise = self.evidence.features.unbiased(np.array(halves))
        return Round(np.array(kept), features, noise.T @ noise / len(noise))
