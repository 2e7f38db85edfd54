"""The state-space model of one SNP: its likelihood and its posterior, for many SNPs at once.

All replicates start at one unknown frequency. Between samples each moves by s p (1 - p) / 2 a generation and
drifts with variance p (1 - p) / (2 Ne); pools and then reads are drawn from it. The replicates share s,
which wanders slowly (an Ornstein-Uhlenbeck process) and may fade, with a size drawn from a mixture of scales.

Inference keeps the first two moments of each step, with p (1 - p) taken from the SNP's pooled trajectory.
Given the scale, the model is then linear and Gaussian, and the mixture is summed exactly:

    observed[r, t] = path[t] + own[r, t] + noise

Each replicate's `own` part is a random walk from 0 with steps of variance drift[t] * pace[r, t].
Kalman filters solve it for any value of the shared path at once.
An infinite noise variance marks a missing sample.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np
from scipy import special, stats

from .er_data import FOUNDERS, Experiment

#: The size of selection that a forecast grants every SNP, as a share of the least that the data can show.
MIN_PRIOR_SD_OF_S = 0.9
#: Stretches of a contig whose disagreement gives the interval of its Ne.
STRETCHES = 10
#: Memories of selection that are tried, in training spans, and that which two time points get.
MEMORIES, DEFAULT_MEMORY = (6, 2, 1, 0.5, 0.25, 0.1), 1
#: `Prior.fade`, in training spans, if every SNP moves and if none does.
MIN_FADE, MAX_FADE = 3, 1000
#: A prior is rejected if its log likelihood by stretch trails the best by so many standard errors and nats.
REJECTION_ERRORS, REJECTION_NATS = 1.5, 0.05
#: The mixture's Dirichlet prior: SNPs added to no selection, which it favours, and to each other scale.
NULL_PSEUDOCOUNT, PSEUDOCOUNT = 10, 0.01
#: A pooled trajectory is shrunk to flat unless its chi-square is this many times what sampling would give.
FLAT_CHI_SQUARE = 3


@dataclass(frozen=True)
class Prior:
    """The prior of s."""

    scales: np.ndarray
    """Standard deviations of s, of which the first is 0."""
    weights: np.ndarray
    memory: float
    """Generations over which s loses all but 1/e of its correlation with itself."""
    fade: float
    """Generations over which the size of s falls to 1/e. Its wandering slows alike."""

    def for_forecasts(self) -> "Prior":
        """For forecasts: selection too weak to be told from none is not taken to be absent.

        The targets of a polygenic trait are mostly that weak, and would be forecast to stand still.
        """
        return replace(self, scales=np.maximum(self.scales, MIN_PRIOR_SD_OF_S * self.scales[1]))

    def posterior_weights(self, log_likelihood: np.ndarray) -> np.ndarray:
        """Bayes' rule for the scales, (SNP, scale)."""
        return special.softmax(log_likelihood + np.log(self.weights + 1e-300), 1)

    def covariance(self, times: np.ndarray) -> np.ndarray:
        """Of the sums of s from generation 0 to each of `times`, at scale 1."""

        def half_variance(span: np.ndarray) -> np.ndarray:
            return self.memory**2 * (np.expm1(-span / self.memory) + span / self.memory)

        times = -self.fade * np.expm1(-times / self.fade)
        whole = half_variance(times)
        return whole[:, None] + whole - half_variance(np.abs(times[:, None] - times))


@dataclass(frozen=True)
class Posterior:
    mean: np.ndarray
    variance: np.ndarray
    """Of the true frequencies, (SNP, replicate, time)."""
    ahead: np.ndarray
    ahead_variance: np.ndarray
    """Of the sum of s from the last time to each forecast generation, (SNP, generation)."""
    covariance: np.ndarray
    """Between the last frequency and those sums, (SNP, replicate, generation)."""


