"""Filters and merges that took sites or calls from a file, so that its SNPs are too few or too many.

A file is judged from its start, with all of its samples, since a filter saw those that were not chosen too.
As in `genome_quality`, each test returns its finding in words, or None.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from . import vcf
from .errors import some
from .genome_calls import GenotypeFile, Records
from .genome_sites import Contigs, select
from .genome_vcf import Bcf, Vcf
from .intervals import SHIFT, contains, contig_key
from .tables import is_number

#: The start of a file ends after so many SNPs or calls, which bounds time and memory.
START_SNPS, START_CALLS = 10_000, 12_000_000
#: With fewer SNPs there than this, nothing is concluded.
MIN_START_SNPS = 200
#: A smaller loss of sites is let pass: it moves sizes by less than the width of most intervals.
MAX_LOSS = 0.03
#: Where so many independent sites are expected and next to none is seen, that is no accident.
MIN_EXPECTED_SITES = 12
#: Beyond a cliff lie at most this share of the sites on its edge. Calls without reads can put a few there.
CLIFF_LEAK = 0.02
#: And they are so many times fewer than would be expected.
CLIFF_DROP = 10
#: Intervals up to this median length are loci, which are missing whole if their ends share so many
#: of their missing calls.
MAX_LOCUS_BASES, MIN_SHARED_MISSING = 2000, 0.7

#: The shares of SNPs that may fail FILTER. Many that fail are artefacts, and hard filters take about a tenth.
#: An all-sites file is held to less, since it is taken to say which bases count.
MAX_FAILED, MAX_FAILED_ALL_SITES = 0.15, 0.05
#: Lone bases without a record, for each SNP. Removed indels explain fewer; SNPs cannot explain more.
LONE_HOLES = (0.25, 2)
#: Holes of up to so many bases are taken for removed records, and longer ones for stretches without reads.
SHORT_HOLE = 10
#: A cut by QUAL bit where over the share of a kind of site lies within the factor of its lowest QUAL.
QUAL_MARGIN, MIN_AT_QUAL_CUT = 1.2, 0.03

#: Batches are sought around this many samples, among those whose missing calls are so correlated.
BATCH_SEEDS, BATCH_CORRELATION = 50, 0.5
#: A merged batch is wholly missing at this share of SNPs or more, and all but never REF throughout.
MIN_ABSENT_SHARE, MAX_ALL_REF_SHARE = 0.05, 0.01

#: The calls whose depths are read, and how much commoner than the lowest depth the next is on a slope.
DEPTH_CALLS, MIN_DEPTH_RISE = 100_000, 1.15
#: How bcftools, vcftools, PLINK and GATK are told to remove sites for their missing calls.
_MISSINGNESS_OPTION = re.compile(
    r"\b[FN]_MISSING *[<>=]+ *[\d.]+|\^miss\b|--(max-missing(-count)?|geno)[ =][\d.]+"
    r"|--max-nocall-(fraction 0[\d.]*|number \d{1,4}\b)"
)
_DEFINITIONS = ("##INFO", "##FORMAT", "##FILTER", "##contig")
_REFUTED = np.frombuffer(b"\tRefCall", np.uint8)
_CURES = (
    "Use the file as it was before that filter, or an all-sites file whose invariant records were filtered "
    "alike; or set `sequence_length` to the number of bases that pass the same filter (a mask must then list "
    "just those), or `snp_share` to the share of SNPs that it kept; or set `sequence_length: unknown` for a "
    "history in relative units"
)


@dataclass(frozen=True)
class FileStart:
    """The first records of a file on the wanted contigs."""

    place: np.ndarray
    bases: np.ndarray
    """How many each record spans."""
    is_snp: np.ndarray
    is_invariant: np.ndarray
    passed: np.ndarray
    missing: np.ndarray
    """(records, samples)"""
    has_alt: np.ndarray
    """(records, samples)"""

    @property
    def holes(self) -> np.ndarray:
        """The bases without a record before each record but the first."""
        return self.place[1:] - (self.place + self.bases)[:-1]

    @property
    def snps(self) -> np.ndarray:
        """Which records are SNPs that passed FILTER, and that some sample carries."""
        return self.is_snp & self.passed & self.has_alt.any(axis=1)


def read_start(file: GenotypeFile, contigs: Contigs, ploidy: int) -> FileStart:
    def number(name: bytes) -> int:
        return contigs.numbers.get(contig_key(name.decode(errors="replace").strip()), -1)

    selection = select(file, dict.fromkeys(file.samples, ploidy), contigs, ploidy)
    parts, snps, calls = [], 0, 0
    for block in file.read(selection._replace(contig_number=number)):
        parts.append(part := _describe(block, file))
        snps, calls = snps + part.is_snp.sum(), calls + part.missing.size
        if snps >= START_SNPS or calls >= START_CALLS:
            break
    return FileStart(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def _first_alleles(block: Records, wanted: np.ndarray, is_text: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where REF and the first ALT of these records start and stop in the letters. Without an ALT, REF."""
    ends = block.records["alleles_end"]
    count = np.diff(ends, prepend=0)[wanted]
    first, listed = ends[wanted] - count, count > 0
    ref, alt = np.zeros((2, len(count), 2), np.int64)
    ref[listed], alt[listed] = block.alleles[first[listed]], block.alleles[(first + (count > 1))[listed]]
    if is_text and not listed.all():
        # The parser passes over lines that failed FILTER.
        lines = np.r_[0, np.flatnonzero(block.letters == ord("\n"))][wanted[~listed]]
        tabs = np.flatnonzero(block.letters == ord("\t"))
        bounds = tabs[np.searchsorted(tabs, lines)[:, None] + [2, 3, 4]]
        ref[~listed], alt[~listed] = bounds[:, :2] + [1, 0], bounds[:, 1:] + [1, 0]
        # DeepVariant lists the candidates that it called 0/0 as failed; they are no SNPs.
        label = tabs[np.searchsorted(tabs, lines) + 5, None] + np.arange(len(_REFUTED))
        refuted = np.flatnonzero(~listed)[(block.letters.take(label, mode="clip") == _REFUTED).all(axis=1)]
        alt[refuted, 1] = alt[refuted, 0]
    return ref, alt


