"""Features of a genome, built from sums over its tiles.

A tile is a stretch of about a hundred SNPs with fixed ends. Sums over tiles weight dense stretches by their
SNPs, and a simulated tile takes the length, mask and missing calls of a real one, so real and simulated sums
have the same expectation with no allowance for edges. Every feature is the log of a ratio of such sums.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from .compiled import EVEN_BITS, ONE, pack, popcount
from .compute import thread_map
from .sim_generator import Layout
from .sim_observe import Regions

TILE_SNPS = 96
#: A SNP enters a population's linkage features from this minor allele frequency there.
COMMON = 0.08
#: Edges of the distance bins, as shares of the tile length.
DISTANCES = np.array([1 / 32, 1 / 12, 1 / 5, 1 / 2.2])
#: Each common SNP pairs with at most this many after it, which bounds the work in dense tiles.
_PARTNERS = 64
#: A feature needs real data in this many tiles for its mean to be near normal.
_MIN_TILES = 15
#: The share of its real value added to each numerator, which keeps the log of a rare count steady.
_FLOOR = 0.3
_BASES, _SNPS, _ROOT, _FIRST_CELL = range(4)


class _Scheme(NamedTuple):
    """The columns of a tile's sums: bases, SNPs, sqrt(bases x SNPs), spectrum cells, then linkage."""

    members: np.ndarray  # (populations, words)
    sizes: np.ndarray
    #: (spectra, populations, haplotypes + 1): a SNP's column is the sum over populations at its counts.
    cell: np.ndarray
    #: The first of the (populations, distances, 3) columns: pairs, r^2, pairs with four gametes.
    linkage: int
    edges: np.ndarray
    phased: bool


@njit(cache=True, nogil=True, error_model="numpy")
def _tile_sums(scheme: _Scheme, regions: Regions, bases: np.ndarray) -> np.ndarray:
    members, sizes, cell, linkage, edges, phased = scheme
    offsets, position, alleles = regions
    populations, bins = len(sizes), len(edges) + 1
    sums = np.zeros((len(bases), linkage + 3 * populations * bins))
    most = np.diff(offsets).max()
    counts = np.empty((most, populations), np.int64)
    bits = np.empty((most, alleles.shape[1]), np.uint64)
    crossed = np.empty_like(bits)
    at, count, scale = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    for t in range(len(bases)):
        first, snps = offsets[t], offsets[t + 1] - offsets[t]
        sums[t, _BASES], sums[t, _SNPS], sums[t, _ROOT] = bases[t], snps, np.sqrt(snps * bases[t])
        for s in range(snps):
            for p in range(populations):
                carriers = 0
                for w in range(alleles.shape[1]):
                    carriers += popcount(alleles[first + s, w] & members[p, w])
                counts[s, p] = carriers
            for spectrum in range(len(cell)):
                column = 0
                for p in range(populations):
                    column += cell[spectrum, p, counts[s, p]]
                sums[t, column] += 1
        low = 0
        for p in range(populations):
            n, word = sizes[p], low // 64
            words, rows, common = (low + n - 1) // 64 - word + 1, n if phased else n // 2, 0
            low += n
            for s in range(snps):
                c = counts[s, p]
                if min(c, n - c) >= max(2, COMMON * n):
                    square = c
                    for w in range(words):
                        x = bits[common, w] = alleles[first + s, word + w] & members[p, word + w]
                        crossed[common, w] = (x & EVEN_BITS) << ONE | (x >> ONE) & EVEN_BITS
                        square += 0 if phased else popcount(x & crossed[common, w])
                    if square * rows > c * c:
                        at[common], count[common] = position[first + s], c
                        scale[common] = 1 / (square * rows - c * c)
                        common += 1
            for i in range(common):
                b, j, stop = 0, i + 1, min(common, i + 1 + _PARTNERS)
                while j < stop:
                    limit = at[i] + edges[b] if b < bins - 1 else np.inf
                    pairs, squares, four = 0, 0.0, 0
                    while j < stop and at[j] < limit:
                        # Without phase, `both` counts min(dosages) and `certain` the sure 1-1 gametes.
                        both = certain = 0
                        for w in range(words):
                            both += popcount(bits[i, w] & bits[j, w])
                        if phased:
                            certain = product = both
                        else:
                            for w in range(words):
                                certain += popcount(bits[i, w] & crossed[j, w])
                            product = both + certain
                        squares += (product * rows - count[i] * count[j]) ** 2 * scale[j]
                        four += (max(0, count[i] + count[j] - n) < certain) & (both < min(count[i], count[j]))
                        pairs += 1
                        j += 1
                    column = linkage + 3 * (p * bins + b)
                    sums[t, column] += pairs
                    sums[t, column + 1] += squares * scale[i]
                    sums[t, column + 2] += four
                    b += 1
    return sums


