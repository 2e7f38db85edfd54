"""The figures of Siekiera et al., and our comparison of forecasters, drawn from finished run folders.

Each function returns the figure and the numbers that it shows. A data set is a number of targets with an
n_LD or msprime's founders; runs of one data set and method are averaged over their seeds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .er_forecast import FORMAT
from .er_report import GROUPS, LD_NAMES
from .errors import PopgenError
from .report import COLOURS, literal, new_figure
from .runs import read_result
from .storage import plain

Result = dict[str, Any]
Drawn = tuple[Figure, dict[str, Any]]

METHODS = {
    "wright-fisher": ("Wright-Fisher", COLOURS[1]),
    "vae-no-w": ('VAE "no w"', COLOURS[5]),
    "vae": ('VAE "w"', COLOURS[0]),
    "state-space": ("State-space", COLOURS[2]),
    "no-change": ("No change", "grey"),
}
STATISTICS = {"mean": "Mean", "sd": "Standard deviation"}
#: The paper prints no values for its figures, only these in its text.
PUBLISHED = {"targets_vae_better_tied_worse": [3, 2, 7], "w_better": 3, "filter_gain": 0.146}


def _simulated(runs: Sequence[Path]) -> dict[str, list[Result]]:
    """Results by data set, in the paper's order."""
    sets = defaultdict(list)
    for result in (read_result(folder, FORMAT) for folder in runs):
        if made := result["provenance"]["spec"]["simulate"]:
            sets[made["founders"] != "paper", made["targets"], made["ld_noise"]].append(result)
    if not sets:
        raise PopgenError("this figure needs runs on simulated data, and none was given")
    return {
        f"{targets}, {'msprime' if coalescent else f'{noise:.2f}'}": sets[coalescent, targets, noise]
        for coalescent, targets, noise in sorted(sets)
    }


def _of(results: Iterable[Result], method: str) -> list[Result]:
    return [result for result in results if result["method"] == method]


def _stamp(figure: Figure, sets: dict[str, list[Result]], published: str) -> None:
    results = [result for results in sets.values() for result in results]
    labels = "; ".join(sorted({result["label"] or "Simulated" for result in results}))
    seeds = ", ".join(map(str, sorted({result["provenance"]["seed"] for result in results})))
    figure.suptitle(literal(f"{labels}. Seeds: {seeds}.\n{published}"), fontsize=9)


def _name_sets(axes: Axes, names: Iterable[str]) -> None:
    labels = [name.replace(", ", "\n").replace("0.", ".") for name in names]
    axes.set_xticks(range(len(labels)), labels, fontsize=7)
    axes.set_xlabel("Targets and n_LD", fontsize=8)


def figure_1(runs: Sequence[Path]) -> Drawn:
    """A target under selection and its four neighbours on each side, in the first run."""
    sets = _simulated(runs[:1])
    ((result,),) = sets.values()
    shown, generations = (
        result["simulation"]["around_a_target"],
        result["provenance"]["spec"]["simulate"]["generations"],
    )
    figure = new_figure(7, 4.2)
    axes = figure.subplots()
    for offset, path in zip(shown["offset"], shown["frequency"], strict=True):
        if offset == 0:
            axes.plot(generations, path, color="#D62728", linewidth=2.5, label="Focal SNP, selected against")
        else:
            axes.plot(generations, path, color=COLOURS[0], alpha=0.6, label="Neighbours" * (offset == 1))
    axes.set(xlabel="Generation", ylabel="True frequency, mean of the replicates", ylim=(0, 1))
    axes.legend()
    _stamp(figure, sets, "Paper: an idealised sketch, in which linked neighbours follow the focal SNP.")
    return figure, {"offset": shown["offset"], "change": [path[-1] - path[0] for path in shown["frequency"]]}


