"""The forward simulator against theory and against SLiM, and poolSeq's estimators against known values."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from er_experiments import unlinked

from popgen.er_baselines import estimate_ne, estimate_s, mean_ne
from popgen.er_simulate import Breeding, Founders, allele_counts, breed, simulate_experiment
from popgen.er_spec import Simulate

SLIM = shutil.which(os.environ.get("SLIM", "slim"))
SPACING = 1000


def founders_of(alleles):
    return Founders(SPACING * np.arange(1, len(alleles) + 1), np.packbits(alleles, axis=1), alleles.shape[1])


def rules_of(founders, morgans, effects, surviving=1.0, environment_sd=0.0):
    """Every SNP is a locus of the trait, perhaps of no effect. `morgans` lie between two neighbours."""
    ends = np.array([0.0, founders.pos[-1]])
    return Breeding(ends, ends / SPACING * morgans, founders.pos, effects, surviving, environment_sd)


def pedigrees(alleles, rules, generations, replicates, rng):
    carried = np.ascontiguousarray(alleles.T, np.uint8)
    return [breed(rules, carried, generations, child) for child in rng.spawn(replicates)]


def test_drift_variance_and_loss_of_heterozygosity():
    rng, individuals, generations = np.random.default_rng(1), 50, np.array([0, 5, 20, 60])
    alleles = rng.random((100, 2 * individuals)) < 0.5
    founders = founders_of(alleles)
    runs = pedigrees(alleles, rules_of(founders, 0.1, np.zeros(100)), 60, 200, rng)
    p = allele_counts(founders, runs, generations) / founders.haplotypes
    start = p[..., :1]
    # Without selfing, Ne is N + 1/2.
    kept = (1 - 1 / (2 * individuals + 1)) ** generations[1:]
    variance = ((p - start) ** 2).mean((0, 1))[1:] / (start * (1 - start)).mean()
    heterozygosity = (p * (1 - p)).mean((0, 1))[1:] / (start * (1 - start)).mean()
    print("drift variance over theory:", variance / (1 - kept), "heterozygosity:", heterozygosity / kept)
    assert variance == pytest.approx(1 - kept, rel=0.04)
    assert heterozygosity == pytest.approx(kept, rel=0.02)


def test_decay_of_d_with_recombination():
    rng, individuals, generations, morgans = np.random.default_rng(2), 500, 12, 0.01
    alleles = np.tile(rng.permutation(2 * individuals) < individuals, (21, 1))
    runs = pedigrees(alleles, rules_of(founders_of(alleles), morgans, np.zeros(21)), generations, 150, rng)
    covariance = np.mean([np.cov(run.carried.T, bias=True) for run in runs], 0)
    steps = np.array([1, 2, 5, 10, 20])
    found = np.array([np.diagonal(covariance, step).mean() for step in steps]) / 0.25
    haldane = (1 - np.exp(-2 * morgans * steps)) / 2
    expected = ((1 - haldane) * (1 - 1 / (2 * individuals))) ** generations
    print("D / D0:", found, "theory:", expected)
    assert found == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(("surviving", "heritability"), [(0.99, 1.0), (0.8, 1.0), (0.5, 0.4)])
def test_response_to_truncation_follows_the_breeders_equation(surviving, heritability):
    rng, individuals = np.random.default_rng(3), 4000
    alleles, effects = rng.random((60, 2 * individuals)) < 0.5, rng.uniform(0.5, 1, 60)
    values = effects @ (1.0 * alleles[:, 0::2] + alleles[:, 1::2])
    genetic_sd = values.std()
    rules = rules_of(
        founders_of(alleles), 0.01, effects, surviving, genetic_sd * (1 / heritability - 1) ** 0.5
    )
    runs = pedigrees(alleles, rules, 1, 1000 if surviving > 0.9 else 100, rng)
    response = 2 * effects @ (np.mean([run.carried.mean(0) for run in runs], 0) - alleles.mean(1))
    # The differential is these founders' own: the lowest 1% of one sample is not a normal tail.
    traits = np.sort(values + rng.normal(0, rules.environment_sd, (50, individuals)))
    expected = heritability * (traits[:, -round(surviving * individuals) :].mean() - traits.mean())
    print(f"surviving {surviving}, h2 {heritability}: response over theory {response / expected:.3f}")
    assert response == pytest.approx(expected, rel=0.06)


SCRIPT = """
initialize() {{
    initializeSLiMOptions(preventIncidentalSelfing=T);
    initializeMutationRate(0);
    initializeMutationType("m1", 0.5, "f", 0.0);
    m1.convertToSubstitution = F;
    initializeGenomicElementType("g1", m1, 1);
    initializeGenomicElement(g1, 0, {length});
    initializeRecombinationRate({rate});
}}
mutationEffect(m1) {{ return 1.0; }}
1 late() {{
    for (i in 1:{replicates}) sim.addSubpop(i, {individuals});
    for (line in readFile("founders.txt")) {{
        cells = strsplit(line);
        carriers = asInteger(cells[2:(size(cells) - 1)]) == 1;
        first = p1.haplosomes[carriers].addNewMutation(m1, asFloat(cells[1]), asInteger(cells[0]));
        for (other in sim.subpopulations[1:({replicates} - 1)])
            other.haplosomes[carriers].addMutations(first);
    }}
}}
1: late() {{
    for (population in sim.subpopulations) {{
        everyone = population.individuals;
        trait = everyone.sumOfMutationsOfType(m1) + rnorm({individuals}, 0, {environment_sd});
        everyone[order(trait)[0:({culled} - 1)]].fitnessScaling = 0.0;
    }}
}}
{last} late() {{
    mutations = sortBy(sim.mutations, "position");
    for (population in sim.subpopulations)
        writeFile("frequencies.txt", paste(sim.mutationFrequencies(population, mutations)), append=T);
}}
"""


@pytest.mark.skipif(not SLIM, reason="SLiM is absent: put it on PATH, or name it in $SLIM")
def test_the_simulator_agrees_with_slim(tmp_path):
    """40 linked SNPs over 40 cM, 4 of them under selection; 100 individuals, of which 90 breed."""
    rng, individuals, generations, replicates, morgans = np.random.default_rng(4), 100, 15, 600, 0.01
    alleles = (rng.permutation(200) < rng.integers(40, 160, (40, 1))) ^ (rng.random((40, 200)) < 0.05)
    founders, effects = founders_of(alleles), np.zeros(40)
    effects[[4, 13, 22, 35]] = 1, -0.5, 2, 1.5
    runs = pedigrees(alleles, rules_of(founders, morgans, effects, 0.9, 1.0), generations, replicates, rng)
    ours = allele_counts(founders, runs, np.array([generations]))[..., 0].T / founders.haplotypes

    np.savetxt(tmp_path / "founders.txt", np.column_stack([founders.pos, effects, alleles]), "%g")
    script = SCRIPT.format(
        length=founders.pos[-1],
        rate=morgans / SPACING,
        replicates=replicates,
        individuals=individuals,
        environment_sd=1.0,
        culled=10,
        last=generations + 1,
    )
    (tmp_path / "model.slim").write_text(script)
    subprocess.run([SLIM, "-s", "4", "model.slim"], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    theirs = np.loadtxt(tmp_path / "frequencies.txt")

    apart, ratio = ours.mean(0) - theirs.mean(0), ours.std(0) / theirs.std(0)
    moved = np.abs(theirs.mean(0) - alleles.mean(1)).max()
    linkage = [np.diagonal(np.corrcoef(each.T), 1).mean() for each in (ours, theirs)]
    print(f"means moved up to {moved:.3f} and differ by up to {np.abs(apart).max():.4f};")
    print(f"ratio of standard deviations {ratio.mean():.3f}; neighbours' correlation {np.round(linkage, 3)}")
    assert moved > 0.2 and np.abs(apart).max() < 0.025
    assert ratio.mean() == pytest.approx(1, abs=0.06)
    assert linkage[0] == pytest.approx(linkage[1], abs=0.05)


@pytest.mark.parametrize("individuals", [200, 1000])
def test_pool_seq_recovers_ne_from_the_forward_simulator(individuals):
    size = {"snps": 5000, "individuals": individuals, "generations": [0, 30], "cm_per_mb": 10}
    data, _ = simulate_experiment(Simulate(**size, targets=0, surviving=1, ld_noise=0.5), 5, 30)
    found = mean_ne(estimate_ne(data, individuals))
    print(f"N = {individuals}: poolSeq's Ne {found:.0f}")
    assert found == pytest.approx(individuals, rel=0.1)


@pytest.mark.parametrize("s", [0.0, 0.02, 0.1])
def test_pool_seq_recovers_s(s):
    data, _ = unlinked(6, 2000, 10, range(0, 31, 5), 1000, s, 40, start=np.full(2000, 0.3))
    found = estimate_s(data).mean()
    print(f"s = {s}: poolSeq's mean estimate {found:.4f}")
    assert found == pytest.approx(s, rel=0.08, abs=0.001)