def _count_bins(haplotypes: int, bins: int) -> np.ndarray:
    """The lower edges of about `bins` classes of allele count: narrow where rare, and one for fixed."""
    steps = np.linspace(1, (haplotypes + 1) ** 0.25, max(bins, 3))[:-1] ** 4
    return np.unique(np.concatenate([[0, 1, 2], steps.round(), [haplotypes] if bins > 6 else []])).astype(int)


def _range_text(edges: np.ndarray, index: int, top: int) -> str:
    low, high = edges[index], edges[index + 1] - 1 if index + 1 < len(edges) else top
    return str(low) if low == high else f"{low}-{high}"


class Feature(NamedTuple):
    name: str
    #: density, spectrum, linkage or learned.
    family: str
    #: Features of one group and near places tend to be misfitted together.
    group: str
    place: tuple[float, ...]
    numerator: int
    denominator: int


def _scheme(layout: Layout, length: float) -> tuple[_Scheme, list[Feature]]:
    names, sizes = list(layout.genome.populations), np.array(list(layout.genome.populations.values()))
    everyone = range(len(sizes))
    spectra: list[tuple[tuple[int, ...], int]]
    spectra = [((p,), 24 if len(sizes) == 1 else 10) for p in everyone if len(sizes) != 2]
    # Finer joint bins hold almost no more information, and each adds a noisy slope to the fit.
    spectra += [(pair, {2: 8, 3: 7, 4: 6}.get(len(sizes), 4)) for pair in itertools.combinations(everyone, 2)]
    cell = np.zeros((len(spectra), len(sizes), sizes.max() + 1), np.int64)
    features, column = [], _FIRST_CELL
    for s, (populations, bins) in enumerate(spectra):
        edges = [_count_bins(sizes[p], bins) for p in populations]
        cell[s, 0], stride = column, 1
        for p, own in reversed(list(zip(populations, edges, strict=True))):
            cell[s, p] += stride * (np.searchsorted(own, np.arange(cell.shape[2]), side="right") - 1)
            stride *= len(own)
        for place in np.ndindex(*map(len, edges)):
            parts = zip(populations, edges, place, strict=True)
            text = " and ".join(f"{_range_text(own, i, sizes[p])} in {names[p]}" for p, own, i in parts)
            features.append(
                Feature(f"share of SNPs with minor count {text}", "spectrum", str(s), place, column, _SNPS)
            )
            column += 1
    ends = np.cumsum(sizes)
    haplotype = np.arange(ends[-1])
    members = pack((haplotype >= (ends - sizes)[:, None]) & (haplotype < ends[:, None]))
    scheme = _Scheme(members, sizes, cell, column, DISTANCES * length, bool(layout.genome.phased))
    limits = [0, *scheme.edges, length]
    for name, b in itertools.product(names, range(len(limits) - 1)):
        for offset, what in ((1, "r²"), (2, "four-gamete share")):
            text = f"{what} at {limits[b]:,.0f}-{limits[b + 1]:,.0f} bases in {name}"
            features.append(Feature(text, "linkage", what, (b / 2,), column + offset, column))
        column += 3
    return scheme, features


