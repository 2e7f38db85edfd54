"""Files that are whole or absent: atomic writes, checksums, format versions and prepared inputs."""

import errno
import functools
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import h5py
import numpy as np

from .errors import PopgenError
from .provenance import Watch, code_digest, file_stamp
from .spec import input_files

log = logging.getLogger(__name__)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except (OSError, RuntimeError) as error:
        # HDF5 reports a failed write as either type, with the cause only in its text.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in str(error):
                raise PopgenError(
                    f"{path}: {os.strerror(code)}. Make room and run the same command again to resume."
                ) from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def checksum(path: Path) -> str:
    """SHA-256 of a file, computed once a process while the file stays the same."""
    return _checksum(path.resolve(), file_stamp(path))


@functools.cache
def _checksum(path: Path, stamp: tuple[int, int]) -> str:
    return _sha256(path)


def _sha256(path: Path) -> str:
    watch = Watch([path])
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    watch.check()
    return digest


def record_of(path: Path) -> Path:
    """Where the checksum of a file that popgen wrote is kept."""
    return path.parent / ".popgen" / f"{path.name}.sha256"


def is_intact(path: Path) -> bool:
    """Whether popgen wrote this file, and nothing has changed it since."""
    record = record_of(path)
    return path.is_file() and record.is_file() and checksum(path).encode() in record.read_bytes().split()


def check_replaceable(path: Path, force: bool) -> None:
    """Refuse to write over a file, unless it is popgen's own, unchanged, and `force` is given."""
    if not path.exists():
        return
    if not is_intact(path):
        why = "was changed after popgen wrote it"
        if not record_of(path).exists():
            why = "exists, and popgen has no record of writing it"
        raise PopgenError(f"{path}: {why}, so it is not replaced. Move it away, or choose another --out.")
    if not force:
        raise PopgenError(f"{path}: exists. Choose another --out, or add --force to replace it.")


def set_aside(path: Path) -> None:
    """Move a file that may hold someone's work into `replaced/` beside it, under a name that is free."""
    folder = path.parent / "replaced"
    folder.mkdir(exist_ok=True)
    names = (f"{number}-{path.name}" if number > 1 else path.name for number in itertools.count(1))
    kept = path.rename(next(folder / name for name in names if not (folder / name).exists()))
    log.warning("%s may hold changes of yours, and is kept as %s", path, kept)


@contextmanager
def recorded(path: Path) -> Iterator[Path]:
    """Like `atomic`, and the file's checksum is recorded. A file in the way is kept, unless it is intact."""
    with atomic(path) as scratch:
        yield scratch
        # The record names the old content too, so that it holds on both sides of the renaming.
        digests = [_sha256(scratch)]
        if is_intact(path):
            digests.append(checksum(path))
        elif path.exists():
            set_aside(path)
        write_file(record_of(path), "\n".join([*digests, ""]))


def plain(value: Any, *, path: Callable[[Path], str] = str) -> Any:
    """`value` as strict JSON data: arrays become lists, NaN and infinity null, paths `path(them)`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item, path=path) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, path=path) for item in value]
    if isinstance(value, Path):
        return path(value)
    return None if isinstance(value, float) and not np.isfinite(value) else value


def fingerprint(settings: Any) -> str:
    """A digest of settings in which each path stands for its file's content. Order of keys counts."""
    return hashlib.sha256(json.dumps(plain(settings, path=checksum)).encode()).hexdigest()


def json_text(value: Any) -> str:
    return json.dumps(plain(value), indent=1) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_file(path, json_text(value))


def read_json(path: Path, expected_format: str | None = None) -> Any:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise PopgenError(f"{path}: not valid JSON ({error})") from None
    if expected_format:
        check_format(path, stored.get("format") if isinstance(stored, dict) else None, expected_format)
    return stored


def check_format(path: Path, found: Any, expected: str) -> None:
    """Refuse a stored file of another kind or version. Formats read `popgen-KIND/VERSION`."""
    if found != expected:
        raise PopgenError(f"{path}: its format is {found!r}, and this version of popgen reads {expected!r}")


@contextmanager
def new_hdf5(path: Path, format_name: str) -> Iterator[h5py.File]:
    """A file in which a full disk raises OSError. HDF5 crashes if a write fails in its own driver, or as a
    dataset's cached chunks are released; so it writes through a Python file, and caches none."""
    with path.open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        file.attrs["format"] = format_name
        yield file


def open_hdf5(path: Path, expected_format: str) -> h5py.File:
    """Open one of our HDF5 files for reading, after checking its `format` attribute."""
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise PopgenError(f"{path}: cannot be read as HDF5 ({error})") from None
    check_format(path, file.attrs.get("format"), expected_format)
    return file


def prepared(folder: Path, kind: str, settings: Any, build: Callable[[Path], None]) -> Path:
    """The HDF5 file that `build` writes for these settings and inputs, made again only if it is damaged.

    `settings` must hold all that the content depends on, but for the code: `build`'s module and those that
    it imports count by themselves. Runs that start together wait for the first to finish the file.
    """
    inputs = Watch(input_files(settings))
    code = code_digest((build.func if isinstance(build, functools.partial) else build).__module__)
    path = folder / f"{kind}-{fingerprint([settings, code])[:24]}.h5"
    if is_intact(path):
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / f".{path.name}.lock"):
        for left_by_a_kill in folder.glob(f".partial-*-{path.name}*"):
            left_by_a_kill.unlink()
        if not is_intact(path):
            if path.exists():
                log.warning("%s is damaged, and is prepared again", path)
                path.unlink()
            with recorded(path) as scratch:
                build(scratch)
                inputs.check()
    return path
