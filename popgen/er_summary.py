"""What a forecast tells its user: the account of the data, the notes and the summary."""

from typing import Any

import numpy as np

from .er_counts import Accounting
from .er_data import (
    FOUNDERS,
    Experiment,
    evenly_spaced,
)
from .er_design import Design
from .er_spec import ForecastSpec
from .er_treatments import ALL
from .errors import some

BOUND_CAVEAT = "An allele fixed between two samples, so selection on it may be far stronger."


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


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary(result: dict[str, Any], spec: ForecastSpec) -> list[str]:
    data, scores = result["data"], result["scores"] or {}
    lines = [
        f"Forecast {_counted(data['snps'], 'SNP')} in {_counted(len(data['replicates']), 'replicate')} "
        f"from generation {data['training_generations'][-1]} to {data['forecast_generations'][-1]} "
        f"with {result['method']}."
    ]
    lines += _ne_lines(result, spec)
    if found := result["selection"]:
        lines.append(
            f"Selected, or linked to a selected site: {_counted(found['discoveries'], 'SNP')} at a "
            f"false-discovery rate of {100 * found['fdr']:g}%."
        )
        for name, test in found["tests"].items():
            line = (
                f"Independent regions{f', {name}' if len(found['tests']) > 1 else ''}: {test['regions']:,}."
            )
            if best := next((region for region in found["regions"] if region["test"] == name), None):
                line += " The strongest is {chrom}:{start:,}-{end:,}, ".format(**best)
                line += "with s = {s:.3g} for allele {allele}.".format(**best)
                line += f" {BOUND_CAVEAT}" if best["s_is_bound"] else ""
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
