"""Downloads, from a server on 127.0.0.1 whose first path segment says how it misbehaves."""

import contextlib
import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mpjax.data import load
from mpjax.data.formats import download, named

pytestmark = pytest.mark.slow

FAULTS = {
    "silent": "timed out",
    "stalls": "timed out",
    "trickles": "too slow",
    "short": "cut short",
    "forbidden": "HTTP 403",
    "altered": "wrong checksum",
    "hangs-up": "no connection",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, fault, name = self.path.split("/")
        self.server.asked.append(fault)
        content = (self.server.folder / name).read_bytes()
        if fault == "forbidden":
            self.send_error(403)
        elif fault not in ("silent", "hangs-up"):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({"good": content, "altered": content[::-1]}.get(fault, content[:10]))
        if fault in ("trickles", "slow"):
            with contextlib.suppress(ConnectionError):
                step = 1 if fault == "trickles" else len(content) // 15
                for start in range(10, len(content), step):
                    self.server.finished.wait(0.05)
                    self.wfile.write(content[start : start + step])
        if fault in ("silent", "stalls"):
            self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, write_idx, monkeypatch):
    """Points the name `mnist` at one mirror for each behaviour given, and returns the requests made."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.asked, server.finished = write_idx(tmp_path / "host"), [], threading.Event()
    checksums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in server.folder.iterdir()}
    monkeypatch.setenv("MPJAX_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point(*faults):
        if {"silent", "stalls", "trickles", "slow"} & set(faults):
            monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
        mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{fault}/" for fault in faults)
        monkeypatch.setitem(named.REMOTES, "mnist", named.Remote(mirrors, dict(sorted(checksums.items()))))
        return server.asked

    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield point
    server.finished.set()
    server.shutdown()
    server.server_close()


def test_downloads_once(serve, tmp_path):
    asked = serve("good")
    assert load("mnist").fingerprint() == load("mnist").fingerprint() == load(tmp_path / "host").fingerprint()
    assert asked == ["good"] * 4


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_mirror_is_passed_over_and_a_bad_cached_file_replaced(fault, serve, tmp_path):
    serve("good")
    clean = load("mnist").fingerprint()
    (tmp_path / "cache/mnist/train-images-idx3-ubyte.gz").write_bytes(b"damaged")
    asked = serve(fault, "good")
    assert load("mnist").fingerprint() == clean
    assert asked[4:] == [fault, "good"]


@pytest.mark.parametrize("fault", FAULTS)
def test_when_every_mirror_fails_nothing_is_cached(fault, serve, tmp_path, refused):
    serve(fault)
    refused(
        [FAULTS[fault], "by hand", str(tmp_path / "cache/mnist/t10k-images-idx3-ubyte.gz")], load, "mnist"
    )
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_a_slow_mirror_serves_when_no_other_does(serve, tmp_path, monkeypatch):
    serve("good")
    load("mnist")
    (tmp_path / "cache/mnist/train-images-idx3-ubyte.gz").unlink()
    monkeypatch.setattr(download, "LEAST_RATES", (1e9, 1))
    asked = serve("slow", "forbidden")
    load("mnist")
    assert asked[4:] == ["slow", "forbidden", "slow"]


def test_cached_files_follow_the_umask(serve, tmp_path):
    serve("good")
    usual = os.umask(0o002)
    try:
        load("mnist")
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "cache/mnist").iterdir()} == {0o664}


def test_files_put_there_by_hand_are_used(serve, tmp_path):
    asked = serve("forbidden")
    (tmp_path / "cache").mkdir()
    (tmp_path / "host").rename(tmp_path / "cache/mnist")
    assert len(load("mnist").train.labels) == 12 and not asked


def test_a_cache_that_cannot_be_written(serve, tmp_path, refused):
    serve("good")
    (tmp_path / "cache").write_text("a file")
    refused("MPJAX_DATA_DIR", load, "mnist")
