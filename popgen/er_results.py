"""What a forecast writes: forecast.h5, the tables, and the parts of result.json."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from scipy import special

from .compute import thread_count, thread_map, track
from .er_baselines import MAX_NE, NoChange, ReplicatesMean, mean_ne
from .er_counts import Accounting
from .er_data import (
    BASES,
    FOUNDERS,
    Bands,
    Experiment,
    Forecaster,
    Frequencies,
    blocks,
    evenly_spaced,
    frequency_change,
    neighbours_of,
)
from .er_design import Design
from .er_ld import LdBaselines, spearman_by_threshold
from .er_moments import interval
from .er_scores import against_reads, against_truth, area_under_roc, cmh_statistic
from .er_selection import SelectionTest
from .er_simulate import Truth
from .er_spec import ForecastSpec
from .er_sync import SyncFile, write_sync
from .er_treatments import ALL
from .errors import some
from .runs import Run
from .storage import new_hdf5, open_hdf5
from .tables import write_table

FORMAT = "popgen-forecast/1"
REGION_FILES = ("regions.tsv", "regions.bed", "region_replicates.tsv")
CHECKPOINT_SECONDS = 10
#: An interval that ends this near 0 or 1 includes loss or fixation.
LOSS_THRESHOLD = 0.001
#: Held-out reads are scored on at most this many SNPs, evenly spread.
SCORED_SNPS = 20_000
#: The points of a distribution that result.json keeps: enough for a box plot.
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
LD_CAVEAT = (
    "Pools show no haplotypes, only how alike two SNPs moved. The estimates are not the founders' r², even "
    "on average: they run low with outbred founders and high in clones, and they rank pairs only roughly."
)


def write_forecast(run: Run, data: Experiment, method: Forecaster, generations: np.ndarray) -> Path:
    """Write forecast.h5 a block at a time, so that an interrupted run goes on where it stopped."""
    path = run.staged("forecast.h5")
    groups = {"": generations} | ({"past/": data.samples.times} if method.denoises else {})
    saved = run.load("forecast")
    if saved is None:
        with run.output("forecast.h5") as scratch:
            _lay_out(scratch, data, groups)

    def compute(rows: slice) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for group, belief in zip(groups, method.beliefs(rows), strict=True):
            bands = Bands(belief.mean, belief.sd, *interval(belief.mean, belief.sd, LOSS_THRESHOLD))
            arrays |= {group + name: v.astype(np.float32) for name, v in bands._asdict().items()}
        return arrays

    done, last_saved = saved["rows"] if saved else 0, time.monotonic()
    todo = [rows for rows in blocks(len(data), method.block) if rows.start >= done]
    with (
        path.open("r+b") as raw,
        h5py.File(raw, "r+") as file,
        track(None, "Forecasting", total=len(data), done=done) as bar,
    ):
        for turn in blocks(len(todo), thread_count() if method.threaded else 1):
            results = thread_map(compute, todo[turn]) if method.threaded else map(compute, todo[turn])
            for rows, arrays in zip(todo[turn], results, strict=True):
                for name, values in arrays.items():
                    file[name][rows] = values
                bar.update(rows.stop - rows.start)
            if turn.stop == len(todo) or time.monotonic() > last_saved + CHECKPOINT_SECONDS:
                file.flush()
                os.fsync(raw.fileno())
                run.save("forecast", {"rows": rows.stop})
                last_saved = time.monotonic()
    return path


def _lay_out(path: Path, data: Experiment, groups: dict[str, np.ndarray]) -> None:
    """All of the file but its values. Filling them in changes no metadata, so a kill cannot damage it."""
    with new_hdf5(path, FORMAT) as file:
        names = np.array([name.encode() for name in data.contigs])
        file["chrom"] = names.astype(h5py.string_dtype(length=names.itemsize))[data.contig]
        file["pos"] = data.pos
        file["allele"], file["other_allele"] = BASES.astype("S1")[data.alleles.T]
        file["replicate"] = np.array(data.samples.replicates, h5py.string_dtype())
        for group, generations in groups.items():
            file[group + "generation"] = generations
            shape = (len(data), len(data.samples.replicates), len(generations))
            for name in Bands._fields:
                file.create_dataset(group + name, shape, np.float32)[-1] = 0
    # A disk that is too small shows now, not after the work.
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)


def read_rows(path: Path, name: str, rows: np.ndarray) -> np.ndarray:
    """Some SNPs of an array of forecast.h5, such as `past/mean`, in the order of `rows`."""
    with open_hdf5(path, FORMAT) as file:
        stored = file[name]
        values = np.empty((len(rows), *stored.shape[1:]), np.float32)
        for block in np.unique(rows // 1024):
            inside = np.flatnonzero(rows // 1024 == block)
            first, last = rows[inside].min(), rows[inside].max()
            values[inside] = stored[first : last + 1][rows[inside] - first]
        return values


def read_bands(path: Path, rows: np.ndarray, group: str = "") -> Bands:
    return Bands(*(read_rows(path, group + name, rows) for name in Bands._fields))


def describe_data(data: Experiment, train_until: int, generations: np.ndarray) -> dict[str, Any]:
    samples, depth = data.samples, data.depth[evenly_spaced(len(data), 50_000)]
    return {
        "snps": len(data),
        "contigs": list(data.contigs),
        "replicates": list(samples.replicates),
        "samples": len(samples.time),
        "training_generations": samples.times[samples.times <= train_until].tolist(),
        "held_out_generations": samples.times[samples.times > train_until].tolist(),
        "forecast_generations": generations.tolist(),
        "median_depth": float(np.median(depth)),
        "share_without_reads": float((depth == 0).mean()),
        "empty_samples": _empty_samples(data),
    }


def _empty_samples(data: Experiment) -> list[str]:
    empty = data.samples[np.flatnonzero(~data.depth.any(0))]
    return [
        f"{'founders' if replicate == FOUNDERS else empty.replicates[replicate]} at generation {generation}"
        for replicate, generation in zip(empty.replicate, empty.generation, strict=True)
    ]


def describe_file(design: Design, account: Accounting) -> dict[str, Any]:
    return {
        "sites": account.sites,
        "dropped": account.dropped,
        "unused_contigs": account.unused_contigs,
        "unused_columns": len(design.unused),
        "unused_samples": design.unused,
        "design_columns": design.headings,
        "unread_design_columns": design.unread,
        "repeated_founder_samples": account.repeated_founder_samples,
    }


def notes_on_data(data: Experiment, design: Design | None, account: Accounting | None) -> list[str]:
    missing = _empty_samples(data)
    empty = [f"Samples without any reads, taken as missing: {some(missing)}."] if missing else []
    if not (design and account):
        return empty
    notes = list(account.notes)
    if copies := account.repeated_founder_samples:
        notes.append(f"{copies} of the first samples are copies of another, which counts once.")
    if unused := design.unused:
        notes.append(f"The design leaves out {len(unused):,} of the file's samples: {some(unused)}.")
    if unused := account.unused_contigs:
        notes.append(f"No SNP was used from {len(unused):,} of the file's contigs: {some(unused)}.")
    if design.unread:
        notes.append(f"Not read from the design: {some(design.unread)}.")
        if "pool_individuals" not in design.headings:
            notes[-1] += " Pool sizes need the heading `pool_individuals`; the spec's value was used for all."
    notes += empty
    if account.dropped:
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in account.dropped.items())
        notes.append(f"Kept {len(data):,} of {account.sites:,} sites. Dropped, by cause: {causes}.")
    return notes


def notes_on_method(spec: ForecastSpec, replicates: int, times: int) -> list[str]:
    notes = []
    if spec.method.startswith("vae") and times <= spec.vae.time_batch:
        notes.append(f"With {times} training generations, the VAE's time batch shrinks to {times - 1}.")
    if replicates == 1 and spec.ne is None:
        notes.append("With one replicate, selection that touches many SNPs cannot be told from drift.")
    if spec.ne is not None and not spec.uses_ne:
        notes.append(f"`ne` is given, but {spec.method} does not use it.")
    return notes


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


def _rows(data: Experiment, columns: Sequence[np.ndarray], rows: np.ndarray | None = None) -> Iterator[Any]:
    """Table rows: each SNP's contig and position, then the columns."""
    rows = np.arange(len(data)) if rows is None else rows
    contigs = np.array(data.contigs, object)
    for part in blocks(len(rows), 65_536):
        cells = [contigs[data.contig[rows[part]]], data.pos[rows[part]], *(c[part] for c in columns)]
        yield from zip(*(column.tolist() for column in cells), strict=True)


