import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support import start

COMMIT = "a" * 40
WANTED = ["1_Pooling/config.json", "config.json", "model.safetensors", "vocab.txt"]
UNWANTED = ["model/model.safetensors", "onnx/config.json", "pytorch_model.bin"]


class Mirror(BaseHTTPRequestHandler):
    """Has the model a/b, and lists its branch but not its commit."""

    def do_HEAD(self):
        listing = [{"type": "file", "path": name, "size": len(name), "oid": COMMIT} for name in WANTED + UNWANTED]
        pages = {"/api/models/a/b": json.dumps({"id": "a/b"}), "/api/models/a/b/tree/main": json.dumps(listing)}
        pages |= {f"/a/b/resolve/{revision}/{name}": name for name in WANTED for revision in ("main", COMMIT)}
        self.body = pages.get(urlsplit(self.path).path, "").encode()
        self.server.asked.append(self.path)
        self.send_response(200 if self.body else 404)
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("ETag", hashlib.sha1(self.body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        yield server
        server.shutdown()


def test_only_a_models_own_files_are_downloaded_and_only_once(mirror, tmp_path):
    def locate():
        out, err = start("-c", "from lmjax.interop.hf.hub import locate; print(locate('a/b', '--model'))").communicate()
        assert out.strip() == str(folder), err

    folder = tmp_path / "models--a--b/snapshots" / COMMIT
    locate()
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert files == {name: name for name in WANTED}
    mirror.asked.clear()
    locate()
    assert not mirror.asked
