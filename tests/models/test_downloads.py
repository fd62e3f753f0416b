"""Models by address, from a server that the test starts."""

import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from formats.assembling import pickled_stylegan2, small_generator, write_pickle
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir
from sgan_lightning.models import Model, export, is_model, limits, load


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name, content = self.path.partition("?")[0], self.server.content
        self.send_response({"/missing": 404, "/moved": 302}.get(name, 200))
        self.send_header("Location", "/faces.pkl")
        if name not in ("/page", "/unsized"):
            self.send_header("Content-Length", len(content) + (name == "/cut"))
        self.end_headers()
        self.wfile.write(b"<!DOCTYPE html>" if name == "/page" else content)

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


@pytest.mark.parametrize("name", ["faces.pkl", "moved", "unsized", "my faces é.pkl"])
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
        ("page", "web page"),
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
