"""Genotype files, a panel and masks become one prepared genome. `_prepare` lists the steps.

Each step appends to `notes` what the user should know, and raises PopgenError at what would mislead a fit.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import genome_quality as quality
from .errors import PopgenError, some
from .genome_calls import BLANK, CAUSES, FILTERED, KEPT, MASKED, RARE, REPEAT, GenotypeFile
from .genome_masks import Mask, read_mask
from .genome_samples import choose, find_groups, read_panel, sample_names, unused_samples
from .genome_segments import apply_masks, find_segments, trusted_lengths
from .genome_sites import Contigs, Ploidy, SpooledEntries, find_ploidy, sites
from .genome_spec import GenomeData
from .genome_store import FORMAT, Description, Genome, Spool, store_genome, word_count
from .genome_vcf import open_genotypes
from .intervals import SHIFT, contains, contig_key, intersection
from .storage import prepared

#: A larger share of records that failed FILTER is noted: were they true SNPs, sizes would be as much too low.
MAX_FILTERED_SHARE = 0.05
#: Shares of the heterozygotes that random mating gives. Below the first the samples are in effect inbred
#: lines; below the second they are more inbred than the offspring of full siblings (F = 0.25).
INBRED_LINES, INBRED = 0.15, 0.75


@dataclass(frozen=True)
class Source:
    """The spec's data, with its genotype files opened."""

    data: GenomeData
    files: list[GenotypeFile]
    contigs: Contigs
    scratch: Path
    """A folder for temporary files."""

    @property
    def name(self) -> str:
        more = len(self.files) - 1
        return f"{self.files[0].path} and {more} more" if more else str(self.files[0].path)


@dataclass(frozen=True)
class ChosenSamples:
    populations: dict[str, int]
    """The haplotypes of each population."""
    taken: dict[str, int]
    """The haplotypes of each sample."""
    file_ploidy: Ploidy
    unused: dict[str, str]
    panel_columns: str | None

    @property
    def ploidy(self) -> int:
        return min(self.taken.values())


@dataclass(frozen=True)
class Reading:
    """What the pass over the genotypes found."""

    snps: quality.Snps
    callable: np.ndarray
    all_sites: bool
    records: int
    dropped: dict[str, int]
    unphased: int
    """The kept SNPs at which some heterozygote has no phase."""


def prepare_genome(data: GenomeData, cache: Path) -> Genome:
    """The genome that `data` describes. It is kept in `cache`, and reused while inputs and settings stand."""
    settings = [FORMAT, data.model_dump(exclude={"genetic_map"})]

    def build(path: Path) -> None:
        with ExitStack() as cleanup:
            _prepare(data, path, cleanup)

    return Genome(prepared(cache, "genome", settings, build))


def _prepare(data: GenomeData, path: Path, cleanup: ExitStack) -> None:
    notes: list[str] = []
    files = [open_genotypes(file) for file in data.vcf]
    source = Source(data, files, contigs := Contigs(data, files), path.parent)
    samples = _choose_samples(source, notes)
    # A mistake in a mask should not wait for the pass over the genotypes.
    given = {"callable": data.callable, "exclude": data.exclude}
    masks = {
        key: read_mask(file, path.parent, excludes=key == "exclude") for key, file in given.items() if file
    }
    read = _read_snps(source, samples, masks, cleanup, notes)
    snps = read.snps
    phased = _is_phased(source, samples, read.unphased, notes)
    missing_share = quality.missing_share(snps, samples.taken, data.inbred, source.name, notes)
    min_count, min_frequency = _check_filters(source, snps, samples.file_ploidy.copies, notes)
    counted = read.callable if data.masking == "mirror" else contigs.whole()
    segments, spacing = find_segments(
        snps.place, counted, trusted_lengths(contigs, snps.place, notes), data.max_gap
    )
    if gaps := np.count_nonzero(np.diff(segments[:, 0] >> SHIFT) == 0):
        notes.append(
            f"Long stretches without a SNP ({gaps:,}) are taken for gaps in the data; see `max_gap`."
        )
    columns = {"panel": samples.panel_columns} | {key: mask.columns for key, mask in masks.items()}
    summary = {
        "records": read.records,
        "dropped": read.dropped,
        "samples": len(samples.taken),
        "missing_share": missing_share,
        "mean_spacing": spacing,
        "all_sites": read.all_sites,
        "columns": {key: text for key, text in columns.items() if text},
        "unused_samples": samples.unused,
        "unused_contigs": _unused_contigs(source, masks, segments, notes),
    }
    store_genome(
        path,
        alleles=snps.alleles,
        missing=None if snps.missing.all_zero else snps.missing,
        snps=snps.place,
        segments=segments,
        callable=intersection(segments, read.callable),
        contigs=contigs.names,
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
        ),
    )


