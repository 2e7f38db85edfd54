import numpy as np
import pytest
from er_twins import hand_down_plain
from scipy import special

from popgen import PopgenError
from popgen.compute import using_threads
from popgen.er_data import neighbours_of
from popgen.er_simulate import (
    allele_counts,
    breed,
    breeding_rules,
    choose_targets,
    make_founders,
    pool_seq,
    simulate_experiment,
)
from popgen.er_spec import Simulate

SMALL = {"snps": 2500, "individuals": 60, "pool_individuals": 30, "replicates": 2, "generations": [0, 3, 8]}


@pytest.mark.parametrize("cm_per_mb", [0, 1.2, [0, 60, 5]])
def test_packed_haplotypes_agree_with_the_plain_twin(cm_per_mb):
    spec, rng = Simulate(**SMALL, cm_per_mb=cm_per_mb, ld_noise=0.2, surviving=0.5), np.random.default_rng(1)
    founders = make_founders(spec, rng)
    targets, effects = choose_targets(spec, founders, rng)
    rules = breeding_rules(spec, founders, targets, effects)
    early = breed(rules, np.ascontiguousarray(founders.alleles(targets).T), 3, rng)
    pedigree = early.then(breed(rules, early.carried, 5, rng))
    plain = hand_down_plain(founders, pedigree)
    assert (allele_counts(founders, [pedigree], np.array([0, 3, 8]))[:, 0] == plain.sum(1)[[0, 3, 8]].T).all()
    assert (plain[-1][:, targets] == pedigree.carried).all()
    mothers, fathers = pedigree.source[:, 0::2] // 2, pedigree.source[:, 1::2] // 2
    assert (mothers != fathers).all()
    if cm_per_mb == [0, 60, 5]:
        by_third = np.histogram(pedigree.crossover_pos, 3, (0, spec.length))[0]
        assert by_third[0] == 0 and by_third[1] / by_third[2] == pytest.approx(12, rel=0.2)


def test_the_papers_founders_have_the_largest_ld_that_their_frequencies_allow():
    founders = make_founders(Simulate(snps=300), np.random.default_rng(2))
    first, second = np.arange(299), np.arange(1, 300)
    logit = special.logit(founders.alleles(slice(None)).mean(1))
    logit *= np.where(founders.alleles(slice(None))[:, 0], 1, -1)
    assert founders.r_squared(first, second) == pytest.approx(np.exp(-np.abs(np.diff(logit))))


def test_flips_weaken_ld_and_only_coalescent_ld_decays():
    def near_and_far(**changes):
        spec = Simulate(**SMALL | {"snps": 600, "blocks": 3} | changes)
        data, truth = simulate_experiment(spec.model_copy(update={"targets": 0}), 3, 3)
        first, second = neighbours_of(data, np.arange(600), 50)
        r_squared = truth.founders.r_squared(first, second)
        return r_squared[abs(first - second) < 3].mean(), r_squared[abs(first - second) > 40].mean()

    whole, flipped, coalescent = near_and_far(), near_and_far(ld_noise=0.12), near_and_far(founders="msprime")
    assert whole[0] == pytest.approx(whole[1], rel=0.15)
    assert flipped[0] < 0.4 * whole[0]
    assert coalescent[0] > 3 * coalescent[1]


def test_targets_follow_the_paper():
    spec = Simulate(**SMALL)
    data, truth = simulate_experiment(spec, 4, 3)
    assert ((data.pos[truth.targets] - 1) * 10 // spec.length == np.arange(10)).all()
    assert np.sort(np.abs(truth.effects)) == pytest.approx(np.arange(1, 11) / 5)
    assert np.abs(truth.frequency(truth.targets)[..., 0] - 0.5).max() <= 0.05 + 1e-9
    assert np.abs(data.pos[truth.others, None] - data.pos[truth.targets]).min() >= 12_600
    assert (np.diff(data.pos) > 0).all()
    assert np.corrcoef(data.frequencies().ravel(), truth.copies.ravel())[0, 1] > 0.8
    with pytest.raises(PopgenError, match="regions hold a SNP"):
        simulate_experiment(Simulate(**SMALL | {"snps": 20}), 4, 3)


def test_the_data_depends_on_the_seed_alone():
    with using_threads(1):
        one, _ = simulate_experiment(Simulate(**SMALL), 5, 3)
    with using_threads(3):
        two, _ = simulate_experiment(Simulate(**SMALL, oracle_runs=2), 5, 0)
    assert (one.counts == two.counts).all()
    assert (one.counts != simulate_experiment(Simulate(**SMALL), 6, 3)[0].counts).any()


def test_pool_seq_noise_has_the_variance_of_its_two_steps():
    counts, depth = pool_seq(np.full(200_000, 600), 2000, 200, 40, np.random.default_rng(7))
    pool = (1 - 200 / 2000) / 200
    assert depth.mean() == pytest.approx(40, rel=0.01)
    assert (counts / depth).var() == pytest.approx(0.21 * (pool + (1 - pool) * (1 / depth).mean()), rel=0.015)
