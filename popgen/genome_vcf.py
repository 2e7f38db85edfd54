"""Readers of genotype files: VCF, BCF and scikit-allel's HDF5.

A new format is one more `genome_calls.GenotypeFile`, and its first bytes in `open_genotypes`.
"""

import itertools
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from . import genome_vcf_parser as parser
from . import vcf
from .errors import PopgenError
from .genome_bcf_parser import FIXED, decode_records
from .genome_calls import CALL, RECORD, GenotypeFile, Records, Selection
from .intervals import MAX_POSITION, runs
from .tables import reading

_INFO_AF = re.compile(rb"(?:[^\t\n]*\t){7}(?:[^\t]*;)?AF=(0\.\d+|\d\.?\d*e-\d+)[;\t]")
#: scikit-allel stores alleles in one signed byte.
_MAX_HDF5_ALLELE = 127


def open_genotypes(path: Path) -> GenotypeFile:
    """Read the header of a genotype file, whose format is told from its content."""
    readers: dict[bytes, type[Vcf | Bcf | Hdf5]] = {vcf.BCF_MAGIC: Bcf, b"\x89HDF": Hdf5}
    return readers.get(vcf.magic_number(path), Vcf)(path)


class Vcf(GenotypeFile):
    unit = "line"

    def __init__(self, path: Path) -> None:
        self.path, self._text = path, vcf.VcfText(path)
        self.samples, self.lengths = self._text.samples, vcf.contig_lengths(self._text.header)
        self.first_number = len(self._text.header) + 1

    def read(self, selection: Selection) -> Iterator[Records]:
        number, calls = self.first_number, np.empty(0, CALL)
        for chunk, bytes_read in self._text.chunks():
            text = np.frombuffer(chunk, np.uint8)
            ends = np.flatnonzero(text == parser.NEWLINE)
            starts = np.r_[0, ends[:-1] + 1]
            new_contig, most_alleles = parser.index_lines(text, ends)
            firsts = np.flatnonzero(new_contig)
            names = (chunk[starts[line] : ends[line]].partition(b"\t")[0] for line in firsts.tolist())
            records, alleles = np.zeros(len(ends), RECORD), np.empty((most_alleles, 2), np.int64)
            records["contig"] = np.repeat(
                list(map(selection.contig_number, names)), np.diff(firsts, append=len(ends))
            )
            # Fresh memory costs as much as parsing, so the calls of every chunk share theirs.
            most_calls = min(len(text), len(ends) * int(np.count_nonzero(selection.taken)))
            if len(calls) < most_calls:
                calls = np.empty(2 * most_calls, CALL)
            stop, line, sample = parser.parse_lines(
                text, ends, selection.taken, selection.ploidy, records, alleles, calls
            )
            if stop != parser.PARSED:
                cells = chunk[starts[line] : ends[line]].decode(errors="replace").rstrip("\r").split("\t")
                raise PopgenError(f"{self.path}, line {number + line}: {self._mistake(stop, cells, sample)}")
            asked = np.flatnonzero(records["contig"] >= 0)[: selection.frequencies]
            stated = [_INFO_AF.match(chunk, start) for start in starts[asked].tolist()]
            records["frequency"][asked] = [float(found[1]) if found else 0 for found in stated]
            number += len(ends)
            yield Records(records, text, alleles, calls, bytes_read)

    def _mistake(self, stop: int, cells: list[str], sample: int) -> str:
        if stop == parser.STRAY_HEADER:
            return "a header line among the records. If files were joined, list them under `vcf` instead."
        if stop == parser.BAD_NUMBER:
            return f"expected a position from 1 to {MAX_POSITION:.0e}, found {cells[1]!r:.40}"
        if stop == parser.BAD_COLUMNS:
            found = (
                f"expected {vcf.FIXED_COLUMNS + len(self.samples)} tab-separated columns, found {len(cells)}"
            )
        else:
            found = (
                f"sample {self.samples[sample]} on contig {cells[0]} (position {cells[1]}) has "
                f"{cells[vcf.FIXED_COLUMNS + sample]!r:.40}, which is no genotype"
            )
        return f"{found}; is the file truncated or corrupt?"


