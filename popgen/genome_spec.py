"""The `data` section of a fit's spec."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .spec import InputFile, InputFiles, Names, Section

MAX_HAPLOTYPES = 4096
MAX_POPULATIONS = 8
MAX_BASES = 1e12
_SPECTRUM_KEYS = {"spectrum", "bootstraps", "sequence_length", "haplotypes", "min_frequency", "snp_share"}


def _haplotype_counts(given: Any) -> Any:
    if not isinstance(given, dict):
        raise ValueError(f"expected a count for each population, as in `{{north: 40}}`, found {given!r:.80}")
    counts = {name: "all" if str(count).lower() == "all" else count for name, count in given.items()}
    for name, count in counts.items():
        if count != "all" and not str(count).removesuffix(".0").lstrip("-").isdecimal():
            raise ValueError(f"`{name}` needs a whole number or `all`, as in `{{north: 40}}`")
    return counts


def _bases(given: Any) -> float | str:
    if str(given).lower() == "unknown":
        return "unknown"
    with suppress(TypeError, ValueError):
        if 1 <= float(given) <= MAX_BASES:
            return float(given)
    raise ValueError(f"expected 1 to {MAX_BASES:g} bases, as in 2.5e6, or `unknown`; found {given!r:.80}")


class GenomeData(Section):
    """Genotype files, and what is known about them."""

    vcf: InputFiles = []
    """VCF (plain or gzipped), BCF, or HDF5 files in scikit-allel's layout."""
    spectrum: InputFile | None = None
    """In place of `vcf`: a site frequency spectrum, as dadi, moments, ANGSD or fastsimcoal writes it."""
    bootstraps: InputFiles = []
    """Block-bootstrap replicates of `spectrum`, for the intervals."""
    sequence_length: Annotated[float | Literal["unknown"], BeforeValidator(_bases)] | None = None
    """Bases that were sequenced, with or without a SNP, where no mask says so. `unknown` gives the history
    relative to the ancestral size."""
    panel: InputFile | None = None
    """A table of sample and population. Optional with one population."""
    haplotypes: Annotated[dict[str, int | Literal["all"]], BeforeValidator(_haplotype_counts)] = Field(
        default={}, max_length=MAX_POPULATIONS
    )
    """Haplotypes to take from each population, or `all`, in the model's order. Default: every sample,
    with the populations in the panel's order."""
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
    """`true` uses phase, and `false` ignores it. Default: only `method: anneal` and `clean: true` use it, if
    every heterozygous call has it."""
    inbred: bool = False
    """Take one haplotype from each diploid sample; a heterozygous call counts as missing."""
    min_frequency: float = Field(default=0, ge=0, lt=0.5)
    """Drop SNPs of a lower minor allele frequency, from real and simulated data alike."""
    snp_share: float = Field(default=1, gt=0, le=1)
    """The share of SNPs that was kept, if the file was thinned at random."""
    keep_samples: Names = []
    """Samples to keep though they look like relatives or outliers, or `all`."""
    keep_sites: bool = False
    """Keep collapsed paralogs, and contigs that look sex-linked or organellar."""
    check_filters: bool = True
    """Stop if the file looks filtered in a way that simulations cannot mirror."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if bool(self.vcf) == bool(self.spectrum):
            raise ValueError("expected either `vcf` or `spectrum`")
        other = (
            self.model_fields_set - _SPECTRUM_KEYS
            if self.spectrum
            else self.model_fields_set & {"bootstraps"}
        )
        if used := sorted(key for key in other if getattr(self, key) != type(self).model_fields[key].default):
            raise ValueError(f"`{used[0]}` does not apply to a {'spectrum' if self.spectrum else 'VCF'}")
        counts = [count for count in self.haplotypes.values() if count != "all"]
        if min(counts, default=2) < 2:
            raise ValueError("haplotypes: too few; each population needs at least 2")
        if sum(counts) > MAX_HAPLOTYPES:
            raise ValueError(f"haplotypes: {sum(counts):,} is more than the limit of {MAX_HAPLOTYPES:,}")
        return self
