"""Contig names and sets of intervals.

While a genome is prepared, a place in it is one integer: `contig << SHIFT | position`, from 0. A set of
intervals is an int64 array (M, 2) of sorted, disjoint, half-open pairs of places.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .errors import PopgenError, some

SHIFT = 40
MAX_POSITION = 10**12
POSITION_BITS = (1 << SHIFT) - 1


def contig_key(name: str) -> str:
    """What the spellings of a contig's name share: `chr1`, `Chr01` and `1`; `chrM` and `MT`."""
    key = re.sub(r"^chr(omosome)?_?(?=.)", "", name.strip().casefold())
    return "mt" if key == "m" else re.sub(r"^0+(?=[0-9]+$)", "", key)


class ContigFilter:
    """The contigs that a spec's `contigs` and `exclude_contigs` leave."""

    def __init__(self, contigs: list[str], exclude_contigs: list[str]) -> None:
        self._given = {"contigs": contigs, "exclude_contigs": exclude_contigs}
        self._only, self._not = (set(map(contig_key, names)) for names in self._given.values())

    def wants(self, name: str) -> bool:
        key = contig_key(name)
        return key not in self._not and (not self._only or key in self._only)

    def check_names(self, met: Collection[str], declared: Iterable[str] = ()) -> list[str]:
        """Refuse names that match no contig of the records or the header. Returns notes on those let pass."""
        known, notes = set(map(contig_key, [*met, *declared])), []
        for setting, given in self._given.items():
            unknown = [name for name in given if contig_key(name) not in known]
            if unknown and (setting == "contigs" or unknown == given):
                raise PopgenError(
                    f"data.{setting}: no contig {some(unknown)} in the data, which holds {some(met)}"
                )
            if unknown:
                notes.append(f"`exclude_contigs` names {some(unknown)}, which the data does not hold.")
        return notes


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `scaffold_2` before `scaffold_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,30})", name))], name


def runs(names: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Runs of equal neighbours: the name and the length of each."""
    starts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
    return names[starts].tolist(), np.diff(starts, append=len(names))


def union(intervals: np.ndarray) -> np.ndarray:
    """The set of intervals that covers the same bases as these, which may overlap and be in any order."""
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    if not len(intervals):
        return intervals
    starts, ends = np.sort(intervals[:, 0], kind="stable"), np.sort(intervals[:, 1], kind="stable")
    apart = starts[1:] > ends[:-1]
    return np.column_stack([starts[np.r_[True, apart]], ends[np.r_[apart, True]]])


def joined(intervals: np.ndarray, hole: int) -> np.ndarray:
    """A set of intervals with its holes of up to this length filled, within each contig."""
    apart = (intervals[1:, 0] - intervals[:-1, 1] > hole) | (np.diff(intervals[:, 0] >> SHIFT) > 0)
    return np.column_stack([intervals[np.r_[True, apart], 0], intervals[np.r_[apart, True], 1]])


def complement(intervals: np.ndarray) -> np.ndarray:
    holes = np.r_[0, intervals.ravel(), np.iinfo(np.int64).max].reshape(-1, 2)
    return holes[holes[:, 1] > holes[:, 0]]


def intersection(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The bases in both sets. Intervals that touch are not joined."""
    first = np.searchsorted(other[:, 1], one[:, 0], side="right")
    count = np.searchsorted(other[:, 0], one[:, 1], side="left") - first
    i = np.repeat(np.arange(len(one)), count)
    j = np.arange(len(i)) + np.repeat(first - (np.cumsum(count) - count), count)
    return np.column_stack([np.maximum(one[i, 0], other[j, 0]), np.minimum(one[i, 1], other[j, 1])])


def contains(intervals: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.searchsorted(intervals.ravel(), places, side="right") % 2 == 1


def bases(intervals: np.ndarray) -> int:
    return int((intervals[:, 1] - intervals[:, 0]).sum())


class Bases:
    """Sorted, disjoint intervals, with a coordinate that counts only the bases inside them."""

    def __init__(self, intervals: np.ndarray) -> None:
        self.intervals = np.ascontiguousarray(intervals)
        self._starts, self._ends = np.ascontiguousarray(self.intervals.T)
        self._before = np.append(0, np.cumsum(self._ends - self._starts))
        self.total = int(self._before[-1])

    def before(self, position: np.ndarray) -> np.ndarray:
        """How many of the bases lie before each position."""
        i = (np.searchsorted(self._starts, position, side="right") - 1).clip(0)
        return self._before[i] + position.clip(self._starts[i], self._ends[i]) - self._starts[i]

    def nth(self, rank: np.ndarray) -> np.ndarray:
        """The position of the base with this many before it."""
        i = (np.searchsorted(self._before, rank, side="right") - 1).clip(0, len(self._starts) - 1)
        return self._starts[i] + rank - self._before[i]
