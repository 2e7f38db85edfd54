"""Whole fits, by both methods: their outputs, their resumption and their refusals."""

import json
import resource
import subprocess
import sys

import demes
import numpy as np
import pytest
from fit_studies import estimate
from genomes import contigs_of, study, training_of, write_panel, write_vcf

import popgen
from popgen import fit_steps, gan_anneal
from popgen.fit_estimator import estimates_from
from popgen.fit_summary import estimate_lines
from popgen.gan_anneal import Annealer, failure, select
from popgen.runs import Run
from popgen.sim_models import Parameter, Space

TINY = {
    "model": "const",
    "simulate": {"Ne": 7000},
    "study": {"bases": 4e6, "contig_bases": 5e5, "haplotypes": [16]},
    "evaluation_windows": 200,
    "device": "cpu",
    "match": {"effort": 0.5, "verdict_batches": 10},
    "anneal": {"iterations": 4, "runs": 2, "batches": 5, "pretrain_sets": 2, "pretrain_batches": 10},
}

REAL = {"model": "const", "data": {"vcf": "calls.vcf"}, "fixed": {"mut": 1.25e-8}}


def numbers(result):
    return {key: result.get(key) for key in ("parameters", "accuracy", "anneal", "match", "verdict")}


@pytest.mark.parametrize("method", ["match", "anneal"])
def test_a_run_interrupted_after_every_checkpoint_ends_like_an_unbroken_one(method, tmp_path, monkeypatch):
    spec = TINY | {"method": method}
    unbroken = popgen.fit(spec, out=tmp_path / "unbroken", threads=1, cache=tmp_path)
    assert sorted(unbroken["files"]) == sorted(
        path.name for path in (tmp_path / "unbroken").glob("[!.]*.*") if path.name != "result.json"
    )
    assert 0 <= unbroken["accuracy"]["held_out"] <= 1
    assert (
        demes.load(tmp_path / "unbroken" / "model.yaml").demes[0].epochs[0].start_size
        == unbroken["parameters"]["Ne"]["estimate"]
    )

    def save_then_stop(run, name, state, save=Run.save):
        save(run, name, state)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "save", save_then_stop)
    monkeypatch.setattr(gan_anneal, "_CHECKPOINT_SECONDS", 0)
    for stops in range(40):
        try:
            resumed = popgen.fit(spec, out=tmp_path / "broken", threads=2, cache=tmp_path)
            break
        except KeyboardInterrupt:
            assert not (tmp_path / "broken" / "result.json").exists()
            assert stops < 39
    assert stops >= 5
    assert numbers(resumed) == numbers(unbroken)

    from popgen.gan_keras import keras

    assert keras.models.load_model(tmp_path / "broken" / "discriminator.keras").input_shape == (
        None,
        16 if method == "anneal" else 8,
        36,
        2,
    )


def test_matching_finds_the_truth_and_says_when_it_was_cut_short(tmp_path):
    result, _ = estimate(TINY, tmp_path)
    size = result["parameters"]["Ne"]
    assert result["converged"] and 5800 < size["low"] < 7000 < size["high"] < 8400
    assert any("Too few blocks" in note for note in result["notes"])
    assert not estimate(TINY | {"match": {"max_rounds": 2, "effort": 0.5}}, tmp_path)[0]["converged"]


def test_a_ridge_and_a_bound_get_no_tight_interval(tmp_path):
    ridge = estimate(TINY | {"infer": ["Ne", "mut", "reco"], "clean": True}, tmp_path)[0]
    assert {ridge["parameters"][name]["status"] for name in ("Ne", "mut", "reco")} == {"unidentified"}
    assert ridge["correlation"][0][1] < -0.95
    pressed = estimate(TINY | {"ranges": {"Ne": [1000, 5000]}}, tmp_path)[0]["parameters"]["Ne"]
    assert pressed["status"] == "at_bound" and pressed["low"] < 3500 and pressed["high"] == 5000


def test_intervals_are_quantiles_on_the_parameters_scale():
    space = Space({"x": Parameter(range=(1, 1e10), scale="log")}, {})
    found = estimates_from(
        space,
        np.array([0.5]),
        np.random.default_rng(0).normal(0.5, 0.1 / 1.96, (50_000, 1)),
        np.array([[0.42], [0.58]]),
    )["x"].written()
    assert np.log10([found["low"], found["estimate"], found["high"]]) == pytest.approx([4, 5, 6], abs=0.03)


