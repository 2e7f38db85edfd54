"""From a spec to what a fit works on: the model, what is inferred, the genome and the generator."""

import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .compute import track
from .errors import PopgenError
from .fit_spec import MAX_INFERRED, FitSpec
from .genome_maps import read_maps
from .genome_prepare import prepare_genome
from .genome_store import FORMAT, Genome, write_genome
from .sim_generator import Generator, Layout
from .sim_models import Model, Space, read_model
from .sim_regions import GeneticMap
from .storage import prepared

log = logging.getLogger(__name__)

MIN_SNPS = 500
_PAPER_HAPLOTYPES = {1: 198, 2: 98}


class Setup(NamedTuple):
    generator: Generator
    space: Space
    #: In a simulation study, what made the data. No fitting code is given it.
    truth: dict[str, float] | None
    notes: list[str]
    #: The entry `data` of the result.
    data: dict[str, Any]


def _check_values(model: Model, values: dict[str, float], key: str) -> None:
    for name, value in values.items():
        if name not in model.parameters:
            raise PopgenError(
                f"{key}: `{name}` is not a parameter of {model.name}: {', '.join(model.parameters)}"
            )
        limit = {"mut": 1e-3, "reco": 1e-3, "mut_spread": 3, "reco_spread": 3, "singleton_loss": 1}.get(name)
        if limit and not (0 <= value <= limit and (value > 0 or name != "mut")):
            raise PopgenError(
                f"{key}.{name}: expected {model.parameters[name].unit}, from 0 to {limit:g}; found {value:g}"
            )


def parameter_space(spec: FitSpec, model: Model) -> Space:
    """Which parameters are free. Matching also frees `mut_spread`, unless the spec fixes it."""
    has_map = bool(spec.data and spec.data.genetic_map)
    usual = [name for name, p in model.parameters.items() if not p.fixed and not (has_map and name == "reco")]
    names = [name for name in usual if name not in spec.fixed] if spec.infer is None else list(spec.infer)
    _check_values(model, spec.fixed, "fixed")
    _check_values(model, {name: p.range[1] for name, p in model.parameters.items()}, "ranges")
    for name in names:
        if name not in model.parameters:
            raise PopgenError(
                f"infer: `{name}` is not a parameter of {model.name}: {', '.join(model.parameters)}"
            )
    if has_map and "reco" in [*names, *spec.fixed]:
        raise PopgenError(
            "`reco` is inferred or fixed, but data.genetic_map gives the rates; remove one of them"
        )
    if spec.method == "match" and "mut_spread" not in spec.fixed:
        names.append("mut_spread")
    free = {name: model.parameters[name] for name in names}
    if not 0 < len(free) <= MAX_INFERRED:
        raise PopgenError(
            f"infer: expected from 1 to the limit of {MAX_INFERRED} parameters, found {len(free)}"
        )
    fixed = {name: value for name, value in (model.defaults() | spec.fixed).items() if name not in free}
    if spec.data and "mut" in fixed and "mut" not in spec.fixed and not model.states_mut:
        raise PopgenError(
            "fixed.mut: give your species' mutation rate per base per generation, as in `fixed: "
            "{mut: 1.25e-8}` for humans. Every size and time scales with it."
        )
    return Space(free, fixed)


