"""Run folders: one owner at a time, checkpoints, provenance, and outputs that appear only when whole."""

import json
import logging
import os
import platform
import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from . import __version__
from .errors import PopgenError
from .provenance import code_digest
from .spec import RunSpec, input_files, user_path
from .storage import (
    atomic,
    check_format,
    check_replaceable,
    checksum,
    fingerprint,
    is_intact,
    plain,
    read_json,
    record_of,
    recorded,
    set_aside,
    write_json,
)

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = "popgen-checkpoint/1"
_AGAIN = "Choose another --out, or add --force to replace it."
_LIBRARIES = ("numpy", "scipy", "numba", "msprime", "demes", "keras", "tensorflow", "h5py", "pysam")


def read_result(folder: str | Path, expected_format: str | None = None) -> dict[str, Any]:
    """The `result.json` of a finished run."""
    path = user_path(folder) / "result.json"
    try:
        result = read_json(path)
    except (FileNotFoundError, NotADirectoryError):
        raise PopgenError(f"{folder}: not a finished run: it has no result.json") from None
    if not isinstance(result, dict) or not isinstance(result.get("provenance"), dict):
        raise PopgenError(f"{path}: not a result of popgen")
    if expected_format:
        check_format(path, result.get("format"), expected_format)
    return result


class Run:
    """A run in progress. All that it writes stays under `unfinished/` until `finish`."""

    def __init__(self, folder: Path, spec: RunSpec, cache: Path | None, module: str | None) -> None:
        self.folder = folder
        self.spec = spec
        self.code = code_digest(module)
        self._checksums = {path: checksum(path) for path in input_files(spec)}
        self.fingerprint = fingerprint(
            [spec.model_dump(), [self._checksums[path] for path in input_files(spec)]]
        )
        self._inputs_confirmed = False
        #: Where prepared inputs go.
        self.cache = cache or folder / "prepared"
        #: The result, if the folder already holds this very run, finished.
        self.finished: dict[str, Any] | None = None
        self._work = folder / "unfinished"
        #: The files of the finished run that this one replaces.
        self._replaced: list[str] = []
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Wall time so far, with that of earlier attempts up to their last checkpoint."""
        return time.monotonic() - self._started

    def rng(self, *stream: int) -> np.random.Generator:
        """The random stream with this number, derived from the spec's seed."""
        return np.random.default_rng([self.spec.seed, *stream])

    def save(self, name: str, state: dict[str, Any]) -> None:
        """Write a checkpoint. Values are NumPy arrays, or data that JSON can hold."""
        self._confirm_inputs()
        arrays: dict[str, Any] = {key: item for key, item in state.items() if isinstance(item, np.ndarray)}
        rest = json.dumps({key: item for key, item in state.items() if key not in arrays})
        with atomic(self._work / f"{name}.npz") as scratch:
            np.savez(scratch, _json=rest, **arrays)
        self._write_state()

    def load(self, name: str) -> dict[str, Any] | None:
        """The last checkpoint of this name, if there is one."""
        path = self._work / f"{name}.npz"
        if not path.exists():
            return None
        try:
            with np.load(path) as file:
                state = dict(file)
        except (zipfile.BadZipFile, ValueError, EOFError):
            raise PopgenError(f"{path}: this checkpoint is damaged; delete it and run again") from None
        return json.loads(state.pop("_json").item()) | state

    def staged(self, name: str) -> Path:
        """Where an output waits until the run finishes."""
        return self._work / "outputs" / name

    def output(self, name: str) -> AbstractContextManager[Path]:
        """Yield the path at which to write the output `name`."""
        return atomic(self.staged(name))

    def provenance(self) -> dict[str, Any]:
        """What made this run. Paths are relative to the run folder."""

        def relative(path: Path) -> str:
            return os.path.relpath(path, self.folder)

        versions = {"popgen": __version__, "python": platform.python_version()}
        return {
            "spec": plain(self.spec.model_dump(by_alias=True), path=relative),
            "seed": self.spec.seed,
            "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
            "code": self.code,
            "inputs": {relative(path): {"sha256": digest} for path, digest in self._checksums.items()},
            "fingerprint": self.fingerprint,
        }

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        """Move the outputs into place and write `result.json`, last, with the time and the provenance."""
        self._confirm_inputs()
        outputs = sorted(path.name for path in self.staged("").glob("[!.]*"))
        result = result | {"seconds": self.seconds, "files": outputs, "provenance": self.provenance()}
        write_json(self.staged("result.json"), result)
        self._clear_replaced()
        # Links, not moves: after a kill here, the resumed run still finds all that it had staged.
        for name in [*outputs, "result.json"]:
            with recorded(self.folder / name) as scratch:
                try:
                    scratch.hardlink_to(self.staged(name))
                except OSError:
                    shutil.copyfile(self.staged(name), scratch)
        shutil.rmtree(self._work)
        return read_result(self.folder)

    def _confirm_inputs(self) -> None:
        """A run has read its inputs before it first stores anything, so later edits do not reach it."""
        if not self._inputs_confirmed:
            self.spec.origin.inputs.check()
            self._inputs_confirmed = True

    def _clear_replaced(self) -> None:
        """Remove the run that this one replaces, `result.json` first. What may have been edited stays."""
        for name in ["result.json", *self._replaced]:
            path = self.folder / name
            if is_intact(path):
                path.unlink()
                record_of(path).unlink()
            elif path.exists() and self.staged(name).exists():
                set_aside(path)

    def _write_state(self) -> None:
        state = {"format": CHECKPOINT_FORMAT, "fingerprint": self.fingerprint, "code": self.code}
        write_json(self._work / "state.json", state | {"seconds": self.seconds})

    def _claim(self, outputs: tuple[str, ...], force: bool) -> None:
        """Decide between returning, resuming and starting, without ever losing work unasked."""
        result_file = self.folder / "result.json"
        if result_file.exists():
            if not force:
                self.finished = self._finished_result()
                return
            try:
                listed = read_result(self.folder).get("files", [])
                self._replaced = [path.name for path in self.folder.iterdir() if path.name in listed]
            except PopgenError:
                if not record_of(result_file).exists():
                    check_replaceable(result_file, force)
                self._replaced = [name for name in outputs if is_intact(self.folder / name)]
        own = [path for path in [*self._checksums, *self.spec.origin.spec_files] if path.exists()]
        for name in [*outputs, *self._replaced]:
            path = self.folder / name
            if not path.exists() or not (name in outputs or is_intact(path)):
                continue
            if any(map(path.samefile, own)):
                raise PopgenError(
                    f"{path}: is an input, and this run would replace it. Choose another --out."
                )
            # A run's file that has no record may or may not have been edited: `finish` sets it aside.
            if name not in self._replaced or record_of(path).exists():
                # With a staged result, the file is this run's own, from a `finish` that was interrupted.
                check_replaceable(path, force or self.staged("result.json").exists())
        self._resume_or_start(force)

    def _is_same_as(self, stored: dict[str, Any]) -> bool:
        """Whether another version ran this spec on these inputs. It may have known fewer keys."""

        def agree(theirs: Any, ours: Any, given: Any) -> bool:
            if not (isinstance(theirs, dict) and isinstance(ours, dict)):
                return theirs == ours
            given = given if isinstance(given, dict) else {}
            same = (key in ours and agree(item, ours[key], given.get(key)) for key, item in theirs.items())
            return all(same) and [key for key in ours if key in theirs or key in given] == list(theirs)

        def by_content(item: Any, inputs: dict[str, Any]) -> Any:
            """With each input's checksum for its path: the catalogue moves with the installation."""
            if isinstance(item, dict):
                return {key: by_content(value, inputs) for key, value in item.items()}
            if isinstance(item, list):
                return [by_content(value, inputs) for value in item]
            return inputs.get(item, item) if isinstance(item, str) else item

        theirs, ours = (
            by_content(one.get("spec"), one.get("inputs", {})) for one in (stored, self.provenance())
        )
        return agree(theirs, ours, self.spec.model_dump(by_alias=True, exclude_defaults=True))

    def _finished_result(self) -> dict[str, Any]:
        try:
            result = read_result(self.folder)
        except PopgenError as error:
            if not record_of(self.folder / "result.json").exists():
                raise PopgenError(f"{error}. Move it away, or choose another --out.") from None
            raise PopgenError(f"{error}. {_AGAIN}") from None
        same_code = result["provenance"].get("code") == self.code
        if result["provenance"].get("fingerprint") != self.fingerprint and (
            same_code or not self._is_same_as(result["provenance"])
        ):
            what = "spec or data" if same_code else "spec, data or version of popgen"
            raise PopgenError(f"{self.folder}: holds a finished run of another {what}. {_AGAIN}")
        if lost := [name for name in result["files"] if not (self.folder / name).exists()]:
            raise PopgenError(f"{self.folder}: holds this run, but {lost[0]} is gone; --force runs it again")
        if same_code:
            log.info("%s already holds this run, finished; --force runs it again", self.folder)
        else:
            log.warning(
                "%s holds this run, finished by another version of popgen's code. These are its results; "
                "--force runs it again with this version.",
                self.folder,
            )
        return result

    def _resume_or_start(self, force: bool) -> None:
        state_file = self._work / "state.json"
        if state_file.exists():
            try:
                state = json.loads(state_file.read_bytes())
            except ValueError:
                raise PopgenError(f"{state_file}: is damaged; delete {self._work} and run again") from None
            check_format(state_file, state["format"], CHECKPOINT_FORMAT)
            has_checkpoints = any(self._work.glob("[!.]*.npz"))
            same_spec = state["fingerprint"] == self.fingerprint
            if same_spec and state.get("code") == self.code:
                self._started -= state["seconds"]
                if has_checkpoints:
                    log.info("Resuming from the last checkpoint in %s", self.folder)
                return
            if has_checkpoints and not force:
                what = "version of popgen's code" if same_spec else "spec or data"
                raise PopgenError(f"{self.folder}: holds an unfinished run of another {what}. {_AGAIN}")
            shutil.rmtree(self._work)
        elif any(self._work.glob("[!.]*")):
            raise PopgenError(f"{self._work}: exists, and popgen did not make it. Choose another --out.")
        self._write_state()


