"""The page's components. Those that a model has no use for are hidden.

Pictures and uploads travel inside messages, so the server needs no route for files.
"""

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from io import BytesIO
from typing import Any

import gradio as gr
from PIL import Image, ImageOps

from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.latent.dragging import Pixel
from sgan_lightning.models import has_label_vectors
from sgan_lightning.studio.session import BY_SEED, MOST_PROMPTS, OWN_LAYERS, PSI_RANGE, STRENGTH_RANGE
from sgan_lightning.studio.workbench import Workbench

GROUPS = ["coarse", "middle", "fine"]
MAX_UPLOAD_MB, THUMBNAIL = 64, 128
HOW_TO_DRAG = (
    "Press a point in the picture, move to where it should go, and let go. To move several points at once, "
    "click each one (red) and then its target (blue). To hold a point still, click it twice."
)
# Reports a press in the image's pixels and, if the pointer has moved since, where it was released.
POINTER = """let press;
const pixel = event => {
    const svg = element.querySelector("svg"), {width, height} = svg.viewBox.baseVal;
    const {x, y} = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    return [[x, width], [y, height]].map(([at, size]) => Math.min(Math.max(Math.round(at), 0), size - 1));
};
element.addEventListener("pointerdown", event => element.setPointerCapture((press = event).pointerId));
element.addEventListener("pointerup", event => {
    const moved = Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 6;
    trigger("click", {pressed: pixel(press), released: moved ? pixel(event) : null});
});"""
# Reports a chosen file's name and its content in base64, which is null if the file is too large.
CHOOSER = f"""element.addEventListener("change", event => {{
    const [file] = event.target.files, reader = new FileReader();
    const send = content => trigger("upload", {{name: file.name, content}});
    reader.onloadend = () => send(reader.result?.split(",")[1] ?? "");
    if (file) file.size > {MAX_UPLOAD_MB << 20} ? send(null) : reader.readAsDataURL(file);
    event.target.value = "";  // so that the same file can be chosen again
}});"""


