"""The interface of genotype readers, and the rules on calls and alleles that hold for every format.

A reader hands over `Records`, which say what the file says. `to_entries` judges them: a record becomes one
*entry* for each change in each ALT allele that the chosen haplotypes carry, with its place, its base and the
bits of its carriers. A site so gives the same entries whole or split over records.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from .genome_store import word_count
from .intervals import MAX_POSITION, SHIFT
from .vcf import IS_BASE, MAX_SNPS, NO_BASE, UPPER, split_allele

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

#: Why `to_entries` stopped.
FINE, BAD_POSITION, BAD_ALLELE, BAD_PLOIDY = range(4)

#: An entry's flags: the first of its record; a heterozygote of its record is unphased, or outside its
#: sample's first phase set; one of several changes in its allele, so that other alleles may hold it too.
FIRST, UNPHASED, PARTIAL = 1, 2, 4

RECORD = np.dtype(
    [
        ("contig", "i8"),  # By `Selection.contig_number`.
        ("position", "i8"),  # From 1.
        ("end", "i8"),  # INFO/END, or 0 or less. It counts in invariant records only, as does `no_reads`.
        ("frequency", "f8"),  # INFO/AF, or 0. See `Selection.frequencies`.
        ("alleles_end", "i8"),  # Where its rows of `Records.alleles` end; REF comes first.
        ("calls_end", "i8"),  # Where its rows of `Records.calls` end.
        ("blank", "?"),  # An empty line.
        ("passed", "?"),  # FILTER is PASS or missing.
        ("has_genotypes", "?"),
        ("has_lengths", "?"),  # FORMAT has LEN.
        ("no_reads", "?"),  # INFO gives a depth of 0, and FORMAT gives none.
    ],
    align=True,
)
CALL = np.dtype(
    [
        ("phase_set", "i8"),  # A hash of its label, or 0.
        ("length", "i8"),  # LEN, or 0 or less.
        ("sample", "i4"),  # Its column, from 0.
        ("first", "i4"),  # The first allele, or -1 if any is missing. Without GT it is 0.
        ("second", "i4"),  # A haploid call gives its allele twice.
        ("ploidy", "i2"),  # 0 if no allele is called.
        ("unphased", "?"),  # Also without GT.
        ("no_reads", "?"),  # DP or MIN_DP is 0 or, without GT, neither is above 0.
    ],
    align=True,
)

_DOT = ord(".")
_ANY_ALLELE = np.frombuffer(b"<*>", np.uint8)
_NON_REF = np.frombuffer(b"<NON_REF>", np.uint8)


class Selection(NamedTuple):
    """What is wanted of a file."""

    contig_number: Callable[[bytes], int]
    """From a contig's name; -1 if it is not wanted."""
    taken: np.ndarray
    """By column of the file, how many haplotypes are taken."""
    first_bit: np.ndarray
    """By column, the first of those among the chosen haplotypes."""
    ploidy: int
    """That which every call must have; with `inbred`, 1 or 2 will do."""
    inbred: bool = False
    frequencies: int = 0
    """For how many of the first wanted records of each block INFO/AF is needed."""


class Records(NamedTuple):
    """Consecutive records of a file. The arrays may be overwritten when the next are read."""

    records: np.ndarray
    """Of type RECORD."""
    letters: np.ndarray
    alleles: np.ndarray
    """(alleles, 2): where each starts and stops in `letters`."""
    calls: np.ndarray
    """Of type CALL, for the taken samples. Most calls are of REF alone, with reads and of the expected
    ploidy; those may be left out, unless their record has `has_lengths` or `no_reads`."""
    bytes_read: int
    """Of the file as it lies on disk, so far."""


class GenotypeFile(ABC):
    """A reader of one format. Its constructor reads the header."""

    path: Path
    samples: list[str]
    lengths: dict[str, int]
    """The contigs of the header; 0 where it gives no length."""
    #: What an error calls a record's number, and the number of the first.
    unit = "record"
    first_number = 1
    has_names = True
    has_phase = True

    @abstractmethod
    def read(self, selection: Selection) -> Iterator[Records]:
        """Every record, in the file's order. Those that failed FILTER or are not wanted need no calls."""


