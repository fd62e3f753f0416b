"""The part of the page that stays in view: the picture, the messages, Save and Stop."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.studio import widgets
from sgan_lightning.studio.controls import Values
from sgan_lightning.studio.workbench import Workbench


class Stage:
    def __init__(self, bench: Workbench, layout: str) -> None:
        spec = bench.model.spec
        with gr.Row(elem_id="pictures"):
            self.original = widgets.picture("original")
            with gr.Column():
                self.picture = widgets.picture("picture")
                self.points = widgets.points(spec.width, spec.height)
        self.caption = widgets.message("caption")
        widgets.connection(layout)
        self.invalid = widgets.message("invalid", role="alert")  # for as long as a control is wrong
        self.error = widgets.passing_error("error")
        self.status = widgets.message("status", f"Saves to {bench.out.name}/")
        with gr.Row(elem_id="job"):
            self.progress = widgets.progress_bar()
            self.stop = gr.Button("Stop", size="md", scale=0, min_width=80)
        self.save = gr.Button("Save the image and its latent", variant="primary", size="md")
        # The options of every event that calls the server.
        self.direct: dict[str, Any] = {
            "queue": False,  # the queue ties up one of the six connections that all tabs share
            "trigger_mode": "always_last",  # a slider skips to its latest position
            "show_progress": "hidden",
            "show_progress_on": gr.HTML(visible=False),  # even a hidden timer runs on every frame
        }


def reporting(handler: Callable[..., Values]) -> Callable[..., Values]:
    """A method's errors go to its `stage`. Gradio's own pop-ups would read them as HTML."""

    @wraps(handler)
    def reported(self: Any, *arguments: Any) -> Values:
        try:
            return handler(self, *arguments)
        except (UserError, OSError) as error:
            return {self.stage.error: widgets.text(str(error))}

    return reported
