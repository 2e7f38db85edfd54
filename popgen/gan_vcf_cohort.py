"""A frequency filter that was applied to more samples than the chosen ones.

In one population of a filtered cohort the spectrum can look quite natural, since variants that are common
elsewhere are rare there. The cut is plain in the other samples of the file, or in the AF that it kept.
"""

import re
from pathlib import Path

import numpy as np

from .gan_filters import MIN_SNPS, Snps, frequency_floor, safe_frequency
from .gan_spec import MAX_HAPLOTYPES
from .gan_spool import Spool
from .gan_vcf import GenotypeFile
from .gan_vcf_parse import History
from .gan_vcf_scan import Contigs, chunks
from .vcf_alleles import NO_BASE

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
