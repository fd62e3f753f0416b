"""The exported page in headless Chromium, served as `python -m http.server` serves it."""

import base64
import io
import json
import tarfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from formats.assembling import jittered, small_generator
from latent.subjects import make_model
from sgan_lightning import edit
from sgan_lightning.errors import UserError
from sgan_lightning.images import to_picture
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.latent import Direction
from sgan_lightning.models import Model, export
from sgan_lightning.models.conditioning import fit_labels
from sgan_plugins.architectures.aided.generator import AidedGenerator
from sgan_plugins.formats.web import runtime
from studio.test_browser import FAINT_TEXTS, MARKUP, browser, context  # noqa: F401

ROOT = Path(__file__).parents[2]
RUNTIME = ROOT / "node_modules" / "onnxruntime-web"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not RUNTIME.is_dir(), reason="needs `make node_modules`")]

# A graphics card that offers itself and then fails.
BROKEN_GPU = "navigator.gpu.requestAdapter = async () => ({info: {}})"


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def shown(page):
    page.wait_for_selector("fieldset:enabled")
    page.wait_for_selector("canvas:not([aria-busy=true])")
    data = page.locator("canvas").evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    return np.array(Image.open(io.BytesIO(base64.b64decode(data))), int)


def assert_shows(page, pixels):
    assert np.abs(shown(page) - np.array(to_picture(pixels[0]).convert("RGBA"))).max() <= 2


def direction(model, name, length, **settings):
    return Direction(name=name, vector=torch.randn(length) / 2, model=model.fingerprint, **settings)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    torch.manual_seed(0)
    model = Model(small_generator(("cat", MARKUP, "owl"), (8, 16)), {"config": {}, "licence": MARKUP})
    directions = direction(model, MARKUP, 8, layers=[0, 1]), direction(model, "in z", 8, in_z=True)
    folder = tmp_path_factory.mktemp("host")
    export(model, "web", folder / "pets", directions=directions, title=MARKUP, runtime=RUNTIME)
    with serving(folder) as url:
        yield model, directions, f"{url}pets/"


def test_a_visit(context, site):  # noqa: F811
    (model, (styled, in_z), url), page = site, context.new_page()
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(url)
    assert_shows(page, model.generate([0]))
    assert page.evaluate("crossOriginIsolated")
    assert not page.evaluate("navigator.serviceWorker.getRegistrations()")
    assert page.title() == page.inner_text("h1") == MARKUP and not page.locator("img").count()
    assert not page.evaluate(FAINT_TEXTS)

    page.get_by_label("Seed").fill(str(seed := 2**32 - 1))
    assert_shows(page, model.generate([seed]))
    page.get_by_label("Class").select_option(label=MARKUP)
    for name, value in (("psi", "0.6"), ("d0", "2"), ("d1", "-1")):
        page.locator(f"[name={name}]").fill(value)
    assert_shows(
        page, model.generate(edit(model, styled, edit(model, in_z, [seed], -1, label=1, psi=0.6), 2))
    )

    before = shown(page)
    page.get_by_role("button", name="Walk").click()
    expect(page.locator("[name=seed]")).not_to_have_value(str(seed))
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_role("button", name="Walk")).to_be_visible()
    paused, link = shown(page), page.evaluate("navigator.clipboard.readText()")
    assert np.abs(paused - before).max() > 10
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save PNG").click()
    assert (np.array(Image.open(saving.value.path())) == paused).all()
    page.get_by_role("button", name="Full screen").click()
    page.wait_for_selector("#stage:fullscreen")
    page.close()

    phone = context.new_page()
    phone.set_viewport_size({"width": 360, "height": 740})
    phone.goto(link)
    assert (shown(phone) == paused).all()
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    phone.goto(f"{url}#seed=5&class=99&psi=x&step=x")
    expect(phone.locator("[name=seed]")).to_have_value("5")
    assert_shows(phone, model.generate([5]))


def test_a_failing_gpu_gives_way_and_other_failures_are_explained(context, site):  # noqa: F811
    model, _, url = site
    (page := context.new_page()).add_init_script(BROKEN_GPU)
    page.goto(url)
    assert_shows(page, model.generate([0]))
    expect(page.locator("footer")).to_contain_text("WebAssembly")

    page.route("**/synthesis.onnx", lambda route: route.fulfill(status=404))
    page.reload()
    expect(page.get_by_role("status").first).to_contain_text("synthesis.onnx could not be loaded")
    page.add_init_script("delete window.WebAssembly")
    page.reload()
    expect(page.get_by_role("status").first).to_contain_text("no WebAssembly")


@pytest.mark.parametrize("kind", ["aided", "pggan"])
def test_other_models_draw_their_seeds(context, kind, tmp_path):  # noqa: F811
    if kind == "aided":  # grey, with label vectors, and a z so long that the twister fills its state again
        generator = AidedGenerator(
            ImageSpec(1, 8, 8, ("0", "1")), channel_base=64, channel_max=8, mapping_width=8
        )
        generator.mixture.fit(torch.randn(64, generator.coder.dim), torch.rand(64, 2), 16)
        jittered(generator.synthesis)
        model = Model(
            generator.eval().requires_grad_(False), {"label_distribution": fit_labels(torch.rand(20, 2))}
        )
    else:
        model = make_model(kind)
    out = export(model, "web", tmp_path / "site", runtime=RUNTIME)
    with serving(out) as url:
        (page := context.new_page()).goto(f"{url}#seed=7")
        assert_shows(page, model.generate([7]))
        page.get_by_role("button", name="Walk").click()
        expect(page.locator("[name=seed]")).not_to_have_value("7")


def test_the_runtime_is_fetched_once_and_must_have_its_hash(tmp_path, monkeypatch):
    assert json.loads((ROOT / "package.json").read_text())["devDependencies"][RUNTIME.name] == runtime.VERSION
    for name, source in (("good", RUNTIME.joinpath), ("altered", lambda _: ROOT / "LICENSE")):
        with tarfile.open(tmp_path / name, "w") as archive:
            for file in runtime.FILES.values():
                archive.add(source(file), f"package/{file}")
    with serving(tmp_path) as url:
        monkeypatch.setattr(runtime, "ADDRESS", f"{url}altered")
        with pytest.raises(UserError, match=r"hash.*--runtime"):
            export(make_model(), "web", tmp_path / "site")
        monkeypatch.setattr(runtime, "ADDRESS", f"{url}good")
        fetched = runtime.runtime_files(None)
    assert runtime.runtime_files(None) == fetched and not (tmp_path / "site").exists()
    with pytest.raises(UserError, match="not a whole copy"):
        export(make_model(), "web", tmp_path / "site", runtime=ROOT / "LICENSE")
