"""One pass over the genotype files, and from its entries to sites: which positions are biallelic SNPs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from . import genome_calls as rules
from .compute import track
from .errors import PopgenError, some
from .genome_calls import (
    CONFLICT,
    FIRST,
    KEPT,
    MONOMORPHIC,
    MULTIALLELIC,
    NOT_SNP,
    PARTIAL,
    UNPHASED,
    Entries,
    GenotypeFile,
    Records,
    Refusal,
    SampleStates,
    Selection,
    to_entries,
)
from .genome_spec import GenomeData
from .genome_store import Spool, word_count
from .intervals import MAX_POSITION, POSITION_BITS, SHIFT, ContigFilter, bases, contig_key, natural, union
from .vcf import NO_BASE

#: A contig's number must fit above the position in a place.
MAX_CONTIGS = 4_000_000
#: A file reports invariant sites if they are most of its bases, and its records adjoin in stretches of more
#: than this mean length. Taking samples out of a file also leaves invariant records, but scattered ones.
MIN_ALL_SITES_STRETCH = 1.5


class Contigs:
    """The contigs that the spec wants, numbered as they are met."""

    def __init__(self, data: GenomeData, files: Sequence[GenotypeFile]) -> None:
        self._filter = ContigFilter(data.contigs, data.exclude_contigs)
        self.names: list[str] = []
        self.numbers: dict[str, int] = {}
        self._seen: dict[bytes, int] = {}
        self._declared = [name for file in files for name in file.lengths]
        self._lengths: dict[str, tuple[int, Path]] = {}
        for file in files:
            for name, length in file.lengths.items():
                if length and self._filter.wants(name):
                    known, path = self._lengths.setdefault(contig_key(name), (length, file.path))
                    if known != length:
                        raise PopgenError(
                            f"{file.path}: contig {name} has length {length:,}, but {known:,} in {path}. "
                            "The files must be on one assembly."
                        )

    def number(self, spelled: bytes) -> int:
        """The number of the contig that a record names, or -1 if it is not wanted."""
        if spelled not in self._seen:
            name = spelled.decode(errors="replace").strip()
            key = contig_key(name)
            if name and self._filter.wants(name) and key not in self.numbers:
                if len(self.names) == MAX_CONTIGS:
                    raise PopgenError(f"data.vcf: more than the limit of {MAX_CONTIGS:,} contigs")
                self.numbers[key] = len(self.names)
                self.names.append(name)
            self._seen[spelled] = self.numbers.get(key, -1)
        return self._seen[spelled]

    def check_names(self) -> list[str]:
        """After the files are read: refuse names in the spec that match nothing. Returns notes."""
        return self._filter.check_names(
            [name.decode(errors="replace") for name in self._seen], self._declared
        )

    def sort(self) -> np.ndarray:
        """Renumber in natural order; returns the new number of each old one."""
        keys = sorted(self.numbers, key=natural)
        old = [self.numbers[key] for key in keys]
        self.names, self.numbers = [self.names[i] for i in old], {key: i for i, key in enumerate(keys)}
        return np.argsort(np.array(old, np.int64))

    def whole(self) -> np.ndarray:
        """The intervals that cover each contig, however long."""
        return (np.arange(len(self.names))[:, None] << SHIFT) + np.array([0, POSITION_BITS])

    def without_records(self, names: Sequence[str] | None) -> dict[str, int]:
        """The lengths of the wanted contigs with no record, among these or else the headers'."""
        keys = {contig_key(name): name for name in (self._declared if names is None else names)}
        return {
            keys[key]: self._lengths.get(key, (0,))[0]
            for key in sorted(keys.keys() - self.numbers.keys())[: MAX_CONTIGS - len(self.names)]
            if self._filter.wants(keys[key])
        }

    def lengths(self) -> np.ndarray:
        """By the headers; 0 where they give none."""
        return np.array([self._lengths.get(key, (0,))[0] for key in self.numbers], np.int64)


