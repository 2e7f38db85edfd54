"""The kernel's windows against windows cut from long msprime contigs, on all six models."""

import itertools

import demes
import msprime
import numpy as np
import pytest
from genomes import source_of, study, training_of

from popgen import sim_coalescent, sim_msprime
from popgen.compiled import new_state, unpack
from popgen.compute import using_threads
from popgen.fit_verdict import discriminate
from popgen.gan_statistics import allele_counts, hudson_fst, linkage_decay, window_statistics
from popgen.sim_history import tabulate
from popgen.sim_regions import Rates

WINDOWS = 100_000
#: The largest relative difference allowed in each mean. With 100 Mb, noise alone reaches it.
TOLERANCE = {"sfs": 0.05, "span": 0.02, "r2": 0.05, "haplotypes": 0.015, "fst": 0.04}


def means(windows, sizes):
    each = window_statistics(windows, sizes, True)
    found = {
        "sfs": np.array([np.add.reduceat(own["sfs"].mean(axis=0)[1:], [0, 1, 2, 5]) for own in each]),
        "span": windows.gaps.sum(axis=1).mean(),
        "r2": np.array(
            [own[:9].reshape(3, 3).mean(axis=1) for own in linkage_decay(windows, sizes, True, 10_000)]
        ),
        "haplotypes": np.array([own["haplotypes"].mean() for own in each]),
    }
    if len(sizes) > 1:
        found["fst"] = hudson_fst(each[0]["counts"].ravel(), each[-1]["counts"].ravel(), sizes[0], sizes[-1])
    return found


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("const", [66]),
        ("exp", [66]),
        ("im", [98, 98]),
        ("ooa2", [40, 40]),
        ("post", [40, 40]),
        ("ooa3", [30] * 3),
    ],
)
def test_the_engines_agree(model, sizes, tmp_path):
    spec, setup = study(
        tmp_path,
        model,
        study={"haplotypes": sizes, "bases": 400e6, "contig_bases": 1e6},
        seed=601,
        evaluation_windows=10_000,
    )
    generator, rng = setup.generator, np.random.default_rng(602)
    source, scenario = source_of(generator), generator.scenario(setup.truth)
    with using_threads(None):
        reference, kernel = (
            means(source.real(WINDOWS, rng)[0], sizes),
            means(source.simulated(scenario, WINDOWS, rng), sizes),
        )
        worst = {name: float(np.abs(kernel[name] / reference[name] - 1).max()) for name in reference}
        same = discriminate(training_of(spec), 300, generator, scenario, rng)[0].estimate
        larger = discriminate(training_of(spec), 300, generator, generator.resized(scenario, 1.3), rng)[
            0
        ].estimate
    print(
        model,
        {name: f"{gap:.1%}" for name, gap in worst.items()},
        f"accuracy {same:.3f}; at +30% {larger:.3f}",
    )
    assert all(gap < TOLERANCE[name] for name, gap in worst.items())
    assert same <= 0.52
    assert larger > 0.56


def random_history(rng):
    """Three demes that grow or shrink, with an admixture, a pulse from two sources and uneven migration."""
    builder, (old, middle, young) = demes.Builder(), np.sort(rng.uniform(300, 8000, 3))[::-1].tolist()

    def epoch():
        return dict(zip(("start_size", "end_size"), (10 ** rng.uniform(2.7, 4, 2)).tolist(), strict=True))

    builder.add_deme("A", epochs=[{"start_size": 3000, "end_time": 9000}, epoch()])
    builder.add_deme("B", ancestors=["A"], start_time=old, epochs=[epoch()])
    builder.add_deme("C", ancestors=["A", "B"], proportions=[0.3, 0.7], start_time=middle, epochs=[epoch()])
    builder.add_pulse(sources=["A", "C"], dest="B", time=young, proportions=rng.uniform(0, 0.4, 2).tolist())
    for source, dest in ("AB", "BC", "CA", "CB"):
        builder.add_migration(source=source, dest=dest, rate=10 ** rng.uniform(-5, -3))
    return builder.resolve()


@pytest.mark.parametrize("seed", range(6))
def test_joint_spectra_of_random_histories(seed):
    """Recombination leaves the expected spectrum as it is, so msprime can give it from single trees."""
    rng, regions, trees = np.random.default_rng(seed), 200_000, 20_000
    graph, samples = random_history(rng), dict.fromkeys("ABC", 2)
    rates = Rates(np.full(regions, 2000), np.tile([0, 4e-5], (regions, 1)), np.full((regions, 1), 2.5e-8))
    made = sim_coalescent.simulate_regions(tabulate(graph, samples), rates, new_state(rng))
    cells = np.ravel_multi_index(tuple(allele_counts(made.alleles, [2, 2, 2])), (3, 3, 3))
    counts = np.bincount(cells, minlength=27)[1:-1]
    spectra = 5e-5 * np.array(
        [
            tree.allele_frequency_spectrum([[0, 1], [2, 3], [4, 5]], mode="branch", polarised=True).ravel()[
                1:-1
            ]
            for tree in msprime.sim_ancestry(
                dict.fromkeys("ABC", 1),
                demography=msprime.Demography.from_demes(graph),
                num_replicates=trees,
                random_seed=seed + 1,
            )
        ]
    )
    error = np.sqrt(spectra.var(0) * (1 / trees + 1 / regions) + spectra.mean(0) / regions)
    assert np.abs((counts / regions - spectra.mean(0)) / error).max() < 4


@pytest.mark.parametrize("spacing", [100, 4000], ids=["hotspot", "loci"])
def test_regions_of_high_rho_against_msprimes_exact_coalescent(spacing):
    """Two hundred stretches of 100 bases at rho = 400 in all, end to end or far apart."""
    rng, length, sizes = np.random.default_rng(spacing), 200 * spacing, [20]
    graph = demes.loads("time_units: generations\ndemes: [{name: A, epochs: [{start_size: 5000}]}]")
    seen = np.arange(200)[:, None] * spacing + np.array([0, 100])

    def rates(count):
        return Rates(np.full(count, length), np.tile([0, 0.02], (count, 1)), np.full((count, 1), 1e-7))

    def summaries(made):
        """SNPs, singletons, and r^2 between common SNPs at rho below 2, 10, 50 and 400."""
        total = np.zeros(10)
        for first, stop in itertools.pairwise(made.offsets):
            rows = first + np.flatnonzero(made.position[first:stop] % spacing < 100)
            count = allele_counts(made.alleles[rows], sizes)[0]
            common = rows[(count >= 3) & (count <= 17)]
            i, j = np.triu_indices(len(common), 1)
            bins = np.digitize(
                (made.position[common[j]] - made.position[common[i]]) * 400 / length, [2, 10, 50]
            )
            squares = np.corrcoef(unpack(made.alleles[common], 20))[i, j] ** 2
            total += [
                len(rows),
                (count == 1).sum(),
                *np.bincount(bins, squares, 4),
                *np.bincount(bins, None, 4),
            ]
        return np.append(total[:2] / (len(made.offsets) - 1), total[2:6] / total[6:])

    history = tabulate(graph, {"A": 20})
    kernel = summaries(
        sim_coalescent.simulate_regions(history, rates(4000), new_state(rng), np.zeros(4000, int), seen)
    )
    reference = summaries(sim_msprime.simulate_regions(graph, {"A": 20}, rates(1000), rng))
    print(spacing, (kernel / reference - 1).round(3))
    np.testing.assert_allclose(kernel, reference, rtol=0.03)
