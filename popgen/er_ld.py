"""LD from Pool-Seq: popgen's estimate, the paper's two baselines and filter, and scores against the truth."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from scipy import special

from .er_data import Experiment, blocks, evenly_spaced, frequency_change, neighbours_of, over_pairs

#: The filter's thresholds, and the fewest pairs that are scored.
THRESHOLDS, MIN_PAIRS = np.arange(20) / 100, 30
#: Signed values of D'.
D_PRIME = np.array([-1, -0.7, -0.4, -0.15, 0.15, 0.4, 0.7, 1], np.float32)
#: Quantiles of distance and of diversity at which the prior is learned. Between them it is interpolated.
KNOTS = np.array([0, 0.04, 0.15, 0.45, 1]), np.array([0, 0.4, 1])
#: Denoised trajectories share their errors with their neighbours. They only count against a wrong sign.
WRONG_SIGN_PENALTY = 1.5
#: Pairs added to each value of D' at each knot, so that none has a prior of 0.
PSEUDOPAIRS = 0.1
#: Plain expectation-maximisation crawls on this prior, so its steps are nearly doubled.
OVER_RELAXATION = 1.9


class LdBaselines:
    """Functions of pairs of rows. They read the first `times` time points, as the paper's network does."""

    def __init__(self, data: Experiment, times: int) -> None:
        self.data, self.times = data, times

    def _over_pairs(self, kernel: Callable, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        def of_rows(rows: np.ndarray, one: np.ndarray, two: np.ndarray) -> np.ndarray:
            return kernel(self.data[rows].filled_frequencies()[..., : self.times].copy(), one, two)

        return over_pairs(of_rows, first, second, 200_000)

    def scalar_product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The cosine between the two trajectories, averaged over replicates."""
        return self._over_pairs(_cosine, first, second)

    def ldx(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The paper's LDx without reads: the r^2 that maximises the product of the four haplotype
        frequencies, given the two first allele frequencies, averaged over replicates."""
        return self._over_pairs(_ldx, first, second)

    def lesser_change(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The smaller allele-frequency change (AFC) of the two SNPs, which the filter compares."""
        return self._over_pairs(_lesser_change, first, second)


def _lesser_change(frequencies: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    change = frequency_change(frequencies)
    return np.minimum(change[first], change[second])


def _cosine(frequencies: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    unit = frequencies / np.maximum(np.linalg.norm(frequencies, axis=2, keepdims=True), 1e-12)
    return products(unit.reshape(len(unit), -1), first, second) / unit.shape[1]


@numba.njit(cache=True, nogil=True, fastmath=True)
def products(vectors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The scalar products of pairs of rows."""
    result = np.zeros(len(first))
    for pair in range(len(first)):
        for index in range(vectors.shape[1]):
            result[pair] += vectors[first[pair], index] * vectors[second[pair], index]
    return result


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _ldx(frequencies: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    result = np.zeros(len(first))
    for replicate in range(frequencies.shape[1]):
        one, two = frequencies[:, replicate, 0][first], frequencies[:, replicate, 0][second]
        for pair in range(len(first)):
            p, q = float(one[pair]), float(two[pair])
            # The product is log-concave in D while all four are positive, so bisection finds its peak.
            d, step = 0.0, min(p * (1 - q), (1 - p) * q)
            for _ in range(16):
                step /= 2
                x = d + step
                both, neither, a, b = p * q + x, (1 - p) * (1 - q) + x, p * (1 - q) - x, (1 - p) * q - x
                d = x if (both + neither) * a * b > (a + b) * both * neither else d
            result[pair] += d * d / max(p * (1 - p) * q * (1 - q), 1e-12)
    return result / frequencies.shape[1]


def spearman_by_threshold(
    estimates: dict[str, np.ndarray], truth: np.ndarray, change: np.ndarray
) -> dict[str, Any]:
    """Spearman's rho, with its sign, among the pairs whose lesser change reaches each threshold."""
    # Sorting once is enough: a subset's ranks follow from how many of each distinct value it keeps.
    codes = [np.unique(values, return_inverse=True)[1] for values in (truth, *estimates.values())]
    pairs, rows = [], []
    for threshold in THRESHOLDS:
        kept = change >= threshold
        if kept.sum() < MIN_PAIRS:
            break
        codes, change, ranks = [code[kept] for code in codes], change[kept], []
        for code in codes:
            ties = np.bincount(code)
            rank = (np.cumsum(ties) - ties / 2)[code] - len(code) / 2
            ranks.append(rank / max(float(np.linalg.norm(rank)), 1e-9))
        pairs.append(len(change))
        rows.append([ranks[0] @ rank for rank in ranks[1:]])
    rho = {name: [row[index] for row in rows] for index, name in enumerate(estimates)}
    return {"threshold": THRESHOLDS[: len(pairs)], "pairs": pairs, "rho": rho}


class LearnedLd:
    """An empirical-Bayes estimate of the founders' r^2 from trajectories, frequencies and distance.

    Two SNPs' drift is correlated by r. Their starting frequencies bound r in each sign, so r is a sign times
    that bound times Lewontin's D'. The prior of sign and D' is learned from the data's own pairs, by distance
    and by diversity: nothing is assumed of how LD decays, or whether it does.
    """

    def __init__(
        self,
        data: Experiment,
        denoised: Callable[[np.ndarray], np.ndarray],
        axes: np.ndarray,
        variances: np.ndarray,
        window: int,
    ) -> None:
        """`denoised` gives rows' frequencies, (SNP, replicate, time); the rest is from `signal_axes`."""
        self.data, self.denoised = data, denoised
        reliability = variances / (1 + variances)
        self.reliability = float((reliability**2).sum() / reliability.sum())
        self.freedom = float(reliability.sum() / self.reliability)
        self.axes = axes * np.sqrt(reliability / self.reliability / (1 + variances))
        first, second = neighbours_of(data, evenly_spaced(len(data), max(50_000 // window, 1)), window)
        log_likelihood, *_, traits = self._evidence(first, second)
        self.knots = [np.quantile(values, knots) for values, knots in zip(traits, KNOTS, strict=True)]
        likelihood, shares = special.softmax(log_likelihood, 1), self._shares(traits)
        self.prior = np.full((shares.shape[1], len(D_PRIME)), 1 / len(D_PRIME), np.float32)
        for _ in range(200):
            total = np.vecdot(shares @ self.prior, likelihood)[:, None]
            pull = shares.T @ (likelihood / total) + PSEUDOPAIRS / self.prior
            pull = pull / (shares.sum(0)[:, None] + PSEUDOPAIRS * len(D_PRIME))
            counts = self.prior * np.clip(pull, 0.5, 2) ** OVER_RELAXATION
            self.prior = counts / counts.sum(1, keepdims=True)

    def _evidence(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each pair along D_PRIME, the log likelihood, r, and the penalty of a sign that the denoised
        trajectories oppose; and the pairs' log distance and lesser diversity."""
        rows, (one, two) = np.unique(np.stack([first, second]), return_inverse=True)
        paths, observed = self.denoised(rows), self.data[rows].frequencies()
        start = np.clip(paths[..., 0].mean(1), 0.005, 0.995)
        overall = np.clip(paths.mean((1, 2)), 0.01, 0.99)[:, None]
        raw, clean = (
            (values.reshape(len(rows), -1) @ self.axes / np.sqrt(overall * (1 - overall))).astype(np.float32)
            for values in (np.where(np.isnan(observed), paths, observed), paths)
        )
        clean /= np.linalg.norm(clean, axis=1, keepdims=True) + 1e-9
        logit, squares = special.logit(start).astype(np.float32)[:, None], (raw**2).sum(1)
        r = D_PRIME * np.exp(-np.abs(logit[one] - np.sign(D_PRIME) * logit[two]) / 2)
        correlation = r * self.reliability
        apart = 1 - correlation**2
        joint, cosine = (products(v, one, two).astype(np.float32)[:, None] for v in (raw, clean))
        own = (squares[one] + squares[two])[:, None]
        log_likelihood = (correlation * joint - own / 2) / apart - self.freedom / 2 * np.log(apart)
        diversity, distance = start * (1 - start), np.abs(self.data.pos[first] - self.data.pos[second])
        traits = np.stack([np.log1p(distance), np.minimum(diversity[one], diversity[two])])
        return log_likelihood, r, WRONG_SIGN_PENALTY * self.freedom * np.minimum(r * cosine, 0), traits

    def _shares(self, traits: np.ndarray) -> np.ndarray:
        """(pair, knot): the weights of bilinear interpolation."""
        shares = []
        for values, knots in zip(traits, self.knots, strict=True):
            place = np.interp(values, knots, range(len(knots)))[:, None]
            shares.append(np.maximum(1 - np.abs(place - range(len(knots))), 0).astype(np.float32))
        return (shares[0][:, :, None] * shares[1][:, None]).reshape(traits.shape[1], -1)

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The square of the posterior mean of |r|."""
        estimates = np.empty(len(first))
        for part in blocks(len(first), 50_000):
            log_likelihood, r, sign, traits = self._evidence(first[part], second[part])
            posterior = special.softmax(log_likelihood + sign + np.log(self._shares(traits) @ self.prior), 1)
            estimates[part] = np.vecdot(posterior, np.abs(r)) ** 2
        return estimates
