"""Segments: the stretches of each contig that a genotype file covers, judged from where its SNPs lie.

Genotype files, a panel and masks become one prepared genome.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from . import genome_quality as filters
from . import intervals as masks
from .compiled import unpack
from .errors import PopgenError, some
from .genome_masks import read_mask
from .genome_quality import cohort_filter
from .genome_samples import choose, find_groups, read_panel, sample_names, unused_samples
from .genome_sites import Contigs, Entries, find_ploidy, sites
from .genome_spec import GenomeData
from .genome_store import FORMAT, Genome, Spool, store_genome, word_count
from .genome_vcf import GenotypeFile, open_genotypes
from .genome_vcf_parser import BLANK, CAUSES, FILTERED, KEPT, MASKED, RARE, REPEAT
from .intervals import POSITION_BITS, SHIFT, contig_key
from .storage import prepared


def prepare_genome(data: GenomeData, cache: Path) -> Genome:
    """The genome that `data` describes. It is kept in `cache`, and reused while inputs and settings stand."""
    settings = [FORMAT, data.model_dump(exclude={"genetic_map"})]

    def build(path: Path) -> None:
        with ExitStack() as cleanup:
            _Preparation(data, path.parent, cleanup).write(path)

    return Genome(prepared(cache, "genome", settings, build))


class _Preparation:
    """The steps from files to a genome, and what they learn on the way."""

    def __init__(self, data: GenomeData, folder: Path, cleanup: ExitStack) -> None:
        self.data, self.folder, self.cleanup = data, folder, cleanup
        self.name = str(data.vcf[0]) + (f" and {len(data.vcf) - 1} more" if len(data.vcf) > 1 else "")
        self.notes: list[str] = []
        self.files: list[GenotypeFile] = [open_genotypes(path) for path in data.vcf]
        self.contigs = Contigs(data, self.files)
        panel = read_panel(data, self.files)
        groups = find_groups(data, self.files, panel)
        # These samples are chosen whatever the ploidy turns out to be.
        certain = [s for g in groups.values() for s in g.samples[: g.wanted and -(-g.wanted // 2)]]
        self.file_ploidy = find_ploidy(self.files, certain, self.contigs)
        self.each = 1 if data.inbred else self.file_ploidy.copies
        self.populations, self.taken = choose(groups, self.each, data, self.notes)
        self.unused_samples = unused_samples(sample_names(self.files), panel, groups, self.taken, self.notes)
        self.haplotypes = sum(self.populations.values())
        self.ploidy = min(self.taken.values())
        if not all(file.has_names for file in self.files) and len(groups) > 1:
            spare = [name for name, group in groups.items() if group.samples[-1] not in self.taken]
            if spare:
                raise PopgenError(
                    f"{self.name}: it names no samples, so the counts in `haplotypes` must share out all of "
                    f"its {self.each * len(self.files[0].samples)} haplotypes, in the order of its columns"
                )
        # A mistake in a mask should not wait for the pass over the genotypes.
        self.masks = {
            key: read_mask(path, folder, excludes=key == "exclude")
            for key in ("callable", "exclude")
            if (path := getattr(data, key))
        }
        self.columns = {key: read.columns for key, read in {"panel": panel, **self.masks}.items() if read}

    def write(self, path: Path) -> None:
        snps = self._read_snps()
        phased = self._phase()
        missing_share = self._check_calls(snps)
        min_count, min_frequency = self._check_filters(snps)
        segments, spacing = self._segments(snps.place)
        store_genome(
            path,
            alleles=snps.alleles,
            missing=None if snps.missing.all_zero else snps.missing,
            snps=snps.place,
            segments=segments,
            callable=masks.intersection(segments, self.callable),
            contigs=self.contigs.names,
            description={
                "populations": self.populations,
                "samples": list(self.taken),
                "ploidy": self.ploidy,
                "phased": phased,
                "masking": self.data.masking,
                "min_count": min_count,
                "min_frequency": min_frequency,
                "summary": {
                    "records": self.records,
                    "dropped": self._dropped(),
                    "samples": len(self.taken),
                    "missing_share": missing_share,
                    "mean_spacing": spacing,
                    "all_sites": self.all_sites,
                    "columns": self.columns,
                    "unused_samples": self.unused_samples,
                    "unused_contigs": self._unused_contigs(segments),
                },
                "notes": self.notes,
            },
        )

    def _dropped(self) -> dict[str, int]:
        return {cause: int(self.fates[fate]) for fate, cause in CAUSES.items() if self.fates[fate]}

    def _read_snps(self) -> filters.Snps:
        data = self.data
        alleles, missing = (
            self.cleanup.enter_context(Spool(self.folder, word_count(self.haplotypes))) for _ in range(2)
        )
        with ExitStack() as cleanup:
            entries = Entries(self.taken, self.folder, cleanup)
            entries.read(self.files, self.contigs, self.file_ploidy, data.inbred)
            self.contigs.check_names(self.notes)
            renumbered = self.contigs.sort()
            places = entries.places(renumbered)
            self._find_callable(places, entries.coverage(renumbered))
            self.fates = entries.fates
            self.records = int(self.fates.sum() - self.fates[BLANK])
            self.unphased = inside = 0
            minor, called = np.empty((2, len(places)), np.int16)
            for block in sites(entries, places):
                fate = block.fate
                outside = ~masks.contains(self.callable, block.place)
                if data.masking == "mirror":
                    fate[(fate == KEPT) & outside] = MASKED
                fate[(fate == KEPT) & (block.minor / block.called.clip(1) < data.min_frequency)] = RARE
                keep = fate == KEPT
                self.fates += np.bincount(fate, block.records, len(self.fates)).astype(np.int64)
                self.fates[REPEAT] += (block.records[keep] - 1).clip(0).sum()
                self.unphased += int((block.unphased & keep).sum())
                inside += int((keep & ~outside).sum())
                # Kept sites never outnumber the entries that are done with, so they can take their room.
                rows = slice(alleles.rows, alleles.rows + np.count_nonzero(keep))
                places[rows], minor[rows], called[rows] = (
                    block.place[keep],
                    block.minor[keep],
                    block.called[keep],
                )
                alleles.append(block.alleles.compress(keep, axis=0))
                missing.append(block.missing.compress(keep, axis=0))
        if not inside:
            causes = ", ".join(f"{count:,} {cause}" for cause, count in self._dropped().items())
            where = " in callable bases" if self.masks else ""
            raise PopgenError(
                f"{self.name}: no SNPs segregate in the chosen haplotypes{where}, among "
                f"{self.records:,} records" + (f" ({causes})" if causes else "")
            )
        if not self.all_sites and self.fates[FILTERED] > 0.05 * self.records:
            self.notes.append(
                f"{self.fates[FILTERED] / self.records:.0%} of the records failed FILTER. If they include "
                "true SNPs, sizes will come out low, unless a mask leaves their regions out."
            )
        kept = slice(alleles.rows)
        return filters.Snps(
            self.populations, self.ploidy, places[kept], minor[kept], called[kept], alleles, missing
        )

    def _find_callable(self, places: np.ndarray, coverage: np.ndarray | None) -> None:
        """Set the callable intervals, from the masks and from what an all-sites file covers."""
        self.whole = (np.arange(len(self.contigs.names))[:, None] << SHIFT) + np.array([0, POSITION_BITS])
        self.all_sites = coverage is not None
        self.callable = self.whole if coverage is None else coverage
        if self.all_sites:
            self.notes.append(
                "The file reports invariant sites, so bases with no passing call are uncallable."
            )
        if not self.masks or not len(places):
            return
        spans = np.column_stack([self.whole[:, 1], self.whole[:, 0]])
        np.minimum.at(spans[:, 0], places >> SHIFT, places)
        np.maximum.at(spans[:, 1], places >> SHIFT, places + 1)
        spans = spans[spans[:, 1] > spans[:, 0]]
        for key, file in self.masks.items():
            mask = file.on(self.contigs.numbers)
            overlap = masks.intersection(spans, mask)
            if not len(overlap):
                start, end = spans[0] & POSITION_BITS
                raise PopgenError(
                    f"{file.path}: the `{key}` mask overlaps nothing. It is on {some(file.names, 4)}, and "
                    f"the variants are on {some(self.contigs.names, 4)} (the first from {start + 1:,} to "
                    f"{end:,}). Check the contig names and the assembly, or remove the key."
                )
            self.callable = masks.intersection(
                self.callable, mask if key == "callable" else masks.complement(mask)
            )
            bare = np.setdiff1d(spans[:, 0] >> SHIFT, overlap[:, 0] >> SHIFT)
            if key == "callable" and len(bare):
                names = some(self.contigs.names[i] for i in bare)
                self.notes.append(f"The callable mask leaves out all of {names}.")

    def _unused_contigs(self, segments: np.ndarray) -> dict[str, str]:
        """By cause, the first few contigs of each input that play no part. Likely slips are noted."""
        read, data = self.contigs.numbers, self.data
        used = set((segments[:, 0] >> SHIFT).tolist())
        declared = {contig_key(name): name for file in self.files for name in file.lengths}
        declared |= {contig_key(name): name for name in data.exclude_contigs}
        unused = {
            "no usable SNP": [name for i, name in enumerate(self.contigs.names) if i not in used],
            "no records, or left out by the spec": [
                name for key, name in declared.items() if key not in read
            ],
        }
        for setting, mask in self.masks.items():
            keys = {contig_key(name): name for name in mask.names}
            unused[f"only in `{setting}`"] = [name for key, name in keys.items() if key not in read]
            strange = [name for key, name in keys.items() if key not in read and key not in declared]
            lacking = [self.contigs.names[i] for key, i in read.items() if key not in keys]
            if strange and lacking:
                self.notes.append(
                    f"`{setting}` names {some(strange)}, which the genotypes do not, and has nothing on "
                    f"{some(lacking)}. If these are the same contigs, rename them in {mask.path.name}."
                )
        return {cause: some(names) for cause, names in unused.items() if names}

    def _phase(self) -> bool:
        if self.each == 1:
            return True
        stored = all(file.has_phase for file in self.files)
        if self.data.phased and self.unphased:
            raise PopgenError(
                f"{self.name}: the spec says `phased: true`, but {self.unphased:,} SNPs have unphased "
                "heterozygotes, or phase that holds only within a `PS` set. Remove that key, and the fit "
                "will use genotypes."
            )
        phased = stored and not self.unphased if self.data.phased is None else self.data.phased
        if not phased and self.ploidy == 1:
            odd = some(f"{name}: {count}" for name, count in self.populations.items() if count % 2)
            raise PopgenError(f"data.haplotypes: {odd}: unphased diploid samples need an even count")
        if self.data.phased is None and self.unphased:
            self.notes.append(
                f"{self.unphased:,} SNPs have unphased heterozygotes, or phase that holds only within a `PS` "
                "set, so phase is not used."
            )
        elif self.data.phased is None and not stored:
            self.notes.append(
                "HDF5 files do not record phase, so it is not used. If they have it, set `phased: true`."
            )
        return phased

    def _check_calls(self, snps: filters.Snps) -> float:
        """The share of calls that is missing. Samples and sites that have few are noted."""
        if snps.missing.all_zero:
            return 0.0
        never = np.bitwise_and.reduce([np.bitwise_and.reduce(block) for block in snps.missing.blocks()])
        uncalled = unpack(never[None], self.haplotypes)[0]
        owners = np.repeat(list(self.taken), list(self.taken.values()))
        bounds = np.cumsum([0, *self.populations.values()])
        for name, start, stop in zip(self.populations, bounds, bounds[1:], strict=False):
            if stop - start - int(uncalled[start:stop].sum()) < 2:
                blank = some(dict.fromkeys(owners[start:stop][uncalled[start:stop] == 1]))
                raise PopgenError(
                    f"{self.name}: too few haplotypes in {name}: no genotypes are called for {blank}"
                )
        shares = unpack(snps.missing.take(snps.spread()), self.haplotypes).mean(axis=0)
        if poor := dict(zip(owners[shares > 0.5], shares[shares > 0.5], strict=True)):
            listed = some(f"{name} ({share:.0%})" for name, share in poor.items())
            self.notes.append(f"Most calls are missing for {listed}. The panel can leave them out.")
        if (sparse := np.count_nonzero(snps.called < self.haplotypes / 2)) > 0:
            self.notes.append(f"At {sparse:,} of {len(snps.called):,} SNPs most calls are missing.")
        share = 1 - float(snps.called.mean()) / self.haplotypes
        if self.data.inbred and share > 0.05:
            self.notes.append(
                f"{share:.0%} of the calls are missing or heterozygous. `inbred` suits inbred lines only."
            )
        return share

    def _check_filters(self, snps: filters.Snps) -> tuple[int, float]:
        """The floor on minor alleles that simulations must share. Stops at what they cannot."""
        findings: list[str | None] = []
        outbred = filters.heterozygosity(snps)
        if outbred is not None and outbred < 0.15:
            findings.append(
                f"the samples have only {outbred:.1%} of the heterozygotes that random mating gives. For "
                "inbred lines, selfers, or haploids called as diploids, set `inbred: true`"
            )
        elif outbred is not None and outbred < 0.75:
            self.notes.append(
                f"The samples have {outbred:.0%} of the heterozygotes that random mating gives. The models "
                "have no inbreeding, and no structure within a population."
            )
        count, frequency = filters.frequency_floor(snps)
        frequency = max(frequency, self.data.min_frequency)
        largest = max(self.files, key=lambda file: (file.path.stat().st_size, file.path.name))
        findings += [
            filters.thinning(snps),
            filters.pruning(snps) if self.data.snp_share == 1 else None,
            cohort_filter(largest, self.contigs, self.file_ploidy.copies, self.folder, snps, frequency),
            filters.blurred_floor(snps, count, frequency, 1 if outbred is None else min(outbred, 1)),
        ]
        for finding in filter(None, findings):
            if self.data.check_filters:
                raise PopgenError(f"{self.name}: {finding}. To go on regardless, set `check_filters: false`.")
            self.notes.append(f"Let pass by `check_filters: false`: {finding}.")
        # The smallest count in a fully called SNP, as found and as the spec alone would have it.
        found, asked = np.ceil(np.array([frequency, self.data.min_frequency]) * self.haplotypes - 1e-9)
        if max(found, count) > max(asked, 1):
            floor = f"a frequency of {frequency:.3g}" if found > count else f"a count of {count}"
            self.notes.append(
                f"No minor allele is below {floor}, so the file looks filtered. Simulations will be too."
            )
        return count, frequency

    def _segments(self, snps: np.ndarray) -> tuple[np.ndarray, float]:
        lengths = self.contigs.lengths()
        last = snps[np.searchsorted(snps, self.whole[:, 1]) - 1]
        beyond = (lengths > 0) & (last >= self.whole[:, 0] + lengths) & (last < self.whole[:, 1])
        if beyond.any():
            names = some(self.contigs.names[i] for i in np.flatnonzero(beyond))
            self.notes.append(f"SNPs lie beyond the header's length of {names}, so that length is ignored.")
            lengths[beyond] = 0
        counted = self.callable if self.data.masking == "mirror" else self.whole
        segments, spacing = find_segments(snps, counted, lengths, self.data.max_gap)
        if gaps := np.count_nonzero(np.diff(segments[:, 0] >> SHIFT) == 0):
            self.notes.append(
                f"Long stretches without a SNP ({gaps:,}) are taken for gaps in the data; see `max_gap`."
            )
        return segments, spacing


#: In mean spacings between SNPs: the longest stretch without one, and the reach to a contig's end.
GAP_SPACINGS = 100
END_SPACINGS = 10


class _Ruler:
    """Measures places in callable bases from the start of the genome."""

    def __init__(self, callable: np.ndarray) -> None:
        self.starts, self.ends = callable.T.copy()
        self.totals = np.cumsum(self.ends - self.starts)

    def before(self, places: np.ndarray) -> np.ndarray:
        """The callable bases before each place."""
        found = np.empty_like(places)
        for start in range(0, len(places), 1 << 20):
            part = places[start : start + (1 << 20)]
            i = np.searchsorted(self.ends, part).clip(max=len(self.ends) - 1)
            ends = self.ends[i]
            found[start : start + len(part)] = self.totals[i] - ends + part.clip(self.starts[i], ends)
        return found

    def place(self, before: np.ndarray) -> np.ndarray:
        """The place of the callable base that has this many before it."""
        i = np.searchsorted(self.totals, before, side="right")
        return self.ends[i] - (self.totals[i] - before)


def mean_spacing(distances: np.ndarray) -> float:
    """The mean distance between neighbouring SNPs, leaving out those long enough to be gaps in the data."""
    # The lower quartile is a safe start even when half of the distances are gaps, as between RAD loci.
    spacing = float(np.quantile(distances, 0.25, method="lower")) / np.log(4 / 3)
    for _ in range(20):
        last, spacing = spacing, float(distances.mean(where=distances <= GAP_SPACINGS * spacing))
        if spacing == last:
            break
    return spacing


def find_segments(
    snps: np.ndarray, callable: np.ndarray, lengths: np.ndarray, max_gap: int | None
) -> tuple[np.ndarray, float]:
    """The segments around these SNPs, as intervals of places, and the mean spacing in callable bases.

    `snps` are increasing places within `callable`. `lengths` holds each contig's length, or 0 if unknown.
    A segment that stopped at its outermost SNPs would overstate their density, so it runs on to the
    contig's end if that is near, and otherwise by the one spacing that is expected to lie beyond.
    """
    ruler = _Ruler(callable)
    along = ruler.before(snps)
    distances = np.diff(along)
    apart = (snps[1:] ^ snps[:-1]) > POSITION_BITS
    if apart.all():
        spacing = max(1.0, float(np.median(lengths[snps >> SHIFT])))
    else:
        spacing = mean_spacing(distances[~apart])
    apart |= distances - 1 > (max_gap or GAP_SPACINGS * spacing)
    first = np.flatnonzero(np.r_[True, apart])
    last = np.r_[first[1:] - 1, len(snps) - 1]

    contig = snps[first] >> SHIFT
    opens = np.r_[True, contig[1:] != contig[:-1]]
    closes = np.r_[opens[1:], True]
    contig_start = contig << SHIFT
    contig_end = contig_start + np.where(lengths[contig] > 0, lengths[contig], POSITION_BITS)
    # The callable bases on each side that are this segment's to take; neighbours share a gap evenly.
    halves = (along[first[1:]] - along[last[:-1]] - 1) // 2
    left = np.where(opens, along[first] - ruler.before(contig_start), np.r_[0, halves])
    right = np.where(closes, ruler.before(contig_end) - along[last] - 1, np.r_[halves, 0])
    reach, step = min(END_SPACINGS * spacing, max_gap or np.inf), round(spacing)
    to_start, to_end = opens & (left <= reach), closes & (right <= reach)
    starts = np.where(to_start, contig_start, ruler.place(along[first] - np.minimum(left, step)))
    ends = ruler.place(along[last] + np.where(to_end, right, np.minimum(right, step))) + 1
    return np.column_stack([starts, np.where(to_end & (lengths[contig] > 0), contig_end, ends)]), spacing
