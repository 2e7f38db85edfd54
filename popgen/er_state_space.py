"""The default forecaster: the state-space model, learned across SNPs, with its selection scan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from .compute import thread_map, track
from .er_baselines import given_ne
from .er_data import Estimator, Experiment, Forecaster, Frequencies, blocks, spread
from .er_learn import affordable, learn_drift, learn_prior
from .er_linkage import LearnedLd
from .er_moments import project
from .er_neighbours import WINDOW, learn_neighbours, signal_axes
from .er_posterior import Posterior, Series
from .er_spec import ForecastSpec

#: The search for Ne stops within 0.3% of its optimum, so a value within this share of a bound lies on it.
NEAR_BOUND = 0.01


@dataclass(frozen=True)
class Scan:
    """For each SNP, from its own reads alone."""

    s: np.ndarray
    error: np.ndarray
    """The estimate of a constant s with no prior, and its standard error."""
    shrunk: np.ndarray
    probability: np.ndarray
    """The posterior mean of s, and the posterior probability that it is not 0."""
    minus_log10_p: np.ndarray
    fdr: np.ndarray
    """Benjamini and Hochberg's: the least false-discovery rate at which the SNP is a discovery."""


class StateSpaceForecaster(Forecaster):
    denoises = True

    def __init__(self, data: Experiment, spec: ForecastSpec, generations: np.ndarray) -> None:
        self.data = data
        self.future = (generations - data.samples.times[0]).astype(float)
        self.block = max(affordable(data, 8192), 512)
        with track(None, "Learning the model", total=3) as bar:
            self.drift = learn_drift(data, given_ne(data, spec))
            bar.update()
            self.prior = learn_prior(self.drift.series(data[spread(len(data), affordable(data, 10_000))]))
            bar.update()
            self.neighbours, self.trial = None, {"used": False}
            if spec.state_space.neighbours:
                self.neighbours, self.trial = learn_neighbours(data, self.drift, self.prior)

    def posterior(self, rows: slice) -> tuple[Series, Posterior]:
        if self.neighbours is None:
            series = self.drift.series(self.data[rows])
            return series, series.posterior(self.prior.hedged(), self.future)
        around = slice(max(rows.start - WINDOW, 0), rows.stop + WINDOW)
        inner = slice(rows.start - around.start, rows.stop - around.start)
        series = self.drift.series(self.data[around])
        alone = series.posterior(self.prior.hedged(), self.future)
        guide = self.neighbours.guide(series, alone, self.data.contig[around])
        guided = guide.posterior(self.neighbours.prior.hedged(), self.future)
        both = self.neighbours.combine(series, alone, guided)
        return series[inner], Posterior(**{name: values[inner] for name, values in vars(both).items()})

    def beliefs(self, rows: slice) -> list[Frequencies]:
        series, posterior = self.posterior(rows)
        # The linear model knows no bounds. Its variance becomes a spread, which scales with each
        # replicate's own p (1 - p), and a frequency stays as far from 0 and 1 as its variance is large.
        margin = np.minimum(posterior.variance, 0.25)
        mean = np.clip(posterior.mean, margin, 1 - margin)
        spreads = np.minimum(posterior.variance / series.diversity[:, None], 0.9)
        ahead_sd = np.sqrt(np.maximum(posterior.ahead_variance, 1e-20))
        correlation = posterior.covariance / (np.sqrt(posterior.variance[..., -1:]) * ahead_sd[:, None])
        drift = (self.future - series.times[-1]) / (2 * self.drift.ne[self.data.contig[rows], :1])
        level, width = (np.ascontiguousarray(values[..., -1]) for values in (mean, spreads))
        ahead = project(level, width, posterior.ahead, ahead_sd, np.clip(correlation, -0.99, 0.99), drift)
        return [Frequencies(*ahead), Frequencies(mean, np.sqrt(spreads * mean * (1 - mean)))]

    def forecast(self, rows: slice) -> Frequencies:
        return self.beliefs(rows)[0]

    def scan(self) -> Scan:
        def of(rows: slice) -> np.ndarray:
            series = self.drift.series(self.data[rows])
            bar.update(rows.stop - rows.start)
            return np.stack([*series.constant_s(), *series.shrunk_s(self.prior)])

        with track(None, "Scanning", total=len(self.data)) as bar:
            s, error, shrunk, probability = np.hstack(thread_map(of, blocks(len(self.data), self.block)))
        log_p = np.minimum(np.log(2) + special.log_ndtr(-np.abs(s / error)), 0)
        return Scan(
            s, error, shrunk, probability, -log_p / np.log(10), stats.false_discovery_control(np.exp(log_p))
        )

    def ld_estimators(
        self, denoised: Callable[[np.ndarray], np.ndarray], window: int
    ) -> dict[str, Estimator]:
        series = self.drift.series(self.data[spread(len(self.data), affordable(self.data, 2000))])
        return {"r_squared": LearnedLd(self.data, denoised, *signal_axes(series, self.prior), window)}

    def _describe_ne(self, row: int) -> dict[str, Any]:
        values = dict(zip(("estimate", "low", "high"), map(float, self.drift.ne[row]), strict=True))
        given = bool(self.drift.given[row])
        on_bound = [
            key for key, ne in values.items() if np.isclose(ne, self.drift.searched, NEAR_BOUND).any()
        ]
        return values | {"given": given, "on_bound": [] if given else on_bound}

    def describe(self) -> dict[str, Any]:
        return {
            "state_space": {
                "ne": self._describe_ne(-1),
                "ne_by_contig": {
                    self.data.contigs[index]: self._describe_ne(int(index))
                    for index in np.flatnonzero(self.drift.own)
                },
                "extra_noise": self.drift.extra_noise,
                "head_start": self.drift.head_start,
                "prior": vars(self.prior),
                "neighbours": self.trial,
            }
        }
