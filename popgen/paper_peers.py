"""The peers that see only the frequency spectrum: a fit by moments, and the spectrum for fastsimcoal."""

import functools
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from .compiled import population_bits
from .compute import using_threads
from .errors import PopgenError
from .fit_setup import set_up
from .gan_statistics import evaluate
from .genome_store import Genome
from .intervals import bases, contains
from .paper_plan import PeerSpec
from .runs import open_run
from .sim_models import GENOME_PARAMETERS, ImpossibleHistory, Model, Space
from .spec import SpecSource, load_spec
from .storage import write_json

FORMAT = "popgen-peer/1"
OBS = "jointMAFpop1_0.obs"
_SNPS_AT_ONCE = 1_000_000
#: The search scores this many points and climbs from the best few, on a spectrum of fewer haplotypes.
_POINTS, _STARTS = 32, 4
_SEARCH_HAPLOTYPES, _CLIMB_HAPLOTYPES = 12, 32
#: Of finite differences in the unit cube: long enough to rise above the error of moments' integration.
_STEP = 5e-4
#: A residual for histories that cannot exist, far above any other; and a floor that keeps logarithms finite.
_IMPOSSIBLE, _MIN_EXPECTED_SNPS = 1e6, 1e-9


def joint_spectrum(genome: Genome) -> np.ndarray:
    """Callable SNPs by their count of ALT alleles in each population; an axis has haplotypes + 1 entries."""
    if genome.missing is not None or genome.min_count > 1 or genome.min_frequency:
        raise PopgenError(
            "the frequency spectrum needs genotypes with no missing calls and no frequency filter"
        )
    sizes = list(genome.populations.values())
    members = population_bits(sizes)
    spectrum = np.zeros([size + 1 for size in sizes])
    for start in range(0, len(genome.position), _SNPS_AT_ONCE):
        rows = slice(start, start + _SNPS_AT_ONCE)
        alleles = genome.alleles[rows][contains(genome.callable, genome.position[rows])]
        np.add.at(spectrum, tuple(np.bitwise_count(alleles & own).sum(axis=1) for own in members), 1)
    return spectrum


def folded(spectrum: np.ndarray) -> np.ndarray:
    """By the allele that is minor over all populations. Sites at one half are shared between both entries."""
    count = np.indices(spectrum.shape).sum(axis=0)
    return (spectrum + np.flip(spectrum)) * (1 + np.sign(count.max() - 2 * count)) / 2


def write_obs(path: Path, genome: Genome) -> None:
    """Two populations' spectrum as fastsimcoal's `*_jointMAFpop1_0.obs`: a row for each count in the second.

    The first entry counts the callable bases without a SNP, which fastsimcoal needs for absolute sizes.
    """
    spectrum = folded(joint_spectrum(genome))
    spectrum[0, 0] = bases(genome.callable) - spectrum.sum()
    lines = ["1 observations", "".join(f"\td0_{count}" for count in range(len(spectrum)))]
    for count, row in enumerate(spectrum.T):
        lines.append("\t".join([f"d1_{count}", *(f"{value:.15g}" for value in row)]))
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")


def _projected(spectrum: np.ndarray, sizes: list[int]) -> np.ndarray:
    for axis, size in enumerate(sizes):
        whole = spectrum.shape[axis] - 1
        chance = stats.hypergeom.pmf(np.arange(size + 1)[:, None], whole, np.arange(whole + 1), size)
        spectrum = np.moveaxis(np.tensordot(chance, spectrum, (1, axis)), 0, axis)
    return spectrum


def _deviance_residuals(
    observed: np.ndarray, length: int, model: Model, space: Space
) -> Callable[[np.ndarray], np.ndarray]:
    """A function of a point in the unit cube. Its squares sum to the folded spectrum's deviance."""
    try:
        import moments
    except ImportError:
        raise PopgenError("moments is not installed; `pip install moments-popgen` brings it") from None
    sizes = [size - 1 for size in observed.shape]
    used = folded(np.ones(observed.shape)) > 0
    used.flat[0] = False
    counts = folded(observed)[used]

    def residuals(unit: np.ndarray) -> np.ndarray:
        values = space.values(unit)
        try:
            graph = model.graph(values)
        except ImpossibleHistory:
            return np.full(len(counts), _IMPOSSIBLE)
        expected = moments.Demes.SFS(
            graph, sampled_demes=list(model.samples), sample_sizes=sizes, u=float(values["mut"]), L=length
        )
        expected = np.maximum(np.nan_to_num(folded(expected.data)[used]), _MIN_EXPECTED_SNPS)
        return np.sign(counts - expected) * np.sqrt(2 * special.kl_div(counts, expected).clip(0))

    return residuals


