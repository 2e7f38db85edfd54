"""The plan behind `make fig7`: what runs, what does not run again, and where the output goes."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from checkouts import ROOT, Checkout

from popgen import PopgenError, paper_plan, provenance
from popgen.fit_spec import FitSpec
from popgen.paper_draw import DRAWINGS, draw
from popgen.paper_plan import PeerSpec, make_plan, read_catalogue
from popgen.paper_rules import write_submission
from popgen.paper_runs import Runs
from popgen.spec import load_spec

FIG7 = {"const-yri.anneal", "exp-yri.anneal", "const-chb.anneal", "exp-chb.anneal"}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Checkout(tmp_path)


def spec_of(plan, run):
    return load_spec(PeerSpec, plan.jobs[run][0].spec)


def fits(output):
    return set(re.findall(r"popgen fit results/paper/runs/(\S+)-\w+/spec.yaml", output))


def data_folder(folder, samples):
    """Headers are all that planning reads. `samples` gives each file's."""
    folder.mkdir()
    homes = [f"{name}{index}\t{name}\tX" for name in ("YRI", "CHB", "CEU") for index in range(100)]
    (folder / "all.panel").write_text("\n".join(["sample\tpop\tsuper_pop", *homes, ""]))
    for name in ("strict_mask.bed", "genetic_map_chr1.txt", "genetic_map_chrX_par1.txt"):
        (folder / name).touch()
    for name, own in samples.items():
        columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *own]
        (folder / name).write_text("##fileformat=VCFv4.2\n" + "\t".join(columns) + "\n")
    return folder


YRI, CHB, CEU = ([f"{name}{index}" for index in range(100)] for name in ("YRI", "CHB", "CEU"))


def test_every_target_is_known_to_make_and_has_a_drawing():
    for name, target in read_catalogue(ROOT / "specs/paper").targets.items():
        assert name.startswith(("fig", "table", "er-"))
        assert target.draw in (*DRAWINGS, "models")


def test_the_paper_profile_has_the_published_settings(checkout):
    plan = make_plan(["paper"], profile="paper")
    for run, haplotypes in {"exp-yri": [198], "ooa2-yri-ceu": [98, 98], "ooa3": [66, 66, 66]}.items():
        spec = spec_of(plan, f"{run}.anneal")
        assert [job.seed for job in plan.jobs[f"{run}.anneal"]] == list(range(1, 11))
        assert (spec.S, spec.study.haplotypes) == (36, haplotypes)
        assert spec.anneal == FitSpec.model_fields["anneal"].default
    assert len({job.folder for job in plan.jobs["er.vae"]}) == 12 * 3
    assert yaml.safe_load(plan.jobs["er.vae"][0].spec.read_text())["simulate"]["snps"] == 910_880
    assert "barghi.vae" not in plan.jobs
    assert "hours on one core" in plan.cost()[1]


def test_stand_ins_are_labelled_and_kept_apart(checkout):
    plan = make_plan(["fig7", "fig-s3"], profile="paper")
    assert plan.stand_ins == FIG7
    assert [drawing.outputs[0] for drawing in plan.drawings] == [
        Path("paper/paper-stand-in/fig7.png"),
        Path("paper/paper/fig-s3.png"),
    ]
    spec = spec_of(plan, "const-chb.anneal")
    assert "stand-in for CHB" in spec.label
    assert (spec.model.stem, spec.study.model.stem, spec.simulate["N2"]) == ("const", "exp", 3150)
    assert spec_of(plan, "exp-ceu.anneal").data.masking == "half"


def test_a_changed_spec_reruns_only_what_depends_on_it(checkout):
    assert fits(checkout.make("-n", "fig7")) == FIG7
    for (job,) in make_plan(["fig7"]).jobs.values():
        job.folder.mkdir()
        job.result.touch()
    checkout.replace("specs/paper/const.yaml", "# A constant size", "# A comment changes nothing")
    checkout.replace("specs/models/const.yaml", "default: 10000", "default: 11000")
    output = checkout.make("-n", "fig7")
    assert fits(output) == {"const-yri.anneal", "const-chb.anneal"}
    assert "2 of 4 runs to make" in output


