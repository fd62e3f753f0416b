"""The page, and the events that are answered at once."""

import hashlib
import json
import secrets
from contextlib import suppress
from typing import Any

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.studio import widgets
from sgan_lightning.studio.controls import Controls, Values
from sgan_lightning.studio.polling import Jobs
from sgan_lightning.studio.stage import Stage, reporting
from sgan_lightning.studio.view import View
from sgan_lightning.studio.workbench import Workbench

SEEDS_SHOWN, THUMBNAIL = 12, 128
LAST_PAGE = (2**32 - 1) // SEEDS_SHOWN * SEEDS_SHOWN


def build_page(bench: Workbench) -> gr.Blocks:
    with gr.Blocks(title="sgan studio", analytics_enabled=False) as blocks:
        with gr.Row(elem_classes=["pixelated"] * (bench.model.spec.resolution <= THUMBNAIL)):
            with gr.Column(elem_id="stage"):
                stage = Stage(bench, layout_of(bench))
            with gr.Column():
                controls = Controls(bench)
        _Page(bench, stage, controls).connect(blocks)
        Jobs(bench, stage, controls).connect()
    return blocks


def layout_of(bench: Workbench) -> str:
    """Changes with whatever would give an open page's controls another meaning."""
    directions = [each.name for each in bench.given]
    parts = bench.model.fingerprint, bench.model.spec, [path.name for path in bench.earlier], directions
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class _Page:
    def __init__(self, bench: Workbench, stage: Stage, controls: Controls) -> None:
        self.bench, self.stage, self.controls = bench, stage, controls
        self.drawn = widgets.hidden()  # changes with each answer of `draw`

    def connect(self, blocks: gr.Blocks) -> None:
        stage, controls, inputs = self.stage, self.controls, self.controls.inputs
        changed = widgets.debounced([blocks.load, *(each.change for each in inputs)], 0, inputs)
        changed(self.draw, inputs, [stage.picture, stage.caption, stage.invalid, self.drawn], **stage.direct)
        stage.save.click(self.save, inputs, [stage.status, stage.error], **stage.direct)

        # Thumbnails wait until the picture is drawn and the slider has come to rest.
        browsed = controls.of_thumbnails | {controls.first_seed}
        rested = widgets.debounced([self.drawn.change, controls.first_seed.change], 250, browsed)
        rested(self.browse, browsed, [controls.grid, controls.a, controls.b], **stage.direct)
        controls.grid.click(_clicked_seed, None, [controls.seed, controls.use_upload], **stage.direct)
        controls.undo.click(self.undo, inputs, [controls.drags, stage.points, stage.error], **stage.direct)
        self._connect_in_browser()

    def _connect_in_browser(self) -> None:
        controls, first = self.controls, self.controls.first_seed
        for button, step in ((controls.previous, -SEEDS_SHOWN), (controls.next, SEEDS_SHOWN)):
            turn = f"first => String(Math.min(Math.max(Number(first) + {step}, 0), {LAST_PAGE}))"
            button.click(None, first, first, js=turn)
        follow = f"""(seed, first) => {{
            const page = Math.floor(Math.round(seed ?? -1) / {SEEDS_SHOWN}) * {SEEDS_SHOWN};
            return [page >= 0 && page <= {LAST_PAGE} ? String(page) : first, false];
        }}"""
        controls.seed.change(None, [controls.seed, first], [first, controls.use_upload], js=follow)
        sliders = [*controls.strengths, *controls.prompt_strengths]
        controls.reset.click(None, None, sliders, js=f"() => {[0] * len(sliders)}")
        # Points belong to the picture that they were put on.
        others = controls.seed, controls.label, controls.upload, controls.use_upload
        cleared = [controls.clear.click, *(each.change for each in others)]
        gr.on(cleared, None, None, self.stage.points, js="() => [[]]")

    def draw(self, values: Values) -> Values:
        stage, drawn = self.stage, {self.drawn: secrets.token_hex(8)}
        try:
            view = self.controls.view(values)
            return drawn | {
                stage.picture: {
                    "url": widgets.data_url(self.bench.picture(view)),
                    "upload": bool(view.upload),
                },
                stage.caption: widgets.text(f"{view}. {self.bench.describe(view.checkpoint)}."),
                stage.invalid: widgets.text(),
            }
        except (UserError, OSError) as error:
            return drawn | {stage.invalid: widgets.text(str(error))}

    def browse(self, values: Values) -> Values:
        """Each picture is drawn if its own controls allow it. `draw` reports what is wrong."""
        controls = self.controls
        upload = values[controls.upload] if values[controls.use_upload] else None
        first, chosen = int(values[controls.first_seed]), None if upload else values[controls.seed]
        shown: Values = {controls.grid: gr.skip(), controls.a: None, controls.b: None}
        with suppress(UserError):
            shown[controls.grid] = [
                {"seed": seed, "chosen": seed == chosen}
                | self._thumbnail(controls.seed_view(values, seed, controls.label))
                for seed in range(first, min(first + SEEDS_SHOWN, 2**32))
            ]
        with suppress(UserError):
            of_upload = View(values[controls.checkpoint], upload=upload)
            a = of_upload if upload else controls.seed_view(values, chosen, controls.label)
            shown[controls.a] = self._thumbnail(a)
        with suppress(UserError):
            b = controls.seed_view(values, values[controls.seed_b], controls.label_b)
            shown[controls.b] = self._thumbnail(b)
        return shown

    @reporting
    def save(self, values: Values) -> Values:
        return {self.stage.status: widgets.text(self.bench.save(self.controls.view(values)))}

    @reporting
    def undo(self, values: Values) -> Values:
        view = self.controls.view(values)
        if not view.drags:
            raise UserError("This picture has no drag to undo.")
        drags = json.loads(values[self.controls.drags]) | {view.source: view.drags[:-1]}
        return {self.controls.drags: json.dumps(drags), self.stage.points: []}

    def _thumbnail(self, view: View) -> dict[str, Any]:
        return {"url": widgets.data_url(self.bench.picture(view), THUMBNAIL)}


def _clicked_seed(click: gr.EventData) -> tuple[int, bool]:
    return click.seed, False
