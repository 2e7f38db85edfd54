"""The steps of observation that decide genotypes."""

import numpy as np
import pytest

from popgen.compiled import new_state, pack, unpack
from popgen.sim_calling import Calls, GenotypeErrors


@pytest.mark.parametrize("share", [0, 0.02, 0.1])
def test_genotype_errors_move_heterozygotes_within_their_population(share):
    rng, individuals, snps = np.random.default_rng(1), (20, 50), 5000
    haplotypes = 2 * sum(individuals)
    alleles = pack(rng.random((snps, haplotypes)) < 0.1)

    def dosages():
        return unpack(alleles, haplotypes).reshape(snps, -1, 2).sum(axis=2)

    before, places = dosages(), np.array([[0, snps]])
    calls = Calls(places[0], np.arange(snps), alleles, alleles.copy(), np.ones(snps, bool), places)
    GenotypeErrors(individuals).apply(calls, {"genotype_error": share}, new_state(rng))
    after = dosages()
    for population in (slice(20), slice(20, None)):
        assert (np.sort(before[:, population]) == np.sort(after[:, population])).all()
    # A swap with another heterozygote changes nothing.
    assert (after[before == 1] != 1).mean() == pytest.approx(share * (before != 1).mean(), rel=0.1)
