"""The selection scan: each SNP's constant s from its own reads, and Wald's test of it against drift."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from .compute import thread_map, track
from .er_baselines import diploid_generations
from .er_data import Experiment, blocks
from .er_drift import Drift, block_size, subsample_size
from .er_exact import exact_s
from .er_posterior import Prior

#: Standard errors on either side of a 95% interval.
Z_95 = 1.96
#: The Gaussian likelihood fails for an allele that is ever this rare. It is replaced where s lies so many
#: standard errors from 0, for at most so many SNPs or this share of all, the most significant first.
RARE, MIN_EXACT_ERRORS, EXACT_SNPS, EXACT_SHARE = 0.1, 2, 2000, 0.005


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

    @property
    def is_bound(self) -> np.ndarray:
        """Whether any stronger s fits as well as `estimate`, as when an allele fixes between two samples."""
        return (self.interval[0] == -1) | np.isinf(self.interval[1])


def local_fdr(p_values: np.ndarray) -> np.ndarray:
    """From Grenander's estimate of the p-values' density, granting that all SNPs may be neutral.

    Its mean over the discoveries at any level is at most their false-discovery rate.
    """
    order, local = np.argsort(p_values), np.empty(len(p_values))
    local[order] = optimize.isotonic_regression(len(order) * np.diff(p_values[order], prepend=0)).x
    return np.minimum(local, 1)


def two_sided_log_p(z: np.ndarray) -> np.ndarray:
    """The natural logarithm of a standard normal score's p-value."""
    return np.minimum(np.log(2) + special.log_ndtr(-np.abs(z)), 0)


def scan_snps(data: Experiment, drift: Drift, prior: Prior) -> Scan:
    def of(rows: slice) -> np.ndarray:
        series = drift.series(data[rows])
        bar.update(rows.stop - rows.start)
        return np.stack([*series.constant_s(), series.shrunk_s(prior)[0], series.diversity.min(1)])

    with track(None, "Scanning", total=len(data)) as bar:
        s, error, shrunk, diversity = np.hstack(thread_map(of, blocks(len(data), block_size(data))))
    log_p = two_sided_log_p(s / error)
    probability, fdr = 1 - local_fdr(np.exp(log_p)), stats.false_discovery_control(np.exp(log_p))
    most = max(subsample_size(data, EXACT_SNPS), int(EXACT_SHARE * len(s)))
    estimate, low, high = reported_s(data, drift, s, error, diversity, most)
    return Scan(s, error, shrunk, probability, -log_p / np.log(10), fdr, estimate, (low, high))


def reported_s(
    data: Experiment, drift: Drift, s: np.ndarray, error: np.ndarray, least_diversity: np.ndarray, most: int
) -> np.ndarray:
    """(3, SNP): s and its 95% interval. Wald's are replaced by exact ones for `most` SNPs at which they
    fail."""
    reported = s + np.array([[0], [-Z_95], [Z_95]]) * error
    # The linear model leaves out the mean fitness, which moves s by about half its square.
    fails = (least_diversity < RARE * (1 - RARE)) | (s**2 > error)
    rows = np.flatnonzero(fails & (np.abs(s) > MIN_EXACT_ERRORS * error))
    rows = rows[np.argsort(-np.abs(s / error)[rows])[:most]]
    reported[:, rows] = _exact_s(data[rows], drift)
    return reported


def _exact_s(data: Experiment, drift: Drift) -> np.ndarray:
    series, found = drift.series(data), np.empty((3, len(data)))
    times = series.times.astype(int) * diploid_generations(data)
    size = series.diversity[:, None] / series.noise
    # Ne is rounded to a power of the square root of 2, so that contigs share their transition matrices.
    by_interval = drift.ne[:, :1] / series.pace[:-1, 1:].mean(0)
    sizes, group = np.unique(
        2 ** (np.round(2 * np.log2(by_interval[data.contig])) / 2), axis=0, return_inverse=True
    )
    for index, ne in enumerate(sizes):
        rows = group == index
        found[:, rows] = exact_s(series.observed[rows], size[rows], times, ne)
    return found
