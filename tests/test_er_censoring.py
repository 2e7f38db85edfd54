from dataclasses import replace
from itertools import product

import h5py
import numpy as np
import pytest
from er_experiments import as_files, unlinked
from scipy import linalg

import popgen
from popgen import er_censoring
from popgen.er_censoring import GRID, Censoring, DriftChain, find_censoring, restore_censored

#: `unlinked` tracks C, and a sync file names the other allele, T, as the reference.
REFERENCE = 1


def censored(snps=1500, probability=1.0, **settings):
    """Clean reads, the same with few reads of C written as none, and C's true frequencies."""
    rng = np.random.default_rng(5)
    data, true = unlinked(3, snps, 4, start=rng.beta(0.5, 1.2, snps).clip(0.03, 0.97), **settings)
    hidden = (data.counts < 0.1 * data.depth) & (rng.random(data.depth.shape) < probability)
    return data, replace(data, counts=data.counts * ~hidden), true


@pytest.mark.parametrize(("probability", "depth"), [(1, 60), (0.8, 60), (1, 25), (1, 800)])
def test_hidden_reads_come_back_without_bias(probability, depth):
    clean, data, _ = censored(probability=probability, depth=depth)
    found, shown = find_censoring(data.counts, data.depth), data.counts > 0
    assert found.threshold == pytest.approx(0.1, abs=0.011)
    assert found.probability == pytest.approx(probability, abs=0.15)
    assert restore_censored(data, np.full(len(data), REFERENCE), 30)
    assert np.array_equal(data.counts[shown], clean.counts[shown])
    assert data.counts[~shown].mean() == pytest.approx(clean.counts[~shown].mean(), rel=0.2)


@pytest.mark.parametrize("settings", [{}, {"depth": 8}, {"ne": 8}, {"s": -0.5}, {"depth": 800}])
def test_clean_reads_are_left_alone(settings):
    data = censored(**settings)[0]
    assert restore_censored(data, np.full(len(data), REFERENCE), 30) is None


def test_the_gaps_that_two_clones_leave_are_not_censoring():
    rng = np.random.default_rng(0)
    start = rng.binomial(4, rng.beta(0.5, 1.2, 3000)) / 4
    data = unlinked(1, 3000, ne=10**6, start=start, pool=10**5)[0]
    assert restore_censored(data, np.full(len(data), REFERENCE), 30) is None


def test_held_out_samples_do_not_reach_the_training_ones():
    one, other = censored()[1], censored()[1]
    other.counts[:, -4:] = other.depth[:, -4:]
    for data in (one, other):
        restore_censored(data, np.full(len(data), REFERENCE), 20)
    assert np.array_equal(one.counts[:, :-4], other.counts[:, :-4])


def test_the_chain_agrees_with_a_sum_over_all_paths():
    data = censored(60, times=(0, 10, 30))[1].of_samples(np.array([0, 1, 4, 5, 8]))
    chain = DriftChain(data, Censoring(0.1, 0.9))
    generator = er_censoring._drift_generator()
    # The first samples' mean is the start; replicate 1 goes on for two steps and replicate 2 for one.
    short, long = (linalg.expm(generator * 0.002 * gap) for gap in (10, 20))
    sd = chain.impute(0.002)[1]
    for snp, sample in product(np.flatnonzero((data.counts == 0).any(1))[:5], range(5)):
        e = chain.emission[:, snp]
        joint = np.einsum("a,ab,ac,bd->abcd", e[0] * e[1], short * e[2], short * e[3], long * e[4])
        weights = joint.sum(tuple({0, 1, 2, 3} - {max(sample - 1, 0)}))
        expected = np.sqrt(np.cov(GRID, aweights=np.maximum(weights, 0), ddof=0))
        assert sd[snp, sample] == pytest.approx(expected * (data.counts[snp, sample] == 0), abs=1e-5)


def test_a_run_on_censored_reads_has_the_right_ne_and_intervals(tmp_path):
    _, data, true = censored(2500)
    spec = {"data": as_files(tmp_path, data), "ld": {"focal_snps": 0}}
    result = popgen.forecast(spec, out=tmp_path / "out")
    assert "under 10%" in result["notes"][0]
    assert result["state_space"]["ne"]["estimate"] == pytest.approx(300, rel=0.08)
    with h5py.File(tmp_path / "out" / "forecast.h5") as file:
        true = true[file["pos"][:] // 100 - 1]
        true = np.where(file["allele"][:][:, None, None] == b"C", true, 1 - true)
        assert 0.87 < np.mean((file["past/low"] <= true) & (true <= file["past/high"])) < 0.93
    kept = popgen.check(spec, overrides={"data.restore_censored": False})
    assert "imputed" not in str(kept["notes"])
