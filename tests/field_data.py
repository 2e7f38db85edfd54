"""VCFs with the flaws of field data, from a known history.

Nothing here comes from popgen, and the error models are not those that popgen assumes. Each flaw has its own
stream of random numbers, so two data sets of one seed differ by their flaws alone.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from math import comb
from pathlib import Path

import msprime
import numpy as np

MUT = RECO = 1.25e-8
CONTIG = 1_000_000
LOCUS = 140
FLAWS = (
    "gene_conversion",
    "hotspots",
    "switch_errors",
    "depth_10",
    "depth_4",
    "false_heterozygotes",
    "paralogs",
    "relatives",
    "inbreeding",
    "loci",
)
# The pairs of samples that `relatives` makes, as columns of the file.
RELATIVES = {"duplicate": (0, 5), "parent_child": (1, 3), "sibs": (2, 4)}

BASE_ERROR = 0.003
ALT_SHARE = 0.48  # of a heterozygote's reads: those with REF map a little better
MIN_QUAL = 20
CALLER_THETA = 1.1e-3  # bcftools' default prior
SITE_SHAPE, SAMPLE_SHAPE = 12, 15  # of gamma factors on depth: one that samples share, one of each sample
MAX_READS = 255


@dataclass(frozen=True)
class History:
    epochs: tuple  # (generations ago, size from then backwards), from the present
    truth: dict  # by the names of the model's parameters
    model: str  # the text of a popgen model file


THREE_EPOCHS = History(
    epochs=((0, 26_000), (1_100, 5_200), (4_300, 21_000)),
    truth={"N_old": 21_000, "N_mid": 5_200, "N_now": 26_000, "T_old": 4_300, "T_now": 1_100},
    model="""\
parameters:
  N_old: {range: [2000, 200000], default: 21000, scale: log}
  N_mid: {range: [500, 100000], default: 5200, scale: log}
  N_now: {range: [1000, 500000], default: 26000, scale: log}
  T_old: {range: [2000, 30000], default: 4300, scale: log}
  T_now: {range: [100, 2000], default: 1100, scale: log}
graph:
  demes:
    - name: pop
      epochs:
        - {start_size: N_old, end_time: T_old}
        - {start_size: N_mid, end_time: T_now}
        - {start_size: N_now}
""",
)
CONSTANT = History(
    epochs=((0, 10_000),),
    truth={"N": 10_000},
    model="""\
parameters:
  N: {range: [1000, 100000], default: 10000, scale: log}
graph:
  demes: [{name: pop, epochs: [{start_size: N}]}]
