"""From a spec to what a fit works on: the model, what is inferred, the genome and the generator."""

import logging
import math
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from .compute import track
from .errors import PopgenError, some
from .fit_problem import Problem, asked_for, pose
from .fit_spec import CATALOGUE, FitSpec
from .genome_folded import spectrum_genome
from .genome_maps import read_maps
from .genome_prepare import prepare_genome
from .genome_samples import find_groups, read_panel
from .genome_spec import GenomeData
from .genome_spectrum import read_spectrum
from .genome_store import FORMAT, Genome, open_genome, write_genome
from .genome_vcf import open_genotypes
from .sim_generator import Generator, Layout
from .sim_models import GENOME_PARAMETERS, Model, Space, inbreeding_names, read_model
from .sim_regions import GeneticMap
from .storage import fingerprint, prepared

log = logging.getLogger(__name__)

MIN_SNPS = 500
#: If more of the listed loci than this have their one SNP, how many have one says nothing of the sizes.
_SATURATED = 0.9
#: What the genome's parameters can be, whatever their ranges.
_LIMITS = {
    "mut": (1e-15, 1e-3),
    "reco": (0, 1e-3),
    "mut_spread": (0, 3),
    "reco_spread": (0, 3),
    "hotspots": (1, 1000),
    "gene_conversion": (0, 1e-4),
    "singleton_loss": (0, 1),
    "doubleton_loss": (0, 1),
    "genotype_error": (0, 0.99),
    "singleton_error": (-1, 0.99),
}
#: Watterson's sizes outside these more likely show a slip in the mutation rate than a species.
_USUAL_SIZES = (100, 2e8)
_PAPER_HAPLOTYPES = {1: 198, 2: 98}
_NOT_ITS_OWN = ("populations", "haplotypes", "left_out_samples", "unused_samples", "digest", "simulated")


class Setup(NamedTuple):
    problem: Problem
    #: In a simulation study, what made the data. No fitting code is given it.
    truth: dict[str, float] | None
    notes: list[str]
    #: The entry `data` of the result.
    data: dict[str, Any]

    @property
    def generator(self) -> Generator:
        return self.problem.generator

    @property
    def space(self) -> Space:
        return self.problem.space


def _check_values(model: Model, values: dict[str, float], key: str) -> None:
    limits = _LIMITS | dict.fromkeys(inbreeding_names(len(model.samples)), (0, 1))
    for name, value in values.items():
        if name not in model.parameters:
            raise PopgenError(
                f"{key}: `{name}` is not a parameter of {model.name}: {', '.join(model.parameters)}"
            )
        low, high = limits.get(name, (-math.inf, math.inf))
        if not low <= value <= high:
            raise PopgenError(
                f"{key}.{name}: expected {model.parameters[name].unit}, from {low:g} to {high:g}; found "
                f"{value:g}"
            )


def _check_parameters(spec: FitSpec, model: Model) -> None:
    """All that can be said before the data is read."""
    names, data = asked_for(spec, model), spec.data
    _check_values(model, spec.fixed, "fixed")
    _check_values(model, {name: p.range[1] for name, p in model.parameters.items()}, "ranges")
    if unknown := [name for name in names if name not in model.parameters]:
        raise PopgenError(
            f"infer: `{unknown[0]}` is not a parameter of {model.name}: {', '.join(model.parameters)}"
        )
    if data and data.genetic_map and "reco" in [*names, *spec.fixed]:
        raise PopgenError(
            "`reco` is inferred or fixed, but data.genetic_map gives the rates; remove one of them"
        )
    if (
        data
        and data.sequence_length != "unknown"
        and "mut" not in [*names, *spec.fixed]
        and not model.states_mut
    ):
        raise PopgenError(
            "fixed.mut: give your species' mutation rate per base per generation, as in `fixed: "
            "{mut: 1.25e-8}` for humans. Every size and time scales with it."
        )


def _study_genome(spec: FitSpec, cache: Path) -> tuple[Genome, dict[str, float]]:
    """Long linked contigs from msprime, written as a prepared genome."""
    study, model = spec.study, read_model(Path(spec.study.model or spec.model))
    _check_values(model, spec.simulate or {}, "simulate")
    shared = {name: value for name, value in spec.fixed.items() if name in model.parameters}
    truth = model.defaults() | shared | (spec.simulate or {})
    if flaws := [
        name
        for name in (
            "singleton_error",
            "doubleton_loss",
            "genotype_error",
            *inbreeding_names(len(model.samples)),
        )
        if truth[name]
    ]:
        raise PopgenError(f"simulate: msprime's genomes cannot have `{flaws[0]}`; give a VCF that has it")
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
    return open_genome(prepared(cache, "study", settings, build)), truth


