"""The figures of a fit that a paper would print, and the tables of their numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import demes
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from .fit_summary import Result, rounded, time_unit, years
from .report import COLOURS, literal, new_figure

_WIDTH, _GREY = 9.5, "#4a5260"
#: Residuals take their full colour at this many standard errors.
_FULL_Z = 5
Rows = Sequence[Mapping[str, Any]]


class Numbers(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _plain_log(axis: Axis, low: float, high: float) -> None:
    """Ticks written as numbers, and enough of them on a short axis."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(lambda value, _: rounded(value))
    axis.set_minor_formatter(NullFormatter())


def _draw_sizes(axes: Axes, result: Result, graph: demes.Graph | None) -> None:
    shown = []
    for index, (name, curve) in enumerate(result["history"].items()):
        times, size, low, high = (np.array(curve[key]) for key in ("generations", "size", "low", "high"))
        silent, colour = np.array(curve["silent"]), _colour(index)
        # Each silent stretch reaches to its neighbours, so that the line has no gap.
        around = np.convolve(silent, [1, 1, 1], "same") > 0
        axes.fill_between(times, low, high, ~silent, color=colour, alpha=0.22, linewidth=0)
        axes.fill_between(times, low, high, around, color=colour, alpha=0.07, linewidth=0)
        axes.plot(times, np.where(silent, np.nan, size), color=colour, linewidth=2, label=literal(name))
        axes.plot(times, np.where(around, size, np.nan), ":", color=colour)
        shown += [size / 1.5, size * 1.5, low[~silent], high[~silent]]
    every = np.concatenate([curve["generations"] for curve in result["history"].values()])
    quiet = every[np.concatenate([curve["silent"] for curve in result["history"].values()])]
    unit, label = result["ancestral_size"], "ancestral or unsampled"
    for deme in graph.demes if graph else ():
        if deme.name not in result["demes"]:
            scale = 2 * unit if unit else 1
            times = np.unique(every[(deme.end_time <= every * scale) & (every * scale < deme.start_time)])
            shown.append(np.array([deme.size_at(time * scale) for time in times]) / (unit or 1))
            heard = np.where(np.isin(times, quiet), np.nan, shown[-1])
            axes.plot(times, heard, color=_GREY, linewidth=2.2, label=label)
            axes.plot(times, shown[-1], ":", color=_GREY)
            label = ""
    if len(quiet):
        axes.plot([], [], ":", color=_GREY, label="the data is silent")
    sizes = np.concatenate(shown)
    axes.set(
        xscale="log",
        yscale="log",
        xlim=(every.min(), every.max()),
        ylim=(sizes.min() / 1.2, sizes.max() * 1.2),
    )
    axes.set(
        xlabel=f"{time_unit(result)} ago",
        ylabel="effective size" + (" / oldest size (N)" if unit else ""),
    )
    _plain_log(axes.xaxis, *axes.get_xlim())
    _plain_log(axes.yaxis, *axes.get_ylim())
    axes.grid(color="#eceff4")
    axes.set_axisbelow(True)


def _draw_gene_flow(axes: Axes, result: Result) -> None:
    (youngest, oldest), names = axes.get_xlim(), list(result["history"])
    for row, flow in enumerate(result["gene_flow"]):
        colour = _colour(names.index(flow["into"])) if flow["into"] in names else _GREY
        span = np.clip([flow["end"], flow["start"] or oldest], youngest, oldest)
        if "share" in flow:
            axes.plot(span, [row, row], "D", color=colour)
            amount = f"pulse of {rounded(100 * flow['share'])}%"
        else:
            axes.plot(span, [row, row], color=colour, linewidth=5, solid_capstyle="butt")
            amount = f"2Nm = {rounded(flow['2Nm'])}"
        words = literal(f"{flow['from']} → {flow['into']}, {amount}")
        axes.text(0.008, row - 0.2, words, transform=axes.get_yaxis_transform(), fontsize="small")
    axes.set(ylim=(len(result["gene_flow"]) - 0.6, -0.85), yticks=[])
    axes.set_ylabel("gene\nflow")


def history_figure(result: Result, graph: demes.Graph | None) -> Figure:
    """Sizes through time, with the splits, under a strip that shows when genes flowed."""
    strip = 0.36 * len(flows) + 0.1 if (flows := result.get("gene_flow")) else 0
    figure = new_figure(_WIDTH, 4.8 + strip)
    heights = [strip, 3.8] if strip else [1]
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    axes = panels[-1]
    _draw_sizes(axes, result, graph)
    if strip:
        _draw_gene_flow(panels[0], result)
    for index, split in enumerate(result.get("splits", ())):
        for panel in panels:
            panel.axvline(
                split["time"], color=_GREY, linestyle="--", linewidth=1, label="" if index else "split"
            )
    if "scenario" in result and (split := result["parameters"].get("T_split")):
        axes.axvspan(split["low"], split["high"], color=_GREY, alpha=0.1, linewidth=0)
    if factor := years(result):
        top = panels[0].secondary_xaxis("top", functions=(lambda x: x * factor, lambda x: x / factor))
        top.set_xlabel(f"years ago, at {factor:g} a generation")
        _plain_log(top.xaxis, *axes.get_xlim())
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    lines = [line for line in lines if line.get_label() and (len(lines) > 1 or line.get_label() != "all")]
    if lines:
        labels = [str(line.get_label()) for line in lines]
        figure.legend(lines, labels, loc="outside lower center", ncols=5, frameon=False)
    return figure


