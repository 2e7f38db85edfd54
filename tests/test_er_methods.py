"""Each fast routine of the forecasters against its plain twin."""

from dataclasses import replace

import numpy as np
import pytest
from er_experiments import unlinked
from er_twins import interval_plain, simulate_wright_fisher
from scipy import linalg, optimize, special, stats

from popgen import er_neighbours
from popgen.compute import load_keras
from popgen.er_baselines import WrightFisher, consensus, estimate_ne, estimate_s
from popgen.er_data import FOUNDERS, Frequencies, Samples
from popgen.er_ld import LdBaselines, spearman_by_threshold
from popgen.er_moments import interval, project, score_counts
from popgen.er_posterior import Observations, Prior
from popgen.er_scores import cmh_statistic, relative_distance
from popgen.er_spec import Vae
from popgen.er_vae import line_up


@pytest.mark.parametrize(
    ("start", "s", "ne"), [(0.5, 0, 100), (0.1, 0.1, 300), (0.8, -0.2, 500), (0.03, 0, 200)]
)
def test_wright_fisher_moments_agree_with_binomial_runs(start, s, ne):
    data = unlinked(1, snps=1, replicates=1, times=(0, 5))[0]
    data = replace(data, counts=np.full((1, 2), round(100 * start)), depth=np.full((1, 2), 100))
    found = WrightFisher(data, np.array([float(ne)]), np.array([float(s)]), np.array([45])).forecast(
        slice(None)
    )
    runs = simulate_wright_fisher(np.full(20_000, start), s, ne, 40, np.random.default_rng(2))
    assert found.mean.item() == pytest.approx(runs.mean(), abs=0.006)
    assert found.sd.item() == pytest.approx(runs.std(), rel=0.06)


def test_uncertain_selection_agrees_with_binomial_runs():
    rng = np.random.default_rng(3)
    shared = rng.normal(size=20_000)
    start = 0.3 + 0.04 * (0.6 * shared + 0.8 * rng.normal(size=20_000))
    runs = simulate_wright_fisher(start, 0.01 + 0.02 * shared, 400, 50, rng)
    cells = [np.full((1, 1), value) for value in (0.3, 0.04**2 / 0.21, 0.5, 1.0)]
    mean, sd = project(*cells, np.full((1, 1, 1), 0.6), np.full((1, 1), 50 / 800)).ravel()
    assert mean == pytest.approx(runs.mean(), abs=0.006) and sd == pytest.approx(runs.std(), rel=0.04)


def test_tabulated_intervals_agree_with_exact_quantiles():
    rng = np.random.default_rng(4)
    mean = special.expit(rng.normal(0, 2, 3000))
    sd = np.sqrt(mean * (1 - mean) * 10 ** rng.uniform(-5, -0.5, 3000))
    low, high = interval_plain(mean, sd)
    assert interval(mean, sd)[0] == pytest.approx(np.minimum(low, mean), abs=2e-3)
    assert interval(mean, sd)[1] == pytest.approx(np.maximum(high, mean), abs=2e-3)


@pytest.mark.parametrize(("mean", "spread", "depth"), [(0.3, 0.05, 40), (0.98, 0.001, 1500)])
def test_count_scores_agree_with_scipy(mean, spread, depth):
    size, counts = 1 / spread - 1, np.arange(depth + 1)
    law = stats.betabinom(depth, mean * size, (1 - mean) * size)
    log_score, crps, covered = score_counts(
        *(np.full(depth + 1, v) for v in (mean, spread)), counts, 0 * counts + depth
    )
    distance = np.abs(counts[:, None] - counts) / depth
    mass = law.pmf(counts)
    assert log_score == pytest.approx(law.logpmf(counts))
    assert crps == pytest.approx(distance @ mass - mass @ distance @ mass / 2)
    assert covered @ mass == pytest.approx(0.9)


def test_relative_distance_by_hand():
    true, last = np.array([[[0.5], [0.7]]]), np.array([[0.4, 0.4]])
    found = relative_distance(true, last, Frequencies(np.array([[[0.52], [0.58]]]), np.full((1, 2, 1), 0.04)))
    assert found["mean"].item() == pytest.approx(0.05 - 0.2) and found["sd"].item() == pytest.approx(
        0.05 - 0.1
    )


def test_cmh_of_one_replicate_is_the_chi_square_test():
    data = unlinked(5, snps=1, replicates=1, times=(0, 40))[0]
    table = np.array([data.counts[0], data.depth[0] - data.counts[0]], float)
    pearson = stats.chi2_contingency(table, correction=False).statistic
    assert cmh_statistic(data)[0] == pytest.approx(pearson * (table.sum() - 1) / table.sum())


def test_pool_seq_recovers_ne():
    assert estimate_ne(unlinked(6, snps=10_000, ne=250)[0], None) == pytest.approx(250, rel=0.08)