class Entries(NamedTuple):
    """The entries of some records."""

    fate: np.ndarray
    """By record; KEPT if it gave entries."""
    covered: np.ndarray
    """By record, the interval of places for which it holds passing calls."""
    place: np.ndarray
    base: np.ndarray
    flags: np.ndarray
    carriers: np.ndarray
    missing: np.ndarray


class Refusal(NamedTuple):
    """Why `to_entries` stopped, at which row of the records and of the calls."""

    cause: int
    record: int
    call: int


class SampleStates(NamedTuple):
    """What earlier records said of each sample, in the row of its first haplotype."""

    phase_set: np.ndarray
    """The contig of its last phased heterozygote, and its first phase set there."""
    block: np.ndarray
    """The interval of places in its last reference block that had a LEN."""

    @classmethod
    def empty(cls, haplotypes: int) -> "SampleStates":
        return cls(np.full((haplotypes, 2), -1, np.int64), np.zeros((haplotypes, 2), np.int64))


def to_entries(block: Records, selection: Selection, states: SampleStates) -> tuple[Entries, Refusal | None]:
    """The entries of the records, up to the first that is refused."""
    count, words = len(block.records), word_count(selection.taken.sum())
    room = _most_changes(block.records, block.alleles)
    out = Entries(
        np.zeros(count, np.uint8),
        np.zeros((count, 2), np.int64),
        np.zeros(room.sum(), np.int64),
        *np.zeros((2, room.sum()), np.uint8),
        *np.zeros((2, room.sum(), words), np.uint64),
    )
    wanted = selection.taken, selection.first_bit, selection.ploidy, selection.inbred
    made, *stop = _apply_rules(*block[:4], *wanted, room.max(), states, out)
    entries = Entries(out.fate, out.covered, *(array[:made] for array in out[2:]))
    return entries, None if stop[0] == FINE else Refusal(*stop)


@njit(cache=True)
def _most_changes(records: np.ndarray, alleles: np.ndarray) -> np.ndarray:
    room, ref = np.ones(len(records), np.int64), 0
    for i in range(len(records)):
        end = records[i]["alleles_end"]
        alts = end - ref - 1
        if alts > 0:
            room[i] = alts * min(max(alleles[ref, 1] - alleles[ref, 0], 1), MAX_SNPS)
        ref = end
    return room


@njit(cache=True)
def spells(text: np.ndarray, start: int, stop: int, word: np.ndarray) -> bool:
    """Whether the text there is this upper-case word, in any case."""
    same = stop - start == len(word)
    for i in range(len(word)):
        same = same and UPPER[text[start + i]] == word[i]
    return same


@njit(cache=True)
def _split_alleles(
    letters: np.ndarray, alleles: np.ndarray, ref: int, alts: int, bounds: np.ndarray, changes: np.ndarray
) -> int:
    """Split ALT allele a, counted from 1, into the `changes` from `bounds[a - 1]` to `bounds[a]`.

    Returns the record's fate should no chosen haplotype carry any. No ALT at all is taken as `.`.
    """
    ref_start, ref_stop, fate = alleles[ref, 0], alleles[ref, 1], INVARIANT
    bounds[1], changes[0, 0], changes[0, 1] = 1, 0, NO_BASE
    for alt in range(1, alts + 1):
        start, stop = alleles[ref + alt, 0], alleles[ref + alt, 1]
        row, size = bounds[alt - 1], 1
        old, new = UPPER[letters[ref_start]], UPPER[letters[start]]
        if ref_stop - ref_start == 1 and (stop - start == 1 or not IS_BASE[new]):
            changes[row, 0] = 0
            changes[row, 1] = new if old != new and IS_BASE[old] and IS_BASE[new] else NO_BASE
        else:
            size = split_allele(letters[ref_start:ref_stop], letters[start:stop], changes[row:])
        bounds[alt] = row + size
        if changes[row, 1] != NO_BASE:
            fate = MONOMORPHIC
        elif fate == INVARIANT and not (
            (stop - start == 1 and new == _DOT)
            or spells(letters, start, stop, _ANY_ALLELE)
            or spells(letters, start, stop, _NON_REF)
        ):
            fate = NOT_SNP
    return fate


@njit(cache=True, inline="always")
def _set_bit(rows: np.ndarray, row: int, bit: np.uint64, value: bool) -> None:
    rows[np.uint64(row), bit >> np.uint64(6)] |= np.uint64(value) << (bit & np.uint64(63))


