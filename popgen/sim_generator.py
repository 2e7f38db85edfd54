"""The generator: parameter values in, regions out that lie and were treated as the real genome's."""

from dataclasses import dataclass
from typing import NamedTuple

import demes
import numpy as np

from . import sim_coalescent
from .compiled import new_state, pack
from .genome_store import Genome
from .intervals import Bases
from .sim_history import History, tabulate
from .sim_models import Model, Values
from .sim_observe import STEPS, fold, observe
from .sim_regions import GeneticMap, Regions, draw_rates

#: Blocks are taken as independent. They hold at least this many SNPs unless that leaves under MIN_BLOCKS.
BLOCK_SNPS = 1500
MIN_BLOCKS, MAX_BLOCKS = 10, 150
#: Segments with fewer SNPs than this on average are loci. They are unlinked or nearly, so a block needs
#: fewer.
LOCUS_SNPS, LOCUS_BLOCK_SNPS = 36, 25
#: Rates vary in this many cells of a region, unless it is no longer than _EVEN_BASES, a hotspot's width.
_CELLS, _EVEN_BASES = 32, 1000


class Layout:
    """A genome's callable bases and blocks, and the steps by which its SNPs were observed."""

    def __init__(self, genome: Genome) -> None:
        self.genome = genome
        self.mask = Bases(genome.callable)
        #: The bases at which real and simulated SNPs can be seen.
        self.visible = self.mask if genome.masking == "mirror" else Bases(genome.segments)
        self.haplotypes = sum(genome.populations.values())
        #: (1, words) a bit for each haplotype.
        self.everyone = pack(np.ones((1, self.haplotypes)))
        self.snps = round(genome.spectrum.counts.sum()) if genome.spectrum else len(genome.position)
        #: Visible bases for each SNP.
        self.spacing = self.visible.total / self.snps
        self.has_loci = self.snps < LOCUS_SNPS * len(genome.segments)
        #: How many blocks the data fills.
        self.full_blocks = (
            min(self.snps // LOCUS_BLOCK_SNPS, len(genome.segments))
            if self.has_loci
            else self.snps // BLOCK_SNPS
        )
        self.blocks = int(np.clip(self.full_blocks, MIN_BLOCKS, MAX_BLOCKS))
        self._block_starts = self.visible.nth(np.arange(self.blocks) * self.visible.total // self.blocks)
        self.steps = [step for kind in STEPS if (step := kind.learn(genome))]

    def block_of(self, position: np.ndarray) -> np.ndarray:
        return (np.searchsorted(self._block_starts, position, side="right") - 1).clip(0)

    def held_out(self, share: float) -> np.ndarray:
        """Marks evenly spread blocks. The choice takes no seed, so that runs on one genome share it."""
        count = max(1, round(share * self.blocks))
        return np.isin(np.arange(self.blocks), ((np.arange(count) + 0.5) * self.blocks / count).astype(int))

    def stretches(self, blocks: np.ndarray) -> np.ndarray:
        """(stretches, 2): the unbroken parts of the genome's segments that lie in the marked blocks."""
        segments = self.genome.segments
        cuts = np.union1d(segments, self._block_starts[1:][blocks[1:] != blocks[:-1]])
        inside = Bases(segments).before(cuts)
        keep = (
            (np.diff(inside) > 0)
            & (np.diff(self.visible.before(cuts)) > 0)
            & blocks[self.block_of(cuts[:-1])]
        )
        return np.column_stack([cuts[:-1], cuts[1:]])[keep]

    def half_callable(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The paper's rule for a real region. Masks that are mirrored need no rule."""
        if self.genome.masking == "mirror":
            return np.ones(len(start), bool)
        return 2 * (self.mask.before(end) - self.mask.before(start)) >= end - start

    def tiles(self, length: float) -> np.ndarray:
        """(tiles, 2): the segments cut evenly into `length` bases at most, less pieces with no data."""
        start, end = self.genome.segments.T
        pieces = np.ceil((end - start) / length).astype(np.int64)
        segment = np.repeat(np.arange(len(pieces)), pieces)
        rank = np.arange(len(segment)) - (np.cumsum(pieces) - pieces)[segment]
        left, right = (
            start[segment] + (end - start)[segment] * (rank + i) // pieces[segment] for i in (0, 1)
        )
        first, stop = self.visible.before(left), self.visible.before(right)
        keep = (stop > first) & self.half_callable(left, right)
        return np.column_stack([self.visible.nth(first), self.visible.nth(stop - 1) + 1])[keep]

    def read(self, first: np.ndarray, stop: np.ndarray) -> Regions:
        """Real regions, by their ranges of SNP rows."""
        genome, offsets = self.genome, np.append(0, np.cumsum(stop - first))
        rows = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], stop - first)
        alleles, called = (
            genome.alleles.take(rows, axis=0),
            self.everyone.repeat(len(rows), axis=0),
        )
        if genome.missing is not None:
            called &= ~genome.missing.take(rows, axis=0)
        fold(alleles, called, genome.phased)
        return Regions(offsets, genome.position[rows], alleles)

    def read_tiles(self, tiles: np.ndarray) -> Regions:
        """Real regions, by their (regions, 2) positions."""
        return self.read(*np.searchsorted(self.genome.position, tiles.T))


class Scenario(NamedTuple):
    """Parameter values, resolved for both engines."""

    values: Values
    graph: demes.Graph
    history: History


@dataclass(frozen=True)
class Generator:
    """Simulates a model in the image of one genome."""

    model: Model
    layout: Layout
    engine: str = "kernel"
    genetic_map: GeneticMap | None = None
    rate_block: int = 50_000
    #: The share of SNPs that survived random thinning.
    snp_share: float = 1.0

    @property
    def samples(self) -> dict[str, int]:
        """Haplotypes from each sampled deme."""
        return dict(zip(self.model.samples, self.layout.genome.populations.values(), strict=True))

    def scenario(self, values: Values) -> Scenario:
        graph = self.model.graph(values)
        return Scenario(values, graph, tabulate(graph, self.samples))

    def resized(self, scenario: Scenario, factor: float) -> Scenario:
        """The same history with every population `factor` times as large."""
        document = scenario.graph.asdict()
        for epoch in (epoch for deme in document["demes"] for epoch in deme["epochs"]):
            epoch["start_size"] *= factor
            epoch["end_size"] *= factor
        graph = demes.Graph.fromdict(document)
        return Scenario(scenario.values, graph, tabulate(graph, self.samples))

    def snp_densities(self, scenario: Scenario, trees: int, rng: np.random.Generator) -> np.ndarray:
        """Expected SNPs a base, before missing calls, under each of some independent genealogies."""
        genome, values = self.layout.genome, scenario.values
        lengths = sim_coalescent.tree_lengths(scenario.history, trees, genome.rarest, new_state(rng))
        density = lengths * values["mut"] * self.snp_share * (1 - values["singleton_loss"] / 2)
        locus = self.layout.visible.total / len(genome.segments)
        return -np.expm1(-density * locus) / locus if genome.one_snp_per_locus else density

    def regions(self, scenario: Scenario, places: np.ndarray, rng: np.random.Generator) -> Regions:
        """An independent region for each of the (regions, 2) `places` on the genome's axis."""
        start, length = places[:, 0].copy(), places[:, 1] - places[:, 0]
        cells = 1 if length.max(initial=0) <= _EVEN_BASES else _CELLS
        values = {**scenario.values, "mut": scenario.values["mut"] * self.snp_share}
        rates = draw_rates(values, start, length, rng, self.rate_block, self.genetic_map, cells=cells)
        if self.engine == "kernel":
            raw = sim_coalescent.simulate_regions(
                scenario.history, rates, new_state(rng), start, self.layout.visible.intervals
            )
        else:
            from . import sim_msprime

            raw = sim_msprime.simulate_regions(scenario.graph, self.samples, rates, rng)
        return observe(self.layout.steps, raw, places, self.layout.everyone, values, new_state(rng))
