"""Contig names and sets of intervals.

While a genome is prepared, a place in it is one integer: `contig << SHIFT | position`, from 0. A set of
intervals is an int64 array (M, 2) of sorted, disjoint, half-open pairs of places.
"""

import re

import numpy as np

SHIFT = 40
MAX_POSITION = 10**12
POSITION_BITS = (1 << SHIFT) - 1


def contig_key(name: str) -> str:
    """What the spellings of a contig's name share: `chr1`, `Chr01` and `1`; `chrM` and `MT`."""
    key = re.sub(r"^chr(omosome)?_?(?=.)", "", name.strip().casefold())
    return "mt" if key == "m" else re.sub(r"^0+(?=[0-9]+$)", "", key)


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `scaffold_2` before `scaffold_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,30})", name))], name


def runs(names: np.ndarray) -> tuple[list[str], np.ndarray]:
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
