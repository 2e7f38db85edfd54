"""The coalescent kernel: many independent regions, each by the algorithm that suits its recombination."""

import threading
from typing import NamedTuple

import numpy as np
from numba import njit

from .sim_history import STUCK, History
from .sim_hudson import Graph, hudson
from .sim_models import ImpossibleHistory
from .sim_regions import Mutations, Rates, Region, Regions, morgans_at
from .sim_smc import Tree, smc_prime

#: A thread's working memory never passes this; a region that needs more is refused.
MAX_WORKSPACE_BYTES = 400_000_000
#: Hudson's exact algorithm takes stretches up to this rho = 4Nr. Beyond it SMC' is the faster.
MAX_EXACT_RHO = 200
#: A region beyond that is cut at any hole in the data of this rho, where r^2 is down to about 1 / rho.
UNLINKED_RHO = 20
#: And its rate is capped at this rho for each expected SNP, which leaves few close pairs linked.
MAX_RHO_PER_SNP = 100
_FIRST_SCALE = 2**14
#: Genealogies behind the estimate of 4N. It only chooses between algorithms, so it may be rough.
_PILOT_TREES = 8
_EVERYWHERE = np.array([[0, 2**62]])


class _Workspace(NamedTuple):
    graph: Graph
    tree: Tree
    mutations: Mutations

    @classmethod
    def empty(cls, demes: int, haplotypes: int, scale: int) -> "_Workspace":
        sets = 4 * haplotypes + scale
        mutations = Mutations(
            np.empty(scale // 2), np.empty(scale // 2, np.int32), np.empty((sets, -(-haplotypes // 64)), "u8")
        )
        return cls(
            Graph.empty(demes, haplotypes, sets), Tree.empty(demes, 4 * haplotypes + scale // 64), mutations
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for part in self for array in part)


@njit(cache=True, nogil=True)
def _sorted_order(site: np.ndarray, left: float, right: float) -> np.ndarray:
    """Sites are spread evenly or sorted already, so buckets and insertion sort them in linear time."""
    count = len(site)
    starts, order = np.zeros(count + 2, np.int32), np.empty(count, np.int32)
    for m in range(count):
        starts[min(int((site[m] - left) / (right - left) * count), count - 1) + 2] += 1
    for m in range(count):
        starts[m + 2] += starts[m + 1]
    for m in range(count):
        bucket = min(int((site[m] - left) / (right - left) * count), count - 1) + 1
        order[starts[bucket]] = m
        starts[bucket] += 1
    for m in range(1, count):
        while m and site[order[m - 1]] > site[order[m]]:
            order[m - 1], order[m] = order[m], order[m - 1]
            m -= 1
    return order


@njit(cache=True, nogil=True)
def _linked_runs(
    whole: Region, seen: np.ndarray, start: int, rho_per_morgan: float
) -> tuple[np.ndarray, list[int]]:
    """The region's intervals in which mutations are needed, and the edges of the runs of them that are
    linked."""
    if whole.morgans[-1] * rho_per_morgan <= MAX_EXACT_RHO:
        return np.array([[whole.left, whole.right]]), [0, 1]
    first = np.searchsorted(seen[:, 1], start, side="right")
    inside, edges, reached = np.empty((np.searchsorted(seen[:, 0], start + whole.right) - first, 2)), [0], 0.0
    for i in range(len(inside)):
        inside[i, 0] = max(seen[first + i, 0] - start, 0)
        inside[i, 1] = min(seen[first + i, 1] - start, whole.right)
        if i and (morgans_at(whole, inside[i, 0]) - reached) * rho_per_morgan > UNLINKED_RHO:
            edges.append(i)
        reached = morgans_at(whole, inside[i, 1])
    if len(inside):
        edges.append(len(inside))
    return inside, edges


@njit(cache=True, nogil=True)
def _regions(
    history: History,
    work: _Workspace,
    rates: Rates,
    seen: np.ndarray,
    start: np.ndarray,
    rho_per_morgan: float,
    rarest: int,
    state: np.ndarray,
) -> tuple[int, Regions, np.ndarray]:
    regions, out = len(rates.length), work.mutations
    offsets, areas, words = np.zeros(regions + 1, np.int64), np.zeros(regions), out.sets.shape[1]
    position, alleles = np.empty(160 * regions, np.int64), np.empty((160 * regions, words), np.uint64)
    for r in range(regions):
        length, used = float(rates.length[r]), offsets[r]
        whole = Region(
            0.0, length, rates.morgans[r], rates.mut[r], rates.mut.shape[1] / length, rates.conversion
        )
        intervals, edges = _linked_runs(whole, seen, start[r], rho_per_morgan)
        for run in range(len(edges) - 1):
            linked = intervals[edges[run] : edges[run + 1]]
            part = Region(
                linked[0, 0], linked[-1, 1], whole.morgans, whole.mut, whole.cells_per_base, whole.conversion
            )
            if (morgans_at(part, part.right) - morgans_at(part, part.left)) * rho_per_morgan <= MAX_EXACT_RHO:
                found, areas[r] = hudson(history, work.graph, out, part, rarest, state)
            else:
                found = smc_prime(
                    history, work.tree, out, part, linked, MAX_RHO_PER_SNP / rho_per_morgan, state
                )
            if found < 0:
                return found, Regions(offsets, position, alleles), areas
            if used + found > len(position):
                room = (used + found) * regions // (r + 1) * 9 // 8
                position = np.concatenate((position[:used], np.empty(room - used, np.int64)))
                alleles = np.concatenate((alleles[:used], np.empty((room - used, words), np.uint64)))
            for m in _sorted_order(out.site[:found], part.left, part.right):
                position[used] = int(out.site[m])
                for w in range(words):
                    alleles[used, w] = out.sets[out.carriers[m], w]
                used += 1
        offsets[r + 1] = used
    return 0, Regions(offsets, position[: offsets[-1]], alleles[: offsets[-1]]), areas


_held = threading.local()


def _run(
    history: History,
    rates: Rates,
    seen: np.ndarray,
    start: np.ndarray,
    rho_per_morgan: float,
    rarest: int,
    seed: np.ndarray,
) -> tuple[Regions, np.ndarray]:
    """`_regions`, again with twice the workspace for as long as that fills."""
    shape = history.size.shape[1], len(history.sample_deme)
    if getattr(_held, "shape", None) != shape:
        _held.shape, _held.scale, _held.work = shape, _FIRST_SCALE, _Workspace.empty(*shape, _FIRST_SCALE)
    while True:
        status, regions, areas = _regions(
            history, _held.work, rates, seen, start, rho_per_morgan, rarest, seed.copy()
        )
        if status == 0:
            return regions, areas
        if status == STUCK:
            raise ImpossibleHistory("the model's lineages never reach a common ancestor")
        if 2 * _held.work.nbytes > MAX_WORKSPACE_BYTES:
            raise ImpossibleHistory(
                f"one region needs more than the limit of {MAX_WORKSPACE_BYTES // 10**6} MB to simulate; "
                "narrow the ranges of the sizes or `mut`"
            )
        _held.scale *= 2
        _held.work = _Workspace.empty(*shape, _held.scale)


def tree_lengths(history: History, trees: int, rarest: int, seed: np.ndarray) -> np.ndarray:
    """Generations of branch, in independent trees, that would carry a minor count of `rarest` or more."""
    rates = Rates(np.ones(trees, np.int64), np.zeros((trees, 2)), np.zeros((trees, 1)))
    return _run(history, rates, _EVERYWHERE, rates.length, 0.0, rarest, seed)[1]


def simulate_regions(
    history: History,
    rates: Rates,
    seed: np.ndarray,
    start: np.ndarray | None = None,
    seen: np.ndarray = _EVERYWHERE,
) -> Regions:
    """Independent regions with one row for each mutation; rows may share a position. 1 is derived.

    If the regions stand at `start` on an axis, mutations outside its intervals `seen` may be left out.
    """
    # Watterson's 4N, from a stream of its own: the choice of algorithm must not depend on a region's outcome.
    pilot = tree_lengths(history, _PILOT_TREES, 1, np.zeros(1, np.uint64))
    rho_per_morgan = pilot.mean() / (1 / np.arange(1, len(history.sample_deme))).sum()
    start = np.zeros_like(rates.length) if start is None else start
    return _run(history, rates, seen, start, rho_per_morgan, 1, seed)[0]
