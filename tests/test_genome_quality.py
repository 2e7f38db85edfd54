"""Filters are noticed, and unfiltered data of any history raises no alarm."""

from functools import partial

import msprime
import numpy as np
import pytest
from vcf_files import names, prepare, records_of, simulate, write_vcf

from popgen.errors import PopgenError


@pytest.fixture(scope="module")
def cohort():
    return simulate(samples=200, length=2_000_000)


@pytest.fixture
def run(tmp_path):
    def run(positions, haplotypes, keep=slice(None), /, **settings):
        records = records_of(positions[keep], haplotypes[keep])
        return prepare(
            tmp_path, write_vcf(tmp_path / "a.vcf", records, names(haplotypes.shape[1] // 2)), **settings
        )

    return run


def minor(haplotypes):
    """The count and the frequency of the minor allele."""
    count = np.minimum((haplotypes == 0).sum(axis=1), (haplotypes == 1).sum(axis=1))
    return count, count / (haplotypes >= 0).sum(axis=1).clip(1)


def with_missing(haplotypes, seed=1):
    rng = np.random.default_rng(seed)
    chance = rng.beta(1, 2, (len(haplotypes), 1)) * rng.beta(1, 2, haplotypes.shape[1] // 2)
    return np.where(np.repeat(rng.random(chance.shape) < chance, 2, axis=1), -1, haplotypes)


def test_a_sharp_cut_is_mirrored(run, cohort):
    positions, haplotypes = cohort[0], cohort[1][:, :60]
    for rows in (haplotypes, with_missing(haplotypes)):
        count, frequency = minor(rows)
        for floor in (2, 6):
            genome = run(positions, rows, count >= floor)
            assert (genome.min_count, genome.min_frequency) == (floor, 0)
            assert f"a count of {floor}" in genome.notes[-1]
        found, asked = run(positions, rows, frequency >= 0.1), run(positions, rows, min_frequency=0.1)
        assert np.array_equal(found.alleles, asked.alleles) and asked.min_frequency == 0.1
        mirrored = (count >= found.min_count) & (frequency >= found.min_frequency)
        assert np.array_equal(mirrored, frequency >= 0.1)
        assert "looks filtered" in found.notes[-1] and "looks filtered" not in str(asked.notes)


@pytest.mark.parametrize(("cut", "samples"), [(0.05, 50), (0.05, 150), (0.1, 15)])
def test_a_blurred_cut_stops_with_a_setting_that_mends_it(run, cohort, cut, samples):
    positions, haplotypes, keep = cohort[0], cohort[1][:, : 2 * samples], minor(cohort[1])[1] >= cut
    with pytest.raises(PopgenError, match="rare variants are implausibly few") as error:
        run(positions, haplotypes, keep)
    advised = float(str(error.value).split("min_frequency: ")[1].split("`")[0])
    mended = run(positions, haplotypes, keep, min_frequency=advised)
    assert len(mended.position) >= 0.99 * (minor(haplotypes)[1] >= advised).sum()
    assert "implausibly few" in str(run(positions, haplotypes, keep, check_filters=False).notes)


def test_a_cut_in_the_cohort_is_seen_in_its_other_samples_or_in_af(run, cohort, tmp_path):
    positions, haplotypes = cohort
    frequency = minor(haplotypes)[1]
    # AF shows a cut only if it lies above the file's own singletons.
    records = records_of(positions, haplotypes[:, :100])
    for cut in (0, 0.02):
        keep = frequency >= cut
        stated = [
            f"1 {position} . A C . PASS AC=1;AF={share:.4f} GT {record.split(' ', 4)[4]}"
            for position, share, record in zip(positions, haplotypes.mean(axis=1), records, strict=True)
            if cut <= share <= 1 - cut
        ]
        subset = write_vcf(tmp_path / "subset.vcf", stated, names(50))
        ways = {
            "among all 200 samples": partial(run, positions, haplotypes, keep, haplotypes={"p": 20}),
            "by INFO/AF": partial(prepare, tmp_path, subset, haplotypes={"p": 20}),
        }
        for evidence, way in ways.items():
            if not cut:
                assert [note[:26] for note in way().notes] == ["Warning: There is no panel"]
                continue
            with pytest.raises(PopgenError, match=f"{evidence}, .* below 0.02.*`min_frequency: 0.18`"):
                way()
            assert way(min_frequency=0.18).min_frequency == 0.18


def test_af_of_a_smaller_cohort_is_no_filter(tmp_path, cohort):
    """As when files are merged, and one's INFO is kept."""
    positions, haplotypes = cohort[0], cohort[1][:, :100]
    stated = [
        f"1 {position} . A C . PASS {f'AF={share:.3f}' if share else '.'} GT {record.split(' ', 4)[4]}"
        for position, share, record in zip(
            positions, haplotypes[:, :20].mean(axis=1), records_of(positions, haplotypes), strict=True
        )
    ]
    assert not prepare(tmp_path, write_vcf(tmp_path / "a.vcf", stated, names(50))).notes


@pytest.mark.parametrize("distance", [30, 1000])
def test_thinning_stops(run, cohort, distance):
    positions, haplotypes = cohort[0], cohort[1][:, :40]
    keep = [0]
    for i, position in enumerate(positions):
        if position - positions[keep[-1]] >= distance:
            keep.append(i)
    with pytest.raises(PopgenError, match=r"thinned by distance.*`check_filters: false`"):
        run(positions, haplotypes, keep)


def test_one_snp_a_window_or_a_locus_stops(run, cohort, tmp_path):
    positions, haplotypes = cohort[0], cohort[1][:, :40]
    shuffled = np.random.default_rng(1).permutation(np.flatnonzero(minor(haplotypes)[0]))
    keep = shuffled[np.unique(positions[shuffled] // 2000, return_index=True)[1]]
    with pytest.raises(PopgenError, match="thinned by distance"):
        run(positions, haplotypes, keep)
    loci = write_vcf(tmp_path / "loci.vcf", [f"locus{i} 40 A C 0/1 0/0" for i in range(300)])
    with pytest.raises(PopgenError, match="nothing says how many bases"):
        prepare(tmp_path, loci)


def test_pruning_stops(run, cohort):
    positions, haplotypes = cohort
    dosage = haplotypes[:, ::2] + haplotypes[:, 1::2]
    scores = (dosage - dosage.mean(axis=1, keepdims=True)) / dosage.std(axis=1, keepdims=True)
    keep = []
    for i, score in enumerate(scores):
        if ((scores[keep[-20:]] @ score / len(score)) ** 2 < 0.6).all():
            keep.append(i)
    with pytest.raises(PopgenError, match="pruned for linkage"):
        run(positions, haplotypes, keep)


def test_inbred_lines_are_pointed_to_their_setting(run, cohort):
    lines = np.repeat(cohort[1][:, :20], 2, axis=1)
    lines[::50, 0] = 1 - lines[::50, 0]
    with pytest.raises(PopgenError, match="set `inbred: true`"):
        run(cohort[0], lines)
    genome = run(cohort[0], lines, inbred=True)
    assert (genome.populations, genome.ploidy, genome.min_count) == ({"all": 20}, 1, 1)
    assert genome.missing is not None


def history(name):
    if name in ("split", "islands"):
        demography = msprime.Demography.island_model([2000] * 2, 0 if name == "split" else 1e-5)
        demography.add_mass_migration(20_000, source=1, dest=0, proportion=1)
        return demography
    size, time, before = {
        "crash": (200, 300, 20_000),
        "growth": (10**6, 1000, 2000),
        "constant": (10**4, 1, 10**4),
    }[name]
    demography = msprime.Demography.isolated_model([size])
    demography.add_population_parameters_change(time, initial_size=before)
    return demography


@pytest.mark.parametrize("name", ["constant", "crash", "growth", "split", "islands"])
@pytest.mark.parametrize(
    ("samples", "length", "reco"), [(2, 10**6, 1e-8), (30, 10**6, 1e-8), (8, 10**6, 0), (30, 30_000, 1e-8)]
)
def test_no_alarm_on_unfiltered_data(run, name, samples, length, reco):
    demography = history(name)
    sizes = {i: samples // demography.num_populations for i in range(demography.num_populations)}
    positions, haplotypes = simulate(sizes, length, samples, demography, reco)
    for rows in (haplotypes, with_missing(haplotypes)):
        genome = run(positions, rows)
        assert (genome.min_count, genome.min_frequency) == (1, 0)


def test_no_alarm_on_real_data(tmp_path, shared):
    panel = next(shared.glob("1kg_phase3/*.panel"))
    for vcf in shared.glob("1kg_phase3/*.vcf.gz"):
        populations = vcf.name.split(".")[-3].split("_")
        choices = [{name: count} for name in populations for count in (4, 20, 196)]
        for haplotypes in [*choices, dict.fromkeys(populations, 98)]:
            genome = prepare(tmp_path, vcf, panel=panel, haplotypes=haplotypes)
            assert (genome.min_count, genome.min_frequency) == (1, 0)
