"""A demes graph as the flat tables that the coalescent kernel reads. Time runs backwards."""

import math
from typing import NamedTuple

import demes
import numpy as np

#: What an algorithm returns when its workspace is too small, and when lineages are still apart at
#: LONGEST_TIME.
FULL, STUCK = -1, -2
LONGEST_TIME = 1e15
#: As an interval ends, each lineage in the deme `source` moves to `target` with this chance.
_MOVE = np.dtype([("interval", "i8"), ("source", "i8"), ("target", "i8"), ("chance", "f8")])


class History(NamedTuple):
    """Intervals of time in which no rate changes, other than by exponential growth."""

    #: (intervals + 1,) generations ago, from 0 to infinity.
    times: np.ndarray
    #: (intervals, demes) diploid size at the interval's recent end, and forward growth rate within it.
    size: np.ndarray
    growth: np.ndarray
    #: (intervals, demes, demes) rate at which a lineage in the first deme moves to the second.
    migration: np.ndarray
    #: Pulses and splits, in the order in which they apply.
    moves: np.ndarray
    #: (haplotypes,) the deme of each sample, and the interval at whose recent end it is taken.
    sample_deme: np.ndarray
    sample_interval: np.ndarray


def tabulate(graph: demes.Graph, samples: dict[str, int]) -> History:
    """`samples` gives the haplotypes taken from each deme, at its end, in column order."""
    index = {deme.name: i for i, deme in enumerate(graph.demes)}
    changes = {0.0, math.inf, *(pulse.time for pulse in graph.pulses)}
    changes |= {time for flow in graph.migrations for time in (flow.start_time, flow.end_time)}
    changes |= {time for deme in graph.demes for e in deme.epochs for time in (e.start_time, e.end_time)}
    times = sorted(changes)
    at = {time: i for i, time in enumerate(times)}

    size = np.ones((len(times) - 1, len(index)))
    growth = np.zeros_like(size)
    for d, deme in enumerate(graph.demes):
        for epoch in deme.epochs:
            rate = math.log(epoch.end_size / epoch.start_size) / epoch.time_span
            for i in range(at[epoch.end_time], at[epoch.start_time]):
                size[i, d] = epoch.end_size * math.exp(-rate * (times[i] - epoch.end_time))
                growth[i, d] = rate
    migration = np.zeros((*size.shape, len(index)))
    for flow in graph.migrations:
        migration[at[flow.end_time] : at[flow.start_time], index[flow.dest], index[flow.source]] = flow.rate

    moves = []
    origins = [(p.time, p.dest, p.sources, p.proportions) for p in reversed(graph.pulses)]
    origins += [(d.start_time, d.name, d.ancestors, d.proportions) for d in graph.demes]
    for number, (time, name, sources, shares) in enumerate(origins):
        left = 1.0
        for source, share in zip(sources, shares, strict=True):
            empties = number >= len(graph.pulses) and source == sources[-1]
            chance = 1.0 if empties or left <= share else share / left
            moves.append((at[time] - 1, index[name], index[source], chance))
            left -= share
    return History(
        np.array(times, float),
        size,
        growth,
        migration,
        np.array(moves, _MOVE),
        np.repeat([index[name] for name in samples], list(samples.values())),
        np.repeat([at[graph[name].end_time] for name in samples], list(samples.values())),
    )
