"""Filters that remove sites, and merges, stop a run unless something accounts for them."""

import numpy as np
import pytest
from vcf_files import simulate

from popgen.errors import PopgenError
from popgen.genome_filters import MAX_LOSS, cliff
from popgen.genome_prepare import prepare_genome
from popgen.genome_spec import GenomeData

CALLS = np.array(["0/0", "0/1", "1/1", "./."], object)
SAMPLES = 20


@pytest.fixture(scope="module")
def snps():
    positions, haplotypes = simulate(samples=SAMPLES, length=1_500_000)
    return positions, haplotypes[:, ::2] + haplotypes[:, 1::2]


@pytest.fixture
def run(tmp_path):
    def run(
        positions,
        dosage,
        keep=slice(None),
        /,
        *,
        failed=None,
        label="hard",
        qual=None,
        depth=None,
        header="",
        **settings,
    ):
        cells = CALLS[dosage] if depth is None else CALLS[dosage] + ":" + depth.astype(str).astype(object)
        alts = np.where(((dosage == 1) | (dosage == 2)).any(axis=1), "G", ".")
        labels = np.where(np.zeros(len(dosage)) if failed is None else failed, label, "PASS")
        quals = np.full(len(dosage), ".") if qual is None else qual.round(1)
        layout = "GT" if depth is None else "GT:DP"
        columns = [
            "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT",
            *(f"s{i}" for i in range(SAMPLES)),
        ]
        rows = zip(positions[keep], alts[keep], quals[keep], labels[keep], cells[keep].tolist(), strict=True)
        lines = ["\t".join([f"1\t{p}\t.\tA\t{a}\t{q}\t{f}\t.\t{layout}", *c]) for p, a, q, f, c in rows]
        text = "\n".join([f"##fileformat=VCFv4.2{header}", "\t".join(columns), *lines, ""])
        (tmp_path / "a.vcf").write_text(text)
        return prepare_genome(GenomeData(vcf=[tmp_path / "a.vcf"], **settings), tmp_path / "cache")

    return run


