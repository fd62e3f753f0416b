"""Connects the page to its session. Every action changes the session, and only `refresh` redraws from it."""

import secrets
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.lpips import vgg_weights
from sgan_lightning.latent.discovery.text import clip_weights
from sgan_lightning.studio.layout import MAX_UPLOAD_MB, Layout, image, marks, paragraph, thumbnail
from sgan_lightning.studio.session import SEEDS, SEEDS_SHOWN, Session
from sgan_lightning.studio.workbench import View, Workbench

Values = dict[Any, Any]  # by component

POLL_SECONDS = REST_SECONDS = 0.25
NAME_THE_TAB = "() => sessionStorage.studioTab ??= crypto.randomUUID()"  # the name outlasts a reload
STOPPED = "The studio has stopped, and this page is out of date. Start it again and open the new address."


def build_page(bench: Workbench) -> gr.Blocks:
    with gr.Blocks(title="sgan studio", analytics_enabled=False) as blocks:
        _Events(bench).connect(blocks)
    return blocks


@dataclass
class _Screen:
    """What one loaded page is known to show. It tells a user's change from a late or an echoed value."""

    reported: dict[str, Any]  # each control's value in the page's last request
    sent: dict[str, Any] = field(default_factory=dict)  # the values that the page has been told to take
    drawn: Values = field(default_factory=dict)


