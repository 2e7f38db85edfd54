"""Choosing the samples, and reading their SNPs."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from .errors import PopgenError, some
from .genome_calls import BLANK, CAUSES, FILTERED, KEPT, MASKED, OTHER_CONTIG, RARE, REPEAT, GenotypeFile
from .genome_copies import Autosomes, find_paralogs, holds_autosomes, single_copy_contigs
from .genome_kinship import screen_samples
from .genome_masks import Mask
from .genome_samples import (
    Group,
    choose,
    find_groups,
    read_panel,
    sample_names,
    shuffled,
    unused_samples,
    without,
)
from .genome_segments import apply_masks
from .genome_sites import Contigs, Ploidy, SpooledEntries, find_ploidy, sites
from .genome_snps import Snps
from .genome_spec import GenomeData
from .genome_store import Spool, whole_individuals, word_count
from .intervals import POSITION_BITS, SHIFT, complement, contains, contig_key, intersection, natural, union

#: A larger share of records that failed FILTER is noted: were they true SNPs, sizes would be as much too low.
MAX_FILTERED_SHARE = 0.05
#: An excess of heterozygotes around a larger share of the SNPs is the samples' nature, not paralogy.
MAX_PARALOG_SHARE = 0.75
#: A note names so many samples that were left out; the summary holds all.
NAMED = 20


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
    def screens_sites(self) -> bool:
        return not (self.clean or self.data.keep_sites)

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
    lacks_phase: np.ndarray
    """For each kept SNP, whether some heterozygote has no phase."""

    @property
    def unphased(self) -> int:
        return int(self.lacks_phase.sum())


def read_genotypes(
    source: Source, masks: dict[str, Mask], cleanup: ExitStack, notes: list[str]
) -> tuple[ChosenSamples, Reading]:
    """Choose the samples and read them. If some do not belong, choose and read again."""
    data, names = source.data, sample_names(source.files)
    panel = read_panel(data, source.files)
    groups = find_groups(data, source.files, panel)
    groups = groups if source.clean else shuffled(groups)
    keep = _kept_samples(source, names)
    # These samples are chosen whatever the ploidy turns out to be.
    certain = [s for g in groups.values() for s in g.samples[: g.wanted and -(-g.wanted // 2)]]
    ploidy = find_ploidy(_autosomal(source), certain, source.contigs)
    each = 1 if data.inbred else ploidy.copies
    if each == 2 and not (source.clean or data.phased) and all(file.has_names for file in source.files):
        groups = {
            name: replace(group, wanted=whole_individuals(name, group.wanted, notes))
            for name, group in groups.items()
        }

    def chosen(groups: dict[str, Group], notes: list[str]) -> ChosenSamples:
        return ChosenSamples(*choose(groups, each, data, notes), ploidy, {}, panel.columns if panel else None)

    def read_again(samples: ChosenSamples, cleanup: ExitStack, notes: list[str]) -> Reading:
        # A reading renumbers its contigs, and every reading ends with the same numbers.
        return _read(replace(source, contigs=Contigs(data, source.files)), samples, masks, cleanup, notes)

    said: list[str] = []
    samples = examined = chosen(groups, said)
    spare = len(samples.taken) < sum(len(group.samples) for group in groups.values())
    if spare and len(groups) > 1 and not all(file.has_names for file in source.files):
        raise PopgenError(
            f"{source.name}: it names no samples, so the counts in `haplotypes` must share out all of "
            f"its {each * len(names)} haplotypes, in the order of its columns"
        )
    reading = _read(source, samples, masks, cleanup, said)
    left_out, table = screen_samples(reading.snps.calls(samples.taken), keep)
    while left_out:
        named = "; ".join(f"{name}, {cause}" for name, cause in islice(left_out.items(), NAMED))
        more = f"; and {len(left_out) - NAMED:,} more" if len(left_out) > NAMED else ""
        said = [f"Samples left out: {named}{more}. `keep_samples` keeps those that it lists."]
        samples = chosen(without(groups, left_out, each, said), said)
        if samples.taken.keys() <= examined.taken.keys():
            del reading
            reading = read_again(samples, cleanup, said)
            break
        # Spare samples are examined too. Twice those needed make another round unlikely.
        examined = _with_spares(examined, groups, 2 * len(left_out), each)
        with ExitStack() as spools:
            left_out, table = screen_samples(
                read_again(examined, spools, []).snps.calls(examined.taken), keep
            )
        if not left_out:
            samples = chosen(groups, said := [])
            reading = read_again(samples, cleanup, said)
    unused = unused_samples(names, panel, groups, {*samples.taken, *left_out}, notes)
    notes += said
    return replace(samples, unused=unused, left_out=left_out, table=table), reading


def _kept_samples(source: Source, names: list[str]) -> set[str]:
    """Those that are not to be left out, whatever they look like."""
    given = set(source.data.keep_samples)
    unknown = sorted(given.difference(names))
    if source.clean or "all" in map(str.lower, unknown):
        return set(names)
    if unknown:
        raise PopgenError(
            f"data.keep_samples: no sample {some(unknown)} in the genotypes, whose samples are {some(names)}"
        )
    return given


def _with_spares(samples: ChosenSamples, groups: dict[str, Group], more: int, each: int) -> ChosenSamples:
    """These samples and up to so many `more` of each population."""
    members = {
        label: sorted(group.samples[: -(-samples.populations[label] // each) + more], key=natural)
        for label, group in groups.items()
    }
    populations = {label: each * len(names) for label, names in members.items()}
    return replace(samples, populations=populations, taken=dict.fromkeys(chain(*members.values()), each))


def _autosomal(source: Source) -> list[GenotypeFile]:
    """The files, less the contigs that their names rule out, unless those are asked for or all there is."""
    if source.screens_sites and not source.data.contigs and holds_autosomes(source.files, source.contigs):
        return [Autosomes(file, source.contigs) for file in source.files]
    return source.files


def _read(
    source: Source, samples: ChosenSamples, masks: dict[str, Mask], cleanup: ExitStack, notes: list[str]
) -> Reading:
    """The SNPs that pass, less sex-linked and organellar contigs and collapsed paralogs, with their bases."""
    files, contigs = _autosomal(source), source.contigs
    reading = _read_snps(replace(source, files=files), samples, masks, cleanup, notes)
    if not source.screens_sites:
        return reading
    snps, whole, dropped = reading.snps, contigs.whole(), Counter(reading.dropped)
    named = sum((file.skipped for file in files if isinstance(file, Autosomes)), Counter[str]())
    dropped.subtract({CAUSES[OTHER_CONTIG]: named.total()})
    single = [] if source.data.contigs else single_copy_contigs(snps.calls(samples.taken))
    others = whole[sorted([*single, *(contigs.numbers[contig_key(name)] for name in named)])]
    paralogs = intersection(find_paralogs(snps, reading.callable), complement(others))
    on_others, in_paralogs = contains(others, snps.place), contains(paralogs, snps.place)
    if in_paralogs.sum() > MAX_PARALOG_SHARE * (~on_others).sum():
        notes.append(
            "Warning: Heterozygotes are in excess through most of the genome, as in clones, hybrids or "
            "polyploids. No model here describes those, and no site was left out for it."
        )
        paralogs, in_paralogs[:] = paralogs[:0], False
    if named:
        notes.append(
            f"Left out as sex-linked or organellar by name: {some(sorted(named, key=natural))}. "
            "`contigs` or `keep_sites: true` keeps them."
        )
    if single:
        notes.append(
            f"Left out as sex-linked or organellar, since many samples have one copy: "
            f"{some(contigs.names[i] for i in single)}. `contigs` or `keep_sites: true` keeps them."
        )
    if len(paralogs):
        places = (f"{contigs.names[i >> SHIFT]}:{(i & POSITION_BITS) + 1}" for i in paralogs[:, 0].tolist())
        notes.append(
            f"Left out as collapsed paralogs, for their excess of heterozygotes: {in_paralogs.sum():,} SNPs "
            f"and the bases around them, from {some(places, 3)}. `keep_sites: true` keeps them."
        )
    dropped["sex-linked or organellar"] = named.total() + int(on_others.sum())
    dropped["in collapsed paralogs"] = int(in_paralogs.sum())
    if (gone := on_others | in_paralogs).any():
        spools = (cleanup.enter_context(Spool(source.scratch, snps.alleles.width)) for _ in range(2))
        snps = snps.only(~gone, *spools)
    callable = intersection(reading.callable, complement(union(np.r_[others, paralogs])))
    return Reading(
        snps, callable, reading.all_sites, reading.records, dict(+dropped), reading.lacks_phase[~gone]
    )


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
        inside, lacks_phase = 0, np.empty(len(places), bool)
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
            inside += int((keep & ~outside).sum())
            # Kept sites never outnumber the entries that are done with, so they can take their room.
            rows = slice(alleles.rows, alleles.rows + np.count_nonzero(keep))
            places[rows], lacks_phase[rows] = block.place[keep], block.unphased[keep]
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
            f"Warning: {fates[FILTERED] / records:.0%} of the records failed FILTER. If they include "
            "true SNPs, sizes will come out low, unless a mask leaves their regions out."
        )
    kept = slice(alleles.rows)
    snps = Snps(
        samples.populations, samples.ploidy, places[kept], minor[kept], called[kept], alleles, missing
    )
    return Reading(snps, callable, all_sites, records, dropped, lacks_phase[kept])
