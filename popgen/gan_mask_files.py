"""Masks as they are saved: BED files, and FASTA files with a letter for each base."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pysam

from .errors import PopgenError
from .gan_mask_labels import Labels
from .gan_masks import MAX_POSITION, SHIFT, contig_key, runs, union
from .gan_panel import taken_for
from .tables import read_table, reading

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
        starts, ends = (np.sort(side + (contig << SHIFT), kind="stable") for side in (start, end))
        tiles = bool(2 * (starts[1:] == ends[:-1]).sum() > len(table) - len(index))
        rows, used = Labels(table, further, excludes=excludes, tiles=tiles).read()
        contig, intervals, columns = contig[rows], intervals[rows], columns | used
    return Mask(path, list(index), contig, intervals, taken_for(table, columns))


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
