"""What a fit infers and from which features, once the data has been seen: the allowances for field data."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .compiled import EVEN_BITS, population_bits
from .errors import PopgenError
from .fit_families import Feature
from .fit_features import Evidence, Features, Tiling
from .fit_spec import MAX_INFERRED, FitSpec
from .genome_spectrum import watterson_sum
from .genome_store import Genome
from .sim_generator import Generator
from .sim_models import RECOMBINATION_PARAMETERS, Estimate, Model, Parameter, Space, inbreeding_names

#: What recombination is taken to be like: an even rate; that with hotspots and gene conversion; one rate for
#: both within loci that are too short to tell them apart; or nothing, as linkage has no say.
Recombination = Literal["even", "uneven", "local", "none"]
_LINKAGE_PARAMETERS = (*RECOMBINATION_PARAMETERS, "mut_spread", "genotype_error")
#: Gene conversion is searched up to this many times `mut`; humans have about 2. Its cost grows with the
#: square of a tile's length, so tiles are then this many times shorter.
_MOST_CONVERSION, _SHORTER_TILES = 16, 8
#: The hotspots and tracts of the simulations are not the real ones, so linkage is then granted these relative
#: errors. Recombination, and errors in genotypes, move four-gamete shares about eight times as far as r^2.
_TOLERANCE = {"variation": 0.01, "r²": 0.015, "four-gamete share": 0.12}
#: With fewer haplotypes, singletons are most of what there is to fit.
_HAPLOTYPES_FOR_ERRORS = 8
#: Heterozygotes are lacking if F is above this, by this many standard errors over parts of so many SNPs in
#: all.
_INBRED, _INBRED_Z, _PARTS, _JUDGED_SNPS = 0.02, 3, 50, 200_000
#: Above this dropout, what the depths leave unexplained of it matters too, and F takes that up.
_LOW_DEPTH = 0.02
#: A joint caller's genotypes depend on each other in ways that the simulations lack. So features are granted
#: relative errors of these times its dropout.
_JOINT_TOLERANCE = {"spectrum": 0.5, "heterozygosity": 0.2, "r²": 0.4, "four-gamete share": 1.0}
#: Its `genotype_error`, about 0.7 times its dropout, is searched up to this many times that, plus this; the
#: last leaves hardly any linkage.
_ERRORS_FOR_DROPOUT, _ERRORS_AT_ANY_DEPTH, _MOST_ERRORS = 2, 0.01, 0.8
#: Above this dropout, at a depth of about 5, those errors mislead a fit that does not infer them.
_BLURRED = 0.08
#: Doubletons are granted this relative error, times the share of singletons that are false. Some bases are
#: prone to error, so perhaps a tenth of those recur, and singletons are two or three times as many.
_RECURRENT_ERRORS = 0.25
#: Without a length, `mut` is searched within this factor of what the default history needs.
_THETA_FACTOR = 30
#: The catalogue's ranges were written for a population of this size. For another, sizes are searched within
#: the first factor of its own, times within the second of their rescaled ranges, and `reco` within the third
#: of `mut`.
_CATALOGUE_SIZE, _SIZE_FACTOR, _TIME_FACTOR, _RECO_FACTOR = 10_000, 30, 4, 30
#: No rate of growth or migration is searched beyond this, however small the population.
_FASTEST = 0.25
#: A smaller spectrum has too few classes to tell F from the history.
_HAPLOTYPES_FOR_INBREEDING = 4
#: With one SNP to a locus, the SNPs from which it was chosen are unknown; the default history has between
#: these.
_SNPS_AT_A_LOCUS = (0.3, 6)


@dataclass(frozen=True)
class Problem:
    generator: Generator
    space: Space
    evidence: Evidence
    #: The families of features that the spec matches.
    families: tuple[str, ...]
    linkage: Recombination
    #: Whether a misfit of linkage leads to another attempt, and the parameters that the first such would
    #: free.
    has_fallback: bool
    spare: dict[str, Parameter]
    #: Without a sequence length: the parameter that is held fixed, and to which the others are relative.
    reference: str | None
    #: The attempt before this one, whose linkage did not fit.
    previous: "Problem | None" = None
    #: The share of singletons that are false, as the search last estimated it.
    false_singletons: float = 0.0

    @property
    def mut(self) -> float:
        """The mutation rate; nominal where it is free."""
        return self.space.fixed["mut"] if "mut" in self.space.fixed else self.space.free["mut"].usual

    @property
    def size(self) -> float:
        """Watterson's estimate."""
        return watterson_theta(self.generator) / (4 * self.mut)

    def fallback(self) -> "Problem":
        """The attempt after this one."""
        free, fixed, layout = self.space.free, self.space.fixed, self.generator.layout
        if self.linkage == "even" and self.spare:
            space = Space(
                free | self.spare, {name: value for name, value in fixed.items() if name not in self.spare}
            )
            return replace(
                self,
                space=space,
                evidence=Evidence(Tiling.of(layout, _SHORTER_TILES)),
                linkage="uneven",
                previous=self,
            )
        kept = {name: one for name, one in free.items() if name not in _LINKAGE_PARAMETERS}
        usual = {name: self.generator.model.parameters[name].usual for name in free if name not in kept}
        return replace(
            self,
            space=Space(kept, fixed | usual),
            evidence=Evidence(Tiling.of(layout)),
            linkage="none",
            has_fallback=False,
            previous=self,
        )

    def answers_for(self, feature: Feature) -> bool:
        """Whether the fit should predict this feature."""
        if feature.needs_linkage:
            return self.linkage != "none"
        return feature.family != "density" or not (
            self.generator.layout.genome.one_snp_per_locus and self.reference
        )

    def used(self, features: Features) -> np.ndarray:
        """Marks those of them that are matched."""
        families = {"density", *self.families}
        if self.space.free.keys() & inbreeding_names(len(self.generator.samples)):
            families.add("heterozygosity")
        return np.array([one.family in families and self.answers_for(one) for one in features.items])

    def tolerance(self, features: Features) -> np.ndarray:
        """The covariance of the error that the model is granted in any case."""
        blur, assumed = _joint_dropout(self.generator.layout.genome), self.linkage in ("uneven", "local")
        errors = {
            kind: blur * _JOINT_TOLERANCE.get(kind, 0) + assumed * _TOLERANCE.get(kind, 0)
            for kind in _JOINT_TOLERANCE | _TOLERANCE
        }
        granted = np.diag(
            [errors.get(one.group, 0.0) ** 2 * (one.family == "density") for one in features.items]
        )
        for kind, correlation in features.misfit_correlations().items():
            granted += correlation * errors.get(kind, 0) ** 2
        doubletons = np.array([one.family == "spectrum" and sum(one.place) == 2 for one in features.items])
        return granted + np.outer(doubletons, doubletons) * (_RECURRENT_ERRORS * self.false_singletons) ** 2

    def reported(self, estimates: dict[str, Estimate], size: float | None = None) -> dict[str, Estimate]:
        """As they are or, without a sequence length, in dadi's units for this ancestral size."""
        if not self.reference:
            return estimates
        size, parameter = (
            size or self.space.fixed[self.reference],
            self.generator.model.parameters[self.reference],
        )
        graph, roles = self.generator.model.template, self.generator.model.roles
        units = {
            "individuals": (size, "ancestral sizes"),
            graph.get("time_units", "generations"): (
                2 * size * graph.get("generation_time", 1),
                "2N generations",
            ),
            "per generation": (1 / (2 * size), "per 2N generations"),
        }
        units[parameter.unit] = units["individuals"]
        every = {self.reference: Estimate(parameter, size, "reference", (size, size))} | estimates
        return {
            name: one.in_units(*units.get(roles.get(name, one.parameter.unit), (1, one.parameter.unit)))
            for name, one in every.items()
            if name != "mut"
        }


