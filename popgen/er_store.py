"""forecast.h5: written a block at a time, and read by rows."""

import os
import time
from pathlib import Path

import h5py
import numpy as np

from .compute import thread_count, thread_map, track
from .er_data import (
    BASES,
    Bands,
    Experiment,
    Forecaster,
    blocks,
)
from .er_moments import interval
from .runs import Run
from .storage import new_hdf5, open_hdf5

FORMAT = "popgen-forecast/1"
CHECKPOINT_SECONDS = 10
#: An interval that ends this near 0 or 1 includes loss or fixation.
LOSS_THRESHOLD = 0.001


def write_forecast(run: Run, data: Experiment, method: Forecaster, generations: np.ndarray) -> Path:
    """Write forecast.h5 a block at a time, so that an interrupted run goes on where it stopped."""
    path = run.staged("forecast.h5")
    groups = {"": generations} | ({"past/": data.samples.times} if method.denoises else {})
    saved = run.load("forecast")
    if saved is None:
        with run.output("forecast.h5") as scratch:
            _lay_out(scratch, data, groups)

    def compute(rows: slice) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for group, belief in zip(groups, method.beliefs(rows), strict=True):
            bands = Bands(belief.mean, belief.sd, *interval(belief.mean, belief.sd, LOSS_THRESHOLD))
            arrays |= {group + name: v.astype(np.float32) for name, v in bands._asdict().items()}
        return arrays

    done, last_saved = saved["rows"] if saved else 0, time.monotonic()
    todo = [rows for rows in blocks(len(data), method.block) if rows.start >= done]
    with (
        path.open("r+b") as raw,
        h5py.File(raw, "r+") as file,
        track(None, "Forecasting", total=len(data), done=done) as bar,
    ):
        for turn in blocks(len(todo), thread_count() if method.threaded else 1):
            results = thread_map(compute, todo[turn]) if method.threaded else map(compute, todo[turn])
            for rows, arrays in zip(todo[turn], results, strict=True):
                for name, values in arrays.items():
                    file[name][rows] = values
                bar.update(rows.stop - rows.start)
            if turn.stop == len(todo) or time.monotonic() > last_saved + CHECKPOINT_SECONDS:
                file.flush()
                os.fsync(raw.fileno())
                run.save("forecast", {"rows": rows.stop})
                last_saved = time.monotonic()
    return path


def _lay_out(path: Path, data: Experiment, groups: dict[str, np.ndarray]) -> None:
    """All of the file but its values. Filling them in changes no metadata, so a kill cannot damage it."""
    with new_hdf5(path, FORMAT) as file:
        names = np.array([name.encode() for name in data.contigs])
        file["chrom"] = names.astype(h5py.string_dtype(length=names.itemsize))[data.contig]
        file["pos"] = data.pos
        file["allele"], file["other_allele"] = BASES.astype("S1")[data.alleles.T]
        file["replicate"] = np.array(data.samples.replicates, h5py.string_dtype())
        for group, generations in groups.items():
            file[group + "generation"] = generations
            shape = (len(data), len(data.samples.replicates), len(generations))
            for name in Bands._fields:
                file.create_dataset(group + name, shape, np.float32)[-1] = 0
    # A disk that is too small shows now, not after the work.
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)


def read_rows(path: Path, name: str, rows: np.ndarray) -> np.ndarray:
    """Some SNPs of an array of forecast.h5, such as `past/mean`, in the order of `rows`."""
    with open_hdf5(path, FORMAT) as file:
        stored = file[name]
        values = np.empty((len(rows), *stored.shape[1:]), np.float32)
        for block in np.unique(rows // 1024):
            inside = np.flatnonzero(rows // 1024 == block)
            first, last = rows[inside].min(), rows[inside].max()
            values[inside] = stored[first : last + 1][rows[inside] - first]
        return values


def read_bands(path: Path, rows: np.ndarray, group: str = "") -> Bands:
    return Bands(*(read_rows(path, group + name, rows) for name in Bands._fields))
