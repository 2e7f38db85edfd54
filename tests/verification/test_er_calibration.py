"""The state-space model where the truth is known: its scan, its Ne and its intervals."""

import numpy as np
import pytest
from er_experiments import unlinked

import popgen
from popgen.compute import using_threads
from popgen.er_scores import area_under_roc, cmh_statistic
from popgen.er_spec import ForecastSpec
from popgen.er_state_space import StateSpaceForecaster
from popgen.spec import BUNDLED

DESIGNS = {
    "paper": {"replicates": 10, "times": range(0, 31, 5), "ne": 1000, "depth": 40},
    "uneven": {"replicates": 3, "times": (0, 15, 37, 59), "ne": 200, "depth": 50},
    "two time points": {"replicates": 5, "times": (0, 20), "ne": 300, "depth": 80},
}
SNPS, FDR, FIRST_SEED = 2000, 0.05, 1000


def fitted(design, seed, selected_share):
    """Unlinked SNPs whose starting frequencies, 0.02 to 0.98, crowd toward the ends as real ones do."""
    rng = np.random.default_rng([seed, 1])
    start = 1 / (1 + np.exp(rng.uniform(-3.9, 3.9, SNPS)))
    s = (rng.random(SNPS) < selected_share) * rng.choice([-1, 1], SNPS) * rng.uniform(0.02, 0.12, SNPS)
    data, _ = unlinked(seed, SNPS, s=s, start=start, **DESIGNS[design])
    kept = np.minimum(data.counts.sum(1), (data.depth - data.counts).sum(1)) >= 2
    spec = ForecastSpec(simulate={}, state_space={"neighbours": False})
    with using_threads(1):
        model = StateSpaceForecaster(data[kept], spec, data.samples.times[-1:] + 1)
        return data[kept], s[kept], model.drift.ne[-1], model.scan()


@pytest.mark.parametrize("design", DESIGNS)
def test_wholly_neutral_experiments(design):
    """Here any discovery is false, so the false-discovery rate is the share of experiments with one."""
    runs = [fitted(design, FIRST_SEED + seed, 0)[2:] for seed in range(40)]
    ne, true = np.array([ne for ne, _ in runs]), DESIGNS[design]["ne"]
    alarms = sum((scan.fdr <= FDR).any() for _, scan in runs)
    covered = ((ne[:, 1] <= true) & (true <= ne[:, 2])).sum()
    print(
        f"{design}: {alarms} of 40 with a discovery; Ne {ne[:, 0].mean():.0f} of {true}, covered in {covered}"
    )
    # With a rate of 0.05, more than 5 of 40 has a chance of 0.014; so has a coverage below 35 of 40.
    assert alarms <= 5
    assert ne[:, 0].mean() == pytest.approx(true, rel=0.05) and covered >= 35


@pytest.mark.parametrize("design", DESIGNS)
def test_the_scan_with_a_twentieth_of_the_sites_selected(design):
    rows = []
    for seed in range(20):
        data, s, _, scan = fitted(design, FIRST_SEED + 100 + seed, 0.05)
        found, inside, sure = (
            scan.fdr <= FDR,
            (scan.interval[0] <= s) & (s <= scan.interval[1]),
            scan.probability > 0.9,
        )
        rows.append(
            [
                (s[found] == 0).sum() / max(found.sum(), 1),
                found[s != 0].mean(),
                *(area_under_roc(score, s != 0) for score in (scan.minus_log10_p, cmh_statistic(data))),
                *(inside[which].mean() for which in (s == 0, s != 0)),
                (s[sure] == 0).sum() / max(sure.sum(), 1),
            ]
        )
    false, power, auc, auc_of_cmh, neutral, selected, false_of_sure = np.mean(rows, 0)
    print(
        f"{design}: false discoveries {false:.3f}, power {power:.2f}, AUC {auc:.4f} (CMH {auc_of_cmh:.4f}); "
        f"intervals hold s in {neutral:.3f} of neutral and {selected:.3f} of selected sites; "
        f"neutral among those with a probability above 0.9: {false_of_sure:.3f}"
    )
    assert false <= FDR + 2 * np.std(rows, 0)[0] / len(rows) ** 0.5 and false_of_sure <= 0.1
    assert auc >= auc_of_cmh
    assert neutral >= 0.93 and selected >= 0.85


@pytest.mark.parametrize("founders", ["paper", "msprime"])
def test_intervals_on_an_uneven_design(founders, tmp_path):
    """Even designs are in test_er_claims.py."""
    design = {"generations": [0, 7, 12, 30, 41, 70], "replicates": 4, "depth": 60, "individuals": 400}
    changes = {"simulate": design | {"snps": 5000, "blocks": 25, "founders": founders, "oracle_runs": 0}}
    changes |= {"simulate.ld_noise": 0.04 * (founders == "paper"), "forecast_to": 70, "ld.focal_snps": 0}
    coverage = [
        popgen.forecast(
            BUNDLED / "specs/er/quick.yaml",
            out=tmp_path / str(seed),
            seed=FIRST_SEED + seed,
            overrides=changes,
        )["scores"]["truth"]["coverage"]
        for seed in range(3)
    ]
    print(f"{founders} founders, uneven design: coverage {np.round(coverage, 3)}")
    assert 0.85 <= np.mean(coverage) <= 0.95