""",
)


@dataclass
class Genomes:
    """Contigs of one length, laid end to end."""

    contigs: int
    length: int
    positions: np.ndarray  # sorted, from 0
    alleles: np.ndarray  # sites x individuals x 2; True where not REF

    @property
    def bases(self):
        return self.contigs * self.length

    @property
    def individuals(self):
        return self.alleles.shape[1]

    @property
    def dosages(self):
        return self.alleles[..., 0].astype(np.int8) + self.alleles[..., 1]

    def rows(self, positions):
        """The rows of these positions, added as all REF where they are new."""
        new = np.setdiff1d(positions, self.positions)
        before = np.searchsorted(self.positions, new)
        self.positions = np.insert(self.positions, before, new)
        self.alleles = np.insert(self.alleles, before, False, axis=0)
        return np.searchsorted(self.positions, positions)


def sample_name(column):
    return f"s{column:02d}"


def make(folder, flaws, seed, *, bases=20e6, individuals=20, history=THREE_EPOCHS, cache=None):
    """Write `calls.vcf` in `folder`, and return the `data` section of a spec that fits it.

    `flaws.json` beside it says which samples and bases were touched. `cache` is a folder that keeps the
    flawless genomes. Loci do not recombine within themselves, so `hotspots` and `gene_conversion` leave them
    as they are.
    """
    flaws = set(flaws)
    if flaws - set(FLAWS):
        raise ValueError(f"Unknown flaws: {sorted(flaws - set(FLAWS))}")
    if {"depth_10", "depth_4"} <= flaws:
        raise ValueError("Choose one depth")
    if "relatives" in flaws and individuals < 2 * len(RELATIVES):
        raise ValueError("Relatives need six individuals")
    rng = {name: np.random.default_rng([seed, i]) for i, name in enumerate((*FLAWS, "letters"), start=1)}
    genomes = _flawless(flaws, seed, bases, individuals, history, cache)
    names = [sample_name(i) for i in range(individuals)]
    prefix = "locus" if "loci" in flaws else "chr"
    touched = {}

    if "inbreeding" in flaws:
        touched["inbreeding"] = dict(zip(names, _inbreed(genomes, rng["inbreeding"]), strict=True))
    if "relatives" in flaws:
        _relate(genomes, rng["relatives"])
        touched["relatives"] = {kind: [names[i] for i in pair] for kind, pair in RELATIVES.items()}
    if "false_heterozygotes" in flaws:
        _add_false_heterozygotes(genomes, rng["false_heterozygotes"])

    # At sites where the reads of two copies pile up, `dosages` counts over four haplotypes.
    dosages, copies = genomes.dosages, np.ones(len(genomes.positions), int)
    if "paralogs" in flaws:
        dosages, copies, pieces = _collapse(genomes, rng["paralogs"])
        touched["paralogs"] = [
            [f"{prefix}{start // genomes.length + 1}", start % genomes.length, (end - 1) % genomes.length + 1]
            for start, end in pieces
        ]
    alt_share = dosages / (2 * copies[:, None])
    positions, first = genomes.positions, genomes.alleles[..., 0]
    calls, reads = (alt_share > 0).astype(np.int8) + (alt_share == 1), None

    absent = _absent_loci(genomes, rng["loci"]) if "loci" in flaws else None
    for flaw in flaws & {"depth_10", "depth_4"}:
        means = 2 ** rng[flaw].uniform(0, 1.2, individuals)
        means *= int(flaw.removeprefix("depth_")) / means.mean()
        touched["depth"] = dict(zip(names, means.tolist(), strict=True))
        positions, reads = _sequence(genomes, alt_share, copies, means, rng[flaw])
        if absent is not None:
            reads[:, absent[positions // LOCUS]] = 0
        calls = _call(*reads)
        rows = genomes.rows(positions)
        first = genomes.alleles[rows, :, 0]
    if absent is not None:
        calls[absent[positions // LOCUS]] = -1

    if "switch_errors" in flaws:
        switches = (calls == 1) & (rng["switch_errors"].random(calls.shape) < 0.03)
        flipped = first ^ np.logical_xor.accumulate(switches)
        codes, texts = np.where(calls == 1, 1 + 2 * flipped, calls), ["0|0", "0|1", "1|1", "1|0", "./."]
    else:
        codes, texts = calls, ["0/0", "0/1", "1/1", "./."]

    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    kept = (calls > 0).any(axis=1)
    cells = _cells(codes[kept] % len(texts), texts, None if reads is None else reads[:, kept])
    _write(folder / "calls.vcf", genomes, prefix, positions[kept], cells, reads is not None, rng["letters"])
    (folder / "flaws.json").write_text(json.dumps(touched))
    return {"vcf": str(folder / "calls.vcf")}


# Ancestry


def _flawless(flaws, seed, bases, individuals, history, cache):
    if "loci" in flaws:
        contigs, length, kinds = round(bases / 5 / LOCUS), LOCUS, []
    else:
        contigs, length = max(1, round(bases / CONTIG)), CONTIG
        kinds = sorted(flaws & {"gene_conversion", "hotspots"})
    key = repr((contigs, length, kinds, int(seed), individuals, history.epochs, msprime.__version__))
    path = cache and Path(cache) / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.npz"
    if path and path.exists():
        with np.load(path) as stored:
            return Genomes(contigs, length, stored["positions"], stored["alleles"])

    rng = np.random.default_rng([seed, 0])
    if "loci" in flaws:
        positions, derived = _unlinked_loci(contigs, 2 * individuals + 1, history, rng)
    else:
        positions, derived = _chromosomes(contigs, 2 * individuals + 1, history, kinds, rng)
    alleles = (derived[:, :-1] != derived[:, -1:]).reshape(-1, individuals, 2)  # the last is the reference
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, positions=positions, alleles=alleles)
        partial.replace(path)
    return Genomes(contigs, length, positions, alleles)


def _chromosomes(contigs, haplotypes, history, kinds, rng):
    demography = msprime.Demography.isolated_model([history.epochs[0][1]])
    for time, size in history.epochs[1:]:
        demography.add_population_parameters_change(time, initial_size=size)
    conversion = {}
    if "gene_conversion" in kinds:
        conversion = {"gene_conversion_rate": 4 * RECO, "gene_conversion_tract_length": 400}
    rates = _hotspot_maps(contigs, rng) if "hotspots" in kinds else [RECO] * contigs
    positions, derived = [], []
    for contig, rate in enumerate(rates):
        trees = msprime.sim_ancestry(
            [msprime.SampleSet(haplotypes, ploidy=1)],
            demography=demography,
            ploidy=2,
            sequence_length=CONTIG,
            recombination_rate=rate,
            random_seed=rng.integers(1, 2**31),
            **conversion,
        )
        trees = msprime.sim_mutations(trees, MUT, model="binary", random_seed=rng.integers(1, 2**31))
        positions.append(contig * CONTIG + trees.sites_position.astype(np.int64))
        derived.append(trees.genotype_matrix() > 0)
    return np.concatenate(positions), np.concatenate(derived)


def _hotspot_maps(contigs, rng):
    """Three quarters of the crossovers in hotspots of 2 kb, one to 50 kb, of log-normal strength."""
    step, background_steps = 2_000, 50
    steps = CONTIG // step
    background = rng.lognormal(0, 0.7, (contigs, steps // background_steps)).repeat(background_steps, axis=1)
    hot = (rng.random((contigs, steps)) < step / 50_000) * rng.lognormal(0, 1.2, (contigs, steps))
    rates = RECO * (0.25 * background / background.mean() + 0.75 * hot / hot.mean())
    return [msprime.RateMap(position=np.arange(steps + 1) * step, rate=rate) for rate in rates]


def _unlinked_loci(loci, haplotypes, history, rng):
    """Kingman's coalescent for all loci at once, since a call to msprime for each is too slow.

    A tree is its leaves in a random order, and a random order in which the gaps between them close. While k
    lineages remain, k - 1 gaps are open, and each run of leaves between them is a lineage.
    """
    lineages = np.arange(haplotypes, 1, -1)
    scaled = (rng.exponential(size=(loci, len(lineages))) / (lineages * (lineages - 1) / 2)).cumsum(axis=1)
    starts, sizes = np.array(history.epochs, float).T
    starts = np.append(starts, starts[-1] + 1000 * sizes[-1])
    times = np.interp(scaled, np.append(0, (np.diff(starts) / (2 * sizes)).cumsum()), starts)
    mutations = rng.poisson(MUT * LOCUS * lineages * np.diff(times, prepend=0))
    locus, level = np.divmod(np.repeat(np.arange(mutations.size), mutations.ravel()), len(lineages))
    gaps = rng.permuted(np.tile(np.arange(haplotypes - 1), (loci, 1)), axis=1)
    leaves = rng.permuted(np.tile(np.arange(haplotypes), (loci, 1)), axis=1)
    lineage = np.pad(gaps[locus] < lineages[level, None] - 1, ((0, 0), (1, 0))).cumsum(axis=1)
    derived = np.take_along_axis(lineage == rng.integers(lineages[level])[:, None], leaves[locus], axis=1)
    positions, rows = np.unique(locus * LOCUS + rng.integers(LOCUS, size=len(locus)), return_index=True)
    return positions, derived[rows]


# Samples


def _tracts(genomes, share, mean_length, rng):
    """Which sites lie in the tracts of a Markov chain that covers `share` of the genome."""
    renewals = rng.poisson(genomes.bases / (mean_length * (1 - share)))
    cuts = rng.integers(genomes.bases, size=renewals)
    if genomes.length == CONTIG:  # loci share tracts with their neighbours
        cuts = np.append(cuts, np.arange(genomes.contigs) * CONTIG)
    inside = rng.random(len(cuts) + 1) < share
    return inside[np.searchsorted(np.sort(cuts), genomes.positions, side="right")]


def _morgan(genomes):
    """The genome stands for a whole one, of about 35 Morgans: this many bases of it make one Morgan."""
    return genomes.bases / 35


def _inbreed(genomes, rng):
    """Make tracts autozygous, and return the share of each individual's sites that lie in them."""
    shares = rng.beta(3, 9, genomes.individuals)
    realised = []
    for individual, share in enumerate(np.minimum(0.25 * shares / shares.mean(), 0.95)):
        inside = _tracts(genomes, share, _morgan(genomes) / 3, rng)
        genomes.alleles[inside, individual, 1] = genomes.alleles[inside, individual, 0]
        realised.append(float(inside.mean()))
    return realised


