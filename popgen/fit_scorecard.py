"""A fit's predicted features beside the real ones, block by block: `scorecard.h5`, which `compare` reads."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .compute import thread_map
from .fit_features import Evidence
from .gan_windows import split
from .sim_generator import Generator, Scenario
from .storage import new_hdf5, open_hdf5

FORMAT = "popgen-scorecard/1"
#: A prediction simulates about as many tiles as the data has, within these numbers of jobs of this size.
_JOB_TILES, _JOBS = 250, (16, 200)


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


class Scorecard(NamedTuple):
    prediction: Prediction
    observed: np.ndarray
    #: (blocks, features) each block's share in `observed`, and (blocks,) its share of the bases.
    influence: np.ndarray
    share: np.ndarray
    #: (blocks,) those that the fit never saw, or can be refitted without through `response`.
    scorable: np.ndarray
    tiles: int


def predict(
    generator: Generator, scenario: Scenario, evidence: Evidence, rng: np.random.Generator
) -> Prediction:
    """By simulation at one point, for a fit that holds its own blocks out."""
    tiling, features = evidence.tiling, evidence.features

    def simulate(rng: np.random.Generator) -> np.ndarray:
        places = tiling.draw(_JOB_TILES, rng)
        return tiling.sums(generator.regions(scenario, places, rng), places)

    sums = np.concatenate(
        thread_map(simulate, split(rng, int(np.clip(len(tiling.tiles) // _JOB_TILES, *_JOBS))))
    )
    per_tile = features.tile_covariance(sums)
    return Prediction(features.of(sums.sum(axis=0)), per_tile / len(sums), per_tile, np.zeros_like(per_tile))


def write_scorecard(path: Path, evidence: Evidence, prediction: Prediction, scorable: np.ndarray) -> None:
    """`scorable` marks the layout's blocks."""
    with new_hdf5(path, FORMAT) as file:
        file.attrs["tiles"] = evidence.tiles
        file.update(prediction._asdict())
        file.update(
            observed=evidence.features.observed, influence=evidence.influence, share=evidence.block_share
        )
        file.update(
            scorable=scorable[evidence.block_ids], names=[item.name for item in evidence.features.items]
        )


def read_scorecard(path: Path) -> Scorecard:
    with open_hdf5(path, FORMAT) as file:
        prediction = Prediction(*(file[name][()] for name in Prediction._fields))
        observed, influence, share, scorable = (file[name][()] for name in Scorecard._fields[1:-1])
        return Scorecard(prediction, observed, influence, share, scorable, int(file.attrs["tiles"]))
