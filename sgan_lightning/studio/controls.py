"""The controls, laid out in tabs. Those that a model has no use for are hidden."""

import json
from dataclasses import replace
from typing import Any

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.lpips import vgg_weights
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.latent.discovery.text import clip_weights
from sgan_lightning.studio import widgets
from sgan_lightning.studio.job import download_of
from sgan_lightning.studio.view import View
from sgan_lightning.studio.workbench import Workbench

Values = dict[Any, Any]  # by component

BY_SEED, OWN_LAYERS = -1, "the direction's"
GROUPS = ["coarse", "middle", "fine"]
MOST_PROMPTS = 4


class Controls:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.model = bench, bench.model
        last, has_w = len(bench.earlier), bench.model.has_w
        self.checkpoint = widgets.slider(0, max(last, 1), last, 1, label="Checkpoint", visible=last > 0)
        self.first_seed, self.upload = widgets.hidden("0"), widgets.hidden()
        self.prompts = widgets.hidden("[]")  # each one's text and name, the newest first
        self.drags = widgets.hidden("{}")  # the names of each `View.source`'s
        tabs = {"Browse": self._browse, "Mix": self._mix, "Edit": self._edit, "Drag": self._drag}
        with gr.Tabs():
            for name, fill in (tabs | {"Upload": self._upload}).items():
                # A control that is not rendered yet would send no change.
                shown = has_w or name in ("Browse", "Edit")
                with gr.Tab(name, visible=shown, elem_id=name.lower(), render_children=True):
                    fill()
        if not has_w:
            gr.Markdown("This model has no W space, which truncation, mixing, dragging and projection need.")

    @property
    def of_thumbnails(self) -> set[Any]:
        of_a = {self.checkpoint, self.seed, self.label, self.upload, self.use_upload, self.psi}
        return of_a | {self.seed_b, self.label_b}

    @property
    def inputs(self) -> set[Any]:
        """All that `view` reads."""
        edits = {self.edited_layers, self.prompts, self.drags, *self.strengths, *self.prompt_strengths}
        return self.of_thumbnails | edits | {self.noise, self.layers_from_b}

    @property
    def neutral(self) -> Values:
        """The settings under which an upload looks as it was saved."""
        strengths = dict.fromkeys([*self.strengths, *self.prompt_strengths], 0)
        return strengths | {self.layers_from_b: [], self.noise: "const"}

    def view(self, values: Values) -> View:
        """A control that has no effect on the picture cannot be wrong."""
        upload = values[self.upload] if values[self.use_upload] else None
        mixed = bool(values[self.layers_from_b])
        names = [name for _, name in json.loads(values[self.prompts])]
        prompts = zip(names, (values[slider] for slider in self.prompt_strengths), strict=False)
        view = View(
            checkpoint=values[self.checkpoint],
            seed=_seed(0 if upload else values[self.seed], "Seed"),
            label=self.label_in(values[self.label]),
            upload=upload or None,
            psi=values[self.psi],
            noise=values[self.noise],
            seed_b=_seed(values[self.seed_b] if mixed else 1, "Seed of B"),
            label_b=self.label_in(values[self.label_b]) if mixed else None,
            layers_from_b=tuple(values[self.layers_from_b]),
            strengths=tuple(values[slider] for slider in self.strengths),
            prompts=tuple((name, strength) for name, strength in prompts if strength),
            edited_layers=None if values[self.edited_layers] == OWN_LAYERS else values[self.edited_layers],
        )
        return replace(view, drags=tuple(json.loads(values[self.drags]).get(view.source, ())))

    def seed_view(self, values: Values, seed: int | None, label: Any) -> View:
        label = self.label_in(values[label])
        return View(values[self.checkpoint], _seed(seed, "Seed"), label, psi=values[self.psi])

    @staticmethod
    def label_in(value: int | str | None) -> int | str | None:
        return None if value == BY_SEED or not str(value).strip() else value

    def _browse(self) -> None:
        with gr.Row():
            self.seed, self.label = self._seed_and_class("", 0)
        self.psi = widgets.slider(-1, 2, 1, 0.05, label="Truncation ψ", visible=self.model.has_w)
        noisy = self.model.has_w and bool(self.model.style_generator("noise").noise_rows)
        self.noise = gr.Radio(["const", "random", "none"], value="const", label="Noise", visible=noisy)
        self.grid = widgets.seed_grid()
        with gr.Row():
            self.previous, self.next = _buttons("Previous seeds", "Next seeds")

    def _mix(self) -> None:
        with gr.Row():
            self.seed_b, self.label_b = self._seed_and_class(" of B", 1)
        self.layers_from_b = gr.CheckboxGroup(GROUPS, value=[], label="Layers that A takes from B")
        with gr.Row():
            self.a, self.b = widgets.picture("a", "A"), widgets.picture("b", "B")

    def _edit(self) -> None:
        with gr.Row():
            self.prompt = gr.Textbox(label="Prompt", placeholder="a purple flower", max_lines=1)
            self.against = gr.Textbox(label="Away from", placeholder="anything", max_lines=1)
        self.clip_notice = _download_notice("prompt", clip_weights(self.bench.clip_weights))
        self.find = gr.Button("Find its direction")
        self.prompt_strengths = [
            widgets.slider(-5, 5, 0, 0.1, label="A prompt", visible="hidden") for _ in range(MOST_PROMPTS)
        ]
        directions = self.bench.directions_at(len(self.bench.earlier))
        self.strengths = [widgets.slider(-5, 5, 0, 0.1, label=each.name) for each in directions]
        choices = [OWN_LAYERS, "all", *GROUPS]
        self.edited_layers = gr.Radio(choices, value=OWN_LAYERS, label="Layers", visible=self.model.has_w)
        self.reset = gr.Button("Reset the directions")

    def _drag(self) -> None:
        widgets.message(
            "how-to-drag",
            "In the picture, click a point (red) and then where it should go (blue). Add as many pairs as "
            "you like. To hold a point still, click it twice.",
        )
        self.drag = gr.Button("Start the drag", variant="primary")
        with gr.Row():
            self.clear, self.undo = _buttons("Clear the points", "Undo the last drag")

    def _upload(self) -> None:
        spaces = [("W, which edits best", "w"), ("W+, which fits closer", "w+")]
        self.space = gr.Radio(spaces, value="w", label="Project into")
        self.vgg_notice = _download_notice("projection", vgg_weights(self.bench.weights))
        self.file = widgets.file_chooser()
        self.use_upload = gr.Checkbox(label="Use the upload in place of the seed", interactive=False)

    def _seed_and_class(self, whose: str, seed: int) -> tuple[gr.Number, gr.Dropdown | gr.Textbox]:
        number = gr.Number(seed, label=f"Seed{whose}", precision=0, min_width=100)
        if self.model.label_sample is not None:
            example = f"each seed's own, or as {self.model.label_name(None):.40}"
            return number, gr.Textbox(label=f"Label{whose}", placeholder=example, max_lines=1)
        classes = [(name, index) for index, name in enumerate(self.model.spec.classes)]
        choices = [("each seed's own", BY_SEED), *classes]
        return number, gr.Dropdown(choices, value=BY_SEED, label=f"Class{whose}", visible=bool(classes))


def _seed(seed: int | None, box: str) -> int:
    if seed is None or not 0 <= seed < 2**32:
        raise UserError(f"“{box}” needs a number from 0 to {2**32 - 1}.")
    return seed


def _buttons(*names: str) -> list[gr.Button]:
    return [gr.Button(name, min_width=100) for name in names]


def _download_notice(job: str, weights: Weights) -> gr.HTML:
    notice = "" if weights.cached else f"The first {job} downloads {download_of(weights)}."
    return widgets.message(f"{job}-download", notice)
