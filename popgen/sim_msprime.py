"""The reference engine: the kernel's plain twin, and the source of all long simulated genomes."""

from collections.abc import Iterator

import demes
import msprime
import numpy as np
import tskit

from .compiled import pack
from .genome_store import ploidy_of
from .sim_history import tabulate
from .sim_models import Values
from .sim_regions import TRACT, GeneticMap, Rates, Regions, draw_rates


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**32))


def _demography(graph: demes.Graph) -> msprime.Demography:
    """From the kernel's tables. msprime's own `from_demes` loses a size change after regrowth to the same
    size, and a pulse at the time of a branching."""
    history, demography = tabulate(graph, {graph.demes[0].name: 1}), msprime.Demography()
    for deme, size, growth in zip(graph.demes, history.size[0], history.growth[0], strict=True):
        demography.add_population(name=deme.name, initial_size=size, growth_rate=growth)
    demography.migration_matrix = history.migration[0].copy()
    for interval, time in enumerate(history.times[1:-1], 1):
        for _, source, target, chance in history.moves[history.moves["interval"] == interval - 1].tolist():
            demography.add_mass_migration(time, source=source, dest=target, proportion=chance)
        for d, (size, growth) in enumerate(
            zip(history.size[interval], history.growth[interval], strict=True)
        ):
            demography.add_population_parameters_change(
                time, initial_size=size, growth_rate=growth, population=d
            )
        rates = history.migration[interval]
        for source, target in np.argwhere(rates != history.migration[interval - 1]).tolist():
            demography.add_migration_rate_change(time, rate=rates[source, target], source=source, dest=target)
    return demography


def _tree_sequence(
    demography: msprime.Demography,
    samples: list[msprime.SampleSet],
    rates: Rates,
    region: int,
    rng: np.random.Generator,
    *,
    discrete: bool,
) -> tskit.TreeSequence:
    edges = np.linspace(0, rates.length[region], rates.mut.shape[1] + 1)

    def rate_map(rate: np.ndarray) -> msprime.RateMap:
        keep = np.flatnonzero(np.append(True, ~np.isclose(rate[1:], rate[:-1], rtol=1e-9, atol=0)))
        position = np.append(edges[keep], edges[-1])
        return msprime.RateMap(position=position.round() if discrete else position, rate=rate[keep])

    ancestry = msprime.sim_ancestry(
        samples,
        demography=demography,
        recombination_rate=rate_map(np.diff(rates.morgans[region]).clip(0) / np.diff(edges)),
        gene_conversion_rate=rates.conversion or None,
        gene_conversion_tract_length=TRACT if rates.conversion else None,
        discrete_genome=discrete,
        random_seed=_seed(rng),
        record_provenance=discrete,
    )
    return msprime.sim_mutations(
        ancestry,
        rate=rate_map(rates.mut[region]),
        discrete_genome=discrete,
        random_seed=_seed(rng),
        record_provenance=discrete,
    )


def _sample_sets(graph: demes.Graph, samples: dict[str, int], ploidy: int) -> list[msprime.SampleSet]:
    return [
        msprime.SampleSet(count // ploidy, name, graph[name].end_time, ploidy)
        for name, count in samples.items()
    ]


def simulate_regions(
    graph: demes.Graph, samples: dict[str, int], rates: Rates, rng: np.random.Generator
) -> Regions:
    """What `sim_coalescent.simulate_regions` gives, by msprime."""
    demography, sets = _demography(graph), _sample_sets(graph, samples, 1)
    positions, alleles = [], []
    for region in range(len(rates.length)):
        trees = _tree_sequence(demography, sets, rates, region, rng, discrete=False)
        positions.append(trees.sites_position.astype(np.int64))
        alleles.append(pack(trees.genotype_matrix()))
    offsets = np.cumsum([0, *map(len, positions)])
    return Regions(offsets, np.concatenate(positions), np.concatenate(alleles))


def simulate_contigs(
    graph: demes.Graph,
    samples: dict[str, int],
    values: Values,
    lengths: list[int],
    rng: np.random.Generator,
    *,
    block_bases: int,
    genetic_map: GeneticMap | None = None,
) -> Iterator[tskit.TreeSequence]:
    """Long linked contigs with the genome parameters of `values`. Samples are diploid if counts are even."""
    demography = _demography(graph)
    sets = _sample_sets(graph, samples, ploidy_of(samples.values()))
    for length in lengths:
        cells = max(1, length // min(1000, block_bases))
        rates = draw_rates(values, None, np.array([length]), rng, block_bases, genetic_map, cells=cells)
        trees = _tree_sequence(demography, sets, rates, 0, rng, discrete=True)
        if values["singleton_loss"]:
            singletons = [
                variant.site.id
                for variant in trees.variants(copy=False)
                if np.count_nonzero(variant.genotypes) in (1, trees.num_samples - 1)
            ]
            lost = rng.random(len(singletons)) < values["singleton_loss"]
            trees = trees.delete_sites(np.array(singletons, np.int32)[lost])
        yield trees


def biallelic_snps(trees: tskit.TreeSequence) -> tuple[np.ndarray, np.ndarray]:
    """Positions and packed alleles of the sites at which the samples carry exactly two alleles."""
    genotypes = trees.genotype_matrix()
    differs = genotypes != genotypes[:, :1]
    other = np.take_along_axis(genotypes, differs.argmax(axis=1)[:, None], axis=1)
    keep = differs.any(axis=1) & ((genotypes == other) == differs).all(axis=1)
    return trees.sites_position[keep].astype(np.int64), pack(differs[keep])