@dataclass(frozen=True)
class Tiling:
    """A genome's tiles and their sums. It depends on the data alone, so runs on one genome share it."""

    layout: Layout
    length: float
    tiles: np.ndarray
    scheme: _Scheme
    candidates: list[Feature]

    @classmethod
    def of(cls, layout: Layout) -> "Tiling":
        """Tiles of TILE_SNPS, or shorter where linkage is gone well before that: length is costly."""
        spacing = np.diff(layout.genome.segments).sum() / layout.snps
        rows = min(layout.genome.populations.values()) / (1 if layout.genome.phased else 2)
        for snps in (TILE_SNPS, TILE_SNPS // 2, TILE_SNPS // 4):
            length = max(min(spacing, 4 * layout.spacing) * snps, 64)
            tiling = cls(layout, length, layout.tiles(length), *_scheme(layout, length))
            some = tiling.tiles[:: max(1, len(tiling.tiles) // 2000)]
            if not len(some):
                break
            pairs, squares, _ = tiling.sums(layout.read_tiles(some), some)[:, -3:].sum(axis=0)
            if squares >= pairs * (0.05 + 1 / rows) or pairs < 100:
                break
        return tiling

    def sums(self, regions: Regions, tiles: np.ndarray) -> np.ndarray:
        """(tiles, columns) for regions that stand at `tiles`."""
        return _tile_sums(self.scheme, regions, np.diff(self.layout.visible.before(tiles))[:, 0])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Real tiles, at random, for simulated ones to copy."""
        return self.tiles[rng.integers(len(self.tiles), size=count)]

    def real_sums(self) -> np.ndarray:
        parts = np.array_split(self.tiles, len(self.tiles) // 2000 + 1)
        return np.concatenate(thread_map(lambda part: self.sums(self.layout.read_tiles(part), part), parts))


class Features:
    """The features that a genome can support, as a function of summed columns."""

    def __init__(self, candidates: list[Feature], real: np.ndarray) -> None:
        """`real` holds the real tiles' sums."""
        total, columns = real.sum(axis=0), real.shape[1]
        enough = np.count_nonzero(real, axis=0) >= min(_MIN_TILES, max(1, len(real) // 3))
        ratios = [feature for feature in candidates if enough[feature.numerator]]
        self.items = [
            Feature("SNPs per base", "density", "density", (0,), _SNPS, _BASES),
            Feature("variation of SNP density", "density", "variation", (0,), _ROOT, _BASES),
            *ratios,
        ]
        # A feature is `_contrast` applied to the logs of the `_mix` of the columns.
        self._mix = np.eye(columns)
        self._contrast = np.zeros((columns, len(self.items)))
        self._contrast[[_SNPS, _BASES], 0] = 1, -1
        # Near the squared coefficient of variation between tiles.
        self._contrast[[_ROOT, _SNPS, _BASES], 1] = -8, 4, 4
        for index, feature in enumerate(ratios, 2):
            top, bottom = feature.numerator, feature.denominator
            self._mix[bottom, top] = _FLOOR * total[top] / total[bottom]
            self._contrast[[top, bottom], index] = 1 + _FLOOR, -1 - _FLOOR
        self._mix[_BASES, 1:] += 1e-3 * np.maximum(total[1:], 1) / total[_BASES]
        self.observed = self.of(total)

    def of(self, sums: np.ndarray) -> np.ndarray:
        """Features (..., features) of summed tiles (..., columns)."""
        return np.log(sums @ self._mix) @ self._contrast

    def influence(self, sums: np.ndarray) -> np.ndarray:
        """Each row's first-order share in the features of all rows together. The shares add up to zero."""
        mixed = sums @ self._mix
        return (mixed / mixed.sum(axis=0)) @ self._contrast

    def unbiased(self, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (points, 2, columns): features less their small-sample bias, and a draw of their noise."""
        first, second = self.of(halves[:, 0]), self.of(halves[:, 1])
        return 2 * self.of(halves.sum(axis=1)) - (first + second) / 2, (first - second) / 2

    def family(self, *names: str) -> np.ndarray:
        return np.array([feature.family in names for feature in self.items])

    def kinships(self) -> dict[str, np.ndarray]:
        """For each kind of feature, the correlation assumed between a wrong model's errors in them.

        Four-gamete shares are a kind of their own: errors of phase and genotype spoil them long before r^2.
        Density has none, so the fit always matches it.
        """
        matrices: dict[str, np.ndarray] = {}
        for (i, a), (j, b) in itertools.product(enumerate(self.items), repeat=2):
            if a.group == b.group and a.family != "density":
                kind = a.group if a.family == "linkage" else a.family
                if kind not in matrices:
                    matrices[kind] = np.zeros((len(self.items),) * 2)
                matrices[kind][i, j] = 0.7 * math.exp(-(math.dist(a.place, b.place) ** 2) / 12) + 0.3 * (
                    i == j
                )
        return matrices


class Evidence:
    """What the real genome says: its features, and how they vary between its blocks."""

    def __init__(self, tiling: Tiling, candidates: list[Feature], real: np.ndarray) -> None:
        self.features = Features(candidates, real)
        self.tiles = len(real)
        block = tiling.layout.block_of(tiling.tiles[:, 0])
        #: The blocks that hold a tile, and each one's share of the visible bases.
        self.block_ids, first = np.unique(block, return_index=True)
        sums = np.add.reduceat(real, first)
        self.block_share = sums[:, _BASES] / sums[:, _BASES].sum()
        #: (blocks, features)
        self.influence = self.features.influence(sums)
        blocks = len(sums)
        #: The covariance of the observed features, linkage included.
        self.covariance = self.influence.T @ self.influence * blocks / max(blocks - 1, 1)

    def linkage_factor(self, independent: np.ndarray) -> float:
        """How many times more the real features vary than they would over independent tiles."""
        return max(1.0, float(np.median(np.diag(self.covariance) / np.diag(independent))))
