"""`method: match`: the rounds of a fit by feature matching.

Linkage sharpens a history, but real genomes seldom have the even rate that a first attempt assumes. Where it
does not fit, a second attempt adds hotspots and gene conversion; and where it still does not, a third goes
without it.

Only simulations are checkpointed. A resumed run analyses the stored rounds again, which takes little time.
"""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .fit_design import Effort, Round, Simulator
from .fit_estimator import Estimator, PosteriorSample, Summaries, estimates_from, narrowing, shift
from .fit_families import Learned
from .fit_features import Evidence
from .fit_problem import Problem
from .fit_scorecard import Residuals
from .fit_spec import Match
from .fit_start import first_design
from .fit_verdict import Verdict
from .gan_training import Training
from .runs import Run
from .sim_models import RECOMBINATION_PARAMETERS, Estimate, is_of_history

log = logging.getLogger(__name__)

FEW_BLOCKS = 20
#: The search is steady once a round moves the design by under one standard deviation, and narrows it less
#: than this.
_STEADY_NARROWING = 3
#: The final step repeats, this often at most, until simulation noise adds under this share to the variance.
_FINAL_PASSES, _NOISE_SHARE = 4, 0.3
#: An attempt is given up once a round misses a kind of linkage by this share, or at its end if linkage's
#: chi-square passes this share of the 99.9% point. For an even rate that is about the 98% point: the history
#: absorbs much of a misfit, and the next attempt costs only time and some precision.
_HOPELESS = {"even": {"r²": 0.03, "four-gamete share": 0.1}, "uneven": {"r²": 0.1}, "local": {"r²": 0.1}}
_LINKAGE_SURPRISE = {"even": 0.75, "uneven": 2.0, "local": 2.0}
#: Before this round the emulator spans too much of the ranges to tell.
_FIRST_TELLING_ROUND = 3
#: Hotspots like ours, which raise the mean rate up to fivefold, can pass for an even rate in fewer SNPs than
#: this.
_HIDDEN_HOTSPOTS, _SNPS_FOR_HOTSPOTS = 5, 100_000


@dataclass(frozen=True)
class Matched:
    estimates: dict[str, Estimate]
    #: Of the attempt that gave the history.
    problem: Problem
    summaries: Summaries
    posterior: PosteriorSample
    converged: bool
    #: The entry `match` of the result.
    account: dict[str, Any]
    notes: list[str]

    @property
    def extremes(self) -> np.ndarray:
        """Points that a band of sizes must hold: the profile's ends, and one at each end of each interval."""
        points, ends = np.vstack([self.posterior.draws, self.posterior.extremes]), []
        for i, (name, parameter) in enumerate(self.problem.space.free.items()):
            if not is_of_history(name):
                continue
            for unit in map(parameter.to_unit, self.estimates[name].interval or ()):
                ends.append(points[abs(points[:, i] - unit).argmin()].copy())
                ends[-1][i] = unit
        return np.vstack([self.posterior.extremes, *ends])

    @property
    def verdict(self) -> Verdict:
        return Verdict.of(
            self.problem,
            self.posterior.prediction,
            len(self.problem.space.free),
            self.summaries.touched,
            converged=self.converged,
            singleton_error=self.estimates.get("singleton_error"),
        )


