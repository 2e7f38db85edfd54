"""Simulated experiments: founders, selection, Pool-Seq noise, and the truth to score against."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from .compute import thread_map, track
from .er_breeding import Breeding, allele_counts, breed
from .er_data import Experiment, Samples, blocks
from .er_founders import Founders, make_founders
from .er_spec import Simulate
from .errors import PopgenError
from .storage import new_hdf5, open_hdf5, prepared

FORMAT = "popgen-simulated-experiment/1"
#: The paper scores 9,000 SNPs that lie 500 SNPs or more from every target: 12,600 bases at its density.
OTHERS, TARGET_MARGIN = 9000, 12_600


@dataclass(frozen=True)
class Truth:
    """What only a simulation knows. Frequencies and effects are those of the tracked allele."""

    copies: np.ndarray
    """(SNP, replicate, generation), out of `founders.haplotypes`."""
    targets: np.ndarray
    effects: np.ndarray
    others: np.ndarray
    """The rows that are scored as "no targets"."""
    oracle: np.ndarray
    """Copies in continuations from `train_until`: (targets then others, run, later generation)."""
    founders: Founders

    def frequency(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.copies[rows] / self.founders.haplotypes


def pool_seq(
    copies: np.ndarray, haplotypes: int, pooled: int, depth: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Reads of an allele and of both, after sampling `pooled` of the `haplotypes` and then reads."""
    in_pool = rng.hypergeometric(copies, haplotypes - copies, pooled)
    reads = rng.poisson(depth, copies.shape)
    return rng.binomial(reads, in_pool / pooled), reads


