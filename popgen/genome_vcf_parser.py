"""The compiled parser of VCF text: lines become the arrays of `genome_calls.Records`."""

import numpy as np
from numba import njit

from .genome_calls import spells
from .intervals import MAX_POSITION
from .vcf import FIXED_COLUMNS, UPPER

TAB, NEWLINE, RETURN, SPACE, HASH, COMMA, DOT, SLASH, ZERO, NINE, COLON, SEMICOLON, BAR = b"\t\n\r #,./09:;|"

#: Why parsing stopped.
PARSED, BAD_COLUMNS, BAD_NUMBER, BAD_GENOTYPE, STRAY_HEADER = range(5)

#: The keys of INFO and FORMAT that are read, each as the number that its letters spell.
GT, DP, MIN_DP, BCFTOOLS_MIN_DP, END, LEN, PS, PID, PSL = (
    int.from_bytes(key) for key in (b"GT", b"DP", b"MIN_DP", b"MINDP", b"END", b"LEN", b"PS", b"PID", b"PSL")
)
#: The base of the polynomial hash of a phase set's label: the first prime above a byte.
HASH_BASE = 257

_PHASED_REF, _UNPHASED_REF = (int.from_bytes(call, "little") for call in (b"0|0\t", b"0/0\t"))
_PASS = np.frombuffer(b"PASS", np.uint8)
_EQUALS, _LESS = b"=<"
#: Larger alleles and ploidies are errors anyway, and are held at this so that they fit a CALL.
_LARGEST = 30_000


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
def _number(text: np.ndarray, start: int, stop: int) -> int:
    """The whole number written there, or -1."""
    value = 0 if 0 < stop - start < 18 else -1
    for i in range(start, stop):
        if value < 0 or not ZERO <= text[i] <= NINE:
            return -1
        value = 10 * value + text[i] - ZERO
    return value


@njit(cache=True, nogil=True)
def index_lines(text: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, int]:
    """For lines that end at `ends`: whether each names a new contig, and the most alleles that they hold."""
    changes, alleles = np.ones(len(ends), np.bool_), 2 * len(ends)
    start = previous = 0
    for line in range(len(ends)):
        i = 0
        while text[start + i] == text[previous + i] and text[start + i] > NEWLINE:
            i += 1
        changes[line] = line == 0 or text[start + i] != TAB or text[previous + i] != TAB
        tabs = 0
        for i in range(start, ends[line]):
            tabs += _at(text, i) == TAB
            if tabs > 4:
                break
            alleles += _at(text, i) == COMMA
        previous, start = start, ends[line] + 1
    return changes, alleles


@njit(cache=True)
def _read_info(text: np.ndarray, fields: np.ndarray) -> tuple[int, bool]:
    """INFO's END, or -1, and whether it gives a depth of 0."""
    end, no_reads = -1, False
    name = start = 0
    for i in range(fields[7], fields[8]):
        if text[i] == SEMICOLON or text[i] == TAB:
            if start and name == END:
                end = _number(text, start, i)
            elif start and name in (DP, MIN_DP, BCFTOOLS_MIN_DP):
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
        if name == GT:
            genotype = key
        elif name == DP:
            depth = key
        elif name == MIN_DP:
            least = key
        elif name == LEN:
            length = key
        elif name == PS or (phase_set < 0 and name in (PID, PSL)):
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
            label = HASH_BASE * label + text[i]
        i += 1
    return label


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
        allele = min(_number(text, start, i), _LARGEST)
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
    return first if called == ploidy else -1, second, min(ploidy, _LARGEST) if called else 0, unphased


@njit(cache=True, nogil=True)
def parse_lines(
    text: np.ndarray,
    ends: np.ndarray,
    taken: np.ndarray,
    ploidy: int,
    records: np.ndarray,
    alleles: np.ndarray,
    calls: np.ndarray,
) -> tuple[int, int, int]:
    """Fill `records`, whose contigs are set, `alleles` and `calls` from the lines that end at `ends`.

    Returns why parsing stopped, with the line and the sample.
    """
    columns, fields = len(taken), np.zeros(FIXED_COLUMNS + 1, np.int64)
    all_tabs = FIXED_COLUMNS - 1 + columns
    allele_count = call_count = 0
    for line in range(len(ends)):
        start, end = ends[line - 1] + 1 if line else 0, ends[line]
        record = records[line]
        record.alleles_end, record.calls_end = allele_count, call_count
        if text[start] == HASH:
            return STRAY_HEADER, line, 0
        last = end
        while last > start and text[last - 1] <= SPACE:
            last -= 1
        if last == start:
            record.blank = True
            continue
        tabs = _tabs(text[start:end])
        if tabs < all_tabs or (tabs > all_tabs and _tabs(text[start:last]) > all_tabs):
            return BAD_COLUMNS, line, 0
        if record.contig < 0:
            continue
        i = start
        for field in range(1, FIXED_COLUMNS + 1):
            while _at(text, i) != TAB:
                i += 1
            i += 1
            fields[field] = i

        record.position = _number(text, fields[1], fields[2] - 1)
        if not 0 <= record.position <= MAX_POSITION:
            return BAD_NUMBER, line, 0
        no_filter = fields[7] - fields[6] == 2 and text[fields[6]] == DOT
        record.passed = no_filter or spells(text, fields[6], fields[7] - 1, _PASS)
        if not record.passed:
            continue
        start = fields[3]
        for stop in range(fields[3], fields[5]):
            if text[stop] == TAB or (text[stop] == COMMA and stop >= fields[4]):
                alleles[allele_count, 0], alleles[allele_count, 1] = start, stop
                allele_count, start = allele_count + 1, stop + 1
        record.alleles_end = allele_count
        key, depth, least, length, phase_set = _read_format(text, fields)
        record.has_genotypes, record.has_lengths = key >= 0, length >= 0
        # INFO can be long, and counts only if the record is invariant.
        if text[fields[4]] == DOT or text[fields[4]] == _LESS:
            record.end, no_reads = _read_info(text, fields)
            record.no_reads = no_reads and depth < 0 and least < 0

        lists_all = record.has_lengths or record.no_reads
        skips = end - 3 if key == 0 and ploidy == 2 and not lists_all else 0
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
                    if found < 0:
                        return BAD_GENOTYPE, line, sample
                else:
                    first, second, found, unphased = 0, 0, 0, True
                no_reads = depth >= 0 and _is_zero(text, i, depth)
                if least >= 0:
                    no_reads |= _count(text, i, least) == 0
                if key < 0:  # The blocks of freebayes have depths and no genotypes.
                    no_reads |= max(_count(text, i, depth), _count(text, i, least)) <= 0
                if first | second or found != ploidy or no_reads or lists_all:
                    call = calls[np.uint64(call_count)]
                    call_count += 1
                    call.sample, call.first, call.second, call.ploidy = sample, first, second, found
                    call.unphased, call.no_reads = unphased, no_reads
                    call.length = _count(text, i, length) if length >= 0 else 0
                    call.phase_set = _label(text, i, phase_set) if phase_set >= 0 and not unphased else 0
            while _at(text, i) != TAB and i < end:
                i += 1
            i += 1
        record.calls_end = call_count
    return PARSED, 0, 0
