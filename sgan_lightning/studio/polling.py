"""The events that start a job, follow it, and put its result on the page."""

import json
import secrets
from base64 import b64decode

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.latent import DragStep
from sgan_lightning.studio import widgets
from sgan_lightning.studio.controls import MOST_PROMPTS, Controls, Values
from sgan_lightning.studio.job import Job
from sgan_lightning.studio.stage import Stage, reporting
from sgan_lightning.studio.tools import Drag, Prompt, Upload
from sgan_lightning.studio.workbench import Workbench

POLL_SECONDS = 0.25
PROMPT_STRENGTH = 2  # a text direction's full effect


class Jobs:
    """Each tab of the browser has one job at a time. It polls again whenever an answer changes `pulse`."""

    def __init__(self, bench: Workbench, stage: Stage, controls: Controls) -> None:
        self.bench, self.stage, self.controls = bench, stage, controls
        self.pulse, self.ended = widgets.hidden(), widgets.hidden()
        self.by_tab: dict[str | None, Job | None] = {}  # None once its result is on the page

    def connect(self) -> None:
        stage, controls, direct = self.stage, self.controls, self.stage.direct
        started = [self.pulse, stage.status, stage.progress, stage.error]
        controls.file.upload(self.upload, {controls.checkpoint, controls.space}, started, **direct)
        asked = {controls.checkpoint, controls.prompt, controls.against}
        prompted = [controls.find.click, controls.prompt.submit, controls.against.submit]
        gr.on(prompted, self.prompt, asked, started, **direct)
        controls.drag.click(self.drag, controls.inputs | {stage.points}, started, **direct)
        stage.stop.click(self.stop, **direct)

        self.pulse.change(self.poll, None, [*started, self.ended, stage.picture, stage.points], **direct)
        results = {stage.points, stage.original, controls.vgg_notice, controls.clip_notice}
        outputs = {*started, *results, *controls.inputs}  # Gradio orders a set alike after every restart
        self.ended.change(self.finish, controls.inputs, outputs, **direct)  # type: ignore[arg-type]

    @reporting
    def upload(self, values: Values, file: gr.EventData, request: gr.Request) -> Values:
        if not isinstance(self.by_tab.get(request.session_hash), Upload):  # a newer file takes over
            self._check_idle(request)
        if file.content is None:
            raise UserError(f"{file.name} is over the limit of {widgets.MAX_UPLOAD_MB} MB.")
        checkpoint, space = values[self.controls.checkpoint], values[self.controls.space]
        return self._start(Upload(self.bench, checkpoint, file.name, b64decode(file.content), space), request)

    @reporting
    def prompt(self, values: Values, request: gr.Request) -> Values:
        self._check_idle(request)
        controls = self.controls
        texts = values[controls.prompt] or "", values[controls.against] or ""
        return self._start(Prompt(self.bench, values[controls.checkpoint], *texts), request)

    @reporting
    def drag(self, values: Values, request: gr.Request) -> Values:
        self._check_idle(request)
        pairs = values[self.stage.points]
        if not pairs or "target" not in pairs[-1]:
            raise UserError("Click a point in the picture, and then where it should go.")
        handles, targets = ([(p[end]["x"], p[end]["y"]) for p in pairs] for end in ("handle", "target"))
        moves = list(zip(handles, targets, strict=True))
        return self._start(Drag(self.bench, self.controls.view(values), moves), request)

    def stop(self, request: gr.Request) -> None:
        if job := self.by_tab.get(request.session_hash):
            job.stop()

    def poll(self, request: gr.Request) -> Values:
        job = self.by_tab.get(request.session_hash)
        if job is None or job.ended.wait(POLL_SECONDS):
            return {self.ended: secrets.token_hex(8)}
        return self._running(job) | (self._frame(job) if isinstance(job, Drag) else {})

    def finish(self, values: Values, request: gr.Request) -> Values:
        stage, tab = self.stage, request.session_hash
        idle = {stage.progress: None, stage.status: widgets.text()}
        if tab not in self.by_tab:
            return idle | {
                stage.error: widgets.text("The studio was restarted before it finished. Try again.")
            }
        if (job := self.by_tab[tab]) is None:
            return {stage.progress: None}
        if not job.ended.is_set():  # a newer one
            return self._running(job)
        self.by_tab[tab] = None
        said = {stage.error if job.error else stage.status: widgets.text(job.error or job.status)}
        try:
            return idle | self._result(job, values) | said
        except OSError as error:
            return idle | {stage.error: widgets.text(str(error))}

    def _check_idle(self, request: gr.Request) -> None:
        if self.by_tab.get(request.session_hash):
            raise UserError("This page is still at work. Wait for it or press Stop, and then try again.")

    def _start(self, job: Job, request: gr.Request) -> Values:
        earlier, self.by_tab[request.session_hash] = self.by_tab.get(request.session_hash), job
        if earlier:
            earlier.stop()
        return self._running(job.start())

    def _running(self, job: Job) -> Values:
        return {
            self.pulse: secrets.token_hex(8),
            self.stage.status: widgets.text(job.status),
            self.stage.progress: {"share": round(job.share, 3)},
        }

    def _frame(self, job: Drag) -> Values:
        if (step := job.step) is job.shown:
            return {}
        job.shown = step
        url = widgets.data_url(self.bench.render(job.view.checkpoint, step.latent))
        return {
            self.stage.picture: {"url": url, "upload": bool(job.view.upload)},
            self.stage.points: _pairs(step),
        }

    def _result(self, job: Job, values: Values) -> Values:
        if isinstance(job, Upload) and job.kept:
            return self._uploaded(job)
        if isinstance(job, Prompt) and job.kept:
            return self._prompted(job, values)
        return self._dragged(job, values) if isinstance(job, Drag) else {}

    def _uploaded(self, job: Upload) -> Values:
        controls = self.controls
        shown = {
            controls.upload: job.kept,
            controls.use_upload: gr.update(value=True, interactive=True),
            controls.checkpoint: job.checkpoint,
            self.stage.original: job.original and {"url": widgets.data_url(job.original)},
        }
        return controls.neutral | shown | ({controls.vgg_notice: widgets.text()} if job.original else {})

    def _prompted(self, job: Prompt, values: Values) -> Values:
        """Its slider goes on top, and the others move down."""
        controls, sliders = self.controls, self.controls.prompt_strengths
        prompts = [[job.prompt, job.kept], *json.loads(values[controls.prompts])][:MOST_PROMPTS]
        strengths = [PROMPT_STRENGTH, *(values[slider] for slider in sliders)]
        shown: Values = {
            slider: gr.update(label=prompt, value=strength, visible=True)
            for slider, (prompt, _), strength in zip(sliders, prompts, strengths, strict=False)
        }
        return shown | {controls.prompts: json.dumps(prompts), controls.clip_notice: widgets.text()}

    def _dragged(self, job: Drag, values: Values) -> Values:
        """A stopped drag keeps what it has reached, and its points, so that it can go on."""
        step, drags = job.step, json.loads(values[self.controls.drags])
        if step.number:
            drags[job.view.source] = [*job.view.drags, job.keep(step)]
        drags["ended"] = [secrets.token_hex(8)]  # any change redraws, in place of the last frame
        return {
            self.controls.drags: json.dumps(drags),
            self.stage.points: [] if step.arrived else _pairs(step),
        }


def _pairs(step: DragStep) -> list[dict[str, dict[str, float]]]:
    return [
        {"handle": {"x": x, "y": y}, "target": {"x": to_x, "y": to_y}}
        for (x, y), (to_x, to_y) in zip(step.handles, step.targets, strict=True)
    ]
