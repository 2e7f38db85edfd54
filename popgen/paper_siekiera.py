"""The figures of Siekiera et al., and our comparison of forecasters, drawn from finished run folders.

A data set is a number of targets with an n_LD or msprime's founders; runs of one data set and method are
averaged over their seeds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .er_report import GROUPS, LD_NAMES
from .er_run import FORMAT
from .errors import PopgenError
from .paper_runs import Drawn, PrintedTable, Runs
from .report import COLOURS, literal, new_figure
from .runs import read_result

Result = dict[str, Any]

METHODS = {
    "wright-fisher": ("Wright-Fisher", COLOURS[1]),
    "vae-no-w": ('VAE "no w"', COLOURS[5]),
    "vae": ('VAE "w"', COLOURS[0]),
    "state-space": ("State-space", COLOURS[2]),
    "no-change": ("No change", "grey"),
}
STATISTICS = {"mean": "Mean", "sd": "Standard deviation"}
#: The share of the distance between data sets that their bars fill.
_GROUP_WIDTH = 0.8
#: Whiskers, box and median, as in the quantiles that a simulated run stores.
_BOX = {"whislo": 0.05, "q1": 0.25, "med": 0.5, "q3": 0.75, "whishi": 0.95}
#: The panels of Figure 4, by their key in the numbers.
_CASES = {f"{statistic}, {group}": (statistic, group) for statistic in STATISTICS for group in GROUPS}
#: The paper prints no values for its figures, only these in its text.
PUBLISHED = {"targets_vae_better_tied_worse": [3, 2, 7], "w_better": 3, "filter_gain": 0.146}


def _results(runs: Sequence[Runs]) -> list[Result]:
    return [read_result(folder, FORMAT) for each in runs for folder in each.folders]


def _simulated(results: list[Result]) -> dict[str, list[Result]]:
    """Results by data set, in the paper's order."""
    sets = defaultdict(list)
    for result in results:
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
    seeds = ", ".join(map(str, sorted({result["provenance"]["seed"] for result in results})))
    figure.suptitle(literal(f"{published} Seeds: {seeds}."), fontsize=9)


def _label_panel(axes: Axes, title: str, sets: Iterable[str]) -> None:
    labels = [name.replace(", ", "\n").replace("0.", ".") for name in sets]
    axes.set_xticks(range(len(labels)), labels, fontsize=7)
    axes.set_xlabel("Targets and n_LD", fontsize=8)
    axes.set_title(title, loc="left", fontsize=10)


def _places(sets: int, index: int, bars: int) -> np.ndarray:
    """Where bar number `index`, of so many side by side, stands in each data set's group."""
    return np.arange(sets) + _GROUP_WIDTH * (index - (bars - 1) / 2) / bars


def figure_1(runs: Sequence[Runs]) -> Drawn:
    """A target under selection and its four neighbours on each side, in the first run."""
    sets = _simulated(_results(runs)[:1])
    ((result,),) = sets.values()
    shown = result["simulation"]["around_a_target"]
    generations = result["provenance"]["spec"]["simulate"]["generations"]
    figure = new_figure(7, 4.2)
    axes = figure.subplots()
    for offset, path in zip(shown["offset"], shown["frequency"], strict=True):
        if offset == 0:
            axes.plot(generations, path, color="#D62728", linewidth=2.5, label="Focal SNP, selected against")
        else:
            label = "Neighbours" if offset == 1 else ""
            axes.plot(generations, path, color=COLOURS[0], alpha=0.6, label=label)
    axes.set(xlabel="Generation", ylabel="True frequency, mean of the replicates", ylim=(0, 1))
    axes.legend()
    _stamp(figure, sets, "Paper: an idealised sketch, in which linked neighbours follow the focal SNP.")
    change = [path[-1] - path[0] for path in shown["frequency"]]
    return Drawn("", figure, numbers={"offset": shown["offset"], "change": change})


def _quantiles(result: Result, key: str, group: str) -> np.ndarray:
    if key == "ne":
        return np.nanquantile(np.array(result["pool_seq"]["ne_by_replicate"], float), list(_BOX.values()))
    return np.array((result["simulation"] if group == "all" else result["simulation"][group])[key])


