"""Components of our own. Pictures and uploads travel inside messages, so the server has no route for files.

Gradio runs whatever `{{value}}` inserts as code, so it is only for pixels and numbers, never text.
"""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import gradio as gr
from PIL import Image

from sgan_lightning.latent.dragging import MOST_MOVES

MAX_UPLOAD_MB = 64


def data_url(picture: Image.Image, largest_side: int | None = None) -> str:
    if largest_side:
        picture = picture.copy()
        picture.thumbnail((largest_side, largest_side))
    file = BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def text(words: str = "") -> dict[str, str]:
    """The value of a `message`. A path may hold bytes that JSON cannot."""
    return {"text": words.encode(errors="replace").decode()}


def hidden(value: str = "") -> gr.Textbox:
    """State that the browser holds. `gr.State` would be lost at a restart, and ties up a connection."""
    return gr.Textbox(value, visible="hidden", container=False)


def debounced(triggers: Sequence[Any], milliseconds: int, watched: Iterable[Any]) -> Any:
    """An event that fires once `triggers` have been quiet for that long, if a `watched` value has changed."""
    latest = hidden()
    script = f"""async (...values) => {{
        const mine = window.turn{latest._id} = Symbol();
        await new Promise(resolve => setTimeout(resolve, {milliseconds}));
        return window.turn{latest._id} === mine ? JSON.stringify(values) : undefined;
    }}"""
    gr.on(triggers, None, list(watched), latest, js=script, trigger_mode="multiple", queue=False)
    return latest.change


def slider(least: float, most: float, start: float, step: float, **options: Any) -> gr.Slider:
    """Its box takes any typing. Gradio would raise on a number out of range, and pass 1.5 for an index."""

    def within_range(payload: float | None) -> float:
        value = start if payload is None else min(max(payload, least), most)
        return round(value) if step == 1 else value

    made = gr.Slider(least, most, start, step=step, **options)
    made.preprocess = within_range  # type: ignore[method-assign]
    return made


def picture(name: str, caption: str = "") -> gr.HTML:
    """Its value is {url, upload}; the second says whether an upload is shown."""
    image = f'<img src="{{{{value.url}}}}" alt="{name}" {{{{#if value.upload}}}}data-upload{{{{/if}}}}>'
    return _html(name, "{{#if value}}" + image + caption + "{{/if}}", elem_classes="picture")


def message(name: str, words: str = "", role: str = "status", script: str | None = None) -> gr.HTML:
    """A line of `text`."""
    escaped = '${value.text.replace(/[&<]/g, sign => "&#" + sign.charCodeAt(0) + ";")}'
    return _html(name, f'<p role="{role}">{escaped}</p>', text(words), script, elem_classes="message")


def passing_error(name: str) -> gr.HTML:
    """A message that goes at the user's next action."""
    script = """const clear = () => { if (props.value.text) props.value = {text: ""}; };
        document.addEventListener("input", clear, true);
        document.addEventListener("click", event => event.target.closest("button, svg") && clear(), true);"""
    return message(name, role="alert", script=script)


def connection(layout: str) -> gr.HTML:
    """Holds requests while the server is away. Gradio would reload the page, and lose every setting."""
    script = """const send = window.fetch;
        const say = text => { if (props.value.text !== text) props.value = {text}; };
        window.fetch = async (address, options = {}) => {
            if (!String(address).includes("/run/predict")) return send(address, options);
            const headers = new Headers(options.headers);
            headers.set("studio-layout", "LAYOUT");
            for (;;) {
                try {
                    const reply = await send(address, {...options, headers});
                    if (reply.status === 409) {
                        location.reload();
                        return new Promise(() => {});
                    }
                    if (reply.status !== 403) {
                        const whole = new Response(await reply.blob(), reply);
                        say("");
                        return whole;
                    }
                    say("The studio has a new address. Open the one that it printed.");
                } catch {
                    say("The studio is not running. Start it again, and this page will carry on.");
                }
                await new Promise(resolve => setTimeout(resolve, 1000));
            }
        };"""
    return message("connection", role="alert", script=script.replace("LAYOUT", layout))


def progress_bar() -> gr.HTML:
    """Its value is {share}, or None between jobs."""
    template = '{{#if value}}<progress aria-label="Progress" value="{{value.share}}"></progress>{{/if}}'
    return _html("progress", template, scale=1)


def seed_grid() -> gr.HTML:
    """Its value is a list of {seed, url, chosen}, and a click carries the seed."""
    template = """<div class="seeds">{{#each value}}
        <button data-seed="{{seed}}" aria-pressed="{{chosen}}"><img src="{{url}}" alt="Seed">{{seed}}</button>
    {{/each}}</div>"""
    script = """element.addEventListener("click", event => {
        const button = event.target.closest("button");
        if (button) trigger("click", {seed: Number(button.dataset.seed)});
    });"""
    return _html("seeds", template, [], script)


def points(width: int, height: int) -> gr.HTML:
    """Lies over the picture. Its value is a list of {handle, target}, each {x, y} in the image's pixels."""
    template = """<svg viewBox="-0.5 -0.5 WIDTH HEIGHT" aria-label="Drag points">{{#each value}}
        {{#if target}}
            <line x1="{{handle.x}}" y1="{{handle.y}}" x2="{{target.x}}" y2="{{target.y}}"></line>
            <circle class="target" cx="{{target.x}}" cy="{{target.y}}" r="2.2%"></circle>
        {{/if}}
        <circle class="handle" cx="{{handle.x}}" cy="{{handle.y}}" r="1.3%"></circle>
    {{/each}}</svg>"""
    script = """element.addEventListener("click", event => {
        const toImage = element.querySelector("svg").getScreenCTM().inverse();
        const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(toImage);
        const x = Math.round(at.x), y = Math.round(at.y), last = props.value.at(-1);
        if (x < 0 || y < 0 || x >= WIDTH || y >= HEIGHT) return;  // in the margin beside the picture
        if (last && !last.target) props.value = [...props.value.slice(0, -1), {...last, target: {x, y}}];
        else if (props.value.length < MOST) props.value = [...props.value, {handle: {x, y}}];
    });"""
    for name, number in {"WIDTH": width, "HEIGHT": height, "MOST": MOST_MOVES}.items():
        template, script = template.replace(name, str(number)), script.replace(name, str(number))
    return _html("points", template, [], script)


def file_chooser() -> gr.HTML:
    """An upload carries the file's name and its content in base64, which is null if it is too large."""
    script = f"""let latest;
    element.addEventListener("change", event => {{
        const [file] = event.target.files, reader = new FileReader();
        if (!file) return;
        latest = file;
        const send = content => file === latest && trigger("upload", {{name: file.name, content}});
        reader.onloadend = () => send(reader.result?.split(",")[1] ?? "");
        if (file.size > {MAX_UPLOAD_MB << 20}) send(null);
        else reader.readAsDataURL(file);
        event.target.value = "";  // so that the same file can be chosen again
    }});"""
    template = '<label>A picture, or a saved latent (.npz, .npy, .pt)<br><input type="file"></label>'
    return gr.HTML(html_template=template, js_on_load=script, elem_id="file")


def _html(name: str, template: str, value: Any = None, script: str | None = None, **options: Any) -> gr.HTML:
    return gr.HTML(
        value, html_template=template, js_on_load=script, elem_id=name, apply_default_css=False, **options
    )
