"""The tests of selection: of each treatment and each difference between two, by SNP and by region."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import fft, linalg, special, stats

from .compute import thread_map
from .er_data import FOUNDERS, Experiment, blocks, evenly_spaced
from .er_drift import COMMON, subsample_size
from .er_regions import SelectedRegion, find_regions
from .er_scan import EXACT_SNPS, Scan, reported_s, two_sided_log_p
from .er_state_space import StateSpaceForecaster

#: A replicate responded if its own s has the region's sign, at this false-discovery rate among the
#: replicates.
RESPONSE_FDR = 0.05
#: Clones are recognised on so many SNPs. The r² between distant SNPs' trajectories must pass chance by this
#: share, where sexual simulations reach 0.1, and reach this share of the excess between nearby ones.
CLONAL_SNPS, CLONAL_EXCESS, CLONAL_SHARE = 1000, 0.2, 0.6
#: Nearby SNPs are this share of the genome apart, or up to five times that: beyond the founders' own LD.
NEAR = 0.01


@dataclass(frozen=True)
class Responses:
    """Each replicate's own s at the peaks of regions: (region, replicate)."""

    replicates: tuple[str, ...]
    s: np.ndarray
    error: np.ndarray
    """The Gaussian estimate and its standard error, on which the tests rest."""
    responded: np.ndarray
    reported: np.ndarray
    """(3, region, replicate): the s to report and its 95% interval, as in the scan."""

    @property
    def p_parallel(self) -> np.ndarray:
        """Cochran's Q test that all replicates have one s; NaN with a single replicate."""
        weight = self.error**-2
        mean = np.average(self.s, 1, weight, keepdims=True)
        return stats.chi2.sf((weight * (self.s - mean) ** 2).sum(1), len(self.replicates) - 1)

    @property
    def s_of_responders(self) -> np.ndarray:
        """Their mean; NaN if none responded."""
        with np.errstate(invalid="ignore"):
            return (self.reported[0] * self.responded).sum(1) / self.responded.sum(1)


@dataclass(frozen=True)
class SelectionTest:
    """Of one treatment against drift, which has a `scan`, or of the difference between two."""

    name: str
    s: np.ndarray
    s_is_bound: np.ndarray
    """`Scan.is_bound`; of a difference, that of either treatment."""
    minus_log10_p: np.ndarray
    fdr: np.ndarray
    regions: list[SelectedRegion]
    clonal: bool
    scan: Scan | None = None
    responses: Responses | None = None


def notes_on_tests(tests: Sequence[SelectionTest]) -> list[str]:
    if not any(test.clonal for test in tests):
        return []
    return [
        "Distant SNPs wander together as near ones do, as in a clonal population or a short stretch of "
        "genome. Most targets then cannot be placed: only regions that stand out from all the rest are "
        "listed."
    ]


def selection_tests(models: Mapping[str, StateSpaceForecaster], fdr: float) -> list[SelectionTest]:
    """Each treatment, then each pair in the design's order."""
    tests = {name: _against_drift(name, model, fdr) for name, model in models.items()}
    differences = [
        _difference(tests[a], tests[b], (models[a], models[b]), fdr) for a, b in combinations(models, 2)
    ]
    return [*tests.values(), *differences]


def _against_drift(name: str, model: StateSpaceForecaster, fdr: float) -> SelectionTest:
    scan = model.scan()
    z = np.copysign(special.ndtri_exp(-scan.minus_log10_p * np.log(10) - np.log(2)), scan.s)
    regions, clonal = _regions(z, [model.data], fdr)
    peaks = np.array([region.peak for region in regions], int)
    responses = _responses(model, peaks, np.sign(z[peaks])) if regions else None
    return SelectionTest(
        name, scan.estimate, scan.is_bound, scan.minus_log10_p, scan.fdr, regions, clonal, scan, responses
    )


def _difference(
    a: SelectionTest, b: SelectionTest, models: Sequence[StateSpaceForecaster], fdr: float
) -> SelectionTest:
    data = models[0].data
    z = np.concatenate(
        thread_map(lambda rows: difference_z(models, rows), blocks(len(data), models[0].block))
    )
    log_p = two_sided_log_p(z)
    regions, clonal = _regions(z, [model.data for model in models], fdr)
    name, rates = f"{a.name}-vs-{b.name}", stats.false_discovery_control(np.exp(log_p))
    return SelectionTest(
        name, a.s - b.s, a.s_is_bound | b.s_is_bound, -log_p / np.log(10), rates, regions, clonal
    )


