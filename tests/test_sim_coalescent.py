"""The kernel against theory and against msprime; tests/verification holds the long comparison."""

import itertools
import math

import demes
import msprime
import numpy as np
import pytest
from genomes import source_of, study
from histories import pair_time, random_graph

from popgen import sim_coalescent, sim_msprime
from popgen.compiled import new_state
from popgen.gan_statistics import allele_counts
from popgen.sim_history import tabulate
from popgen.sim_models import ImpossibleHistory
from popgen.sim_regions import Rates, draw_rates

EVERYTHING = demes.loads("""
time_units: generations
demes:
  - {name: A, epochs: [{start_size: 3000, end_time: 4000}, {start_size: 800, end_size: 9000}]}
  - {name: B, ancestors: [A], start_time: 3000, epochs: [{start_size: 5000, end_size: 500}]}
  - {name: C, ancestors: [A, B], proportions: [0.3, 0.7], start_time: 1000, epochs: [{start_size: 2000}]}
migrations: [{source: A, dest: B, rate: 4e-4, end_time: 500}]
pulses: [{sources: [A, B], dest: C, time: 300, proportions: [0.1, 0.3]}]
""")
CONSTANT = demes.loads("time_units: generations\ndemes: [{name: A, epochs: [{start_size: 5000}]}]")


def rates(regions, reco, mut, length=10_000):
    morgans = np.append(0, np.cumsum(reco)) * length / len(reco)
    return Rates(np.full(regions, length), np.tile(morgans, (regions, 1)), np.tile(mut, (regions, 1)))


def test_the_spectrum_is_theta_over_i():
    made = sim_coalescent.simulate_regions(
        tabulate(CONSTANT, {"A": 70}), rates(6000, [5e-8], [2e-8]), new_state(np.random.default_rng(1))
    )
    spectrum = np.bincount(allele_counts(made.alleles, [70])[0], minlength=71) / 6000
    assert spectrum[0] == spectrum[70] == 0
    bins = [0, 1, 2, 5, 20]
    np.testing.assert_allclose(
        np.add.reduceat(spectrum[1:70], bins), np.add.reduceat(4 / np.arange(1, 70), bins), rtol=0.03
    )


def test_two_islands_have_the_diversity_of_theory():
    """A pair coalesces in 4N generations from one island, and in 4N + 1 / 2m from two."""
    islands = demes.loads("""
        time_units: generations
        defaults: {epoch: {start_size: 1000}}
        demes: [{name: A}, {name: B}]
        migrations: [{demes: [A, B], rate: 0.0001}]
    """)
    for samples, generations in ({"A": 2}, 4000), ({"A": 1, "B": 1}, 9000):
        state = new_state(np.random.default_rng(3))
        made = sim_coalescent.simulate_regions(
            tabulate(islands, samples), rates(40_000, [1e-8], [2e-8]), state
        )
        assert len(made.position) / 40_000 == pytest.approx(2 * generations * 2e-4, rel=0.03)


