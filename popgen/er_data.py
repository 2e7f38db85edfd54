"""Pool-Seq time series in memory: read counts of two alleles at each SNP, in each sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

#: The order of a sync cell.
BASES = np.array(list("ATCG"))
#: In `Samples.replicate`: a sample of the founders, from which every replicate starts.
FOUNDERS = -1
#: The arrays of an `Experiment` that have a row for each SNP.
BY_SNP = ("contig", "pos", "alleles", "counts", "depth")

#: A score of LD for each pair of rows.
Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Samples:
    """The sequenced pools, in order of generation."""

    replicates: tuple[str, ...]
    """Names, in the design's order."""
    replicate: np.ndarray
    """For each sample an index into `replicates`, or FOUNDERS."""
    generation: np.ndarray
    chromosomes: np.ndarray
    """Chromosomes in each pool: its individuals times their ploidy."""
    treatment_of: tuple[str, ...] = ()
    """The treatment of each replicate; empty if the design has fewer than two."""

    def __getitem__(self, keep: slice | np.ndarray) -> "Samples":
        return replace(
            self, **{name: getattr(self, name)[keep] for name in ("replicate", "generation", "chromosomes")}
        )

    @cached_property
    def treatment(self) -> np.ndarray:
        """For each sample its treatment; "" for shared founders, and in a design without treatments."""
        return np.array([*(self.treatment_of or [""] * len(self.replicates)), ""])[self.replicate]

    @property
    def names(self) -> list[str]:
        """Each sample's replicate and generation, in words."""
        replicates = [*(f"replicate {name}" for name in self.replicates), "founders"]
        return [
            f"{replicates[r]}, generation {g}" for r, g in zip(self.replicate, self.generation, strict=True)
        ]

    @property
    def treatments(self) -> tuple[str, ...]:
        """Names, in the design's order; empty if the design has fewer than two."""
        return tuple(dict.fromkeys(self.treatment_of))

    @cached_property
    def times(self) -> np.ndarray:
        """The distinct generations."""
        return np.unique(self.generation)

    @cached_property
    def time(self) -> np.ndarray:
        """For each sample an index into `times`."""
        return np.searchsorted(self.times, self.generation)

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """Counts by sample, (..., sample), as (..., replicate, time), with 0 where nothing was sequenced.

        A replicate with no first sample of its own gets the sum of all first samples.
        """
        own, samples = np.flatnonzero(self.replicate != FOUNDERS), len(self.time)
        # Each cell is gathered from a sample, or from one of two further columns: the first samples' sum, and
        # 0.
        source = np.full((len(self.replicates), len(self.times)), samples + 1)
        source[:, 0] = samples
        source[self.replicate[own], self.time[own]] = own
        columns = np.zeros((*values.shape[:-1], samples + 2), np.float32)
        columns[..., :samples] = values
        columns[..., samples] = values[..., self.time == 0].sum(-1)
        return columns.take(source, -1)


