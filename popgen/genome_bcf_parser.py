"""The compiled decoder of BCF records (section 6.3 of the VCF specification) into `genome_calls.Records`.

pysam hands over calls only as one Python object each, and no arrays.
Indices are checked, so a corrupt record raises IndexError.
"""

import numpy as np
from numba import njit

from .genome_vcf_parser import (
    BCFTOOLS_MIN_DP,
    COMMA,
    DOT,
    DP,
    END,
    GT,
    HASH_BASE,
    LEN,
    MIN_DP,
    PID,
    PS,
    PSL,
    ZERO,
)  # fmt: skip

#: How a record starts. The top byte of `samples` counts the keys of FORMAT.
FIXED = np.dtype(
    [
        *((name, "<u4") for name in ("shared_bytes", "sample_bytes", "contig")),
        *((name, "<i4") for name in ("start", "span", "quality")),
        ("infos", "<u2"),
        ("alleles", "<u2"),
        ("samples", "<u4"),
    ]
)
_FIXED_BYTES, _LENGTH_BYTES = FIXED.itemsize, 8
_AF, _PASS = int.from_bytes(b"AF"), int.from_bytes(b"PASS")
#: Three of the types of value, and the bytes of each type.
_INT8, _FLOAT, _CHAR = 1, 5, 7
_SIZES = np.array([0, 1, 2, 4, 0, 4, 0, 1])
#: What `_value` gives for a missing value, and beyond the end of a short vector.
_MISSING, _ENDED = -1, -2
#: A vector is (where it starts, its type, its length). This one stands for a key that a record lacks.
_ABSENT = (0, 0, 0)


@njit(cache=True)
def _signed(number: np.unsignedinteger) -> int:
    """Numba makes a float of the sum of a signed and an unsigned number."""
    return int(np.int64(number))


@njit(cache=True, boundscheck=True)
def _value(data: np.ndarray, vector: tuple[int, int, int], row: int, item: int) -> int:
    """An item of one of several adjoining vectors. Negative numbers count as missing; floats give bits."""
    start, kind, count = vector
    if item >= count:
        return _ENDED
    size, value = _SIZES[kind], 0
    for byte in range(size):
        value |= _signed(data[start + (row * count + item) * size + byte]) << 8 * byte
    sign = 0x7F800001 if kind == _FLOAT else 1 << 8 * size - 1
    return value if value < sign or kind == _CHAR else _ENDED if value == sign + 1 else _MISSING


@njit(cache=True, boundscheck=True)
def _vector(data: np.ndarray, at: int, rows: int) -> tuple[tuple[int, int, int], int]:
    """The typed vector at `at`, which is repeated for `rows`, and where it ends."""
    kind, count, at = _signed(data[at]) & 15, _signed(data[at]) >> 4, at + 1
    if count == 15:  # The length follows as a typed integer.
        integer = _signed(data[at]) & 15
        count, at = _value(data, (at + 1, integer, 1), 0, 0), at + 1 + _SIZES[integer]
    end = at + rows * count * _SIZES[kind]
    if count < 0 or end > len(data) or (count and not _SIZES[kind]):
        raise IndexError
    return (at, kind, count), end


@njit(cache=True, boundscheck=True)
def _field(data: np.ndarray, at: int, rows: int, keys: np.ndarray) -> tuple[int, tuple[int, int, int], int]:
    """A field of INFO or FORMAT: its key, its values and where it ends."""
    key, at = _vector(data, at, 1)
    values, at = _vector(data, at, rows)
    return keys[_value(data, key, 0, 0)], values, at


@njit(cache=True)
def _label(data: np.ndarray, vector: tuple[int, int, int], sample: int) -> int:
    """The hash of a phase set that the parser of text gives it."""
    label = 0
    for item in range(vector[2]):
        value = _value(data, vector, sample, item)
        if vector[1] == _CHAR:
            label = label if value in (0, DOT, COMMA) else HASH_BASE * label + value
        elif value >= 0:
            unit = 1
            while unit * 10 <= value:
                unit *= 10
            while unit:
                label, unit = HASH_BASE * label + ZERO + value // unit % 10, unit // 10
    return label


