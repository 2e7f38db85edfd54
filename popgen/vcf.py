"""What both pipelines need of VCF and BCF files: the header, the text in pieces, the SNPs in an allele."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from .errors import PopgenError
from .intervals import MAX_POSITION
from .tables import reading

#: Files are read in pieces of this size, which outweighs the cost of a piece and is little memory.
CHUNK_BYTES = 1 << 22
#: A longer record is taken for damage, lest it fill the memory.
MAX_LINE_BYTES = 1 << 26
#: CHROM to FORMAT.
FIXED_COLUMNS = 9
BCF_MAGIC = b"BCF\2"

#: The base of a change that is no SNP: an indel, a symbolic allele and the like.
NO_BASE = 0
#: An allele with more mismatches than this is taken for other sequence, such as an inversion, and not for
#: SNPs. At a diversity of 1%, a haplotype of 100 bases passes it once in a million.
MAX_SNPS = 8
#: The same beside an indel. It is lower because a second indel also shows as a run of mismatches.
MAX_SNPS_BY_INDEL = 2

UPPER = np.frombuffer(bytes(range(256)).upper(), np.uint8)
# Digits are the alleles of simulators and of some PLINK exports.
IS_BASE = np.isin(UPPER, np.frombuffer(b"ACGT0123456789", np.uint8))


class NoHeader(PopgenError):
    """The file is no VCF, or has lost its start."""


@contextmanager
def quiet_htslib() -> Iterator[None]:
    """Keep htslib from printing: what it refuses, it also raises."""
    import pysam

    verbosity = pysam.set_verbosity(0)
    try:
        yield
    finally:
        pysam.set_verbosity(verbosity)


@contextmanager
def open_bcf(path: Path) -> Iterator[Any]:
    """The file as a `pysam.VariantFile`. Damage raises PopgenError."""
    import pysam

    try:
        with quiet_htslib(), pysam.VariantFile(str(path)) as file:
            yield file
    except (OSError, ValueError) as error:
        raise PopgenError(f"{path}: the BCF file is truncated or corrupt ({error})") from None


def magic_number(path: Path) -> bytes:
    """The first bytes of a file's content, which tell its format."""
    with reading(path) as file:
        return file.read(len(BCF_MAGIC))


def checked_samples(path: Path, names: Iterable[str]) -> list[str]:
    """A file's sample names, in one Unicode form. There must be some, and none twice."""
    samples = [unicodedata.normalize("NFC", name.strip()) for name in names]
    if not samples:
        raise PopgenError(f"{path}: the file holds no samples, and so no genotypes")
    name, count = Counter(samples).most_common(1)[0]
    if count > 1:
        raise PopgenError(f"{path}: sample {name} has {count} columns")
    return samples


def contig_lengths(header: Iterable[str]) -> dict[str, int]:
    """The contigs that these header lines declare; 0 where they give no length."""
    lengths = {}
    for line in header:
        if line.startswith("##contig=") and (name := re.search(r"[<,]\s*ID=([^,>]+)", line)):
            length = re.search(r"[<,]\s*length=([0-9]{1,13})\s*[,>]", line, re.I)
            lengths[name[1]] = min(int(length[1]), MAX_POSITION) if length else 0
    return lengths


class VcfText:
    """A VCF file, plain or compressed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: list[str] = []
        self.lacks_line_end = False
        """Whether `chunks` has had to supply the newline of the last line."""
        self._header_bytes, line = 0, ""
        with reading(path) as file:
            while not line.upper().startswith("#CHROM"):
                raw = file.readline(MAX_LINE_BYTES)
                line = raw.decode("utf-8-sig", "replace").strip()
                if not raw or (line and not line.startswith("#")):
                    raise NoHeader(
                        f"{path}: not a VCF, BCF or HDF5 file, or a truncated one: it has no `#CHROM` "
                        "header line"
                    )
                self._header_bytes += len(raw)
                self.header.append(line)
        if line.upper().split("\t")[:2] != ["#CHROM", "POS"]:
            raise PopgenError(f"{path}: the columns of a VCF must be separated by tabs")
        self.samples = checked_samples(path, line.split("\t")[FIXED_COLUMNS:])

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        """Whole lines of records, each ending in a newline, with the bytes of the file that are read."""
        with reading(self.path) as file:
            file.read(self._header_bytes)
            while chunk := file.read(CHUNK_BYTES):
                rest = b"" if chunk.endswith(b"\n") else file.readline(MAX_LINE_BYTES)
                if len(rest) == MAX_LINE_BYTES:
                    raise PopgenError(f"{self.path}: a line is beyond the limit of {MAX_LINE_BYTES:,} bytes")
                chunk += rest
                if not chunk.endswith(b"\n"):
                    # A file that stops after a tab was cut short; it does not end in an empty call.
                    chunk = chunk.rstrip(b"\t") + b"\n"
                    self.lacks_line_end = True
                yield chunk, os.lseek(file.fileno(), 0, os.SEEK_CUR)


@njit(cache=True)
def _gap(ref: np.ndarray, alt: np.ndarray) -> int:
    """The number of bases ahead of the one gap that leaves the fewest mismatches; the leftmost of equals."""
    shared = min(len(ref), len(alt))
    gap = mismatches = fewest = 0
    for i in range(shared):
        mismatches += int(UPPER[ref[i]] != UPPER[alt[i]])
        mismatches -= int(UPPER[ref[i - shared]] != UPPER[alt[i - shared]])
        if mismatches < fewest:
            gap, fewest = i + 1, mismatches
    return gap


@njit(cache=True)
def split_allele(ref: np.ndarray, alt: np.ndarray, changes: np.ndarray) -> int:
    """Write the allele's changes into `changes` as rows of (offset within REF, base), and count them.

    Callers such as freebayes join nearby variants in one allele.
    The changes are at least one, and at most `MAX_SNPS` or REF's length. An indel lies on the base before.
    """
    shared, indel = min(len(ref), len(alt)), len(ref) != len(alt)
    gap = _gap(ref, alt) if indel else shared
    anchor = max(gap - 1, 0) if indel else -1
    count = 0
    for i in range(shared):
        offset = i if i < gap else i + len(ref) - shared
        old, new = UPPER[ref[offset]], UPPER[alt[i if i < gap else i - shared]]
        if old == new or offset == anchor:
            continue
        if count == (MAX_SNPS_BY_INDEL if indel else MAX_SNPS) or not (IS_BASE[old] and IS_BASE[new]):
            count = anchor = 0
            break
        changes[count, 0], changes[count, 1] = offset, new
        count += 1
    if indel or not count:
        changes[count, 0], changes[count, 1] = max(anchor, 0), NO_BASE
        count += 1
    return count
