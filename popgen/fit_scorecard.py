"""A fit's predicted features beside the real ones, block by block: `scorecard.h5`, which `compare` reads."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from .compute import thread_map
from .fit_emulator import whitener
from .fit_families import Feature
from .fit_features import Evidence, Tiling
from .fit_problem import Problem
from .gan_windows import split
from .sim_generator import Generator, Scenario
from .storage import new_hdf5, open_hdf5

FORMAT = "popgen-scorecard/1"
_JOB_TILES, _FEWEST_JOBS, _MOST_TILES = 250, 16, 50_000
#: Added to correlations: shares that sum to one would otherwise seem to be known exactly.
_SHRINKAGE = 0.02


class Prediction(NamedTuple):
    """A fitted model's features."""

    mean: np.ndarray
    #: The covariance of `mean` that comes from a finite number of simulations.
    noise: np.ndarray
    #: The covariance of the features of one tile.
    per_tile: np.ndarray
    #: How `mean` would change with the observed features, had the fit seen others.
    response: np.ndarray

    def first(self, count: int) -> "Prediction":
        """Of the first `count` features alone."""
        return Prediction(self.mean[:count], *(matrix[:count, :count] for matrix in self[1:]))


class Residuals(NamedTuple):
    """Of some features: predicted less observed, and the covariance that chance gives that."""

    features: list[Feature]
    excess: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, problem: Problem, prediction: Prediction, chosen: np.ndarray) -> "Residuals":
        evidence, features = problem.evidence, problem.evidence.features
        noise = evidence.noise(prediction.per_tile)
        # A feature whose blocks scatter more than the others' keeps its own variance.
        noise += np.diag((np.diag(evidence.covariance) - np.diag(noise)).clip(0))
        noise += prediction.noise + problem.tolerance(features)
        excess = prediction.mean - features.observed
        return cls(
            list(itertools.compress(features.items, chosen)), excess[chosen], noise[np.ix_(chosen, chosen)]
        )

    @property
    def z(self) -> np.ndarray:
        return self.excess / np.sqrt(np.diag(self.noise))

    def surprise(self, fitted: int) -> float:
        """Chi-square over its 99.9% point, after so many parameters were fitted to these features."""
        if not len(self.excess):
            return 0.0
        chi_square = ((self.excess @ whitener(self.noise, _SHRINKAGE)) ** 2).sum()
        return float(chi_square / stats.chi2.isf(1e-3, max(len(self.excess) - fitted, 1)))


class Scorecard(NamedTuple):
    prediction: Prediction
    observed: np.ndarray
    #: (blocks, features) each block's share in `observed`, and (blocks,) its share of the bases.
    influence: np.ndarray
    share: np.ndarray
    #: (blocks,) those that the fit never saw, or can be refitted without through `response`.
    scorable: np.ndarray
    tiles: int
    #: The place among the features of each one that the fit answers for, by name.
    claimed: dict[str, int]


def simulated_sums(
    generator: Generator, scenario: Scenario, tiling: Tiling, tiles: int, rng: np.random.Generator
) -> np.ndarray:
    """Of about so many tiles, and enough for their covariance."""

    def simulate(rng: np.random.Generator) -> np.ndarray:
        places = tiling.draw(_JOB_TILES, rng)
        return tiling.sums(generator.regions(scenario, places, rng), places)

    return np.concatenate(thread_map(simulate, split(rng, max(tiles // _JOB_TILES, _FEWEST_JOBS))))


def predict(
    generator: Generator, scenario: Scenario, evidence: Evidence, rng: np.random.Generator
) -> Prediction:
    """By simulation at one point, for a fit that holds its own blocks out."""
    sums = simulated_sums(generator, scenario, evidence.tiling, min(evidence.tiles, _MOST_TILES), rng)
    per_tile = evidence.features.tile_covariance(sums)
    return Prediction(
        evidence.features.of(sums.sum(axis=0)), per_tile / len(sums), per_tile, np.zeros_like(per_tile)
    )


def write_scorecard(path: Path, problem: Problem, prediction: Prediction, scorable: np.ndarray) -> None:
    """`scorable` marks the layout's blocks."""
    evidence = problem.evidence
    with new_hdf5(path, FORMAT) as file:
        file.attrs["tiles"] = evidence.tiles
        file.update(prediction._asdict())
        file["no_say"] = [i for i, one in enumerate(evidence.features.items) if not problem.answers_for(one)]
        file.update(
            observed=evidence.features.observed, influence=evidence.influence, share=evidence.block_share
        )
        file.update(
            scorable=scorable[evidence.block_ids], names=[item.name for item in evidence.features.items]
        )


def read_scorecard(path: Path) -> Scorecard:
    with open_hdf5(path, FORMAT) as file:
        prediction = Prediction(*(file[name][()] for name in Prediction._fields))
        observed, influence, share, scorable = (file[name][()] for name in Scorecard._fields[1:-2])
        no_say = set(file.get("no_say", ()))
        claimed = {name: i for i, name in enumerate(file["names"].asstr()) if i not in no_say}
        return Scorecard(prediction, observed, influence, share, scorable, int(file.attrs["tiles"]), claimed)
