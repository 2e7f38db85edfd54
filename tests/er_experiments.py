"""Small Pool-Seq experiments of unlinked SNPs, in memory and as files."""

import numpy as np
from er_twins import simulate_wright_fisher

from popgen.er_data import Experiment, Samples
from popgen.er_sync import write_sync


def unlinked(
    seed, snps=400, replicates=3, times=(0, 10, 20, 30), ne=300, s=0.0, depth=60, pool=100, start=None
):
    """An experiment and its true frequencies, (SNP, replicate, time)."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(0.1, 0.9, snps) if start is None else start
    now, true = np.repeat(start[:, None], replicates, 1), []
    for span in np.diff(times, prepend=0):
        now = simulate_wright_fisher(now, np.reshape(s, (-1, 1)), ne, span, rng)
        true.append(now)
    flat = np.hstack(true)
    reads = rng.poisson(depth, flat.shape)
    counts = rng.binomial(reads, rng.binomial(2 * pool, flat) / (2 * pool))
    samples = Samples(
        tuple(str(r + 1) for r in range(replicates)),
        np.tile(np.arange(replicates), len(times)),
        np.repeat(times, replicates),
        np.full(flat.shape[1], 2.0 * pool),
    )
    alleles = np.tile(np.array([2, 1], np.uint8), (snps, 1))
    contig, pos = np.zeros(snps, np.int32), 100 * np.arange(1, snps + 1)
    data = Experiment(("chr",), contig, pos, alleles, counts.astype("u2"), reads.astype("u2"), samples)
    return data, np.stack(true, 2)


def design_rows(samples):
    rows = zip(samples.replicate.tolist(), samples.generation.tolist(), strict=True)
    return [["column", "replicate", "generation"]] + [[4 + i, r + 1, g] for i, (r, g) in enumerate(rows)]


def write_rows(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def as_files(folder, data, name="reads.sync"):
    """Write an experiment, and return the `data` section of its spec."""
    folder.mkdir(exist_ok=True)
    write_sync(folder / name, data)
    design = write_rows(folder / "design.tsv", design_rows(data.samples))
    return {"sync": folder / name, "design": design, "pool_individuals": data.samples.chromosomes[0] / 2}
