"""Simulated experiments: founders, selection, Pool-Seq noise, and the truth to score against.

Breeding follows the quantitative-trait mode of MimicrEE2 (Vlachos and Kofler 2018). Selection needs only the
trait's loci, so a replicate's pedigree is drawn first, with its crossovers. The founders' packed haplotypes
are then handed down it, a stretch of the chromosome at a time.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import numba
import numpy as np

from .compute import thread_map, track
from .er_data import BY_SNP, Experiment, Samples, blocks
from .er_spec import Simulate
from .errors import PopgenError
from .storage import new_hdf5, open_hdf5, prepared

#: Bases between the SNPs of a block: the density of the DGRP's SNPs on arm 2L.
BLOCK_SPACING = 25
#: msprime simulates stretches of at most this many SNPs, independently of each other.
COALESCENT_SNPS = 500
#: Far-apart SNPs are unlinked in any case, so msprime's 4 Ne r is capped at this much for each SNP.
MAX_RHO_PER_SNP = 4.0
FORMAT = "popgen-simulated-experiment/1"
#: The paper scores 9,000 SNPs that lie 500 SNPs or more from every target: 12,600 bases at its density.
OTHERS, TARGET_MARGIN = 9000, 12_600


@dataclass(frozen=True)
class Founders:
    pos: np.ndarray
    packed: np.ndarray
    """(SNP, byte): a bit for each haplotype. Haplotypes 2k and 2k + 1 are individual k."""
    haplotypes: int

    def alleles(self, rows: slice | np.ndarray) -> np.ndarray:
        """(SNP, haplotype) of 0 and 1."""
        return np.unpackbits(self.packed[rows], axis=1, count=self.haplotypes)

    def frequency(self) -> np.ndarray:
        return np.bitwise_count(self.packed).sum(1) / self.haplotypes

    def r_squared(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Hill and Robertson's r^2 for pairs of SNPs."""
        result = np.empty(len(first))
        frequency = self.frequency()
        for part in blocks(len(first)):
            p, q = frequency[first[part]], frequency[second[part]]
            both = np.bitwise_count(self.packed[first[part]] & self.packed[second[part]]).sum(1)
            d = both / self.haplotypes - p * q
            result[part] = d**2 / np.maximum(p * (1 - p) * q * (1 - q), 1e-12)
        return result


