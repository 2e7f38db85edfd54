"""Cores and devices: how many threads work, where the networks run, and bars that show their progress."""

import contextlib
import functools
import logging
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TypeVar

from tqdm import tqdm

from .errors import PopgenError

T = TypeVar("T")
R = TypeVar("R")

_threads: int | None = None
#: Within `using_threads`: what must be undone to leave the caller's process as it was.
_undo: contextlib.ExitStack | None = None


def thread_count() -> int:
    """The threads in use: those asked for, or every core that this process may run on."""
    if _threads:
        return _threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Work on `count` threads. BLAS gets one, so that sums do not depend on the number of cores.

    TensorFlow is deterministic within the block. Afterwards the caller's own settings hold again.
    """
    import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that the limit reaches it)
    from threadpoolctl import threadpool_limits

    global _threads, _undo
    if count is not None and count < 1:
        raise PopgenError(f"threads: expected 1 or more, found {count}")
    before = _threads, _undo
    try:
        with threadpool_limits(1, "blas"), contextlib.ExitStack() as undo:
            _threads, _undo = count or _threads, undo
            # Keras seeds each new layer from Python's own generator.
            undo.callback(random.setstate, random.getstate())
            _make_tensorflow_deterministic()
            yield
    finally:
        _threads, _undo = before


def _make_tensorflow_deterministic() -> None:
    """Until `using_threads` ends, if TensorFlow is loaded."""
    if _undo and "tensorflow" in sys.modules:
        from tensorflow.python.framework import config

        if not config.is_op_determinism_enabled():
            config.enable_op_determinism()
            _undo.callback(config.disable_op_determinism)


@functools.cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` over the threads, for functions that release the GIL. Calls must not nest."""
    if thread_count() == 1:
        return list(map(function, items))
    return list(_pool(thread_count()).map(function, items))


@contextlib.contextmanager
def _quiet_native_code() -> Iterator[None]:
    """TensorFlow's start-up notes go to the descriptor itself, before any log level applies."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


@functools.cache
def load_keras() -> ModuleType:
    """Import Keras, late because it takes seconds. Call this before a module defines layers."""
    for name, value in {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3"}.items():
        if name not in os.environ:
            os.environ[name] = value
            if _undo:
                _undo.callback(os.environ.pop, name, None)
    with _quiet_native_code():
        import keras

        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            # These are refused if the caller's own code has already started TensorFlow.
            with contextlib.suppress(RuntimeError):
                tf.config.threading.set_intra_op_parallelism_threads(thread_count())
                tf.config.threading.set_inter_op_parallelism_threads(min(2, thread_count()))
                for gpu in tf.config.list_physical_devices("GPU"):
                    tf.config.experimental.set_memory_growth(gpu, True)
            _make_tensorflow_deterministic()
    return keras


def choose_device(wanted: str) -> str:
    """`gpu` or `cpu`, for a spec's `device`. Only `gpu`, or NVIDIA's driver, is worth the wait for Keras."""
    if wanted == "cpu" or (wanted == "auto" and not shutil.which("nvidia-smi")):
        return "cpu"
    if load_keras().backend.backend() == "tensorflow":
        import tensorflow as tf

        found = bool(tf.config.list_physical_devices("GPU"))
    else:
        found = any(name.startswith("gpu") for name in load_keras().distribution.list_devices())
    if wanted == "gpu" and not found:
        raise PopgenError("device: the spec demands a GPU, and none was found. Set `device: auto` to go on.")
    return "gpu" if found else "cpu"


log = logging.getLogger(__name__)


def track(
    items: Iterable | None, what: str, *, total: float | None = None, done: float = 0, unit: str = "step"
) -> tqdm:
    """Iterate over `items` with a bar or, given None, return a bar to `update`. `done` is a resumed start.

    It is silent unless the `popgen` logger shows INFO.
    """
    live = sys.stderr.isatty()
    return tqdm(
        items,
        desc=what,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        disable=not log.isEnabledFor(logging.INFO),
        leave=False,
        delay=1 if live else 10,
        mininterval=0.2 if live else 20,
        maxinterval=60,
        bar_format="{desc}: {percentage:3.0f}% " + ("|{bar}| " if live else "") + "{remaining} left{postfix}",
    )