def figure_3(runs: Sequence[Path]) -> Drawn:
    """The data sets: the founders' r^2, allele-frequency change, and poolSeq's Ne and s."""
    sets = _simulated(runs)
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]

    def by_group(key: str) -> dict[str, Callable[[Result], Any]]:
        return {group: lambda result, g=group: result["simulation"][g][key] for group in GROUPS}  # type: ignore[misc]

    panels: dict[str, tuple[str, dict[str, Callable[[Result], Any]]]] = {
        "r_squared": (
            "A  r² of neighbouring SNPs",
            {"all": lambda result: result["simulation"]["r_squared"]},
        ),
        "change": ("B  Allele-frequency change in training", by_group("change")),
        "ne": (
            "C  Ne of the replicates",
            {
                "all": lambda result: np.nanquantile(
                    np.array(result["pool_seq"]["ne_by_replicate"], float), levels
                )
            },
        ),
        "absolute_s": ("D  Estimated |s|", by_group("absolute_s")),
    }
    figure = new_figure(11, 7)
    medians: dict[str, Any] = defaultdict(dict)
    for axes, (key, (title, groups)) in zip(figure.subplots(2, 2).ravel(), panels.items(), strict=True):
        for index, (group, read) in enumerate(groups.items()):
            by_seed = [{r["provenance"]["seed"]: read(r) for r in results} for results in sets.values()]
            points = [np.mean(list(seeds.values()), 0) for seeds in by_seed]
            axes.bxp(
                [dict(zip(("whislo", "q1", "med", "q3", "whishi"), row, strict=True)) for row in points],
                np.arange(len(sets)) + 0.36 * (index - (len(groups) - 1) / 2),
                widths=0.3,
                showfliers=False,
                patch_artist=True,
                boxprops={"facecolor": COLOURS[4 + index]},
                medianprops={"color": "black"},
                label=GROUPS.get(group),
            )
            medians[key][group] = {name: row[2] for name, row in zip(sets, points, strict=True)}
        axes.set_title(title, loc="left", fontsize=10)
        _name_sets(axes, sets)
        if len(groups) > 1:
            axes.legend(fontsize=8)
    _stamp(figure, sets, "Whiskers: 5% and 95%. Paper: r² falls and Ne rises with n_LD; targets change more.")
    return figure, plain({"median": medians})


def _distance(results: list[Result], statistic: str, group: str, kind: str = "distance") -> np.ndarray:
    """The mean over runs, and the half-width of its 95% interval over SNPs."""
    scores = [result["scores"]["truth"][kind][statistic][group] for result in results]
    reach = np.linalg.norm([score["high"] - score["estimate"] for score in scores]) / len(scores)
    return np.array([np.mean([score["estimate"] for score in scores]), reach])


def figure_4(runs: Sequence[Path]) -> Drawn:
    """The relative distribution distance of each method on each data set."""
    sets = _simulated(runs)
    methods = [method for method in METHODS if all(_of(results, method) for results in sets.values())]
    if not methods:
        raise PopgenError("this figure needs one method to have run on every data set")
    figure = new_figure(11, 7)
    values: dict[str, Any] = {}
    cases = [(statistic, group) for statistic in STATISTICS for group in GROUPS]
    for axes, letter, (statistic, group) in zip(figure.subplots(2, 2).ravel(), "ABCD", cases, strict=True):
        found = values[f"{statistic}, {group}"] = {}
        for index, method in enumerate(methods):
            mean, reach = np.array([_distance(_of(rs, method), statistic, group) for rs in sets.values()]).T
            place = np.arange(len(sets)) + 0.8 * (index - (len(methods) - 1) / 2) / len(methods)
            name, colour = METHODS[method]
            axes.bar(
                place, mean, 0.8 / len(methods), yerr=reach, color=colour, label=name, error_kw={"lw": 0.6}
            )
            found[method] = dict(zip(sets, mean, strict=True))
        axes.axhline(0, color="black", linewidth=0.7)
        axes.set_title(f"{letter}  {STATISTICS[statistic]}, {GROUPS[group].lower()}", loc="left", fontsize=10)
        axes.set_ylabel("Relative distance (below 0 beats no change)", fontsize=8)
        _name_sets(axes, sets)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(methods))

    def wins(method: str, rival: str) -> dict[str, list[str]]:
        return {case: [n for n in sets if of[method][n] < of[rival][n]] for case, of in values.items()}

    pairs = [("vae", "wright-fisher"), ("vae-no-w", "wright-fisher"), ("vae", "vae-no-w")]
    won = {f"{a} beats {b}": wins(a, b) for a, b in pairs if a in methods and b in methods}
    ours = "/".join(str(len(names)) for names in won.get("vae-no-w beats wright-fisher", {}).values())
    _stamp(
        figure,
        sets,
        "Data sets in which a VAE beats Wright-Fisher in A/B/C/D. Paper: 3 (and 2 ties)/all/all/all of 12."
        + (f' Here, "no w": {ours} of {len(sets)}.' if ours else ""),
    )
    pooled = {case: {m: np.mean(list(of[m].values())) for m in methods} for case, of in values.items()}
    return figure, plain({"distance": values, "pooled": pooled, "wins": won, "published": PUBLISHED})


