"""What was done to a genotype file before it came here: missing calls, frequency filters, thinning, pruning.

Each test rests on something that holds under any demographic history, and asks for enough data that chance
and linkage do not explain what it sees. It returns its finding in words, or None.
"""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from . import genome_filters as filters
from .compiled import unpack
from .errors import PopgenError, some
from .genome_calls import GenotypeFile, Records, SampleStates
from .genome_reading import ChosenSamples, Reading, Source
from .genome_segments import Extent
from .genome_sites import Contigs, batches, select
from .genome_snps import PAIRS, STRONG_R2, Snps
from .genome_spec import MAX_HAPLOTYPES
from .genome_store import ROUNDING, Spool, word_count
from .intervals import POSITION_BITS
from .vcf import IS_BASE, NO_BASE

#: With fewer SNPs than this, nothing is concluded from what they lack.
MIN_SNPS = 200
#: Fewer SNPs than these say nothing of heterozygosity.
MIN_SNPS_FOR_HETEROZYGOSITY = 50
#: A floor is no accident if SNPs just above it lie on this many branches: some would have been below it.
MIN_BRANCHES = 8
#: The highest `min_frequency` that is advised; the spec allows less than a half.
MAX_ADVISED_FREQUENCY = 0.45
#: Inbred lines keep a few heterozygous calls. A larger share of lost calls says that they are not inbred.
MAX_MISSING_IF_INBRED = 0.05
#: Up to this share of SNPs may lack most calls without a warning, as so few move no estimate.
MAX_SPARSE_SHARE = 0.01

#: Shares of the heterozygotes that random mating gives. Below the first the samples are in effect inbred
#: lines; below the second they are more inbred than the offspring of full siblings (F = 0.25).
INBRED_LINES, INBRED = 0.15, 0.75

#: For `blurred_floor`. The parts of the genome whose scatter gives the error: enough for that, yet long.
SPECTRUM_PARTS = 20
#: The rarest class counts as empty below this share of the spectrum's highest level.
EMPTY_CLASS = 0.1
#: It must lie below the first share of that level, and below the second by `SHORTFALL_Z` standard errors.
#: The margins allow for singletons that callers lose.
MAX_RAREST_SHARE, MAX_RAREST_BOUND, SHORTFALL_Z = 0.8, 0.85, 5
#: The shortfall in standard errors again, with branches for independent draws, as after a crash in size.
BRANCHES_Z = 3.5

#: For `thinning`. Shares of the median distance at which neighbours are counted, since the cut is unknown.
THINNING_SCALES = (0.6, 0.3, 0.1, 0.03)
#: Finding under half of so many expected neighbours is over three Poisson standard errors short.
MIN_EXPECTED_NEIGHBOURS = 40
#: For `pruning`. Common SNPs have a minor allele in one of so many haplotypes; others seldom have high r².
COMMON_ONE_IN = 20
#: Pruning leaves next to none of the closest pairs in strong linkage; any history leaves over this share.
MIN_LINKED_SHARE = 0.005

#: For `cohort_filter`. A file is judged from its start: this many SNPs, or this many blocks of records.
COHORT_SNPS, COHORT_BLOCKS = 3000, 32
#: A larger cohort is not examined, which bounds the memory.
MAX_COHORT_HAPLOTYPES = 4 * MAX_HAPLOTYPES
#: A floor in INFO/AF counts if it is above this many copies in the file's samples, so clearly no singleton's,
#: and above their own lowest frequency by this factor, which allows for AF's rounding.
MIN_STATED_COPIES, MIN_STATED_RATIO = 1.5, 1.1
#: In multiples of the lowest AF: the bins of values that are equal to it, and of those short of its double.
#: A cut fills the second to more than `MIN_BETWEEN_SHARE` of the first; singletons and doubletons do not.
STATED_BINS, MIN_BETWEEN_SHARE = (0, 1.45, 1.9), 0.3
#: A cut at fewer expected copies than this among the chosen haplotypes removes too few SNPs to matter.
MIN_CUT_COPIES = 0.05


