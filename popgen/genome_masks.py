"""Masks as they are saved: BED files, whose further columns may tell good rows from bad, and FASTA files."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pysam

from .errors import PopgenError, some
from .genome_samples import taken_for
from .intervals import MAX_POSITION, SHIFT, contig_key, runs, union
from .tables import Table, is_number, read_table, reading

#: A column with more labels than this holds names. CallableLoci has six labels, 1000 Genomes seven.
MAX_LABELS = 20
#: The rows from which the layout of a BED file is told.
_TOP_ROWS = 100

#: Patterns for a label or a heading in lower case, with only its letters and digits.
_QUALITY = (
    r"cov(erage|ered)?|depth|dp|mapp(able|ability|ing)(quality)?|mapq|mq|qual(ity)?|conf(idence|ident)?"
)
_PASSES = r"callable|pass(ed|es|ing)?|accessible"
_PASSING = re.compile(rf"(is)?({_PASSES})(regions?|sites?|loci)?")
_FAILING = re.compile(
    rf".*fail.*|refn|(no[nt]?|un|in|zero|low|poor|bad|excess(ive)?)({_PASSES}|call(ed|s)?|data|mapped|{_QUALITY})"
    r"|high(cov(erage)?|depth|dp)"
)
#: Plain words, which among many names may be genes, as BAD is.
_PLAIN_PASSING = re.compile(r"ok(ay)?|good|keep|included?|covered|mappable|yes|true")
_PLAIN_FAILING = re.compile(r"bad|low|poor|drop|gap|(is)?(mask|exclude?|filter|reject|remove?)(ed)?|no|false")
#: A column that holds nothing but these initials is read as their words.
_INITIALS = {"y": "yes", "n": "no", "t": "true", "f": "false", "p": "pass"}
_NAME = re.compile(r"(gene|locus|region|feature)?(names?|id)|genes?|locus|loci")
_DEPTH = re.compile(r"(mean|median|read)?(depth|dp|cov(erage)?)")
#: How mosdepth labels rows by default.
_DEPTH_BIN = re.compile(r"\d+:(\d+|inf)")
_BLANK = {"", ".", "NA", "nan", "NaN"}

_BED_HEADINGS = {
    "contig": "chrom|chr|chromosome|contig|scaffold|seqnames?|seqid",
    "start": "chromstart|start|startpos(ition)?|begin|from",
    "end": "chromend|end|endpos(ition)?|stop|to",
}
#: The letter of a callable base, whose convention it is, and all the letters of that convention.
_ALPHABETS = {"P": ("1000 Genomes", "PNLHZQ0"), "3": ("SNPable", "0123N")}
#: Bases of a FASTA file that are held at a time.
_BLOCK = 1 << 22


@dataclass(frozen=True)
class Mask:
    """The intervals that a file makes callable or excludes. They may overlap and come in any order."""

    path: Path
    names: list[str]
    """Every contig that the file names."""
    contig: np.ndarray
    """(M,) indices into `names`."""
    intervals: np.ndarray
    """(M, 2) half-open pairs of positions from 0."""
    columns: str
    """How the file was read, for a summary."""

    def on(self, contigs: Mapping[str, int]) -> np.ndarray:
        """The set of intervals on these contigs, given as `contig_key` to number."""
        contig = np.array([contigs.get(contig_key(name), -1) for name in self.names])[self.contig]
        return union((self.intervals + (contig << SHIFT)[:, None])[contig >= 0])


def read_mask(path: Path, scratch: Path, *, excludes: bool = False) -> Mask:
    """Where a file tells good bases from bad, the mask holds the good ones or, with `excludes`, the bad.

    A FASTA file needs room in the folder `scratch` while it is read.
    """
    with reading(path) as file:
        is_fasta = file.read(1) == b">"
    return _read_fasta(path, scratch, excludes) if is_fasta else _read_bed(path, excludes)


def _read_bed(path: Path, excludes: bool) -> Mask:
    table = read_table(path, _BED_HEADINGS, width=3, numeric=True)
    columns = {"contig": 0, "start": 1, "end": 2}
    if len(table.candidates) == 3 and not all(i in table.candidates[name] for name, i in columns.items()):
        columns = {name: table.column(name, name) or 0 for name in columns}
    elif any(columns[name] not in found for name, found in table.candidates.items()):
        raise PopgenError(
            f"{path}: its columns are not in BED's order, so head them `chrom`, `start` and `end`; found "
            f"{', '.join(table.header):.200}"
        )
    start, end = table.integers(columns["start"], "start"), table.integers(columns["end"], "end")
    # R's GRanges count from 1, which their widths show.
    if (
        "width" in table.header
        and (table.numbers(table.header.index("width"), "width") == end - start + 1).all()
    ):
        start, columns["start, from 1"] = start - 1, columns.pop("start")
    if (wrong := (start < 0) | (end < start) | (end > MAX_POSITION)).any():
        row = wrong.argmax()
        raise table.error(
            row, f"expected 0 <= start <= end <= {MAX_POSITION:.0e}, found {start[row]} and {end[row]}"
        )
    names, lengths = runs(table.text(columns["contig"], "contig"))
    index = {name: i for i, name in enumerate(dict.fromkeys(names))}
    contig = np.repeat([index[name] for name in names], lengths)
    intervals = np.column_stack([start, end])
    if further := [i for i in range(len(table.cells)) if i not in columns.values()]:
        rows, used = Labels(table, further, contig, intervals, excludes=excludes).read()
        contig, intervals, columns = contig[rows], intervals[rows], columns | used
    return Mask(path, list(index), contig, intervals, taken_for(table, columns))


def _word(label: str) -> str:
    """`Low_Coverage` and `low coverage 12` are `lowcoverage`."""
    return re.sub(r"[\W_]\d+$|[\W_]", "", label.casefold())


class Labels:
    """The further columns of a BED file."""

    def __init__(
        self, table: Table, columns: list[int], contig: np.ndarray, intervals: np.ndarray, *, excludes: bool
    ) -> None:
        self.table, self.columns, self.excludes = table, columns, excludes
        self.contig, self.intervals = contig, intervals
        starts, ends = np.sort(intervals.T + (contig << SHIFT), kind="stable")
        #: Most rows begin where another ends, as in a file that describes every base rather than lists some.
        self.tiles = bool(2 * (starts[1:] == ends[:-1]).sum() > len(table) - contig.max() - 1)

    def read(self) -> tuple[np.ndarray, dict[str, int]]:
        """Which rows belong to the mask, and the columns that decided it, by what they were taken for."""
        rows, used = np.ones(len(self.table), bool), {}
        own = self._own_fields()
        for column in self.columns:
            cells = self.table.cells[column]
            labels = list(dict.fromkeys(cells.tolist()))
            if all(label in _BLANK or is_number(label) for label in labels):
                meant, what = self._by_depth(column, labels, own, rows), "depth (0 is not callable)"
            elif passing := self._passing(column, labels):
                meant = np.any([cells == label for label in passing], axis=0) != self.excludes
                what = f"status ({some(passing, 3)} passes)"
            else:
                continue
            if meant is not None:
                rows &= meant
                used[what] = column
        return rows, used

    def _heading(self, column: int) -> str:
        return _word(self.table.heading(column)) if self.table.header else ""

    def _unclear(self, column: int, cause: str) -> PopgenError:
        return PopgenError(
            f"{self.table.path}: {self.table.heading(column)} {cause}. Keep only the rows to "
            f"{'exclude' if self.excludes else 'use'} and their first three columns, or label the good rows "
            "CALLABLE."
        )

    def _own_fields(self) -> list[int]:
        """The columns that BED defines, which a strand shows: up to it, or those of BED8 to BED12."""
        top = [self.table.cells[column][:_TOP_ROWS].tolist() for column in self.columns[:5]]
        if len(top) < 3 or not set(top[2]) <= {"+", "-", "."}:
            return []
        thick = len(top) == 5 and all(
            a.isdecimal() and b.isdecimal() and (a == b == "0" or start <= int(a) <= int(b) <= end)
            for a, b, (start, end) in zip(top[3], top[4], self.intervals[:_TOP_ROWS].tolist(), strict=True)
        )
        return self.columns[: 9 if thick else 3]

    def _numbers_rows(self, column: int, labels: list[str]) -> bool:
        """Whether the column numbers loci or windows from 0, through the file or on each contig."""
        if len(labels) < 2 or not all(map(str.isdecimal, labels)):
            return False
        if not self.tiles and len(labels) == len(self.table):
            return True
        numbers = self.table.numbers(column, "number")
        restarts = (np.diff(self.contig) != 0) & (numbers[1:] == 0)
        return len(labels) > 2 and bool(((np.diff(numbers) == 1) | restarts).all())

    def _by_depth(
        self, column: int, labels: list[str], own: list[int], kept: np.ndarray
    ) -> np.ndarray | None:
        """The rows with reads, if the column holds depths and some of the `kept` rows have 0."""
        heading = self._heading(column)
        zeros = [label for label in labels if label not in _BLANK and not float(label.replace(",", "."))]
        if not zeros or _NAME.fullmatch(heading):
            return None
        if column == self.columns[0] and self._numbers_rows(column, labels):
            return None
        empty = np.any([self.table.cells[column] == label for label in {*zeros, *_BLANK}], axis=0)
        # Programs append the depth to the fields that they were given.
        first = self.columns.index(column) == (0 if self.excludes else len(own))
        if _DEPTH.fullmatch(heading) or _PASSING.fullmatch(heading) or (first and not heading):
            if self.excludes and empty.all():
                return None
            if self.excludes:
                raise self._unclear(column, "is 0 in some rows, which may be the rows to exclude or to keep")
            if empty.all():
                raise self._unclear(column, "is 0 in every row, so as a depth it leaves nothing callable")
            return ~empty
        if self.excludes or column in own or empty.all() or not (empty & kept).any():
            return None
        raise self._unclear(column, "is 0 in some rows. If it is a depth, head it `depth`; it may be a score")

    def _passing(self, column: int, labels: list[str]) -> list[str]:
        """The labels of callable rows; none if the column does not tell rows apart."""
        words, few = {label: _word(label) for label in labels}, len(labels) <= MAX_LABELS
        if set(words.values()) - {""} <= set(_INITIALS):
            words = {label: _INITIALS.get(word, word) for label, word in words.items()}

        def matching(pattern: re.Pattern[str], plain: re.Pattern[str]) -> list[str]:
            return [
                label for label, w in words.items() if pattern.fullmatch(w) or (few and plain.fullmatch(w))
            ]

        passing, failing = matching(_PASSING, _PLAIN_PASSING), matching(_FAILING, _PLAIN_FAILING)
        held, heading = f"holds {some(labels, 6)}", self._heading(column)
        if passing:
            # `yes` answers whatever the column asks, and a variant that passes may be one to exclude.
            answers = any(words[label] in ("yes", "true") for label in passing)
            if answers and not _PASSING.fullmatch(heading) and (self.excludes or heading):
                if self.excludes and column != self.columns[0] and not _PLAIN_FAILING.fullmatch(heading):
                    return []  # An annotation, as `bridge` in UCSC's table of gaps.
                raise self._unclear(column, f"{held}, which may mean callable or masked")
            plain = self.tiles or any("callable" in words[label] for label in passing)
            if self.excludes and (len(passing) == len(labels) or not plain):
                raise self._unclear(column, f"{held}, so it is unclear whether to exclude {passing[0]}")
            return passing
        if failing and not self.excludes:
            raise self._unclear(column, f"marks rows as failing ({some(failing, 3)}), and none as callable")
        if _PASSING.fullmatch(heading) and len(labels) > max(1, len(failing)):
            raise self._unclear(column, f"{held}, of unknown meaning")
        if column != self.columns[0]:
            return []
        if all(map(_DEPTH_BIN.fullmatch, labels)):
            if len(labels) > 1 or (labels[0].startswith("0:") and not self.excludes):
                raise self._unclear(column, f"holds bins of depth ({some(labels, 6)})")
        elif self.tiles and few and len(labels) > 1 and not self.excludes and not _NAME.fullmatch(heading):
            # Names may come again on another contig; classes do so on the same.
            distinct = set(zip(self.contig.tolist(), self.table.cells[column].tolist(), strict=True))
            if len(distinct) < len(self.table):
                raise self._unclear(
                    column, f"sorts adjoining rows into {some(labels, 6)}, of unknown meaning"
                )
        return []


def _inflated(path: Path) -> Iterator[bytes]:
    with reading(path) as file:
        yield from iter(lambda: file.read(_BLOCK), b"")


def _read_fasta(path: Path, scratch: Path, excludes: bool) -> Mask:
    seen = np.zeros(256, bool)
    is_good = np.isin(np.arange(256), list(("".join(_ALPHABETS) + "p").encode()))
    found = []
    # htslib reads in pieces only with an index, which it writes beside the file and cannot make for gzip.
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with (copy := Path(folder, "mask.fa")).open("wb") as file:
            file.writelines(_inflated(path))
        try:
            with pysam.FastaFile(str(copy)) as fasta:
                names = list(fasta.references)
                for contig, (name, length) in enumerate(zip(names, fasta.lengths, strict=True)):
                    for start in range(0, length, _BLOCK):
                        text = fasta.fetch(name, start, start + _BLOCK)
                        letters = np.frombuffer(text.encode(), np.uint8)
                        changes = np.flatnonzero(np.r_[True, letters[1:] != letters[:-1]])
                        seen[letters[changes]] = True
                        meant = is_good[letters[changes]] != excludes
                        flips = np.diff(meant, prepend=False, append=False)
                        found.append((contig, start + np.r_[changes, len(letters)][flips].reshape(-1, 2)))
        except (OSError, ValueError):
            raise PopgenError(
                f"{path}: cannot be read as FASTA. Wrap the lines of each sequence at one width."
            ) from None
    held = {chr(code).upper() for code in np.flatnonzero(seen).tolist()}
    for good, (source, alphabet) in _ALPHABETS.items():
        if good in held and held <= set(alphabet):
            contigs, pieces = zip(*found, strict=True)
            numbers = np.repeat(contigs, [len(piece) for piece in pieces])
            return Mask(path, names, numbers, np.concatenate(pieces), f"FASTA; {good} is callable ({source})")
    raise PopgenError(
        f"{path}: it holds {', '.join(sorted(held)) or 'no bases':.80}, but a mask in FASTA form marks "
        "callable bases with P (1000 Genomes) or 3 (SNPable). Give any other mask as a BED file."
    )