def _describe(block: Records, file: GenotypeFile) -> FileStart:
    records, samples = block.records, len(file.samples)
    counts = np.diff(records["calls_end"], prepend=0).clip(0)
    row, calls = np.repeat(np.arange(len(records)), counts), block.calls[: counts.sum()]
    missing, has_alt = np.zeros((2, len(records), samples), bool)
    lacking = (calls["first"] < 0) | (calls["no_reads"] & (calls["unphased"] | (calls["ploidy"] == 1)))
    missing[row, calls["sample"]] = lacking
    has_alt[row, calls["sample"]] = ~lacking & ((calls["first"] > 0) | (calls["second"] > 0))

    lengths = np.maximum(records["end"] - records["position"] + 1, 0)
    if records["has_lengths"].any():
        np.maximum.at(lengths, row, calls["length"])
    wanted = np.flatnonzero((records["contig"] >= 0) & ~records["blank"])
    records, (ref, alt) = records[wanted], _first_alleles(block, wanted, isinstance(file, Vcf))
    letter, span = block.letters[alt[:, 0]], ref[:, 1] - ref[:, 0]
    is_invariant = (alt[:, 0] == ref[:, 0]) | np.isin(letter, list(b".<"))
    is_snp = ~is_invariant & (span == 1) & (alt[:, 1] - alt[:, 0] == 1) & vcf.IS_BASE[letter]
    return FileStart(
        (records["contig"] << SHIFT) + records["position"] - 1,
        np.maximum(span, is_invariant * lengths[wanted]),
        is_snp,
        is_invariant,
        records["passed"],
        missing[wanted],
        has_alt[wanted],
    )


def merge(
    start: FileStart, names: list[str], groups: Mapping[str, np.ndarray], chosen: np.ndarray
) -> str | None:
    """A sample, population or batch that is never REF throughout, but is wholly missing instead.

    Under any history some variants are private to the other samples. `groups` and `chosen` mark columns.
    """
    snps = start.snps
    missing, has_alt = start.missing[snps], start.has_alt[snps]
    rates = missing.sum(axis=0) / max(1, len(missing))
    seeds = [i for i in np.argsort(-rates) if chosen[i] and rates[i] >= MIN_ABSENT_SHARE][:BATCH_SEEDS]
    if len(missing) < MIN_START_SNPS or not seeds:
        return None
    centred = missing - rates.astype(np.float32)
    centred /= np.linalg.norm(centred, axis=0).clip(1e-6)
    batches = centred[:, seeds].T @ centred > BATCH_CORRELATION
    for members in [*(np.arange(len(names)) == seed for seed in seeds), *groups.values(), *batches]:
        if not ((members & chosen).any() and (~members & chosen).any()):
            continue
        absent, carried = missing[:, members].all(axis=1).sum(), has_alt[:, members].any(axis=1).sum()
        fewer, all_ref = min(absent, carried), len(missing) - absent - carried
        if fewer >= MIN_ABSENT_SHARE * max(len(missing), 1000) and all_ref <= MAX_ALL_REF_SHARE * fewer:
            return (
                f"wherever there is no ALT allele in {some(itertools.compress(names, members))}, calls are "
                f"missing ({absent:,} of the first {len(missing):,} SNPs) rather than 0/0 ({all_ref:,}). The "
                "file looks merged from samples or cohorts that were called apart, with ./. written for 0/0. "
                "Call all samples jointly or, if the bases are known to be covered in all, merge with "
                "`bcftools merge -0`"
            )
    return None