def _check_populations(model: Model, populations: Collection[str]) -> None:
    if (given := len(populations) or 1) != len(model.samples):
        raise PopgenError(
            f"data.haplotypes: model {model.name} samples {len(model.samples)} "
            f"({', '.join(model.samples)}), and the spec gives {given} population{'s' if given > 1 else ''} "
            f"({some(populations)}). Name those to use in `haplotypes`, with a `panel` if they are several."
        )
    names, demes = ([name.casefold() for name in n] for n in (populations, model.samples))
    if names != demes and sorted(names) == sorted(demes):
        raise PopgenError(f"data.haplotypes: list them in the model's order: {', '.join(model.samples)}")


def _real_genome(spec: FitSpec, data: GenomeData, cache: Path) -> Genome:
    genome = spectrum_genome(data) if data.spectrum else prepare_genome(data, cache, clean=spec.clean)
    if (
        genome.one_snp_per_locus
        and genome.length_known
        and len(genome.position) > _SATURATED * len(genome.segments)
    ):
        raise PopgenError(
            f"{data.vcf[0]}: nearly every locus has a SNP, and only one was kept of each, so the file does "
            f"not show how diverse they are. Give all the SNPs, or set `sequence_length: unknown` for a "
            f"relative history."
        )
    return genome


def _notes(spec: FitSpec, problem: Problem) -> list[str]:
    generator, data, notes = problem.generator, spec.data, []
    model, genome, auto = generator.model, generator.layout.genome, spec.model == "auto"
    if data and not problem.reference and not _USUAL_SIZES[0] < problem.size < _USUAL_SIZES[1]:
        notes.append(
            f"Warning: With a mutation rate of {problem.mut:g}, the diversity means an effective size of "
            f"{problem.size:.2g}. Check the callable length, and set your species' rate per base per "
            f"generation."
        )
    if (
        data
        and not auto
        and len(model.samples) > 1
        and list(map(str.casefold, genome.populations)) != list(map(str.casefold, model.samples))
    ):
        roles = (f"{name} is `{deme}`" for name, deme in zip(genome.populations, model.samples, strict=True))
        notes.append(f"In the model, {', '.join(roles)}: the order of `haplotypes` decides.")
    if auto and problem.reference:
        notes.append(
            "With no sequence length, sizes are relative to the oldest, N, and times count 2N generations. "
            "The scale of `model.yaml` is arbitrary."
        )
    elif name := problem.reference:
        notes.append(
            f"With no sequence length, sizes are relative to {name}, and times count 2 {name} generations. "
            f"`ranges`, `fixed`, the drawing and `model.yaml` take {name} to be "
            f"{problem.space.fixed[name]:,.0f}."
        )
    elif data and "mut" in problem.space.fixed and "mut" not in spec.fixed:
        notes.append(
            f"Warning: `mut` is the model's own, {problem.space.fixed['mut']:g}; set your species' under "
            "`fixed`."
        )
    if (
        data
        and not auto
        and "reco" in problem.space.fixed
        and not (problem.linkage == "none" or data.genetic_map or "reco" in spec.fixed)
    ):
        notes.append(
            f"Warning: Assumed `reco` = {problem.space.fixed['reco']:g}; set your species' own under `fixed`."
        )
    if (unit := model.template.get("time_units", "generations")) != "generations":
        notes.append(f"The model's times are in {unit}. Its drawing and `model.yaml` are in generations.")
    if genome.ploidy == 1 and np.any(genome.dropout):
        notes.append("Warning: With an odd count of haplotypes, the simulations cannot lose heterozygotes.")
    elif data and genome.ploidy == 1 and not (data.inbred or data.spectrum):
        notes.append("Sizes count diploid individuals; for a haploid organism, double them.")
    if generator.genetic_map and generator.genetic_map.use == "stretch":
        notes.append("The map does not cover the data's contigs, so simulations take random stretches of it.")
    return notes


def _stand_in(spec: FitSpec, populations: int) -> Model:
    """Under `auto`, a model stands only for the sampled demes and the genome's parameters."""
    model = replace(
        read_model(CATALOGUE / ("isolation.yaml" if populations == 2 else "const.yaml")), name="auto"
    )
    allowed = [*GENOME_PARAMETERS, *inbreeding_names(populations)]
    if others := [name for name in spec.fixed if name not in allowed]:
        raise PopgenError(
            f"fixed.{others[0]}: `auto` infers the whole history, and can fix only {', '.join(allowed)}. "
            "To fix a size or a time, give a `model`."
        )
    return model