class Layout:
    """Lays the page out. `controls` holds, by name, the components whose values are a session's settings."""

    def __init__(self, bench: Workbench) -> None:
        self.bench, self.model, last = bench, bench.model, len(bench.earlier)
        self.controls: dict[str, Any] = {}
        self.displays: list[gr.HTML] = []
        with gr.Row(elem_classes=["pixelated"] * (self.model.spec.resolution <= THUMBNAIL)):
            with gr.Column(elem_id="viewer"):
                self._viewer()
            with gr.Column():
                self._add(
                    checkpoint=gr.Slider(0, max(last, 1), last, step=1, label="Checkpoint", visible=last > 0)
                )
                with gr.Tabs():
                    for fill in (self._browse, self._mix, self._edit, self._drag, self._upload):
                        name = fill.__name__.strip("_")
                        shown = self.model.has_w or name in ("browse", "edit")
                        # A control that is not rendered yet would send no change.
                        with gr.Tab(name.title(), visible=shown, elem_id=name, render_children=True):
                            fill()
                if not self.model.has_w:
                    gr.Markdown("This model has no W space, so it cannot truncate, mix, drag or project.")

    def _add(self, **controls: Any) -> None:
        self.controls |= controls

    def _html(self, name: str, script: str | None = None) -> gr.HTML:
        self.displays.append(gr.HTML("", js_on_load=script, elem_id=name, apply_default_css=False))
        return self.displays[-1]

    def _viewer(self) -> None:
        with gr.Row(elem_id="pictures"):
            self.original = self._html("original")
            with gr.Column():
                self.picture, self.points = self._html("picture"), self._html("points", script=POINTER)
        self.caption, self.status, self.error = map(self._html, ("caption", "status", "error"))
        with gr.Row(elem_id="task"):
            self.progress = self._html("progress")
            self.stop = gr.Button("Stop", size="md", scale=0, min_width=80)
        self.save = gr.Button("Save the image and its latent", variant="primary", size="md")

    def _browse(self) -> None:
        self._seed_and_class("", "", 0)
        self._add(psi=gr.Slider(*PSI_RANGE, 1, step=0.05, label="Truncation ψ", visible=self.model.has_w))
        noisy = self.model.has_w and bool(self.model.style_generator("noise").noise_rows)
        self._add(noise=gr.Radio(["const", "random", "none"], value="const", label="Noise", visible=noisy))
        self.seeds = _gallery("seeds", 6)
        with gr.Row():
            self.previous, self.next = _buttons("Previous seeds", "Next seeds")

    def _mix(self) -> None:
        self._seed_and_class("_b", " of B", 1)
        self._add(layers_from_b=gr.CheckboxGroup(GROUPS, value=[], label="Layers that A takes from B"))
        self.pair = _gallery("pair", 2)

    def _edit(self) -> None:
        with gr.Row():
            self._add(towards=gr.Textbox("", label="Prompt", placeholder="a purple flower", max_lines=1))
            self._add(against=gr.Textbox("", label="Away from", placeholder="anything", max_lines=1))
        self.clip_notice, self.find = self._html("clip-notice"), gr.Button("Find its direction")
        for index in range(MOST_PROMPTS):
            self.controls[f"prompt{index}"] = gr.Slider(*STRENGTH_RANGE, 0, step=0.1, visible="hidden")
        for index, direction in enumerate(self.bench.directions_at(len(self.bench.earlier))):
            self.controls[f"strength{index}"] = gr.Slider(*STRENGTH_RANGE, 0, step=0.1, label=direction.name)
        choices = [OWN_LAYERS, "all", *GROUPS]
        self._add(edited_layers=gr.Radio(choices, value=OWN_LAYERS, label="Layers", visible=self.model.has_w))
        self.reset = gr.Button("Reset the directions")

    def _drag(self) -> None:
        gr.Markdown(HOW_TO_DRAG)
        self.drag = gr.Button("Start the drag", variant="primary")
        with gr.Row():
            names = "Remove the last point", "Clear the points", "Undo the last drag"
            self.remove, self.clear, self.undo = _buttons(*names)

    def _upload(self) -> None:
        spaces = [("W, which edits best", "w"), ("W+, which fits closer", "w+")]
        self._add(
            space=gr.Radio(
                spaces, value="w+" if "encoder" in self.model.networks else "w", label="Project into"
            )
        )
        self.vgg_notice = self._html("vgg-notice")
        chooser = '<label>A picture, or a saved latent (.npz, .npy, .pt)<br><input type="file"></label>'
        self.file = gr.HTML(chooser, js_on_load=CHOOSER)
        self._add(use_upload=gr.Checkbox(label="Use the upload in place of the seed"))

    def _seed_and_class(self, suffix: str, whose: str, seed: int) -> None:
        with gr.Row():
            self.controls[f"seed{suffix}"] = gr.Number(seed, label=f"Seed{whose}", min_width=100)
            box: gr.Textbox | gr.Dropdown
            if has_label_vectors(self.model.about):
                example = f"each seed's own, or as {self.model.label_name(None):.40}"
                box = gr.Textbox("", label=f"Label{whose}", placeholder=example, max_lines=1, scale=2)
            else:
                classes = [(name, index) for index, name in enumerate(self.model.spec.classes)]
                choices = [("each seed's own", BY_SEED), *classes]
                box = gr.Dropdown(
                    choices, value=BY_SEED, label=f"Class{whose}", visible=bool(classes), scale=2
                )
            self.controls[f"label{suffix}"] = box


def thumbnail(picture: Image.Image, caption: str) -> dict[str, Any]:
    """Return a gallery's entry as the browser takes it. Gradio would write a file to its shared folder."""
    small = ImageOps.contain(picture, (THUMBNAIL, THUMBNAIL)) if max(picture.size) > THUMBNAIL else picture
    return {"image": {"url": data_url(small)}, "caption": caption}


def data_url(picture: Image.Image) -> str:
    picture.save(file := BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def image(picture: Image.Image | None, name: str) -> str:
    return "" if picture is None else f'<img src="{data_url(picture)}" alt="{name}">'


def paragraph(text: str, role: str = "status") -> str:
    """Return the text as HTML. A path in it may hold bytes that JSON cannot."""
    return text and f'<p role="{role}">{escape(text.encode(errors="replace").decode())}</p>'


def marks(points: Sequence[Pixel], spec: ImageSpec) -> str:
    """Return the SVG that lies over the picture, with a dot on each handle and a ring at its target."""
    shapes = [
        f'<line x1="{x}" y1="{y}" x2="{to_x}" y2="{to_y}"/>'
        f'<circle class="target" cx="{to_x:g}" cy="{to_y:g}" r="2.2%"/>'
        for (x, y), (to_x, to_y) in zip(points[::2], points[1::2], strict=False)
    ]
    shapes += [f'<circle class="handle" cx="{x}" cy="{y}" r="1.3%"/>' for x, y in points[::2]]
    return f'<svg viewBox="-0.5 -0.5 {spec.width} {spec.height}" aria-label="Points">{"".join(shapes)}</svg>'


def _gallery(name: str, columns: int) -> gr.Gallery:
    return gr.Gallery(
        columns=columns, buttons=[], allow_preview=False, show_label=False, interactive=False, elem_id=name
    )


def _buttons(*names: str) -> list[gr.Button]:
    return [gr.Button(name, min_width=100) for name in names]
