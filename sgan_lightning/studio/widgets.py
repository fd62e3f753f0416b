"""Pictures and uploads that travel inside messages, so that the server needs no route for files.

Their templates hold only pixels and numbers. Names and messages go in text boxes, which never read markup.
"""

from base64 import b64encode
from io import BytesIO
from typing import Any

import gradio as gr
from PIL import Image

MAX_UPLOAD_MB = 64


def data_url(picture: Image.Image, largest_side: int | None = None) -> str:
    if largest_side:
        picture = picture.copy()
        picture.thumbnail((largest_side, largest_side))
    file = BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def picture(name: str, caption: str = "") -> gr.HTML:
    """Its value is a data URL."""
    return gr.HTML(
        html_template=f'{{{{#if value}}}}<img src="{{{{value}}}}" alt="{name}">{caption}{{{{/if}}}}',
        elem_id=name,
        elem_classes="picture",
    )


def text_line(name: str, text: str = "") -> gr.Textbox:
    return gr.Textbox(text, container=False, interactive=False, max_lines=6, elem_id=name)


def slider(least: float, most: float, start: float, **options: Any) -> gr.Slider:
    """Its box takes any typing. Gradio would answer a number out of range, or half of one, by raising."""

    def within_range(payload: float | None) -> float:
        return start if payload is None else min(max(payload, least), most)

    made = gr.Slider(least, most, start, **options)
    made.preprocess = within_range  # type: ignore[method-assign]
    return made


def seed_grid() -> gr.HTML:
    """Its value is a list of {seed, url}, and a click carries the seed.

    Its `input` event says that a slider of the class `for-seeds` has come to rest, however it was moved.
    """
    return gr.HTML(
        [],
        apply_default_css=False,
        html_template="""<div class="seeds">{{#each value}}
            <button data-seed="{{seed}}"><img src="{{url}}" alt="Seed">{{seed}}</button>
        {{/each}}</div>""",
        js_on_load="""element.addEventListener("click", event => {
            const button = event.target.closest("button");
            if (button) trigger("click", {seed: Number(button.dataset.seed)});
        });
        let timer;
        for (const kind of ["input", "click"]) document.addEventListener(kind, event => {
            if (!event.target.closest(".for-seeds")) return;
            clearTimeout(timer);
            timer = setTimeout(() => trigger("input"), 250);
        });""",
    )


def file_chooser() -> gr.HTML:
    """An upload carries the file's name and its content in base64, which is null if it is too large."""
    return gr.HTML(
        html_template='<label>A picture, or a saved latent (.npz)<br><input type="file"></label>',
        js_on_load=f"""element.addEventListener("change", event => {{
            const [file] = event.target.files, reader = new FileReader();
            if (!file) return;
            const send = content => trigger("upload", {{name: file.name, content}});
            reader.onload = () => send(reader.result.split(",")[1] ?? "");
            if (file.size > {MAX_UPLOAD_MB << 20}) send(null);
            else reader.readAsDataURL(file);
            event.target.value = "";  // so that the same file can be chosen again
        }});""",
    )


CSS = """
.picture { text-align: center; }
.picture img, .seeds img { width: 100%; margin: 0; border-radius: 4px; }
#picture img { max-height: 60vh; object-fit: contain; }
#a img, #b img { max-width: 128px; margin: auto; }
.pixelated img { image-rendering: pixelated; }
.seeds { display: grid; grid-template-columns: repeat(6, 1fr); gap: 6px; font-size: 12px; }
"""
