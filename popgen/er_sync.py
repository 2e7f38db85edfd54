"""PoPoolation2's sync format: contig, position, reference base, then A:T:C:G:N:deletion for each pool."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numba
import numpy as np
from xopen import xopen

from .er_data import BASES, Experiment, blocks
from .errors import PopgenError
from .tables import is_number, reading

CHUNK_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 20

_CELL = re.compile(r"\d{1,9}(:\d{1,9}){5}")
_MASKED = re.compile(r"\.(:\.){5}|[.-]")
_TAB, _NEWLINE, _RETURN, _SPACE, _HASH, _DASH, _DOT, _ZERO, _COLON = b"\t\n\r #-.0:"
#: Reads a sync file that was saved as CSV.
_AS_TABS = bytes.maketrans(b",;", b"\t\t"), b'"'


@dataclass(frozen=True)
class Sites:
    """Consecutive sites of a file."""

    contig: np.ndarray
    """Names, as objects."""
    pos: np.ndarray
    bases: np.ndarray
    """(site, sample, base): reads of A, T, C and G."""
    reference: np.ndarray
    """An index into BASES, or -1 if the reference base is not known."""


class CountsFile(Protocol):
    """A file of read counts."""

    path: Path
    samples: int
    names: list[str]
    """The samples' names, if the file has any."""
    columns: Sequence[int]
    """Each sample's column, counted from 1; none if the samples stand in rows."""
    repeats_positions: bool
    """Whether a position may stand on several lines."""
    dropped: dict[str, int]
    """Sites that `sites` left out, by cause."""
    notes: list[str]

    def sites(self, wanted: np.ndarray) -> Iterator[Sites]:
        """The file in pieces, with the `wanted` samples, counted from 0."""


def base_index(letters: np.ndarray) -> np.ndarray:
    """Indexes into BASES of text in either case; -1 for anything else."""
    matches = np.strings.upper(letters)[:, None] == BASES
    return np.where(matches.any(1), matches.argmax(1), -1)


_BASE_OF_BYTE = base_index(np.array([chr(byte) for byte in range(256)]))