@dataclass(frozen=True)
class Series:
    """The linear model of some SNPs."""

    times: np.ndarray
    """Generations since the first sample."""
    observed: np.ndarray
    noise: np.ndarray
    """Variances, (SNP, replicate + 1, time). The last row holds the samples of the founders."""
    drift: np.ndarray
    """(SNP, time): the variance that each replicate has gained since the time before."""
    diversity: np.ndarray
    """(SNP, time): a replicate's p (1 - p)."""
    response: np.ndarray
    """(SNP, interval): the change of frequency for each unit of summed s."""
    pace: np.ndarray
    """(replicate + 1, time): each replicate's drift as a multiple of `drift`."""
    ploidy: int

    def __getitem__(self, rows: slice | np.ndarray) -> "Series":
        by_snp = ("observed", "noise", "drift", "diversity", "response")
        arrays: dict[str, Any] = {name: np.ascontiguousarray(getattr(self, name)[rows]) for name in by_snp}
        return replace(self, **arrays)

    @cached_property
    def _evidence(self) -> tuple[np.ndarray, np.ndarray]:
        return evidence(self.observed, self.noise, self.drift, self.pace)

    @cached_property
    def shared_paths(self) -> np.ndarray:
        """(time, knot): a basis of the paths that replicates may share without that counting as drift.

        A path bends only where two replicates were sampled together. A lone replicate's path is flat.
        """
        sampled = np.isfinite(self.noise[:, :, 1:]).any(0)
        if sampled.any(1).sum() < 2:
            return np.ones((len(self.times), 1))
        knots = self.times[np.r_[True, sampled.sum(0)[:-1] > 1, True]]
        return np.column_stack([np.interp(self.times, knots, unit) for unit in np.eye(len(knots))])

    def log_likelihood_of_drift(self) -> np.ndarray:
        """With the path that the replicates share integrated out, whatever moved it."""
        (gram, log_determinant), basis = self._evidence, self.shared_paths
        information, score = basis.T @ gram[:, :-1, :-1] @ basis, basis.T @ gram[:, :-1, -1:]
        information = information + 1e-6 * np.eye(information.shape[1])
        explained = (score * np.linalg.solve(information, score)).sum((1, 2))
        return -(gram[:, -1, -1] - explained + log_determinant + np.linalg.slogdet(information)[1]) / 2

    @cached_property
    def _selection(self) -> tuple[np.ndarray, ...]:
        """How each interval's summed s moves the path, the start's estimate moving with it; that estimate
        without selection, and its variance; and the information and score of the sums."""
        gram, _ = self._evidence
        information, score = gram[:, :-1, :-1], gram[:, :-1, -1]
        start_variance = 1 / (information.sum((1, 2)) + 1e-6)
        start = score.sum(1) * start_variance
        effect = np.tri(len(self.times), len(self.times) - 1, -1) * self.response[:, None]
        effect -= (information.sum(1) * start_variance[:, None])[:, None] @ effect
        transposed = effect.swapaxes(1, 2)
        return effect, start, start_variance, transposed @ information @ effect, np.matvec(transposed, score)

    def constant_s(self) -> tuple[np.ndarray, np.ndarray]:
        """The generalised least-squares estimate of a constant s, and its standard error."""
        *_, information, score = self._selection
        spans = np.diff(self.times)
        precision = np.maximum(information @ spans @ spans, 1e-9)
        return score @ spans / precision, precision**-0.5

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """The first frequency and its variance: under a constant s if the samples can tell one, else none."""
        effect, start, variance, *_ = self._selection
        if np.isfinite(self.noise).any((0, 1)).sum() < 2:
            return start, variance
        (s, error), lever = self.constant_s(), effect[:, 0] @ np.diff(self.times)
        return start + lever * s, variance + (lever * error) ** 2

    def _components(self, prior: Prior) -> tuple[np.ndarray, ...]:
        """Directions of selection that are independent in prior and likelihood; their posterior means and
        variances at each scale, (SNP, scale, direction); and each scale's log likelihood."""
        *_, information, score = self._selection
        root = np.linalg.cholesky(_of_intervals(prior.covariance(self.times)))
        precision, axes = np.linalg.eigh(root.T @ information @ root)
        directions = root @ axes
        pull = np.vecmat(score, directions)[:, None]
        gain = prior.scales[:, None] ** 2 * np.maximum(precision, 0)[:, None]
        variance = prior.scales[:, None] ** 2 / (1 + gain)
        return directions, variance * pull, variance, (variance * pull**2 - np.log1p(gain)).sum(2) / 2

    def log_likelihood_of_scales(self, prior: Prior) -> np.ndarray:
        """(SNP, scale), against no selection."""
        return self._components(prior)[3]

    def shrunk_s(self, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean of s over the training generations, and the probability that s is not 0."""
        directions, means, _, log_likelihood = self._components(prior)
        weights = prior.posterior_weights(log_likelihood)
        sums = np.matvec(directions, np.vecmat(weights, means))
        return sums.sum(1) / self.times[-1], weights[:, 1:].sum(1)

    def posterior(self, prior: Prior, future: np.ndarray) -> Posterior:
        """`future` is the forecast generations, counted like `times`."""
        directions, means, variances, log_likelihood = self._components(prior)
        weights = prior.posterior_weights(log_likelihood)
        mean = np.vecmat(weights, means)
        apart = means - mean[:, None]
        covariance = (apart * weights[..., None]).swapaxes(1, 2) @ apart
        covariance += np.vecmat(weights, variances)[:, None] * np.eye(mean.shape[1])
        sums, covariance = np.matvec(directions, mean), directions @ covariance @ directions.swapaxes(1, 2)

        effect, start, start_variance, *_ = self._selection
        with_path = effect @ covariance
        path = start[:, None] + np.matvec(effect, sums)
        path_covariance = with_path @ effect.swapaxes(1, 2) + start_variance[:, None, None]
        observed, noise = (np.ascontiguousarray(values[:, :-1]) for values in (self.observed, self.noise))
        state, state_variance, slope = smooth(observed, noise, self.drift, self.pace, path, path_covariance)

        past = len(self.times) - 1
        steps = _of_intervals(prior.covariance(np.r_[self.times, future]))
        onward = np.tri(len(future))
        carried = np.linalg.solve(steps[:past, :past], steps[:past, past:] @ onward.T)
        fresh = np.diag(onward @ (steps[past:, past:] @ onward.T - steps[past:, :past] @ carried))
        ahead_variance = ((covariance @ carried) * carried).sum(1)
        ahead_variance += (weights @ prior.scales**2)[:, None] * np.maximum(fresh, 0)
        return Posterior(state, state_variance, sums @ carried, ahead_variance, slope @ (with_path @ carried))


def _of_intervals(covariance: np.ndarray) -> np.ndarray:
    steps = np.diff(np.diff(covariance, axis=0), axis=1)
    return steps + 1e-9 * np.diag(np.diag(steps))


class Observations:
    """Read counts as frequencies with their sampling variances, ready to be given any Ne."""

    def __init__(self, data: Experiment) -> None:
        samples, self.ploidy = data.samples, data.ploidy
        self.times = (samples.times - samples.times[0]).astype(float)
        shape = (len(data), len(samples.replicates) + 1, len(self.times))
        precision = 1 / data.sampling_variance()
        weighted = precision * data.counts / np.maximum(data.depth, 1)
        self.precision, self.observed = np.zeros(shape), np.zeros(shape)
        own = samples.replicate != FOUNDERS
        for cells, values in ((self.precision, precision), (self.observed, weighted)):
            cells[:, samples.replicate[own], samples.time[own]] = values[:, own]
            cells[:, -1, 0] = values[:, ~own].sum(1)
        by_time, weight = self.observed.sum(1), self.precision.sum(1)
        self.observed /= np.maximum(self.precision, 1e-9)

        #: The frequency over all samples.
        self.overall = (by_time.sum(1) + 0.5) / (weight.sum(1) + 1)
        # The pooled trajectory follows each time's frequency only as far as these differ beyond sampling.
        change = (by_time + self.overall[:, None]) / (weight + 1) - self.overall[:, None]
        chi_square = (weight * change**2).sum(1) / (self.overall * (1 - self.overall))
        followed = np.clip(1 - FLAT_CHI_SQUARE * (len(self.times) - 1) / (chi_square + 1e-9), 0, 1)
        pooled = self.overall[:, None] + followed[:, None] * change
        self._diversity = pooled * (1 - pooled)
        # The mean of p (1 - p) along a logistic curve between two frequencies.
        rise = np.diff(special.logit(pooled))
        flat = np.abs(rise) < 1e-6
        self._between = np.where(flat, self._diversity[:, 1:], np.diff(pooled) / np.where(flat, 1, rise))

    def series(
        self,
        rate: np.ndarray | float,
        extra_noise: np.ndarray | float,
        head_start: float,
        pace: np.ndarray | None = None,
    ) -> Series:
        """The model for a drift rate 1 / (ploidy Ne), sampling variance beyond pool and reads (over p (1 -
        p); one value, or one for each pool), and the generations that replicates were apart at the first
        sample."""
        kept = np.exp(-np.reshape(rate, (-1, 1)) * (self.times + head_start))
        # The mean of few replicates has itself lost some of the founders' diversity.
        pooled = 1 - (1 - kept) / (self.observed.shape[1] - 1)
        diversity = self._diversity * kept / pooled
        between = self._between * 2 / (pooled[:, 1:] + pooled[:, :-1])
        drift = np.column_stack([self._diversity[:, 0], between]) * -np.diff(kept, prepend=1)
        with np.errstate(divide="ignore"):
            noise = diversity[:, None] * (1 / self.precision + extra_noise)
        # The founders' error must not shrink its own variance by carrying the frequency toward 0 or 1.
        noise[:, -1, 0] *= diversity[:, :2].max(1) / diversity[:, 0]
        response = between * (kept[:, 1:] + kept[:, :-1]) / (2 * self.ploidy)
        pace = np.ones(noise.shape[1:]) if pace is None else pace
        return Series(self.times, self.observed, noise, drift, diversity, response, pace, self.ploidy)


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def evidence(
    observed: np.ndarray, noise: np.ndarray, drift: np.ndarray, pace: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Kalman filter: G, (SNP, time + 1, time + 1), and d; -2 log L = x G x + d, for x = (path, -1)."""
    snps, replicates, times = observed.shape
    gram, log_determinant = np.zeros((snps, times + 1, times + 1)), np.zeros(snps)
    # The filter's estimate of `own`, and its innovation, are linear in x.
    state, innovation = np.empty(times + 1), np.empty(times + 1)
    for snp in range(snps):
        for replicate in range(replicates):
            state[:] = 0.0
            variance = 0.0
            for time in range(times):
                variance += drift[snp, time] * pace[replicate, time]
                total = variance + noise[snp, replicate, time]
                if total == np.inf:
                    continue
                for i in range(times + 1):
                    innovation[i] = -state[i]
                innovation[time] += 1.0
                innovation[times] += observed[snp, replicate, time]
                for i in range(time + 2):
                    row = i if i <= time else times
                    weight = innovation[row] / total
                    state[row] += variance * weight
                    for j in range(times + 1):
                        gram[snp, row, j] += weight * innovation[j]
                log_determinant[snp] += math.log(total)
                variance *= 1 - variance / total
    return gram, log_determinant


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def smooth(
    observed: np.ndarray,
    noise: np.ndarray,
    drift: np.ndarray,
    pace: np.ndarray,
    path: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rauch-Tung-Striebel smoother: the mean and variance of path + own, given the path's posterior.

    The third array, also (SNP, replicate, time), is the slope of the last mean in each value of the path.
    """
    snps, replicates, times = observed.shape
    mean, variance, last_slope = np.empty(observed.shape), np.empty(observed.shape), np.empty(observed.shape)
    state, own_variance = np.empty((times, times + 1)), np.empty(times)
    for snp in range(snps):
        for replicate in range(replicates):
            current = 0.0
            for time in range(times):
                current += drift[snp, time] * pace[replicate, time]
                gain = current / (current + noise[snp, replicate, time])
                for i in range(times + 1):
                    state[time, i] = (1 - gain) * state[time - 1, i] if time else 0.0
                if gain > 0:
                    state[time, time] -= gain
                    state[time, times] += gain * observed[snp, replicate, time]
                current = own_variance[time] = current * (1 - gain)
            for time in range(times - 2, -1, -1):
                ahead = own_variance[time] + drift[snp, time + 1] * pace[replicate, time + 1]
                gain = own_variance[time] / ahead
                for i in range(times + 1):
                    state[time, i] += gain * (state[time + 1, i] - state[time, i])
                own_variance[time] += gain * gain * (own_variance[time + 1] - ahead)
            for time in range(times):
                state[time, time] += 1.0
                value, uncertainty = state[time, times], own_variance[time]
                for i in range(times):
                    value += state[time, i] * path[snp, i]
                    for j in range(times):
                        uncertainty += state[time, i] * covariance[snp, i, j] * state[time, j]
                mean[snp, replicate, time], variance[snp, replicate, time] = value, uncertainty
                last_slope[snp, replicate, time] = state[times - 1, time]
    return mean, variance, last_slope


def sums_by_stretch(values: np.ndarray, count: int = STRETCHES) -> np.ndarray:
    return np.array([part.sum() for part in np.array_split(values, count)])


def learn_prior(series: Series, like: Prior | None = None) -> Prior:
    """Empirical Bayes: the likeliest mixture of scales, with the memory and fade of `like` if given.

    Scales start at the standard error of s: weaker selection cannot be told from none.
    """
    scales = np.r_[0, np.quantile(series.constant_s()[1], 0.25) * 2.0 ** np.arange(7)]
    span = series.times[-1]

    def fit(memory: float, fade: float) -> tuple[Prior, np.ndarray]:
        log_likelihood = series.log_likelihood_of_scales(Prior(scales, scales, memory, fade))
        weights = _mixture(log_likelihood)
        by_snp = special.logsumexp(log_likelihood, 1, weights)
        return Prior(scales, weights, memory, fade), sums_by_stretch(by_snp, 2 * STRETCHES)

    if like:
        return fit(like.memory, like.fade)[0]
    if len(series.times) == 2:
        return fit(span * DEFAULT_MEMORY, span * MAX_FADE)[0]
    lasting = _first_not_rejected([fit(span * memory, span * MAX_FADE) for memory in MEMORIES])
    # Where many SNPs move, most are hitchhikers far from their targets, which recombination will free.
    fade = span * min(MIN_FADE / (1 - lasting[0].weights[0]), MAX_FADE)
    return _first_not_rejected([fit(lasting[0].memory, fade), lasting])[0]


def _first_not_rejected(fits: list[tuple[Prior, np.ndarray]]) -> tuple[Prior, np.ndarray]:
    """Of priors with their log likelihoods by stretch, the first that is not clearly behind the best."""
    by_stretch = np.array([log_likelihood for _, log_likelihood in fits])
    behind = by_stretch[by_stretch.sum(1).argmax()] - by_stretch
    return fits[np.argmax(behind.mean(1) <= REJECTION_ERRORS * stats.sem(behind, 1) + REJECTION_NATS)]


def _mixture(log_likelihood: np.ndarray) -> np.ndarray:
    """Weights by expectation-maximisation, leaning toward no selection as Stephens (2017) does."""
    likelihood = special.softmax(log_likelihood, 1)
    pseudocounts = np.r_[NULL_PSEUDOCOUNT, np.full(likelihood.shape[1] - 1, PSEUDOCOUNT)]
    weights = np.full(len(pseudocounts), 1 / len(pseudocounts))
    for _ in range(500):
        counts = weights * ((1 / (likelihood @ weights)) @ likelihood) + pseudocounts
        weights = counts / counts.sum()
    return weights
