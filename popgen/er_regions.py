"""From a test at every SNP to independent targets of selection.

Single SNPs and windows of neighbours are tested. The signals are then taken in order of strength. Each
starts a region unless a stronger one explains it: by the hitchhiking that lies between the two, or because
their trajectories wander together, as those of linked SNPs do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from .er_data import Experiment
from .er_scan import two_sided_log_p

#: Each width of window is this many times the last. Windows overlap by half.
WIDTH_STEP = 4
#: A width is used if the genome holds this many such windows, from which its null distribution comes.
MIN_WINDOWS = 100
#: This power of a window's mean chi-square is nearly symmetric. Its spread varies with the local LD, so it
#: is taken as Student's t with these degrees of freedom: a normal tail gave 1 in 6 neutral genomes a region.
NORMALISING_POWER, WINDOW_DEGREES = 0.2, 15
#: Hitchhiking is measured in bins: so many to a contig, about a centimorgan each, of at least so many SNPs.
BINS, MIN_BIN = 60, 15
#: The share of the excess chi-square between two peaks that counts against the weaker; the rest is its own
#: hitchhikers. In simulations less than this found few more targets, and let false regions rise.
HITCHHIKING_SHARE = 0.3
#: Two peaks are linked if their trajectories correlate with a one-sided p below this.
LINKED_P = 0.01
#: A peak's flank lasts while the mean chi-square stays above this. Drift alone gives 1.
FLANK_CHI_SQUARE = 2.0
#: The cause may be any SNP of the flanks whose |z| is within this of the peak's, or above this share of it.
Z_DROP, Z_SHARE = 2.0, 0.7

#: For rows of SNPs, (SNP, value): independent changes of frequency that selection does not explain.
Wandering = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class SelectedRegion:
    """Rows of SNPs, all on one contig."""

    peak: int
    first: int
    last: int
    fdr: float

    def bases(self, data: Experiment) -> tuple[int, int]:
        """From 1, inclusive. The cause may be no listed SNP, so it reaches to just short of the next ones."""
        before, after = (
            row if 0 <= row < len(data) and data.contig[row] == data.contig[self.peak] else None
            for row in (self.first - 1, self.last + 1)
        )
        return (
            int(data.pos[self.first] if before is None else data.pos[before] + 1),
            int(data.pos[self.last] if after is None else data.pos[after] - 1),
        )


@dataclass(frozen=True)
class _Windows:
    """The windows of one width, and the null distribution of their mean chi-square."""

    width: int
    first: np.ndarray
    mean: np.ndarray
    centre: float = 0.0
    spread: float = 1.0

    def log_p(self, mean: np.ndarray) -> np.ndarray:
        if self.width == 1:
            return two_sided_log_p(np.sqrt(mean))
        return np.log(special.stdtr(WINDOW_DEGREES, (self.centre - mean**NORMALISING_POWER) / self.spread))


@dataclass(frozen=True)
class _Signal:
    log_expected: float
    """The log of the number of signals as strong that drift would give in the whole genome."""
    peak: int
    windows: _Windows
    index: int


def _windows(chi_square: np.ndarray, contig: np.ndarray) -> list[_Windows]:
    """LD decides how far a window's mean varies by chance, so the bulk of the genome is its null."""
    found = [_Windows(1, np.arange(len(contig)), chi_square)]
    sums, width = np.r_[0, np.cumsum(chi_square)], WIDTH_STEP
    while True:
        first = np.arange(0, len(contig) - width + 1, width // 2)
        first = first[contig[first] == contig[first + width - 1]]
        if len(first) < 2 * MIN_WINDOWS:
            return found
        mean = np.maximum(sums[first + width] - sums[first], 0) / width
        centre, above = np.quantile(mean**NORMALISING_POWER, special.ndtr([0, 1]))
        # Never narrower than for unlinked SNPs.
        least = stats.gamma.ppf(special.ndtr([0, 1]), width / 2, scale=2 / width) ** NORMALISING_POWER
        spread = max(above - centre, least[1] - least[0])
        found.append(_Windows(width, first, mean, max(centre, least[0]), spread))
        width *= WIDTH_STEP


def _bins(contig: np.ndarray) -> np.ndarray:
    """For each SNP its bin, numbered through the genome."""
    sizes = np.bincount(contig)
    counts = np.clip(sizes // MIN_BIN, 1, BINS)
    within = np.arange(len(contig)) - (np.cumsum(sizes) - sizes)[contig]
    return (np.cumsum(counts) - counts)[contig] + within * counts[contig] // sizes[contig]


def _signals(chi_square: np.ndarray, contig: np.ndarray, bins: np.ndarray) -> list[_Signal]:
    """Each bin's best window of each width, if drift would give fewer than one as good; the best first."""
    signals, widths = [], _windows(chi_square, contig)
    for windows in widths:
        # Single SNPs get half of the error rate, and the widths of window share the rest.
        shares = min(2, len(widths)) if windows.width == 1 else 2 * (len(widths) - 1)
        log_expected = windows.log_p(windows.mean) + np.log(shares * len(windows.mean))
        strong = np.flatnonzero(log_expected < 0)
        strong = strong[np.argsort(log_expected[strong], kind="stable")]
        for index in strong[np.unique(bins[windows.first[strong]], return_index=True)[1]]:
            first = windows.first[index]
            peak = first + chi_square[first : first + windows.width].argmax()
            signals.append(_Signal(log_expected[index], int(peak), windows, index))
    return sorted(signals, key=lambda signal: signal.log_expected)


def _linked(z: np.ndarray, wandering: np.ndarray) -> bool:
    """Whether the first of two SNPs wanders with the second, in the direction that explains its z."""
    if (values := wandering.shape[1]) < 3:
        return False
    r = np.sign(z.prod()) * (wandering[0] @ wandering[1]) / (np.linalg.norm(wandering, axis=1).prod() + 1e-12)
    return bool(special.stdtr(values - 1, -r * np.sqrt((values - 1) / max(1 - r**2, 1e-12))) < LINKED_P)


def _reach(chi_square: np.ndarray) -> int:
    """How many SNPs of a flank, given from the peak outward, make the highest local score."""
    return int(np.r_[0, np.cumsum(chi_square - FLANK_CHI_SQUARE)].argmax())


def find_regions(z: np.ndarray, contig: np.ndarray, wandering: Wandering, fdr: float) -> list[SelectedRegion]:
    """The regions that pass a false-discovery rate, the strongest first. Drift makes `z` standard normal."""
    chi_square, bins = z**2, _bins(contig)
    level = np.bincount(bins, chi_square) / np.maximum(np.bincount(bins), 1)
    signals = _signals(chi_square, contig, bins)
    if not signals:
        return []
    peaks = np.unique([signal.peak for signal in signals])
    paths = wandering(peaks)

    by_contig: dict[int, list[_Signal]] = {}
    for signal in signals:
        stronger = by_contig.setdefault(contig[signal.peak], [])
        hitchhiking = 1.0
        for other in stronger:
            pair = np.array([signal.peak, other.peak])
            low, high = np.sort(bins[pair])
            if high - low < 2 or _linked(z[pair], paths[np.searchsorted(peaks, pair)]):
                break
            # Hitchhiking fades with distance, so here it is at most what it is at the lowest point between.
            valley = ((level[low:high] + level[low + 1 : high + 1]) / 2).min()
            hitchhiking = max(hitchhiking, 1 + HITCHHIKING_SHARE * (valley - 1))
        else:
            before, after = signal.windows.log_p(signal.windows.mean[signal.index] / np.r_[1, hitchhiking])
            if (log_expected := signal.log_expected + after - before) < 0:
                stronger.append(replace(signal, log_expected=log_expected))

    # Benjamini and Hochberg's rule, with regions counted in place of SNPs.
    kept = sorted((s for found in by_contig.values() for s in found), key=lambda s: s.log_expected)
    rates = np.exp([signal.log_expected for signal in kept]) / np.arange(1, len(kept) + 1)
    rates = np.minimum.accumulate(rates[::-1])[::-1]
    kept = kept[: (rates <= fdr).sum()]
    peaks = np.sort([signal.peak for signal in kept])
    return [
        _region(signal, float(rate), chi_square, _territory(signal.peak, peaks, contig, bins, level))
        for signal, rate in zip(kept, rates, strict=False)
    ]


def _territory(
    peak: int, peaks: np.ndarray, contig: np.ndarray, bins: np.ndarray, level: np.ndarray
) -> slice:
    """The rows around a peak, up to its contig's ends or the lowest bin between it and the next peak."""
    ends = list(np.searchsorted(contig, [contig[peak], contig[peak] + 1]))
    place = int(np.searchsorted(peaks, peak))
    for side, other in enumerate((place - 1, place + 1)):
        if 0 <= other < len(peaks) and contig[peaks[other]] == contig[peak]:
            low, high = np.sort(bins[[peak, peaks[other]]])
            valley = low + 1 + level[low + 1 : high].argmin()
            ends[side] = np.searchsorted(bins, [valley, valley + 1]).sum() // 2
    return slice(*ends)


def _region(signal: _Signal, fdr: float, chi_square: np.ndarray, territory: slice) -> SelectedRegion:
    peak, window = signal.peak, signal.windows.first[signal.index]
    first = peak - _reach(chi_square[territory.start : peak][::-1])
    last = peak + _reach(chi_square[peak + 1 : territory.stop])
    top = np.sqrt(chi_square[peak])
    causes = first + np.flatnonzero(np.sqrt(chi_square[first : last + 1]) >= min(top - Z_DROP, Z_SHARE * top))
    first = max(min(causes[0], window), territory.start)
    last = min(max(causes[-1], window + signal.windows.width - 1), territory.stop - 1)
    return SelectedRegion(peak, int(first), int(last), fdr)
