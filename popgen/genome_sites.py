"""From alleles to sites: which positions are biallelic SNPs in the chosen haplotypes.

One pass over the genotype files, which leaves the alleles of the chosen samples on disk.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from . import genome_vcf_parser as parse
from .compute import track
from .errors import PopgenError, some
from .genome_spec import GenomeData
from .genome_store import Spool, word_count
from .genome_vcf import GenotypeFile
from .genome_vcf_parser import CONFLICT, FIRST, KEPT, MONOMORPHIC, MULTIALLELIC, NOT_SNP, PARTIAL, UNPHASED
from .intervals import MAX_POSITION, POSITION_BITS, SHIFT, bases, contig_key, natural, union
from .vcf import NO_BASE

MAX_CONTIGS = 4_000_000


class Contigs:
    """The contigs that the spec wants, numbered as they are met."""

    def __init__(self, data: GenomeData, files: Sequence[GenotypeFile]) -> None:
        self._data = data
        self._only, self._not = set(map(contig_key, data.contigs)), set(map(contig_key, data.exclude_contigs))
        self.names: list[str] = []
        self.numbers: dict[str, int] = {}
        self._seen: dict[bytes, int] = {}
        self._declared = [name for file in files for name in file.lengths]
        self._lengths: dict[str, tuple[int, Path]] = {}
        for file in files:
            for name, length in file.lengths.items():
                if length and self._wanted(key := contig_key(name)):
                    known, path = self._lengths.setdefault(key, (length, file.path))
                    if known != length:
                        raise PopgenError(
                            f"{file.path}: contig {name} has length {length:,}, but {known:,} in {path}. "
                            "The files must be on one assembly."
                        )

    def _wanted(self, key: str) -> bool:
        return key not in self._not and (not self._only or key in self._only)

    def number(self, spelled: bytes) -> int:
        """The number of the contig that a record names, or -1 if it is not wanted."""
        if spelled not in self._seen:
            name = spelled.decode(errors="replace").strip()
            key = contig_key(name)
            if name and self._wanted(key) and key not in self.numbers:
                if len(self.names) == MAX_CONTIGS:
                    raise PopgenError(f"data.vcf: more than the limit of {MAX_CONTIGS:,} contigs")
                self.numbers[key] = len(self.names)
                self.names.append(name)
            self._seen[spelled] = self.numbers.get(key, -1)
        return self._seen[spelled]

    def check_names(self, notes: list[str]) -> None:
        """After the files are read: refuse names in the spec that match nothing."""
        met = [name.decode(errors="replace") for name in self._seen]
        known = set(map(contig_key, met + self._declared))
        for setting in ("contigs", "exclude_contigs"):
            given = getattr(self._data, setting)
            unknown = [name for name in given if contig_key(name) not in known]
            if unknown and (setting == "contigs" or unknown == given):
                raise PopgenError(
                    f"data.{setting}: no contig {some(unknown)} in the files, which hold {some(met)}"
                )
            if unknown:
                notes.append(f"`exclude_contigs` names {some(unknown)}, which the files do not hold.")

    def sort(self) -> np.ndarray:
        """Renumber in natural order; returns the new number of each old one."""
        keys = sorted(self.numbers, key=natural)
        old = [self.numbers[key] for key in keys]
        self.names, self.numbers = [self.names[i] for i in old], {key: i for i, key in enumerate(keys)}
        return np.argsort(np.array(old, np.int64))

    def lengths(self) -> np.ndarray:
        """By the headers; 0 where they give none."""
        return np.array([self._lengths.get(key, (0,))[0] for key in self.numbers], np.int64)


class Ploidy(NamedTuple):
    copies: int
    where: str
    """The sample and the place that showed it."""


class Chunk:
    """Whole lines of a file. After `parse`, `stop` says whether a sample of another ploidy was met."""

    def __init__(self, file: GenotypeFile, text: bytes, first_number: int, contigs: Contigs) -> None:
        self.file, self.text, self.first_number = file, text, first_number
        self.bytes = np.frombuffer(text, np.uint8)
        self.ends = np.flatnonzero(self.bytes == parse.NEWLINE)
        changes, self.room = parse.index_lines(self.bytes, self.ends)
        firsts = np.flatnonzero(changes)
        numbers = [contigs.number(self._line(line).partition(b"\t")[0]) for line in firsts.tolist()]
        self.contig = np.repeat(numbers, np.diff(firsts, append=len(changes)))

    def _line(self, line: int) -> bytes:
        return self.text[self.ends[line - 1] + 1 if line else 0 : self.ends[line]]

    def parse(
        self, first_bit: np.ndarray, taken: np.ndarray, ploidy: int, inbred: bool, history: parse.History
    ) -> parse.Parsed:
        out = parse.Parsed.empty(len(self.ends), self.room.sum(), word_count(taken.sum()))
        entries, self.stop, self.line, self.sample, self.found = parse.parse_lines(
            self.bytes,
            self.ends,
            self.contig,
            self.room.max(),
            first_bit,
            taken,
            ploidy,
            inbred,
            history,
            out,
        )
        if self.stop not in (parse.FINE, parse.BAD_PLOIDY):
            raise self.error(self._mistake())
        return parse.Parsed(out.fate, out.covered, *(array[:entries] for array in out[2:]))

    def _cells(self) -> list[str]:
        return self._line(self.line).decode(errors="replace").rstrip("\r").split("\t")

    def where(self) -> str:
        """The sample and the place at which parsing stopped."""
        contig, position = self._cells()[:2]
        return f"sample {self.file.samples[self.sample]} on contig {contig} (position {position})"

    def error(self, cause: str) -> PopgenError:
        return PopgenError(f"{self.file.path}, {self.file.unit} {self.first_number + self.line}: {cause}")

    def _mistake(self) -> str:
        cells = self._cells()
        if self.stop == parse.STRAY_HEADER:
            return "a header line among the records. If files were joined, list them under `vcf` instead."
        if self.stop == parse.BAD_COLUMNS:
            found = f"expected {9 + len(self.file.samples)} tab-separated columns, found {len(cells)}"
            return f"{found}; is the file truncated or corrupt?"
        if self.stop == parse.BAD_POSITION:
            return f"expected a position from 1 to {MAX_POSITION:.0e}, found {cells[1]!r:.40}"
        call = f"{self.where()} has {cells[9 + self.sample]!r:.40}"
        if self.stop == parse.BAD_ALLELE:
            return f"{call}, an allele that ALT ({cells[4]:.40}) does not list"
        return f"{call}, which is no genotype; is the file truncated or corrupt?"


def chunks(file: GenotypeFile, contigs: Contigs) -> Iterator[tuple[Chunk, float]]:
    number = file.first_number
    for text, share in file.chunks():
        chunk = Chunk(file, text, number, contigs)
        number += len(chunk.ends)
        yield chunk, share


def _columns(file: GenotypeFile, taken: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """By column of the file: the first bit, and the number of haplotypes taken."""
    column = {name: i for i, name in enumerate(file.samples)}
    if absent := [name for name in taken if name not in column]:
        raise PopgenError(f"{file.path}: it lacks {some(absent)}. Every file must hold every chosen sample.")
    counts = np.array(list(taken.values()))
    table = np.zeros((2, len(column)), np.int64)
    table[:, [column[name] for name in taken]] = np.cumsum(counts) - counts, counts
    return table[0], table[1]


def _ploidy_error(chunk: Chunk, expected: Ploidy | None) -> PopgenError:
    words = {1: "haploid", 2: "diploid"}
    if chunk.found > 2 or expected is None:
        cause = f"{chunk.where()} has {chunk.found} alleles, and polyploid calls are not supported"
    else:
        cause = (
            f"mixed ploidy: {chunk.where()} is {words[chunk.found]}, but {expected.where} is "
            f"{words[expected.copies]}"
        )
    return chunk.error(
        f"{cause}. Leave out such contigs with `exclude_contigs`, or such samples in the panel."
    )


def find_ploidy(files: Sequence[GenotypeFile], samples: Sequence[str], contigs: Contigs) -> Ploidy:
    """The ploidy of the first call that any of these samples has. Diploid if there is none."""
    for file in files:
        columns = _columns(file, dict.fromkeys(samples, 1))
        for chunk, _ in chunks(file, contigs):
            chunk.parse(*columns, 0, False, parse.History.empty(len(samples)))
            if chunk.found > 2:
                raise _ploidy_error(chunk, None)
            if chunk.stop == parse.BAD_PLOIDY:
                return Ploidy(chunk.found, chunk.where())
    return Ploidy(2, "a sample with no calls")


class Entries:
    """Every carried change in the files (see `genome_vcf_parser`), in the order in which they were read."""

    def __init__(self, taken: Mapping[str, int], folder: Path, cleanup: ExitStack) -> None:
        self._taken = taken
        self.haplotypes = sum(taken.values())
        self.carriers = cleanup.enter_context(Spool(folder, word_count(self.haplotypes)))
        self.missing = cleanup.enter_context(Spool(folder, word_count(self.haplotypes)))
        self._places = cleanup.enter_context(Spool(folder, 1, np.int64))
        self._covered = cleanup.enter_context(Spool(folder, 2, np.int64))
        self.bases, self.flags = bytearray(), bytearray()
        self.fates = np.zeros(max(parse.CAUSES) + 1, np.int64)
        """The number of records that met each fate."""
        self._all_sites: set[int] = set()

    def read(self, files: Sequence[GenotypeFile], contigs: Contigs, ploidy: Ploidy, inbred: bool) -> None:
        columns = [_columns(file, self._taken) for file in files]
        history = parse.History.empty(self.haplotypes)
        sizes = [file.path.stat().st_size for file in files]
        with track(None, "Reading genotypes", total=sum(sizes), unit="B") as bar:
            for file, (first_bit, taken), size in zip(files, columns, sizes, strict=True):
                done = invariant = covered = stretches = 0
                met: set[int] = set()
                for chunk, share in chunks(file, contigs):
                    parsed = chunk.parse(first_bit, taken, ploidy.copies, inbred, history)
                    if chunk.stop == parse.BAD_PLOIDY:
                        raise _ploidy_error(chunk, ploidy)
                    self.carriers.append(parsed.carriers)
                    self.missing.append(parsed.missing)
                    self._places.append(parsed.place)
                    self.bases += parsed.base.tobytes()
                    self.flags += parsed.flags.tobytes()
                    self.fates += np.bincount(parsed.fate, minlength=len(self.fates))
                    called = union(parsed.covered)
                    self._covered.append(called)
                    invariant += bases(parsed.covered[parsed.fate == parse.INVARIANT])
                    covered, stretches = covered + bases(called), stretches + len(called)
                    met.update(np.unique(chunk.contig).tolist())
                    bar.update(int(min(share, 1) * size) - done)
                    done = int(min(share, 1) * size)
                # Taking samples out of a file also leaves invariant records, but scattered ones.
                if 2 * invariant > covered > 1.5 * stretches:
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


class Sites(NamedTuple):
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
def _judge(
    bounds: np.ndarray,
    bases: np.ndarray,
    flags: np.ndarray,
    carriers: np.ndarray,
    missing: np.ndarray,
    haplotypes: int,
    out: Sites,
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


def sites(entries: Entries, places: np.ndarray) -> Iterator[Sites]:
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
        block = Sites(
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
        _judge(bounds, bases[rows], flags[rows], carriers, missing, entries.haplotypes, block)
        yield block
        start = stop
