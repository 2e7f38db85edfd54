"""Read depths, and the heterozygotes that calling loses at them.

The caller is unknown, so its rule is learned from the file: a *rule* is an array (depth, 2) of the chances
that a heterozygote with so many reads is called homozygous REF, and ALT. A sample's dropout is the mean of
the rule over its depths. Joint callers also take some homozygotes for heterozygotes. Simulations only lose
heterozygotes, so the rule is the net loss: that leaves the numbers of each genotype right.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy
from scipy.stats import binom

from . import vcf
from .genome_calls import GenotypeFile
from .genome_reading import ChosenSamples, Reading, Source
from .genome_vcf import Bcf, Vcf
from .intervals import SHIFT, contig_key

#: So many calls take a third of a second, and give a sample's dropout to about 0.01. Large samples need a
#: least number of SNPs too, for their singletons.
MAX_CALLS, MIN_SNPS = 300_000, 1_000
#: The subsample comes from the starts of so many files, and takes one record in so many at the sparsest.
MAX_FILES, MAX_STRIDE = 8, 4
#: A file is taken to have no depths if so many of its first SNPs have none.
PROBE_SNPS = 100
#: A count or a call that the file does not give.
UNKNOWN = -1

#: CHROM and POS of a record with one ALT base, beside which gVCFs keep a symbolic allele.
_SNP = re.compile(rb"\n(([^\t\n]+)\t(\d+)\t[^\t\n]*\t\w\t\w(?:,<[^\t,]*>)?\t.*)")
_DOSAGES = {f"{a}{bar}{b}": a + b for a in (0, 1) for b in (0, 1) for bar in "/|"} | {"0": 0, "1": 2}

#: SNPs with at most so many copies of the minor allele have a dropout of their own. A joint caller needs
#: more reads to believe in a site than in a further carrier.
RARE_COPIES = 1
#: No caller loses a heterozygote for want of reads at this depth.
DEEP = 40
#: A lower dropout is taken as none.
MIN_DROPOUT = 0.002
#: Callers find a singleton that so many reads show.
SURE_READS = 4
#: Fewer sure heterozygotes cannot tell how many others there should be. Singletons then get the rule of
#: common SNPs, as after a filter on frequency.
MIN_SURE_CALLS = 30
#: Of a read. It only weighs which calls are likely to be of heterozygotes.
READ_ERROR = 0.003
#: With depths alone, a rule must gain so much in log likelihood over no dropout.
MIN_GAIN = 10

#: Tables have a row for each depth, and a column for each number of ALT reads.
_DEPTH, _ALT = np.indices((DEEP + 1, DEEP + 1))
_REF = _DEPTH - _ALT
_REF_LEADS = _REF >= _ALT


class ReadCounts(NamedTuple):
    """Each is (SNPs, samples), and may hold UNKNOWN."""

    dosage: np.ndarray
    depth: np.ndarray
    alt: np.ndarray
    """The reads of ALT. Where they are known, `depth` counts only those of REF and ALT."""


def sample_read_counts(source: Source, names: list[str], read: Reading) -> ReadCounts | None:
    """None if the files give no depths."""
    places = read.snps.place
    quota = max(MAX_CALLS // len(names), MIN_SNPS)
    # Where few records are SNPs, finding them costs more than reading them.
    reach = MAX_STRIDE * len(places) / read.records
    stride = max(1, round(min(len(places) / quota, reach)))
    quota = max(int(quota * min(1, max(reach, 0.25))), MIN_SNPS)

    def wanted(contig: str, position: int) -> bool:
        place = (source.contigs.numbers.get(contig_key(contig), -1) << SHIFT) + position - 1
        row = int(places.searchsorted(place))
        return row % stride == 0 and row < len(places) and places[row] == place

    files = source.files[:: -(-len(source.files) // MAX_FILES)]
    found: list[np.ndarray] = []
    for done, file in enumerate(files):
        column_of = {name: vcf.FIXED_COLUMNS + i for i, name in enumerate(file.samples)}
        columns = [column_of.get(name) for name in names]
        records = (_counts(line.rstrip("\r\n").split("\t"), columns) for line in _lines(file, wanted))
        first = list(itertools.islice(records, PROBE_SNPS))
        if any(counts[:, 1].max() > 0 for counts in first):
            share = (quota - len(found)) // (len(files) - done)
            found += [*first, *itertools.islice(records, max(share - len(first), 0))]
    return ReadCounts(*np.moveaxis(np.array(found), 2, 0)) if found else None


def _lines(file: GenotypeFile, wanted: Callable[[str, int], bool]) -> Iterator[str]:
    """The wanted biallelic SNPs, as text."""
    if isinstance(file, Vcf):
        for chunk, _ in vcf.VcfText(file.path).chunks():
            for match in _SNP.finditer(b"\n" + chunk):
                if wanted(match[2].decode(errors="replace").strip(), int(match[3])):
                    yield match[1].decode(errors="replace")
    elif isinstance(file, Bcf):
        with vcf.open_bcf(file.path) as records:
            for record in records if {"DP", "AD", "AO", "CATG"} & set(records.header.formats) else ():
                if record.alts and wanted(record.chrom, record.pos):
                    yield from (match[1].decode() for match in _SNP.finditer(f"\n{record}".encode()))


def _counts(cells: list[str], columns: list[int | None]) -> np.ndarray:
    """(samples, 3): the fields of `ReadCounts` in one record."""
    layout = cells[vcf.FIXED_COLUMNS - 1].upper()
    bases = (cells[3] + cells[4][0]).upper() if "CATG" in layout else ""
    parse = _parser(layout, bases)
    return np.array([parse(cells[column] if column else "") for column in columns], np.int32)


@functools.lru_cache(maxsize=32)
def _parser(layout: str, bases: str) -> Callable[[str], tuple[int, int, int]]:
    """Reads a sample's cell under this FORMAT. `bases` are REF and ALT, if it counts reads by base."""
    keys = layout.split(":")

    # At the low depths that matter, the same cells come again and again.
    @functools.lru_cache(maxsize=4096)
    def parse(cell: str) -> tuple[int, int, int]:
        fields = dict(zip(keys, cell.split(":"), strict=False))
        if "RD" in fields:  # VarScan's AD counts ALT alone.
            reads = [fields["RD"], fields.get("AD", "")]
        elif "AD" in fields:
            reads = fields["AD"].split(",")
        elif "CATG" in fields:  # ipyrad
            by_base = dict(zip("CATG", fields["CATG"].split(","), strict=False))
            reads = [by_base.get(base, "") for base in bases]
        else:  # freebayes
            reads = [fields.get("RO", ""), fields.get("AO", "")]
        dosage = _DOSAGES.get(fields.get("GT", ""), UNKNOWN)
        ref, alt = _number(reads[0]), _number(reads[1]) if len(reads) > 1 else UNKNOWN
        if min(ref, alt) >= 0 and ref + alt:
            return dosage, ref + alt, alt
        return dosage, _number(fields.get("DP", "")), UNKNOWN

    return parse


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 9 else UNKNOWN


