"""How good a forecast is: against the truth of a simulation, or against held-out reads."""

from typing import Any

import numpy as np
from scipy import stats

from .er_data import Bands, Experiment, Frequencies
from .er_moments import score_counts, spread_of
from .er_simulate import Truth

#: No method is held to a frequency nearer 0 or 1 than this, about the rate of sequencing errors.
MIN_FREQUENCY = 0.001


def with_interval(values: np.ndarray) -> dict[str, float] | None:
    """The mean of one value for each SNP, with a 95% interval that takes the SNPs as independent."""
    if len(values) < 2:
        return None
    reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return {"estimate": values.mean(), "low": values.mean() - reach, "high": values.mean() + reach}


def relative_distance(true: np.ndarray, last: np.ndarray, forecast: Frequencies) -> dict[str, np.ndarray]:
    """The paper's relative distribution distance, (SNP, generation), for the mean and standard deviation.

    It is the forecast's error less that of repeating the `last` observed frequencies, (SNP, replicate).
    Both statistics run over all trajectories of all replicates, with divisor n.
    """
    spread = np.sqrt(forecast.mean.var(1) + (forecast.sd**2).mean(1))
    cases = {
        "mean": (true.mean(1), forecast.mean.mean(1), last.mean(1)),
        "sd": (true.std(1), spread, last.std(1)),
    }
    return {name: abs(real - ours) - abs(real - same[:, None]) for name, (real, ours, same) in cases.items()}


def against_truth(truth: Truth, true: np.ndarray, last: np.ndarray, forecast: Bands) -> dict[str, Any]:
    """Scores of arrays whose rows are the targets and then the others, at the held-out generations."""
    groups = {"targets": slice(len(truth.targets)), "others": slice(len(truth.targets), None)}

    def summary(forecast: Frequencies) -> dict[str, Any]:
        return {
            name: {
                group: interval | {"by_generation": values[rows].mean(0)}
                for group, rows in groups.items()
                if (interval := with_interval(values[rows].mean(1)))
            }
            for name, values in relative_distance(true, last, forecast).items()
        }

    covered = (forecast.low <= true + 1e-6) & (true - 1e-6 <= forecast.high)
    scores = {
        "distance": summary(Frequencies(forecast.mean, forecast.sd)),
        "coverage": covered.mean(),
        "coverage_of_targets": covered[groups["targets"]].mean() if len(truth.targets) else None,
        "absolute_error": np.abs(true - forecast.mean).mean(),
        "next_error": np.abs(true - forecast.mean)[..., 0].mean(),
        "mean_change": np.abs(forecast.mean[..., -1] - last).mean(),
    }
    if truth.oracle.size:
        runs = truth.oracle / truth.founders.haplotypes
        scores["oracle"] = summary(Frequencies(runs, np.zeros_like(runs)))
    return scores


def against_reads(held_out: Experiment, forecast: Frequencies) -> dict[str, Any] | None:
    """Scores of the held-out samples' read counts, given forecasts at their generations.

    The counts are beta-binomial: the forecast's spread, widened by the drawing of the pool, then the reads.
    """
    samples = held_out.samples
    mean, sd = (
        values[:, samples.replicate, samples.time].astype(float) for values in (forecast.mean, forecast.sd)
    )
    seen = held_out.depth > 0
    if not seen.any():
        return None
    error = (mean - held_out.counts / np.maximum(held_out.depth, 1))[seen]
    mean = np.clip(mean, MIN_FREQUENCY, 1 - MIN_FREQUENCY)
    spread = 1 - (1 - spread_of(mean, sd)) * (1 - 1 / samples.chromosomes)
    log_score, crps, covered = score_counts(
        mean[seen], spread[seen], held_out.counts[seen], held_out.depth[seen]
    )
    return {
        "snps": len(held_out),
        "absolute_error": np.abs(error).mean(),
        "rmse": np.sqrt(np.mean(error**2)),
        "crps": crps.mean(),
        "log_score": log_score.mean(),
        "coverage": covered.mean(),
    }


def cmh_statistic(data: Experiment) -> np.ndarray:
    """The Cochran-Mantel-Haenszel chi-square between each replicate's first and last generation."""
    counts, depth = (data.samples.on_grid(v)[..., [0, -1]].astype(float) for v in (data.counts, data.depth))
    reads, tracked = np.maximum(depth.sum(2), 2), counts.sum(2)
    excess = (counts[..., 0] - tracked * depth[..., 0] / reads).sum(1)
    variance = (depth.prod(2) * tracked * (reads - tracked) / (reads**2 * (reads - 1))).sum(1)
    return excess**2 / np.maximum(variance, 1e-12)


def area_under_roc(score: np.ndarray, selected: np.ndarray) -> float:
    """The chance that a selected SNP scores above another: the area under the ROC curve."""
    ranks = stats.rankdata(score)[selected]
    return (ranks.mean() - (len(ranks) + 1) / 2) / (len(score) - len(ranks))
