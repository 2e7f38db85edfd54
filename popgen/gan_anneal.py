"""The paper's Algorithm 1: simulated annealing of the generator against the discriminator."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from .compute import thread_map, track
from .errors import PopgenError
from .fit_spec import FitSpec
from .gan_network import (
    Architecture,
    generator_loss,
    new_discriminator,
    published_architecture,
    scores,
    train,
)
from .gan_windows import Windows, WindowSource, join, split
from .runs import Run
from .sim_generator import Generator, Scenario
from .sim_models import ImpossibleHistory, Space

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 5
_DRAWS_FOR_A_VALID_START = 1000
#: An estimate this close to an end of its range, as a share of the range, sits on the bound.
_NEAR_BOUND = 0.01
#: A run is degenerate if its discriminator gives this share of windows one class.
DEGENERATE_SHARE = 0.99
#: A run that accepts a smaller share of its iterations has stalled.
STALLED_BELOW = 0.1


def iterations(spec: FitSpec, populations: int) -> int:
    return spec.anneal.iterations or (300 if populations < 3 else 500)


class Annealer:
    """One run. `state` holds all that changes, other than the network."""

    def __init__(
        self, spec: FitSpec, generator: Generator, space: Space, device: str, rng: np.random.Generator
    ) -> None:
        self.spec, self.generator, self.space = spec, generator, space
        layout, genome = generator.layout, generator.layout.genome
        held_out = layout.held_out(spec.anneal.held_out)
        self.training = WindowSource(generator, spec.S, ~held_out)
        self.unseen = WindowSource(generator, spec.S, held_out)
        architecture = published_architecture(layout, spec.S, spec.network.pooling)
        self.network = new_discriminator(architecture, spec.network, device, rng)
        self.iterations = iterations(spec, len(genome.populations))
        self.state: dict[str, Any] = {"pretrained": [], "current": None, "loss": None, "trace": []}

    def _scenario(self, free: dict[str, float]) -> Scenario:
        return self.generator.scenario(free | self.space.fixed)

    def _train(self, free: dict[str, float], batches: int, rng: np.random.Generator) -> dict[str, float]:
        return train(self.network, self.training, self._scenario(free), batches, self.spec.network.batch, rng)

    def _losses(self, candidates: list[dict[str, float]], rng: np.random.Generator) -> np.ndarray:
        """The generator's loss at each candidate; infinite where the model has no such history."""

        def simulate(job: tuple[dict[str, float], np.random.Generator]) -> Windows | None:
            try:
                return self.training.simulated_here(self._scenario(job[0]), self.spec.network.batch, job[1])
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
        tried, settings = self.state["pretrained"], self.spec.anneal
        enough = any(trial["accuracy"] >= settings.pretrain_accuracy for trial in tried)
        return enough or len(tried) >= settings.pretrain_sets

    def pretrain(self, rng: np.random.Generator) -> None:
        """Train against one random parameter set. Annealing starts from the set told apart best."""
        for _ in range(_DRAWS_FOR_A_VALID_START):
            free = {name: float(rng.uniform(*p.range)) for name, p in self.space.free.items()}
            if np.isfinite(self._losses([free], rng)[0]):
                break
        else:
            raise PopgenError(f"model {self.generator.model.name}: next to no values in its ranges are valid")
        accuracy = self._train(free, self.spec.anneal.pretrain_batches, rng)["overall"]
        self.state["pretrained"].append({"parameters": free, "accuracy": accuracy})
        self.start(max(self.state["pretrained"], key=lambda trial: trial["accuracy"])["parameters"], rng)

    def start(self, free: dict[str, float], rng: np.random.Generator) -> None:
        self.state["current"], self.state["loss"] = free, float(self._losses([free], rng)[0])

    def _proposal(self, name: str, temperature: float, rng: np.random.Generator) -> dict[str, float]:
        """The paper calls range / 15 a variance; as a variance it would freeze every size."""
        low, high = self.space.free[name].range
        while True:
            value = float(rng.normal(self.state["current"][name], (high - low) / 15 * temperature))
            if low < value < high:
                return self.state["current"] | {name: value}

    def iterate(self, rng: np.random.Generator) -> None:
        state, settings = self.state, self.spec.anneal
        temperature = 1 - len(state["trace"]) / self.iterations
        candidates = [
            self._proposal(name, temperature, rng)
            for name in self.space.free
            for _ in range(settings.proposals)
        ]
        losses = self._losses(candidates, rng)
        best = float(losses.min())
        accepted = best <= state["loss"] or bool(rng.random() < state["loss"] / best * temperature)
        trained = {}
        if accepted:
            state["current"], state["loss"] = candidates[losses.argmin()], best
            trained = self._train(state["current"], settings.batches, rng)
        state["trace"].append(
            {"accepted": accepted, "generator_loss": state["loss"], "parameters": state["current"]} | trained
        )

    def outcome(self, rng: np.random.Generator) -> dict[str, Any]:
        """The run's estimate and its accuracies, on training blocks and on those that it never saw."""
        scenario, count = self._scenario(self.state["current"]), self.spec.evaluation_windows
        seen, unseen = (
            [
                self.network.logits(w)
                for w in (source.real(count, rng)[0], source.simulated(scenario, count, rng))
            ]
            for source in (self.training, self.unseen)
        )
        accuracy = {key: value for key, value in scores(*seen).items() if key != "loss"}
        called_real = (np.concatenate(seen) >= 0).mean()
        return {
            "parameters": self.state["current"],
            "accuracy": accuracy | {"held_out": scores(*unseen)["overall"]},
            "degenerate": bool(max(called_real, 1 - called_real) >= DEGENERATE_SHARE),
            "pretrained": self.state["pretrained"],
            "trace": self.state["trace"],
        }


