"""Two populations: five scenarios of gene flow, each with sizes that change, fitted to the joint spectrum.

Changes of size that a model lacks are what mislead tests of gene flow. So every scenario has many epochs, and
a heavy-tailed prior on the steps between them keeps only the changes that the data supports.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .compute import thread_map
from .fit_curve import ERROR_FREEDOM, NORMAL, SINGLETON_ERROR, VAGUE
from .fit_expected import Quadratic, StudentPrior, jacobian, minimise
from .sim_spectrum import Epochs

#: From the simplest.
SCENARIOS = ("one-population", "isolation", "migration", "secondary-contact", "ancient-migration")
#: Where each population's epochs start, as shares of the time of the split, and the ancestor's as multiples
#: of it.
_OWN = np.array([0, 0.04, 0.12, 0.28, 0.52, 0.8])
_ANCESTRAL = 1.7 ** np.arange(7)
_SIZES = 2 * len(_OWN) + len(_ANCESTRAL)
#: After the log sizes, a point holds the logs of the split's time and of 2Nm into each population, the logit
#: of when gene flow starts or stops as a share of that time, and the log factor on singletons.
SPLIT, FLOW, SWITCH, SINGLETONS = _SIZES, slice(_SIZES + 1, _SIZES + 3), _SIZES + 3, _SIZES + 4
#: The scale of a step in log size and its degrees of freedom; the scale is larger at the split, and for
#: intervals, since the data may hide steps that the mode leaves out.
STEP, FREEDOM, _AT_SPLIT, _FOR_INTERVALS = 0.15, 2.0, 0.7, 2.5
#: A scenario is ruled out if its deviance passes the best by this: the 99% point for three parameters.
RULED_OUT = 11.3
#: 2Nm lies within these, around the middle one.
_FLOW = (1e-3, 0.3, 30)

Misses = Callable[[Epochs, float], np.ndarray]


@dataclass(frozen=True)
class ScenarioModel:
    name: str
    #: Watterson's size.
    size: float
    allows_errors: bool

    @property
    def has_flow(self) -> bool:
        return self.name not in SCENARIOS[:2]

    @property
    def start(self) -> np.ndarray:
        return np.log([*[self.size] * (_SIZES + 1), _FLOW[1], _FLOW[1], 1, 1])

    def switch(self, point: np.ndarray) -> float:
        """When gene flow starts or stops, in generations ago."""
        return math.exp(point[SPLIT]) / (1 + math.exp(-point[SWITCH]))

    def rates(self, point: np.ndarray) -> np.ndarray:
        return np.exp(point[FLOW]) / (2 * self.size) * self.has_flow

    def epochs(self, point: np.ndarray) -> Epochs:
        sizes, split = np.exp(point[:_SIZES]), math.exp(point[SPLIT])
        if self.name == "one-population":
            starts = np.append(0, self.size * np.geomspace(0.002, 12, _SIZES - 1))
            return Epochs(np.column_stack([np.diff(starts, append=np.inf), sizes])[::-1].copy())
        switch = self.switch(point)
        starts = np.union1d(_OWN * split, [switch] if self.name in SCENARIOS[3:] else [])
        own = sizes[: 2 * len(_OWN)].reshape(2, -1)[
            :, np.searchsorted(_OWN * split, starts, side="right") - 1
        ]
        flowing = {"secondary-contact": starts < switch, "ancient-migration": starts >= switch}.get(
            self.name, starts >= 0
        )
        columns = (
            np.diff(starts, append=split),
            *own,
            *np.outer(self.rates(point), flowing),
            0 * starts,
            0 * starts,
        )
        ancestor = np.column_stack([np.diff(_ANCESTRAL * split, append=np.inf), sizes[2 * len(_OWN) :]])
        return Epochs(ancestor[::-1].copy(), np.column_stack(columns)[::-1].copy())

    def prior(self, widening: float = 1.0) -> StudentPrior:
        unit = np.eye(len(self.start))
        steps, scale = np.diff(unit[:_SIZES], axis=0), np.full(_SIZES - 1, STEP * widening)
        if self.name != "one-population":
            for last in (len(_OWN) - 1, 2 * len(_OWN) - 1):
                steps[last], scale[last] = unit[2 * len(_OWN)] - unit[last], _AT_SPLIT
        rows = np.vstack([steps, unit[:_SIZES].mean(axis=0), unit[_SIZES:]])
        scale = np.append(scale, [*[VAGUE] * 4, 2, SINGLETON_ERROR if self.allows_errors else 1e-4])
        return StudentPrior(
            rows,
            rows @ self.start,
            scale,
            np.array([*[FREEDOM] * (_SIZES - 1), *[NORMAL] * 5, ERROR_FREEDOM]),
        )

    def fit(self, residuals: Misses, start: np.ndarray) -> "ScenarioFit":
        prior, bounds = self.prior(), self.start + np.array([[-8.0], [6.0]])
        bounds[:, FLOW], bounds[:, SWITCH] = np.log(_FLOW[::2])[:, None], (-4, 4)

        def at(point: np.ndarray) -> np.ndarray:
            return residuals(self.epochs(point), math.exp(point[SINGLETONS]))

        point, best = minimise(
            lambda x: Quadratic.of_squares(*jacobian(at, x)).plus(prior.at(x)),
            start,
            bounds,
            lambda x: (at(x) ** 2).sum() / 2 + prior.at(x).value,
        )
        errors, slopes = jacobian(at, point)
        covariance = np.linalg.inv(slopes.T @ slopes + self.prior(_FOR_INTERVALS).at(point).information)
        return ScenarioFit(self, point, 2 * best.value, errors, slopes, covariance)


class ScenarioFit(NamedTuple):
    model: ScenarioModel
    point: np.ndarray
    #: Minus twice the log posterior.
    deviance: float
    residuals: np.ndarray
    slopes: np.ndarray
    covariance: np.ndarray

    @property
    def parameters(self) -> float:
        """How many the data determines: what leaving out each block in turn would cost, to first order."""
        return float(np.trace(self.slopes @ self.covariance @ self.slopes.T))


def _moved(
    point: np.ndarray, split: float = 1.0, flow: float | None = None, switch: float | None = None
) -> np.ndarray:
    moved = point.copy()
    moved[SPLIT] += math.log(split)
    moved[FLOW] = point[FLOW] if flow is None else math.log(flow)
    moved[SWITCH] = point[SWITCH] if switch is None else switch
    return moved


def search(
    residuals: Misses, size: float, earlier: dict[str, ScenarioFit], *, allows_errors: bool
) -> dict[str, ScenarioFit]:
    """Every scenario from several starts, which include its `earlier` fit and the best of each scenario
    that it contains."""
    models = {name: ScenarioModel(name, size, allows_errors) for name in SCENARIOS}
    fits: dict[str, ScenarioFit] = {}

    def attempt(*jobs: tuple[str, np.ndarray]) -> None:
        for fit in thread_map(lambda job: models[job[0]].fit(residuals, job[1]), jobs):
            if fit.model.name not in fits or fit.deviance < fits[fit.model.name].deviance:
                fits[fit.model.name] = fit

    flat = models["isolation"].start
    attempt(*((name, fit.point) for name, fit in earlier.items()))
    attempt(("one-population", flat), *(("isolation", _moved(flat, split)) for split in (0.05, 0.4, 3)))
    apart = fits["isolation"].point
    attempt(
        *(
            ("migration", start)
            for start in (_moved(apart, flow=0.01), _moved(apart, 2), _moved(flat, 0.5, 1), _moved(flat, 4))
        )
    )
    steady = fits["migration"].point
    attempt(
        *(
            ("secondary-contact", start)
            for start in (
                _moved(steady, switch=3),
                _moved(steady, switch=-1),
                _moved(apart, 1.3, 1, -2),
                _moved(flat, 2, 2, -2),
            )
        ),
        *(
            ("ancient-migration", start)
            for start in (
                _moved(steady, switch=-3),
                _moved(steady, switch=-1),
                _moved(apart, 1.5, 2, 0),
                _moved(apart, 4, 1, -1.5),
            )
        ),
    )
    # What one scenario found of the sizes and the split may serve another.
    best = min(fits.values(), key=lambda fit: fit.deviance)
    attempt(*((name, best.point) for name in SCENARIOS[1:] if name != best.model.name != SCENARIOS[0]))
    return fits


def rank(fits: dict[str, ScenarioFit]) -> tuple[dict[str, float], str]:
    """Each scenario's deviance above the best, and the simplest that is not ruled out.

    If even the best misses by more than chance, differences are divided by as much, as in quasi-likelihood.
    """
    best = min(fits.values(), key=lambda fit: fit.deviance)
    excess = {name: (fit.deviance - best.deviance) / dispersion(best) for name, fit in fits.items()}
    kept = [name for name in SCENARIOS if excess[name] < RULED_OUT]
    return excess, min(kept, key=lambda name: (min(SCENARIOS.index(name), 3), excess[name]))


def dispersion(fit: ScenarioFit) -> float:
    return max(1.0, float(fit.residuals @ fit.residuals) / max(len(fit.residuals) - fit.parameters, 4))
