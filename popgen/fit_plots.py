"""Panels that show a fit. They take what a run folder stores, so reports and figures share them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from .report import COLOURS, literal, new_figure

_SIDES = (("real", COLOURS[0]), ("simulated", COLOURS[1]))


def draw_histogram(axes: Axes, entry: Mapping[str, Any] | None, label: str) -> None:
    axes.set(xlabel=label, ylabel="share")
    if entry and "edges" in entry:
        for side, colour in _SIDES:
            axes.stairs(entry[side], entry["edges"], fill=True, alpha=0.25, color=colour)
            axes.stairs(entry[side], entry["edges"], color=colour)


def draw_spectrum(axes: Axes, entry: Mapping[str, Any], real: str = "real") -> None:
    """`real` is the legend's name for the data."""
    counts = np.arange(0 if entry["real"][0] or entry["simulated"][0] else 1, len(entry["real"]))
    for shift, (side, colour) in zip((-0.2, 0.2), _SIDES, strict=True):
        axes.bar(
            counts + shift,
            np.array(entry[side])[counts],
            0.4,
            color=colour,
            label=real if side == "real" else side,
        )
    axes.set(xlabel="minor allele count", ylabel="SNPs per window", xticks=counts[::2])
    axes.legend(frameon=False)


def draw_population(
    figure: Figure | SubFigure, statistics: Mapping[str, Any], name: str, real: str = "real"
) -> None:
    """The six statistics of one population, in two rows of three."""
    own, axes = statistics["populations"][name], figure.subplots(2, 3).ravel()
    draw_spectrum(axes[0], own["sfs"], real)
    draw_histogram(axes[1], statistics["distances"], "distance between SNPs (bases)")
    for side, colour in _SIDES:
        axes[2].plot(own["ld"]["distance"], np.array(own["ld"][side], float), ".-", color=colour)
    axes[2].set(xlabel="distance (bases)", ylabel="mean r²", ylim=(0, None))
    draw_histogram(axes[3], own["pi"], "pairwise differences in a window (π)")
    draw_histogram(axes[4], own["tajimas_d"], f"Tajima's D in {statistics['region_bases'] / 1000:.3g} kb")
    draw_histogram(
        axes[5], own["haplotypes"], f"distinct {'haplotypes' if statistics['phased'] else 'genotype rows'}"
    )


def statistics_figure(statistics: Mapping[str, Any], real: str = "real") -> Figure:
    """Every population's statistics, and Fst for every pair."""
    names, pairs = list(statistics["populations"]), statistics["fst"]
    fst_rows = math.ceil(len(pairs) / 3)
    heights = [4.6] * len(names) + [2.3 * fst_rows] * bool(pairs)
    figure = new_figure(9.5, sum(heights))
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    for part, name in zip(parts, names, strict=False):
        part.suptitle(literal(name), fontweight="bold")
        draw_population(part, statistics, name, real)
    for index, pair in enumerate(pairs, 1):
        axes = parts[-1].add_subplot(fst_rows, min(3, len(pairs)), index)
        draw_histogram(axes, pair, literal(f"Hudson's Fst, {' and '.join(pair['pair'])}"))
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / 3)
    figure = new_figure(9.5, 2.3 * rows)
    return figure, [figure.add_subplot(rows, 3, index + 1) for index in range(count)]


def _mark_truth(axes: Axes, truth: Mapping[str, float] | None, name: str) -> None:
    if truth and name in truth:
        axes.axhline(truth[name], color="black", linestyle="--", linewidth=1)


def annealing_figure(trace: list[dict[str, Any]], truth: Mapping[str, float] | None) -> Figure:
    """Losses, accuracies and parameters by iteration (the paper's Figure 4)."""
    names = list(trace[0]["parameters"])
    figure, (loss, accuracy, *others) = _panels(2 + len(names))
    trained = [index for index, step in enumerate(trace) if step["accepted"]]
    loss.plot([2 * step["generator_loss"] for step in trace], color=COLOURS[1], label="generator, doubled")
    loss.plot(trained, [trace[i]["loss"] for i in trained], color=COLOURS[0], label="discriminator")
    for side, colour in _SIDES:
        accuracy.plot(trained, [trace[i][side] for i in trained], color=colour, label=side, linewidth=1)
    accuracy.axhline(0.5, color="grey", linewidth=1)
    for axes, title in ((loss, "loss"), (accuracy, "accuracy")):
        axes.set(title=title, xlabel="iteration")
        axes.legend(frameon=False, fontsize="small")
    for axes, name in zip(others, names, strict=True):
        axes.plot([step["parameters"][name] for step in trace], color=COLOURS[2])
        axes.set(title=literal(name), xlabel="iteration")
        _mark_truth(axes, truth, name)
    return figure


def rounds_figure(rounds: list[dict[str, Any]], truth: Mapping[str, float] | None) -> Figure:
    """The range that each round of matching left open."""
    names, steps = list(rounds[0]["parameters"]), np.arange(1, len(rounds) + 1)
    figure, panels = _panels(len(names))
    for axes, name in zip(panels, names, strict=True):
        low, middle, high = np.array([step["parameters"][name] for step in rounds]).T
        axes.fill_between(steps, low, high, color=COLOURS[2], alpha=0.25, linewidth=0)
        axes.plot(steps, middle, ".-", color=COLOURS[2])
        axes.set(title=literal(name), xlabel="round", xticks=steps[:: len(steps) // 9 + 1])
        _mark_truth(axes, truth, name)
    return figure


def samples_figure(table: Mapping[str, list]) -> Figure:
    """Principal components, and each sample's kinship, heterozygosity and depth against its missing calls."""
    panels = [
        ("pc1", "pc2", "PC 1", "PC 2"),
        ("missing", "kinship", "share of calls missing", "kinship with the closest sample"),
    ]
    panels.append(("missing", "heterozygosity", "share of calls missing", "heterozygous share of calls"))
    if "depth" in table:
        panels.append(("depth", "heterozygosity", "mean depth", "heterozygous share of calls"))
    figure, homes, left_out = (
        new_figure(9.5, 6.4),
        np.array(table["population"]),
        np.array(table["left_out"]) != "",
    )
    for number, (x, y, xlabel, ylabel) in enumerate(panels, 1):
        axes, points = (
            figure.add_subplot(2, 2, number, xlabel=xlabel, ylabel=ylabel),
            np.array([table[x], table[y]], float).T,
        )
        for home, colour in zip(dict.fromkeys(table["population"]), COLOURS, strict=False):
            axes.scatter(
                *points[(homes == home) & ~left_out].T, marker=".", color=colour, label=literal(home)
            )
            axes.scatter(*points[(homes == home) & left_out].T, marker="x", color=colour)
        for row in np.flatnonzero(left_out)[:12]:
            axes.annotate(
                literal(table["sample"][row]),
                tuple(points[row]),
                (3, 3),
                textcoords="offset points",
                fontsize="x-small",
            )
    figure.axes[0].legend(frameon=False, fontsize="small")
    return figure
