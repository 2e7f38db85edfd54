"""Windows of S consecutive SNPs, cut from real and simulated regions by one function.

A real window starts at a random SNP, so dense stretches supply more of them. Simulated windows are
weighted the same way: every SNP in the core of every region is a candidate, and candidates are drawn evenly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .compute import thread_map
from .errors import PopgenError
from .intervals import Bases
from .sim_generator import Generator, Layout, Scenario
from .sim_regions import Regions

#: Simulated windows are made in jobs of this many, each with its own random stream.
_JOB = 250
#: Once each real SNP has been in this many windows, more teach a network only to know them by heart, and make
#: no score more precise.
_SHOWINGS = 10
#: Genealogies behind the choice of a region's length.
_PILOT_TREES = 16
#: The paper's region, in bases, and the usual span of its window in human data.
_PAPER_REGION, _PAPER_WINDOW = 50_000, 7000
#: A simulated region is long enough for a window whose log span is this many sd above the mean (99% are).
_SPAN_DEVIATIONS = 2.4
#: And longer by this much, on the log scale, for the SNPs that missing calls take.
_SPAN_FOR_MISSING = 0.2


class TooFewWindows(PopgenError):
    """The data holds next to no run of S SNPs."""


class Windows(NamedTuple):
    #: (windows, S, words) 1 for the minor allele.
    alleles: np.ndarray
    #: (windows, S) bases since the previous SNP; 0 for the first.
    gaps: np.ndarray
    #: (windows, S) false where a window that ran out of SNPs is padded, equally at both ends.
    present: np.ndarray

    def take(self, index: slice | np.ndarray) -> "Windows":
        return Windows(self.alleles[index], self.gaps[index], self.present[index])

    @property
    def size(self) -> int:
        return len(self.gaps)


def join(parts: Sequence[Windows]) -> Windows:
    return Windows(*map(np.concatenate, zip(*parts, strict=True)))


def cut(regions: Regions, first: np.ndarray, stop: np.ndarray, snps: int, reach: int) -> Windows:
    """Windows from the rows `first`. Each ends after `snps` SNPs or `reach` bases, or at `stop`."""
    position, alleles = regions.position, regions.alleles
    if not len(position):
        position, alleles = np.zeros(1, np.int64), np.zeros((1, alleles.shape[1]), np.uint64)
    rows = first[:, None] + np.arange(snps)
    at = position.take(rows, mode="clip")
    found = ((rows < stop[:, None]) & (at < at[:, :1] + reach)).sum(axis=1, keepdims=True)
    rank = np.arange(snps) - (snps - found) // 2
    present = (rank >= 0) & (rank < found)
    rows = first[:, None] + rank
    gaps = (position.take(rows, mode="clip") - position.take(rows - 1, mode="clip")) * (present & (rank > 0))
    bits = alleles.take(rows, axis=0, mode="clip")
    bits[~present] = 0
    return Windows(bits, gaps.astype(np.float32), present)


def region_bases(layout: Layout, snps: int) -> int:
    """The paper's 50 kb, times the power of four that makes it about seven real windows long."""
    position = layout.genome.position
    step = min(snps, len(position) - 1)
    first = np.linspace(0, len(position) - step - 1, 2000).astype(np.int64)
    span = max(float(np.median(position[first + step] - position[first])), snps)
    return round(_PAPER_REGION * 4 ** round(math.log(span / _PAPER_WINDOW, 4)))


