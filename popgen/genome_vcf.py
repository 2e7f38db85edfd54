"""Genotype files of each kind (VCF, BCF, scikit-allel's HDF5), all served as lines of VCF."""

import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .errors import PopgenError
from .intervals import MAX_POSITION, runs
from .tables import reading

CHUNK_BYTES = 1 << 22
MAX_LINE_BYTES = 1 << 26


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


class GenotypeFile:
    """A file's header, and its records as text."""

    #: What an error calls a record's number, and the number of the first.
    unit = "record"
    first_number = 1
    has_names = True
    has_phase = True
    #: Whether `chunks` has had to supply the newline of the last line.
    lacks_line_end = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.samples: list[str] = []
        self.lengths: dict[str, int] = {}
        """The contigs of the header; 0 where it gives no length."""
        self.read_header()
        if not self.samples:
            raise PopgenError(f"{path}: the file holds no samples, and so no genotypes")
        self.samples = [unicodedata.normalize("NFC", name.strip()) for name in self.samples]
        name, count = Counter(self.samples).most_common(1)[0]
        if count > 1:
            raise PopgenError(f"{path}: sample {name} has {count} columns")

    def read_header(self) -> None:
        raise NotImplementedError

    def chunks(self) -> Iterator[tuple[bytes, float]]:
        """Whole lines, each ending in a newline, with the share of the file that is read."""
        raise NotImplementedError

    def _note_contig(self, line: str) -> None:
        if line.startswith("##contig=") and (name := re.search(r"[<,]\s*ID=([^,>]+)", line)):
            length = re.search(r"[<,]\s*length=([0-9]{1,13})\s*[,>]", line, re.I)
            self.lengths[name[1]] = min(int(length[1]), MAX_POSITION) if length else 0


class _Vcf(GenotypeFile):
    unit = "line"

    def read_header(self) -> None:
        self._header_bytes = 0
        with reading(self.path) as file:
            while raw := file.readline(MAX_LINE_BYTES):
                self._header_bytes += len(raw)
                self.first_number += 1
                line = raw.decode("utf-8-sig", "replace").strip()
                if line.upper().startswith("#CHROM"):
                    if line.upper().split("\t")[:2] != ["#CHROM", "POS"]:
                        raise PopgenError(f"{self.path}: the columns of a VCF must be separated by tabs")
                    self.samples = line.split("\t")[9:]
                    return
                if line and not line.startswith("#"):
                    break
                self._note_contig(line)
        raise NoHeader(
            f"{self.path}: not a VCF, BCF or HDF5 file, or a truncated one: it has no `#CHROM` header line"
        )

    def chunks(self) -> Iterator[tuple[bytes, float]]:
        size = self.path.stat().st_size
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
                yield (
                    chunk,
                    os.lseek(file.fileno(), 0, os.SEEK_CUR) / size,
                )


class _Bcf(GenotypeFile):
    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pysam

        try:
            with quiet_htslib(), pysam.VariantFile(str(self.path)) as file:
                yield file
        except (OSError, ValueError) as error:
            raise PopgenError(f"{self.path}: the BCF file is truncated or corrupt ({error})") from None

    def read_header(self) -> None:
        with self._open() as file:
            self.samples = list(file.header.samples)
            for line in str(file.header).splitlines():
                self._note_contig(line)

    def chunks(self) -> Iterator[tuple[bytes, float]]:
        count = CHUNK_BYTES // (100 + 20 * len(self.samples)) + 1
        with self._open() as file:
            while text := "".join(map(str, itertools.islice(file, count))):
                yield text.encode(), (file.tell() >> 16) / self.path.stat().st_size


