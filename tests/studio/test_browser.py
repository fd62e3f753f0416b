"""The page in headless Chromium. Loading it is the costly part, so each test makes one long visit."""

import re
import shutil
from dataclasses import replace
from threading import Event
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from latent.subjects import make_model
from sgan_lightning import directions
from sgan_lightning.evaluation import weights
from sgan_lightning.latent import drag, latents_of, load_direction, load_latents
from sgan_lightning.latent.editing import move
from sgan_lightning.studio import launch
from sgan_lightning.studio.layout import data_url
from sgan_lightning.studio.workbench import View, Workbench

pytestmark = pytest.mark.slow

PATIENCE = 180_000  # ms; it runs out only on a failure
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "<img src=x onerror=alert(1)> ${1+1} {{value}} **b**"
# The visible texts whose contrast with their background, by WCAG's formula, is under 4.5.
FAINT_TEXTS = """() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const light = colour => channels(colour).slice(0, 3).map(v => v / 255)
        .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
    const behind = element => {
        const colour = element ? getComputedStyle(element).backgroundColor : "rgb(255, 255, 255)";
        return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
    };
    document.getAnimations().forEach(each => each instanceof CSSTransition && each.finish());
    return [...document.querySelectorAll("main *")].filter(element => {
        const hasText = [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim());
        const isShown = element.checkVisibility({opacityProperty: true, visibilityProperty: true});
        if (!hasText || !isShown) return false;
        const ratio = light(getComputedStyle(element).color) / light(behind(element));
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map(element => element.textContent);
}"""
# The labels that have scrolled beneath the viewer, but still take the taps there.
STRAY_LABELS = """() => [...document.querySelectorAll("#edit [data-testid=block-info]")].filter(label => {
    const {x, y} = label.getBoundingClientRect();
    const viewer = document.querySelector("#viewer").getBoundingClientRect();
    return y > viewer.top && y < viewer.bottom - 4 && label.contains(document.elementFromPoint(x + 3, y + 3));
}).map(label => label.textContent)"""

expect.set_options(timeout=PATIENCE)


class Visit:
    """One tab, and the view that it should show."""

    def __init__(self, context, studio, model, view=None):
        self.page, self.bench, self.view = context.new_page(), Workbench(model), view or View()
        self.page.goto(studio.url)
        self.shows()

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def shows(self, **changes):
        self.view = replace(self.view, **changes)
        self.shows_picture(self.bench.picture(self.view))

    def shows_picture(self, picture, where="#picture"):
        expect(self[f"{where} img"]).to_have_attribute("src", data_url(picture))

    def shows_latent(self, latent, checkpoint=-1):
        self.shows_picture(self.bench.picture(View(checkpoint, upload=latent)))

    def says(self, where, text):
        expect(self[f"#{where}"]).to_contain_text(text)

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def press(self, name):
        self.page.get_by_role("button", name=name).click()

    def box(self, label):
        return self.page.get_by_label(label, exact=True)

    def number(self, slider):
        return self.page.get_by_label(f"number input for {slider}")

    def choose(self, path):
        self["input[type=file]"].set_input_files(path)

    def seed(self, seed):
        return self["#seeds button"].filter(has_text=re.compile(rf"^\s*{seed}\b"))

    def choose_class(self, name):
        self.box("Class").click()
        self.page.get_by_role("option", name=name).click()

    def point_at(self, x, y):
        box, side = self["#points svg"].bounding_box(), self.bench.model.spec.resolution
        scale = min(box["width"], box["height"]) / side
        across, down = ((at + 0.5 - side / 2) * scale for at in (x, y))
        self.page.mouse.move(box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down)

    def pull(self, start, end):
        expect(self["#points svg"]).to_be_visible()
        self.point_at(*start)
        self.page.mouse.down()
        self.point_at(*end)
        self.page.mouse.up()

    def click_pixel(self, x, y):
        marks = self["#points circle"].count()
        self.pull((x, y), (x, y))
        expect(self["#points circle"]).to_have_count(marks + 1)

    def save(self, folder, number):
        self.press("Save the image")
        self.says("status", f"{number:04d}.npz")
        return folder / f"{number:04d}.npz"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as tools, tools.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        yield browser


