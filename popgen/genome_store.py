"""A prepared genome: SNPs as packed bits in an HDF5 file that is mapped, never loaded."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .compiled import EVEN_BITS
from .errors import PopgenError
from .genome_spectrum import SpectrumFile
from .intervals import POSITION_BITS, SHIFT, bases, contig_key
from .storage import atomic, new_hdf5, open_hdf5, plain

FORMAT = "popgen-genome/1"
#: Arrays that grow with the genome are handled in blocks of about this size.
BLOCK_BYTES = 1 << 23
#: Guards comparisons of exact ratios against rounding.
ROUNDING = 1e-9


def rarest_count(haplotypes: int, min_frequency: float, min_count: int = 1) -> int:
    """The lowest minor count that passes both floors, where every haplotype is called."""
    return max(min_count, int(np.ceil(min_frequency * haplotypes - ROUNDING)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Description:
    """What is known of a genome beside its arrays."""

    populations: dict[str, int]
    """Haplotypes of each population, in the model's order."""
    samples: list[str]
    ploidy: int
    phased: bool
    masking: str
    min_count: int
    """The smallest minor allele count, to which simulations must be held too."""
    min_frequency: float
    """Likewise the smallest minor allele frequency among the called haplotypes."""
    summary: dict[str, Any]
    notes: list[str]
    one_snp_per_locus: bool = False
    """Whether each segment is a locus of which at most one SNP was kept."""
    length_known: bool = True
    """If not, the callable bases are nominal, and SNP density says nothing."""
    snp_share: float = 1.0
    """The bases that `sequence_length` says were sequenced, over the callable ones."""
    depth: list[float] = field(default_factory=list)
    """Each sample's mean number of reads at a SNP, if the file gives it."""
    dropout: list[list[list[float]]] = field(default_factory=list)
    joint_calls: bool = False
    """Then, `dropout` and `joint` of `genome_depth.Depths`."""
    sample_table: dict[str, list] = field(default_factory=dict)
    """For the report: columns with a row for each sample that was examined."""

    @property
    def rarest(self) -> int:
        return rarest_count(sum(self.populations.values()), self.min_frequency, self.min_count)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Genome(Description):
    """The biallelic SNPs that segregate in the chosen haplotypes. Arrays are read-only.

    Haplotype h is bit `h % 64` of word `h // 64`. Populations follow one another, and with ploidy 2 sample i
    has haplotypes 2i and 2i + 1. Coordinates count from 0 along one axis on which the segments, stretches of
    a contig with no gap in the data, are laid end to end. Intervals are half-open.
    """

    path: Path | None = None
    digest: str
    """A hash of the content, the same however the data was saved."""
    alleles: np.ndarray
    """uint64 (SNPs, words): 1 for ALT, 0 for REF or missing. If none has REF, 1 for the later base."""
    missing: np.ndarray | None
    """Like `alleles`, or None if every call was made."""
    position: np.ndarray
    """int64 (SNPs,), strictly increasing."""
    contigs: list[str]
    segments: np.ndarray
    """int64 (K, 2)."""
    segment_contig: np.ndarray
    """(K,) indices into `contigs`."""
    segment_origin: np.ndarray
    """(K,) the coordinate on its contig at which each segment starts."""
    callable: np.ndarray
    """int64 (M, 2), sorted and disjoint, each within one segment."""
    spectrum: SpectrumFile | None = None
    """If the data is a spectrum alone: its minor counts. The arrays of SNPs are then empty."""


def open_genome(path: Path) -> Genome:
    arrays: dict[str, Any] = {"missing": None}
    with open_hdf5(path, FORMAT) as file:
        described = json.loads(file["description"][()].tobytes())
        for name, stored in file["arrays"].items():
            mapped = np.memmap(path, stored.dtype, "r", stored.id.get_offset(), stored.shape)
            arrays[name] = mapped.view(np.ndarray)
    return Genome(path=path, **described, **arrays)