@pytest.mark.parametrize(
    ("module", "repeated"),
    [
        ("sim_coalescent", {"im.anneal", "im.moments", "im.match", "const-small.anneal"}),
        ("paper_peers", {"im.moments"}),
        ("er_posterior", {"er-one.wright-fisher", "er-one.state-space", "er-one.vae"}),
        ("paper_wang", set()),
    ],
)
def test_changed_code_repeats_the_runs_and_checks_that_use_it(checkout, monkeypatch, module, repeated):
    def planned():
        plan = make_plan(["table2", "verify"])
        jobs = [(run, jobs[0]) for run, jobs in plan.jobs.items()] + list(plan.checks.items())
        return {(run, job.folder) for run, job in jobs}, plan.drawings[0].file.read_text()

    before, description = planned()
    monkeypatch.setitem(provenance._imported, module, provenance._source(module) + "CHANGED = True\n")
    after, new_description = planned()
    assert {run for run, _ in after - before} == repeated
    assert new_description != description


def test_a_figure_is_made_once_from_real_runs(checkout):
    checkout.add_profile("tiny", {"*": {"set": {"study.bases": 5e5, "evaluation_windows": 100}}})
    checkout.replace(
        "specs/paper/targets.yaml", "runs: [im.fastsimcoal, im.moments]", "runs: [im.fastsimcoal]"
    )
    checkout.make("-j2", "fig6", "PROFILE=tiny")
    stored = json.loads(Path("paper/tiny/fig6.json").read_text())
    assert stored["stamp"] == ["Data simulated by msprime: 0.5 Mb, n = 196."]
    assert stored["runs"]["im.fastsimcoal"]["runs"][0]["numbers"]["N1"] == 8455
    assert Path("paper/tiny/im_jointMAFpop1_0.obs").read_text().startswith("1 observations")
    assert "Nothing to be done" in checkout.make("fig6", "PROFILE=tiny")
    Path("paper/tiny/fig6.png").unlink()
    assert checkout.make("-n", "fig6", "PROFILE=tiny").count("-m popgen") == 1


def test_the_readmes_first_command_writes_its_report(checkout):
    assert "Report: " in checkout.make("demo")
    assert "CEU" in (checkout.folder / "results/demo/report.html").read_text()


def test_nothing_is_drawn_from_unfinished_runs(checkout):
    plan = make_plan(["fig9"])
    with pytest.raises(PopgenError, match=str(plan.jobs["ooa2-yri-ceu.anneal"][0].folder)):
        draw(plan.drawings[0].file)
    assert not Path("paper").exists()


def test_a_data_folder_may_have_any_name(checkout, tmp_path):
    folder = data_folder(tmp_path / "a b $(shell touch x) `touch y` #'", {"chr1.vcf": YRI + CHB})
    assert "stand-in" not in checkout.make("-n", "fig7", f"DATA={folder}")
    (written,) = Path("results/paper/runs").glob("exp-yri*/spec.yaml")
    assert yaml.safe_load(written.read_text())["data"]["vcf"] == [str(folder / "chr1.vcf")]
    assert not {"x", "y"} & {path.name for path in tmp_path.iterdir()}


def test_each_experiment_takes_the_autosomal_files_that_hold_it(checkout, tmp_path):
    files = {"chr1.vcf": YRI + CHB, "chr2.vcf": CHB[2:], "chr3.vcf": YRI[:5], "chrX.vcf": YRI + CHB}
    plan = make_plan(["fig7"], data=data_folder(tmp_path / "genomes", files))
    yri, chb = (spec_of(plan, f"exp-{name}.anneal").data for name in ("yri", "chb"))
    assert ([path.name for path in yri.vcf], yri.haplotypes) == (["chr1.vcf"], {"YRI": 198})
    assert ([path.name for path in chb.vcf], chb.haplotypes) == (["chr1.vcf", "chr2.vcf"], {"CHB": 196})
    assert "CHB0\t" not in chb.panel.read_text()
    assert [path.name for path in yri.genetic_map] == ["genetic_map_chr1.txt"]


def test_changed_data_gives_new_runs_and_moved_data_does_not(checkout, tmp_path):
    def folders(data):
        return {jobs[0].folder for jobs in make_plan(["fig7"], data=data).jobs.values()}

    first = data_folder(tmp_path / "genomes", {"chr1.vcf": YRI + CHB})
    copy = shutil.copytree(first, tmp_path / "copy")
    assert folders(first) == folders(copy)
    (copy / "strict_mask.bed").write_text("1\t0\t5\n")
    assert not folders(first) & folders(copy)


def test_every_run_on_real_genomes_states_its_mutation_rate(checkout, tmp_path):
    folder = data_folder(tmp_path / "genomes", {"chr1.vcf": YRI + CHB + CEU})
    plan = make_plan(["table3", "table4", "table-s8", "fig10", "fig-s4", "fig-s5"], data=folder)
    for run in plan.jobs:
        assert spec_of(plan, run).fixed["mut"] == (1.29e-8 if run.startswith("ooa3") else 1.25e-8)


