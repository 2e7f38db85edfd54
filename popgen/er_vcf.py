"""Pools in a VCF or BCF, with allele depths from GATK, bcftools, freebayes, VarScan or PoolSNP."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from . import vcf
from .er_data import BASES
from .er_sync import Sites, base_index
from .errors import PopgenError
from .vcf import MAX_SNPS, NO_BASE, split_allele

#: htslib gets this header for the file's own, in which callers leave keys out or miscount their values.
_HEADER = (
    "##fileformat=VCFv4.2\n"
    + "".join(
        f'##FORMAT=<ID={key},Number=.,Type=Integer,Description="">\n' for key in ("AD", "RD", "RO", "AO")
    )
    + '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    + "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
)


class DepthVcf:
    first_column = vcf.FIXED_COLUMNS + 1
    #: Multi-allelic sites may be split over lines.
    repeats_positions = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.dropped: dict[str, int] = Counter()
        self.notes: list[str] = []
        self._text: vcf.VcfText | None = None
        if vcf.magic_number(path) == vcf.BCF_MAGIC:
            with vcf.open_bcf(path) as file:
                self.names = vcf.checked_samples(path, file.header.samples)
        else:
            try:
                self._text = vcf.VcfText(path)
            except vcf.NoHeader:
                raise PopgenError(
                    f"{path}: not a VCF file: it has no #CHROM line. A sync file goes in `data.sync`."
                ) from None
            self.names = self._text.samples
        self.samples = len(self.names)
        self.columns: Sequence[int] = range(self.first_column, self.first_column + self.samples)

    def sites(self, wanted: np.ndarray) -> Iterator[Sites]:
        """The SNPs that passed their filters, in pieces, with the `wanted` samples, counted from 0."""
        for records in self._text_pieces(self._text) if self._text else self._bcf_pieces():
            if len((sites := self._read(records, wanted.tolist())).pos):
                yield sites

    def _error(self, number: int, cause: object) -> PopgenError:
        return PopgenError(f"{self.path}, {'line' if self._text else 'record'} {number}: {cause}")

    def _bcf_pieces(self) -> Iterator[Iterable[tuple[int, Any]]]:
        with vcf.open_bcf(self.path) as file:
            numbered = enumerate(file, 1)
            count = vcf.CHUNK_BYTES // (100 + 20 * self.samples) + 1  # The bytes of a record with depths.
            while records := list(itertools.islice(numbered, count)):
                yield records

    def _text_pieces(self, text: vcf.VcfText) -> Iterator[Iterable[tuple[int, Any]]]:
        last, columns = len(text.header), vcf.FIXED_COLUMNS + self.samples
        for chunk, _ in text.chunks():
            lines = {}
            for number, raw in enumerate(chunk.split(b"\n")[:-1], last + 1):
                if (line := raw.rstrip()) and not line.startswith(b"#"):
                    # htslib lets a record have no samples, or too many.
                    if (found := line.count(b"\t") + 1) != columns:
                        raise self._error(
                            number, f"expected {columns} columns, found {found}; is it cut off?"
                        )
                    lines[number] = line
            last = number
            # A depth that has lost its last digits would still be a number.
            if text.lacks_line_end and last in lines:
                raise self._error(last, "the last line has no line end; is it cut off?")
            yield self._parsed(lines)

    def _parsed(self, lines: dict[int, bytes]) -> Iterator[tuple[int, Any]]:
        """These numbered lines as pysam's records."""
        header = _HEADER + "\t".join(map(str, range(self.samples)))
        # By its path, pysam would refuse a file with plain gzip, a byte order mark or an empty line.
        with tempfile.TemporaryFile() as piece, vcf.quiet_htslib():
            piece.write(b"\n".join([header.encode(), *lines.values(), b""]))
            piece.seek(0)
            with pysam.VariantFile(piece) as records:
                for number, line in lines.items():
                    try:
                        yield number, next(records)
                    except (OSError, ValueError):
                        found = line.decode(errors="replace")
                        raise self._error(
                            number, f"a position, genotype or depth is malformed in {found!r:.200}"
                        ) from None

    def _read(self, records: Iterable[tuple[int, Any]], wanted: list[int]) -> Sites:
        contig, pos, bases, reference = [], [], [], []
        for number, record in records:
            try:
                for offset, reads in self._snps(record, wanted):
                    contig.append(record.chrom)
                    pos.append(record.pos + offset)
                    bases.append(reads)
                    reference.append(record.ref[offset])
            except ValueError as error:
                raise self._error(number, error) from None
        return Sites(
            np.array(contig, object),
            np.array(pos),
            np.array(bases, np.uint32),
            base_index(np.array(reference, str)),
        )

    def _snps(self, record: Any, wanted: list[int]) -> list[tuple[int, np.ndarray]]:
        """Each SNP's offset within the record, and its reads by (pool, base)."""
        if record.filter.keys() not in ([], ["PASS"]):
            self.dropped["failed a filter"] += 1
            return []
        if not (snps := _snp_bases(record.alleles)):
            self.dropped["not a SNP"] += 1
            return []
        depths = _depths(record, wanted, tuple if self._text else _counts)
        return [(offset, depths @ has_base) for offset, has_base in snps]


