"""The paper's Algorithm 1: simulated annealing of the generator against the discriminator.

Unless `anneal.as_published` is set, it departs from the paper in five ways: the network is scaled and
forgets, proposals are made on each parameter's own scale, the best proposal and the current point are
scored afresh to be compared, and runs are selected by their summary statistics.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .compute import thread_map, track
from .errors import PopgenError
from .gan_network import Architecture, published_architecture, scaled_architecture
from .gan_spec import Anneal, published_iterations
from .gan_statistics import distance
from .gan_training import Training, generator_loss, new_discriminator, scores, train
from .gan_windows import Windows, WindowSource, join, split
from .runs import Run
from .sim_generator import Generator, Scenario
from .sim_models import Estimate, ImpossibleHistory, Space

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 5
#: A proposal's standard deviation is the range over this, times the temperature. The paper calls that a
#: variance, which would freeze every size.
_STEPS_IN_RANGE = 15
_DRAWS_FOR_A_VALID_START = 1000
#: An estimate this close to an end of its range, as a share of the range on its scale, sits on the bound.
#: Proposals beyond it are drawn again, so a run that presses against it stays a few steps away.
_NEAR_BOUND = 0.03
#: The network remembers about this many passes over the genome. With many more it knows the real windows by
#: heart, and then favours simulations that vary less than they do.
_MEMORY = 30
#: Times the windows behind an accuracy. By default, chance alone then gives a distance of about 0.05.
_WINDOWS_FOR_DISTANCE = 4
#: A run is degenerate if its discriminator gives this share of windows one class.
DEGENERATE_SHARE = 0.99
#: A run that accepts a smaller share of its iterations has stalled.
STALLED_BELOW = 0.1
#: A run is unfit from this held-out accuracy on. Fits that reproduce the statistics score 0.5 to 0.7.
UNFIT_FROM = 0.8
#: From this distance on, a fit is poor whatever the accuracy. The true parameters get about 0.1.
_POOR_FROM = 1
_FAILURES = {
    "degenerate": "Every run is degenerate: its discriminator gives nearly all windows one class, so these "
    "estimates mean nothing.",
    "stalled": f"The run stalled: it accepted under {STALLED_BELOW:.0%} of its iterations, so these "
    "estimates lie near its random start.",
    "unfit": "No estimate can be trusted: the discriminator still tells most simulations from the "
    "data. The model or its ranges may not suit the data, or the run was too short.",
}


@dataclass
class Chain:
    """All that changes in a run, other than the network. The lists go into the result as they are."""

    current: dict[str, float] = field(default_factory=dict)
    loss: float = 0.0
    pretrained: list[dict[str, Any]] = field(default_factory=list)
    trace: list[dict[str, Any]] = field(default_factory=list)
    outcome: dict[str, Any] | None = None


class Annealed(NamedTuple):
    """The selected run's estimates and discriminator, and every run's outcome."""

    estimates: dict[str, Estimate]
    architecture: Architecture
    weights: np.ndarray
    outcomes: list[dict[str, Any]]
    selected: int
    notes: list[str]


class Annealer:
    """One run."""

    def __init__(
        self,
        schedule: Anneal,
        training: Training,
        generator: Generator,
        space: Space,
        rng: np.random.Generator,
    ) -> None:
        self.schedule, self.training, self.generator, self.space = schedule, training, generator, space
        held_out = generator.layout.held_out(schedule.held_out)
        self.seen, self.unseen = (
            WindowSource(generator, training.snps, blocks) for blocks in (~held_out, held_out)
        )
        shape = published_architecture if schedule.as_published else scaled_architecture
        architecture = shape(generator.layout, training.snps, training.settings.pooling)
        #: The parameters, on the scales on which they are drawn.
        self.free = {
            name: one.model_copy(update={"scale": "linear"}) if schedule.as_published else one
            for name, one in space.free.items()
        }
        self.network = new_discriminator(architecture, training.settings, training.device, rng)
        self._untrained = self.network.weights
        self.iterations = schedule.iterations_for(len(generator.samples))
        self.chain = Chain()

    def _scenario(self, free: dict[str, float]) -> Scenario:
        return self.generator.scenario(free | self.space.fixed)

    def _train(self, free: dict[str, float], batches: int, rng: np.random.Generator) -> dict[str, float]:
        return train(
            self.network, self.seen, self._scenario(free), batches, self.training.settings.batch, rng
        )

    def _losses(self, candidates: list[dict[str, float]], rng: np.random.Generator) -> np.ndarray:
        """The generator's loss at each candidate; infinite where the model has no such history."""

        def simulate(job: tuple[dict[str, float], np.random.Generator]) -> Windows | None:
            try:
                return self.seen.simulated_here(self._scenario(job[0]), self.training.settings.batch, job[1])
            except ImpossibleHistory:
                return None

        made = thread_map(simulate, zip(candidates, split(rng, len(candidates)), strict=True))
        losses = np.full(len(made), np.inf)
        if possible := [windows for windows in made if windows]:
            each = generator_loss(self.network.logits(join(possible))).reshape(len(possible), -1)
            losses[[windows is not None for windows in made]] = each.mean(axis=1)
        return losses

    @property
    def pretrained(self) -> bool:
        tried, settings = self.chain.pretrained, self.schedule
        enough = any(trial["accuracy"] >= settings.pretrain_accuracy for trial in tried)
        return enough or len(tried) >= settings.pretrain_sets

    def pretrain(self, rng: np.random.Generator) -> None:
        """Train against one random parameter set. Annealing starts from the set told apart best."""
        for _ in range(_DRAWS_FOR_A_VALID_START):
            free = {name: float(one.from_unit(rng.random())) for name, one in self.free.items()}
            if np.isfinite(self._losses([free], rng)[0]):
                break
        else:
            raise PopgenError(f"model {self.generator.model.name}: next to no values in its ranges are valid")
        accuracy = self._train(free, self.schedule.pretrain_batches, rng)["overall"]
        self.chain.pretrained.append({"parameters": free, "accuracy": accuracy})
        self.start(max(self.chain.pretrained, key=lambda trial: trial["accuracy"])["parameters"], rng)

    def start(self, free: dict[str, float], rng: np.random.Generator) -> None:
        self.chain.current, self.chain.loss = free, float(self._losses([free], rng)[0])

    def _proposal(self, name: str, temperature: float, rng: np.random.Generator) -> dict[str, float]:
        parameter = self.free[name]
        while True:
            unit = rng.normal(parameter.to_unit(self.chain.current[name]), temperature / _STEPS_IN_RANGE)
            if 0 < unit < 1:
                return self.chain.current | {name: float(parameter.from_unit(unit))}

    def _forget(self, windows: int) -> None:
        """Let the weights decay toward their first values, before so many more real windows are shown."""
        state, kept = self.network.state(), math.exp(-windows / (_MEMORY * self.seen.disjoint))
        self.network.restore(
            state | {"weights": self._untrained + kept * (state["weights"] - self._untrained)}
        )

    def iterate(self, rng: np.random.Generator) -> None:
        chain, settings = self.chain, self.schedule
        temperature = 1 - len(chain.trace) / self.iterations
        candidates = [
            self._proposal(name, temperature, rng)
            for name in self.space.free
            for _ in range(settings.proposals)
        ]
        losses = self._losses(candidates, rng)
        winner, best = candidates[losses.argmin()], float(losses.min())
        if not settings.as_published:
            # The least of many noisy losses is too low, and would beat nearly any other.
            best, chain.loss = self._losses([winner, chain.current], rng).tolist()
        accepted = best <= chain.loss or bool(rng.random() < chain.loss / best * temperature)
        trained = {}
        if accepted:
            chain.current, chain.loss = winner, best
            if not settings.as_published:
                self._forget(settings.batches * self.training.settings.batch)
            trained = self._train(chain.current, settings.batches, rng)
        chain.trace.append(
            {"accepted": accepted, "generator_loss": chain.loss, "parameters": chain.current} | trained
        )

    def outcome(self, rng: np.random.Generator) -> dict[str, Any]:
        """The run's estimate and its accuracies, on training blocks and on those that it never saw."""
        scenario, count = self._scenario(self.chain.current), self.training.windows
        seen, unseen = (
            [
                self.network.logits(w)
                for w in (source.real(count, rng)[0], source.simulated(scenario, count, rng))
            ]
            for source in (self.seen, self.unseen)
        )
        accuracy = {key: value for key, value in scores(*seen).items() if key != "loss"}
        called_real = (np.concatenate(seen) >= 0).mean()
        many = _WINDOWS_FOR_DISTANCE * count
        # All runs on a genome meet the same real windows, so that the choice of those cannot rank them.
        real = self.seen.real(many, np.random.default_rng(0))[0]
        return {
            "parameters": self.chain.current,
            "as_published": self.schedule.as_published,
            "distance": distance(
                real, self.seen.simulated(scenario, many, rng), self.generator.layout.genome
            ),
            "accuracy": accuracy | {"held_out": scores(*unseen)["overall"]},
            "degenerate": bool(max(called_real, 1 - called_real) >= DEGENERATE_SHARE),
            "pretrained": self.chain.pretrained,
            "trace": self.chain.trace,
        }