def missing_share(snps: Snps, taken: Mapping[str, int], inbred: bool, source: str, notes: list[str]) -> float:
    """The share of calls that is missing. Samples and sites that have few are noted."""
    if snps.missing.all_zero:
        return 0.0
    haplotypes = sum(snps.populations.values())
    never = np.bitwise_and.reduce([np.bitwise_and.reduce(block) for block in snps.missing.blocks()])
    uncalled = unpack(never[None], haplotypes)[0]
    owners = np.repeat(list(taken), list(taken.values()))
    bounds = np.cumsum([0, *snps.populations.values()])
    for name, start, stop in zip(snps.populations, bounds, bounds[1:], strict=False):
        if stop - start - int(uncalled[start:stop].sum()) < 2:
            blank = some(dict.fromkeys(owners[start:stop][uncalled[start:stop] == 1]))
            raise PopgenError(f"{source}: too few haplotypes in {name}: no genotypes are called for {blank}")
    shares = unpack(snps.missing.take(snps.spread()), haplotypes).mean(axis=0)
    if poor := dict(zip(owners[shares > 0.5], shares[shares > 0.5], strict=True)):
        listed = some(f"{name} ({share:.0%})" for name, share in poor.items())
        notes.append(f"Warning: Most calls are missing for {listed}. The panel can leave them out.")
    if (sparse := np.count_nonzero(snps.called < haplotypes / 2)) > 0:
        lead = "Warning: " if sparse > MAX_SPARSE_SHARE * len(snps.called) else ""
        notes.append(f"{lead}At {sparse:,} of {len(snps.called):,} SNPs most calls are missing.")
    share = 1 - float(snps.called.mean()) / haplotypes
    if inbred and share > MAX_MISSING_IF_INBRED:
        notes.append(
            f"Warning: {share:.0%} of the calls are missing or heterozygous. `inbred` suits inbred lines "
            "only."
        )
    return share


