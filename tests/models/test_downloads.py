"""Models by address, from a server that the test starts."""

import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from safetensors.torch import save

from formats.assembling import pickled_stylegan2, small_generator, write_pickle
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.files import cache_dir
from sgan_lightning.models import Model, downloads, export, is_model, limits, load


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name, content = self.path.partition("?")[0], self.server.content
        first = len(self.server.requests) == 1
        if name == "/cut-unsized" or (name == "/cut-once" and first):
            content = content[: len(content) // 2]
        statuses = {"/missing": 404, "/moved": 302, "/insecure": 302, "/busy-once": 503 if first else 200}
        self.send_response(statuses.get(name, 200))
        plain = self.server.url.replace("https", "http") if name == "/insecure" else ""
        self.send_header("Location", f"{plain}/faces.pkl")
        content = {"/page": b"<!DOCTYPE html>", "/error": b'{"error": "quota"}'}.get(name, content)
        if name not in ("/page", "/unsized", "/cut-unsized", "/cut-once"):
            self.send_header("Content-Length", len(content) + (name == "/cut"))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def server(tmp_path, monkeypatch, certificate):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate / "cert"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "WAITS_S", (0, 0), raising=False)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate / "cert", certificate / "key")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.model, server.requests = Model(small_generator()), []
        pickled = {"G_ema": pickled_stylegan2(server.model.generator)}
        server.content = write_pickle(tmp_path / "served.pkl", pickled).read_bytes()
        server.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["faces.pkl", "moved", "unsized", "busy-once", "cut-once", "my faces é.pkl"])
def test_a_model_is_downloaded_once(server, capsys, name):
    assert is_model(address := f"{server.url}/{name}")
    assert load(address, "cpu").fingerprint == server.model.fingerprint
    assert "Downloading" in capsys.readouterr().err
    server.requests.clear()
    assert load(address, "cpu").fingerprint == server.model.fingerprint
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing", "Not Found"),
        ("cut", "ended after"),
        ("cut-unsized", "damaged"),
        ("page", "web page"),
        ("error", "none of the installed model formats"),
        ("insecure", "redirects to an address without https"),
        ("a", "limit"),
        ("unsized", "limit"),
    ],
)
def test_a_failed_download_is_not_kept(server, monkeypatch, name, cause):
    if cause == "limit":
        monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    with pytest.raises(UserError, match=cause):
        load(f"{server.url}/{name}")
    assert not [path for path in cache_dir("models").iterdir() if path.suffix != ".lock"]


def test_the_certificate_is_checked(server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(UserError, match="certificate"):
        load(f"{server.url}/faces.pkl")


def test_a_signed_address_keeps_its_secret(server, tmp_path, capsys):
    out = export(f"{server.url}/faces.pkl?token=hunter2", "safetensors", tmp_path / "a.safetensors")
    assert server.requests == ["/faces.pkl?token=hunter2"]
    assert load(out).about["converted_from"] == f"{server.url}/faces.pkl"
    assert "hunter2" not in capsys.readouterr().err


def test_cut_weights_are_not_cached_and_an_old_cut_copy_is_replaced(server):
    server.content = save({"weight": torch.ones(100)})
    with pytest.raises(UserError, match="could not be downloaded"):
        Weights("Inception", f"{server.url}/cut-unsized").path  # noqa: B018
    assert len(server.requests) == 3 and not Weights("Inception", f"{server.url}/cut-unsized").cached

    (cache_dir("weights") / "whole").write_bytes(server.content[:200])
    with Weights("Inception", f"{server.url}/whole").loading() as state:
        assert state["weight"].sum() == 100
