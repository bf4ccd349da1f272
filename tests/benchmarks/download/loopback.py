"""A stand-in for the Hugging Face hub on loopback, and Parquet files as `datasets` writes them."""

import hashlib
import io
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

_INFO = re.compile(r"/api/datasets/([^/]+/[^/]+)/revision/([^/?]+)()\??")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def class_label(*names):
    return {"names": list(names), "_type": "ClassLabel"}


def parquet(rows, **features):
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    if features:
        plain = {
            name: {"dtype": str(kind), "_type": "Value"}
            for name, kind in zip(table.column_names, table.schema.types, strict=True)
        }
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": plain | features}})})
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


class LoopbackHub(ThreadingHTTPServer):
    """`faults` holds, for a file's name, what goes wrong with each of its next transfers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.faults, self.transfers, self.requests = {}, {}, [], []
        self.down = False

    def publish(self, repository, files, revision="main"):
        """Commit files on top of the revision's earlier ones, and return the commit."""
        known = self.commits.setdefault(repository, {})
        tree = known.get(revision, ("", {}))[1] | files
        commit = hashlib.sha1(repr(tree).encode()).hexdigest()
        known[revision] = known[commit] = (commit, tree)
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.down:
            return  # hangs up without an answer
        found = _INFO.fullmatch(self.path) or _FILE.fullmatch(self.path)
        repository, revision, name = map(unquote, found.groups()) if found else ("", "", "")
        if repository not in self.server.commits:
            return self.answer(401, {"X-Error-Code": "GatedRepo" if "gated" in repository else "RepoNotFound"})
        if revision not in self.server.commits[repository]:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit, tree = self.server.commits[repository][revision]
        if not name:
            info = {"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in reversed(tree)]}
            return self.answer(200, {"Content-Type": "application/json"}, json.dumps(info).encode())
        if name not in tree:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        self.send_file(name, tree[name], commit)

    def send_file(self, name, body, commit):
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        fault = None
        if self.command == "GET":
            self.server.transfers.append(name)
            fault = next(self.server.faults.get(name, iter(())), None)
        if fault == "hang up":
            self.answer(200, headers, body[: len(body) // 2], length=len(body))
        elif fault == "short":
            self.answer(200, headers, body[: len(body) // 2])
        elif fault == "garble":
            self.answer(200, headers, body[:20] + bytes([body[20] ^ 1]) + body[21:])
        elif fault == "refuse":
            self.answer(500, {})
        else:
            self.answer(200, headers, body)

    def answer(self, status, headers, body=b"", length=None):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": length or len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the library at a loopback hub and an empty cache. It reads HF_ENDPOINT and its kin only on import."""
    server = LoopbackHub()
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for module in (file_download, _http):  # no pauses between attempts
        monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.fixture
def offline(monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
