"""`make archive`: source, specs, locks and results in one file whose bytes depend on nothing else."""

import gzip
import hashlib
import io
import subprocess
import tarfile
from pathlib import Path

from . import __version__
from .errors import PopgenError
from .storage import atomic, checksum

NAME = f"popgen-{__version__}"
MANIFEST = "SHA256SUMS"
#: Every file's time: the first that a zip file, and so a wheel built from the archive, can hold.
_TIME = 315_619_200


def _listed(root: Path) -> list[str]:
    """What git tracks or, in an unpacked archive, what its manifest lists: no runs and no downloads."""
    if (root / ".git").exists():
        found = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True, text=True)
        if found.returncode:
            raise PopgenError(f"{root}: git cannot list the files: {found.stderr.strip()}")
        return sorted(filter(None, found.stdout.split("\0")))
    if not (root / MANIFEST).exists():
        raise PopgenError(f"{root.absolute()}: neither a git checkout of popgen nor an unpacked archive")
    lines = (root / MANIFEST).read_text(encoding="utf-8").splitlines()
    return [line.partition("  ")[2] for line in lines]


def _checksum_line(bundle: Path) -> bytes:
    return f"{checksum(bundle)}  {bundle.name}\n".encode()


def archive(root: Path, folder: Path) -> list[Path]:
    """Write the bundle and its checksum into `folder`, and return both."""
    files = {name: (root / name).read_bytes() for name in _listed(root)}
    sums = [f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items()]
    files[MANIFEST] = "".join(sums).encode()
    bundle, beside = folder / f"{NAME}.tar.gz", folder / f"{NAME}.tar.gz.sha256"
    if bundle.exists() and not (beside.exists() and beside.read_bytes() == _checksum_line(bundle)):
        raise PopgenError(f"{bundle}: exists, and is not as `make archive` left it; move it away")
    with (
        atomic(bundle) as scratch,
        scratch.open("wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{NAME}/{name}")
            entry.size, entry.mtime = len(content), _TIME
            entry.mode = 0o755 if content.startswith(b"#!") else 0o644
            tar.addfile(entry, io.BytesIO(content))
    with atomic(beside) as scratch:
        scratch.write_bytes(_checksum_line(bundle))
    return [bundle, beside]
