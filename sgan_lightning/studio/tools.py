"""The studio's long jobs: opening an upload, following a prompt, and dragging."""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from sgan_lightning import latent
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.lpips import vgg_weights
from sgan_lightning.images import to_picture
from sgan_lightning.latent import Direction, DragStep, Latents
from sgan_lightning.latent.archive import SUFFIXES, read_archive
from sgan_lightning.latent.discovery.text import check_prompts, clip_weights
from sgan_lightning.latent.dragging import Move
from sgan_lightning.latent.projection.targets import open_targets
from sgan_lightning.studio.job import Job
from sgan_lightning.studio.private import keep
from sgan_lightning.studio.view import View
from sgan_lightning.studio.workbench import Workbench


class Upload(Job):
    """Opens a saved latent at the checkpoint that it came from, or projects a picture."""

    option = "--weights"

    def __init__(self, bench: Workbench, checkpoint: int, name: str, content: bytes, space: str) -> None:
        super().__init__(bench, f"Projecting {name}")
        self.checkpoint, self.name, self.space = checkpoint, name, space
        self.saved: Latents | None = None
        self.original: Image.Image | None = None
        self.kept: str | None = None
        is_latent = name.lower().endswith(SUFFIXES)
        with TemporaryDirectory() as folder:
            path = Path(folder) / ("upload.npz" if is_latent else "upload.png")  # content decides the format
            path.write_bytes(content)
            try:
                (self._read_latent if is_latent else self._read_picture)(path)
            except UserError as error:
                raise UserError(str(error).replace(str(path), name)) from None

    def run(self) -> None:
        if self.saved is not None:
            self.kept = keep(self.saved)
            return
        model = self.bench.copy_of(self.checkpoint)
        (found,) = latent.project(
            model, self.pixels, space=self.space, weights=self.bench.weights, progress=self.progress
        )
        self.kept = keep(found.latent)
        self.status = f"Projected {self.name}: PSNR {found.psnr:.1f} dB, LPIPS {found.lpips:.4f}"

    def _read_picture(self, path: Path) -> None:
        with self.bench.working():
            self.pixels = open_targets(self.bench.model, path).read([0])
            self.original, self.weights = to_picture(self.pixels[0]), vgg_weights(self.bench.weights)

    def _read_latent(self, path: Path) -> None:
        made_for, self.status = read_archive(path)[1].get("model"), f"Opened {self.name}."
        own = self.bench.checkpoint_of(str(made_for)) if made_for else self.checkpoint
        if own is None:
            self.status += " It was made with another model, so it may look different here."
        elif own != self.checkpoint:
            self.checkpoint = own
            self.status += f" Moved to checkpoint {own}, which it was saved from."
        with self.bench.drawing():
            latents = latent.load_latents(path, self.bench.model_at(self.checkpoint))
        if len(latents) > 1:
            self.status += f" This is the first of its {len(latents):,} latents."
        self.saved = latents[0]


class Prompt(Job):
    """Finds a direction from text, and writes it to the studio's folder."""

    option = "--clip-weights"

    def __init__(self, bench: Workbench, checkpoint: int, prompt: str, against: str) -> None:
        self.checkpoint, self.prompt, self.against = checkpoint, prompt.strip(), against.strip() or None
        super().__init__(bench, f"Finding a direction for “{self.prompt}”")
        if not self.prompt:
            raise UserError("The prompt is empty. Describe what you want, such as “a purple flower”.")
        check_prompts(self.prompt, self.against)
        if find_spec("open_clip"):  # if not, `directions` says so, and no download is wasted
            self.weights = clip_weights(bench.clip_weights)
        self.kept: str | None = None

    def run(self) -> None:
        bench = self.bench
        (found,) = latent.directions(
            bench.copy_of(self.checkpoint),
            "text",
            attribute=self.prompt,
            against=self.against,
            weights=bench.clip_weights,
            progress=self.progress,
        )
        self.kept = keep(found)
        paths = (bench.out / f"{found.name}{f'-{number}' * (number > 1)}.npz" for number in count(1))
        with bench.drawing():
            self.status = f"Saved the direction as {found.save(next(p for p in paths if not p.exists()))}"


class Drag(Job):
    """Drags the picture as it stands. `step` is the latest while it runs, and the nearest at the end."""

    def __init__(self, bench: Workbench, view: View, moves: Sequence[Move]) -> None:
        super().__init__(bench, "Dragging")
        self.view = view
        with bench.drawing():
            self._steps = latent.drag_steps(bench.model_at(view.checkpoint), bench.latent(view), moves)
            self.first = self.step = self.shown = next(self._steps)

    def run(self) -> None:
        best = self.first
        for step in self._steps:
            self.check_running()
            self.step, best = step, min(step, best, key=lambda each: each.distance)
            self.share = 1 - best.distance / self.first.distance
            self.status = f"Dragging: step {step.number}, {step.distance:.0f} px to go"
        self.step = best
        if not best.number:
            raise UserError(
                "The drag changed nothing. Put each target further from its handle, or elsewhere."
            )
        self.status = f"Dragged to within {best.distance:.1f} px in {best.number} steps."

    def keep(self, step: DragStep) -> str:
        """As a direction, so that the sliders still work beneath it and it can be undone."""
        before, after = self.first.latent, step.latent
        assert before.ws is not None and after.ws is not None
        return keep(Direction(name="drag", vector=(after.ws - before.ws)[0], model=before.model))