def chance(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def panel(folder, homes):
    (folder / "panel").write_text("sample pop\n" + "".join(f"s{i} {h}\n" for i, h in enumerate(homes)))
    return folder / "panel"


def uneven(rng, sites, samples, share):
    rates = np.outer(
        rng.gamma(shape := rng.choice([0.5, 2, 50]), 1 / shape, sites), rng.gamma(2, 0.5, samples)
    )
    return rng.random(rates.shape) < share * rates


def test_unfiltered_missing_calls_have_no_cliff():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        samples = rng.choice([2, 3, 5, 10, 20, 100])
        missing = uneven(rng, rng.choice([300, 3000]), samples, rng.choice([0.002, 0.03, 0.15, 0.5]))
        if seed % 3 == 0:  # A batch that lacks some loci.
            missing[rng.random(len(missing)) < 0.3, : samples // 3] = True
        found = cliff(missing[~missing.all(axis=1)].repeat(rng.choice([1, 4]), axis=0))
        assert found is None or found[1] < MAX_LOSS, seed


@pytest.mark.parametrize("samples", [10, 20, 100])
@pytest.mark.parametrize("seed", range(5))
def test_a_cliff_bounds_the_loss(samples, seed):
    missing = uneven(np.random.default_rng(seed), 10_000, samples, 0.2)
    counts = missing.sum(axis=1)
    edge = int(np.quantile(counts, 0.7))
    found, loss = cliff(missing[counts <= edge])
    assert found == edge and MAX_LOSS < loss < 1.3 * (counts > edge).mean()


def test_a_filter_on_missing_calls(run, snps, tmp_path):
    positions, dosage = snps
    missing = chance(dosage.shape) < 0.15
    dosage, keep = np.where(missing, 3, dosage), missing.sum(axis=1) <= 2
    run(positions, dosage)
    (tmp_path / "a.bed").write_text("1\t0\t700000\n1\t710000\t1500000\n")
    for settings in ({}, {"callable": tmp_path / "a.bed"}, {"panel": panel(tmp_path, "a" * 6)}):
        with pytest.raises(PopgenError, match=r"2 missing of the 20 calls.* about [56]\d% .*`snp_share`"):
            run(positions, dosage, keep, **settings)
    run(positions, dosage, keep, snp_share=0.4)
    assert any("by missing calls" in note for note in run(positions, dosage, keep, check_filters=False).notes)
    with pytest.raises(PopgenError, match="1 missing of the 10 calls in population b"):
        two = {"panel": panel(tmp_path, "a" * 10 + "b" * 10), "haplotypes": {"a": "all", "b": "all"}}
        run(positions, dosage, missing[:, 10:].sum(axis=1) <= 1, **two)


def test_a_mask_of_the_kept_loci_accounts_for_whole_loci_only(run, snps, tmp_path):
    positions, dosage = snps
    lacking, locus = chance((3001, SAMPLES)) < 0.15, (positions - 1) // 500
    kept = (lacking.sum(axis=1) <= 3) & (np.arange(3001) % 2 == 0)
    (bed := tmp_path / "a.bed").write_text(
        "".join(f"1 {500 * i} {500 * i + 500}\n" for i in np.flatnonzero(kept))
    )
    run(positions, np.where(lacking[locus], 3, dosage), kept[locus], callable=bed)
    missing = chance(dosage.shape) < 0.15
    with pytest.raises(PopgenError, match="filtered by missing calls"):
        run(positions, np.where(missing, 3, dosage), missing.sum(axis=1) <= 3, callable=bed)


def test_no_missing_call_allowed(run, snps):
    depth = np.random.default_rng(0).poisson(12, snps[1].shape)
    run(*snps, depth=depth + 1)
    with pytest.raises(PopgenError, match="depths end abruptly at 6"):
        run(*snps, depth.min(axis=1) >= 6, depth=depth)
    with pytest.raises(PopgenError, match="F_MISSING=0"):
        run(*snps, header="\n##bcftools_viewCommand=view -i F_MISSING=0 a.vcf")


def test_many_snps_failed(run, snps):
    run(*snps, failed=chance(len(snps[0])) < 0.08)
    run(*snps, failed=chance(len(snps[0])) < 0.3, label="RefCall")
    with pytest.raises(PopgenError, match=r"failed FILTER.* `snp_share`"):
        run(*snps, failed=chance(len(snps[0])) < 0.3)


@pytest.mark.parametrize("size", [1, 5, 10])
@pytest.mark.parametrize("lost", [0, 0.1])
def test_merges(run, snps, size, lost):
    positions, dosage = snps
    dosage = np.where(chance(dosage.shape) < lost, 3, dosage)
    batches = dosage.reshape(len(dosage), -1, size)
    merged = np.where((batches % 3 == 0).all(axis=2, keepdims=True), 3, batches).reshape(dosage.shape)
    with pytest.raises(PopgenError, match="bcftools merge -0"):
        run(positions, merged, (merged != 3).any(axis=1))
    batches[chance(batches.shape[:2], 1) < 0.3] = 3  # Batches that lack sites whatever their alleles.
    run(positions, batches.reshape(dosage.shape))


def test_all_sites_files(run, snps):
    bases = 20 * 1000
    dosage, positions = np.zeros((bases, SAMPLES), int), np.arange(1, bases + 1)
    is_snp = np.isin(positions, np.random.default_rng(1).choice(positions, 1000, replace=False))
    dosage[is_snp] = snps[1][:1000]
    missing = chance(dosage.shape) < 0.1
    dosage, good, some = np.where(missing, 3, dosage), missing.sum(axis=1) <= 2, chance(bases, 2) < 0.3
    run(positions, dosage, good, failed=some)
    for keep, failed, message in [
        (good | ~is_snp, None, "the SNPs end at 2"),
        (good | is_snp, None, "the invariant sites end at 2"),
        (slice(None), some & is_snp, "against 0% of the invariant"),
        (~(some & is_snp), None, "lone bases"),
        (is_snp | (positions // 200 % 4 > 0), None, "follow a base without a record"),
    ]:
        with pytest.raises(PopgenError, match=f"{message}.* differently"):
            run(positions, dosage, keep, failed=failed)
    qual = np.random.default_rng(3).gamma(3, np.where(is_snp, 100, 20))
    run(positions, dosage, good, qual=qual)
    for keep, kind in (qual > 30, "invariant sites"), (~is_snp | (qual > 130), "SNPs"):
        with pytest.raises(PopgenError, match=f"QUAL of {kind} ends abruptly"):
            run(positions, dosage, keep, qual=qual)
