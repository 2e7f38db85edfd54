"""Each pool's own noise, and each replicate's own drift in each interval, by restricted maximum likelihood.

Noise is gone by the replicate's next sample, and drift stays. In a replicate's last sample the two cannot be
told apart, and an excess counts as drift. The scan is the same either way.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, special, stats

from .er_posterior import Observations, Series

#: Linked SNPs repeat each other, so a genome counts as at most this many independent ones.
INDEPENDENT_SNPS = 500
#: The prior standard deviation of a variance about the common value, as a share of the variance itself.
#: That makes its tails heavy: small differences are shrunk away, and large ones kept.
PRIOR_SPREAD = 0.15
#: Rounds of Fisher scoring, and the share of a step that is taken, since all replicates move at once.
ROUNDS, DAMPING = 15, 0.7
#: Pools keep the common values unless some variance, with that of sampling, is off by this share.
CHANCE = 0.25
#: So many pools of one time are drawn toward their own median, and fewer toward the common value.
MIN_PEERS = 3
#: No replicate drifts at less than this share of the common rate.
MIN_PACE = 0.1
#: A lesser decay of replicates' differences in one interval arises by chance among linked SNPs.
MIN_DECAY = 0.1
#: Drift that is this many times faster in the last interval than before is taken for a takeover by clones.
TAKEOVER_PACE = 2
#: In a takeover the variance of change grows as this power of time, until about so many clones are left.
TAKEOVER_POWER, TAKEOVER_CLONES = 5, 3
#: Change so far is forecast to grow as this power of its variance: 0.5 if today's leaders were sure to win.
MOMENTUM = 0.25


@dataclass(frozen=True)
class Pools:
    """How pools and replicates depart from one Ne and one noise."""

    noise: np.ndarray
    """(replicate + 1, time): each pool's variance beyond sampling, over p (1 - p). Founders come last."""
    pace: np.ndarray
    """Likewise: each replicate's drift since the time before, as a multiple of what Ne gives."""
    return_rate: float
    """A generation, at which the replicates return to their mean."""
    takeover: float
    """If drift was speeding up at the last sample, the variance of all change so far over p (1 - p); else
    0."""

    def takeover_ahead(self, last: float, future: np.ndarray, ploidy: int) -> np.ndarray:
        """The variance that a takeover adds from generation `last` to each of `future`, over p (1 - p)."""
        grown = self.takeover * (future / last) ** TAKEOVER_POWER
        return np.maximum(np.minimum(grown, 1 / (ploidy * TAKEOVER_CLONES)) - self.takeover, 0)

    def drift_ahead(self, rate: np.ndarray, last: float, future: np.ndarray, ploidy: int) -> np.ndarray:
        """(SNP, generation): the sum of 1 / (ploidy Ne) from generation `last` to each of `future`.

        Drift that has quickened keeps its pace, but a takeover's ends when few clones are left.
        """
        spans = future - last
        steady = rate[:, None] * spans * special.exprel(-2 * self.return_rate * spans)
        if self.takeover:
            return np.maximum(steady, self.takeover_ahead(last, future, ploidy))
        return steady * max(self.pace[:-1, -1].mean(), 1)

    def move(
        self, ahead: np.ndarray, past: np.ndarray, last: float, future: np.ndarray, ploidy: int
    ) -> np.ndarray:
        """Forecast means, (SNP, replicate, generation), after the return and the takeover.

        Clones that have begun to win go on winning, so the logit's change over the `past` is carried on.
        """
        if self.takeover:
            onward = (1 + self.takeover_ahead(last, future, ploidy) / self.takeover) ** MOMENTUM - 1
            change = np.diff(special.logit(past[..., [0, -1]]))
            ahead = special.expit(special.logit(ahead) + onward * change)
        return ahead + np.expm1(self.return_rate * (last - future)) * (ahead - ahead.mean(1, keepdims=True))


def learn_pools(observations: Observations, rate: np.ndarray, extra_noise: float, head_start: float) -> Pools:
    """Fisher scoring, from the drift rate and the noise that all pools share."""
    common = observations.series(rate, extra_noise, head_start)
    sampled = np.isfinite(common.noise).any(0)
    times = sampled.shape[1]
    # Both kinds of variance are counted in units of p (1 - p): first the pools' noise, then their drift.
    step = np.maximum(np.median(common.drift / common.diversity, 0), 1e-12)
    units = np.hstack([common.diversity, common.drift / step])
    centre = np.r_[np.full(times, extra_noise), step]
    least = np.r_[np.zeros(times), MIN_PACE * step]
    sampling = np.tile(1 / np.maximum(observations.precision.mean(0), 1), 2)
    followed = sampled & (np.cumsum(sampled[:, ::-1], 1)[:, ::-1] > 1)
    free = np.hstack([followed, np.tile(np.arange(times) > 0, (len(sampled), 1))])
    free[-1] = False
    weight = min(INDEPENDENT_SNPS / len(units), 1)
    variances = np.tile(centre, (len(sampled), 1))
    typical = centre.copy()
    for _ in range(ROUNDS):
        # What most pools of one time share, such as a poor sequencing run, needs no evidence from each.
        for column in np.flatnonzero(free.sum(0) >= MIN_PEERS):
            typical[column] = np.median(variances[free[:, column], column])
        series = observations.series(rate, variances[:, :times], head_start, variances[:, times:] / step)
        scores, informations = score_of_variances(series, units)
        for row, (now, own) in enumerate(zip(variances[:-1], free[:-1], strict=True)):
            prior = (PRIOR_SPREAD * (np.maximum(now, typical) + sampling[row]))[own] ** -2
            root = linalg.cholesky(weight * informations[row][np.ix_(own, own)] + np.diag(prior))
            slope = weight * scores[row, own] + prior * (typical - now)[own]
            target = root @ (now - least)[own] + linalg.solve_triangular(root, slope, trans="T")
            now[own] += DAMPING * (least[own] + optimize.nnls(root, target)[0] - now[own])
    speeding_up = _speeds_up(step, *np.split(variances[:-1].mean(0), 2))
    # Linked SNPs drift together, so replicates that are alike still differ a little by chance.
    if (np.abs(variances - centre) < CHANCE * (centre + sampling)).all():
        variances[:] = centre
    noise, pace = variances[:, :times], variances[:, times:] / step
    if sampled[-1, 0]:
        noise[-1, 0] += _excess_of_founders(observations.series(rate, noise, head_start, pace))
    decay, explained = _return_to_mean(step, pace[:-1], noise[:-1])
    # What a return will take away looked like noise, but it is still there in the last samples.
    pace[:-1, -1] += explained * noise[:-1, -1] / step[-1]
    noise[:-1, -1] *= 1 - explained
    return Pools(
        noise, pace, decay / np.diff(common.times)[-1], _change_so_far(common) if speeding_up else 0.0
    )