class Bcf(GenotypeFile):
    """htslib reads the header, and `genome_bcf_parser` the records."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with vcf.open_bcf(path) as file:
            header = file.header
            self.samples = vcf.checked_samples(path, header.samples)
            self.lengths = vcf.contig_lengths(str(header).splitlines())
            self._contigs = {contig.id: contig.name.encode() for contig in header.contigs.values()}
            keys = [*header.filters.values(), *header.info.values(), *header.formats.values()]
            self._keys = np.zeros(max(key.id for key in keys) + 1, np.int64)
            for key in keys:  # As the parser of text spells them. None that it reads has eight letters.
                name = key.name.upper().encode()
                self._keys[key.id] = int.from_bytes(name) if len(name) < 8 else 0

    def read(self, selection: Selection) -> Iterator[Records]:
        count = vcf.CHUNK_BYTES // (100 + 20 * len(self.samples)) + 1  # The bytes of a record with depths.
        calls = np.empty(count * np.count_nonzero(selection.taken), CALL)
        try:
            with reading(self.path) as file:
                file.read(struct.unpack("<5xI", file.read(9))[0])  # The magic number, then the header.
                stored = self._stored_records(file)
                while batch := list(itertools.islice(stored, count)):
                    fixed = np.frombuffer(b"".join([record[: FIXED.itemsize] for record in batch]), FIXED)
                    # A last byte for an empty allele to point at.
                    data = np.frombuffer(b"".join([*batch, b"\0"]), np.uint8)
                    records = np.zeros(len(batch), RECORD)
                    ids, lengths = runs(fixed["contig"])
                    records["contig"] = np.repeat(
                        [selection.contig_number(self._contigs[i]) for i in ids], lengths
                    )
                    alleles = np.empty((fixed["alleles"].sum(), 2), np.int64)
                    wanted = selection.taken, selection.ploidy
                    decode_records(data, fixed, self._keys, *wanted, records, alleles, calls)
                    yield Records(records, data, alleles, calls, os.lseek(file.fileno(), 0, os.SEEK_CUR))
        except (LookupError, struct.error):
            raise PopgenError(f"{self.path}: the BCF file is truncated or corrupt") from None

    def _stored_records(self, file: BinaryIO) -> Iterator[bytes]:
        while start := file.read(FIXED.itemsize):
            shared, individual, samples = struct.unpack("<II20xI", start)
            size = 8 + shared + individual - FIXED.itemsize
            fits = 0 <= size <= vcf.MAX_LINE_BYTES and samples & 0xFFFFFF == len(self.samples)
            if not fits or len(rest := file.read(size)) < size:
                raise struct.error
            yield start + rest


class Hdf5(GenotypeFile):
    """scikit-allel's layout. pg-gan writes only CHROM, POS and GT; phase is never stored."""

    has_phase = False

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise PopgenError(f"{self.path}: the HDF5 file is truncated or corrupt ({error})") from None

    def __init__(self, path: Path) -> None:
        self.path, self.lengths = path, {}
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
                names = [name.decode(errors="replace") for name in file["samples"][:].astype("S")]
            else:
                names = [f"column {i + 1}" for i in range(shape[1])]
        self.samples = vcf.checked_samples(path, names)

    def read(self, selection: Selection) -> Iterator[Records]:
        size = self.path.stat().st_size
        with self._open() as file:
            variants, stored = file["variants"], file["calldata/GT"]
            step = vcf.CHUNK_BYTES // (4 * len(self.samples)) + 1
            # Whole chunks of the dataset, lest each be inflated many times.
            block = max(step, stored.chunks[0] if stored.chunks else 0)
            for first in range(0, len(stored), block):
                genotypes = np.atleast_3d(stored[first : first + block])
                for start in range(0, len(genotypes), step):
                    part = genotypes[start : start + step].astype(np.int16).clip(-1, _MAX_HDF5_ALLELE)
                    rows = slice(first + start, first + start + len(part))
                    records = np.zeros(len(part), RECORD)
                    names, lengths = runs(variants["CHROM"][rows].astype("S"))
                    records["contig"] = np.repeat(list(map(selection.contig_number, names)), lengths)
                    records["position"], records["has_genotypes"] = variants["POS"][rows], True
                    records["passed"] = variants["FILTER_PASS"][rows] if "FILTER_PASS" in variants else True
                    letters, alleles, records["alleles_end"] = self._alleles(variants, rows, part)
                    calls, records["calls_end"] = self._calls(part, lengths, selection)
                    yield Records(records, letters, alleles, calls, size * rows.stop // len(stored))

    @staticmethod
    def _alleles(variants: h5py.Group, rows: slice, genotypes: np.ndarray) -> tuple[np.ndarray, ...]:
        """The letters and alleles of `Records`, and where each record's alleles end."""
        if "REF" in variants and "ALT" in variants:
            known = np.column_stack([variants[name][rows].astype("S") for name in ("REF", "ALT")])
        else:
            known = np.tile(np.array([b"A", b"C", b"G", b"T"]), (len(genotypes), 1))
        known[known[:, 1] == b"", 1] = b"."
        # scikit-allel keeps only the first three ALT alleles. Others that are called are taken for no SNPs.
        highest = genotypes.max(axis=(1, 2)).clip(0)
        known = np.pad(known, [(0, 0), (0, max(0, highest.max() + 1 - known.shape[1]))], constant_values=b"")
        known[(known == b"") & (np.arange(known.shape[1]) <= highest[:, None])] = b"*"
        listed = known[known != b""]
        starts = np.arange(len(listed)) * listed.itemsize
        alleles = np.column_stack([starts, starts + np.strings.str_len(listed)])
        return np.frombuffer(listed.tobytes(), np.uint8), alleles, np.cumsum((known != b"").sum(axis=1))

    @staticmethod
    def _calls(
        genotypes: np.ndarray, contig_rows: np.ndarray, selection: Selection
    ) -> tuple[np.ndarray, ...]:
        """The calls of `Records` from (records, samples, ploidy), and where each record's calls end."""
        columns = np.flatnonzero(selection.taken)
        copies = [genotypes[:, columns, copy] for copy in range(genotypes.shape[2])]
        ploidy = np.ones(copies[0].shape, np.int16)
        called, lacking, differs = copies[0] >= 0, copies[0] < 0, copies[0] != 0
        for copy in copies[1:]:
            # A lower ploidy is stored as an allele that is missing all along the contig.
            highest = np.maximum.reduceat(copy, np.cumsum(contig_rows) - contig_rows)
            present = np.repeat(highest >= 0, contig_rows, axis=0)
            ploidy += present
            called |= copy >= 0
            lacking |= present & (copy < 0)
            differs |= present & (copy != 0)
        listed = differs | (ploidy != selection.ploidy)
        at = np.nonzero(listed)
        calls = np.zeros(len(at[0]), CALL)
        calls["sample"], calls["ploidy"] = columns[at[1]], ploidy[at] * called[at]
        calls["first"] = np.where(lacking[at], -1, copies[0][at])
        calls["second"] = np.where(ploidy[at] > 1, copies[:2][-1][at], copies[0][at])
        return calls, np.cumsum(listed.sum(axis=1))
