"""The keys of a `popgen fit` spec."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .gan_spec import Anneal, NetworkSettings
from .genome_spec import MAX_HAPLOTYPES, GenomeData
from .spec import BUNDLED, Names, RunSpec, Section, listed, locate

MAX_SNPS_PER_WINDOW = 256
MAX_INFERRED = 24
CATALOGUE = BUNDLED / "specs" / "models"


class Study(Section):
    """The size of the data that a simulation study makes with msprime."""

    haplotypes: Annotated[list[Annotated[int, Field(ge=2)]], BeforeValidator(listed)] = []
    """Haplotypes of each population. Default: the paper's 198, 98 + 98, or 66 each."""
    bases: float = Field(default=165e6, ge=1e4, le=1e10)
    """Length of the genome."""
    contig_bases: float = Field(default=2.5e6, ge=1e3, le=3e7)
    """Length of each linked contig."""
    model: Annotated[Path | None, BeforeValidator(lambda name: name and _model_file(name))] = None
    """The model that makes the data, if it is not the one being fitted."""
    seed: int | None = Field(default=None, ge=0)
    """Seed of the data, so that runs of different seeds can share it. Default: the run's seed."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if sum(self.haplotypes) > MAX_HAPLOTYPES:
            raise ValueError(f"haplotypes: more than the limit of {MAX_HAPLOTYPES:,}")
        return self


class Match(Section):
    """Feature matching."""

    effort: float = Field(default=1, ge=0.05, le=100)
    """Multiplies the number of simulations, which the amount of data sets."""
    features: Annotated[list[Literal["spectrum", "linkage", "learned"]], BeforeValidator(listed)] = Field(
        default=["spectrum", "linkage"], min_length=1
    )
    """The families of features to match. SNP density is always matched."""
    max_rounds: int = Field(default=16, ge=2, le=100)
    """Rounds of search before the fit gives up and says that it has not converged."""
    verdict_batches: int = Field(default=300, ge=1, le=100_000)
    """Most training batches of the discriminator whose accuracy is shown beside the verdict."""


def _model_file(name: Any) -> Path:
    if not isinstance(name, str | Path):
        raise ValueError("expected a name in the catalogue or the path of a model file")
    catalogue = {path.stem: path for path in sorted(CATALOGUE.glob("*.yaml"))}
    path = catalogue.get(str(name).lower()) or locate(name)
    if not path.is_file():
        raise ValueError(f"`{name}` is neither in the catalogue ({', '.join(catalogue)}) nor a file")
    return path


def _model_or_auto(name: Any) -> Path | str:
    return "auto" if str(name).lower() == "auto" else _model_file(name)


class FitSpec(RunSpec):
    """A demographic fit."""

    model: Annotated[Literal["auto"] | Path, BeforeValidator(_model_or_auto)] = "auto"
    """`auto`, a name in the catalogue, or the path of a model file."""
    generation_time: float | None = Field(default=None, gt=0)
    """In years; times are then reported in both units."""
    data: GenomeData | None = None
    """The genomes to fit."""
    simulate: dict[str, float] | None = None
    """In place of `data`: true values from which msprime makes the genomes. Others take their defaults."""
    study: Study = Study()
    """The size of those genomes."""
    infer: Names | None = None
    """Parameters to infer. Default: the model's own and, without a map, `reco`, less those in `fixed`."""
    fixed: dict[str, float] = {}
    """Values of parameters that are not inferred. Others take their defaults."""
    ranges: dict[str, tuple[float, float]] = {}
    """Ranges that replace the model's, as `name: [low, high]`."""
    clean: bool = False
    """The data is known to be free of errors, relatives, hotspots and gene conversion: make no allowance."""
    method: Literal["match", "anneal"] = "match"
    """`anneal` is the paper's."""
    engine: Literal["kernel", "msprime"] = "kernel"
    """The generator's simulator. msprime is the kernel's plain twin, and much slower."""
    S: int = Field(default=36, ge=16, le=MAX_SNPS_PER_WINDOW)
    """SNPs in a window of the discriminator."""
    rate_block: int = Field(default=50_000, ge=100)
    """Bases that share a rate under `mut_spread` and `reco_spread`."""
    evaluation_windows: int = Field(default=5000, ge=100, le=100_000)
    """Real and simulated windows behind the report's statistics and accuracies."""
    match: Match = Match()
    """Settings of `method: match`."""
    anneal: Anneal = Anneal()
    """Settings of `method: anneal`."""
    network: NetworkSettings = NetworkSettings()
    """Settings of the discriminator."""

    @property
    def model_is_catalogued(self) -> bool:
        return isinstance(self.model, Path) and self.model.resolve().parent == CATALOGUE.resolve()

    @property
    def trusts_phase(self) -> bool:
        """Whether to use the phase that the data has. Its errors would pass for recombination."""
        return self.method == "anneal" or self.clean or bool(self.data and self.data.phased)

    @model_validator(mode="before")
    @classmethod
    def _simulate_under_data(cls, given: Any) -> Any:
        """`data: {simulate: ...}` says the same as `simulate: ...`."""
        if (
            isinstance(given, dict)
            and isinstance(given.get("data"), dict)
            and list(given["data"]) == ["simulate"]
        ):
            return given | given["data"] | {"data": None}
        return given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.data is None) == (self.simulate is None):
            raise ValueError("expected either `data` or `simulate`")
        if self.model == "auto" and (self.method == "anneal" or self.infer is not None or self.ranges):
            key = "`method: anneal`" if self.method == "anneal" else "`ranges`" if self.ranges else "`infer`"
            raise ValueError(f"{key} needs a `model`, such as `model: exp`; `auto` has none to apply it to")
        if self.model == "auto" and self.simulate is not None and not self.study.model:
            raise ValueError("`simulate` needs a `model`, or with `auto` a `study.model`")
        if both := set(self.infer or ()) & set(self.fixed):
            raise ValueError(f"`{min(both)}` is both in `infer` and in `fixed`")
        return self
