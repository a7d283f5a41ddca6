"""The download, from a server on loopback that holds an archive of the makers' size and layout."""

import contextlib
import io
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from rigs.birdnet import LABELS, RANGE_MODEL, birdnet_model
from rigs.commands import tools
from tinamou.errors import TinamouError
from tinamou.model.bundle import load_bundle
from tinamou_tools.bundles.birdnet import download


@pytest.fixture(scope="module")
def archive():
    def packed(padding):
        with zipfile.ZipFile(out := io.BytesIO(), "w") as members:
            members.write(birdnet_model(), "audio-model.tflite")
            members.write(birdnet_model().with_name(RANGE_MODEL), "meta-model.tflite")
            members.write(birdnet_model().with_name(LABELS), "labels/en_us.txt")
            members.writestr("padding", np.random.default_rng(0).bytes(padding))
        return out.getvalue()

    return packed(download.ARCHIVE_BYTES - len(packed(0)))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked and server.resumes else 0
        server.starts.append(start)
        self.send_response(206 if start else server.status)
        self.send_header("Content-Length", len(server.body) - start)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(server.body) - 1}/{len(server.body)}")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(memoryview(server.body)[start : server.hangs_up_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "RETRIES", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.resumes, server.hangs_up_at = archive, 200, True, None
        server.starts, server.url = [], f"http://127.0.0.1:{server.server_port}/birdnet.zip"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def is_birdnet(path):
    return path.read_bytes() == birdnet_model().read_bytes()


def test_without_a_model_the_terms_are_shown_and_the_archive_is_downloaded_once(server, tmp_path):
    place = "--latitude", 46.55, "--longitude", 6.08
    done = tools("import-birdnet", *place, "--output", tmp_path / "jura", "--download-from", server.url)
    assert done.returncode == 0, done.stderr
    assert done.stderr.index("not for commercial use") < done.stderr.index("Downloading 77 MB")
    manifest = load_bundle(tmp_path / "jura").manifest
    assert "Periparus ater" in {entry.name for entry in manifest.classes}
    assert "Cornell" in manifest.makers
    assert is_birdnet(download.download_birdnet(server.url))
    assert server.starts == [0]


def test_a_mistake_in_the_options_is_found_before_the_download(server, tmp_path):
    done = tools("import-birdnet", "--output", tmp_path / "out", "--download-from", server.url)
    assert (done.returncode, server.starts) == (2, [])
    assert "--latitude" in done.stderr


def test_a_broken_download_resumes_in_the_next_run(server):
    server.hangs_up_at = 30 * 2**20
    with pytest.raises(TinamouError, match=f"{server.url} failed"):
        download.download_birdnet(server.url)
    server.hangs_up_at = None
    assert is_birdnet(download.download_birdnet(server.url))
    assert server.starts[-1] == 30 * 2**20


def test_a_server_that_cannot_resume_gives_a_whole_file_in_the_end(server):
    server.resumes, server.hangs_up_at = False, 2**20
    for _ in "the connection breaks", "the server will not resume":
        with pytest.raises(TinamouError):
            download.download_birdnet(server.url)
        server.hangs_up_at = None
    assert is_birdnet(download.download_birdnet(server.url))


@pytest.mark.parametrize("fault", ["missing", "login page", "damaged", "no library"])
def test_a_failed_download_says_how_to_fetch_by_hand_and_that_works(
    server, archive, tmp_path, monkeypatch, fault
):
    server.status = 404 if fault == "missing" else 200
    server.body = archive[:1000] + b"damage" + archive[1006:] if fault == "damaged" else b"<html>"
    if fault == "no library":
        monkeypatch.setitem(sys.modules, "gdown", None)
    by_hand = tmp_path / "cache/tinamou/BirdNET_v2.4_tflite.zip"
    with pytest.raises(TinamouError, match=f"save {server.url} as {by_hand}"):
        download.download_birdnet(server.url)
    assert list(by_hand.parent.iterdir()) == []
    by_hand.write_bytes(archive)
    assert is_birdnet(download.download_birdnet(server.url))