class Ploidy(NamedTuple):
    copies: int
    where: str
    """The sample and the place that showed it."""


def _ploidy_error(record: str, found: Ploidy, expected: Ploidy | None) -> PopgenError:
    words = {1: "haploid", 2: "diploid"}
    if found.copies > 2 or expected is None:
        cause = f"{found.where} has {found.copies} alleles, and polyploid calls are not supported"
    else:
        cause = (
            f"mixed ploidy: {found.where} is {words[found.copies]}, but {expected.where} is "
            f"{words[expected.copies]}"
        )
    return PopgenError(
        f"{record}: {cause}. Leave out such contigs with `exclude_contigs`, or such samples in the panel."
    )


class Batch(NamedTuple):
    """Records of a file and their entries, which stop short at a call of another ploidy."""

    block: Records
    entries: Entries
    other_ploidy: Ploidy | None
    last_record: str
    """The file and the number of the record with that call."""


def select(file: GenotypeFile, taken: Mapping[str, int], contigs: Contigs, ploidy: int) -> Selection:
    """The selection of so many haplotypes from each of these samples, in their order."""
    column = {name: i for i, name in enumerate(file.samples)}
    if absent := [name for name in taken if name not in column]:
        raise PopgenError(f"{file.path}: it lacks {some(absent)}. Every file must hold every chosen sample.")
    counts = np.array(list(taken.values()))
    table = np.zeros((2, len(column)), np.int64)
    table[:, [column[name] for name in taken]] = np.cumsum(counts) - counts, counts
    return Selection(contigs.number, taken=table[1], first_bit=table[0], ploidy=ploidy)


def batches(
    file: GenotypeFile, selection: Selection, contigs: Contigs, states: SampleStates
) -> Iterator[Batch]:
    """The file's entries, up to its end or a call of another ploidy."""
    number = file.first_number
    for block in file.read(selection):
        entries, refusal = to_entries(block, selection, states)
        if refusal:
            record = f"{file.path}, {file.unit} {number + refusal.record}"
            yield Batch(block, entries, _refused_call(file, block, refusal, contigs, record), record)
            return
        yield Batch(block, entries, None, "")
        number += len(block.records)


def _refused_call(
    file: GenotypeFile, block: Records, refusal: Refusal, contigs: Contigs, record: str
) -> Ploidy:
    """The ploidy of a call that was refused for it. Any other refusal is an error."""
    contig, position, alleles_end = block.records[refusal.record][
        ["contig", "position", "alleles_end"]
    ].item()
    if refusal.cause == rules.BAD_POSITION:
        raise PopgenError(f"{record}: expected a position from 1 to {MAX_POSITION:.0e}, found {position}")
    call = block.calls[refusal.call]
    where = f"sample {file.samples[call['sample']]} on contig {contigs.names[contig]} (position {position})"
    if refusal.cause == rules.BAD_PLOIDY:
        return Ploidy(int(call["ploidy"]), where)
    ref = block.records["alleles_end"][refusal.record - 1] if refusal.record else 0
    alts = b",".join(
        block.letters[start:stop].tobytes() for start, stop in block.alleles[ref + 1 : alleles_end]
    )
    alleles = ["." if allele < 0 else str(allele) for allele in (call["first"], call["second"])]
    genotype = ("/" if call["unphased"] else "|").join(alleles[: call["ploidy"]])
    raise PopgenError(
        f"{record}: {where} has {genotype!r}, an allele that ALT "
        f"({alts.decode(errors='replace') or '.':.40}) does not list"
    )


def find_ploidy(files: Sequence[GenotypeFile], samples: Sequence[str], contigs: Contigs) -> Ploidy:
    """The ploidy of the first call that any of these samples has. Diploid if there is none."""
    for file in files:
        selection = select(file, dict.fromkeys(samples, 1), contigs, ploidy=0)
        for batch in batches(file, selection, contigs, SampleStates.empty(len(samples))):
            if found := batch.other_ploidy:
                if found.copies > 2:
                    raise _ploidy_error(batch.last_record, found, None)
                return found
    return Ploidy(2, "a sample with no calls")


