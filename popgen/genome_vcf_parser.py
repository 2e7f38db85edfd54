"""The compiled parser of VCF records.

A record becomes one *entry* for each change in each ALT allele that the chosen haplotypes carry: its place,
its base and the bits of its carriers. A site so gives the same entries whole or split over lines.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from .intervals import MAX_POSITION, SHIFT
from .vcf import IS_BASE, MAX_SNPS, NO_BASE, UPPER, split_allele

TAB, NEWLINE, RETURN, SPACE, HASH, COMMA, DOT, SLASH, ZERO, NINE, COLON, SEMICOLON, BAR = b"\t\n\r #,./09:;|"

#: What became of a record or a site, and the words for it in a summary.
KEPT, BLANK, OTHER_CONTIG, FILTERED, UNCALLED, INVARIANT, NOT_SNP, MONOMORPHIC = range(8)
MULTIALLELIC, CONFLICT, REPEAT, MASKED, RARE = range(8, 13)
CAUSES = {
    OTHER_CONTIG: "on other contigs",
    FILTERED: "failed FILTER",
    UNCALLED: "no genotypes called",
    INVARIANT: "invariant",
    NOT_SNP: "not a SNP",
    MONOMORPHIC: "not segregating",
    MULTIALLELIC: "multi-allelic",
    CONFLICT: "conflicting repeats",
    REPEAT: "further lines of a kept SNP",
    MASKED: "masked",
    RARE: "below min_frequency",
}

#: Why parsing stopped.
FINE, BAD_COLUMNS, BAD_POSITION, BAD_GENOTYPE, BAD_ALLELE, BAD_PLOIDY, STRAY_HEADER = range(7)

#: An entry's flags: the first of its record; a heterozygote of its record is unphased, or outside its
#: sample's first phase set; one of several changes in its allele, so that other alleles may hold it too.
FIRST, UNPHASED, PARTIAL = 1, 2, 4

_PHASED_REF, _UNPHASED_REF = (int.from_bytes(call, "little") for call in (b"0|0\t", b"0/0\t"))
_PASS = np.frombuffer(b"PASS", np.uint8)
_GT, _DP, _MIN_DP, _BCFTOOLS_MIN_DP, _END, _LEN, _PS, _PID, _PSL = (
    int.from_bytes(key) for key in (b"GT", b"DP", b"MIN_DP", b"MINDP", b"END", b"LEN", b"PS", b"PID", b"PSL")
)
_EQUALS = ord("=")
_ANY_ALLELE = np.frombuffer(b"<*>", np.uint8)
_NON_REF = np.frombuffer(b"<NON_REF>", np.uint8)


class Parsed(NamedTuple):
    """The arrays that `parse_lines` fills."""

    fate: np.ndarray
    """By line; KEPT if it gave entries."""
    covered: np.ndarray
    """By line, the interval of places for which it holds passing calls."""
    place: np.ndarray
    base: np.ndarray
    flags: np.ndarray
    carriers: np.ndarray
    missing: np.ndarray

    @classmethod
    def empty(cls, lines: int, entries: int, words: int) -> "Parsed":
        return cls(
            np.zeros(lines, np.uint8),
            np.zeros((lines, 2), np.int64),
            np.zeros(entries, np.int64),
            np.zeros(entries, np.uint8),
            np.zeros(entries, np.uint8),
            np.zeros((entries, words), np.uint64),
            np.zeros((entries, words), np.uint64),
        )


class History(NamedTuple):
    """What earlier lines said of each sample, in the row of its first haplotype."""

    phase_set: np.ndarray
    """The contig of its last phased heterozygote, and its first phase set there."""
    block: np.ndarray
    """The interval of places in its last reference block that had a LEN."""

    @classmethod
    def empty(cls, haplotypes: int) -> "History":
        return cls(np.full((haplotypes, 2), -1, np.int64), np.zeros((haplotypes, 2), np.int64))


@njit(cache=True, inline="always")
def _at(text: np.ndarray, i: int) -> int:
    # An unsigned index spares the test for a negative one.
    return text[np.uint64(i)]


@njit(cache=True)
def _tabs(text: np.ndarray) -> int:
    count = 0
    for i in range(len(text)):
        count += text[i] == TAB
    return count


@njit(cache=True)
def _equals(text: np.ndarray, start: int, stop: int, word: np.ndarray) -> bool:
    same = stop - start == len(word)
    for i in range(len(word)):
        same = same and UPPER[text[start + i]] == word[i]
    return same


@njit(cache=True)
def _number(text: np.ndarray, start: int, stop: int) -> int:
    """The whole number written there, or -1."""
    value = 0 if 0 < stop - start < 18 else -1
    for i in range(start, stop):
        if value < 0 or not ZERO <= text[i] <= NINE:
            return -1
        value = 10 * value + text[i] - ZERO
    return value


@njit(cache=True, nogil=True)
def index_lines(text: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lines that end at `ends`: whether each names a new contig, and the most entries it can give."""
    changes, room = np.ones(len(ends), np.bool_), np.ones(len(ends), np.int64)
    start = previous = 0
    for line in range(len(ends)):
        i = 0
        while text[start + i] == text[previous + i] and text[start + i] > NEWLINE:
            i += 1
        changes[line] = line == 0 or text[start + i] != TAB or text[previous + i] != TAB
        tabs = length = 0
        for i in range(start, ends[line]):
            tabs += _at(text, i) == TAB
            if tabs > 4:
                break
            length += tabs == 3 and _at(text, i) != TAB
            room[line] += tabs == 4 and _at(text, i) == COMMA
        room[line] *= min(max(length, 1), MAX_SNPS)
        previous, start = start, ends[line] + 1
    return changes, room