@dataclass(frozen=True)
class Experiment:
    """SNPs in order of contig and position. No reads, a depth of 0, means missing."""

    contigs: tuple[str, ...]
    contig: np.ndarray
    """For each SNP an index into `contigs`."""
    pos: np.ndarray
    """1-based."""
    alleles: np.ndarray
    """(SNP, 2), indexes into BASES: the tracked allele, commoner in the first samples, then the other."""
    counts: np.ndarray
    """(SNP, sample): reads of the tracked allele."""
    depth: np.ndarray
    """(SNP, sample): reads of both alleles."""
    samples: Samples
    ploidy: int = 2

    @property
    def treatments(self) -> tuple[str, ...]:
        return self.samples.treatments

    def of_treatment(self, name: str) -> "Experiment":
        """One treatment's replicates and the shared founders, with the same SNPs and tracked alleles.

        If that leaves no first sample, those of the other treatments stand for the founders.
        """
        samples = self.samples
        members = [index for index, treatment in enumerate(samples.treatment_of) if treatment == name]
        renumbered = np.full(len(samples.replicates) + 1, FOUNDERS)
        renumbered[members] = np.arange(len(members))
        keep = np.isin(samples.treatment, [name, ""])
        if not keep[samples.time == 0].any():
            keep |= samples.time == 0
        names = tuple(samples.replicates[index] for index in members)
        own = Samples(names, renumbered[samples.replicate], samples.generation, samples.chromosomes)
        return replace(self, samples=own).of_samples(keep)

    def __len__(self) -> int:
        return len(self.pos)

    def __getitem__(self, rows: slice | np.ndarray) -> "Experiment":
        return replace(self, **{name: getattr(self, name)[rows] for name in BY_SNP})

    def of_samples(self, keep: slice | np.ndarray) -> "Experiment":
        return replace(
            self, counts=self.counts[:, keep], depth=self.depth[:, keep], samples=self.samples[keep]
        )

    def split(self, generation: int) -> tuple["Experiment", "Experiment"]:
        """The samples up to a generation, and those after it."""
        cut = int(np.searchsorted(self.samples.generation, generation, "right"))
        return self.of_samples(slice(cut)), self.of_samples(slice(cut, None))

    def frequencies(self) -> np.ndarray:
        """Observed frequencies, (SNP, replicate, time); NaN where there are no reads."""
        with np.errstate(invalid="ignore"):
            return self.samples.on_grid(self.counts) / self.samples.on_grid(self.depth)

    def filled_frequencies(self) -> np.ndarray:
        """`frequencies` for methods that need every value.

        A gap takes the replicate's previous value or, at the start, the SNP's first pooled frequency.
        """
        filled = self.frequencies()
        counts, depth = self.samples.on_grid(self.counts).sum(1), self.samples.on_grid(self.depth).sum(1)
        rows, first = np.arange(len(self)), (depth > 0).argmax(1)
        previous = ((counts[rows, first] + 1e-6) / (depth[rows, first] + 2e-6))[:, None]
        for time in range(filled.shape[2]):
            previous = filled[..., time] = np.where(np.isnan(filled[..., time]), previous, filled[..., time])
        return filled

    def sampling_variance(self) -> np.ndarray:
        """(SNP, sample): the variance of an observed frequency over p(1-p); infinite without reads."""
        pool = 1 / self.samples.chromosomes
        with np.errstate(divide="ignore"):
            return pool + (1 - pool) / self.depth


@dataclass(frozen=True)
class Frequencies:
    """What a method believes of true frequencies; both arrays are (SNP, replicate, generation)."""

    mean: np.ndarray
    sd: np.ndarray


class Bands(NamedTuple):
    """`Frequencies` with their 90% intervals, as forecast.h5 holds them."""

    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Forecaster(ABC):
    """A method, fitted to the training samples. It forecasts the generations that it was given."""

    #: SNPs that are forecast at once, and whether several threads may each take a block.
    block, threaded = 8192, True
    #: Whether it also estimates the true frequencies at the training generations.
    denoises = False

    @abstractmethod
    def forecast(self, rows: slice) -> Frequencies: ...

    def beliefs(self, rows: slice) -> list[Frequencies]:
        """The forecast and then, if the method `denoises`, the past."""
        return [self.forecast(rows)]

    def ld_estimators(
        self, denoised: Callable[[np.ndarray], np.ndarray], window: int
    ) -> dict[str, Estimator]:
        """The method's own scores of LD, by name. `denoised` reads rows of the past that it stored."""
        return {}

    def describe(self) -> dict[str, Any]:
        """What was fitted, for result.json."""
        return {}


def blocks(count: int, size: int = 8192) -> Iterator[slice]:
    """Consecutive slices that cover `count` rows."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` rows, evenly spaced."""
    return np.arange(count) if count <= most else np.arange(most) * count // max(most, 1)


def neighbours_of(data: Experiment, focal: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Each focal SNP paired with the `window` SNPs on either side, up to its contig's ends."""
    offsets = np.r_[-window:0, 1 : window + 1]
    first, second = np.repeat(focal, len(offsets)), (focal[:, None] + offsets).ravel()
    inside = (second >= 0) & (second < len(data))
    inside[inside] = data.contig[first[inside]] == data.contig[second[inside]]
    return first[inside], second[inside]


def over_pairs(kernel: Callable, first: np.ndarray, second: np.ndarray, block: int) -> np.ndarray:
    """A value for each pair of rows, from `kernel(distinct rows, index of first, index of second)`."""
    values = np.empty(len(first))
    for part in blocks(len(first), block):
        rows, where = np.unique(np.stack([first[part], second[part]]), return_inverse=True)
        values[part] = kernel(rows, *where)
    return values


def frequency_change(frequencies: np.ndarray) -> np.ndarray:
    """The allele-frequency change (AFC) of (SNP, replicate, time): |last - first|, averaged by SNP."""
    return np.abs(frequencies[..., -1] - frequencies[..., 0]).mean(1)