def _relate(genomes, rng):
    """Turn samples into relatives. A parent who is not in the file is the sample that was replaced."""
    founders = genomes.alleles.copy()

    def gamete(parent):
        return np.where(_tracts(genomes, 0.5, _morgan(genomes), rng), *founders[:, parent].T)

    _, child = RELATIVES["parent_child"]
    genomes.alleles[:, child] = np.transpose([gamete(parent) for parent in RELATIVES["parent_child"]])
    for sib in RELATIVES["sibs"]:
        genomes.alleles[:, sib] = np.transpose([gamete(parent) for parent in RELATIVES["sibs"]])
    original, duplicate = RELATIVES["duplicate"]
    genomes.alleles[:, duplicate] = founders[:, original] ^ (rng.random((len(founders), 2)) < 0.001)


def _absent_loci(genomes, rng):
    """Loci x individuals: a tenth are absent, more in poor samples and at poor loci."""
    chance = np.outer(rng.gamma(3, size=genomes.contigs), rng.gamma(6, size=genomes.individuals))
    return rng.random(chance.shape) < 0.1 * chance / chance.mean()


# Sites


def _add_false_heterozygotes(genomes, rng):
    """A fifth of the errors come within 100 bases of another in their sample, and a twentieth on another."""
    weights = rng.gamma(3, size=genomes.individuals)
    count = rng.poisson(1e-5 * genomes.bases * genomes.individuals)
    samples = rng.choice(genomes.individuals, count, p=weights / weights.sum())
    positions = rng.integers(genomes.bases, size=count)
    kind = rng.choice(["alone", "near", "shared"], count, p=[0.75, 0.2, 0.05])
    other = rng.choice(np.flatnonzero(kind == "alone"), count)
    near = (positions[other] + rng.integers(-100, 101, count)) % genomes.bases
    positions = np.select([kind == "near", kind == "shared"], [near, positions[other]], positions)
    samples = np.where(kind == "near", samples[other], samples)
    rows, side = genomes.rows(positions), rng.random(count) < 0.5
    genomes.alleles[rows, samples] = np.transpose([side, ~side])


