"""Reads that a caller hid, put back by imputation.

A diploid caller takes a pool with few reads of the alternative allele for a homozygote, and GATK then
writes its depths as `n,0`. Read as a frequency of 0, such cells look like drift; left out, they leave only
the high values. So each gets its posterior mean under a hidden Markov model of its SNP: drift on a grid of
frequencies, from a start that the replicates share.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, special, stats

from .er_data import Experiment, Forecaster, Frequencies, blocks, evenly_spaced

#: The shares of reads below which a caller might hide an allele. GATK's lies near 0.1, by base quality.
THRESHOLDS = np.arange(0.03, 0.2, 0.005)
#: Sampling blurs every edge in a histogram of counts. One is the caller's if it falls to this share, with
#: so many cells above it.
EDGE_SHARE, EDGE_CELLS = 0.4, 100
#: Frequencies, spaced as drift moves them: evenly after an arcsine transform.
GRID = np.sin(np.linspace(0, np.pi / 2, 41)) ** 2
#: The share of reads at each, with errors of sequencing.
_READ = np.clip(GRID, 1e-4, 1 - 1e-4)
#: SNPs times samples in which an edge is sought, and that are imputed at once.
SEARCHED_CELLS, BLOCK_CELLS = 1_000_000, 50_000
#: Deeper cells are imputed as if they had this depth.
DEEPEST = 500


@dataclass(frozen=True)
class Censoring:
    threshold: float
    probability: float
    """That an allele whose share of the reads is below the threshold is written as absent."""

    def most_hidden(self, depth: np.ndarray) -> np.ndarray:
        return np.maximum(np.ceil(self.threshold * depth - 1e-9) - 1, 0)


def find_censoring(reads: np.ndarray, depth: np.ndarray) -> Censoring | None:
    """The sharpest edge below which cells with few `reads` of an allele are lacking, and zeros abound."""
    zeros, few = ((reads == 0) & (depth > 0)).sum(), (reads > 0) & (reads < 2 * THRESHOLDS[-1] * depth)
    reads, depth, best, found = reads[few], depth[few], 0.0, None
    for threshold in THRESHOLDS:
        most = Censoring(threshold, 1).most_hidden(depth)
        # Three bands of equally many counts: under the threshold, over it, and beyond.
        band = (reads - most - 1)[most > 0] // np.ceil(most[most > 0] / 2)
        under, over, beyond = ((band == index).sum() for index in (-1, 0, 1))
        is_edge = under < EDGE_SHARE * over and over >= max(EDGE_CELLS, EDGE_SHARE * beyond)
        if is_edge and zeros > over and (sharpness := (over - under) / np.sqrt(over + under)) > best:
            best, found = sharpness, Censoring(float(threshold), float(1 - under / over))
    return found


@dataclass(frozen=True)
class Imputation:
    note: str
    sd: np.ndarray
    """(SNP, replicate, training time): of the true frequency where its reads were imputed; elsewhere 0."""


def restore_censored(data: Experiment, reference: np.ndarray, train_until: int) -> Imputation | None:
    """Impute hidden reads in place, if there are any.

    `reference` is each SNP's base in the genome. Training samples are imputed from training samples alone.
    """
    rows = np.flatnonzero((data.alleles == reference[:, None]).any(1))
    training = int((data.samples.generation <= train_until).sum())

    def alternative(rows: np.ndarray, samples: int) -> Experiment:
        part = data[rows].of_samples(slice(samples))
        return replace(part, counts=_of_other_allele(part, part.alleles[:, 0] == reference[rows]))

    searched = alternative(rows[evenly_spaced(len(rows), SEARCHED_CELLS // training)], training)
    censoring = find_censoring(searched.counts, searched.depth)
    # A few clones leave gaps too, but for the reference allele alike.
    if not censoring or find_censoring(searched.depth - searched.counts, searched.depth):
        return None
    fitted = searched[evenly_spaced(len(searched), BLOCK_CELLS // training)]
    rate, cells = DriftChain(fitted, censoring).likeliest_rate(), 0
    trained = data.samples[:training]
    sd = np.zeros((len(data), len(trained.replicates), len(trained.times)), np.float16)
    for block in blocks(len(rows), BLOCK_CELLS // len(data.samples.time)):
        whole = alternative(rows[block], len(data.samples.time))
        hidden = (whole.counts == 0) & (censoring.most_hidden(whole.depth) > 0)
        affected, cells = rows[block][hidden.any(1)], cells + int(hidden.sum())
        whole = whole[hidden.any(1)]
        reads, spread = DriftChain(whole, censoring).impute(rate)
        if training < reads.shape[1]:
            reads[:, :training], spread = DriftChain(whole.of_samples(slice(training)), censoring).impute(
                rate
            )
        # A replicate without a first sample of its own gets their mean, not their sum.
        sd[affected] = trained.on_grid(spread) / np.maximum(trained.on_grid(np.ones(training)), 1)
        tracks_reference = whole.alleles[:, 0] == reference[affected]
        data.counts[affected] = _of_other_allele(replace(whole, counts=reads), tracks_reference)
    note = (
        f"The caller seems to have written an alternative allele with under {censoring.threshold:.0%} of a "
        f"pool's reads as absent, as GATK's reference blocks do. Those reads were imputed in {cells:,} cells "
        f"({cells / data.depth.size:.0%}), held-out ones too. Counts from a pileup would be better; "
        "`data.restore_censored: false` keeps the zeros."
    )
    return Imputation(note, sd)


def _of_other_allele(data: Experiment, where: np.ndarray) -> np.ndarray:
    return np.where(where[:, None], data.depth - data.counts, data.counts)


class DriftChain:
    """The hidden Markov model of SNPs whose `counts` are of the censored allele."""

    def __init__(self, data: Experiment, censoring: Censoring) -> None:
        self.data, self.censoring, samples = data, censoring, data.samples
        #: (sample, SNP, GRID): the likelihood of each frequency, and the share of reads that it would hide.
        self.emission, self.hidden = np.stack([self._emission(i) for i in range(len(samples.time))], 1)
        #: Each later sample's predecessor in its replicate, or -1 for the start.
        self.parent: dict[int, int] = {}
        latest: dict[int, int] = {}
        for sample in np.flatnonzero(samples.time > 0).tolist():
            self.parent[sample] = latest.get(samples.replicate[sample], -1)
            latest[samples.replicate[sample]] = sample
        self.generation = np.r_[samples.generation, samples.times[0]]

    def _emission(self, sample: int) -> np.ndarray:
        """Where both alleles were read: binomial, with the reads discounted for the sampling of the pool."""
        reads, depth = (
            values[:, sample, None].astype(float) for values in (self.data.counts, self.data.depth)
        )
        pool, zero = float(self.data.samples.chromosomes[sample]), reads[:, 0] == 0
        log = (reads * special.logit(_READ) + depth * np.log1p(-_READ)) / (
            1 + np.maximum(depth - 1, 0) / pool
        )
        found = np.stack([np.exp(log - log.max(1, keepdims=True)), np.zeros_like(log)])
        depths, index = np.unique(np.minimum(depth[zero, 0], DEEPEST), return_inverse=True)
        if zero.any():
            found[:, zero] = np.stack([_zero(self.censoring, int(n), pool) for n in depths], 1)[:, index]
        return found

    def _backward(self, rate: float) -> tuple[np.ndarray, dict[int, np.ndarray], float]:
        """The likelihood of each sample and its successors (the start's is last), the transitions into each
        sample, and the log likelihood, for a drift of `rate` p (1 - p) a generation."""
        generator = _drift_generator()
        gaps = {
            child: self.generation[child] - self.generation[parent] for child, parent in self.parent.items()
        }
        by_gap = {gap: np.maximum(linalg.expm(generator * rate * gap), 1e-12) for gap in set(gaps.values())}
        onward, log_likelihood = np.concatenate([self.emission, np.ones_like(self.emission[:1])]), 0.0
        for sample in reversed(range(len(self.emission))):
            parent = self.parent.get(sample, -1)
            onward[parent] *= onward[sample] @ by_gap[gaps[sample]].T if sample in gaps else onward[sample]
            scale = onward[parent].sum(1, keepdims=True) + 1e-300
            onward[parent] /= scale
            log_likelihood += np.log(scale).sum()
        return onward, {sample: by_gap[gap] for sample, gap in gaps.items()}, log_likelihood

    def likeliest_rate(self) -> float:
        """Selection counts as drift here."""
        span = np.ptp(self.generation)
        fit = optimize.minimize_scalar(
            lambda x: -self._backward(np.exp(x) / span)[2], bounds=(-8, 2), options={"xatol": 0.02}
        )
        return float(np.exp(fit.x) / span)

    def impute(self, rate: float) -> tuple[np.ndarray, np.ndarray]:
        """(SNP, sample): the counts with each zero's posterior mean, and there the true frequency's sd."""
        posterior, transitions, _ = self._backward(rate)
        posterior[:-1][self.data.samples.time == 0] = posterior[-1]
        for sample, parent in self.parent.items():
            step = transitions[sample]
            posterior[sample] *= (posterior[parent] / (posterior[sample] @ step.T + 1e-300)) @ step
        posterior, depth = posterior[:-1], self.data.depth
        reads = np.rint((posterior * self.hidden).sum(2).T * depth).astype(depth.dtype)
        sd = np.sqrt(np.maximum(posterior @ GRID**2 - (posterior @ GRID) ** 2, 0)).T
        return self.data.counts + reads, sd * ((self.data.counts == 0) & (depth > 0))


def _drift_generator() -> np.ndarray:
    """Rates of steps to the neighbours on the GRID that keep the mean and add a variance of p (1 - p)."""
    up, down, diversity = np.diff(GRID)[1:], np.diff(GRID)[:-1], (GRID * (1 - GRID))[1:-1]
    rates = np.diag(np.r_[0, diversity / up / (up + down)], 1)
    rates += np.diag(np.r_[diversity / down / (up + down), 0], -1)
    return rates - np.diag(rates.sum(1))


@functools.lru_cache(20_000)
def _zero(censoring: Censoring, depth: int, pool: float) -> np.ndarray:
    """(2, GRID): the beta-binomial chance that a cell shows no read, and the mean share that it then
    hides."""
    reads, size = np.arange(censoring.most_hidden(np.array(depth)) + 1)[:, None], max(pool - 1, 1)
    chance = stats.betabinom.pmf(reads, depth, _READ * size, (1 - _READ) * size) + 1e-100
    chance[1:] *= censoring.probability
    return np.stack([chance.sum(0), (reads * chance).sum(0) / chance.sum(0) / max(depth, 1)])


class WithImputationError(Forecaster):
    """A method that denoises, but took imputed reads for real ones. Its beliefs get the variance they
    lack."""

    denoises = True

    def __init__(self, method: Forecaster, imputation: Imputation) -> None:
        self.method, self.sd, self.block = method, imputation.sd, method.block

    def beliefs(self, rows: slice) -> list[Frequencies]:
        ahead, past = self.method.beliefs(rows)
        lacking = np.fmax(self.sd[rows].astype(float) ** 2 - past.sd**2, 0)
        return [
            Frequencies(belief.mean, np.sqrt(belief.sd**2 + more))
            for belief, more in ((ahead, lacking[..., -1:]), (past, lacking))
        ]

    def forecast(self, rows: slice) -> Frequencies:
        return self.beliefs(rows)[0]