class Depths(NamedTuple):
    mean: np.ndarray
    """(samples,) reads behind a call at a SNP."""
    dropout: np.ndarray
    """(samples, 2, 2): for rare SNPs and then the others, the chances that a heterozygote with a call is
    called homozygous REF, and ALT. At rare SNPs REF stands for the major allele, and the chance includes that
    the SNP is not in the file at all."""
    joint: bool = False
    """Whether the caller leaned on a SNP's frequency. REF then stands for the major allele at every SNP."""


def learn_depths(source: Source, samples: ChosenSamples, read: Reading, notes: list[str]) -> Depths | None:
    """None if the files give no depths."""
    counts = None if source.clean else sample_read_counts(source, list(samples.taken), read)
    if counts is None:
        return None
    known = (counts.dosage >= 0) & (counts.depth > 0)
    mean = (counts.depth * known).sum(0) / known.sum(0).clip(1)
    if source.data.inbred or samples.file_ploidy.copies == 1:
        return Depths(mean, np.zeros((len(mean), 2, 2)))
    joint = _is_joint(counts)
    dropout = find_dropout(_toward_major(counts) if joint else counts)
    if dropout.any():
        rare, common = dropout.sum(2).mean(0)
        notes.append(
            f"At a mean depth of {mean.mean():.1f}, about {common:.1%} of heterozygotes were called "
            f"homozygous, and {rare:.1%} at singletons."
        )
    return Depths(mean, dropout, joint)


def _is_joint(counts: ReadCounts) -> bool:
    """Only a prior from other samples finds a heterozygote in reads of one allele."""
    one_allele = (counts.depth == 1) | (
        (counts.depth > 0) & ((counts.alt == 0) | (counts.alt == counts.depth))
    )
    return (
        bool(np.mean(one_allele[counts.dosage == 1]) > MIN_DROPOUT) if (counts.dosage == 1).any() else False
    )


def _toward_major(counts: ReadCounts) -> ReadCounts:
    """With the major allele for REF."""
    dosage, depth, alt = counts
    swap = np.where(dosage >= 0, dosage - 1, 0).sum(1, keepdims=True) > 0
    return ReadCounts(
        np.where(swap & (dosage >= 0), 2 - dosage, dosage),
        depth,
        np.where(swap & (alt >= 0), depth - alt, alt),
    )


