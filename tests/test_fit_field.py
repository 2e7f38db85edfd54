"""Field data gives the right history by default. tests/verification/test_field.py has the long study."""

import field_data
import msprime
import numpy as np
import pytest
from fit_studies import estimate

import popgen
from popgen.fit_setup import set_up
from popgen.fit_spec import FitSpec
from popgen.spec import load_spec

QUICK = {"match": {"effort": 0.3, "verdict_batches": 2}, "evaluation_windows": 100, "device": "cpu"}
TWO_EPOCHS = """
parameters:
  N_old: {range: [2000, 50000], scale: log}
  N_now: {range: [2000, 200000], scale: log}
graph: {demes: [{name: a, epochs: [{start_size: N_old, end_time: 4000}, {start_size: N_now}]}]}
"""


def holds(result, name, truth, within):
    entry = result["parameters"][name]
    return entry["low"] < truth < entry["high"] and abs(entry["estimate"] / truth - 1) < within


def fitted(folder, flaws, bases=6e6, **keys):
    data = field_data.make(folder, flaws, 1, bases=bases, individuals=10, history=field_data.CONSTANT)
    return estimate(
        {"model": "const", "data": data, "fixed": {"mut": field_data.MUT}} | QUICK | keys, folder
    )[0]


def test_false_heterozygotes_are_not_taken_for_diversity(tmp_path):
    result = fitted(tmp_path, {"false_heterozygotes"}, 10e6)
    assert holds(result, "Ne", 10_000, 0.07) and result["parameters"]["singleton_error"]["low"] > 0.05
    assert "singleton_error" not in fitted(tmp_path, {"false_heterozygotes"}, clean=True)["parameters"]


def test_inbreeding_is_fitted_only_where_heterozygotes_are_lacking(tmp_path):
    result = fitted(tmp_path, {"inbreeding"})
    assert holds(result, "Ne", 10_000, 0.07)
    assert result["parameters"]["inbreeding"]["estimate"] == pytest.approx(0.25, abs=0.07)
    assert "inbreeding" not in fitted(tmp_path, set())["parameters"]


def test_hotspots_leave_the_size_right_and_reco_within_its_interval(tmp_path):
    result = fitted(tmp_path, {"hotspots"})
    assert holds(result, "Ne", 10_000, 0.07) and holds(result, "reco", field_data.RECO, 1)


def test_gene_conversion_is_fitted_where_an_even_rate_fails(tmp_path):
    result = fitted(tmp_path, {"gene_conversion"}, 4e6)
    assert holds(result, "Ne", 10_000, 0.07) and result["verdict"]["status"] == "passed"
    assert (result["match"]["linkage"], result["parameters"]["reco"]["status"]) == ("uneven", "unidentified")


def test_low_depth_is_mirrored(tmp_path):
    assert holds(fitted(tmp_path, {"depth_4"}), "Ne", 10_000, 0.08)


def test_a_joint_callers_errors_are_not_taken_for_recombination(tmp_path):
    result = fitted(tmp_path, {"depth_10"})
    assert result["match"]["linkage"] == "even" and result["parameters"]["genotype_error"]["low"] > 0.005
    assert holds(result, "Ne", 10_000, 0.08) and holds(result, "reco", field_data.RECO, 0.25)


@pytest.mark.parametrize(
    ("keys", "linkage"), [({}, "even"), ({"method": "anneal"}, "none"), ({"model": "auto"}, "none")]
)
def test_at_low_depth_only_a_fit_of_the_errors_uses_linkage(tmp_path, keys, linkage):
    data = field_data.make(tmp_path, {"depth_4"}, 1, bases=1e6, individuals=10, history=field_data.CONSTANT)
    spec = load_spec(FitSpec, {"model": "const", "data": data, "fixed": {"mut": field_data.MUT}} | keys)
    problem = set_up(spec, tmp_path).problem
    assert (problem.linkage, "genotype_error" in problem.space.free) == (linkage, not keys)


def test_the_band_of_a_size_on_its_bound_is_as_wide_as_its_interval(tmp_path):
    study = {"simulate": {"Ne": 10_000}, "study": {"bases": 2e6, "haplotypes": [12]}}
    result = popgen.fit({"model": "const", "ranges": {"Ne": [2000, 7000]}} | study | QUICK, out=tmp_path)
    size, (band,) = result["parameters"]["Ne"], result["history"].values()
    assert size["status"] == "at_bound" and band["low"][0] == pytest.approx(size["low"], rel=1e-3)
    assert result["notes"][0].startswith("Warning: ")


