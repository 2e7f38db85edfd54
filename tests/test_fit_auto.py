import numpy as np
import pytest
import yaml
from fit_studies import estimate_without_a_model, log_sizes

from popgen.fit_expected import Quadratic, StudentPrior, minimise


def test_draws_under_a_normal_prior_are_the_normal_posterior():
    prior = StudentPrior(np.eye(2), np.array([1.0, -1]), np.array([1.0, 2]), np.full(2, 1e6))
    data, point = Quadratic(0, np.array([0.5, 1]), np.array([[2.0, 1], [1, 3]])), np.array([0.3, 0.2])
    draws, both = prior.draws(point, data, slice(0), np.random.default_rng(1)), data.plus(prior.at(point))
    covariance = np.linalg.inv(both.information)
    np.testing.assert_allclose(draws.mean(axis=0), point - covariance @ both.gradient, atol=0.04)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.03)


def test_a_search_stops_at_a_bound_and_moves_along_it():
    slopes = 20 * np.array([[1.0, 0], [1, 1]])
    point, _ = minimise(
        lambda x: Quadratic.of_squares(slopes @ (x - [3, 0]), slopes),
        np.zeros(2),
        np.array([[-5, -5], [1, 5]]),
    )
    np.testing.assert_allclose(point, [1, 2], atol=0.02)


@pytest.mark.parametrize("individuals", [1, 6])
def test_a_curve_finds_a_fall_in_size(tmp_path, individuals):
    epochs = [{"start_size": 20_000, "end_time": 6000}, {"start_size": 4000}]
    found = estimate_without_a_model(
        {"demes": [{"name": "A", "epochs": epochs}]}, [2 * individuals], 2e7, 1, tmp_path
    )
    size, low, high = log_sizes(found.curves[0], [2000, 30_000])
    np.testing.assert_allclose(size, np.log([4000, 20_000]), atol=0.4)
    assert high[0] < low[1]


def test_secondary_contact_is_told_from_the_others(tmp_path):
    graph = yaml.safe_load("""
        demes:
          - {name: ancestor, epochs: [{start_size: 10000, end_time: 20000}]}
          - {name: A, ancestors: [ancestor], epochs: [{start_size: 6000}]}
          - {name: B, ancestors: [ancestor], epochs: [{start_size: 15000}]}
        migrations: [{source: A, dest: B, rate: 1.0e-4, start_time: 1500}]
    """)
    found = estimate_without_a_model(graph, [16, 16], 3e7, 1, tmp_path)
    values = {name: one.value for name, one in found.estimates.items()}
    assert found.entries["scenario"] == "secondary-contact"
    assert values["T_split"] == pytest.approx(20_000, rel=0.3)
    assert values["m_1_to_2"] > 5 * values["m_2_to_1"]