class WindowSource:
    """Real and simulated windows from the same blocks of a genome."""

    def __init__(self, generator: Generator, snps: int, blocks: np.ndarray) -> None:
        self.generator, self.snps = generator, snps
        self._layout = layout = generator.layout
        if layout.genome.spectrum:
            raise TooFewWindows("a spectrum holds no windows of SNPs; use `method: match`")
        self._bases = region_bases(layout, snps)
        self.reach = self._bases * 4 // 5
        self._stretches = layout.stretches(blocks)
        self._ranks = layout.visible.before(self._stretches)
        self._rows = Bases(np.searchsorted(layout.genome.position, self._stretches))
        probe = np.linspace(0, self._rows.total - 1, min(self._rows.total, 5000)).astype(np.int64)
        self._usable = float(self._real_starts(probe)[2].mean()) if len(probe) else 0.0
        if self._usable < 0.01 or self._rows.total < snps:
            raise TooFewWindows(
                f"too few SNPs: next to none of the {layout.snps:,} start a window of {snps} within one "
                f"unbroken, callable stretch of one of the genome's {layout.blocks} blocks"
            )

    @property
    def disjoint(self) -> int:
        """Real windows that share no SNP."""
        return self._rows.total // self.snps

    def enough(self, count: int) -> int:
        """`count`, or fewer if that would only show the same real windows again and again."""
        return min(count, max(_JOB, _SHOWINGS * self.disjoint))

    def _ends(self, position: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Where the window from each row `first` ends."""
        last = first + self.snps - 1
        limit = position[first] + self.reach
        return np.where(last < stop, np.minimum(position.take(last, mode="clip") + 1, limit), limit)

    def _real_starts(self, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        position, first = self._layout.genome.position, self._rows.nth(rank)
        stretch = np.searchsorted(self._stretches[:, 0], position[first], side="right") - 1
        stop = self._rows.intervals[stretch, 1]
        end = self._ends(position, first, stop)
        usable = (end <= self._stretches[stretch, 1]) & self._layout.half_callable(position[first], end)
        return first, np.minimum(stop, first + self.snps), usable

    def real(self, count: int, rng: np.random.Generator) -> tuple[Windows, np.ndarray]:
        """Windows that start at random SNPs, and the block of each."""
        chosen = np.empty((2, 0), np.int64)
        while chosen.shape[1] < count:
            first, stop, usable = self._real_starts(
                rng.integers(self._rows.total, size=int(count / self._usable))
            )
            chosen = np.hstack([chosen, [first[usable], stop[usable]]])
        regions = self._layout.read(*chosen[:, :count])
        windows = cut(regions, regions.offsets[:-1], regions.offsets[1:], self.snps, self.reach)
        return windows, self._layout.block_of(regions.position[regions.offsets[:-1]])

    def _lengths(self, scenario: Scenario, rng: np.random.Generator) -> tuple[int, int]:
        """Visible bases in a region's core and after it: enough for nearly every window, and no more.

        They come from separate genealogies, so that they favour no outcome of the regions themselves.
        """
        longest = self._bases - self.reach, self.reach
        if self.generator.engine == "msprime":
            return longest
        density = self.generator.snp_densities(scenario, _PILOT_TREES, rng) + 1e-12
        span = self.snps / density.mean()
        missing = 0.0 if self._layout.genome.missing is None else _SPAN_FOR_MISSING
        scatter = 1 / self.snps + np.log(density).var() + scenario.values["mut_spread"] ** 2
        after = span * math.exp(min(_SPAN_DEVIATIONS * math.sqrt(scatter) + missing, 10))
        return min(longest[0], math.ceil(span / 2)), min(longest[1], math.ceil(after))

    def simulated_here(self, scenario: Scenario, count: int, rng: np.random.Generator) -> Windows:
        """`simulated`, on the calling thread."""
        core, after = self._lengths(scenario, rng)
        visible, regions_needed = self._layout.visible, round(count / max(self._usable, 0.2))
        # A core may hang over a stretch's start, so that every base is covered equally often.
        room = np.cumsum(np.diff(self._ranks)[:, 0] + core - 1)
        drawn = rng.integers(room[-1], size=regions_needed)
        stretch = np.searchsorted(room, drawn, side="right")
        (low, high), limit = self._ranks[stretch].T, self._stretches[stretch, 1]
        rank = high - (room[stretch] - drawn)
        start = visible.nth(np.maximum(rank, low))
        core_end = np.minimum(visible.nth(np.minimum(rank + core, high) - 1) + 1, start + self.reach)
        end = np.minimum(visible.nth(np.minimum(rank + core + after, high) - 1) + 1, core_end + self.reach)
        regions = self.generator.regions(scenario, np.column_stack([start, end]), rng)

        region = np.repeat(np.arange(regions_needed), np.diff(regions.offsets))
        first = np.flatnonzero(regions.position < core_end[region])
        stop = regions.offsets[region[first] + 1]
        usable = self._ends(regions.position, first, stop) <= limit[region[first]]
        first, stop = first[usable], stop[usable]
        if len(first) >= count:
            chosen = ((np.arange(count) + rng.random()) * len(first) / count).astype(np.int64)
            first, stop = first[chosen], stop[chosen]
        else:  # hardly any SNPs: the rest are empty
            first, stop = (np.pad(rows, (0, count - len(rows))) for rows in (first, stop))
        order = rng.permutation(count)
        return cut(regions, first[order], stop[order], self.snps, self.reach)

    def simulated(self, scenario: Scenario, count: int, rng: np.random.Generator) -> Windows:
        """Simulated windows, about one from each independent region."""
        sizes = np.diff([*range(0, count, _JOB), count])
        jobs = zip(sizes.tolist(), split(rng, len(sizes)), strict=True)
        return join(thread_map(lambda job: self.simulated_here(scenario, *job), jobs))


def split(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Independent streams for parallel jobs, so that results do not depend on the number of threads."""
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=count)]
