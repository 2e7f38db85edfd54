"""Expected spectra against the coalescent kernel."""

import numpy as np
import pytest
from histories import random_graph

from popgen import sim_coalescent
from popgen.compiled import new_state
from popgen.fit_spec import CATALOGUE
from popgen.gan_statistics import allele_counts
from popgen.sim_history import tabulate
from popgen.sim_models import read_model
from popgen.sim_regions import Rates
from popgen.sim_spectrum import epochs_of, expected_spectrum


def largest_miss(history, sizes, rng, trees=100_000):
    """In standard errors, once a cell has been granted 1%."""
    expected = expected_spectrum(epochs_of(history), sizes)
    mut = 1 / expected.sum()
    rates = Rates(np.ones(trees, int), np.zeros((trees, 2)), np.full((trees, 1), mut))
    counts = allele_counts(sim_coalescent.simulate_regions(history, rates, new_state(rng)).alleles, sizes)
    found, expected = (
        np.bincount(np.ravel_multi_index(counts, expected.shape), minlength=expected.size),
        expected.ravel() * mut * trees,
    )
    return (abs(found - expected) / np.sqrt(1.5 * expected + 5 + (0.01 * expected) ** 2)).max()


@pytest.mark.parametrize(
    ("name", "sizes"), [("exp", [30]), ("const", [2]), ("im", [12, 8]), ("ooa2", [40, 4]), ("post", [2, 2])]
)
def test_the_catalogue(name, sizes):
    model = read_model(CATALOGUE / f"{name}.yaml")
    history = tabulate(model.graph(model.defaults()), dict(zip(model.samples, sizes, strict=True)))
    assert largest_miss(history, sizes, np.random.default_rng(1)) < 4


@pytest.mark.filterwarnings("ignore:Multiple pulses")
def test_random_graphs_are_right_or_declined():
    covered = 0
    for seed in range(120):
        rng = np.random.default_rng(seed)
        graph = random_graph(rng)
        samples = {deme.name: 4 for deme in graph.demes[:2]}
        if len(samples) == 2 and epochs_of(history := tabulate(graph, samples)):
            covered += 1
            assert largest_miss(history, [4, 4], rng, 20_000) < 4.5, seed
    assert covered >= 15
