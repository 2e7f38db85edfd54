"""The reads behind the calls, at a bounded subsample of the kept SNPs."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from . import vcf
from .genome_calls import GenotypeFile
from .genome_reading import Reading, Source
from .genome_vcf import Bcf, Vcf
from .intervals import SHIFT, contig_key

#: So many calls take a third of a second, and give a sample's dropout to about 0.01. Large samples need a
#: least number of SNPs too, for their singletons.
MAX_CALLS, MIN_SNPS = 300_000, 1_000
#: The subsample comes from the starts of so many files, and takes one record in so many at the sparsest.
MAX_FILES, MAX_STRIDE = 8, 4
#: A file is taken to have no depths if so many of its first SNPs have none.
PROBE_SNPS = 100
#: A count or a call that the file does not give.
UNKNOWN = -1

#: CHROM and POS of a record with one ALT base, beside which gVCFs keep a symbolic allele.
_SNP = re.compile(rb"\n(([^\t\n]+)\t(\d+)\t[^\t\n]*\t\w\t\w(?:,<[^\t,]*>)?\t.*)")
_DOSAGES = {f"{a}{bar}{b}": a + b for a in (0, 1) for b in (0, 1) for bar in "/|"} | {"0": 0, "1": 2}


class ReadCounts(NamedTuple):
    """Each is (SNPs, samples), and may hold UNKNOWN."""

    dosage: np.ndarray
    depth: np.ndarray
    alt: np.ndarray
    """The reads of ALT. Where they are known, `depth` counts only those of REF and ALT."""


def sample_read_counts(source: Source, names: list[str], read: Reading) -> ReadCounts | None:
    """None if the files give no depths."""
    places = read.snps.place
    quota = max(MAX_CALLS // len(names), MIN_SNPS)
    # Where few records are SNPs, finding them costs more than reading them.
    reach = MAX_STRIDE * len(places) / read.records
    stride = max(1, round(min(len(places) / quota, reach)))
    quota = max(int(quota * min(1, max(reach, 0.25))), MIN_SNPS)

    def wanted(contig: str, position: int) -> bool:
        place = (source.contigs.numbers.get(contig_key(contig), -1) << SHIFT) + position - 1
        row = int(places.searchsorted(place))
        return row % stride == 0 and row < len(places) and places[row] == place

    files = source.files[:: -(-len(source.files) // MAX_FILES)]
    found: list[np.ndarray] = []
    for done, file in enumerate(files):
        column_of = {name: vcf.FIXED_COLUMNS + i for i, name in enumerate(file.samples)}
        columns = [column_of.get(name) for name in names]
        records = (_counts(line.rstrip("\r\n").split("\t"), columns) for line in _lines(file, wanted))
        first = list(itertools.islice(records, PROBE_SNPS))
        if any(counts[:, 1].max() > 0 for counts in first):
            share = (quota - len(found)) // (len(files) - done)
            found += [*first, *itertools.islice(records, max(share - len(first), 0))]
    return ReadCounts(*np.moveaxis(np.array(found), 2, 0)) if found else None


def _lines(file: GenotypeFile, wanted: Callable[[str, int], bool]) -> Iterator[str]:
    """The wanted biallelic SNPs, as text."""
    if isinstance(file, Vcf):
        for chunk, _ in vcf.VcfText(file.path).chunks():
            for match in _SNP.finditer(b"\n" + chunk):
                if wanted(match[2].decode(errors="replace").strip(), int(match[3])):
                    yield match[1].decode(errors="replace")
    elif isinstance(file, Bcf):
        with vcf.open_bcf(file.path) as records:
            for record in records if {"DP", "AD", "AO", "CATG"} & set(records.header.formats) else ():
                if record.alts and wanted(record.chrom, record.pos):
                    yield from (match[1].decode() for match in _SNP.finditer(f"\n{record}".encode()))


def _counts(cells: list[str], columns: list[int | None]) -> np.ndarray:
    """(samples, 3): the fields of `ReadCounts` in one record."""
    layout = cells[vcf.FIXED_COLUMNS - 1].upper()
    bases = (cells[3] + cells[4][0]).upper() if "CATG" in layout else ""
    parse = _parser(layout, bases)
    return np.array([parse(cells[column] if column else "") for column in columns], np.int32)


@functools.lru_cache(maxsize=32)
def _parser(layout: str, bases: str) -> Callable[[str], tuple[int, int, int]]:
    """Reads a sample's cell under this FORMAT. `bases` are REF and ALT, if it counts reads by base."""
    keys = layout.split(":")

    # At the low depths that matter, the same cells come again and again.
    @functools.lru_cache(maxsize=4096)
    def parse(cell: str) -> tuple[int, int, int]:
        fields = dict(zip(keys, cell.split(":"), strict=False))
        if "RD" in fields:  # VarScan's AD counts ALT alone.
            reads = [fields["RD"], fields.get("AD", "")]
        elif "AD" in fields:
            reads = fields["AD"].split(",")
        elif "CATG" in fields:  # ipyrad
            by_base = dict(zip("CATG", fields["CATG"].split(","), strict=False))
            reads = [by_base.get(base, "") for base in bases]
        else:  # freebayes
            reads = [fields.get("RO", ""), fields.get("AO", "")]
        dosage = _DOSAGES.get(fields.get("GT", ""), UNKNOWN)
        ref, alt = _number(reads[0]), _number(reads[1]) if len(reads) > 1 else UNKNOWN
        if min(ref, alt) >= 0 and ref + alt:
            return dosage, ref + alt, alt
        return dosage, _number(fields.get("DP", "")), UNKNOWN

    return parse


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 9 else UNKNOWN
