"""Samples that do not belong: duplicates, close relatives, outgroups, and members of another population.

All tests read one bounded draw of SNPs, cut into parts of the genome whose scatter gives the errors.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from .genome_snps import SampleCalls
from .intervals import POSITION_BITS, SHIFT

#: Stretches of this many bases count as independent. A genome with fewer than `MIN_STRETCHES` is *short*:
#: its parts may all share one genealogy, so their scatter is not trusted alone.
#: One with twice as many is *long*.
STRETCH, MIN_STRETCHES = 500_000, 8
#: Enough parts for a standard error, yet long ones.
PARTS = 20
#: Nothing is concluded from fewer SNPs, or about a pair from fewer heterozygous or differing calls.
MIN_SNPS, MIN_CALLS = 200, 50
#: The chance that a test names any sample of a clean data set, were its errors as estimated.
FALSE_ALARM = 0.001
#: KING's lower bounds on the kinship of each degree (Manichaikul et al. 2010).
DEGREES = {"duplicate": 2**-1.5, "first-degree relative": 2**-2.5, "second-degree relative": 2**-3.5}
CLOSE = min(DEGREES.values())
#: A pair's kinship must also exceed so many of its own errors, so that no single region makes it.
MIN_OWN_ERRORS = 2.5
#: The scatter of kinship among a population's pairs is a floor on its error. In a long genome, more scatter
#: than this comes from families, not chance.
MAX_SPREAD = 0.03
#: In a short genome the errors are widened by this factor.
SHORT_MARGIN = 1.5
#: Fewer samples than these do not show what chance does to their pairs.
MIN_SAMPLES = 8
#: Shares of the usual squared distance between samples. Below the first two samples are copies, if no pair
#: lies between that and the second, or the third in a short genome: chance resemblance comes in all grades.
COPY, APART, APART_IF_SHORT = 0.05, 0.25, 0.65
#: Opposite homozygotes for each heterozygous call: about a sixth if unrelated, and errors
#: alone for parent and child. That tells only among many calls, and if all other pairs are far above it.
MAX_OPPOSITE, MIN_OTHER_OPPOSITE, MIN_PARENT_CALLS = 0.012, 0.06, 200
#: Multiples of a population's own diversity. Samples beyond the first (an Fst of a third) are outgroups,
#: unless they are over `MAX_OUTGROUP_SHARE` of it, which is structure; beyond the second they are anyway.
FAR, VERY_FAR, MAX_OUTGROUP_SHARE = 1.5, 3.0, 0.2
#: A hybrid's two haplotypes differ by up to twice its distance from the population; an outgroup's by less.
HYBRID = 1.2
#: Shares of the way from a sample's population to another: above the first it has ancestry from there, and
#: above the second it belongs there.
ADMIXED, BELONGS = 0.2, 0.8
#: It must be this many errors from its fellows, over the parts and among those fellows.
OUTLIER_ERRORS = 4.0
#: The upper quartile of a normal distribution, in standard deviations.
_QUARTILE = 0.6745
#: The axes of the PCA come from at most so many SNPs.
PCA_SNPS = 5000


@dataclass(frozen=True)
class Pairs:
    """Comparisons of samples (i, j), at the SNPs where both have a call."""

    shared: np.ndarray
    """The number of those SNPs."""
    squares: np.ndarray
    """The summed squared difference of the ALT counts."""
    heterozygous: np.ndarray
    """The heterozygous calls of i."""
    opposite: np.ndarray
    """The SNPs at which they are homozygous for different alleles."""
    scatter: np.ndarray
    """The standard error of `squares`, were `heterozygous` held fixed."""
    distance: np.ndarray
    """The share of SNPs at which a haplotype of i differs from one of j; NaN for i itself."""
    to_population: np.ndarray
    """(parts, samples, populations): the mean of that over the population's other samples."""
    short: bool
    long: bool


def _parts(place: np.ndarray) -> tuple[list[slice], bool, bool]:
    """Runs of SNPs, and whether the genome is short, and long. Unless it is short, stretches stay whole."""
    stretch = (place >> SHIFT << SHIFT) + (place & POSITION_BITS) // STRETCH
    cuts = np.arange(PARTS) * len(place) // PARTS
    starts = np.unique(np.searchsorted(stretch, stretch[cuts]))
    short = len(starts) < MIN_STRETCHES
    bounds = [*(cuts if short else starts), len(place)]
    return (
        list(map(slice, bounds, bounds[1:])),
        short,
        not short and len(np.unique(stretch)) >= 2 * MIN_STRETCHES,
    )


