"""The generator: parameter values in, regions out that were treated as the real genome was."""

from dataclasses import dataclass
from typing import NamedTuple

import demes
import numpy as np

from . import gan_kernel
from .gan_bits import new_state
from .gan_history import History, tabulate
from .gan_layout import Layout
from .gan_model import Model, Values
from .gan_rates import GeneticMap, draw_rates
from .gan_regions import Regions, observe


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

    def snp_densities(self, scenario: Scenario, trees: int, rng: np.random.Generator) -> np.ndarray:
        """Expected SNPs a base, before missing calls, under each of some independent genealogies."""
        calling, values = self.layout.calling, scenario.values
        rarest = max(calling.min_count, int(np.ceil(calling.min_frequency * self.layout.haplotypes - 1e-9)))
        lengths = gan_kernel.tree_lengths(scenario.history, trees, rarest, new_state(rng))
        return lengths * values["mut"] * self.snp_share * (1 - values["singleton_loss"] / 2)

    def regions(self, scenario: Scenario, places: np.ndarray, rng: np.random.Generator) -> Regions:
        """An independent region for each of the (regions, 2) `places` on the genome's axis."""
        start = places[:, 0].copy()
        values = {**scenario.values, "mut": scenario.values["mut"] * self.snp_share}
        rates = draw_rates(values, start, places[:, 1] - start, rng, self.rate_block, self.genetic_map)
        if self.engine == "kernel":
            raw = gan_kernel.simulate_regions(
                scenario.history, rates, new_state(rng), start, self.layout.calling.callable
            )
        else:
            from . import gan_msprime

            raw = gan_msprime.simulate_regions(scenario.graph, self.samples, rates, rng)
        return observe(self.layout.calling, raw, start, float(values["singleton_loss"]), new_state(rng))
