"""Real and simulated data are cut, recoded and spoilt alike."""

import dataclasses
import itertools

import numpy as np
import pytest
from genomes import contigs_of, source_of, study, uneven_missingness, write_holey_mask, write_vcf

from popgen.compiled import pack, unpack
from popgen.compute import using_threads
from popgen.fit_families import COMMON
from popgen.fit_features import Evidence, Tiling
from popgen.fit_scorecard import predict
from popgen.fit_setup import set_up
from popgen.fit_spec import FitSpec
from popgen.gan_statistics import (
    allele_counts,
    distinct_rows,
    evaluate,
    heterozygosity,
    hudson_fst,
    r_squared,
    tajimas_d,
)
from popgen.gan_windows import WindowSource, cut
from popgen.sim_generator import Layout
from popgen.sim_regions import GeneticMap, Regions
from popgen.spec import load_spec


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return study(tmp_path_factory.mktemp("clean"), "const", [24], 16e6, {"mut_spread": 0.4})[1]


def generator_for(tmp_path, contigs, vcf=None, **data):
    data["vcf"] = write_vcf(tmp_path / "calls.vcf", contigs, **(vcf or {}))
    return set_up(
        load_spec(FitSpec, {"model": "const", "data": data, "fixed": {"mut": 1.25e-8}, "clean": True}),
        tmp_path,
    ).generator


def test_a_short_window_is_centred_and_its_first_distance_is_zero():
    regions = Regions(
        np.array([0, 5]), np.array([10, 13, 20, 40, 900]), np.arange(1, 6, dtype=np.uint64)[:, None]
    )
    windows = cut(regions, np.array([1, 0]), np.array([5, 0]), 6, 100)
    assert windows.alleles[0, :, 0].tolist() == [0, 2, 3, 4, 0, 0]
    assert windows.gaps[0].tolist() == [0, 0, 7, 20, 0, 0]
    assert not windows.present[1].any()


def test_windows_are_weighted_by_snp_on_both_sides(clean):
    """With a varying rate, windows from evenly weighted regions would be 17% longer."""
    source, rng = source_of(clean.generator), np.random.default_rng(0)
    real, simulated = (
        source.real(8000, rng)[0],
        source.simulated(clean.generator.scenario(clean.truth), 8000, rng),
    )
    assert not real.gaps[:, 0].any() and not simulated.gaps[:, 0].any()
    assert simulated.gaps.sum() == pytest.approx(real.gaps.sum(), rel=0.06)
    assert simulated.present.all(axis=1).mean() > 0.99


def test_results_do_not_depend_on_the_threads(clean):
    made = []
    for threads in (1, 3):
        with using_threads(threads):
            made.append(
                source_of(clean.generator).simulated(
                    clean.generator.scenario(clean.truth), 900, np.random.default_rng(0)
                )
            )
    assert np.array_equal(made[0].alleles, made[1].alleles)


def test_windows_stay_within_their_blocks_and_contigs(clean):
    layout = clean.generator.layout
    held_out = layout.held_out(0.3)
    for blocks in (held_out, ~held_out):
        first, _, usable = WindowSource(clean.generator, 36, blocks)._real_starts(np.arange(5000))
        start = layout.genome.position[first[usable]]
        end = layout.genome.position[first[usable] + 35].clip(max=start + 39_999)
        assert blocks[layout.block_of(start)].all() and blocks[layout.block_of(end)].all()
        assert np.array_equal(
            *(np.searchsorted(layout.genome.segments[:, 1], at, "right") for at in (start, end))
        )
        assert 0.9 < usable.mean() < 1


@pytest.mark.parametrize("phased", [True, False])
def test_nothing_of_the_reference_allele_survives(clean, tmp_path, phased):
    contigs, seen = contigs_of(clean.generator.layout.genome)[:2], []
    for swap in (0, 1):
        missing = uneven_missingness(12, np.random.default_rng(1))
        swapped = [(name, length, at, alleles ^ swap) for name, length, at, alleles in contigs]
        layout = generator_for(
            tmp_path, swapped, {"phased": phased, "missing": missing}, check_filters=False
        ).layout
        seen.append(layout.read_tiles(layout.genome.segments).alleles)
    assert np.array_equal(*seen)
    assert np.bitwise_count(seen[0]).max() == 12


@pytest.mark.parametrize("fault", ["spoilt", "filtered", "haploid"])
def test_what_happened_to_the_real_data_happens_to_the_simulations(clean, tmp_path, fault):
    rng = np.random.default_rng(2)
    contigs = contigs_of(clean.generator.layout.genome, 20 if fault == "spoilt" else 1)
    if fault == "spoilt":
        vcf = {"phased": False, "missing": uneven_missingness(12, rng, 0.2)}
        generator = generator_for(
            tmp_path, contigs, vcf, callable=write_holey_mask(tmp_path / "mask.bed", contigs, rng)
        )
    elif fault == "filtered":
        common = [abs(alleles.sum(axis=1) - 12.0) < 10 for *_, alleles in contigs]
        generator = generator_for(
            tmp_path,
            [(n, length, at[k], a[k]) for (n, length, at, a), k in zip(contigs, common, strict=True)],
        )
    else:
        generator = generator_for(tmp_path, contigs, {"ploidy": 1})
    tiling = Tiling.of(generator.layout)
    evidence = Evidence(tiling)

    def worst(values):
        predicted = predict(generator, generator.scenario(values), evidence, rng)
        return max(
            abs(predicted.mean - evidence.features.observed)
            / np.sqrt(np.diag(evidence.covariance + predicted.noise))
        )

    assert worst(clean.truth) < 4 < worst(clean.truth | {"Ne": 12_000})


