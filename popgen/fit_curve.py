"""One population's size through time, from its spectrum and the spacing of its heterozygous sites.

The log size takes a heavy-tailed random walk over epochs that are even in log time. The band is the
posterior's, widened by Godambe's sandwich over the genome's blocks: individuals share their deep ancestry, so
their likelihoods are not independent of each other or of the spectrum.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .fit_expected import ExpectedSpectrum, Quadratic, StudentPrior, jacobian, minimise
from .fit_pairs import HomozygousRuns, PairModel
from .sim_generator import MAX_BLOCKS
from .sim_spectrum import Epochs

#: The first epoch ends here, and the last starts at this many times Watterson's size; they are about this
#: wide in log time, and no more than _MOST_EPOCHS.
_YOUNGEST, _OLDEST, _WIDTH, _MOST_EPOCHS = 20, 24, 0.3, 40
#: The random walk's scale over a unit of log time, and its degrees of freedom.
WALK, FREEDOM = 0.25, 2.0
#: The scale of the log factor that errors put on singletons. Most files have few, and some have many.
SINGLETON_ERROR, ERROR_FREEDOM = 0.05, 2.0
#: A prior with this many degrees of freedom is normal. Sizes and `reco` have this sd about a first guess.
NORMAL, VAGUE = 1e3, 3.0
#: False calls are guessed at this share of the heterozygous sites, with this sd of the log.
_FALSE_CALLS, _GUESS = 2e-3, 1.5
#: The blocks' scatter is shrunk toward what the likelihoods claim, with the weight of this many blocks.
_PRIOR_BLOCKS = 30
#: Epochs blur the truth, which adds about this to the sd of a log size.
_BLUR = 0.05
#: A point holds logs: of each epoch's size from the present, of two rates that only runs of homozygosity
#: show, and of the factor on singletons.
SIZES, RATES, SINGLETONS = slice(-3), slice(-3, -1), -1


class Curve(NamedTuple):
    #: The posterior's mode.
    point: np.ndarray
    #: There: the data's likelihood, and the information of the posterior.
    data: Quadratic
    curvature: np.ndarray
    #: How many times wider than the likelihood claims each parameter's interval must be.
    widening: np.ndarray


@dataclass(frozen=True)
class CurveModel:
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
        rates = self.mut * np.array([1, 4 * self.size * _FALSE_CALLS])
        return np.log([*[self.size] * len(self.starts), *rates, 1])

    @property
    def bounds(self) -> np.ndarray:
        return self.start + np.array([[-9], [9]])

    def epochs(self, point: np.ndarray) -> Epochs:
        return Epochs(np.column_stack([np.diff(self.starts, append=np.inf), np.exp(point[SIZES])])[::-1])

    def pairs(self, point: np.ndarray) -> PairModel:
        return PairModel(self.starts, np.exp(point[SIZES]), self.mut, *np.exp(point[RATES]))

    def prior(self) -> StudentPrior:
        count, unit = len(self.starts), np.eye(len(self.start))
        step = WALK * math.sqrt(math.log(self.starts[2] / self.starts[1]))
        rows = np.vstack([np.diff(unit[SIZES], axis=0), unit[SIZES].mean(axis=0), unit[count:]])
        errors = SINGLETON_ERROR if self.allows_errors else 1e-4
        scale = [*[step] * (count - 1), VAGUE, VAGUE, _GUESS, errors]
        freedom = [*[FREEDOM] * (count - 1), *[NORMAL] * 3, ERROR_FREEDOM if self.allows_errors else NORMAL]
        return StudentPrior(rows, rows @ self.start, np.array(scale), np.array(freedom))

    def fit(self, spectrum: ExpectedSpectrum | None, runs: HomozygousRuns | None, start: np.ndarray) -> Curve:
        def evaluate(point: np.ndarray) -> tuple[Quadratic, np.ndarray]:
            """The likelihood, and each block's pull on the parameters."""
            total, by_block = Quadratic(0, 0 * point, np.diag(0 * point)), np.zeros((MAX_BLOCKS, len(point)))
            if spectrum:
                residuals, slopes = jacobian(lambda x: self.residuals(spectrum, x), point)
                total, evidence = Quadratic.of_squares(residuals, slopes), spectrum.problem.evidence
                by_block[evidence.block_ids] = evidence.influence[:, spectrum.used] @ spectrum.whiten @ slopes
            if runs:
                # Recent ancestry is each individual's own, and deep ancestry shared by all: a weight between.
                weight, (value, scores) = runs.individuals**-0.5, runs.scores(self.pairs, point)
                score = scores.sum(axis=0)
                centred = scores - np.outer(runs.share, score)
                total = total.plus(Quadratic(-weight * value, -weight * score, weight * centred.T @ centred))
                np.add.at(by_block, runs.block, weight * centred)
            return total, by_block

        prior = self.prior()
        point, best = minimise(lambda x: evaluate(x)[0].plus(prior.at(x)), start, self.bounds)
        data, by_block = evaluate(point)
        # Without runs there is nothing to correct: the spectrum's noise was measured from the blocks.
        blocks = by_block.any(axis=1).sum() if runs else 0
        excess = (by_block.T @ by_block - data.information) * blocks / (blocks + _PRIOR_BLOCKS)
        inverse = np.linalg.inv(best.information)
        widening = np.sqrt(1 + (np.diag(inverse @ excess @ inverse) / np.diag(inverse)).clip(0))
        return Curve(point, data, best.information, widening)

    def residuals(self, spectrum: ExpectedSpectrum, point: np.ndarray) -> np.ndarray:
        return spectrum.residuals(self.epochs(point), math.exp(point[SINGLETONS]))

    def band(self, curve: Curve, spectrum: ExpectedSpectrum, rng: np.random.Generator) -> np.ndarray:
        """(3, parameters): the estimate, and the ends of its 95% interval."""
        draws = self.prior().draws(curve.point, curve.data, slice(len(self.starts) - 1), rng)
        mean = draws.mean(axis=0)
        reach = (np.quantile(draws, [0.025, 0.975], axis=0) - mean) * curve.widening
        reach[:, SIZES] = np.sign(reach[:, SIZES]) * np.hypot(reach[:, SIZES], 2 * _BLUR)
        # Draws lie on the tangent of a curved ridge, so their mean is moved back to where the spectrum fits.
        whiten = np.linalg.inv(np.linalg.cholesky(np.cov(draws.T)))

        def misses(point: np.ndarray) -> np.ndarray:
            return np.append(self.residuals(spectrum, point), whiten @ (point - mean))

        best, _ = minimise(lambda x: Quadratic.of_squares(*jacobian(misses, x)), mean, self.bounds)
        return np.vstack([best, np.minimum(best, mean) + reach[0], np.maximum(best, mean) + reach[1]])
