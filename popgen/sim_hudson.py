"""Hudson's (1983) exact coalescent with recombination, emitting SNPs and keeping no trees.

A lineage is a run of ancestral segments. Each segment points to the set of samples below it, held as
bits. Coalescence unites the sets where segments overlap and drops those that hold every sample; just
before, the two old sets take their mutations for the time they have existed. A recombination copies
nothing: its two lineages share the run, each clipped to its side of the breakpoint. A gene conversion (Wiuf
and Hein 2000) cuts twice, and joins the outer parts again.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .compiled import ONE, bare_njit, exponential, inlined, uniform
from .sim_history import FULL, LONGEST_TIME, STUCK, History
from .sim_regions import TRACT, Mutations, Region, morgans_at

#: A run of segments, and the ends of its material in bases and in Morgans.
_LINEAGE = np.dtype(
    [("first", "i8"), ("stop", "i8"), ("low", "f8"), ("high", "f8"), ("low_morgans", "f8"), ("span", "f8")]
)
_DONE = (-1, -1, -1)
_SEGMENT = np.dtype([("left", "f8"), ("right", "f8"), ("below", "i8")])
_DEME = np.dtype([("lineages", "i8"), ("pair_rate", "f8"), ("leaving_rate", "f8")])
_TOTALS = np.dtype(
    [
        *((count, "i8") for count in ("lineages", "segments", "sets", "mutations")),
        ("morgans", "f8"),  # over all lineages: the rate of recombination
        ("bases", "f8"),  # and the bases that they span
        ("top_mut", "f8"),  # mutations are proposed at this rate, and thinned to their cell's
        ("to_mutation", "f8"),  # the expected number of proposals that is left before the next
        ("area", "f8"),
    ]
)


class Graph(NamedTuple):
    """The living edge of an ancestral recombination graph."""

    lineages: np.ndarray  # (demes, capacity)
    demes: np.ndarray
    segments: np.ndarray
    members: np.ndarray  # (sets,) how many samples each set holds
    born: np.ndarray  # (sets,) time
    totals: np.ndarray  # (1,)

    @classmethod
    def empty(cls, demes: int, haplotypes: int, sets: int) -> "Graph":
        return cls(
            np.empty((demes, haplotypes + sets // 16), _LINEAGE),
            np.empty(demes, _DEME),
            np.empty(4 * sets, _SEGMENT),
            np.empty(sets, np.int32),
            np.empty(sets),
            np.empty(1, _TOTALS),
        )


@inlined
def _enter(history: History, interval: int, graph: Graph, sets: np.ndarray, region: Region) -> None:
    """Open an interval of time: set its rates, and add the samples that were taken at its recent end."""
    totals, added, low_morgans = graph.totals[0], 0, morgans_at(region, region.left)
    span = morgans_at(region, region.right) - low_morgans
    for d in range(len(graph.demes)):
        graph.demes[d].pair_rate, graph.demes[d].leaving_rate = 0.5 / history.size[interval, d], 0.0
        for rate in history.migration[interval, d]:
            graph.demes[d].leaving_rate += rate
    for h, d in enumerate(history.sample_deme):
        if history.sample_interval[h] == interval:
            for w in range(sets.shape[1]):
                sets[h, w] = 0
            sets[h, h >> 6] = ONE << np.uint64(h & 63)
            graph.members[h], graph.born[h] = 1, history.times[interval]
            whole, x = graph.segments[h], graph.lineages[d, graph.demes[d].lineages]
            whole.left, whole.right, whole.below = region.left, region.right, h
            x.first, x.stop, x.low, x.high = h, h + 1, region.left, region.right
            x.low_morgans, x.span = low_morgans, span
            graph.demes[d].lineages += 1
            added += 1
    totals.lineages += added
    totals.morgans += added * span
    totals.bases += added * (region.right - region.left)


@inlined
def _move(graph: Graph, source: int, index: int, target: int) -> None:
    graph.demes[source].lineages -= 1
    graph.lineages[target, graph.demes[target].lineages] = graph.lineages[source, index]
    graph.lineages[source, index] = graph.lineages[source, graph.demes[source].lineages]
    graph.demes[target].lineages += 1


@inlined
def _leave(history: History, interval: int, graph: Graph, state: np.ndarray) -> None:
    """Close an interval with its pulses and splits."""
    for move in history.moves:
        if move.interval == interval:
            for index in range(graph.demes[move.source].lineages - 1, -1, -1):
                if uniform(state) < move.chance:
                    _move(graph, move.source, index, move.target)


@inlined
def _rates(
    history: History, interval: int, time: float, graph: Graph, region: Region, state: np.ndarray
) -> tuple[float, float, int]:
    """The total rate of the events whose rates are constant; and the wait for the first coalescence in a
    growing deme, by inverting its cumulative hazard, with that deme."""
    totals, wait, deme = graph.totals[0], math.inf, -1
    steady = max(totals.morgans + region.conversion * (totals.bases + TRACT * totals.lineages), 0.0)
    for d in range(len(graph.demes)):
        k = graph.demes[d].lineages
        steady += k * graph.demes[d].leaving_rate
        if k > 1:
            rate, g = 0.5 * k * (k - 1) * graph.demes[d].pair_rate, history.growth[interval, d]
            if g == 0:
                steady += rate
            else:
                z = exponential(state) * g / (rate * math.exp(g * (time - history.times[interval])))
                if z > -1 and math.log1p(z) / g < wait:
                    wait, deme = math.log1p(z) / g, d
    return steady, wait, deme


@inlined
def _steady_event(
    history: History, interval: int, graph: Graph, region: Region, pick: float, state: np.ndarray
) -> tuple[int, int, int]:
    """Carry out the event at `pick` of the total constant rate, up to the joining of two lineages. Returns
    their deme (-1 if none are to join), and their indices (-1 for a random pair)."""
    for d in range(len(graph.demes)):
        if history.growth[interval, d] == 0:
            k = graph.demes[d].lineages
            pick -= 0.5 * k * (k - 1) * graph.demes[d].pair_rate
            if pick < 0:
                return d, -1, -1
    for d in range(len(graph.demes)):
        k = graph.demes[d].lineages
        if pick < k * graph.demes[d].leaving_rate:
            index, share = int(uniform(state) * k), pick / k
            for target in range(len(graph.demes)):
                share -= history.migration[interval, d, target]
                if share < 0:
                    _move(graph, d, index, target)
                    break
            return _DONE
        pick -= k * graph.demes[d].leaving_rate
    for d in range(len(graph.demes)):
        for index in range(graph.demes[d].lineages):
            x = graph.lineages[d, index]
            if pick < x.span:
                _cut(graph, region, d, index, _position_at(region, x.low_morgans + pick, x.low))
                return _DONE
            pick -= x.span + region.conversion * (x.high - x.low + TRACT)
            if pick < 0:
                return _convert(graph, region, d, index, x.high + pick / region.conversion, state)
    return _DONE


@inlined
def _position_at(region: Region, target: float, beyond: float) -> float:
    """The base at `target` Morgans, which lies `beyond` another."""
    morgans, cells = region.morgans, len(region.mut)
    cell = min(int(beyond * region.cells_per_base), cells - 1)
    while cell < cells - 1 and morgans[cell + 1] <= target:
        cell += 1
    return (cell + (target - morgans[cell]) / (morgans[cell + 1] - morgans[cell])) / region.cells_per_base


@inlined
def _cut(graph: Graph, region: Region, deme: int, index: int, cut: float) -> bool:
    """Make a lineage's material right of `cut` the deme's last lineage, if there is some on both sides."""
    x, y = graph.lineages[deme, index], graph.lineages[deme, graph.demes[deme].lineages]
    segments, totals = graph.segments, graph.totals[0]
    if not x.low < cut < x.high:
        return False
    s = x.first
    while segments[s].right <= cut:
        s += 1
    totals.morgans -= x.span
    y.first, y.stop, y.low, y.high = s, x.stop, max(cut, segments[s].left), x.high
    y.low_morgans = morgans_at(region, y.low)
    y.span = x.low_morgans + x.span - y.low_morgans
    x.stop, x.high = (s + 1, cut) if segments[s].left < cut else (s, segments[s - 1].right)
    x.span = morgans_at(region, x.high) - x.low_morgans
    totals.morgans += x.span + y.span
    totals.bases -= y.low - x.high
    graph.demes[deme].lineages += 1
    totals.lineages += 1
    return True


@inlined
def _convert(
    graph: Graph, region: Region, deme: int, index: int, start: float, state: np.ndarray
) -> tuple[int, int, int]:
    """Cut out a tract of exponential length. One that starts left of the lineage has as far yet to run."""
    start = max(start, graph.lineages[deme, index].low)
    end, last = start + TRACT * exponential(state), graph.demes[deme].lineages
    if not _cut(graph, region, deme, index, start):
        _cut(graph, region, deme, index, end)
        return _DONE
    if end <= graph.lineages[deme, last].low:  # the tract held no material
        return deme, index, last
    return (deme, index, last + 1) if _cut(graph, region, deme, last, end) else _DONE


@inlined
def _mutate(
    totals: Any,
    out: Mutations,
    region: Region,
    child: int,
    left: float,
    right: float,
    area: float,
    state: np.ndarray,
) -> None:
    """Drop mutations on a branch of `area` base-generations. Past the room for them, they are only
    counted."""
    totals.to_mutation -= area * totals.top_mut
    while totals.to_mutation < 0 and totals.mutations <= len(out.site):
        totals.to_mutation += exponential(state)
        where = left + uniform(state) * (right - left)
        cell = min(int(where * region.cells_per_base), len(region.mut) - 1)
        if uniform(state) * totals.top_mut < region.mut[cell]:
            if totals.mutations < len(out.site):
                out.site[totals.mutations], out.carriers[totals.mutations] = where, child
            totals.mutations += 1


@inlined
def _merge(
    graph: Graph,
    out: Mutations,
    region: Region,
    x: Any,
    y: Any,
    time: float,
    samples: int,
    rarest: int,
    state: np.ndarray,
) -> None:
    """Append the segments of the ancestor of lineages `x` and `y`, walking along both from the left."""
    segments, members, totals = graph.segments, graph.members, graph.totals[0]
    a, b, first, made = x.first, y.first, totals.segments, totals.segments
    a_left, a_right = x.low, min(segments[a].right, x.high)
    b_left, b_right = y.low, min(segments[b].right, y.high)
    while a < x.stop or b < y.stop:
        if a_left < b_left:
            left, right, below = a_left, min(a_right, b_left), segments[a].below
            a_left = right
        elif b_left < a_left:
            left, right, below = b_left, min(b_right, a_left), segments[b].below
            b_left = right
        else:
            left, right, below = a_left, min(a_right, b_right), -1
            a_left = b_left = right
            p, q = segments[a].below, segments[b].below
            for child in (p, q):
                area = (right - left) * (time - graph.born[child])
                if rarest <= members[child] <= samples - rarest:
                    totals.area += area
                _mutate(totals, out, region, child, left, right, area, state)
            if members[p] + members[q] < samples:
                below = totals.sets
                totals.sets += 1
                members[below], graph.born[below] = members[p] + members[q], time
                for w in range(out.sets.shape[1]):
                    out.sets[below, w] = out.sets[p, w] | out.sets[q, w]
        if made > first and segments[made - 1].below == below and segments[made - 1].right == left:
            segments[made - 1].right = right
        elif below >= 0:
            segments[made].left, segments[made].right, segments[made].below = left, right, below
            made += 1
        if a < x.stop and a_left >= a_right:
            a += 1
            a_left = segments[a].left if a < x.stop else math.inf
            a_right = min(segments[a].right, x.high) if a < x.stop else 0.0
        if b < y.stop and b_left >= b_right:
            b += 1
            b_left = segments[b].left if b < y.stop else math.inf
            b_right = min(segments[b].right, y.high) if b < y.stop else 0.0
    totals.segments = made


@inlined
def _replace_pair(graph: Graph, region: Region, deme: int, i: int, j: int, first: int) -> None:
    """Put the ancestor, whose segments start at `first`, in place of lineages i and j; it may have none."""
    lineages, totals, k = graph.lineages[deme], graph.totals[0], graph.demes[deme].lineages - 1
    totals.morgans -= lineages[i].span + lineages[j].span
    totals.bases -= lineages[i].high - lineages[i].low + lineages[j].high - lineages[j].low
    lineages[j] = lineages[k]
    if totals.segments > first:
        x = lineages[i]
        x.first, x.stop = first, totals.segments
        x.low, x.high = graph.segments[first].left, graph.segments[totals.segments - 1].right
        x.low_morgans = morgans_at(region, x.low)
        x.span = morgans_at(region, x.high) - x.low_morgans
        totals.morgans += x.span
        totals.bases += x.high - x.low
    else:
        k -= 1
        lineages[i] = lineages[k]
    totals.lineages -= graph.demes[deme].lineages - k
    graph.demes[deme].lineages = k


@bare_njit(error_model="numpy")
def hudson(
    history: History, graph: Graph, out: Mutations, region: Region, rarest: int, state: np.ndarray
) -> tuple[int, float]:
    """One region. Returns its number of mutations (or FULL, STUCK), and the area in base-generations of the
    branches on which a mutation would have a minor count of `rarest` or more."""
    samples, totals = len(history.sample_deme), graph.totals[0]
    totals.lineages, totals.segments, totals.sets, totals.mutations = 0, samples, samples, 0
    totals.morgans = totals.bases = totals.top_mut = totals.area = 0.0
    totals.to_mutation = exponential(state)
    for rate in region.mut:
        totals.top_mut = max(totals.top_mut, rate)
    for d in range(len(graph.demes)):
        graph.demes[d].lineages = 0

    for interval in range(len(history.size)):
        if totals.lineages + samples > graph.lineages.shape[1]:
            return FULL, 0.0
        _enter(history, interval, graph, out.sets, region)
        time = history.times[interval]
        while True:
            steady, wait, deme = _rates(history, interval, time, graph, region, state)
            steady_wait = exponential(state) / steady
            time += min(wait, steady_wait)
            if time >= min(history.times[interval + 1], LONGEST_TIME):
                break
            if totals.lineages + 2 > graph.lineages.shape[1]:
                return FULL, 0.0
            i = j = -1
            if steady_wait < wait:
                deme, i, j = _steady_event(history, interval, graph, region, uniform(state) * steady, state)
                if deme < 0:
                    continue
            if i < 0:
                k = graph.demes[deme].lineages
                i, j = int(uniform(state) * k), int(uniform(state) * (k - 1))
                i, j = (i, j + 1) if j >= i else (j, i)
            x, y, first = graph.lineages[deme, i], graph.lineages[deme, j], totals.segments
            most = 2 * (x.stop - x.first + y.stop - y.first)
            if first + most > len(graph.segments) or totals.sets + most > len(graph.born):
                return FULL, 0.0
            _merge(graph, out, region, x, y, time, samples, rarest, state)
            _replace_pair(graph, region, deme, i, j, first)
            if totals.mutations > len(out.site):
                return FULL, 0.0
            if not totals.lineages:
                return totals.mutations, totals.area
        _leave(history, interval, graph, state)
    return STUCK, 0.0
