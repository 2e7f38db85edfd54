"""The state-space model where its assumptions fail: strong selection, sweeps, clones and real reads."""

import numpy as np
import pytest
from er_clonal import clonal
from er_experiments import unlinked
from er_linked import founders_of, linked
from scipy import stats

from popgen.er_baselines import NoChange, ReplicatesMean
from popgen.er_data import Frequencies, evenly_spaced, neighbours_of
from popgen.er_moments import interval
from popgen.er_run import ForecastPlan
from popgen.er_scores import against_reads
from popgen.er_simulate import simulate_experiment
from popgen.er_spec import ForecastSpec, Simulate
from popgen.er_state_space import StateSpaceForecaster
from popgen.er_store import LOSS_THRESHOLD
from popgen.spec import load_spec

FIRST_SEED, ALL = 2000, slice(0, 10**9)
#: Reads, design, individuals in a pool, and the last training generation.
REAL = {
    "dmelER": ("er_dmel_orozco2012/dmelER.sync.gz", "er_dmel_orozco2012/dmelER", 500, 37),
    "F37": ("er_dmel_orozco2012/F37.sync", "er_dmel_orozco2012/F37", 500, 27),
    "Barghi": ("er_dsim_barghi2019/barghi_2L_100.sync", "er_dsim_barghi2019/barghi_2L_100", 500, 50),
    "Burke": (
        "er_yeast_burke2014/burke_chrI_1000.ATcoded.sync.gz",
        "er_yeast_burke2014/burke_chrI_1000",
        1e5,
        360,
    ),
    "Burke, 99": ("er_yeast_burke2014/burke_chrI_99.sync", "er_yeast_burke2014/burke_chrI_99", 1e5, 360),
    "Vazquez": ("er_yeast_vazquez2017/rapamycin.ATcoded.sync.gz", "er_yeast_vazquez2017/rapamycin", 1e5, 16),
}


def fitted(data, generations):
    return StateSpaceForecaster(data, ForecastSpec(simulate={}), np.asarray(generations))


def scored(training, held_out):
    """The model's scores, and those of no change, the replicates' mean and their average."""
    times = held_out.samples.times
    still, mean = (kind(training, times).forecast(ALL) for kind in (NoChange, ReplicatesMean))
    average = Frequencies((still.mean + mean.mean) / 2, (still.sd + mean.sd) / 2)
    ours = fitted(training, times).forecast(ALL)
    return [against_reads(held_out, forecast) for forecast in (ours, still, mean, average)]


def known_misses(cases, misses):
    return [
        pytest.param(case, marks=pytest.mark.xfail(strict=True, reason=misses[case]))
        if case in misses
        else case
        for case in cases
    ]


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    scores = {}
    for name, (sync, design, pool, until) in REAL.items():
        files = {"sync": shared / sync, "design": shared / f"{design}.design.tsv", "pool_individuals": pool}
        plan = ForecastPlan(load_spec(ForecastSpec, {"data": files, "train_until": until}))
        scores[name] = found = scored(*plan.load(tmp_path_factory.mktemp("cache"))[0].split(until))
        columns = {key: np.round([s[key] for s in found], 5) for key in ("absolute_error", "rmse", "crps")}
        print(name, found[0]["snps"], columns, f"coverage {found[0]['coverage']:.3f}")
    return scores


@pytest.mark.parametrize(
    "name",
    known_misses(REAL, {"dmelER": "rare alleles favour a median", "Vazquez": "the takeover stalled"}),
)
def test_no_trivial_guess_is_better_on_real_reads(name, real):
    ours, *guesses = (round(scores["absolute_error"], 4) for scores in real[name])
    assert ours <= min(guesses)


@pytest.mark.parametrize("name", REAL)
def test_real_forecasts_never_lose_badly(name, real):
    ours, *guesses = real[name]
    assert ours["absolute_error"] <= 1.05 * min(scores["absolute_error"] for scores in guesses)
    assert ours["coverage"] >= 0.85


@pytest.mark.parametrize("name", known_misses(REAL, {"Vazquez": "the takeover stalled"}))
def test_real_intervals_are_not_too_wide(name, real):
    assert real[name][0]["coverage"] <= 0.95


