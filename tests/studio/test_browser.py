"""The page in headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from latent.subjects import make_model
from sgan_lightning import directions, load, train
from sgan_lightning.latent import latents_of, load_latents
from sgan_lightning.studio import launch
from sgan_lightning.studio.view import View
from sgan_lightning.studio.widgets import data_url
from sgan_lightning.studio.workbench import Workbench
from small import tiny

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)> ${1+1} {{value}} **b**"


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.set_default_timeout(60_000)
        yield page


def test_a_whole_visit(page, tmp_path, no_vgg):
    run = train(*tiny(), "data.conditional=true", "train.checkpoint_every_kimg=0.012", out=tmp_path / "run")
    bench, view, requested = Workbench(run.path, (), tmp_path, None, "cpu"), View(), []
    page.on("request", lambda request: requested.append(request.url))

    def shows(**changes):
        nonlocal view
        view = replace(view, **changes)
        expect(page.locator("#picture img")).to_have_attribute("src", data_url(bench.picture(view)))

    def slide(name, value):
        page.get_by_label(f"range slider for {name}").fill(str(value))

    with launch(run.path, out=tmp_path / "saved", port=0) as studio:
        page.goto(studio.url)
        shows()
        page.get_by_role("button", name="Next seeds").click()
        page.locator("[data-seed='14']").click()
        shows(seed=14)
        slide("Truncation ψ", -0.5)
        shows(psi=-0.5)
        page.get_by_label("Class", exact=True).click()
        page.get_by_role("option", name=bench.model.spec.classes[2]).click()
        shows(label=2)
        page.get_by_label("random").check()
        shows(noise="random")
        page.get_by_label("const").check()
        slide("Checkpoint", 0)
        shows(checkpoint=0, noise="const")
        slide("Checkpoint", 1)

        page.get_by_role("tab", name="Mix").click()
        page.get_by_role("checkbox", name="coarse").check()
        shows(checkpoint=1, layers_from_b=("coarse",))
        page.get_by_role("checkbox", name="coarse").uncheck()

        page.get_by_role("tab", name="Upload").click()
        bench.picture(View(seed=99)).resize((50, 40)).save(tmp_path / "photo.jpg")
        page.locator("input[type=file]").set_input_files(tmp_path / "photo.jpg")
        expect(page.get_by_label("Use the upload")).to_be_checked()
        page.get_by_role("button", name="Save the image").click()
        saved = tmp_path / "saved" / "0000.png"
        expect(page.locator("#status textarea")).to_have_value(f"Saved {saved} and 0000.npz")
        shows(layers_from_b=(), upload=load_latents(saved.with_suffix(".npz"), load(run.path)))
        assert view.upload.z is None

        page.get_by_role("tab", name="Edit").click()
        slide("ganspace01", 3)
        shows(strengths=(0, 3))
        page.get_by_role("button", name="Reset the directions").click()
        shows(strengths=())

        page.get_by_role("tab", name="Upload").click()
        page.locator("input[type=file]").set_input_files(
            latents_of(bench.model, [5]).save(tmp_path / "5.npz")
        )
        shows(upload=latents_of(bench.model, [5]))
        page.get_by_role("tab", name="Browse").click()
        page.locator("[data-seed='15']").click()
        shows(seed=15, upload=None)
    assert all(url.startswith((studio.url, "data:")) for url in requested)


def test_the_thumbnails_follow_keys_typing_and_resets(page, capfd):
    model = make_model()
    bench = Workbench(model, (), "unused", None, "cpu")

    def shows(psi):
        for place, seed in (("#picture img", 0), ("[data-seed='3'] img", 3)):
            expect(page.locator(place)).to_have_attribute(
                "src", data_url(bench.picture(View(seed=seed, psi=psi)))
            )

    with launch(model, port=0) as studio:
        page.goto(studio.url)
        shows(1)
        page.get_by_label("range slider for Truncation").press("ArrowLeft")
        shows(0.95)
        for typed, psi in (("5", 2), ("", 1), ("0.3", 0.3)):
            page.get_by_label("number input for Truncation").fill(typed)
            shows(psi)
        page.locator(".for-seeds:visible").get_by_test_id("reset-button").click()
        shows(1)
    assert "Traceback" not in capfd.readouterr().err


def test_names_stay_text(page):
    model = make_model("conditional")
    model.spec = replace(model.spec, classes=(MARKUP, "</script><img src=x>", "owl"))
    direction = replace(directions(model, count=1)[0], name=MARKUP)
    with launch(model, directions=[direction], port=0) as studio:
        page.goto(studio.url)
        page.get_by_label("Class", exact=True).click()
        page.get_by_role("option", name=MARKUP).click()
        expect(page.get_by_label("Class", exact=True)).to_have_value(MARKUP)
        page.get_by_role("tab", name="Edit").click()
        expect(page.get_by_test_id("block-info").filter(has_text=MARKUP)).to_be_visible()
        page.get_by_role("tab", name="Upload").click()
        page.locator("input[type=file]").set_input_files(
            {"name": MARKUP, "mimeType": "image/png", "buffer": b""}
        )
        expect(page.locator("#status textarea")).to_have_value(f"Cannot read {MARKUP}: the file is empty.")
        assert page.locator("img[src=x]").count() == 0
