"""What the state-space model learns across SNPs: Ne, the noise beyond sampling, and the prior of s."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from .er_baselines import LARGEST_NE
from .er_data import FOUNDERS, Experiment, spread
from .er_posterior import Observations, Prior, Series

#: A contig with fewer informative SNPs takes the whole genome's Ne, as do all but the largest contigs.
LEAST_SNPS, MOST_CONTIGS = 200, 100
#: Stretches of a contig whose disagreement gives the interval of its Ne.
STRETCHES = 10
#: Memories of selection that are tried, in training spans, and that which two time points get.
MEMORIES, BLIND_MEMORY = (6, 2, 1, 0.5, 0.25, 0.1), 1
#: `Prior.fade`, in training spans, if every SNP moves and if none does.
FADE, LASTING = 3, 1000
#: The most drift, span / (2 Ne), that is searched: by then 99% of the diversity is gone.
MOST_DRIFT = 5.0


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
    head_start: float

    def series(self, data: Experiment) -> Series:
        return Observations(data).series(1 / (2 * self.ne[data.contig, 0]), self.extra_noise, self.head_start)


def affordable(data: Experiment, snps: int) -> int:
    """`snps`, or fewer for a design so large that each costs more than in the paper's."""
    return int(np.clip(snps * 500 / (len(data.samples.replicates) * len(data.samples.times) ** 2), 50, snps))


def learn_drift(data: Experiment, given: np.ndarray) -> Drift:
    """Fit Ne to the differences between replicates, which shared selection does not touch.

    With one replicate, all change counts as drift. `given` is each contig's Ne or NaN.
    """
    samples = data.samples
    frequency = data.counts.sum(1, float) / np.maximum(data.depth.sum(1, float), 1)
    common = np.abs(frequency - 0.5) <= max(0.4, np.quantile(np.abs(frequency - 0.5), 0.05))
    rows = np.flatnonzero(common)
    chosen = rows[spread(len(rows), affordable(data, 4000))]
    everywhere, known = Observations(data[chosen]), given[data.contig[chosen]]
    span = everywhere.times[-1]
    # The parameter is the log of all the drift, span / (2 Ne).
    limits = (np.log(span / (2 * LARGEST_NE)), np.log(MOST_DRIFT))
    latest_start = 0 if FOUNDERS in samples.replicate else samples.times[0]
    # Until a replicate is followed over two intervals, noise in its last sample cannot be told from drift.
    noisiest = 20 * (np.bincount(samples.replicate[samples.time > 0]).max() > 1 or not np.isnan(known).any())

    def cost(x: np.ndarray) -> float:
        rate = np.where(np.isnan(known), np.exp(x[0]) / span, 1 / (2 * known))
        return -everywhere.series(rate, x[1] / 100, x[2] * span).log_likelihood_of_drift().mean()

    bounds = [limits, (0, noisiest), (0, latest_start / span)]
    best = optimize.minimize(cost, [np.log(0.03), 0, 0], bounds=bounds, options={"ftol": 1e-7, "eps": 1e-5}).x
    extra_noise, head_start = best[1] / 100, best[2] * span

    def estimate(rows: np.ndarray) -> np.ndarray:
        observations = Observations(data[rows[spread(len(rows), affordable(data, 10_000))]])

        def likelihood(x: float) -> np.ndarray:
            series = observations.series(np.exp(x) / span, extra_noise, head_start)
            return series.log_likelihood_of_drift()

        x = optimize.minimize_scalar(lambda x: -likelihood(x).sum(), bounds=limits, options={"xatol": 3e-3}).x
        # Linked SNPs drift together, so the variance is the sandwich estimate over long stretches.
        below, at, above = (likelihood(x + step) for step in (-0.1, 0, 0.1))
        curvature = max((2 * at - below - above).sum() / 0.01, 1e-9)
        scores = np.array([part.sum() for part in np.array_split((above - below) / 0.2, STRETCHES)])
        error = np.sqrt(max(STRETCHES * scores.var(ddof=1), curvature)) / curvature
        reach = stats.t.ppf(0.975, STRETCHES - 1) * error
        return span / 2 / np.exp(np.clip([x, x + reach, x - reach], *limits))

    # One value that is given for every contig is the genome's too.
    is_given = np.r_[~np.isnan(given), (given == given[0]).all()]
    ne = np.tile(np.full(3, given[0]) if is_given[-1] else estimate(rows), (len(given) + 1, 1))
    edges = np.searchsorted(data.contig[rows], np.arange(len(given) + 1))
    own = ~np.isnan(given)
    ne[:-1][own] = given[own, None]
    for contig in np.argsort(-np.diff(edges), kind="stable")[:MOST_CONTIGS]:
        part = rows[edges[contig] : edges[contig + 1]]
        if not own[contig] and len(part) >= min(LEAST_SNPS, len(rows)):
            own[contig] = True
            if len(part) < len(rows):
                ne[contig] = estimate(part)
    return Drift(ne, is_given, (span / (2 * MOST_DRIFT), LARGEST_NE), own, extra_noise, head_start)


def learn_prior(series: Series, like: Prior | None = None) -> Prior:
    """The mixture of scales under which the SNPs are likeliest, with the memory and fade of `like` if given.

    Scales start at the standard error of s: weaker selection cannot be told from none.
    """
    scales = np.r_[0, np.quantile(series.constant_s()[1], 0.25) * 2.0 ** np.arange(7)]
    span = series.times[-1]

    def fit(memory: float, fade: float) -> tuple[Prior, np.ndarray]:
        log_likelihood = series.log_likelihood_of_scales(Prior(scales, scales, memory, fade))
        weights = _mixture(log_likelihood)
        by_stretch = np.array_split(special.logsumexp(log_likelihood, 1, weights), 2 * STRETCHES)
        return Prior(scales, weights, memory, fade), np.array([part.sum() for part in by_stretch])

    if like:
        return fit(like.memory, like.fade)[0]
    if len(series.times) == 2:
        return fit(span * BLIND_MEMORY, span * LASTING)[0]
    lasting = _first_not_rejected([fit(span * memory, span * LASTING) for memory in MEMORIES])
    # Where many SNPs move, most are hitchhikers far from their targets, which recombination will free.
    fade = span * min(FADE / (1 - lasting[0].weights[0]), LASTING)
    return _first_not_rejected([fit(lasting[0].memory, fade), lasting])[0]


def _first_not_rejected(fits: list[tuple[Prior, np.ndarray]]) -> tuple[Prior, np.ndarray]:
    """Of priors with their log likelihoods by stretch, the first that is not clearly behind the best."""
    by_stretch = np.array([log_likelihood for _, log_likelihood in fits])
    behind = by_stretch[by_stretch.sum(1).argmax()] - by_stretch
    return fits[np.argmax(behind.mean(1) <= 1.5 * stats.sem(behind, 1) + 0.05)]


def _mixture(log_likelihood: np.ndarray) -> np.ndarray:
    """Weights by expectation-maximisation, leaning toward no selection as Stephens (2017) does."""
    likelihood = special.softmax(log_likelihood, 1)
    imagined = np.r_[10, np.full(likelihood.shape[1] - 1, 0.01)]
    weights = np.full(len(imagined), 1 / len(imagined))
    for _ in range(500):
        counts = weights * ((1 / (likelihood @ weights)) @ likelihood) + imagined
        weights = counts / counts.sum()
    return weights
