"""Learned features: the discriminator's network, trained to tell high values of each parameter from low.

It trains on simulations only. Trained against the real genome, it would know that genome's own noise, and
its features would be biased on the very data that they then have to match.
"""

import numpy as np

from .compute import thread_map
from .fit_features import Feature
from .fit_spec import FitSpec
from .gan_network import Discriminator, new_discriminator, sharp_architecture
from .gan_windows import Windows, WindowSource, cut, join, split
from .sim_generator import Generator, Scenario
from .sim_observe import Regions

_BATCHES = 600


class LearnedFeatures:
    """The network's mean probabilities over a tile's disjoint windows, as further columns of its sums."""

    def __init__(
        self, spec: FitSpec, generator: Generator, names: list[str], device: str, rng: np.random.Generator
    ) -> None:
        self._names, self._batch = names, 2 * spec.network.batch
        self._source = WindowSource(generator, spec.S, np.ones(generator.layout.blocks, bool))
        architecture = sharp_architecture(generator.layout, spec.S, outputs=len(names))
        self.network: Discriminator = new_discriminator(architecture, spec.network, device, rng)

    def train(self, design: np.ndarray, scenarios: list[Scenario], rng: np.random.Generator) -> None:
        each = -(-_BATCHES * self._batch // len(design))
        jobs = zip(scenarios, split(rng, len(design)), strict=True)
        windows = join(thread_map(lambda job: self._source.simulated_here(job[0], each, job[1]), jobs))
        labels = np.repeat(design > np.median(design, axis=0), each, axis=0).astype(np.float32)
        for batch in rng.permutation(windows.size)[: _BATCHES * self._batch].reshape(_BATCHES, -1):
            self.network.step(windows.take(batch), labels[batch], rng)

    def candidates(self, first_column: int) -> list[Feature]:
        return [
            Feature(
                f"network's score for {name}",
                "learned",
                f"learned {name}",
                (0,),
                first_column + 1 + i,
                first_column,
            )
            for i, name in enumerate(self._names)
        ]

    def sums(self, regions: Regions) -> np.ndarray:
        """(tiles, 1 + parameters): the windows in each tile, and their summed probabilities."""
        snps = self._source.snps
        count = np.diff(regions.offsets) // snps
        tile = np.repeat(np.arange(len(count)), count)
        first = regions.offsets[tile] + snps * (np.arange(len(tile)) - (np.cumsum(count) - count)[tile])
        sums = np.zeros((len(count), 1 + len(self._names)))
        sums[:, 0] = count
        if len(tile):
            windows: Windows = cut(regions, first, first + snps, snps, self._source.reach)
            np.add.at(sums[:, 1:], tile, 0.5 + 0.5 * np.tanh(self.network.logits(windows) / 2))
        return sums
