"""docs/tutorial.md, block by block, on a VCF whose history is known; then the commands' refusals."""

import contextlib
import json
import re
import shlex
import shutil

import msprime
import numpy as np
import pysam
import pytest
import tskit
from click.testing import CliRunner
from vcf_files import names, prepare, records_of, simulate, write_vcf

import popgen
from popgen.cli import commands
from popgen.spec import BUNDLED

TRUTH = {"N_old": 6000, "N_now": 60_000, "T": 1500}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The reader's folder after the last step, and what the commands printed."""
    folder, printed = tmp_path_factory.mktemp("tutorial"), {}
    history = msprime.Demography.isolated_model([TRUTH["N_now"]])
    history.add_population_parameters_change(TRUTH["T"], initial_size=TRUTH["N_old"])
    contigs = [records_of(*simulate(20, 1_000_000, k, history), f"chr{k}", "/") for k in range(1, 9)]
    vcf = write_vcf(folder / "calls.vcf", [record for contig in contigs for record in contig], names(20))
    pysam.tabix_compress(str(vcf), str(folder / "calls.vcf.gz"))
    page = (BUNDLED / "docs" / "tutorial.md").read_text(encoding="utf-8")
    with contextlib.chdir(folder):
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if language == "yaml":
                (folder / block.split()[1]).write_text(block)
            elif language == "python":
                exec(block, {})
            else:
                arguments = ["--quiet", *shlex.split(block)[1:]]
                done = CliRunner().invoke(commands, arguments, catch_exceptions=False)
                assert done.exit_code == 0, done.output
                printed[arguments[1]] = done.output
    return folder, printed


def read(path):
    return json.loads(path.read_bytes())


def test_the_curve_holds_the_truth(followed):
    curve = read(followed[0] / "runs" / "auto" / "result.json")["history"]["all"]
    for time, truth in ((300, TRUTH["N_now"]), (8000, TRUTH["N_old"])):
        low, high = (np.interp(time, curve["generations"], curve[end]) for end in ("low", "high"))
        assert low < truth < high


def test_the_readers_own_model_wins_and_holds_the_truth(followed):
    folder, printed = followed
    assert "Expected run time" in printed["check"]
    own, constant = (read(folder / "runs" / name / "result.json") for name in ("two_epochs", "const"))
    assert all(
        own["parameters"][k]["low"] < value < own["parameters"][k]["high"] for k, value in TRUTH.items()
    )
    # So little data cannot tell this growth from false singletons, and the verdict must say that.
    assert (own["verdict"]["status"], constant["verdict"]["status"]) == ("passed", "inconclusive")
    assert "singletons are false. Recent growth" in constant["verdict"]["text"]
    ranking = read(folder / "comparison" / "compare.json")["ranking"]
    assert [row["model"] for row in ranking] == ["two_epochs", "const"]
    assert "Preferred: two_epochs" in (folder / "comparison" / "compare.html").read_text()


def test_the_exports_are_as_diverse_as_the_data(followed, tmp_path):
    folder, _ = followed
    panel = folder / "simulated.panel.tsv"
    genome = prepare(tmp_path, folder / "simulated.vcf.gz", panel=panel, haplotypes={"all": "all"})
    assert (genome.populations, genome.contigs) == ({"all": 40}, ["1", "2"])
    real = read(folder / "runs" / "const" / "result.json")["data"]["snps"]
    assert len(genome.position) == pytest.approx(real / 8, rel=0.15)
    trees = tskit.load(folder / "simulated.trees")
    assert (trees.num_samples, trees.sequence_length) == (40, 100_000)


def test_simulate_replaces_no_file_unasked(followed):
    folder, _ = followed
    before = (folder / "calls.vcf.gz").read_bytes()
    with pytest.raises(popgen.PopgenError, match="exists"):
        popgen.simulate(folder / "runs" / "const", out=folder / "calls.vcf.gz")
    assert (folder / "calls.vcf.gz").read_bytes() == before


def test_compare_refuses_other_data_and_unfinished_runs(followed, tmp_path):
    folder, _ = followed
    other = shutil.copytree(folder / "runs" / "const", tmp_path / "other")
    result = read(other / "result.json")
    result["data"]["digest"] = prepare(tmp_path, folder / "calls.vcf", haplotypes={"mine": 38}).digest
    (other / "result.json").write_text(json.dumps(result))
    with pytest.raises(popgen.PopgenError, match="different data"):
        popgen.compare([folder / "runs" / "const", other])
    with pytest.raises(popgen.PopgenError, match="not a finished run"):
        popgen.compare([folder / "runs" / "const", tmp_path])
