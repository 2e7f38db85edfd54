"""The forecasters against each other and the oracle, on the paper's twelve data sets at the quick size."""

import itertools

import numpy as np
import pytest

import popgen
from popgen.paper_runs import Runs
from popgen.paper_siekiera import comparison
from popgen.runs import read_result
from popgen.spec import BUNDLED

TARGETS, LD_NOISE, SEED = (10, 25, 50), (0, 0.04, 0.08, 0.12), 1
METHODS = ("state-space", "wright-fisher", "vae-no-w", "vae")


def run_all(folder, founders, noises):
    runs = {}
    for targets, noise, method in itertools.product(TARGETS, noises, METHODS):
        out = runs[targets, noise, method] = folder / f"{targets}-{noise}-{method}"
        changes = {"simulate.targets": targets, "simulate.ld_noise": noise, "simulate.founders": founders}
        spec = BUNDLED / "specs/er/quick.yaml"
        popgen.forecast(spec, out=out, seed=SEED, cache=folder, overrides=changes | {"method": method})
    (shares,) = comparison([Runs("er.all", list(runs.values()))]).numbers["simulated"].values()
    print(f"{founders} founders, shares of the oracle's gain:", shares)
    return runs, shares


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    return run_all(tmp_path_factory.mktemp("paper"), "paper", LD_NOISE)


@pytest.fixture(scope="module")
def coalescent(tmp_path_factory):
    return run_all(tmp_path_factory.mktemp("coalescent"), "msprime", [0])


def test_the_gains_hold_on_three_seeds(tmp_path):
    """Release 0.1.0 reached 47% and 60%, to the nearest percent."""
    runs = []
    for seed, targets, noise in itertools.product((1, 2, 3), TARGETS, LD_NOISE):
        runs.append(tmp_path / f"{seed}-{targets}-{noise}")
        changes = {"simulate.targets": targets, "simulate.ld_noise": noise, "ld.focal_snps": 0}
        popgen.forecast(BUNDLED / "specs/er/quick.yaml", out=runs[-1], seed=seed, overrides=changes)
    (shares,) = comparison([Runs("er.all", runs)]).numbers["simulated"].values()
    print("three seeds, shares of the oracle's gain:", shares)
    assert shares["state-space"]["mean, targets"] >= 0.465 and shares["state-space"]["mean, others"] >= 0.595


def rho(runs, noise, estimator):
    results = [read_result(runs[targets, noise, "state-space"]) for targets in TARGETS]
    return np.mean([result["ld"]["spearman"]["rho"][estimator][0] for result in results])


@pytest.mark.parametrize(
    ("case", "least"),
    [("mean, targets", 0.5), ("mean, others", 0.4), ("sd, targets", 0.85), ("sd, others", 0.85)],
)
def test_share_of_the_oracles_gain(case, least, paper):
    assert paper[1]["state-space"][case] >= least


@pytest.mark.parametrize("case", ["mean, targets", "mean, others", "sd, targets", "sd, others"])
def test_no_method_is_better_on_coalescent_founders(case, coalescent):
    assert max(METHODS, key=lambda method: coalescent[1][method][case]) == "state-space"


def test_intervals_on_an_even_design(paper, coalescent):
    for _, shares in (paper, coalescent):
        assert 0.85 <= shares["state-space"]["coverage"] <= 0.95


@pytest.mark.parametrize(("noise", "least"), [(0, 0.85), (0.04, 0.85), (0.12, 0.7)])
def test_ld_of_the_papers_founders(noise, least, paper):
    assert rho(paper[0], noise, "r_squared") >= least


def test_ld_of_coalescent_founders_beats_distance(coalescent):
    assert rho(coalescent[0], 0, "r_squared") > rho(coalescent[0], 0, "closeness")


@pytest.mark.parametrize("method", ["vae", "vae-no-w"])
def test_the_vae_beats_wright_fisher_away_from_targets_and_is_not_the_identity(method, paper):
    runs, shares = paper
    assert shares[method]["mean, others"] > shares["wright-fisher"]["mean, others"]
    own = [read_result(folder) for (*_, name), folder in runs.items() if name == method]
    assert min(result["scores"]["truth"]["mean_change"] for result in own) > 0.02