@lru_cache(maxsize=4096)
def _snp_bases(alleles: tuple[str, ...]) -> list[tuple[int, np.ndarray]]:
    """Each offset at which these alleles hold a SNP, with a table (allele, base) of which has which base."""
    ref = alleles[0].upper()
    aligned = [list(ref)]
    changes = np.zeros((MAX_SNPS, 2), np.int64)
    for alt in alleles[1:]:
        count = split_allele(
            np.frombuffer(ref.encode(), np.uint8), np.frombuffer(alt.encode(), np.uint8), changes
        )
        is_aligned = alt.isalpha() and (len(alt) != len(ref) or changes[0, 1] != NO_BASE)
        row = list(ref) if is_aligned else ["-"] * len(ref)
        for offset, base in changes[:count].tolist():
            # An indel's reads count neither at its own position nor at the bases that it deletes.
            span = 1 + max(len(ref) - len(alt), 0) if base == NO_BASE else 1
            row[offset : offset + span] = ("-" if base == NO_BASE else chr(base)) * span
        aligned.append(row[: len(ref)])
    has_base = np.array(aligned).T[:, :, None] == BASES
    offsets = np.flatnonzero(has_base.any(axis=1).sum(axis=1) > 1)
    return [(offset, has_base[offset].astype(np.int64)) for offset in offsets.tolist()]


def _counts(value: Any) -> Any:
    """A sample's depths as a tuple. A BCF file keeps its own header, which may declare them one, or text."""
    if isinstance(value, tuple) and not (value and isinstance(value[0], str)):
        return value
    listed = value if isinstance(value, tuple) else str(value).split(",")
    return tuple(int(count) if count not in (None, "None", ".") else None for count in listed)


def _depths(record: Any, wanted: list[int], counts: Callable[[Any], Any]) -> np.ndarray:
    """Reads by (pool, allele). `counts` makes a tuple of a sample's value."""
    keys, alleles = record.format.keys(), len(record.alleles)
    names = next((n for n in (["RD", "AD"], ["AD"], ["RO", "AO"]) if set(n) <= set(keys)), None)
    if names is None:
        raise ValueError(
            f"FORMAT is {':'.join(keys):.60}, and the depth of each allele is needed: AD, RD with AD, or RO "
            "with AO. Genotypes or frequencies alone will not do."
        )
    samples, depths = record.samples, []
    for column in wanted:
        cell = samples[column]
        reads = counts(cell[names[0]]) + counts(cell[names[1]]) if len(names) == 2 else counts(cell["AD"])
        if None in reads or len(reads) != alleles:
            reads = [count or 0 for count in reads]
            if not any(reads):
                reads = [0] * alleles
            elif names[0] == "RD" and len(reads) < alleles:
                reads = _by_genotype(reads, cell.allele_indices, alleles)
            elif len(reads) != alleles:
                raise ValueError(
                    f"expected {alleles} allele depths in {'/'.join(names)}, found {len(reads)} in column "
                    f"{column + DepthVcf.first_column}"
                )
        depths += reads
    if min(depths) < 0:
        raise ValueError(f"a depth in {'/'.join(names)} is negative")
    return np.array(depths).reshape(-1, alleles)


def _by_genotype(reads: Sequence[int], genotype: Sequence[int | None], alleles: int) -> list[int]:
    """PoolSNP and VarScan give depths of REF, then of only those ALT alleles that the pool's GT names."""
    named = [0, *dict.fromkeys(allele for allele in genotype if allele)]
    if len(named) != len(reads) and any(reads[1:]):
        # VarScan's 0/0 may have reads of an allele that it does not name. The pool's frequency is unknown.
        return [0] * alleles
    found = dict(zip(named, reads, strict=False))
    return [found.get(allele, 0) for allele in range(alleles)]
