"""`make verify` against the committed results: it must pass on their own numbers, and fail on others."""

import json
import shutil

import numpy as np
import pytest
from checkouts import ROOT
from click.testing import CliRunner

from popgen import PopgenError
from popgen.cli import paper
from popgen.paper_plan import read_catalogue
from popgen.paper_verify import TOLERANCE_SDS, adopt, altered, compare

COMMITTED = ROOT / "paper"


@pytest.fixture
def committed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paper").mkdir()
    for path in COMMITTED.iterdir():
        if path.is_file():
            shutil.copy(path, tmp_path / "paper")
    return tmp_path / "paper"


def rerun(folder, shift=0.0):
    """A run folder with the committed numbers of im.match, N1 moved by `shift` tolerances."""
    spread = json.loads((COMMITTED / "table-spread.json").read_text())
    values = spread["runs"]["im.match"]["runs"][0]["numbers"]
    values["N1"] += shift * spread["numbers"]["tolerances"]["im.match"]["N1"]
    folder.mkdir()
    result = {"parameters": {name: {"estimate": x} for name, x in values.items()}, "provenance": {"seed": 1}}
    (folder / "result.json").write_text(json.dumps(result))
    return folder


@pytest.mark.parametrize(("shift", "failed"), [(0, []), (-0.9, []), (1.1, ["N1"])])
def test_a_rerun_passes_within_the_tolerance_only(committed, tmp_path, shift, failed):
    checks = compare({"im.match": rerun(tmp_path / "run", shift)})
    assert len(checks) > 6
    assert [check.name for check in checks if not check.passed] == failed


def test_a_changed_committed_number_fails_and_is_named(committed, tmp_path):
    arguments = ["verify", f"im.match={rerun(tmp_path / 'run')}"]
    assert CliRunner().invoke(paper, arguments).exit_code == 0
    stored = json.loads((committed / "table2.json").read_text())
    stored["runs"]["im.match"]["runs"][0]["numbers"]["N2"] *= 1.2
    (committed / "table2.json").write_text(json.dumps(stored))
    outcome = CliRunner().invoke(paper, arguments)
    assert "MISMATCH in table2.json" in outcome.output
    assert isinstance(outcome.exception, PopgenError)


def test_results_that_are_not_rerun_are_held_to_their_checksums(committed):
    assert altered() == []
    (committed / "table3.md").write_text("changed")
    (committed / "fig7.png").unlink()
    assert altered() == ["fig7.png", "table3.md"]


def test_adopting_copies_the_reference_drawings_and_their_checksums(committed):
    (committed / "reference").mkdir()
    for name in ("fig7.json", "fig7.png", "index.html"):
        (committed / "reference" / name).write_text("new")
    assert [path.name for path in adopt()] == ["fig7.json", "fig7.png"]
    assert (committed / "fig7.png").read_text() == "new"
    assert altered() == []


def test_adopting_neither_replaces_nor_vouches_for_a_changed_file(committed):
    with pytest.raises(PopgenError, match="holds no drawings"):
        adopt()
    (committed / "reference").mkdir()
    for name in ("table2.json", "table2.md"):
        (committed / "reference" / name).write_text("new")
    for name in ("table2.md", "table3.md"):
        (committed / name).write_text("my notes")
    with pytest.raises(PopgenError, match=r"table2\.md: differs"):
        adopt()
    assert altered() == ["table2.md", "table3.md"]
    assert (committed / "table2.md").read_text() == "my notes"
    (committed / "table2.md").unlink()
    adopt()
    assert altered() == ["table3.md"]


def test_tolerances_are_the_measured_spread():
    spread = json.loads((COMMITTED / "table-spread.json").read_text())
    assert list(spread["runs"]) == read_catalogue(ROOT / "specs/paper").targets["table-spread"].runs
    for run, tolerances in spread["numbers"]["tolerances"].items():
        for name, tolerance in tolerances.items():
            values = [each["numbers"][name] for each in spread["runs"][run]["runs"]]
            assert len(values) >= 5
            assert tolerance == pytest.approx(TOLERANCE_SDS * np.std(values, ddof=1))


def test_every_target_is_committed_and_none_from_a_stand_in():
    for name in read_catalogue(ROOT / "specs/paper").targets:
        stored = json.loads((COMMITTED / f"{name}.json").read_text())
        assert stored["profile"] == "reference"
        assert not any(runs["stand_in"] for runs in stored["runs"].values())


def test_a_dead_discriminator_fails_whatever_its_estimate(committed, tmp_path):
    values = json.loads((COMMITTED / "table-spread.json").read_text())["runs"]["const-small.anneal"]["runs"][
        0
    ]["numbers"]
    run = {"pretrained": [{"accuracy": 0.5}], "distance": values["distance"]}
    result = {
        "parameters": {"Ne": {"estimate": values["Ne"]}},
        "accuracy": {"overall": 0.5, "held_out": 0.5},
        "anneal": {"selected": 0, "runs": [run]},
        "provenance": {"seed": 1},
    }
    (tmp_path / "result.json").write_text(json.dumps(result))
    checks = compare({"const-small.anneal": tmp_path})
    assert [check.name for check in checks if not check.passed] == ["accuracy in pre-training"]
