"""Families of features. Each names its columns, sums them over a tile, and forms features from those sums."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numba import njit

from .compiled import EVEN_BITS, ONE, popcount, population_bits
from .compute import thread_map
from .gan_network import scaled_architecture
from .gan_training import Training, new_discriminator
from .gan_windows import WindowSource, cut, join, split
from .sim_generator import Generator, Layout, Scenario
from .sim_regions import Regions

BASES, SNPS, _ROOT = "bases", "SNPs", "root of bases times SNPs"
#: A SNP enters a population's linkage features from this minor allele frequency there.
COMMON = 0.08
#: Edges of the distance bins, as shares of the tile length.
DISTANCES = np.array([1 / 32, 1 / 12, 1 / 5, 1 / 2.2])
#: Each common SNP pairs with at most this many after it, which bounds the work in dense tiles.
_PARTNERS = 64
#: Classes of allele count for a population alone, and beside others; and in a pair, by the number of
#: populations. Finer joint classes hold almost no more information, and each adds a noisy slope to the fit.
_ALONE_BINS, _MARGINAL_BINS, _JOINT_BINS, _FEWEST_BINS = 24, 10, {2: 8, 3: 7, 4: 6}, 4
_LEARNING_BATCHES = 600


class Feature(NamedTuple):
    """The log of a product of powers of summed columns."""

    name: str
    family: str
    #: Features of one group and near places tend to be misfitted together.
    group: str
    place: tuple[float, ...]
    powers: Mapping[str, float]

    @property
    def needs_linkage(self) -> bool:
        """Whether its expectation depends on recombination, or on how rates vary along the genome."""
        return self.family in ("linkage", "learned") or self.group == "variation"


def _ratio(column: str, over: str, family: str, group: str, place: tuple[float, ...]) -> Feature:
    return Feature(column, family, group, place, {column: 1, over: -1})


class Family(Protocol):
    columns: list[str]
    features: list[Feature]

    def tile_sums(self, regions: Regions, bases: np.ndarray) -> np.ndarray:
        """(tiles, columns), for tiles of these visible bases. Real and simulated tiles are summed alike."""


class Density:
    """SNPs per base, and about the squared coefficient of its variation between tiles."""

    columns = [BASES, SNPS, _ROOT]
    features = [
        Feature("SNPs per base", "density", "density", (0,), {SNPS: 1, BASES: -1}),
        Feature("variation of SNP density", "density", "variation", (0,), {_ROOT: -8, SNPS: 4, BASES: 4}),
    ]

    def tile_sums(self, regions: Regions, bases: np.ndarray) -> np.ndarray:
        snps = np.diff(regions.offsets)
        return np.column_stack([bases, snps, np.sqrt(snps * bases)])


@njit(cache=True, nogil=True)
def _spectrum_sums(regions: Regions, members: np.ndarray, cell: np.ndarray, columns: int) -> np.ndarray:
    """`cell` is (spectra, populations, counts): a SNP's column is its sum over populations, at their
    counts."""
    offsets, _, alleles = regions
    sums, counts = np.zeros((len(offsets) - 1, columns)), np.empty(len(members), np.int64)
    for t in range(len(sums)):
        for row in range(offsets[t], offsets[t + 1]):
            for p in range(len(members)):
                carriers = 0
                for w in range(alleles.shape[1]):
                    carriers += popcount(alleles[row, w] & members[p, w])
                counts[p] = carriers
            for spectrum in range(len(cell)):
                column = 0
                for p in range(len(members)):
                    column += cell[spectrum, p, counts[p]]
                sums[t, column] += 1
    return sums


def _count_bins(haplotypes: int, bins: int) -> np.ndarray:
    """The lower edges of about `bins` classes of allele count: narrow where rare, and one for fixed."""
    steps = np.linspace(1, (haplotypes + 1) ** 0.25, max(bins, 3))[:-1] ** 4
    return np.unique(np.concatenate([[0, 1, 2], steps.round(), [haplotypes] if bins > 6 else []])).astype(int)


def _range_text(edges: np.ndarray, index: int, top: int) -> str:
    low, high = edges[index], edges[index + 1] - 1 if index + 1 < len(edges) else top
    return str(low) if low == high else f"{low}-{high}"


class Spectrum:
    """The site frequency spectrum in classes of minor count: each population's, and each pair's jointly."""

    def __init__(self, populations: Mapping[str, int]) -> None:
        names, sizes, everyone = list(populations), list(populations.values()), range(len(populations))
        spectra: list[tuple[tuple[int, ...], int]]
        spectra = [
            ((p,), _ALONE_BINS if len(sizes) == 1 else _MARGINAL_BINS) for p in everyone if len(sizes) != 2
        ]
        spectra += [
            (pair, _JOINT_BINS.get(len(sizes), _FEWEST_BINS)) for pair in itertools.combinations(everyone, 2)
        ]
        self._members = population_bits(sizes)
        self._cell = np.zeros((len(spectra), len(sizes), max(sizes) + 1), np.int64)
        self.features: list[Feature] = []
        #: For each feature, its counts in each of its populations.
        self.classes: dict[str, dict[str, str]] = {}
        for s, (chosen, bins) in enumerate(spectra):
            edges = [_count_bins(sizes[p], bins) for p in chosen]
            self._cell[s, 0], stride = len(self.features), 1
            for p, own in reversed(list(zip(chosen, edges, strict=True))):
                self._cell[s, p] += stride * (
                    np.searchsorted(own, np.arange(max(sizes) + 1), side="right") - 1
                )
                stride *= len(own)
            for place in np.ndindex(*map(len, edges)):
                parts = zip(chosen, edges, place, strict=True)
                counts = {names[p]: _range_text(own, i, sizes[p]) for p, own, i in parts}
                name = "share of SNPs with minor count " + " and ".join(
                    f"{text} in {home}" for home, text in counts.items()
                )
                self.features.append(_ratio(name, SNPS, "spectrum", str(s), place))
                # No minor count passes half of the whole sample.
                self.classes[name] = {
                    home: "-".join(
                        dict.fromkeys(str(min(int(end), sum(sizes) // 2)) for end in text.split("-"))
                    )
                    for home, text in counts.items()
                }
        self.columns = [feature.name for feature in self.features]

    def tile_sums(self, regions: Regions, bases: np.ndarray) -> np.ndarray:
        return _spectrum_sums(regions, self._members, self._cell, len(self.columns))

    def column_of(self, sizes: list[int]) -> np.ndarray:
        """(spectra, ...) the column of each cell of minor counts."""
        index = np.indices([n + 1 for n in sizes])
        return np.array(
            [sum(own[axis] for own, axis in zip(cell, index, strict=True)) for cell in self._cell]
        )

    def cell_sums(self, counts: np.ndarray) -> np.ndarray:
        """(columns,) from a spectrum of minor counts, with an axis for each population."""
        columns = self.column_of([n - 1 for n in counts.shape])
        return np.bincount(columns.ravel(), np.broadcast_to(counts, columns.shape).ravel(), len(self.columns))


@njit(cache=True, nogil=True)
def _heterozygote_sums(regions: Regions, members: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    offsets, _, alleles = regions
    sums = np.zeros((len(offsets) - 1, 2 * len(sizes)))
    for t in range(len(sums)):
        for row in range(offsets[t], offsets[t + 1]):
            for p, n in enumerate(sizes):
                count = heterozygotes = 0
                for w in range(alleles.shape[1]):
                    x = alleles[row, w] & members[p, w]
                    count += popcount(x)
                    heterozygotes += popcount((x ^ x >> ONE) & EVEN_BITS)
                if 1 < count < n - 1:
                    sums[t, 2 * p] += count * (n - count) / (n - 1)
                    sums[t, 2 * p + 1] += heterozygotes
    return sums


class Heterozygosity:
    """Heterozygotes over those that random mating gives, 1 - F, at SNPs that are no singletons."""

    def __init__(self, populations: Mapping[str, int]) -> None:
        self._members, self._sizes = (
            population_bits(populations.values()),
            np.array(list(populations.values())),
        )
        pairs = [(f"expected heterozygotes in {name}", f"heterozygotes in {name}") for name in populations]
        self.columns = [column for pair in pairs for column in pair]
        self.features = [_ratio(found, expected, "heterozygosity", found, (0,)) for expected, found in pairs]

    def tile_sums(self, regions: Regions, bases: np.ndarray) -> np.ndarray:
        return _heterozygote_sums(regions, self._members, self._sizes)


@njit(cache=True, nogil=True, error_model="numpy")
def _linkage_sums(
    regions: Regions, members: np.ndarray, sizes: np.ndarray, edges: np.ndarray, phased: bool
) -> np.ndarray:
    """(tiles, populations, distances, 3): pairs of common SNPs, their r^2, and those with four gametes."""
    offsets, position, alleles = regions
    bins, most = len(edges) + 1, np.diff(offsets).max()
    sums = np.zeros((len(offsets) - 1, len(sizes), bins, 3))
    bits = np.empty((most, alleles.shape[1]), np.uint64)
    crossed = np.empty_like(bits)
    at, count, scale = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    for t in range(len(sums)):
        low = 0
        for p, n in enumerate(sizes):
            word = low // 64
            words, rows, common = (low + n - 1) // 64 - word + 1, n if phased else n // 2, 0
            low += n
            for row in range(offsets[t], offsets[t + 1]):
                c = 0
                for w in range(words):
                    bits[common, w] = alleles[row, word + w] & members[p, word + w]
                    c += popcount(bits[common, w])
                if min(c, n - c) >= max(2, COMMON * n):
                    square = c
                    for w in range(words):
                        x = bits[common, w]
                        crossed[common, w] = (x & EVEN_BITS) << ONE | (x >> ONE) & EVEN_BITS
                        square += 0 if phased else popcount(x & crossed[common, w])
                    if square * rows > c * c:
                        at[common], count[common] = position[row], c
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
                    sums[t, p, b, 0] += pairs
                    sums[t, p, b, 1] += squares * scale[i]
                    sums[t, p, b, 2] += four
                    b += 1
    return sums


class Linkage:
    """Mean r^2 (of genotypes, without phase) and Hudson and Kaplan's (1985) four-gamete test, by distance."""

    def __init__(self, layout: Layout, length: float) -> None:
        self._sizes, self._phased = np.array(list(layout.genome.populations.values())), layout.genome.phased
        self._members, self.edges = population_bits(self._sizes), DISTANCES * length
        self.columns: list[str] = []
        self.features: list[Feature] = []
        for name in layout.genome.populations:
            for b, (near, far) in enumerate(itertools.pairwise([0, *self.edges, length])):
                where = f"at {near:,.0f}-{far:,.0f} bases in {name}"
                self.columns.append(pairs := f"pairs {where}")
                for what in ("r²", "four-gamete share"):
                    self.columns.append(f"{what} {where}")
                    self.features.append(_ratio(self.columns[-1], pairs, "linkage", what, (b / 2,)))

    def by_distance(self, regions: Regions) -> np.ndarray:
        return _linkage_sums(regions, self._members, self._sizes, self.edges, self._phased)

    def tile_sums(self, regions: Regions, bases: np.ndarray) -> np.ndarray:
        return self.by_distance(regions).reshape(len(bases), -1)