def score_of_variances(series: Series, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope of `log_likelihood_of_drift` in each row's variances, and their information within the row.

    `units`, (SNP, 2 * time), is what one unit adds to the noise at each time and then to each step of drift.
    """
    times, basis = len(series.times), series.shared_paths
    onward, root = np.tri(times), series.noise**-0.5
    drifted = np.cumsum(series.drift[:, None] * series.pace, 2)
    earlier = np.minimum.outer(np.arange(times), np.arange(times))
    both = root[..., None] * root[..., None, :]
    precision = np.linalg.inv(np.eye(times) + both * drifted[..., earlier]) * both
    pull = precision @ basis
    uncertainty = np.linalg.inv(basis.T @ pull.sum(1) + 1e-6 * np.eye(basis.shape[1]))
    path = np.matvec(uncertainty, np.vecmat(series.observed, pull).sum(1)) @ basis.T
    touched = np.hstack([np.eye(times), onward])
    residual = np.matvec(precision, series.observed - path[:, None]) @ touched
    projected = touched.T @ (precision - pull @ uncertainty[:, None] @ pull.swapaxes(2, 3)) @ touched
    score = np.einsum("srk,sk->rk", residual**2 - projected.diagonal(0, 2, 3), units)
    return score / 2, np.einsum("srkl,skl->rkl", projected**2, units[..., None] * units[:, None]) / 2


def _excess_of_founders(series: Series) -> float:
    """The noise that the founders' sample lacks, if the median SNP is to start where the replicates say.

    Its error moves all replicates alike, as selection does, so only the genome as a whole can show it. With
    later samples at one time alone, the median SNP is taken to be neutral; with more, to have a constant s.
    """
    noise = series.noise.copy()
    noise[:, -1] = np.inf
    start, variance = replace(series, noise=noise).start()
    read = np.isfinite(series.noise[:, -1, 0])
    squares = (series.observed[:, -1, 0] - start) ** 2
    lacking = (squares / stats.chi2.median(1) - variance - series.noise[:, -1, 0]) / series.diversity[
        :, :2
    ].max(1)
    return max(float(np.median(lacking[read])), 0.0)


def _speeds_up(steady: np.ndarray, noise: np.ndarray, steps: np.ndarray) -> bool:
    """Whether the last step of drift outpaces those before it, each against its `steady` value.

    An excess in the last samples counts as drift, so that in the samples before them must too.
    """
    earlier = steps[1:-1].sum() + max(noise[-2] - noise[-1], 0)
    return len(steps) > 2 and bool(steps[-1] / steady[-1] > TAKEOVER_PACE * earlier / steady[1:-1].sum())


def _change_so_far(series: Series) -> float:
    """The variance of the replicates' whole change, shared or not, over p (1 - p), less that of sampling."""
    precision = 1 / series.noise[..., 0]
    total = precision.sum(1, keepdims=True) + 1e-9
    start = (precision * series.observed[..., 0]).sum(1, keepdims=True) / total
    excess = (series.observed[..., -1] - start) ** 2 - series.noise[..., -1] - 1 / total
    read = np.isfinite(excess) & (total > 1)
    return max(float((excess / series.diversity.max(1, keepdims=True))[read].mean()), 0.0)


def _return_to_mean(step: np.ndarray, pace: np.ndarray, noise: np.ndarray) -> tuple[float, float]:
    """The decay of replicates' differences over the last interval, as in an Ornstein-Uhlenbeck process, and
    the share of the pools' apparent noise that it explains.

    A return leaves two marks, and the decay is the lesser that they show: differences stop growing, as they
    also do after a bottleneck, and part of them vanishes, as noise also does.
    """
    apart = np.cumsum(step * pace.mean(0))
    if len(pace) < 2 or len(step) < 3 or apart[-1] - apart[-2] >= step[-1] * (1 - CHANCE):
        return 0.0, 0.0

    def excess(decay: float) -> float:
        return apart[-2] * np.exp(-2 * decay) + step[-1] * special.exprel(-2 * decay) - apart[-1]

    vanished = float(np.log1p(noise[:, -2].mean() / apart[-2]))
    decay = optimize.brentq(excess, 0, vanished) if excess(vanished) < 0 else vanished
    return (decay, decay / vanished) if decay >= MIN_DECAY else (0.0, 0.0)
