"""Expected site frequency spectra without simulation, in generations of branch: times `mut`, SNPs per
base."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import stats

from .sim_history import History

#: An epoch of growth is cut into pieces of constant size: their shares of it, and their middles. Growth
#: matters most near the present, so they are shortest there.
_PIECES = [(b - a, (a + b) / 2) for a, b in itertools.pairwise((k / 8) ** 2 for k in range(9))]
#: The coarser grid of frequencies has this times sqrt(haplotypes) steps, within _GRID; the finer has twice as
#: many.
_GRID_DENSITY, _GRID = 2.5, (10, 32)
#: Steps of time in an epoch on the coarser grid. The finer takes four times as many, so that the errors in
#: time (first order) and in frequency (second order) both fall fourfold, and one extrapolation removes both.
_STEPS = 4
#: A step of this many times the size reaches the equilibrium.
_FOREVER = 1e6


class Epochs(NamedTuple):
    """One or two populations, from the past to the present."""

    #: (epochs, 2) duration and size of the one population, or of the ancestor; the first lasts forever.
    single: np.ndarray
    #: (epochs, 7) after the split: duration; both sizes; each one's rate of immigration; and the share of
    #: each that a pulse replaces as the epoch opens.
    split: np.ndarray = np.zeros((0, 7))


def epochs_of(history: History) -> Epochs | None:
    """None unless the samples are of today, from one deme or from two that have one ancestor, with no
    others."""
    demes, single, split = list(dict.fromkeys(history.sample_deme.tolist())), [], []
    if len(demes) > 2 or history.sample_interval.any():
        return None
    # As lists, which are several times faster than arrays at this size.
    tables = np.diff(history.times), history.size, history.growth, history.migration
    moves = history.moves.tolist()
    for i, (duration, size, growth, rates) in enumerate(
        zip(*(each.tolist() for each in tables), strict=True)
    ):
        if any(rate and other not in demes for d in demes for other, rate in enumerate(rates[d])):
            return None
        grows = any(growth[d] for d in demes)
        for share, middle in _PIECES if grows else [(1, 0)]:
            sizes = [size[d] * math.exp(-growth[d] * middle * duration) if grows else size[d] for d in demes]
            if len(demes) == 1:
                single.append([share * duration, *sizes])
            else:
                one, other = demes
                split.append([share * duration, *sizes, rates[one][other], rates[other][one], 0, 0])
        for source, target, chance in (move[1:] for move in moves if move[0] == i):
            if source in demes and chance == 1:
                demes = list(dict.fromkeys(target if deme == source else deme for deme in demes))
            elif source in demes and target in demes and not any(split[-1][5:]):
                split[-1][5 + demes.index(source)] = chance
            elif source in demes:
                return None
    return Epochs(np.array(single[::-1]), np.array(split[::-1]).reshape(-1, 7)) if single else None


@functools.cache
def _weights(n: int) -> np.ndarray:
    """Polanski and Kimmel's (2003) W, (lineages from 2, derived counts from 1), by their recursion."""
    counts, w = np.arange(1, n), np.zeros((n + 2, n - 1))
    w[2], w[3] = 6 / (n + 1), 30 * (n - 2 * counts) / ((n + 1) * (n + 2))
    for j in range(2, n - 1):
        w[j + 2] = (
            (3 + 2 * j)
            / (j * (n + j + 1))
            * ((n - 2 * counts) * w[j + 1] - (1 + j) * (n - j) / (2 * j - 1) * w[j])
        )
    return w[2 : n + 1]


def _single_spectrum(epochs: np.ndarray, n: int) -> np.ndarray:
    duration, size = epochs[::-1].T
    rate = (np.arange(2, n + 1) * np.arange(1, n) / 2)[:, None] / (2 * size)
    survival = np.zeros((n - 1, len(size) + 1))
    survival[:, 0] = 1
    # The cap keeps clear of the slow subnormal range.
    survival[:, 1:-1] = np.exp(-np.minimum(np.cumsum(rate[:, :-1] * duration[:-1], axis=1), 200))
    # The mean time to the first coalescence among so many lineages.
    first = ((survival[:, :-1] - survival[:, 1:]) / rate).sum(axis=1)
    return np.concatenate([[0], first @ _weights(n), [0]])


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _factorised(x: np.ndarray, other: np.ndarray, size: float, rate: float, step: float) -> np.ndarray:
    """The LU factors of an implicit step along the first axis, for each frequency of the `other` population.

    The density moves between neighbouring frequencies at rates that give drift and migration their mean and
    variance.
    """
    up, down = np.zeros((len(x), len(other))), np.zeros((len(x), len(other)))
    up[0], down[-1] = rate * other / x[1], rate * (1 - other) / x[1]
    for k in range(1, len(x) - 1):
        variance, above, below = x[k] * (1 - x[k]) / (2 * size), x[k + 1] - x[k], x[k] - x[k - 1]
        for j in range(len(other)):
            pull = rate * (other[j] - x[k])
            up[k, j] = (variance + pull * below) / (above * (above + below))
            down[k, j] = (variance - pull * above) / (below * (above + below))
    factors = np.zeros((3, len(x), len(other)))
    for k in range(len(x)):
        for j in range(len(other)):
            factors[0, k, j] = step * up[k - 1, j] * factors[1, k - 1, j] if k else 0.0
            factors[1, k, j] = 1 / (1 + step * (up[k, j] + down[k, j] * (1 - factors[0, k, j])))
            factors[2, k, j] = step * down[k + 1, j] if k + 1 < len(x) else 0.0
    return factors


