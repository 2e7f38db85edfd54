from dataclasses import replace

import numpy as np
import pytest
from er_experiments import as_files, design_rows, unlinked, write_rows
from er_faults import faults_of, plant

from popgen import PopgenError, forecast
from popgen.er_counts import Reads
from popgen.er_data import FOUNDERS
from popgen.er_quality import MOST_SNPS, PoolDistances
from popgen.er_run import check_forecast
from popgen.er_spec import Data


def load(section, folder, until=10**6):
    return Reads(Data(**section)).load(until, folder / "cache")


def clean(seed=1, **settings):
    return unlinked(seed, snps=1500, replicates=4, **settings)[0]


@pytest.mark.parametrize("fault", ["copied", "flipped", "swapped", "foreign", "other founders"])
def test_a_fault_stops_by_column_and_name_until_the_key_is_set(fault, tmp_path):
    other = unlinked(2, snps=1500, replicates=1)[0]
    data, pools = plant(fault, clean(), (other.counts, other.depth), 3)
    files, pool = as_files(tmp_path, data), min(pools)
    name = f"R{data.samples.replicate[pool] + 1}_G{data.samples.generation[pool]}"
    with pytest.raises(PopgenError, match=rf"{name} \(column {pool + 4}\).*check_pools: false") as stop:
        check_forecast({"data": files}, cache=tmp_path / "cache")
    assert {"copied": "copies", "foreign": "another population"}.get(fault, fault) in str(stop.value)
    assert name in load(files | {"check_pools": False}, tmp_path)[1].notes[0]


@pytest.mark.parametrize("settings", [{}, {"s": 0.2}, {"ne": 20}, {"depth": 4}, {"times": (0, 1, 2, 200)}])
def test_clean_experiments_pass(settings):
    assert not faults_of(clean(**settings))


def test_a_file_that_repeats_itself_is_judged_by_its_distinct_snps():
    data, rows = clean(), np.arange(60_000)
    alone = PoolDistances(data)
    tiled = PoolDistances(replace(data[rows % 1500], pos=1000 * rows))
    assert tiled.distinct_share * MOST_SNPS == pytest.approx(1500, rel=0.01)
    assert tiled.error(0, 5) == pytest.approx(alone.error(0, 5), rel=0.05)


def test_libraries_of_one_pool_are_summed(tmp_path):
    data, rng = clean(), np.random.default_rng(0)
    counts, others = rng.binomial(data.counts, 0.4), rng.binomial(data.depth - data.counts, 0.4)
    halves = replace(
        data,
        counts=np.hstack([counts, data.counts - counts]),
        depth=np.hstack([counts + others, data.depth - counts - others]),
        samples=data.samples[np.tile(np.arange(16), 2)],
    )
    whole = load(as_files(tmp_path / "whole", data), tmp_path)[0]
    summed = load(as_files(tmp_path / "halves", halves), tmp_path)[0]
    assert np.array_equal(summed.counts, whole.counts)
    assert np.array_equal(summed.depth, whole.depth)
    assert np.array_equal(summed.samples.chromosomes, whole.samples.chromosomes)


def test_a_mistyped_replicate_is_not_summed(tmp_path):
    data = clean()
    files, rows = as_files(tmp_path, data), design_rows(data.samples)
    rows[-1][1] = 3
    write_rows(files["design"], rows)
    with pytest.raises(PopgenError, match=r"column 18.*column 19.*libraries of one pool"):
        load(files, tmp_path)


def test_sites_of_outlying_depth_in_training_are_dropped(tmp_path):
    data = clean()
    for values in (data.counts, data.depth):
        values[100:130] *= 2
        values[200:230, -4:] *= 20
    files = as_files(tmp_path, data)
    kept, account = load(files, tmp_path, until=20)
    assert np.setdiff1d(data.pos, kept.pos).tolist() == data.pos[100:130].tolist()
    assert account.dropped == {"outlying depth": 30}
    assert len(load(files | {"drop_deep_sites": False}, tmp_path)[0]) == len(data)


def test_a_swap_of_the_last_two_pools_is_told_from_a_noisy_pool():
    data, order = replace(clean(), pos=10_000 * np.arange(1, 1501)), np.arange(16)
    order[[8, 12]] = 12, 8
    (fault,) = faults_of(replace(data, counts=data.counts[:, order], depth=data.depth[:, order]))
    assert set(fault.pools) == {8, 12}
    rng = np.random.default_rng(0)
    data.counts[:, 8] = rng.binomial(
        data.depth[:, 8], rng.binomial(12, data.counts[:, 8] / data.depth[:, 8]) / 12
    )
    assert not faults_of(data)


def test_the_result_and_the_report_describe_each_pool(tmp_path):
    data, rng = clean(), np.random.default_rng(0)
    data.counts[:, 5] = rng.binomial(
        data.depth[:, 5], rng.binomial(20, data.counts[:, 5] / data.depth[:, 5]) / 20
    )
    spec = {"data": as_files(tmp_path, data), "ld": {"focal_snps": 0}}
    result = forecast(spec, out=tmp_path / "out")
    pools = result["pools"]
    assert result["notes"] == [] and max(pools, key=lambda pool: pool["extra_noise"]) is pools[5]
    assert pools[5]["source"] == "R2_G10 (column 9)" and pools[5]["median_depth"] == pytest.approx(60, abs=1)
    # Hudson's Fst between a population and its ancestor is half of the drift, t / (2 Ne).
    assert np.mean([pool["fst_from_start"] for pool in pools[-4:]]) == pytest.approx(30 / 1200, rel=0.12)
    assert "R2_G10 (column 9)" in (tmp_path / "out" / "report.html").read_text()


def test_foreign_founders_are_not_taken_for_a_swap():
    data, other = clean().of_samples(np.r_[0, 4:16]), clean(2)
    data.samples.replicate[0] = FOUNDERS
    data.counts[:, 0], data.depth[:, 0] = other.counts[:, 0], other.depth[:, 0]
    assert [fault.pools for fault in faults_of(data)] == [(0,)]


def test_no_real_experiment_stops_or_seems_censored(shared, tmp_path):
    designs = sorted(shared.glob("er_*/*.design.tsv"))
    assert designs
    for design in designs:
        (sync,) = design.parent.glob(design.name.split(".")[0] + ".*sync*")
        assert load({"sync": sync, "design": design, "pool_individuals": 500}, tmp_path)[1].imputation is None
