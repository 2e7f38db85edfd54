"""`report.html` of a fit, with its figures and their numbers as files beside it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import demes
from matplotlib.figure import Figure

from . import fit_figures, fit_plots
from .errors import is_warning
from .fit_history import size_curve
from .fit_methods import methods
from .fit_summary import (
    SCENARIO_WORDS,
    Result,
    answer,
    caution,
    listed,
    migrants,
    quoted,
    rounded,
    time_unit,
    years,
)
from .gan_anneal import failure
from .report import Page, number, svg
from .storage import plain, write_file
from .tables import write_table

RESULT_FORMAT = "popgen-fit/1"
FIGURE_FILES = tuple(
    f"{name}.{kind}" for name in ("history", "spectrum", "diversity") for kind in ("svg", "tsv")
)
_DASHED = " Dashed: the truth."


def _flattened(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in summary.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}: ")
        elif value is not None and key not in ("digest", "simulated"):
            yield prefix + key, ", ".join(map(str, value[:20])) if isinstance(value, list) else value


def _publish(page: Page, stem: Path, figure: Figure, table: fit_figures.Numbers, caption: str) -> None:
    """Show a figure, and save it and its numbers."""
    write_table(stem.with_suffix(".tsv"), *table)
    write_file(stem.with_suffix(".svg"), image := svg(figure))
    page.figure(image, f"{caption} Saved as {stem.name}.svg and {stem.name}.tsv.", "svg+xml")


def _history(page: Page, folder: Path, result: Result, graph: demes.Graph | None) -> None:
    caption = "Effective size, in diploid individuals" if not result["ancestral_size"] else "Relative size"
    if graph and not result["history"]:
        curves = {
            name: size_curve(graph, [graph], deme).written(result["ancestral_size"])
            for deme, name in result["demes"].items()
        }
        result, caption = {**result, "history": plain(curves)}, caption + ". Annealing gives no band."
    else:
        caption += ", with 95% bands" + (
            "." if result["model"] == "auto" else " that take the model to be true."
        )
    if any(any(curve["silent"]) for curve in result["history"].values()):
        caption += " Where the line is dotted the data says little, and the band may run off the plot."
    if "scenario" in result and result["splits"]:
        caption += " The grey stripe is the interval of the split."
    figure, table = fit_figures.history_figure(result, graph), fit_figures.history_table(result)
    _publish(page, folder / "history", figure, table, caption)


def _warnings(page: Page, result: Result) -> None:
    """Notes that only inform are folded."""
    if (verdict := result.get("verdict")) and verdict["telling"]:
        page.note(verdict["text"])
    for note in filter(is_warning, result["notes"]):
        page.note(note)
    if remarks := [note for note in result["notes"] if not is_warning(note)]:
        with page.folded(f"Notes on the data and the run ({len(remarks)})"):
            for note in remarks:
                page.text(note)


def _scenarios(page: Page, result: Result) -> None:
    page.heading("Scenarios")
    rows = [
        [
            SCENARIO_WORDS[row["name"]],
            f"{row['excess']:,.1f}",
            rounded(row["T_split"]) if row["T_split"] else "",
            "shown: the simplest that remains"
            if row["name"] == result["scenario"]
            else "remains"
            if row["kept"]
            else "ruled out",
        ]
        for row in result["scenarios"]
    ]
    page.table(["Scenario", "Deviance above the best", f"Split ({time_unit(result)} ago)", ""], rows)


def _estimates(page: Page, result: Result) -> None:
    truth, is_auto, rows = result["truth"] or {}, result["model"] == "auto", []

    def add(name: str, entry: Mapping[str, Any], unit: str, factor: float = 1, *more: Any) -> None:
        value, interval = quoted(entry, factor)
        rows.append([name, value, interval, unit, *(more or [""] * 3)])

    for name, entry in result["parameters"].items():
        searched = "" if is_auto else " to ".join(map(number, entry["range"]))
        add(name, entry, entry["unit"], 1, truth.get(name, ""), searched, caution(entry))
        if entry["unit"] == "generations" and (factor := years(result)):
            add("", entry, "years", factor)
    steady = [flow for flow in result.get("gene_flow", ()) if "2Nm" in flow]
    for flow in steady:
        add(f"2Nm, {flow['from']} into {flow['into']}", migrants(result, flow), "gene copies per generation")
    if not rows:
        return
    header = ["Parameter", "Estimate", "95% interval", "Unit", "Truth", "Range searched", "Caution"]
    filled = [index for index in range(len(header)) if any(row[index] != "" for row in rows)]
    page.heading("Estimates")
    page.table([header[index] for index in filled], [[row[index] for index in filled] for row in rows])
    if "scenario" in result:
        page.text("Population 1 is {}, and 2 is {}.".format(*result["history"]))
    if steady:
        page.text(
            "Gene flow runs forward in time. In 2Nm, N is the receiving population's harmonic mean size "
            "while genes flowed, taken as known."
        )
    if not is_auto:
        page.text(
            f"Fixed: {', '.join(f'{name} = {number(value)}' for name, value in result['fixed'].items())}."
        )


def _spectrum(page: Page, folder: Path, result: Result) -> None:
    verdict, spectrum = result["verdict"], result["spectrum"]
    page.heading("Does the model fit?")
    page.text(verdict["text"])
    if verdict["telling"]:
        rows = [
            [item["name"], f"{item['simulated_excess']:+.0%}", f"{item['z']:+.1f}"]
            for item in verdict["telling"][:10]
        ]
        page.table(["Statistic", "Fitted less observed", "In standard errors"], rows)
    if spectrum:
        caption = (
            "Site frequency spectra, in classes of the count of the allele that is rarer in the whole "
            "sample. Chance alone leaves most residuals within 2 standard errors."
        )
        if len(result["data"]["populations"]) > 1:
            caption += " Blank classes hold too few SNPs to be fitted, and are in no panel."
        _publish(
            page,
            folder / "spectrum",
            fit_figures.spectrum_figure(spectrum),
            fit_figures.spectrum_table(spectrum),
            caption,
        )


def _diversity(page: Page, folder: Path, result: Result, statistics: Mapping[str, Any]) -> None:
    page.heading("Linkage and diversity")
    caption = (
        f"Dots and shading are the data; lines are simulations of the fitted history. "
        f"{statistics['windows']:,} windows "
        "of each, with equal numbers of SNPs. A missing call counts as the major allele on both sides."
    )
    if result["model"] == "auto":
        caption += (
            " r² was not fitted, and its decay depends on a rate of recombination that is rough or assumed."
        )
    _publish(
        page,
        folder / "diversity",
        fit_figures.diversity_figure(statistics),
        fit_figures.diversity_table(statistics, result),
        caption,
    )
    rows = [
        [label, name, *(rounded(value, 3) for value in both)]
        for label, name, both in fit_figures.overall(statistics, result)
    ]
    page.table(["Statistic", "Population", "Observed", "Fitted"], rows)
    if "anneal" in result:
        with page.folded("The seven statistics of Wang et al. (2021)"):
            page.figure(fit_plots.statistics_figure(statistics, "data"), "The data beside the simulations.")


def _search(page: Page, result: Result) -> None:
    match, names = result["match"], result["correlation"]["names"]
    page.text("Correlations between the estimates:")
    matrix = [
        [None if value is None else f"{value:+.2f}" for value in row]
        for row in result["correlation"]["matrix"]
    ]
    page.table(["", *names], [[name, *row] for name, row in zip(names, matrix, strict=True)])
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
        "blocks. The distance is Mahalanobis', between the mean statistics of real and simulated windows."
    )
    header = [
        "Run",
        "On real",
        "On simulated",
        "Overall",
        "Held-out blocks",
        "Distance",
        *result["parameters"],
        "",
    ]
    rows = [
        [
            index + 1,
            *(f"{run['accuracy'][key]:.2f}" for key in ("real", "simulated", "overall", "held_out")),
            run["distance"],
            *run["parameters"].values(),
            ", ".join(filter(None, ["selected" * (index == selected), failure(run)])),
        ]
        for index, run in enumerate(runs)
    ]
    page.table(header, rows)
    caption = f"Run {selected + 1}, by iteration." + (_DASHED if result["truth"] else "")
    with page.folded("Training"):
        page.figure(fit_plots.annealing_figure(runs[selected]["trace"], result["truth"]), caption)


def write_report(
    path: Path, result: Result, statistics: Mapping[str, Any] | None, graph: demes.Graph | None
) -> None:
    """Also writes, beside `path`, those of `FIGURE_FILES` that the result has the numbers for."""
    data, folder = result["data"], path.parent
    names = listed(data["populations"])
    page = Page("Demographic history" + (f" of {names}" if names != "all" else ""))
    if result["label"]:
        page.text(result["label"])
    first, *others = answer(result)
    page.answer(first)
    if others:
        page.text(" ".join(others))
    _history(page, folder, result, graph)
    _warnings(page, result)
    if "scenario" in result:
        _scenarios(page, result)
    _estimates(page, result)
    if "verdict" in result:
        _spectrum(page, folder, result)
    if "anneal" in result:
        _annealing(page, result)
    if statistics:
        _diversity(page, folder, result, statistics)
    page.heading("Methods")
    paragraph, references = methods(result)
    page.text(paragraph)
    for reference in references:
        page.small(reference)
    page.heading("Details")
    if "match" in result:
        with page.folded("The search"):
            _search(page, result)
    if samples := result.get("samples"):
        with page.folded("The samples"):
            page.figure(fit_plots.samples_figure(samples), "Each point is a sample. Crosses were left out.")
    with page.folded("The data"):
        page.table(["", ""], [(key.replace("_", " "), value) for key, value in _flattened(data)])
    page.details("Provenance", result["provenance"])
    page.write(path)