class SpooledEntries:
    """Every entry of the files (see `genome_calls`), on disk in the order in which they were read."""

    def __init__(self, taken: Mapping[str, int], folder: Path, cleanup: ExitStack) -> None:
        self._taken = taken
        self.haplotypes = sum(taken.values())
        self.carriers = cleanup.enter_context(Spool(folder, word_count(self.haplotypes)))
        self.missing = cleanup.enter_context(Spool(folder, word_count(self.haplotypes)))
        self._places = cleanup.enter_context(Spool(folder, 1, np.int64))
        self._covered = cleanup.enter_context(Spool(folder, 2, np.int64))
        self.bases, self.flags = bytearray(), bytearray()
        self.fates = np.zeros(max(rules.CAUSES) + 1, np.int64)
        """The number of records that met each fate."""
        self._all_sites: set[int] = set()

    def read(self, files: Sequence[GenotypeFile], contigs: Contigs, ploidy: Ploidy, inbred: bool) -> None:
        selections = [select(file, self._taken, contigs, ploidy.copies) for file in files]
        states = SampleStates.empty(self.haplotypes)
        size = sum(file.path.stat().st_size for file in files)
        with track(None, "Reading genotypes", total=size, unit="B") as bar:
            for file, selection in zip(files, selections, strict=True):
                done = invariant = covered = stretches = 0
                met: set[int] = set()
                for block, entries, other, record in batches(
                    file, selection._replace(inbred=inbred), contigs, states
                ):
                    if other:
                        raise _ploidy_error(record, other, ploidy)
                    self.carriers.append(entries.carriers)
                    self.missing.append(entries.missing)
                    self._places.append(entries.place)
                    self.bases += entries.base.tobytes()
                    self.flags += entries.flags.tobytes()
                    self.fates += np.bincount(entries.fate, minlength=len(self.fates))
                    called = union(entries.covered)
                    self._covered.append(called)
                    invariant += bases(entries.covered[entries.fate == rules.INVARIANT])
                    covered, stretches = covered + bases(called), stretches + len(called)
                    met.update(np.unique(block.records["contig"]).tolist())
                    bar.update(block.bytes_read - done)
                    done = block.bytes_read
                if 2 * invariant > covered > MIN_ALL_SITES_STRETCH * stretches:
                    self._all_sites |= met - {-1}

    def places(self, renumbered: np.ndarray) -> np.ndarray:
        return _renumber(self._places, renumbered).ravel()

    def coverage(self, renumbered: np.ndarray) -> np.ndarray | None:
        """The callable intervals if any file reports invariant sites; other files' contigs are whole."""
        if not self._all_sites:
            return None
        whole = np.delete(renumbered, sorted(self._all_sites))[:, None] << SHIFT
        return union(np.r_[_renumber(self._covered, renumbered), whole + np.array([0, POSITION_BITS])])


def _renumber(spool: Spool, renumbered: np.ndarray) -> np.ndarray:
    places = spool.read(0, spool.rows)
    for start in range(0, len(places), spool.block_rows):
        block = places[start : start + spool.block_rows]
        block[:] = (renumbered[block >> SHIFT] << SHIFT) | (block & POSITION_BITS)
    return places


class SiteBlock(NamedTuple):
    """A block of sites, in the order of their places."""

    place: np.ndarray
    fate: np.ndarray
    records: np.ndarray
    unphased: np.ndarray
    minor: np.ndarray
    """The count of the rarer allele."""
    called: np.ndarray
    alleles: np.ndarray
    missing: np.ndarray


