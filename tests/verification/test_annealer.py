"""Short annealed runs do not die, stall or end far from the data.

The published form runs beside the default, to be counted.
"""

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


@pytest.mark.parametrize("data", [yri_stand_in, real_ceu])
def test_no_default_run_is_degenerate_stalled_or_unfit(tmp_path, data):
    failures = {}
    for as_published in (False, True):
        spec = data() | {
            "method": "anneal",
            "anneal": SCHEDULE | {"as_published": as_published},
            "evaluation_windows": 500,
        }
        results = [
            popgen.fit(
                spec | {"seed": seed}, out=tmp_path / f"{as_published}{seed}", cache=tmp_path / "cache"
            )
            for seed in SEEDS
        ]
        failures[as_published] = list(filter(None, map(failure, results)))
        accuracies = [
            max(trial["accuracy"] for trial in one["anneal"]["runs"][0]["pretrained"]) for one in results
        ]
        print(data.__name__, f"{as_published=}", failures[as_published], "pre-training:", accuracies)
    assert not failures[False]
