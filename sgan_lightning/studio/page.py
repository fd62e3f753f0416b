"""The page: the picture, its controls, and what each of them sets off."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.studio import widgets
from sgan_lightning.studio.controls import Controls
from sgan_lightning.studio.workbench import Workbench

Values = dict[Any, Any]  # by component

SEEDS_SHOWN, THUMBNAIL = 12, 128
# Gradio's queue is polled every 50 ms, so quick work passes it by. A drag skips to its latest position.
QUICK: dict[str, Any] = {"queue": False, "show_progress": "hidden", "trigger_mode": "always_last"}


def build_page(bench: Workbench) -> gr.Blocks:
    with gr.Blocks(title="sgan studio", analytics_enabled=False) as blocks:
        _Page(bench).connect(blocks)
    return blocks


def _reporting(handler: Callable[..., Values]) -> Callable[..., Values]:
    """A user's mistake goes to the status line. Gradio's own pop-ups would read it as HTML."""

    @wraps(handler)
    def reported(page: "_Page", *arguments: Any) -> Values:
        try:
            return handler(page, *arguments)
        except (UserError, OSError) as error:
            return {page.status: str(error)}

    return reported


class _Page:
    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        with gr.Row(elem_classes=["pixelated"] * (bench.model.spec.resolution <= THUMBNAIL)):
            with gr.Column():
                self.picture = widgets.picture("picture")
                self.caption = widgets.text_line("caption")
                self.save_button = gr.Button("Save the image and its latent", variant="primary")
                self.status = widgets.text_line("status", f"Saves to {bench.out.name}/")
            with gr.Column():
                self.controls = Controls(bench)

    def connect(self, blocks: gr.Blocks) -> None:
        controls, inputs = self.controls, self.controls.inputs
        drawn = [self.picture, controls.a, controls.b, self.caption]
        gr.on([blocks.load, *(each.change for each in inputs)], self.draw, inputs, drawn, **QUICK)

        # The grid waits until a slider comes to rest, to leave the time to the picture.
        moved = controls.seed.change, controls.label.change, controls.grid.input
        gr.on([blocks.load, *moved], self.browse, inputs, controls.grid, **QUICK)
        controls.grid.click(_clicked_seed, None, controls.seed, **QUICK)
        for button, step in ((controls.previous, -SEEDS_SHOWN), (controls.next, SEEDS_SHOWN)):
            button.click(partial(_turn_page, step), controls.seed, controls.seed, **QUICK)

        controls.reset.click(lambda: dict.fromkeys(controls.strengths, 0), None, controls.strengths, **QUICK)
        self.save_button.click(self.save, inputs, self.status, **QUICK)
        opened = [controls.upload, controls.use_upload, self.status]
        controls.file.upload(
            self.open, [controls.checkpoint, controls.space], opened, show_progress_on=self.picture
        )
        gr.on([controls.seed.change, controls.grid.click], lambda: False, None, controls.use_upload, **QUICK)

    def draw(self, values: Values) -> Values:
        bench, controls = self.bench, self.controls
        try:
            view = controls.view(values)
            return {
                self.picture: widgets.data_url(bench.picture(view)),
                controls.a: widgets.data_url(bench.picture(view.a), THUMBNAIL),
                controls.b: widgets.data_url(bench.picture(view.b), THUMBNAIL),
                self.caption: f"{view}. {bench.describe(view.checkpoint)}.",
            }
        except UserError as error:
            return {self.caption: str(error)}

    def browse(self, values: Values) -> Any:
        with suppress(UserError):  # `draw` reports it
            view = replace(self.controls.view(values).a, upload=None)
            first = view.seed - view.seed % SEEDS_SHOWN
            seeds = range(first, min(first + SEEDS_SHOWN, 2**32))
            pictures = {seed: self.bench.picture(replace(view, seed=seed)) for seed in seeds}
            return [
                {"seed": seed, "url": widgets.data_url(each, THUMBNAIL)} for seed, each in pictures.items()
            ]
        return gr.skip()

    @_reporting
    def save(self, values: Values) -> Values:
        return {self.status: self.bench.save(self.controls.view(values))}

    @_reporting
    def open(self, checkpoint: int, space: str, file: gr.EventData) -> Values:
        if file.content is None:
            raise UserError(f"{file.name} is over the limit of {widgets.MAX_UPLOAD_MB} MB.")
        show = partial(gr.Progress(), desc="Projecting")
        upload, message = self.bench.open_upload(checkpoint, file.name, b64decode(file.content), space, show)
        return {self.controls.upload: upload, self.controls.use_upload: True, self.status: message}


def _clicked_seed(click: gr.EventData) -> int:
    return click.seed


def _turn_page(step: int, seed: int | None) -> int:
    return max((seed or 0) + step, 0)