def failure(outcome: dict[str, Any]) -> str:
    """The key of `_FAILURES` that applies to a run, if any.

    As published, Algorithm 1 compares proposals with the loss at the last acceptance, from before the
    discriminator trained again. A step that fools it completely leaves a loss that nothing beats: a stall.
    """
    if outcome["degenerate"]:
        return "degenerate"
    if sum(step["accepted"] for step in outcome["trace"]) < STALLED_BELOW * len(outcome["trace"]):
        return "stalled"
    return "unfit" if outcome["accuracy"]["held_out"] >= UNFIT_FROM else ""


def select(outcomes: Sequence[dict[str, Any]]) -> int:
    """Of the runs that are not degenerate, the one whose statistics lie nearest to the data's. The paper
    takes the lowest accuracy on simulated windows, which a discriminator that has learned little also
    gives."""
    ranks = [
        (
            one["degenerate"],
            one["accuracy"]["simulated"] if one["as_published"] else one["distance"],
        )
        for one in outcomes
    ]
    return ranks.index(min(ranks))


def _one_run(run: Run, annealer: Annealer, index: int) -> dict[str, Any]:
    """Every step has its own random stream, so a resumed run needs only the chain and the network."""
    name, label = f"anneal{index}", f"Run {index + 1} of {annealer.schedule.runs}"
    if saved := run.load(name):
        annealer.chain = Chain(**saved["chain"])
        annealer.network.restore(saved)
    chain = annealer.chain

    def save() -> float:
        run.save(name, {"chain": asdict(chain)} | annealer.network.state())
        return time.monotonic()

    while not annealer.pretrained:
        log.info("%s: pre-training on parameter set %d", label, len(chain.pretrained) + 1)
        annealer.pretrain(run.rng(1, index, 1, len(chain.pretrained)))
        save()
    saved_at, done = time.monotonic(), len(chain.trace)
    for step in track(range(done, annealer.iterations), label, total=annealer.iterations, done=done):
        annealer.iterate(run.rng(1, index, 2, step))
        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            saved_at = save()
    if chain.outcome is None:
        chain.outcome = annealer.outcome(run.rng(1, index, 3))
        save()
    return chain.outcome


