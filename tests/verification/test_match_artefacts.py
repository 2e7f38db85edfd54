"""One msprime genome, spoilt as real ones are, passed through VCF, and fitted with default settings."""

import numpy as np
import pytest
from fit_studies import SIZES, covered, errors, estimate, point, show
from genomes import contigs_of, study, uneven_missingness, write_holey_mask, write_panel, write_vcf

import popgen

TRUTH = {"N1": 12000, "N2": 6000, "N_anc": 16000, "T_split": 3000, "mig": -0.06, "reco": 1e-8}


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    size = {"haplotypes": [64, 64], "bases": 200e6, "contig_bases": 2e6}
    return study(tmp_path_factory.mktemp("truth"), truth=TRUTH, study=size, seed=401)[
        1
    ].generator.layout.genome


def spoilt(genome, folder, faults):
    rng = np.random.default_rng(402)
    contigs = contigs_of(genome, 20 if "scaffolds" in faults else 1)
    missing = uneven_missingness(64, rng) if "missing" in faults else None
    data = {
        "vcf": write_vcf(folder / "calls.vcf", contigs, phased="unphased" not in faults, missing=missing),
        "panel": write_panel(folder / "panel.tsv", {"A": 32, "B": 32}),
        "haplotypes": {"A": 64, "B": 64},
        "callable": write_holey_mask(folder / "mask.bed", contigs, rng) if "masked" in faults else None,
    }
    return {"model": "im", "data": data, "fixed": {"mut": 1.25e-8}}


def check(title, result):
    show(title, result, TRUTH)
    assert result["converged"]
    assert all(abs(errors(point(result), TRUTH)[name]) < 0.03 for name in SIZES)
    assert covered(result, TRUTH).sum() >= 5


@pytest.mark.parametrize("fault", ["unphased", "missing", "masked", "scaffolds"])
def test_one_fault(genome, tmp_path, fault):
    check(fault, estimate(spoilt(genome, tmp_path, {fault}), tmp_path)[0])


def test_all_faults_and_the_verdict_still_passes(genome, tmp_path):
    result = popgen.fit(
        spoilt(genome, tmp_path, {"unphased", "missing", "masked", "scaffolds"}), out=tmp_path / "run"
    )
    print(result["verdict"]["text"])
    check("all", result)
    assert result["verdict"]["status"] == "passed"
