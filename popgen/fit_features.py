"""Features of a genome, built from sums over its tiles.

A tile is a stretch of about a hundred SNPs with fixed ends. Sums over tiles weight dense stretches by their
SNPs, and a simulated tile takes the length, mask and missing calls of a real one, so real and simulated sums
have the same expectation with no allowance for edges. Every feature is the log of a ratio of such sums.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .compute import thread_map
from .errors import PopgenError
from .fit_families import BASES, Density, Family, Heterozygosity, Learned, Linkage, Spectrum
from .sim_generator import Layout
from .sim_regions import Regions

#: A tile holds about this many SNPs, or a half or a quarter of that where its far ends are unlinked: their
#: r^2 is within _UNLINKED_R2 of its floor, judged from at least _JUDGED_PAIRS.
TILE_SNPS, _UNLINKED_R2, _JUDGED_PAIRS = 96, 0.05, 100
#: Holes in the mask stretch a tile by this factor at most, and no tile is cut shorter than _SHORTEST bases.
_STRETCH, _SHORTEST = 4, 64
#: Real tiles are read this many at a time, and a fit needs _FEWEST_TILES.
_BATCH, _FEWEST_TILES = 2000, 5
#: A feature needs real data in this many tiles for its mean to be near normal.
_MIN_TILES = 15
#: Or, in a spectrum, this many SNPs.
_MIN_SPECTRUM_SNPS = 30
#: Linkage between tiles multiplies the variance by about this along a chromosome.
_ASSUMED_LINKAGE = 2.0
#: The SNPs of a full tile say about as much as this many unlinked ones.
_INDEPENDENT_SNPS = 12
#: The share of its real value added to each numerator, which keeps the log of a rare count steady.
_FLOOR = 0.3
#: The share of its real value added to every column, which keeps the log of an empty one finite.
_TRACE = 1e-3
#: A wrong model's errors in two features of a group correlate by _SMOOTH exp(-distance^2 / _SQUARED_REACH).
_SMOOTH, _ROUGH, _SQUARED_REACH = 0.7, 0.3, 12


@dataclass(frozen=True)
class Tiling:
    """A genome's tiles and their sums. It depends on the data alone, so runs on one genome share it."""

    layout: Layout
    length: float
    tiles: np.ndarray
    families: tuple[Family, ...]

    @classmethod
    def of(cls, layout: Layout, shorter: int = 1) -> Self:
        """Tiles that are so many times `shorter` than usual."""
        genome, spectrum = layout.genome, Spectrum(layout.genome.populations)
        if genome.spectrum:
            length = layout.spacing * TILE_SNPS
            return cls(layout, length, layout.tiles(length), (Density(), spectrum))
        lengths, rows = (
            np.diff(genome.segments),
            min(genome.populations.values()) / (1 if genome.phased else 2),
        )
        spacing = min(lengths.sum() / layout.snps, _STRETCH * layout.spacing)
        for snps in (TILE_SNPS, TILE_SNPS // 2, TILE_SNPS // 4):
            length = max(
                lengths.max() if genome.one_snp_per_locus else min(spacing * snps, lengths.max()), _SHORTEST
            )
            tiles, linkage = layout.tiles(length), Linkage(layout, length)
            if not len(tiles):
                break
            some = layout.read_tiles(tiles[:: max(1, len(tiles) // _BATCH)])
            pairs, squares, _ = linkage.by_distance(some)[:, -1, -1].sum(axis=0)
            if squares >= pairs * (_UNLINKED_R2 + 1 / rows) or pairs < _JUDGED_PAIRS:
                break
        if shorter > 1:
            length = max(length / shorter, _SHORTEST)
            tiles, linkage = layout.tiles(length), Linkage(layout, length)
        if len(tiles) < _FEWEST_TILES:
            raise PopgenError(f"too few SNPs: only {len(tiles)} stretches of the data are half callable")
        diploid = [Heterozygosity(genome.populations)] if genome.ploidy == 2 else []
        return cls(layout, length, tiles, (Density(), spectrum, *diploid, linkage))

    @property
    def columns(self) -> list[str]:
        return [column for family in self.families for column in family.columns]

    @property
    def uses_threads(self) -> bool:
        """Whether `sums` spreads over the threads by itself, and so cannot run on one of them."""
        return any(isinstance(family, Learned) for family in self.families)

    def sums(self, regions: Regions, tiles: np.ndarray) -> np.ndarray:
        """(tiles, columns) for regions that stand at `tiles`."""
        bases = np.diff(self.layout.visible.before(tiles))[:, 0]
        return np.hstack([family.tile_sums(regions, bases) for family in self.families])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Real tiles, at random, for simulated ones to copy."""
        return self.tiles[rng.integers(len(self.tiles), size=count)]

    def real_sums(self) -> np.ndarray:
        def read(tiles: np.ndarray) -> np.ndarray:
            return self.sums(self.layout.read_tiles(tiles), tiles)

        parts = np.array_split(self.tiles, len(self.tiles) // _BATCH + 1)
        return np.concatenate(list(map(read, parts)) if self.uses_threads else thread_map(read, parts))


class Features:
    """The features that a genome can support, as a function of summed columns."""

    def __init__(self, tiling: Tiling, total: np.ndarray, enough: np.ndarray) -> None:
        """`total` holds the real sums, and `enough` marks the columns with enough data."""
        index = {name: i for i, name in enumerate(tiling.columns)}
        self.items = [
            feature
            for family in tiling.families
            for feature in family.features
            if all(enough[index[column]] for column in feature.powers)
        ]
        # A feature is `_contrast` applied to the logs of the `_mix` of the columns.
        self._mix, self._contrast = np.eye(len(index)), np.zeros((len(index), len(self.items)))
        for number, feature in enumerate(self.items):
            columns = [index[column] for column in feature.powers]
            self._contrast[columns, number] = list(feature.powers.values())
            if feature.family != "density":
                top, bottom = columns
                self._mix[bottom, top] = _FLOOR * total[top] / total[bottom]
                self._contrast[:, number] *= 1 + _FLOOR
        others = np.arange(len(index)) != index[BASES]
        self._mix[index[BASES], others] += _TRACE * np.maximum(total[others], 1) / total[index[BASES]]
        self.observed = self.of(total)

    def of(self, sums: np.ndarray) -> np.ndarray:
        """Features (..., features) of summed tiles (..., columns)."""
        return np.log(sums @ self._mix) @ self._contrast

    def ratios(self, values: np.ndarray) -> np.ndarray:
        """The shares that these values of the features stand for, without the log and the floor."""
        return np.exp(values / (1 + _FLOOR)) - np.exp(self.observed / (1 + _FLOOR)) * _FLOOR / (1 + _FLOOR)

    def influence(self, sums: np.ndarray) -> np.ndarray:
        """Each row's first-order share in the features of all rows together. The shares add up to zero."""
        mixed = sums @ self._mix
        return (mixed / mixed.sum(axis=0)) @ self._contrast

    def tile_covariance(self, sums: np.ndarray) -> np.ndarray:
        """Of the features of one tile, from the sums of independent ones."""
        influence = self.influence(sums)
        return influence.T @ influence * len(sums)

    def unbiased(self, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (points, 2, columns): features less their jackknifed bias, and a draw of their noise."""
        first, second = self.of(halves[:, 0]), self.of(halves[:, 1])
        return 2 * self.of(halves.sum(axis=1)) - (first + second) / 2, (first - second) / 2

    def family(self, *names: str) -> np.ndarray:
        return np.array([feature.family in names for feature in self.items])

    def misfit_correlations(self) -> dict[str, np.ndarray]:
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
                nearness = math.exp(-(math.dist(a.place, b.place) ** 2) / _SQUARED_REACH)
                matrices[kind][i, j] = _SMOOTH * nearness + (_ROUGH if i == j else 0)
        return matrices


def _spectrum_sums(tiling: Tiling) -> tuple[np.ndarray, np.ndarray]:
    """Of a spectrum: its sums, and the same cut into one block for each replicate, whose scatter they
    have."""
    file, family, bases = tiling.layout.genome.spectrum, tiling.families[1], tiling.layout.visible.total
    assert file and isinstance(family, Spectrum)
    sums = np.array(
        [[bases, one.sum(), 0, *family.cell_sums(one)] for one in (file.counts, *file.replicates)]
    )
    total, replicates = sums[0], sums[1:]
    if not len(replicates):
        return total, total[None]
    return total, total / len(replicates) + (replicates - replicates.mean(axis=0)) / math.sqrt(
        len(replicates)
    )


class Evidence:
    """What the real genome says: its features, and how they vary between its blocks."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.tiles, spectrum = tiling, len(tiling.tiles), tiling.layout.genome.spectrum
        if spectrum:
            total, sums = _spectrum_sums(tiling)
            enough, self.block_ids = total >= _MIN_SPECTRUM_SNPS, np.zeros(len(sums), int)
        else:
            real = tiling.real_sums()
            enough = np.count_nonzero(real, axis=0) >= min(_MIN_TILES, max(1, len(real) // 3))
            #: The layout's blocks that hold a tile.
            self.block_ids, first = np.unique(tiling.layout.block_of(tiling.tiles[:, 0]), return_index=True)
            total, sums = real.sum(axis=0), np.add.reduceat(real, first)
        self.features, bases, blocks = (
            Features(tiling, total, enough),
            sums[:, tiling.columns.index(BASES)],
            len(sums),
        )
        self.block_share = bases / bases.sum()
        #: (blocks, features)
        self.influence = self.features.influence(sums)
        #: The covariance of the observed features, linkage included.
        self.covariance = self.influence.T @ self.influence * blocks / max(blocks - 1, 1)
        #: The least factor by which it exceeds that of independent simulated tiles. A spectrum's replicates
        #: may show less linkage than simulations have; without any, all rests on this.
        self.least_linkage = 1.0 if not spectrum else 0.0 if blocks > 1 else _ASSUMED_LINKAGE

    @property
    def tiles_for_one(self) -> float:
        """So many loci say as much as a full tile, and cost about as much."""
        layout = self.tiling.layout
        return 1 + _INDEPENDENT_SNPS * self.tiles / layout.snps if layout.has_loci else 1

    def linkage_factor(self, independent: np.ndarray) -> float:
        """How many times more the real features vary than they would over independent tiles."""
        return max(self.least_linkage, float(np.median(np.diag(self.covariance) / np.diag(independent))))

    def noise(self, per_tile: np.ndarray) -> np.ndarray:
        """The covariance of the observed features: its shape from simulated tiles, its size from real
        blocks."""
        independent = (per_tile + 1e-14 * np.eye(len(per_tile))) / self.tiles
        return independent * self.linkage_factor(independent)
