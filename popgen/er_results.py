"""What a forecast measures and exports: its scores, ld.tsv, poolSeq's estimates, and simulated reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .er_baselines import MAX_NE, NoChange, ReplicatesMean, mean_ne
from .er_data import (
    BASES,
    Bands,
    Experiment,
    Forecaster,
    Frequencies,
    blocks,
    evenly_spaced,
    frequency_change,
    neighbours_of,
)
from .er_ld import LdBaselines, spearman_by_threshold
from .er_scores import against_reads, against_truth
from .er_simulate import Truth
from .er_spec import ForecastSpec
from .er_store import read_bands, read_rows
from .er_sync import SyncFile, write_sync
from .runs import Run
from .tables import write_table

#: Held-out reads are scored on at most this many SNPs, evenly spread.
SCORED_SNPS = 20_000
#: The points of a distribution that result.json keeps: enough for a box plot.
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
LD_CAVEAT = (
    "Pools show no haplotypes, only how alike two SNPs moved. The estimates are not the founders' r², even "
    "on average: they run low with outbred founders and high in clones, and they rank pairs only roughly."
)


def describe_estimates(
    data: Experiment, truth: Truth | None, ne: np.ndarray, s: np.ndarray
) -> dict[str, Any]:
    """poolSeq's Ne and s and, for a simulation, what Figures 1 and 3 of the paper show of a data set."""
    found: dict[str, Any] = {
        "pool_seq": {
            "ne": mean_ne(ne),
            "ne_on_bound": bool(np.isclose(mean_ne(ne), MAX_NE)),
            "ne_by_replicate": ne,
            "absolute_s": np.quantile(abs(s), QUANTILES),
        }
    }
    if truth is None:
        return found
    pairs = neighbours_of(data, evenly_spaced(len(data), 100), 50)
    found["simulation"] = {"r_squared": np.quantile(truth.founders.r_squared(*pairs), QUANTILES)}
    for group, rows in (("targets", truth.targets), ("others", truth.others)):
        if len(rows):
            found["simulation"][group] = {
                "snps": len(rows),
                "change": np.quantile(frequency_change(data[rows].filled_frequencies()), QUANTILES),
                "absolute_s": np.quantile(np.abs(s[rows]), QUANTILES),
            }
    if len(truth.targets):
        target = truth.targets[np.abs(truth.effects).argmax()]
        rows = np.arange(max(target - 4, 0), min(target + 5, len(data)))
        # Each SNP is shown by the allele that starts on haplotypes with the target's disfavoured one.
        alleles = truth.founders.alleles(rows) ^ data.alleles[rows, :1]
        paths, effect = truth.frequency(rows).mean(1), truth.effects[np.abs(truth.effects).argmax()]
        coupled = np.cov(alleles)[target - rows[0]] * effect < 0
        found["simulation"]["around_a_target"] = {
            "offset": rows - target,
            "frequency": np.where(coupled[:, None], paths, 1 - paths).round(4),
        }
    return found


def score(
    path: Path, training: Experiment, held_out: Experiment, truth: Truth | None, generations: np.ndarray
) -> dict[str, Any] | None:
    """Scores of the stored forecast at the held-out generations that it holds."""
    scored = np.isin(held_out.samples.times, generations)
    if not scored.any():
        return None
    held_out = held_out.of_samples(np.flatnonzero(scored[held_out.samples.time]))
    times = held_out.samples.times
    columns = np.searchsorted(generations, times)

    def stored(rows: np.ndarray) -> Bands:
        return Bands(*(values[..., columns] for values in read_bands(path, rows)))

    # The cost of a score grows with the depth.
    reads = max(float(held_out.depth[evenly_spaced(len(held_out), 1000)].sum(1, float).mean()), 1)
    rows = evenly_spaced(len(training), int(np.clip(SCORED_SNPS * 1000 / reads, 1000, SCORED_SNPS)))
    scores = {
        "generations": times,
        "reads": against_reads(held_out[rows], Frequencies(*stored(rows)[:2])),
        "reads_no_change": against_reads(
            held_out[rows], NoChange(training[rows], times).forecast(slice(None))
        ),
        "reads_replicates_mean": against_reads(
            held_out[rows], ReplicatesMean(training[rows], times).forecast(slice(None))
        ),
    }
    if truth and len(rows := np.r_[truth.targets, truth.others]):
        true = truth.frequency(rows)[..., len(training.samples.times) :][..., scored]
        truth = replace(truth, oracle=truth.oracle[..., scored])
        last = training[rows].filled_frequencies()[..., -1]
        scores["truth"] = against_truth(truth, true, last, stored(rows))
    return scores