@njit(cache=True)
def _genotype(data: np.ndarray, vector: tuple[int, int, int], sample: int) -> tuple[int, int, int, bool]:
    """`first`, `second`, `ploidy` and `unphased` of a CALL. BCF stores (allele + 1) << 1 | phased."""
    first = second = ploidy = called = 0
    unphased = vector[2] == 0
    for item in range(vector[2]):
        code = _value(data, vector, sample, item)
        if code == _ENDED:
            break
        allele = max((code >> 1) - 1, -1)
        first, second = allele if ploidy == 0 else first, allele if ploidy < 2 else second
        unphased |= ploidy > 0 and code & 1 == 0
        ploidy, called = ploidy + 1, called + (allele >= 0)
    lacking = called < ploidy or (vector[2] > 0 and not called)
    return -1 if lacking else first, second, ploidy if called else 0, unphased


@njit(cache=True, nogil=True, boundscheck=True)
def decode_records(
    data: np.ndarray,
    fixed: np.ndarray,
    keys: np.ndarray,
    taken: np.ndarray,
    ploidy: int,
    records: np.ndarray,
    alleles: np.ndarray,
    calls: np.ndarray,
) -> None:
    """Fill `records`, whose contigs are set, `alleles` and `calls`. `keys` is the header's dictionary."""
    end = allele_count = call_count = 0
    for i in range(len(records)):
        head, record, start = fixed[i], records[i], end
        samples_start = start + _LENGTH_BYTES + _signed(head.shared_bytes)
        end = samples_start + _signed(head.sample_bytes)
        at = _vector(data, start + _FIXED_BYTES, 1)[1]  # Past ID.
        for _ in range(head.alleles):
            letters, at = _vector(data, at, 1)
            alleles[allele_count, 0], alleles[allele_count, 1] = letters[0], at
            allele_count += 1
        filters, at = _vector(data, at, 1)
        record.position = head.start + 1
        record.passed = filters[2] == 0 or (filters[2] == 1 and keys[_value(data, filters, 0, 0)] == _PASS)
        for _ in range(head.infos):
            key, values, at = _field(data, at, 1, keys)
            if key == END:
                record.end = _value(data, values, 0, 0)
            elif key in (DP, MIN_DP, BCFTOOLS_MIN_DP):
                record.no_reads |= _value(data, values, 0, 0) == 0
            elif key == _AF and values[1:] == (_FLOAT, 1):
                record.frequency = np.int32(max(_value(data, values, 0, 0), 0)).view(np.float32)

        genotypes = depths = least = lengths = phase_sets = _ABSENT
        at = samples_start
        for _ in range(head.samples >> 24):
            key, values, at = _field(data, at, len(taken), keys)
            if key == GT:
                genotypes = values
            elif key == DP:
                depths = values
            elif key == MIN_DP:
                least = values
            elif key == LEN:
                lengths = values
            elif key == PS or (phase_sets == _ABSENT and key in (PID, PSL)):
                phase_sets = values
        if at > end or not head.alleles:
            raise IndexError
        record.has_genotypes, record.has_lengths = genotypes != _ABSENT, lengths != _ABSENT
        has_depths = depths != _ABSENT or least != _ABSENT
        record.no_reads &= not has_depths

        for sample in range(len(taken) if record.passed and record.contig >= 0 else 0):
            if not taken[sample]:
                continue
            # Nearly every call is two called alleles of one byte each.
            first = second = -1
            found, unphased = 2, False
            if genotypes[1] == _INT8 and genotypes[2] == 2:
                at = genotypes[0] + 2 * sample
                first, second = (int(np.int8(data[at])) >> 1) - 1, (int(np.int8(data[at + 1])) >> 1) - 1
                unphased = data[at + 1] & 1 == 0
            if first | second < 0:
                first, second, found, unphased = _genotype(data, genotypes, sample)
            no_reads = not record.has_genotypes
            if has_depths:
                depth, lowest = _value(data, depths, sample, 0), _value(data, least, sample, 0)
                no_reads = depth == 0 or lowest == 0 or (no_reads and max(depth, lowest) < 0)
            if first | second or found != ploidy or no_reads or record.has_lengths or record.no_reads:
                call = calls[call_count]
                call_count += 1
                call.sample, call.first, call.second, call.ploidy = sample, first, second, found
                call.unphased, call.no_reads = unphased, no_reads
                call.length = _value(data, lengths, sample, 0) if lengths[2] else 0
                call.phase_set = _label(data, phase_sets, sample) if phase_sets[2] else 0
        record.alleles_end, record.calls_end = allele_count, call_count
