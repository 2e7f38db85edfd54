"""Does the model fit? How large its misfit is, its likely cause, and which estimates it touches.

The verdict rests on the features that gave the estimates. A discriminator's accuracy is told beside it and
decides nothing: it varies with the seed, and answers to parameters of which the data says
nothing.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import stats

from .fit_families import Feature
from .fit_problem import Problem, Recombination
from .fit_scorecard import Prediction, Residuals
from .gan_network import Discriminator, scaled_architecture
from .gan_training import Accuracy, Training, held_out_accuracy, new_discriminator, train
from .gan_windows import WindowSource
from .sim_generator import Generator, Scenario
from .sim_models import Estimate

#: The share of blocks kept for scoring a discriminator.
_HELD_OUT = 0.4
#: A feature is missed if it is off by this many standard errors, and by this share; less moves no estimate
#: far.
_MISS_Z, _MISS_SHARE = 3.0, 0.02
#: A fit passes if its chi-square is within the first multiple of the 99.9% point, and is rejected beyond the
#: second. The noise is itself estimated, and the gap keeps another seed from turning one verdict into the
#: other.
_PASSES, _REJECTED = 1.1, 1.5
#: To pass, it must have this many features more than parameters, typically known to within this share.
_SPARE_FEATURES, _PRECISION = 2, 0.15
#: A recent change of size shows mostly in singletons too. A fit that needs this share of them to be errors
#: may only have hidden such a change.
_MANY_ERRORS = 0.25
_RARE_ALLELES = "a recent change of size that the model lacks, or errors in calling rare alleles"
#: Naming more touched parameters than this singles out none.
_NAMED = 3


class Miss(NamedTuple):
    name: str
    simulated_excess: float
    z: float


def _likely_cause(worst: Feature, excess: float, features: list[Feature], linkage: Recombination) -> str:
    commonest = max(sum(one.place) for one in features if one.group == worst.group)
    if worst.family == "heterozygosity":
        return "structure within the population, or errors in calling heterozygotes"
    if worst.family == "linkage":
        if linkage == "even":
            return "a history that the model lacks, or hotspots, gene conversion or errors of phase"
        return "a history that the model lacks, or recombination unlike that which was simulated"
    if worst.family != "spectrum":
        return "a range that excludes the true value, or bases that were not sequenced"
    if len(worst.place) > 1:
        return "gene flow or changes of size that the model lacks"
    if worst.place[0] <= 3:
        return _RARE_ALLELES
    if worst.place[0] >= commonest - 1 and excess < 0:
        return "an old change of size that the model lacks, hidden structure, or collapsed paralogs"
    return "a change of size that the model lacks, or linked selection"


def _are_many(errors: Estimate) -> bool:
    low, high = errors.interval or (0, 0)
    return abs(errors.value) > _MANY_ERRORS and low * high > 0


def _of_linkage(problem: Problem) -> str:
    """What became of linkage, if the first attempt did not fit it."""
    if not (previous := problem.previous):
        return ""
    unknown = ", and `reco` is unknown." if "reco" in previous.space.free else "."
    if problem.linkage == "uneven":
        rates = "the map's rates" if problem.generator.genetic_map else "an even rate"
        return (
            f"Linkage does not fit {rates} of recombination, so hotspots and gene conversion were allowed "
            f"for{unknown}"
        )
    tried = ", even with hotspots and gene conversion" if previous.linkage == "uneven" else ""
    return f"Linkage does not fit{tried}. It had no say in the history{unknown}"


@dataclass(frozen=True)
class Verdict:
    status: Literal["rejected", "passed", "inconclusive"]
    #: The worst first.
    misses: list[Miss]
    cause: str
    #: The parameters whose intervals the misfit widens.
    touched: list[str]
    #: A sentence on linkage, if that did not fit at first.
    linkage: str
    accuracy: Accuracy | None = None
    #: The share of singletons that the fit takes for false (+) or lost (-), if those are many.
    errors: float = 0.0

    @classmethod
    def of(
        cls,
        problem: Problem,
        prediction: Prediction,
        fitted: int,
        touched: list[str],
        *,
        converged: bool,
        singleton_error: Estimate | None = None,
    ) -> Self:
        """After `fitted` parameters were, of which a misfit has `touched` some."""
        residuals = Residuals.of(problem, prediction, problem.used(problem.evidence.features))
        (features, excess, noise), z, surprise = residuals, residuals.z, residuals.surprise(fitted)
        # One feature that is far off can hide among many that fit.
        surprise = max(surprise, (z**2).max() / stats.chi2.isf(1e-3 / len(z), 1))
        linkage = _of_linkage(problem)
        errors = singleton_error.value if singleton_error and _are_many(singleton_error) else 0.0
        if surprise < _PASSES or abs(excess).max() < _MISS_SHARE:
            precise = len(features) >= fitted + _SPARE_FEATURES and np.median(np.diag(noise)) < _PRECISION**2
            if not (precise and converged):
                return cls("inconclusive", [], "", [], linkage)
            if errors:
                return cls("inconclusive", [], _RARE_ALLELES, [], linkage, errors=errors)
            return cls("passed", [], "", [], linkage)
        order = np.argsort(-abs(z))
        missed = [i for i in order if abs(z[i]) > _MISS_Z and abs(excess[i]) > _MISS_SHARE] or order[
            :1
        ].tolist()
        misses = [Miss(features[i].name, float(np.expm1(excess[i])), float(z[i])) for i in missed]
        cause = _likely_cause(features[missed[0]], excess[missed[0]], features, problem.linkage)
        return cls(
            "rejected" if surprise > _REJECTED else "inconclusive",
            misses,
            cause,
            touched,
            linkage,
            errors=errors,
        )

    @property
    def _widening(self) -> str:
        if len(self.touched) > _NAMED:
            return f"The intervals of {len(self.touched)} parameters are widened for it."
        if self.touched:
            return f"This touches {', '.join(self.touched)} most, whose intervals are widened for it."
        return "It widens no interval much."

    @property
    def text(self) -> str:
        if self.misses:
            worst = "; ".join(f"{miss.name} ({miss.simulated_excess:+.0%})" for miss in self.misses[:3])
            words = [
                f"The model {'does not fit' if self.status == 'rejected' else 'may not fit'}: it is off by "
                f"up to {max(abs(miss.simulated_excess) for miss in self.misses):.0%}. As simulated against "
                f"real: {worst}.",
                f"The likely cause is {self.cause}.",
                self._widening,
                "The estimates describe the nearest history that the model offers, which may not be the "
                "true one.",
            ]
        elif self.errors:
            words = []
        elif self.status == "passed":
            words = [
                "The model fits: the features that gave the estimates match within chance, or within 2%."
            ]
        else:
            words = [
                "Nothing speaks against the fitted history, but with this data a small misfit would not show."
            ]
        if self.errors:
            kind, change = ("false", "growth") if self.errors > 0 else ("lost", "decline")
            lead = "The model comes this near" if self.misses else "The model fits"
            words.append(
                f"{lead} only if {abs(self.errors):.0%} of singletons are {kind}. Recent {change} "
                "that it lacks would look much the same, so unless the calls are that poor, try a model "
                "with it, or `model: auto`."
            )
        if self.linkage:
            words.append(self.linkage)
        if accuracy := self.accuracy:
            words.append(
                f"On unseen blocks a fresh discriminator tells simulations from "
                f"the data {accuracy.estimate:.0%} of the time ({accuracy.low:.0%} to {accuracy.high:.0%}); "
                f"a coin gets 50%."
            )
        return " ".join(words)

    def written(self) -> dict[str, Any]:
        """Its entry in `result.json`."""
        return {
            "status": self.status,
            "text": self.text,
            "telling": [miss._asdict() for miss in self.misses],
            "cause": self.cause,
            "touched": self.touched,
            "accuracy": self.accuracy and self.accuracy._asdict(),
        }


def discriminate(
    training: Training, batches: int, generator: Generator, scenario: Scenario, rng: np.random.Generator
) -> tuple[Accuracy, Discriminator]:
    """Train a new network against `scenario` on some blocks, and score it on the others."""
    held_out = generator.layout.held_out(_HELD_OUT)
    seen, unseen = (WindowSource(generator, training.snps, blocks) for blocks in (~held_out, held_out))
    architecture = scaled_architecture(generator.layout, training.snps)
    network = new_discriminator(architecture, training.settings, training.device, rng)
    batch = training.settings.batch
    train(network, seen, scenario, math.ceil(seen.enough(batches * batch) / batch), batch, rng)
    return held_out_accuracy(network, unseen, scenario, unseen.enough(training.windows), rng), network