def test_loci_have_blocks_a_verdict_and_plots(tmp_path):
    data = field_data.make(tmp_path, {"loci"}, 1, bases=10e6, individuals=10, history=field_data.CONSTANT)
    result = popgen.fit(
        {"model": "const", "data": data, "fixed": {"mut": field_data.MUT}} | QUICK, out=tmp_path / "run"
    )
    assert holds(result, "Ne", 10_000, 0.07)
    assert result["match"]["blocks"] > 100 and result["verdict"]["status"] == "passed"
    assert (tmp_path / "run" / "report.html").read_text().count("<img") >= 4


@pytest.fixture(scope="module")
def growth(tmp_path_factory):
    """Derived counts of 16 haplotypes at 5,000 loci of 1,000 bases, after fivefold growth, and a model of
    that."""
    history = msprime.Demography.isolated_model([40_000])
    history.add_population_parameters_change(4000, initial_size=8000)
    trees = msprime.sim_ancestry(
        8, demography=history, sequence_length=1000, num_replicates=5000, random_seed=1
    )
    loci = [
        msprime.sim_mutations(one, 1.25e-8, discrete_genome=False, random_seed=i + 1).genotype_matrix()
        for i, one in enumerate(trees)
    ]
    model = tmp_path_factory.mktemp("growth") / "model.yaml"
    model.write_text(TWO_EPOCHS)
    return loci, {"model": str(model), "fixed": {"mut": 1.25e-8}} | QUICK


def write_spectrum(path, loci, masked=()):
    """With a tenth of the ancestral alleles wrong."""
    counts = np.bincount(np.vstack(loci).sum(axis=1), minlength=17)
    mask = " ".join(str(int(i in (0, 16, *masked))) for i in range(17))
    path.write_text(f"17 unfolded\n{' '.join(map(str, 0.9 * counts + 0.1 * counts[::-1]))}\n{mask}\n")
    return path


@pytest.mark.parametrize("masked", [(), (1, 2)])
def test_a_spectrum_gives_the_history(growth, tmp_path, masked):
    (loci, spec), rng = growth, np.random.default_rng(0)
    replicates = [
        write_spectrum(tmp_path / f"{b}.fs", [loci[i] for i in rng.integers(5000, size=5000)], masked)
        for b in range(40)
    ]
    data = {"spectrum": write_spectrum(tmp_path / "all.fs", loci, masked), "sequence_length": 5e6}
    (alone, assumed), (measured, shown) = (
        estimate(spec | {"data": one}, tmp_path) for one in (data, data | {"bootstraps": replicates})
    )
    assert holds(alone, "N_old", 8000, 0.12) and holds(measured, "N_old", 8000, 0.1)
    assert measured["parameters"]["N_now"]["low"] < 40_000 < measured["parameters"]["N_now"]["high"]
    # These loci are unlinked, which only the replicates can show.
    per_tile = shown.problem.evidence.covariance * shown.problem.evidence.tiles
    assert np.trace(assumed.problem.evidence.noise(per_tile)) > 1.5 * np.trace(
        shown.problem.evidence.noise(per_tile)
    )


def test_a_spectrum_without_a_length_stops(growth, tmp_path):
    with pytest.raises(popgen.PopgenError, match="sequence_length"):
        popgen.check(growth[1] | {"data": {"spectrum": write_spectrum(tmp_path / "all.fs", growth[0])}})


def test_one_snp_to_a_locus_gives_the_history_with_a_length_or_relative(growth, tmp_path):
    (loci, spec), names = growth, "\t".join(f"s{i}" for i in range(8))
    lines = ["##fileformat=VCFv4.2", f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{names}"]
    for i, locus in enumerate(loci):
        if len(common := locus[abs(locus.sum(axis=1) - 8) < 7]):
            calls = "\t".join(f"{a}/{b}" for a, b in common[0].reshape(8, 2))
            lines.append(f"L{i}\t{i % 997 + 1}\t.\tA\tC\t.\tPASS\t.\tGT\t{calls}")
    (tmp_path / "one.vcf").write_text("\n".join([*lines, ""]))
    (tmp_path / "loci.bed").write_text("".join(f"L{i}\t0\t1000\n" for i in range(5000)))
    result, setup = estimate(
        spec | {"data": {"vcf": tmp_path / "one.vcf", "callable": tmp_path / "loci.bed"}}, tmp_path
    )
    assert setup.generator.layout.genome.min_count == 2
    assert holds(result, "N_old", 8000, 0.15)

    data = {"vcf": tmp_path / "one.vcf", "sequence_length": "unknown"}
    known = {"ranges": {"N_old": [4000, 16000]}, "fixed": {}}
    relative = estimate(spec | known | {"data": data}, tmp_path)[0]["parameters"]
    assert (relative["N_old"]["estimate"], relative["N_now"]["unit"]) == (1, "ancestral sizes")
    assert 1.5 < relative["N_now"]["low"] < 5 < relative["N_now"]["high"]