def _study_genome(spec: FitSpec, cache: Path) -> tuple[Genome, dict[str, float]]:
    """Long linked contigs from msprime, written as a prepared genome."""
    study, model = spec.study, read_model(spec.study.model or spec.model)
    _check_values(model, spec.simulate or {}, "simulate")
    shared = {name: value for name, value in spec.fixed.items() if name in model.parameters}
    truth = model.defaults() | shared | (spec.simulate or {})
    graph = model.graph(truth)
    counts = study.haplotypes or [_PAPER_HAPLOTYPES.get(len(model.samples), 66)] * len(model.samples)
    if len(counts) != len(model.samples):
        raise PopgenError(
            f"study.haplotypes: {model.name} samples {len(model.samples)} populations, not {len(counts)}"
        )
    samples = dict(zip(model.samples, counts, strict=True))
    pieces = math.ceil(study.bases / study.contig_bases)
    lengths, seed = [round(study.bases / pieces)] * pieces, spec.seed if study.seed is None else study.seed

    def build(path: Path) -> None:
        from .sim_msprime import biallelic_snps, simulate_contigs

        log.info("Simulating %.3g Mb of data with msprime", study.bases / 1e6)
        rng = np.random.default_rng([seed, 0])
        made = simulate_contigs(graph, samples, truth, lengths, rng, block_bases=spec.rate_block)
        contigs = (
            (str(number), lengths[0], *biallelic_snps(trees))
            for number, trees in enumerate(track(made, "Simulating the data", total=pieces), 1)
        )
        write_genome(path, contigs, populations=samples)

    settings = [FORMAT, str(graph), truth, samples, lengths[0], pieces, seed, spec.rate_block]
    return Genome(prepared(cache, "study", settings, build)), truth


def set_up(spec: FitSpec, cache: Path) -> Setup:
    model = read_model(spec.model, spec.ranges)
    space, data, truth = parameter_space(spec, model), spec.data, None
    given = len(data.haplotypes) or 1 if data else len(model.samples)
    if data is None:
        genome, truth = _study_genome(spec, cache)
        given = len(genome.populations)
    if given != len(model.samples):
        raise PopgenError(
            f"data.haplotypes: model {model.name} samples {len(model.samples)} "
            f"({', '.join(model.samples)}), and the spec gives {given} population{'s' if given > 1 else ''}"
        )
    names, demes = ([name.casefold() for name in n] for n in (data.haplotypes if data else (), model.samples))
    if names != demes and sorted(names) == sorted(demes):
        raise PopgenError(f"data.haplotypes: list them in the model's order: {', '.join(model.samples)}")
    maps = read_maps(data.genetic_map) if data and data.genetic_map else None
    if data:
        genome = prepare_genome(data, cache, clean=spec.clean)
    if len(genome.position) < MIN_SNPS:
        source = data.vcf[0] if data else "simulate"
        raise PopgenError(
            f"{source}: too few SNPs: {len(genome.position):,} are usable, and a fit needs {MIN_SNPS}"
        )
    account = genome.summary | {
        "populations": genome.populations,
        "digest": genome.digest,
        "simulated": bool(truth),
    }
    genetic_map = None
    if maps:
        account["genetic_map"] = maps.summary(genome.contigs)
        paper = spec.method == "anneal"
        genetic_map = (
            GeneticMap.joined(list(maps.contigs.values()), "rate")
            if paper
            else GeneticMap.along(genome, maps.contigs)
        )
    generator = Generator(
        model, Layout(genome), spec.engine, genetic_map, spec.rate_block, data.snp_share if data else 1.0
    )

    notes = list(genome.notes)
    if len(names) > 1 and names != demes:
        roles = (f"{name} is `{deme}`" for name, deme in zip(genome.populations, model.samples, strict=True))
        notes.append(f"In the model, {', '.join(roles)}: the order of `haplotypes` decides.")
    for name in ("mut", "reco"):
        if data and name in space.fixed and name not in spec.fixed and not (maps and name == "reco"):
            notes.append(
                f"Assumed `{name}` = {space.fixed[name]:g}, the model's default. Estimates depend on it; set "
                "your species' own under `fixed`."
            )
    if (unit := model.template.get("time_units", "generations")) != "generations":
        notes.append(f"The model's times are in {unit}. Its drawing and `model.yaml` are in generations.")
    if data and genome.ploidy == 1 and not data.inbred:
        notes.append("Sizes count diploid individuals; for a haploid organism, double them.")
    if genetic_map and genetic_map.use == "stretch":
        notes.append("The map does not cover the data's contigs, so simulations take random stretches of it.")
    return Setup(generator, space, truth, notes, account)
