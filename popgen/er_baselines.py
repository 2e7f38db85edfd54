"""Wright-Fisher with poolSeq's estimators of Ne (Jonas et al. 2016) and s (Taus et al. 2017); no change."""

import numba
import numpy as np
from scipy import special

from .compute import thread_map
from .er_data import FOUNDERS, Experiment, Forecaster, Frequencies, blocks
from .er_moments import advance
from .er_spec import ForecastSpec

#: Stands for an Ne that the data cannot tell from infinity.
MAX_NE = 1e7
#: A final run of steps below this share of the largest is a plateau, which says nothing of s.
PLATEAU = 0.01
#: poolSeq's `automatic` turns to nonlinear least squares when the logit's curvature has a smaller p-value.
CURVATURE_P_VALUE = 0.1


def diploid_generations(data: Experiment) -> int:
    """With the same s and Ne, haploids change in one generation as diploids do in two."""
    return 2 // data.ploidy


def estimate_ne(data: Experiment, census: float | None) -> np.ndarray:
    """Each replicate's Ne from its first and last samples: plan I given a census size, else plan II.

    Ne = -t / (2 ln(1 - F)), where F is the standardised variance of change less that of sampling.
    It is NaN for a replicate with one time point, and negative where noise explains all the change.
    """
    samples, estimates = data.samples, []
    by_census = 2 / (data.ploidy * census) if census else 0.0
    for replicate in range(len(samples.replicates)):
        own = np.flatnonzero(samples.replicate == replicate)
        if not len(own) or samples.time[own[0]] > 0:
            founders = np.flatnonzero((samples.time == 0) & (samples.replicate == FOUNDERS))
            own = np.r_[founders[:1] if len(founders) else 0, own]
        ends, change, scale = own[[0, -1]], 0.0, 0.0
        for rows in blocks(len(data), 65_536):
            pair = data[rows].of_samples(ends)
            counts, depth = pair.counts.astype(float), pair.depth.astype(float)
            usable = (depth > 0).all(1) & (counts[:, 0] > 0) & (counts[:, 0] < depth[:, 0])
            x, y = (counts[usable] / depth[usable]).T
            first, last = pair.sampling_variance()[usable].T
            weight = (x + y) / 2 - x * y
            change += np.sum((x - y) ** 2 * (1 - by_census / 2) - weight * (first + last - by_census))
            scale += np.sum(weight * (1 - last))
        span = np.ptp(samples.generation[ends])
        known = span and scale and change and change < scale
        estimates.append(-span / (data.ploidy * np.log1p(-change / scale)) if known else np.nan)
    return np.array(estimates)


def mean_ne(estimates: np.ndarray) -> float:
    """The replicates' mean, as in the paper. If some are negative, the mean of their drift instead."""
    known = estimates[np.isfinite(estimates)]
    if len(known) and (known > 0).all():
        return float(min(known.mean(), MAX_NE))
    return float(1 / max(np.mean(1 / known) if len(known) else 0, 1 / MAX_NE))


def consensus(frequencies: np.ndarray) -> np.ndarray:
    """(SNP, time): the mean over replicates, each left out once it has lost the allele for good."""
    seen = ~np.isnan(frequencies)
    counted = seen & np.logical_or.accumulate(frequencies[..., ::-1] > 0, axis=2)[..., ::-1]
    counted[..., 0] = seen[..., 0]
    mean = np.where(counted, frequencies, 0).sum(1, dtype=float) / np.maximum(counted.sum(1), 1)
    return np.where(seen.any(1), mean, np.nan)


def estimate_s(data: Experiment, estimator: str = "linear") -> np.ndarray:
    """Least squares on each consensus trajectory: logit p(t) = logit p(0) + s t / 2. 0 if unknown or > 1."""
    return np.concatenate(thread_map(lambda rows: _estimate_s(data[rows], estimator), blocks(len(data))))


