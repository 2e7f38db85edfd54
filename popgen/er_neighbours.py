"""What linked SNPs tell of each other's trajectories: a copying model, and its trial on the last sample."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special, stats

from .er_data import Experiment, blocks, evenly_spaced
from .er_drift import Drift, subsample_size
from .er_posterior import STRETCHES, Posterior, Prior, Series, learn_prior, sums_by_stretch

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
#: The weights that leave a SNP's own estimate as it is.
_OWN = np.array([1.0, 0.0, 1.0, 0.0])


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
