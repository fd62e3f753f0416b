"""The real `datasets` and Hub client, against a local server that answers as the Hub does."""

import hashlib
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfFileSystem, constants

from sgan_lightning.data import upgraded
from sgan_lightning.errors import UserError

COMMIT = "c0ffee".ljust(40, "0")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files, address = self.server.files, urlsplit(self.path)
        path = unquote(address.path)
        if "/resolve/" in path:
            name = path.split("/", 6)[6]
            if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                return self.answer(files[name][int(part[1]) : int(part[2]) + 1])
            if self.command == "GET":
                self.server.downloads.append(name)
            return self.answer(files.get(name))
        if "/tree/" not in path:
            return self.answer(json.dumps({"id": "owner/name", "sha": COMMIT}).encode())
        folder = "".join(f"{part}/" for part in path.split("/")[7:])
        inside = [name for name in files if name.startswith(folder)]
        folders = {name.rpartition("/")[0] for name in inside if "/" in name.removeprefix(folder)}
        if "recursive=true" not in address.query.lower():
            inside = [name for name in inside if "/" not in name.removeprefix(folder)]
        listed = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in inside]
        listed += [{"type": "directory", "path": name, "oid": "0"} for name in folders]
        self.answer(json.dumps(listed).encode() if listed else None)

    do_HEAD = do_GET

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"[]")

    def answer(self, body):
        self.send_response(404 if body is None else 200)
        headers = (
            {"X-Error-Code": "EntryNotFound"} if body is None else {"ETag": hashlib.sha1(body).hexdigest()}
        )
        for name, value in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body or b"")}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body or b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.downloads = {}, []
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": "",
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)  # another host's service
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_CACHE")

    def offline(value):
        for library in constants, datasets.config:
            monkeypatch.setattr(library, "HF_HUB_OFFLINE", value)

    offline(False)
    HfFileSystem.clear_instance_cache()
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield SimpleNamespace(files=server.files, downloads=server.downloads, offline=offline)
    server.shutdown()
    server.server_close()


def parquet(images):
    pq.write_table(
        pa.table({"image": [{"bytes": image, "path": None} for image in images]}), file := BytesIO()
    )
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_only_the_split_in_use_is_downloaded_and_then_needs_no_network(hub, noise, inspect, tmp_path):
    hub.files["data/train-00000-of-00001.parquet"] = parquet(map(noise, range(3)))
    hub.files["data/test-00000-of-00001.parquet"] = parquet([noise(9)])
    images, report = inspect("hf://owner/name")
    assert (len(images), report.notes) == (3, ["Other splits, not downloaded: test"])
    assert hub.downloads == ["data/train-00000-of-00001.parquet"]
    assert any((tmp_path / "cache" / "hub").rglob("train-*"))
    assert len(inspect("hf://owner/name", split="test")[0]) == 1
    assert inspect("hf://owner/name", reader_version=1)[0].fingerprint == images.fingerprint
    with pytest.raises(UserError, match="Did you mean 'test'"):
        inspect("hf://owner/name", split="tests")
    hub.offline(True)
    assert inspect("hf://owner/name")[0].entry == images.entry


@pytest.mark.parametrize("metadata", [False, True])
def test_zipped_images_equal_their_folder(hub, make_folder, noise, inspect, metadata):
    names = ["cat/a.png", "cat/b.png", "dog/c.png"]
    stored = ["a.png", "b.png", "c.png"] if metadata else names
    hub.files["train/images.zip"] = zipped({name: noise(seed) for seed, name in enumerate(stored)})
    hub.files["test/images.zip"] = zipped({"bird/d.png": noise(9)})
    if metadata:
        hub.files["train/metadata.csv"] = b"file_name,label\na.png,cat\nb.png,cat\nc.png,dog\n"
    expected = inspect(make_folder(*names), conditional=True)[0].fingerprint
    assert inspect("hf://owner/name", conditional=True)[0].fingerprint == expected
    assert any((inspect("hf://owner/name")[0].entry.parents[1] / "hub").rglob("train"))
    assert not any((inspect("hf://owner/name")[0].entry.parents[1] / "hub").rglob("test"))
    hub.offline(True)
    assert inspect("hf://owner/name", conditional=True)[0].fingerprint == expected


def test_an_unreachable_hub_is_explained(hub, inspect):
    hub.offline(True)
    with pytest.raises(UserError, match=r"hf://owner/name from the Hugging Face Hub: .*[Oo]ffline"):
        inspect("hf://owner/name")


def test_a_mistyped_path_is_never_sent_to_the_hub(hub, inspect, monkeypatch):
    monkeypatch.setattr(Handler, "answer", lambda *arguments: hub.downloads.append("asked"))
    with pytest.raises(UserError, match=r"does not exist.*write hf://patients/smith_2024"):
        inspect("patients/smith_2024")
    assert not hub.downloads


@pytest.mark.parametrize("saved", [{}, {"reader_version": 2}])
def test_a_run_that_began_with_a_bare_name_still_finds_its_data(hub, noise, inspect, saved):
    hub.files["data/train-00000-of-00001.parquet"] = parquet(map(noise, range(3)))
    assert len(inspect(**upgraded({"source": "owner/name", **saved}))[0]) == 3