def _estimate_s(data: Experiment, estimator: str) -> np.ndarray:
    path = consensus(data.frequencies())
    times = (data.samples.times - data.samples.times[0]) * float(diploid_generations(data))
    steps = np.abs(np.diff(path, axis=1))
    moving = ~(steps < PLATEAU * np.nan_to_num(steps).max(1, keepdims=True))
    used = (path > 0) & (path < 1)
    used[:, 1:] &= np.logical_or.accumulate(moving[:, ::-1], axis=1)[:, ::-1]
    path = np.where(used, path, 0.5)
    points, logit = used.sum(1), special.logit(path)

    def residual(values: np.ndarray, on: np.ndarray) -> np.ndarray:
        return values - on * ((values * on).sum(1) / np.maximum((on * on).sum(1), 1e-9))[:, None]

    ones = used.astype(float)
    centred = residual(times * ones, ones)
    s = 2 * (centred * logit).sum(1) / np.maximum((centred**2).sum(1), 1e-9)
    if estimator == "automatic":
        curve = residual(residual(times**2 * ones, ones), centred)
        straight = residual(residual(logit, ones), centred)
        unexplained = (residual(straight, curve) ** 2).sum(1) / np.maximum((straight**2).sum(1), 1e-12)
        p_value = special.betainc(np.maximum(points - 3, 1) / 2, 0.5, np.minimum(unexplained, 1))
        bent = (points > 3) & used[:, 0] & (p_value < CURVATURE_P_VALUE)
        for _ in range(30):
            fitted = special.expit(logit[bent, :1] + s[bent, None] * times / 2)
            slope = fitted * (1 - fitted) * times / 2 * ones[bent]
            step = (slope * (path[bent] - fitted)).sum(1) / np.maximum((slope**2).sum(1), 1e-12)
            s[bent] += np.clip(step, -1 / times[-1], 1 / times[-1])
    return np.where((points >= 2) & (np.abs(s) <= 1), s, 0)


def given_ne(data: Experiment, spec: ForecastSpec) -> np.ndarray:
    """The spec's Ne for each contig, or NaN."""
    by_contig = spec.ne if isinstance(spec.ne, dict) else dict.fromkeys(data.contigs, spec.ne or np.nan)
    return np.array([by_contig.get(name, np.nan) for name in data.contigs], float)


def last_seen(data: Experiment) -> tuple[np.ndarray, np.ndarray]:
    """(SNP, replicate): the latest observed frequency, and the index of its time."""
    seen = data.samples.on_grid(data.depth) > 0
    return data.filled_frequencies()[..., -1].astype(float), (seen * np.arange(seen.shape[2])).max(2)


class WrightFisher(Forecaster):
    """Each replicate goes on from its last observed frequency, with the SNP's s and one Ne.

    The forecast is the mean and standard deviation that endless Wright-Fisher simulations would give.
    """

    def __init__(self, data: Experiment, ne: np.ndarray, s: np.ndarray, generations: np.ndarray) -> None:
        self.data, self.ne, self.s, self.generations = data, ne, s, generations

    def forecast(self, rows: slice) -> Frequencies:
        part = self.data[rows]
        start, time = last_seen(part)
        ne, scale = self.ne[part.contig], diploid_generations(part)
        return Frequencies(
            *carry_on(start, scale * part.samples.times[time], self.s[rows], ne, scale * self.generations)
        )


@numba.njit(cache=True, nogil=True)
def carry_on(
    start: np.ndarray, since: np.ndarray, s: np.ndarray, ne: np.ndarray, generations: np.ndarray
) -> np.ndarray:
    """The mean and standard deviation, (2, SNP, replicate, generation), of diploids under a known s."""
    moments = np.empty((2, start.shape[0], start.shape[1], len(generations)))
    for snp in range(start.shape[0]):
        for replicate in range(start.shape[1]):
            mean, spread, now = start[snp, replicate], 0.0, since[snp, replicate]
            for index, generation in enumerate(generations):
                pieces = min(1 + int(abs(s[snp]) * (generation - now) * 2), generation - now, 200)
                span = (generation - now) / pieces
                for _ in range(pieces):
                    # The mean fitness, 1 + s p, divides the response.
                    selection = span * s[snp] / max(1 + s[snp] * mean, 0.1)
                    mean, spread = advance(mean, spread, selection, span / (2 * ne[snp]))
                now = generation
                moments[0, snp, replicate, index] = mean
                moments[1, snp, replicate, index] = np.sqrt(max(spread * mean * (1 - mean), 0.0))
    return moments


class NoChange(Forecaster):
    """The last observed frequency stays, as uncertain as its sampling leaves it."""

    def __init__(self, data: Experiment, generations: np.ndarray) -> None:
        self.data, self.generations = data, generations

    def forecast(self, rows: slice) -> Frequencies:
        part = self.data[rows]
        mean, time = last_seen(part)
        precision = part.samples.on_grid(1 / part.sampling_variance())
        precision = np.maximum(np.take_along_axis(precision, time[..., None], 2), 1)
        mean = np.repeat(mean[..., None], len(self.generations), 2)
        return Frequencies(mean, np.sqrt(mean * (1 - mean) / precision))


class ReplicatesMean(NoChange):
    """Every replicate goes to the mean of their last observed frequencies, as uncertain as they differ."""

    def forecast(self, rows: slice) -> Frequencies:
        own = super().forecast(rows)
        variance = own.mean.var(1, keepdims=True) + (own.sd**2).mean(1, keepdims=True) / own.sd.shape[1]
        both = (own.mean.mean(1, keepdims=True), np.sqrt(variance))
        return Frequencies(*(np.broadcast_to(values, own.mean.shape) for values in both))
