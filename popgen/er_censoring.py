"""Reads that a caller hid, put back by stochastic imputation.

A diploid caller takes a pool with few reads of the alternative allele for a homozygote, and GATK then
writes its depths as `n,0`. Read as a frequency of 0, such cells look like drift; left out, they leave only
the high values. So each is drawn from its posterior under a hidden Markov model of its SNP: drift on a grid
of frequencies, from a start that the replicates share.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, special

from .er_data import Experiment, blocks, evenly_spaced

#: The shares of reads below which a caller might hide an allele. GATK's lies near 0.1, by base quality.
THRESHOLDS = np.arange(0.03, 0.2, 0.005)
#: Sampling blurs every edge in a histogram of counts. One is the caller's if it falls to this share, with
#: so many cells above it.
EDGE_SHARE, EDGE_CELLS = 0.4, 100
#: Frequencies, spaced as drift moves them: evenly after an arcsine transform.
GRID = np.sin(np.linspace(0, np.pi / 2, 41)) ** 2
#: SNPs times samples in which an edge is sought, and that are imputed at once.
SEARCHED_CELLS, BLOCK_CELLS = 1_000_000, 50_000
#: Draws of a cell's reads, of which the first that would have been hidden is kept.
TRIES = 30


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


def restore_censored(
    data: Experiment, reference: np.ndarray, train_until: int, rng: np.random.Generator
) -> list[str]:
    """Impute hidden reads in place, and return a note if there were any.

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
        return []
    fitted = searched[evenly_spaced(len(searched), BLOCK_CELLS // training)]
    rate, cells = DriftChain(fitted, censoring).likeliest_rate(), 0
    for block in blocks(len(rows), BLOCK_CELLS // len(data.samples.time)):
        whole = alternative(rows[block], len(data.samples.time))
        hidden = (whole.counts == 0) & (censoring.most_hidden(whole.depth) > 0)
        affected, cells = rows[block][hidden.any(1)], cells + int(hidden.sum())
        whole = whole[hidden.any(1)]
        reads = DriftChain(whole, censoring).impute(rate, rng)
        if training < reads.shape[1]:
            reads[:, :training] = DriftChain(whole.of_samples(slice(training)), censoring).impute(rate, rng)
        tracks_reference = whole.alleles[:, 0] == reference[affected]
        data.counts[affected] = _of_other_allele(replace(whole, counts=reads), tracks_reference)
    return [
        f"The caller seems to have written an alternative allele with under {censoring.threshold:.0%} of a "
        f"pool's reads as absent, as GATK's reference blocks do. Those reads were imputed in {cells:,} cells "
        f"({cells / data.depth.size:.0%}), held-out ones too. Counts from a pileup would be better; "
        "`data.restore_censored: false` keeps the zeros."
    ]


def _of_other_allele(data: Experiment, where: np.ndarray) -> np.ndarray:
    return np.where(where[:, None], data.depth - data.counts, data.counts)


class DriftChain:
    """The hidden Markov model of SNPs whose `counts` are of the censored allele."""

    def __init__(self, data: Experiment, censoring: Censoring) -> None:
        self.data, self.censoring, samples = data, censoring, data.samples
        #: The likelihood of each frequency, (sample, SNP, GRID).
        self.emission = np.stack([self._emission(sample) for sample in range(len(samples.time))])
        #: Each later sample's predecessor in its replicate, or -1 for the start.
        self.parent: dict[int, int] = {}
        latest: dict[int, int] = {}
        for sample in np.flatnonzero(samples.time > 0).tolist():
            self.parent[sample] = latest.get(samples.replicate[sample], -1)
            latest[samples.replicate[sample]] = sample
        self.generation = np.r_[samples.generation, samples.times[0]]

    def _emission(self, sample: int) -> np.ndarray:
        """Binomial, with the reads discounted for the sampling of the pool."""
        depths, index = np.unique(self.data.depth[:, sample].astype(float), return_inverse=True)
        worth = 1 / (1 + np.maximum(depths - 1, 0) / self.data.samples.chromosomes[sample])
        p, effective = np.clip(GRID, 1e-4, 1 - 1e-4), (depths * worth)[:, None]
        reads = (self.data.counts[:, sample] * worth[index])[:, None]
        log = reads * special.logit(p) + effective[index] * np.log1p(-p)
        likelihood = np.exp(log - log.max(1, keepdims=True))
        most = (self.censoring.most_hidden(depths) * worth)[:, None]
        none, few = (1 - p) ** effective, special.betainc(np.maximum(effective - most, 1e-9), most + 1, 1 - p)
        zero = reads[:, 0] == 0
        likelihood[zero] = (none + self.censoring.probability * (few - none))[index[zero]]
        return likelihood

    def _backward(self, rate: float) -> tuple[np.ndarray, dict[int, np.ndarray], float]:
        """The likelihood of each sample and its successors (the start's is last), the transitions into each
        sample, and the log likelihood, for a drift of `rate` p (1 - p) a generation."""
        up, down, diversity = np.diff(GRID)[1:], np.diff(GRID)[:-1], (GRID * (1 - GRID))[1:-1]
        generator = np.diag(np.r_[0, diversity / up / (up + down)], 1)
        generator += np.diag(np.r_[diversity / down / (up + down), 0], -1)
        generator -= np.diag(generator.sum(1))
        gaps = {child: self.generation[child] - self.generation[up] for child, up in self.parent.items()}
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

    def impute(self, rate: float, rng: np.random.Generator) -> np.ndarray:
        """The counts, with a draw from the posterior for each zero."""

        def draw(weights: np.ndarray) -> np.ndarray:
            sums = weights.cumsum(1)
            return (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(1)

        onward, transitions, _ = self._backward(rate)
        state = np.tile(draw(onward[-1]), (len(onward), 1))
        for sample, parent in self.parent.items():
            state[sample] = draw(transitions[sample][state[parent]] * onward[sample])
        counts = self.data.counts.copy()
        snp, column = np.nonzero(counts == 0)
        for _ in range(TRIES):
            pool, depth = self.data.samples.chromosomes[column], self.data.depth[snp, column]
            pool = np.ceil(pool).astype(int)
            reads = rng.binomial(depth, rng.binomial(pool, GRID[state[column, snp]]) / pool)
            most = self.censoring.most_hidden(depth)
            counts[snp, column] = np.minimum(reads, most)
            shown = (reads > most) | (reads > 0) & (rng.random(len(reads)) > self.censoring.probability)
            snp, column = snp[shown], column[shown]
        return counts
