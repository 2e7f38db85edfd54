"""From a user's file and design to an Experiment, streamed once into HDF5.

Which sites are SNPs, and which alleles they have, is decided from the training samples alone.
"""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import h5py
import numba
import numpy as np
from scipy.stats import median_abs_deviation

from .compute import track
from .er_censoring import Imputation, restore_censored
from .er_data import BY_SNP, FOUNDERS, Experiment, Samples, blocks
from .er_design import read_design
from .er_frequencies import FrequencyTable
from .er_quality import PoolDistances, find_faults, library_faults
from .er_spec import Data
from .er_sync import CountsFile, SyncFile
from .er_vcf import DepthVcf
from .errors import PopgenError
from .intervals import ContigFilter, natural
from .storage import new_hdf5, open_hdf5, prepared

FORMAT = "popgen-pool-counts/1"
#: Deeper samples are scaled down to this. By then the pool, not the reads, limits the precision.
MAX_DEPTH = 65_535
#: SNPs times samples: each takes four bytes of memory.
MAX_CELLS = 4_000_000_000
#: An outlying depth is this many times the median, as a collapsed duplicate's is, and this many standard
#: deviations above it on a log scale, so that uneven coverage, as after capture, loses nothing.
DEEP_RATIO, DEEP_DEVIATIONS = 1.75, 4.0
#: SNPs that give a median depth. A contig with so many may have its own, higher one.
DEPTH_SNPS = 100


@dataclass(frozen=True)
class Accounting:
    """What became of a file's sites and samples."""

    sites: int
    dropped: dict[str, int]
    """Sites, by cause."""
    unused_contigs: list[str]
    notes: list[str]
    repeated_founder_samples: int = 0
    labels: list[str] = field(default_factory=list)
    """Where in the file each sample of the experiment stands."""
    imputation: Imputation | None = None


