"""The joint frequency spectrum, its export, and the fit by moments."""

import msprime
import numpy as np
import pytest

from popgen.compiled import pack
from popgen.fit_spec import CATALOGUE
from popgen.genome_store import write_genome
from popgen.paper_peers import fit_moments, folded, joint_spectrum, write_obs
from popgen.sim_models import Space, read_model
from popgen.sim_msprime import biallelic_snps


def test_the_export_is_folded_with_a_row_for_each_count_in_the_second_population(tmp_path):
    snps = np.array([[1, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]])
    contig = ("1", 100, np.arange(4), pack(snps))
    write_obs(tmp_path / "x.obs", write_genome(tmp_path / "g.h5", [contig], populations={"a": 4, "b": 2}))
    assert (tmp_path / "x.obs").read_text().splitlines() == [
        "1 observations",
        "\td0_0\td0_1\td0_2\td0_3\td0_4",
        "d1_0\t96\t2\t0\t0.5\t0",
        "d1_1\t1\t0\t0\t0\t0",
        "d1_2\t0\t0.5\t0\t0\t0",
    ]


def test_moments_finds_the_known_optimum_on_the_spectrum_that_tskit_counts(tmp_path):
    moments = pytest.importorskip("moments")
    trees = msprime.sim_ancestry(
        5, population_size=4000, sequence_length=4e6, recombination_rate=1e-8, random_seed=1
    )
    trees = msprime.sim_mutations(trees, rate=1.25e-8, random_seed=1)
    genome = write_genome(
        tmp_path / "g.h5", [("1", 4_000_000, *biallelic_snps(trees))], populations={"a": 10}
    )
    spectrum = joint_spectrum(genome)
    counted = trees.allele_frequency_spectrum(polarised=False, span_normalise=False)
    assert folded(spectrum)[1:6] == pytest.approx(counted[1:6], rel=0.01)
    assert folded(spectrum)[1:6] == pytest.approx(moments.Spectrum(spectrum).fold().data[1:6])

    model = read_model(CATALOGUE / "const.yaml")
    space = Space({name: model.parameters[name] for name in ("Ne", "reco")}, {"mut": 1.25e-8})
    # For a constant size, the composite likelihood peaks at Watterson's estimate.
    watterson = spectrum.sum() / (4 * 1.25e-8 * 4e6 * (1 / np.arange(1, 10)).sum())
    assert fit_moments(genome, model, space, seed=1) == {"Ne": pytest.approx(watterson, rel=1e-3)}
