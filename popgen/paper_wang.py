"""The tables and figures of Wang et al. (2021), and those that set feature matching beside them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from . import fit_plots
from .gan_anneal import DEGENERATE_SHARE, STALLED_BELOW, UNFIT_FROM
from .paper_runs import Drawn, PrintedTable, Runs, failure, outcome
from .report import COLOURS, literal, new_figure, number
from .sim_models import Model, read_model

METHODS = {
    "anneal": "annealer",
    "match": "matching",
    "moments": "moments",
    "fastsimcoal": "fastsimcoal's published estimates",
}
#: Values that only serve to draw the models legibly.
_SKETCH = {
    **{"N_anc": 14000, "N1": 9000, "N2": 6000, "N3": 12000},
    **{"T_split": 3000, "T1": 3000, "T2": 1200, "growth": 0.001, "mig": 0.1},
}
#: The generations that such a sketch shows, and the distance between its populations, in individuals.
_SKETCH_TIME, _SKETCH_SPACING = 4500, 18000.0
_MARKS = {"at_bound": " †", "unidentified": " ‡"}


def relative_errors(estimates: Mapping[str, float], truth: Mapping[str, float]) -> dict[str, float]:
    return {name: abs(value / truth[name] - 1) for name, value in estimates.items() if truth.get(name)}


def _cell(entry: Mapping[str, Any] | None) -> str:
    if entry is None:
        return ""
    interval = f" ({number(entry['low'])} to {number(entry['high'])})" if "low" in entry else ""
    return number(float(entry["estimate"])) + interval + _MARKS.get(entry.get("status", ""), "")


def _row_name(runs: Runs, index: int) -> str:
    result, words = runs.results[index], [METHODS[runs.method]]
    if len(runs.results) > 1:
        words.append(f"seed {result['provenance']['seed']}")
        if runs.method == "anneal" and index == runs.selected:
            words.append("selected")
    if runs.method == "anneal" and failure(result):
        words.append(failure(result))
    return ", ".join(words)


def estimate_rows(groups: Sequence[Runs]) -> PrintedTable:
    """One experiment: the truth if it is known, the published estimates, and every run of every method."""
    first, truth = groups[0], groups[0].result["truth"]
    if truth and not truth.keys() >= first.result["parameters"].keys():
        truth = None  # A stand-in that another model made.
    names = list(dict.fromkeys(name for runs in groups for name in runs.result["parameters"]))
    # Each row's label, estimates and scores.
    fits: list[tuple[str, dict[str, Any], dict[str, float]]] = []
    for source, values in {"truth": truth, **first.published}.items():
        if values and source != "accuracy":
            entries = {name: {"estimate": values[name]} for name in names if name in values}
            accuracy = first.published.get("accuracy", {}) if source == "pg-gan" else {}
            fits.append((source if source == "truth" else f"{source}, published", entries, accuracy))
    for runs in groups:
        for index, result in enumerate(runs.results if runs.method != "fastsimcoal" else ()):
            apart = {"distance": outcome(result)["distance"]} if runs.method == "anneal" else {}
            fits.append((_row_name(runs, index), result["parameters"], result.get("accuracy", {}) | apart))

    columns = {"simulated": "Accuracy on simulated", "overall": "Overall", "held_out": "Held out"}
    if any(scores.get("distance") for _, _, scores in fits):
        columns["distance"] = "Distance"
    rows = []
    for label, entries, scores in fits:
        row = [label, *(_cell(entries.get(name)) for name in names)]
        if truth:
            errors = relative_errors({n: e["estimate"] for n, e in entries.items() if n != "mig"}, truth)
            row.append(f"{np.mean(list(errors.values())):.1%}" if label != "truth" else "")
        rows.append([*row, *("" if scores.get(key) is None else f"{scores[key]:.2f}" for key in columns)])
    scored = ["Mean error, without mig"] if truth else []
    header = ["", *names, *scored, *columns.values()]
    return PrintedTable(f"Model {first.result['model']}, {first.who}", header, rows)


def _estimate_tables(groups: Sequence[Runs]) -> tuple[PrintedTable, ...]:
    by_experiment = itertools.groupby(groups, lambda runs: runs.experiment)
    return tuple(estimate_rows(list(same)) for _, same in by_experiment)


def estimates(groups: Sequence[Runs]) -> Drawn:
    caption = (
        "Sizes are diploids and times generations. In brackets: 95% intervals. † On a bound of its "
        "range. ‡ Not identified. Matching, popgen's default, also fits nuisance parameters, and its "
        "accuracy is that of a fresh discriminator. An annealed run is degenerate if its discriminator gives "
        f"{DEGENERATE_SHARE:.0%} of windows one class, stalled if it accepts under {STALLED_BELOW:.0%} of "
        f"its iterations, and unfit if its held-out accuracy reaches {UNFIT_FROM}. Of several, the one whose "
        "statistics lie nearest to the data's is selected. Published values are those of Wang et al. (2021)."
    )
    return Drawn(caption, None, _estimate_tables(groups))


def _sketch(axes: Axes, model: Model) -> None:
    import demesdraw

    values = model.defaults() | _SKETCH
    graph, sizes = model.graph(values), {values[name]: name for name in model.parameters if name[0] == "N"}
    leaves = [deme.name for deme in graph.demes if deme.end_time == 0]
    places = {deme.name: _SKETCH_SPACING * (len(leaves) - 1) / 2 for deme in graph.demes}
    places |= {name: _SKETCH_SPACING * index for index, name in enumerate(leaves)}
    demesdraw.tubes(graph, ax=axes, positions=places, max_time=_SKETCH_TIME, seed=1, labels="xticks")
    for deme in graph.demes:
        for epoch in deme.epochs:
            grows = epoch.start_size != epoch.end_size
            label = "growth" if grows else sizes.get(epoch.start_size, "")
            middle = (min(epoch.start_time, _SKETCH_TIME) + epoch.end_time) / 2
            axes.text(places[deme.name], middle, label, ha="center", va="center")
    times = {values[name]: name for name in model.parameters if name.startswith("T")}
    for pulse in graph.pulses:
        axes.text(_SKETCH_SPACING / 2, pulse.time + 80, "mig", ha="center", va="bottom")
        if pulse.time not in times:
            times[pulse.time] = f"{times[2 * pulse.time]} / 2"
    axes.set_yticks([0, *times], ["today", *times.values()])
    axes.set(ylabel="", title=literal(model.name))


def models(paths: Sequence[Path]) -> Drawn:
    rows = math.ceil(len(paths) / 2)
    figure = new_figure(9.5, 3.4 * rows)
    for index, path in enumerate(paths, 1):
        _sketch(figure.add_subplot(rows, 2, index), read_model(path))
    return Drawn(
        "Drawn from the model files, not to scale. The dashed orange arrow is the pulse for mig > 0.", figure
    )


def _accuracy_line(runs: Runs) -> str:
    ours, theirs = runs.result["accuracy"], runs.published.get("accuracy", {})
    parts = [
        f"{name} {ours[key]:.2f}" + (f" (paper {theirs[key]:.2f})" if key in theirs else "")
        for key, name in (("simulated", "on simulated"), ("overall", "overall"), ("held_out", "held out"))
    ]
    failed = failure(runs.result)
    return "Accuracy " + ", ".join(parts) + (f"; {failed.upper()} RUN" if failed else "")


def annealing(groups: Sequence[Runs]) -> Drawn:
    (runs,) = groups
    result = runs.result
    figure = fit_plots.annealing_figure(outcome(result)["trace"], result["truth"])
    panels = {axes.get_title(): axes for axes in figure.axes}
    for name in result["parameters"]:
        for other in runs.results:
            if other is not result:
                trace = [step["parameters"][name] for step in outcome(other)["trace"]]
                panels[name].plot(trace, color="0.75", linewidth=0.8, zorder=1)
        if name in runs.published.get("pg-gan", {}):
            panels[name].axhline(runs.published["pg-gan"][name], color=COLOURS[1], linestyle=":")
    others = " Grey: the others." if len(runs.results) > 1 else ""
    published = " Dotted: the paper's estimate." if "pg-gan" in runs.published else ""
    caption = f"Green: the selected run.{others} Dashed: the truth.{published} {_accuracy_line(runs)}."
    return Drawn(caption, figure, _estimate_tables(groups))


def _add_heading(part: SubFigure, runs: Runs) -> None:
    title = f"{runs.who}, model {runs.result['model']}, {METHODS[runs.method]}"
    accuracy = f"\n{_accuracy_line(runs)}" if runs.method == "anneal" else ""
    part.suptitle(literal(title + accuracy), fontweight="bold", fontsize="medium")


def _data_name(runs: Runs) -> str:
    return "stand-in" if runs.stand_in else "training" if runs.result["data"]["simulated"] else "real"


def _block(part: SubFigure, runs: Runs) -> None:
    """One fit: six panels for each population, side by side, over a row of Fst."""
    statistics = runs.statistics()
    stored = list(statistics["populations"])
    names = dict(zip(stored, runs.populations or stored, strict=True))
    _add_heading(part, runs)
    if len(names) == 1:
        fit_plots.draw_population(part, statistics, stored[0], _data_name(runs))
        return
    above, below = part.subfigures(2, 1, squeeze=False, height_ratios=[4.4, 1.8])[:, 0]
    for own, name in zip(above.subfigures(1, len(names), squeeze=False)[0], names, strict=True):
        own.suptitle(literal(names[name]))
        fit_plots.draw_population(own, statistics, name, _data_name(runs))
    pairs = statistics["fst"]
    for index, pair in enumerate(pairs):
        axes = below.add_subplot(1, len(pairs) + 2, index + 2)
        label = " and ".join(names[name] for name in pair["pair"])
        fit_plots.draw_histogram(axes, pair, literal(f"Hudson's Fst, {label}"))


def statistics(groups: Sequence[Runs]) -> Drawn:
    populations = len(groups[0].result["data"]["populations"])
    columns = min(2, len(groups)) if populations == 1 else 1
    rows = math.ceil(len(groups) / columns)
    figure = new_figure(8.2 * columns * populations, rows * (4.8 if populations == 1 else 6.8))
    for part, runs in zip(figure.subfigures(rows, columns, squeeze=False).ravel(), groups, strict=False):
        _block(part, runs)
    caption = "Blue: the data. Orange: simulations under the estimates."
    if any(runs.method == "fastsimcoal" for runs in groups):
        caption += " fastsimcoal was not run: the estimates are the paper's, made on the whole genome."
    return Drawn(caption, figure, _estimate_tables(groups))


def spectra(groups: Sequence[Runs]) -> Drawn:
    figure = new_figure(9.5, 3 * len(groups))
    for part, runs in zip(figure.subfigures(len(groups), 1, squeeze=False).ravel(), groups, strict=True):
        _add_heading(part, runs)
        populations = runs.statistics()["populations"]
        (panels,) = part.subplots(1, len(populations), squeeze=False)
        for axes, (name, own) in zip(panels, populations.items(), strict=True):
            fit_plots.draw_spectrum(axes, own["sfs"], _data_name(runs))
            axes.set_title(literal(name))
    caption = "fastsimcoal was not run: its row simulates from the paper's Table 2. moments was run."
    return Drawn(caption, figure, (estimate_rows(groups),))


def accuracies(groups: Sequence[Runs]) -> Drawn:
    sides = dict(real="on real", simulated="on simulated", overall="overall", held_out="held-out blocks")
    panels = [[runs for runs in groups if (len(runs.populations) > 1) == split] for split in (False, True)]
    figure = new_figure(12, 4)
    both = figure.subplots(1, 2, sharey=True, width_ratios=list(map(len, panels)))
    for axes, shown, title in zip(both, panels, ("(a) One population", "(b) Splits"), strict=True):
        for index, (side, label) in enumerate(sides.items()):
            places = np.arange(len(shown)) + 0.2 * (index - 1.5)
            heights = [runs.result["accuracy"][side] for runs in shown]
            axes.bar(places, heights, 0.2, color=COLOURS[index], label=label)
            theirs = [runs.published.get("accuracy", {}).get(side, np.nan) for runs in shown]
            axes.plot(
                places, theirs, "D", color="black", markeredgecolor="white", label=None if index else "paper"
            )
        axes.axhline(0.5, color="grey", linestyle="--", linewidth=1)
        axes.set_xticks(
            range(len(shown)), [f"{runs.result['model']}\n{runs.who}".replace(" ", "\n") for runs in shown]
        )
        axes.set(title=title, ylim=(0, 1.1))
    both[0].set_ylabel("accuracy")
    both[0].legend(frameon=False, ncols=5, loc="upper center")
    return Drawn("A coin gets 0.5. The paper's values are those that its text gives.", figure)


def errors(groups: Sequence[Runs]) -> Drawn:
    truth, published = groups[0].result["truth"], groups[0].published
    names = [name for name in groups[0].result["parameters"] if truth[name]]
    series: dict[str, list[dict[str, float]]] = {
        f"{METHODS[runs.method]}, {len(runs.results)} {'seeds' if len(runs.results) > 1 else 'seed'}": [
            {name: entry["estimate"] for name, entry in result["parameters"].items()}
            for result in runs.results
        ]
        for runs in groups
    }
    series |= {f"{source}, published": [published[source]] for source in ("pg-gan", "fastsimcoal")}
    figure = new_figure(9.5, 4.4)
    axes = figure.subplots()
    for index, (label, fits) in enumerate(series.items()):
        points = [
            (names.index(name) + 0.15 * (index - 2), max(100 * error, 0.01))
            for fit in fits
            for name, error in relative_errors(fit, truth).items()
        ]
        marker = "o" if index < len(groups) else "D"
        axes.plot(*zip(*points, strict=True), marker, color=COLOURS[index], alpha=0.8, label=label)
    axes.set(yscale="log", ylabel="absolute error (%)", xticks=range(len(names)), xticklabels=names)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", color="0.9")
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small")
    caption = "A point is one run; all of ours share one data set. The frequency spectrum cannot give reco."
    return Drawn(caption, figure, (estimate_rows(groups),))


def intervals(groups: Sequence[Runs]) -> Drawn:
    """A panel for each parameter of each model, with a row for each set of populations."""
    annealed = {runs.experiment: runs for runs in groups if runs.method == "anneal"}
    matched = [runs for runs in groups if runs.method == "match"]
    families = [list(same) for _, same in itertools.groupby(matched, lambda runs: runs.result["model"])]
    heights = [1.1 + 0.4 * len(family) for family in families]
    figure = new_figure(14, sum(heights) + 0.4)
    styles: dict[str, dict[str, Any]] = {
        "matching, with its 95% interval": {"marker": "o", "color": COLOURS[0]},
        "annealer": {"marker": "s", "color": COLOURS[2]},
        "pg-gan, published": {"marker": "D", "color": COLOURS[1]},
        "fastsimcoal, published": {"marker": "^", "color": "black"},
    }
    key, *parts = figure.subfigures(len(families) + 1, 1, squeeze=False, height_ratios=[0.4, *heights])[:, 0]
    key.legend(
        [Line2D([], [], linestyle="", **style) for style in styles.values()], styles, ncols=4, loc="center"
    )
    for part, family in zip(parts, families, strict=True):
        names = list(annealed[family[0].experiment].result["parameters"])
        part.suptitle(f"Model {family[0].result['model']}", fontweight="bold", fontsize="medium")
        (panels,) = part.subplots(1, len(names), sharey=True, squeeze=False)
        for axes, name in zip(panels, names, strict=True):
            for row, runs in enumerate(family):
                entry = runs.result["parameters"][name]
                axes.plot([entry["low"], entry["high"]], [row - 0.2] * 2, color=COLOURS[0])
                values = [entry["estimate"], annealed[runs.experiment].result["parameters"][name]["estimate"]]
                values += [
                    runs.published.get(source, {}).get(name, np.nan) for source in ("pg-gan", "fastsimcoal")
                ]
                for value, style, shift in zip(values, styles.values(), (-0.2, 0, 0.2, 0.2), strict=True):
                    axes.plot(value, row + shift, markersize=5, **style)
                axes.barh(row, np.ptp(entry["range"]), 0.9, left=entry["range"][0], color="0.94", zorder=0)
            axes.set(xlabel=name, ylim=(len(family) - 0.5, -0.5))
            axes.set_yticks(range(len(family)), [runs.who for runs in family])
            if entry["range"][0] > 0:
                axes.set_xscale("log")
            else:
                axes.locator_params(axis="x", nbins=3)
    return Drawn(
        "Grey: the range that matching searched. The published estimates are from the whole genome.", figure
    )