def difference_z(models: Sequence[StateSpaceForecaster], rows: slice) -> np.ndarray:
    """Wald's z of the first treatment's s less the second's.

    An error in the founders' sample moves both estimates alike, and so cancels.
    """
    estimates, variance, shifts = [], 0.0, []
    for model in models:
        series = model.drift.series(model.data[rows])
        s, error = series.constant_s()
        # s is linear in the frequencies, so this is how far one standard error in that sample moves it.
        observed = series.observed.copy()
        observed[:, FOUNDERS, 0] += np.sqrt(np.nan_to_num(series.noise[:, FOUNDERS, 0], posinf=0))
        shifts.append(replace(series, observed=observed).constant_s()[0] - s)
        estimates.append(s)
        variance = variance + error**2
    return (estimates[0] - estimates[1]) / np.sqrt(variance - 2 * shifts[0] * shifts[1])


def wandering(data: Experiment) -> np.ndarray:
    """(SNP, value): contrasts between the replicates' steps, which shared selection leaves alone."""
    steps = np.diff(np.arcsin(np.sqrt(data.filled_frequencies())), axis=2)
    # Sampling noise makes consecutive steps anticorrelated; the axes of a sine transform undo that.
    steps = fft.dst(steps, 1, axis=2, norm="ortho")
    return (linalg.helmert(steps.shape[1]) @ steps).reshape(len(data), -1)


def is_clonal(data: Experiment) -> bool:
    """Whether SNPs that recombination would part wander together nearly as much as neighbours do."""
    sample = data[evenly_spaced(len(data), 10 * CLONAL_SNPS)]
    common = np.flatnonzero(abs(sample.filled_frequencies().mean((1, 2)) - 0.5) < COMMON)
    if len(common) < CLONAL_SNPS / 5:
        return False
    sample = sample[common[evenly_spaced(len(common), CLONAL_SNPS)]]
    paths = wandering(sample)
    if paths.shape[1] < 3:
        return False
    paths /= paths.std(0) + 1e-12
    paths /= np.linalg.norm(paths, axis=1, keepdims=True) + 1e-12
    excess = (paths @ paths.T) ** 2 * paths.shape[1] - 1
    place = np.linspace(0, 1, len(sample))
    apart, unlinked = abs(place[:, None] - place), sample.contig[:, None] != sample.contig
    far = excess[unlinked if unlinked.mean() > 1 / 4 else apart > 1 / 2].mean()
    return bool(far > max(CLONAL_EXCESS, excess[(apart > NEAR) & (apart < 5 * NEAR)].mean() * CLONAL_SHARE))


def _regions(z: np.ndarray, parts: Sequence[Experiment], fdr: float) -> tuple[list[SelectedRegion], bool]:
    """The regions, and whether the population is clonal.

    There every SNP hitchhikes, so a signal must stand out from the whole genome's (genomic control).
    """
    if clonal := any(map(is_clonal, parts)):
        z = z / max(np.sqrt(np.mean(z**2)), 1)
    return find_regions(
        z, parts[0].contig, lambda rows: np.hstack([wandering(p[rows]) for p in parts]), fdr
    ), clonal


def _responses(model: StateSpaceForecaster, peaks: np.ndarray, sign: np.ndarray) -> Responses:
    data = model.data[peaks]
    samples, estimates = data.samples, []
    most = max(subsample_size(data, EXACT_SNPS) // len(samples.replicates), 1)
    for replicate in range(len(samples.replicates)):
        own = (samples.replicate == replicate) | (samples.time == 0)
        alone = replace(data, counts=data.counts * own, depth=data.depth * own)
        series = model.drift.series(alone)
        s, error = series.constant_s()
        estimates.append([s, error, *reported_s(alone, model.drift, s, error, series.diversity.min(1), most)])
    s, error, *reported = np.transpose(estimates, (1, 2, 0))
    fdr = stats.false_discovery_control(special.ndtr(-sign[:, None] * s / error), axis=1)
    return Responses(samples.replicates, s, error, fdr < RESPONSE_FDR, np.array(reported))