@njit(cache=True)
def _read_alleles(
    text: np.ndarray, fields: np.ndarray, bounds: np.ndarray, changes: np.ndarray
) -> tuple[int, int]:
    """Split ALT allele a, counted from 1, into the `changes` from `bounds[a - 1]` to `bounds[a]`.

    Returns the number of ALT alleles, and the record's fate should no chosen haplotype carry any.
    """
    ref, length = fields[3], fields[4] - 1 - fields[3]
    count, fate, start = 0, INVARIANT, fields[4]
    for stop in range(fields[4], fields[5]):
        if text[stop] != COMMA and text[stop] != TAB:
            continue
        row, size = bounds[count], 1
        old, new = UPPER[text[ref]], UPPER[text[start]]
        if length == 1 and (stop - start == 1 or not IS_BASE[new]):
            changes[row, 0] = 0
            changes[row, 1] = new if old != new and IS_BASE[old] and IS_BASE[new] else NO_BASE
        else:
            size = split_allele(text[ref : ref + length], text[start:stop], changes[row:])
        count += 1
        bounds[count] = row + size
        if changes[row, 1] != NO_BASE:
            fate = MONOMORPHIC
        elif fate == INVARIANT and not (
            (stop - start == 1 and text[start] == DOT)
            or _equals(text, start, stop, _ANY_ALLELE)
            or _equals(text, start, stop, _NON_REF)
        ):
            fate = NOT_SNP
        start = stop + 1
    return count, fate


@njit(cache=True)
def _read_info(text: np.ndarray, fields: np.ndarray) -> tuple[int, bool]:
    """INFO's END, or -1, and whether it gives a depth of 0."""
    end, no_reads = -1, False
    name = start = 0
    for i in range(fields[7], fields[8]):
        if text[i] == SEMICOLON or text[i] == TAB:
            if start and name == _END:
                end = _number(text, start, i)
            elif start and name in (_DP, _MIN_DP, _BCFTOOLS_MIN_DP):
                no_reads |= _number(text, start, i) == 0
            name = start = 0
        elif text[i] == _EQUALS:
            start = i + 1
        elif not start:
            name = name << 8 | UPPER[text[i]]
    return end, no_reads


@njit(cache=True)
def _read_format(text: np.ndarray, fields: np.ndarray) -> tuple[int, int, int, int, int]:
    """Which of FORMAT's keys are GT, DP, MIN_DP, LEN and the phase set; -1 for any that it lacks."""
    genotype = depth = least = length = phase_set = -1
    key = name = 0
    for i in range(fields[8], fields[9]):
        if text[i] != COLON and text[i] != TAB:
            name = name << 8 | UPPER[text[i]]
            continue
        if name == _GT:
            genotype = key
        elif name == _DP:
            depth = key
        elif name == _MIN_DP:
            least = key
        elif name == _LEN:
            length = key
        elif name == _PS or (phase_set < 0 and name in (_PID, _PSL)):
            phase_set = key
        key, name = key + 1, 0
    return genotype, depth, least, length, phase_set


@njit(cache=True, inline="always")
def _seek(text: np.ndarray, i: int, key: int) -> int:
    """Where the value starts that is `key` colons on from `i`, or else where the sample's cell ends."""
    while key and _at(text, i) > RETURN:
        key -= _at(text, i) == COLON
        i += 1
    return i


@njit(cache=True, inline="always")
def _is_zero(text: np.ndarray, i: int, key: int) -> bool:
    i = _seek(text, i, key)
    return _at(text, i) == ZERO and (_at(text, i + 1) <= SPACE or _at(text, i + 1) == COLON)


@njit(cache=True)
def _count(text: np.ndarray, i: int, key: int) -> int:
    """A sample's value as a whole number, or -1."""
    start = stop = _seek(text, i, key)
    while ZERO <= text[stop] <= NINE:
        stop += 1
    return _number(text, start, stop) if key >= 0 else -1