@pytest.fixture
def context(browser, capfd):
    """Also checks that the page asked nothing of any other site, and that nothing raised."""
    requested, errors = [], []
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE)
        context.on("request", lambda request: requested.append(request.url))
        context.on("weberror", lambda error: errors.append(error.error))
        yield context
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requested)
    assert not errors and "Traceback" not in capfd.readouterr().err


@pytest.fixture
def photo(tmp_path):
    Workbench(make_model()).picture(View(seed=99)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_browsing_and_mixing(context, run):
    with launch(run.path, port=0) as studio:
        visit = Visit(context, studio, run.path)
        expect(visit.seed(0)).to_contain_text("✓")
        visit.press("Next seeds")
        expect(visit.seed(14)).to_be_visible()
        expect(visit.box("Seed")).to_have_value("0")
        visit.seed(14).click()
        visit.shows(seed=14)
        expect(visit.seed(14)).to_contain_text("✓")

        for typed, psi in (("5", 2), ("", 1), ("0.3", 0.3)):
            visit.number("Truncation").fill(typed)
            visit.shows(psi=psi)
        thumbnail = data_url(visit.bench.picture(View(seed=13, psi=0.3)))
        expect(visit.seed(13).locator("img")).to_have_attribute("src", thumbnail)
        visit.choose_class(visit.bench.model.spec.classes[2])
        visit.shows(label=2)

        # An empty seed matters only where it is used, and its error lasts no longer.
        visit.tab("Mix")
        visit.box("Seed of B").fill("")
        visit.page.get_by_role("checkbox", name="coarse").check()
        visit.says("error", "“Seed of B” needs a whole number")
        visit.press("Save the image")  # which fails for the same reason, and must not say so again
        expect(visit.page.get_by_role("alert")).to_have_css("background-color", "rgb(254, 226, 226)")
        visit.page.get_by_role("checkbox", name="coarse").uncheck()
        expect(visit["#error"]).to_be_hidden()
        visit.tab("Browse")
        visit.box("Seed").fill("30")
        visit.shows(seed=30)
        expect(visit.seed(30)).to_contain_text("✓")
        visit.tab("Mix")
        visit.box("Seed of B").fill("7")
        visit.page.get_by_role("checkbox", name="coarse").check()
        visit.shows(b=View(seed=7, psi=0.3), layers_from_b=("coarse",))


def test_a_save_reopens_as_it_was_at_its_own_checkpoint(context, run, tmp_path):
    with launch(run.path, out=tmp_path, port=0) as studio:
        visit = Visit(context, studio, run.path)
        visit.number("Checkpoint").fill("0")
        visit.tab("Mix")
        visit.page.get_by_role("checkbox", name="fine").check()
        visit.tab("Edit")
        visit.number("ganspace01").fill("3")
        visit.shows(checkpoint=0, b=View(0, seed=1), layers_from_b=("fine",), strengths=(0, 3))
        saved = visit.save(tmp_path, 0)

        # The slider leads the same way at each checkpoint.
        last = visit.bench.directions_at(2)[1]
        assert visit.bench.directions_at(0)[1].vector @ last.vector > 0
        visit.number("Checkpoint").fill("1.5")
        visit.shows(checkpoint=2, b=View(2, seed=1))

        visit.tab("Upload")
        visit.choose(saved)
        visit.says("status", "Moved to checkpoint 0")
        expect(visit.number("Checkpoint")).to_have_value("0")
        expect(visit["#caption p"]).to_have_text(re.compile(r"^The upload\. "))
        visit.shows(checkpoint=0, b=View(0, seed=1))
        visit.tab("Browse")
        expect(visit.box("Class")).to_be_disabled()
        expect(visit.number("Truncation")).to_be_disabled()
        visit.seed(3).click()
        visit.shows(seed=3, b=None, layers_from_b=(), strengths=())
        expect(visit.box("Class")).to_be_enabled()
        expect(visit["#status"]).to_be_hidden()


def test_projecting(context, no_vgg, gate, photo, tmp_path, monkeypatch):
    arrived = Event()
    monkeypatch.setattr(weights, "_in_cache", lambda origin: photo if arrived.is_set() else None)
    monkeypatch.setattr(weights, "from_hub", lambda address: arrived.wait() and photo)
    model, second = make_model(), tmp_path / "second.png"
    with launch(model, out=tmp_path, port=0) as studio:
        visit = Visit(context, studio, model)
        visit.tab("Upload")
        expect(visit.page.get_by_text("The first projection downloads VGG-16 (553 MB)")).to_be_visible()
        visit.choose(photo)
        visit.says("status", "Downloading VGG-16 (553 MB)")
        arrived.set()
        visit.says("status", "Projecting photo.png")
        visit.press("Stop")
        visit.says("status", "Stopped")
        expect(visit["#task"]).to_be_hidden()
        visit.shows()

        visit.choose(photo)
        visit.says("status", "Projecting photo.png")
        visit.choose({"name": "notes.png", "mimeType": "image/png", "buffer": b""})
        visit.says("error", "Cannot read notes.png")
        visit.says("status", "Projecting photo.png")
        (original := visit.bench.picture(View(seed=5))).save(second)
        visit.choose(second)
        visit.says("status", "Projecting second.png")
        expect(visit["#error"]).to_be_hidden()
        visit.page.reload()
        visit.says("status", "Projecting second.png")
        expect(visit["#progress progress"]).not_to_have_attribute("value", "0.000")
        gate.set()
        visit.says("status", "Projected second.png")
        visit.tab("Upload")
        visit.says("caption", "The upload")
        visit.shows_picture(original, "#original")
        expect(visit["#original img"]).to_be_visible()
        visit.shows_latent(load_latents(visit.save(tmp_path, 0), model))
        visit.page.get_by_label("Use the upload").uncheck()
        visit.shows()
        expect(visit["#original img"]).to_be_hidden()


def test_dragging_and_prompting(context, quick, gate, tmp_path):
    model = make_model("conditional")
    with launch(model, out=tmp_path, port=0) as studio:
        visit = Visit(context, studio, model)
        visit.tab("Drag")
        visit.press("Start the drag")
        visit.says("error", "Click a point")
        moves = [((4, 9), (11, 6))]
        for pixel in (*moves[0], (2, 3)):
            visit.click_pixel(*pixel)
        expect(visit["#error"]).to_be_hidden()
        visit.press("Start the drag")
        visit.says("error", "The point at 2, 3 has no target")
        visit.press("Remove the last point")
        expect(visit["#points circle"]).to_have_count(2)
        expect(visit["#points .target"]).to_have_attribute("cx", "11")
        visit.press("Start the drag")
        visit.says("status", "Dragging: step")
        expect(visit["#picture img"]).not_to_have_attribute("src", data_url(visit.bench.picture(View())))
        visit.press("Stop")
        visit.says("caption", "dragged")
        visit.shows_latent(load_latents(visit.save(tmp_path, 0), model))
        expect(visit["#points .target"]).to_have_attribute("cx", "11")
        visit.press("Undo the last drag")
        visit.shows()

        gate.set()
        expect(visit["#points circle"]).to_have_count(0)
        visit.pull(*moves[0])
        visit.says("status", f"Dragged to within {drag(model, 0, moves).distance:.1f} px")
        visit.says("caption", "dragged")
        dragged = load_latents(visit.save(tmp_path, 1), model)

        visit.tab("Edit")
        for prompt in (" ", "very red"):
            visit.press("Find its direction")
            visit.says("error", "The prompt is empty")
            visit.box("Prompt").fill(prompt)
            expect(visit["#error"]).to_be_hidden()
        visit.press("Find its direction")
        visit.says("status", "very-red.npz")
        expect(visit.number("very red")).to_have_value("2")
        visit.says("caption", "edited, dragged")
        visit.page.reload()
        visit.tab("Edit")
        expect(visit.number("very red")).to_have_value("2")
        visit.says("caption", "edited, dragged")
        both = load_latents(visit.save(tmp_path, 2), model)
        assert both.ws.allclose(
            move(model, dragged, load_direction(tmp_path / "very-red.npz", model), 2).ws, atol=1e-5
        )
        visit.press("Reset the directions")
        visit.shows_latent(dragged)


def test_the_controls_follow_a_drag_that_is_running(context, quick, gate, tmp_path):
    model = make_model("conditional")
    with launch(model, out=tmp_path, port=0) as studio:
        visit = Visit(context, studio, model)

        def start_dragging():
            visit.tab("Drag")
            visit.pull((4, 9), (11, 6))
            visit.says("status", "Dragging: step")
            visit.says("caption", "dragged")

        start_dragging()
        visit.press("Undo the last drag")
        visit.shows()
        expect(visit["#task"]).to_be_hidden()

        start_dragging()
        visit.page.get_by_role("button", name="Save the image").dblclick()
        visit.says("status", "0000.npz")
        visit.shows_latent(saved := load_latents(tmp_path / "0000.npz", model))
        assert not saved.ws.equal(latents_of(model, [0]).ws)

        visit.tab("Browse")
        visit.box("Seed").fill("5")
        visit.shows(seed=5)
        expect(visit["#task"]).to_be_hidden()
        expect(visit["#points circle"]).to_have_count(0)
        visit.choose_class(model.spec.classes[int(model.labels([0]).argmax())])
        visit.box("Seed").fill("0")
        visit.shows_latent(saved)
    assert [path.name for path in tmp_path.glob("*.png")] == ["0000.png"]


def test_a_page_from_before_a_restart_says_so_and_saves_nothing(context, tmp_path):
    with launch(model := make_model(), out=tmp_path, port=0) as studio:
        visit, port = Visit(context, studio, model), urlsplit(studio.url).port
        expect(visit.seed(0)).to_be_visible()
    with launch(model, out=tmp_path, port=port):
        visit.press("Save the image")
        visit.says("error", "this page is out of date")
    assert not list(tmp_path.iterdir())


def test_a_failed_download_is_reported(context, photo, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(weights, "_in_cache", lambda origin: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with launch(model := make_model(), port=0) as studio:
        visit = Visit(context, studio, model)
        visit.tab("Upload")
        visit.choose(photo)
        visit.says("error", re.compile("VGG-16.*no network.*--weights"))
        visit.tab("Edit")
        visit.box("Prompt").fill("red")
        visit.press("Find its direction")
        visit.says("error", re.compile("CLIP.*no network.*--clip-weights"))
        expect(visit["#task"]).to_be_hidden()


def test_six_tabs_answer_while_one_is_at_work(context, quick, gate, photo):
    model = make_model()
    with launch(model, port=0) as studio:
        visits = [Visit(context, studio, model) for _ in range(6)]
        visits[-1].tab("Upload")
        visits[-1].choose(photo)
        visits[-1].says("status", "Projecting")
        visits[0].number("Truncation").fill("0.5")
        visits[0].shows(psi=0.5)
        expect(visits[0]["#task"]).to_be_hidden()


def test_a_phone_shows_legible_text_and_keeps_the_picture_in_view(context):
    model = make_model("conditional")
    model.spec = replace(model.spec, classes=(MARKUP, "</script><img src=x>", "owl"))
    found = directions(model, count=8)
    with launch(
        model, directions=[*found[1:], replace(found[0], name=MARKUP)], clip_weights="lost", port=0
    ) as studio:
        visit = Visit(context, studio, model)
        visit.page.set_viewport_size({"width": 390, "height": 740})
        visit.choose_class(MARKUP)
        expect(visit.box("Class")).to_have_value(MARKUP)
        text, arrow = (
            visit[f"#browse {part}"].bounding_box() for part in ("[aria-label=Class]", ".icon-wrap")
        )
        padding = visit.box("Class").evaluate("box => parseFloat(getComputedStyle(box).paddingRight)")
        assert text["x"] + text["width"] - padding <= arrow["x"] + 1
        visit.tab("Upload")
        visit.choose({"name": MARKUP, "mimeType": "image/png", "buffer": b""})
        visit.says("error", f"Cannot read {MARKUP}: the file is empty.")
        visit.tab("Edit")
        visit.box("Prompt").fill(MARKUP)
        visit.press("Find its direction")
        visit.says("error", "no file of CLIP weights at lost")
        assert visit["img[src=x]"].count() == 0

        last = visit.page.get_by_test_id("block-info").filter(has_text=MARKUP)
        last.scroll_into_view_if_needed()
        assert visit.page.evaluate("scrollY > 400 && document.documentElement.scrollWidth <= 390")
        expect(visit["#picture img"]).to_be_in_viewport(ratio=1)
        visit.number(MARKUP).click(trial=True)  # nothing covers it
        assert visit.page.evaluate(STRAY_LABELS) == []

        visit.page.set_viewport_size({"width": 992, "height": 740})
        for name in ("Upload", "Edit", "Browse"):
            visit.tab(name)
            for _ in ("light", "dark"):
                assert visit.page.evaluate(FAINT_TEXTS) == []
                visit.page.evaluate("document.body.classList.toggle('dark')")