def test_consensus_leaves_out_replicates_that_lost_the_allele():
    paths = np.array([[[0.2, 0.0, 0.0, 0.0], [0.0, 0.0, 0.4, 0.0], [0.4, 0.6, np.nan, 0.0]]])
    assert consensus(paths)[0] == pytest.approx([0.2, 0.3, 0.4, 0.0])


def test_s_agrees_with_fits_of_one_snp_at_a_time():
    times = np.arange(0, 61, 10)
    data = unlinked(7, snps=60, times=times, s=0.04, start=np.full(60, 0.3))[0]
    linear, automatic, curved = estimate_s(data), estimate_s(data, "automatic"), 0
    for row, path in enumerate(consensus(data.frequencies())):
        steps, logit = np.abs(np.diff(path)), special.logit(path)
        if steps[-1] < 0.01 * steps.max():
            continue
        expected = 2 * np.polyfit(times, logit, 1)[0]
        assert linear[row] == pytest.approx(expected)
        fit, covariance = np.polyfit(times, logit, 2, cov=True)
        if 2 * stats.t.sf(abs(fit[0]) / covariance[0, 0] ** 0.5, 4) < 0.1:
            curved += 1
            expected = optimize.curve_fit(
                lambda t, s, a=logit[0]: special.expit(a + s * t / 2), times, path, 0.1
            )[0][0]
        assert automatic[row] == pytest.approx(expected, rel=1e-3)
    assert curved > 3 and linear.mean() == pytest.approx(0.04, rel=0.1)


PRIOR = Prior(np.array([0, 0.01, 0.08]), np.array([0.6, 0.3, 0.1]), 40.0, 90.0)


def awkward_series(snps):
    """Uneven generations, a shared founder sample, missing samples, and a head start."""
    data = unlinked(8, snps=snps, times=(0, 4, 15, 21), s=np.linspace(-0.1, 0.1, snps))[0]
    data.depth[::2, 7] = data.counts[::2, 7] = 0
    data.samples.replicate[0] = FOUNDERS
    return Observations(data).series(
        1 / 500, np.linspace(0, 0.01, 16).reshape(4, 4), 3.0, np.linspace(0.5, 2, 16).reshape(4, 4)
    )


def test_the_kalman_posterior_agrees_with_one_dense_normal_distribution():
    series, future = awkward_series(6), np.array([30.0, 50.0])
    found, evidence = series.posterior(PRIOR, future), series.log_likelihood_of_scales(PRIOR)
    for snp in range(6):
        # The unknowns are 4 rows of 4 true frequencies, the last row the founders', and 2 sums of s ahead.
        steps = np.diff(np.diff(PRIOR.covariance(np.r_[series.times, future]), axis=0), axis=1)
        moves = np.zeros((18, 5))
        moves[:16, :3] = np.tile(np.tri(4, 3, -1) * series.response[snp], (4, 1))
        moves[16:, 3:] = np.tri(2)
        drifted, neutral = np.cumsum(series.drift[snp] * series.pace, 1), np.zeros((18, 18))
        neutral[:16, :16] = linalg.block_diag(*(np.minimum.outer(own, own) for own in drifted)) + 1e3
        seen = np.flatnonzero(np.isfinite(series.noise[snp]).ravel())
        y, noise = series.observed[snp].ravel()[seen], np.diag(series.noise[snp].ravel()[seen])
        means, squares, fits = [], [], []
        for scale in PRIOR.scales:
            joint = neutral + scale**2 * moves @ steps @ moves.T
            of_data = joint[np.ix_(seen, seen)] + noise
            gain = np.linalg.solve(of_data, joint[seen]).T
            means.append(gain @ y)
            squares.append(joint - gain @ joint[seen] + np.outer(means[-1], means[-1]))
            fits.append(stats.multivariate_normal(cov=of_data).logpdf(y))
        weights = special.softmax(np.log(PRIOR.weights) + fits)
        mean = weights @ means
        covariance = np.tensordot(weights, squares, 1) - np.outer(mean, mean)
        assert evidence[snp] == pytest.approx(np.array(fits) - fits[0], abs=1e-3)
        assert np.r_[found.mean[snp].ravel(), found.ahead[snp]] == pytest.approx(
            np.r_[mean[:12], mean[16:]], abs=1e-4
        )
        variances = np.r_[found.variance[snp].ravel(), found.ahead_variance[snp]]
        assert variances == pytest.approx(np.delete(np.diag(covariance), range(12, 16)), rel=1e-3)
        assert found.covariance[snp] == pytest.approx(covariance[3:12:4, 16:], rel=1e-2, abs=1e-6)
        assert series.shrunk_s(PRIOR)[1][snp] == pytest.approx(1 - weights[0], abs=1e-3)


