"""The same runs in the venv, in the Apptainer image and through a real one-node Slurm.

The image tests need one made from this commit by `make sif`, or named in IMAGE.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from checkouts import ROOT, Checkout

IMAGE = Path(os.environ.get("IMAGE", ROOT / "dist" / "popgen-cpu.sif")).absolute()
needs_image = pytest.mark.skipif(
    not (shutil.which("apptainer") and IMAGE.exists()), reason="needs apptainer and the image of `make sif`"
)
SHORT = {
    "study.bases": 2e6,
    "evaluation_windows": 200,
    "anneal": {"iterations": 40, "batches": 10, "proposals": 2, "pretrain_sets": 1, "pretrain_batches": 100},
}


def scratch(folder):
    checkout = Checkout(folder)
    checkout.add_profile("tiny", {"*": {"seeds": 2, "set": SHORT}})
    return checkout


def estimates(checkout):
    return json.loads((checkout.folder / "paper/tiny/fig4.json").read_text())["runs"]["im.anneal"]["runs"]


def wait_for(condition, seconds=900):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def checkpointed(checkout):
    return any(checkout.folder.glob("results/paper/runs/*/seed1/unfinished/anneal0.npz"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    checkout = scratch(tmp_path_factory.mktemp("venv"))
    checkout.make("-j2", "fig4", "PROFILE=tiny")
    first, second = estimates(checkout)
    assert first["numbers"] != second["numbers"]
    return [first, second]


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        pytest.skip("needs root, Slurm and munge")
    script = Path(__file__).with_name("local-slurm")
    # A short path, since sockets have a limit on theirs.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        subprocess.run([script, "start", folder], check=True)
        yield lambda *command: subprocess.run(command, check=True, capture_output=True, text=True).stdout
        subprocess.run([script, "stop", folder], check=True)


def logs(checkout, pattern):
    return "".join(path.read_text() for path in (checkout.folder / "results/paper/slurm").glob(pattern))


def test_an_interrupted_make_resumes(tmp_path, unbroken):
    checkout = scratch(tmp_path)
    command = checkout.command("fig4", "PROFILE=tiny", "THREADS=1")
    with subprocess.Popen(command, cwd=tmp_path, env=checkout.environment, start_new_session=True) as make:
        wait_for(lambda: checkpointed(checkout))
        os.killpg(make.pid, signal.SIGTERM)
    assert not (tmp_path / "paper").exists()
    assert "Resuming" in checkout.make("fig4", "PROFILE=tiny", "THREADS=1")
    assert estimates(checkout) == unbroken


def test_slurm_resumes_a_requeued_job_and_names_a_failed_one(slurm, tmp_path, unbroken):
    checkout = scratch(tmp_path)
    checkout.make("cost", "TARGETS=fig4", "PROFILE=tiny")
    (folder,) = tmp_path.glob("results/paper/runs/im.anneal-*")
    (folder / "seed2").write_text("A file in the place of its folder makes this run fail.")
    array = checkout.make("slurm", "TARGETS=fig4", "PROFILE=tiny").partition("Job ")[2].partition(":")[0]
    wait_for(lambda: checkpointed(checkout))
    slurm("scontrol", "requeue", f"{array}_1")
    wait_for(lambda: not slurm("squeue", "--noheader", "--states=running,completing"))
    slurm("scontrol", "update", f"jobid={array}_1", "StartTime=now")
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert "Resuming" in logs(checkout, f"im.anneal-{array}_1.log")
    assert logs(checkout, "fig4-*").endswith(f"have not ended: {folder.relative_to(tmp_path)}/seed2\n")
    assert not (tmp_path / "paper").exists()

    (folder / "seed2").unlink()
    checkout.environment["SBATCH_OPTIONS"] = "--mem-per-cpu=5G"
    assert "1 of 2 runs to make" in checkout.make("slurm", "TARGETS=fig4", "PROFILE=tiny")
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert estimates(checkout) == unbroken
    assert "Nothing to be done" in checkout.make("fig4", "PROFILE=tiny")


@needs_image
def test_the_image_gives_the_same_estimates_through_slurm(slurm, tmp_path, unbroken):
    checkout = scratch(tmp_path)
    checkout.environment["IMAGE"] = str(IMAGE)
    checkout.make("slurm", "TARGETS=fig4", "PROFILE=tiny", "RUNNER=apptainer")
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert estimates(checkout) == unbroken
    assert any(tmp_path.glob("results/.image-cache/numba_cache_dir/*/*.nbc"))
    assert "Nothing to be done" in checkout.make("fig4", "PROFILE=tiny", "RUNNER=apptainer")


@needs_image
def test_the_image_needs_no_home_and_no_writable_root(tmp_path):
    code = (
        "import os, matplotlib.pyplot, popgen.sim_coalescent\n"
        "assert not any(os.access(path, os.W_OK) for path in (os.path.dirname(popgen.__file__), '/'))"
    )
    done = subprocess.run(
        [
            "apptainer",
            "--silent",
            "exec",
            "--no-privs",
            "--cleanenv",
            "--no-home",
            IMAGE,
            "python",
            "-Ic",
            code,
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
