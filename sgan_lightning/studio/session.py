"""The one state of a page, and all that a user can do to it. Nothing here knows of the browser."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from typing import Any

from PIL import Image
from torch import Tensor

from sgan_lightning import latent
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.lpips import vgg_weights
from sgan_lightning.images import to_picture
from sgan_lightning.latent import Direction, Latents
from sgan_lightning.latent.discovery.text import check_prompts, clip_weights
from sgan_lightning.latent.dragging import MOST_MOVES, Move, Pixel
from sgan_lightning.latent.projection.projector import open_targets
from sgan_lightning.models.archive import SUFFIXES, read_archive
from sgan_lightning.studio.task import Task
from sgan_lightning.studio.workbench import View, Workbench

BY_SEED, OWN_LAYERS = -1, "the direction's"
MOST_PROMPTS, PROMPT_STRENGTH = 4, 2
SEEDS, SEEDS_SHOWN = 2**32, 12
PSI_RANGE, STRENGTH_RANGE = (-1, 2), (-5, 5)


@dataclass
class Dragging:
    """One picture's drags so far, and the points for its next. Handles and targets alternate."""

    drags: tuple[Direction, ...] = ()
    points: list[Pixel] = field(default_factory=list)


class Session:
    """All that one browser tab shows. It lives on the server, so a reload loses nothing.

    Callers hold `lock`. A task takes it only to store a result, and stores none once it has been stopped.
    """

    def __init__(self, bench: Workbench, settings: dict[str, Any]) -> None:
        self.bench, self.lock = bench, RLock()
        self.settings = dict(settings)  # each control's value by its name, exactly as it was typed
        self.first_seed = 0  # of the thumbnails
        self.uploaded: Latents | None = None
        self.original: Image.Image | None = None  # the picture that `uploaded` was projected from
        self.prompts: list[tuple[str, Direction]] = []  # the newest first
        self.task: Task | None = None
        self.message, self.error = f"Save writes to {bench.out.name}/", ""
        self._dragging: defaultdict[object, Dragging] = defaultdict(Dragging)
        self._dragged: Dragging | None = None  # what the task moves, if it is a drag
        self._saved: tuple[View, Path] | None = None

    @property
    def upload(self) -> Latents | None:
        """The upload, if it stands in the seed's place."""
        return self.uploaded if self.settings["use_upload"] else None

    @property
    def checkpoint(self) -> int:
        last = len(self.bench.earlier)
        return round(self._number("checkpoint", last, (0, last)))

    @property
    def dragging(self) -> Dragging:
        """The drags and points of the picture on show. A seed keeps them however its class was chosen."""
        if self.upload is not None:
            return self._dragging[self.upload]
        a = self.view_of_a()
        return self._dragging[a.seed, *self.bench.model.labels([a.seed], a.label)[0].tolist()]

    def view_of_seed(self, seed: Any, whose: str = "") -> View:
        """Return the view of a seed under A's class, or under B's if `whose` is "_b"."""
        if not isinstance(seed, int) or not 0 <= seed < SEEDS:
            raise UserError(f"“Seed{' of B' * bool(whose)}” needs a whole number from 0 to {SEEDS - 1}.")
        label = self.settings[f"label{whose}"]
        label = None if label in (BY_SEED, None) or not str(label).strip() else label
        return View(self.checkpoint, seed, label, psi=self._number("psi", 1, PSI_RANGE))

    def view_of_a(self) -> View:
        if self.upload is not None:
            return View(self.checkpoint, upload=self.upload)
        return self.view_of_seed(self.settings["seed"])

    def view_of_b(self) -> View:
        return self.view_of_seed(self.settings["seed_b"], "_b")

    def view(self) -> View:
        """Return all that decides the main picture. A control that has no effect on it cannot be wrong."""
        settings, slid = self.settings, partial(self._number, empty=0, limits=STRENGTH_RANGE)
        return replace(
            self.view_of_a(),
            noise=settings["noise"],
            b=self.view_of_b() if settings["layers_from_b"] else None,
            layers_from_b=tuple(settings["layers_from_b"]),
            strengths=tuple(slid(name) for name in settings if name.startswith("strength")),
            prompts=tuple((found, slid(f"prompt{index}")) for index, (_, found) in enumerate(self.prompts)),
            edited_layers=None if settings["edited_layers"] == OWN_LAYERS else settings["edited_layers"],
            drags=self.dragging.drags,
        )

    def set(self, name: str, value: Any) -> None:
        """Take a control's new value. A drag stops once its picture is no longer the one on show."""
        self.settings[name] = value
        self.message = self.error = ""
        if name == "seed" and isinstance(value, int) and 0 <= value < SEEDS:
            self.first_seed, self.settings["use_upload"] = value - value % SEEDS_SHOWN, False
        with suppress(UserError):
            if self._dragged and self._dragged is not self.dragging:
                self.stop()

    def turn_page(self, pages: int) -> None:
        if 0 <= (first := self.first_seed + pages * SEEDS_SHOWN) < SEEDS:
            self.first_seed = first

    def reset_directions(self) -> None:
        self.settings |= {name: 0 for name in self.settings if name.startswith(("strength", "prompt"))}

    def save(self) -> None:
        """Write the picture and its latent. A second press on the same picture writes no second copy."""
        view = self.view()
        if self._saved is None or self._saved[0] != view or not self._saved[1].exists():
            self._saved = view, self.bench.save(view)
        self.message = f"Saved {self._saved[1]} and {self._saved[1].stem}.npz"

    def stop(self) -> None:
        """Abandon the task at once. Its thread leaves at its next step."""
        if self.task:
            self.task.stopped = True
            self.task, self._dragged, self.message = None, None, "Stopped."

    def open(self, name: str, content: bytes) -> None:
        """Open an uploaded latent, or project an uploaded picture. A good file stops any running task."""
        is_latent = name.lower().endswith(SUFFIXES)
        with TemporaryDirectory() as folder:
            path = Path(folder, "upload.npz" if is_latent else "upload.png")  # the content decides the format
            path.write_bytes(content)
            try:
                if is_latent:
                    self._open_latent(name, path)
                    return
                pixels = open_targets(self.bench.model, path).read([0])
            except UserError as error:
                raise UserError(str(error).replace(str(path), name)) from None
        self.stop()
        self.message = ""
        self._start(f"Projecting {name}", partial(self._project, name, pixels))

    def follow_prompt(self) -> None:
        """Find the direction that the typed words lead in, and give it a slider."""
        towards, against = ((self.settings[name] or "").strip() for name in ("towards", "against"))
        if not towards:
            raise UserError("The prompt is empty. Describe what you want, such as “a purple flower”.")
        check_prompts(towards, against or None)
        if not find_spec("open_clip"):  # before its weights are downloaded
            raise UserError("Prompts need an extra. In your clone, run: pip install '.[text]'")
        self._start(f"Finding a direction for “{towards}”", partial(self._follow, towards, against or None))

    def point(self, pressed: Pixel, released: Pixel | None = None) -> None:
        """Add a clicked point. If the pointer moved while it was pressed, add the pair and drag at once."""
        self._stop_dragging()
        points = self.dragging.points
        if len(points) >= 2 * MOST_MOVES:
            raise UserError(f"A drag takes up to {MOST_MOVES} pairs of points.")
        if released is None:
            points.append(pressed)
        else:
            points[len(points) // 2 * 2 :] = pressed, released
            self.drag()

    def remove_points(self, last_only: bool = False) -> None:
        self._stop_dragging()
        del self.dragging.points[-1 if last_only else 0 :]

    def drag(self) -> None:
        """Move the handles towards their targets, from the picture as it stands."""
        if not (points := self.dragging.points):
            raise UserError("Click a point in the picture, and then where it should go.")
        if len(points) % 2:
            x, y = points[-1]
            raise UserError(
                f"The point at {x:g}, {y:g} has no target. Click where it should go, or remove it."
            )
        moves = list(zip(points[::2], points[1::2], strict=True))
        self._start("Dragging", partial(self._drag, self.dragging, self.view(), moves), self.dragging)

    def undo(self) -> None:
        """Take back the last drag, even one that is still running."""
        if not self.dragging.drags:
            raise UserError("This picture has no drag to undo.")
        self.remove_points()
        self.dragging.drags, self.message = self.dragging.drags[:-1], ""

    def _number(self, name: str, empty: float, limits: tuple[float, float]) -> float:
        """Read a slider, whose box takes any typing."""
        return empty if (value := self.settings[name]) is None else min(max(value, limits[0]), limits[1])

    def _stop_dragging(self) -> None:
        if self._dragged:
            self.stop()

    def _show_upload(self, latents: Latents, checkpoint: int, original: Image.Image | None = None) -> None:
        """Put the upload in the seed's place, under the settings that leave it as it is."""
        self.uploaded, self.original = latents, original
        self.settings |= {"use_upload": True, "checkpoint": checkpoint, "layers_from_b": [], "noise": "const"}
        self.reset_directions()

    def _open_latent(self, name: str, path: Path) -> None:
        made_for, message = read_archive(path)[1].get("model"), f"Opened {name}."
        checkpoint = self.bench.checkpoint_of(str(made_for)) if made_for else self.checkpoint
        if checkpoint is None:
            checkpoint = self.checkpoint
            message += " It was made with another model, so it may look different here."
        elif checkpoint != self.checkpoint:
            message += f" Moved to checkpoint {checkpoint}, which it was saved from."
        with self.bench.drawing():
            latents = latent.load_latents(path, self.bench.model_at(checkpoint))
        if len(latents) > 1:
            message += f" This is the first of its {len(latents):,} latents."
        self.stop()
        self._show_upload(latents[0], checkpoint)
        self.message = message

    def _project(self, name: str, pixels: Tensor, task: Task) -> None:
        """Show the encoder's answer at once, if there is one, and then the closer one of the search."""
        bench, checkpoint, space = self.bench, self.checkpoint, self.settings["space"]
        with bench.working():
            first = latent.encode(model := bench.copy_of(checkpoint), pixels)
        if first is not None:
            with task.storing():
                self._show_upload(first, checkpoint, to_picture(pixels[0]))
        with task.using(vgg_weights(bench.weights), "--weights"):
            (found,) = latent.project(
                model, pixels, space=space, weights=bench.weights, progress=task.progress
            )
        with task.storing():
            if first is None:
                self._show_upload(found.latent, checkpoint, to_picture(pixels[0]))
            self.uploaded = found.latent  # edits made during the search stay
            errors = f"PSNR {found.psnr:.1f} dB, LPIPS {found.lpips:.4f}"
            self.message = f"Projected {name}: {errors}. {found.warning or ''}".strip()

    def _follow(self, towards: str, against: str | None, task: Task) -> None:
        bench, weights = self.bench, self.bench.clip_weights
        with task.using(clip_weights(weights), "--clip-weights"):
            model = bench.copy_of(self.checkpoint)
            (found,) = latent.directions(
                model, "text", attribute=towards, against=against, weights=weights, progress=task.progress
            )
        with task.storing():
            names = [f"prompt{index}" for index in range(MOST_PROMPTS)]
            self.settings.update(zip(names, [PROMPT_STRENGTH, *map(self.settings.get, names)], strict=False))
            self.prompts = [(towards, found), *self.prompts][:MOST_PROMPTS]
            paths = (bench.out / f"{found.name}{f'-{number}' * (number > 1)}.npz" for number in count(1))
            self.message = f"Saved the direction as {found.save(next(p for p in paths if not p.exists()))}"

    def _drag(self, dragging: Dragging, view: View, moves: list[Move], task: Task) -> None:
        """Store each step as a direction, so that the sliders, Save and Undo all work on it at once."""

        def store(step: latent.DragStep) -> None:
            assert step.latent.ws is not None and first.latent.ws is not None
            moved = Direction(
                name="drag", vector=(step.latent.ws - first.latent.ws)[0], model=first.latent.model
            )
            pairs = [] if step.arrived else zip(step.handles, step.targets, strict=True)
            dragging.drags = (*view.drags, moved) if step.number else view.drags
            dragging.points = [point for pair in pairs for point in pair]

        with self.bench.working():
            steps = latent.drag_steps(self.bench.copy_of(view.checkpoint), self.bench.latent(view), moves)
            first = best = next(steps)
            for step in steps:
                best = min(step, best, key=lambda each: each.distance)
                with task.storing():
                    store(step)
                    task.status = f"Dragging: step {step.number}, {step.distance:.0f} px to go"
                    task.share = 1 - best.distance / first.distance
        with task.storing():
            store(best)
            if not best.number:
                raise UserError("The drag changed nothing. Put each target further from its handle.")
            self.message = f"Dragged to within {best.distance:.1f} px in {best.number} steps."

    def _start(self, title: str, work: Callable[[Task], None], dragged: Dragging | None = None) -> None:
        if self.task:
            raise UserError("This page is still at work. Wait for it or press Stop, and then try again.")

        def end(error: str) -> None:
            self.task, self._dragged, self.error = None, None, error

        self.task, self._dragged = Task(self.bench, self.lock, title), dragged
        self.task.start(work, end)
