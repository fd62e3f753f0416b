"""What the server answers, and to whom."""

import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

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


def ask(studio, path, method="GET", token=None, **headers):
    address = urlsplit(studio.url)
    connection = HTTPConnection(address.netloc, timeout=60)
    connection.request(method, (address.path.rstrip("/") if token is None else token) + path, headers=headers)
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
    assert ask(studio, f"/gradio_api/file={studio.url}config")[:2] == (403, b'{"error":"Forbidden"}')
    assert ask(studio, "/gradio_api/upload", "POST")[:2] == (403, b'{"error":"Forbidden"}')


@pytest.mark.parametrize("token", ["", "/" + "0" * 32, "/%C3%A9"])
def test_every_route_needs_the_token(studio, token):
    for route in ("/", "/config", "/theme.css", "/static/img/logo.svg", "/gradio_api/app_id"):
        assert ask(studio, route)[0] == 200
        status, body, _ = ask(studio, route, token=token)
        assert status == 403 and b"whole address" in body
    assert ask(studio, "/gradio_api/run/predict", "POST", token)[0] == 403


def test_a_token_opens_no_later_studio_on_its_port():
    with launch(model := make_model(), port=0) as first:
        address = urlsplit(first.url)
    with launch(model, port=address.port) as second:
        assert ask(second, "/config", token=address.path.rstrip("/"))[0] == 403


def test_other_sites_are_refused(studio):
    assert ask(studio, "/config", Origin=f"http://{urlsplit(studio.url).netloc}")[0] == 200
    assert ask(studio, "/config", Host="localhost:9000")[0] == 200  # through a tunnel
    assert ask(studio, "/config", Origin="http://site.example")[0] == 403
    assert ask(studio, "/config", Host="site.example")[0] == 403


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="is taken"):
        launch(make_model(), port=taken.getsockname()[1])


def test_without_gradio(monkeypatch):
    monkeypatch.setattr("sgan_lightning.studio.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install .*\[studio\]"):
        launch("any")
