"""The seven statistics of the paper's section 2.5, for real and simulated data alike.

scikit-allel computes them, but for r^2 and distinct haplotypes: it takes one window at a time, and so 3 to 7
times as long.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import allel
import numpy as np

from .compiled import population_bits, unpack
from .compute import thread_map
from .gan_windows import Windows, WindowSource, region_bases, split
from .genome_store import Genome
from .sim_generator import Generator, Scenario
from .sim_regions import Regions

FORMAT = "popgen-statistics/1"
SFS_ENTRIES, LD_BINS = 10, 15
#: A combination of statistics with this share of the largest variance is constant, but for rounding.
_EMPTY_VARIANCE = 1e-9


def allele_counts(alleles: np.ndarray, sizes: list[int]) -> np.ndarray:
    """(populations, ...) minor alleles in packed rows (..., words)."""
    return np.array(
        [np.bitwise_count(alleles & own).sum(axis=-1, dtype=np.int64) for own in population_bits(sizes)]
    )


def _both_alleles(count: np.ndarray, n: int) -> np.ndarray:
    return np.column_stack([n - count.ravel(), count.ravel()])


def heterozygosity(count: np.ndarray, n: int) -> np.ndarray:
    """The chance that two different haplotypes differ, at each SNP."""
    return allel.mean_pairwise_difference(_both_alleles(count, n)).reshape(count.shape)


def hudson_fst(first: np.ndarray, second: np.ndarray, n1: int, n2: int) -> np.ndarray:
    """A ratio of sums over the last axis (Hudson et al. 1992)."""
    parts = allel.hudson_fst(_both_alleles(first, n1), _both_alleles(second, n2))
    excess, between = (part.reshape(first.shape).sum(axis=-1) for part in parts)
    return excess / np.where(between > 0, between, np.nan)


def tajimas_d(count: np.ndarray, offsets: np.ndarray, n: int) -> np.ndarray:
    """For each region (Tajima 1989); NaN with fewer than three SNPs or four haplotypes."""
    parts = np.split(_both_alleles(count, n), offsets[1:-1])
    return np.array([allel.tajima_d(part) if n > 3 else np.nan for part in parts])


def r_squared(rows: np.ndarray) -> np.ndarray:
    """(windows, S, S) from (windows, S, rows); NaN where a SNP does not vary."""
    centred = rows - rows.mean(axis=2, keepdims=True, dtype=np.float32)
    length = np.linalg.norm(centred, axis=2, keepdims=True)
    scaled = centred / np.where(length > 0, length, np.nan)
    return (scaled @ scaled.swapaxes(1, 2)) ** 2


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """Different haplotypes in each of (windows, S, rows), told apart by a random 52-bit linear hash."""
    weights = np.random.default_rng(0).integers(2**43, size=rows.shape[1]).astype(float)
    return 1 + np.count_nonzero(np.diff(np.sort(weights @ rows, axis=1)), axis=1)


def _by_population(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], windows: Windows, sizes: list[int], phased: bool
) -> list[list[np.ndarray]]:
    """`function` of each population's (windows, S, rows) and the gaps, for a few windows at a time."""
    ends, snps = np.cumsum(sizes), windows.gaps.shape[1]
    step = max(1, 2_000_000 // (snps * max(ends[-1], snps)))

    def apply(start: int) -> list[np.ndarray]:
        part = windows.take(slice(start, start + step))
        return [
            function(rows if phased else rows[:, :, 0::2] + rows[:, :, 1::2], part.gaps)
            for rows in np.split(unpack(part.alleles, ends[-1]), ends[:-1], axis=2)
        ]

    return list(map(list, zip(*thread_map(apply, range(0, windows.size, step)), strict=True)))


def linkage_decay(windows: Windows, sizes: list[int], phased: bool, reach: float) -> list[np.ndarray]:
    """For each population: the mean r^2 in LD_BINS equal bins of distance, up to `reach` bases."""
    first, second = np.triu_indices(windows.gaps.shape[1], 1)

    def sums(rows: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        position = np.cumsum(gaps, axis=1)
        bins = ((position[:, second] - position[:, first]) * (LD_BINS / reach)).astype(int)
        squares = r_squared(rows)[:, first, second]
        # Between two rows, r^2 is always 1.
        usable = (bins < LD_BINS) & np.isfinite(squares) & (rows.shape[2] > 2)
        return np.array([np.bincount(bins[usable], weights, LD_BINS) for weights in (squares[usable], None)])

    totals = np.sum(_by_population(sums, windows, sizes, phased), axis=1)
    return [squares / np.where(pairs > 0, pairs, np.nan) for squares, pairs in totals]


def window_statistics(windows: Windows, sizes: list[int], phased: bool) -> list[dict[str, Any]]:
    """For each population: values for each window."""
    haplotypes = _by_population(lambda rows, _: distinct_rows(rows), windows, sizes, phased)
    return [
        {
            "sfs": np.stack(
                [((count == k) & windows.present).sum(axis=1) for k in range(SFS_ENTRIES + 1)], 1
            ),
            "pi": heterozygosity(count, n).sum(axis=1),
            "haplotypes": np.concatenate(parts),
            "counts": count,
        }
        for count, n, parts in zip(allele_counts(windows.alleles, sizes), sizes, haplotypes, strict=True)
    ]


def distance(real: Windows, simulated: Windows, genome: Genome) -> float:
    """Mahalanobis distance between the mean statistics of real and simulated windows, in units of their
    spread among windows. Unlike a discriminator, it has nothing with which to learn a small genome by
    heart."""
    sizes, sides = list(genome.populations.values()), []
    for windows in (real, simulated):
        found = window_statistics(windows, sizes, genome.phased)
        fst = [
            np.nan_to_num(hudson_fst(found[p]["counts"], found[q]["counts"], sizes[p], sizes[q]))
            for p, q in itertools.combinations(range(len(sizes)), 2)
        ]
        own = [one[name] for one in found for name in ("sfs", "pi", "haplotypes")]
        sides.append(np.column_stack([np.log1p(windows.gaps.sum(axis=1)), *own, *fst]))
    gap = sides[0].mean(axis=0) - sides[1].mean(axis=0)
    spread = (np.cov(sides[0].T) + np.cov(sides[1].T)) / 2
    return float(np.sqrt(gap @ np.linalg.pinv(spread, _EMPTY_VARIANCE, hermitian=True) @ gap))


def _histograms(real: np.ndarray, simulated: np.ndarray, *, whole: bool = False) -> dict[str, Any] | None:
    """Shares in common bins, which span all but the outermost values, and the two means."""
    sides = {"real": real[np.isfinite(real)], "simulated": simulated[np.isfinite(simulated)]}
    if not all(map(len, sides.values())):
        return None
    low, high = np.quantile(np.concatenate(list(sides.values())), [0.002, 0.995])
    step = max(1, np.ceil((high - low) / 30)) if whole else (high - low) / 30 or 1
    edges = np.arange(np.floor(low) - 0.5 if whole else low, high + step, step)
    shares = {side: (np.histogram(values, edges)[0] / len(values)).round(5) for side, values in sides.items()}
    return {"edges": edges, **shares, "means": [float(values.mean()) for values in sides.values()]}


def _over_regions(regions: Regions, sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """(populations, regions) Tajima's D, and (populations, SNPs) minor alleles.

    The regions have a fixed length: over a fixed number of SNPs, D would repeat pi.
    """
    counts = allele_counts(regions.alleles, sizes)
    return np.array(
        [tajimas_d(own, regions.offsets, n) for own, n in zip(counts, sizes, strict=True)]
    ), counts


def simulated_tiles(real: int, windows: int) -> int:
    """Regions behind the histogram of Tajima's D. Ten for each real one leave it far smoother than the
    data's."""
    return min(windows // 2, max(10 * real, 100))


def evaluate(
    generator: Generator, scenario: Scenario, snps: int, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """The content of `statistics.json`."""
    layout, genome = generator.layout, generator.layout.genome
    names, sizes = list(genome.populations), list(genome.populations.values())
    source = WindowSource(generator, snps, np.ones(layout.blocks, bool))
    windows = source.real(count, rng)[0], source.simulated(scenario, count, rng)
    bases = region_bases(layout, snps)
    ld_reach = max(float(np.median(windows[0].gaps.sum(axis=1))), LD_BINS)
    real, simulated = (window_statistics(side, sizes, genome.phased) for side in windows)
    real_ld, simulated_ld = (linkage_decay(side, sizes, genome.phased, ld_reach) for side in windows)

    if generator.genetic_map and generator.genetic_map.use == "rate":
        # A hotspot's rate, held over a whole region, is not what a real region has.
        generator = replace(generator, genetic_map=replace(generator.genetic_map, use="stretch"))
    tiles = layout.tiles(bases)
    tiles = tiles if len(tiles) else genome.segments
    places = rng.choice(tiles, simulated_tiles(len(tiles), count))
    jobs = zip(np.array_split(places, 20), split(rng, 20), strict=True)
    parts = thread_map(lambda job: _over_regions(generator.regions(scenario, *job), sizes), jobs)
    simulated_d, simulated_counts = (np.hstack(part) for part in zip(*parts, strict=True))
    tiles = rng.permutation(tiles)[:count]
    real_d, real_counts = _over_regions(layout.read_tiles(tiles), sizes)
    sides = [
        (counts, np.diff(layout.visible.before(where)).sum() * generator.snp_share)
        for counts, where in ((real_counts, tiles), (simulated_counts, places))
    ]

    populations = {}
    for p, name in enumerate(names):
        a, b = real[p], simulated[p]
        populations[name] = {
            "sfs": {"real": a["sfs"].mean(axis=0), "simulated": b["sfs"].mean(axis=0)},
            "ld": {
                "distance": (np.arange(LD_BINS) + 0.5) * ld_reach / LD_BINS,
                "real": real_ld[p],
                "simulated": simulated_ld[p],
            },
            "pi": _histograms(a["pi"], b["pi"]),
            "pi_per_base": [heterozygosity(counts[p], sizes[p]).sum() / span for counts, span in sides],
            "tajimas_d": _histograms(real_d[p], simulated_d[p]),
            "haplotypes": _histograms(a["haplotypes"], b["haplotypes"], whole=True),
        }
    fst = [
        {
            "pair": [names[p], names[q]],
            "overall": [float(hudson_fst(counts[p], counts[q], sizes[p], sizes[q])) for counts, _ in sides],
        }
        | (
            _histograms(
                *(hudson_fst(s[p]["counts"], s[q]["counts"], sizes[p], sizes[q]) for s in (real, simulated))
            )
            or {}
        )
        for p, q in itertools.combinations(range(len(sizes)), 2)
    ]
    return {
        "format": FORMAT,
        "windows": count,
        "phased": genome.phased,
        "region_bases": bases,
        "distances": _histograms(*(side.gaps[side.gaps > 0].astype(float) for side in windows), whole=True),
        "populations": populations,
        "fst": fst,
    }
