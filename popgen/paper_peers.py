"""Run folders for the peers: a fit by moments, or published estimates, with the annealer's statistics."""

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from .compute import using_threads
from .fit_setup import set_up
from .gan_statistics import evaluate
from .paper_moments import fit_moments, write_obs
from .paper_plan import PeerSpec
from .runs import open_run
from .spec import SpecSource, load_spec
from .storage import write_json

FORMAT = "popgen-peer/1"
OBS = "jointMAFpop1_0.obs"


def peer(
    spec: SpecSource,
    *,
    out: str | Path,
    seed: int | None = None,
    threads: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    cache: str | Path | None = None,
) -> dict[str, Any]:
    """Like `popgen.fit`. With two populations the folder also gets their spectrum in fastsimcoal's format."""
    resolved = load_spec(PeerSpec, spec, overrides, seed)
    with (
        open_run(
            out, resolved, outputs=("statistics.json", OBS), force=force, cache=cache, module=__name__
        ) as run,
        using_threads(threads),
    ):
        if run.finished:
            return run.finished
        generator, space, truth, _ = set_up(resolved, run.cache)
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
