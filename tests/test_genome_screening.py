"""Samples and sites that do not belong are left out, and nothing else is."""

import functools
from contextlib import ExitStack
from math import comb, factorial

import msprime
import numpy as np
import pytest
from vcf_files import names, records_of, simulate, write_vcf

from popgen.errors import PopgenError
from popgen.genome_copies import excess_p
from popgen.genome_kinship import compare, screen_samples
from popgen.genome_reading import Source, read_genotypes
from popgen.genome_sites import Contigs
from popgen.genome_snps import SampleCalls
from popgen.genome_spec import GenomeData
from popgen.genome_vcf import open_genotypes
from popgen.intervals import SHIFT, bases, complement, contains, intersection

CONTIGS, LENGTH = 20, 200_000


@functools.cache
def _genome(a, b, split, migration, size):
    history = msprime.Demography.isolated_model([size, size, 10_000])
    history.set_symmetric_migration_rate([0, 1], migration)
    history.add_population_split(split, derived=[0, 1], ancestral=2)
    return [simulate({0: a, 1: b}, LENGTH, seed, history, mut=2.5e-8) for seed in range(1, CONTIGS + 1)]


def genome(a=16, b=0, split=1, migration=0, size=10_000):
    """For each contig, positions and alleles (SNPs, samples, 2)."""
    contigs = _genome(a, b, split, migration, size)
    return [(at, alleles.reshape(len(at), -1, 2).copy()) for at, alleles in contigs]


def screen(contigs, homes=None, keep=()):
    alleles = np.concatenate([alleles for _, alleles in contigs])
    place = np.concatenate([at + (i << SHIFT) for i, (at, _) in enumerate(contigs)])
    home = np.repeat(range(len(homes)), homes) if homes else np.zeros(alleles.shape[1], int)
    made = alleles[..., 0] >= 0
    dosage = (alleles.sum(axis=2) * made).astype(np.uint8)
    calls = SampleCalls(names(len(home)), ["A", "B"][: home.max() + 1], home, place, dosage, made)
    return screen_samples(calls, keep)[0]


def with_child(contigs, child, parents):
    rng = np.random.default_rng(child)
    for _, alleles in contigs:
        alleles[:, child] = alleles[:, parents, rng.integers(2, size=2)]
    return contigs


def inbred(contigs, share):
    rng = np.random.default_rng(0)
    for _, alleles in contigs:
        chosen = rng.random(alleles.shape[1]) < share
        alleles[:, chosen, 1] = alleles[:, chosen, 0]
    return contigs


def poorly_called(contigs):
    rng = np.random.default_rng(0)
    lost, missing = rng.uniform(0, 0.4, (2, contigs[0][1].shape[1]))
    for _, alleles in contigs:
        alleles[..., 1] = np.where(rng.random(alleles.shape[:2]) < lost, alleles[..., 0], alleles[..., 1])
        alleles[rng.random(alleles.shape[:2]) < missing] = -1
    return contigs


def lines(contigs, labels=None):
    return [
        record
        for label, (at, alleles) in zip(labels or range(1, CONTIGS + 1), contigs, strict=False)
        for record in records_of(at, alleles.reshape(len(at), -1), label)
    ]


@pytest.fixture
def read(tmp_path):
    def read(records, samples=None, clean=False, **keys):
        data = GenomeData(vcf=write_vcf(tmp_path / "a.vcf", records, samples or names(16)), **keys)
        files, notes = [open_genotypes(data.vcf[0])], []
        with ExitStack() as cleanup:
            source = Source(data, files, Contigs(data, files), tmp_path, clean)
            return *read_genotypes(source, {}, cleanup, notes), " ".join(notes)

    return read


