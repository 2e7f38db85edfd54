"""A draft on Zenodo, through its deposit API (developers.zenodo.org). Nothing here can publish one."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from .artifact_http import session
from .errors import PopgenError

_TIMEOUT_SECONDS = 300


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
    try:
        body = {"metadata": json.loads(metadata.read_bytes())}
    except ValueError as error:
        raise PopgenError(f"{metadata}: not valid JSON ({error})") from None
    digests = {}
    for path in files:
        with path.open("rb") as file:
            digests[path] = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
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