@njit(cache=True, nogil=True, fastmath=True)
def _sweep(density: np.ndarray, factors: np.ndarray, influx: float, out: np.ndarray) -> None:
    """One step along the first axis, with new mutations; `out` gets the transposed result."""
    density[1, 0] += influx
    rows, columns = density.shape
    for k in range(1, rows):
        for j in range(columns):
            density[k, j] += factors[0, k, j] * density[k - 1, j]
    for j in range(columns):
        density[-1, j] *= factors[1, -1, j]
    for k in range(rows - 2, -1, -1):
        for j in range(columns):
            density[k, j] = (density[k, j] + factors[2, k, j] * density[k + 1, j]) * factors[1, k, j]
    density[0, 0] = 0
    for k in range(rows):
        for j in range(columns):
            out[j, k] = density[k, j]


@njit(cache=True, nogil=True)
def _after_pulse(density: np.ndarray, x: np.ndarray, share: float) -> np.ndarray:
    """The first population takes a share of the second; each mass is split between the nearest
    frequencies."""
    out = np.zeros_like(density)
    for j in range(len(x)):
        k = 0
        for i in range(len(x)):
            mixed = x[i] + share * (x[j] - x[i])
            while k < len(x) - 2 and x[k + 1] < mixed:
                k += 1
            upper = (mixed - x[k]) / (x[k + 1] - x[k])
            out[k, j] += density[i, j] * (1 - upper)
            out[k + 1, j] += density[i, j] * upper
    return out


@njit(cache=True, nogil=True)
def _diffused(epochs: Epochs, x: np.ndarray, steps: int) -> np.ndarray:
    """The density of SNPs over both populations' frequencies `x`, by alternating implicit steps."""
    line, spare = np.zeros((len(x), 1)), np.empty((1, len(x)))
    for number, (duration, size) in enumerate(epochs.single):
        step = duration / steps if number else _FOREVER * size
        factors = _factorised(x, x[:1], size, 0.0, step)
        for _ in range(steps if number else 1):
            _sweep(line, factors, step / x[1], spare)
        line[-1] = 0
    density, turned = np.diag(line[:, 0]), np.empty((len(x), len(x)))
    for duration, size1, size2, rate1, rate2, pulse1, pulse2 in epochs.split:
        if pulse1:
            density = _after_pulse(density, x, pulse1)
        if pulse2:
            density = _after_pulse(density.T.copy(), x, pulse2).T.copy()
        step = duration / steps
        first, second = _factorised(x, x, size1, rate1, step), _factorised(x, x, size2, rate2, step)
        for _ in range(steps):
            _sweep(density, first, step / x[1], turned)
            _sweep(turned, second, step / x[1], density)
    return density


@functools.cache
def _sampling(grid: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, closest at the ends, and (counts, frequencies) binomial chances."""
    x = np.sin(np.linspace(0, math.pi / 2, grid + 1)) ** 2
    return x, stats.binom.pmf(np.arange(n + 1)[:, None], n, x)


def expected_spectrum(epochs: Epochs, sizes: list[int]) -> np.ndarray:
    """An axis of derived counts for each population: exact for one, and within about 0.5% for two."""
    if len(sizes) == 1:
        return _single_spectrum(epochs.single, sizes[0])
    grid, spectra = int(np.clip(_GRID_DENSITY * math.sqrt(max(sizes)), *_GRID)), []
    for factor in (1, 2):
        (x, first), (_, second) = (_sampling(grid * factor, n) for n in sizes)
        spectra.append(first @ _diffused(epochs, x, _STEPS * factor**2) @ second.T)
    spectrum = (4 * spectra[1] - spectra[0]) / 3
    spectrum[0, 0] = spectrum[-1, -1] = 0
    return spectrum.clip(0)


def pair_sizes(epochs: Epochs, population: int, starts: np.ndarray) -> np.ndarray:
    """The log size that two lineages of one population seem to have in the epochs that start at `starts`."""
    rows = np.vstack([epochs.split[::-1, :5], epochs.single[::-1, [0, 1, 1, 1, 1]] * [1, 1, 1, 0, 0]])
    return _apparent_sizes(rows, len(epochs.split), population, np.append(starts, 2 * starts[-1]))


@njit(cache=True, nogil=True)
def _apparent_sizes(rows: np.ndarray, split: int, population: int, edges: np.ndarray) -> np.ndarray:
    """By implicit steps on the chances that both lineages are in the first deme, both in the second, or
    apart."""
    chance, hazards, time, row, ends = np.zeros(3), np.zeros(len(edges) - 1), 0.0, 0, np.cumsum(rows[:, 0])
    chance[population] = 1
    for k in range(len(hazards)):
        while time < edges[k + 1]:
            until = min(edges[k + 1], ends[row])
            _, size1, size2, rate1, rate2 = rows[row]
            if row >= split:
                hazards[k] += (until - time) / (2 * size1)
            else:
                step = (until - time) / 4
                for _ in range(4):
                    first, second = 1 + step * 2 * rate1, 1 + step * 2 * rate2
                    apart = (
                        chance[2] + 2 * step * (rate1 * chance[0] / first + rate2 * chance[1] / second)
                    ) / (1 + step * (rate1 + rate2) - 2 * step**2 * rate1 * rate2 * (1 / first + 1 / second))
                    chance[0] = (chance[0] + step * rate2 * apart) / first * math.exp(-step / (2 * size1))
                    chance[1] = (chance[1] + step * rate1 * apart) / second * math.exp(-step / (2 * size2))
                    chance[2] = apart
                    hazards[k] -= math.log(chance.sum() + 1e-300)
                    chance /= chance.sum() + 1e-300
            time, row = until, row + (until == ends[row])
    return np.log(np.diff(edges) / (2 * hazards + 1e-300))