def test_each_preparation_counts_once_in_the_cost_and_in_every_time_limit(checkout, tmp_path, monkeypatch):
    folder = data_folder(tmp_path / "genomes", {"chr1.vcf": YRI + CHB})
    monkeypatch.setattr(
        paper_plan, "_PREPARING_SECONDS_PER_BYTE", 1200 / (folder / "chr1.vcf").stat().st_size
    )
    checkout.add_profile("tiny", {"*": {"seeds": 2, "seconds": 60}})
    plan = make_plan(["fig7"], profile="tiny", data=folder)
    assert "8 of 8 runs to make: about 48 minutes" in plan.cost()[1]
    write_submission(plan, tmp_path / "submit.sh")
    assert re.findall(r"--time=(\d+)", (tmp_path / "submit.sh").read_text()) == ["114"] * 4 + ["30"]
    done = plan.jobs["exp-yri.anneal"][0]
    done.folder.mkdir()
    done.result.touch()
    assert "7 of 8 runs to make: about 27 minutes" in plan.cost()[1]


def with_stand_in(folder, program, script, command, **variables):
    """What a command prints when `program` is this shell script."""
    (folder := folder / "bin").mkdir(exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)
    environment = {"PATH": f"{folder}:{os.environ['PATH']}", **variables}
    return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize(
    ("variables", "asked"),
    [
        ({}, ["--mem=6G"]),
        ({"SBATCH_OPTIONS": "--mem-bind=local"}, ["--mem=6G", "--mem-bind=local"]),
        ({"SBATCH_OPTIONS": "-p long --mem-per-cpu=2G"}, ["--mem-per-cpu=2G"]),
        ({"SBATCH_OPTIONS": "--mem 9G"}, ["--mem"]),
        ({"SBATCH_MEM_PER_CPU": "2G"}, []),
    ],
)
def test_slurm_is_asked_for_memory_in_one_way(checkout, tmp_path, variables, asked):
    write_submission(make_plan(["fig3"]), tmp_path / "submit.sh")
    script = 'echo "$@" >&2; cat >&2; echo 1'
    said = with_stand_in(tmp_path, "sbatch", script, ["bash", "submit.sh"], POPGEN="popgen", **variables)
    assert re.findall(r"--mem\S*", said) == asked


@pytest.mark.parametrize(
    ("runner", "about", "user", "options"),
    [
        ("docker", "Docker version 28", 1000, ["--user 1000:1000"]),
        ("docker", "Docker version 28 name=rootless", 1000, ["--user 0:0"]),
        ("docker", "podman version 4.3.1", 1000, ["--user 1000:1000", "--userns=keep-id"]),
        ("podman", "podman version 4.3.1", 1000, ["--user 1000:1000", "--userns=keep-id"]),
        ("podman", "podman version 4.3.1", 0, ["--user 0:0"]),
    ],
)
def test_a_container_runs_as_the_owner_of_the_checkout(checkout, tmp_path, runner, about, user, options):
    with_stand_in(tmp_path, "id", f"echo {user}", ["id"])
    script = f'if [ "$1" = run ]; then echo "$@"; else echo {about}; fi'
    said = with_stand_in(tmp_path, runner, script, ["docker/run", runner, "popgen"])
    assert re.findall(r"--user ?\S+", said) == options


def test_mistakes_are_named(checkout, tmp_path):
    folder = data_folder(tmp_path / "genomes", {"chr1.vcf": YRI})
    for message, goals, options in [
        ("no result `fig99`", ["fig99"], {}),
        ("PROFILE: expected one of quick", ["fig7"], {"profile": "full"}),
        ("there is no folder", ["fig7"], {"data": tmp_path / "absent"}),
        ("holds 198 haplotypes of CHB", ["fig7"], {"data": folder}),
    ]:
        with pytest.raises(PopgenError, match=message):
            make_plan(goals, **options)
    checkout.replace("specs/paper/targets.yaml", "  fig3:", "  fig3;ls:")
    with pytest.raises(PopgenError, match="should match pattern"):
        make_plan(["fig7"])


@pytest.mark.parametrize(("name", "label"), [("intervals", "Ne"), ("spectra", "pop")])
def test_one_parameter_or_population_gets_one_panel(name, label):
    groups = [Runs(f"const.{method}", [ROOT / "tests/released" / method]) for method in ("match", "anneal")]
    figure = DRAWINGS[name](groups if name == "intervals" else groups[:1]).figure
    (axes,) = figure.axes
    assert label in (axes.get_xlabel(), axes.get_title())
