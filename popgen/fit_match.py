"""`method: match`: the rounds of a fit by feature matching, their checkpoints, and its result."""

import logging
from typing import Any

import numpy as np

from .fit_estimator import Matcher, Round, narrowing, shift, summarise
from .fit_features import Tiling
from .fit_learned import LearnedFeatures
from .fit_scorecard import Prediction
from .fit_spec import FitSpec
from .runs import Run
from .sim_generator import BLOCK_SNPS, Generator
from .sim_models import Space

log = logging.getLogger(__name__)

FEW_BLOCKS = 20
#: The final step repeats, this often at most, until simulation noise adds under this share to the variance.
_FINAL_PASSES, _NOISE_SHARE = 4, 0.3


def match(
    run: Run, spec: FitSpec, generator: Generator, space: Space, tiling: Tiling, real: np.ndarray, device: str
) -> tuple[dict[str, Any], Prediction]:
    """Fit, with a checkpoint after each round. `real` holds the real tiles' sums."""
    matcher = Matcher(spec, generator, space, tiling, real)
    effort, classical = matcher.effort, len(matcher.used)
    state = run.load("match") or {
        "stage": "search",
        "rounds": [],
        "design": matcher.first_design(run.rng(2, 0)),
    }
    learned = None
    if "learned" in spec.match.features:
        learned = LearnedFeatures(spec, generator, list(space.free), device, run.rng(2, 1))
        if state.get("has_learned"):
            learned.network.restore(run.load("learned") or {})
            matcher.add_learned(learned)

    while state["stage"] != "done":
        number = len(state["rounds"])
        rng, design, searching = run.rng(2, 2, number), state["design"], state["stage"] == "search"
        tiles = effort.tiles_in(number) if searching else effort.final_tiles
        what = f"Round {number + 1} ({state['stage']}): {len(design) * tiles:,} tiles"
        log.info(what)
        made = matcher.simulate(design, tiles, rng, what)
        if searching:
            draws = state["design"] = matcher.next_design(made, tiles, effort.tiles_in(number + 1), rng)
            steady = (
                tiles == effort.search_tiles and shift(design, draws) < 1 and narrowing(design, draws) < 3
            )
            if steady or number + 1 >= spec.match.max_rounds:
                if learned and not matcher.learned:
                    scenarios = [(point, matcher.scenario(point)) for point in draws]
                    learned.train(
                        np.array([p for p, s in scenarios if s]), [s for _, s in scenarios if s], rng
                    )
                    run.save("learned", dict(learned.network.state()))
                    matcher.add_learned(learned)
                    state["has_learned"] = True
                else:
                    state |= matcher.summaries(made, draws, rng) | {
                        "stage": "final",
                        "steady": bool(steady),
                        "passes": 0,
                    }
        else:
            passes = state["passes"] = state["passes"] + 1
            pooled = made
            if passes > 1:
                pooled = Round(
                    np.vstack([state["pooled_design"], made.design]),
                    np.vstack([state["pooled_features"], made.features]),
                    (state["pooled_noise"] * (passes - 1) + made.noise) / passes,
                )
            state |= {f"pooled_{key}": value for key, value in pooled._asdict().items()}
            state |= matcher.conclude(pooled, state["compress"], rng)
            draws = state["draws"]
            if (state["settled"] and state["noise_share"] < _NOISE_SHARE) or passes == _FINAL_PASSES:
                state["stage"] = "done"
        quantiles = [space.values(point) for point in np.quantile(draws, [0.025, 0.5, 0.975], axis=0)]
        band = {name: [values[name] for values in quantiles] for name in space.free}
        state["rounds"].append(
            {
                "tiles": len(made.design) * tiles,
                "passed_over": 1 - len(made.design) / len(design),
                "parameters": band,
            }
        )
        run.save("match", state)

    own = np.s_[:classical, :classical]
    prediction = Prediction(
        state["predicted"][:classical],
        state["prediction_noise"][own],
        state["per_tile"][own],
        state["response"][own],
    )
    return _result(matcher, state), prediction


def _result(matcher: Matcher, state: dict[str, Any]) -> dict[str, Any]:
    space, converged, notes = matcher.space, state["steady"] and state["settled"], []
    blocks = min(len(matcher.evidence.block_ids), matcher.generator.layout.snps // BLOCK_SNPS)
    if not converged:
        notes.append(
            "The fit has not converged, so neither estimates nor intervals can be trusted. "
            "Raise `match.max_rounds` and `match.effort`, or infer fewer parameters."
        )
    if share := state["rounds"][-1]["passed_over"]:
        notes.append(
            f"{share:.1%} of the values tried around the estimates could not be simulated, and the intervals "
            "leave such values out: epochs were out of order, or a region passed the limit on memory."
        )
    if blocks < FEW_BLOCKS:
        notes.append(
            f"Too few blocks: the data fills {blocks}, at {BLOCK_SNPS:,} SNPs each, and {FEW_BLOCKS} are "
            "needed to measure how regions differ. The intervals may be too narrow for the whole genome."
        )
    if state["misfit"]:
        sizes = ", ".join(f"{size:.0%} in the {kind}" for kind, size in state["misfit"].items())
        notes.append(
            f"The model misses the data by more than chance: about {sizes}. The intervals allow for it."
        )
    return {
        "parameters": summarise(space, state["best"], state["draws"]),
        "correlation": {"names": list(space.free), "matrix": np.atleast_2d(np.corrcoef(state["draws"].T))},
        "converged": converged,
        "match": {
            "features": int(matcher.used.sum()),
            "tile_bases": round(matcher.tiling.length),
            "tiles": matcher.evidence.tiles,
            "blocks": blocks,
            "misfit": state["misfit"],
            "simulation_noise_share": state["noise_share"],
            "rounds": state["rounds"],
        },
        "notes": notes,
    }
