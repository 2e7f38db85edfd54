"""What a fit searches, where it starts, and what is said of it. Exact spectra stand for the data."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from genomes import study

from popgen.fit_compare import _history_parameters, _shared_features
from popgen.fit_design import Effort, Round, Simulator
from popgen.fit_emulator import Emulator
from popgen.fit_setup import set_up
from popgen.fit_spec import CATALOGUE, FitSpec
from popgen.fit_start import first_design
from popgen.fit_theory import ExactFeatures, Theory
from popgen.fit_verdict import Verdict, _likely_cause, _of_linkage
from popgen.sim_history import tabulate
from popgen.sim_models import Estimate, Parameter, Space, read_model
from popgen.sim_spectrum import epochs_of, expected_spectrum
from popgen.spec import load_spec

FLY = {"N_anc": 4e5, "N1": 8e5, "N2": 1.3e6, "T_split": 1e6, "m_1_to_2": 1.5e-6, "m_2_to_1": 1.5e-6}
FLY |= {"contact": 0.1}
MUT, BASES = 3e-9, 5e6


@pytest.fixture(scope="module")
def posed(tmp_path_factory):
    """Sets up a fit to the spectrum of a large population in secondary contact."""
    folder, model = tmp_path_factory.mktemp("fly"), read_model(CATALOGUE / "secondary-contact.yaml")
    history = tabulate(model.graph(FLY), {"pop1": 10, "pop2": 8})
    counts = (expected_spectrum(epochs_of(history), [10, 8]) * MUT * BASES).round()
    (folder / "a.fs").write_text(f'11 9 unfolded "a" "b"\n{" ".join(map(str, counts.ravel()))}\n')

    def pose(data=(), **keys):
        data = {"spectrum": folder / "a.fs", "sequence_length": BASES} | dict(data)
        spec = {"model": "secondary-contact", "data": data, "fixed": {"mut": MUT}} | keys
        return set_up(load_spec(FitSpec, spec), folder)

    return pose


def test_catalogue_ranges_follow_the_data_unless_given(posed):
    free = posed(ranges={"N1": [1, 2]}).space.free
    assert free.pop("N1").range == (1, 2)
    assert all(free[name].range[0] < FLY[name] < free[name].range[1] for name in FLY.keys() - {"N1"})
    assert free["m_1_to_2"].range[1] < 1e-4
    assert posed(method="anneal").space.free["N1"].range == (1000, 100_000)


def test_a_study_keeps_the_ranges_that_hold_its_truth(tmp_path):
    def sizes(truth):
        return study(tmp_path, "const", (6,), 5e5, truth)[1].space.free["Ne"].range

    assert sizes({"Ne": 20_000}) == (1000, 30_000)
    assert sizes({"Ne": 50_000, "reco": 1e-9})[1] > 500_000


def test_the_search_starts_at_the_history(posed):
    problem = posed(clean=True).problem
    space, evidence = problem.space, problem.evidence
    simulator = Simulator(problem.generator, space, evidence, Effort.of(space, evidence, 1))
    design, _ = first_design(problem, simulator, np.random.default_rng(1))
    middle = space.values(np.median(design, axis=0))
    assert all(middle[name] == pytest.approx(FLY[name], rel=0.25) for name in ("N1", "N2", "T_split"))


def test_a_spectrum_is_of_whole_individuals_who_may_be_inbred(posed):
    setup = posed({"haplotypes": {"a": 9, "b": 4}})
    assert setup.generator.layout.genome.populations == {"a": 8, "b": 4}
    assert {"inbreeding_1", "inbreeding_2"} <= setup.space.free.keys()


def test_what_is_not_used_is_named(posed):
    assert any("reco is not inferred" in note for note in posed(infer=["N1", "reco"]).notes)
    assert any("mutation rate sets no scale" in note for note in posed({"sequence_length": "unknown"}).notes)


def test_relative_units_follow_the_graph_not_their_names(posed, tmp_path):
    text = (CATALOGUE / "isolation.yaml").read_text().replace("unit: generations", "unit: gens")
    (tmp_path / "own.yaml").write_text(text.replace("unit: individuals", "unit: birds", 2))
    problem = posed({"sequence_length": "unknown"}, model=tmp_path / "own.yaml").problem
    found = problem.reported(
        {name: Estimate(one, 5000, "estimated") for name, one in problem.space.free.items()}
    )
    assert [found[name].value for name in ("N_anc", "N1", "N2", "T_split")] == [1, 0.5, 0.5, 0.25]


def test_the_verdict_names_only_what_was_tried(tmp_path):
    def first(**keys):
        return study(tmp_path, "const", (10,), clean=False, **keys)[1].problem

    even = first()
    assert _of_linkage(even) == ""
    assert "even with hotspots" in _of_linkage(even.fallback().fallback())
    assert "hotspots" not in _of_linkage(replace(even, linkage="local").fallback())
    assert "`reco` is unknown" in _of_linkage(even.fallback())
    assert "`reco`" not in _of_linkage(first(fixed={"reco": 1e-8}).fallback())
    features = even.evidence.features.items
    linked = next(one for one in features if one.family == "linkage")
    assert "hotspots" not in _likely_cause(linked, 0.1, features, "uneven")
    assert "8 parameters" in Verdict("rejected", [], "", list("abcdefgh"), "")._widening


def test_runs_are_compared_on_what_they_measure_alike():
    phased = SimpleNamespace(claimed={"density": 0, "r²": 1, "own": 2}, observed=[-7.0, -1.0, 0.0])
    unphased = SimpleNamespace(claimed={"r²": 0, "density": 1}, observed=[-0.9, -7.0])
    assert _shared_features([phased, unphased]) == ["density"]
    assert _history_parameters({"parameters": dict.fromkeys(["Ne", "reco", "hotspots", "inbreeding_2"])}) == 1


def test_theory_mends_a_polynomial_that_misses_the_ridge():
    """Features that no cubic follows over the design, with a narrow curved posterior."""
    space, rng = Space(dict.fromkeys("ab", Parameter(range=(0, 1))), {}), np.random.default_rng(0)

    def features(point):
        return np.array([np.exp(5 * point[0]) * point[1] + np.sin(9 * point[0]), point[1] / 3])

    design, observed, unit = rng.random((200, 2)), features([0.3, 0.5]), np.eye(2)
    made = Round(
        design, np.array(list(map(features, design))) + 0.01 * rng.normal(size=(200, 2)), 1e-4 * unit
    )
    misfits = []
    for exact in (None, ExactFeatures(features, np.ones(2, bool))):
        emulator = Theory(space, observed, exact).sharpened(made, unit, unit / 0.03, rng)
        draws = emulator.posterior(observed, unit / 0.03, 300, rng)
        misfits.append(
            np.median((((np.array(list(map(features, draws))) - observed) / 0.03) ** 2).sum(axis=1))
        )
    assert misfits[0] > 10 and misfits[1] < 3


def test_a_profile_holds_the_narrow_end_of_a_ridge_and_is_normal_elsewhere():
    """Every `a` fits, but at low `a` only a sliver of `b` does. `c` is known to 0.02."""
    space, rng = Space(dict.fromkeys("abc", Parameter(range=(0, 1))), {}), np.random.default_rng(0)
    a, b, c = (design := rng.random((500, 3))).T
    features = np.column_stack([400 * (1 - a) ** 2 * (b - 0.5), (c - 0.5) / 0.02])
    emulator = Emulator(space, design, features + 1e-3 * rng.normal(size=features.shape))
    draws = emulator.posterior(np.zeros(2), None, 2000, rng)
    ends = emulator.profile(np.zeros(2), np.eye(2), draws)
    low, high = ends.min(axis=0), ends.max(axis=0)
    assert np.quantile(draws[:, 0], 0.025) > 0.3 and low[0] < 0.05
    assert [low[2], high[2]] == pytest.approx([0.5 - 0.033, 0.5 + 0.033], abs=0.002)