@njit(cache=True)
def _bits(word: np.uint64) -> int:
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@njit(cache=True, inline="always")
def _carriers_of(
    base: int, first: int, stop: int, word: int, bases: np.ndarray, flags: np.ndarray, carriers: np.ndarray
) -> tuple[np.uint64, np.uint64]:
    """The haplotypes with this base in any of a site's entries, and those on which repeats of it disagree."""
    anywhere = in_some = np.uint64(0)
    in_all = ~np.uint64(0)
    for entry in range(first, stop):
        if bases[entry] == base:
            anywhere |= carriers[entry, word]
            if not flags[entry] & PARTIAL:
                in_some |= carriers[entry, word]
                in_all &= carriers[entry, word]
    return anywhere, in_some & ~in_all


@njit(cache=True, nogil=True)
def _classify_sites(
    bounds: np.ndarray,
    bases: np.ndarray,
    flags: np.ndarray,
    carriers: np.ndarray,
    missing: np.ndarray,
    haplotypes: int,
    out: SiteBlock,
) -> None:
    """Site s has the entries from `bounds[s]` to `bounds[s + 1]`. A call missing in any is missing."""
    _, fates, records, unphased, minor, called, site_alleles, site_missing = out
    words = carriers.shape[1]
    for site in range(len(bounds) - 1):
        first, stop = bounds[site], bounds[site + 1]
        low = high = first
        for entry in range(first, stop):
            records[site] += flags[entry] & FIRST
            unphased[site] |= flags[entry] & UNPHASED != 0
            low = entry if bases[entry] < bases[low] else low
            high = entry if bases[entry] > bases[high] else high
            for word in range(words):
                site_missing[site, word] |= missing[entry, word]
        third = conflict = False
        absent = ones = others = 0
        for word in range(words):
            made = ~site_missing[site, word]
            absent += _bits(~made)
            upper, clash = _carriers_of(bases[high], first, stop, word, bases, flags, carriers)
            site_alleles[site, word] = upper & made
            ones += _bits(upper & made)
            conflict |= clash & made != 0
            if low != high:
                lower, clash = _carriers_of(bases[low], first, stop, word, bases, flags, carriers)
                others += _bits(lower & made)
                third |= lower & upper & made != 0
                conflict |= clash & made != 0
        for entry in range(first, stop):
            third |= bases[low] < bases[entry] < bases[high]
        total = haplotypes - absent
        called[site], minor[site] = total, min(ones, total - ones)
        if bases[high] == NO_BASE:
            fates[site] = NOT_SNP
        elif third or bases[low] == NO_BASE or (low != high and ones + others < total):
            fates[site] = MULTIALLELIC
        elif conflict:
            fates[site] = CONFLICT
        else:
            fates[site] = KEPT if minor[site] else MONOMORPHIC


def sites(entries: SpooledEntries, places: np.ndarray) -> Iterator[SiteBlock]:
    """Gather the entries, which lie at `places`, into sites. Sorts `places`."""
    order = np.argsort(places, kind="stable") if (places[1:] < places[:-1]).any() else None
    if order is not None:
        places.sort(kind="stable")
    bases, flags = np.frombuffer(entries.bases, np.uint8), np.frombuffer(entries.flags, np.uint8)
    start = 0
    while start < len(places):
        last = places[min(start + entries.carriers.block_rows, len(places)) - 1]
        stop = int(np.searchsorted(places, last, side="right"))
        rows = np.arange(start, stop) if order is None else order[start:stop]
        bounds = np.flatnonzero(np.diff(places[start:stop], prepend=-1, append=-1))
        count, words = len(bounds) - 1, entries.carriers.width
        block = SiteBlock(
            place=places[start + bounds[:-1]],
            fate=np.zeros(count, np.uint8),
            records=np.zeros(count, np.int64),
            unphased=np.zeros(count, bool),
            minor=np.zeros(count, np.int16),
            called=np.zeros(count, np.int16),
            alleles=np.zeros((count, words), np.uint64),
            missing=np.zeros((count, words), np.uint64),
        )
        carriers, missing = entries.carriers.take(rows), entries.missing.take(rows)
        _classify_sites(bounds, bases[rows], flags[rows], carriers, missing, entries.haplotypes, block)
        yield block
        start = stop
