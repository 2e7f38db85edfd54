"""The default forecaster: the state-space model of `er_posterior`, fitted across SNPs, and its scan.

Ne and the noise beyond sampling come from all SNPs together. Linked SNPs add to each other's trajectories
through `Neighbours`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from .compute import thread_map, track
from .er_baselines import MAX_NE, diploid_generations, given_ne
from .er_data import FOUNDERS, Estimator, Experiment, Forecaster, Frequencies, Samples, blocks, evenly_spaced
from .er_exact import exact_s
from .er_ld import LearnedLd
from .er_moments import project
from .er_noise import Pools, learn_pools
from .er_posterior import STRETCHES, Observations, Posterior, Prior, Series, learn_prior, sums_by_stretch
from .er_spec import ForecastSpec

#: A contig with fewer informative SNPs takes the whole genome's Ne, as do all but the largest contigs.
MIN_SNPS_FOR_NE, MAX_CONTIGS_WITH_NE = 200, 100
#: The most drift, span / (2 Ne), that is searched: by then 99% of the diversity is gone.
MAX_DRIFT = 5.0
#: Ne is fitted to SNPs within this of a frequency of one half, where drift is nearly Gaussian.
COMMON = 0.4
#: Replicates times the square of the time points, which a SNP's cost follows, in about the paper's design.
REFERENCE_COST = 500
#: Caps on the linear model's spread and correlations, which know no bounds: at 1 a beta is degenerate.
MAX_SPREAD, MAX_CORRELATION = 0.9, 0.99
#: The most that `trend_sd` can be.
MAX_TREND_SD = 1.5
#: SNPs on each side that may be copied.
WINDOW = 500
#: A copy's correlation with its original, and the standard deviation between their starts' logits.
COPY_CORRELATION, START_SD = 0.8, 0.25
#: The prior odds of copying no neighbour.
ODDS_OF_NO_COPY = 0.01
#: The values of `Neighbours.reach` that are tried: LD that fades within the window, and LD that does not.
LD_RANGES = (10, 300)
#: The least `Neighbours.variance_left`. Below it, intervals on simulated data were too narrow.
MIN_VARIANCE_LEFT = 0.4
#: Guides move an estimate by at most this many of its own standard deviations.
MAX_SHIFT_IN_SD = 1.5
#: A guide keeps at least this share of its SNP's noise variance, since nearby SNPs share reads and pools.
MIN_GUIDE_NOISE = 0.03
#: Guides are compared on at most so many axes, each with this ratio of signal to noise: others add only cost.
MAX_AXES, MIN_SIGNAL = 64, 0.08
#: The ridge penalty, in weighted observations, that draws `Neighbours.weights` toward the SNP's own estimate.
RIDGE = 10
#: Guides are used if their mean gain in validation passes this many standard errors.
MIN_GAIN_IN_ERRORS = 2
#: Weights beyond these do not average two estimates: they extrapolate the trial interval, as when clones
#: take over in it, and wreck the forecast. Guides that need them are not used.
WEIGHT_RANGE = (-1, 2)
#: The Gaussian likelihood fails for an allele that is ever this rare. It is replaced where s lies so many
#: standard errors from 0, for at most so many SNPs or this share of all, the most significant first.
RARE, MIN_EXACT_ERRORS, EXACT_SNPS, EXACT_SHARE = 0.1, 2, 2000, 0.005
#: The weights that leave a SNP's own estimate as it is.
_OWN = np.array([1.0, 0.0, 1.0, 0.0])
#: The search for Ne stops within 0.3% of its optimum, so a value within this share of a bound lies on it.
NEAR_BOUND = 0.01


@dataclass(frozen=True)
class Drift:
    ne: np.ndarray
    """(contig + 1, 3): the estimate and its 95% interval. The last row is the whole genome's."""
    given: np.ndarray
    """Whether each row of `ne` is the spec's value, and no estimate."""
    searched: tuple[float, float]
    """The least and the largest Ne that an estimate can be."""
    own: np.ndarray
    """Whether each contig's Ne is its own."""
    extra_noise: float
    """What all pools share of `Pools.noise`."""
    head_start: float
    pools: Pools

    def rate(self, data: Experiment) -> np.ndarray:
        return 1 / (data.ploidy * self.ne[data.contig, 0])

    def series(self, data: Experiment) -> Series:
        """Of any SNPs, in the samples that were fitted or in the earlier of them."""
        noise, pace = (
            values[:, : len(data.samples.times)].copy() for values in (self.pools.noise, self.pools.pace)
        )
        return Observations(data).series(self.rate(data), noise, self.head_start, pace)

    def noise_of(self, samples: Samples) -> np.ndarray:
        """`Pools.noise` for each of the fitted samples."""
        return self.pools.noise[samples.replicate, samples.time]


