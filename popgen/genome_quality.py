"""A frequency filter that was applied to more samples than the chosen ones.

In one population of a filtered cohort the spectrum can look quite natural, since variants that are common
elsewhere are rare there. The cut is plain in the other samples of the file, or in the AF that it kept.

What was done to a genotype file before it came here: frequency filters, thinning, pruning, inbreeding.

Each test rests on something that holds under any demographic history, and asks for enough data that chance
and linkage do not explain what it sees.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .compiled import unpack
from .genome_sites import Contigs, chunks
from .genome_spec import MAX_HAPLOTYPES
from .genome_store import Spool
from .genome_vcf import GenotypeFile
from .genome_vcf_parser import History
from .intervals import POSITION_BITS
from .vcf import NO_BASE

#: With fewer SNPs than this, nothing is concluded from what they lack.
MIN_SNPS = 200
#: The calls (SNPs times haplotypes) that are unpacked for a test.
_SAMPLED_CALLS = 4_000_000
_PAIRS = 1000


@dataclass(frozen=True)
class Snps:
    """The kept SNPs of a genome."""

    populations: Mapping[str, int]
    ploidy: int
    place: np.ndarray
    minor: np.ndarray
    called: np.ndarray
    alleles: Spool
    missing: Spool

    def genotypes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For these SNPs (rows, samples): the ALT alleles of each sample, and whether it was called."""
        haplotypes = sum(self.populations.values())
        alleles = unpack(self.alleles.take(rows), haplotypes)
        dosage = alleles if self.ploidy == 1 else alleles[:, ::2] + alleles[:, 1::2]
        return dosage, unpack(self.missing.take(rows), haplotypes)[:, :: self.ploidy] == 0

    def linked(self, one: np.ndarray, other: np.ndarray) -> int:
        """How many of these pairs of SNPs have genotypes with r² above 0.8."""
        (x, x_made), (y, y_made) = self.genotypes(one), self.genotypes(other)
        both = x_made & y_made
        size = both.sum(axis=1, keepdims=True).clip(1)
        x, y = ((z - (z * both).sum(axis=1, keepdims=True) / size) * both for z in (x, y))
        return int(((x * y).sum(axis=1) ** 2 > 0.8 * (x * x).sum(axis=1) * (y * y).sum(axis=1) + 1e-9).sum())

    def branches(self, chosen: np.ndarray) -> float:
        """About how many branches of the genealogy bear the `chosen` SNPs, judged from random pairs of them.

        After a crash in size a few branches bear most SNPs over megabases, and the spectrum is all accident.
        """
        rows = np.flatnonzero(chosen)
        if len(rows) < 20:
            return 0.0
        one, other = np.random.default_rng(0).choice(rows, (2, _PAIRS))
        return _PAIRS / (1 + self.linked(one, other))

    def spread(self) -> np.ndarray:
        """As many SNPs as can be unpacked, evenly through the genome."""
        count = min(len(self.place), _SAMPLED_CALLS // sum(self.populations.values()))
        return np.arange(count) * len(self.place) // count


def heterozygosity(snps: Snps) -> float | None:
    """Heterozygous calls, over those expected from random mating within each population; None if too few."""
    if snps.ploidy == 1:
        return None
    dosage, made = snps.genotypes(snps.spread())
    expected, start = 0.0, 0
    for haplotypes in snps.populations.values():
        part = slice(start, start := start + haplotypes // 2)
        ones, total = dosage[:, part].sum(axis=1, dtype=int), 2 * made[:, part].sum(axis=1)
        expected += (ones * (total - ones) / np.maximum(total - 1, 1)).sum()
    return float((dosage == 1).sum() / expected) if expected >= MIN_SNPS and len(dosage) >= 50 else None


def frequency_floor(snps: Snps) -> tuple[int, float]:
    """The minor allele count and frequency below which the file has no SNPs, where that is no accident."""
    count, frequency = int(snps.minor.min()), 0.0
    # The classes just above the floor show whether any SNPs would have been below it.
    if count > 1 and (len(snps.minor) < MIN_SNPS or snps.branches(snps.minor <= 2 * count) < 8):
        count = 1
    lowest = float((snps.minor / snps.called).min()) * (1 - 1e-9)
    # Where calls are missing, a cut by frequency forbids more than the cut by count.
    exposed = snps.called > count / lowest
    if exposed.sum() >= MIN_SNPS and snps.branches(exposed & (snps.minor <= 2 * lowest * snps.called)) >= 8:
        frequency = lowest
    return count, frequency


def safe_frequency(count: float, snps: Snps) -> float:
    """A round frequency that an allele expected in `count` copies will seldom reach."""
    return min(0.45, float(np.ceil(100 * (count + 2 * np.sqrt(count) + 1) / np.median(snps.called))) / 100)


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
    parts = np.array([np.bincount(part, minlength=classes)[:classes] for part in np.array_split(above, 20)])
    spectrum = parts.sum(axis=0)
    windows = [slice(k, max(k + 3, 3 * k // 2)) for k in range(1, classes - 2)]
    levels = [np.quantile(spectrum[window], 0.25, method="lower") for window in windows]
    window, level = windows[int(np.argmax(levels))], max(levels)
    rises = spectrum[0] < max(spectrum[1:3].mean(), 0.1 * level)
    shortfall = 0.85 * outbred * parts[:, window].mean(axis=1) - parts[:, 0]
    certain = shortfall.mean() > 5 * shortfall.std(ddof=1) / np.sqrt(len(parts))
    if not (rises and certain and spectrum[0] < 0.8 * outbred * level):
        return None
    branches = snps.branches((above >= window.start) & (above < window.stop))
    if (1 - spectrum[0] / (outbred * level)) * np.sqrt(branches) < 3.5:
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
    for limit in (int(share * median) for share in (0.6, 0.3, 0.1, 0.03)):
        expected, found = len(distances) * limit / (2 * median + 1), np.count_nonzero(distances <= limit)
        if expected >= 40 and found < 0.5 * expected:
            return (
                f"only {found:,} of {len(distances):,} neighbouring SNPs lie within {limit:,} bases, where "
                f"{expected:,.0f} or more are expected (the closest are {distances.min():,} apart). The file "
                f"looks thinned by distance. {advice}"
            )
    return None


def pruning(snps: Snps) -> str | None:
    """No strong linkage even between the closest common SNPs, as after pruning by r²."""
    common = np.flatnonzero((snps.minor >= 2) & (snps.minor >= snps.called // 20))
    distances = np.diff(snps.place[common])
    pairs = min(int((distances <= POSITION_BITS // 2).sum()) // 4, _PAIRS)
    if pairs < MIN_SNPS:
        return None
    closest = np.sort(np.argpartition(distances, pairs)[:pairs])
    linked = snps.linked(common[closest], common[closest + 1])
    if linked >= 0.005 * pairs:
        return None
    return (
        f"of the {pairs:,} closest pairs of common SNPs, {linked} have r² above 0.8. The file looks pruned "
        "for linkage, which simulations cannot mirror: use the file as it was before pruning. If SNPs were "
        "instead dropped at random, set `snp_share` to the share that was kept"
    )


#: A file is judged from its start: this many alleles, or this much text.
_ALLELES, _TEXT_BYTES = 3000, 1 << 27
_INFO_AF = re.compile(
    rb"(?:[^\t]*\t){3}\w\t\w\t[^\t]*\t(?:PASS|\.)\t(?:[^\t]*;)?AF=(0\.\d+|\d\.?\d*e-\d+)[;\t]"
)


def _cohort_floor(
    file: GenotypeFile, contigs: Contigs, ploidy: int, folder: Path
) -> tuple[float, int | None]:
    """The frequency below which the cohort has no SNPs (or 0), and that floor as a count if it is known."""
    haplotypes = ploidy * len(file.samples)
    if haplotypes > 4 * MAX_HAPLOTYPES:
        return 0, None
    counts, stated, text_bytes = [np.zeros((2, 0), np.int64)], [], 0
    first_bit, history = np.arange(0, haplotypes, ploidy), History.empty(haplotypes)
    with Spool(folder, -(-haplotypes // 64)) as alleles, Spool(folder, alleles.width) as missing:
        for chunk, _ in chunks(file, contigs):
            parsed = chunk.parse(first_bit, np.full_like(first_bit, ploidy), ploidy, False, history)
            ones = np.bitwise_count(parsed.carriers).sum(axis=1, dtype=np.int64)
            called = haplotypes - np.bitwise_count(parsed.missing).sum(axis=1, dtype=np.int64)
            # Tools differ in how they filter multi-allelic sites.
            _, site, entries = np.unique(parsed.place, return_inverse=True, return_counts=True)
            keep = (entries[site] == 1) & (parsed.base != NO_BASE) & (ones < called)
            alleles.append(parsed.carriers[keep])
            missing.append(parsed.missing[keep])
            counts.append(np.array([np.minimum(ones, called - ones), called])[:, keep])
            starts = np.r_[0, chunk.ends[:-1] + 1][chunk.contig >= 0][:_ALLELES].tolist()
            stated += [found[1] for start in starts if (found := _INFO_AF.match(chunk.text, start))]
            text_bytes += len(chunk.text)
            if chunk.stop or alleles.rows >= _ALLELES or text_bytes >= _TEXT_BYTES:
                break
        minor, called = np.concatenate(counts, axis=1)
        if len(minor) < MIN_SNPS:
            return 0, None
        snps = Snps({"": haplotypes}, ploidy, np.arange(len(minor)), minor, called, alleles, missing)
        count, frequency = frequency_floor(snps)
    if (lowest := _stated_floor(stated)) > max(1.5 / haplotypes, 1.1 * (minor / called).min()):
        return lowest, None
    if count > 1 or frequency:
        lowest = max(count / haplotypes, frequency)
        return lowest, round(lowest * haplotypes)
    return 0, None


def _stated_floor(stated: list[bytes]) -> float:
    """The lowest minor frequency by INFO/AF, which outlives the removal of samples; 0 if it shows no cut."""
    values = np.array([float(value) for value in stated])
    values = np.minimum(values, 1 - values)
    values = values[values > 0]
    if len(values) < MIN_SNPS:
        return 0
    # If the lowest value is a singleton's, or an effect of rounding, the next is twice as high.
    first, second = np.histogram(values / values.min(), [0, 1.45, 1.9])[0]
    return float(values.min()) if second > 0.3 * first else 0


def cohort_filter(
    file: GenotypeFile, contigs: Contigs, ploidy: int, folder: Path, snps: Snps, applied: float
) -> str | None:
    """A cut in the cohort that reaches above `applied`, the floor on frequency that simulations will have."""
    haplotypes = sum(snps.populations.values())
    frequency, count = _cohort_floor(file, contigs, ploidy, folder)
    everyone = count is not None and haplotypes == ploidy * len(file.samples)
    if everyone or frequency * haplotypes < 0.05:
        return None
    # Twice the cohort's frequency allows for populations that differ from the rest.
    safe = safe_frequency(2 * frequency * haplotypes, snps)
    if count is not None:
        safe = min(safe, np.ceil(100 * count / np.median(snps.called)) / 100)
    if applied >= safe or (count is not None and snps.minor.min() >= count):
        return None
    seen = "by INFO/AF" if count is None else f"among all {len(file.samples):,} samples"
    return (
        f"{seen}, no minor allele in {file.path.name} has a frequency below {frequency:.2g}. The file looks "
        "filtered by frequency in a larger sample than the chosen one, in which the cut is blurred. Use the "
        f"unfiltered file, or set `min_frequency: {safe:g}` to cut real and simulated data alike above "
        "the filter"
    )