def history_table(result: Result) -> Numbers:
    factor, relative = years(result), result["ancestral_size"]
    header = ["population", "time_in_2N" if relative else "generations", *["years"] * bool(factor)]
    rows = [
        [name, time, *([time * factor] if factor else []), *rest]
        for name, curve in result["history"].items()
        for time, *rest in zip(
            *(curve[key] for key in ("generations", "size", "low", "high", "silent")), strict=True
        )
    ]
    return Numbers([*header, "relative_size" if relative else "size", "low", "high", "silent"], rows)


def _ends(label: str) -> tuple[int, int]:
    """The lowest and highest count of a class such as 3-5."""
    counts = label.split("-")
    return int(counts[0]), int(counts[-1])


def _classes(rows: Rows, name: str) -> list[str]:
    return sorted({row["counts"][name] for row in rows}, key=_ends)


def _draw_single(figure: Figure | SubFigure, rows: Rows, name: str) -> None:
    """One population's spectrum, which may be the margin of a joint one."""
    labels, is_margin = _classes(rows, name), len(rows[0]["counts"]) > 1
    groups = [[row for row in rows if row["counts"][name] == label] for label in labels]
    widths = np.array([high - low + 1 for low, high in map(_ends, labels)])
    observed, fitted = (
        np.array([sum(row[side] for row in group) for group in groups]) / widths
        for side in ("observed", "fitted")
    )
    shares, residuals = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    places = np.arange(len(labels))
    shares.plot(places, observed, "o", color=COLOURS[0], label="observed")
    shares.plot(places, fitted, "_-", color=COLOURS[1], linewidth=1, markersize=12, label="fitted")
    shares.set(yscale="log", ylabel="share of SNPs per count")
    shares.set_ylim(min(observed.min(), fitted.min()) / 1.6, max(observed.max(), fitted.max()) * 1.6)
    _plain_log(shares.yaxis, *shares.get_ylim())
    shares.legend(frameon=False)
    if is_margin:
        residuals.bar(places, 100 * (fitted / observed - 1), color=_GREY)
    else:
        residuals.axhspan(-2, 2, color="#e3e7ee")
        residuals.bar(places, np.array([group[0]["z"] for group in groups], float), color=_GREY)
    residuals.axhline(0, color=_GREY, linewidth=0.6)
    residuals.set_xticks(places, labels, rotation=45 * (len(labels) > 6), fontsize="small")
    residuals.set_ylabel(f"fitted - observed\n({'%' if is_margin else 'standard errors'})", fontsize="small")
    residuals.set_xlabel(literal("copies of the minor allele" + (f" in {name}" if name != "all" else "")))


def _draw_joint(figure: SubFigure, rows: Rows) -> None:
    names = list(rows[0]["counts"])
    across, up = (_classes(rows, name) for name in names)
    grids = np.full((3, len(up), len(across)), np.nan)
    for row in rows:
        x, y = row["counts"].values()
        grids[:, up.index(y), across.index(x)] = np.array([row["observed"], row["fitted"], row["z"]], float)
    shares = LogNorm(np.nanmin(grids[:2][grids[:2] > 0]), np.nanmax(grids[:2]))
    styles = [
        ("observed", "viridis", shares),
        ("fitted", "viridis", shares),
        ("fitted - observed", "RdBu_r", Normalize(-_FULL_Z, _FULL_Z)),
    ]
    panels, meshes = figure.subplots(1, 3, sharey=True), []
    for axes, grid, (title, colours, norm) in zip(panels, grids, styles, strict=True):
        meshes.append(axes.pcolormesh(grid, cmap=colours, norm=norm))
        axes.set_xticks(
            np.arange(len(across)) + 0.5, across, rotation=45 * (len(across) > 6), fontsize="small"
        )
        axes.set(title=title, xlabel=literal(f"copies in {names[0]}"))
    panels[0].set_yticks(np.arange(len(up)) + 0.5, up, fontsize="small")
    panels[0].set_ylabel(literal(f"copies in {names[1]}"))
    bar = figure.colorbar(meshes[1], ax=panels[1], label="share of SNPs")
    _plain_log(bar.ax.yaxis, np.nanmin(grids[:2]), np.nanmax(grids[:2]))
    figure.colorbar(meshes[2], ax=panels[2], label="standard errors", extend="both")