def compare(calls: SampleCalls) -> Pairs:
    count = len(calls.names)
    members = np.eye(calls.home.max() + 1, dtype=np.float32)[calls.home]
    parts, short, long = _parts(calls.place)
    shared, squares, hets, products, ss, sh, hh = np.zeros((7, count, count))
    to_population = []
    for part in parts:
        made = calls.made[part].astype(np.float32)
        centred = (calls.dosage[part] - made) * made
        both, product = made.T @ made, centred.T @ centred
        het = (made - np.abs(centred)).T @ made
        square = 2 * (both - product) - het - het.T
        for total, term in zip(
            (shared, squares, hets, products, ss, sh, hh),
            (both, square, het, product, square**2, square * het, het**2),
            strict=True,
        ):
            total += term
        np.fill_diagonal(both, 0)
        np.fill_diagonal(product, 0)
        to_population.append((both - product) @ members / (2 * both @ members).clip(1))
    ratio = squares / hets.clip(1)
    scatter = np.sqrt((ss - 2 * ratio * sh + ratio**2 * hh).clip(0) * len(parts) / (len(parts) - 1))
    distance = np.where(shared >= MIN_CALLS, (shared - products) / (2 * shared.clip(1)), np.nan)
    np.fill_diagonal(distance, np.nan)
    homozygous = (calls.made & (calls.dosage != 1)).astype(np.float32)
    opposite = (homozygous.T @ homozygous - products) / 2
    return Pairs(shared, squares, hets, opposite, scatter, distance, np.array(to_population), short, long)


def _quantile(values: np.ndarray, share: float = 0.5) -> float:
    """Of the values that are known; 0 if none is."""
    known = values[np.isfinite(values)]
    return float(np.quantile(known, share)) if len(known) else 0.0


def _fewer_heterozygous(calls: SampleCalls, pairs: Pairs) -> np.ndarray:
    """The heterozygous calls of each pair's sample with fewer.

    Hybrids and contaminated samples would seem kin, so none counts above its population's upper quartile.
    """
    rate = calls.heterozygosity
    usual = np.array([_quantile(rate[calls.home == home], 0.75) for home in range(calls.home.max() + 1)])
    scale = np.divide(usual[calls.home], rate, np.ones_like(rate), where=rate > usual[calls.home])
    hets = pairs.heterozygous * scale[:, None]
    return np.minimum(hets, hets.T)


def kinship(calls: SampleCalls, pairs: Pairs) -> np.ndarray:
    """KING-robust between families (Manichaikul et al. 2010, equation 11); NaN where it cannot be told.

    Inbreeding, lost heterozygotes and structure only lower it.
    """
    fewer = _fewer_heterozygous(calls, pairs)
    result = np.where(fewer >= MIN_CALLS, 0.5 - pairs.squares / (4 * fewer.clip(1)), np.nan)
    np.fill_diagonal(result, np.nan)
    return result


