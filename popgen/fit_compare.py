"""`popgen compare`: rank models fitted to the same data by how well they predict blocks left out.

A matched fit is refitted without each block in turn, to first order, through its stored response. An annealed
fit is scored on the blocks that its training never saw, and then so are all the others.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from .compute import using_threads
from .errors import PopgenError
from .fit_emulator import whitener
from .fit_export import read_joint_fit
from .fit_scorecard import Scorecard, read_scorecard
from .report import COLOURS, Page, literal, new_figure
from .sim_models import is_of_history
from .spec import user_path
from .storage import check_replaceable, is_intact, json_text, plain, recorded

FORMAT = "popgen-comparison/1"
_MIN_BLOCKS = 3
#: Two runs measure a feature alike if the logs of its real values agree this closely.
_SAME_FEATURE = 1e-4


def _block_losses(card: Scorecard, blocks: np.ndarray, whiten: np.ndarray) -> tuple[np.ndarray, float]:
    """Each block's squared error of prediction, in units of its noise, and the variance that the fit's
    finite simulations give to their sum."""
    prediction, share, influence = card.prediction, card.share[blocks, None], card.influence[blocks]
    without_block = prediction.mean - influence / (1 - share) @ prediction.response.T
    errors = (card.observed + influence / share - without_block) @ whiten
    noise, total = whiten.T @ prediction.noise @ whiten, (share * errors).sum(axis=0)
    losses = (share * (errors**2).sum(axis=1, keepdims=True) - share * np.trace(noise))[:, 0]
    return losses, float(4 * total @ noise @ total)


def _shared_features(cards: list[Scorecard]) -> list[str]:
    """Those that all runs answer for and measure alike. A name stays when phase or the tiles change."""
    return [
        name
        for name in cards[0].claimed
        if all(name in card.claimed for card in cards)
        and np.ptp([card.observed[card.claimed[name]] for card in cards]) < _SAME_FEATURE
    ]


def _history_parameters(result: dict[str, Any]) -> int:
    """`auto` has a size for each of many epochs, so a model that predicts as well is simpler."""
    return sys.maxsize if "auto" in result else sum(map(is_of_history, result["parameters"]))


def _rank(
    names: list[str], results: list[dict[str, Any]], cards: list[Scorecard]
) -> tuple[list[dict[str, Any]], int]:
    if len({len(card.scorable) for card in cards}) > 1:
        raise PopgenError(
            "the runs cut the data into different blocks; run them all with this version of popgen"
        )
    blocks = np.logical_and.reduce([card.scorable for card in cards])
    count = int(blocks.sum())
    if count < _MIN_BLOCKS:
        raise PopgenError(
            f"the runs hold out only {count} block{'' if count == 1 else 's'} in common, and {_MIN_BLOCKS} "
            f"are needed; give a spectrum its `data.bootstraps`, or annealed runs the same, larger "
            f"`anneal.held_out`"
        )
    shared = _shared_features(cards)
    picks = [np.eye(len(card.observed))[:, [card.claimed[name] for name in shared]] for card in cards]
    noise = np.mean(
        [
            pick.T @ card.prediction.per_tile @ pick / card.tiles
            for card, pick in zip(cards, picks, strict=True)
        ],
        axis=0,
    )
    whiten = whitener(noise, 0.02)
    losses, noises = zip(
        *(_block_losses(card, blocks, pick @ whiten) for card, pick in zip(cards, picks, strict=True)),
        strict=True,
    )
    order = np.argsort(np.sum(losses, axis=1), kind="stable")
    ranking = []
    for index in order:
        differences = losses[index] - losses[order[0]]
        variance = count * differences.var(ddof=1) + (noises[index] + noises[order[0]]) * (index != order[0])
        excess, margin = float(differences.sum()), float(stats.t.isf(0.025, count - 1) * np.sqrt(variance))
        ranking.append(
            {
                "run": names[index],
                "model": results[index]["model"],
                "method": results[index]["method"],
                "parameters": round(
                    results[index].get("effective_parameters", len(results[index]["parameters"]))
                ),
                "excess_loss": excess,
                "low": excess - margin,
                "high": excess + margin,
                "worse": excess > margin,
                "verdict": results[index].get("verdict", {}).get("status"),
            }
        )
    return ranking, count


def _page(comparison: dict[str, Any]) -> Page:
    ranking = comparison["ranking"]
    page = Page("Models compared on held-out blocks")
    page.text(comparison["summary"][-1])
    for note in comparison["notes"]:
        page.note(note)
    header = [
        "Run",
        "Model",
        "Method",
        "Parameters",
        "Loss above the best",
        "95% interval",
        "Clearly worse",
        "Verdict",
    ]
    rows = [
        [
            *(row[key] for key in ("run", "model", "method", "parameters")),
            f"{row['excess_loss']:,.1f}",
            f"{row['low']:,.1f} to {row['high']:,.1f}" if index else "",
            row["worse"],
            row["verdict"],
        ]
        for index, row in enumerate(ranking)
    ]
    page.table(header, rows)
    figure = new_figure(7, 1.2 + 0.4 * len(ranking))
    axes, places = figure.subplots(), np.arange(len(ranking))
    excess = np.array([row["excess_loss"] for row in ranking])
    axes.errorbar(excess, places, xerr=[row["high"] for row in ranking] - excess, fmt="o", color=COLOURS[0])
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_yticks(places, [literal(f"{row['model']} ({Path(row['run']).name})") for row in ranking])
    axes.set(xlabel="loss above the best", ylim=(len(ranking) - 0.5, -0.5))
    page.figure(
        figure,
        f"The loss sums, over {comparison['blocks']} blocks left out, the squared errors of the predicted "
        "spectrum and density (and linkage, where all runs fit it alike), in units of their noise. Intervals "
        "include simulation noise.",
    )
    return page


def _write(comparison: dict[str, Any], folder: Path, force: bool) -> None:
    page, table = folder / "compare.html", folder / "compare.json"
    earlier = json.loads(table.read_bytes())["ranking"] if is_intact(table) else []
    same_runs = {row["run"] for row in earlier} == {row["run"] for row in comparison["ranking"]}
    for path in (table, page):
        check_replaceable(path, force or same_runs)
    with recorded(page) as page_scratch, recorded(table) as table_scratch:
        _page(comparison).write(page_scratch)
        table_scratch.write_text(json_text(comparison), encoding="utf-8")


def compare(
    runs: Iterable[str | Path], *, out: str | Path | None = None, force: bool = False
) -> dict[str, Any]:
    """Rank finished fits. With `out`, write `compare.json` and `compare.html` in that folder.

    `preferred` is the run with the fewest parameters of history among those not clearly worse than the best.
    An earlier comparison of the same runs is renewed; one of other runs is replaced only with `force`.
    """
    runs = [user_path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    if len({Path(run).resolve() for run in runs}) < 2:
        raise PopgenError("compare needs two or more different run folders")
    results = [read_joint_fit(run) for run in runs]
    for run, result in zip(runs, results, strict=True):
        if result["data"]["digest"] != results[0]["data"]["digest"]:
            raise PopgenError(
                f"{runs[0]} and {run} were fitted to different data ({results[0]['data']['snps']:,} and "
                f"{result['data']['snps']:,} SNPs); use the same files, samples and masks for both"
            )
    with using_threads(None):
        cards = [read_scorecard(Path(run) / "scorecard.h5") for run in runs]
        ranking, blocks = _rank(names := [os.path.relpath(run) for run in runs], results, cards)
    close = [row for row in ranking if not row["worse"]]
    by_name = dict(zip(names, results, strict=True))
    sound = [row for row in close if not by_name[row["run"]].get("verdict", {}).get("cause")] or close
    preferred = min(sound, key=lambda row: _history_parameters(by_name[row["run"]]))
    reason = "it predicts clearly best"
    if len(close) > 1:
        without = " without a misfit" if len(sound) < len(close) else ""
        reason = f"of the {len(close)} that predict about equally well, none{without} has a simpler history"
    summary = [
        f"{place}. {row['model']} ({row['run']}): "
        + (
            f"loss +{row['excess_loss']:,.1f} (95%: {row['low']:,.1f} to {row['high']:,.1f})"
            if place > 1
            else "lowest loss"
        )
        for place, row in enumerate(ranking, 1)
    ]
    notes = [
        f"Warning: {run} has not converged."
        for run, result in zip(runs, results, strict=True)
        if result.get("converged") is False
    ]
    if len({result["provenance"].get("code") for result in results}) > 1:
        notes.append("These runs were made by different versions of popgen's code.")
    if preferred["verdict"] == "rejected":
        notes.append("Warning: Even the preferred model does not fit; see its report.")
    comparison = {
        "format": FORMAT,
        "preferred": preferred["run"],
        "ranking": ranking,
        "blocks": blocks,
        "summary": [*summary, f"Preferred: {preferred['model']} ({preferred['run']}): {reason}."],
        "notes": notes,
    }
    if out is not None:
        _write(comparison, user_path(out), force)
    return plain(comparison)
