"""Run folders lose nothing."""

import errno
import hashlib
import json
import os
import shutil

import numpy as np
import pytest

from popgen import PopgenError, provenance
from popgen.report import Page
from popgen.runs import open_run, read_result
from popgen.spec import InputFile, RunSpec, load_spec


class Spec(RunSpec):
    source: InputFile


def finish(folder, seed, name="a.txt", **options):
    with open_run(folder, RunSpec(seed=seed), outputs=("a.txt", "b.txt"), **options) as run:
        if run.finished:
            return run.finished
        with run.output(name) as path:
            path.write_text(str(seed))
        assert not (folder / "result.json").exists() or options
        return run.finish({"value": seed, "nan": float("nan")})


def test_a_finished_run_is_replaced_only_by_force(tmp_path):
    first = finish(tmp_path, 1)
    assert first["nan"] is None
    assert finish(tmp_path, 1) == first
    with pytest.raises(PopgenError, match="holds a finished run"):
        finish(tmp_path, 2)
    with pytest.raises(KeyboardInterrupt), open_run(tmp_path, RunSpec(seed=3), outputs=(), force=True):
        raise KeyboardInterrupt
    assert (tmp_path / "a.txt").read_text() == "1"
    assert finish(tmp_path, 2, "b.txt", force=True)["value"] == 2
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["b.txt", "result.json"]


