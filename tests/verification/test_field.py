"""Ten data sets with each flaw of field data, fitted with default settings. `-k FLAW` runs one."""

import shutil
from collections import Counter

import field_data
import numpy as np
import pytest
from fit_studies import covered, estimate

SEEDS = range(11, 21)
TRUTH = field_data.THREE_EPOCHS.truth
TOGETHER = "hotspots+gene_conversion+switch_errors+depth_10+false_heterozygotes+paralogs+relatives+inbreeding"


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    (folder / "model.yaml").write_text(field_data.THREE_EPOCHS.model)

    def one(flaws, seed, **keys):
        (here := folder / "data").mkdir()
        try:
            data = field_data.make(
                here, set(flaws.split("+")) - {"none"}, seed, bases=60e6, cache=folder / "trees"
            )
            spec = {
                "model": folder / "model.yaml",
                "data": data,
                "fixed": {"mut": field_data.MUT},
                "seed": seed,
            }
            return estimate(spec | keys, here)[0]
        finally:
            shutil.rmtree(here)

    return one


def widths(results):
    """Each parameter's median interval, on the log scale."""
    return np.median(
        [[np.log(r["parameters"][n]["high"] / r["parameters"][n]["low"]) for n in TRUTH] for r in results],
        axis=0,
    )


@pytest.fixture(scope="module")
def without_allowances(fit):
    return widths([fit("none", seed, clean=True) for seed in SEEDS])


@pytest.fixture(scope="module", params=["none", *field_data.FLAWS])
def flaw(request):
    return request.param


@pytest.fixture(scope="module")
def results(fit, flaw):
    found = [fit(flaw, seed) for seed in SEEDS]
    print(
        f"\n{flaw}: verdicts {Counter(result['verdict']['status'] for result in found)}; "
        f"linkage {Counter(result['match']['linkage'] for result in found)}; "
        f"{np.median([result['cpu_seconds'] for result in found]):.0f} CPU s"
    )
    return found


def test_intervals_hold(results):
    held = np.array([covered(result, TRUTH) for result in results])
    print(f"held {held.sum()} of {held.size}: {held.sum(axis=1)}")
    assert held.mean() >= 0.9


def test_the_oldest_size_is_right(results):
    errors = np.array([result["parameters"]["N_old"]["estimate"] / TRUTH["N_old"] - 1 for result in results])
    print(f"oldest size off by {abs(errors).mean():.1%}: {errors.round(3)}")
    assert abs(errors).mean() <= 0.05


def test_intervals_stay_narrow(flaw, results, without_allowances):
    wider = widths(results) / without_allowances
    print(f"{np.median(wider):.1f} times as wide: {wider.round(1)}")
    assert flaw == "loci" or np.median(wider) <= 3


def test_the_flaws_together(fit):
    result = fit(TOGETHER, 1)
    print({name: result["parameters"][name] for name in TRUTH}, result["verdict"]["text"])
    assert covered(result, TRUTH).sum() >= 4
