import hashlib
import io
import random
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock

from capmill.storage import download as downloads
from capmill.storage.download import Archive, download
from capmill.storage.errors import DataError

PHOTO = random.Random(0).randbytes(50_000)
FILES = {"val/a.jpg": PHOTO, "captions.json": b"[]", "__MACOSX/val/._a.jpg": b"junk"}


class Handler(BaseHTTPRequestHandler):
    """Each request meets the next of the server's faults: a status, or the number of bytes before a break."""

    def do_GET(self):
        server, start = self.server, int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        server.starts.append(start)
        fault = server.faults.pop(0) if server.faults else {}
        if "status" in fault:
            self.send_error(fault["status"])
            return
        body = server.content[start if server.resumes else 0 :]
        self.send_response(206 if server.resumes else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: fault.get("bytes")])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serves the only dataset that these tests know, so that none can reach a real address."""
    monkeypatch.setattr(downloads, "DATASETS", {})
    monkeypatch.setattr(downloads, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.faults, server.resumes = [], [], True
        publish(server, FILES)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(server, files, members="*"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    server.content = buffer.getvalue()
    url, digest = f"http://127.0.0.1:{server.server_port}/toy.zip", hashlib.sha256(server.content).hexdigest()
    downloads.DATASETS["toy"] = [Archive(url, len(server.content), f"sha256:{digest}", members)]


def unpacked(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".download" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_it_fetches_verifies_and_unpacks_once(server, tmp_path):
    reports = {}
    download("toy", tmp_path, lambda step, done, total: reports.update({step: done / total}))
    download("toy", tmp_path)
    assert unpacked(tmp_path) == {"val/a.jpg": PHOTO, "captions.json": b"[]"}
    assert reports == {"Downloading toy.zip": 1, "Verifying toy.zip": 1, "Unpacking toy.zip": 1}
    assert server.starts == [0]
    assert not list(tmp_path.rglob("*.zip"))


def test_deleted_or_newly_wanted_files_are_fetched(server, tmp_path):
    publish(server, FILES, members="*.json")
    download("toy", tmp_path)
    assert list(unpacked(tmp_path)) == ["captions.json"]
    publish(server, FILES)
    download("toy", tmp_path)
    (tmp_path / "val/a.jpg").unlink()
    download("toy", tmp_path)
    assert unpacked(tmp_path)["val/a.jpg"] == PHOTO


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_taken_up_again(server, tmp_path, resumes):
    server.faults, server.resumes = [{"bytes": 1000}, {"status": 503}, {"bytes": 3000}], resumes
    download("toy", tmp_path)
    assert server.starts == [0, 1000, 1000, 4000 if resumes else 3000]
    assert unpacked(tmp_path)["val/a.jpg"] == PHOTO


def test_a_later_run_resumes(server, tmp_path):
    server.faults = [{"bytes": 1000}, *[{"status": 503}] * 3]
    with pytest.raises(DataError, match=r"503.*again to resume"):
        download("toy", tmp_path)
    download("toy", tmp_path)
    assert server.starts == [0, 1000, 1000, 1000, 1000]
    assert unpacked(tmp_path)["val/a.jpg"] == PHOTO


def test_a_dead_link_is_not_retried_and_a_copy_can_stand_in(server, tmp_path):
    server.faults = [{"status": 404}]
    with pytest.raises(DataError, match=f"404.*{tmp_path / '.download/toy.zip'}"):
        download("toy", tmp_path)
    (tmp_path / ".download/toy.zip").write_bytes(server.content)
    download("toy", tmp_path)
    assert (server.starts, unpacked(tmp_path)["val/a.jpg"]) == ([0], PHOTO)


def test_altered_bytes_are_never_unpacked(server, tmp_path):
    right, server.content = server.content, server.content.replace(b"[]", b"{}")
    with pytest.raises(DataError, match="has the sha256 sum"):
        download("toy", tmp_path)
    assert not unpacked(tmp_path)
    server.content = right
    download("toy", tmp_path)
    assert unpacked(tmp_path)["captions.json"] == b"[]"


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "a\\..\\..\\outside"])
def test_nothing_is_written_outside_the_folder(server, tmp_path, name):
    publish(server, {"fine": b"", name.format(tmp_path): b""})
    with pytest.raises(DataError, match="would write"):
        download("toy", tmp_path / "data")
    assert not unpacked(tmp_path)


def test_mistakes_are_named_before_any_request(server, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="Use one of: toy"):
        download("cocoa", tmp_path)
    with FileLock(tmp_path / ".download/lock"), pytest.raises(DataError, match="Another download"):
        download("toy", tmp_path)
    monkeypatch.setattr(downloads.shutil, "disk_usage", lambda _: SimpleNamespace(free=60_000))
    with pytest.raises(DataError, match="Make room"):
        download("toy", tmp_path)
    assert not server.starts


def test_a_users_file_is_never_overwritten(tmp_path):
    (tmp_path / "captions.json").write_bytes(b"{}")
    with pytest.raises(DataError, match=r"captions\.json exists, and differs"):
        download("toy", tmp_path)
    assert (tmp_path / "captions.json").read_bytes() == b"{}" and not (tmp_path / "val").exists()
