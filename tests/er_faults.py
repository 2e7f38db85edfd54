"""Linked experiments from coalescent founders, and the mistakes that can be made with their pools."""

from dataclasses import replace
from functools import cache

import msprime
import numpy as np

from popgen.er_data import FOUNDERS, Experiment, Samples
from popgen.er_quality import PoolDistances, find_faults

KINDS = {
    "outbred": {},
    "strong selection": {"s": 0.4},
    "few lines": {"lines": True},
    "clonal": {"clonal": True, "s": 0.3},
    "clonal, few lines": {"clonal": True, "lines": True, "s": 0.3},
    "treatments": {"opposed": True, "s": 0.2},
    "one replicate": {"replicates": 1},
    "few SNPs": {"snps": 100},
    "a noisy pool": {"noisy": True},
}
FAULTS = ("copied", "flipped", "swapped", "foreign", "other founders")
CHROMOSOMES, HAPLOTYPES = 4, 300


@cache
def populations(seed):
    """Haplotypes (SNP, haplotype) of two populations with an Fst near 0.1."""
    history = msprime.Demography.island_model([1000, 1000], 1e-3)
    parts = []
    for chromosome in range(CHROMOSOMES):
        settings = {"random_seed": 1 + seed * CHROMOSOMES + chromosome}
        sizes = {0: HAPLOTYPES // 2, 1: HAPLOTYPES // 2}
        trees = msprime.sim_ancestry(
            sizes, demography=history, sequence_length=1e4, recombination_rate=2e-6, **settings
        )
        matrix = msprime.sim_mutations(trees, 8e-6, model="binary", **settings).genotype_matrix()
        parts.append(matrix[abs(matrix.mean(1) - 0.5) < 0.45][:600])
    return np.split(np.vstack(parts).astype(np.float32), 2, axis=1)


def evolve(rng, founders, effects, times, clonal):
    """True frequencies (SNP, time). Individuals are mosaics of founders, in segments that do not break."""
    segments = len(effects)
    now = np.repeat(np.arange(HAPLOTYPES)[:, None], segments, 1)
    pieces, found = np.array_split(founders, segments), []
    for generation in range(times[-1] + 1):
        if generation in times:
            shares = [np.bincount(column, minlength=HAPLOTYPES) / len(now) for column in now.T]
            found.append(np.concatenate([piece @ share for piece, share in zip(pieces, shares, strict=True)]))
        fitness = np.exp(effects[np.arange(segments), now].sum(1))
        parents = rng.choice(len(now), (2, 500), p=fitness / fitness.sum())
        crossovers = np.where(np.arange(segments) % (segments // CHROMOSOMES), 0.05, 0.5) * (not clonal)
        other = (rng.random((500, segments)) < crossovers).cumsum(1) % 2
        now = np.where(other, now[parents[1]], now[parents[0]])
    return np.clip(np.stack(found, 1), 0, 1)


def experiment(
    seed, lines=False, clonal=False, s=0.05, opposed=False, replicates=None, snps=None, noisy=False
):
    """A clean experiment, and the reads of one more replicate from the other population."""
    rng = np.random.default_rng(seed)
    home, abroad = populations(seed // 1000)
    if lines:
        chosen = rng.integers(0, rng.integers(4, 11), HAPLOTYPES) + rng.integers(200)
        home, abroad = home[:, chosen], abroad[:, chosen]
    replicates, times = replicates or rng.integers(3, 7), list(range(0, 10 * rng.integers(4, 7), 10))
    effects = np.zeros((40, HAPLOTYPES))
    for segment in rng.choice(40, 5, replace=False):
        effects[segment] = rng.choice([-s, s]) / 2 * np.array_split(home, 40)[segment][0]
    signs = [-1 if opposed and r % 2 else 1 for r in range(replicates)]
    paths = [evolve(rng, home, sign * effects, times, clonal) for sign in signs]
    true = np.stack([*paths, evolve(rng, abroad, 0 * effects, times, clonal)], 2)[:snps]
    pool = np.full(true.shape[1:], 200)
    if noisy:
        pool[rng.integers(len(times)), rng.integers(replicates)] = 20
    depth = rng.poisson(rng.uniform(30, 100, pool.shape), true.shape)
    counts = rng.binomial(depth, rng.binomial(pool, true) / pool)
    replicate, generation = np.tile(np.arange(replicates), len(times)), np.repeat(times, replicates)
    keep = np.ones(len(replicate), bool)
    if rng.random() < 0.5:
        replicate[0], keep[1:replicates] = FOUNDERS, False
    samples = Samples(
        tuple(map(str, range(1, replicates + 1))), replicate, generation, np.full(len(keep), 200.0)
    )
    reads = [values[..., :-1].reshape(len(true), -1).astype("u2") for values in (counts, depth)]
    alleles = np.tile(np.array([2, 1], np.uint8), (len(true), 1))
    data = Experiment(
        ("chr",),
        np.zeros(len(true), np.int32),
        10_000 * np.arange(1, len(true) + 1),
        alleles,
        *reads,
        samples,
    )
    return data.of_samples(keep), (counts[..., -1], depth[..., -1])


def plant(fault, data, foreign, seed):
    """The experiment with this fault in pools taken at random, and those pools."""
    rng, samples = np.random.default_rng(seed), data.samples
    counts, depth = data.counts.copy(), data.depth.copy()
    a = rng.choice(np.flatnonzero(samples.time > 0))
    b = rng.choice(np.delete(np.arange(len(samples.time)), a))
    pools = [a, b] if fault in ("copied", "swapped") else [b]
    if fault == "other founders":
        pools = np.flatnonzero(samples.replicate == samples.replicate[a])
    for values, outside in zip((counts, depth), foreign, strict=True):
        if fault in ("copied", "swapped"):
            values[:, pools] = values[:, [b, a if fault == "swapped" else b]]
        elif fault != "flipped":
            values[:, pools] = outside[:, samples.time[pools]]
    if fault == "flipped":
        counts[:, b] = depth[:, b] - counts[:, b]
    return replace(data, counts=counts, depth=depth), set(pools)


def faults_of(data):
    return find_faults(PoolDistances(data), [f"<{i}>" for i in range(data.depth.shape[1])])


def rates(kind, seeds):
    """The share of clean experiments that stop, and of each fault whose pools the first message names."""
    found = {name: [] for name in ("clean", *FAULTS)}
    for seed in seeds:
        data, foreign = experiment(seed, **KINDS[kind])
        found["clean"].append(bool(faults_of(data)))
        for fault in FAULTS:
            faulty, pools = plant(fault, data, foreign, seed)
            first = faults_of(faulty)[:1]
            found[fault].append(
                any(set(f.pools) == pools or all(f"<{p}>" in f.message for p in pools) for f in first)
            )
    return {name: float(np.mean(values)) for name, values in found.items()}
