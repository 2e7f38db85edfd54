"""What a release hands out: the citation file, and the package installed away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from checkouts import ROOT


@pytest.mark.skipif(not shutil.which("cffconvert"), reason="needs cffconvert")
def test_the_citation_file_is_valid():
    subprocess.run(["cffconvert", "--validate"], cwd=ROOT, check=True)


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv, and a package index")
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize(
    ("platform", "compiled"),
    [
        ("x86_64-manylinux_2_36", []),
        ("aarch64-apple-darwin", []),
        ("aarch64-manylinux_2_36", ["moments-popgen", "msprime", "scikit-allel", "tskit"]),
    ],
)
def test_the_lock_has_wheels_for_all_that_the_docs_do_not_say_is_compiled(
    tmp_path, python, platform, compiled
):
    entries = re.split(r"(?m)^(?=\w)", (ROOT / "docker/requirements-dev.txt").read_text())
    lock = tmp_path / "lock.txt"
    lock.write_text("".join(entry for entry in entries if entry.partition("==")[0] not in compiled))
    options = ["--dry-run", "--no-deps", "--require-hashes", "--no-build", "--target", tmp_path, "-r", lock]
    options += ["--python", sys.executable, "--python-version", python, "--python-platform", platform]
    subprocess.run(
        ["uv", "pip", "install", *options],
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        check=True,
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_popgen_finds_its_example_and_its_models(tmp_path, source):
    """The new environment borrows this one's dependencies, but not its popgen."""
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    venv.create(tmp_path / "venv", with_pip=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
        )
        (wanted,) = tmp_path.glob("*.whl")

    def run(program, *arguments):
        subprocess.run([tmp_path / "venv" / "bin" / program, *arguments], cwd=tmp_path, check=True)

    run("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", wanted)
    demo = site / "popgen" / "bundled" / "specs" / "demo.yaml"
    run("popgen", "fit", demo, "--out", "demo", "--threads", "1", "--set", "match.effort=0.2")
    result = json.loads((tmp_path / "demo" / "result.json").read_text())
    assert (result["model"], result["data"]["snps"]) == ("exp", 13_147)
    assert all("bundled" in path for path in result["provenance"]["inputs"])
