"""Generative population genetics: demographic fits from genomes, forecasts from Pool-Seq time series."""

import sys
from importlib import import_module
from typing import Any

from .errors import PopgenError
from .provenance import ImportObserver

__version__ = "0.1.0"

sys.meta_path.insert(0, ImportObserver())

# Imported on first use, so that help and spec errors come at once.
_HOMES = {
    "check": "checks",
    "compare": "fit_compare",
    "fit": "gan_fit",
    "forecast": "er_run",
    "simulate": "fit_export",
}
__all__ = ["PopgenError", "check", "compare", "fit", "forecast", "simulate"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'popgen' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