def test_the_papers_rule_keeps_half_callable_windows(clean, tmp_path):
    contigs = contigs_of(clean.generator.layout.genome)[:2]
    (tmp_path / "mask.bed").write_text(
        "".join(f"c0\t{x}\t{x + 60}\nc1\t{x}\t{x + 40}\n" for x in range(0, 500_000, 100))
    )
    generator = generator_for(tmp_path, contigs, callable=tmp_path / "mask.bed", masking="half")
    assert generator.layout.snps == sum(len(at) for _, _, at, _ in contigs)
    assert source_of(generator).real(300, np.random.default_rng(0))[1].max() == 4


@pytest.mark.parametrize("phased", [True, False])
def test_tile_sums_against_a_plain_count(tmp_path, phased):
    genome = study(tmp_path, "im", [70, 30], 2e5)[1].generator.layout.genome
    layout = Layout(dataclasses.replace(genome, phased=phased))
    tiling = Tiling.of(layout)
    tile = tiling.tiles[1:2]
    regions = layout.read_tiles(tile)
    bits, expected = unpack(regions.alleles, 100).astype(int), np.zeros((2, 5, 3))
    for p, own in enumerate((bits[:, :70], bits[:, 70:])):
        n, top = own.shape[1], 1 if phased else 2
        rows = own if phased else own[:, 0::2] + own[:, 1::2]
        common = [s for s in range(len(rows)) if min(rows[s].sum(), n - rows[s].sum()) >= max(2, COMMON * n)]
        for i, j in itertools.combinations(common, 2):
            x, y = rows[i], rows[j]
            four = (x > y).any() and (y > x).any() and (x + y > top).any() and (x + y < top).any()
            b = np.searchsorted(tiling.families[-1].edges, regions.position[j] - regions.position[i], "right")
            expected[p, b] += 1, np.corrcoef(x, y)[0, 1] ** 2, four
    sums = tiling.sums(regions, tile)[0]
    np.testing.assert_allclose(sums[-expected.size :], expected.ravel())
    column = {name: i for i, name in enumerate(tiling.columns)}
    private = (bits[:, :70].sum(axis=1) == 1) & (bits[:, 70:].sum(axis=1) == 0)
    assert sums[column["share of SNPs with minor count 1 in pop1 and 0 in pop2"]] == private.sum() > 0
    assert sums[1] == sums[3 : -expected.size - 4].sum() == len(bits)


def test_statistics_against_scikit_allel():
    import allel

    rng = np.random.default_rng(0)
    bits = (rng.random((36, 9)) < 0.4)[:, rng.integers(9, size=50)].astype(np.int8)
    first, second = allele_counts(pack(bits), [30, 20])
    theirs = [allel.HaplotypeArray(part).count_alleles(1) for part in (bits[:, :30], bits[:, 30:])]
    np.testing.assert_allclose(heterozygosity(first, 30), allel.mean_pairwise_difference(theirs[0]))
    assert tajimas_d(first, np.array([0, 36]), 30)[0] == pytest.approx(allel.tajima_d(theirs[0]))
    assert hudson_fst(first, second, 30, 20) == pytest.approx(
        np.divide(*np.sum(allel.hudson_fst(*theirs), axis=1))
    )
    assert distinct_rows(bits[None])[0] == len(allel.HaplotypeArray(bits).distinct())
    np.testing.assert_allclose(
        r_squared(bits[None])[0][np.triu_indices(36, 1)], allel.rogers_huff_r(bits) ** 2, atol=1e-5
    )


def test_the_statistics_survive_a_hotspot_under_the_papers_use_of_a_map(clean):
    hotspots = GeneticMap(np.arange(0, 1e6, 100.0), np.arange(10_000) // 500 * 1e-3, "rate")
    generator = dataclasses.replace(clean.generator, genetic_map=hotspots)
    # Dense SNPs keep the windows short; only the long regions of Tajima's D could pass the limit of memory.
    scenario = generator.scenario(clean.truth | {"mut": 2e-7, "mut_spread": 0})
    found = evaluate(generator, scenario, 36, 2000, np.random.default_rng(0))
    for population in found["populations"].values():
        real, simulated = population["tajimas_d"]["means"]
        assert simulated == pytest.approx(real, abs=0.5)
        theta = 4 * clean.truth["Ne"] * np.array([clean.truth["mut"], 2e-7])
        assert population["pi_per_base"] == pytest.approx(theta, rel=0.2)