def test_pairs_agree_with_a_plain_count():
    rng = np.random.default_rng(0)
    made = rng.random((400, 3)) < 0.8
    dosage = rng.integers(3, size=made.shape) * made
    pairs = compare(SampleCalls(names(3), ["A"], np.zeros(3, int), np.arange(400), dosage, made))
    x, y = dosage[made[:, 0] & made[:, 2]][:, [0, 2]].T
    assert pairs.shared[0, 2] == len(x)
    assert pairs.squares[0, 2] == ((x - y) ** 2).sum()
    assert pairs.opposite[0, 2] == (abs(x - y) == 2).sum()
    assert (pairs.heterozygous[0, 2], pairs.heterozygous[2, 0]) == ((x == 1).sum(), (y == 1).sum())
    assert pairs.distance[0, 2] == pytest.approx(np.mean(x * (2 - y) + y * (2 - x)) / 4)


@pytest.mark.parametrize(
    "flaw", [list, poorly_called, *(functools.partial(inbred, share=f) for f in (0.3, 1))]
)
def test_unrelated_samples_stay(flaw):
    assert screen(flaw(genome())) == {}
    assert screen(flaw(genome(split=100, size=100))) == {}
    assert screen(flaw(genome(13, 3, split=4000))) == {}
    assert screen(flaw(genome(8, 8, split=40_000, migration=2e-5)), [8, 8]) == {}


def test_of_a_trio_the_child_goes_unless_it_is_kept():
    trio = with_child(genome(), 2, [5, 9])
    assert list(screen(trio)) == ["s2"]
    assert list(screen(trio, keep=["s2"])) == ["s5", "s9"]
    assert screen(trio, keep=["s2", "s5", "s9"]) == {}


def test_inbreeding_does_not_hide_a_child():
    assert list(screen(with_child(inbred(genome(), 0.5), 2, [5, 9]))) == ["s2"]


@pytest.mark.parametrize("share", [0, 1])
def test_of_duplicates_the_one_with_fewer_calls_goes(share):
    contigs = inbred(genome(), share)
    for _, alleles in contigs:
        alleles[:, 3] = alleles[:, 7]
        alleles[::5, 3] = -1
    assert screen(contigs) == {"s3": "duplicate of s7"}


def test_a_short_genome_shows_duplicates_but_no_kin():
    contigs = [(at + i * LENGTH, alleles) for i, (at, alleles) in enumerate(with_child(genome(), 3, [7, 8]))]
    assert screen([tuple(map(np.concatenate, zip(*contigs[:5], strict=True)))]) == {}
    for _, alleles in contigs:
        alleles[:, 3] = alleles[:, 7]
    assert screen([tuple(map(np.concatenate, zip(*contigs[:10], strict=True)))]) == {"s7": "duplicate of s3"}


def test_an_outgroup_goes():
    assert {name: cause[:8] for name, cause in screen(genome(14, 2, 60_000)).items()} == {
        "s14": "outgroup",
        "s15": "outgroup",
    }


def test_a_mislabelled_sample_goes_and_hybrids_stay():
    assert screen(genome(8, 8, 4000), [9, 7]) == {"s8": "listed in A, but belongs to B"}
    hybrids = with_child(with_child(genome(10, 10, 40_000), 2, [0, 18]), 3, [1, 19])
    assert screen([(at, alleles[:, 2:18]) for at, alleles in hybrids], [8, 8]) == {}


def test_spare_samples_replace_those_left_out(read):
    first = [int(name[1:]) for name in read(lines(genome()), haplotypes={"A": 20})[0].taken]
    records, child = lines(with_child(genome(), first[0], first[1:3])), f"s{first[0]}"
    samples, _, notes = read(records, haplotypes={"A": 20})
    assert (list(samples.left_out), samples.populations) == ([child], {"A": 20})
    assert child not in samples.taken and child in notes and "keep_samples" in notes
    table = samples.table
    assert len({len(column) for column in table.values()}) == 1 and set(samples.taken) < set(table["sample"])
    assert [name for name, cause in zip(table["sample"], table["left_out"], strict=True) if cause] == [child]
    assert table["kinship"][table["sample"].index(child)] == pytest.approx(0.25, abs=0.08)

    samples, reading, notes = read(records, haplotypes={"A": 32})
    assert samples.populations == reading.snps.populations == {"A": 30} and "not 32" in notes
    for keys in (
        {"keep_samples": "all"},
        {"keep_samples": [child, f"s{first[1]}", f"s{first[2]}"]},
        {"clean": True},
    ):
        assert read(records, **keys)[0].left_out == {}
    with pytest.raises(PopgenError, match="keep_samples: no sample s99"):
        read(records, keep_samples=["s99"])


