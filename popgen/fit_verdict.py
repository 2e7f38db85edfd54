"""Do the simulations pass for real? A fresh discriminator decides, beside a check of its power."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .fit_features import Evidence
from .fit_scorecard import Prediction
from .gan_network import Discriminator, sharp_architecture
from .gan_training import Accuracy, Training, held_out_accuracy, new_discriminator, train
from .gan_windows import WindowSource
from .sim_generator import Generator, Scenario

#: The power check multiplies every population size by this.
PERTURBATION = 1.3
#: The share of blocks kept for scoring.
_HELD_OUT = 0.4
#: An accuracy counts as better than a coin only if its whole interval lies above this.
_COIN = 0.51
#: A feature gives the simulations away when it is off by this many standard errors, and by this share.
_MISFIT_Z, _MISFIT_SHARE = 5.0, 0.02


class Miss(NamedTuple):
    name: str
    simulated_excess: float
    z: float


def misfit_statistics(evidence: Evidence, prediction: Prediction) -> list[Miss]:
    """The features in which simulations clearly differ from the real genome, the worst first."""
    independent = prediction.per_tile / evidence.tiles + 1e-14 * np.eye(len(prediction.mean))
    variance = np.maximum(
        np.diag(evidence.covariance), np.diag(independent) * evidence.linkage_factor(independent)
    )
    excess = prediction.mean - evidence.features.observed
    z = excess / np.sqrt(variance + np.diag(prediction.noise))
    return [
        Miss(evidence.features.items[i].name, float(np.expm1(excess[i])), float(z[i]))
        for i in np.argsort(-abs(z))
        if abs(z[i]) > _MISFIT_Z and abs(excess[i]) > _MISFIT_SHARE
    ]


def discriminate(
    training: Training, batches: int, generator: Generator, scenario: Scenario, rng: np.random.Generator
) -> tuple[Accuracy, Discriminator]:
    """Train a new network against `scenario` on some blocks, and score it on the others."""
    held_out = generator.layout.held_out(_HELD_OUT)
    seen, unseen = (WindowSource(generator, training.snps, blocks) for blocks in (~held_out, held_out))
    architecture = sharp_architecture(generator.layout, training.snps)
    network = new_discriminator(architecture, training.settings, training.device, rng)
    train(network, seen, scenario, batches, training.settings.batch, rng)
    return held_out_accuracy(network, unseen, scenario, training.windows, rng), network


@dataclass(frozen=True)
class Verdict:
    misses: list[Miss]
    #: A discriminator's, against the fit and against a known error; None if none could be trained.
    accuracy: Accuracy | None = None
    power: Accuracy | None = None

    @property
    def status(self) -> Literal["rejected", "passed", "inconclusive"]:
        fitted, power = self.accuracy, self.power
        if self.misses or (fitted and fitted.low > _COIN):
            return "rejected"
        # To pass, the fit must also be clearly harder to catch than the known error is.
        return (
            "passed"
            if fitted and power and power.low > _COIN and fitted.high < power.estimate
            else "inconclusive"
        )

    @property
    def text(self) -> str:
        def told(accuracy: Accuracy) -> str:
            return f"{accuracy.estimate:.1%} of the time ({accuracy.low:.1%} to {accuracy.high:.1%})"

        words = {
            "rejected": ["The simulations do not pass for real."],
            "passed": ["The simulations pass for real."],
            "inconclusive": ["There is too little data to say whether the simulations pass for real."],
        }[self.status]
        if self.accuracy and self.power:
            words.append(
                f"On blocks that it never saw, a fresh discriminator is right {told(self.accuracy)}; a coin "
                f"gets 50%. Trained alike against sizes {PERTURBATION - 1:.0%} too large, it is right "
                f"{told(self.power)}."
            )
        else:
            words.append("No discriminator was trained, so the verdict rests on the statistics alone.")
        if self.misses:
            worst = [f"{miss.name} ({miss.simulated_excess:+.0%})" for miss in self.misses[:3]]
            words.append(f"What gives them away, as simulated against real: {'; '.join(worst)}.")
        elif self.status == "rejected":
            words.append("No single statistic gives them away.")
        return " ".join(words)

    def written(self) -> dict[str, Any]:
        """Its entry in `result.json`."""
        accuracy, power = (one and one._asdict() for one in (self.accuracy, self.power))
        misses = [miss._asdict() for miss in self.misses]
        return {
            "status": self.status,
            "text": self.text,
            "accuracy": accuracy,
            "power": power,
            "telling": misses,
        }
