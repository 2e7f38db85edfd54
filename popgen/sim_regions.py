"""Regions of a genome: the rates that go into a simulation, and the SNPs that come out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from .compiled import inlined
from .genome_store import Genome
from .intervals import contig_key
from .sim_models import Values

#: The mean length of a gene conversion. Known ones are 50 to 1,000 bases, and linkage shows little but the
#: product of length and rate.
TRACT = 300.0
#: Bases between hotspots, as in humans (Myers et al. 2005).
_HOTSPOT_SPACING = 50_000
#: A map is used in place if it covers this share of the data.
_COVERED = 0.9


class Rates(NamedTuple):
    """The regions to simulate. Each is cut into equal cells, with constant rates within a cell."""

    #: (regions,) bases.
    length: np.ndarray
    #: (regions, cells + 1) genetic position of each cell's edges, from 0.
    morgans: np.ndarray
    #: (regions, cells) mutations per base per generation.
    mut: np.ndarray
    #: Gene conversions that start at a base per generation.
    conversion: float = 0.0


class Region(NamedTuple):
    """The bases from `left` to `right` of one row of `Rates`."""

    left: float
    right: float
    morgans: np.ndarray
    mut: np.ndarray
    cells_per_base: float
    conversion: float


@inlined
def morgans_at(region: Region, position: float) -> float:
    cell = position * region.cells_per_base
    index = min(int(cell), len(region.mut) - 1)
    return region.morgans[index] + (cell - index) * (region.morgans[index + 1] - region.morgans[index])


class Mutations(NamedTuple):
    """Room for one region's mutations: m lies at `site[m]`, in the samples whose bits are
    `sets[carriers[m]]`."""

    site: np.ndarray
    carriers: np.ndarray
    sets: np.ndarray


class Regions(NamedTuple):
    """Region r holds the SNPs `offsets[r]:offsets[r + 1]`."""

    offsets: np.ndarray
    #: (SNPs,) 0-based, sorted within a region.
    position: np.ndarray
    #: (SNPs, words) a bit for each haplotype.
    alleles: np.ndarray


@dataclass(frozen=True)
class GeneticMap:
    """Cumulative Morgans along one axis, and how a simulated region takes its rates from them."""

    position: np.ndarray
    morgans: np.ndarray
    #: `local`: the axis is the genome's, and a region takes the map where it stands. `stretch`: it takes a
    #: random stretch. `rate`: it takes the rate at one random base throughout, as in the paper.
    use: Literal["local", "stretch", "rate"]

    @classmethod
    def joined(cls, pieces: list[tuple[np.ndarray, np.ndarray]], use: Literal["stretch", "rate"]) -> Self:
        """Maps laid end to end."""
        steps = [np.concatenate([[0.0], *(np.diff(piece[i]) for piece in pieces)]) for i in (0, 1)]
        return cls(np.cumsum(steps[0]), np.cumsum(steps[1]), use)

    @classmethod
    def along(cls, genome: Genome, maps: dict[str, tuple[np.ndarray, np.ndarray]]) -> Self:
        """The local map if `maps` cover nearly all of the genome, else random stretches of them."""
        positions, steps, covered = [], [], 0
        mean_rate = cls.joined(list(maps.values()), "stretch").mean_rate
        for (start, end), contig, origin in zip(
            genome.segments, genome.segment_contig, genome.segment_origin, strict=True
        ):
            at, morgans = maps.get(contig_key(genome.contigs[contig]), (np.zeros(1), np.zeros(1)))
            first, stop = np.searchsorted(at, [origin + 1, origin + end - start])
            edges = np.concatenate([[origin], at[first:stop], [origin + end - start]])
            mapped = np.diff(edges.clip(at[0], at[-1]))
            covered += mapped.sum()
            positions.append(edges - origin + start)
            steps += [[0.0], np.diff(np.interp(edges, at, morgans)) + (np.diff(edges) - mapped) * mean_rate]
        if covered < _COVERED * np.diff(genome.segments).sum():
            return cls.joined(list(maps.values()), "stretch")
        return cls(np.concatenate(positions).astype(float), np.cumsum(np.concatenate(steps)), "local")

    @property
    def mean_rate(self) -> float:
        return float((self.morgans[-1] - self.morgans[0]) / (self.position[-1] - self.position[0]))

    def at(self, start: np.ndarray | None, edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Morgans at `edges`, (regions, cells + 1) bases from each region's start."""
        origin, span = self.position[0], self.position[-1] - self.position[0]
        if self.use == "local" and start is not None:
            morgans = np.interp(start[:, None] + edges, self.position, self.morgans)
            return morgans - morgans[:, :1]
        anywhere = rng.uniform(0, span, (len(edges), 1))
        if self.use == "rate":
            i = np.searchsorted(self.position, origin + anywhere, side="right").clip(
                1, len(self.position) - 1
            )
            return edges * (self.morgans[i] - self.morgans[i - 1]) / (self.position[i] - self.position[i - 1])
        laps, within = np.divmod(anywhere + edges, span)
        morgans = np.interp(origin + within, self.position, self.morgans) + laps * span * self.mean_rate
        return np.maximum.accumulate(morgans - morgans[:, :1], axis=1)


def _multipliers(
    spread: float, middles: np.ndarray, block_bases: int, rng: np.random.Generator
) -> np.ndarray:
    """Log-normal factors of mean 1, one for each block; the blocks start at a random phase."""
    if spread == 0:
        return np.ones(middles.shape)
    block = (middles / block_bases + rng.random((len(middles), 1))).astype(np.int64)
    factors = rng.lognormal(-(spread**2) / 2, spread, (len(middles), block.max() + 1))
    return np.take_along_axis(factors, block, axis=1)


def draw_rates(
    values: Values,
    start: np.ndarray | None,
    length: np.ndarray,
    rng: np.random.Generator,
    block_bases: int,
    genetic_map: GeneticMap | None,
    *,
    cells: int,
) -> Rates:
    """Rates for regions that stand at `start` on the genome's axis, or nowhere in particular."""
    edges = length[:, None] * (np.arange(cells + 1) / cells)
    middles = (edges[:, 1:] + edges[:, :-1]) / 2
    morgans = genetic_map.at(start, edges, rng) if genetic_map else edges * values["reco"]
    if values["reco_spread"] or values["hotspots"] > 1:
        factors = _multipliers(values["reco_spread"], middles, block_bases, rng)
        if share := 1 - 1 / values["hotspots"]:
            # A Poisson number in each cell, of exponential strengths.
            expected = np.diff(edges) / _HOTSPOT_SPACING
            factors *= 1 - share + share * rng.gamma(rng.poisson(expected)) / expected
        morgans[:, 1:] = np.cumsum(np.diff(morgans) * factors, axis=1)
    mut = values["mut"] * _multipliers(values["mut_spread"], middles, block_bases, rng)
    return Rates(length, morgans, mut, float(values["gene_conversion"]))
