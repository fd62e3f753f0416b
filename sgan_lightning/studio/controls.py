"""The controls, laid out in tabs. Those that a model has no use for are hidden."""

from typing import Any

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.models.model import check_seeds
from sgan_lightning.studio import widgets
from sgan_lightning.studio.view import View
from sgan_lightning.studio.workbench import Workbench

BY_SEED, OWN_LAYERS = -1, "the direction's"
GROUPS = ["coarse", "middle", "fine"]


class Controls:
    def __init__(self, bench: Workbench) -> None:
        self.model = model = bench.model
        last = len(bench.earlier)
        self.checkpoint = widgets.slider(
            0, max(last, 1), last, step=1, label="Checkpoint", visible=last > 0, elem_classes="for-seeds"
        )
        with gr.Tab("Browse"):
            self._browse()
        with gr.Tab("Mix", visible=model.has_w):
            self._mix()
        with gr.Tab("Edit"):
            self._edit([direction.name for direction in bench.directions_at(last)])
        with gr.Tab("Upload", visible=model.has_w):
            self._upload()
        if not model.has_w:
            gr.Markdown("This model has no W space, which truncation, mixing and projection need.")

    @property
    def inputs(self) -> set[Any]:
        """All that `view` reads."""
        of_a = {self.checkpoint, self.seed, self.label, self.upload, self.use_upload, self.psi, self.noise}
        return of_a | {self.seed_b, self.label_b, self.layers_from_b, self.edited_layers, *self.strengths}

    def view(self, values: dict[Any, Any]) -> View:
        if values[self.seed] is None or values[self.seed_b] is None:
            raise UserError("Type a seed.")
        check_seeds([values[self.seed], values[self.seed_b]])
        return View(
            checkpoint=int(values[self.checkpoint]),
            seed=values[self.seed],
            label=_unless(values[self.label], BY_SEED),
            upload=values[self.upload] if values[self.use_upload] else None,
            psi=values[self.psi],
            noise=values[self.noise],
            seed_b=values[self.seed_b],
            label_b=_unless(values[self.label_b], BY_SEED),
            layers_from_b=tuple(values[self.layers_from_b]),
            strengths=tuple(values[slider] for slider in self.strengths),
            edited_layers=_unless(values[self.edited_layers], OWN_LAYERS),
        )

    def _browse(self) -> None:
        with gr.Row():
            self.seed, self.label = self._seed_and_class("", 0)
        self.psi = widgets.slider(
            -1, 2, 1, step=0.05, label="Truncation ψ", visible=self.model.has_w, elem_classes="for-seeds"
        )
        noisy = self.model.has_w and bool(self.model.style_generator("noise").noise_rows)
        self.noise = gr.Radio(["const", "random", "none"], value="const", label="Noise", visible=noisy)
        self.grid = widgets.seed_grid()
        with gr.Row():
            self.previous, self.next = gr.Button("Previous seeds"), gr.Button("Next seeds")

    def _mix(self) -> None:
        with gr.Row():
            self.seed_b, self.label_b = self._seed_and_class(" of B", 1)
        self.layers_from_b = gr.CheckboxGroup(GROUPS, value=[], label="Layers that A takes from B")
        with gr.Row():
            self.a, self.b = widgets.picture("a", "A"), widgets.picture("b", "B")

    def _edit(self, names: list[str]) -> None:
        self.strengths = [widgets.slider(-5, 5, 0, step=0.1, label=name) for name in names]
        choices = [OWN_LAYERS, "all", *GROUPS]
        self.edited_layers = gr.Radio(choices, value=OWN_LAYERS, label="Layers", visible=self.model.has_w)
        self.reset = gr.Button("Reset the directions")

    def _upload(self) -> None:
        self.upload = gr.State()
        spaces = [("W, which edits best", "w"), ("W+, which fits closer", "w+")]
        self.space = gr.Radio(spaces, value="w", label="Project into")
        self.file = widgets.file_chooser()
        self.use_upload = gr.Checkbox(label="Use the upload in place of the seed")

    def _seed_and_class(self, whose: str, seed: int) -> tuple[gr.Number, gr.Dropdown]:
        classes = [(name, index) for index, name in enumerate(self.model.spec.classes)]
        choices = [("each seed's own", BY_SEED), *classes]
        return (
            gr.Number(seed, label=f"Seed{whose}", precision=0),
            gr.Dropdown(choices, value=BY_SEED, label=f"Class{whose}", visible=bool(classes)),
        )


def _unless(value: Any, default: object) -> Any:
    return None if value == default else value
