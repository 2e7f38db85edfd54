"""`make data`: resumable downloads from a list, checked where a checksum has been published.

pooch, the usual library for this, starts a broken download again, and these files have up to a gigabyte each.
"""

import hashlib
import logging
import tarfile
from pathlib import Path
from typing import Literal

import filelock
import requests
import urllib3
from pydantic import Field
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from . import __version__
from .compute import track
from .errors import PopgenError
from .spec import Section, read_yaml, validate
from .storage import write_file

log = logging.getLogger(__name__)

#: Answers in a row that break off before a new byte, before a download gives up.
_ATTEMPTS = 4
_TIMEOUT_SECONDS = 60
#: The pauses between retries double from this, and add up to the minute over which Zenodo counts requests.
_RETRIES, _BACKOFF_SECONDS = 6, 1.0


class _Retry(Retry):
    """urllib3 never sends a POST twice, as it may have had its effect. A throttled one has had none."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code == 429 or super().is_retry(method, status_code, has_retry_after)


def session() -> requests.Session:
    """It names popgen, since Zenodo throttles the default agent, and repeats what is safe to repeat."""
    retry = _Retry(
        _RETRIES,
        other=0,
        backoff_factor=_BACKOFF_SECONDS,
        status_forcelist=(500, 502, 503, 504),
        raise_on_status=False,
    )
    made = requests.Session()
    made.headers["User-Agent"] = f"popgen/{__version__}"
    for scheme in ("http://", "https://"):
        made.mount(scheme, HTTPAdapter(max_retries=retry))
    return made


def md5(path: Path) -> str:
    """The checksum that 1000 Genomes and Zenodo publish."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


class Download(Section):
    url: str = Field(pattern=r"^https?://[^/\s]+/(\S*/)?\w[\w.+-]*$")
    md5: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")
    unpack: bool = False
    """Put the files of this tar archive beside it."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class _List(Section):
    format: Literal["popgen-downloads/1"]
    files: list[Download]


def _continue(url: str, partial: Path) -> None:
    """Ask for the rest of the file. The server sends all of it instead if it has changed since the start."""
    version = partial.with_name(partial.name + ".version")
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if version.exists():
            headers["If-Range"] = version.read_text(encoding="utf-8")
    with session() as http, http.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        span = response.headers.get("Content-Range", "")
        if response.status_code == 416 and span == f"bytes */{have}":
            return
        continues = span.startswith(f"bytes {have}-")
        if response.status_code == 416 or (response.status_code == 206 and not continues):
            partial.unlink(missing_ok=True)
            raise urllib3.exceptions.ProtocolError("the server's file does not continue the part here")
        if 400 <= response.status_code < 500:
            raise PopgenError(f"{url}: the server answers {response.status_code} {response.reason}")
        response.raise_for_status()
        if response.status_code != 206:
            have = 0
            partial.write_bytes(b"")
            version.unlink(missing_ok=True)
            if stamp := response.headers.get("Last-Modified"):
                version.write_text(stamp, encoding="utf-8")
        total = have + int(response.headers.get("Content-Length", 0)) or None
        with (
            partial.open("ab") as file,
            track(None, url.rpartition("/")[2], total=total, done=have, unit="B") as bar,
        ):
            for chunk in response.raw.stream(2**16, decode_content=False):
                bar.update(file.write(chunk))


def _fetch(item: Download, path: Path) -> None:
    partial, failures, furthest = path.with_name(f".{path.name}.part"), 0, 0
    while True:
        try:
            _continue(item.url, partial)
            break
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            size = partial.stat().st_size if partial.exists() else 0
            failures, furthest = (0, size) if size > furthest else (failures + 1, furthest)
            # What `requests` raises, the session has already tried again.
            if failures == _ATTEMPTS or isinstance(error, requests.RequestException):
                raise PopgenError(
                    f"{item.url}: no progress in several attempts ({type(error).__name__}). "
                    "The same command resumes; DATA=folder uses files that you already have."
                ) from None
    partial.with_name(partial.name + ".version").unlink(missing_ok=True)
    if item.md5 and (found := md5(partial)) != item.md5:
        partial.unlink()
        raise PopgenError(f"{item.url}: its MD5 is {found}, not {item.md5}; the download was discarded")
    if item.unpack:
        _unpack(partial, item.url)
    partial.replace(path)


def _unpack(archive: Path, url: str) -> None:
    """Only regular files, and by their last name, so that nothing lands outside the folder."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    path, unpacked = archive.with_name(Path(member.name).name), content.read()
                    if path.exists() and path.read_bytes() != unpacked:
                        raise PopgenError(
                            f"{path}: {url} holds another file of this name; move this one away"
                        )
                    write_file(path, unpacked)
    except (tarfile.TarError, EOFError, ValueError) as error:
        archive.unlink()
        raise PopgenError(f"{url}: not a whole tar archive ({error}); the download was discarded") from None


def download(listing: Path, folder: Path) -> list[Download]:
    """Fetch every listed file that the folder lacks, and return the list.

    A file gets its name only when it is whole. `.complete` appears when all have.
    """
    files = validate(_List, read_yaml(listing), name=str(listing)).files
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        (folder / ".complete").unlink(missing_ok=True)
        for number, item in enumerate(files, 1):
            if not (folder / item.name).exists():
                log.info("File %d of %d: %s", number, len(files), item.name)
                _fetch(item, folder / item.name)
        (folder / ".complete").touch()
    return files