def find_dropout(counts: ReadCounts) -> np.ndarray:
    """`Depths.dropout` of diploid calls."""
    dosage, depth, alt = counts
    called = dosage >= 0
    # What the other samples show does not depend on a call's own reads.
    others = (dosage * called).sum(1, keepdims=True) - dosage
    haplotypes = 2 * (called.sum(1, keepdims=True) - 1).clip(0)
    sample = np.broadcast_to(np.arange(dosage.shape[1]), dosage.shape)
    known = called & (depth > 0)
    frequency = (others + 0.5) / (haplotypes + 1)
    shared = (others > 0) & (others < haplotypes)
    columns = sample, dosage, depth.clip(0, DEEP), alt, frequency, others == 0, shared
    calls = _Calls(*(column[known] for column in columns))
    by_depth = calls.by_depth(np.ones(len(calls.depth), bool), dosage.shape[1])
    if 2 * np.count_nonzero(calls.alt >= 0) > len(calls.alt):
        rules = _rules_from_reads(calls.where((calls.alt >= 0) & (calls.depth < DEEP)))
    else:
        rules = _rules_from_depths(calls, by_depth)
    dropout = np.einsum("sd,cdk->sck", by_depth / by_depth.sum(1, keepdims=True).clip(1), rules).clip(0)
    return np.where(dropout.sum(2, keepdims=True) < MIN_DROPOUT, 0, dropout)


class _Calls(NamedTuple):
    """The calls that have reads."""

    sample: np.ndarray
    dosage: np.ndarray
    depth: np.ndarray
    alt: np.ndarray
    frequency: np.ndarray
    """Of ALT in the other samples."""
    alone: np.ndarray
    """No other sample has ALT."""
    shared: np.ndarray
    """The other samples have both alleles."""

    def where(self, chosen: np.ndarray) -> "_Calls":
        return _Calls(*(column[chosen] for column in self))

    def by_depth(self, chosen: np.ndarray, samples: int) -> np.ndarray:
        """(samples, depth) numbers of the chosen calls."""
        cells = self.sample[chosen] * (DEEP + 1) + self.depth[chosen]
        return np.bincount(cells, minlength=samples * (DEEP + 1)).reshape(samples, -1)

    def by_reads(self, chosen: np.ndarray) -> np.ndarray:
        """(depth, ALT reads) numbers of the chosen calls."""
        cells = self.depth[chosen] * (DEEP + 1) + self.alt[chosen]
        return np.bincount(cells, minlength=(DEEP + 1) ** 2).reshape(DEEP + 1, -1)

    def expected(self, chances: np.ndarray) -> np.ndarray:
        """The same, were every call of a heterozygote."""
        return np.bincount(self.depth, minlength=DEEP + 1)[:, None] * chances


def _rules_from_reads(calls: _Calls) -> np.ndarray:
    """(2, depth, 2): the rules of rare and common SNPs, where the reads of each allele are known."""
    hets = calls.where(calls.dosage == 1)
    if _ignore_reads(hets):
        return np.zeros((2, DEEP + 1, 2))
    share = _alt_share(hets)
    chances = binom.pmf(_ALT, _DEPTH, share)
    common = _net_of_false_calls(_call_table(calls, share), calls.where(calls.shared), chances)
    return np.einsum("da,cdak->cdk", chances, [_singleton_table(calls, chances, common), common])


def _ignore_reads(hets: _Calls) -> bool:
    """Whether calls were imputed. No other caller finds a heterozygote in reads of the major allele alone."""
    hets = hets.where((hets.depth > 1) & (abs(hets.frequency - 0.5) > 0.1))
    unseen = hets.alt == np.where(hets.frequency < 0.5, 0, hets.depth)
    return bool(unseen.sum() > (0.5**hets.depth).sum() / 2)


def _alt_share(hets: _Calls) -> float:
    """Of a heterozygote's reads, for those of REF map better. One scoring step from a half, on calls that
    are clear either way."""
    clear = hets.shared & (np.minimum(hets.alt, hets.depth - hets.alt) > 1)
    excess = (hets.alt - hets.depth / 2)[clear]
    return float(np.clip(0.5 + excess.sum() / (4 * (excess**2).sum() + 1000), 0.4, 0.6))


def _call_table(calls: _Calls, share: float) -> np.ndarray:
    """(depth, ALT reads, 2) chances of each homozygous call, weighing calls by their chance of being of a
    heterozygote. Only SNPs that are in the file whatever this call is can tell."""
    calls = calls.where(calls.shared)
    p, alt, ref = calls.frequency, calls.alt, calls.depth - calls.alt
    het = 2 * p * (1 - p) * share**alt * (1 - share) ** ref
    weight = het / (het + (1 - p) ** 2 * READ_ERROR**alt + p**2 * READ_ERROR**ref)
    table = np.zeros((DEEP + 1, DEEP + 1, 3))
    np.add.at(table, (calls.depth, alt, calls.dosage), weight)
    # Reads that were never seen are called as they look.
    depths, alts = np.nonzero(table.sum(2) == 0)
    table[depths, alts, (alts > 0).astype(int) + (alts >= depths.clip(1))] = 1
    return table[..., ::2] / table.sum(2, keepdims=True)