def make_founders(spec: Simulate, rng: np.random.Generator) -> Founders:
    """The founders that a spec asks for. A fair coin decides which allele of a SNP is called 1."""
    haplotypes = 2 * spec.individuals
    count = spec.blocks or 1
    stretches = []
    for block, snps in enumerate(np.diff(np.arange(count + 1) * spec.snps // count)):
        spacing = BLOCK_SPACING if spec.blocks else spec.length / snps
        start = (block + 0.5) * spec.length / count - snps * spacing / 2
        for part in blocks(snps, COALESCENT_SNPS):
            ends = [max(int(start + edge * spacing), 0) for edge in (part.start, part.stop)]
            stretches.append((*ends, part.stop - part.start, rng.spawn(1)[0]))

    def make(stretch: tuple) -> tuple[np.ndarray, np.ndarray]:
        start, stop, snps, rng = stretch
        if spec.founders == "msprime":
            offsets, alleles = _coalescent(spec, stop - start, snps, rng)
        else:
            offsets = np.sort(rng.choice(stop - start, snps, replace=False))
            alleles = np.arange(haplotypes) < np.floor(haplotypes * rng.uniform(0.05, 0.95, (snps, 1)))
        alleles ^= rng.random((snps, 1)) < 0.5
        flipped = rng.choice(alleles.size, int(spec.ld_noise * alleles.size), replace=False, shuffle=False)
        alleles.reshape(-1)[flipped] ^= True
        return start + offsets + 1, np.packbits(alleles, axis=1)

    pos, packed = zip(*thread_map(make, stretches), strict=True)
    return Founders(np.concatenate(pos), np.concatenate(packed), haplotypes)


def _coalescent(
    spec: Simulate, length: int, snps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and alleles of `snps` SNPs with frequencies between 0.05 and 0.95."""
    import msprime

    # Time runs in units of 4 Ne generations.
    trees = msprime.sim_ancestry(
        spec.individuals,
        population_size=0.25,
        sequence_length=1,
        discrete_genome=False,
        recombination_rate=min(spec.founder_rho * length, MAX_RHO_PER_SNP * snps),
        random_seed=int(rng.integers(1, 2**32)),
    )
    theta = snps / 2
    while True:
        mutated = msprime.sim_mutations(
            trees, theta, model="binary", discrete_genome=False, random_seed=int(rng.integers(1, 2**32))
        )
        alleles = mutated.genotype_matrix() > 0
        common = np.flatnonzero(np.abs(alleles.mean(1) - 0.5) <= 0.45)
        offsets, first = np.unique((mutated.sites_position[common] * length).astype(int), return_index=True)
        if len(offsets) >= snps:
            keep = np.sort(rng.choice(len(offsets), snps, replace=False))
            return offsets[keep], alleles[common[first[keep]]]
        theta *= 2


@dataclass(frozen=True)
class Breeding:
    """Hermaphrodites that do not self, under truncation selection on an additive trait."""

    map_pos: np.ndarray
    map_morgans: np.ndarray
    """The genetic map: cumulative Morgans at the positions `map_pos`."""
    target_pos: np.ndarray
    """Sorted."""
    effects: np.ndarray
    """Two, one and no copies of allele 1 add +a, 0 and -a to the trait."""
    surviving: float
    environment_sd: float


@dataclass(frozen=True)
class Pedigree:
    source: np.ndarray
    """(generation, haplotype): the haplotype of the generation before on which each gamete starts."""
    crossover_pos: np.ndarray
    crossover_gamete: np.ndarray
    """Flat indexes into `source`, sorted by gamete and then position. Later bases change strand."""
    carried: np.ndarray
    """(haplotype, target): the last generation's alleles."""

    def then(self, later: "Pedigree") -> "Pedigree":
        """This pedigree continued by one that was bred from its last generation."""
        return Pedigree(
            np.concatenate([self.source, later.source]),
            np.concatenate([self.crossover_pos, later.crossover_pos]),
            np.concatenate([self.crossover_gamete, later.crossover_gamete + self.source.size]),
            later.carried,
        )


def breed(rules: Breeding, carried: np.ndarray, generations: int, rng: np.random.Generator) -> Pedigree:
    """A pedigree from a population whose alleles at the targets are `carried`, (haplotype, target)."""
    haplotypes = len(carried)
    source = np.empty((generations, haplotypes), np.int32)
    morgans = rules.map_morgans[-1]
    positions, gametes = [np.empty(0)], [np.empty(0, int)]
    individuals = haplotypes // 2
    parents = int(rules.surviving * individuals + 1e-9)
    for generation in range(generations):
        trait = (carried[0::2] + carried[1::2]) @ rules.effects
        # The floor breaks ties at random.
        trait += rng.normal(0, max(rules.environment_sd, 1e-9), individuals)
        survivors = np.argsort(-trait)[:parents]
        mother = rng.integers(0, parents, individuals)
        father = (mother + rng.integers(1, parents, individuals)) % parents
        source[generation] = 2 * survivors[np.stack([mother, father], 1).ravel()]
        source[generation] += rng.integers(0, 2, haplotypes)
        gamete = np.sort(rng.integers(0, haplotypes, rng.poisson(morgans * haplotypes)))
        pos = np.interp(rng.uniform(0, morgans, len(gamete)), rules.map_morgans, rules.map_pos)
        pos = pos[np.lexsort((pos, gamete))]
        carried = _meiosis(carried, source[generation], gamete, pos, rules.target_pos)
        positions.append(pos)
        gametes.append(gamete + generation * haplotypes)
    return Pedigree(source, np.concatenate(positions), np.concatenate(gametes), carried)


@numba.njit(cache=True, nogil=True)
def _meiosis(
    parents: np.ndarray, source: np.ndarray, gamete: np.ndarray, crossover: np.ndarray, pos: np.ndarray
) -> np.ndarray:
    """The next generation's alleles, (haplotype, site), one site at a time."""
    children = np.empty_like(parents)
    event = 0
    for child in range(len(source)):
        strand = source[child]
        while event < len(gamete) and gamete[event] < child:
            event += 1
        for site in range(len(pos)):
            while event < len(gamete) and gamete[event] == child and crossover[event] < pos[site]:
                strand ^= 1
                event += 1
            children[child, site] = parents[strand, site]
    return children


def allele_counts(founders: Founders, pedigrees: list[Pedigree], generations: np.ndarray) -> np.ndarray:
    """Copies of allele 1 before selection, (SNP, pedigree, generation)."""
    counts = np.empty((len(founders.pos), len(pedigrees), len(generations)), np.uint16)

    def count(rows: slice) -> None:
        snps = rows.stop - rows.start
        alleles = np.zeros((founders.haplotypes, -(-snps // 32) * 32), np.uint8)
        alleles[:, :snps] = founders.alleles(rows).T
        words = np.packbits(alleles, axis=1, bitorder="little").view("<u4")
        for index, tree in enumerate(pedigrees):
            counts[rows, index] = _hand_down(
                words, founders.pos[rows], tree.source, tree.crossover_gamete, tree.crossover_pos, generations
            )[:, :snps].T

    thread_map(count, blocks(len(counts), 2048))
    return counts


@numba.njit(cache=True, nogil=True)
def _hand_down(
    words: np.ndarray,
    pos: np.ndarray,
    source: np.ndarray,
    gamete: np.ndarray,
    crossover: np.ndarray,
    generations: np.ndarray,
) -> np.ndarray:
    """Few gametes cross over within a stretch, so a haplotype is a number in a pool of packed rows."""
    haplotypes, width = words.shape
    inside = ((crossover >= pos[0]) & (crossover < pos[-1])).sum()
    pool = np.empty((haplotypes + inside, width), np.uint32)
    pool[:haplotypes] = words
    used, event, recorded = haplotypes, 0, 0
    row = np.arange(haplotypes)
    counts = np.zeros((len(generations), width * 32), np.uint32)
    for generation in range(generations[-1] + 1):
        if generation == generations[recorded]:
            _add_rows(pool, np.bincount(row), counts[recorded])
            recorded += 1
            if recorded == len(generations):
                break
        parents, row = row, row[source[generation]]
        while event < len(gamete) and gamete[event] < (generation + 1) * haplotypes:
            current = gamete[event]
            child = current - generation * haplotypes
            strand = source[generation, child]
            while event < len(gamete) and gamete[event] == current:
                strand ^= 1
                if crossover[event] < pos[0]:
                    row[child] = parents[strand]
                elif crossover[event] < pos[-1]:
                    site = np.searchsorted(pos, crossover[event], side="right")
                    word, before = site // 32, (1 << (site % 32)) - 1
                    left, right = row[child], parents[strand]
                    for index in range(width):
                        pool[used, index] = pool[left if index < word else right, index]
                    pool[used, word] = (pool[left, word] & before) | (pool[right, word] & ~before)
                    row[child] = used
                    used += 1
                event += 1
    return counts


@numba.njit(cache=True, nogil=True)
def _add_rows(pool: np.ndarray, copies: np.ndarray, counts: np.ndarray) -> None:
    """Add each row's bits to `counts`, `copies` times. Two 16-bit sums share a word."""
    width = pool.shape[1]
    sums = np.zeros((16, width), np.uint32)
    for row in np.flatnonzero(copies):
        times, words = np.uint32(copies[row]), pool[row]
        for bit in range(16):
            total, shift = sums[bit], np.uint32(bit)
            for word in range(width):
                total[word] += np.uint32(np.uint32(words[word] >> shift) & np.uint32(0x10001)) * times
    for word in range(width):
        for bit in range(16):
            counts[32 * word + bit] = sums[bit, word] & 0xFFFF
            counts[32 * word + bit + 16] = sums[bit, word] >> 16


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
    of_truth = [field.name for field in fields(Truth) if field.name != "founders"]

    def build(path: Path) -> None:
        data, truth = simulate_experiment(spec, seed, train_until)
        with new_hdf5(path, FORMAT) as file:
            file.update({name: getattr(data, name) for name in BY_SNP})
            file.update({name: getattr(truth, name) for name in of_truth}, founders=truth.founders.packed)

    settings = [FORMAT, spec.model_dump(exclude={"export"}), seed, train_until]
    with open_hdf5(prepared(cache, "experiment", settings, build), FORMAT) as file:
        data = Experiment(("2L",), samples=samples_of(spec), **{name: file[name][:] for name in BY_SNP})
        founders = Founders(data.pos, file["founders"][:], 2 * spec.individuals)
        return data, Truth(founders=founders, **{name: file[name][:] for name in of_truth})
