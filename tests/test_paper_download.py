"""Downloads, the archive and the draft on Zenodo, against servers of our own on loopback."""

import ast
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import packages_distributions

import pytest
import yaml
from checkouts import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import popgen
from popgen import PopgenError, paper_download
from popgen.paper_archive import NAME, archive, upload
from popgen.paper_download import Download, download

CONTENT = bytes(range(256)) * 2000
TOKEN = "made-up-token"


class Handler(BaseHTTPRequestHandler):
    """Files with ranges, and as much of Zenodo's deposit API as an upload uses."""

    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: self.server.cut])

    def failed(self):
        """Serve the next of the planned failures: a status, or a connection that closes with no answer."""
        self.server.agents.add(self.headers["User-Agent"])
        failure = self.server.failures.pop(0) if self.server.failures else None
        if isinstance(failure, int):
            self.answer(failure, b"", [("Retry-After", 0)])
        return failure is not None

    def do_GET(self):
        site = self.server
        site.calls.append((self.path, self.headers["Range"]))
        if self.failed():
            return None
        if self.path not in site.files:
            return self.answer(404, b"")
        body, version = site.files[self.path], ("Last-Modified", site.version)
        if not (site.ranges and self.headers["Range"] and self.headers["If-Range"] in (None, site.version)):
            return self.answer(200, body, [version])
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(body):
            return self.answer(416, b"", [("Content-Range", f"bytes */{len(body)}")])
        span = ("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        return self.answer(206, body[start:], [version, span])

    def do_PUT(self):
        site, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        site.calls.append((self.command, self.path))
        if self.failed():
            return None
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(403, {"message": f"refused {self.headers['Authorization']}"})
        site.files[self.path] = body
        if self.path.startswith("/api/files/bucket/"):
            return self.answer(201, {"checksum": f"md5:{hashlib.md5(body + site.damage).hexdigest()}"})
        links = {"bucket": f"{site.bucket_site}/api/files/bucket", "html": f"{site.url}/deposit/7"}
        return self.answer(201 if self.command == "POST" else 200, {"id": 7, "links": links})

    do_POST = do_PUT


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(paper_download, "_BACKOFF_SECONDS", 0)
    monkeypatch.setenv("ZENODO_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = server.bucket_site = f"http://127.0.0.1:{server.server_port}"
        server.files, server.calls, server.damage = {"/a.vcf.gz": CONTENT}, [], b""
        server.cut, server.ranges, server.version = None, True, "Monday"
        server.failures, server.agents = [], set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(site, tmp_path):
    def run(name="a.vcf.gz", **keys):
        files = [{"url": f"{site.url}/{name}", **keys}]
        (tmp_path / "list.yaml").write_text(json.dumps({"format": "popgen-downloads/1", "files": files}))
        download(tmp_path / "list.yaml", tmp_path / "data")
        return (tmp_path / "data" / name).read_bytes()

    return run


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name[0] != "." or path.name == ".complete")


def test_a_download_goes_on_from_where_each_connection_broke(site, fetch):
    site.cut = 3 * 2**16
    assert fetch(md5=hashlib.md5(CONTENT).hexdigest()) == CONTENT
    assert [span for _, span in site.calls] == [None, "bytes=196608-", "bytes=393216-"]
    assert fetch() == CONTENT
    assert len(site.calls) == 3


@pytest.mark.parametrize("change", ["nothing", "no ranges", "new file"])
def test_a_download_that_gave_up_resumes_or_starts_again(site, fetch, tmp_path, change):
    site.cut, site.ranges = 2**16, False
    with pytest.raises(PopgenError, match="The same command resumes"):
        fetch()
    assert visible(tmp_path / "data") == []
    site.cut, site.ranges = None, change != "no ranges"
    if change == "new file":
        site.files["/a.vcf.gz"], site.version = CONTENT[::-1], "Tuesday"
    assert fetch() == site.files["/a.vcf.gz"]
    assert site.calls[-1][1] == "bytes=65536-"
    assert visible(tmp_path / "data") == [".complete", "a.vcf.gz"]


def test_a_download_waits_for_a_busy_server_but_not_for_ever(site, fetch):
    site.failures = [503] * 8
    with pytest.raises(PopgenError, match="The same command resumes"):
        fetch()
    site.failures += [429, "silence"]
    assert fetch() == CONTENT
    assert site.agents == {f"popgen/{popgen.__version__}"}


def test_a_wrong_or_missing_file_leaves_nothing(fetch, tmp_path):
    with pytest.raises(PopgenError, match="its MD5 is"):
        fetch(md5="0" * 32)
    with pytest.raises(PopgenError, match="answers 404"):
        fetch("absent.bed")
    with pytest.raises(PopgenError, match="not a whole tar archive"):
        fetch(unpack=True)
    assert visible(tmp_path / "data") == []


def test_an_archive_unpacks_into_the_folder_only_and_over_no_other_file(site, fetch, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        entry = tarfile.TarInfo("../maps/genetic_map_chr1.txt")
        entry.size = 3
        tar.addfile(entry, io.BytesIO(b"map"))
    site.files["/maps.tar.gz"] = packed.getvalue()
    own = tmp_path / "data" / "genetic_map_chr1.txt"
    own.parent.mkdir()
    own.write_text("mine")
    with pytest.raises(PopgenError, match="move this one away"):
        fetch("maps.tar.gz", unpack=True)
    assert own.read_text() == "mine"
    own.unlink()
    fetch("maps.tar.gz", unpack=True)
    assert (tmp_path / "data" / "genetic_map_chr1.txt").read_text() == "map"
    assert not (tmp_path / "maps").exists()


def test_the_list_names_every_autosome():
    names = [
        Download(**item).name for item in yaml.safe_load((ROOT / "data/downloads.yaml").read_text())["files"]
    ]
    assert [name.split(".")[1] for name in names if name.endswith(".vcf.gz")] == [
        f"chr{n}" for n in range(1, 23)
    ]


def test_the_archive_holds_tracked_files_and_is_the_same_every_time(tmp_path):
    source = tmp_path / "source"
    (source / "paper").mkdir(parents=True)
    (source / "paper" / "fig 7.json").write_text("{}")
    (source / "run").write_text("#!/bin/sh\n")
    for command in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *command], cwd=source, check=True)
    (source / "untracked").write_text("private")
    bundle, beside = archive(source, tmp_path / "first")
    subprocess.run(["sha256sum", "--quiet", "-c", beside.name], cwd=bundle.parent, check=True)
    subprocess.run(["tar", "-xzf", bundle], cwd=tmp_path, check=True)
    unpacked = tmp_path / NAME
    assert sorted(path.name for path in unpacked.iterdir()) == ["SHA256SUMS", "paper", "run"]
    assert os.access(unpacked / "run", os.X_OK)
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=unpacked, check=True)
    assert archive(unpacked, tmp_path / "second")[0].read_bytes() == bundle.read_bytes()
    archive(source, bundle.parent)
    bundle.write_text("mine")
    with pytest.raises(PopgenError, match="move it away"):
        archive(source, bundle.parent)
    assert bundle.read_text() == "mine"