def spectrum_figure(spectrum: Rows) -> Figure:
    """Observed, fitted and residual spectra: each population's, then each pair's."""
    spectra: dict[tuple[str, ...], list[Mapping[str, Any]]] = {}
    for row in spectrum:
        spectra.setdefault(tuple(row["counts"]), []).append(row)
    pairs = [rows for names, rows in spectra.items() if names[1:]]
    # A population's own spectrum, where there is one, comes last and so replaces a margin.
    singles = {name: spectra[names] for names in sorted(spectra, key=len, reverse=True) for name in names}
    columns = min(len(singles), 2)
    heights = [3.9] * -(-len(singles) // columns) + [3] * len(pairs)
    figure = new_figure(_WIDTH, sum(heights))
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for index, (name, rows) in enumerate(singles.items()):
        _draw_single(figure.add_subfigure(grid[divmod(index, columns)]), rows, name)
    for index, rows in enumerate(pairs, len(heights) - len(pairs)):
        _draw_joint(figure.add_subfigure(grid[index, :]), rows)
    return figure


def spectrum_table(spectrum: Rows) -> Numbers:
    """Classes have a column for each end, since a spreadsheet would read 3-5 as a date."""
    header = [
        "population",
        "from",
        "to",
        "other_population",
        "other_from",
        "other_to",
        "observed",
        "fitted",
        "z",
    ]
    rows = []
    for row in spectrum:
        cells = [cell for name, label in row["counts"].items() for cell in (name, *_ends(label))]
        rows.append([*cells, *[""] * (6 - len(cells)), row["observed"], row["fitted"], row["z"]])
    return Numbers(header, rows)


def histograms(statistics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By statistic, then by population or pair: those that the data allows."""
    own = statistics["populations"].items()
    found = {
        "π in a window": {name: one["pi"] for name, one in own},
        f"Tajima's D in {statistics['region_bases'] / 1000:.3g} kb": {
            name: one["tajimas_d"] for name, one in own
        },
        "Hudson's Fst in a window": {" and ".join(one["pair"]): one for one in statistics["fst"]},
    }
    found = {
        label: {name: one for name, one in group.items() if one and len(one.get("edges", ())) > 1}
        for label, group in found.items()
    }
    return {label: group for label, group in found.items() if group}


def diversity_figure(statistics: Mapping[str, Any]) -> Figure:
    """The decay of LD, and the distributions of pi, Tajima's D and Fst."""
    groups, names = histograms(statistics), list(statistics["populations"])
    rows, columns = (2, 2) if len(groups) == 3 else (1, len(groups) + 1)
    figure = new_figure(_WIDTH, 3 * rows)
    decay, *panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for index, (name, own) in enumerate(statistics["populations"].items()):
        distance, real, fitted = (
            np.array(own["ld"][key], float) for key in ("distance", "real", "simulated")
        )
        decay.plot(distance, real, "o", markersize=4, color=_colour(index), label=literal(name))
        decay.plot(distance, fitted, color=_colour(index))
    decay.set(xlabel="distance (bases)", ylabel="mean r²", ylim=(0, None))
    if not any(np.isfinite(line.get_ydata()).any() for line in decay.lines):
        decay.text(0.5, 0.6, "r² needs more samples\nor closer SNPs", ha="center", transform=decay.transAxes)
        decay.set(xticks=[], yticks=[], xlabel="")
    else:
        decay.xaxis.set_major_locator(MaxNLocator(4))
    if names[1:]:
        decay.legend(frameon=False, fontsize="small")
    for axes, (label, group) in zip(panels, groups.items(), strict=True):
        for index, (name, one) in enumerate(group.items()):
            colour = _colour(names.index(name) if name in names else len(names) + index)
            axes.stairs(one["real"], one["edges"], fill=True, alpha=0.25, color=colour, label=literal(name))
            axes.stairs(one["simulated"], one["edges"], color=colour, linewidth=1.3)
        axes.set(xlabel=label, ylabel="share")
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if len(group) > 1 and list(group) != names:
            axes.legend(frameon=False, fontsize="small")
    return figure


def overall(statistics: Mapping[str, Any], result: Result) -> list[tuple[str, str, list[float]]]:
    """Observed and fitted pi, Tajima's D and Fst of the whole genome."""
    own = statistics["populations"].items()
    rows = [("π per base", name, one["pi_per_base"]) for name, one in own if not result["ancestral_size"]]
    rows += [("mean Tajima's D", name, one["tajimas_d"]["means"]) for name, one in own if one["tajimas_d"]]
    rows += [("Hudson's Fst", " and ".join(one["pair"]), one["overall"]) for one in statistics["fst"]]
    return [row for row in rows if None not in row[2]]


def diversity_table(statistics: Mapping[str, Any], result: Result) -> Numbers:
    """For r², `x` is the distance; for a histogram, the middle of a bin."""
    rows = [[label, name, "", *both] for label, name, both in overall(statistics, result)]
    rows += [
        ["mean r² by distance", name, *values]
        for name, own in statistics["populations"].items()
        for values in zip(*(own["ld"][key] for key in ("distance", "real", "simulated")), strict=True)
    ]
    for label, group in histograms(statistics).items():
        for name, one in group.items():
            middles = np.convolve(one["edges"], [0.5, 0.5], "valid").tolist()
            rows += [
                [label, name, *values] for values in zip(middles, one["real"], one["simulated"], strict=True)
            ]
    return Numbers(["statistic", "population", "x", "observed", "fitted"], rows)
