"""The spec of `popgen forecast`."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .spec import InputFile, RunSpec, Section, listed

MAX_GENERATION = 100_000
MAX_TIME_POINTS = 100
MAX_SAMPLES = 2_000

Generation = Annotated[int, Field(ge=0, le=MAX_GENERATION)]
Widths = Annotated[list[Annotated[int, Field(ge=1, le=2048)]], Field(min_length=1, max_length=12)]


class Data(Section):
    """A real experiment."""

    sync: InputFile | None = None
    """Read counts in PoPoolation2's sync format, plain or compressed."""
    vcf: InputFile | None = None
    """In place of `sync`: a VCF or BCF file with one sample per pool and allele depths."""
    frequencies: InputFile | None = None
    """In place of `sync`: a table of allele frequencies or counts, with their depths."""
    depths: InputFile | None = None
    """The depths, if `frequencies` holds none: a table of the same sites and pools."""
    design: InputFile
    """A table with `column` (or `sample`), `replicate`, `generation`; optionally `treatment`,
    `pool_individuals`."""
    pool_individuals: float | None = Field(None, ge=1)
    """Individuals in each pool, for samples to which the design gives none."""
    ploidy: int = Field(2, ge=1, le=2)
    """1 for haploids, 2 for diploids."""
    contigs: Annotated[list[str], BeforeValidator(listed)] = Field([])
    """Keep only these contigs. All are kept by default."""
    exclude_contigs: Annotated[list[str], BeforeValidator(listed)] = Field([])
    """Leave these contigs out."""
    min_count: int = Field(2, ge=1)
    """A SNP needs this many reads of its second allele, over all training samples."""
    min_frequency: float = Field(0.002, ge=0, lt=0.5)
    """A SNP needs its second allele in this share of the training reads; rarer ones are mostly errors."""
    drop_deep_sites: bool = True
    """Drop sites of outlying depth, which are mostly collapsed repeats."""
    restore_censored: bool = True
    """If the caller wrote few reads of an allele as none, as GATK's reference blocks do, impute them."""
    check_pools: bool = True
    """Stop at a pool that seems copied, swapped, flipped or foreign. With `false` it is only noted."""

    @model_validator(mode="after")
    def _one_file(self) -> Self:
        if sum(path is not None for path in (self.sync, self.vcf, self.frequencies)) != 1:
            raise ValueError("give either `sync` or `vcf`, or else `frequencies`")
        if self.depths and not self.frequencies:
            raise ValueError("`depths` goes with `frequencies`")
        return self


