import csv
import json
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from er_experiments import as_files, design_rows, unlinked, write_rows
from test_docs import key_rows

import popgen
from popgen import PopgenError, er_store, er_vae
from popgen.er_baselines import WrightFisher
from popgen.er_spec import ForecastSpec
from popgen.paper_runs import Runs
from popgen.paper_siekiera import FIGURES
from popgen.report import png
from popgen.runs import read_result
from popgen.spec import BUNDLED, load_spec

TINY_VAE = {"steps": 30, "fine_tune_steps": 5, "rollouts": 3, "window": 5, "batch": 200, "stretch": 50}
SIMULATED = {"snps": 1500, "blocks": 10, "targets": 3, "individuals": 200, "replicates": 6, "oracle_runs": 3}


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("popgen.er_report.write_report", lambda path, *_: path.touch())


def stored(folder):
    with h5py.File(folder / "forecast.h5") as file:
        return {name: item[:] for name, item in file.items() if name != "past"}


def same(one, two):
    return all(np.array_equal(values, stored(two)[name]) for name, values in stored(one).items())


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    spec = {
        "simulate": SIMULATED | {"surviving": 0.95, "export": True, "generations": list(range(0, 41, 5))},
        "train_until": 25,
        "vae": {"steps": 900, "rollouts": 2, "window": 10, "stretch": 50},
        "ld": {"window": 10, "focal_snps": 100},
    }
    methods = ("state-space", "wright-fisher", "vae")
    return folder, {m: popgen.forecast(spec | {"method": m}, out=folder / m, cache=folder) for m in methods}


def test_the_forecast_file_and_report(study):
    folder, results = study
    for method, result in results.items():
        found = stored(folder / method)
        assert found["generation"].tolist() == [30, 35, 40] and found["mean"].shape == (1500, 6, 3)
        assert ((found["low"] >= 0) & (found["low"] <= found["mean"] + 1e-6) & (found["high"] <= 1)).all()
        assert set(found["allele"]) == {b"A", b"T"} and set(found["chrom"]) == {b"2L"}
        assert (folder / method / "report.html").read_text().count("<img") >= 2
        assert result["provenance"]["spec"]["method"] == method


def test_intervals_hold_during_a_sweep(study):
    assert 0.82 < study[1]["state-space"]["scores"]["truth"]["coverage"] < 0.96


def test_the_state_space_model_uses_linkage(study):
    ours, theirs = study[1]["state-space"], study[1]["wright-fisher"]
    assert ours["scores"]["truth"]["absolute_error"] < 0.9 * theirs["scores"]["truth"]["absolute_error"]
    assert ours["state_space"]["neighbours"]["used"]
    assert ours["ld"]["spearman"]["rho"]["r_squared"][0] > 0.8


def test_the_vae_learns_and_is_not_the_identity(study):
    result = study[1]["vae"]
    curve = result["training"]["curve"]
    assert result["training"]["time_batch"] == 5
    assert np.mean(curve["loss"][-4:-1]) < 0.95 * np.mean(curve["no_change"][-4:-1])
    assert result["scores"]["truth"]["mean_change"] > 0.02


def test_exported_files_give_the_same_forecast(study, tmp_path, no_report):
    source = study[0] / "wright-fisher"
    data = {"sync": source / "reads.sync.gz", "design": source / "design.tsv"}
    popgen.forecast({"data": data, "train_until": 25, "method": "wright-fisher", "census": 200}, out=tmp_path)
    ours, theirs = stored(tmp_path), stored(source)
    agreed = ours["allele"] == theirs["allele"]
    assert agreed.mean() > 0.99 and ours["mean"][agreed] == pytest.approx(theirs["mean"][agreed], abs=1e-3)


@pytest.mark.parametrize("name", FIGURES)
def test_figures_read_run_folders(name, study):
    folder, results = study
    _, figure, tables, numbers = FIGURES[name]([Runs("er.all", [folder / method for method in results])])
    assert png(figure, 30).startswith(b"\x89PNG") if figure else tables
    scores = results["state-space"]["scores"]["truth"]
    ours, oracle = (scores[kind]["mean"]["others"]["estimate"] for kind in ("distance", "oracle"))
    if name == "er-fig4":
        assert numbers["distance"]["mean, others"]["state-space"] == {"3, 0.00": ours}
    if name == "er-compare":
        assert next(iter(numbers["simulated"].values()))["state-space"]["mean, others"] == ours / oracle