class Reads:
    """A file of read counts with its design. Making one reads only the top of a sync or VCF file."""

    def __init__(self, spec: Data) -> None:
        self.spec = spec
        self.source: CountsFile
        if spec.frequencies:
            self.source = FrequencyTable(spec.frequencies, spec.depths)
        else:
            self.source = SyncFile(spec.sync) if spec.sync else DepthVcf(Path(spec.vcf or ""))
        self.design = read_design(spec, self.source)
        self.samples = self.design.samples

    def load(self, train_until: int, cache: Path) -> tuple[Experiment, Accounting]:
        """The SNPs, and an account of what was kept and dropped."""
        training = int((self.samples.generation <= train_until).sum())
        settings = [
            FORMAT,
            self.design.pools.tolist(),
            self.spec.model_dump(exclude={"pool_individuals", "ploidy", "check_pools", "restore_censored"}),
            training,
        ]
        path = prepared(cache, "counts", settings, lambda scratch: self._stream(scratch, training))
        with open_hdf5(path, FORMAT) as file:
            account, order = Accounting(**json.loads(file["accounting"][()])), file["order"][:]
            kept, samples = _distinct(self.samples, file["same_as"][:])
            arrays = {name: file[name][:][order] for name in ("contig", "pos", "alleles")}
            place = np.full(len(file["pos"]), -1)
            place[order] = np.arange(len(order))
            for name in ("counts", "depth"):
                arrays[name] = np.empty((len(order), len(kept)), np.uint16)
                for rows in blocks(len(place), 65_536):
                    used = place[rows] >= 0
                    arrays[name][place[rows][used]] = file[name][rows][used][:, kept]
            contigs, reference = tuple(file["contigs"].asstr()[:]), file["reference"][:][order]
        account = replace(account, repeated_founder_samples=len(self.design.pools) - len(kept))
        data = Experiment(contigs, samples=samples, ploidy=self.spec.ploidy, **arrays)
        pool_of, libraries = _pool_of(samples), np.array(self.design.labels)[kept]
        labels = [" + ".join(libraries[pool_of == pool]) for pool in np.unique(pool_of)]
        notes = account.notes + self._check(data, pool_of, libraries.tolist(), labels)
        if summed := len(libraries) - len(labels):
            notes.append(
                f"{summed:,} further libraries were added to the pool of their replicate and generation."
            )
        imputation = restore_censored(data, reference, train_until) if self.spec.restore_censored else None
        notes += [imputation.note] if imputation else []
        return _summed(data, pool_of), replace(account, notes=notes, labels=labels, imputation=imputation)

    def _check(
        self, data: Experiment, pool_of: np.ndarray, libraries: list[str], pools: list[str]
    ) -> list[str]:
        """Stop at pools that belie the design or, if the spec says to go on, return notes on them."""
        faults = []
        if len(libraries) > len(pools):
            faults = library_faults(PoolDistances(data), pool_of, _described(data.samples, libraries))
            data = _summed(data, pool_of)
        faults = faults or find_faults(PoolDistances(data), _described(data.samples, pools))
        if faults and self.spec.check_pools:
            raise PopgenError(
                f"{self.source.path}: the pools do not fit the design. {' '.join(f.message for f in faults)} "
                f"Correct {self.spec.design.name}, or remove those rows from it. If the pools are right, set "
                "`data.check_pools: false`."
            )
        return [f"Used although it failed a check: {fault.message}" for fault in faults]

    def _stream(self, path: Path, training: int) -> None:
        spec, name = self.spec, self.source.path
        dropped: dict[str, int] = Counter()
        contigs: dict[str, int] = {}
        seen: set[str] = set()
        wanted = ContigFilter(spec.contigs, spec.exclude_contigs)
        founding = int((self.samples.time == 0).sum())
        # Sums of counts times random weights: columns that agree in them are copies of each other.
        weights, digest = np.random.default_rng(0), np.zeros((2, founding), np.uint64)
        width, minor_reads, mean_depth, reference, lines = len(self.design.pools), [], [], [], 0
        with new_hdf5(path, FORMAT) as file, track(None, "Reading", unit="site") as bar:
            bar.bar_format = "{desc}: {n:,} sites"
            layout = (((), "i4"), ((), "i8"), ((2,), "u1"), ((width,), "u2"), ((width,), "u2"))
            for key, (shape, kind) in zip(BY_SNP, layout, strict=True):
                file.create_dataset(
                    key, (0, *shape), kind, maxshape=(None, *shape), chunks=(2048, *shape), fletcher32=True
                )
            for sites in self.source.sites(self.design.pools):
                lines += len(sites.pos)
                bar.update(len(sites.pos))
                names = set(sites.contig)
                seen |= names
                chosen = np.ones(len(sites.pos), bool)
                if unwanted := {contig for contig in names if not wanted.wants(contig)}:
                    chosen = np.array([contig not in unwanted for contig in sites.contig])
                alleles, counts, depth, totals = _two_alleles(sites.bases, training, founding)
                major, minor = totals.T
                keep = chosen & (minor >= spec.min_count) & (minor >= spec.min_frequency * (major + minor))
                dropped["on other contigs"] += int((~chosen).sum())
                dropped["no reads"] += int((chosen & (major == 0)).sum())
                dropped["one allele"] += int((chosen & (major > 0) & (minor == 0)).sum())
                dropped["second allele too rare"] += int((chosen & (minor > 0) & ~keep).sum())
                contig = [contigs.setdefault(contig, len(contigs)) for contig in sites.contig[keep]]
                start = len(file["pos"])
                if (start + len(contig)) * width > MAX_CELLS:
                    raise PopgenError(f"{name}: passes the limit of {MAX_CELLS:,} SNPs times samples")
                arrays = (contig, sites.pos[keep], alleles[keep], counts[keep], depth[keep])
                for key, values in zip(BY_SNP, arrays, strict=True):
                    file[key].resize(start + len(contig), 0)
                    file[key][start:] = values
                minor_reads.append(minor[keep])
                reference.append(sites.reference[keep].astype(np.int8))
                trained = depth[keep, :training]
                mean_depth.append(trained.sum(1) / np.maximum((trained > 0).sum(1), 1))
                random = weights.integers(0, 2**63, len(contig), np.uint64)
                digest += np.stack([random @ values[keep, :founding] for values in (counts, depth)])

            notes = self.source.notes + wanted.check_names(sorted(seen, key=natural))
            lines += sum(self.source.dropped.values())
            dropped = {cause: count for cause, count in {**dropped, **self.source.dropped}.items() if count}
            if not contigs:
                causes = "; ".join(f"{cause}: {count:,}" for cause, count in dropped.items())
                raise PopgenError(f"{name}: none of its {lines:,} sites is a SNP in training ({causes})")
            order = self._order(file["contig"][:], file["pos"][:], minor_reads, list(contigs))
            if repeats := len(file["pos"]) - len(order):
                dropped["further allele of a SNP"] = repeats
            deep = _too_deep(np.concatenate(mean_depth)[order], file["contig"][:][order])
            if spec.drop_deep_sites and deep.any():
                dropped["outlying depth"], order = int(deep.sum()), order[~deep]
            file["order"], file["reference"] = order, np.concatenate(reference)
            file["contigs"] = np.array(list(contigs), h5py.string_dtype())
            file["same_as"] = (digest[:, :, None] == digest[:, None]).all(0).argmax(0)
            account = Accounting(lines, dropped, sorted(seen - contigs.keys(), key=natural), notes)
            file["accounting"] = json.dumps(asdict(account))

    def _order(
        self, contig: np.ndarray, pos: np.ndarray, minor_reads: list[np.ndarray], contigs: list[str]
    ) -> np.ndarray:
        """Rows by contig and position. Of a VCF's lines for one position, that with the commonest allele."""
        order = np.lexsort((-np.concatenate(minor_reads), pos, contig))
        repeated = np.r_[False, (np.diff(pos[order]) == 0) & (np.diff(contig[order]) == 0)]
        if repeated.any() and not self.source.repeats_positions:
            row = order[repeated.argmax()]
            raise PopgenError(f"{self.source.path}: {contigs[contig[row]]}:{pos[row]} stands on two lines")
        return order[~repeated]


