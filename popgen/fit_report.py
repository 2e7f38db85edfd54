"""A fit in words: `report.html`, and the lines that the command prints."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import demes

from . import fit_plots
from .report import Page, number

RESULT_FORMAT = "popgen-fit/1"
_DASHED = " Dashed: the truth."
_STATUS = {
    "estimated": "",
    "reference": "the unit",
    "at_bound": "on a bound",
    "one_sided": "interval cut by the range",
    "unidentified": "not identified",
}


def may_be_zero(entry: Mapping[str, Any]) -> bool:
    """Whether the limit that an estimate reaches is zero, which no wider range would move."""
    low, high = entry["range"]
    reaches = entry["status"] in ("at_bound", "one_sided")
    return reaches and low == 0 and entry.get("high", 2 * entry["estimate"]) < high


def _caution(entry: Mapping[str, Any]) -> str:
    return "may be 0" if may_be_zero(entry) else _STATUS[entry["status"]]


def _interval(entry: Mapping[str, Any]) -> str:
    return f"{number(entry['low'])} to {number(entry['high'])}" if "low" in entry else ""


def summary_lines(result: Mapping[str, Any]) -> list[str]:
    width = max(map(len, result["parameters"]), default=0)
    lines = []
    for name, entry in result["parameters"].items():
        interval = f"(95%: {_interval(entry)})" if "low" in entry else ""
        cells = [
            f"{name:{width}}",
            f"{number(entry['estimate']):>9}",
            entry["unit"],
            interval,
            _caution(entry),
        ]
        lines.append("  ".join(filter(None, cells)))
    if "verdict" in result:
        return [*lines, result["verdict"]["text"]]
    if result["method"] != "anneal":
        return lines
    accuracy = result["accuracy"]
    return [
        *lines,
        f"Discriminator accuracy: {accuracy['overall']:.2f}; {accuracy['held_out']:.2f} on unseen blocks.",
    ]


def _flattened(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in summary.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}: ")
        elif value is not None and key not in ("digest", "simulated"):
            yield prefix + key, ", ".join(map(str, value[:20])) if isinstance(value, list) else value


def _estimates(page: Page, result: Mapping[str, Any]) -> None:
    truth, entries = result["truth"], result["parameters"].items()
    columns = {
        "Parameter": [name for name, _ in entries],
        "Estimate": [entry["estimate"] for _, entry in entries],
    }
    if result["method"] == "match":
        columns["95% interval"] = [_interval(entry) for _, entry in entries]
    if truth:
        columns["Truth"] = [truth.get(name) for name, _ in entries]
    columns["Unit"] = [entry["unit"] for _, entry in entries]
    columns["Range searched"] = [" to ".join(map(number, entry["range"])) for _, entry in entries]
    columns["Caution"] = [_caution(entry) for _, entry in entries]
    page.heading("Estimates")
    page.table(list(columns), zip(*columns.values(), strict=True))
    page.text(
        "Fixed: " + ", ".join(f"{name} = {number(value)}" for name, value in result["fixed"].items()) + "."
    )


def _matching(page: Page, result: Mapping[str, Any]) -> None:
    verdict = result["verdict"]
    page.heading("Does the model fit?")
    page.text(verdict["text"])
    if verdict["telling"]:
        rows = [
            [item["name"], f"{item['simulated_excess']:+.0%}", item["z"]] for item in verdict["telling"][:10]
        ]
        page.table(["Statistic", "Simulated against real", "Standard errors"], rows)
    page.figure(
        fit_plots.residuals_figure(result["spectrum"]),
        "The observed and fitted spectrum, in classes of minor allele count, and observed less fitted in "
        "standard errors.",
    )
    if "match" not in result:
        return
    match, names = result["match"], result["correlation"]["names"]
    page.heading("Correlations between the estimates")
    matrix = [
        [None if value is None else f"{value:+.2f}" for value in row]
        for row in result["correlation"]["matrix"]
    ]
    page.table(["", *names], [[name, *row] for name, row in zip(names, matrix, strict=True)])
    page.heading("The search")
    page.figure(
        fit_plots.rounds_figure(match["rounds"], result["truth"]),
        f"The median and 95% band left open by each round; the last gives the intervals. {match['features']} "
        f"features of {match['tiles']:,} real tiles of up to {match['tile_bases']:,} bases were matched with "
        f"{sum(step['tiles'] for step in match['rounds']):,} simulated ones."
        + (_DASHED if result["truth"] else ""),
    )


def _annealing(page: Page, result: Mapping[str, Any]) -> None:
    runs, selected = result["anneal"]["runs"], result["anneal"]["selected"]
    page.heading("The discriminator's accuracy")
    page.text(
        "Near 0.5 the discriminator cannot tell simulations from real data, or has learned nothing. The "
        "paper scores it on the genome that it trained on, which it can memorise. It never saw the held-out "
        "blocks."
    )
    header = ["Run", "On real", "On simulated", "Overall", "Held-out blocks", *result["parameters"], ""]
    rows = [
        [
            index + 1,
            *(f"{run['accuracy'][key]:.2f}" for key in ("real", "simulated", "overall", "held_out")),
            *run["parameters"].values(),
            "degenerate" if run["degenerate"] else "selected" if index == selected else "",
        ]
        for index, run in enumerate(runs)
    ]
    page.table(header, rows)
    page.heading("Training")
    caption = f"Run {selected + 1}, by iteration." + (_DASHED if result["truth"] else "")
    page.figure(fit_plots.annealing_figure(runs[selected]["trace"], result["truth"]), caption)


def write_report(
    path: Path, result: Mapping[str, Any], statistics: Mapping[str, Any] | None, graph: demes.Graph | None
) -> None:
    data = result["data"]
    page = Page(f"Model {result['model']} fitted to {', '.join(data['populations'])}")
    if result["label"]:
        page.text(result["label"])
    method = {"match": "feature matching", "anneal": "the simulated annealing of Wang et al. (2021)"}[
        result["method"]
    ]
    page.text(
        f"{data['snps']:,} SNPs in {sum(data['populations'].values())} "
        f"{'simulated' if data['simulated'] else 'real'} haplotypes, fitted by {method}. "
        f"Simulator: {result['engine']}. Networks ran on the {result['device'].upper()}."
    )
    for note in result["notes"]:
        page.note(note)
    _estimates(page, result)
    if graph:
        page.figure(fit_plots.history_figure(graph), "The fitted history.")
        (_matching if result["method"] == "match" else _annealing)(page, result)
    if statistics:
        page.heading("The data beside the simulations")
        page.figure(
            fit_plots.statistics_figure(statistics, "data"),
            f"{statistics['windows']:,} windows of each. "
            "A missing call counts as the major allele on both sides.",
        )
    if samples := result["samples"]:
        page.heading("The samples")
        page.figure(fit_plots.samples_figure(samples), "Each point is a sample. Crosses were left out.")
    page.heading("Data")
    if result["observation"]:
        page.text(f"Like the data, the simulations have {'; '.join(result['observation'])}.")
    page.table(["", ""], [(key.replace("_", " "), value) for key, value in _flattened(data)])
    page.details("Provenance", result["provenance"])
    page.write(path)