def _relatives(calls: SampleCalls, pairs: Pairs, kin: np.ndarray) -> np.ndarray:
    """The pairs whose kinship is close, and beyond what chance gives an unrelated pair."""
    count = len(kin)
    if pairs.short and count < MIN_SAMPLES:
        return np.zeros(kin.shape, bool)
    hets = pairs.heterozygous.clip(1)
    own = pairs.scatter / (4 * hets)
    # An unrelated pair's error is half the relative error of its squares. Copies have none to measure.
    relative = np.where(kin < DEGREES["duplicate"], pairs.scatter / (2 * pairs.squares.clip(1)), np.nan)
    error, level = np.zeros((2, count))
    for home in np.unique(calls.home):
        inside = calls.home == home
        block = np.ix_(inside, inside)
        error[inside] = _quantile(relative[block]) or _quantile(relative)
        if inside.sum() >= MIN_SAMPLES or pairs.short:
            lower, middle, upper = (_quantile(kin[block], share) for share in (0.25, 0.5, 0.75))
            level[inside] = max(0, lower)
            spread = (upper - (middle if pairs.short else max(0, lower))) / _QUARTILE
            error[inside] = np.maximum(error[inside], min(spread, MAX_SPREAD) if pairs.long else spread)
    freedom = (len(pairs.to_population) - 1) * (count // 2)
    errors = -stdtrit(freedom, FALSE_ALARM / (count * (count - 1) / 2)) * (SHORT_MARGIN if pairs.short else 1)
    # Even unlinked SNPs leave a counting error.
    chance = errors * np.maximum(error[:, None], 0.5 / np.sqrt(hets))
    related = kin - level[:, None] > np.maximum(CLOSE, np.maximum(chance, MIN_OWN_ERRORS * own))
    return related & related.T


def _copies(calls: SampleCalls, pairs: Pairs) -> np.ndarray:
    """The pairs that are all but identical. This needs no heterozygotes, so it serves haploids too."""
    apart = np.where(np.isnan(pairs.distance), np.nan, pairs.squares / pairs.shared.clip(1))
    copies = np.zeros(apart.shape, bool)
    for home in np.unique(calls.home):
        inside = calls.home == home
        usual = _quantile(apart[np.ix_(inside, inside)])
        near = (apart[inside] < COPY * usual) & (usual * pairs.shared[inside] >= 2 * MIN_CALLS)
        if not pairs.long:
            # Single haplotypes are often alike for megabases; two that differ seldom both are.
            hets = pairs.heterozygous[inside]
            near &= (hets >= MIN_CALLS) & (pairs.squares[inside] < 2 * COPY * hets)
        between = ~near & (apart[inside] < usual * (APART_IF_SHORT if pairs.short else APART))
        if not between.any() and (not pairs.short or inside.sum() >= MIN_SAMPLES):
            copies[inside] = near
    return copies & copies.T


def _parents(calls: SampleCalls, pairs: Pairs, related: np.ndarray) -> np.ndarray:
    """Further pairs that share an allele everywhere, as parent and child do however inbred they are."""
    if not pairs.long or len(related) < MIN_SAMPLES:
        return np.zeros(related.shape, bool)
    fewer = _fewer_heterozygous(calls, pairs)
    share = np.where(
        np.isnan(pairs.distance) | (fewer < MIN_PARENT_CALLS), np.nan, pairs.opposite / fewer.clip(1)
    )
    # Two hybrids have no opposite homozygotes either, but are no closer than the usual pair.
    near = pairs.distance < _quantile(pairs.distance[calls.home[:, None] == calls.home])
    parents = ~related & near & (share < MAX_OPPOSITE)
    return parents & (_quantile(share[~parents & ~related], 0) > MIN_OTHER_OPPOSITE)


def _stands_out(values: np.ndarray) -> np.ndarray:
    """Of (parts, samples): the samples that lie above their fellows throughout the genome."""
    excess = values - np.median(values, axis=1, keepdims=True)
    mean = excess.mean(axis=0)
    among = np.median(np.abs(mean - np.median(mean))) / _QUARTILE
    return mean > OUTLIER_ERRORS * np.maximum(excess.std(axis=0, ddof=1) / np.sqrt(len(values)), among)


def _strangers(calls: SampleCalls, pairs: Pairs) -> dict[int, str]:
    """The samples that are far from their population or belong to another, with the cause."""
    found: dict[int, str] = {}
    groups = [np.flatnonzero(calls.home == home) for home in range(len(calls.populations))]
    for home, members in enumerate(groups):
        if len(members) < 3:
            continue
        distance = np.array([_quantile(row) for row in pairs.distance[np.ix_(members, members)]])
        diversity = _quantile(distance[distance > 0], 0.25)
        if not diversity:
            continue
        ratio, rate = distance / diversity, calls.heterozygosity[members]
        far = (ratio > FAR) & (rate < HYBRID * distance) & _stands_out(pairs.to_population[:, members, home])
        if pairs.short:
            # Without heterozygotes to compare, one old haplotype looks like an outgroup.
            far &= (ratio > VERY_FAR) & (_quantile(rate) > diversity / 2)
        for other, others in enumerate(groups):
            if other == home:
                continue
            lean = pairs.to_population[:, :, home] - pairs.to_population[:, :, other]
            mean = lean.mean(axis=0)
            here, there = np.median(mean[members]), np.median(mean[others])
            moved = mean[members] - here
            # An outgroup is as far from both populations, and a migrant's descendant is nearer the other.
            away = pairs.to_population[:, members, other].mean(axis=0)
            far &= np.median(away) - away <= ADMIXED * abs(there - here) / 2
            if not pairs.short and len(others) > 1 and there > here:
                belongs = (moved > BELONGS * (there - here)) & _stands_out(lean[:, members])
                cause = f"listed in {calls.populations[home]}, but belongs to {calls.populations[other]}"
                found |= dict.fromkeys(members[belongs].tolist(), cause)
        if far.sum() > max(1, MAX_OUTGROUP_SHARE * len(members)):
            far &= ratio > VERY_FAR
        for i, times in zip(members[far].tolist(), ratio[far], strict=True):
            found[i] = f"outgroup ({times:.1f} times the usual distance within its population)"
    return found


def _fewest(related: np.ndarray, cost: np.ndarray, kept: np.ndarray) -> dict[int, int]:
    """Samples whose removal leaves no related pair but those `kept`, each with one of its relatives.

    The partner of a sample with a single relative goes first, which is never wrong; else the sample with
    most. Of equals, that with the least `cost` goes.
    """
    left = related & ~np.outer(kept, kept)
    degree, gone = left.sum(axis=1), {}
    while degree.any():
        partners = left[degree == 1].any(axis=0) | left[kept].any(axis=0)
        free = partners & ~kept if (partners & ~kept).any() else (degree > 0) & ~kept
        i = int(max(np.flatnonzero(free), key=lambda i: (degree[i], -cost[i], i)))
        gone[i] = int(left[i].argmax())
        degree -= left[i]
        left[i] = left[:, i] = degree[i] = 0
    return gone


def _components(calls: SampleCalls) -> np.ndarray:
    """(2, samples): the first principal components of the standardised genotypes (Patterson et al. 2006)."""
    step = -(-len(calls.place) // PCA_SNPS)
    dosage, made = calls.dosage[::step], calls.made[::step]
    mean = (dosage.sum(axis=1) / made.sum(axis=1).clip(1)).astype(np.float32)[:, None]
    scaled = (dosage - mean) * made / np.sqrt(mean * (1 - mean / 2)).clip(1e-6)
    values, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    axes = (vectors[:, -2:] * np.sqrt(values[-2:].clip(0))).T[::-1]
    return axes * np.sign(axes[[0, 1], np.abs(axes).argmax(axis=1)])[:, None]


def screen_samples(calls: SampleCalls, keep: Collection[str]) -> tuple[dict[str, str], dict[str, list]]:
    """The cause for each sample that does not belong and is not to be kept, and the report's table."""
    names = calls.names
    if len(names) < 2 or len(calls.place) < MIN_SNPS:
        return {}, {}
    pairs = compare(calls)
    kin, copies = kinship(calls, pairs), _copies(calls, pairs)
    kept = np.array([name in keep for name in names])
    causes = {i: cause for i, cause in _strangers(calls, pairs).items() if not kept[i]}
    related = _relatives(calls, pairs, kin) | copies
    parents = _parents(calls, pairs, related)
    related |= parents
    related[list(causes)] = related[:, list(causes)] = False
    missing = 1 - calls.made.mean(axis=0)
    # Among equals: spare a population's only sample, then take the one with more kin, then with fewer calls.
    cost = len(names) * (np.bincount(calls.home)[calls.home] == 1) - (kin > CLOSE).sum(axis=1) - missing
    for i, j in _fewest(related, cost, kept).items():
        if copies[i, j] or parents[i, j]:
            causes[i] = f"{'duplicate' if copies[i, j] else 'parent or child'} of {names[j]}"
        else:
            degree = next(word for word, bound in DEGREES.items() if kin[i, j] > bound)
            causes[i] = f"{degree} of {names[j]} (kinship {kin[i, j]:.2f})"
    left_out = {names[i]: causes[i] for i in sorted(causes)}
    return left_out, _table(calls, pairs, kin, missing, left_out) if len(names) > 2 else {}


def _table(
    calls: SampleCalls, pairs: Pairs, kin: np.ndarray, missing: np.ndarray, left_out: Mapping[str, str]
) -> dict[str, list]:
    # Data without heterozygotes gets Weir and Goudet's (2017) kinship, relative to the usual pair.
    by_distance = 1 - pairs.distance / (_quantile(pairs.distance) or np.nan)
    shown = np.nan_to_num(by_distance if np.isnan(kin).all() else kin, nan=-np.inf)
    (pc1, pc2), known = _components(calls).astype(float), np.isfinite(shown).any(axis=1)
    return {
        "sample": calls.names,
        "population": [calls.populations[home] for home in calls.home],
        "pc1": pc1.round(4).tolist(),
        "pc2": pc2.round(4).tolist(),
        "heterozygosity": calls.heterozygosity.round(4).tolist(),
        "missing": missing.round(4).tolist(),
        "closest": np.where(known, np.array(calls.names)[shown.argmax(axis=1)], "").tolist(),
        "kinship": np.where(known, shown.max(axis=1), 0).round(4).tolist(),
        "left_out": [left_out.get(name, "") for name in calls.names],
    }