@pytest.mark.parametrize("exact_up_to", [math.inf, 0], ids=["Hudson", "SMC'"])
def test_every_kind_of_event_and_uneven_rates_agree_with_msprime(exact_up_to, monkeypatch):
    monkeypatch.setattr(sim_coalescent, "MAX_EXACT_RHO", exact_up_to)
    samples, rng = {"C": 4, "A": 3, "B": 3}, np.random.default_rng(2)
    uneven = [0, 3e-7, 0, 2e-8], [8e-8, 0, 4e-8, 4e-8]

    def summaries(made):
        rows = []
        for first, stop in itertools.pairwise(made.offsets):
            bits, position = made.alleles[first:stop, 0], made.position[first:stop]
            c, a, b = counts = allele_counts(bits[:, None], [4, 3, 3])
            shared = bits[:, None] & bits
            clash = (shared != 0) & (shared != bits) & (shared != bits[:, None])
            rows.append(
                [
                    *np.bincount(position // 2500, minlength=4),
                    *(counts == 1).sum(axis=1),
                    *(counts > 0).sum(axis=1),
                    (c * a).sum(),
                    (c * b).sum(),
                    (a * b).sum(),
                    clash.sum() ** 0.5,
                ]
            )
        return np.array(rows)

    kernel = summaries(
        sim_coalescent.simulate_regions(tabulate(EVERYTHING, samples), rates(6000, *uneven), new_state(rng))
    )
    reference = summaries(sim_msprime.simulate_regions(EVERYTHING, samples, rates(1500, *uneven), rng))
    error = np.sqrt(kernel.var(axis=0) / len(kernel) + reference.var(axis=0) / len(reference))
    assert (abs(kernel.mean(axis=0) - reference.mean(axis=0)) <= 4 * error).all()


@pytest.mark.parametrize("model", ["exp", "ooa2"])
def test_corners_of_the_ranges_stay_bounded(model, tmp_path):
    generator = study(tmp_path, model, [20] if model == "exp" else [20, 20])[1].generator
    source, rng, parameters = source_of(generator), np.random.default_rng(0), generator.model.parameters
    own = [name for name in parameters if not parameters[name].fixed or name == "mut"]
    # Just inside, since the ranges of T1 and T2 touch.
    for corner in itertools.product([1e-9, 1 - 1e-9], repeat=len(own)):
        values = generator.model.defaults() | {
            name: float(parameters[name].from_unit(end)) for name, end in zip(own, corner, strict=True)
        }
        assert source.simulated_here(generator.scenario(values), 2, rng).size == 2
        assert sim_coalescent._held.work.nbytes < sim_coalescent.MAX_WORKSPACE_BYTES / 2


def test_a_region_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(sim_coalescent, "MAX_WORKSPACE_BYTES", 10**7)
    with pytest.raises(ImpossibleHistory, match="limit of 10 MB"):
        sim_coalescent.simulate_regions(
            tabulate(CONSTANT, {"A": 11}), rates(1, [1e-8], [1e-2]), np.zeros(1, np.uint64)
        )


def test_ancient_samples_have_their_own_density(tmp_path):
    """A pair sampled 30,000 generations apart has that much more branch than a pair of today."""
    (tmp_path / "ancient.yaml").write_text("""
samples: [now, then]
parameters: {N: {range: [1000, 20000], default: 2000}}
graph:
  demes:
    - {name: now, epochs: [{start_size: N}]}
    - {name: then, ancestors: [now], start_time: 31000, epochs: [{start_size: N, end_time: 30000}]}
""")
    setup = study(tmp_path, tmp_path / "ancient.yaml", [10, 4])[1]
    generator, rng = setup.generator, np.random.default_rng(0)
    scenario = generator.scenario(setup.truth)
    density = generator.snp_densities(scenario, 500, rng).mean()
    assert density == pytest.approx(1 / generator.layout.spacing, rel=0.1)
    assert source_of(generator).simulated(scenario, 20, rng).present.mean() > 0.95


@pytest.mark.filterwarnings("ignore:Multiple pulses")
@pytest.mark.parametrize("seed", range(40))
def test_all_engines_give_the_history_of_a_random_graph(seed, monkeypatch):
    """Times coincide and sizes repeat, which is where translations of a graph go wrong."""
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    first, second = rng.choice([deme.name for deme in graph.demes], 2).tolist()
    samples = {first: 2} if first == second else {first: 1, second: 1}
    expected = 2 * pair_time(graph, first, second) - graph[first].end_time - graph[second].end_time

    history = tabulate(graph, samples)
    lengths = {"Hudson": sim_coalescent.tree_lengths(history, 20_000, 1, new_state(rng))}
    monkeypatch.setattr(sim_coalescent, "MAX_EXACT_RHO", 0)
    made = sim_coalescent.simulate_regions(history, rates(4000, [1e-7], [1e-7]), new_state(rng))
    lengths["SMC'"] = np.diff(made.offsets) / 1e-3
    replicates = msprime.sim_ancestry(
        sim_msprime._sample_sets(graph, samples, 1),
        demography=sim_msprime._demography(graph),
        num_replicates=1000,
        random_seed=seed + 1,
        record_provenance=False,
    )
    lengths["msprime"] = np.array([trees.first().total_branch_length for trees in replicates])
    for engine, found in lengths.items():
        assert abs(found.mean() - expected) < 4 * found.std() / len(found) ** 0.5 + 0.002 * expected, engine


@pytest.mark.parametrize("reco", [1.5e-6, 1e-3])
def test_a_hotspot_needs_no_more_memory_and_keeps_its_diversity(reco, monkeypatch):
    monkeypatch.setattr(sim_coalescent, "MAX_WORKSPACE_BYTES", 10**7)
    made = sim_coalescent.simulate_regions(
        tabulate(CONSTANT, {"A": 40}), rates(100, [reco], [2.5e-8], 20_000), np.zeros(1, np.uint64)
    )
    assert len(made.position) / 100 == pytest.approx(10 * (1 / np.arange(1, 40)).sum(), rel=0.06)


@pytest.mark.parametrize("spacing", [10_000, 1_000_000])
def test_loci_far_apart_are_simulated_without_the_bases_between(spacing):
    loci = 5000 + np.arange(100)[:, None] * spacing + np.array([0, 300])
    made = sim_coalescent.simulate_regions(
        tabulate(CONSTANT, {"A": 10}),
        rates(200, [2.5e-8], [2.5e-8], 100 * spacing),
        np.zeros(1, np.uint64),
        np.full(200, 5000),
        loci,
    )
    inside = made.position % spacing < 300
    assert inside.mean() > 0.5
    assert inside.sum() / 200 == pytest.approx(15 * (1 / np.arange(1, 10)).sum(), rel=0.04)


def test_gene_conversion_breaks_linkage_as_msprimes_does():
    def summaries(made):
        """SNPs, and pairs with four gametes that are near and far."""
        rows = []
        for first, stop in itertools.pairwise(made.offsets):
            bits, position = made.alleles[first:stop, 0], made.position[first:stop]
            shared, near = bits[:, None] & bits, abs(position[:, None] - position) < 200
            clash = (shared != 0) & (shared != bits) & (shared != bits[:, None])
            rows.append([len(bits), (clash & near).sum() ** 0.5, (clash & ~near).sum() ** 0.5])
        return np.array(rows)

    rng, samples = np.random.default_rng(5), {"A": 8}
    converting = rates(8000, [1e-8], [4e-7], 1500)._replace(conversion=2e-7)
    kernel = summaries(
        sim_coalescent.simulate_regions(tabulate(CONSTANT, samples), converting, new_state(rng))
    )
    reference = summaries(
        sim_msprime.simulate_regions(
            CONSTANT, samples, converting._replace(length=converting.length[:2000]), rng
        )
    )
    error = np.sqrt(kernel.var(axis=0) / len(kernel) + reference.var(axis=0) / len(reference))
    assert (abs(kernel.mean(axis=0) - reference.mean(axis=0)) < 4 * error).all()
    assert (error < 0.03 * kernel.mean(axis=0)).all()


def test_hotspots_keep_the_mean_rate():
    values = {
        "mut": 1e-8,
        "mut_spread": 0,
        "reco": 1e-8,
        "reco_spread": 0,
        "hotspots": 5,
        "gene_conversion": 0,
    }
    steps = np.diff(
        draw_rates(
            values, None, np.full(20_000, 32_000), np.random.default_rng(0), 100, None, cells=32
        ).morgans
    )
    assert (steps.mean(), np.median(steps)) == pytest.approx((1e-5, 2e-6), rel=0.04)


def test_reco_spread_keeps_the_mean_rate():
    values = {
        "mut": 1e-8,
        "mut_spread": 0,
        "reco": 1e-8,
        "reco_spread": 2,
        "hotspots": 1,
        "gene_conversion": 0,
    }
    drawn = draw_rates(values, None, np.full(20_000, 3200), np.random.default_rng(0), 100, None, cells=32)
    assert drawn.morgans[:, -1].mean() == pytest.approx(3200e-8, rel=0.04)
