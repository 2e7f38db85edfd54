"""Sizes through time with their bands: the entry `history` of a result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import demes
import numpy as np

from .sim_spectrum import Epochs

#: Histories drawn from a posterior for a band, and the times at which they are read.
DRAWS, _TIMES = 400, 80
#: The data is called silent where the band spans more than this factor.
_SILENT = 8


class SizeCurve(NamedTuple):
    generations: np.ndarray
    size: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def written(self, unit: float | None) -> dict[str, Any]:
        """With a `unit` of size, times count twice as many generations."""
        sizes = {key: values / (unit or 1) for key, values in self._asdict().items()}
        return sizes | {
            "generations": self.generations / (2 * unit if unit else 1),
            "silent": self.high > _SILENT * self.low,
        }


def sizes_at(graph: demes.Graph, name: str, times: np.ndarray) -> np.ndarray:
    """Of a deme and, before it began, of its main ancestor."""
    deme, sizes = graph[name], np.empty(len(times))
    for i, time in enumerate(times):
        while time >= deme.start_time:
            deme = graph[deme.ancestors[int(np.argmax(deme.proportions))]]
        sizes[i] = deme.size_at(max(time, deme.end_time))
    return sizes


def size_curve(
    best: demes.Graph, draws: Sequence[demes.Graph], name: str, extremes: Sequence[demes.Graph] = ()
) -> SizeCurve:
    """The best history's sizes, with both sides of each of its steps, and the draws' 95% band, stretched to
    hold the `extremes`."""
    edges = np.array([[epoch.start_time, epoch.end_time] for deme in best.demes for epoch in deme.epochs])
    changes = np.unique(edges[(edges > 0) & np.isfinite(edges)])
    youngest = max(best[name].end_time, min([10, *changes / 2]))
    oldest = max([8 * best.demes[0].epochs[0].start_size, *2 * changes])
    times = np.unique([*np.geomspace(youngest, oldest, _TIMES), *changes * 0.999, *changes * 1.001])
    times = times[times >= youngest]
    size = sizes_at(best, name, times)
    low, high = np.quantile([sizes_at(graph, name, times) for graph in draws], [0.025, 0.975], axis=0)
    held = [low, size, high, *(sizes_at(graph, name, times) for graph in extremes)]
    return SizeCurve(times, size, np.min(held, axis=0), np.max(held, axis=0))


def graph_of(epochs: Epochs, names: Sequence[str]) -> demes.Graph:
    """With these sampled demes. Two that never split part an instant ago."""
    split = (
        epochs.split
        if len(epochs.split) or len(names) == 1
        else np.array([[1e-3, *epochs.single[-1, [1, 1]], 0, 0]])
    )
    ends = np.append(np.cumsum(np.append(epochs.single[1:, 0], split[:, 0])[::-1])[::-1], 0).tolist()
    builder, count, root = demes.Builder(), len(epochs.single), "ancestor" if names[1:] else names[0]
    builder.add_deme(
        root,
        epochs=[
            {"start_size": size, "end_time": end}
            for size, end in zip(epochs.single[:, 1].tolist(), ends, strict=False)
        ],
    )
    for p, name in enumerate(names if names[1:] else ()):
        builder.add_deme(
            name,
            ancestors=[root],
            epochs=[
                {"start_size": size, "end_time": end}
                for size, end in zip(split[:, 1 + p].tolist(), ends[count:], strict=True)
            ],
        )
    for p, name in enumerate(names if names[1:] else ()):
        if len(flowing := np.flatnonzero(split[:, 3 + p])):
            start, end = ends[count - 1 + flowing[0]], ends[count + flowing[-1]]
            builder.add_migration(
                source=names[1 - p],
                dest=name,
                rate=min(float(split[flowing[0], 3 + p]), 0.5),
                start_time=start,
                end_time=end,
            )
    return builder.resolve()
