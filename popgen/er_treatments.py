"""Several treatments in one run: a forecaster for each, joined into one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .er_data import Estimator, Experiment, Forecaster, Frequencies
from .errors import PopgenError

#: The name of the one test of a design without treatments.
ALL = "all"


def by_treatment(data: Experiment) -> dict[str, Experiment]:
    """The parts of an experiment whose replicates share their selection."""
    parts = {name: data.of_treatment(name) for name in data.treatments}
    for name, part in parts.items():
        if len(np.unique(part.samples.generation[part.depth.any(0)])) < 2:
            raise PopgenError(
                f"too few time points: treatment {name} needs reads at two training generations. "
                "Raise `train_until`, or leave its pools out of the design."
            )
    return parts or {ALL: data}


class ByTreatment(Forecaster):
    """Each replicate is forecast by its treatment's method. A past that it did not sample is NaN."""

    def __init__(
        self, data: Experiment, parts: Mapping[str, Experiment], methods: Mapping[str, Forecaster]
    ) -> None:
        self.methods, self.samples = methods, data.samples
        self.replicates = {
            name: np.flatnonzero(np.array(data.samples.treatment_of) == name) for name in parts
        }
        self.times = {name: data.samples.times.searchsorted(p.samples.times) for name, p in parts.items()}
        self.block = min(method.block for method in methods.values())
        self.denoises = all(method.denoises for method in methods.values())

    def beliefs(self, rows: slice) -> list[Frequencies]:
        joined: list[np.ndarray] = []
        for name, method in self.methods.items():
            for index, belief in enumerate(method.beliefs(rows)):
                snps, _, ahead = belief.mean.shape
                if index == len(joined):
                    times = len(self.samples.times) if index else ahead
                    joined.append(np.full((2, snps, len(self.samples.replicates), times), np.nan))
                columns = self.times[name] if index else np.arange(ahead)
                joined[index][:, :, self.replicates[name][:, None], columns] = belief.mean, belief.sd
        return [Frequencies(*values) for values in joined]

    def forecast(self, rows: slice) -> Frequencies:
        return self.beliefs(rows)[0]

    def ld_estimators(
        self, denoised: Callable[[np.ndarray], np.ndarray], window: int
    ) -> dict[str, Estimator]:
        """The founders are shared, so the treatment with the most samples speaks for all."""
        name = max(self.methods, key=lambda name: len(self.replicates[name]) * len(self.times[name]))
        own = self.replicates[name][:, None], self.times[name]
        return self.methods[name].ld_estimators(lambda rows: denoised(rows)[:, *own], window)

    def describe(self) -> dict[str, Any]:
        names = np.array(self.samples.replicates)
        return {
            "treatments": {
                name: {"replicates": names[self.replicates[name]].tolist()} | method.describe()
                for name, method in self.methods.items()
            }
        }