@njit(cache=True, nogil=True)
def _apply_rules(
    records: np.ndarray,
    letters: np.ndarray,
    alleles: np.ndarray,
    calls: np.ndarray,
    taken: np.ndarray,
    first_bit: np.ndarray,
    ploidy: int,
    inbred: bool,
    most_changes: int,
    states: SampleStates,
    out: Entries,
) -> tuple[int, int, int, int]:
    """Fill `out`. Returns the number of entries, then the fields of a `Refusal`."""
    fates, covered, places, entry_bases, flags, entry_carriers, entry_missing = out
    phase_sets, blocks = states
    words, haplotypes = entry_carriers.shape[1], taken.sum()
    bounds, changes = np.zeros(most_changes + 1, np.int64), np.zeros((most_changes, 2), np.int64)
    # Row 0 takes the missing calls, for carriers of REF need no row.
    carriers = np.zeros((most_changes + 1, words), np.uint64)
    entries = 0
    for i in range(len(records)):
        record = records[i]
        ref, first_call = (records[i - 1].alleles_end, records[i - 1].calls_end) if i else (0, 0)
        if record.blank or record.contig < 0:
            fates[i] = BLANK if record.blank else OTHER_CONTIG
            continue
        if not 0 <= record.position <= MAX_POSITION:
            return entries, BAD_POSITION, i, 0
        if not record.passed:
            fates[i] = FILTERED
            continue
        alts = record.alleles_end - ref - 1
        fate = _split_alleles(letters, alleles, ref, alts, bounds, changes)
        if not record.has_genotypes and fate != INVARIANT:
            fates[i] = UNCALLED
            continue
        if record.position == 0:  # It stands for a telomere.
            fates[i] = NOT_SNP
            continue
        alts, start, origin = max(alts, 1), record.position - 1, record.contig << SHIFT
        place = origin + start
        # `stop` grows with the samples' own blocks; `block_end` serves those that give no LEN.
        stop = start + max(1, alleles[ref, 1] - alleles[ref, 0])
        block_end = max(stop, record.end) if fate == INVARIANT else stop
        no_reads, has_lengths = record.no_reads and fate == INVARIANT, record.has_lengths
        for allele in range(alts + 1):
            for word in range(words):
                carriers[allele, word] = 0

        unphased, absent = False, 0
        for c in range(first_call, record.calls_end):
            # Unsigned indices spare the tests for negative ones.
            call = calls[np.uint64(c)]
            first, second, found, sample = call.first, call.second, call.ploidy, np.uint64(call.sample)
            row = np.uint64(first_bit[sample])
            if found != ploidy and found != 0 and not (inbred and found <= 2):
                return entries, BAD_PLOIDY, i, c
            if found == 0 and blocks[row, 0] < place < blocks[row, 1]:
                first = second = 0  # VCF 4.5 leaves out the calls within a sample's block.
            # Callers write 0/0 where they have no reads. A phased call with none was imputed.
            if (call.no_reads or no_reads) and (call.unphased or found == 1):
                first = -1
            if has_lengths and first == second == 0:
                if call.length > 0:
                    stop = max(stop, start + call.length)
                    blocks[row, 0], blocks[row, 1] = place, place + call.length
                elif found:
                    stop = max(stop, block_end)
            if first > alts or second > alts:
                return entries, BAD_ALLELE, i, c
            # Which calls are heterozygous cannot be predicted, so `&` and `|` take the place of branches.
            lacking = (first < 0) | (inbred & (first != second))
            heterozygous = (first != second) & (not lacking)
            if heterozygous & (not call.unphased) & (phase_sets[row, 0] != record.contig):
                phase_sets[row, 0], phase_sets[row, 1] = record.contig, call.phase_set
            unphased |= heterozygous & (call.unphased | (call.phase_set != phase_sets[row, 1]))
            if lacking:
                first = second = 0
                absent += taken[sample]
            _set_bit(carriers, first, row, lacking | (first != 0))
            if taken[sample] == 2:
                _set_bit(carriers, second, row + np.uint64(1), lacking | (second != 0))

        if absent == haplotypes:
            fates[i] = UNCALLED
            continue
        covered[i, 0], covered[i, 1] = place, origin + min(stop if has_lengths else block_end, MAX_POSITION)
        flag = FIRST | UNPHASED if unphased else FIRST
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
        fates[i] = fate
    return entries, FINE, 0, 0
