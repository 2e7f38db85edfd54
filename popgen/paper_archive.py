"""`make archive` and `make upload`: the project in one file, and a draft of it on Zenodo.

The file's bytes depend only on the files that it holds. The draft is made through Zenodo's deposit API
(developers.zenodo.org); nothing here can publish one.
"""

import gzip
import hashlib
import io
import os
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from . import __version__
from .errors import PopgenError
from .paper_download import md5, session
from .storage import atomic, checksum, read_json, write_file

NAME = f"popgen-{__version__}"
MANIFEST = "SHA256SUMS"
#: Every file's time: the first that a zip file, and so a wheel built from the archive, can hold.
_TIME = 315_619_200
#: Zenodo answers an upload only when it has stored the whole file.
_TIMEOUT_SECONDS = 300


def manifest_text(digests: Mapping[str, str]) -> str:
    """Files' checksums, as `sha256sum` writes and checks them."""
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items()))


def read_manifest(folder: Path) -> dict[str, str]:
    manifest = folder / MANIFEST
    lines = manifest.read_text(encoding="utf-8").splitlines() if manifest.exists() else []
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines)}


def _listed(root: Path) -> list[str]:
    """What git tracks or, in an unpacked archive, what its manifest lists: no runs and no downloads."""
    if (root / ".git").exists():
        found = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True, text=True)
        if found.returncode:
            raise PopgenError(f"{root}: git cannot list the files: {found.stderr.strip()}")
        return sorted(filter(None, found.stdout.split("\0")))
    if not (root / MANIFEST).exists():
        raise PopgenError(f"{root.absolute()}: neither a git checkout of popgen nor an unpacked archive")
    return list(read_manifest(root))


def archive(root: Path, folder: Path) -> list[Path]:
    """Write the bundle and its checksum into `folder`, and return both."""
    files = {name: (root / name).read_bytes() for name in _listed(root)}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[MANIFEST] = manifest_text(digests).encode()
    bundle, beside = folder / f"{NAME}.tar.gz", folder / f"{NAME}.tar.gz.sha256"
    as_written = beside.read_bytes() if beside.exists() else None
    if bundle.exists() and as_written != manifest_text({bundle.name: checksum(bundle)}).encode():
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
    write_file(beside, manifest_text({bundle.name: checksum(bundle)}))
    return [bundle, beside]


class _Client:
    def __init__(self, site: str) -> None:
        self.site, self.token = site.rstrip("/"), os.environ.get("ZENODO_TOKEN", "").strip()
        address = urlsplit(self.site)
        if not (self.token.isascii() and self.token.isprintable() and self.token):
            raise PopgenError("ZENODO_TOKEN: set it to a personal access token with the scope deposit:write")
        if address.scheme != "https" and address.hostname not in ("127.0.0.1", "localhost", "::1"):
            raise PopgenError(f"{site}: expected an https address, since the token goes there")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def call(self, method: str, url: str, **body: Any) -> Any:
        """The token goes in a header, to this site only, and is struck from whatever an answer quotes."""
        if not url.startswith(f"{self.site}/"):
            raise PopgenError(f"{self.site} points to another site, which is not given the token")
        try:
            with session() as http:
                response = http.request(
                    method, url, auth=self._sign, timeout=_TIMEOUT_SECONDS, allow_redirects=False, **body
                )
            if response.status_code in (200, 201):
                return response.json()
        except requests.RequestException as error:
            raise PopgenError(f"{method} {url}: no usable answer ({type(error).__name__})") from None
        said = " ".join(response.text.replace(self.token, "[token]").split())[:400]
        raise PopgenError(f"{method} {url}: the server answers {response.status_code}: {said}")


def upload(files: Sequence[Path], metadata: Path, *, site: str, draft: int | None = None) -> str:
    """Put the files and the metadata in a new draft, or in the one of this number. Returns its address."""
    client = _Client(site)
    body, digests = {"metadata": read_json(metadata)}, {path: md5(path) for path in files}
    depositions = f"{client.site}/api/deposit/depositions"
    if draft is None:
        try:
            deposition = client.call("POST", depositions, json=body)
        except PopgenError as error:
            raise PopgenError(
                f"{error}. If the site shows a new draft, DRAFT=number goes on with it."
            ) from None
    else:
        deposition = client.call("PUT", f"{depositions}/{draft}", json=body)
    try:
        for path, digest in digests.items():
            with path.open("rb") as file:
                stored = client.call("PUT", f"{deposition['links']['bucket']}/{quote(path.name)}", data=file)
            if stored.get("checksum") != f"md5:{digest}":
                raise PopgenError(f"{path}: the copy that arrived has another checksum")
    except PopgenError as error:
        number = deposition["id"]
        raise PopgenError(f"{error}. Draft {number} is incomplete; DRAFT={number} goes on with it.") from None
    return deposition["links"]["html"]
