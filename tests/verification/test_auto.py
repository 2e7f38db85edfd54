"""Curves and scenarios with no model, on histories and seeds that the priors were not tuned to."""

import numpy as np
import pytest
from auto_histories import PUBLISHED, TIMES, curve_score, published_curve, random_curve, random_split
from fit_studies import estimate_without_a_model, log_sizes

from popgen.compute import using_threads


def score(name, graph, individuals, folder, bases=5e7, contig_bases=2.5e6):
    with using_threads(None):
        found = estimate_without_a_model(graph, [2 * individuals], bases, 1, folder, contig_bases)
    error, old, held = curve_score(graph, *log_sizes(found.curves[0], TIMES))
    print(f"\n{name}, {individuals}: error {error:.2f} ({old:.2f} from 1,000); {held:.0%} held", end="")
    return error, held


@pytest.mark.parametrize("individuals", [1, 10, 100])
def test_bands_on_published_models(tmp_path, individuals):
    scores = [
        score(name, published_curve(name), individuals, tmp_path, *size) for name, size in PUBLISHED.items()
    ]
    assert np.mean(scores, axis=0)[1] >= 0.9


@pytest.mark.parametrize("individuals", [1, 10, 100])
def test_bands_on_random_histories(tmp_path, individuals):
    scores = [score(f"history {seed}", random_curve(seed), individuals, tmp_path) for seed in range(1, 7)]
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