def figure_3(runs: Sequence[Runs]) -> Drawn:
    """The data sets: the founders' r^2, allele-frequency change, and poolSeq's Ne and s."""
    sets = _simulated(_results(runs))
    panels = {
        "r_squared": ("A  r² of neighbouring SNPs", ["all"]),
        "change": ("B  Allele-frequency change in training", list(GROUPS)),
        "ne": ("C  Ne of the replicates", ["all"]),
        "absolute_s": ("D  Estimated |s|", list(GROUPS)),
    }
    figure = new_figure(11, 7)
    medians: dict[str, Any] = defaultdict(dict)
    for axes, (key, (title, groups)) in zip(figure.subplots(2, 2).ravel(), panels.items(), strict=True):
        for index, group in enumerate(groups):
            by_seed = [
                {r["provenance"]["seed"]: _quantiles(r, key, group) for r in rs} for rs in sets.values()
            ]
            points = [np.mean(list(seeds.values()), 0) for seeds in by_seed]
            axes.bxp(
                [dict(zip(_BOX, row, strict=True)) for row in points],
                np.arange(len(sets)) + 0.36 * (index - (len(groups) - 1) / 2),
                widths=0.3,
                showfliers=False,
                patch_artist=True,
                boxprops={"facecolor": COLOURS[4 + index]},
                medianprops={"color": "black"},
                label=GROUPS.get(group),
            )
            medians[key][group] = {name: row[2] for name, row in zip(sets, points, strict=True)}
        _label_panel(axes, title, sets)
        if len(groups) > 1:
            axes.legend(fontsize=8)
    _stamp(figure, sets, "Whiskers: 5% and 95%. Paper: r² falls and Ne rises with n_LD; targets change more.")
    return Drawn("", figure, numbers={"median": medians})


def _distance(results: list[Result], statistic: str, group: str, kind: str = "distance") -> np.ndarray:
    """The mean over runs, and the half-width of its 95% interval over SNPs."""
    scores = [result["scores"]["truth"][kind][statistic][group] for result in results]
    reach = np.linalg.norm([score["high"] - score["estimate"] for score in scores]) / len(scores)
    return np.array([np.mean([score["estimate"] for score in scores]), reach])


def figure_4(runs: Sequence[Runs]) -> Drawn:
    """The relative distribution distance of each method on each data set."""
    sets = _simulated(_results(runs))
    methods = [method for method in METHODS if all(_of(results, method) for results in sets.values())]
    if not methods:
        raise PopgenError("this figure needs one method to have run on every data set")
    figure = new_figure(11, 7)
    values: dict[str, Any] = {}
    panels = figure.subplots(2, 2).ravel()
    for axes, letter, (statistic, group) in zip(panels, "ABCD", _CASES.values(), strict=True):
        found = values[f"{statistic}, {group}"] = {}
        for index, method in enumerate(methods):
            mean, reach = np.array([_distance(_of(rs, method), statistic, group) for rs in sets.values()]).T
            place, width = _places(len(sets), index, len(methods)), _GROUP_WIDTH / len(methods)
            name, colour = METHODS[method]
            axes.bar(place, mean, width, yerr=reach, color=colour, label=name, error_kw={"lw": 0.6})
            found[method] = dict(zip(sets, mean, strict=True))
        axes.axhline(0, color="black", linewidth=0.7)
        _label_panel(axes, f"{letter}  {STATISTICS[statistic]}, {GROUPS[group].lower()}", sets)
        axes.set_ylabel("Relative distance (below 0 beats no change)", fontsize=8)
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
    return Drawn(
        "", figure, numbers={"distance": values, "pooled": pooled, "wins": won, "published": PUBLISHED}
    )


def figure_5(runs: Sequence[Runs]) -> Drawn:
    """Spearman's rho between estimates of LD and the founders' r^2: on all pairs, and at the best filter."""
    sets = _simulated(_results(runs))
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
    panels = figure.subplots(1, 2, sharey=True)
    for column, (axes, found) in enumerate(zip(panels, values.values(), strict=True)):
        for index, estimator in enumerate(shown):
            rho = [np.array(curves[estimator][name])[:, column] for name in sets]
            found[estimator] = {name: each.mean() for name, each in zip(sets, rho, strict=True)}
            place, width = _places(len(sets), index, len(shown)), _GROUP_WIDTH / len(shown)
            colour = COLOURS[(2, 0, 4, 3, 5)[list(LD_NAMES).index(estimator)]]
            axes.bar(place, list(found[estimator].values()), width, color=colour, label=LD_NAMES[estimator])
            axes.plot(np.repeat(place, [len(each) for each in rho]), np.concatenate(rho), "k.", markersize=2)
        axes.axhline(0, color="black", linewidth=0.7)
        _label_panel(axes, titles[column], sets)
    figure.axes[0].set_ylabel("Spearman's rho, with its sign; dots are runs")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(shown))
    gain = {name: np.diff(np.abs(np.concatenate(list(curves[name].values())))).mean() for name in shown}
    ours = f" Here: {gain['attention']:.3f}." if "attention" in gain else ""
    _stamp(
        figure, sets, f"The filter's gain in the attention's |rho|. Paper: {PUBLISHED['filter_gain']}.{ours}"
    )
    return Drawn(
        "", figure, numbers=values | {"filter_gain": gain, "published_filter_gain": PUBLISHED["filter_gain"]}
    )