class Learned:
    """The discriminator's network, trained to tell high values of each parameter from low: its mean
    probabilities over a tile's disjoint windows.

    It trains on simulations only. Trained against the real genome, it would know that genome's own noise, and
    its features would be biased on the very data that they then have to match.
    """

    def __init__(
        self, training: Training, generator: Generator, names: list[str], rng: np.random.Generator
    ) -> None:
        self._batch = 2 * training.settings.batch
        self._source = WindowSource(generator, training.snps, np.ones(generator.layout.blocks, bool))
        architecture = scaled_architecture(generator.layout, training.snps, outputs=len(names))
        self.network = new_discriminator(architecture, training.settings, training.device, rng)
        self.features = [
            _ratio(f"network's score for {name}", "windows", "learned", f"learned {name}", (0,))
            for name in names
        ]
        self.columns = ["windows", *(feature.name for feature in self.features)]

    def train(self, design: np.ndarray, scenarios: Sequence[Scenario], rng: np.random.Generator) -> None:
        each = -(-_LEARNING_BATCHES * self._batch // len(design))
        jobs = zip(scenarios, split(rng, len(design)), strict=True)
        windows = join(thread_map(lambda job: self._source.simulated_here(job[0], each, job[1]), jobs))
        labels = np.repeat(design > np.median(design, axis=0), each, axis=0).astype(np.float32)
        for batch in rng.permutation(windows.size)[: _LEARNING_BATCHES * self._batch].reshape(
            _LEARNING_BATCHES, -1
        ):
            self.network.step(windows.take(batch), labels[batch], rng)

    def tile_sums(self, regions: Regions, bases: np.ndarray) -> np.ndarray:
        snps = self._source.snps
        count = np.diff(regions.offsets) // snps
        tile = np.repeat(np.arange(len(count)), count)
        first = regions.offsets[tile] + snps * (np.arange(len(tile)) - (np.cumsum(count) - count)[tile])
        sums = np.zeros((len(count), len(self.columns)))
        sums[:, 0] = count
        if len(tile):
            windows = cut(regions, first, first + snps, snps, self._source.reach)
            np.add.at(sums[:, 1:], tile, 0.5 + 0.5 * np.tanh(self.network.logits(windows) / 2))
        return sums
