"""report.html of a forecast."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .er_data import BASES, Bands, Experiment, Samples, evenly_spaced
from .er_noise import MIN_PACE
from .er_quality_report import add_pools
from .er_results import LD_CAVEAT, LdByDistance
from .er_selection import SelectionTest
from .er_selection_report import add_selection
from .er_simulate import Truth
from .er_store import read_bands
from .er_summary import ne_caveat, state_space_models
from .report import COLOURS, Page, literal, new_figure

GROUPS = {"targets": "Targets", "others": "No targets"}
LD_NAMES = {
    "r_squared": "State-space r²",
    "attention": "VAE attention",
    "scalar_product": "Scalar product",
    "ldx": "LDx",
    "closeness": "Closeness alone",
}
READ_SCORES = {
    "absolute_error": "Mean error",
    "rmse": "RMS error",
    "crps": "CRPS (lower is better)",
    "log_score": "Log score (higher is better)",
    "coverage": "In 90% interval",
}
SHOWN_REPLICATES = 4


def write_report(
    path: Path,
    result: dict[str, Any],
    provenance: dict[str, Any],
    data: Experiment,
    truth: Truth | None,
    forecast: Path,
    s: Mapping[str, np.ndarray],
    tests: Sequence[SelectionTest],
    pairs: LdByDistance | None,
) -> None:
    page = Page(f"Allele-frequency forecast: {result['method']}")
    if result["label"] or truth:
        page.note(result["label"] or "Simulated data.")
    for line in result["summary"]:
        page.text(line)
    for line in result["notes"]:
        page.note(line)

    add_selection(page, result, data, truth, s, tests)

    add_pools(page, result["pools"], data)

    page.heading("Trajectories")
    height = np.max([test.minus_log10_p for test in tests] or np.abs(list(s.values())), 0)
    strongest = _apart(data, np.argsort(-height, kind="stable"), 3)
    leading = truth.targets[np.argsort(-np.abs(truth.effects))] if truth and len(truth.targets) else strongest
    shown = np.r_[leading[:3], evenly_spaced(len(data), 4)[1:]]
    page.figure(
        _trajectories(result, data, truth, forecast, shown),
        f"Above, the {'targets of largest effect' if leading is not strongest else 'strongest signals'}; "
        f"below, SNPs taken blindly. Up to {SHOWN_REPLICATES} replicates"
        f"{' of each treatment, which has one colour' if data.treatments else ', a colour each'}. Dots are "
        f"training samples and rings held-out ones. Lines are the estimated true frequency, with 90% bands."
        + (" Dotted lines are the truth." if truth else ""),
    )
    if result["scores"]:
        _scores(page, result["scores"])
    _population_size(page, result)

    if pairs:
        page.heading("Linkage disequilibrium")
        page.figure(
            _linkage(result["ld"], pairs),
            f"The {result['ld']['pairs']:,} pairs of ld.tsv. {LD_CAVEAT}",
        )
    if "training" in result:
        page.heading("Training")
        page.figure(_training(result["training"]), "The loss on each batch, averaged over 25 steps.")
    for name, model in state_space_models(result).items():
        page.heading("What the model learned" + (f": {name}" if data.treatments else ""))
        _model(page, model)

    page.heading("Data")
    items = {key: _cell(v) for key, v in result["data"].items() if v and not isinstance(v, dict)}
    page.table(["Item", "Value"], ([key.replace("_", " ").capitalize(), cell] for key, cell in items.items()))
    if columns := result["data"].get("design_columns"):
        page.table(["Column of the design", "Taken for"], ([h, name] for name, h in columns.items()))
    page.details("Spec, versions and checksums", provenance)
    page.write(path)


def _cell(value: Any) -> Any:
    return f"{', '.join(map(str, value)):.300}" if isinstance(value, list) else value


def _name(data: Experiment, row: int) -> str:
    return f"{data.contigs[data.contig[row]]}:{data.pos[row]}"


def _apart(data: Experiment, ranked: np.ndarray, count: int) -> np.ndarray:
    """The best rows, no two within a hundredth of the data on one contig."""
    chosen: list[int] = []
    while len(ranked) and len(chosen) < count:
        chosen.append(best := ranked[0])
        ranked = ranked[
            (np.abs(ranked - best) > len(data) // 100) | (data.contig[ranked] != data.contig[best])
        ]
    return np.array(chosen)


def _colours(samples: Samples) -> list[tuple[int, str]]:
    """The replicates whose trajectories are shown, with their colours."""
    return [
        (replicate, colour)
        for name, colour in zip(samples.treatments, cycle(COLOURS))
        for replicate in np.flatnonzero(np.array(samples.treatment_of) == name)[:SHOWN_REPLICATES]
    ] or list(enumerate(COLOURS[: min(SHOWN_REPLICATES, len(samples.replicates))]))


def _trajectories(
    result: dict[str, Any], data: Experiment, truth: Truth | None, forecast: Path, rows: np.ndarray
) -> Figure:
    training, generations = result["data"]["training_generations"], result["data"]["forecast_generations"]
    belief, observed, times = read_bands(forecast, rows), data[rows].frequencies(), data.samples.times
    if state_space_models(result):
        past = read_bands(forecast, rows, "past/")
        belief = Bands(*np.concatenate([past, belief], -1))
        generations = training + generations
    figure = new_figure(10, 5.6)
    panels = figure.subplots(2, 3, sharex=True, sharey=True).ravel()
    for index, (axes, row) in enumerate(zip(panels, rows, strict=False)):
        for replicate, colour in _colours(data.samples):
            # Another treatment's generations would break the line.
            known = ~np.isnan(belief.mean[index, replicate])
            mean, _, low, high = (values[index, replicate, known] for values in belief)
            at = np.array(generations)[known]
            if len(at) == 1:
                axes.vlines(at, low, high, color=colour, alpha=0.3, linewidth=5)
            axes.fill_between(at, low, high, color=colour, alpha=0.13, linewidth=0)
            axes.plot(at, mean, color=colour, marker="_" if len(at) == 1 else "")
            seen, cut = observed[index, replicate], len(training)
            axes.plot(times[:cut], seen[:cut], "o", color=colour, markersize=3)
            axes.plot(times[cut:], seen[cut:], "o", color=colour, markersize=3.5, markerfacecolor="none")
            if truth:
                axes.plot(times, truth.frequency(row)[replicate], ":", color=colour, linewidth=1)
        axes.axvline(training[-1], color="grey", linewidth=0.7)
        axes.set_title(literal(f"{_name(data, row)[-40:]} {BASES[data.alleles[row, 0]]}"), fontsize=10)
        axes.set_ylim(-0.03, 1.03)
    for name, colour in zip(data.treatments, cycle(COLOURS)):
        panels[0].plot([], color=colour, label=literal(f" {name}"))
        panels[0].legend(fontsize=8)
    figure.supxlabel("Generation", fontsize=10)
    figure.supylabel("Frequency", fontsize=10)
    return figure


def _scores(page: Page, scores: dict[str, Any]) -> None:
    page.heading("Scores on held-out generations")
    if scores["reads"]:
        page.text(
            f"The read counts of {scores['reads']['snps']:,} SNPs at generations "
            f"{', '.join(map(str, scores['generations']))}, which the model did not see."
        )
        page.table(
            ["", *READ_SCORES.values()],
            (
                [name, *(f"{scores[kind][key]:.4f}" for key in READ_SCORES)]
                for name, kind in (
                    ("This forecast", "reads"),
                    ("No change", "reads_no_change"),
                    ("The replicates' mean", "reads_replicates_mean"),
                )
            ),
        )
    if truth := scores.get("truth"):
        page.text(
            f"The 90% intervals hold the true frequency {truth['coverage']:.1%} of the time. The relative "
            "distribution distance is the forecast's error less that of no change: below 0 is better."
        )
        page.table(
            ["Statistic", "SNPs", "Distance", "95% from", "to", "Oracle"],
            (
                [
                    {"mean": "Mean", "sd": "Standard deviation"}[statistic],
                    GROUPS[group],
                    *(f"{value[key]:+.4f}" for key in ("estimate", "low", "high")),
                    f"{truth['oracle'][statistic][group]['estimate']:+.4f}" if "oracle" in truth else None,
                ]
                for statistic, groups in truth["distance"].items()
                for group, value in groups.items()
            ),
        )


def _population_size(page: Page, result: dict[str, Any]) -> None:
    page.heading("Effective population size")
    for treatment, model in (models := state_space_models(result)).items():
        rows = [("Whole genome", model["ne"]), *list(model["ne_by_contig"].items())[:100]]
        page.table(
            ["Contig", f"Ne in {treatment}" if len(models) > 1 else "Ne", "95% from", "to", "Source"],
            ([name, *_ne_cells(ne)] for name, ne in rows),
        )
        if not all(ne["given"] for _, ne in rows):
            page.text(
                "An estimate comes from how the replicates differ from each other. poolSeq's estimates "
                "below also count shared selection as drift, and are often lower."
                if len(result["data"]["replicates"]) > 1
                else "With one replicate, an estimate counts all change as drift."
            )
        page.text("Contigs not listed take the genome's Ne.")
        by_replicate = model["ne_by_replicate"]
        page.table(["Replicate", *by_replicate], [["Ne", *by_replicate.values()]])
        page.table(
            ["Generations", *("{from} to {to}".format(**row) for row in model["ne_by_interval"])],
            [["Ne", *(row["estimate"] for row in model["ne_by_interval"])]],
        )
        page.text(
            "Replicates and intervals keep the genome's Ne unless some clearly differ, and none gets more "
            f"than {1 / MIN_PACE:.0f} times that. Noise in a replicate's last sample counts as drift."
        )
    page.table(
        ["Replicate", *result["data"]["replicates"], "Mean"],
        [["poolSeq's Ne", *map(float, result["pool_seq"]["ne_by_replicate"]), result["pool_seq"]["ne"]]],
    )
    if result["pool_seq"]["ne_on_bound"]:
        page.note("poolSeq's mean Ne lies on its bound: sampling noise explains all the change.")


def _ne_cells(ne: dict[str, Any]) -> list[Any]:
    if ne["given"]:
        return [ne["estimate"], "", "", "Given."]
    return [ne["estimate"], ne["low"], ne["high"], f"Estimated. {ne_caveat(ne)}".strip()]


def _linkage(found: dict[str, Any], pairs: LdByDistance) -> Figure:
    figure = new_figure(10, 3.2)
    panels = figure.subplots(1, 3 if "spearman" in found else 2)
    name, order = LD_NAMES[found["estimator"]], np.argsort(pairs.distance, kind="stable")
    bins = np.array_split(order, min(25, len(order)))
    distance = [np.median(pairs.distance[part]) for part in bins]
    panels[0].semilogx(distance, [pairs.estimate[part].mean() for part in bins], "o-", markersize=3)
    panels[0].set(xlabel="Distance (bases)", ylabel=f"{name}, mean", ylim=(0, None))
    panels[1].hist(pairs.estimate, 40, color=COLOURS[0])
    panels[1].set(xlabel=name, ylabel="Pairs")
    if scores := found.get("spearman"):
        for (key, rho), colour in zip(scores["rho"].items(), COLOURS, strict=False):
            panels[2].plot(scores["threshold"], rho, color=colour, label=LD_NAMES[key])
        panels[2].set(xlabel="Least change of both SNPs", ylabel="Spearman's rho with true r²")
        panels[2].legend(fontsize=7)
    return figure


def _training(training: dict[str, Any]) -> Figure:
    figure = new_figure(7, 3)
    axes, curve = figure.subplots(), training["curve"]
    axes.semilogy(curve["step"], curve["loss"], color=COLOURS[0], label="VAE")
    axes.semilogy(curve["step"], curve["no_change"], color=COLOURS[1], label="Repeating the last frequency")
    axes.axhline(training["linear_loss"], color=COLOURS[2], linestyle="--", label="Best linear predictor")
    axes.axvline(training["steps"], color="grey", linewidth=0.7, label="Start of fine-tuning")
    axes.set(xlabel="Step", ylabel="Loss")
    axes.legend(fontsize=8)
    return figure


def _model(page: Page, model: dict[str, Any]) -> None:
    prior, neighbours = model["prior"], model["neighbours"]
    page.table(
        ["Quantity", "Value"],
        [
            ["Share of SNPs moved by selection, their own or linked", f"{1 - prior['weights'][0]:.1%}"],
            ["Generations over which s forgets its value (to 1/e)", prior["memory"]],
            ["Generations over which its size fades (to 1/e)", prior["fade"]],
            ["Sampling variance beyond pool and reads, over p(1-p)", f"{model['extra_noise']:.4f}"],
            ["Rate a generation at which replicates return to their mean", model["return_rate"]],
            ["Drift was speeding up, as when clones take over", model["takeover"]],
            ["Neighbouring SNPs used", neighbours["used"]],
            ["Share of the squared error that they removed in validation", neighbours.get("gain")],
        ],
    )
