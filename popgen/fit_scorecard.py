"""A fit's predicted features beside the real ones, block by block: `scorecard.h5`, which `compare` reads."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .compute import thread_map
from .fit_features import Evidence, Features, Tiling
from .gan_windows import split
from .sim_generator import Generator, Scenario
from .storage import new_hdf5, open_hdf5

FORMAT = "popgen-scorecard/1"
#: A feature gives the simulations away when it is off by this many standard errors, and by this share.
_TELLING_Z, _TELLING_SHARE = 5.0, 0.02


class Prediction(NamedTuple):
    """A fitted model's features."""

    mean: np.ndarray
    #: The covariance of `mean` that comes from a finite number of simulations.
    noise: np.ndarray
    #: The covariance of the features of one tile.
    per_tile: np.ndarray
    #: How `mean` would change with the observed features, had the fit seen others.
    response: np.ndarray


class Scorecard(NamedTuple):
    prediction: Prediction
    observed: np.ndarray
    #: (blocks, features) each block's share in `observed`, and (blocks,) its share of the bases.
    influence: np.ndarray
    share: np.ndarray
    #: (blocks,) those that the fit never saw, or can be refitted without through `response`.
    scorable: np.ndarray
    tiles: int


def tile_covariance(features: Features, sums: np.ndarray) -> np.ndarray:
    influence = features.influence(sums)
    return influence.T @ influence * len(sums)


def predict(
    generator: Generator, scenario: Scenario, tiling: Tiling, features: Features, rng: np.random.Generator
) -> Prediction:
    """By simulation at one point, for a fit that holds its own blocks out."""

    def simulate(rng: np.random.Generator) -> np.ndarray:
        places = tiling.draw(250, rng)
        return tiling.sums(generator.regions(scenario, places, rng), places)

    sums = np.concatenate(thread_map(simulate, split(rng, int(np.clip(len(tiling.tiles) // 250, 16, 200)))))
    per_tile = tile_covariance(features, sums)
    return Prediction(features.of(sums.sum(axis=0)), per_tile / len(sums), per_tile, np.zeros_like(per_tile))


def telling_features(evidence: Evidence, prediction: Prediction) -> list[dict[str, Any]]:
    """The features in which simulations clearly differ from the real genome, the worst first."""
    independent = prediction.per_tile / evidence.tiles + 1e-14 * np.eye(len(prediction.mean))
    variance = np.maximum(
        np.diag(evidence.covariance), np.diag(independent) * evidence.linkage_factor(independent)
    )
    excess = prediction.mean - evidence.features.observed
    z = excess / np.sqrt(variance + np.diag(prediction.noise))
    return [
        {
            "name": evidence.features.items[i].name,
            "simulated_excess": float(np.expm1(excess[i])),
            "z": float(z[i]),
        }
        for i in np.argsort(-abs(z))
        if abs(z[i]) > _TELLING_Z and abs(excess[i]) > _TELLING_SHARE
    ]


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