@pytest.mark.parametrize("method", ["state-space", "wright-fisher", "vae", "vae-no-w"])
def test_held_out_generations_change_nothing_but_the_scores(method, tmp_path, no_report):
    data, results = unlinked(1, snps=150)[0], []
    for name in ("one", "two"):
        section = as_files(tmp_path / name, data) | {"check_pools": False}
        if name == "two":
            rows = [line.split("\t")[:-3] for line in section["sync"].read_text().splitlines()[1:]]
            write_rows(section["sync"], [[*row, *["900:0:0:500:0:0", "0:9:1:0:0:0", "."]] for row in rows])
        spec = {"data": section, "train_until": 20, "forecast_to": 40, "method": method, "vae": TINY_VAE}
        results.append(popgen.forecast(spec, out=tmp_path / name / "run"))
    one, two = (tmp_path / name / "run" for name in ("one", "two"))
    assert same(one, two) and table(one / "selection.tsv") == table(two / "selection.tsv")
    assert all(results[0].get(key) == results[1].get(key) for key in ("pool_seq", "state_space", "training"))
    assert results[0]["scores"] != results[1]["scores"]


@pytest.mark.parametrize(
    "kept", [[0, 3, 4, 8, 9, 13], [0, 1, 2, 12, 13, 14], [0, 3, 6, 9], [3, 4, 5, 9, 10, 11, 12, 13]]
)
def test_any_design(kept, tmp_path, no_report):
    """Staggered sampling from one founder sample, two time points, one replicate, a late start."""
    data, paths = unlinked(2, snps=600, times=(0, 7, 12, 30, 34, 50), depth=30)
    data.depth[::7, kept[-1]] = data.counts[::7, kept[-1]] = 0
    section = as_files(tmp_path, data)
    header, *rows = design_rows(data.samples)
    write_rows(section["design"], [header, *(rows[i] for i in kept)])
    errors = {}
    for method in ("wright-fisher", "state-space"):
        spec = {"data": section, "forecast_to": 50, "method": method}
        result, found = popgen.forecast(spec, out=tmp_path / method), stored(tmp_path / method)
        replicates = [int(name) - 1 for name in result["data"]["replicates"]]
        true = paths[found["pos"] // 100 - 1][:, replicates, -1]
        true = np.where(found["allele"][:, None] == b"C", true, 1 - true)
        assert found["generation"][-1] == 50
        errors[method] = np.abs(found["mean"][..., -1] - true).mean()
    # Wright-Fisher carries drift on as if it were selection, so it is only held to beat a blind guess.
    assert errors["state-space"] < errors["wright-fisher"] < np.abs(true - 0.5).mean()
    assert errors["state-space"] < 0.13
    assert 0.85 < np.mean((found["low"][..., -1] <= true) & (true <= found["high"][..., -1])) < 0.95
    assert not result["state_space"]["neighbours"]["used"]


def test_ne_by_contig_and_the_scan(tmp_path):
    s = np.where(np.arange(1000) % 50 == 0, 0.15, 0)
    small, large = (unlinked(seed, 1000, 5, ne=ne, s=s)[0] for seed, ne in ((3, 150), (4, 600)))
    arrays = {n: np.r_[getattr(small, n), getattr(large, n)] for n in ("pos", "alleles", "counts", "depth")}
    data = replace(small, contigs=("=1+1", "<b>$X$"), contig=np.repeat([0, 1], 1000), **arrays)
    spec = {"data": as_files(tmp_path, data), "ld": {"focal_snps": 20}}
    result = popgen.forecast(spec, out=tmp_path / "run")
    for ne, true in zip(result["state_space"]["ne_by_contig"].values(), (150, 600), strict=True):
        assert ne["low"] < ne["estimate"] < ne["high"] and ne["estimate"] == pytest.approx(true, rel=0.2)
    rows = table(tmp_path / "run" / "selection.tsv")
    found = [row for row in rows if float(row["fdr"]) < 0.05]
    true = [row for row in found if int(row["pos"]) % 5000 == 100]
    assert len(true) > 30 and len(true) > 0.85 * len(found)
    assert np.mean([float(r["s"]) * (1 if r["allele"] == "C" else -1) for r in true]) == pytest.approx(
        0.14, rel=0.15
    )
    assert rows[0]["chrom"] == "'=1+1" and "<b>" not in (tmp_path / "run" / "report.html").read_text()


def test_a_given_ne_is_used(tmp_path, no_report):
    spec = {"data": as_files(tmp_path, unlinked(5, snps=100)[0]), "forecast_to": 90, "ld": {"focal_snps": 0}}
    for method in ("state-space", "wright-fisher"):
        for name, ne in (("small", 50), ("large", {"chr": 5000})):
            popgen.forecast(spec | {"ne": ne, "method": method}, out=tmp_path / method / name)
        small, large = (stored(tmp_path / method / name)["sd"][..., -1].mean() for name in ("small", "large"))
        assert small > 1.3 * large
        assert read_result(tmp_path / method / "small")["summary"][1] == "Ne, given: 50."
        assert read_result(tmp_path / method / "large")["summary"][1] == "Ne, given: 5,000 on chr."
    ne = read_result(tmp_path / "state-space" / "small")["state_space"]["ne"]
    assert (ne["estimate"], ne["given"], ne["on_bound"]) == (50, True, [])


def test_an_ne_on_its_bound_is_flagged(tmp_path):
    """Every pool has the same reads, which is less change than sampling alone would make."""
    data = unlinked(5, snps=100)[0]
    data.counts[:], data.depth[:] = data.counts[:, :1], data.depth[:, :1]
    data.depth[:, 1:3] += np.array([1, 2], "u2")
    result = popgen.forecast(
        {"data": as_files(tmp_path, data) | {"check_pools": False}, "ld": {"focal_snps": 0}},
        out=tmp_path / "run",
    )
    assert "estimate" in result["state_space"]["ne"]["on_bound"] and result["pool_seq"]["ne_on_bound"]
    assert "bound of the search" in result["summary"][1]
    assert "Estimated. It lies on a bound" in (tmp_path / "run" / "report.html").read_text()


def test_scores_are_of_the_generations_that_were_forecast(tmp_path, no_report):
    """Generation 20 is sequenced but not forecast, so its reads and its truth must not count."""

    def scores(name, generations):
        made = SIMULATED | {"snps": 300, "targets": 0, "generations": generations}
        spec = {"simulate": made, "train_until": 10, "method": "wright-fisher", "forecast_to": 15}
        return popgen.forecast(spec | {"forecast_at": 60}, out=tmp_path / name)["scores"]

    skipping, without = scores("a", [0, 5, 10, 15, 20, 60]), scores("b", [0, 5, 10, 15, 60])
    assert skipping["generations"] == [15, 60]
    for kind in ("reads", "truth"):
        assert skipping[kind]["absolute_error"] == pytest.approx(without[kind]["absolute_error"], rel=0.1)
    assert len(skipping["truth"]["oracle"]["mean"]["others"]["by_generation"]) == 2


def test_what_was_read_and_what_went_unused_is_named(tmp_path):
    data = replace(unlinked(5, snps=40)[0], contigs=("2L", "mito"), contig=np.repeat([0, 1], 20))
    section = as_files(tmp_path, data) | {"exclude_contigs": "mito"}
    rows = [[*row, "x"] for row in design_rows(data.samples)[1:-1]]
    write_rows(section["design"], [["Col", "Cage", "Gen. no", "Box"], *rows])
    spec = {"data": section, "method": "no-change"}
    found = popgen.check(spec)
    assert found["data"]["design_columns"] == {"pool": "Col", "replicate": "Cage", "generation": "Gen. no"}
    popgen.forecast(spec, out=tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<td>Gen. no</td><td>generation</td>" in page
    for named in ("samples: R3_G30 (column 15).", "contigs: mito.", "design: Box."):
        assert named in page and named in " ".join(found["notes"])


@pytest.mark.parametrize("step", ["er_report.write_report", "er_run.score", "er_run.linkage"])
def test_a_failed_later_step_does_not_cost_the_forecast(step, tmp_path, monkeypatch, no_report):
    monkeypatch.setattr(f"popgen.{step}", lambda *_: 1 / 0)
    spec = {"data": as_files(tmp_path, unlinked(5, snps=40)[0]), "method": "no-change"}
    result = popgen.forecast(spec, out=tmp_path / "run")
    assert "could not be made (ZeroDivisionError" in result["notes"][-1]
    assert stored(tmp_path / "run")["mean"].shape == (40, 3, 1)
    assert ("report.html" in result["files"]) == ("report" not in step)


FULL_DISK = """
import json, resource, sys, popgen
spec, folder = json.loads(sys.argv[1]), sys.argv[2]
popgen.forecast(spec, out=folder + "/roomy")
for size in (3_000, 40_000, 200_000):
    for cache in (None, folder + "/roomy/prepared"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        try:
            popgen.forecast(spec, out=folder + "/full", cache=cache)
        except popgen.PopgenError as error:
            print(error)
"""


@pytest.mark.parametrize("source", ["data", "simulate"])
def test_a_full_disk_ends_in_a_message(source, tmp_path):
    """A limit on the size of files stands in for the disk, both in preparing and in forecasting."""
    section = SIMULATED if source == "simulate" else as_files(tmp_path, unlinked(5, snps=6000)[0])
    spec = json.dumps({source: section, "method": "no-change", "forecast_to": 95}, default=str)
    program = "import popgen.er_report; popgen.er_report.write_report = None" + FULL_DISK
    ended = subprocess.run([sys.executable, "-c", program, spec, tmp_path], capture_output=True, text=True)
    assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr
    assert ended.stdout.count("Make room") == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "vae"}, r"these are 0, 10, 25\. .*wright-fisher"),
        ({"method": "vae", "train_until": 10}, "steps of 10 generations from 10, and cannot reach 25"),
        ({"train_until": 9}, "too few time points"),
        ({"forecast_to": 25}, "forecast_to: 25 is not after"),
        ({"forecast_to": 99_000}, "the limit is 200"),
        ({"ne": {"X": 100}}, "no SNP lies on X"),
        ({"simulate": {}}, "either `data` or `simulate`"),
    ],
)
def test_mistakes_leave_no_output(changes, message, tmp_path):
    spec = {"data": as_files(tmp_path, unlinked(6, snps=20, times=(0, 10, 25))[0])} | changes
    with pytest.raises(PopgenError, match=message):
        popgen.forecast(spec, out=tmp_path / "run")
    assert not list(tmp_path.glob("run/[!.]*.*"))
    with pytest.raises(PopgenError, match=message):
        popgen.check(spec)