def training(runs: Sequence[Runs]) -> Drawn:
    """The VAE by the length of its training: does it come to beat Wright-Fisher on targets, or to rank LD?"""

    def scores(result: Result) -> list[Any]:
        truth = result["scores"]["truth"]
        return [f"{1000 * truth['distance']['mean'][group]['estimate']:+.1f}" for group in GROUPS]

    tables = []
    for name, results in _simulated(_results(runs)).items():
        rows = [["Wright-Fisher", "", "", "", *scores(one), "", ""] for one in _of(results, "wright-fisher")]
        for one in _of(results, "vae"):
            form = (
                "The authors' code" if one["provenance"]["spec"]["vae"]["loss"] == "absolute" else "The paper"
            )
            curve, rho = one["training"]["curve"], one["ld"]["spearman"]["rho"]["attention"]
            end = np.searchsorted(curve["step"], one["training"]["steps"], side="right")
            loss, naive = (np.mean(curve[key][end * 9 // 10 : end]) for key in ("loss", "no_change"))
            errors = f"{loss / naive:.3f}", f"{one['scores']['truth']['next_error']:.4f}"
            rows.append(
                [form, one["training"]["steps"], *errors, *scores(one), f"{rho[0]:+.2f}", f"{max(rho):+.2f}"]
            )
        header = [
            "Form",
            "Steps",
            "Training loss",
            "Validation error",
            *GROUPS.values(),
            "LD",
            "LD, filtered",
        ]
        tables.append(PrintedTable("{} targets, n_LD = {}".format(*name.split(", ")), header, rows))
    caption = (
        "The training loss is over that of repeating the last frequency, in the last tenth of the steps. The "
        "validation error is the mean absolute error of the first held-out generation. The next two columns "
        "are the relative distance of the mean, times 1,000; lower is better. LD is Spearman's rho of the "
        "attention's score, on all pairs and at the filter that is best against the truth."
    )
    return Drawn(caption, None, tuple(tables))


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
            key: _distance(own, *case)[0] / _distance(own, *case, "oracle")[0] for key, case in _CASES.items()
        }
        coverage = np.mean([result["scores"]["truth"]["coverage"] for result in own])
        found[method] |= {"coverage": coverage, "runs": len(own)}
    return found


def _percent_bars(axes: Axes, cases: dict[str, dict[str, float]], title: str) -> None:
    """For each case, a bar for each method that has a value."""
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


def _coverage_bars(axes: Axes, cases: dict[str, dict[str, Any]], what: str) -> None:
    shares = {case: {method: own["coverage"] for method, own in of.items()} for case, of in cases.items()}
    _percent_bars(axes, shares, f"{what} in the 90% interval (%)")
    axes.axhline(90, color="black", linestyle=":", linewidth=0.7)


def comparison(runs: Sequence[Runs]) -> Drawn:
    """Every method against the oracle on simulations, and on held-out reads of real experiments.

    Real runs are grouped by their `label`.
    """
    groups: dict[str, list[Result]] = defaultdict(list)
    real: dict[str, dict[str, Any]] = defaultdict(dict)
    for result in _results(runs):
        if made := result["provenance"]["spec"]["simulate"]:
            groups[f"{made['founders']} founders, {made['snps']:,} simulated SNPs"].append(result)
        else:
            real[result["label"]][result["method"]] = result["scores"]["reads"]
            real[result["label"]]["no-change"] = result["scores"]["reads_no_change"]
    shares = {name: _against_oracle(results) for name, results in groups.items()}
    figure = new_figure(11, 3.1 * (len(shares) + bool(real)) + 0.4)
    rows = figure.subplots(len(shares) + bool(real), 2, width_ratios=[3, 1.3], squeeze=False)
    for (left, right), (name, found) in zip(rows, shares.items(), strict=False):
        cases = {
            f"{STATISTICS[statistic]}\n{GROUPS[group].lower()}": {m: own[key] for m, own in found.items()}
            for key, (statistic, group) in _CASES.items()
        }
        count = next(iter(found.values()))["runs"]
        _percent_bars(left, cases, f"Share of the oracle's gain (%): {name}, {count} paired runs")
        _coverage_bars(right, {"": found}, "Truth")
    if real:
        skill = {
            name.partition(" (")[0]: {
                m: 1 - v["crps"] / of["no-change"]["crps"] for m, v in of.items() if m != "no-change"
            }
            for name, of in real.items()
        }
        title = "Real experiments, last time point held out: fall in CRPS from no change (%)"
        _percent_bars(rows[-1, 0], skill, title)
        _coverage_bars(rows[-1, 1], {name.split()[0]: of for name, of in real.items()}, "Counts")
    legend: dict[Any, Any] = {bar.get_label(): bar for axes in figure.axes for bar in axes.containers}
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=len(legend))
    return Drawn("", figure, numbers={"simulated": shares, "real": real})


FIGURES: dict[str, Callable[[Sequence[Runs]], Drawn]] = {
    "er-fig1": figure_1,
    "er-fig3": figure_3,
    "er-fig4": figure_4,
    "er-fig5": figure_5,
    "er-compare": comparison,
    "er-training": training,
}
