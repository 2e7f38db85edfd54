"""The keys of a `popgen fit` spec."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .spec import BUNDLED, InputFile, InputFiles, RunSpec, Section, listed, locate

MAX_HAPLOTYPES = 4096
MAX_POPULATIONS = 8
MAX_SNPS_PER_WINDOW = 256
MAX_INFERRED = 24
CATALOGUE = BUNDLED / "specs" / "models"

Names = Annotated[list[str], BeforeValidator(listed)]


def _haplotype_counts(given: Any) -> Any:
    if not isinstance(given, dict):
        raise ValueError(f"expected a count for each population, as in `{{north: 40}}`, found {given!r:.80}")
    counts = {name: "all" if str(count).lower() == "all" else count for name, count in given.items()}
    for name, count in counts.items():
        if count != "all" and not str(count).removesuffix(".0").lstrip("-").isdecimal():
            raise ValueError(f"`{name}` needs a whole number or `all`, as in `{{north: 40}}`")
    return counts


class GenomeData(Section):
    """Genotype files, and what is known about them."""

    vcf: InputFiles = Field(min_length=1)
    """VCF (plain or gzipped), BCF, or HDF5 files in scikit-allel's layout."""
    panel: InputFile | None = None
    """A table of sample and population. Optional with one population."""
    haplotypes: Annotated[dict[str, int | Literal["all"]], BeforeValidator(_haplotype_counts)] = Field(
        default={}, max_length=MAX_POPULATIONS
    )
    """Haplotypes to take from each population, or `all`, in the model's order. Default: every sample."""
    callable: InputFile | None = None
    """A BED file, or a mask in FASTA form, of the bases that could be called."""
    exclude: InputFile | None = None
    """A BED file of the bases to leave out, or a mask in FASTA form."""
    genetic_map: InputFiles = []
    """HapMap, PLINK, SHAPEIT or deCODE maps. Without one, `reco` is fixed or inferred."""
    contigs: Names = []
    """Use these contigs only."""
    exclude_contigs: Names = []
    """Leave these contigs out."""
    masking: Literal["mirror", "half"] = "mirror"
    """`mirror` gives simulations the masks' holes. `half` is the paper's rule: it keeps every SNP, uses a
    real window if half its bases are callable, and leaves simulations whole."""
    max_gap: int | None = Field(default=None, ge=1)
    """More callable bases than this without a SNP are a gap in the data. Default: 100 mean spacings."""
    phased: bool | None = None
    """`false` ignores phase. Default: phased if every heterozygous call is."""
    inbred: bool = False
    """Take one haplotype from each diploid sample; a heterozygous call counts as missing."""
    min_frequency: float = Field(default=0, ge=0, lt=0.5)
    """Drop SNPs of a lower minor allele frequency, from real and simulated data alike."""
    snp_share: float = Field(default=1, gt=0, le=1)
    """The share of SNPs that was kept, if the file was thinned at random."""
    check_filters: bool = True
    """Stop if the file looks filtered in a way that simulations cannot mirror."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        counts = [count for count in self.haplotypes.values() if count != "all"]
        if min(counts, default=2) < 2:
            raise ValueError("haplotypes: too few; each population needs at least 2")
        if sum(counts) > MAX_HAPLOTYPES:
            raise ValueError(f"haplotypes: {sum(counts):,} is more than the limit of {MAX_HAPLOTYPES:,}")
        return self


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


class Anneal(Section):
    """The paper's simulated annealing. Defaults are the published values, but for `runs`."""

    iterations: int | None = Field(default=None, ge=1, le=100_000)
    """Default: 300, or 500 with three or more populations."""
    runs: int = Field(default=1, ge=1, le=100)
    """Independent runs to select from; the paper has 10."""
    proposals: int = Field(default=10, ge=1, le=1000)
    """Proposals for each parameter in an iteration."""
    batches: int = Field(default=100, ge=1, le=100_000)
    """Training batches after an accepted proposal."""
    pretrain_sets: int = Field(default=10, ge=1, le=1000)
    """Random parameter sets to try at most in pre-training."""
    pretrain_batches: int = Field(default=800, ge=1, le=100_000)
    """Training batches on each of them."""
    pretrain_accuracy: float = Field(default=0.9, gt=0, le=1)
    """The accuracy that ends pre-training."""
    held_out: float = Field(default=0.1, gt=0, le=0.5)
    """The share of genomic blocks that training never sees."""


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
    """Training batches of the discriminator that judges the fit, and of its power check."""


class Network(Section):
    """The discriminator."""

    pooling: Literal["sum", "max", "mean"] = "sum"
    """How the annealer's network pools over haplotypes."""
    entropy: float = Field(default=0.0005, ge=0)
    """Weight of the entropy term."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Of Adam."""
    batch: int = Field(default=50, ge=2, le=1000)
    """Real windows in a batch; it has as many simulated ones."""
    engine: Literal["auto", "numba", "keras", "plain"] = "auto"
    """`keras` runs on distinct haplotypes, `plain` on all of them. `auto`: `keras` on a GPU, else `numba`."""


def _model_file(name: Any) -> Path:
    if not isinstance(name, str | Path):
        raise ValueError("expected a name in the catalogue or the path of a model file")
    catalogue = {path.stem: path for path in sorted(CATALOGUE.glob("*.yaml"))}
    path = catalogue.get(str(name).lower()) or locate(name)
    if not path.is_file():
        raise ValueError(f"`{name}` is neither in the catalogue ({', '.join(catalogue)}) nor a file")
    return path


class FitSpec(RunSpec):
    """A demographic fit."""

    model: Annotated[Path, BeforeValidator(_model_file)]
    """A name in the catalogue, or the path of a model file."""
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
    network: Network = Network()
    """Settings of the discriminator."""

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
        if both := set(self.infer or ()) & set(self.fixed):
            raise ValueError(f"`{min(both)}` is both in `infer` and in `fixed`")
        return self