def watterson_theta(generator: Generator) -> float:
    """4 N `mut`, from the SNPs above the file's floor."""
    layout = generator.layout
    return 1 / (layout.spacing * generator.snp_share * watterson_sum(layout.haplotypes, layout.genome.rarest))


def lacks_linkage(genome: Genome, *, fits_errors: bool = False) -> bool:
    """Whether the data says nothing sound of linkage, to a fit that may infer `genotype_error`."""
    blurred = _joint_dropout(genome) > _BLURRED and not fits_errors
    return bool(genome.spectrum) or genome.one_snp_per_locus or not genome.length_known or blurred


def _dropout(genome: Genome) -> np.ndarray:
    """The share of each sample's heterozygotes that is lost at common SNPs."""
    return np.array(genome.dropout)[:, 1].sum(axis=1) if genome.dropout else np.zeros(len(genome.samples))


def _joint_dropout(genome: Genome) -> float:
    return float(_dropout(genome).mean()) if genome.joint_calls else 0.0


def _lack_heterozygotes(genome: Genome) -> list[bool]:
    """For each population, whether it may have fewer than random mating and its depths give."""
    sizes = list(genome.populations.values())
    if genome.spectrum:
        # It shows no genotypes, and a history can hide a moderate F from any test that fits none.
        return [size >= _HAPLOTYPES_FOR_INBREEDING for size in sizes]
    rows = np.unique(np.linspace(0, len(genome.position) - 1, _JUDGED_SNPS).astype(int))
    dropout = _dropout(genome)
    lacking = []
    for own, lost in zip(population_bits(sizes), np.split(dropout, np.cumsum(sizes)[:-1] // 2), strict=True):
        x = genome.alleles[rows] & own
        called = own & ~genome.missing[rows] if genome.missing is not None else own[None]
        count, n, found = (
            np.bitwise_count(bits).sum(axis=1, dtype=int) for bits in (x, called, (x ^ x >> 1) & EVEN_BITS)
        )
        expected = count * (n - count) / np.maximum(n - 1, 1)
        shortfall = np.array(
            [part.sum() for part in np.array_split((1 - _INBRED) * expected - found, _PARTS)]
        )
        lacking.append(
            lost.mean() > _LOW_DEPTH or shortfall.mean() > _INBRED_Z * shortfall.std() / np.sqrt(_PARTS)
        )
    return lacking


def _allowances(spec: FitSpec, genome: Genome, notes: list[str]) -> list[str]:
    """The parameters that matching infers unasked, unless the spec fixes them."""
    names = ["mut_spread"]
    if spec.clean:
        return names
    haplotypes = sum(genome.populations.values())
    has_singletons = genome.rarest == 1
    if haplotypes < _HAPLOTYPES_FOR_ERRORS:
        notes.append(
            "With so few haplotypes, errors in singletons cannot be told from the history, and are not "
            "allowed for."
        )
    elif has_singletons and "singleton_loss" not in [*spec.fixed, *(spec.infer or ())]:
        names.append("singleton_error")
    if _joint_dropout(genome) > _LOW_DEPTH:
        names.append("doubleton_loss")
    if genome.ploidy == 2:
        lacking = _lack_heterozygotes(genome)
        names += [name for name, lacks in zip(inbreeding_names(len(lacking)), lacking, strict=True) if lacks]
    return names


def _without_length(
    spec: FitSpec, generator: Generator, free: dict[str, Parameter], fixed: dict[str, float]
) -> str:
    """Fix the ancestral size and free `mut` in its place, as dadi does with theta. Returns that size's
    name."""
    model, layout = generator.model, generator.layout
    if not (reference := model.ancestral_size()):
        raise PopgenError(
            f"data.sequence_length: `unknown` gives the history relative to the ancestral size, so in model "
            f"{model.name} "
            "the `start_size` of the first deme's first epoch must be one parameter"
        )
    parameter, size = model.parameters[reference], fixed[reference]
    free.pop(reference, None)
    if reference in spec.ranges and reference not in spec.fixed:
        size = fixed[reference] = float(parameter.from_unit(0.5))
    mut = watterson_theta(generator) / (4 * size)
    low, high = _SNPS_AT_A_LOCUS if layout.genome.one_snp_per_locus else (1 / _THETA_FACTOR, _THETA_FACTOR)
    free["mut"], fixed["mut"] = Parameter(range=(mut * low, mut * high), scale="log"), mut
    return reference


def _keeps_ranges(spec: FitSpec, model: Model) -> bool:
    """An own model's are the user's; the paper's hold for its method, and for studies within them."""
    if not spec.model_is_catalogued or spec.method == "anneal":
        return True
    return spec.simulate is not None and all(
        model.parameters[name].range[0] <= value <= model.parameters[name].range[1]
        for name, value in spec.simulate.items()
        if name in model.parameters and name not in spec.ranges
    )


def _rescaled(name: str, parameter: Parameter, size: float, mut: float) -> Parameter:
    """A catalogue's parameter, with a range that suits a population of this size."""
    (low, high), scale = parameter.range, size / _CATALOGUE_SIZE
    ranges = {
        "individuals": (min(low * scale, size / _SIZE_FACTOR), max(high * scale, size * _SIZE_FACTOR)),
        # These keep what they had, so that they stay in order with any time that is fixed.
        "generations": (min(low, low * scale / _TIME_FACTOR), max(high, high * scale * _TIME_FACTOR)),
        "per generation": (low / scale, min(high / scale, _FASTEST)),
    }
    bounds = (mut / _RECO_FACTOR, mut * _RECO_FACTOR) if name == "reco" else ranges.get(parameter.unit)
    if not bounds:
        return parameter
    default = mut if name == "reco" else None
    return parameter.model_copy(update={"range": bounds, "default": default})


def asked_for(spec: FitSpec, model: Model) -> list[str]:
    """The parameters that the spec infers, by name or by default."""
    has_map = bool(spec.data and spec.data.genetic_map)
    usual = [name for name, p in model.parameters.items() if not p.fixed and not (has_map and name == "reco")]
    return [name for name in usual if name not in spec.fixed] if spec.infer is None else list(spec.infer)


def pose(spec: FitSpec, generator: Generator, notes: list[str]) -> Problem:
    model, genome, matches = generator.model, generator.layout.genome, spec.method == "match"
    fits_errors = matches and spec.model != "auto" and genome.ploidy == 2 and _joint_dropout(genome) > 0
    unlinked = lacks_linkage(genome, fits_errors=fits_errors)
    allowed = _allowances(spec, genome, notes) + ["genotype_error"] * fits_errors if matches else []
    names = asked_for(spec, model) + [name for name in allowed if name not in spec.fixed]
    if unlinked:
        if unseen := [name for name in spec.infer or () if name in _LINKAGE_PARAMETERS]:
            notes.append(f"The data says nothing sound of linkage, so {', '.join(unseen)} is not inferred.")
        names = [name for name in names if name not in _LINKAGE_PARAMETERS]
    free, fixed = {name: model.parameters[name] for name in names}, model.defaults() | spec.fixed
    if fits_errors and "genotype_error" in free.keys() - spec.ranges:
        most = _ERRORS_FOR_DROPOUT * _joint_dropout(genome) + _ERRORS_AT_ANY_DEPTH
        free["genotype_error"] = free["genotype_error"].model_copy(
            update={"range": (0, min(most, _MOST_ERRORS))}
        )
    reference = None if genome.length_known else _without_length(spec, generator, free, fixed)
    if reference and "mut" in spec.fixed:
        notes.append("With no sequence length, the mutation rate sets no scale, and is not used.")
    if not _keeps_ranges(spec, model):
        size = fixed[reference] if reference else watterson_theta(generator) / (4 * fixed["mut"])
        free |= {
            name: _rescaled(name, one, size, fixed["mut"])
            for name, one in free.items()
            if name not in spec.ranges
        }
    if unlinked and "reco" not in spec.fixed:
        fixed["reco"] = fixed["mut"]  # it changes the noise alone
    if not 0 < len(free) <= MAX_INFERRED:
        raise PopgenError(
            f"infer: expected from 1 to the limit of {MAX_INFERRED} parameters, found {len(free)}"
        )
    space = Space(free, {name: value for name, value in fixed.items() if name not in free})
    # A fit that leans on linkage alone, or infers nothing else, has nothing to fall back on.
    has_fallback = {"spectrum", "linkage"} <= {*spec.match.features} and not (spec.clean or unlinked)
    evidence = Evidence(Tiling.of(generator.layout))
    has_fallback = (
        has_fallback and bool(free.keys() - _LINKAGE_PARAMETERS) and any(evidence.features.family("linkage"))
    )
    spare = {
        name: model.parameters[name]
        for name in ("hotspots", "gene_conversion")
        if name not in [*free, *spec.fixed]
    }
    if "gene_conversion" in spare and "gene_conversion" not in spec.ranges:
        spare["gene_conversion"] = spare["gene_conversion"].model_copy(
            update={"range": (0, _MOST_CONVERSION * fixed["mut"])}
        )
    local = has_fallback and generator.layout.has_loci
    linkage: Recombination = "none" if unlinked else "local" if local else "even"
    return Problem(
        generator, space, evidence, tuple(spec.match.features), linkage, has_fallback, spare, reference
    )
