"""Runs killed at random moments, while preparing, fitting or forecasting, resume to the unbroken numbers."""

import json
import shutil
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from genomes import contigs_of, study, write_vcf

from popgen.spec import BUNDLED

KILLS_EACH = 5
TIMES = ("seconds", "estimation_seconds", "provenance")


def fit_spec(folder, method):
    contigs = contigs_of(study(folder, "const", [20], 6e6)[1].generator.layout.genome)
    write_vcf(folder / "calls.vcf", contigs)
    schedule = {"iterations": 40, "batches": 20, "pretrain_sets": 2, "pretrain_batches": 100}
    spec = {"model": "exp", "data": {"vcf": "calls.vcf"}, "method": method, "evaluation_windows": 500}
    spec["fixed"] = {"mut": 1.25e-8}
    (folder / "spec.yaml").write_text(
        json.dumps(spec | {"anneal": schedule, "match": {"verdict_batches": 30}})
    )
    return ["fit", folder / "spec.yaml"]


def forecast_spec(_folder, method):
    return ["forecast", BUNDLED / "specs" / "er" / "demo.yaml", "--set", f"method={method}"]


def numbers(folder):
    result = json.loads((folder / "result.json").read_bytes())
    found = {key: value for key, value in result.items() if key not in TIMES}
    if (folder / "forecast.h5").exists():
        with h5py.File(folder / "forecast.h5") as file:
            found |= {name: file[name][()].tobytes() for name in ("mean", "sd", "low", "high")}
    return found


def start(arguments, out):
    """Returns once the run has claimed its folder, so that no kill is spent on Python's start-up."""
    (out / ".lock").unlink(missing_ok=True)
    process = subprocess.Popen([sys.executable, "-m", "popgen", "--quiet", *arguments, "--out", out])
    while process.poll() is None and not (out / ".lock").exists():
        time.sleep(0.01)
    return process


@pytest.mark.parametrize(
    ("make", "method", "seed"),
    [
        (fit_spec, "match", 1),
        (fit_spec, "anneal", 2),
        (forecast_spec, "state-space", 3),
        (forecast_spec, "vae", 4),
    ],
)
def test_kills_change_no_number(make, method, seed, tmp_path):
    arguments, rng, broken = make(tmp_path, method), np.random.default_rng(seed), tmp_path / "broken"
    process, started = start(arguments, tmp_path / "unbroken"), time.time()
    assert process.wait() == 0
    whole = time.time() - started
    preparing = min(path.stat().st_mtime for path in tmp_path.glob("unbroken/prepared/*.h5")) - started
    expected, kills = numbers(tmp_path / "unbroken"), 0
    while kills < KILLS_EACH:
        process = start(arguments, broken)
        try:
            assert process.wait(rng.uniform(0, 0.6 * whole if kills else preparing)) == 0
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            kills += 1
            print(f"{method}: killed with", sorted(path.name for path in broken.glob("*/[!.]*")))
        if (broken / "result.json").exists():
            assert numbers(broken) == expected
            shutil.rmtree(broken)
    assert start(arguments, broken).wait() == 0
    assert numbers(broken) == expected
