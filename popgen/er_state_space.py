"""The default forecaster: the state-space model of `er_posterior`, fitted across SNPs.

Ne and the noise beyond sampling come from `er_drift`, and what linked SNPs add from `er_neighbours`.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from .compute import track
from .er_baselines import diploid_generations, given_ne
from .er_data import Estimator, Experiment, Forecaster, Frequencies, evenly_spaced
from .er_drift import (
    block_size,
    learn_drift,
    subsample_size,
)
from .er_ld import LearnedLd
from .er_moments import project
from .er_neighbours import (
    WINDOW,
    learn_neighbours,
    signal_axes,
)
from .er_posterior import Posterior, Prior, Series, learn_prior
from .er_scan import Scan, scan_snps
from .er_spec import ForecastSpec

#: Caps on the linear model's spread and correlations, which know no bounds: at 1 a beta is degenerate.
MAX_SPREAD, MAX_CORRELATION = 0.9, 0.99
#: The most that `trend_sd` can be.
MAX_TREND_SD = 1.5
#: The search for Ne stops within 0.3% of its optimum, so a value within this share of a bound lies on it.
NEAR_BOUND = 0.01


def trend_sd(series: Series, prior: Prior) -> float:
    """The standard deviation of a trend's future size, as a share of it.

    Hitchhikers stop or turn as their targets fix, which no earlier sample shows. So the doubt is the mean
    square of the logit's change under selection so far: about 0.05 for a polygenic trait, 2 in a sweep.
    """
    change = series.shrunk_s(prior)[0] * series.times[-1] / series.ploidy
    return min(float(np.mean(change**2)), MAX_TREND_SD)


class StateSpaceForecaster(Forecaster):
    denoises = True

    def __init__(self, data: Experiment, spec: ForecastSpec, generations: np.ndarray) -> None:
        self.data = data
        self.future = (generations - data.samples.times[0]).astype(float)
        self.block = block_size(data)
        with track(None, "Learning the model", total=3) as bar:
            self.drift = learn_drift(data, given_ne(data, spec))
            bar.update()
            sample = data[evenly_spaced(len(data), subsample_size(data, 10_000))]
            series = self.drift.series(sample)
            self.prior = learn_prior(series)
            self.trend_sd = trend_sd(series, self.prior)
            bar.update()
            self.neighbours, self.gain = None, None
            if spec.state_space.neighbours:
                self.neighbours, self.gain = learn_neighbours(data, self.drift, self.prior)

    def _for_forecasts(self, prior: Prior) -> Prior:
        """Weak selection shows only in what replicates share: in a lone one it would carry drift forward."""
        return prior.for_forecasts() if len(self.data.samples.replicates) > 1 else prior

    def posterior(self, rows: slice) -> tuple[Series, Posterior]:
        if self.neighbours is None:
            series = self.drift.series(self.data[rows])
            return series, series.posterior(self._for_forecasts(self.prior), self.future)
        around = slice(max(rows.start - WINDOW, 0), rows.stop + WINDOW)
        inner = slice(rows.start - around.start, rows.stop - around.start)
        series = self.drift.series(self.data[around])
        alone = series.posterior(self._for_forecasts(self.prior), self.future)
        guide = self.neighbours.guide(series, alone, self.data.contig[around])
        guided = guide.posterior(self._for_forecasts(self.neighbours.prior), self.future)
        both = self.neighbours.combine(series, alone, guided)
        return series[inner], Posterior(**{name: values[inner] for name, values in vars(both).items()})

    def beliefs(self, rows: slice) -> list[Frequencies]:
        series, posterior = self.posterior(rows)
        # The linear model knows no bounds. Its variance becomes a spread, which scales with each
        # replicate's own p (1 - p), and a frequency stays as far from 0 and 1 as its variance is large.
        margin = np.minimum(posterior.variance, 0.25)
        mean = np.clip(posterior.mean, margin, 1 - margin)
        spreads = np.minimum(posterior.variance / series.diversity[:, None], MAX_SPREAD)
        ahead_sd = np.sqrt(
            np.maximum(posterior.ahead_variance + (self.trend_sd * posterior.ahead) ** 2, 1e-20)
        )
        correlation = posterior.covariance / (np.sqrt(posterior.variance[..., -1:]) * ahead_sd[:, None])
        correlation = np.clip(correlation, -MAX_CORRELATION, MAX_CORRELATION)
        pools, last = self.drift.pools, series.times[-1]
        drift = pools.drift_ahead(self.drift.rate(self.data[rows]), last, self.future, self.data.ploidy)
        level, width = (np.ascontiguousarray(values[..., -1]) for values in (mean, spreads))
        scale = diploid_generations(self.data)
        ahead = project(level, width, scale * posterior.ahead, scale * ahead_sd, correlation, drift)
        moved = pools.move(ahead[0], mean, last, self.future, self.data.ploidy)
        # A mean that has moved toward 0 or 1 leaves less room for the variance.
        sd = np.minimum(ahead[1], np.sqrt(moved * (1 - moved)))
        return [Frequencies(moved, sd), Frequencies(mean, np.sqrt(spreads * mean * (1 - mean)))]

    def forecast(self, rows: slice) -> Frequencies:
        return self.beliefs(rows)[0]

    def scan(self) -> Scan:
        return scan_snps(self.data, self.drift, self.prior)

    def ld_estimators(
        self, denoised: Callable[[np.ndarray], np.ndarray], window: int
    ) -> dict[str, Estimator]:
        series = self.drift.series(self.data[evenly_spaced(len(self.data), subsample_size(self.data, 2000))])
        return {"r_squared": LearnedLd(self.data, denoised, *signal_axes(series, self.prior), window)}

    def _describe_ne(self, row: int) -> dict[str, Any]:
        values = dict(zip(("estimate", "low", "high"), map(float, self.drift.ne[row]), strict=True))
        given = bool(self.drift.given[row])
        on_bound = [
            key for key, ne in values.items() if np.isclose(ne, self.drift.searched, NEAR_BOUND).any()
        ]
        return values | {"given": given, "on_bound": [] if given else on_bound}

    def describe(self) -> dict[str, Any]:
        trial: dict[str, Any] = {"used": self.neighbours is not None}
        if self.gain is not None:
            trial["gain"] = self.gain
        if self.neighbours:
            trial |= {key: getattr(self.neighbours, key) for key in ("reach", "weights", "variance_left")}
        samples, ne = self.data.samples, self.drift.ne[-1, 0]
        pace, spans, names = (
            self.drift.pools.pace[:-1, 1:],
            np.diff(samples.times),
            (*samples.replicates, "founders"),
        )
        pools = zip(
            samples.replicate, samples.generation.tolist(), self.drift.noise_of(samples).tolist(), strict=True
        )
        intervals = zip(pairwise(samples.times.tolist()), (ne / pace.mean(0)).tolist(), strict=True)
        return {
            "state_space": {
                "ne": self._describe_ne(-1),
                "ne_by_contig": {
                    self.data.contigs[index]: self._describe_ne(int(index))
                    for index in np.flatnonzero(self.drift.own)
                },
                "ne_by_replicate": dict(
                    zip(samples.replicates, (ne * spans.sum() / (pace @ spans)).tolist(), strict=True)
                ),
                "ne_by_interval": [{"from": a, "to": b, "estimate": value} for (a, b), value in intervals],
                "noise_by_pool": [
                    {"replicate": names[r], "generation": g, "extra_noise": value} for r, g, value in pools
                ],
                "extra_noise": self.drift.extra_noise,
                "return_rate": self.drift.pools.return_rate,
                "takeover": self.drift.pools.takeover > 0,
                "head_start": self.drift.head_start,
                "prior": vars(self.prior),
                "neighbours": trial,
            }
        }