def test_guides_agree_with_a_sum_over_neighbours(monkeypatch):
    monkeypatch.setattr(er_neighbours, "WINDOW", 40)
    series, contig = awkward_series(300), np.arange(300) // 170
    alone = series.posterior(PRIOR, np.array([30.0]))
    axes, variances = er_neighbours.signal_axes(series, PRIOR)
    found = er_neighbours.Neighbours(axes, variances, 10, PRIOR).guide(series, alone, contig)
    changes = er_neighbours.scaled_changes(series, alone)
    seen = changes[:, :-1].reshape(300, -1) @ axes
    start = special.logit(np.clip(alone.mean[..., 0].mean(1), 0.01, 0.99))
    copied = er_neighbours.COPY_CORRELATION * variances / (1 + variances)
    apart = np.sqrt(1 + variances * (1 - er_neighbours.COPY_CORRELATION * copied))
    for snp in (0, 127, 128, 169, 170, 299):
        total = er_neighbours.ODDS_OF_NO_COPY * stats.norm.pdf(seen[snp], 0, np.sqrt(1 + variances)).prod()
        guide = total * changes[snp]
        for other in np.flatnonzero((contig == contig[snp]) & (np.abs(np.arange(300) - snp) <= 40)):
            for sign in (1, -1) * int(other != snp):
                weight = 1 / (abs(other - snp) + 10) / (2 / np.arange(11, 51)).sum()
                weight *= np.exp(-(((start[snp] - sign * start[other]) / er_neighbours.START_SD) ** 2) / 2)
                weight *= stats.norm.pdf(seen[snp], sign * copied * seen[other], apart).prod()
                total, guide = total + weight, guide + weight * sign * changes[other]
        expected = er_neighbours.mean_frequency(series)[snp] + guide / total * np.sqrt(
            series.diversity[snp, 0]
        )
        assert found.observed[snp] == pytest.approx(expected, abs=1e-4)


def test_ld_baselines_agree_with_their_definitions():
    data = unlinked(9, snps=12, replicates=1)[0]
    first, second = np.arange(11), np.arange(1, 12)
    baselines, paths = LdBaselines(data, 3), data.frequencies()[:, 0, :3].astype(float)
    for a, b, ldx, cosine in zip(
        paths, paths[1:], baselines.ldx(first, second), baselines.scalar_product(first, second), strict=False
    ):
        p, q, r_squared = a[0], b[0], np.linspace(0, 1, 20_001)
        d = np.sqrt(r_squared * p * (1 - p) * q * (1 - q))
        product = (p * q + d) * (p * (1 - q) - d) * ((1 - p) * q - d) * ((1 - p) * (1 - q) + d)
        assert ldx == pytest.approx(r_squared[product.argmax()], abs=2e-4)
        assert cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), rel=1e-5)


def test_filtered_spearman_agrees_with_scipy_under_ties():
    rng = np.random.default_rng(10)
    truth, change = rng.integers(0, 20, 500), rng.uniform(0, 0.1, 500)
    estimate = (rng.normal(size=500) - truth / 10).round(1)
    found = spearman_by_threshold({"a": estimate}, truth, change)
    assert len(found["threshold"]) == 10
    for threshold, rho in zip(found["threshold"], found["rho"]["a"], strict=True):
        assert rho == pytest.approx(
            stats.spearmanr(estimate[change >= threshold], truth[change >= threshold])[0]
        )


def test_banded_attention_agrees_with_one_window_at_a_time():
    keras = load_keras()
    from er_network_twin import PerWindow

    from popgen.er_network import VaeNetwork

    rng = np.random.default_rng(11)
    network = VaeNetwork(Vae(), 6, True, rng)
    rows = np.pad(line_up(np.repeat([0, 1], [130, 70]), 50), (50, 0), constant_values=-1)
    frequencies, present = rng.random((350, 6), np.float32), (rows >= 0).astype(np.float32)
    noise = rng.standard_normal((250, 10), np.float32)
    windows = np.arange(250)[:, None] + np.arange(101)
    banded = keras.ops.convert_to_numpy(network((frequencies[None], present[None], noise[None])))[0]
    plain = keras.ops.convert_to_numpy(
        PerWindow(network)((frequencies[windows], present[windows], noise[:, None]))
    )
    real = present[50:300] > 0
    assert banded[real] == pytest.approx(plain[real, 0], rel=1e-4)
    frequencies[rows >= 130] = 0.5
    changed = keras.ops.convert_to_numpy(network((frequencies[None], present[None], noise[None])))[0]
    assert (changed[:130] == banded[:130]).all() and (changed[180:] != banded[180:]).all()


def test_the_grid_holds_each_sample_and_lends_the_first_ones_to_replicates_that_lack_their_own():
    replicate, generation = np.array([FOUNDERS, 0, 1, 0, 1]), np.array([0, 0, 5, 9, 9])
    samples = Samples(("a", "b"), replicate, generation, np.ones(5))
    assert samples.on_grid(np.array([[1, 2, 4, 8, 16]])).tolist() == [[[2, 0, 8], [3, 4, 16]]]