def _choose_samples(source: Source, notes: list[str]) -> ChosenSamples:
    data, files = source.data, source.files
    panel = read_panel(data, files)
    groups = find_groups(data, files, panel)
    # These samples are chosen whatever the ploidy turns out to be.
    certain = [s for g in groups.values() for s in g.samples[: g.wanted and -(-g.wanted // 2)]]
    ploidy = find_ploidy(files, certain, source.contigs)
    each = 1 if data.inbred else ploidy.copies
    populations, taken = choose(groups, each, data, notes)
    unused = unused_samples(sample_names(files), panel, groups, taken, notes)
    spare = any(group.samples[-1] not in taken for group in groups.values())
    if spare and len(groups) > 1 and not all(file.has_names for file in files):
        raise PopgenError(
            f"{source.name}: it names no samples, so the counts in `haplotypes` must share out all of "
            f"its {each * len(files[0].samples)} haplotypes, in the order of its columns"
        )
    return ChosenSamples(populations, taken, ploidy, unused, panel.columns if panel else None)


def _read_snps(
    source: Source, samples: ChosenSamples, masks: dict[str, Mask], cleanup: ExitStack, notes: list[str]
) -> Reading:
    """Read the files, and keep the SNPs that pass. Their alleles stay on disk until `cleanup`."""
    data, contigs = source.data, source.contigs
    words = word_count(sum(samples.taken.values()))
    alleles, missing = (cleanup.enter_context(Spool(source.scratch, words)) for _ in range(2))
    with ExitStack() as spools:
        entries = SpooledEntries(samples.taken, source.scratch, spools)
        entries.read(source.files, contigs, samples.file_ploidy, data.inbred)
        notes += contigs.check_names()
        renumbered = contigs.sort()
        places, coverage = entries.places(renumbered), entries.coverage(renumbered)
        if all_sites := coverage is not None:
            notes.append("The file reports invariant sites, so bases with no passing call are uncallable.")
        callable = apply_masks(
            contigs.whole() if coverage is None else coverage, masks, places, contigs, notes
        )
        fates = entries.fates
        records = int(fates.sum() - fates[BLANK])
        unphased = inside = 0
        minor, called = np.empty((2, len(places)), np.int16)
        for block in sites(entries, places):
            fate = block.fate
            outside = ~contains(callable, block.place)
            if data.masking == "mirror":
                fate[(fate == KEPT) & outside] = MASKED
            fate[(fate == KEPT) & (block.minor / block.called.clip(1) < data.min_frequency)] = RARE
            keep = fate == KEPT
            fates += np.bincount(fate, block.records, len(fates)).astype(np.int64)
            fates[REPEAT] += (block.records[keep] - 1).clip(0).sum()
            unphased += int((block.unphased & keep).sum())
            inside += int((keep & ~outside).sum())
            # Kept sites never outnumber the entries that are done with, so they can take their room.
            rows = slice(alleles.rows, alleles.rows + np.count_nonzero(keep))
            places[rows] = block.place[keep]
            minor[rows], called[rows] = block.minor[keep], block.called[keep]
            alleles.append(block.alleles.compress(keep, axis=0))
            missing.append(block.missing.compress(keep, axis=0))
    dropped = {cause: int(fates[fate]) for fate, cause in CAUSES.items() if fates[fate]}
    if not inside:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in dropped.items())
        where = " in callable bases" if masks else ""
        raise PopgenError(
            f"{source.name}: no SNPs segregate in the chosen haplotypes{where}, among "
            f"{records:,} records" + (f" ({causes})" if causes else "")
        )
    if not all_sites and fates[FILTERED] > MAX_FILTERED_SHARE * records:
        notes.append(
            f"{fates[FILTERED] / records:.0%} of the records failed FILTER. If they include "
            "true SNPs, sizes will come out low, unless a mask leaves their regions out."
        )
    kept = slice(alleles.rows)
    snps = quality.Snps(
        samples.populations, samples.ploidy, places[kept], minor[kept], called[kept], alleles, missing
    )
    return Reading(snps, callable, all_sites, records, dropped, unphased)


def _is_phased(source: Source, samples: ChosenSamples, unphased: int, notes: list[str]) -> bool:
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


def _check_filters(
    source: Source, snps: quality.Snps, file_ploidy: int, notes: list[str]
) -> tuple[int, float]:
    """The floor on minor alleles that simulations must share. Stops at what they cannot."""
    data, haplotypes = source.data, sum(snps.populations.values())
    findings: list[str | None] = []
    outbred = quality.heterozygosity(snps)
    if outbred is not None and outbred < INBRED_LINES:
        findings.append(
            f"the samples have only {outbred:.1%} of the heterozygotes that random mating gives. For "
            "inbred lines, selfers, or haploids called as diploids, set `inbred: true`"
        )
    elif outbred is not None and outbred < INBRED:
        notes.append(
            f"The samples have {outbred:.0%} of the heterozygotes that random mating gives. The models "
            "have no inbreeding, and no structure within a population."
        )
    count, frequency = quality.frequency_floor(snps)
    frequency = max(frequency, data.min_frequency)
    largest = max(source.files, key=lambda file: (file.path.stat().st_size, file.path.name))
    findings += [
        quality.thinning(snps),
        quality.pruning(snps) if data.snp_share == 1 else None,
        quality.cohort_filter(largest, source.contigs, file_ploidy, source.scratch, snps, frequency),
        quality.blurred_floor(snps, count, frequency, 1 if outbred is None else min(outbred, 1)),
    ]
    for finding in filter(None, findings):
        if data.check_filters:
            raise PopgenError(f"{source.name}: {finding}. To go on regardless, set `check_filters: false`.")
        notes.append(f"Let pass by `check_filters: false`: {finding}.")
    # The smallest count in a fully called SNP, as found and as the spec alone would have it.
    found, asked = np.ceil(np.array([frequency, data.min_frequency]) * haplotypes - quality.ROUNDING)
    if max(found, count) > max(asked, 1):
        floor = f"a frequency of {frequency:.3g}" if found > count else f"a count of {count}"
        notes.append(
            f"No minor allele is below {floor}, so the file looks filtered. Simulations will be too."
        )
    return count, frequency


def _unused_contigs(
    source: Source, masks: dict[str, Mask], segments: np.ndarray, notes: list[str]
) -> dict[str, str]:
    """By cause, the first few contigs of each input that play no part. Likely slips are noted."""
    contigs, data = source.contigs, source.data
    read = contigs.numbers
    used = set((segments[:, 0] >> SHIFT).tolist())
    declared = {contig_key(name): name for file in source.files for name in file.lengths}
    declared |= {contig_key(name): name for name in data.exclude_contigs}
    unused = {
        "no usable SNP": [name for i, name in enumerate(contigs.names) if i not in used],
        "no records, or left out by the spec": [name for key, name in declared.items() if key not in read],
    }
    for setting, mask in masks.items():
        keys = {contig_key(name): name for name in mask.names}
        unused[f"only in `{setting}`"] = [name for key, name in keys.items() if key not in read]
        strange = [name for key, name in keys.items() if key not in read and key not in declared]
        lacking = [contigs.names[i] for key, i in read.items() if key not in keys]
        if strange and lacking:
            notes.append(
                f"`{setting}` names {some(strange)}, which the genotypes do not, and has nothing on "
                f"{some(lacking)}. If these are the same contigs, rename them in {mask.path.name}."
            )
    return {cause: some(names) for cause, names in unused.items() if names}
