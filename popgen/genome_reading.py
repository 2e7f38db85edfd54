"""Choosing the samples, and reading their SNPs."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .errors import PopgenError
from .genome_calls import BLANK, CAUSES, FILTERED, KEPT, MASKED, RARE, REPEAT, GenotypeFile
from .genome_masks import Mask
from .genome_samples import choose, find_groups, read_panel, sample_names, unused_samples
from .genome_segments import apply_masks
from .genome_sites import Contigs, Ploidy, SpooledEntries, find_ploidy, sites
from .genome_snps import Snps
from .genome_spec import GenomeData
from .genome_store import Spool, word_count
from .intervals import contains

#: A larger share of records that failed FILTER is noted: were they true SNPs, sizes would be as much too low.
MAX_FILTERED_SHARE = 0.05


@dataclass(frozen=True)
class Source:
    """The spec's data, with its genotype files opened."""

    data: GenomeData
    files: list[GenotypeFile]
    contigs: Contigs
    scratch: Path
    """A folder for temporary files."""
    clean: bool
    """Whether the spec turns off the allowances for field data."""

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
    left_out: dict[str, str] = field(default_factory=dict)
    """The cause for each sample that does not belong."""
    table: dict[str, list] = field(default_factory=dict)
    """See `Description.sample_table`."""

    @property
    def ploidy(self) -> int:
        return min(self.taken.values())


@dataclass(frozen=True)
class Reading:
    """What the pass over the genotypes found."""

    snps: Snps
    callable: np.ndarray
    all_sites: bool
    records: int
    dropped: dict[str, int]
    unphased: int
    """The kept SNPs at which some heterozygote has no phase."""


def read_genotypes(
    source: Source, masks: dict[str, Mask], cleanup: ExitStack, notes: list[str]
) -> tuple[ChosenSamples, Reading]:
    samples = _choose_samples(source, notes)
    return samples, _read_snps(source, samples, masks, cleanup, notes)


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
    snps = Snps(
        samples.populations, samples.ploidy, places[kept], minor[kept], called[kept], alleles, missing
    )
    return Reading(snps, callable, all_sites, records, dropped, unphased)
