"""The hub's real client, against a stand-in server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

import passlens
from passlens import PasslensError
from passlens.runtime.formats.reading import source_name
from passlens.runtime.formats.tokenizer_file import tokenizer_finder
from tests.formats.test_reading import assert_has_weights, split_model

MODEL, DATA = split_model()
FILES = {"onnx/m.onnx": MODEL, "onnx/m 2.onnx": MODEL, "onnx/w.data": DATA, "tokenizer.json": b"{}"}
REFUSALS = {
    "owner/gated": (401, "GatedRepo"),
    "owner/denied": (403, "GatedRepo"),
    "owner/absent": (401, "RepoNotFound"),
    "owner/forbidden": (403, ""),
}


class StandIn(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        self.server.asked.append((repo, revision, name))
        status, code = REFUSALS.get(repo) or (200, "")
        if status == 200 and revision not in ("main", "refs/pr/1", "a/b"):
            status, code = 404, "RevisionNotFound"
        elif status == 200 and name not in FILES:
            status, code = 404, "EntryNotFound"
        content = FILES[name] if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """What the server has been asked for."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    server.asked, endpoint = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    yield server.asked
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("address", "repo", "revision", "name"),
    [
        ("hf://o/r/onnx/m.onnx", "o/r", "main", "m.onnx"),
        ("hf://o/r@refs/pr/1/onnx/m.onnx", "o/r", "refs/pr/1", "m.onnx"),
        ("hf://o/r@a%2Fb/onnx/m.onnx", "o/r", "a/b", "m.onnx"),
        ("hf://spaces/o/r/onnx/m.onnx", "spaces/o/r", "main", "m.onnx"),
        ("https://huggingface.co/o/r/blob/main/onnx/m%202.onnx", "o/r", "main", "m 2.onnx"),
        ("https://huggingface.co/o/r/blob/refs%2Fpr%2F1/onnx/m.onnx", "o/r", "refs/pr/1", "m.onnx"),
        ("hf.co/o/r/resolve/refs/pr/1/onnx/m.onnx?download=true", "o/r", "refs/pr/1", "m.onnx"),
        ("https://huggingface.co/old/resolve/main/onnx/m.onnx", "old", "main", "m.onnx"),
    ],
)
def test_addresses_bring_their_data_files_and_report_progress(hub, address, repo, revision, name):
    reports = []
    assert_has_weights(passlens.load(address, on_progress=lambda done, _: reports.append(done)))
    assert set(hub) == {(repo, revision, f"onnx/{file}") for file in (name, "w.data")}
    assert (reports[-1], source_name(address)) == (1, name)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/gated/m.onnx", "is gated. Ask for access on its page, and log in"),
        ("hf://owner/denied/m.onnx", "is gated. Your account has not been given access"),
        ("hf://owner/absent/m.onnx", 'no repository "owner/absent" that you can see'),
        ("hf://owner/forbidden/m.onnx", "403 Forbidden"),
        ("hf://o/r@v9/m.onnx", 'no branch, tag or commit "v9"'),
        ("hf://o/r/m.onnx", 'has no file "m.onnx"'),
        ("https://huggingface.co/o/r/tree/main/onnx", "names no file"),
        ("https://huggingface.co/o/r/blob/main/%2E%2E/m.onnx", "names no file"),
        ("https://huggingface.co.invalid/o/r/blob/main/m.onnx", "Only Hugging Face's"),
    ],
)
def test_refusals_give_their_true_cause(hub, address, message):
    with pytest.raises(PasslensError, match=message):
        passlens.load(address)


def test_offline_mode_opens_what_is_cached_and_names_itself_otherwise(hub, monkeypatch):
    find = tokenizer_finder(passlens.load("hf://o/r/onnx/m.onnx"))
    assert find().name == "o/r/tokenizer.json"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.clear()
    assert_has_weights(passlens.load("hf://o/r/onnx/m.onnx"))
    assert find().content == b"{}"
    with pytest.raises(PasslensError, match="not in the cache, and offline mode is on"):
        passlens.load("hf://o/other/onnx/m.onnx")
    assert not hub


@pytest.fixture
def cached(hub, tmp_path):
    passlens.load("hf://o/r/onnx/m.onnx")
    return next(tmp_path.glob("cache/*/snapshots/*/onnx/m.onnx"))


def test_a_model_in_the_cache_opens_by_its_path(cached, tmp_path):
    blob = cached.with_name("w.data").resolve()
    assert blob.parent.name == "blobs"
    assert_has_weights(passlens.load(cached))
    (shared := tmp_path / "cache" / "blobs" / blob.name[:2]).mkdir(parents=True)
    blob.symlink_to(blob.rename(shared / blob.name))
    assert_has_weights(passlens.load(cached))


@pytest.mark.parametrize("moved", ["file", "blob", "blobs"])
def test_other_links_out_of_the_cache_stay_refused(cached, tmp_path, moved):
    link = cached.with_name("w.data")
    blob = link.resolve()
    if moved == "file":
        link.unlink()
        link.symlink_to(blob.rename(tmp_path / blob.name))
    else:
        path = blob if moved == "blob" else blob.parent
        path.symlink_to(path.rename(tmp_path / path.name))
    with pytest.raises(PasslensError, match="leads out"):
        passlens.load(cached)