def _changes(missing: np.ndarray) -> int:
    """How often the missing calls differ from one site to the next. The sites of a locus count as one."""
    return int((missing[1:] != missing[:-1]).any(axis=1).sum())


def _edges(found: np.ndarray) -> np.ndarray:
    """The classes of a histogram beyond which next to nothing lies."""
    return np.flatnonzero(found.sum() - np.cumsum(found) <= CLIFF_LEAK * found)


def cliff(missing: np.ndarray) -> tuple[int, float] | None:
    """The count of missing calls at which these sites end abruptly, and the least share that lay beyond.

    Let the odds of a missing call be a sample's factor times a site's. However the sites' factors vary, the
    number of sites with k missing calls, over what equal sites would give, is log-convex in k. A straight
    line through its last logarithms is therefore a lower bound on what follows.
    """
    sites, samples = missing.shape
    found = np.bincount(counts := missing.sum(axis=1), minlength=samples + 1)
    edge = int(next((k for k in _edges(found) if k), 0))
    if not edge or not found[edge]:
        return None
    equal = np.r_[0.0, np.full(samples, -np.inf)]
    rates = missing.mean(axis=0).clip(max=1 - 1 / (sites + 1))
    for odds in np.log(rates[rates > 0] / (1 - rates[rates > 0])):
        equal[1:] = np.logaddexp(equal[1:], equal[:-1] + odds)
    # With many samples the classes are small, so the slope is taken over several.
    back = edge - max(1, edge // 8)
    if not found[back]:
        return None
    slope = (np.log(found[edge] / found[back]) - equal[edge] + equal[back]) / (edge - back)
    further = np.arange(edge + 1, samples - 1)  # A SNP is seldom seen in fewer than two samples.
    ratio = np.exp((equal[further] - equal[edge] + slope * (further - edge)).clip(max=20)).sum()
    lost = found[edge] * ratio
    if (
        min(ratio, 1) * _changes(missing[counts == edge]) < MIN_EXPECTED_SITES
        or lost < CLIFF_DROP * (counts > edge).sum()
    ):
        return None
    return edge, float(lost / (lost + sites))


def lost_by_loci(start: FileStart, intervals: np.ndarray) -> bool:
    """Whether the intervals are loci that samples have or lack whole, so that a filter took whole loci.

    Those are then absent from the intervals too. A mask of longer stretches, such as one of mappability,
    still holds the bases at which a filter removed SNPs.
    """
    if np.median(intervals[:, 1] - intervals[:, 0]) > MAX_LOCUS_BASES:
        return False
    rows = np.flatnonzero(start.snps & contains(intervals, start.place))
    locus = np.searchsorted(intervals[:, 1], start.place[rows], side="right")
    count = np.bincount(locus)
    rows, starts = rows[np.argsort(locus, kind="stable")], (np.cumsum(count) - count)[count > 1]
    one, other = start.missing[rows[starts]], start.missing[rows[starts + count[count > 1] - 1]]
    either = one.sum() + other.sum()
    return bool(len(one) < MIN_EXPECTED_SITES or 2 * (one & other).sum() >= MIN_SHARED_MISSING * either)


def missingness_filter(start: FileStart, groups: Mapping[str, np.ndarray], file: GenotypeFile) -> str | None:
    """SNPs that were removed for their missing calls among any of these groups of samples."""
    missing = start.missing[start.snps]
    if len(missing) < MIN_START_SNPS:
        return None
    seen = None if missing.any() else _signs_of_missing_calls(file)
    cliffs = {name: cut for name, members in groups.items() if (cut := cliff(missing[:, members]))}
    if cliffs:
        name, (edge, loss) = max(cliffs.items(), key=lambda item: item[1][1])
        if loss >= MAX_LOSS:
            seen = (
                f"the SNPs end abruptly at {edge} missing of the {groups[name].sum()} calls in {name}, and "
                f"about {min(loss, 0.99):.0%} or more of all SNPs would have had more"
            )
    return seen and (
        f"{seen}. The file looks filtered by missing calls, and nothing says which bases were lost with "
        f"those SNPs, so sizes would come out too low. {_CURES}"
    )


def _lines(file: GenotypeFile) -> Iterator[str]:
    """The header and the records as text, for the fields that readers leave out."""
    if isinstance(file, Vcf):
        text = vcf.VcfText(file.path)
        yield from text.header
        for chunk, _ in text.chunks():
            yield from chunk.decode(errors="replace").splitlines()
    elif isinstance(file, Bcf):
        with vcf.open_bcf(file.path) as opened:
            yield from str(opened.header).splitlines()
            yield from (str(record).rstrip() for record in opened)


def _signs_of_missing_calls(file: GenotypeFile) -> str | None:
    """What shows that a file without missing calls once had some: its commands, or a cut in its depths."""
    depths: list[int] = []
    calls_read = 0
    for line in _lines(file):
        if line.startswith("#"):
            if not line.startswith(_DEFINITIONS) and (option := _MISSINGNESS_OPTION.search(line)):
                return f"no call is missing, and the header records a command with `{option[0]}`"
            continue
        if (calls_read := calls_read + len(file.samples)) > DEPTH_CALLS:
            break
        keys, *calls = [cell.split(":") for cell in line.split("\t")[vcf.FIXED_COLUMNS - 1 :]] or [[]]
        if "DP" in keys:
            at = keys.index("DP")
            depths += [int(call[at]) for call in calls if len(call) > at and call[at].isdecimal()]
    lowest = min(depths, default=0)
    edge, following = depths.count(lowest), depths.count(lowest + 1)
    if not lowest or following - 3 * np.sqrt(edge + following) < MIN_DEPTH_RISE * edge:
        return None
    # The least that any mixture of Poisson distributions has one step lower.
    below = edge**2 * lowest / (following * (lowest + 1))
    if below < MIN_EXPECTED_SITES or below * len(file.samples) < MAX_LOSS * len(depths):
        return None
    return (
        f"no call is missing, yet the depths end abruptly at {lowest}, where {edge / len(depths):.1%} of the "
        "calls lie, so that others must have had less"
    )


def failed_snps(start: FileStart, callable: np.ndarray) -> str | None:
    """Many SNPs of a file without invariant sites failed FILTER, on bases that count as callable."""
    rows = start.is_snp & contains(callable, start.place)
    passed = np.isin(np.unique(start.place[rows]), start.place[start.passed])  # A site may span records.
    if len(passed) < MIN_START_SNPS or passed.mean() >= 1 - MAX_FAILED:
        return None
    return (
        f"{1 - passed.mean():.0%} of the first {len(passed):,} SNPs in callable bases failed FILTER. If they "
        "are true SNPs, sizes would come out as much too low. Leave their regions out with a mask, or set "
        f"`snp_share` to the share of true SNPs that passed ({passed.mean():.2f} if all are true), or "
        "`sequence_length: unknown`; if they are errors, remove their records"
    )


def unequal_filters(
    start: FileStart, groups: Mapping[str, np.ndarray], file: GenotypeFile, floored: bool
) -> str | None:
    """A filter on an all-sites file that took more of its SNPs than of its invariant sites, or fewer.

    `floored` says that rare SNPs are known to be gone, which simulations mirror.
    """
    if min(start.is_snp.sum(), start.is_invariant.sum()) < MIN_START_SNPS:
        return None
    seen = _unequal_failures(start) or _unequal_missingness(start, groups) or _unequal_holes(start, floored)
    seen = seen or _unequal_quality(start, file)
    return seen and (
        f"{seen}. A filter seems to have treated variable and invariant sites differently, which distorts "
        "diversity and so all sizes. Use the file as it was before, or filter both kinds alike (by depth "
        "and missing calls, not by QUAL); or set `snp_share` to the share of true SNPs that was kept, or "
        "`sequence_length: unknown` for a history in relative units"
    )


def _unequal_failures(start: FileStart) -> str | None:
    snps = start.passed[start.is_snp].mean()
    others = np.average(start.passed[start.is_invariant], weights=start.bases[start.is_invariant])
    error = np.sqrt(others * (1 - others) / start.is_snp.sum())
    if abs(snps - others) <= MAX_FAILED_ALL_SITES * max(snps, others) + 3 * error:
        return None
    return f"{1 - snps:.0%} of the first SNPs failed FILTER, against {1 - others:.0%} of the invariant bases"


def _unequal_missingness(start: FileStart, groups: Mapping[str, np.ndarray]) -> str | None:
    kinds = {"SNPs": start.snps, "invariant sites": start.is_invariant & start.passed}
    for name, members in groups.items():
        counts = start.missing[:, members].sum(axis=1)
        for (cut, rows), (other, others) in itertools.permutations(kinds.items()):
            edge = _edges(np.bincount(counts[rows], minlength=1))[0]
            leak = (counts[rows] > edge).sum() / max(1, rows.sum())
            beyond = others & (counts > edge) & (counts < members.sum() - 1)
            share = start.bases[beyond].sum() / max(1, start.bases[others].sum())
            independent = min(share * rows.sum(), _changes(start.missing[beyond]))
            # Among few calls, a SNP is about half as likely to be seen.
            if share >= max(MAX_LOSS, CLIFF_DROP * leak) and independent / 2 >= MIN_EXPECTED_SITES:
                return f"the {cut} end at {edge} missing calls in {name}, unlike {share:.0%} of {other}"
    return None


def _unequal_holes(start: FileStart, floored: bool) -> str | None:
    """Removed records leave bases without one: lone bases if they were SNPs, bases beside SNPs if not."""
    holes = start.holes
    beside = holes > 0
    snps, others = beside[start.is_snp[1:]], beside[start.is_invariant[1:]]
    # Blocks of invariant bases have few starts for their length, so only single bases compare with SNPs.
    if start.bases[start.is_invariant].max() == 1:
        error = np.sqrt(snps.mean() / len(snps))
        if snps.mean() - others.mean() > MAX_FAILED_ALL_SITES + 3 * error:
            return (
                f"{snps.mean():.0%} of the first SNPs follow a base without a record, against "
                f"{others.mean():.0%} of the invariant sites"
            )
    lone, longer = np.count_nonzero(holes == 1), np.count_nonzero(holes == 2)
    if floored or not LONE_HOLES[0] < lone / len(snps) < LONE_HOLES[1] or 10 * longer > lone:
        return None
    if cliff(start.missing[start.is_invariant & start.passed]):
        return None  # The holes are those of a filter on missing calls that took both kinds.
    return (
        f"among the first {len(snps):,} SNPs lie {lone:,} lone bases without a record, as removed SNPs leave"
    )


def _unequal_quality(start: FileStart, file: GenotypeFile) -> str | None:
    """QUAL is the confidence in a variant at a SNP and in none elsewhere, so no cut treats both alike."""
    holes = start.holes[(start.holes > 0) & (start.holes <= SHORT_HOLE)].sum()
    if holes < MAX_FAILED_ALL_SITES * start.is_snp.sum():
        return None
    values: dict[bool, list[float]] = {True: [], False: []}
    records = (line.split("\t", 6) for line in _lines(file) if line.strip() and not line.startswith("#"))
    for cells in itertools.islice(records, len(start.place)):
        if is_number(cells[5]):
            values[cells[4][:1] not in ".<"].append(float(cells[5].replace(",", ".")))

    def at_cut(quality: np.ndarray) -> float:
        lowest = quality.min(initial=np.inf)
        near = np.count_nonzero((quality > lowest) & (quality <= QUAL_MARGIN * lowest))
        return near / len(quality) if near >= MIN_EXPECTED_SITES else 0

    snps, others = (at_cut(np.array(values[variable])) for variable in (True, False))
    if snps > max(MIN_AT_QUAL_CUT, 3 * others) and holes < LONE_HOLES[1] * start.is_snp.sum():
        kind, lowest = "SNPs", min(values[True])
    elif others > max(MIN_AT_QUAL_CUT, 3 * snps) and holes > MAX_LOSS * start.bases.sum():
        kind, lowest = "invariant sites", min(values[False])
    else:
        return None
    return f"the QUAL of {kind} ends abruptly at {lowest:g}, and {holes:,} scattered bases have no record"
