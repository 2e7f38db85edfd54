"""`method: match`: the rounds of a fit by feature matching.

Only simulations are checkpointed. A resumed run analyses the stored rounds again, which takes little time.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .fit_design import Effort, Round, Simulator
from .fit_estimator import Estimator, PosteriorSample, Summaries, estimates_from, narrowing, shift
from .fit_families import Learned
from .fit_features import Evidence
from .fit_spec import Match
from .gan_training import Training
from .runs import Run
from .sim_generator import BLOCK_SNPS, Generator
from .sim_models import Estimate, Space

log = logging.getLogger(__name__)

FEW_BLOCKS = 20
#: The search is steady once a round moves the design by under one standard deviation, and narrows it less
#: than this.
_STEADY_NARROWING = 3
#: The final step repeats, this often at most, until simulation noise adds under this share to the variance.
_FINAL_PASSES, _NOISE_SHARE = 4, 0.3


@dataclass(frozen=True)
class Matched:
    estimates: dict[str, Estimate]
    posterior: PosteriorSample
    converged: bool
    #: The entry `match` of the result.
    account: dict[str, Any]
    notes: list[str]


class _Rounds:
    """Runs the rounds of one fit, and keeps their trace."""

    def __init__(self, run: Run, settings: Match, simulator: Simulator) -> None:
        self.run, self.settings = run, settings
        self.trace: list[dict[str, Any]] = []
        self._use(simulator)

    def _use(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.estimator = Estimator(
            simulator, simulator.evidence.features.family("density", *self.settings.features)
        )

    def _stored(
        self, name: str, rng: np.random.Generator, make: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """What `make` gave in an earlier attempt, if any, with `rng` left as `make` leaves it."""
        if not (stored := self.run.load(name)):
            self.run.save(name, stored := {**make(), "rng": rng.bit_generator.state})
        rng.bit_generator.state = stored.pop("rng")
        return stored

    def _simulate(self, stage: str, design: np.ndarray, tiles: int) -> tuple[Round, np.random.Generator]:
        """The next round, and the random stream for its analysis."""
        number = len(self.trace)
        rng, what = self.run.rng(2, 2, number), f"Round {number + 1} ({stage}): {len(design) * tiles:,} tiles"
        log.info(what)
        made = Round(
            **self._stored(
                f"round{number}", rng, lambda: self.simulator.round(design, tiles, rng, what)._asdict()
            )
        )
        self.trace.append(
            {"tiles": len(made.design) * tiles, "passed_over": 1 - len(made.design) / len(design)}
        )
        return made, rng

    def _record(self, draws: np.ndarray) -> None:
        space = self.simulator.space
        quantiles = [space.values(point) for point in np.quantile(draws, [0.025, 0.5, 0.975], axis=0)]
        self.trace[-1]["parameters"] = {name: [values[name] for values in quantiles] for name in space.free}

    def _learn(self, learned: Learned, design: np.ndarray, rng: np.random.Generator) -> None:
        def train() -> dict[str, np.ndarray]:
            scenarios = list(map(self.simulator.scenario, design))
            learned.train(design[list(map(bool, scenarios))], list(filter(None, scenarios)), rng)
            return learned.network.state()

        learned.network.restore(self._stored("learned", rng, train))
        tiling = self.simulator.evidence.tiling
        self._use(
            replace(self.simulator, evidence=Evidence(replace(tiling, families=(*tiling.families, learned))))
        )

    def search(self, learned: Learned | None) -> tuple[Summaries, bool]:
        """History matching until the design is steady; then again with the learned features, if any."""
        effort, design = self.simulator.effort, self.simulator.first_design(self.run.rng(2, 0))
        while True:
            tiles, next_tiles = effort.tiles_in(len(self.trace)), effort.tiles_in(len(self.trace) + 1)
            made, rng = self._simulate("search", design, tiles)
            before, design = design, self.estimator.next_design(made, tiles, next_tiles, rng)
            self._record(design)
            steady = shift(before, design) < 1 and narrowing(before, design) < _STEADY_NARROWING
            steady = steady and tiles == effort.search_tiles
            if steady or len(self.trace) >= self.settings.max_rounds:
                if not learned:
                    return self.estimator.summaries(made, design, rng), steady
                self._learn(learned, design, rng)
                learned = None

    def conclude(self, summaries: Summaries) -> PosteriorSample:
        design, rounds = summaries.design, []
        for _ in range(_FINAL_PASSES):
            made, rng = self._simulate("final", design, self.simulator.effort.final_tiles)
            rounds.append(made)
            designs, features, noises = zip(*rounds, strict=True)
            pooled = Round(np.vstack(designs), np.vstack(features), np.mean(noises, axis=0))
            posterior = self.estimator.posterior(pooled, summaries, rng)
            self._record(posterior.draws)
            if posterior.inside_design and posterior.noise_share < _NOISE_SHARE:
                break
            design = posterior.design
        return posterior


def match(
    run: Run, settings: Match, training: Training, generator: Generator, space: Space, evidence: Evidence
) -> Matched:
    """Fit. The posterior predicts the features of `evidence`, whatever others were learned."""
    effort = Effort.of(space, evidence, settings.effort)
    rounds = _Rounds(run, settings, Simulator(generator, space, evidence, effort))
    learns = "learned" in settings.features
    summaries, steady = rounds.search(
        Learned(training, generator, list(space.free), run.rng(2, 1)) if learns else None
    )
    posterior = rounds.conclude(summaries)
    posterior = replace(posterior, prediction=posterior.prediction.first(len(evidence.features.items)))

    converged, notes = steady and posterior.inside_design, []
    blocks = min(len(evidence.block_ids), generator.layout.snps // BLOCK_SNPS)
    if not converged:
        notes.append(
            "The fit has not converged, so neither estimates nor intervals can be trusted. "
            "Raise `match.max_rounds` and `match.effort`, or infer fewer parameters."
        )
    if share := rounds.trace[-1]["passed_over"]:
        notes.append(
            f"{share:.1%} of the values tried around the estimates could not be simulated, and the intervals "
            "leave such values out: epochs were out of order, or a region passed the limit on memory."
        )
    if blocks < FEW_BLOCKS:
        notes.append(
            f"Too few blocks: the data fills {blocks}, at {BLOCK_SNPS:,} SNPs each, and {FEW_BLOCKS} are "
            "needed to measure how regions differ. The intervals may be too narrow for the whole genome."
        )
    if summaries.misfit:
        sizes = ", ".join(f"{size:.0%} in the {kind}" for kind, size in summaries.misfit.items())
        notes.append(
            f"The model misses the data by more than chance: about {sizes}. The intervals allow for it."
        )
    account = {
        "features": int(rounds.estimator.used.sum()),
        "tile_bases": round(evidence.tiling.length),
        "tiles": evidence.tiles,
        "blocks": blocks,
        "misfit": summaries.misfit,
        "simulation_noise_share": posterior.noise_share,
        "rounds": rounds.trace,
    }
    return Matched(
        estimates_from(space, posterior.best, posterior.draws), posterior, converged, account, notes
    )