def _climb(
    residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray, *, near: bool = False
) -> tuple[float, np.ndarray]:
    """The least deviance found, and where. From `near` the optimum, the start's slopes serve every step."""

    # The cube is shifted to [1, 2], because the solver's first step is as long as its start is far from 0.
    @functools.cache
    def at(*point: float) -> np.ndarray:
        return residuals(np.array(point) - 1)

    def slopes(point: np.ndarray) -> np.ndarray:
        point = start + 1 if near else point
        steps = np.diag(np.where(point < 1.5, _STEP, -_STEP))
        return np.column_stack([(at(*point + step) - at(*point)) / step.sum() for step in steps])

    found = optimize.least_squares(
        lambda point: at(*point), start + 1, slopes, (1, 2), xtol=1e-4, ftol=1e-5, max_nfev=5 if near else 25
    )
    return 2 * found.cost, found.x - 1


def fit_moments(genome: Genome, model: Model, space: Space, seed: int) -> dict[str, float]:
    """Maximise the composite likelihood of the folded joint spectrum with moments (Jouganous et al. 2017).

    Returns the free parameters of the history. The spectrum cannot tell those of the genome, such as `reco`;
    `mut` keeps its fixed value or its default. The best of several climbs on a small projection of the
    spectrum goes on with a larger one, and ends on all haplotypes, where a spectrum costs seconds.
    """
    free = {name: parameter for name, parameter in space.free.items() if name not in GENOME_PARAMETERS}
    history = Space(free, {k: v for k, v in (model.defaults() | space.fixed).items() if k not in free})
    spectrum, sizes = joint_spectrum(genome), list(genome.populations.values())
    small, larger, whole = (
        _deviance_residuals(
            _projected(spectrum, [min(size, most) for size in sizes]), bases(genome.callable), model, history
        )
        for most in (_SEARCH_HAPLOTYPES, _CLIMB_HAPLOTYPES, max(sizes))
    )
    points = stats.qmc.Sobol(len(free), rng=np.random.default_rng(seed)).random(_POINTS)
    starts = sorted(points, key=lambda point: (small(point) ** 2).sum())[:_STARTS]
    _, best = min((_climb(small, start) for start in starts), key=lambda found: found[0])
    _, best = _climb(larger, best)
    _, best = _climb(whole, best, near=True)
    return {name: value for name, value in history.values(best).items() if name in free}


def peer(
    spec: SpecSource,
    *,
    out: Path,
    seed: int | None = None,
    threads: int | None = None,
    cache: Path | None = None,
) -> dict[str, Any]:
    """Like `popgen.fit`. With two populations the folder also gets their spectrum in fastsimcoal's format."""
    resolved, outputs = load_spec(PeerSpec, spec, seed=seed), ("statistics.json", OBS)
    with (
        open_run(out, resolved, outputs=outputs, cache=cache, module=__name__) as run,
        using_threads(threads),
    ):
        if run.finished:
            return run.finished
        setup = set_up(resolved, run.cache)
        generator, space, truth = setup.generator, setup.space, setup.truth
        genome, model, started = generator.layout.genome, generator.model, run.seconds
        estimates = resolved.estimates or fit_moments(genome, model, space, resolved.seed)
        seconds = run.seconds - started
        # The spectrum says nothing of recombination: as in the paper, these simulations get the true rate.
        known = {"reco": truth["reco"]} if truth else {}
        scenario = generator.scenario(model.defaults() | space.fixed | known | estimates)
        statistics = evaluate(generator, scenario, resolved.S, resolved.evaluation_windows, run.rng(5))
        write_json(run.staged("statistics.json"), statistics)
        if len(genome.populations) == 2:
            with run.output(OBS) as path:
                write_obs(path, genome)
        return run.finish(
            {
                "format": FORMAT,
                "model": model.name,
                "method": "published" if resolved.estimates else "moments",
                "moments": None if resolved.estimates else metadata.version("moments-popgen"),
                "parameters": {name: {"estimate": value} for name, value in estimates.items()},
                "estimation_seconds": seconds,
                "truth": truth,
                "data": genome.summary | {"populations": genome.populations, "simulated": bool(truth)},
            }
        )
