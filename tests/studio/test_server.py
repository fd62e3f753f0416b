"""What the server answers, and to whom."""

import socket
from http.client import HTTPConnection
from pathlib import Path

import pytest

from latent.subjects import make_model
from sgan_lightning.errors import UserError
from sgan_lightning.studio import launch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The working folder and Gradio's temporary one, with a private file in it."""
    folder = tmp_path_factory.mktemp("private")
    (folder / "diary.txt").write_text("secret")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("GRADIO_TEMP_DIR", str(folder))
        patch.setenv("GRADIO_ALLOWED_PATHS", str(folder))
        patch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
        yield folder


@pytest.fixture(scope="module")
def studio(folder):
    with launch(make_model(), port=0) as running:
        yield running


def ask(studio, path, method="GET", **headers):
    connection = HTTPConnection(studio.url.removeprefix("http://"), timeout=60)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read(), response.headers


def test_it_listens_on_loopback_alone_and_keeps_the_page_to_itself(studio):
    status, page, headers = ask(studio, "/")
    assert status == 200 and b'"analytics_enabled":false' in page
    assert headers["content-security-policy"].startswith("default-src 'self'")
    (server,) = studio._server.servers
    assert [each.getsockname()[0] for each in server.sockets] == ["127.0.0.1"]


@pytest.mark.parametrize(
    "route",
    [
        "/diary.txt",
        "/gradio_api/file=diary.txt",
        "/gradio_api/file={}",
        "/static/{}",
        "/assets/../../../../..{}",
    ],
)
def test_no_file_is_served(studio, folder, route):
    status, body, _ = ask(studio, route.format(folder / "diary.txt"))
    assert status in (403, 404) and b"secret" not in body
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["diary.txt"]


def test_it_fetches_and_stores_nothing(studio):
    assert ask(studio, f"/gradio_api/file={studio.url}/config")[:2] == (403, b"Forbidden")
    assert ask(studio, "/gradio_api/upload", "POST")[:2] == (403, b"Forbidden")


def test_other_sites_are_refused(studio):
    assert ask(studio, "/config", Origin=studio.url)[0] == 200
    assert ask(studio, "/config", Host="localhost:9000")[0] == 200  # through a tunnel
    assert ask(studio, "/config", Origin="http://site.example")[0] == 403
    assert ask(studio, "/config", Host="site.example")[0] == 403


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="is taken"):
        launch(make_model(), port=taken.getsockname()[1])


def test_without_gradio(monkeypatch):
    monkeypatch.setattr("sgan_lightning.studio.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"sgan-lightning\[studio\]"):
        launch("any")