def snp_rows(
    data: Experiment, columns: Sequence[np.ndarray], rows: np.ndarray | None = None
) -> Iterator[Any]:
    """Table rows: each SNP's contig and position, then the columns."""
    rows = np.arange(len(data)) if rows is None else rows
    contigs = np.array(data.contigs, object)
    for part in blocks(len(rows), 65_536):
        cells = [contigs[data.contig[rows[part]]], data.pos[rows[part]], *(c[part] for c in columns)]
        yield from zip(*(column.tolist() for column in cells), strict=True)


class LdByDistance(NamedTuple):
    """The pairs of ld.tsv: bases apart, and the method's own estimate."""

    distance: np.ndarray
    estimate: np.ndarray


def linkage(
    run: Run, spec: ForecastSpec, data: Experiment, truth: Truth | None, method: Forecaster
) -> tuple[dict[str, Any] | None, LdByDistance | None]:
    """Write ld.tsv, if the method estimates LD. Returns scores against the founders, and the pairs."""

    def denoised(rows: np.ndarray) -> np.ndarray:
        return read_rows(run.staged("forecast.h5"), "past/mean", rows)

    first, second = neighbours_of(data, evenly_spaced(len(data), spec.ld.focal_snps), spec.ld.window)
    if spec.ld.focal_snps >= len(data):
        first, second = first[first < second], second[first < second]
    if not len(first) or not (own := method.ld_estimators(denoised, spec.ld.window)):
        return None, None
    baselines = LdBaselines(data, max(min(spec.vae.time_batch, len(data.samples.times) - 1), 2))
    estimators = own | {"scalar_product": baselines.scalar_product, "ldx": baselines.ldx}
    columns = {name: estimate(first, second).round(4) for name, estimate in estimators.items()}
    columns["lesser_change"] = baselines.lesser_change(first, second).round(4)
    rows = snp_rows(data, [data.pos[second], *columns.values()], first)
    write_table(run.staged("ld.tsv"), ["chrom", "pos", "other_pos", *columns], rows)
    found: dict[str, Any] = {"pairs": len(first), "estimator": next(iter(own)), "caveat": LD_CAVEAT}
    pairs = LdByDistance(np.abs(data.pos[first] - data.pos[second]), columns[found["estimator"]])
    if truth and len(truth.targets) + len(truth.others):
        first, second = neighbours_of(data, np.sort(np.r_[truth.targets, truth.others]), spec.ld.window)
        estimates = {name: estimate(first, second) for name, estimate in estimators.items()}
        estimates["closeness"] = -np.abs(data.pos[first] - data.pos[second])
        true, change = truth.founders.r_squared(first, second), baselines.lesser_change(first, second)
        found["spearman"] = spearman_by_threshold(estimates, true, change)
    return found, pairs


def export(run: Run, data: Experiment, truth: Truth) -> None:
    """A simulated experiment as the files that a real one would have, and its targets."""
    samples = data.samples
    with run.output("reads.sync.gz") as scratch:
        write_sync(scratch, data)
    columns = SyncFile.first_column + np.arange(len(samples.time))
    design = (columns, samples.replicate + 1, samples.generation, samples.chromosomes / 2)
    header = ["column", "replicate", "generation", "pool_individuals"]
    write_table(run.staged("design.tsv"), header, np.column_stack(design).astype(int).tolist())
    targets = snp_rows(data, [BASES[data.alleles[truth.targets, 0]], truth.effects], truth.targets)
    write_table(run.staged("targets.tsv"), ["chrom", "pos", "allele", "effect"], targets)