class _Events:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.page, self.timer = bench, Layout(bench), gr.Timer(POLL_SECONDS, active=False)
        # `acted` and `browsed` change only to ask for a redraw, of the page and of the thumbnails.
        self.tab, self.acted, self.browsed = (gr.Textbox(visible="hidden", container=False) for _ in range(3))
        self.defaults = {name: control.value for name, control in self.page.controls.items()}
        self.sessions: dict[str, Session] = {}
        self.screens: dict[str | None, _Screen] = {}

    def connect(self, blocks: gr.Blocks) -> None:
        page, controls = self.page, set(self.page.controls.values())
        no_spinner = gr.HTML(visible=False)  # even a hidden spinner runs on every frame

        def on(triggers: list[Any], handler: Callable[..., Any], outputs: Any, mode: Any) -> None:
            event = gr.on(
                triggers,
                handler,
                controls | {self.tab},
                outputs,
                trigger_mode=mode,
                preprocess=False,  # Gradio would raise on a number that is typed out of range
                postprocess=False,  # see `thumbnail`
                queue=False,  # the queue ties up one of the six connections that all tabs share
                show_progress="hidden",
                show_progress_on=no_spinner,
            )
            stopped = f"() => [{paragraph(STOPPED, 'alert')!r}, '', '']"
            event.failure(None, None, [page.error, page.status, page.progress], js=stopped)

        blocks.load(None, None, self.tab, js=NAME_THE_TAB)
        drawn = {*page.displays, *controls, self.timer, self.browsed}
        changes = [each.change for each in (self.tab, self.acted, *controls)]
        on([*changes, self.timer.tick], self.refresh, drawn, "always_last")
        on([self.browsed.change], self.browse, [page.seeds, page.pair], "always_last")
        for triggers, action in self._actions():
            on(triggers, self._handler(action), self.acted, "multiple")

    def _actions(self) -> list[tuple[list[Any], Callable[[Session, Any], object]]]:
        page = self.page
        prompted = [page.find.click, page.controls["towards"].submit, page.controls["against"].submit]
        return [
            ([page.save.click], lambda session, _: session.save()),
            ([page.stop.click], lambda session, _: session.stop()),
            (
                [page.seeds.select],
                lambda session, at: session.set("seed", int(at.value["caption"].split()[0])),
            ),
            ([page.previous.click], lambda session, _: session.turn_page(-1)),
            ([page.next.click], lambda session, _: session.turn_page(1)),
            (prompted, lambda session, _: session.follow_prompt()),
            ([page.reset.click], lambda session, _: session.reset_directions()),
            ([page.points.click], lambda session, at: session.point(at.pressed, at.released)),
            ([page.drag.click], lambda session, _: session.drag()),
            ([page.remove.click], lambda session, _: session.remove_points(last_only=True)),
            ([page.clear.click], lambda session, _: session.remove_points()),
            ([page.undo.click], lambda session, _: session.undo()),
            ([page.file.upload], _open_file),
        ]

    def _handler(self, action: Callable[[Session, Any], object]) -> Callable[..., str]:
        def act(values: Values, event: gr.EventData, request: gr.Request) -> str:
            session, _ = self._take(values, request)
            with session.lock:
                session.message = session.error = ""
                try:
                    action(session, event)
                except (UserError, OSError) as error:  # Gradio's own pop-ups would read it as HTML
                    session.error = str(error)
            return secrets.token_hex(8)

        return act

    def _take(self, values: Values, request: gr.Request) -> tuple[Session, _Screen]:
        """Find the page's session, and give it the values that the user has changed."""
        session = self.sessions.setdefault(values[self.tab], Session(self.bench, self.defaults))
        screen = self.screens.setdefault(request.session_hash, _Screen(dict(self.defaults)))
        with session.lock:
            for name, control in self.page.controls.items():
                if (value := values[control]) != screen.reported[name]:
                    screen.reported[name] = value
                    if value != screen.sent.pop(name, ...):
                        session.set(name, value)
        return session, screen

    def refresh(self, values: Values, request: gr.Request) -> Values:
        """Return the updates that make the page show its session."""
        (session, screen), page, bench = self._take(values, request), self.page, self.bench
        with session.lock:
            wanted, view = self._controls(session) | self._task(session), None
            for name, value in session.settings.items():
                if value != values[page.controls[name]]:
                    screen.sent[name], screen.drawn[page.controls[name]] = value, None
                    wanted[page.controls[name]]["value"] = value
            error, original = session.error, None if session.upload is None else session.original
            try:
                view, wanted[page.points] = session.view(), marks(session.dragging.points, bench.model.spec)
            except UserError as invalid:
                error = str(invalid)
            wanted[self.browsed] = str(hash(_thumbnails(session)))
        if view is not None:
            try:  # outside the lock, so that the session takes clicks meanwhile
                wanted[page.picture] = image(bench.picture(view), "The picture")
                wanted[page.caption] = paragraph(f"{view}. {bench.describe(view.checkpoint)}.")
            except (UserError, OSError) as invalid:
                error = str(invalid)
        wanted |= {page.original: image(original, "The original"), page.error: paragraph(error, "alert")}
        changed = {part: update for part, update in wanted.items() if screen.drawn.get(part) != update}
        screen.drawn |= {part: copy(update) for part, update in changed.items()}  # Gradio alters them
        return changed or gr.skip()

    def _controls(self, session: Session) -> Values:
        """Disable the controls that would do nothing, and name the prompts' sliders."""
        controls, of_seed = self.page.controls, session.upload is None
        wanted = {control: gr.update() for control in controls.values()}
        wanted[controls["label"]] = gr.update(interactive=of_seed)
        wanted[controls["psi"]] = gr.update(interactive=of_seed or bool(session.settings["layers_from_b"]))
        wanted[controls["use_upload"]] = gr.update(interactive=session.uploaded is not None)
        for index, (text, _) in enumerate(session.prompts):
            wanted[controls[f"prompt{index}"]] = gr.update(label=text, visible=True)
        return wanted

    def _task(self, session: Session) -> Values:
        """Show how the long work stands, and what it would have to download."""
        page, task = self.page, session.task
        vgg, clip = vgg_weights(self.bench.weights), clip_weights(self.bench.clip_weights)
        return {
            self.timer: gr.update(active=task is not None),
            page.status: paragraph(session.message) + paragraph(task.status if task else ""),
            page.progress: f'<progress aria-label="Progress" value="{task.share:.3f}"></progress>'
            if task
            else "",
            page.vgg_notice: "" if vgg.cached else paragraph(f"The first projection downloads {vgg}."),
            page.clip_notice: "" if clip.cached else paragraph(f"The first prompt downloads {clip}."),
        }

    def browse(self, values: Values, request: gr.Request) -> Any:
        """Draw the thumbnails once the controls have come to rest, so that they never slow a slider down."""
        (session, _), entries = self._take(values, request), {}
        seeds, pair = wanted = _thumbnails(session)
        time.sleep(REST_SECONDS)
        for view, caption in seeds + pair:
            if _thumbnails(session) != wanted:
                return gr.skip()
            with suppress(UserError, OSError):  # `refresh` reports what is wrong
                entries[view, caption] = thumbnail(self.bench.picture(view), caption)
        galleries = ([entries[key] for key in each if key in entries] for each in wanted)
        return [gr.update(value=each, selected_index=None) for each in galleries]


def _thumbnails(session: Session) -> tuple[tuple[tuple[View, str], ...], ...]:
    """Return the views and captions of the seeds on offer, and those of A and B."""
    seeds, pair = [], []
    with session.lock:
        chosen = session.settings["seed"] if session.upload is None else None
        for seed in range(session.first_seed, min(session.first_seed + SEEDS_SHOWN, SEEDS)):
            seeds.append((session.view_of_seed(seed), f"{seed} ✓" if seed == chosen else str(seed)))
        for view_of, name in ((session.view_of_a, "A"), (session.view_of_b, "B")):
            with suppress(UserError):
                pair.append((view_of(), name))
    return tuple(seeds), tuple(pair)


def _open_file(session: Session, file: Any) -> None:
    if file.content is None:
        raise UserError(f"{file.name} is over the limit of {MAX_UPLOAD_MB} MB.")
    session.open(file.name, b64decode(file.content))