@pytest.mark.parametrize(
    ("low", "caution"), [(0, "may be 0"), (1, "interval cut by the range")], ids=["zero", "limit"]
)
def test_an_interval_that_ends_on_a_limit_is_flagged(low, caution):
    draws = np.random.default_rng(0).normal(0.08, 0.05, (5000, 1))
    space = Space({"x": Parameter(range=(low, 100))}, {})
    entry = estimates_from(space, np.array([0.1]), draws[draws[:, 0] > 0], np.array([[0.05], [0.15]]))[
        "x"
    ].written()
    assert (entry["low"], entry["status"]) == (low, "one_sided")
    assert estimate_lines({"x": entry})[0].endswith(caution)


@pytest.mark.parametrize("step", ["discriminate", "evaluate", "write_report"])
def test_a_failure_after_the_estimates_does_not_cost_them(step, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(fit_steps, step, fail)
    result = popgen.fit(
        TINY | {"infer": ["Ne"], "match": {"effort": 0.1, "verdict_batches": 1}}, out=tmp_path
    )
    assert result["parameters"]["Ne"]["estimate"] == pytest.approx(7000, rel=0.15)
    assert "no room" in result["notes"][-1]
    assert {"model.yaml", "generator.h5", "scorecard.h5"} <= set(result["files"])


def test_values_that_cannot_be_simulated_are_reported(tmp_path):
    (tmp_path / "model.yaml").write_text("""
parameters:
  N: {range: [3000, 20000]}
  T1: {range: [100, 1000], default: 800}
  T2: {range: [100, 1000], default: 200}
graph: {demes: [{name: a, epochs: [{start_size: N, end_time: T1}, {end_time: T2}, {end_time: 0}]}]}
""")
    keys = {"model": str(tmp_path / "model.yaml"), "simulate": {"N": 7000}, "match": {"effort": 0.1}}
    assert any("could not be simulated" in note for note in estimate(TINY | keys, tmp_path)[0]["notes"])


def test_learned_features_join_the_match(tmp_path, monkeypatch):
    monkeypatch.setattr("popgen.fit_families._LEARNING_BATCHES", 20)
    result, _ = estimate(TINY | {"match": {"effort": 0.3, "features": ["learned"]}}, tmp_path)
    assert result["match"]["features"] == 2 + 4
    assert result["parameters"]["Ne"]["estimate"] == pytest.approx(7000, rel=0.15)


def test_annealing_moves_one_parameter_at_a_time_toward_the_truth(tmp_path):
    schedule = {"iterations": 25, "batches": 20, "proposals": 5}
    spec, setup = study(
        tmp_path,
        "const",
        [16],
        4e6,
        {"Ne": 12000},
        method="anneal",
        infer=["Ne", "singleton_loss"],
        anneal=schedule,
    )
    rng = np.random.default_rng(0)
    annealer = Annealer(spec.anneal, training_of(spec), setup.generator, setup.space, rng)
    annealer._train(start := {"Ne": 1500, "singleton_loss": 0.8}, 200, rng)
    annealer.start(start, rng)
    for _ in range(25):
        annealer.iterate(rng)
    path = np.array(
        [list(start.values()), *(list(step["parameters"].values()) for step in annealer.chain.trace)]
    )
    assert (np.diff(path, axis=0) != 0).sum(axis=1).tolist() == [
        step["accepted"] for step in annealer.chain.trace
    ]
    assert path[-1, 0] > 4000


@pytest.mark.parametrize(("as_published", "chosen"), [(True, 2), (False, 1)])
def test_selection_drops_degenerate_runs(as_published, chosen):
    runs = [
        {
            "degenerate": dead,
            "accuracy": {"simulated": accuracy},
            "distance": far,
            "as_published": as_published,
        }
        for dead, accuracy, far in [(True, 0.0, 0.1), (False, 0.7, 0.2), (False, 0.6, 0.3)]
    ]
    assert select(runs) == chosen


def test_a_run_near_the_truth_is_selected_whatever_the_discriminators_learned(tmp_path):
    spec, setup = study(tmp_path, "const", [16], 2e6, {"Ne": 12000}, method="anneal", infer=["Ne"])
    rng, outcomes = np.random.default_rng(0), []
    for size, batches in [(7000, 0), (12000, 300)]:
        annealer = Annealer(
            spec.anneal, training_of(spec)._replace(windows=500), setup.generator, setup.space, rng
        )
        if batches:
            annealer._train({"Ne": size}, batches, rng)
        annealer.start({"Ne": size}, rng)
        outcomes.append(annealer.outcome(rng))
    assert outcomes[0]["distance"] > 3 * outcomes[1]["distance"]


@pytest.mark.parametrize("as_published", [True, False])
def test_only_the_published_form_stalls_behind_a_stale_loss(tmp_path, as_published):
    schedule = {"iterations": 5, "batches": 1, "as_published": as_published}
    spec, setup = study(tmp_path, "const", [16], 2e6, method="anneal", anneal=schedule)
    rng = np.random.default_rng(0)
    annealer = Annealer(spec.anneal, training_of(spec), setup.generator, setup.space, rng)
    annealer.start({name: one.usual for name, one in setup.space.free.items()}, rng)
    annealer.chain.loss = 1e-9
    for _ in range(5):
        annealer.iterate(rng)
    outcome = {"trace": annealer.chain.trace, "degenerate": False, "accuracy": {"held_out": 0.5}}
    assert failure(outcome) == "stalled" * as_published


def test_an_annealed_run_far_from_the_data_says_so(tmp_path):
    schedule = {"iterations": 30, "batches": 5, "pretrain_sets": 1, "pretrain_batches": 100}
    spec = {"model": "const", "simulate": {"Ne": 10_000}, "study": {"haplotypes": [16], "bases": 2e6}}
    spec |= {"method": "anneal", "anneal": schedule, "infer": ["Ne"], "ranges": {"Ne": [200, 500]}}
    result = popgen.fit(spec | {"evaluation_windows": 200}, out=tmp_path)
    assert "No estimate can be trusted" in result["notes"][0]
    assert "Unlike in that paper" in (tmp_path / "report.html").read_text()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    contigs = contigs_of(study(folder, "const", [16])[1].generator.layout.genome)
    write_vcf(folder / "calls.vcf", contigs)
    write_vcf(
        folder / "few.vcf", [(name, length, at[:40], alleles[:40]) for name, length, at, alleles in contigs]
    )
    write_panel(folder / "panel.tsv", {"A": 4, "B": 4})
    (folder / "mask.bed").write_text("elsewhere\t0\t1000\n")
    return folder


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": {"vcf": "few.vcf"}}, "too few SNPs"),
        ({"data": {"vcf": "calls.vcf", "callable": "mask.bed"}}, "mask.bed"),
        ({"data": {"vcf": "calls.vcf", "panel": "panel.tsv", "haplotypes": {"Z": 4}}}, "Z"),
        ({"data": {"vcf": "calls.vcf", "panel": "panel.tsv", "haplotypes": {"A": 40}}}, "40"),
        ({"model": "im"}, "samples 2"),
        (
            {"model": "im", "data": {"vcf": "calls.vcf", "haplotypes": {"pop2": 4, "pop1": 4}}},
            "model's order",
        ),
        ({"fixed": {}}, "your species' mutation rate"),
        ({"infer": ["N1"]}, "`N1` is not a parameter"),
        ({"fixed": {"mut": 1.25}}, "fixed.mut"),
        ({"ranges": {"Ne": [5000, 100]}}, "ranges.Ne"),
    ],
)
def test_bad_input_leaves_nothing_that_looks_finished(files, tmp_path, keys, message):
    (files / "spec.yaml").write_text(json.dumps(REAL | keys))
    with pytest.raises(popgen.PopgenError, match=message):
        popgen.fit(files / "spec.yaml", out=tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} <= {"unfinished", "prepared"}


@pytest.mark.parametrize(
    "text",
    [
        "model: const\nsimulate: {}\nS: 100000",
        "model: const\nsimulate: {}\nstudy: {haplotypes: [10000000]}",
        "model: const\ndata: {vcf: spec.yaml, haplotypes: {" + ", ".join(f"p{i}: 2" for i in range(9)) + "}}",
        "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 50}1]\n" for i in range(15)),
    ],
    ids=["S", "haplotypes", "populations", "aliases"],
)
def test_the_command_refuses_past_a_limit_in_one_line_within_caps(tmp_path, text):
    def caps():
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    (tmp_path / "spec.yaml").write_text(text)
    command = [sys.executable, "-m", "popgen", "fit", tmp_path / "spec.yaml", "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=caps)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ") and "spec.yaml" in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()