def _collapse(genomes, rng):
    """Pile a second copy on 2% of the genome. Return summed dosages, copies at each site, and the pieces.

    A copy's own polymorphism is that of a stretch elsewhere in the same individuals.
    """
    pieces, taken, sites, extra = [], set(), [], []
    slot = min(10_000, genomes.length)
    dosages, left = genomes.dosages, 0.02 * genomes.bases
    while left > 0:
        size = min(int(1000 * 10 ** rng.random()), genomes.length)
        place, donor = rng.integers(genomes.bases // slot, size=2).tolist()
        if place in taken:
            continue
        taken.add(place)
        start = place * slot + int(rng.integers(slot - size + 1))
        pieces.append((start, start + size))
        left -= size
        low, high = np.searchsorted(genomes.positions, [donor * slot, donor * slot + size])
        fixed = np.flatnonzero(rng.random(size) < rng.uniform(0.005, 0.03))
        sites += [start + genomes.positions[low:high] - donor * slot, start + fixed]
        extra += [dosages[low:high], np.full((len(fixed), genomes.individuals), 2, np.int8)]
    sites, once = np.unique(np.concatenate(sites), return_index=True)
    rows = genomes.rows(sites)
    dosages = genomes.dosages
    dosages[rows] += np.concatenate(extra)[once]
    pieces.sort()
    return dosages, 1 + np.searchsorted(np.ravel(pieces), genomes.positions, side="right") % 2, pieces


# Reads


def _sequence(genomes, alt_share, copies, means, rng):
    """Positions, and their reads as (REF, ALT) x sites x individuals, with the sites that errors may make."""
    # Sites within a read's length of each other lie on the same reads.
    _, firsts, window = np.unique(genomes.positions // LOCUS, return_index=True, return_inverse=True)
    site = copies[firsts] * rng.gamma(SITE_SHAPE, 1 / SITE_SHAPE, len(firsts))
    depth = _depths(site, means, rng)[window]
    mapped = alt_share * ALT_SHARE / (alt_share * ALT_SHARE + (1 - alt_share) * (1 - ALT_SHARE))
    alt = rng.binomial(depth, mapped + (1 - 2 * mapped) * BASE_ERROR / 3)

    false_depth, false_alt = _error_pileups(genomes.bases, means, rng)
    positions = np.append(genomes.positions, rng.integers(genomes.bases, size=len(false_alt)))
    positions, rows = np.unique(positions, return_index=True)
    depth, alt = np.vstack([depth, false_depth])[rows], np.vstack([alt, false_alt])[rows]
    return positions, np.minimum([depth - alt, alt], MAX_READS)


def _depths(site, means, rng):
    return rng.poisson(rng.gamma(SAMPLE_SHAPE, np.outer(site, means) / SAMPLE_SHAPE))


def _error_pileups(bases, means, rng):
    """Depths and ALT reads at the monomorphic sites that a caller might take for SNPs.

    To reach MIN_QUAL, a site needs a sample with two reads of one wrong base. Such pairs of reads are drawn
    at their rate. Given a pair, each gamma factor's shape is greater by two; and a site with several pairs is
    drawn that many times too often.
    """
    error = BASE_ERROR / 3
    pairs = 3 * bases * (means * error) ** 2 / 2 * (1 + 1 / SITE_SHAPE) * (1 + 1 / SAMPLE_SHAPE)
    sample = np.repeat(np.arange(len(means)), rng.poisson(pairs))
    site = rng.gamma(SITE_SHAPE + 2, 1 / SITE_SHAPE, len(sample))
    others = rng.poisson(rng.gamma(SAMPLE_SHAPE + 2, site * means[sample] / SAMPLE_SHAPE))
    wrong = 2 + rng.binomial(others, error)
    # A sample that favours a heterozygote by less than 10,000 to 1 leaves its site far below MIN_QUAL.
    hopeful = (2 + others) * np.log(0.5) - wrong * np.log(error) > np.log(1e4)
    depth = _depths(site[hopeful], means, rng)
    alt = rng.binomial(depth, error)
    cell = np.arange(len(depth)), sample[hopeful]
    depth[cell], alt[cell] = 2 + others[hopeful], wrong[hopeful]
    kept = rng.random(len(alt)) * (alt * (alt - 1) // 2).sum(axis=1) < 1
    return depth[kept], alt[kept]


def _call(ref, alt):
    """Joint calls as dosages: -1 without reads, and no ALT at a site below MIN_QUAL."""
    share = np.array([BASE_ERROR / 3, 0.5, 1 - BASE_ERROR / 3], np.float32)[:, None, None]
    logs = alt.astype(np.float32) * np.log(share) + ref.astype(np.float32) * np.log1p(-share)
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=0), -40))
    frequency = (alt.sum(axis=1) + 0.5) / ((ref + alt).sum(axis=1) + 1)
    for _ in range(4):  # EM for the frequency, under Hardy and Weinberg
        p = np.clip(frequency, 1e-4, 1 - 1e-4).astype(np.float32)[:, None]
        posterior = likelihoods * np.array([(1 - p) ** 2, 2 * p * (1 - p), p**2])
        frequency = ((posterior[1] + 2 * posterior[2]) / posterior.sum(axis=0)).mean(axis=1) / 2
    calls = posterior.argmax(axis=0).astype(np.int8)
    doubtful = np.flatnonzero(likelihoods[0].min(axis=1) > 1e-12)
    calls[doubtful[_site_quality(likelihoods[:, doubtful]) < MIN_QUAL]] = 0
    calls[ref + alt == 0] = -1
    return calls


