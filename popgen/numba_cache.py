"""Numba's cache for popgen's own functions. Importing this module sets it up; other code's is left alone.

Numba renews a cached function only when its own file changes, though the machine code also holds the
functions and constants that it takes from other files. And it fails where it finds no folder to write to.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching

from .provenance import PACKAGE, code_digest


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory:
    """Private, and gone with the process: a cache holds code, so it cannot lie where others may write."""
    return tempfile.TemporaryDirectory(prefix="popgen-numba-")


class _Locator(caching._CacheLocator):
    """Uses the folder that Numba would, if there is one, and stamps a function with all that it imports."""

    def __init__(self, function: Callable, file: str) -> None:
        self._function, self._py_file = function, file
        others: list[Any] = [kind for kind in caching.CacheImpl._locator_classes if kind is not _Locator]
        usual = next(filter(None, (kind.from_function(function, file) for kind in others)), None)
        self._folder = usual.get_cache_path() if usual else _temporary_folder().name

    @classmethod
    def from_function(cls, py_func: Callable, py_file: str) -> "_Locator | None":
        return cls(py_func, py_file) if Path(py_file).parent == PACKAGE else None

    def get_cache_path(self) -> str:
        return self._folder

    def get_source_stamp(self) -> str:
        return code_digest(self._function.__module__)

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


caching.CacheImpl._locator_classes.insert(0, _Locator)
