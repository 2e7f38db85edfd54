"""The part of a forecast's report on selection: regions, Manhattan plots and QQ plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .er_data import Experiment
from .er_selection import SelectionTest
from .er_simulate import Truth
from .er_summary import BOUND_CAVEAT
from .report import COLOURS, Page, literal, new_figure

SHOWN_REGIONS, NAMED_CONTIGS = 30, 30


def add_selection(
    page: Page,
    result: dict[str, Any],
    data: Experiment,
    truth: Truth | None,
    s: Mapping[str, np.ndarray],
    tests: Sequence[SelectionTest],
) -> None:
    page.heading("Selection")
    page.text(
        "A SNP that is linked to a selected site moves as if it were selected: a peak marks a region, not "
        "its cause. s is the advantage of the tracked allele"
        + ("'s homozygote, with heterozygotes halfway." if data.ploidy == 2 else ".")
    )
    targets = " Triangles are true targets." if truth else ""
    for name, values in ({} if tests else s).items():
        figure = new_figure(10, 3.2)
        axes = figure.subplots()
        _manhattan(axes, data, truth, np.abs(values), None)
        axes.set(ylabel="|s|", title=literal(name) if data.treatments else "")
        page.figure(figure, "poolSeq's least-squares s is not shrunk: most of its spread is noise." + targets)
    for test in tests:
        fdr = result["selection"]["fdr"]
        if data.treatments:
            page.heading(f"Selection in {test.name}" if test.scan else f"Difference: {test.name}")
        figure = new_figure(10, 3.2)
        axes, beside = figure.subplots(1, 2, width_ratios=[3.3, 1], sharey=True)
        offset = _manhattan(axes, data, truth, test.minus_log10_p, test.fdr <= fdr)
        axes.set_ylabel("-log10 p")
        labelled: list[float] = []
        for number, region in enumerate(test.regions, 1):
            start, end, peak = (
                offset[data.contig[region.peak]] + np.r_[region.bases(data), data.pos[region.peak]]
            ) / 1e6
            axes.axvspan(start, end, color=COLOURS[2], alpha=0.25, zorder=0)
            # A number that would overlap a stronger region's is left out.
            if number <= SHOWN_REGIONS and all(abs(peak - x) > offset[-1] / 1e6 / 40 for x in labelled):
                labelled.append(peak)
                axes.text(peak, 1.01, str(number), transform=axes.get_xaxis_transform(), ha="center", size=8)
        _qq(beside, test.minus_log10_p)
        page.figure(
            figure,
            f"Evidence against {'drift alone' if test.scan else 'equal s in both treatments'}. Orange SNPs "
            f"and green regions pass a false-discovery rate of {fdr:g}. Right, the QQ plot: hitchhikers "
            "lift it above the diagonal, as does noise that the model lacks." + targets,
        )
        _regions(page, test, [r for r in result["selection"]["regions"] if r["test"] == test.name])


def _regions(page: Page, test: SelectionTest, regions: list[dict[str, Any]]) -> None:
    if not regions:
        page.text("No region passes.")
        return
    columns = {"chrom": "Contig", "start": "From", "end": "To", "peak": "Peak", "allele": "Allele"}
    columns |= {"s": "s" if test.scan else "Difference in s", "fdr": "FDR"}
    header = ["Region", *columns.values()]
    rows = [[n, *(region[key] for key in columns)] for n, region in enumerate(regions[:SHOWN_REGIONS], 1)]
    if (found := test.responses) and len(found.replicates) > 1:
        header += ["Replicates that responded", "Their mean s", "p that all share one s"]
        for row, region in zip(rows, regions, strict=False):
            everyone = len(region["responded"]) == len(found.replicates)
            row += [
                "all" if everyone else ", ".join(region["responded"]) or "none alone",
                region["s_of_responders"],
                region["p_parallel"],
            ]
    page.table(header, rows)
    if bounds := [str(n) for n, region in enumerate(regions[:SHOWN_REGIONS], 1) if region["s_is_bound"]]:
        page.note(f"Region {', '.join(bounds)}: {BOUND_CAVEAT}")
    page.small("regions.tsv holds every region, and selection.tsv every SNP.")


def _manhattan(
    axes: Axes, data: Experiment, truth: Truth | None, height: np.ndarray, passing: np.ndarray | None
) -> np.ndarray:
    """Contigs lie end to end, to scale. Returns the base at which each starts on the axis."""
    lengths = np.zeros(len(data.contigs))
    np.maximum.at(lengths, data.contig, data.pos)
    starts = np.r_[0, np.cumsum(lengths * 1.02)]
    place = (starts[data.contig] + data.pos) / 1e6
    # Points that would land on the same pixel are drawn once.
    x, y = ((v / (v.max() or 1) * pixels).astype(int) for v, pixels in ((place, 1500), (height, 400)))
    rows = np.unique(x * 1000 + y, return_index=True)[1]
    kind = data.contig[rows] % 2
    if passing is not None:
        kind[passing[rows]] = 2
    for index, colour in enumerate((COLOURS[0], COLOURS[5], COLOURS[1])):
        axes.plot(place[rows[kind == index]], height[rows[kind == index]], ".", color=colour, markersize=2.5)
    if truth:
        axes.plot(place[truth.targets], height[truth.targets], "kv", markersize=5)
    axes.set_xlabel("Position (Mb)" if len(data.contigs) == 1 else "Position (Mb), contigs end to end")
    if 1 < len(data.contigs) <= NAMED_CONTIGS:
        for name, middle in zip(data.contigs, (starts[1:] + starts[:-1]) / 2e6, strict=True):
            axes.text(
                middle,
                0.99,
                literal(name[:15]),
                transform=axes.get_xaxis_transform(),
                ha="center",
                va="top",
                size=8,
                color="grey",
            )
        axes.set_ylim(top=1.12 * (height.max() or 1))
    return starts


def _qq(axes: Axes, minus_log10_p: np.ndarray) -> None:
    ranks = np.unique(np.geomspace(1, len(minus_log10_p), 500).astype(int))
    expected = -np.log10((ranks - 0.5) / len(minus_log10_p))
    axes.plot(expected, np.sort(minus_log10_p)[-ranks], ".", color=COLOURS[0], markersize=2.5)
    axes.plot(expected, expected, color="grey", linewidth=0.7)
    axes.set_xlabel("Expected -log10 p")
