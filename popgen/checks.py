"""`popgen check`: all that a spec and its data hold, before any long run."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .spec import SpecSource, read_spec, user_path


def check(
    spec: SpecSource,
    *,
    threads: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    cache: str | Path | None = None,
) -> dict[str, Any]:
    """Validate a spec of either kind and read its data.

    Returns what was kept and dropped (`data`), `notes` and `expected_seconds`. With a `cache` folder the
    prepared data is kept there, for a run to reuse.
    """
    document = read_spec(spec, overrides)
    data = document.get("data")
    is_fit = {"model", "infer"} & document.keys() or (
        isinstance(data, dict) and "vcf" in data and "design" not in data
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = user_path(cache or scratch)
        if is_fit:
            from .gan_fit import check_fit

            return check_fit(spec, threads=threads, overrides=overrides, cache=folder)
        from .er_run import check_forecast

        return check_forecast(spec, threads=threads, overrides=overrides, cache=folder)