def test_a_subsample_follows_neither_names_nor_columns(read):
    records = lines(genome()[:1])
    taken = list(read(records, haplotypes={"A": 8})[0].taken)
    assert taken == list(read(records, names(16)[::-1], haplotypes={"A": 8})[0].taken) != names(4)
    assert list(read(records, haplotypes={"A": 8}, clean=True)[0].taken) == names(4)


def test_the_tail_bounds_the_exact_one_closely():
    def exact(n, m, least):
        ways = (
            2**h * factorial(n) / (factorial(h) * factorial((m - h) // 2) * factorial(n - (m + h) // 2))
            for h in range(least, m + 1, 2)
        )
        return sum(ways) / comb(2 * n, m)

    for case in (10, 10, 10), (20, 18, 16), (50, 40, 34):
        assert 1 - 1e-9 < excess_p(*np.array(case)[:, None])[0] / exact(*case) < 1.05


def test_paralogs_go_with_their_bases(read):
    contigs, extra = genome(), np.arange(50_001, 54_000, 80)
    assert "in collapsed paralogs" not in (clean := read(lines(contigs))[1]).dropped
    for i, (at, alleles) in enumerate(contigs):
        new = np.setdiff1d(extra, at)
        rows = np.searchsorted(at, new)
        contigs[i] = np.insert(at, rows, new), np.insert(alleles, rows, [0, 1], axis=0)
    _, reading, notes = read(lines(contigs))
    assert (
        reading.snps.place.tolist() == clean.snps.place[contains(reading.callable, clean.snps.place)].tolist()
    )
    assert 4000 < bases(intersection(complement(reading.callable), clean.callable)) / CONTIGS < 5000
    assert reading.dropped["in collapsed paralogs"] > 0.99 * len(extra) * CONTIGS and "keep_sites" in notes
    assert "in collapsed paralogs" not in read(lines(contigs), keep_sites=True)[1].dropped


def test_a_paralogous_locus_goes_whole(read):
    locus = ["locus 5 A C" + " 0/1" * 16, "locus 600 A C 0/1" + " 0/0" * 15]
    records = [*lines(genome()[:1]), *(f"{i}{line}" for i in range(8) for line in locus)]
    reading = read(records)[1]
    assert reading.dropped["in collapsed paralogs"] == 16 and len(reading.callable) == 1


def test_a_contig_with_one_copy_in_males_goes_but_runs_of_homozygosity_stay(read):
    contigs = genome()
    contigs[4][1][:, ::2, 1] = contigs[4][1][:, ::2, 0]
    _, reading, notes = read(lines(contigs))
    assert "one copy: 5." in notes and 4 not in reading.snps.place >> SHIFT
    assert len(reading.callable) == CONTIGS - 1
    assert "one copy" not in read(lines(inbred(genome(), 0.4)))[2]


@pytest.mark.parametrize(
    ("labels", "keys", "kept"),
    [
        (["chrM", "chr1", "chrX", "Pt"], {}, 1),
        (["I", "V", "X", "MtDNA"], {}, 2),
        (["chrI", "chrIX", "chrX", "chrM"], {}, 3),
        (["chrX"], {}, 1),
        (["1", "Z", "W"], {"contigs": ["1", "Z"]}, 2),
        (["1", "Z", "W"], {"keep_sites": True}, 3),
        (["1", "Z", "W"], {"clean": True}, 3),
    ],
)
def test_contigs_known_by_name(read, labels, keys, kept):
    reading = read(lines(genome(), labels), **keys)[1]
    assert len(np.unique(reading.snps.place >> SHIFT)) == len(reading.callable) == kept


def test_haploid_calls_on_such_contigs_do_not_stop_the_run(read):
    _, reading, notes = read(["MT 5 A C 0 1", "1 5 A C 0/1 0/0", "X 5 A C 0/1 1"], ["a", "b"])
    assert reading.dropped == {"sex-linked or organellar": 2} and "MT, X" in notes
