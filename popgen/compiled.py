"""What all of popgen's Numba code shares: its cache, haplotypes packed as bits, and random numbers.

Importing this module sets up the cache, for popgen's functions only. Numba's own renews a function only when
its file changes, though the machine code also holds what it takes from other files; and it fails where it
finds no folder to write to.
"""

import functools
import math
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
from numba import extending, njit, types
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


ONE = np.uint64(1)
#: The first haplotype of each diploid sample in a word.
EVEN_BITS = np.uint64(0x5555555555555555)
#: `njit` for loops that allocate nothing, and so can go without reference counts.
bare_njit: Any = functools.partial(njit, cache=True, nogil=True, _nrt=False)  # type: ignore[call-overload]
#: For their small steps, which are compiled as part of the caller.
inlined: Any = njit(_nrt=False, error_model="numpy", forceinline=True)  # type: ignore[call-overload]
intrinsic: Any = extending.intrinsic


@intrinsic
def popcount(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_context: Any, _word: Any) -> Any:
    """The index of the lowest set bit."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), generate


def pack(matrix: np.ndarray) -> np.ndarray:
    """(..., haplotypes) of 0 and 1 as (..., words): haplotype h is bit h % 64 of word h // 64."""
    packed = np.packbits(matrix.astype(bool), axis=-1, bitorder="little")
    padded = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view(np.uint64)


def unpack(words: np.ndarray, haplotypes: int) -> np.ndarray:
    """The inverse of `pack`, as uint8."""
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), -1, haplotypes, bitorder="little")


@njit(inline="always")
def uniform(state: np.ndarray) -> float:
    """A number strictly between 0 and 1, by SplitMix64 (Steele et al. 2014) on `state[0]`."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 4503599627370496.0


@njit(inline="always")
def exponential(state: np.ndarray) -> float:
    return -math.log(uniform(state))


def new_state(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**64, size=1, dtype=np.uint64)


def population_bits(sizes: Collection[int]) -> np.ndarray:
    """(populations, words): the haplotypes of each population, when they follow one another."""
    return pack(np.repeat(np.eye(len(sizes)), list(sizes), axis=1))