def anneal(run: Run, schedule: Anneal, training: Training, generator: Generator, space: Space) -> Annealed:
    """All runs, and the choice among them."""
    outcomes, weights = [], []
    for index in range(schedule.runs):
        annealer = Annealer(schedule, training, generator, space, run.rng(1, index, 0))
        outcomes.append(_one_run(run, annealer, index))
        weights.append(annealer.network.weights)
    chosen = select(outcomes)
    estimates, notes = {}, []
    for name, value in outcomes[chosen]["parameters"].items():
        unit = annealer.free[name].to_unit(value)
        on_bound = min(unit, 1 - unit) < _NEAR_BOUND
        estimates[name] = Estimate(space.free[name], value, "at_bound" if on_bound else "estimated")
    if failed := failure(outcomes[chosen]):
        notes.append(f"Warning: {_FAILURES[failed]} Raise `anneal.runs`, or use `method: match`.")
    elif outcomes[chosen]["distance"] > _POOR_FROM:
        notes.append(
            "Warning: The fit is poor, whatever the accuracy: the simulations' statistics lie over a "
            "standard deviation from the data's. Try another model, or `method: match`, which says what is "
            "missed."
        )
    if schedule.is_reduced(len(generator.samples)):
        notes.append(
            f"Warning: Reduced schedule: {annealer.iterations} iterations of {schedule.batches} batches "
            f"after pre-training sets of {schedule.pretrain_batches}; the paper has "
            f"{published_iterations(len(generator.samples))}, {Anneal().batches} and "
            f"{Anneal().pretrain_batches}."
        )
    return Annealed(estimates, annealer.network.architecture, weights[chosen], outcomes, chosen, notes)
