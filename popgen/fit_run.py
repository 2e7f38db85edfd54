"""`popgen fit`: from a spec to a run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .compute import using_threads
from .errors import is_warning
from .fit_shorthand import SAVED_SPEC, Shorthand, spec_text
from .fit_spec import FitSpec
from .spec import SpecSource, load_spec


def fit(
    spec: SpecSource,
    *,
    out: str | Path,
    seed: int | None = None,
    threads: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    cache: str | Path | None = None,
) -> dict[str, Any]:
    """Fit a demographic model, write the run folder `out`, and return the content of its `result.json`.

    `spec` is a YAML file or a mapping with the same keys, and `overrides` changes its dotted keys. An
    interrupted run resumes. A finished one is returned as it is, unless `force` replaces it. Runs that name
    the same `cache` folder prepare their data once.
    """
    resolved = load_spec(FitSpec, spec, overrides, seed)
    # Late, so that a slip in the spec is reported at once.
    from .fit_steps import OUTPUTS, carry_out
    from .runs import open_run

    saves = isinstance(spec, Shorthand)
    outputs = (*OUTPUTS, SAVED_SPEC) if saves else OUTPUTS
    with (
        open_run(out, resolved, outputs=outputs, force=force, cache=cache, module=__name__) as run,
        using_threads(threads),
    ):
        if run.finished:
            return run.finished
        if saves:
            with run.output(SAVED_SPEC) as path:
                path.write_text(spec_text(resolved), encoding="utf-8")
        result = carry_out(run, resolved)
        result["notes"].sort(key=is_warning, reverse=True)
        return run.finish(result)


def check_fit(
    spec: SpecSource, *, threads: int | None, overrides: Mapping[str, Any] | None, cache: Path
) -> dict[str, Any]:
    """See `popgen.check`."""
    resolved = load_spec(FitSpec, spec, overrides)
    from .fit_check import survey

    with using_threads(threads):
        return survey(resolved, cache)
