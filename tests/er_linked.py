"""Linked experiments with known targets: four chromosomes of 20 Mb and 50 cM, from coalescent founders."""

from collections import Counter
from functools import cache

import numpy as np

from popgen.er_data import FOUNDERS, Experiment, Samples
from popgen.er_selection import selection_tests
from popgen.er_simulate import Founders, Pedigree, _meiosis, allele_counts, make_founders, pool_seq
from popgen.er_spec import ForecastSpec, Simulate
from popgen.er_state_space import StateSpaceForecaster
from popgen.er_treatments import by_treatment

CONTIGS, LENGTH, MORGANS, INDIVIDUALS = 4, 20_000_000, 0.5, 300
GENERATIONS = np.array([0, 20, 40, 60])


@cache
def outbred(snps):
    spec = Simulate(
        snps=snps, length=CONTIGS * LENGTH, founders="msprime", founder_rho=2e-5, individuals=INDIVIDUALS
    )
    return make_founders(spec, np.random.default_rng(0))


def founders_of(snps, lines, rng):
    founders = outbred(snps)
    if not lines:
        return founders
    chosen = rng.choice(founders.haplotypes, lines, replace=False)
    alleles = founders.alleles(slice(None))[:, chosen[rng.integers(0, lines, founders.haplotypes)]]
    varies = alleles.any(1) & ~alleles.all(1)
    return Founders(founders.pos[varies], np.packbits(alleles[varies], axis=1), founders.haplotypes)


def pedigree(founders, targets, s, clonal, rng):
    carried, count = np.ascontiguousarray(founders.alleles(targets).T), founders.haplotypes
    sources, positions, gametes = [], [], []
    for generation in range(GENERATIONS[-1]):
        fitness = (1 + (carried[0::2] + carried[1::2]) * s / 2).prod(1)
        source = 2 * rng.choice(count // 2, count, p=fitness / fitness.sum()) + rng.integers(0, 2, count)
        if clonal:
            source = np.repeat(source[::2] // 2 * 2, 2) + np.arange(count) % 2
        within = rng.poisson(CONTIGS * MORGANS * count * (not clonal))
        between, boundary = np.nonzero(rng.random((count, CONTIGS - 1)) < 0.5 * (not clonal))
        gamete = np.r_[rng.integers(0, count, within), between]
        pos = np.r_[rng.uniform(0, CONTIGS * LENGTH, within), (boundary + 1) * LENGTH + 0.5]
        order = np.lexsort((pos, gamete))
        source = source.astype(np.int32)
        carried = _meiosis(carried, source, gamete[order], pos[order], founders.pos[targets])
        (
            sources.append(source),
            positions.append(pos[order]),
            gametes.append(gamete[order] + generation * count),
        )
    return Pedigree(np.array(sources), np.concatenate(positions), np.concatenate(gametes), carried)


def linked(seed, targets, lines=0, snps=8000, replicates=5, acts=None, treatment_of=(), clonal=False):
    """An experiment, the rows of its targets, which start between 0.1 and 0.6, and their s.

    `acts`, (replicate, target), multiplies s.
    """
    rng = np.random.default_rng(seed)
    founders = founders_of(snps, lines, rng)
    rows = np.sort(
        rng.choice(np.flatnonzero(abs(founders.frequency() - 0.35) < 0.25), targets, replace=False)
    )
    s = rng.choice([0.05, 0.1, 0.15], targets)
    by_replicate = s * (np.ones((replicates, 1)) if acts is None else acts)
    copies = allele_counts(
        founders, [pedigree(founders, rows, own, clonal, rng) for own in by_replicate], GENERATIONS
    )
    later = copies[..., 1:].transpose(0, 2, 1).reshape(len(copies), -1)
    true = np.column_stack([copies[:, 0, 0], later]).astype(np.int64)
    counts, depth = (v.astype(np.uint16) for v in pool_seq(true, founders.haplotypes, 200, 60, rng))
    samples = Samples(
        tuple(map(str, range(replicates))),
        np.r_[FOUNDERS, np.tile(np.arange(replicates), len(GENERATIONS) - 1)],
        np.r_[0, np.repeat(GENERATIONS[1:], replicates)],
        np.full(true.shape[1], 200.0),
        treatment_of,
    )
    contig, pos = np.divmod(founders.pos - 1, LENGTH)
    names, alleles = tuple(f"c{n + 1}" for n in range(CONTIGS)), np.tile(np.uint8([0, 1]), (len(pos), 1))
    return Experiment(names, contig.astype(np.int32), pos + 1, alleles, counts, depth, samples), rows, s


def scanned(data):
    """The tests of selection that a run would make."""
    spec = ForecastSpec(simulate=Simulate(), state_space={"neighbours": False})
    models = {
        name: StateSpaceForecaster(part, spec, np.array([80])) for name, part in by_treatment(data).items()
    }
    return selection_tests(models, 0.05)


def tally(data, intervals, rows, s):
    """Counts for (contig, start, end) in order of strength. A region is true if a target that no stronger
    one took lies within 1 Mb of it. Strong targets have s of 0.1 or more."""
    taken, holding = [], 0
    for contig, start, end in intervals:
        outside = np.maximum(np.maximum(start - data.pos[rows], data.pos[rows] - end), 0)
        free = [i for i in np.flatnonzero((data.contig[rows] == contig) & (outside <= 1e6)) if i not in taken]
        if free:
            taken.append(min(free, key=lambda i: (outside[i], -s[i])))
            holding += int(outside[taken[-1]] == 0)
    return Counter(
        regions=len(intervals),
        true=len(taken),
        holding=holding,
        targets=len(s),
        strong=int((s >= 0.1).sum()),
        found=int((s[taken] >= 0.1).sum()),
        bases=sum(int(end - start) for _, start, end in intervals),
    )


def intervals_of(data, test):
    return [(data.contig[region.peak], *region.bases(data)) for region in test.regions]