def figure_5(runs: Sequence[Path]) -> Drawn:
    """Spearman's rho between estimates of LD and the founders' r^2: on all pairs, and at the best filter."""
    sets = _simulated(runs)
    curves: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for name, results in sets.items():
        for result in results:
            for estimator, rho in (result["ld"] or {}).get("spearman", {"rho": {}})["rho"].items():
                curves[estimator][name].append(np.array([rho[0], rho[np.abs(rho).argmax()]]))
    shown = [name for name in LD_NAMES if len(curves[name]) == len(sets)]
    if not shown:
        raise PopgenError("this figure needs a run of `vae` or `state-space` on every data set")
    figure = new_figure(11, 4.4)
    values: dict[str, Any] = {"all_pairs": {}, "filtered": {}}
    titles = ("A  All pairs", "B  The AFC threshold with the largest |rho|, chosen against the truth")
    for column, (axes, found) in enumerate(
        zip(figure.subplots(1, 2, sharey=True), values.values(), strict=True)
    ):
        for index, estimator in enumerate(shown):
            rho = [np.array(curves[estimator][name])[:, column] for name in sets]
            found[estimator] = {name: each.mean() for name, each in zip(sets, rho, strict=True)}
            place = np.arange(len(sets)) + 0.8 * (index - (len(shown) - 1) / 2) / len(shown)
            colour = COLOURS[(2, 0, 4, 3, 5)[list(LD_NAMES).index(estimator)]]
            axes.bar(
                place,
                list(found[estimator].values()),
                0.8 / len(shown),
                color=colour,
                label=LD_NAMES[estimator],
            )
            axes.plot(np.repeat(place, [len(each) for each in rho]), np.concatenate(rho), "k.", markersize=2)
        axes.axhline(0, color="black", linewidth=0.7)
        axes.set_title(titles[column], loc="left", fontsize=10)
        _name_sets(axes, sets)
    figure.axes[0].set_ylabel("Spearman's rho, with its sign; dots are runs")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(shown))
    gain = {name: np.diff(np.abs(np.concatenate(list(curves[name].values())))).mean() for name in shown}
    ours = f" Here: {gain['attention']:.3f}." if "attention" in gain else ""
    _stamp(
        figure, sets, f"The filter's gain in the attention's |rho|. Paper: {PUBLISHED['filter_gain']}.{ours}"
    )
    return figure, plain(values | {"filter_gain": gain, "published_filter_gain": PUBLISHED["filter_gain"]})


def _against_oracle(results: list[Result]) -> dict[str, dict[str, float]]:
    """Each method's pooled share of the oracle's gain, and its coverage, on the data that all have met."""

    def data_of(result: Result) -> str:
        return str((result["provenance"]["seed"], result["provenance"]["spec"]["simulate"]))

    by_method = {method: own for method in METHODS if (own := _of(results, method))}
    paired = set.intersection(*({data_of(result) for result in own} for own in by_method.values()))
    found = {}
    for method, own in by_method.items():
        own = [result for result in own if data_of(result) in paired]
        found[method] = {
            f"{statistic}, {group}": _distance(own, statistic, group)[0]
            / _distance(own, statistic, group, "oracle")[0]
            for statistic in STATISTICS
            for group in GROUPS
        } | {"coverage": np.mean([result["scores"]["truth"]["coverage"] for result in own]), "runs": len(own)}
    return found