@pytest.mark.parametrize("snps", [1, 7])
def test_very_few_snps(snps, tmp_path):
    result = popgen.forecast({"data": as_files(tmp_path, unlinked(7, snps=snps)[0])}, out=tmp_path / "run")
    assert result["data"]["snps"] == snps and np.isfinite(stored(tmp_path / "run")["high"]).all()


@pytest.mark.parametrize(
    ("method", "owner", "step", "calls"),
    [("vae-no-w", er_vae.VaeForecaster, "batch", 28), ("wright-fisher", WrightFisher, "forecast", 3)],
)
def test_an_interrupted_run_resumes(method, owner, step, calls, tmp_path, monkeypatch, no_report):
    monkeypatch.setattr(er_vae, "CHECKPOINT_STEPS", 25)
    monkeypatch.setattr(er_store, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(WrightFisher, "block", 30)
    spec = {"data": as_files(tmp_path, unlinked(8, snps=100)[0]), "method": method, "vae": TINY_VAE}
    popgen.forecast(spec, out=tmp_path / "whole")
    original, made = getattr(owner, step), []

    def interrupted(*arguments):
        made.append(None)
        if len(made) == calls:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        popgen.forecast(spec, out=tmp_path / "broken", threads=1)
    assert not (tmp_path / "broken" / "forecast.h5").exists()
    popgen.forecast(spec, out=tmp_path / "broken", threads=1)
    assert same(tmp_path / "whole", tmp_path / "broken")
    assert len(made) - calls == {"batch": 10, "forecast": 2}[step]


def test_threads_and_blocks_do_not_change_the_numbers(study, tmp_path, monkeypatch, no_report):
    folder, results = study
    monkeypatch.setattr("popgen.er_state_space.block_size", lambda _: 512)
    spec = results["state-space"]["provenance"]["spec"]
    popgen.forecast(spec, out=tmp_path, cache=folder, threads=3, overrides={"ld.focal_snps": 0})
    assert stored(tmp_path)["mean"] == pytest.approx(stored(folder / "state-space")["mean"], abs=1e-5)


def test_the_guide_lists_every_key():
    page = (BUNDLED / "docs" / "forecast.md").read_text(encoding="utf-8")
    assert [row for row in key_rows(ForecastSpec) if row not in page] == []


def test_the_bundled_specs_are_valid():
    paper = load_spec(ForecastSpec, BUNDLED / "specs/er/paper.yaml")
    assert (paper.simulate.snps, paper.train_until, paper.forecast_to) == (910_880, 30, 75)
    for name in ("quick", "demo"):
        assert popgen.check(BUNDLED / f"specs/er/{name}.yaml")["data"]["snps"] == 20_000


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("barghi", "er_dsim_barghi2019/barghi_2L_100"),
        ("burke", "er_yeast_burke2014/burke_chrI_1000"),
        ("dmel", "er_dmel_orozco2012/dmelER"),
    ],
)
def test_real_experiments_are_forecast_better_than_by_no_change(name, files, shared, tmp_path, no_report):
    data = {"sync": next(shared.glob(f"{files}*.sync*")), "design": shared / f"{files}.design.tsv"}
    changes = {"data": data, "ld.focal_snps": 0}
    scores = popgen.forecast(BUNDLED / f"specs/er/{name}.yaml", out=tmp_path, overrides=changes)["scores"]
    assert scores["reads"]["crps"] < scores["reads_no_change"]["crps"]