def test_the_metadata_agree():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    zenodo = json.loads((ROOT / ".zenodo.json").read_bytes())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert citation["version"] == zenodo["version"] == project["version"] == popgen.__version__
    assert citation["license"].lower() == zenodo["license"] == project["license"].lower()
    assert (citation["title"], citation["authors"]) == (zenodo["title"], zenodo["creators"])
    for reference, line in zip(citation["references"], zenodo["references"], strict=True):
        assert reference["title"] in line


def test_every_import_is_declared_for_every_platform_and_locked():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = map(Requirement, project["dependencies"])
    declared = {canonicalize_name(each.name) for each in required if not each.marker}
    imported = set()
    for path in (ROOT / "popgen").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    # moments is a peer, and its absence is a message.
    imported -= {*sys.stdlib_module_names, "popgen", "moments"}
    owners = packages_distributions()
    assert [name for name in imported if declared.isdisjoint(map(canonicalize_name, owners[name]))] == []
    for lock in (ROOT / "docker").glob("requirements-*.txt"):
        assert declared <= {line.partition("==")[0] for line in lock.read_text().splitlines()}


@pytest.fixture
def send(site, tmp_path):
    (tmp_path / "bundle.tar.gz").write_bytes(CONTENT)
    return lambda **keys: upload([tmp_path / "bundle.tar.gz"], ROOT / ".zenodo.json", site=site.url, **keys)


def test_an_upload_makes_a_draft_and_does_not_publish_it(site, send):
    assert send() == f"{site.url}/deposit/7"
    assert site.calls == [("POST", "/api/deposit/depositions"), ("PUT", "/api/files/bucket/bundle.tar.gz")]
    assert site.files["/api/files/bucket/bundle.tar.gz"] == CONTENT
    assert json.loads(site.files["/api/deposit/depositions"])["metadata"]["upload_type"] == "software"


def test_an_upload_names_popgen_and_outlasts_throttling_and_broken_connections(site, send):
    site.failures = [429, None, 429, 502, "silence"]
    send()
    assert [method for method, _ in site.calls] == ["POST"] * 2 + ["PUT"] * 4
    assert site.files["/api/files/bucket/bundle.tar.gz"] == CONTENT
    assert site.agents == {f"popgen/{popgen.__version__}"}


@pytest.mark.parametrize("failure", [500, 503, 504, "silence"])
def test_a_request_that_may_have_made_a_draft_is_not_repeated(site, send, failure):
    site.failures = [failure]
    with pytest.raises(PopgenError, match="If the site shows a new draft"):
        send()
    assert len(site.calls) == 1


def test_a_damaged_upload_is_named_and_goes_on_in_the_same_draft(site, send):
    site.damage = b"x"
    with pytest.raises(PopgenError, match=r"another checksum.*DRAFT=7"):
        send()
    site.damage = b""
    send(draft=7)
    assert site.calls[2] == ("PUT", "/api/deposit/depositions/7")


def test_the_token_is_never_shown_nor_sent_elsewhere(site, send, monkeypatch):
    site.bucket_site = f"http://localhost:{site.server_port}"
    with pytest.raises(PopgenError, match="not given the token"):
        send()
    assert len(site.calls) == 1
    monkeypatch.setenv("ZENODO_TOKEN", "another-token")
    with pytest.raises(PopgenError, match=r"403.*refused Bearer \[token\]"):
        send()
    monkeypatch.delenv("ZENODO_TOKEN")
    with pytest.raises(PopgenError, match="ZENODO_TOKEN: set it"):
        send()
