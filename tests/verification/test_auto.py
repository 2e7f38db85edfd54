"""Curves and scenarios with no model, on histories and seeds that the priors were not tuned to."""

import demes
import numpy as np
import pytest
import stdpopsim
from fit_studies import estimate_without_a_model, log_sizes
from histories import random_curve, random_split

from popgen.compute import using_threads
from popgen.fit_history import sizes_at

TIMES = np.geomspace(100, 1e5, 200)
#: With the genome's length, and phlash 1.0.6's error at ten individuals (32 particles, 400 iterations).
PUBLISHED = {
    "HomSap Zigzag_1S14": (2e8, 0.43),
    "HomSap Africa_1T12": (1e8, 0.31),
    "BosTau HolsteinFriesian_1M13": (1e8, 0.20),
    "PapAnu SinglePopSMCpp_1W22": (5e7, 0.62),
}


def score(name, graph, individuals, bases, folder):
    """The root mean square error of log size, and the share of the truth inside the band."""
    with using_threads(None):
        found = estimate_without_a_model(graph, [2 * individuals], bases, 1, folder)
    resolved = demes.Graph.fromdict(graph | {"time_units": "generations"})
    truth, (size, low, high) = (
        np.log(sizes_at(resolved, resolved.demes[0].name, TIMES)),
        log_sizes(found.curves[0], TIMES),
    )
    errors, held = (size - truth) ** 2, ((low <= truth) & (truth <= high)).mean()
    error, old = errors.mean() ** 0.5, errors[TIMES > 1000].mean() ** 0.5
    print(f"\n{name}, {individuals}: error {error:.2f} ({old:.2f} from 1,000); {held:.0%} held", end="")
    return error, held


def test_curves_of_published_models(tmp_path):
    scores = []
    for name, (bases, _) in PUBLISHED.items():
        species, model = name.split()
        graph = stdpopsim.get_species(species).get_demographic_model(model).model.to_demes()
        scores.append(score(name, {"demes": graph.asdict_simplified()["demes"]}, 10, bases, tmp_path))
    error, held = np.mean(scores, axis=0)
    assert held >= 0.9
    assert error <= 0.8 * np.mean([peer for _, peer in PUBLISHED.values()])


@pytest.mark.parametrize("individuals", [1, 10, 100])
def test_bands_on_random_histories(tmp_path, individuals):
    scores = [
        score(f"history {seed}", random_curve(seed), individuals, 5e7, tmp_path) for seed in range(1, 7)
    ]
    assert np.mean(scores, axis=0)[1] >= 0.9


def test_scenarios(tmp_path):
    kept, false_flow, errors = [], [], []
    for seed in range(1, 31):
        name, graph, split = random_split(seed)
        with using_threads(None):
            found = estimate_without_a_model(graph, [20, 20], 5e7, seed, tmp_path, contig_bases=5e5)
        chosen, left = (
            found.entries["scenario"],
            [one["name"] for one in found.entries["scenarios"] if one["kept"]],
        )
        kept.append(name in left)
        false_flow += [chosen != name] if name == "isolation" else []
        if name != "one-population":
            estimate = found.estimates["T_split"]
            errors.append(abs(estimate.value / split - 1))
            print(
                f"\n{name}: {chosen} of {left}; split "
                f"{np.round([estimate.value / split, *np.divide(estimate.interval, split)], 2)}",
                end="",
            )
        else:
            print(f"\n{name}: {chosen} of {left}", end="")
    print(f"\n{np.mean(kept):.0%} kept; {sum(false_flow)} false flows; median error {np.median(errors):.0%}")
    assert np.mean(kept) >= 0.95 and np.mean(false_flow) <= 0.05 and np.median(errors) <= 0.15