def choose_targets(spec: Simulate, founders: Founders, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Rows and signed effects: one SNP with a frequency of 0.45 to 0.55 in each of equal regions."""
    candidates = np.flatnonzero(np.abs(founders.frequency() - 0.5) <= 0.05)
    region = (founders.pos[candidates] - 1) * spec.targets // spec.length
    if spec.targets and len(np.unique(region)) < spec.targets:
        raise PopgenError(
            f"simulate.targets: only {len(np.unique(region))} of the {spec.targets} regions hold a SNP "
            "with a frequency of 0.45 to 0.55; raise `snps` or `blocks`, or lower `targets`"
        )
    rows = np.array([rng.choice(candidates[region == index]) for index in range(spec.targets)], int)
    sizes = 2 * (1 + rng.permutation(spec.targets)) / max(spec.targets, 1)
    return rows, sizes * rng.choice([-1, 1], spec.targets)


def breeding_rules(spec: Simulate, founders: Founders, targets: np.ndarray, effects: np.ndarray) -> Breeding:
    edges = np.linspace(0, spec.length, len(spec.cm_per_mb) + 1)
    morgans = np.r_[0, np.cumsum(np.diff(edges) * spec.cm_per_mb) / 1e8]
    values = effects @ founders.alleles(targets)
    environment = (values[0::2] + values[1::2]).std() * np.sqrt(1 / spec.heritability - 1)
    return Breeding(edges, morgans, founders.pos[targets], effects, spec.surviving, environment)


def samples_of(spec: Simulate) -> Samples:
    return Samples(
        tuple(str(number + 1) for number in range(spec.replicates)),
        np.tile(np.arange(spec.replicates), len(spec.generations)),
        np.repeat(spec.generations, spec.replicates),
        np.full(spec.replicates * len(spec.generations), 2.0 * spec.pool_individuals),
    )


def simulate_experiment(spec: Simulate, seed: int, train_until: int) -> tuple[Experiment, Truth]:
    """An experiment and its truth. `train_until` is where the oracle's continuations begin."""
    founding, choosing, breeding, sampling, continuing = np.random.default_rng([seed, 0]).spawn(5)
    bar = track(None, "Simulating", total=4)
    founders = make_founders(spec, founding)
    targets, effects = choose_targets(spec, founders, choosing)
    distance = np.full(spec.snps, np.inf)
    for pos in founders.pos[targets]:
        distance = np.minimum(distance, np.abs(founders.pos - pos))
    others = np.sort(choosing.permutation(np.flatnonzero(distance >= TARGET_MARGIN))[:OTHERS])
    bar.update()

    rules = breeding_rules(spec, founders, targets, effects)
    generations = np.array(spec.generations)
    carried, remaining = np.ascontiguousarray(founders.alleles(targets).T), generations[-1] - train_until
    pasts, pedigrees = [], []
    for rng in breeding.spawn(spec.replicates):
        pasts.append(breed(rules, carried, train_until, rng))
        pedigrees.append(pasts[-1].then(breed(rules, pasts[-1].carried, remaining, rng)))
    copies = allele_counts(founders, pedigrees, generations)
    bar.update()

    samples, haplotypes = samples_of(spec), founders.haplotypes
    counts, depth = (np.empty((spec.snps, len(samples.generation)), np.uint16) for _ in range(2))
    swapped = np.empty(spec.snps, bool)

    def sequence(job: tuple[slice, np.random.Generator]) -> None:
        rows, rng = job
        true = copies[rows].transpose(0, 2, 1).reshape(rows.stop - rows.start, -1).astype(np.int64)
        reads, total = pool_seq(true, haplotypes, 2 * spec.pool_individuals, spec.depth, rng)
        swap = swapped[rows] = (2 * reads - total)[:, samples.time == 0].sum(1) < 0
        counts[rows], depth[rows] = np.where(swap[:, None], total - reads, reads), total
        copies[rows][swap] = haplotypes - copies[rows][swap]

    parts = list(blocks(spec.snps, 2048))
    thread_map(sequence, zip(parts, sampling.spawn(len(parts)), strict=True))
    bar.update()

    scored, later = np.r_[targets, others], generations[generations > train_until]
    oracle = np.empty((len(scored), 0, len(later)), np.uint16)
    if spec.oracle_runs and len(later) and len(scored):
        rows = np.sort(scored)
        subset = Founders(founders.pos[rows], founders.packed[rows], haplotypes)
        runs = [
            past.then(breed(rules, past.carried, remaining, continuing))
            for past in pasts
            for _ in range(spec.oracle_runs)
        ]
        oracle = allele_counts(subset, runs, later)[np.searchsorted(rows, scored)]
        oracle[swapped[scored]] = haplotypes - oracle[swapped[scored]]
    bar.close()

    alleles = np.stack([swapped, ~swapped], 1).astype(np.uint8)
    data = Experiment(("2L",), np.zeros(spec.snps, np.int32), founders.pos, alleles, counts, depth, samples)
    return data, Truth(
        copies, targets, np.where(swapped[targets], -effects, effects), others, oracle, founders
    )


def load_simulated(spec: Simulate, seed: int, train_until: int, cache: Path) -> tuple[Experiment, Truth]:
    """`simulate_experiment`, kept in the cache so that every method meets the same data at no new cost."""
    of_data = ("contig", "pos", "alleles", "counts", "depth")
    of_truth = [field.name for field in fields(Truth) if field.name != "founders"]

    def build(path: Path) -> None:
        data, truth = simulate_experiment(spec, seed, train_until)
        with new_hdf5(path, FORMAT) as file:
            file.update({name: getattr(data, name) for name in of_data})
            file.update({name: getattr(truth, name) for name in of_truth}, founders=truth.founders.packed)

    settings = [FORMAT, spec.model_dump(exclude={"export"}), seed, train_until]
    with open_hdf5(prepared(cache, "experiment", settings, build), FORMAT) as file:
        data = Experiment(("2L",), samples=samples_of(spec), **{name: file[name][:] for name in of_data})
        founders = Founders(data.pos, file["founders"][:], 2 * spec.individuals)
        return data, Truth(founders=founders, **{name: file[name][:] for name in of_truth})
