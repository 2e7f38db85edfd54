"""Short annealed runs do not die, stall or end far from the data.

The published form runs beside the default, to be counted.
"""

from collections import Counter

import pytest

import popgen
from popgen.paper_plan import bundled_data, read_catalogue
from popgen.paper_runs import failure
from popgen.spec import BUNDLED

SEEDS = range(1, 11)
SCHEDULE = {"iterations": 30, "batches": 10, "pretrain_sets": 2, "pretrain_batches": 300}


def yri_stand_in():
    return {
        "model": "exp",
        "simulate": read_catalogue(BUNDLED / "specs" / "paper").published["exp-yri"]["pg-gan"],
        "fixed": {"reco": 1.25e-8},
        "study": {"haplotypes": [198], "bases": 1e7, "seed": 1},
    }


def real_ceu():
    return {"model": "const", "data": bundled_data({"CEU": 198}), "fixed": {"mut": 1.25e-8}, "clean": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that the second test finds the runs finished."""
    return tmp_path_factory.mktemp("runs")


def failures(folder, data, as_published):
    schedule = SCHEDULE | {"as_published": as_published}
    spec = data() | {"method": "anneal", "anneal": schedule, "evaluation_windows": 500}
    runs = folder / f"{data.__name__}-{as_published}"
    results = [
        popgen.fit(spec | {"seed": seed}, out=runs / str(seed), cache=folder / "cache") for seed in SEEDS
    ]
    found = Counter(map(failure, results))
    print(data.__name__, f"{as_published=}", found)
    return found


@pytest.mark.parametrize("data", [yri_stand_in, real_ceu])
def test_no_default_run_is_degenerate_or_stalled(folder, data):
    failures(folder, data, as_published=True)
    assert not failures(folder, data, as_published=False).keys() & {"degenerate", "stalled"}


TOO_SHORT = pytest.mark.xfail(strict=True, reason="four runs are too short to move five parameters so far")


@pytest.mark.parametrize("data", [pytest.param(yri_stand_in, marks=TOO_SHORT), real_ceu])
def test_no_default_run_ends_far_from_the_data(folder, data):
    assert "unfit" not in failures(folder, data, as_published=False)
