"""What the state-space model learns of pools, replicates and s, on experiments whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from er_clonal import clonal
from er_experiments import unlinked

from popgen import er_exact
from popgen.er_baselines import NoChange, ReplicatesMean, WrightFisher, estimate_ne, estimate_s
from popgen.er_data import FOUNDERS
from popgen.er_noise import score_of_variances
from popgen.er_posterior import Observations
from popgen.er_scores import against_reads
from popgen.er_spec import ForecastSpec
from popgen.er_state_space import StateSpaceForecaster


def fitted(data, **keys):
    spec = ForecastSpec.model_validate({"simulate": {}} | keys)
    return StateSpaceForecaster(data, spec, data.samples.times[-1:] + 10)


def blur(data, sample, variance):
    """Add noise of this variance, over p (1 - p), to one pool."""
    p = data.counts[:, sample] / data.depth[:, sample]
    p += np.random.default_rng(sample).normal(0, np.sqrt(variance * p * (1 - p)))
    data.counts[:, sample] = np.round(np.clip(p, 0, 1) * data.depth[:, sample])


def test_the_score_of_variances_is_the_slope_of_the_likelihood():
    series = Observations(unlinked(1, snps=20)[0]).series(1 / 500, 0.002, 3.0)
    score = score_of_variances(series, np.hstack([series.diversity, series.drift]))[0]
    cell = np.zeros((4, 4))
    cell[1, 2] = 1e-7
    noisier = replace(series, noise=series.noise + cell * series.diversity[:, None])
    for column, moved in ((2, noisier), (6, replace(series, pace=series.pace + cell))):
        slope = (moved.log_likelihood_of_drift() - series.log_likelihood_of_drift()).sum() / 1e-7
        assert score[1, column] == pytest.approx(slope, rel=1e-3)


def test_a_noisy_pool_gets_its_own_noise():
    data = unlinked(2, snps=1500, replicates=5)[0]
    blur(data, 7, 0.06)
    noise = fitted(data).drift.noise_of(data.samples)
    assert noise[7] == pytest.approx(0.06, rel=0.3)
    assert np.delete(noise, 7).max() < 0.01


def test_an_undersized_founder_pool_makes_no_discoveries():
    data = unlinked(3, snps=2000, replicates=8, times=(0, 30), ne=5000, depth=400, pool=10_000)[0]
    data = data.of_samples(np.r_[0, 8:16])
    data.samples.replicate[0] = FOUNDERS
    blur(data, 0, 0.01)
    model = fitted(data)
    assert model.drift.noise_of(data.samples)[0] == pytest.approx(0.01, rel=0.25)
    assert (model.scan().fdr < 0.05).sum() == 0


def test_ne_by_interval_finds_a_bottleneck_and_replicates_stay_apart():
    data = unlinked(4, snps=1500, replicates=5, times=(0, 50, 60), depth=200)[0]
    generation = np.repeat([0, 10, 20], 5)
    model = fitted(replace(data, samples=replace(data.samples, generation=generation)))
    by_interval = [row["estimate"] for row in model.describe()["state_space"]["ne_by_interval"]]
    assert by_interval == pytest.approx([60, 300], rel=0.3)
    assert model.drift.pools.return_rate < 0.002


def test_ne_by_replicate_finds_a_small_one():
    start = np.linspace(0.2, 0.8, 1500)
    data, small = (unlinked(ne, 1500, 5, ne=ne, depth=200, start=start)[0] for ne in (400, 100))
    data.counts[:, ::5], data.depth[:, ::5] = small.counts[:, ::5], small.depth[:, ::5]
    by_replicate = fitted(data).describe()["state_space"]["ne_by_replicate"]
    assert list(by_replicate.values()) == pytest.approx([100, 400, 400, 400, 400], rel=0.3)


def test_replicates_that_return_to_their_mean_are_forecast_to():
    data, rng = (
        unlinked(5, snps=1000, replicates=8, times=(0, 10, 20), depth=300)[0],
        np.random.default_rng(5),
    )
    own = [np.zeros((1000, 8))]
    for sd in (0.14, 0.11, 0.11):  # the spread stays as it is after the first interval
        own.append(0.6 * own[-1] + rng.normal(0, sd, (1000, 8)))
    data.counts[:] = rng.binomial(data.depth, np.clip(0.5 + np.hstack(own[:3]), 0, 1))
    forecast = fitted(data).forecast(slice(0, 1000)).mean[..., 0] - 0.5
    assert np.abs(forecast - own[3]).mean() < 0.95 * np.abs(own[2] - own[3]).mean()


def test_a_takeover_that_has_begun_is_forecast_to_go_on():
    training, later = clonal(11, times=(0, 4, 8, 16, 26), snps=1000)[0].split(16)
    model, rows = fitted(training), slice(0, 1000)
    ours = against_reads(later, model.forecast(rows))
    still = against_reads(later, NoChange(training, later.samples.times).forecast(rows))
    assert model.describe()["state_space"]["takeover"]
    assert ours["coverage"] > 0.85 and ours["absolute_error"] < 1.05 * still["absolute_error"]


def test_noise_at_every_later_time_is_no_takeover():
    data = unlinked(12, snps=1000, replicates=5, ne=5000)[0]
    for sample in range(5, 20):
        blur(data, sample, 0.02)
    assert not fitted(data).drift.pools.takeover


def test_haploids_have_half_the_s_and_twice_the_ne_and_the_same_forecast():
    diploid = unlinked(6, snps=300, s=np.r_[np.full(20, 0.03), np.zeros(280)])[0]
    haploid, rows = replace(diploid, ploidy=1), slice(0, 300)
    two, one = fitted(diploid), fitted(haploid)
    assert one.drift.ne == pytest.approx(2 * two.drift.ne, rel=0.01)
    assert one.scan().s == pytest.approx(two.scan().s / 2, abs=1e-4)
    assert one.forecast(rows).mean == pytest.approx(two.forecast(rows).mean, abs=1e-3)
    assert estimate_ne(haploid, None) == pytest.approx(2 * estimate_ne(diploid, None))
    assert estimate_s(haploid) == pytest.approx(estimate_s(diploid) / 2)
    still = [
        WrightFisher(d, np.array([600 / d.ploidy]), np.zeros(300), np.array([40])) for d in (haploid, diploid)
    ]
    assert still[0].forecast(rows).sd == pytest.approx(still[1].forecast(rows).sd, abs=1e-4)


def test_the_exact_likelihood_agrees_with_a_forward_sum():
    rng, times, ne = np.random.default_rng(7), np.array([0, 5, 12]), np.array([100.0, 200.0])
    observed, size = rng.uniform(0.2, 0.5, (1, 2, 3)), np.full((1, 2, 3), 20.0)
    found = er_exact.log_likelihood(observed, size, times, ne)[0]
    size = size / (1 + size * observed * (1 - observed) * er_exact.LOGIT_STEP**2 / 6)
    read = np.clip(er_exact.GRID, er_exact.ERROR_RATE, 1 - er_exact.ERROR_RATE)
    seen = (read ** observed[..., None] * (1 - read) ** (1 - observed[..., None])) ** size[..., None]
    expected = []
    for first, second in zip(
        er_exact.transitions(12, 5, 100.0), er_exact.transitions(12, 7, 200.0), strict=True
    ):
        by_start = [((np.diag(a) @ first * b) @ second * c).sum(1) for a, b, c in seen[0]]
        expected.append(np.log(np.prod(by_start, 0)[1:-1].sum()))
    assert found - found.max() == pytest.approx(expected - max(expected), abs=1e-3)


@pytest.mark.parametrize("s", [0.1, 0.2])
def test_intervals_hold_strong_selection_on_rare_alleles(s):
    start = np.r_[np.full(150, 0.01), np.linspace(0.2, 0.8, 600)]
    data = unlinked(8, 750, 5, (0, 20, 40, 60), s=s * (start < 0.1), start=start)[0]
    scan = fitted(data).scan()
    low, high = (end[:150] for end in scan.interval)
    assert ((low <= s) & (s <= high)).mean() >= 0.88
    assert (scan.probability <= 1 - scan.fdr + 1e-9).all()
    assert (1 - scan.probability[scan.fdr <= 0.05]).mean() <= 0.05


def test_an_allele_that_fixes_between_samples_gets_a_lower_bound():
    s = np.r_[np.full(10, 0.2), np.zeros(300)]
    low, high = fitted(unlinked(9, 310, 5, (0, 200), ne=2000, s=s)[0]).scan().interval
    assert np.isinf(high[:10]).all()
    assert ((low[:10] > 0.02) & (low[:10] < 0.2)).all()


def test_the_replicates_mean_by_hand():
    data = unlinked(10, snps=5)[0]
    mean = ReplicatesMean(data, np.array([40])).forecast(slice(None)).mean
    assert mean[:, 1, 0] == pytest.approx((data.counts / data.depth)[:, -3:].mean(1))