def test_a_users_own_file_is_not_overwritten(tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(PopgenError, match=r"a\.txt: exists"):
        finish(tmp_path, 1)
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_a_failed_attempt_does_not_free_the_users_files(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_run(tmp_path, RunSpec(), outputs=("a.txt",)):
        raise KeyboardInterrupt
    test_a_users_own_file_is_not_overwritten(tmp_path)


def test_an_input_is_never_an_output(tmp_path):
    finish(tmp_path, 1)
    for outputs in ((), ("a.txt",)):
        with (
            pytest.raises(PopgenError, match="is an input"),
            open_run(tmp_path, Spec(source=tmp_path / "a.txt"), outputs=outputs, force=True),
        ):
            pass


@pytest.mark.parametrize(
    "damage", [lambda f: (f / "a.txt").unlink(), lambda f: (f / "result.json").write_text("")]
)
def test_force_mends_a_damaged_run(tmp_path, damage):
    finish(tmp_path, 1)
    damage(tmp_path)
    with pytest.raises(PopgenError, match="--force"):
        finish(tmp_path, 1)
    assert finish(tmp_path, 1, force=True) == finish(tmp_path, 1)


def without_records(folder):
    """As release 0.1.0 left a run."""
    shutil.rmtree(folder / ".popgen")
    result = read_result(folder)
    del result["provenance"]["code"]
    (folder / "result.json").write_text(json.dumps(result))


@pytest.mark.parametrize("name", ["a.txt", "result.json"])
def test_force_does_not_replace_a_users_own_file(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(PopgenError, match="no record of writing it"):
        finish(tmp_path, 1, force=True)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize("old", [False, True])
def test_an_edited_output_stays_where_it_is(tmp_path, old):
    finish(tmp_path, 1)
    (tmp_path / "a.txt").write_text("edited")
    if old:
        without_records(tmp_path)
    else:
        with pytest.raises(PopgenError, match=r"a\.txt: was changed"):
            finish(tmp_path, 2, force=True)
    with open_run(tmp_path, RunSpec(), outputs=(), force=True) as run:
        assert run.finish({})["files"] == []
    assert (tmp_path / "a.txt").read_text() == "edited"


def test_a_file_edited_during_the_run_costs_neither(tmp_path):
    finish(tmp_path, 1)
    for text in ("edited", "again"):
        with open_run(tmp_path, RunSpec(), outputs=("a.txt",), force=True) as run:
            (tmp_path / "a.txt").write_text(text)
            with run.output("a.txt") as path:
                path.write_text("new")
            run.finish({})
    assert (tmp_path / "a.txt").read_text() == "new"
    assert sorted(path.read_text() for path in (tmp_path / "replaced").iterdir()) == ["again", "edited"]


def test_a_run_without_records_is_kept_when_it_is_replaced(tmp_path):
    finish(tmp_path, 1)
    without_records(tmp_path)
    assert finish(tmp_path, 1)["value"] == 1
    assert finish(tmp_path, 2, force=True)["value"] == 2
    assert read_result(tmp_path / "replaced")["value"] == 1
    assert [(folder / "a.txt").read_text() for folder in (tmp_path / "replaced", tmp_path)] == ["1", "2"]


@pytest.mark.parametrize("extended", [False, True])
def test_a_spec_is_never_an_output(tmp_path, extended):
    finish(tmp_path, 1)
    without_records(tmp_path)
    (path := tmp_path / "a.txt").write_text("seed: 5")
    spec = load_spec(RunSpec, {"extends": path} if extended else path)
    assert spec == RunSpec(seed=5)
    with (
        pytest.raises(PopgenError, match="is an input"),
        open_run(tmp_path, spec, outputs=("a.txt",), force=True),
    ):
        pass


@pytest.mark.parametrize("renamings", range(1, 8))
def test_a_kill_while_finishing_is_resumed(tmp_path, monkeypatch, renamings):
    def sync_or_die(_descriptor, calls=iter(range(1, 99))):  # noqa: B008
        if next(calls) == renamings:
            raise KeyboardInterrupt

    finish(tmp_path, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", sync_or_die)
        finish(tmp_path, 2, force=True)
    assert finish(tmp_path, 2, force=True)["value"] == 2
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["a.txt", "result.json"]


def test_other_code_keeps_a_finished_run_and_resumes_none(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("popgen.runs.log.warning", lambda text, *_: warnings.append(text))
    first = finish(tmp_path / "done", 1)
    with open_run(tmp_path / "begun", RunSpec(), outputs=()) as run:
        run.save("step", {"number": 1})
    assert finish(tmp_path / "done", 1) == first and not warnings

    monkeypatch.setitem(provenance._imported, "errors", "# edited")
    assert finish(tmp_path / "done", 1) == first and "another version" in warnings[0]
    assert finish(tmp_path / "done", 1, force=True)["provenance"]["code"] != first["provenance"]["code"]
    with pytest.raises(PopgenError, match="unfinished run of another version"):
        finish(tmp_path / "begun", 1)
    with open_run(tmp_path / "begun", RunSpec(), outputs=(), force=True) as run:
        assert run.load("step") is None


def test_other_code_knows_an_input_by_its_content(tmp_path, monkeypatch):
    def run_on(name, text):
        (source := tmp_path / name).write_text(text)
        with open_run(tmp_path / "run", Spec(source=source), outputs=()) as run:
            return run.finished or run.finish({})

    first = run_on("here.txt", "same")
    monkeypatch.setitem(provenance._imported, "errors", "# edited")
    monkeypatch.setattr("popgen.runs.fingerprint", lambda _: "of a spec with more keys")
    assert run_on("moved.txt", "same") == first
    with pytest.raises(PopgenError, match="another spec, data or version"):
        run_on("here.txt", "other")


def test_a_run_records_the_input_that_it_read(tmp_path):
    (source := tmp_path / "input.txt").write_text("first")
    spec = Spec(source=source)
    source.write_text("second")
    with pytest.raises(PopgenError, match="changed while"), open_run(tmp_path, spec, outputs=()) as run:
        run.save("step", {})
    with open_run(tmp_path, Spec(source=source), outputs=()) as run:
        assert run.load("step") is None
        run.save("step", {})
        source.write_text("for the next run")
        inputs = run.finish({})["provenance"]["inputs"]
    assert inputs == {"input.txt": {"sha256": hashlib.sha256(b"second").hexdigest()}}


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~no such user").write_text("")
    (tmp_path / "spec.yaml").write_text("source: ~no such user")
    with open_run("~/run", load_spec(Spec, "~/spec.yaml"), outputs=(), cache="~/cache") as run:
        assert run.cache == tmp_path / "cache"
        assert run.finish({}) == read_result("~/run") == read_result(tmp_path / "run")


def test_one_process_owns_a_folder(tmp_path):
    with (
        open_run(tmp_path, RunSpec(), outputs=()),
        pytest.raises(PopgenError, match="another popgen process"),
    ):
        finish(tmp_path, 1)


def test_a_full_disk_leaves_the_last_checkpoint_good(tmp_path, monkeypatch):
    def no_room(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_run(tmp_path, RunSpec(), outputs=()) as run, monkeypatch.context() as patch:
        run.save("step", {"array": np.arange(3), "number": 1})
        patch.setattr(os, "fsync", no_room)
        with pytest.raises(PopgenError, match="No space left"):
            run.save("step", {"array": np.arange(9), "number": 2})
    with pytest.raises(PopgenError, match="unfinished run of another spec"):
        finish(tmp_path, 2)
    with open_run(tmp_path, RunSpec(), outputs=()) as run:
        assert (run.load("step")["number"], run.load("step")["array"].tolist()) == (1, [0, 1, 2])


def test_text_in_a_page_stays_text(tmp_path):
    name, page = '"><script>alert(1)</script>', Page("<script>")
    page.text(name), page.note(name), page.heading(name), page.table([name], [[name]])
    page.figure(b"", name), page.details(name, {name: name})
    page.write(tmp_path / "page.html")
    assert "<script" not in (tmp_path / "page.html").read_text()