class SyncFile:
    """Any columns after the counts, such as test statistics, are ignored."""

    first_column = 4
    repeats_positions = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.dropped: dict[str, int] = {}
        self.notes: list[str] = []
        header: list[str] = []
        with reading(path) as file:
            self._first_line, self._offset = 1, 0
            while raw := file.readline(MAX_LINE_BYTES):
                tabbed = raw if b"\t" in raw else raw.translate(*_AS_TABS)
                line = tabbed.decode("utf-8-sig", "replace").strip()
                cells = line.lstrip("#").split()
                if line.startswith("##fileformat=VCF"):
                    raise PopgenError(f"{path}: this is a VCF file; give it as `data.vcf`")
                if "\0" in line:
                    raise PopgenError(f"{path}: not plain text; save it as UTF-8, with tabs between cells")
                is_site = (
                    len(cells) > 2 and is_number(cells[1]) and (len(cells[2]) == 1 or line.count(":") > 2)
                )
                if (is_site or any(map(_CELL.fullmatch, cells))) and not line.startswith("#"):
                    break
                if len(cells) > 3:
                    header = line.lstrip("#\t ").split("\t") if "\t" in line else cells
                self._first_line, self._offset = self._first_line + 1, self._offset + len(raw)
                if self._first_line > 10_000:
                    break
            else:
                cells = []
            self._offset += 3 if raw.startswith(b"\xef\xbb\xbf") else 0
            self._is_csv = not any(map(_CELL.fullmatch, raw.decode(errors="replace").split()))
            top = self._tabbed(raw + file.read(MAX_LINE_BYTES)).decode("utf-8-sig", "replace").split("\n")
        cells, below = top[0].split() if cells else [], [row.split() for row in top[1:-1]]
        self._columns = len(cells)
        self.samples = max((i - 2 for i, cell in enumerate(cells) if _CELL.fullmatch(cell)), default=0)
        while 3 + self.samples < len(cells) and _holds_counts(3 + self.samples, cells, below):
            self.samples += 1
        if self.samples < 1:
            raise PopgenError(
                f"{path}: found no read counts. A sync line is a contig, a position, a base and, for each "
                "pool, A:T:C:G:N:deletion, separated by tabs. Frequencies alone will not do: the depth is "
                "needed, because it says how far each can be trusted. A table of both goes in "
                "`data.frequencies`."
            )
        self.columns: Sequence[int] = range(self.first_column, self.first_column + self.samples)
        self.names = [name.strip() for name in header[3 : 3 + self.samples]]

    def _tabbed(self, text: bytes) -> bytes:
        return text.translate(*_AS_TABS) if self._is_csv else text

    def sites(self, wanted: np.ndarray) -> Iterator[Sites]:
        line, rest = self._first_line, b""
        with reading(self.path) as file:
            file.read(self._offset)
            while True:
                fresh = self._tabbed(file.read(CHUNK_BYTES))
                text, _, rest = (rest + (fresh or b"\n")).rpartition(b"\n")
                if len(rest) > MAX_LINE_BYTES:
                    raise PopgenError(f"{self.path}: a line is longer than {MAX_LINE_BYTES:,} bytes")
                yield self._parsed(text + b"\n", line, wanted)
                line += text.count(b"\n") + 1
                if not fresh:
                    break
        # Many whole files lack their last line end, but not their last columns of statistics.
        if 0 < len(cells := text.split()) < self._columns and not cells[0].startswith(b"#"):
            raise PopgenError(
                f"{self.path}, line {line - 1}: expected {self._columns} columns, as on the first line, "
                f"found {len(cells)}; is the file cut off?"
            )

    def _parsed(self, text: bytes, line: int, wanted: np.ndarray) -> Sites:
        spans, pos, bases, letters, bad = _parse(np.frombuffer(text, np.uint8), self.samples)
        if bad >= 0:
            number = line + text.count(b"\n", 0, bad)
            cells = text[bad : text.index(b"\n", bad)].decode(errors="replace")
            raise PopgenError(f"{self.path}, line {number}: {_fault(cells, self.samples)}")
        starts = np.flatnonzero(spans[:, 1])
        names = [text[start:stop].decode(errors="replace") for start, stop in spans[starts]]
        contig = np.repeat(np.array(names, object), np.diff(starts, append=len(pos)))
        return Sites(contig, pos, bases[:, wanted], _BASE_OF_BYTE[letters])


def _holds_counts(column: int, first: list[str], below: list[list[str]]) -> bool:
    """A lone `.` or `-` is a masked sample or a missing statistic; the lines below tell which."""
    cells = (row[column] for row in [first, *below] if len(row) > column and not row[0].startswith("#"))
    return next((cell.count(":") > 1 for cell in cells if cell not in (".", "-")), True)


def _fault(line: str, samples: int) -> str:
    """Why the parser stopped at a line."""
    cells = line.split()
    if len(cells) > 1 and not re.fullmatch(r"\d{1,18}", cells[1]):
        return f"expected a position in column 2, found {cells[1]!r:.40}"
    for column, cell in enumerate(cells[3 : 3 + samples], 4):
        if not (_CELL.fullmatch(cell) or _MASKED.fullmatch(cell)):
            return f"expected six counts, A:T:C:G:N:deletion, in column {column}, found {cell!r:.40}"
    if len(cells) < 3 + samples:
        return (
            f"expected {3 + samples} columns, as on the first line, found {len(cells)}; is the file cut off?"
        )
    return f"has more columns of counts than the {samples} of the first line"


@numba.njit(cache=True, nogil=True, inline="always")
def _skip(text: np.ndarray, at: int, blank: bool) -> int:
    """Go past a run of blanks, or past a word."""
    while text[at] != _NEWLINE and (text[at] == _TAB or text[at] == _SPACE or text[at] == _RETURN) == blank:
        at += 1
    return at


@numba.njit(cache=True, nogil=True, inline="always")
def _number(text: np.ndarray, at: int) -> tuple[int, int]:
    value = 0
    while _ZERO <= text[at] <= _ZERO + 9:
        value = 10 * value + (text[at] - _ZERO)
        at += 1
    return value, at