def _site_quality(likelihoods):
    """QUAL: the Phred-scaled chance of no ALT, where k copies of it have a prior of theta / k (Li 2011)."""
    _, sites, individuals = likelihoods.shape
    by_count = np.zeros((2 * individuals + 1, sites))
    by_count[0] = 1
    for i, (none, one, two) in enumerate(likelihoods.transpose(2, 0, 1).astype(float, order="C")):
        before = by_count[: 2 * i + 1].copy()
        by_count[: 2 * i + 1] *= none
        by_count[1 : 2 * i + 2] += before * (2 * one)
        by_count[2 : 2 * i + 3] += before * two
    prior = np.array([CALLER_THETA / k / comb(2 * individuals, k) for k in range(1, len(by_count))])
    return 10 * np.log10(1 + (prior[:, None] * by_count[1:]).sum(axis=0) / np.maximum(by_count[0], 1e-200))


# Text


def _cells(codes, texts, reads):
    """Each sample's field with the tab before it, as sites x individuals of bytes."""
    if reads is None:
        return np.array([f"\t{text}" for text in texts], "S")[codes]
    shape = len(texts), MAX_READS + 1, MAX_READS + 1
    keys = np.ravel_multi_index((codes, *reads), shape)
    seen = np.bincount(keys.ravel()) > 0
    table = [f"\t{texts[code]}:{ref},{alt}:{ref + alt}" for code, ref, alt in _triples(seen, shape)]
    return np.array(table, "S")[(seen.cumsum() - 1)[keys]]


