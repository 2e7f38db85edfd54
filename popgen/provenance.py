"""What a stored result came from: which of popgen's code, and inputs that held still while they were read."""

import hashlib
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from .errors import PopgenError

PACKAGE = Path(__file__).parent
_RELATIVE_IMPORT = re.compile(r"^ *from \.(?:(\w+) import | import (\([^)]*\)|.*))", re.MULTILINE)
_NUMBA_IMPORT = re.compile(r"^ *(import|from) numba\b", re.MULTILINE)

#: Each module's text as it was when it was imported: a file edited since then is not the code that runs.
_imported: dict[str, str] = {}


def _source(module: str) -> str:
    return _imported.get(module) or (PACKAGE / f"{module}.py").read_text(encoding="utf-8")


def dependencies(module: str) -> set[str]:
    """The module, as in `sim_coalescent`, and those of popgen that it imports, directly or through others."""
    found: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in found and (PACKAGE / f"{name}.py").is_file():
            found.add(name)
            for single, several in _RELATIVE_IMPORT.findall(_source(name)):
                waiting += re.findall(r"\w+", single or several)
    return found


def code_digest(module: str | None = None) -> str:
    """SHA-256 of a module, given by its `__name__`, and of its dependencies; by default, of all popgen."""
    if module:
        names = dependencies(module.removeprefix(f"{__package__}."))
    else:
        names = {path.stem for path in PACKAGE.glob("[!.]*.py")}
    return hashlib.sha256(
        "".join(f"{name}\0{_source(name)}\0" for name in sorted(names)).encode()
    ).hexdigest()


class ImportObserver:
    """An entry of `sys.meta_path` that loads nothing, and only sees popgen's modules being imported.

    It notes their text, and sets up Numba's cache ahead of the first that needs it, so that a command that
    compiles nothing does not wait for Numba.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        package, _, module = name.partition(".")
        if package == __package__ and (file := PACKAGE / f"{module}.py").is_file():
            _imported[module] = file.read_text(encoding="utf-8")
            if module != "compiled" and _NUMBA_IMPORT.search(_imported[module]):
                import_module(".compiled", package)


def file_stamp(path: Path) -> tuple[int, int]:
    """Differs after any write to the file, even one that restores its size and modification time."""
    status = path.stat()
    return status.st_size, status.st_ctime_ns


class Watch:
    """Files that must stay as they are from now until they have been both checksummed and read."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: file_stamp(path) for path in paths}

    def check(self) -> None:
        for path, stamp in self._stamps.items():
            if not path.exists() or file_stamp(path) != stamp:
                raise PopgenError(
                    f"{path}: changed while popgen was reading it. Run again when nothing is writing to it."
                )
