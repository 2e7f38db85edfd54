"""Asexual experiments: diploid clones of a cross, a few of which take over."""

import numpy as np

from popgen.er_data import FOUNDERS, Experiment, Samples

CLONES, CELLS, DEPTH, CONTIGS, CROSSOVERS = 2000, 100_000, 100, 4, 3


def clonal(seed, times=(0, 4, 8, 16, 32, 48), replicates=4, lines=4, snps=2000, mutation_sd=0.08):
    """An experiment, and the share of the tracked allele in each founding clone, (clone, SNP).

    A clone's log fitness is the sum of five loci, which replicates share, and of a mutation of its own.
    """
    rng = np.random.default_rng(seed)
    founders = rng.random((lines, snps)) < 0.5
    founders[0] ^= founders.all(0) | ~founders.any(0)
    segment = np.cumsum(rng.random((2 * CLONES, snps)) < CONTIGS * CROSSOVERS / snps, 1)
    line = np.take_along_axis(rng.integers(0, lines, (2 * CLONES, segment.max() + 1)), segment, 1)
    dosage = founders[line, np.arange(snps)].reshape(2, CLONES, snps).mean(0)
    shared = dosage[:, rng.choice(snps, 5)] @ rng.normal(0, 0.05, 5)
    true = np.empty((snps, replicates, len(times)))
    for replicate in range(replicates):
        fitness = np.exp(shared + rng.laplace(0, mutation_sd / 2**0.5, CLONES))
        share = np.full(CLONES, 1 / CLONES)
        for generation in range(times[-1] + 1):
            if generation in times:
                true[:, replicate, times.index(generation)] = share @ dosage
            share = rng.multinomial(CELLS, share * fitness / (share @ fitness)) / CELLS
    flat = np.column_stack([true[:, 0, 0], true[..., 1:].swapaxes(1, 2).reshape(snps, -1)]).clip(0, 1)
    depth = rng.poisson(DEPTH, flat.shape).astype("u2")
    samples = Samples(
        tuple(map(str, range(replicates))),
        np.r_[FOUNDERS, np.tile(np.arange(replicates), len(times) - 1)],
        np.r_[0, np.repeat(times[1:], replicates)],
        np.full(flat.shape[1], 2.0 * CELLS),
    )
    contig, names = (np.arange(snps) * CONTIGS // snps).astype(np.int32), tuple("abcd")
    alleles, counts = np.tile(np.uint8([0, 1]), (snps, 1)), rng.binomial(depth, flat).astype("u2")
    return Experiment(names, contig, 1000 * np.arange(1, snps + 1), alleles, counts, depth, samples), dosage
