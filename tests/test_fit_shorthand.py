"""A fit from data files and flags, with no spec and no model."""

import json
import shlex
from pathlib import Path

import msprime
import numpy as np
import pytest
from click.testing import CliRunner
from vcf_files import names, records_of, simulate, write_vcf

import popgen
from popgen.cli import commands
from popgen.fit_shorthand import spec_of

SIZES = {"west": 4000, "far north": 20_000, "east": 9000}
MUT = ("--mut", "1.25e-8")
QUICK = ("--set", "match.effort=0.1", "--set", "evaluation_windows=100")


def run(*arguments):
    done = CliRunner().invoke(commands, ["--quiet", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def read(folder):
    return json.loads((folder / "result.json").read_bytes())


def size_at(curve, time):
    return np.interp(time, curve["generations"], curve["size"])


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Two VCFs of three populations that split long ago, and their panel, which has a sample to spare."""
    folder, history = (
        tmp_path_factory.mktemp("three"),
        msprime.Demography.isolated_model([*SIZES.values(), 9000]),
    )
    history.add_population_split(30_000, derived=[0, 1, 2], ancestral=3)
    files = [
        write_vcf(
            folder / f"{k}.vcf",
            records_of(*simulate({0: 5, 1: 5, 2: 5}, 1_500_000, k, history), f"chr{k}"),
            names(15),
        )
        for k in (1, 2)
    ]
    rows = [f"s{i}\t{list(SIZES)[i // 5]}\n" for i in range(15)]
    (folder / "pops.tsv").write_text("".join(rows) + "lost\twest\nother\tsouth\n")
    return (*files, "--panel", folder / "pops.tsv")


def test_one_population_and_its_saved_spec(three, tmp_path):
    out = tmp_path / "run"
    run(
        "fit", *three, *MUT, *QUICK, "--generation-time", 2, "--set", "data.haplotypes.east=all", "--out", out
    )
    result = read(out)
    assert (result["model"], result["generation_time"], list(result["history"])) == ("auto", 2, ["east"])
    assert size_at(result["history"]["east"], 8000) == pytest.approx(SIZES["east"], rel=0.4)
    assert {"spec.yaml", "report.html", "model.yaml"} <= set(result["files"])
    assert not result["data"]["phased"] and not any("reco" in note for note in result["notes"])
    # The same run, so it is returned and not refused.
    assert popgen.fit(out / "spec.yaml", out=out) == result


def test_three_populations_get_a_curve_each_and_a_line_that_chooses_two(three, tmp_path):
    printed = run("fit", *three, *MUT, *QUICK, "--out", tmp_path)
    result = read(tmp_path)
    assert list(result["history"]) == list(SIZES)
    assert [size_at(one, 6000) for one in result["history"].values()] == pytest.approx(
        [*SIZES.values()], rel=0.5
    )
    assert "report.html" in result["files"] and "model.yaml" not in result["files"]
    assert "west: The genotypes lack lost, which the panel lists." in result["notes"]
    line = next(line for line in printed.splitlines() if "choose a pair" in line)
    checked = run("check", *three, *MUT, *shlex.split(line.partition(": add ")[2]))
    assert "the sizes of west and far north" in checked and "phased: no" in checked


def test_check_takes_a_spectrum_and_a_mapping_without_a_model(tmp_path):
    path = tmp_path / "counts.txt"
    path.write_text("11 unfolded\n0 " + " ".join(str(9000 // k) for k in range(1, 10)) + " 0\n")
    assert "a size curve" in run("check", path, *MUT, "--sequence-length", "2e7")
    found = popgen.check({"data": {"spectrum": path, "sequence_length": "unknown"}})
    assert found["data"]["haplotypes"] == {"pop1": 10}
    with pytest.raises(popgen.PopgenError, match=r"Give `--sequence-length`.*`--sequence-length unknown`"):
        run("check", path, *MUT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "^--mut: give .* `--mut 1.25e-8`"),
        (("--mut", "3"), "^--mut: expected"),
        ((*MUT, "--sequence-length", "lots"), "^--sequence-length: expected"),
        ((*MUT, "--callable", "none.bed"), "^--callable: there is no file"),
        ((*MUT, "--set", "fixed.T_split=100"), "give a `model`"),
        ((*MUT, "--set", "infer=Ne"), "`infer` needs a `model`"),
        ((*MUT, "--set", "model=im"), r"gives 3 populations \(west, far north, east\)"),
    ],
)
def test_mistakes_are_told_in_the_words_that_were_typed(three, arguments, message):
    with pytest.raises(popgen.PopgenError, match=message):
        run("check", *three, *arguments)


def test_a_mistyped_label_is_not_a_population(three, tmp_path):
    (panel := tmp_path / "pops.tsv").write_text(three[-1].read_text().replace("s0\twest", "s0\twets"))
    with pytest.raises(popgen.PopgenError, match=r"only one sample is of wets. Is west meant"):
        run("check", *three[:-1], panel, *MUT)


def test_a_spec_may_have_any_name():
    assert spec_of([Path("my.spec")], has_flags=False) == Path("my.spec")
    assert spec_of([Path("MY.YML")], has_flags=True) == Path("MY.YML")
    assert spec_of([Path("A.VCF.GZ")], has_flags=False) == {"data": {"vcf": [Path("A.VCF.GZ")]}}


def test_one_individual_gets_a_report(three, tmp_path):
    run("fit", *three, *MUT, *QUICK, "--set", "data.haplotypes.east=2", "--out", tmp_path / "run")
    assert (tmp_path / "run/report.html").exists()
    assert size_at(read(tmp_path / "run")["history"]["east"], 10_000) == pytest.approx(9000, rel=0.5)
