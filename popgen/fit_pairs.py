"""The spacing of each individual's heterozygous sites: the likelihood of PSMC' (Li and Durbin 2011; Schiffels
and Durbin 2014), in continuous distance.

The hidden state is the epoch in which an individual's two haplotypes coalesce, and heterozygous sites are a
Poisson process at a rate that it sets. SMC' is reversible, so the generator can be made symmetric: in its
eigenbasis, a run of homozygosity of any length costs one product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from .compute import thread_map
from .sim_generator import Layout

#: Heterozygous sites that are used at most, from whole individuals; more would add little but time.
_MOST_SITES = 3_000_000
#: A chain is cut after this many sites, which bounds the memory, and its score is kept by cells of
#: _CELL_SITES.
_CHAIN_SITES, _CELL_SITES = 20_000, 200
#: No epoch's hazard of coalescence counts as more than this, so that none is ever impossible.
_MOST_HAZARD = 8.0
_STEP = 1e-5


class PairModel(NamedTuple):
    #: (epochs,) generations ago at which each starts, and diploid sizes.
    starts: np.ndarray
    sizes: np.ndarray
    #: Per base.
    mut: float
    reco: float
    false_calls: float

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The symmetric generator less emissions, the rates of emission, and the root of the stationary
        law."""
        span = np.diff(self.starts)
        hazard = np.minimum(span / (2 * self.sizes[:-1]), _MOST_HAZARD)
        scale, survival = span / hazard, np.exp(-np.append(0, np.cumsum(hazard)))
        stationary = survival * np.append(-np.expm1(-hazard), 1)
        mean_time = self.starts + np.append(scale - span / np.expm1(hazard), 2 * self.sizes[-1])
        # `loose` is the mean time back to where a cut branch has joined neither of the two. The flux between
        # epochs i < j is 2 r stationary[j] times the integral of `loose` and the rate of coalescence over
        # epoch i.
        loose, weight = 0.0, np.zeros(len(self.starts))
        for i in range(len(span)):
            gain = (loose - scale[i] / 2) * np.expm1(-2 * hazard[i])
            loose, weight[i] = loose + gain, (span[i] - gain) / 2
        flux = np.triu(2 * self.reco * np.outer(weight, stationary), 1)
        flux += flux.T
        root, emission = np.sqrt(stationary), 2 * self.mut * mean_time + self.false_calls
        return flux / np.outer(root, root) - np.diag(flux.sum(axis=1) / stationary + emission), emission, root