def _triples(seen, shape):
    return np.transpose(np.unravel_index(np.flatnonzero(seen), shape)).tolist()


def _write(path, genomes, prefix, positions, cells, with_reads, rng):
    names = [f"{prefix}{i + 1}" for i in range(genomes.contigs)]
    header = ["##fileformat=VCFv4.2", *(f"##contig=<ID={name},length={genomes.length}>" for name in names)]
    header.append('##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">')
    if with_reads:
        header.append('##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Allelic depths">')
        header.append('##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Read depth">')
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    header.append("\t".join(columns + [sample_name(i) for i in range(genomes.individuals)]))

    changes = 4 * ["AG", "GA", "CT", "TC"] + ["AC", "CA", "AT", "TA", "GC", "CG", "GT", "TG"]  # Ts/Tv of 2
    middles = [f"\t.\t{ref}\t{alt}\t.\tPASS\t.\t{'GT:AD:DP' if with_reads else 'GT'}" for ref, alt in changes]
    contig, offset = np.divmod(positions, genomes.length)
    fields = [
        np.array([f"{name}\t" for name in names], "S")[contig],
        (offset + 1).astype("S7"),
        rng.choice(np.array(middles, "S"), len(positions)),
        cells,
        np.full(len(positions), b"\n"),
    ]
    padded = np.hstack([np.ascontiguousarray(f).view(np.uint8).reshape(len(positions), -1) for f in fields])
    path.write_bytes("\n".join([*header, ""]).encode() + padded[padded > 0].tobytes())
