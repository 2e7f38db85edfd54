"""Whether the pools are what the design says, judged by the distances between their allele frequencies.

Drift and selection lead each replicate along a path of its own, away from common founders, and cost it
heterozygosity. Every limit is set by the experiment's own steps, and none assumes that SNPs are unlinked.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .er_data import FOUNDERS, Experiment, evenly_spaced

#: Distances are measured on a sample of SNPs: at most this many, and this many SNPs times pools.
MOST_SNPS, MOST_CELLS = 20_000, 2_000_000
#: Pools with fewer SNPs than this are not judged.
LEAST_SNPS = 50
#: Two sets of reads differ by their sampling noise. Below this share of it, they are the same reads.
COPY_NOISE = 0.2
#: A pool is flipped if flipping it back cuts its distance from the others to this share.
FLIP_SHARE = 0.4
#: A foreign pool is this many ordinary steps from all others, and at least this far (an Fst of 0.025).
FOREIGN_STEPS, FOREIGN_DISTANCE = 3.0, 0.05
#: Standard errors that a fault must reach. Many pairs are tried, and few founder lines give long tails.
STANDARD_ERRORS = 5.0
#: A swap needs fewer, since the right order would be shorter by as much again; but not if the pools lie in
#: so few dimensions that the first `AXES` hold this share of their variance. There paths cross by chance.
SWAP_ERRORS, AXES, FLAT_SHARE = 1.5, 3, 0.9
#: Nor in fewer bases than this, where real replicates stray and return as one block.
SHORT_BASES = 2_000_000
#: A replicate's last pool lies on the way to another if it has under this share of the usual last step.
LAST_STEP_SHARE = 0.3
#: Libraries of one pool differ this much through their preparation alone.
LIBRARY_DISTANCE = 0.01
#: Steps whose cosines are larger than this have a cause in common.
ALIGNED = 0.15
#: Drift and sweeps cost as much p(1-p) as the distance that they cover; this share of it clears a pool.
LOSS_SHARE = 0.3
MOST_FAULTS = 5


@dataclass(frozen=True)
class PoolFault:
    pools: tuple[int, ...]
    """Indexes of the samples at fault."""
    message: str


def _one_from_each_stretch(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` rows, the same in every run. Even steps could keep time with a period in
    the file, and meet the same few SNPs again and again."""
    starts = evenly_spaced(count, most)
    return np.random.default_rng(0).integers(starts, np.r_[starts[1:], count])


