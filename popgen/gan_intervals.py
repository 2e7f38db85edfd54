"""From posterior draws to reported intervals, and the allowance for a model that does not fit."""

from typing import Any

import numpy as np
from scipy import linalg, optimize, stats

from .gan_emulator import whitener
from .gan_features import Evidence, Features
from .gan_model import Space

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