def _test_columns(test: SelectionTest) -> dict[str, np.ndarray]:
    columns = {"s": test.s.round(6)}
    if scan := test.scan:
        columns |= {
            "s_low": scan.interval[0].round(6),
            "s_high": scan.interval[1].round(6),
            "s_shrunk": scan.shrunk.round(6),
            "probability": scan.probability.round(4),
        }
    return columns | {"minus_log10_p": test.minus_log10_p.round(3), "fdr": np.ceil(test.fdr * 1e8) / 1e8}


def selection(
    run: Run,
    parts: Mapping[str, Experiment],
    truth: Truth | None,
    s: Mapping[str, np.ndarray],
    tests: Sequence[SelectionTest],
    fdr: float,
) -> dict[str, Any] | None:
    """Write selection.tsv and, if the method has tests, the files of regions; and sum the tests up."""
    data = next(iter(parts.values()))
    by_test = {test.name: _test_columns(test) for test in tests}
    for name, part in parts.items():
        cmh = np.concatenate([cmh_statistic(part[rows]) for rows in blocks(len(part))])
        log_p = np.log(2) + special.log_ndtr(-np.sqrt(cmh))
        by_test.setdefault(name, {}).update(
            s_pool_seq=s[name].round(6), cmh_minus_log10_p=np.abs(log_p / np.log(10)).round(3)
        )
    columns = {"allele": BASES[data.alleles[:, 0]], "other_allele": BASES[data.alleles[:, 1]]}
    for name, own in by_test.items():
        columns |= {f"{key}:{name}" if len(parts) > 1 else key: values for key, values in own.items()}
    write_table(run.staged("selection.tsv"), ["chrom", "pos", *columns], _rows(data, list(columns.values())))
    if not tests:
        return None
    found: dict[str, Any] = {
        "fdr": fdr,
        "discoveries": int(np.any([test.fdr <= fdr for test in tests if test.scan], 0).sum()),
        "tests": {
            t.name: {"discoveries": int((t.fdr <= fdr).sum()), "regions": len(t.regions)} for t in tests
        },
        "regions": _write_regions(run, data, tests),
    }
    if truth and 0 < len(truth.targets) < len(data):
        found["targets_found"] = int((tests[0].fdr[truth.targets] <= fdr).sum())
        found["auc"], found["auc_of_cmh"] = (
            area_under_roc(v, truth.targets) for v in (tests[0].minus_log10_p, cmh)
        )
    return found


