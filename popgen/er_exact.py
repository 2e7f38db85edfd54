"""The likelihood of s without the Gaussian approximation: a hidden Markov model on a grid of frequencies.

It holds where alleles are rare, are lost or fix, and under strong selection. It costs about a hundred times
as much as the Gaussian one.
"""

import functools
from itertools import pairwise

import numpy as np
from scipy import interpolate, special, stats

from .er_baselines import carry_on
from .er_data import blocks

#: The grid of frequencies is even in the logit, with loss and fixation at its ends.
LOGIT_STEP = 0.25
GRID = np.r_[0, special.expit(np.arange(-32, 33) * LOGIT_STEP), 1]
#: Reads of an absent allele, from sequencing errors.
ERROR_RATE = 0.001
#: The largest log(1 + s) that is tried in either direction, and the number of values.
MAX_LOG_FITNESS, FITNESSES = 1.2, 61
#: An interval is crossed in at most so many steps, each with a beta distribution.
MAX_STEPS = 12
#: The log likelihood that a 95% interval gives up, and that within which the top counts as flat.
DROP, FLAT = stats.chi2.ppf(0.95, 1) / 2, 0.5


def _selection(span: int, count: int) -> np.ndarray:
    """Values of s, dense near 0 on the scale that `span` generations can resolve."""
    reach = np.arcsinh(MAX_LOG_FITNESS * span / 4)
    return np.expm1(4 / span * np.sinh(np.linspace(-reach, reach, count)))


def _step(s: float, generations: int, ne: float) -> np.ndarray:
    """(from, to). Mass between two points of the grid is shared between them so as to keep the mean."""
    inner = GRID[None, 1:-1]
    since = np.zeros(inner.shape, np.int64)
    mean, sd = carry_on(inner, since, np.array([s]), np.array([ne]), np.array([generations]))[:, 0]
    mean = np.clip(mean, 1e-12, 1 - 1e-12)
    size = np.clip(mean * (1 - mean) / np.maximum(sd**2, 1e-30) - 1, 1e-3, 1e4)
    a, b = mean * size, (1 - mean) * size
    shortfall = GRID * special.betainc(a, b, GRID) - mean * special.betainc(a + 1, b, GRID)
    matrix = np.eye(len(GRID))
    matrix[1:-1] = np.maximum(np.diff(np.diff(shortfall) / np.diff(GRID), prepend=0, append=1), 0)
    return matrix


@functools.lru_cache(64)
def transitions(span: int, generations: int, ne: float) -> np.ndarray:
    """(s, from, to) over some generations of a diploid experiment that lasts `span`."""
    matrices = []
    for s in _selection(span, FITNESSES):
        steps = min(1 + int(generations * (abs(s) / 3 + 5 / ne)), generations, MAX_STEPS)
        length, longer = divmod(generations, steps)
        matrix = np.linalg.matrix_power(_step(s, length, ne), steps - longer)
        matrices.append(
            matrix @ np.linalg.matrix_power(_step(s, length + 1, ne), longer) if longer else matrix
        )
    return np.array(matrices)


def log_likelihood(observed: np.ndarray, size: np.ndarray, times: np.ndarray, ne: np.ndarray) -> np.ndarray:
    """(SNP, s), for frequencies (SNP, row, time) that are each worth `size` independent draws.

    All rows start at one frequency, whose prior is even in the logit. `ne` is by interval.
    """
    # No sample can be sharper than the grid.
    size = size / (1 + size * observed * (1 - observed) * LOGIT_STEP**2 / 6)
    read = np.clip(GRID, ERROR_RATE, 1 - ERROR_RATE)

    def emission(time: int) -> np.ndarray:
        seen = observed[..., time, None]
        fit = size[..., time, None] * (seen * np.log(read) + (1 - seen) * np.log1p(-read))
        return np.exp(np.maximum(fit - fit.max(2, keepdims=True), -40)).reshape(-1, len(GRID))

    later, scale = np.ones((FITNESSES, 1, len(GRID))), np.zeros((FITNESSES, size[..., 0].size))
    for time, (before, now) in reversed(list(enumerate(pairwise(times.tolist()), 1))):
        later = (later * emission(time)) @ transitions(times[-1], now - before, ne[time - 1]).swapaxes(1, 2)
        if time % 8 == 0:  # often enough that nothing underflows
            top = later.max(2)
            later, scale = later / top[..., None], scale + np.log(top)
    by_row = (np.log(later * emission(0) + 1e-300) + scale[..., None]).reshape(FITNESSES, *size.shape[:2], -1)
    return special.logsumexp(by_row.sum(2)[..., 1:-1], 2).T


def exact_s(observed: np.ndarray, size: np.ndarray, times: np.ndarray, ne: np.ndarray) -> np.ndarray:
    """(3, SNP): the likeliest s and its 95% likelihood-ratio interval, from what `log_likelihood` takes.

    Where ever stronger selection fits as well, as when an allele fixes between two samples, that end is
    infinite (or -1), and the estimate is the weakest s that fits about as well as any.
    """
    s, found = _selection(times[-1], 20 * FITNESSES), []
    for rows in blocks(len(size), max(400 // size.shape[1], 1)):
        coarse = log_likelihood(observed[rows], size[rows], times, ne)
        fit = interpolate.CubicSpline(np.linspace(0, 1, FITNESSES), coarse, 1)(np.linspace(0, 1, len(s)))
        fit -= fit.max(1, keepdims=True)
        inside = fit > -DROP
        low = np.r_[-1, s][inside.argmax(1)]
        high = np.r_[np.inf, s[::-1]][inside[:, ::-1].argmax(1)]
        weakest = np.where(fit > -FLAT, np.abs(s), np.inf).argmin(1)
        found.append([s[np.where(inside[:, 0] | inside[:, -1], weakest, fit.argmax(1))], low, high])
    return np.hstack(found)