@njit(cache=True)
def _label(text: np.ndarray, i: int, key: int) -> int:
    """A hash of a sample's value; 0 if it is missing."""
    label, i = 0, _seek(text, i, key)
    while text[i] > RETURN and text[i] != COLON:
        if text[i] != DOT and text[i] != COMMA:
            label = 257 * label + text[i]
        i += 1
    return label


@njit(cache=True, inline="always")
def _first_phase_set(phase_sets: np.ndarray, row: int, contig: int, label: int) -> int:
    """The label of a sample's first phase set on this contig, which is `label` if the contig is new to it."""
    if phase_sets[row, 0] != contig:
        phase_sets[row, 0], phase_sets[row, 1] = contig, label
    return phase_sets[row, 1]


@njit(cache=True)
def _read_call(text: np.ndarray, i: int, key: int) -> tuple[int, int, int, bool]:
    """Any genotype: its first two alleles, its ploidy and whether it is unphased.

    The ploidy is 0 if no allele is called and -1 if the text is no genotype. The first allele is -1 if any
    is missing. A haploid call gives its allele twice.
    """
    i = _seek(text, i, key)
    if text[i] <= SPACE or text[i] == COLON:
        return -1, -1, 0, False
    if text[i] == BAR or text[i] == SLASH:  # VCF 4.4 may mark the first allele's phase.
        i += 1
    first = second = ploidy = called = 0
    unphased = False
    while True:
        start = i
        while ZERO <= text[i] <= NINE:
            i += 1
        allele = _number(text, start, i)
        if allele >= 0:
            called += 1
        elif i == start and text[i] == DOT:
            i += 1
        else:
            return -1, -1, -1, False
        first, second = allele if ploidy == 0 else first, allele if ploidy < 2 else second
        ploidy += 1
        if text[i] != BAR and text[i] != SLASH:
            break
        unphased |= text[i] == SLASH
        i += 1
    if text[i] > SPACE and text[i] != COLON:
        return -1, -1, -1, False
    return first if called == ploidy else -1, second, ploidy if called else 0, unphased


