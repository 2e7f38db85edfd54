"""Ten data sets with each flaw of field data, fitted with default settings. `-k FLAW` runs one."""

import shutil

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


@pytest.mark.parametrize("flaw", ["none", *field_data.FLAWS])
def test_a_flaw(fit, without_allowances, flaw):
    results = [fit(flaw, seed) for seed in SEEDS]
    held = np.mean([covered(result, TRUTH) for result in results])
    error = np.mean(
        [abs(result["parameters"]["N_old"]["estimate"] / TRUTH["N_old"] - 1) for result in results]
    )
    wider, verdicts = (
        widths(results) / without_allowances,
        [result["verdict"]["status"] for result in results],
    )
    print(
        f"\n{flaw}: {held:.0%} held; oldest size off by {error:.1%}; widths {wider.round(1)}; "
        f"{verdicts.count('passed')} passed, {verdicts.count('rejected')} rejected; "
        f"{np.median([r['cpu_seconds'] for r in results]):.0f} CPU s"
    )
    assert held >= 0.9 and error <= 0.05
    assert flaw == "loci" or np.median(wider) <= 3


def test_the_flaws_together(fit):
    result = fit(TOGETHER, 1)
    print({name: result["parameters"][name] for name in TRUTH}, result["verdict"]["text"])
    assert covered(result, TRUTH).sum() >= 4