def subsample_size(data: Experiment, snps: int) -> int:
    """`snps`, or fewer for a design so large that each costs more than in the paper's."""
    cost = len(data.samples.replicates) * len(data.samples.times) ** 2
    return int(np.clip(snps * REFERENCE_COST / cost, 50, snps))


def learn_drift(data: Experiment, given: np.ndarray) -> Drift:
    """Restricted maximum likelihood: Ne from the differences between replicates, which shared s leaves alone.

    With one replicate, all change counts as drift. `given` is each contig's Ne or NaN.
    """
    samples = data.samples
    frequency = data.counts.sum(1, float) / np.maximum(data.depth.sum(1, float), 1)
    common = np.abs(frequency - 0.5) <= max(COMMON, np.quantile(np.abs(frequency - 0.5), 0.05))
    rows = np.flatnonzero(common)
    chosen = rows[evenly_spaced(len(rows), subsample_size(data, 4000))]
    everywhere, known = Observations(data[chosen]), given[data.contig[chosen]]
    span = everywhere.times[-1]
    # The parameters are log(span / (2 Ne)), the extra noise in percent, and the head start in spans.
    limits = (np.log(span / (data.ploidy * MAX_NE)), np.log(MAX_DRIFT))
    latest_start = 0 if FOUNDERS in samples.replicate else samples.times[0]
    # Until a replicate is followed over two intervals, noise in its last sample cannot be told from drift.
    separable = np.bincount(samples.replicate[samples.time > 0]).max() > 1 or not np.isnan(known).any()

    def cost(x: np.ndarray) -> float:
        rate = np.where(np.isnan(known), np.exp(x[0]) / span, 1 / (data.ploidy * known))
        return -everywhere.series(rate, x[1] / 100, x[2] * span).log_likelihood_of_drift().mean()

    bounds = [limits, (0, 20 if separable else 0), (0, latest_start / span)]
    best = optimize.minimize(cost, [np.log(0.03), 0, 0], bounds=bounds, options={"ftol": 1e-7, "eps": 1e-5}).x
    extra_noise, head_start = best[1] / 100, best[2] * span

    def estimate(rows: np.ndarray) -> np.ndarray:
        observations = Observations(data[rows[evenly_spaced(len(rows), subsample_size(data, 10_000))]])

        def likelihood(x: float) -> np.ndarray:
            series = observations.series(np.exp(x) / span, extra_noise, head_start)
            return series.log_likelihood_of_drift()

        x = optimize.minimize_scalar(lambda x: -likelihood(x).sum(), bounds=limits, options={"xatol": 3e-3}).x
        # Linked SNPs drift together, so the variance is the sandwich estimate over long stretches.
        below, at, above = (likelihood(x + step) for step in (-0.1, 0, 0.1))
        curvature = max((2 * at - below - above).sum() / 0.01, 1e-9)
        scores = sums_by_stretch((above - below) / 0.2)
        error = np.sqrt(max(STRETCHES * scores.var(ddof=1), curvature)) / curvature
        reach = stats.t.ppf(0.975, STRETCHES - 1) * error
        return span / data.ploidy / np.exp(np.clip([x, x + reach, x - reach], *limits))

    # One value that is given for every contig is the genome's too.
    is_given = np.r_[~np.isnan(given), (given == given[0]).all()]
    ne = np.tile(np.full(3, given[0]) if is_given[-1] else estimate(rows), (len(given) + 1, 1))
    edges = np.searchsorted(data.contig[rows], np.arange(len(given) + 1))
    own = ~np.isnan(given)
    ne[:-1][own] = given[own, None]
    for contig in np.argsort(-np.diff(edges), kind="stable")[:MAX_CONTIGS_WITH_NE]:
        part = rows[edges[contig] : edges[contig + 1]]
        if not own[contig] and len(part) >= min(MIN_SNPS_FOR_NE, len(rows)):
            own[contig] = True
            if len(part) < len(rows):
                ne[contig] = estimate(part)
    few = data[rows[evenly_spaced(len(rows), subsample_size(data, 2000))]]
    pools = learn_pools(Observations(few), 1 / (data.ploidy * ne[few.contig, 0]), extra_noise, head_start)
    searched = (span / (data.ploidy * MAX_DRIFT), MAX_NE)
    return Drift(ne, is_given, searched, own, extra_noise, head_start, pools)


