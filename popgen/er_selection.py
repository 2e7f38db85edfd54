"""The tests of selection: of each treatment and each difference between two, by SNP and by region."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import fft, linalg, special, stats

from .compute import thread_map
from .er_data import FOUNDERS, blocks
from .er_regions import SelectedRegion, find_regions
from .er_state_space import Scan, StateSpaceForecaster

#: A replicate responded if its own s has the region's sign, with a one-sided p below this.
RESPONSE_P = 0.05


@dataclass(frozen=True)
class Responses:
    """Each replicate's own s at the peaks of regions, and its standard error: (region, replicate)."""

    replicates: tuple[str, ...]
    s: np.ndarray
    error: np.ndarray
    responded: np.ndarray

    @property
    def p_parallel(self) -> np.ndarray:
        """Cochran's Q test that all replicates have one s; NaN with a single replicate."""
        weight = self.error**-2
        mean = np.average(self.s, 1, weight, keepdims=True)
        return stats.chi2.sf((weight * (self.s - mean) ** 2).sum(1), len(self.replicates) - 1)


@dataclass(frozen=True)
class SelectionTest:
    """Of one treatment against drift, which has a `scan`, or of the difference between two."""

    name: str
    s: np.ndarray
    minus_log10_p: np.ndarray
    fdr: np.ndarray
    regions: list[SelectedRegion]
    scan: Scan | None = None
    responses: Responses | None = None


def selection_tests(models: Mapping[str, StateSpaceForecaster], fdr: float) -> list[SelectionTest]:
    """Each treatment, then each pair in the design's order."""
    tests = {name: _against_drift(name, model, fdr) for name, model in models.items()}
    differences = [
        _difference(f"{a}-vs-{b}", tests[a].s - tests[b].s, (models[a], models[b]), fdr)
        for a, b in combinations(models, 2)
    ]
    return [*tests.values(), *differences]


def _against_drift(name: str, model: StateSpaceForecaster, fdr: float) -> SelectionTest:
    scan = model.scan()
    z = np.copysign(special.ndtri_exp(-scan.minus_log10_p * np.log(10) - np.log(2)), scan.s)
    regions = find_regions(z, model.data.contig, lambda rows: wandering(model, rows), fdr)
    peaks = np.array([region.peak for region in regions], int)
    responses = _responses(model, peaks, np.sign(z[peaks])) if regions else None
    return SelectionTest(name, scan.estimate, scan.minus_log10_p, scan.fdr, regions, scan, responses)


def _difference(
    name: str, s: np.ndarray, models: Sequence[StateSpaceForecaster], fdr: float
) -> SelectionTest:
    data = models[0].data
    z = np.concatenate(
        thread_map(lambda rows: difference_z(models, rows), blocks(len(data), models[0].block))
    )
    log_p = np.minimum(np.log(2) + special.log_ndtr(-np.abs(z)), 0)
    regions = find_regions(z, data.contig, lambda rows: np.hstack([wandering(m, rows) for m in models]), fdr)
    return SelectionTest(name, s, -log_p / np.log(10), stats.false_discovery_control(np.exp(log_p)), regions)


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


def wandering(model: StateSpaceForecaster, rows: np.ndarray) -> np.ndarray:
    """(SNP, value): contrasts between the replicates' steps, which shared selection leaves alone."""
    data = model.data[rows]
    steps = np.diff(np.arcsin(np.sqrt(data.filled_frequencies())), axis=2)
    # Sampling noise makes consecutive steps anticorrelated; the axes of a sine transform undo that.
    steps = fft.dst(steps, 1, axis=2, norm="ortho")
    return (linalg.helmert(steps.shape[1]) @ steps).reshape(len(rows), -1)


def _responses(model: StateSpaceForecaster, peaks: np.ndarray, sign: np.ndarray) -> Responses:
    data = model.data[peaks]
    samples, estimates = data.samples, []
    for replicate in range(len(samples.replicates)):
        own = (samples.replicate == replicate) | (samples.time == 0)
        estimates.append(
            model.drift.series(replace(data, counts=data.counts * own, depth=data.depth * own)).constant_s()
        )
    s, error = np.transpose(estimates, (1, 2, 0))
    return Responses(samples.replicates, s, error, special.ndtr(-sign[:, None] * s / error) < RESPONSE_P)
