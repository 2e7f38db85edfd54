"""Allele frequencies as beta distributions, carried by a mean m and a spread F = variance / (m (1 - m))."""

import functools
import math

import numba
import numpy as np
from scipy import special

#: The grid of the quantile table: logits of the mean and of the spread.
_MEANS, _SPREADS = np.linspace(-12, 12, 385), np.linspace(-14, 8, 221)


@numba.njit(cache=True, nogil=True, inline="always")
def advance(mean: float, spread: float, selection: float, drift: float) -> tuple[float, float]:
    """The moments after a time of drift and selection, by the Wright-Fisher diffusion closed with a beta.

    `selection` is the sum of s over the generations, with fitnesses 1 + s, 1 + s/2 and 1, and `drift` is
    the sum of 1 / (2 Ne).
    """
    steps = min(1 + int(abs(selection) * 2.5 + drift * 5), 100)
    push, quarter = min(max(selection / (2 * steps), -1.0), 1.0), min(drift / (4 * steps), 1.0)
    kept = (1 - quarter) / (1 + quarter)
    for _ in range(steps):
        spread = 1 - (1 - spread) * kept
        half = push * (1 - spread) / 2
        moved = mean * (1 + half) / (1 + half * (2 * mean - 1))
        spread += push * spread * (1 - mean - moved) * (1 - spread) ** 2 / (1 + spread)
        mean, spread = moved, 1 - (1 - spread) * kept
    return mean, spread


def spread_of(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return np.clip(sd**2 / np.maximum(mean * (1 - mean), 1e-12), 1e-9, 1 - 1e-6)


@functools.cache
def _quantile_table() -> np.ndarray:
    """How far below the mean the 5% point lies, in standard deviations."""
    mean = special.expit(_MEANS)[:, None]
    spread = special.expit(_SPREADS)
    low = special.betaincinv(mean * (1 / spread - 1), (1 - mean) * (1 / spread - 1), 0.05)
    return (mean - low) / np.sqrt(spread * mean * (1 - mean))


def interval(mean: np.ndarray, sd: np.ndarray, lost: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The 5% and 95% points of the beta distribution, from a table, widened where needed to hold the mean.

    A beta distribution has no mass on loss or fixation, so ends within `lost` of 0 or 1 move there.
    """
    low, high = _look_up(mean.ravel(), sd.ravel(), _quantile_table(), _MEANS, _SPREADS, lost)
    return low.reshape(mean.shape), high.reshape(mean.shape)


@numba.njit(cache=True, nogil=True)
def _look_up(
    mean: np.ndarray, sd: np.ndarray, table: np.ndarray, means: np.ndarray, spreads: np.ndarray, lost: float
) -> np.ndarray:
    ends = np.full((2, len(mean)), np.nan, np.float32)
    for cell in range(len(mean)):
        if math.isnan(mean[cell]):  # a generation that was not sampled has no place in the table
            continue
        m = min(max(float(mean[cell]), 1e-9), 1 - 1e-9)
        spread = min(max(sd[cell] ** 2 / (m * (1 - m)), 1e-9), 1 - 1e-9)
        x = (math.log(m / (1 - m)) - means[0]) / (means[1] - means[0])
        y = (math.log(spread / (1 - spread)) - spreads[0]) / (spreads[1] - spreads[0])
        x, y = min(max(x, 1e-6), len(means) - 1.000001), min(max(y, 0.0), len(spreads) - 1.000001)
        for end in range(2):
            i, j = int(x), int(y)
            near = table[i, j] + (table[i, j + 1] - table[i, j]) * (y - j)
            far = table[i + 1, j] + (table[i + 1, j + 1] - table[i + 1, j]) * (y - j)
            reach = max(near + (far - near) * (x - i), 0.0) * sd[cell]
            if end:
                ends[1, cell] = 1.0 if mean[cell] + reach > 1 - lost else mean[cell] + reach
            else:
                ends[0, cell] = 0.0 if mean[cell] - reach < lost else mean[cell] - reach
            x = len(means) - 1 - x
    return ends


@numba.njit(cache=True, nogil=True)
def score_counts(mean: np.ndarray, spread: np.ndarray, counts: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Score read counts under beta-binomial distributions. All inputs are flat, and depths are positive.

    The rows are the log probability, the CRPS of the observed frequency, and the share of the count's
    probability that lies between the distribution's 5% and 95% points.
    """
    scores = np.empty((3, len(mean)))
    for cell in range(len(mean)):
        n, seen = int(depth[cell]), int(counts[cell])
        size = 1 / spread[cell] - 1
        a, b = mean[cell] * size, (1 - mean[cell]) * size
        log_mass = math.lgamma(n + b) - math.lgamma(b) + math.lgamma(size) - math.lgamma(n + size)
        # The mass is exp(log_mass) * factor, which neither underflows nor needs a logarithm at each count.
        below, ranked, scale, factor = 0.0, 0.0, math.exp(log_mass), 1.0
        for k in range(n + 1):
            if not 1e-50 < factor < 1e50:
                log_mass += math.log(factor)
                scale, factor = math.exp(log_mass), 1.0
            mass = scale * factor
            if k == seen:
                scores[0, cell] = log_mass + math.log(factor)
                scores[2, cell] = max(min(below + mass, 0.95) - max(below, 0.05), 0.0) / max(mass, 1e-300)
            below += mass
            if k < n:
                ranked += (below - (k >= seen)) ** 2
                factor *= (n - k) * (k + a) / ((k + 1) * (n - k - 1 + b))
        scores[1, cell] = ranked / n
    return scores


@numba.njit(cache=True, nogil=True, fastmath=True)
def project(
    mean: np.ndarray,
    spread: np.ndarray,
    ahead: np.ndarray,
    ahead_sd: np.ndarray,
    correlation: np.ndarray,
    drift: np.ndarray,
) -> np.ndarray:
    """The mean and standard deviation, (2, SNP, replicate, generation), after uncertain selection.

    `mean` and `spread` are (SNP, replicate). The summed s, `ahead`, is normal, has a `correlation` with each
    start, and is integrated by three-point Gauss-Hermite quadrature. It and `drift` are (SNP, generation).
    """
    snps, replicates, generations = correlation.shape
    moments = np.empty((2, snps, replicates, generations))
    for snp in range(snps):
        for replicate in range(replicates):
            m, f = mean[snp, replicate], spread[snp, replicate]
            reach = min(math.sqrt(3 * f * m * (1 - m)), m, 1 - m)
            for g in range(generations):
                shift = correlation[snp, replicate, g] * reach
                rest = max(f - shift**2 / (3 * m * (1 - m)), 0.0)
                first = second = 0.0
                for node in (-1, 0, 1):
                    selection = ahead[snp, g] + node * math.sqrt(3) * ahead_sd[snp, g]
                    p, later = advance(m + node * shift, rest, selection, drift[snp, g])
                    weight = 1 / 6 if node else 2 / 3
                    first += weight * p
                    second += weight * (p * p + later * p * (1 - p))
                moments[0, snp, replicate, g] = first
                moments[1, snp, replicate, g] = math.sqrt(max(second - first * first, 0.0))
    return moments