@numba.njit(cache=True, nogil=True)
def _parse(text: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Whole lines as: the span of each contig name that differs from the last; positions; counts; reference
    letters; and the offset of the first bad line, or -1."""
    most = min((text == _NEWLINE).sum(), len(text) // (2 * samples) + 1)
    spans, pos = np.zeros((most, 2), np.int64), np.empty(most, np.int64)
    bases, letters = np.zeros((most, samples, 4), np.uint32), np.zeros(most, np.uint8)
    at, site, name_start, name_stop = 0, 0, 0, 0
    while at < len(text):
        start = at = _skip(text, at, True)
        if text[at] != _NEWLINE and text[at] != _HASH:
            at = _skip(text, at, False)
            same = at - start == name_stop - name_start
            for offset in range(at - start):
                same = same and text[start + offset] == text[name_start + offset]
            if not same:
                spans[site, 0], spans[site, 1] = name_start, name_stop = start, at
            word = _skip(text, at, True)
            pos[site], at = _number(text, word)
            good = 0 < at - word <= 18 and at == _skip(text, at, False)
            at = _skip(text, at, True)
            letters[site], at = text[at], _skip(text, at, False)
            for sample in range(samples):
                at = _skip(text, at, True)
                if text[at] == _DOT or text[at] == _DASH:
                    word, at = at, _skip(text, at, False)
                    good &= at - word == 1 or at - word == 11
                    for offset in range(at - word if at - word > 1 else 0):
                        good &= text[word + offset] == (_COLON if offset % 2 else _DOT)
                    continue
                for base in range(6):
                    word = at
                    value, at = _number(text, word)
                    good &= 0 < at - word <= 9
                    if base < 4:
                        bases[site, sample, base] = value
                    if base < 5 and text[at] == _COLON:
                        at += 1
                    elif base < 5:
                        good = False
                good &= at == _skip(text, at, False)
            word = _skip(text, at, True)
            colons = 0
            for offset in range(word, _skip(text, word, False)):
                colons += text[offset] == _COLON
            if not good or colons == 5:
                return spans, pos, bases, letters, start
            site += 1
        while text[at] != _NEWLINE:
            at += 1
        at += 1
    return spans[:site], pos[:site], bases[:site], letters[:site], -1


def write_sync(path: Path, data: Experiment) -> None:
    """Write an experiment with a header that names its samples; a name ending in .gz is compressed."""
    samples = data.samples
    names = [f"R{r + 1}_G{g}" for r, g in zip(samples.replicate, samples.generation, strict=True)]
    with xopen(path, "wb", threads=0) as file:
        file.write("\t".join(["#chr", "pos", "ref", *names]).encode() + b"\n")
        for rows in blocks(len(data), 2048):
            part = data[rows]
            lines = _format(part.alleles, part.counts, part.depth).tobytes().decode().splitlines()
            sites = zip(part.contig, part.pos, BASES[part.alleles.min(1)], lines, strict=True)
            file.write(
                "".join(f"{data.contigs[c]}\t{p}\t{ref}{line}\n" for c, p, ref, line in sites).encode()
            )


@numba.njit(cache=True, nogil=True)
def _format(alleles: np.ndarray, counts: np.ndarray, depth: np.ndarray) -> np.ndarray:
    text, at = np.empty(counts.size * 20 + len(counts), np.uint8), 0
    for site in range(len(counts)):
        for sample in range(counts.shape[1]):
            tracked, total = int(counts[site, sample]), int(depth[site, sample])
            for base in range(6):
                value = tracked * (base == alleles[site, 0]) + (total - tracked) * (base == alleles[site, 1])
                text[at] = _COLON if base else _TAB
                digits = 1 + (value > 9) + (value > 99) + (value > 999) + (value > 9999)
                for place in range(digits, 0, -1):
                    text[at + place] = _ZERO + value % 10
                    value //= 10
                at += digits + 1
        text[at] = _NEWLINE
        at += 1
    return text[:at]
