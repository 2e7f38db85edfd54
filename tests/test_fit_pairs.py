import numpy as np
import pytest
from scipy.linalg import expm

from popgen.fit_pairs import HomozygousRuns, PairModel

STARTS = np.append(0, np.geomspace(100, 2e5, 11))


def model_at(point):
    return PairModel(STARTS, np.exp(point[:-2]), 1.25e-8, *np.exp(point[-2:]))


def plain_log_likelihood(model, chains):
    generator, emission, root = model.matrices()
    total = 0.0
    for runs in chains:
        vector = root
        for n, run in enumerate(runs):
            vector = vector @ expm(generator * run) * (emission if n + 1 < len(runs) else 1)
            total, vector = total + np.log(vector @ root), vector / (vector @ root)
    return total


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_and_scores_agree_with_matrix_exponentials(seed):
    rng = np.random.default_rng(seed)
    point = np.log([*1e4 * np.exp(rng.normal(0, 0.7, len(STARTS))), 1e-8, 2e-6])
    chains = [10 ** rng.uniform(1, 4.5, count) for count in (30, 1)]
    cells = [np.array([0, 7, 30]), np.array([0, 1])]
    value, scores = HomozygousRuns(chains, cells, np.zeros(3, int), np.ones(3) / 3, 1).scores(model_at, point)
    plain = plain_log_likelihood(model_at(point), chains)
    slopes = [
        (plain_log_likelihood(model_at(point + step), chains) - plain) / 1e-5
        for step in np.eye(len(point)) * 1e-5
    ]
    assert value == pytest.approx(plain, rel=1e-7)
    np.testing.assert_allclose(scores.sum(axis=0), slopes, atol=2e-3)


def test_a_constant_size_has_heterozygosity_theta():
    generator, emission, root = PairModel(STARTS, np.full(len(STARTS), 1e4), 1.25e-8, 1e-8, 0).matrices()
    assert root**2 @ emission == pytest.approx(4 * 1e4 * 1.25e-8, rel=1e-3)
    np.testing.assert_allclose((generator + np.diag(emission)) @ root, 0, atol=1e-12)