class Simulate(Section):
    """A simulated experiment. The defaults are those of Siekiera et al."""

    snps: int = Field(910_880, ge=10, le=10_000_000)
    """SNPs on the one chromosome."""
    length: int = Field(23_011_544, ge=100, le=10**10)
    """Bases in the chromosome; the default is arm 2L of Drosophila melanogaster."""
    blocks: int | None = Field(None, ge=1)
    """Gather the SNPs in this many evenly spaced blocks, 25 bases apart on average, as in the full data."""
    cm_per_mb: Annotated[list[Annotated[float, Field(ge=0)]], BeforeValidator(listed)] = Field(
        [1.2], min_length=1
    )
    """The recombination map, averaged over the sexes: one rate, or one for each of equal windows."""
    founders: Literal["paper", "msprime"] = "paper"
    """`paper`: maximal LD at any distance. `msprime`: coalescent haplotypes, whose LD decays."""
    ld_noise: float = Field(0.0, ge=0, le=0.5)
    """The share of the founders' alleles that are flipped (n_LD)."""
    founder_rho: float = Field(0.02, ge=0, le=1)
    """4 Ne r per base in the population from which msprime's founders come."""
    individuals: int = Field(1000, ge=4, le=20_000)
    """Diploid census size of each replicate."""
    replicates: int = Field(10, ge=1, le=100)
    """Populations started from the same founders."""
    generations: list[Annotated[int, Field(ge=0, le=2000)]] = Field(list(range(0, 76, 5)))
    """The generations that are sequenced."""
    targets: int = Field(10, ge=0, le=1000)
    """Loci that affect the trait, one in each of as many equal regions."""
    surviving: float = Field(0.99, gt=0, le=1)
    """The share of individuals, those highest in the trait, that breed."""
    heritability: float = Field(1.0, gt=0, le=1)
    """Of the trait, in the founders."""
    pool_individuals: int = Field(100, ge=1)
    """Individuals sampled for each pool."""
    depth: float = Field(40, gt=0, le=10_000)
    """Mean reads per site and pool."""
    oracle_runs: int = Field(0, ge=0, le=100)
    """Continuations of each replicate from its true state at `train_until`, scored as the best possible."""
    export: bool = False
    """Also write the reads as `reads.sync.gz`, with `design.tsv` and `targets.tsv`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not 2 <= len(self.generations) <= MAX_TIME_POINTS or any(
            a >= b for a, b in pairwise(self.generations)
        ):
            raise ValueError(f"`generations` must rise, and hold 2 to {MAX_TIME_POINTS} values")
        if self.pool_individuals > self.individuals:
            raise ValueError("`pool_individuals` cannot exceed `individuals`")
        if self.surviving * self.individuals < 2:
            raise ValueError("`surviving` leaves fewer than two parents")
        if self.snps * (26 if self.blocks else 2) > self.length or (self.blocks or 1) > self.snps:
            raise ValueError("`length` is too short for so many `snps`, or there are more `blocks` than SNPs")
        meioses = 2 * self.individuals * self.generations[-1] * self.replicates
        morgans = sum(self.cm_per_mb) / len(self.cm_per_mb) * self.length / 1e8
        cells = self.snps * (self.replicates * len(self.generations) * 6 + self.individuals / 4)
        if 16 * meioses * (1 + morgans) + cells > 32e9:
            raise ValueError("this simulation passes the limit of 32 GB; lower `snps` or `individuals`")
        return self


class Vae(Section):
    """The variational autoencoder of Siekiera et al."""

    time_batch: int = Field(default=6, ge=1, le=MAX_TIME_POINTS)
    """Time points that the network reads (b). It shrinks to one fewer than the training data has."""
    window: int = Field(default=50, ge=1, le=500)
    """Neighbours on each side of the focal SNP (w)."""
    similarity_widths: Widths = Field(default=[100, 50, 25, 12])
    """Layers of Enc1, whose embeddings are compared."""
    encoder_widths: Widths = Field(default=[100, 50, 50])
    """Layers of Enc2, whose embeddings predict."""
    latent: int = Field(default=10, ge=1, le=1024)
    """Latent dimensions (M)."""
    decoder_widths: Widths = Field(default=[20, 10, 5])
    """Hidden layers of the decoder."""
    loss: Literal["squared", "absolute"] = "squared"
    """The reconstruction error."""
    beta: float = Field(default=1e-4, ge=0)
    """The weight of the Kullback-Leibler term."""
    batch: int = Field(default=3000, ge=1, le=100_000)
    """Examples in a step, rounded up to whole stretches."""
    stretch: int = Field(default=750, ge=1, le=10_000)
    """Consecutive SNPs of one replicate that enter a batch together and share their encodings."""
    mirror: bool = True
    """Train on both alleles of each SNP. On the major allele alone, rollouts drift to one side."""
    steps: int = Field(default=2000, ge=1)
    """Steps of Adam on all SNPs."""
    passes: float = Field(default=100, gt=0)
    """At most this many passes, against overfitting: small data gets smaller and fewer batches."""
    least_steps: int = Field(default=200, ge=1)
    """`passes` never cuts training below this."""
    learning_rate: float = Field(default=1e-2, gt=0)
    """The peak rate, which falls along a cosine to `fine_tune_rate`."""
    fine_tune_steps: int = Field(default=15, ge=0)
    """Further steps on the SNPs that changed most. Many more bias the forecasts of all other SNPs."""
    fine_tune_rate: float = Field(default=1e-5, gt=0)
    """The rate of those steps."""
    fine_tune_share: float = Field(default=0.1, gt=0, le=1)
    """The share of SNPs in fine-tuning, by their change over the training generations."""
    rollouts: int = Field(default=10, ge=2, le=1000)
    """Trajectories drawn for each replicate."""


class StateSpace(Section):
    """The state-space model. All else is learned from the data."""

    neighbours: bool = True
    """Let linked SNPs contribute, as far as they improve a forecast of the last training generation."""
    fdr: float = Field(default=0.05, gt=0, lt=1)
    """The false-discovery rate at which the report counts SNPs as selected."""


class Ld(Section):
    """Estimates of linkage disequilibrium."""

    window: int = Field(default=50, ge=1, le=500)
    """Each focal SNP is paired with this many neighbours on either side."""
    focal_snps: int = Field(default=1000, ge=0)
    """Focal SNPs in `ld.tsv`, evenly spread; all if there are no more. 0 skips LD."""


class ForecastSpec(RunSpec):
    """An Evolve-and-Resequence experiment and how to forecast it."""

    data: Data | None = None
    """The real experiment."""
    simulate: Simulate | None = None
    """In place of `data`: an experiment to simulate from the seed."""
    train_until: Generation | None = None
    """The last generation that the model sees; later samples only score it. All are used by default."""
    forecast_to: Generation | None = None
    """The last generation forecast. By default the last one sampled or, if none is held out, a step on."""
    forecast_at: Annotated[list[Generation], BeforeValidator(listed)] = Field([])
    """Further generations to forecast, beside the held-out ones and the steps up to `forecast_to`."""
    method: Literal["state-space", "vae", "vae-no-w", "wright-fisher", "no-change"] = "state-space"
    """The forecaster."""
    ne: Annotated[float, Field(ge=2)] | dict[str, Annotated[float, Field(ge=2)]] | None = None
    """The diploid effective size, as one number or by contig. It is estimated where not given."""
    census: float | None = Field(None, ge=2)
    """The census size, for poolSeq's plan I estimator of Ne. Without it plan II is used."""
    s_estimator: Literal["linear", "automatic"] = "linear"
    """poolSeq's estimator of s. `automatic` turns to nonlinear least squares where the logit is curved."""
    state_space: StateSpace = StateSpace()
    """Settings of `state-space`."""
    vae: Vae = Vae()
    """Settings of `vae` and `vae-no-w`."""
    ld: Ld = Ld()
    """Settings of the LD estimates."""

    @property
    def uses_ne(self) -> bool:
        return self.method in ("state-space", "wright-fisher")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.data is None) == (self.simulate is None):
            raise ValueError("give either `data` or `simulate`")
        return self
