"""Files that the released commit 3d7aaae wrote still open, and give the numbers that they gave then.

That commit made released/ by running `write.py` there on the tiny simulated experiments in its specs/;
`downloads.yaml` is its own list. Never write those files again with newer code. Reports and Keras's networks
were left out for their size, and checkpoints because no other version resumes them.
"""

import json
import shutil
from pathlib import Path

import demes
import h5py
import numpy as np
import pytest
import yaml

import popgen
from popgen.genome_store import open_genome
from popgen.paper_download import download
from popgen.paper_draw import draw, write_page
from popgen.sim_models import read_model

RELEASED = Path(__file__).parent / "released"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def released(name):
    return json.loads((RELEASED / name).read_bytes())


def test_fits_are_ranked_as_they_were():
    found, expected = popgen.compare(["match", "anneal"], out="again"), released("compare/compare.json")
    assert (found["format"], found["preferred"], found["blocks"]) == (expected["format"], "match", 5)
    assert found["ranking"] == [pytest.approx(row) for row in expected["ranking"]]


def test_a_fit_simulates_the_same_genomes():
    written = popgen.simulate("match", out="again.vcf", length=20_000, seed=3)
    expected = [RELEASED / name for name in ("simulated.vcf", "simulated.panel.tsv")]
    assert [path.read_text() for path in written] == [path.read_text() for path in expected]


def test_a_model_gives_the_history_that_was_fitted():
    size = released("match/result.json")["parameters"]["Ne"]["estimate"]
    model = read_model(Path("specs/model.yaml"))
    assert model.graph(model.defaults() | {"Ne": size}).isclose(demes.load("match/model.yaml"))


def test_a_prepared_genome_holds_what_its_fit_reported():
    (path,) = Path("prepared").glob("study-*.h5")
    genome, data = open_genome(path), released("match/result.json")["data"]
    assert (genome.populations, genome.digest) == ({"pop": 12}, data["digest"])
    assert len(genome.position) == data["snps"] == 3113
    assert np.diff(genome.callable).sum() == 3_000_000
    assert set(np.bitwise_count(genome.alleles).ravel()) == set(range(1, 12))


FORECAST = ("mean", "sd", "low", "high", "past/mean")


def test_a_forecast_is_made_again_from_its_reads_beside_the_old_cache():
    result = popgen.forecast("specs/reads.yaml", out="again", cache="prepared", overrides={"method": None})
    assert (result["data"]["snps"], result["data"]["samples"]) == (300, 15)
    with h5py.File("forecast/forecast.h5") as old, h5py.File("again/forecast.h5") as new:
        assert old.attrs["format"] == new.attrs["format"]
        for name in ("chrom", "pos", "replicate", "generation", "past/generation"):
            assert old[name][:].tolist() == new[name][:].tolist()
        # Where the founders' reads are split evenly, either allele may be the tracked one.
        same = old["allele"][:] == new["allele"][:]
        assert same.mean() > 0.95
        assert {name: new[name].shape for name in FORECAST} == {name: old[name].shape for name in FORECAST}
    # The model has more terms than the release's, so it is held to that one's score and not to its numbers.
    assert (
        result["scores"]["reads"]["crps"] < 1.05 * released("forecast/result.json")["scores"]["reads"]["crps"]
    )


@pytest.mark.parametrize("name", ["table1", "fig1", "fig2"])
def test_fits_a_peer_and_a_forecast_are_drawn_with_the_same_numbers(name):
    shutil.rmtree("paper")
    shown, stored = draw(Path(f"drawings/{name}.json"))
    found, expected = json.loads(stored.read_bytes()), released(stored)
    for key in ("format", "tables", "numbers", "runs"):
        assert found[key] == expected[key]
    assert found["stamp"][0] == expected["stamp"][0] and len(found["stamp"]) == len(expected["stamp"])
    assert shown.read_bytes()[:4] == (RELEASED / shown).read_bytes()[:4]


def test_drawings_make_a_page():
    write_page(Path("index.html"), sorted(Path("paper/quick").glob("*.json")))
    page = Path("index.html").read_text(encoding="utf-8")
    assert page.count("<img") == 2 and "<td>6,973 (6,086 to 8,032)</td>" in page


def test_a_folder_of_downloads_is_complete_by_its_list(monkeypatch):
    monkeypatch.setattr("popgen.paper_download.session", lambda: pytest.fail("nothing is left to fetch"))
    listed = yaml.safe_load(Path("downloads.yaml").read_bytes())["files"]
    names = [entry["url"].rpartition("/")[2] for entry in listed]
    for name in names:
        Path(name).touch()
    assert [item.name for item in download(Path("downloads.yaml"), Path())] == names
    assert len(names) > 22 and Path(".complete").exists()