@njit(cache=True, nogil=True, fastmath=True)
def _chain(
    runs: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    site: np.ndarray,
    ends: np.ndarray,
    slopes: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The log likelihood of `runs` between sites, and (cells, parameters) scores, all in the eigenbasis.

    A run multiplies by exp(values * run), and a site by `site`. `slopes` is (parameters, 2 states + 1,
    states): the derivatives of the generator, of `site` and of the vector at the `ends`.
    """
    count, states, total = len(runs), len(values), 0.0
    before, decay = np.empty((count, states)), np.empty((count, states))
    top, carried, vector = values.max(), np.empty(states), ends.copy()
    for n in range(count):
        for i in range(states):
            decay[n, i] = np.exp(max((values[i] - top) * runs[n], -50.0))
            before[n, i], carried[i], vector[i] = vector[i], vector[i] * decay[n, i], 0.0
        for i in range(states):
            for j in range(states):
                vector[j] += carried[i] * site[i, j]
        norm = abs(np.sum(vector * ends)) if n + 1 < count else abs(np.sum(carried * ends))
        vector /= norm
        total += np.log(norm) + top * runs[n]

    apart = values[:, None] - values
    apart = np.where(np.abs(apart) > 1e-13, 1 / np.where(apart == 0, 1, apart), 0)
    sums, scores = np.zeros((2 * states + 1, states)), np.zeros((len(cells) - 1, len(slopes)))
    left, right = np.empty((2, np.diff(cells).max(), states)), np.empty((2, np.diff(cells).max(), states))
    vector[:] = ends
    for cell in range(len(cells) - 2, -1, -1):
        size, own = cells[cell + 1] - cells[cell], np.zeros(states)
        sums[:] = 0
        for row in range(size - 1, -1, -1):
            n, chance = cells[cell] + row, 0.0
            for i in range(states):
                left[0, row, i] = before[n, i] * decay[n, i]
                chance += left[0, row, i] * vector[i]
            for i in range(states):
                right[0, row, i] = vector[i] / chance
                # Beyond the site that ends this run; the last run ends in none.
                right[1, row, i] = carried[i] / chance if n + 1 < count else 0.0
                own[i] += runs[n] * left[0, row, i] * right[0, row, i]
                carried[i], vector[i] = right[0, row, i] * decay[n, i], 0.0
                left[1, row, i] = carried[i]
            if n + 1 == count:
                sums[-1] += left[0, row] / np.sum(left[0, row] * ends)
            if n == 0:
                sums[-1] += carried
            for i in range(states):
                for j in range(states):
                    vector[j] += carried[i] * site[i, j]
        weighed = left[0, :size].T
        sums[:states] = (
            weighed @ right[0, :size] - before[cells[cell] : cells[cell + 1]].T @ left[1, :size]
        ) * apart
        sums[:states] += np.diag(own)
        sums[states:-1] = weighed @ right[1, :size]
        scores[cell] = slopes.reshape(len(slopes), -1) @ sums.ravel()
    return total, scores


@dataclass(frozen=True)
class HomozygousRuns:
    """Runs of homozygosity, in callable bases. Each chain is the runs of one individual along one segment."""

    chains: list[np.ndarray]
    #: For each chain, the edges of its cells among its runs.
    cells: list[np.ndarray]
    #: Each cell's block, and its share of the bases.
    block: np.ndarray
    share: np.ndarray
    individuals: int

    @classmethod
    def of(cls, layout: Layout, pairs: range) -> Self:
        """Of these pairs of neighbouring haplotypes. Where calls were lost, distances shrink in
        proportion."""
        genome, chains, cells, blocks, sites, used = layout.genome, [], [], [], 0, 0
        bounds = layout.visible.before(genome.segments)
        for pair in pairs:
            word, bit = pair // 32, np.uint64(2 * pair % 64)
            x, seen = (
                genome.alleles[:, word] >> bit,
                1 - (sum(genome.dropout[pair][1]) if genome.dropout else 0),
            )
            differs = (x ^ x >> np.uint64(1)) & np.uint64(1) != 0
            if genome.missing is not None:
                lost = genome.missing[:, word] >> bit & np.uint64(3) != 0
                differs, seen = differs & ~lost, seen * (1 - lost.mean())
            position = genome.position[differs]
            if seen < 0.5:
                continue
            along, block = layout.visible.before(position), layout.block_of(position)
            for (first, stop), (start, end), (origin, _) in zip(
                np.searchsorted(position, genome.segments), bounds, genome.segments, strict=True
            ):
                runs = np.diff(along[first:stop], prepend=start, append=end) * seen
                home = np.append(
                    block[first:stop], block[stop - 1] if stop > first else layout.block_of(origin)
                )
                for at in range(0, len(runs), _CHAIN_SITES):
                    own = home[at : at + _CHAIN_SITES]
                    edges = np.union1d(
                        np.flatnonzero(np.diff(own)) + 1, [*range(0, len(own), _CELL_SITES), len(own)]
                    )
                    chains.append(runs[at : at + _CHAIN_SITES])
                    cells.append(edges)
                    blocks.append(own[edges[:-1]])
            sites, used = sites + len(position), used + 1
            if sites > _MOST_SITES:
                break
        bases = np.concatenate(
            [
                np.zeros(0),
                *(np.add.reduceat(runs, edges[:-1]) for runs, edges in zip(chains, cells, strict=True)),
            ]
        )
        return cls(
            chains,
            cells,
            np.concatenate([np.zeros(0, int), *blocks]),
            bases / bases.sum(),
            used,
        )

    def scores(
        self, model_at: Callable[[np.ndarray], PairModel], point: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The log likelihood, and its (cells, parameters) scores."""
        generator, emission, root = parts = model_at(point).matrices()
        values, basis = np.linalg.eigh(generator)
        slopes = []
        for step in np.eye(len(point)) * _STEP:
            moved = [
                (new - old) / _STEP for new, old in zip(model_at(point + step).matrices(), parts, strict=True)
            ]
            slopes.append(
                np.vstack([basis.T @ moved[0] @ basis, basis.T * moved[1] @ basis, moved[2] @ basis])
            )
        fixed = values, basis.T * emission @ basis, root @ basis, np.array(slopes)
        totals, scores = zip(
            *thread_map(lambda job: _chain(*job, *fixed), zip(self.chains, self.cells, strict=True)),
            strict=True,
        )
        return sum(totals), np.vstack(scores)
