"""Ne, and the noise beyond sampling that all pools share, by restricted maximum likelihood over SNPs."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from .er_baselines import MAX_NE
from .er_data import FOUNDERS, Experiment, Samples, evenly_spaced
from .er_noise import Pools, learn_pools
from .er_posterior import STRETCHES, Observations, Series, sums_by_stretch

#: A contig with fewer informative SNPs takes the whole genome's Ne, as do all but the largest contigs.
MIN_SNPS_FOR_NE, MAX_CONTIGS_WITH_NE = 200, 100
#: The most drift, span / (2 Ne), that is searched: by then 99% of the diversity is gone.
MAX_DRIFT = 5.0
#: Ne is fitted to SNPs within this of a frequency of one half, where drift is nearly Gaussian.
COMMON = 0.4
#: Replicates times the square of the time points, which a SNP's cost follows, in about the paper's design.
REFERENCE_COST = 500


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


def block_size(data: Experiment) -> int:
    """SNPs whose model a thread solves at once."""
    return max(subsample_size(data, 8192), 512)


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