class _Rounds:
    """Runs the rounds of one attempt, and keeps their trace."""

    def __init__(self, run: Run, attempt: int, settings: Match, problem: Problem) -> None:
        self.run, self.attempt, self.settings, self.problem = run, attempt, settings, problem
        self.trace: list[dict[str, Any]] = []
        effort = Effort.of(problem.space, problem.evidence, settings.effort)
        simulator = Simulator(problem.generator, problem.space, problem.evidence, effort)
        self._first_design, self._exact = first_design(problem, simulator, run.rng(2, 0))
        self._use(simulator)

    def _use(self, simulator: Simulator) -> None:
        features = simulator.evidence.features
        self.simulator = simulator
        self.estimator = Estimator(
            simulator, self.problem.used(features), self.problem.tolerance(features), self._exact
        )

    def _stored(
        self, name: str, rng: np.random.Generator, make: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """What `make` gave before the run was interrupted, if it was, with `rng` left as `make` leaves it."""
        if not (stored := self.run.load(name := f"attempt{self.attempt}-{name}")):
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

    def _allow_for_false_singletons(self, design: np.ndarray) -> None:
        share = self.problem.space.values(np.median(design, axis=0))["singleton_error"]
        self.problem = replace(self.problem, false_singletons=max(share, 0))
        self.estimator.tolerance = self.problem.tolerance(self.estimator.features)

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

    def _is_hopeless(self, misfit: dict[str, float]) -> bool:
        if not self.problem.has_fallback or len(self.trace) < _FIRST_TELLING_ROUND:
            return False
        return any(misfit.get(kind, 0) > most for kind, most in _HOPELESS[self.problem.linkage].items())

    def search(self, learned: Learned | None) -> tuple[Summaries | None, bool]:
        """History matching until the design is steady; then again with the learned features, if any.

        Returns whether it got steady, and no summaries if the attempt is given up.
        """
        effort, design = self.simulator.effort, self._first_design
        while True:
            tiles, next_tiles = effort.tiles_in(len(self.trace)), effort.tiles_in(len(self.trace) + 1)
            made, rng = self._simulate("search", before := design, tiles)
            design, misfit = self.estimator.next_design(made, tiles, next_tiles, rng)
            self._record(design)
            self._allow_for_false_singletons(design)
            if self._is_hopeless(misfit):
                return None, False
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


def _linkage_fits(problem: Problem, posterior: PosteriorSample) -> bool:
    features = problem.evidence.features
    linked = problem.used(features) & [one.needs_linkage for one in features.items]
    return (
        Residuals.of(problem, posterior.prediction, linked).surprise(1) < _LINKAGE_SURPRISE[problem.linkage]
    )


def match(run: Run, settings: Match, training: Training, problem: Problem) -> Matched:
    """Fit. The posterior predicts the features of the problem's evidence, whatever others were learned."""
    abandoned: dict[str, Estimate] = {}
    for attempt in itertools.count():
        rounds, learned = _Rounds(run, attempt, settings, problem), None
        if "learned" in settings.features:
            learned = Learned(training, problem.generator, list(problem.space.free), run.rng(2, 1))
        summaries, steady = rounds.search(learned)
        problem = rounds.problem
        if summaries:
            posterior = rounds.conclude(summaries)
            posterior = replace(
                posterior, prediction=posterior.prediction.first(len(problem.evidence.features.items))
            )
            if not problem.has_fallback or _linkage_fits(problem, posterior):
                break
        log.info("Linkage does not fit, so the fit starts again")
        for name, (_, value, _) in rounds.trace[-1]["parameters"].items():
            abandoned[name] = Estimate(
                problem.space.free[name], value, "unidentified", problem.space.free[name].range
            )
        problem = problem.fallback()
    assert summaries
    evidence, layout = problem.evidence, problem.generator.layout
    estimates = estimates_from(problem.space, posterior.best, posterior.draws, posterior.extremes)
    estimates |= {name: one for name, one in abandoned.items() if name not in estimates}
    # Beyond an even rate, these serve for simulations, but rest on shapes of hotspots and tracts that are
    # assumed.
    for name in estimates.keys() & RECOMBINATION_PARAMETERS if problem.linkage != "even" else ():
        estimates[name] = replace(
            estimates[name], status="unidentified", interval=estimates[name].parameter.range
        )

    converged, notes = steady and posterior.inside_design, []
    reco = estimates.get("reco")
    if (
        problem.linkage == "even"
        and problem.has_fallback
        and reco
        and reco.interval
        and layout.snps < _SNPS_FOR_HOTSPOTS
    ):
        estimates["reco"] = replace(reco, interval=(reco.interval[0], reco.interval[1] * _HIDDEN_HOTSPOTS))
        notes.append(
            "So few SNPs cannot rule out hotspots. `reco` is the rate outside them, and its interval allows "
            "for a mean "
            f"rate {_HIDDEN_HOTSPOTS} times as high."
        )
    blocks = (
        len(evidence.block_ids)
        if layout.genome.spectrum
        else min(len(evidence.block_ids), layout.full_blocks)
    )
    if not converged:
        notes.append(
            "Warning: The fit has not converged, so neither estimates nor intervals can be trusted. "
            "Raise `match.max_rounds` and `match.effort`, or infer fewer parameters."
        )
    if share := rounds.trace[-1]["passed_over"]:
        notes.append(
            f"Warning: {share:.1%} of the values tried around the estimates could not be simulated, so the "
            "intervals' ends are less sure: epochs were out of order, or a region passed the limit on memory."
        )
    if blocks < FEW_BLOCKS and not layout.genome.spectrum:
        notes.append(
            f"Warning: Too few blocks: the data fills {blocks}, and {FEW_BLOCKS} are needed to measure how "
            "regions differ. The intervals may be too narrow for the whole genome."
        )
    account = {
        "features": int(rounds.estimator.used.sum()),
        "linkage": problem.linkage,
        "tile_bases": round(evidence.tiling.length),
        "tiles": evidence.tiles,
        "blocks": blocks,
        "misfit": summaries.misfit,
        "simulation_noise_share": posterior.noise_share,
        "rounds": rounds.trace,
    }
    return Matched(estimates, problem, summaries, posterior, converged, account, notes)
