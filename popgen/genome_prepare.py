"""Genotype files, a panel and masks become one prepared genome. `_prepare` lists the steps.

Each step appends to `notes` what the user should know, and raises PopgenError at what would mislead a fit.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from . import genome_quality as quality
from .errors import PopgenError, some
from .genome_depth import learn_depths
from .genome_extent import find_extent
from .genome_masks import Mask, read_mask
from .genome_reading import ChosenSamples, Source, read_genotypes
from .genome_segments import Extent
from .genome_sites import Contigs
from .genome_spec import GenomeData
from .genome_store import FORMAT, Description, Genome, open_genome, store_genome
from .genome_vcf import open_genotypes
from .intervals import SHIFT, contig_key
from .storage import prepared


def prepare_genome(data: GenomeData, cache: Path, *, clean: bool = False) -> Genome:
    """The genome that `data` describes. It is kept in `cache`, and reused while inputs and settings stand."""
    settings = [FORMAT, clean, data.model_dump(exclude={"genetic_map"})]

    def build(path: Path) -> None:
        with ExitStack() as cleanup:
            _prepare(data, clean, path, cleanup)

    return open_genome(prepared(cache, "genome", settings, build))


def _prepare(data: GenomeData, clean: bool, path: Path, cleanup: ExitStack) -> None:
    notes: list[str] = []
    files = [open_genotypes(file) for file in data.vcf]
    source = Source(data, files, Contigs(data, files), path.parent, clean)
    # A mistake in a mask should not wait for the pass over the genotypes.
    given = {"callable": data.callable, "exclude": data.exclude}
    masks = {
        key: read_mask(file, path.parent, excludes=key == "exclude") for key, file in given.items() if file
    }
    samples, read = read_genotypes(source, masks, cleanup, notes)
    snps = read.snps
    phased = _has_phase(source, samples, read.unphased, notes)
    missing_share = quality.missing_share(snps, samples.taken, data.inbred, source.name, notes)
    extent = find_extent(source, read, masks, notes)
    min_count, min_frequency = quality.check_filters(source, samples, read, extent, notes)
    depths = learn_depths(source, samples, read, notes)
    columns = {"panel": samples.panel_columns} | {key: mask.columns for key, mask in masks.items()}
    summary = {
        "records": read.records,
        "dropped": read.dropped,
        "samples": len(samples.taken),
        "missing_share": missing_share,
        "mean_spacing": extent.spacing,
        **_length_summary(extent, snps.place),
        "all_sites": read.all_sites,
        "columns": {key: text for key, text in columns.items() if text},
        "left_out_samples": samples.left_out,
        "mean_depth": depths and float(depths.mean.mean()),
        "unused_samples": samples.unused,
        "unused_contigs": _unused_contigs(source, masks, read.callable, extent, notes),
    }
    store_genome(
        path,
        alleles=snps.alleles,
        missing=None if snps.missing.all_zero else snps.missing,
        snps=snps.place,
        segments=extent.segments,
        callable=extent.callable,
        contigs=extent.contigs,
        unplaced=extent.unplaced,
        description=Description(
            populations=samples.populations,
            samples=list(samples.taken),
            ploidy=samples.ploidy,
            phased=phased,
            masking=data.masking,
            min_count=min_count,
            min_frequency=min_frequency,
            summary=summary,
            notes=notes,
            one_snp_per_locus=extent.one_snp_per_locus,
            length_known=extent.length_known,
            snp_share=extent.snp_share,
            depth=depths.mean.tolist() if depths else [],
            dropout=depths.dropout.tolist() if depths else [],
            joint_calls=bool(depths and depths.joint),
            sample_table=samples.table,
        ),
    )


def _has_phase(source: Source, samples: ChosenSamples, unphased: int, notes: list[str]) -> bool:
    """Whether the data has phase. Whether a fit uses it is the spec's `trusts_phase`."""
    data = source.data
    if data.inbred or samples.file_ploidy.copies == 1:
        return True
    stored = all(file.has_phase for file in source.files)
    if data.phased and unphased:
        raise PopgenError(
            f"{source.name}: the spec says `phased: true`, but {unphased:,} SNPs have unphased "
            "heterozygotes, or phase that holds only within a `PS` set. Remove that key, and the fit "
            "will use genotypes."
        )
    phased = stored and not unphased if data.phased is None else data.phased
    if not phased and samples.ploidy == 1:
        odd = some(f"{name}: {count}" for name, count in samples.populations.items() if count % 2)
        raise PopgenError(f"data.haplotypes: {odd}: unphased diploid samples need an even count")
    if data.phased is None and unphased:
        notes.append(
            f"{unphased:,} SNPs have unphased heterozygotes, or phase that holds only within a `PS` "
            "set, so phase is not used."
        )
    elif data.phased is None and not stored:
        notes.append(
            "HDF5 files do not record phase, so it is not used. If they have it, set `phased: true`."
        )
    return phased


def _length_summary(extent: Extent, snps: np.ndarray) -> dict[str, object]:
    empty = np.count_nonzero(extent.snp_counts(snps) == 0)
    summary: dict[str, object] = {"length_from": extent.length_from}
    if extent.are_loci:
        summary |= {
            "loci": len(extent.segments),
            "loci_without_a_snp": empty,
            "one_snp_per_locus": extent.one_snp_per_locus,
        }
    elif empty:
        summary["segments_without_a_snp"] = empty
    return summary


def _unused_contigs(
    source: Source, masks: dict[str, Mask], callable: np.ndarray, extent: Extent, notes: list[str]
) -> dict[str, str]:
    """By cause, the first few contigs of each input that play no part. Likely slips are noted."""
    contigs, data = source.contigs, source.data
    read = contigs.numbers
    used = set((extent.segments[:, 0] >> SHIFT).tolist())
    known = read.keys() | {contig_key(extent.contigs[i]) for i in used if i >= len(read)}
    declared = {contig_key(name): name for file in source.files for name in file.lengths}
    declared |= {contig_key(name): name for name in data.exclude_contigs}
    called = set(np.unique(callable[:, 0] >> SHIFT).tolist())
    idle = {name: i in called for i, name in enumerate(contigs.names) if i not in used}
    unused = {
        "no usable SNP": [name for name, has_bases in idle.items() if has_bases],
        "left out as a note says, or wholly uncallable": [name for name in idle if not idle[name]],
        "no records, or left out by the spec": [name for key, name in declared.items() if key not in known],
    }
    for setting, mask in masks.items():
        keys = {contig_key(name): name for name in mask.names}
        unused[f"only in `{setting}`"] = [name for key, name in keys.items() if key not in known]
        strange = [name for key, name in keys.items() if key not in known and key not in declared]
        lacking = [contigs.names[i] for key, i in read.items() if key not in keys]
        if strange and lacking:
            notes.append(
                f"Warning: `{setting}` names {some(strange)}, which the genotypes do not, and has nothing on "
                f"{some(lacking)}. If these are the same contigs, rename them in {mask.path.name}."
            )
    return {cause: some(names) for cause, names in unused.items() if names}