def _populations(spec: FitSpec) -> list[str]:
    """Their names, without a pass over the genotypes."""
    if not (data := spec.data):
        return list(read_model(Path(spec.study.model or spec.model)).samples)
    if data.spectrum:
        return list(read_spectrum(data).populations)
    files = [open_genotypes(file) for file in data.vcf]
    return list(find_groups(data, files, read_panel(data, files)))


def one_by_one(spec: FitSpec) -> dict[str, FitSpec]:
    """A spec for each population, if `auto` has more than two that can be read apart; else none.

    Each is read by itself, since which sites segregate, and which filters can be mirrored, depends on it.
    """
    data = spec.data
    if spec.model != "auto" or not data or not (data.panel or (data.spectrum and not data.haplotypes)):
        return {}
    names = _populations(spec)
    own = {
        name: data.model_copy(update={"haplotypes": {name: data.haplotypes.get(name, "all")}})
        for name in names
    }
    return {name: spec.model_copy(update={"data": own[name]}) for name in names} if len(names) > 2 else {}


def choosing_a_pair(parts: dict[str, FitSpec]) -> str:
    pair = {name: part.data.haplotypes[name] for name, part in list(parts.items())[:2] if part.data}
    written = yaml.safe_dump(
        pair, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return (
        f"Each of the {len(parts)} populations is fitted alone, so gene flow among them reads as a larger "
        f"size. For a split time and gene flow, choose a pair: add --set "
        f"{shlex.quote('data.haplotypes=' + written.strip())}"
    )


def joined_data(setups: Sequence[Setup]) -> dict[str, Any]:
    """The entry `data` for populations that were read one by one."""
    each = {name: setup.data for setup in setups for name in setup.data["populations"]}
    populations = {name: data["populations"][name] for name, data in each.items()}
    return {
        "populations": populations,
        "haplotypes": populations,
        "snps": sum(data["snps"] for data in each.values()),  # a shared SNP counts for each
        "left_out_samples": {
            k: cause for data in each.values() for k, cause in data["left_out_samples"].items()
        },
        "by_population": {
            name: {key: value for key, value in data.items() if key not in _NOT_ITS_OWN}
            for name, data in each.items()
        },
        "digest": fingerprint([data["digest"] for data in each.values()]),
        "simulated": False,
    }


def joined_notes(notes: Mapping[str, list[str]]) -> list[str]:
    """Each note once, with the populations that it concerns, unless it concerns all."""
    joined = []
    for note in dict.fromkeys(chain(*notes.values())):
        names = [name for name in notes if note in notes[name]]
        joined.append(note if len(names) == len(notes) else f"{some(names)}: {note}")
    return joined


def _model(spec: FitSpec) -> Model:
    """The spec's model, with all that can be checked before the data is read."""
    data = spec.data
    if spec.model != "auto":
        model = read_model(Path(spec.model), spec.ranges)
    elif len(names := _populations(spec)) <= 2:
        model = _stand_in(spec, len(names))
    else:
        raise PopgenError(
            f"`auto` cannot take the {len(names)} populations of this data one by one. Give one or two of "
            f"{some(names)}, or a `model`."
        )
    _check_parameters(spec, model)
    if data and spec.model != "auto" and not data.spectrum:
        _check_populations(model, data.haplotypes or _populations(spec))
    return model


def set_up(spec: FitSpec, cache: Path) -> Setup:
    model, data = _model(spec), spec.data
    maps = read_maps(data.genetic_map) if data and data.genetic_map else None
    genome, truth = (_real_genome(spec, data, cache), None) if data else _study_genome(spec, cache)
    _check_populations(model, genome.populations)
    account = genome.summary | {
        "populations": genome.populations,
        "digest": genome.digest,
        "simulated": bool(truth),
    }
    if genome.ploidy == 2 and not (spec.trusts_phase or genome.spectrum):
        genome, account["phased"] = replace(genome, phased=False), False
    if (snps := genome.summary["snps"]) < MIN_SNPS:
        source = (data.spectrum or data.vcf[0]) if data else "simulate"
        raise PopgenError(f"{source}: too few SNPs: {snps:,} are usable, and a fit needs {MIN_SNPS}")
    genetic_map = None
    if maps:
        account["genetic_map"] = maps.summary(genome.contigs)
        paper = spec.method == "anneal"
        genetic_map = (
            GeneticMap.joined(list(maps.contigs.values()), "rate")
            if paper
            else GeneticMap.along(genome, maps.contigs)
        )
    snp_share = genome.snp_share * (data.snp_share if data else 1)
    generator, notes = (
        Generator(model, Layout(genome), spec.engine, genetic_map, spec.rate_block, snp_share),
        list(genome.notes),
    )
    problem = pose(spec, generator, notes)
    return Setup(problem, truth, notes + _notes(spec, problem), account)