def comparison(runs: Sequence[Path]) -> Drawn:
    """Every method against the oracle on simulations, and on held-out reads of real experiments.

    Real runs are grouped by their `label`.
    """
    groups: dict[str, list[Result]] = defaultdict(list)
    real: dict[str, dict[str, Any]] = defaultdict(dict)
    for result in (read_result(folder, FORMAT) for folder in runs):
        if made := result["provenance"]["spec"]["simulate"]:
            groups[f"{made['founders']} founders, {made['snps']:,} simulated SNPs"].append(result)
        else:
            scores = result["scores"]
            real[result["label"]] |= {
                result["method"]: scores["reads"],
                "no-change": scores["reads_no_change"],
            }
    shares = {name: _against_oracle(results) for name, results in groups.items()}
    figure = new_figure(11, 3.1 * (len(shares) + bool(real)) + 0.4)
    rows = figure.subplots(len(shares) + bool(real), 2, width_ratios=[3, 1.3], squeeze=False)

    def bars(axes: Axes, cases: dict[str, dict[str, float]], title: str) -> None:
        for place, values in enumerate(cases.values()):
            present = [method for method in METHODS if method in values]
            for index, method in enumerate(present):
                name, colour = METHODS[method]
                at = place + 0.17 * (index - (len(present) - 1) / 2)
                bar = axes.bar(at, 100 * values[method], 0.16, color=colour, label=name)
                axes.bar_label(bar, fmt="%.0f", fontsize=7)
        axes.set_xticks(range(len(cases)), list(map(literal, cases)), fontsize=8)
        axes.axhline(0, color="black", linewidth=0.7)
        axes.set_title(title, loc="left", fontsize=10)
        axes.margins(y=0.1)

    for (left, right), (name, found) in zip(rows, shares.items(), strict=False):
        cases = {
            f"{STATISTICS[statistic]}\n{GROUPS[group].lower()}": {
                m: v[f"{statistic}, {group}"] for m, v in found.items()
            }
            for statistic in STATISTICS
            for group in GROUPS
        }
        count = next(iter(found.values()))["runs"]
        bars(left, cases, f"Share of the oracle's gain (%): {name}, {count} paired runs")
        bars(right, {"": {m: v["coverage"] for m, v in found.items()}}, "Truth in the 90% interval (%)")
        right.axhline(90, color="black", linestyle=":", linewidth=0.7)
    if real:
        skill = {
            name.partition(" (")[0]: {
                m: 1 - v["crps"] / of["no-change"]["crps"] for m, v in of.items() if m != "no-change"
            }
            for name, of in real.items()
        }
        bars(
            rows[-1, 0], skill, "Real experiments, last time point held out: fall in CRPS from no change (%)"
        )
        covered = {name.split()[0]: {m: v["coverage"] for m, v in of.items()} for name, of in real.items()}
        bars(rows[-1, 1], covered, "Counts in the 90% interval (%)")
        rows[-1, 1].axhline(90, color="black", linestyle=":", linewidth=0.7)
    legend = {
        label: bar
        for axes in figure.axes
        for bar, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=len(legend))
    labels = sorted({result["label"] for results in groups.values() for result in results})
    figure.suptitle(literal("; ".join(labels)), fontsize=9)
    return figure, plain({"simulated": shares, "real": real})


FIGURES: dict[str, Callable[[Sequence[Path]], Drawn]] = {
    "er-fig1": figure_1,
    "er-fig3": figure_3,
    "er-fig4": figure_4,
    "er-fig5": figure_5,
    "er-compare": comparison,
}