def heterozygosity(snps: Snps) -> float | None:
    """1 - F_IS: heterozygotes over their Hardy-Weinberg expectation in each population; None if too few."""
    if snps.ploidy == 1:
        return None
    dosage, made = snps.genotypes(snps.spread())
    expected, start = 0.0, 0
    for haplotypes in snps.populations.values():
        part = slice(start, start := start + haplotypes // 2)
        ones, total = dosage[:, part].sum(axis=1, dtype=int), 2 * made[:, part].sum(axis=1)
        expected += (ones * (total - ones) / np.maximum(total - 1, 1)).sum()
    enough = expected >= MIN_SNPS and len(dosage) >= MIN_SNPS_FOR_HETEROZYGOSITY
    return float((dosage == 1).sum() / expected) if enough else None


def frequency_floor(snps: Snps) -> tuple[int, float]:
    """The minor allele count and frequency below which the file has no SNPs, where that is no accident."""
    count, frequency = int(snps.minor.min()), 0.0
    # The classes just above the floor show whether any SNPs would have been below it.
    if count > 1 and (len(snps.minor) < MIN_SNPS or snps.branches(snps.minor <= 2 * count) < MIN_BRANCHES):
        count = 1
    lowest = float((snps.minor / snps.called).min()) * (1 - ROUNDING)
    # Where calls are missing, a cut by frequency forbids more than the cut by count.
    exposed = snps.called > count / lowest
    near = exposed & (snps.minor <= 2 * lowest * snps.called)
    if exposed.sum() >= MIN_SNPS and snps.branches(near) >= MIN_BRANCHES:
        frequency = lowest
    return count, frequency


def safe_frequency(count: float, snps: Snps) -> float:
    """A round frequency that an allele expected in `count` copies will seldom reach."""
    copies = count + 2 * np.sqrt(count) + 1  # Two Poisson standard deviations above.
    return min(MAX_ADVISED_FREQUENCY, _round_frequency(copies, snps))


def _round_frequency(copies: float, snps: Snps) -> float:
    return float(np.ceil(100 * copies / np.median(snps.called))) / 100


def blurred_floor(snps: Snps, count: int, frequency: float, outbred: float) -> str | None:
    """A spectrum that rises from its rarest class, as when a filter was applied to a larger sample.

    In one population the expected spectrum never rises, whatever the history of its size. Structure adds
    peaks, but leaves the fall from the first class to the next. Inbreeding turns a share of the singletons
    into doubletons; `outbred` is the share that remains.
    """
    haplotypes = sum(snps.populations.values())
    floors = np.maximum(count, np.ceil(frequency * np.arange(haplotypes + 1))).astype(np.int16)
    above = (snps.minor - floors[snps.called]).clip(0)
    classes = haplotypes // 2 - floors[-1]
    if len(above) < MIN_SNPS or classes < 4:
        return None
    # Linked SNPs share a genealogy, so the error comes from the scatter among parts of the genome.
    pieces = np.array_split(above, SPECTRUM_PARTS)
    parts = np.array([np.bincount(piece, minlength=classes)[:classes] for piece in pieces])
    spectrum = parts.sum(axis=0)
    # The level of some neighbouring classes is their lower quartile, which one peak does not raise.
    windows = [slice(k, max(k + 3, 3 * k // 2)) for k in range(1, classes - 2)]
    levels = [np.quantile(spectrum[window], 0.25, method="lower") for window in windows]
    window, level = windows[int(np.argmax(levels))], max(levels)
    rises = spectrum[0] < max(spectrum[1:3].mean(), EMPTY_CLASS * level)
    shortfall = MAX_RAREST_BOUND * outbred * parts[:, window].mean(axis=1) - parts[:, 0]
    certain = shortfall.mean() > SHORTFALL_Z * shortfall.std(ddof=1) / np.sqrt(len(parts))
    if not (rises and certain and spectrum[0] < MAX_RAREST_SHARE * outbred * level):
        return None
    branches = snps.branches((above >= window.start) & (above < window.stop))
    if (1 - spectrum[0] / (outbred * level)) * np.sqrt(branches) < BRANCHES_Z:
        return None
    peak = floors[-1] + (window.start + window.stop) // 2
    safe = safe_frequency(peak, snps)
    return (
        f"rare variants are implausibly few: {spectrum[0]:,} SNPs have a minor allele count of {floors[-1]}, "
        f"against about {level:,} for each count near {peak}. The file looks filtered by frequency in a "
        f"larger sample than the chosen one. Use the unfiltered file, or every sample that the filter saw, "
        f"or set `min_frequency: {safe:g}` to cut real and simulated data alike above the filter"
    )


def thinning(snps: Snps) -> str | None:
    """Too few close neighbours, as when SNPs were thinned by distance.

    Mutations fall at random on any genealogy, so short distances are the commonest: at least half of
    `t / median` of all distances are `t` or less.
    """
    distances = np.diff(snps.place)
    distances = distances[(snps.place[1:] ^ snps.place[:-1]) <= POSITION_BITS]
    advice = "Simulations cannot mirror that: use the file as it was before thinning"
    if len(snps.place) >= MIN_SNPS and not len(distances):
        return f"each of {len(snps.place):,} contigs has exactly one SNP, so the file looks thinned. {advice}"
    median = float(np.median(distances)) if len(distances) else 0.0
    for limit in (int(share * median) for share in THINNING_SCALES):
        expected, found = len(distances) * limit / (2 * median + 1), np.count_nonzero(distances <= limit)
        if expected >= MIN_EXPECTED_NEIGHBOURS and found < expected / 2:
            return (
                f"only {found:,} of {len(distances):,} neighbouring SNPs lie within {limit:,} bases, where "
                f"{expected:,.0f} or more are expected (the closest are {distances.min():,} apart). The file "
                f"looks thinned by distance. {advice}"
            )
    return None


def pruning(snps: Snps) -> str | None:
    """No strong linkage even between the closest common SNPs, as after pruning by r²."""
    common = np.flatnonzero((snps.minor >= 2) & (snps.minor >= snps.called // COMMON_ONE_IN))
    distances = np.diff(snps.place[common])
    pairs = min(int((distances <= POSITION_BITS // 2).sum()) // 4, PAIRS)
    if pairs < MIN_SNPS:
        return None
    closest = np.sort(np.argpartition(distances, pairs)[:pairs])
    linked = snps.linked(common[closest], common[closest + 1])
    if linked >= MIN_LINKED_SHARE * pairs:
        return None
    return (
        f"of the {pairs:,} closest pairs of common SNPs, {linked} have r² above {STRONG_R2}. The file looks "
        "pruned for linkage, which simulations cannot mirror: use the file as it was before pruning. If SNPs "
        "were instead dropped at random, set `snp_share` to the share that was kept"
    )


def _cohort_floor(
    file: GenotypeFile, contigs: Contigs, ploidy: int, folder: Path
) -> tuple[float, int | None]:
    """The frequency below which the cohort has no SNPs (or 0), and that floor as a count if it is known."""
    haplotypes = ploidy * len(file.samples)
    if haplotypes > MAX_COHORT_HAPLOTYPES:
        return 0, None
    counts, stated = [np.zeros((2, 0), np.int64)], []
    selection = select(file, dict.fromkeys(file.samples, ploidy), contigs, ploidy)
    read = batches(file, selection._replace(frequencies=COHORT_SNPS), contigs, SampleStates.empty(haplotypes))
    with Spool(folder, word_count(haplotypes)) as alleles, Spool(folder, alleles.width) as missing:
        for block, entries, *_ in itertools.islice(read, COHORT_BLOCKS):
            ones = np.bitwise_count(entries.carriers).sum(axis=1, dtype=np.int64)
            called = haplotypes - np.bitwise_count(entries.missing).sum(axis=1, dtype=np.int64)
            # Tools differ in how they filter multi-allelic sites.
            _, site, repeats = np.unique(entries.place, return_inverse=True, return_counts=True)
            keep = (repeats[site] == 1) & (entries.base != NO_BASE) & (ones < called)
            alleles.append(entries.carriers[keep])
            missing.append(entries.missing[keep])
            counts.append(np.array([np.minimum(ones, called - ones), called])[:, keep])
            stated.append(_stated_frequencies(block))
            if alleles.rows >= COHORT_SNPS:
                break
        minor, called = np.concatenate(counts, axis=1)
        if len(minor) < MIN_SNPS:
            return 0, None
        snps = Snps({"": haplotypes}, ploidy, np.arange(len(minor)), minor, called, alleles, missing)
        count, frequency = frequency_floor(snps)
    lowest = _stated_floor(np.concatenate(stated))
    if lowest > max(MIN_STATED_COPIES / haplotypes, MIN_STATED_RATIO * (minor / called).min()):
        return lowest, None
    if count > 1 or frequency:
        lowest = max(count / haplotypes, frequency)
        return lowest, round(lowest * haplotypes)
    return 0, None


def _stated_frequencies(block: Records) -> np.ndarray:
    """INFO/AF of the biallelic SNPs that passed FILTER, among the first wanted records."""
    counts = np.diff(block.records["alleles_end"], prepend=0)
    first = np.flatnonzero(block.records["contig"] >= 0)[:COHORT_SNPS]
    records = block.records[first[block.records["passed"][first] & (counts[first] == 2)]]
    starts, stops = block.alleles[records["alleles_end"][:, None] - [2, 1]].T
    return records["frequency"][((stops - starts == 1) & IS_BASE[block.letters[starts]]).all(axis=0)]


def _stated_floor(values: np.ndarray) -> float:
    """The lowest minor frequency by INFO/AF, which outlives the removal of samples; 0 if it shows no cut."""
    values = np.minimum(values, 1 - values)
    values = values[values > 0]
    if len(values) < MIN_SNPS:
        return 0
    # If the lowest value is a singleton's, or an effect of rounding, the next is twice as high.
    first, second = np.histogram(values / values.min(), STATED_BINS)[0]
    return float(values.min()) if second > MIN_BETWEEN_SHARE * first else 0


def cohort_filter(
    file: GenotypeFile, contigs: Contigs, ploidy: int, folder: Path, snps: Snps, applied: float
) -> str | None:
    """A cut in the cohort that reaches above `applied`, the floor on frequency that simulations will have.

    In one population of a filtered cohort the spectrum can look quite natural, since variants that are common
    elsewhere are rare there. The cut is plain in the other samples of the file, or in the AF that it kept.
    """
    haplotypes = sum(snps.populations.values())
    frequency, count = _cohort_floor(file, contigs, ploidy, folder)
    everyone = count is not None and haplotypes == ploidy * len(file.samples)
    if everyone or frequency * haplotypes < MIN_CUT_COPIES:
        return None
    # Twice the cohort's frequency allows for populations that differ from the rest.
    safe = safe_frequency(2 * frequency * haplotypes, snps)
    if count is not None:
        safe = min(safe, _round_frequency(count, snps))
    if applied >= safe or (count is not None and snps.minor.min() >= count):
        return None
    seen = "by INFO/AF" if count is None else f"among all {len(file.samples):,} samples"
    return (
        f"{seen}, no minor allele in {file.path.name} has a frequency below {frequency:.2g}. The file looks "
        "filtered by frequency in a larger sample than the chosen one, in which the cut is blurred. Use the "
        f"unfiltered file, or set `min_frequency: {safe:g}` to cut real and simulated data alike above "
        "the filter"
    )


def _columns(file: GenotypeFile, samples: ChosenSamples) -> dict[str, np.ndarray]:
    """Which of the file's samples are in each group that a filter may have been applied to."""
    names, ends = np.array(list(samples.taken)), np.cumsum(list(samples.taken.values()))
    home = np.searchsorted(np.cumsum(list(samples.populations.values())), ends)
    groups = {"all samples of the file": np.ones(len(file.samples), bool)}
    if len(names) < len(file.samples):
        groups["the chosen samples"] = np.isin(file.samples, names)
    if len(samples.populations) > 1:
        groups |= {
            f"population {name}": np.isin(file.samples, names[home == i])
            for i, name in enumerate(samples.populations)
        }
    return groups


def lost_sites(
    source: Source, file: GenotypeFile, samples: ChosenSamples, read: Reading, extent: Extent, floored: bool
) -> list[str | None]:
    """A merge, or else the filters that changed the density of SNPs, unless the spec allows for them."""
    start = filters.read_start(file, source.contigs, samples.file_ploidy.copies)
    groups = _columns(file, samples)
    chosen = np.isin(file.samples, [*samples.taken, *samples.left_out])
    if merged := filters.merge(start, file.samples, groups, chosen):
        return [merged]
    if source.data.sequence_length or source.data.snp_share < 1 or not extent.length_known:
        return []
    if read.all_sites and start.is_invariant.sum() > start.is_snp.sum():
        return [filters.unequal_filters(start, groups, file, floored)]
    # A header still lists the loci that a filter removed, so only a mask accounts for them.
    by_loci = source.data.callable and filters.lost_by_loci(start, extent.callable)
    return [
        None if by_loci else filters.missingness_filter(start, groups, file),
        None if extent.one_snp_per_locus else filters.failed_snps(start, extent.callable),
    ]


def check_filters(
    source: Source, samples: ChosenSamples, read: Reading, extent: Extent, notes: list[str]
) -> tuple[int, float]:
    """The floor on minor alleles that simulations must share. Stops at what they cannot."""
    snps, file_ploidy = read.snps, samples.file_ploidy.copies
    data, haplotypes = source.data, sum(snps.populations.values())
    findings: list[str | None] = []
    outbred = heterozygosity(snps)
    if outbred is not None and outbred < INBRED_LINES:
        findings.append(
            f"the samples have only {outbred:.1%} of the heterozygotes that random mating gives. For "
            "inbred lines, selfers, or haploids called as diploids, set `inbred: true`"
        )
    elif source.clean and outbred is not None and outbred < INBRED:
        notes.append(
            f"Warning: The samples have {outbred:.0%} of the heterozygotes that random mating gives. The "
            "models have no inbreeding, and no structure within a population."
        )
    count, frequency = frequency_floor(snps)
    frequency = max(frequency, data.min_frequency)
    largest = max(source.files, key=lambda file: (file.path.stat().st_size, file.path.name))
    # A merge distorts all that the other tests see, so it is named first.
    findings[:0] = lost_sites(source, largest, samples, read, extent, count > 1 or frequency > 0)
    if not extent.one_snp_per_locus:
        findings += [thinning(snps), pruning(snps) if data.snp_share == 1 else None]
    findings += [
        cohort_filter(largest, source.contigs, file_ploidy, source.scratch, snps, frequency),
        blurred_floor(snps, count, frequency, 1 if outbred is None else min(outbred, 1)),
    ]
    for finding in filter(None, findings):
        if data.check_filters:
            raise PopgenError(f"{source.name}: {finding}. To go on regardless, set `check_filters: false`.")
        notes.append(f"Warning: Let pass by `check_filters: false`: {finding}.")
    # The smallest count in a fully called SNP, as found and as the spec alone would have it.
    found, asked = np.ceil(np.array([frequency, data.min_frequency]) * haplotypes - ROUNDING)
    if max(found, count) > max(asked, 1):
        floor = f"a frequency of {frequency:.3g}" if found > count else f"a count of {count}"
        notes.append(
            f"No minor allele is below {floor}, so the file looks filtered. Simulations will be too."
        )
    return count, frequency