class _Allel(GenotypeFile):
    """scikit-allel's layout. pg-gan writes only CHROM, POS and GT; phase is never stored."""

    has_phase = False
    _DIGITS = np.array([b".", *(b"%d" % allele for allele in range(100))])

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise PopgenError(f"{self.path}: the HDF5 file is truncated or corrupt ({error})") from None

    def read_header(self) -> None:
        with self._open() as file:
            for name in ("calldata/GT", "variants/POS", "variants/CHROM"):
                if name not in file:
                    raise PopgenError(f"{self.path}: `{name}` is missing; expected scikit-allel's layout")
            shape = file["calldata/GT"].shape
            self.has_names = "samples" in file
            fields = [
                file[f"variants/{name}"]
                for name in ("CHROM", "POS", "REF", "ALT")
                if name in file["variants"]
            ]
            agree = len(shape) in (2, 3) and all(len(field) == shape[0] for field in fields)
            if not agree or (self.has_names and len(file["samples"]) != shape[1]):
                raise PopgenError(f"{self.path}: the sizes of `calldata/GT`, `variants` and `samples` differ")
            if self.has_names:
                self.samples = [name.decode(errors="replace") for name in file["samples"][:].astype("S")]
            else:
                self.samples = [f"column {i + 1}" for i in range(shape[1])]

    def chunks(self) -> Iterator[tuple[bytes, float]]:
        with self._open() as file:
            variants, calls = file["variants"], file["calldata/GT"]
            step = CHUNK_BYTES // (4 * len(self.samples)) + 1
            # Whole chunks of the dataset, lest each be inflated many times.
            block = max(step, calls.chunks[0] if calls.chunks else 0)
            for first in range(0, len(calls), block):
                genotypes = np.atleast_3d(calls[first : first + block])
                for start in range(0, len(genotypes), step):
                    part = genotypes[start : start + step]
                    rows = slice(first + start, first + start + len(part))
                    yield self._lines(variants, rows, part), rows.stop / len(calls)

    def _lines(self, variants: h5py.Group, rows: slice, calls: np.ndarray) -> bytes:
        contigs = variants["CHROM"][rows].astype("S")
        count = len(contigs)
        calls = calls.astype(np.int16).clip(-1, 99)
        if "REF" in variants and "ALT" in variants:
            refs = variants["REF"][rows].astype("S").tolist()
            known = variants["ALT"][rows].astype("S").reshape(count, -1).tolist()
            alts = [list(filter(None, row)) or [b"."] for row in known]
        else:
            refs, alts = [b"A"] * count, [[b"C", b"G", b"T"]] * count
        passed = variants["FILTER_PASS"][rows] if "FILTER_PASS" in variants else np.ones(count, bool)

        cells = np.zeros((*calls.shape, 3), np.uint8)
        cells[..., 0] = ord("|")
        cells[..., 0, 0] = ord("\t")
        cells[..., 1:] = self._DIGITS[calls + 1][..., None].view(np.uint8)
        # A lower ploidy is stored as an allele that is missing all along the contig.
        lengths = runs(contigs)[1]
        absent = np.maximum.reduceat(calls, np.cumsum(lengths) - lengths)[..., 1:] < 0
        cells[:, :, 1:][np.repeat(absent, lengths, axis=0)] = 0
        text = np.column_stack([cells.reshape(count, -1), np.full(count, ord("\n"), np.uint8)])
        genotypes = text[text > 0].tobytes().splitlines()
        # scikit-allel keeps only the first three ALT alleles.
        lost = calls.max(axis=(1, 2)) - [len(alt) for alt in alts]
        columns = (
            contigs.tolist(),
            variants["POS"][rows].tolist(),
            refs,
            alts,
            lost.tolist(),
            passed,
            genotypes,
        )
        return b"".join(
            b"%s\t%d\t.\t%s\t%s\t.\t%s\t.\tGT%s\n"
            % (contig, position, ref, b",".join(alt + [b"*"] * more), b"." if ok else b"FAIL", samples)
            for contig, position, ref, alt, more, ok, samples in zip(*columns, strict=True)
        )


def open_genotypes(path: Path) -> GenotypeFile:
    """Read the header of a genotype file, whose kind is told from its content."""
    with reading(path) as file:
        start = file.read(4)
    return {b"BCF\2": _Bcf, b"\x89HDF": _Allel}.get(start, _Vcf)(path)
