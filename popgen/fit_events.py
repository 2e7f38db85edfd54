"""Splits and gene flow, read from a fitted history: the entries `splits` and `gene_flow` of a result."""

from collections.abc import Mapping
from typing import Any

import demes
import numpy as np

#: Populations that part less than this many generations ago never did.
_INSTANT = 0.01


def harmonic_size(deme: demes.Deme, start: float, end: float) -> float:
    """The mean that governs drift, from `start` to `end` generations ago."""
    if np.isinf(start):
        return deme.epochs[0].start_size
    drift = 0.0
    for epoch in deme.epochs:
        old, young = min(start, epoch.start_time), max(end, epoch.end_time)
        if old > young:
            middles = np.linspace(young, old, 201)[1::2].tolist()
            drift += (old - young) * float(np.mean([1 / deme.size_at(time) for time in middles]))
    return (start - end) / drift


def events(graph: demes.Graph, populations: Mapping[str, str], unit: float | None) -> dict[str, Any]:
    """`populations` names the sampled demes. With a `unit` of size, times count twice as many generations."""
    scale = 2 * unit if unit else 1
    name = {deme.name: populations.get(deme.name, deme.name) for deme in graph.demes}
    parted: dict[tuple[float, str], list[str]] = {}
    for deme in graph.demes:
        for parent in deme.ancestors if deme.start_time > _INSTANT else ():
            stays = [name[parent]] if graph[parent].end_time < deme.start_time else []
            parted.setdefault((deme.start_time, parent), stays).append(name[deme.name])
    steady = [
        {
            "from": name[one.source],
            "into": name[one.dest],
            "start": None if np.isinf(one.start_time) else one.start_time / scale,
            "end": one.end_time / scale,
            "2Nm": 2 * harmonic_size(graph[one.dest], one.start_time, one.end_time) * one.rate,
        }
        for one in graph.migrations
        if one.rate
    ]
    pulses = [
        {
            "from": name[source],
            "into": name[one.dest],
            "start": one.time / scale,
            "end": one.time / scale,
            "share": share,
        }
        for one in graph.pulses
        for source, share in zip(one.sources, one.proportions, strict=True)
        if share
    ]
    return {
        "demes": dict(populations),
        "splits": [{"time": time / scale, "into": into} for (time, _), into in parted.items() if into[1:]],
        "gene_flow": steady + pulses,
    }
