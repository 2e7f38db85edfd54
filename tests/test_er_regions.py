"""Regions, treatments and the tests of their differences."""

import csv
from dataclasses import replace

import h5py
import numpy as np
import pytest
from er_experiments import as_files, design_rows, unlinked, write_rows
from er_linked import linked, scanned
from scipy import stats

import popgen
from popgen.er_data import FOUNDERS, Samples
from popgen.er_regions import SelectedRegion, find_regions
from popgen.er_report import _trajectories
from popgen.er_selection import is_clonal, notes_on_tests

ROWS = np.arange(6000)


def regions_of(signal, wandering=None, contig=ROWS // 3000):
    rng = np.random.default_rng(1)
    z, paths = signal + rng.normal(size=len(ROWS)), rng.normal(size=(len(ROWS), 12))
    return find_regions(z, contig, (paths if wandering is None else wandering).__getitem__, 0.05)


def holds(regions, rows):
    return len(regions) == len(rows) and all(
        r.first <= x <= r.last for r, x in zip(regions, rows, strict=True)
    )


def hill(centre, height, width):
    return height * np.exp(-abs(ROWS - centre) / width)


def test_drift_alone_gives_no_region():
    assert regions_of(0) == [] and regions_of(0, contig=ROWS) == []


def test_hitchhikers_join_their_target_and_other_targets_stand_apart():
    assert holds(regions_of(hill(800, 20, 200) + hill(2400, 14, 50) + hill(3100, 8, 20)), [800, 2400, 3100])


def test_a_distant_peak_that_wanders_with_a_stronger_one_is_its_hitchhiker():
    signal = 15.0 * (ROWS == 500) - 10 * (ROWS == 2000)
    paths = np.random.default_rng(2).normal(size=(len(ROWS), 12))
    assert holds(regions_of(signal, paths), [500, 2000])
    paths[2000] = 0.3 * paths[2000] - paths[500]
    assert holds(regions_of(signal, paths), [500])


def test_weak_signals_add_up():
    z = np.random.default_rng(3).normal(size=len(ROWS))
    z[1000:1100] = 2.5
    assert holds(find_regions(z, 0 * ROWS, lambda rows: np.empty((len(rows), 0)), 0.05), [1050])


def test_a_region_reaches_to_the_next_snps_of_its_contig():
    data = replace(unlinked(1, 6)[0], contig=np.array([0, 0, 0, 0, 1, 1]))
    assert [SelectedRegion(row, row, row, 0).bases(data) for row in (0, 1, 3)] == [
        (100, 199),
        (101, 299),
        (301, 400),
    ]


def test_replicates_that_responded_are_named():
    s = np.zeros(600)
    s[[100, 400]] = 0.25
    data = unlinked(1, 600, 6, s=s, ne=1000, start=np.full(600, 0.3))[0]
    neutral = unlinked(2, 600, 6, ne=1000, start=np.full(600, 0.3))[0]
    idle = data.samples.replicate >= 3
    data.counts[400, idle], data.depth[400, idle] = neutral.counts[400, idle], neutral.depth[400, idle]
    (test,) = scanned(data)
    assert [region.peak for region in test.regions] == [100, 400]
    assert test.responses.responded.tolist() == [[True] * 6, [True] * 3 + [False] * 3]
    assert test.responses.s_of_responders == pytest.approx([0.25, 0.25], rel=0.25)
    assert test.responses.p_parallel[0] > 0.05 > 0.001 > test.responses.p_parallel[1]


def test_an_allele_that_fixes_between_samples_gets_a_bound_in_every_output(tmp_path):
    s = np.where(np.arange(400) == 100, 0.4, 0)
    data = unlinked(1, 400, 4, (0, 200, 400), ne=3000, s=s, start=np.full(400, 0.6))[0]
    result = popgen.forecast(
        {"data": as_files(tmp_path, data), "ld": {"focal_snps": 0}}, out=tmp_path / "out"
    )
    assert result["selection"]["regions"][0]["s_is_bound"]
    assert "for allele C. An allele fixed" in " ".join(result["summary"])
    assert "Region 1: An allele fixed" in (tmp_path / "out" / "report.html").read_text()
    replicates = table(tmp_path / "out" / "region_replicates.tsv")[:4]
    assert all(0 < float(row["s_low"]) < 0.4 < float(row["s_high"]) for row in replicates)


def test_a_sweep_of_clones_is_not_taken_for_many_targets():
    sexual, clonal = (linked(1, 3, 6, snps=3000, clonal=clonal)[0] for clonal in (False, True))
    assert not is_clonal(sexual) and not is_clonal(sexual[sexual.contig == 0])
    (test,) = scanned(clonal)
    assert (test.fdr < 0.05).mean() > 0.2 and not test.regions and "clonal" in notes_on_tests([test])[0]


def two_treatments(hot, cold, snps):
    """One sample of the founders, and three replicates of each; `cold` skips generation 20."""
    start = np.random.default_rng(0).uniform(0.3, 0.7, snps)
    a, b = (unlinked(seed, snps, s=s, ne=1000, start=start)[0] for seed, s in enumerate((hot, cold), 1))
    replicate = np.r_[FOUNDERS, a.samples.replicate[1:], b.samples.replicate + 3]
    generation = np.tile(a.samples.generation, 2)
    kept = np.flatnonzero((replicate == FOUNDERS) | (generation > 0) & ((replicate < 3) | (generation != 20)))
    samples = Samples(
        tuple("123456"), replicate, generation, np.full(24, 200.0), ("hot",) * 3 + ("cold",) * 3
    )
    both = replace(
        a, counts=np.hstack([a.counts, b.counts]), depth=np.hstack([a.depth, b.depth]), samples=samples
    )
    return both.of_samples(kept[np.argsort(generation[kept], kind="stable")])


def test_a_difference_is_calibrated_though_the_founders_are_shared():
    difference = scanned(two_treatments(0, 0, 2000))[2]
    assert 0.9 < np.mean(stats.chi2.isf(10**-difference.minus_log10_p, 1)) < 1.1 and not difference.regions


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture
def spec(tmp_path):
    hot, cold = np.zeros((2, 900))
    hot[[99, 399, 699]], cold[[99, 699]] = 0.2, (0.2, -0.2)
    data = two_treatments(hot, cold, 900)
    files = as_files(tmp_path, data)
    header, *rows = design_rows(data.samples)
    rows = [[c, r or "founders", g, t] for (c, r, g), t in zip(rows, data.samples.treatment, strict=True)]
    write_rows(files["design"], [[*header, "treatment"], *rows])
    return {"data": files, "ld": {"focal_snps": 20}}


def test_one_run_fits_every_treatment(spec, tmp_path):
    out = tmp_path / "out"
    result = popgen.forecast(spec, out=out)
    assert result["notes"] == [] and result["ld"] and list(result["treatments"]) == ["hot", "cold"]
    regions = table(out / "regions.tsv")
    assert list(regions[0]) == ["chrom", "start", "end", "peak", "test", "s", "fdr"]
    assert {(row["test"], int(row["peak"]) // 100) for row in regions} == {
        ("hot", 100), ("hot", 400), ("hot", 700), ("cold", 100), ("cold", 700),
        ("hot-vs-cold", 400), ("hot-vs-cold", 700),
    }  # fmt: skip
    bed = sorted((int(row["start"]) + 1, row["end"]) for row in table(out / "regions.bed"))
    assert bed == sorted((int(row["start"]), row["end"]) for row in regions)
    assert len(table(out / "region_replicates.tsv")) == 5 * 3
    snp = table(out / "selection.tsv")[699]
    sign = 1 if snp["allele"] == "C" else -1
    found = [sign * float(snp[f"s:{test}"]) for test in ("hot", "cold", "hot-vs-cold")]
    assert found == pytest.approx([0.2, -0.2, 0.4], rel=0.3)
    assert float(snp["cmh_minus_log10_p:cold"]) > 10
    with h5py.File(out / "forecast.h5") as file:
        ahead = sign * (file["mean"][699, :, -1] - 0.5)
        assert (ahead[:3] > 0.3).all() and (ahead[3:] < -0.3).all()
        assert np.argwhere(np.isnan(file["past/mean"][0])).tolist() == [[3, 2], [4, 2], [5, 2]]
    figure = _trajectories(result, two_treatments(0, 0, 900), None, out / "forecast.h5", np.array([699]))
    drawn = [line.get_xydata() for line in figure.axes[0].lines if line.get_linestyle() == "-"][:6]
    assert [len(points) for points in drawn] == [5, 5, 5, 4, 4, 4] and np.isfinite(np.vstack(drawn)).all()


@pytest.mark.parametrize("method", ["wright-fisher", "no-change"])
def test_other_methods_take_treatments(spec, tmp_path, method):
    result = popgen.forecast(spec | {"method": method, "train_until": 20}, out=tmp_path / "out")
    assert result["notes"] == [] and result["scores"]["reads"]
    assert "s_pool_seq:cold" in table(tmp_path / "out" / "selection.tsv")[0]


def test_a_treatment_with_one_training_generation_is_named(spec, tmp_path):
    design = spec["data"]["design"]
    design.write_text("".join(x for x in design.read_text().splitlines(True) if "\t10\tcold" not in x))
    with pytest.raises(popgen.PopgenError, match="treatment cold needs reads at two"):
        popgen.forecast(spec | {"train_until": 20}, out=tmp_path / "out")