class Spool:
    """A growing array (rows, width) of 64-bit integers, in a nameless file that no kill leaves behind.

    It keeps memory from growing with the haplotypes while a genome is prepared.
    """

    def __init__(self, folder: Path, width: int, dtype: type = np.uint64) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.width, self.dtype = width, dtype
        self.rows = 0
        self.block_rows = max(1, BLOCK_BYTES // (8 * width))
        self.all_zero = True

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def append(self, rows: np.ndarray) -> None:
        # Rows of zeros, as when no call is missing, are left as holes in the file.
        if rows.any():
            self._file.seek(8 * self.width * self.rows)
            self._file.write(np.ascontiguousarray(rows, self.dtype).data)
            self.all_zero = False
        self.rows += len(rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows: np.ndarray = np.zeros((min(stop, self.rows) - start, self.width), self.dtype)
        if rows.size and not self.all_zero:
            self._file.seek(8 * self.width * start)
            self._file.readinto(rows.data)
        return rows

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.rows, self.block_rows):
            yield self.read(start, start + self.block_rows)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """These rows, in this order."""
        if len(rows) and (np.diff(rows) == 1).all():
            return self.read(rows[0], rows[-1] + 1)
        found: np.ndarray = np.zeros((len(rows), self.width), self.dtype)
        if len(rows) and not self.all_zero:
            order = np.argsort(rows, kind="stable")
            for part in np.split(order, np.flatnonzero(np.diff(rows[order] // self.block_rows)) + 1):
                wanted = rows[part]
                found[part] = self.read(wanted[0], wanted[-1] + 1)[wanted - wanted[0]]
        return found


def word_count(haplotypes: int) -> int:
    return -(-haplotypes // 64)


def ploidy_of(counts: Iterable[int]) -> int:
    """Haplotypes pair up as diploid individuals, unless some population has an odd count of them."""
    return 1 if any(count % 2 for count in counts) else 2


def whole_individuals(population: str, count: Any, notes: list[str]) -> Any:
    """An odd count less one. Half an individual would hide every sample's inbreeding and dropout."""
    if not isinstance(count, int) or count < 3 or count % 2 == 0:
        return count
    notes.append(f"{population} has {count - 1} haplotypes, not {count}, so that individuals stay whole.")
    return count - 1


def _without_phase(alleles: np.ndarray) -> np.ndarray:
    first, second = alleles & EVEN_BITS, (alleles >> 1) & EVEN_BITS
    return (first & second) | ((first | second) << 1)


def store_genome(
    path: Path,
    *,
    alleles: Spool,
    missing: Spool | None,
    snps: np.ndarray,
    segments: np.ndarray,
    callable: np.ndarray,
    contigs: Sequence[str],
    description: Description,
    unplaced: int = 0,
) -> None:
    """Write the file that `Genome` reads.

    `snps`, `segments` and `callable` are places (see `intervals`) on `contigs`. The last `unplaced`
    segments have no SNP and no known place, and are laid at random among the others: in one run, they would
    make the blocks of the genome unlike each other.
    """
    is_unplaced = np.random.default_rng(0).permutation(len(segments)) < unplaced
    slot = np.argsort(is_unplaced, kind="stable")
    order = np.argsort(slot)
    ends = np.cumsum((segments[:, 1] - segments[:, 0])[order])[slot]
    shift = ends - segments[:, 1]
    used, segment_contig = np.unique(segments[:, 0] >> SHIFT, return_inverse=True)
    position = np.repeat(shift, np.diff(np.searchsorted(snps, segments)).ravel())
    position += snps
    on_axis = callable + shift[np.searchsorted(segments[:, 1], callable[:, 1])][:, None]
    arrays = {
        "position": position,
        "segments": (segments + shift[:, None])[order],
        "segment_contig": segment_contig[order],
        "segment_origin": segments[order, 0] & POSITION_BITS,
        "callable": np.sort(on_axis, axis=0, kind="stable"),
    }
    names = [contigs[i] for i in used]
    settings = ("populations", "ploidy", "phased", "masking", "min_count", "min_frequency")
    shapes = [array.shape for array in arrays.values()]
    content = [[getattr(description, key) for key in settings], [contig_key(name) for name in names], shapes]
    for key in ("one_snp_per_locus", "length_known", "snp_share"):
        if getattr(description, key) != getattr(Description, key):
            content.append([key, getattr(description, key)])
    digest = hashlib.sha256(json.dumps(plain(content)).encode())
    with new_hdf5(path, FORMAT) as file:
        for name, array in arrays.items():
            file[f"arrays/{name}"] = array = np.ascontiguousarray(array, np.int64)
            digest.update(array.data)
        for name, spool in {"alleles": alleles, "missing": missing}.items():
            if spool is None:
                continue
            stored = file.create_dataset(f"arrays/{name}", (spool.rows, spool.width), np.uint64)
            for i, block in enumerate(spool.blocks()):
                stored[i * spool.block_rows : i * spool.block_rows + len(block)] = block
                digest.update((block if description.phased else _without_phase(block)).data)
        summary = {
            "snps": len(snps),
            "haplotypes": description.populations,
            "ploidy": description.ploidy,
            "phased": description.phased,
            "contigs": len(names),
            "segments": len(segments),
            "bases": bases(segments),
            "callable_bases": bases(callable),
            "min_count": description.min_count,
            "min_frequency": description.min_frequency,
        } | description.summary
        described = asdict(description) | {"contigs": names, "digest": digest.hexdigest(), "summary": summary}
        file["description"] = np.frombuffer(json.dumps(plain(described)).encode(), np.uint8)


def write_genome(
    path: Path, contigs: Iterable[tuple[str, int, np.ndarray, np.ndarray]], *, populations: Mapping[str, int]
) -> Genome:
    """Store phased, complete data with no mask, such as a simulation's.

    Each contig is (name, length, positions from 0, alleles packed as in `Genome`) and becomes one segment,
    in the order given. Sites that do not segregate are dropped.
    """
    haplotypes = sum(populations.values())
    ploidy = ploidy_of(populations.values())
    names: list[str] = []
    snps, segments, records = [], [], 0
    with atomic(path) as scratch, Spool(path.parent, word_count(haplotypes)) as spool:
        for name, length, positions, alleles in contigs:
            if (np.diff(positions, prepend=-1, append=length) <= 0).any():
                raise ValueError(f"{name}: positions must increase from 0 and stay below the length")
            if alleles.shape != (len(positions), spool.width):
                raise ValueError(f"{name}: expected alleles of shape {(len(positions), spool.width)}")
            count = np.bitwise_count(alleles).sum(axis=1)
            keep = (count > 0) & (count < haplotypes)
            origin = len(names) << SHIFT
            spool.append(alleles[keep])
            snps.append(positions[keep].astype(np.int64) + origin)
            segments.append((origin, origin + int(length)))
            names.append(name)
            records += len(positions)
        if not spool.rows:
            raise PopgenError("the simulated data holds no SNPs; make it longer")
        dropped = {"not segregating": records - spool.rows} if records > spool.rows else {}
        store_genome(
            scratch,
            alleles=spool,
            missing=None,
            snps=np.concatenate(snps),
            segments=np.array(segments),
            callable=np.array(segments),
            contigs=names,
            description=Description(
                populations=dict(populations),
                samples=[f"{name}_{i}" for name, n in populations.items() for i in range(n // ploidy)],
                ploidy=ploidy,
                phased=True,
                masking="mirror",
                min_count=1,
                min_frequency=0.0,
                summary={"records": records, "dropped": dropped, "missing_share": 0.0},
                notes=[],
            ),
        )
    return open_genome(path)
