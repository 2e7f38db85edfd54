"""One population's size through time, from its spectrum and the spacing of its heterozygous sites.

The log size takes a heavy-tailed random walk over epochs that are even in log time. The estimate is the
posterior's mode, and the band comes from Godambe's sandwich over the genome's blocks: individuals share their
deep ancestry, so their likelihoods are not independent of each other or of the spectrum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .fit_expected import ExpectedSpectrum, Prior, Quadratic, jacobian, minimise
from .fit_pairs import HomozygousRuns, PairModel
from .sim_generator import MAX_BLOCKS
from .sim_spectrum import Epochs

#: The first epoch ends here, and the last starts at this many times Watterson's size; they are about this
#: wide in log time, and no more than _MOST_EPOCHS.
_YOUNGEST, _OLDEST, _WIDTH, _MOST_EPOCHS = 20, 24, 0.3, 40
#: The random walk's scale over a unit of log time, and its degrees of freedom.
WALK, FREEDOM = 0.4, 3.0
#: The standard deviation of the log factor that errors put on singletons.
SINGLETON_ERROR = 0.15
#: A prior with this many degrees of freedom is normal. Sizes and `reco` have this sd about a first guess.
NORMAL, VAGUE = 1e3, 3.0
#: The blocks' scatter is shrunk toward what the likelihoods claim, with the weight of this many blocks.
_PRIOR_BLOCKS = 30
#: Epochs blur the truth, which adds about this to the sd of a log size.
_BLUR = 0.05


class Curve(NamedTuple):
    point: np.ndarray
    covariance: np.ndarray
    #: Of the data alone, and of it with the prior.
    information: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True)
class CurveModel:
    """A point holds each epoch's log size, from the present; the log of `reco`; and the log factor on
    singletons."""

    starts: np.ndarray
    #: Watterson's size, and the rate of SNPs that are seen.
    size: float
    mut: float
    allows_errors: bool

    @classmethod
    def around(cls, size: float, mut: float, *, allows_errors: bool) -> "CurveModel":
        youngest, oldest = min(_YOUNGEST, size / 10), _OLDEST * size
        epochs = min(round(math.log(oldest / youngest) / _WIDTH), _MOST_EPOCHS)
        return cls(np.append(0, np.geomspace(youngest, oldest, epochs)), size, mut, allows_errors)

    @property
    def start(self) -> np.ndarray:
        return np.log([*[self.size] * len(self.starts), self.mut, 1])

    def epochs(self, point: np.ndarray) -> Epochs:
        return Epochs(np.column_stack([np.diff(self.starts, append=np.inf), np.exp(point[:-2])])[::-1])

    def prior(self) -> Prior:
        count, unit = len(self.starts), np.eye(len(self.starts) + 2)
        step = WALK * math.sqrt(math.log(self.starts[2] / self.starts[1]))
        rows = np.vstack([np.diff(unit[:count], axis=0), unit[:count].mean(axis=0), unit[count:]])
        scale = [*[step] * (count - 1), VAGUE, VAGUE, SINGLETON_ERROR if self.allows_errors else 1e-4]
        return Prior(
            rows, rows @ self.start, np.array(scale), np.array([*[FREEDOM] * (count - 1), *[NORMAL] * 3])
        )

    def fit(self, spectrum: ExpectedSpectrum | None, runs: HomozygousRuns | None, start: np.ndarray) -> Curve:
        prior, scatter = self.prior(), {}
        # False calls in one individual, if they made all the singletons.
        singles = 0.0
        if spectrum and self.allows_errors:
            singles = (
                spectrum.sums(self.epochs(start))[spectrum.singletons].sum()
                * 2
                / spectrum.problem.generator.layout.haplotypes
            )

        def pair_model(point: np.ndarray) -> PairModel:
            excess = np.logaddexp(0, 100 * math.expm1(point[-1]) - 2) / 100  # a smooth max(., 0)
            return PairModel(self.starts, np.exp(point[:-2]), self.mut, math.exp(point[-2]), singles * excess)

        def objective(point: np.ndarray) -> Quadratic:
            total = prior.at(point)
            if spectrum:
                residuals, slopes = jacobian(
                    lambda x: spectrum.residuals(self.epochs(x), math.exp(x[-1])), point
                )
                total = total.plus(Quadratic.of_squares(residuals, slopes))
                scatter["slopes"] = slopes
            if runs:
                # Recent ancestry is each individual's own, and deep ancestry shared by all: a weight between
                # the two.
                weight, (log_likelihood, scores) = runs.individuals**-0.5, runs.scores(pair_model, point)
                centred = scatter["cells"] = scores - np.outer(runs.share, scores.sum(axis=0))
                total = total.plus(
                    Quadratic(
                        -weight * log_likelihood, -weight * scores.sum(axis=0), weight * centred.T @ centred
                    )
                )
            return total

        point, best = minimise(objective, start, self.start + np.array([[-9], [9]]))
        best = objective(point)
        information = best.information - prior.at(point).information
        # Without runs there is nothing to correct: the spectrum's noise was measured from the blocks.
        by_block = np.zeros((MAX_BLOCKS, len(point)))
        if runs:
            np.add.at(by_block, runs.block, scatter["cells"] * runs.individuals**-0.5)
        if spectrum and runs:
            evidence = spectrum.problem.evidence
            by_block[evidence.block_ids] += (
                evidence.influence[:, spectrum.used] @ spectrum.whiten @ scatter["slopes"]
            )
        blocks = by_block.any(axis=1).sum()
        variance = (blocks * by_block.T @ by_block + _PRIOR_BLOCKS * information) / (blocks + _PRIOR_BLOCKS)
        inverse = np.linalg.inv(best.information)
        covariance = inverse @ (variance + best.information - information) @ inverse
        covariance[:-2, :-2] += _BLUR**2 * np.eye(len(self.starts))
        return Curve(point, covariance, information, best.information)