@pytest.mark.parametrize("replicates", [1, 4])
@pytest.mark.parametrize(("until", "to"), [(16, 32), (32, 48)])
def test_intervals_hold_in_clonal_takeovers(until, to, replicates):
    rows = []
    for seed in range(8):
        data = clonal(FIRST_SEED + seed, replicates=replicates)[0].split(to)[0]
        ours, *guesses = scored(*data.split(until))
        rows.append([ours["coverage"], ours["absolute_error"] / min(g["absolute_error"] for g in guesses)])
    print(
        f"{replicates} from {until}: coverage, error ratio",
        np.mean(rows, 0),
        np.min(rows, 0),
        np.max(rows, 0),
    )
    assert np.mean(rows, 0)[0] >= 0.85 and np.mean(rows, 0)[1] <= 1.1


def test_intervals_hold_in_sweeps():
    design = {
        "snps": 1500,
        "blocks": 10,
        "targets": 3,
        "individuals": 200,
        "replicates": 6,
        "surviving": 0.95,
    }
    spec, coverage = Simulate(**design, generations=list(range(0, 41, 5))), []
    for seed in range(12):
        data, truth = simulate_experiment(spec, FIRST_SEED + seed, 25)
        forecast = fitted(data.split(25)[0], [30, 35, 40]).forecast(ALL)
        low, high = interval(forecast.mean, forecast.sd, LOSS_THRESHOLD)
        true = truth.frequency(np.arange(len(data)))[..., -3:]
        coverage.append(((low <= true + 1e-6) & (true - 1e-6 <= high)).mean())
    print(f"sweeps: coverage {np.mean(coverage):.3f}, from {min(coverage):.3f} to {max(coverage):.3f}")
    assert np.mean(coverage) >= 0.85


@pytest.mark.parametrize("s", [0.02, 0.05, 0.1, 0.2])
@pytest.mark.parametrize(
    ("replicates", "times", "ne"), [(5, (0, 20, 40, 60), 300), (10, range(0, 61, 10), 1000)]
)
def test_intervals_hold_s_from_a_start_of_one_percent(replicates, times, ne, s):
    start, inside = np.r_[np.full(200, 0.01), np.linspace(0.1, 0.9, 1000)], []
    for seed in range(6):
        data = unlinked(FIRST_SEED + seed, 1200, replicates, times, ne, s * (start < 0.1), start=start)[0]
        seen = data.counts.sum(1) >= 2
        low, high = fitted(data[seen], [70]).scan().interval
        inside.extend(((low <= s) & (s <= high))[: seen[:200].sum()])
    print(f"{replicates} replicates, s = {s}: {np.mean(inside):.3f} of {len(inside)}")
    assert np.mean(inside) >= 0.9


@pytest.mark.parametrize("founders", ["outbred", "four lines", "clones"])
def test_what_the_caveat_says_of_ld(founders):
    if founders == "clones":
        data, dosage = clonal(FIRST_SEED, lines=20)
        carried = dosage.T
    else:
        lines = 4 * (founders == "four lines")
        data = linked(FIRST_SEED, 3, lines)[0]
        carried = founders_of(8000, lines, np.random.default_rng(FIRST_SEED)).alleles(slice(None))
    model = fitted(data, [80])
    past = model.beliefs(ALL)[1].mean
    first, second = neighbours_of(data, evenly_spaced(len(data), 200), 50)
    estimate = model.ld_estimators(lambda rows: past[rows], 50)["r_squared"](first, second)
    true = stats.pearsonr(carried[first].astype(float), carried[second].astype(float), axis=1).statistic ** 2
    rho = stats.spearmanr(estimate, true).statistic
    print(f"{founders}: mean {estimate.mean():.3f} for {true.mean():.3f}, rho {rho:.2f}")
    print(f"pairs above 0.8 get {estimate[true > 0.8].mean():.2f}" if (true > 0.8).any() else "")
    assert rho > 0
    assert founders == "four lines" or (estimate.mean() > true.mean()) == (founders == "clones")