def stalled(outcome: dict[str, Any]) -> bool:
    """Algorithm 1 compares proposals with the loss at the last acceptance, from before the discriminator
    trained again. A step that fools it completely leaves a loss that nothing beats."""
    return sum(step["accepted"] for step in outcome["trace"]) < STALLED_BELOW * len(outcome["trace"])


def select(outcomes: Sequence[dict[str, Any]]) -> int:
    """The paper's choice: of the runs that are not degenerate, the lowest accuracy on simulated windows."""
    return min(
        range(len(outcomes)), key=lambda i: (outcomes[i]["degenerate"], outcomes[i]["accuracy"]["simulated"])
    )


def _one_run(run: Run, annealer: Annealer, index: int) -> dict[str, Any]:
    """Every step has its own random stream, so a resumed run needs only the state and the network."""
    name, label = f"anneal{index}", f"Run {index + 1} of {annealer.spec.anneal.runs}"
    if saved := run.load(name):
        annealer.state = saved["state"]
        annealer.network.restore(saved)
    state = annealer.state

    def save() -> float:
        run.save(name, {"state": state} | annealer.network.state())
        return time.monotonic()

    while not annealer.pretrained:
        log.info("%s: pre-training on parameter set %d", label, len(state["pretrained"]) + 1)
        annealer.pretrain(run.rng(1, index, 1, len(state["pretrained"])))
        save()
    saved_at, done = time.monotonic(), len(state["trace"])
    for step in track(range(done, annealer.iterations), label, total=annealer.iterations, done=done):
        annealer.iterate(run.rng(1, index, 2, step))
        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            saved_at = save()
    if "outcome" not in state:
        state["outcome"] = annealer.outcome(run.rng(1, index, 3))
        save()
    return state["outcome"]


def anneal(
    run: Run, spec: FitSpec, generator: Generator, space: Space, device: str
) -> tuple[dict[str, Any], tuple[Architecture, np.ndarray]]:
    """All runs. Returns the result's entries, and the selected discriminator's shape and weights."""
    outcomes, weights = [], []
    for index in range(spec.anneal.runs):
        annealer = Annealer(spec, generator, space, device, run.rng(1, index, 0))
        outcomes.append(_one_run(run, annealer, index))
        weights.append(annealer.network.weights)
    chosen = select(outcomes)
    parameters, notes = {}, []
    for name, estimate in outcomes[chosen]["parameters"].items():
        low, high = space.free[name].range
        margin = _NEAR_BOUND * (high - low)
        on_bound = estimate > high - margin or estimate < low + (min(margin, low / 4) if low > 0 else margin)
        parameters[name] = {"estimate": estimate, "status": "at_bound" if on_bound else "estimated"}
    if outcomes[chosen]["degenerate"]:
        notes.append(
            "Every run is degenerate: its discriminator gives nearly all windows one class, so these "
            "estimates mean nothing. Raise `anneal.runs`, or use `method: match`."
        )
    elif stalled(outcomes[chosen]):
        notes.append(
            f"The run stalled: it accepted under {STALLED_BELOW:.0%} of its iterations, so these estimates "
            "lie near its random start. Raise `anneal.runs`, or use `method: match`."
        )
    published = 300 if len(generator.samples) < 3 else 500
    if annealer.iterations < published or spec.anneal.pretrain_batches < 800 or spec.anneal.batches < 100:
        notes.append(
            f"Reduced schedule: {annealer.iterations} iterations of {spec.anneal.batches} batches after "
            f"pre-training sets of {spec.anneal.pretrain_batches}; the paper has {published}, 100 and 800."
        )
    result = {
        "parameters": parameters,
        "accuracy": outcomes[chosen]["accuracy"],
        "anneal": {"iterations": annealer.iterations, "selected": chosen, "runs": outcomes},
        "notes": notes,
    }
    return result, (annealer.network.architecture, weights[chosen])
