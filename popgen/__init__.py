"""Generative population genetics: demographic fits from genomes, forecasts from Pool-Seq time series."""

import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from .errors import PopgenError
from .provenance import ImportObserver

__version__ = "0.2.0"

sys.meta_path.insert(0, ImportObserver())

# Imported on first use, so that help and spec errors come at once.
_HOMES = {
    "compare": "fit_compare",
    "fit": "fit_run",
    "forecast": "er_run",
    "simulate": "fit_export",
}
__all__ = ["PopgenError", "check", "compare", "fit", "forecast", "simulate"]


def check(
    spec: str | Path | Mapping[str, Any],
    *,
    threads: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    cache: str | Path | None = None,
) -> dict[str, Any]:
    """Validate a spec of either kind and read its data.

    Returns what was kept and dropped (`data`), `notes` and `expected_seconds`. With a `cache` folder the
    prepared data is kept there, for a run to reuse.
    """
    from .spec import read_spec, user_path

    document = read_spec(spec, overrides)
    data = document.get("data")
    is_fit = {"model", "infer", "fixed", "study"} & document.keys() or (
        isinstance(data, dict) and {"vcf", "spectrum"} & data.keys() and "design" not in data
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = user_path(cache or scratch)
        if is_fit:
            from .fit_run import check_fit

            return check_fit(spec, threads=threads, overrides=overrides, cache=folder)
        from .er_run import check_forecast

        return check_forecast(spec, threads=threads, overrides=overrides, cache=folder)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'popgen' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
