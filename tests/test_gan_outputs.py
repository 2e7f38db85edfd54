"""`compare` and `simulate` replace only what they wrote themselves."""

import json

import demes
import h5py
import pytest

import popgen
from popgen import PopgenError, fit_compare, fit_export
from popgen.fit_report import RESULT_FORMAT
from popgen.sim_models import GENOME_PARAMETERS


def write_comparison(folder, runs, force=False):
    row = {"model": "const", "method": "match", "parameters": 1, "worse": False, "verdict": None}
    ranking = [row | {"run": run, "excess_loss": 0, "low": 0, "high": 0} for run in runs]
    fit_compare._write({"ranking": ranking, "blocks": 3, "summary": [""], "notes": []}, folder, force)
    return "".join(row["run"] for row in json.loads((folder / "compare.json").read_text())["ranking"])


def test_compare_asks_before_it_replaces_another_comparison(tmp_path):
    write_comparison(tmp_path, "ab")
    assert write_comparison(tmp_path, "ba") == "ba"
    with pytest.raises(PopgenError, match="add --force"):
        write_comparison(tmp_path, "ac")
    assert write_comparison(tmp_path, "ac", force=True) == "ac"
    (tmp_path / "compare.html").write_text("edited")
    with pytest.raises(PopgenError, match=r"compare\.html: was changed"):
        write_comparison(tmp_path, "ac", force=True)
    assert (tmp_path / "compare.html").read_text() == "edited"


def test_simulate_replaces_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "result.json").write_text(json.dumps({"format": RESULT_FORMAT, "provenance": {}}))
    builder = demes.Builder()
    builder.add_deme("A", epochs=[{"start_size": 1000}])
    demes.dump(builder.resolve(), tmp_path / "model.yaml")
    values = {name: parameter.default for name, parameter in GENOME_PARAMETERS.items()} | {"mut": 1e-7}
    settings = {"values": values, "samples": {"A": 4}, "populations": ["A"], "rate_block": 50_000}
    with h5py.File(tmp_path / "generator.h5", "w") as file:
        file.attrs.update(format=fit_export.FORMAT, settings=json.dumps(settings))

    def simulate(**options):
        return popgen.simulate("~", out="~/made.vcf", length=1e4, **options)

    (panel := tmp_path / "made.panel.tsv").write_text("mine")
    with pytest.raises(PopgenError, match=r"panel\.tsv: exists, and popgen has no record"):
        simulate(force=True)
    assert panel.read_text() == "mine"
    panel.unlink()
    first = simulate()[0].read_text()
    with pytest.raises(PopgenError, match="add --force"):
        simulate(seed=2)
    assert simulate(seed=2, force=True)[0].read_text() != first