class PoolDistances:
    """Mean squared differences in frequency between pools, over the mean p(1-p): about twice Fst."""

    def __init__(self, data: Experiment) -> None:
        self.samples = data.samples
        rows = _one_from_each_stretch(len(data), min(MOST_SNPS, MOST_CELLS // data.depth.shape[1]))
        self.bases = int(np.maximum(np.diff(data.pos[rows]), 0).sum())
        self.depth = depth = data.depth[rows].astype(float)
        read = (depth > 1).astype(float)
        x = read * data.counts[rows] / np.maximum(depth, 1)
        mean = x.sum(1) / np.maximum(read.sum(1), 1)
        variance = x * (1 - x) / np.maximum(depth - 1, 1)
        #: SNPs that repeat another's reads in every pool add no evidence.
        self.distinct_share = len({row.tobytes() for row in np.hstack([x, depth])}) / len(rows)
        scale = (read.T * (mean * (1 - mean))) @ read + 1e-9
        squares, sums, products = (x * x).T @ read, x.T @ read, x.T @ x
        #: The SNPs that both of two pools have reads for, and those at which either has both alleles.
        self.shared = read.T @ read
        fixed = read * (variance == 0)
        self.varying = self.shared - fixed.T @ fixed
        self.observed = (squares + squares.T - 2 * products) / scale
        own = variance.T @ read / scale
        #: What the sampling of reads adds to `observed`.
        self.noise = own + own.T
        self.distance = self.observed - self.noise
        np.fill_diagonal(self.distance, 0)
        #: The distance if one of the two had its alleles exchanged.
        self.flipped = self.distance + (self.shared - 2 * (sums + sums.T) + 4 * products) / scale
        kept = (sums - squares) / scale + own
        #: How much less p(1-p) the column's pool has than the row's. Drift makes it equal their distance.
        self.loss = kept - kept.T
        self.diversity = kept.diagonal()
        #: Hudson's, as a ratio of sums, less the sampling of reads and of the pools' individuals.
        pooled = kept / self.samples.chromosomes[:, None]
        self.fst = (self.distance - pooled - pooled.T) / np.maximum(self.distance + kept + kept.T, 1e-9)
        np.fill_diagonal(self.fst, 0)

    def error(self, first: int, second: int) -> float:
        """The standard error of a distance from the sampling of reads. Rare alleles count for little."""
        snps = max(self.varying[first, second] * self.distinct_share, 1)
        return float(2 * self.noise[first, second] / np.sqrt(snps))

    def principal_coordinates(self, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """PCA of some pools, less the sampling of reads: (pool, axis), and each axis's share of variance."""
        centre = np.eye(len(used)) - 1 / len(used)
        variances, axes = np.linalg.eigh(-centre @ self.distance[np.ix_(used, used)] @ centre / 2)
        variances = np.maximum(variances[::-1], 0)
        return axes[:, ::-1] * np.sqrt(variances), variances / (variances.sum() + 1e-12)


class PoolTree:
    """The pools in `used` as the design relates them. Each method looks for one kind of fault."""

    def __init__(self, between: PoolDistances, used: np.ndarray, names: Sequence[str]) -> None:
        self.between, self.used, self.names = between, used, names
        self.distance, self.samples = between.distance, between.samples
        self.first = used[self.samples.generation[used] == self.samples.generation[used].min()]
        self.later = np.setdiff1d(used, self.first)
        #: The first pool that is most like the others.
        self.founder = self.first[np.median(self.distance[np.ix_(self.first, self.first)], axis=1).argmin()]
        self.parent = np.full(len(self.distance), self.founder)
        for members in self.replicates:
            self.parent[members[1:]] = members[:-1]

    @cached_property
    def replicates(self) -> list[np.ndarray]:
        replicate = self.samples.replicate[self.used]
        return [self.used[replicate == index] for index in np.unique(replicate[replicate != FOUNDERS])]

    def _step(self, generations: float, without: Sequence[int] | np.ndarray = ()) -> float:
        """The ordinary distance between a replicate's successive pools, if they are so far apart or less."""
        child = self.later[~np.isin(self.later, without) & ~np.isin(self.parent[self.later], without)]
        if not len(child):
            return np.inf
        parent = self.parent[child]
        gaps = self.samples.generation[child] - self.samples.generation[parent]
        return float(np.median(self.distance[child, parent] * np.maximum(generations / gaps, 1)))

    def _beyond(self, first: int, second: int, limit: float) -> bool:
        pool = 1 / self.samples.chromosomes[[first, second]]
        limit = max(limit, 1.5 * pool.sum()) + STANDARD_ERRORS * self.between.error(first, second)
        return bool(self.distance[first, second] > limit)

    def _fst(self, first: int, second: int) -> str:
        return f"Fst {self.between.fst[first, second]:.2g}"

    def copied(self) -> PoolFault | None:
        between = self.between
        same = (between.observed < COPY_NOISE * between.noise) & (between.varying >= LEAST_SNPS)
        # The founders may be repeated for each replicate.
        same[np.ix_(self.first, self.first)] = False
        pairs = self.used[np.argwhere(np.triu(same[np.ix_(self.used, self.used)], 1))]
        if not len(pairs):
            return None
        listed = "; ".join(f"{self.names[a]} and {self.names[b]}" for a, b in pairs[:MOST_FAULTS])
        return PoolFault(tuple(np.unique(pairs[:, 1])), f"These hold copies of the same reads: {listed}.")

    def flipped(self) -> PoolFault | None:
        for pool in self.used[::-1]:
            others = self.used[self.used != pool]
            now, back = self.distance[pool, others], self.between.flipped[pool, others]
            closer = back.min() < FLIP_SHARE * now.min() and np.median(back) < np.median(now)
            if closer and self._beyond(pool, others[now.argmin()], FOREIGN_DISTANCE):
                return PoolFault(
                    (pool,),
                    f"The alleles of {self.names[pool]} seem flipped: it has 1 - p where others have p.",
                )
        return None

    def swapped(self) -> PoolFault | None:
        """The exchange of two pools that most shortens the replicates' paths, if chance cannot explain it."""
        used, child, parent = self.used, self.later, self.parent[self.later]
        links = np.zeros_like(self.distance)
        links[child, parent] = 1
        links[np.ix_(self.first, self.first)] = (1 - np.eye(len(self.first))) / len(self.first)
        links = (links + links.T)[np.ix_(used, used)]
        distance = self.distance[np.ix_(used, used)]
        length = links @ distance
        gain = length.diagonal()[:, None] + length.diagonal() - length - length.T - 2 * links * distance
        gain -= self._gain_from_noise(distance, links.sum(1))
        gain[np.ix_(*[np.isin(used, self.first)] * 2)] = 0
        # A pool that is far from all others fits no place.
        longest = (self.samples.generation[child] - self.samples.generation[parent]).max(initial=1)
        alone = np.sort(distance)[:, 1] > max(FOREIGN_STEPS * self._step(longest), FOREIGN_DISTANCE)
        gain[alone] = gain[:, alone] = 0
        i, j = np.unravel_index(gain.argmax(), gain.shape)
        a, b = used[i], used[j]
        moved = np.arange(len(self.distance))
        moved[[a, b]] = b, a
        observed = self.between.observed[np.ix_(moved, moved)]
        lengths = (links[[i, j]] * observed[np.ix_([a, b], used)] ** 2).sum()
        error = _alignment(observed, child, parent) * np.sqrt(lengths)
        flat = self.between.principal_coordinates(used)[1][:AXES].sum() > FLAT_SHARE
        errors = STANDARD_ERRORS if flat or self.between.bases < SHORT_BASES else SWAP_ERRORS
        least = errors * error + STANDARD_ERRORS * self.between.error(a, b)
        if not gain[i, j] > max(least, LIBRARY_DISTANCE / 2):
            return None
        return PoolFault(
            (a, b), f"{self.names[a]} and {self.names[b]} seem swapped: each fits the other's place better."
        )

    def _gain_from_noise(self, distance: np.ndarray, degree: np.ndarray) -> np.ndarray:
        """A noisy pool is far from all, so any path is shorter with it at the end. That is no evidence,
        unless the pool that is now at the end has made no last step of its own."""
        own = _own_branches(distance)
        last = np.isin(self.used, np.setdiff1d(self.later, self.parent[self.later]))
        noise = np.median(own[~last])
        step = np.median(own[last]) - noise if last.any() else 0
        on_the_way = last & (own < noise + LAST_STEP_SHARE * step) & (step > noise / 2)
        gain = np.maximum((degree[:, None] - degree) * (own[:, None] - own), 0)
        return gain * ~(on_the_way[:, None] | on_the_way)

    def other_start(self) -> PoolFault | None:
        """A first pool that is unlike the other first pools."""
        if len(self.first) < 2:
            return None
        pool = self.first[self.distance[self.founder, self.first].argmax()]
        among = self.distance[np.ix_(self.first, self.first)] + np.diag(np.full(len(self.first), np.inf))
        ordinary = np.median(among.min(1)) if len(self.first) > 2 else 0
        if start := self.samples.generation[pool]:
            ordinary = max(ordinary, 2 * self._step(start))
        if not self._beyond(pool, self.founder, max(FOREIGN_STEPS * ordinary, FOREIGN_DISTANCE)):
            return None
        for members in self.replicates:
            starts = members[0] == pool and len(members) > 1
            if starts and self.distance[members[1], pool] < self.distance[members[1], self.founder]:
                return self._other_founders(members, self.founder)
        # An undersized sample of the right founders has lost as much heterozygosity as it has moved.
        if abs(self.between.loss[self.founder, pool]) > LOSS_SHARE * self.distance[pool, self.founder]:
            return None
        return self._foreign(pool, self.founder)

    def foreign(self) -> PoolFault | None:
        """A pool or replicate that is far from all others, without the loss of heterozygosity of a sweep."""
        generation, between = self.samples.generation, self.between
        # Where variation arises by mutation, every replicate gains alleles of its own.
        if (
            not len(self.later)
            or between.diversity[self.founder] < np.median(between.diversity[self.later]) / 2
        ):
            return None
        for members in [*self.used[::-1, None], *(m for m in self.replicates if len(m) > 1)]:
            pool, others = members[0], np.setdiff1d(self.used, members)
            if pool in self.later:
                kin, lost = self.parent[pool], between.loss[self.parent[pool], pool]
            else:
                kin = self.later[self.distance[pool, self.later].argmin()]
                lost = abs(between.loss[pool, kin])
                if self._continues(pool, kin):
                    continue
            if len(others) < 2 or kin in members or lost > LOSS_SHARE * self.distance[pool, kin]:
                continue
            nearest = others[self.distance[pool, others].argmin()]
            step = self._step(abs(generation[pool] - generation[kin]), members)
            if self._beyond(pool, nearest, max(FOREIGN_STEPS * step, FOREIGN_DISTANCE)):
                return (
                    self._other_founders(members, nearest)
                    if len(members) > 1
                    else self._foreign(pool, nearest)
                )
        return None

    def _continues(self, start: int, end: int) -> bool:
        """Whether other steps follow the line between two pools, as when all replicates share a sweep."""
        child = self.later[~np.isin(self.parent[self.later], [start, end]) & (self.later != end)]
        cosines = _cosines(self.between.observed, np.r_[end, child], np.r_[start, self.parent[child]])
        return bool(len(child) and np.sqrt(np.mean(cosines[0, 1:] ** 2)) > ALIGNED)

    def _foreign(self, pool: int, nearest: int) -> PoolFault:
        return PoolFault(
            (pool,),
            f"{self.names[pool]} seems to come from another population: it is too far from the others for "
            f"drift ({self._fst(pool, nearest)}).",
        )

    def _other_founders(self, members: np.ndarray, nearest: int) -> PoolFault:
        name = self.samples.replicates[self.samples.replicate[members[0]]]
        return PoolFault(
            tuple(members),
            f"Replicate {name} seems to come from other founders: it starts with {self.names[members[0]]}, "
            f"which is too far from {self.names[nearest]} for drift ({self._fst(members[0], nearest)}).",
        )


def _own_branches(distance: np.ndarray, neighbours: int = 20) -> np.ndarray:
    """The part of each pool's distances that no other pool shares: its least f3 with two near ones."""
    own = np.zeros(len(distance))
    for pool, row in enumerate(distance):
        near = np.argsort(row)[: neighbours + 1]
        near = near[near != pool]
        own[pool] = (row[near, None] + row[near] - distance[np.ix_(near, near)]).min() / 2
    return np.maximum(own, 0)


def _alignment(observed: np.ndarray, child: np.ndarray, parent: np.ndarray) -> float:
    """The root mean square cosine between steps that share no pool, weighted by their lengths.

    It is near 0 for many unlinked SNPs under drift. Linkage, few SNPs and selection raise it, and with it
    the chance that a wrong order of pools looks right. It is inflated as the steps come to lie in a
    plane, where paths cross freely.
    """
    apart = (child[:, None] != parent) & (parent[:, None] != child) & (parent[:, None] != parent)
    if apart.sum() < 6:
        return np.inf
    weights = np.outer(observed[child, parent], observed[child, parent])[apart] + 1e-12
    square = np.average(_cosines(observed, child, parent)[apart] ** 2, weights=weights)
    return float(np.sqrt(square) / max(1 - 2 * square, 1e-9))


def _cosines(observed: np.ndarray, child: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Between every two of the steps from `parent` to `child`."""
    across = observed[np.ix_(child, parent)]
    products = (across + across.T - observed[np.ix_(child, child)] - observed[np.ix_(parent, parent)]) / 2
    lengths = np.sqrt(np.maximum(across.diagonal(), 1e-12))
    return products / np.outer(lengths, lengths)


def comparable(between: PoolDistances) -> np.ndarray:
    """Pools of which every two have enough SNPs in common."""
    used = np.flatnonzero(between.shared.diagonal() >= LEAST_SNPS)
    while (lacking := (between.shared[np.ix_(used, used)] < LEAST_SNPS).sum(1)).any():
        used = np.delete(used, lacking.argmax())
    return used


def find_faults(between: PoolDistances, names: Sequence[str]) -> list[PoolFault]:
    """Faults, the most certain kinds first. The pools of each are set aside before the next is sought."""
    used = comparable(between)
    faults: list[PoolFault] = []
    while len(used) > 1 and len(faults) < MOST_FAULTS:
        tree = PoolTree(between, used, names)
        fault = tree.copied() or tree.flipped() or tree.swapped() or tree.other_start() or tree.foreign()
        if not fault:
            break
        faults.append(fault)
        used = np.setdiff1d(used, fault.pools)
    return faults


def library_faults(between: PoolDistances, pool_of: np.ndarray, names: Sequence[str]) -> list[PoolFault]:
    """Libraries that are to be summed, but are copies or differ more than samples of one population."""
    faults = []
    for library, main in enumerate(pool_of.tolist()):
        if library == main or between.varying[main, library] < LEAST_SNPS:
            continue
        pair, both = (main, library), f"{names[main]} and {names[library]}"
        sampling = (1 / between.samples.chromosomes[[main, library]]).sum()
        if between.observed[pair] < COPY_NOISE * between.noise[pair]:
            faults.append(PoolFault(pair, f"These hold copies of the same reads: {both}."))
        elif between.distance[pair] > sampling + LIBRARY_DISTANCE + STANDARD_ERRORS * between.error(*pair):
            faults.append(PoolFault(pair, f"{both} differ too much to be libraries of one pool."))
    return faults[:MOST_FAULTS]


def describe_pools(
    data: Experiment, labels: Sequence[str], noise: Mapping[str, float]
) -> list[dict[str, Any]]:
    """Each pool, for result.json. `noise` is what a model found beyond sampling, by the pool's name."""
    between, samples = PoolDistances(data), data.samples
    first = np.flatnonzero((samples.time == 0) & between.depth.any(0))
    pools = []
    for pool, name in enumerate(samples.names):
        depth, others = between.depth[:, pool], first[first != pool]
        read = depth[depth > 0]
        from_start = between.fst[pool, others].mean() if len(read) and len(others) else np.nan
        pools.append(
            {
                "name": name,
                "source": labels[pool] if labels else None,
                "median_depth": float(np.median(depth)),
                "share_without_reads": float((depth == 0).mean()),
                "fst_from_start": float(from_start),
                "sampling_noise": float(1 / samples.chromosomes[pool] + np.mean(1 / read))
                if len(read)
                else None,
                "extra_noise": noise.get(name),
            }
        )
    return pools