def _write_regions(run: Run, data: Experiment, tests: Sequence[SelectionTest]) -> list[dict[str, Any]]:
    """The REGION_FILES. Returns the regions as result.json lists them."""
    header = ["chrom", "start", "end", "peak", "test", "s", "fdr"]
    regions: list[dict[str, Any]] = []
    by_replicate, bed = [], []
    for test in tests:
        for index, region in enumerate(test.regions):
            chrom, peak = data.contigs[data.contig[region.peak]], int(data.pos[region.peak])
            start, end = region.bases(data)
            cells = (
                chrom,
                start,
                end,
                peak,
                test.name,
                round(float(test.s[region.peak]), 6),
                float(f"{region.fdr:.3g}"),
            )
            regions.append(
                dict(zip(header, cells, strict=True), allele=str(BASES[data.alleles[region.peak, 0]]))
            )
            bed.append(
                (data.contig[region.peak], start - 1, end, "_".join([*test.name.split(), str(index + 1)]))
            )
            if found := test.responses:
                p, responded = float(f"{found.p_parallel[index]:.3g}"), found.responded[index]
                regions[-1] |= {"responded": np.array(found.replicates)[responded].tolist(), "p_parallel": p}
                regions[-1]["s_of_responders"] = round(float(found.s_of_responders[index]), 6)
                for name, s, error, did in zip(
                    found.replicates, found.s[index], found.error[index], responded, strict=True
                ):
                    interval = (s + 1.96 * error * np.array([0, -1, 1])).round(6).tolist()
                    by_replicate.append([chrom, peak, test.name, name, *interval, "yes" if did else "no", p])
    write_table(run.staged("regions.tsv"), header, ([region[key] for key in header] for region in regions))
    write_table(
        run.staged("regions.bed"),
        ["#chrom", "start", "end", "name"],
        ((data.contigs[c], *rest) for c, *rest in sorted(bed)),
    )
    header = ["chrom", "peak", "test", "replicate", "s", "s_low", "s_high", "responded", "p_parallel"]
    write_table(run.staged("region_replicates.tsv"), header, by_replicate)
    return regions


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
    rows = _rows(data, [data.pos[second], *columns.values()], first)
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
    targets = _rows(data, [BASES[data.alleles[truth.targets, 0]], truth.effects], truth.targets)
    write_table(run.staged("targets.tsv"), ["chrom", "pos", "allele", "effect"], targets)