@njit(cache=True, nogil=True)
def parse_lines(
    text: np.ndarray,
    ends: np.ndarray,
    contig: np.ndarray,
    most_entries: int,
    first_bit: np.ndarray,
    taken: np.ndarray,
    ploidy: int,
    inbred: bool,
    history: History,
    out: Parsed,
) -> tuple[int, int, int, int, int]:
    """Parse the lines of `text`, which end at `ends` and lie on `contig` (-1: not wanted).

    Sample column s gives `taken[s]` haplotypes, from `first_bit[s]` on, and must have this `ploidy`.
    Returns the number of entries, then why parsing stopped, with the line, the sample and its ploidy.
    """
    fates, covered, places, entry_bases, flags, entry_carriers, entry_missing = out
    columns, words, haplotypes = len(taken), entry_carriers.shape[1], taken.sum()
    fields = np.zeros(10, np.int64)
    phase_sets, blocks = history
    bounds, changes = np.zeros(most_entries + 1, np.int64), np.zeros((most_entries, 2), np.int64)
    # Row 0 takes the missing calls, for carriers of REF need no row.
    carriers = np.zeros((most_entries + 1, words), np.uint64)
    one = np.uint64(1)
    entries = 0
    for line in range(len(ends)):
        start, end = ends[line - 1] + 1 if line else 0, ends[line]
        if text[start] == HASH:
            return entries, STRAY_HEADER, line, 0, 0
        last = end
        while last > start and text[last - 1] <= SPACE:
            last -= 1
        if last == start:
            fates[line] = BLANK
            continue
        tabs = _tabs(text[start:end])
        if tabs < 8 + columns or (tabs > 8 + columns and _tabs(text[start:last]) > 8 + columns):
            return entries, BAD_COLUMNS, line, 0, 0
        if contig[line] < 0:
            fates[line] = OTHER_CONTIG
            continue
        i = start
        for field in range(1, 10):
            while _at(text, i) != TAB:
                i += 1
            i += 1
            fields[field] = i

        position = _number(text, fields[1], fields[2] - 1)
        if not 0 <= position <= MAX_POSITION:
            return entries, BAD_POSITION, line, 0, 0
        no_filter = fields[7] - fields[6] == 2 and text[fields[6]] == DOT
        if not (no_filter or _equals(text, fields[6], fields[7] - 1, _PASS)):
            fates[line] = FILTERED
            continue
        key, depth, least, length, phase_set = _read_format(text, fields)
        alts, fate = _read_alleles(text, fields, bounds, changes)
        if key < 0 and fate != INVARIANT:
            fates[line] = UNCALLED
            continue
        if position == 0:  # It stands for a telomere.
            fates[line] = NOT_SNP
            continue
        origin = contig[line] << SHIFT
        place = origin + position - 1
        # `stop` grows with the samples' own blocks; `block_end` serves those that give no LEN.
        stop = block_end = position - 1 + max(1, fields[4] - 1 - fields[3])
        no_reads = False
        if fate == INVARIANT:
            stated, no_reads = _read_info(text, fields)
            block_end, no_reads = max(stop, stated), no_reads and depth < 0 and least < 0
        for allele in range(alts + 1):
            for word in range(words):
                carriers[allele, word] = 0

        flag, absent = FIRST, 0
        gvcf = least >= 0 or length >= 0 or no_reads
        skips = end - 3 if key == 0 and (ploidy == 2 or inbred) and not gvcf else 0
        for sample in range(columns):
            if i < skips:
                # One comparison passes over the commonest call of all.
                four = _at(text, i) | _at(text, i + 1) << 8 | _at(text, i + 2) << 16 | _at(text, i + 3) << 24
                if (four == _PHASED_REF) | (four == _UNPHASED_REF):
                    i += 4
                    continue
            if _at(taken, sample):
                # Nearly every call is two digits with a mark between them.
                first, second, found, unphased = _at(text, i) - ZERO, -1, 2, False
                if key == 0 and i + 3 <= end and 0 <= first <= 9:
                    mark, after = _at(text, i + 1), _at(text, i + 3)
                    if ((mark == BAR) | (mark == SLASH)) and (after <= RETURN or after == COLON):
                        second, unphased = _at(text, i + 2) - ZERO, mark == SLASH
                if 0 <= second <= 9:
                    i += 3
                elif key >= 0:
                    first, second, found, unphased = _read_call(text, i, key)
                    if found == 0 and blocks[first_bit[sample], 0] < place < blocks[first_bit[sample], 1]:
                        first = second = 0  # VCF 4.5 leaves out the calls within a sample's block.
                else:
                    # The blocks of freebayes have depths and no genotypes.
                    first = second = 0 if max(_count(text, i, depth), _count(text, i, least)) > 0 else -1
                    found, unphased = 0, True
                if found != ploidy and found != 0 and not (inbred and 0 < found <= 2):
                    return entries, BAD_GENOTYPE if found < 0 else BAD_PLOIDY, line, sample, found
                # Callers write 0/0 where they have no reads. A phased call with none was imputed.
                if depth >= 0 and (unphased or found == 1) and _is_zero(text, i, depth):
                    first = -1
                if gvcf:
                    if (unphased or found == 1) and (no_reads or _count(text, i, least) == 0):
                        first = -1
                    if length >= 0 and first == second == 0:
                        size = _count(text, i, length)
                        if size > 0:
                            stop = max(stop, position - 1 + size)
                            blocks[first_bit[sample], 0], blocks[first_bit[sample], 1] = place, place + size
                        elif found:
                            stop = max(stop, block_end)
                if first | second:
                    if first > alts or second > alts:
                        return entries, BAD_ALLELE, line, sample, found
                    lacking = first < 0 or (inbred and first != second)
                    if first != second and not lacking:
                        label = 0 if unphased or phase_set < 0 else _label(text, i, phase_set)
                        if unphased or label != _first_phase_set(
                            phase_sets, first_bit[sample], contig[line], label
                        ):
                            flag |= UNPHASED
                    for j in range(taken[sample]):
                        allele = 0 if lacking else second if j else first
                        bit = first_bit[sample] + j
                        absent += lacking
                        if allele or lacking:
                            carriers[allele, bit >> 6] |= one << np.uint64(bit & 63)
            while _at(text, i) != TAB and i < end:
                i += 1
            i += 1

        if absent == haplotypes:
            fates[line] = UNCALLED
            continue
        covered[line, 0] = place
        covered[line, 1] = origin + min(stop if length >= 0 else block_end, MAX_POSITION)
        for allele in range(1, alts + 1):
            carried = False
            for word in range(words):
                carried |= carriers[allele, word] != 0
            if not carried:
                continue
            partial = PARTIAL if bounds[allele] - bounds[allele - 1] > 1 else 0
            for change in range(bounds[allele - 1], bounds[allele]):
                places[entries], entry_bases[entries] = place + changes[change, 0], changes[change, 1]
                flags[entries] = flag | partial
                for word in range(words):
                    entry_carriers[entries, word] = carriers[allele, word]
                    entry_missing[entries, word] = carriers[0, word]
                entries += 1
                flag, fate = flag & ~FIRST, KEPT
        fates[line] = fate
    return entries, FINE, 0, 0, 0