def signal_axes(series: Series, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Axes of the scaled trajectories, (replicate * time, axis), along which the noise has variance 1 and
    the true change is largest, and the variances of that change."""
    replicates, diversity = series.observed.shape[1] - 1, series.diversity[:, :1]
    noise = np.median(series.noise[:, :-1], 0) / np.median(diversity)
    # Replicates share a sample of the founders through the start, which is projected out.
    weight = noise.ravel() ** -0.5 + 1e-9
    drifted = np.cumsum(np.median(series.drift / diversity, 0))
    selected = (
        prior.covariance(series.times)
        * (prior.weights @ prior.scales**2)
        * np.median(diversity)
        / series.ploidy**2
    )
    signal = np.kron(np.eye(replicates), np.minimum.outer(drifted, drifted))
    signal += np.tile(selected, (replicates, replicates))
    scaled = np.diag(weight) - np.outer(weight, weight**2) / (weight @ weight)
    variances, axes = np.linalg.eigh(scaled @ signal @ scaled.T)
    kept = slice(-int(np.clip((variances > MIN_SIGNAL).sum(), 1, MAX_AXES)), None)
    return scaled.T @ axes[:, kept], variances[kept]


def mean_frequency(series: Series) -> np.ndarray:
    """Each SNP's frequency averaged over all its samples, (SNP, 1, 1)."""
    weight = 1 / series.noise
    return (weight * series.observed).sum((1, 2), keepdims=True) / (weight.sum((1, 2), keepdims=True) + 1e-9)


def variance_reducible_by_linkage(series: Series, alone: Posterior) -> np.ndarray:
    """The variance of the true frequencies less that of their mean, of which guides know nothing."""
    return np.maximum(alone.variance - 1 / ((1 / series.noise).sum((1, 2), keepdims=True) + 1e-9), 0)


def scaled_changes(series: Series, alone: Posterior) -> np.ndarray:
    """Observed frequencies about their mean, over sqrt(p (1 - p)); the model fills the gaps."""
    modelled = np.concatenate([alone.mean, alone.mean.mean(1, keepdims=True)], 1)
    filled = np.where(np.isfinite(series.noise), series.observed, modelled)
    return (filled - mean_frequency(series)) / np.sqrt(series.diversity[:, :1, None])


@dataclass(frozen=True)
class Neighbours:
    """A copying model of linked SNPs, and how far it is believed.

    SNPs on the same haplotypes start at like frequencies and then move alike, or in mirror image. So each
    is taken to copy one of its neighbours, or none. Their trajectories, averaged over the posterior of that
    choice, are its guide: nearly the same path, with far less noise.
    """

    axes: np.ndarray
    variances: np.ndarray
    reach: float
    """The prior of copying the SNP d places away falls as 1 / (d + reach)."""
    prior: Prior
    drift_share: float = 1.0
    """The guides' own prior of s, and their drift as a share of a single SNP's."""
    weights: tuple[float, ...] = (1, 0, 1, 0)
    """Of the SNP's own estimate and its guide's: in the replicates' mean, and then in their differences."""
    variance_left: float = 1.0
    """The share of `variance_reducible_by_linkage` that guides leave."""

    def guide(self, series: Series, alone: Posterior, contig: np.ndarray) -> Series:
        """The guides of consecutive SNPs, as if they were those SNPs' data."""
        changes = scaled_changes(series, alone).astype(np.float32)
        flat = changes.reshape(len(changes), -1)
        seen = changes[:, :-1].reshape(len(changes), -1) @ self.axes.astype(np.float32)
        start = special.logit(np.clip(alone.mean[:, :, 0].mean(1), 0.01, 0.99)) / START_SD
        kept = self.variances / (1 + self.variances)
        apart, copied = 1 + self.variances * (1 - COPY_CORRELATION**2 * kept), COPY_CORRELATION * kept * seen
        # Log likelihoods are sums of a term of the focal SNP, one of the neighbour, and a product of the two.
        focal = np.column_stack([seen / apart, start]).astype(np.float32)
        other = np.column_stack([copied, start]).astype(np.float32)
        of_focal = (-(start**2) / 2).astype(np.float32)
        of_other = (-((copied**2 / apart).sum(1) + start**2) / 2).astype(np.float32)
        by_itself = (
            seen**2 * (1 / apart - 1 / (1 + self.variances)) + np.log(apart / (1 + self.variances))
        ) / 2
        by_itself = (by_itself.sum(1) + np.log(ODDS_OF_NO_COPY)).astype(np.float32)

        tile = 128
        distance = np.abs(np.arange(-WINDOW, WINDOW + tile) - np.arange(tile)[:, None])
        near = ((distance > 0) & (distance <= WINDOW)) / (distance + self.reach)
        near = (near / near[0].sum()).astype(np.float32)
        guide, share = np.empty_like(flat), np.empty(len(flat))
        for rows in blocks(len(flat), tile):
            around = slice(max(rows.start - WINDOW, 0), min(rows.stop + WINDOW, len(flat)))
            offset = around.start - rows.start + WINDOW
            odds = near[: rows.stop - rows.start, offset : offset + around.stop - around.start]
            if contig[around.start] != contig[around.stop - 1]:
                odds = odds * (contig[rows, None] == contig[around])
            product = focal[rows] @ other[around].T
            size = np.abs(product)
            fit = size + of_other[around] + of_focal[rows, None]
            top = np.maximum(np.max(fit, 1, where=odds > 0, initial=-np.inf), by_itself[rows])
            # The likelier of the two orientations, and the other one relative to it.
            likelier = np.exp(np.clip(fit - top[:, None], -30, 0)) * odds
            opposite = likelier * np.exp(-2 * np.minimum(size, 15))
            own = np.exp(np.maximum(by_itself[rows] - top, -30))
            total = (likelier + opposite).sum(1) + own
            weights = np.copysign(likelier - opposite, product)
            guide[rows] = (weights @ flat[around] + own[:, None] * flat[rows]) / total[:, None]
            share[rows] = (np.vecdot(weights, weights) + own**2) / total**2
        observed = mean_frequency(series) + guide.reshape(changes.shape) * np.sqrt(
            series.diversity[:, :1, None]
        )
        noise = series.noise * np.maximum(share, MIN_GUIDE_NOISE)[:, None, None]
        return replace(series, observed=observed, noise=noise, drift=series.drift * self.drift_share)

    def combine(self, series: Series, alone: Posterior, guided: Posterior) -> Posterior:
        """One posterior from the SNPs' own and that of their guides."""
        # A negative own weight takes out the noise that a guide shares with its SNP. In a trend it would
        # turn a selected SNP's own signal against it. The priors have shrunk both trends already.
        share = np.clip(self.weights[1] / max(sum(self.weights[:2]), 1e-9), 0, 1)
        mean = mean_frequency(series) + terms(series, alone.mean, guided.mean) @ np.array(self.weights)
        reach = MAX_SHIFT_IN_SD * np.sqrt(alone.variance)
        return replace(
            alone,
            mean=np.clip(mean, alone.mean - reach, alone.mean + reach),
            variance=alone.variance - (1 - self.variance_left) * variance_reducible_by_linkage(series, alone),
            ahead=(1 - share) * alone.ahead + share * guided.ahead,
            # A guide is surer of its own trend than of the SNP's, so its variance counts half.
            ahead_variance=(1 - share / 2) * alone.ahead_variance + share / 2 * guided.ahead_variance,
            covariance=(1 - share) * alone.covariance + share * guided.covariance,
        )


def terms(series: Series, own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """What `Neighbours.weights` multiply, on a last axis, for two estimates (SNP, replicate, time)."""
    means = [values.mean(1, keepdims=True) for values in (own, theirs)]
    shared = (np.broadcast_to(mean - mean_frequency(series), own.shape) for mean in means)
    return np.stack([*shared, own - means[0], theirs - means[1]], -1)


def stretches(data: Experiment, snps: int) -> tuple[np.ndarray, np.ndarray]:
    """About `snps` rows in long runs spread over the genome, and numbers that part runs and contigs."""
    length = min(4 * WINDOW, snps, len(data))
    starts = np.linspace(0, len(data) - length, -(-min(snps, len(data)) // length)).astype(int)
    rows = np.unique(starts[:, None] + np.arange(length))
    return rows, np.cumsum((np.diff(rows, prepend=-1) > 1) | (np.diff(data.contig[rows], prepend=0) > 0))


def learn_neighbours(data: Experiment, drift: Drift, prior: Prior) -> tuple[Neighbours | None, float | None]:
    """Forecast the last training generation from the others, with guides and without, to weigh the two.

    Nearby SNPs share reads and pooled individuals, so their agreement alone would prove nothing. Returns no
    neighbours unless they clearly help, and the share of the squared error that they removed.
    """
    if len(data.samples.times) < 3 or len(data) < WINDOW:
        return None, None
    rows, contig = stretches(data, subsample_size(data, 20_000))
    whole, earlier = drift.series(data[rows]), drift.series(data[rows].split(data.samples.times[-2])[0])
    last, target = whole.times[-1:], whole.observed[:, :-1, -1:] - mean_frequency(earlier)
    alone = earlier.posterior(prior, last)
    # Errors count in units of what sampling and drift would leave.
    variance = (
        whole.noise[:, :-1, -1:] + whole.drift[:, None, -1:] * whole.pace[:-1, -1:] + alone.variance[..., -1:]
    )
    weight = variance**-0.5

    def ahead(posterior: Posterior) -> np.ndarray:
        return posterior.mean[..., -1:] + (posterior.ahead * earlier.diversity[:, -1:] / data.ploidy)[:, None]

    trials = []
    for reach in LD_RANGES:
        trial = Neighbours(*signal_axes(earlier, prior), reach, prior)
        guide = trial.guide(earlier, alone, contig)
        trial = _with_own_prior(trial, guide)
        guided = replace(guide, drift=guide.drift * trial.drift_share).posterior(trial.prior, last)
        x, y = terms(earlier, ahead(alone), ahead(guided)) * weight[..., None], target * weight
        weights, error = _cross_validated(x, y)
        trials.append((error, replace(trial, weights=tuple(weights))))
    error, best = min(trials, key=lambda trial: trial[0].sum())
    unaided = _cross_validated(x * _OWN, y)[1]
    gain = min(unaided, sums_by_stretch((y - x @ _OWN) ** 2), key=np.sum) - error
    share = gain.sum() / (gain + error).sum()
    averages = WEIGHT_RANGE[0] <= min(best.weights) and max(best.weights) <= WEIGHT_RANGE[1]
    if not (averages and gain.mean() > MIN_GAIN_IN_ERRORS * stats.sem(gain)):
        return None, share
    reducible = (variance_reducible_by_linkage(earlier, alone)[..., -1:] / variance).sum()
    left = max(1 - gain.sum() / (reducible + 1e-9), MIN_VARIANCE_LEFT)
    # An average never moves further than what it averages.
    pairs = np.reshape(best.weights, (2, 2))
    weights = (pairs / np.maximum(pairs.sum(1, keepdims=True), 1)).ravel()
    best = Neighbours(*signal_axes(whole, prior), best.reach, prior, 1.0, tuple(weights), left)
    return _with_own_prior(best, best.guide(whole, whole.posterior(prior, last + 1), contig)), share


def _with_own_prior(neighbours: Neighbours, guide: Series) -> Neighbours:
    """Guides hold only the drift that neighbours share, so they show selection more sharply."""
    guide = guide[evenly_spaced(len(guide.drift), 3000)]

    def cost(share: float) -> float:
        return -replace(guide, drift=guide.drift * share).log_likelihood_of_drift().sum()

    share = optimize.minimize_scalar(cost, bounds=(0.2, 1), options={"xatol": 0.03}).x
    prior = learn_prior(replace(guide, drift=guide.drift * share), neighbours.prior)
    return replace(neighbours, prior=prior, drift_share=share)


def _cross_validated(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares weights, drawn toward the SNP's own estimate, and each stretch's squared error under
    the weights of the other stretches."""
    rest = np.concatenate([x, (y - x @ _OWN)[..., None]], -1)
    grams = np.array(
        [part.reshape(-1, 5).T @ part.reshape(-1, 5) for part in np.array_split(rest, STRETCHES)]
    )
    fitted = np.concatenate([grams.sum(0) - grams, grams.sum(0, keepdims=True)])
    change = np.linalg.solve(fitted[:, :4, :4] + RIDGE * np.eye(4), fitted[:, :4, 4:])[..., 0]
    signed = np.column_stack([change[:-1], -np.ones(STRETCHES)])
    return _OWN + change[-1], np.vecdot(signed, np.matvec(grams, signed))


@dataclass(frozen=True)
class Scan:
    """For each SNP, from its own reads alone."""

    s: np.ndarray
    error: np.ndarray
    """The Gaussian estimate of a constant s with no prior, and its standard error: their ratio is the
    test."""
    shrunk: np.ndarray
    """The posterior mean of s."""
    probability: np.ndarray
    """That s is not 0: one less the local false-discovery rate, and never above 1 - `fdr`."""
    minus_log10_p: np.ndarray
    fdr: np.ndarray
    """Benjamini and Hochberg's: the least false-discovery rate at which the SNP is a discovery."""
    estimate: np.ndarray
    interval: tuple[np.ndarray, np.ndarray]
    """The s to report, and its 95% interval: Wald's about `s`, or from `exact_s` where that fails."""


def local_fdr(p_values: np.ndarray) -> np.ndarray:
    """From Grenander's estimate of the p-values' density, granting that all SNPs may be neutral.

    Its mean over the discoveries at any level is at most their false-discovery rate.
    """
    order, local = np.argsort(p_values), np.empty(len(p_values))
    local[order] = optimize.isotonic_regression(len(order) * np.diff(p_values[order], prepend=0)).x
    return np.minimum(local, 1)


def trend_sd(series: Series, prior: Prior) -> float:
    """The standard deviation of a trend's future size, as a share of it.

    Hitchhikers stop or turn as their targets fix, which no earlier sample shows. So the doubt is the mean
    square of the logit's change under selection so far: about 0.05 for a polygenic trait, 2 in a sweep.
    """
    change = series.shrunk_s(prior)[0] * series.times[-1] / series.ploidy
    return min(float(np.mean(change**2)), MAX_TREND_SD)


class StateSpaceForecaster(Forecaster):
    denoises = True

    def __init__(self, data: Experiment, spec: ForecastSpec, generations: np.ndarray) -> None:
        self.data = data
        self.future = (generations - data.samples.times[0]).astype(float)
        self.block = max(subsample_size(data, 8192), 512)
        with track(None, "Learning the model", total=3) as bar:
            self.drift = learn_drift(data, given_ne(data, spec))
            bar.update()
            sample = data[evenly_spaced(len(data), subsample_size(data, 10_000))]
            series = self.drift.series(sample)
            self.prior = learn_prior(series)
            self.trend_sd = trend_sd(series, self.prior)
            bar.update()
            self.neighbours, self.gain = None, None
            if spec.state_space.neighbours:
                self.neighbours, self.gain = learn_neighbours(data, self.drift, self.prior)

    def _for_forecasts(self, prior: Prior) -> Prior:
        """Weak selection shows only in what replicates share: in a lone one it would carry drift forward."""
        return prior.for_forecasts() if len(self.data.samples.replicates) > 1 else prior

    def posterior(self, rows: slice) -> tuple[Series, Posterior]:
        if self.neighbours is None:
            series = self.drift.series(self.data[rows])
            return series, series.posterior(self._for_forecasts(self.prior), self.future)
        around = slice(max(rows.start - WINDOW, 0), rows.stop + WINDOW)
        inner = slice(rows.start - around.start, rows.stop - around.start)
        series = self.drift.series(self.data[around])
        alone = series.posterior(self._for_forecasts(self.prior), self.future)
        guide = self.neighbours.guide(series, alone, self.data.contig[around])
        guided = guide.posterior(self._for_forecasts(self.neighbours.prior), self.future)
        both = self.neighbours.combine(series, alone, guided)
        return series[inner], Posterior(**{name: values[inner] for name, values in vars(both).items()})

    def beliefs(self, rows: slice) -> list[Frequencies]:
        series, posterior = self.posterior(rows)
        # The linear model knows no bounds. Its variance becomes a spread, which scales with each
        # replicate's own p (1 - p), and a frequency stays as far from 0 and 1 as its variance is large.
        margin = np.minimum(posterior.variance, 0.25)
        mean = np.clip(posterior.mean, margin, 1 - margin)
        spreads = np.minimum(posterior.variance / series.diversity[:, None], MAX_SPREAD)
        ahead_sd = np.sqrt(
            np.maximum(posterior.ahead_variance + (self.trend_sd * posterior.ahead) ** 2, 1e-20)
        )
        correlation = posterior.covariance / (np.sqrt(posterior.variance[..., -1:]) * ahead_sd[:, None])
        correlation = np.clip(correlation, -MAX_CORRELATION, MAX_CORRELATION)
        pools, last = self.drift.pools, series.times[-1]
        drift = pools.drift_ahead(self.drift.rate(self.data[rows]), last, self.future, self.data.ploidy)
        level, width = (np.ascontiguousarray(values[..., -1]) for values in (mean, spreads))
        scale = diploid_generations(self.data)
        ahead = project(level, width, scale * posterior.ahead, scale * ahead_sd, correlation, drift)
        moved = pools.move(ahead[0], mean, last, self.future, self.data.ploidy)
        # A mean that has moved toward 0 or 1 leaves less room for the variance.
        sd = np.minimum(ahead[1], np.sqrt(moved * (1 - moved)))
        return [Frequencies(moved, sd), Frequencies(mean, np.sqrt(spreads * mean * (1 - mean)))]

    def forecast(self, rows: slice) -> Frequencies:
        return self.beliefs(rows)[0]

    def scan(self) -> Scan:
        def of(rows: slice) -> np.ndarray:
            series = self.drift.series(self.data[rows])
            bar.update(rows.stop - rows.start)
            return np.stack([*series.constant_s(), series.shrunk_s(self.prior)[0], series.diversity.min(1)])

        with track(None, "Scanning", total=len(self.data)) as bar:
            s, error, shrunk, diversity = np.hstack(thread_map(of, blocks(len(self.data), self.block)))
        log_p = np.minimum(np.log(2) + special.log_ndtr(-np.abs(s / error)), 0)
        probability, fdr = 1 - local_fdr(np.exp(log_p)), stats.false_discovery_control(np.exp(log_p))
        reported = s + np.array([[0], [-1.96], [1.96]]) * error
        # The linear model leaves out the mean fitness, which moves s by about half its square.
        fails = (diversity < RARE * (1 - RARE)) | (s**2 > error)
        rows = np.flatnonzero(fails & (np.abs(s) > MIN_EXACT_ERRORS * error))
        rows = rows[
            np.argsort(log_p[rows])[: max(subsample_size(self.data, EXACT_SNPS), int(EXACT_SHARE * len(s)))]
        ]
        reported[:, rows] = self._exact_s(self.data[rows])
        return Scan(
            s, error, shrunk, probability, -log_p / np.log(10), fdr, reported[0], (reported[1], reported[2])
        )

    def _exact_s(self, data: Experiment) -> np.ndarray:
        series, found = self.drift.series(data), np.empty((3, len(data)))
        times = series.times.astype(int) * diploid_generations(data)
        size = series.diversity[:, None] / series.noise
        # Ne is rounded to a power of the square root of 2, so that contigs share their transition matrices.
        by_interval = self.drift.ne[:, :1] / series.pace[:-1, 1:].mean(0)
        sizes, group = np.unique(
            2 ** (np.round(2 * np.log2(by_interval[data.contig])) / 2), axis=0, return_inverse=True
        )
        for index, ne in enumerate(sizes):
            rows = group == index
            found[:, rows] = exact_s(series.observed[rows], size[rows], times, ne)
        return found

    def ld_estimators(
        self, denoised: Callable[[np.ndarray], np.ndarray], window: int
    ) -> dict[str, Estimator]:
        series = self.drift.series(self.data[evenly_spaced(len(self.data), subsample_size(self.data, 2000))])
        return {"r_squared": LearnedLd(self.data, denoised, *signal_axes(series, self.prior), window)}

    def _describe_ne(self, row: int) -> dict[str, Any]:
        values = dict(zip(("estimate", "low", "high"), map(float, self.drift.ne[row]), strict=True))
        given = bool(self.drift.given[row])
        on_bound = [
            key for key, ne in values.items() if np.isclose(ne, self.drift.searched, NEAR_BOUND).any()
        ]
        return values | {"given": given, "on_bound": [] if given else on_bound}

    def describe(self) -> dict[str, Any]:
        trial: dict[str, Any] = {"used": self.neighbours is not None}
        if self.gain is not None:
            trial["gain"] = self.gain
        if self.neighbours:
            trial |= {key: getattr(self.neighbours, key) for key in ("reach", "weights", "variance_left")}
        samples, ne = self.data.samples, self.drift.ne[-1, 0]
        pace, spans, names = (
            self.drift.pools.pace[:-1, 1:],
            np.diff(samples.times),
            (*samples.replicates, "founders"),
        )
        pools = zip(
            samples.replicate, samples.generation.tolist(), self.drift.noise_of(samples).tolist(), strict=True
        )
        intervals = zip(pairwise(samples.times.tolist()), (ne / pace.mean(0)).tolist(), strict=True)
        return {
            "state_space": {
                "ne": self._describe_ne(-1),
                "ne_by_contig": {
                    self.data.contigs[index]: self._describe_ne(int(index))
                    for index in np.flatnonzero(self.drift.own)
                },
                "ne_by_replicate": dict(
                    zip(samples.replicates, (ne * spans.sum() / (pace @ spans)).tolist(), strict=True)
                ),
                "ne_by_interval": [{"from": a, "to": b, "estimate": value} for (a, b), value in intervals],
                "noise_by_pool": [
                    {"replicate": names[r], "generation": g, "extra_noise": value} for r, g, value in pools
                ],
                "extra_noise": self.drift.extra_noise,
                "return_rate": self.drift.pools.return_rate,
                "takeover": self.drift.pools.takeover > 0,
                "head_start": self.drift.head_start,
                "prior": vars(self.prior),
                "neighbours": trial,
            }
        }
