"""The exact spectrum as the emulator's mean, so that simulations need only supply what observation changes.

Simulations are noisy, so their design is several times as wide as the posterior. Along a curved ridge, a
polynomial over so much can miss the best fit by many standard errors. Theory has no noise, and can be asked
right on the ridge: its polynomial is fitted most closely where the data is, and checked at fresh draws from
the posterior.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .fit_design import Round
from .fit_emulator import Emulator
from .sim_models import Space

#: Theory is asked at this many draws, at most so many times, until the polynomial's squared error at them is
#: this small, in the data's variances.
_DRAWS, _MOST_CHECKS, _CLOSE = 150, 5, 0.5
#: The draws are from a posterior this much wider than the true one, so that they line its edges too.
_WIDER = 1.5


class ExactFeatures(NamedTuple):
    #: The features at a point: 0 for those that theory does not give, and not finite if it has no history.
    at: Callable[[np.ndarray], np.ndarray]
    #: Marks the parameters that move them.
    seen: np.ndarray


class Theory:
    """Makes emulators of a round's features, or of their combinations `compress`. Without `exact`, they rest
    on the simulations alone."""

    def __init__(self, space: Space, observed: np.ndarray, exact: ExactFeatures | None) -> None:
        self._space, self._observed, self._exact = space, observed, exact
        self._known: dict[bytes, np.ndarray] = {}
        #: Where the polynomial is fitted to theory, and how closely.
        self._anchors, self._weights = np.empty((0, len(space.free))), np.empty(0)

    def _at(self, points: np.ndarray) -> np.ndarray:
        values = np.zeros((len(points), len(self._observed)))
        if self._exact:
            for point, row in zip(points, values, strict=True):
                if (key := point.tobytes()) not in self._known:
                    self._known[key] = self._exact.at(point)
                # Learned features come last, and theory has none.
                row[: len(self._known[key])] = self._known[key]
        return values

    def _remainder(self, made: Round, compress: np.ndarray) -> Emulator:
        """Of what the simulations add to theory."""
        if not np.isfinite(self._at(made.design)).all():
            self._exact = None
        return Emulator(self._space, made.design, (made.features - self._at(made.design)) @ compress)

    def _whole(self, remainder: Emulator, compress: np.ndarray) -> Emulator:
        if not self._exact:
            return remainder
        if not len(self._anchors):
            self._anchors, self._weights = remainder.design, np.ones(len(remainder.design))
        return remainder.plus(
            self._anchors, self._at(self._anchors) @ compress, self._weights, self._exact.seen
        )

    def emulator(self, made: Round, compress: np.ndarray) -> Emulator:
        return self._whole(self._remainder(made, compress), compress)

    def sharpened(
        self, made: Round, compress: np.ndarray, whiten: np.ndarray, rng: np.random.Generator
    ) -> Emulator:
        """Accurate over the posterior that `whiten` implies, as later emulators then are too."""
        remainder, observed = self._remainder(made, compress), self._observed @ compress
        if not self._exact:
            return remainder

        def truly(points: np.ndarray) -> np.ndarray:
            return self._at(points) @ compress + remainder.predict(points)

        def anchor(points: np.ndarray) -> Emulator:
            self._anchors = np.unique(np.vstack([self._anchors, points]), axis=0)
            misfit = (((truly(self._anchors) - observed) @ whiten) ** 2).sum(axis=1)
            # A point that misses by ten standard errors need only be known to within a few.
            self._weights = 1 / np.sqrt(len(self._space.free) + misfit - misfit.min())
            return self._whole(remainder, compress)

        whole = anchor(made.design)
        for _ in range(_MOST_CHECKS):
            draws = whole.posterior(observed, whiten / _WIDER, _DRAWS, rng)
            draws = draws[np.isfinite(self._at(draws)).all(axis=1)]
            errors = (((whole.predict(draws) - truly(draws)) @ whiten) ** 2).sum(axis=1)
            whole = anchor(draws)
            if errors.sum() <= _CLOSE * len(errors):
                break
        return whole
