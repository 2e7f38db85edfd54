"""SMC' (Marjoram and Wall 2006): one genealogy, pruned and regrafted along the region.

Its cost is linear in the recombination rate, where Hudson's is quadratic. A node is a sample, a coalescence
or, with one child, a change of deme. Nodes are listed by age, and every search starts from the oldest, since
the few old branches hold most of a tree's length.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiled import ONE, bare_njit, exponential, inlined, uniform
from .sim_history import FULL, LONGEST_TIME, STUCK, History
from .sim_regions import Mutations, Region, morgans_at

#: Node 0 stands for no node, and sample h is node h + 1. A node that has left the tree has the parent _GONE.
_NONE, _GONE = 0, -1
#: `deme` is that of the branch above the node.
_NODE = np.dtype([("time", "f8"), ("deme", "i4"), ("parent", "i4"), ("left", "i4"), ("right", "i4")])
_TOTALS = np.dtype([("length", "f8"), ("root", "i8"), ("listed", "i8"), ("spare", "i8"), ("fresh", "i8")])


class Tree(NamedTuple):
    nodes: np.ndarray
    #: Stacks of nodes, whose sizes are in `totals`: the tree's, youngest first; unused; not yet listed.
    listed: np.ndarray
    spare: np.ndarray
    fresh: np.ndarray
    #: (demes + 1,) branches in each deme at one time. The last entry takes the counts of _NONE.
    branches: np.ndarray
    totals: np.ndarray  # (1,)

    @classmethod
    def empty(cls, demes: int, nodes: int) -> "Tree":
        listed, spare, fresh = np.empty((3, nodes), np.int32)
        return cls(
            np.empty(nodes, _NODE), listed, spare, fresh, np.empty(demes + 1, np.int64), np.empty(1, _TOTALS)
        )


@inlined
def _new_node(tree: Tree, time: float, deme: int) -> int:
    tree.totals[0].spare -= 1
    index = tree.spare[tree.totals[0].spare]
    node = tree.nodes[index]
    node.time, node.deme, node.parent, node.left, node.right = time, deme, _NONE, _NONE, _NONE
    return index


@inlined
def _attach(tree: Tree, child: int, parent: int) -> None:
    """With _NONE for a parent, the child becomes the root."""
    above, totals = tree.nodes[parent], tree.totals[0]
    tree.nodes[child].parent = parent
    if parent == _NONE:
        totals.root = child
    else:
        above.left, above.right = child, above.left
        totals.length += above.time - tree.nodes[child].time


@inlined
def _detach(tree: Tree, child: int) -> int:
    """Returns the former parent, whose remaining child is its left one."""
    parent = tree.nodes[child].parent
    if parent != _NONE:
        above = tree.nodes[parent]
        above.left, above.right = above.left + above.right - child, _NONE
        tree.totals[0].length -= above.time - tree.nodes[child].time
    return parent


@inlined
def _count_across(tree: Tree, index: int, sign: int) -> None:
    """Update `branches` on passing a node: upward with sign 1, downward with -1."""
    node = tree.nodes[index]
    tree.branches[node.deme] += sign
    tree.branches[tree.nodes[node.left].deme] -= sign
    tree.branches[tree.nodes[node.right].deme] -= sign


@bare_njit(error_model="numpy")
def _next_move(history: History, deme: int, time: float, state: np.ndarray) -> tuple[float, int]:
    """When a lineage next changes its deme, and to which; never is infinity."""
    for interval in range(len(history.size)):
        end = history.times[interval + 1]
        if end <= time:
            continue
        soonest, target = end, deme
        for other, rate in enumerate(history.migration[interval, deme]):
            moved = time + exponential(state) / rate if rate > 0 else math.inf
            if moved < soonest:
                soonest, target = moved, other
        if target == deme:
            for move in history.moves:
                if move.interval == interval and move.source == target and uniform(state) < move.chance:
                    target = move.target
        if target != deme:
            return soonest, target
        time = end
    return math.inf, deme


@inlined
def _branch_at(tree: Tree, deme: int, time: float, rank: int) -> int:
    """The node below the `rank`th branch that crosses `time` in a deme. Above the root, that is the root."""
    for place in range(tree.totals[0].listed - 1, -1, -1):
        node = tree.nodes[tree.listed[place]]
        if node.time <= time:
            break
        for child in (node.left, node.right):
            if tree.nodes[child].deme == deme and tree.nodes[child].time <= time:
                if rank == 0:
                    return child
                rank -= 1
    return tree.totals[0].root


@inlined
def _drift_up(
    history: History, tree: Tree, deme: int, time: float, place: int, state: np.ndarray
) -> tuple[int, float]:
    """Follow a free lineage until it meets a branch. Its changes of deme go to `fresh`.

    `branches` holds the counts at `time`, below `listed[place]`. Returns the node under the branch that it
    meets (or FULL, STUCK), and when.
    """
    nodes, totals, hazard = tree.nodes, tree.totals[0], exponential(state)
    move_time, move_deme = _next_move(history, deme, time, state)
    interval, root_stays = 0, False
    while time < LONGEST_TIME:
        if totals.spare < 3:
            return FULL, time
        if place == totals.listed and not root_stays:  # the root's own path is drawn as it is needed
            root = totals.root
            root_time, root_deme = _next_move(history, nodes[root].deme, nodes[root].time, state)
            root_stays = root_time == math.inf
            if not root_stays:
                totals.root = tree.listed[place] = _new_node(tree, root_time, root_deme)
                totals.listed += 1
                _attach(tree, root, totals.root)
        while history.times[interval + 1] <= time:
            interval += 1
        node_time = nodes[tree.listed[place]].time if place < totals.listed else math.inf
        until = min(node_time, move_time, history.times[interval + 1])
        if tree.branches[deme] and until > time:
            rate, g = tree.branches[deme] * 0.5 / history.size[interval, deme], history.growth[interval, deme]
            if g:
                rate *= math.exp(g * (time - history.times[interval]))
            spent = rate * (math.expm1(g * (until - time)) / g if g else until - time)
            if spent > hazard:
                wait = math.log1p(hazard * g / rate) / g if g else hazard / rate
                partner = _branch_at(tree, deme, time, int(uniform(state) * tree.branches[deme]))
                return partner, min(time + wait, until)
            hazard -= spent
        time = until
        if time == node_time < math.inf:
            _count_across(tree, tree.listed[place], 1)
            place += 1
        elif time == move_time < math.inf:
            deme = move_deme
            tree.fresh[totals.fresh] = _new_node(tree, time, deme)
            totals.fresh += 1
            move_time, move_deme = _next_move(history, deme, time, state)
    return STUCK, time


@inlined
def _prune(tree: Tree, bare: int) -> None:
    """From a node that has lost a child, remove the dead branch, its coalescence and all above the MRCA."""
    nodes = tree.nodes
    while nodes[bare].left == _NONE:
        above = _detach(tree, bare)
        nodes[bare].parent, bare = _GONE, above
    while True:
        child = nodes[bare].left
        _detach(tree, child)
        _attach(tree, child, _detach(tree, bare))
        nodes[bare].parent, bare = _GONE, tree.totals[0].root
        if nodes[bare].right != _NONE:
            return


@inlined
def _relist(tree: Tree, first: int) -> None:
    """Merge `fresh` into `listed`, and free the nodes that are gone. None of either lies before `first`."""
    nodes, listed, totals = tree.nodes, tree.listed, tree.totals[0]
    old, totals.listed = totals.listed, totals.listed + totals.fresh
    while totals.fresh:
        newest = tree.fresh[totals.fresh - 1]
        if old > first and nodes[listed[old - 1]].time > nodes[newest].time:
            listed[old + totals.fresh - 1] = listed[old - 1]
            old -= 1
        else:
            totals.fresh -= 1
            listed[old + totals.fresh] = newest
    kept = first
    for place in range(first, totals.listed):
        if nodes[listed[place]].parent == _GONE:
            tree.spare[totals.spare] = listed[place]
            totals.spare += 1
        else:
            listed[kept] = listed[place]
            kept += 1
    totals.listed = kept


@bare_njit(error_model="numpy")
def _regraft(history: History, tree: Tree, child: int, time: float, state: np.ndarray) -> int:
    """Cut the branch above `child` at `time` and let it coalesce again, perhaps with its own old path.

    A sample that is not yet in the tree joins it in the same way. Returns 0, FULL or STUCK.
    """
    nodes, totals = tree.nodes, tree.totals[0]
    for d in range(len(tree.branches)):
        tree.branches[d] = d == nodes[totals.root].deme
    first = totals.listed
    while first and nodes[tree.listed[first - 1]].time > time:
        first -= 1
        _count_across(tree, tree.listed[first], -1)
    is_new = nodes[child].parent == _NONE
    tree.fresh[0], totals.fresh = child, int(is_new)
    partner, time = _drift_up(history, tree, nodes[child].deme, time, first, state)
    if partner < 0:
        return partner
    junction = tree.fresh[totals.fresh] = _new_node(tree, time, nodes[partner].deme)
    totals.fresh += 1
    _attach(tree, junction, _detach(tree, partner))
    _attach(tree, partner, junction)
    bare = _detach(tree, child)
    for step in range(is_new, totals.fresh):
        _attach(tree, child, tree.fresh[step])
        child = tree.fresh[step]
    bare = totals.root if is_new else bare
    if nodes[bare].right == _NONE or not is_new:
        _prune(tree, bare)
    _relist(tree, first)
    return 0


@bare_njit(error_model="numpy")
def _plant(history: History, tree: Tree, state: np.ndarray) -> int:
    """Draw a new genealogy, adding one sample at a time, the most ancient first. Returns as `_regraft`."""
    totals, samples = tree.totals[0], len(history.sample_deme)
    tree.nodes[_NONE].deme, totals.length, totals.listed, totals.spare = len(tree.branches) - 1, 0.0, 0, 0
    for index in range(len(tree.nodes) - 1, samples, -1):
        tree.spare[totals.spare] = index
        totals.spare += 1
    for interval in range(len(history.size) - 1, -1, -1):
        for h in range(samples):
            if history.sample_interval[h] == interval:
                node = tree.nodes[h + 1]
                node.time, node.deme = history.times[interval], history.sample_deme[h]
                node.parent = node.left = node.right = _NONE
                if not totals.listed:
                    totals.root, tree.listed[0], totals.listed = h + 1, h + 1, 1
                    continue
                status = _regraft(history, tree, h + 1, node.time, state)
                if status:
                    return status
    return 0


@inlined
def _random_point(tree: Tree, state: np.ndarray) -> tuple[int, float]:
    """A uniform point on the branches: the node below it, and its time."""
    left_over = uniform(state) * tree.totals[0].length
    for place in range(tree.totals[0].listed - 1, -1, -1):
        node = tree.nodes[tree.listed[place]]
        for child in (node.left, node.right):
            if child != _NONE:
                if node.time - left_over > tree.nodes[child].time and left_over > 0:
                    return child, node.time - left_over
                left_over -= node.time - tree.nodes[child].time
    return _NONE, 0.0  # by rounding alone


@inlined
def _samples_below(tree: Tree, top: int, bits: np.ndarray) -> None:
    for w in range(len(bits)):
        bits[w] = 0
    tree.fresh[0], waiting = top, 1
    while waiting:
        waiting -= 1
        index = tree.fresh[waiting]
        if tree.nodes[index].left == _NONE:
            bits[(index - 1) >> 6] |= ONE << np.uint64((index - 1) & 63)
        for child in (tree.nodes[index].left, tree.nodes[index].right):
            tree.fresh[waiting] = child
            waiting += child != _NONE


@bare_njit(error_model="numpy")
def smc_prime(
    history: History,
    tree: Tree,
    out: Mutations,
    region: Region,
    seen: np.ndarray,
    morgans_per_snp: float,
    state: np.ndarray,
) -> int:
    """One region, with mutations only in the intervals `seen`. Returns their number, FULL or STUCK.

    At most `morgans_per_snp` are simulated for each expected SNP, which bounds the cost at any rate.
    """
    totals, found, reached = tree.totals[0], 0, morgans_at(region, region.left)
    status = _plant(history, tree, state)
    if status:
        return status
    for interval in seen:
        at, end = interval[0], interval[1]
        hole, reached = max(morgans_at(region, at) - reached, 0.0), morgans_at(region, end)
        # First the hole, as one base that does not mutate, then the cells of the interval.
        cell, at, stop, reco, mut = int(at * region.cells_per_base) - 1, at - 1, at, hole, 0.0
        while at < end:
            at += exponential(state) / (totals.length * (reco + mut))
            if at >= stop:
                cell = min(cell + 1, len(region.mut) - 1)
                at, stop = stop, min((cell + 1) / region.cells_per_base, end)
                stop = end if cell == len(region.mut) - 1 else stop
                mut = region.mut[cell]
                reco = (region.morgans[cell + 1] - region.morgans[cell]) * region.cells_per_base
                reco = min(
                    max(reco, 0.0),
                    morgans_per_snp * max(mut * totals.length, 1 / (region.right - region.left)),
                )
                continue
            child, time = _random_point(tree, state)
            if child == _NONE:
                continue
            if uniform(state) * (reco + mut) < reco:
                status = _regraft(history, tree, child, time, state)
                if status:
                    return status
            elif found == len(out.site):
                return FULL
            else:
                out.site[found], out.carriers[found] = at, found
                _samples_below(tree, child, out.sets[found])
                found += 1
    return found
