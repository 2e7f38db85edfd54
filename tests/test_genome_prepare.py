"""Phase, masks, segments and the cache of prepared genomes."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from saved_tables import WAYS
from vcf_files import names, on_contigs, prepare, records_of, simulate, snps_of, write_vcf

from popgen.compiled import pack
from popgen.errors import PopgenError
from popgen.genome_prepare import prepare_genome
from popgen.genome_spec import GenomeData
from popgen.genome_store import open_genome, write_genome
from popgen.spec import BUNDLED

EXAMPLE = BUNDLED / "data" / "example" / "ceu_chr20.vcf.gz"


def at(positions, contig="1"):
    return [f"{contig} {position} A C 0|1 0|0" for position in positions]


def bed(path, *rows):
    path.write_bytes(WAYS["tabs"](rows))
    return path


def test_the_bundled_example(tmp_path):
    genome = prepare(tmp_path, EXAMPLE, haplotypes={"CEU": "all"})
    assert (genome.populations, genome.ploidy, genome.phased) == ({"CEU": 196}, 2, True)
    assert genome.alleles.shape == (13_147, 4) and genome.missing is None and not genome.notes
    assert genome.summary["records"] == 13_147 + sum(genome.summary["dropped"].values())
    assert type(genome.alleles) is np.ndarray and isinstance(genome.alleles.base, np.memmap)
    assert not genome.alleles.flags.writeable and genome.alleles.flags.aligned
    assert pickle.loads(pickle.dumps(genome)).digest == genome.digest
    assert sum(path.stat().st_size for path in EXAMPLE.parent.iterdir()) < 1_000_000


def test_written_and_prepared_genomes_are_alike(tmp_path):
    contigs = {name: simulate(40, 100_000, seed) for seed, name in enumerate(["1", "2"], 1)}
    records = [record for name, found in contigs.items() for record in records_of(*found, name)]
    prepared = prepare(
        tmp_path, write_vcf(tmp_path / "a.vcf", records, names(40), dict.fromkeys(contigs, 100_000))
    )
    packed = ((name, 100_000, positions - 1, pack(rows)) for name, (positions, rows) in contigs.items())
    write_genome(tmp_path / "a.h5", packed, populations={"all": 80})
    written = open_genome(tmp_path / "a.h5")
    assert written.segments.tolist() == written.callable.tolist() == [[0, 100_000], [100_000, 200_000]]
    assert snps_of(written) == snps_of(prepared)
    assert written.digest == prepared.digest


def test_phase(tmp_path):
    phased = write_vcf(tmp_path / "a.vcf", ["1 1 A C 1|0 1/1", "1 5 A AT 0/1 0/0", "1 9 A C 0|0 0|1"])
    partly = write_vcf(tmp_path / "b.vcf", ["1 1 A C 0/1 1/1", "1 9 A C 0|0 0|1"])
    assert prepare(tmp_path, phased).phased and not prepare(tmp_path, partly).phased
    assert prepare(tmp_path, phased, phased=False).digest == prepare(tmp_path, partly).digest
    with pytest.raises(PopgenError, match="1 SNPs have unphased"):
        prepare(tmp_path, partly, phased=True)
    odd = prepare(tmp_path, phased, haplotypes={"p": 3}, phased=True)
    assert (odd.ploidy, snps_of(odd)) == (1, {("1", 1): "101"})
    with pytest.raises(PopgenError, match="p: 3: unphased diploid samples need an even count"):
        prepare_genome(GenomeData(vcf=partly, haplotypes={"p": 3}), tmp_path / "cache", clean=True)


def test_an_odd_count_leaves_individuals_whole(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", ["1 1 A C 1|0 0|1", "1 9 A C 0|1 0|1"])
    genome = prepare(tmp_path, vcf, haplotypes={"p": 3})
    assert (genome.ploidy, genome.populations) == (2, {"p": 2})
    assert any("p has 2 haplotypes, not 3" in note for note in genome.notes)


def test_samples_with_nothing_called(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", ["1 1 A C . 0|1", "1 9 A C ./. 1|0"])
    genome = prepare(tmp_path, vcf)
    assert genome.summary["missing_share"] == 0.5 and "missing for a (100%)" in genome.notes[0]
    (tmp_path / "panel").write_text("a A\nb B\n")
    with pytest.raises(PopgenError, match="in A: no genotypes are called for a"):
        prepare(tmp_path, vcf, panel=tmp_path / "panel", haplotypes={"A": 2, "B": 2})


def test_contigs_by_name(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", at([1], "chr10") + at([1], "chr2") + at([1], "chrM"))
    assert prepare(tmp_path, vcf, contigs=["10", "2"]).contigs == ["chr2", "chr10"]
    assert prepare(tmp_path, vcf, exclude_contigs=["MT", "Y"]).contigs == ["chr2", "chr10"]
    for key in ("contigs", "exclude_contigs"):
        with pytest.raises(PopgenError, match=f"data.{key}: no contig Z"):
            prepare(tmp_path, vcf, **{key: "Z"})


def test_segments_end_at_gaps_and_at_near_ends_of_contigs(tmp_path):
    regions = [*range(501, 2502, 100), *range(1_000_001, 1_002_002, 100)]
    records = at(regions) + at(range(5001, 7002, 100), "2") + at(range(101, 2002, 100), "3")
    vcf = write_vcf(tmp_path / "a.vcf", records, lengths={"1": 1_002_900, "2": 9000, "3": 50})
    genome = prepare(tmp_path, vcf)
    expected = [("1", 0, 2601), ("1", 999_900, 1_002_900), ("2", 4900, 7101), ("3", 0, 2101)]
    assert on_contigs(genome, genome.segments) == on_contigs(genome, genome.callable) == expected
    assert genome.summary["mean_spacing"] == 100
    assert len(prepare(tmp_path, vcf, max_gap=10**6).segments) == 3
    apart = prepare(tmp_path, vcf, max_gap=50)
    assert len(apart.segments) == len(records) and snps_of(apart) == snps_of(genome)


def test_density_is_unbiased_on_short_scaffolds(tmp_path):
    rng = np.random.default_rng(1)
    lengths = {f"scaffold_{i}": 2000 for i in range(2000)}
    records = [
        record for name in lengths for record in at(np.flatnonzero(rng.random(2000) < 0.005) + 1, name)
    ]
    for header in (lengths, None):
        genome = prepare(tmp_path, write_vcf(tmp_path / "a.vcf", records, lengths=header))
        assert genome.contigs[:3] == ["scaffold_0", "scaffold_1", "scaffold_2"]
        assert genome.summary["callable_bases"] == pytest.approx(4e6, rel=0.001 if header else 0.015)


def test_masks(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", at(range(100_001, 200_002, 1000)), lengths={"1": 10**7})
    masks = {
        "callable": bed(tmp_path / "in.bed", ["chr1", 0, 110_001], ["chr1", 190_001, 10**7], ["chr2", 0, 9]),
        "exclude": bed(tmp_path / "out.bed", [1, 105_000, 105_001]),
    }
    mirror, half = (prepare(tmp_path, vcf, masking=masking, **masks) for masking in ("mirror", "half"))
    # Twenty SNPs span 20,000 callable bases, so each end reaches 20,000 / 19 further.
    expected = [("1", 98_947, 105_000), ("1", 105_001, 110_001), ("1", 190_001, 201_054)]
    assert on_contigs(mirror, mirror.callable) == expected
    assert on_contigs(half, half.callable) == [("1", 99_000, 105_000), expected[1], ("1", 190_001, 201_001)]
    assert on_contigs(mirror, mirror.segments) == [("1", 98_947, 201_054)]
    assert (len(mirror.position), mirror.summary["dropped"], len(half.position)) == (20, {"masked": 81}, 101)
    for key in masks:
        for row in (["chr2", 0, 10**6], ["chr1", 0, 50]):
            with pytest.raises(PopgenError, match=f"none.bed: the `{key}` mask overlaps nothing"):
                prepare(tmp_path, vcf, **{key: bed(tmp_path / "none.bed", row)})
    with pytest.raises(PopgenError, match=r"no SNPs .* in callable bases.*101 masked"):
        prepare(tmp_path, vcf, exclude=bed(tmp_path / "all.bed", [1, 0, 10**6]))


def test_unused_contigs_and_the_masks_columns_are_named(tmp_path):
    records = [*at([10, 20]), *at([10, 20], "2"), "3 5 A C 0|0 0|0", *at([10], "X")]
    exclude = bed(tmp_path / "out.bed", [1, 12, 15], ["NC_2.1", 12, 15], ["X", 0, 5])
    (tmp_path / "in.fa").write_text("".join(f">{name}\n{'P' * 21}LL\n" for name in "123"))
    vcf = write_vcf(tmp_path / "a.vcf", records, lengths=dict.fromkeys("123X", 23))
    genome = prepare(tmp_path, vcf, callable=tmp_path / "in.fa", exclude=exclude, exclude_contigs=["X"])
    assert genome.summary["callable_bases"] == 21 + 21 - 3
    assert genome.summary["unused_contigs"] == {
        "no usable SNP": "3",
        "no records, or left out by the spec": "X",
        "only in `exclude`": "NC_2.1, X",
    }
    assert genome.summary["columns"] == {
        "callable": "FASTA; P is callable (1000 Genomes)",
        "exclude": "column 1 as contig, column 2 as start, column 3 as end",
    }
    assert "`exclude` names NC_2.1, which the genotypes do not, and has nothing on 2, 3." in genome.notes[-1]


def test_all_sites_files_and_gvcfs_carry_their_own_mask(tmp_path):
    snps = at([20, 50, 80])
    sites = [f"1 {i} A . 0/0 ./." for i in [*range(1, 31), *range(41, 101)] if i not in (20, 50, 60, 61, 80)]
    sites += ["1 60 A . ./. ./.", "1 61 . A . . low . GT 0/0 0/0"]
    spans = [(1, 19), (21, 30), (41, 49), (51, 59), (62, 79), (81, 100)]
    blocks = [f"1 {start} . A <NON_REF> . . END={end} GT 0/0 0/0" for start, end in spans]
    inputs = [
        write_vcf(tmp_path / "sites.vcf", snps + sites),
        write_vcf(tmp_path / "blocks.vcf", snps + blocks),
        [write_vcf(tmp_path / "variant.vcf", snps), write_vcf(tmp_path / "invariant.vcf", sites)],
    ]
    for vcf in inputs:
        genome = prepare(tmp_path, vcf)
        assert on_contigs(genome, genome.callable) == [("1", 0, 30), ("1", 40, 59), ("1", 61, 100)]
    scattered = write_vcf(tmp_path / "subset.vcf", snps + sites[::8])
    assert prepare(tmp_path, scattered).digest == prepare(tmp_path, tmp_path / "variant.vcf").digest


def test_a_prepared_file_is_reused_only_for_the_same_inputs_and_settings(tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", at([1, 5]))
    first = prepare(tmp_path, vcf).path
    made = first.stat().st_mtime_ns
    assert prepare(tmp_path, vcf).path == first and first.stat().st_mtime_ns == made
    assert prepare(tmp_path, vcf, phased=False).path != first
    assert snps_of(prepare(tmp_path, write_vcf(vcf, at([1, 6])))).keys() == {("1", 1), ("1", 6)}


SCRIPT = """
import resource, signal, sys
from pathlib import Path
from popgen.errors import PopgenError
from popgen.genome_prepare import prepare_genome
from popgen.genome_spec import GenomeData

for limit in map(int, sys.argv[3:]):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        genome = prepare_genome(GenomeData(vcf=sys.argv[1]), Path(sys.argv[2]))
        print(genome.digest, genome.path.stat().st_ino)
    except PopgenError as error:
        print(error)
"""


def start(cache, *size_limits):
    command = [sys.executable, "-c", SCRIPT, EXAMPLE, cache, *map(str, size_limits)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_processes_that_start_together_share_one_file(tmp_path):
    digest = prepare(tmp_path, EXAMPLE).digest
    outputs = {process.communicate()[0] for process in [start(tmp_path / "many", -1) for _ in range(4)]}
    (path,) = (tmp_path / "many").glob("*.h5")
    assert outputs == {f"{digest} {path.stat().st_ino}\n"}


def test_a_full_disk_gives_a_message_and_no_file(tmp_path):
    genome = prepare(tmp_path, EXAMPLE)
    size = genome.path.stat().st_size
    *failures, success = (
        start(tmp_path / "full", 1000, size - 50_000, size - 10, -1).communicate()[0].splitlines()
    )
    assert len(failures) == 3 and all("Make room" in line for line in failures)
    assert success.startswith(genome.digest)