def ne_caveat(ne: dict[str, Any]) -> str:
    """What to know of a state-space Ne that lies on a bound of the search, or whose interval ends on one."""
    if "estimate" in ne["on_bound"]:
        return "It lies on a bound of the search: the data do not determine it."
    return "Its interval ends on a bound of the search, and is open there." if ne["on_bound"] else ""


def state_space_models(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """What a result says of each treatment's state-space model; nothing for other methods."""
    fitted = result.get("treatments", {ALL: result})
    return {name: part["state_space"] for name, part in fitted.items() if "state_space" in part}


def _ne_lines(result: dict[str, Any], spec: ForecastSpec) -> list[str]:
    """The Ne that the forecast used: first what was given, then what was estimated."""
    lines, subject = [], "Ne"
    if spec.ne and spec.uses_ne:
        if not isinstance(spec.ne, dict):
            return [f"Ne, given: {spec.ne:,.0f}."]
        lines.append(f"Ne, given: {some(f'{ne:,.0f} on {name}' for name, ne in spec.ne.items())}.")
        if spec.ne.keys() >= set(result["data"]["contigs"]):
            return lines
        subject = "Ne of the whole genome"
    if models := state_space_models(result):
        for name, model in models.items():
            value = "{estimate:,.0f} (95% interval {low:,.0f} to {high:,.0f})".format(**model["ne"])
            where = f" in {name}" if len(models) > 1 else ""
            lines.append(f"{subject}{where}, estimated: {value}. {ne_caveat(model['ne'])}".strip())
        return lines
    found = result["pool_seq"]
    caveat = " That is its bound: the data do not determine it." if found["ne_on_bound"] else ""
    return [*lines, f"{subject}, by poolSeq's estimator: {found['ne']:,.0f}.{caveat}"]


def summary(result: dict[str, Any], spec: ForecastSpec) -> list[str]:
    data, scores = result["data"], result["scores"] or {}
    lines = [
        f"Forecast {data['snps']:,} SNPs in {len(data['replicates'])} replicates from generation "
        f"{data['training_generations'][-1]} to {data['forecast_generations'][-1]} with {result['method']}."
    ]
    lines += _ne_lines(result, spec)
    if found := result["selection"]:
        lines.append(
            f"Selected, or linked to a selected site: {found['discoveries']:,} SNPs at a false-discovery "
            f"rate of {100 * found['fdr']:g}%."
        )
        for name, test in found["tests"].items():
            line = (
                f"Independent regions{f', {name}' if len(found['tests']) > 1 else ''}: {test['regions']:,}."
            )
            if best := next((region for region in found["regions"] if region["test"] == name), None):
                line += " The strongest is {chrom}:{start:,}-{end:,}, with s = {s:.3g}.".format(**best)
            lines.append(line)
    if ours := scores.get("reads"):
        lines.append(
            f"Held-out reads: mean error {ours['absolute_error']:.4f}, against "
            f"{scores['reads_no_change']['absolute_error']:.4f} for no change and "
            f"{scores['reads_replicates_mean']['absolute_error']:.4f} for the replicates' mean; "
            f"90% intervals hold {ours['coverage']:.0%}."
        )
    if truth := scores.get("truth"):
        parts = [f"{group} {value['estimate']:+.4f}" for group, value in truth["distance"]["mean"].items()]
        lines.append(f"Relative distance of the mean (below 0 beats no change): {', '.join(parts)}.")
    return lines