def _net_of_false_calls(table: np.ndarray, calls: _Calls, chances: np.ndarray) -> np.ndarray:
    """Where an allele has one read or none, false heterozygotes mix with true ones. There the loss is the
    heterozygotes that there should be, less those called."""
    clear = np.minimum(_REF, _ALT) > 1
    hets = calls.by_reads(calls.dosage == 1)
    if hets[clear].sum() < MIN_SURE_CALLS:
        return table
    expected = calls.expected(chances)
    expected *= hets[clear].sum() / (expected * (1 - table.sum(2)))[clear].sum()
    lost = 1 - hets / expected.clip(1e-12)
    # With a read of each allele, the calls that were seen tell which way the loss goes.
    to_ref = (table[..., 0] + 1e-6 * _REF_LEADS) / (table.sum(2) + 1e-6)
    return np.where(clear[..., None], table, np.stack([lost * to_ref, lost * (1 - to_ref)], 2))


def _singleton_table(calls: _Calls, chances: np.ndarray, common: np.ndarray) -> np.ndarray:
    """As `_call_table`. A lost singleton leaves no record, but those with many reads of ALT tell how many
    there should be with few."""
    hets, homs = (calls.by_reads(calls.alone & (calls.dosage == dosage)) for dosage in (1, 2))
    carriers = hets + homs
    # With no read of REF, a lone carrier may be a true homozygote.
    mixed = _REF > 0
    sure = mixed & (_ALT >= SURE_READS)
    if carriers[sure].sum() < MIN_SURE_CALLS:
        return common
    expected = calls.expected(chances)
    expected *= carriers[sure].sum() / expected[sure].sum()
    pooled = (carriers * mixed).sum(0) / (expected * mixed).sum(0).clip(1e-12)
    kept = np.where(_ALT < SURE_READS, np.where(mixed, pooled, carriers / expected.clip(1e-12)), 1).clip(0, 1)
    return np.stack([1 - kept, kept * homs / carriers.clip(1)], 2)


def _rules_from_depths(calls: _Calls, by_depth: np.ndarray) -> np.ndarray:
    """(2, depth, 2): the simple rules that best explain how heterozygosity rises with depth."""
    het = calls.dosage == 1
    common = _best_rule(calls.by_depth(het & calls.shared, len(by_depth)), by_depth)
    rare = _best_rule(calls.by_depth(het & calls.alone, len(by_depth)), by_depth)
    # Depths do not show which way singletons went. Beyond the rule of common SNPs, they left the file.
    to_alt = np.minimum(rare[:, 1], common[:, 1])
    return np.array([np.column_stack([rare.sum(1) - to_alt, to_alt]) if rare.any() else common, common])


def _best_rule(hets: np.ndarray, by_depth: np.ndarray) -> np.ndarray:
    """Each sample has its own heterozygosity, so only its own depths are compared."""

    def log_likelihood(rule: np.ndarray) -> float:
        # A few stray calls must not refute a rule.
        expected = by_depth * (1.01 - rule.sum(1))
        return float(xlogy(hets, expected / expected.sum(1, keepdims=True).clip(1e-9)).sum())

    # A caller whose prior varies by site needs a fraction of a read more, and loses only part of the rest.
    needs = itertools.product(np.arange(1, SURE_READS + 0.1, 0.5), range(1, SURE_READS))
    whole = [_threshold_rule(alt, ref) for alt, ref in needs]
    rules = [part * rule for rule in whole for part in np.linspace(0.1, 1, 10)]
    best = max(rules, key=log_likelihood)
    none = np.zeros_like(best)
    return best if log_likelihood(best) > log_likelihood(none) + MIN_GAIN else none


def _threshold_rule(alt_needed: float, ref_needed: float) -> np.ndarray:
    """Of a caller that needs so many reads of each allele to call a heterozygote."""
    few_alt, few_ref = (alt_needed - _ALT).clip(0, 1), (min(ref_needed, alt_needed) - _REF).clip(0, 1)
    neither = few_alt * few_ref * _REF_LEADS
    table = np.stack([few_alt * (1 - few_ref) + neither, few_ref - neither], 2)
    return np.einsum("da,dak->dk", binom.pmf(_ALT, _DEPTH, 0.5), table)