@contextmanager
def dispensable(part: str, notes: list[str]) -> Iterator[None]:
    """A step after the estimates, whose failure becomes a note and so does not cost them."""
    try:
        yield
    except Exception as error:
        # A run resumes after a full disk, and after an interrupt, which Numba wraps in a SystemError.
        if isinstance(error, OSError | SystemError) or isinstance(error.__context__, OSError):
            raise
        log.debug("%s failed", part, exc_info=True)
        cause = str(error) if isinstance(error, PopgenError) else f"{type(error).__name__}: {error!s:.300}"
        notes.append(f"Warning: {part} could not be made ({cause}). The other results are complete.")


@contextmanager
def open_run(
    out: str | Path,
    spec: RunSpec,
    *,
    outputs: tuple[str, ...],
    force: bool = False,
    cache: str | Path | None = None,
    module: str | None = None,
) -> Iterator[Run]:
    """Take a run folder. If `run.finished` is set, return that; otherwise work, then call `run.finish`.

    `outputs` names the files that the run may write, so that a user's own are not replaced. `module` is
    the `__name__` of the one that does the work; without it, any change in popgen counts as other code.
    """
    folder = user_path(out)
    if folder.exists() and not folder.is_dir():
        raise PopgenError(f"{folder}: is a file; --out takes a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise PopgenError(f"{folder}: another popgen process is running in this folder") from None
    with lock:
        run = Run(folder, spec, user_path(cache) if cache else None, module)
        run._claim(outputs, force)
        yield run