def _too_deep(depth: np.ndarray, contig: np.ndarray) -> np.ndarray:
    """Which SNPs, in order of contig, have an outlying mean depth."""
    if len(depth) < DEPTH_SNPS:
        return np.zeros(len(depth), bool)
    level = np.log(np.maximum(depth, 1))
    level -= np.median(level)
    for part in np.split(level, np.flatnonzero(np.diff(contig)) + 1):
        if len(part) >= DEPTH_SNPS:
            part -= max(np.median(part), 0)
    deviation = median_abs_deviation(level, scale="normal")
    return level > max(np.log(DEEP_RATIO), DEEP_DEVIATIONS * deviation)


def _described(samples: Samples, labels: list[str]) -> list[str]:
    return [f"{label} [{name}]" for label, name in zip(labels, samples.names, strict=True)]


def _pool_of(samples: Samples) -> np.ndarray:
    """For each sample, the first of its replicate and generation. Samples of the founders stay apart."""
    first: dict[tuple[int, int], int] = {}
    cells = enumerate(zip(samples.replicate.tolist(), samples.generation.tolist(), strict=True))
    return np.array([i if cell[0] == FOUNDERS else first.setdefault(cell, i) for i, cell in cells])


def _summed(data: Experiment, pool_of: np.ndarray) -> Experiment:
    """The reads of each pool's libraries, added up. Its individuals count once."""
    if len(pools := np.unique(pool_of)) == len(pool_of):
        return data
    summed = data.of_samples(pools)
    for index, pool in enumerate(pools):
        counts, depth = (values[:, pool_of == pool].sum(1) for values in (data.counts, data.depth))
        scale = MAX_DEPTH / np.maximum(depth, MAX_DEPTH)
        summed.counts[:, index], summed.depth[:, index] = np.rint(counts * scale), np.rint(depth * scale)
    return summed


def _distinct(samples: Samples, same_as: np.ndarray) -> tuple[np.ndarray, Samples]:
    """The samples without copies: a first sample repeated for each replicate is one of the founders."""
    copies = np.flatnonzero(same_as != np.arange(len(same_as)))
    replicate = samples.replicate.copy()
    replicate[same_as[copies]] = FOUNDERS
    kept = np.delete(np.arange(len(replicate)), copies)
    return kept, replace(samples, replicate=replicate)[kept]


@numba.njit(cache=True, nogil=True)
def _two_alleles(bases: np.ndarray, training: int, founding: int) -> tuple[np.ndarray, ...]:
    """The two commonest bases of the first `training` samples, the commoner in the first `founding` ahead;
    reads of that one and of both; and the training reads of the commonest and of the second."""
    sites, samples, _ = bases.shape
    alleles, totals = np.empty((sites, 2), np.uint8), np.empty((sites, 2), np.int64)
    counts, depth = np.empty((sites, samples), np.uint16), np.empty((sites, samples), np.uint16)
    total, start = np.empty(4, np.int64), np.empty(4, np.int64)
    for site in range(sites):
        for base in range(4):
            total[base] = start[base] = 0
            for sample in range(training):
                total[base] += bases[site, sample, base]
                start[base] += bases[site, sample, base] if sample < founding else 0
        first = total.argmax()
        totals[site, 0], total[first] = total[first], -1
        second = total.argmax()
        totals[site, 1] = total[second]
        if start[second] > start[first]:
            first, second = second, first
        alleles[site, 0], alleles[site, 1] = first, second
        for sample in range(samples):
            tracked = int(bases[site, sample, first])
            both = tracked + int(bases[site, sample, second])
            if both > MAX_DEPTH:
                tracked, both = round(tracked * MAX_DEPTH / both), MAX_DEPTH
            counts[site, sample], depth[site, sample] = tracked, both
    return alleles, counts, depth, totals
