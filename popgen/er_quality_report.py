"""The part of a forecast's report on its pools: PCA, Fst, depth and noise."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .er_data import FOUNDERS, Experiment, Samples
from .er_quality import PoolDistances, comparable
from .report import COLOURS, Page, literal, new_figure

#: More pools than this are too many to name on an axis.
NAMED_POOLS = 40
COLUMNS = {
    "name": "Pool",
    "source": "In the file",
    "median_depth": "Median depth",
    "share_without_reads": "Share without reads",
    "fst_from_start": "Fst from the start",
    "sampling_noise": "Sampling noise",
    "extra_noise": "Extra noise",
}


def add_pools(page: Page, pools: list[dict[str, Any]], data: Experiment) -> None:
    page.heading("Pools")
    between, samples = PoolDistances(data), data.samples
    order = np.lexsort((samples.generation, samples.replicate))
    if len(used := order[np.isin(order, comparable(between))]) > 2:
        figure = new_figure(10, 4.4)
        left, right = figure.subplots(1, 2)
        _pca(left, between, used)
        image = right.imshow(between.fst[np.ix_(used, used)], vmin=0, interpolation="nearest")
        figure.colorbar(image, label="Fst")
        right.set_xticks(*_ticks(samples[used]), rotation=90, size=6)
        right.set_yticks(*_ticks(samples[used]), size=6)
        page.figure(
            figure,
            "Left, a PCA: each line is a replicate, from the first samples (black) through larger dots at "
            "later generations. A pool that leaves its line and returns is suspect. Right, Hudson's Fst "
            "between pools, by replicate and generation.",
        )
    figure = new_figure(10, 4.2)
    above, below = figure.subplots(2, sharex=True)
    place = np.arange(len(order))
    low, middle, high = np.quantile(between.depth[:, order], [0.05, 0.5, 0.95], axis=0)
    above.errorbar(place, middle, [middle - low, high - middle], fmt="o", color=COLOURS[0], markersize=3)
    above.set(ylabel="Depth", ylim=(0, None))
    sampling, extra = (
        np.array([pools[i][key] or 0 for i in order]) for key in ("sampling_noise", "extra_noise")
    )
    below.bar(place, sampling, color=COLOURS[0], label="Sampling of individuals and reads")
    if any(pool["extra_noise"] is not None for pool in pools):
        below.bar(place, extra, bottom=sampling, color=COLOURS[1], label="Extra, fitted")
    below.set(ylabel="Noise, over p(1-p)", ylim=(0, 1.3 * (sampling + extra).max()))
    below.legend(fontsize=8, ncols=2, loc="upper right")
    below.set_xticks(*_ticks(samples[order]), rotation=90, size=7)
    page.figure(
        figure,
        "Each pool's median depth, with the 5% and 95% points, and the variance of its frequencies. A pool "
        "with extra noise, as from contamination or few individuals, weighs less. Held-out pools are not "
        "fitted, and an excess in a replicate's last pool counts as drift.",
    )
    with page.folded("Every pool"):
        page.table(list(COLUMNS.values()), ([pools[i][key] for key in COLUMNS] for i in order))


def _ticks(samples: Samples) -> tuple[np.ndarray, list[str]]:
    """Places and names of pools that stand by replicate or, if they are many, of each replicate's first."""
    names = np.array([literal(name[:20]) for name in (*samples.replicates, "founders")])[samples.replicate]
    if len(names) <= NAMED_POOLS:
        return np.arange(len(names)), [f"{n}, {g}" for n, g in zip(names, samples.generation, strict=True)]
    first = np.unique(samples.replicate, return_index=True)[1]
    return first, names[first].tolist()


def _pca(axes: Axes, between: PoolDistances, used: np.ndarray) -> None:
    points, shares = between.principal_coordinates(used)
    samples, points = between.samples[used], points[:, :2]
    first = samples.time == 0
    groups = samples.treatment_of or samples.replicates
    colours = dict(zip(dict.fromkeys(groups), cycle(COLOURS)))
    for replicate in np.unique(samples.replicate[samples.replicate != FOUNDERS]):
        own, colour = samples.replicate == replicate, colours[groups[replicate]]
        path = points[own] if first[own].any() else np.vstack([points[first].mean(0), points[own]])
        axes.plot(*path.T, color=colour, linewidth=0.8)
        axes.scatter(
            points[own, 0], points[own, 1], s=8 + 30 * samples.time[own] / samples.time.max(), color=colour
        )
        name = literal(samples.replicates[replicate][:20])
        axes.annotate(name, tuple(path[-1]), (4, 4), textcoords="offset points", size=8)
    axes.scatter(points[first, 0], points[first, 1], s=12, color="black", zorder=3)
    axes.margins(0.12)
    axes.set(xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")
