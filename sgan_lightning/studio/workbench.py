"""The model behind the page: its checkpoints, directions and pictures."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from threading import RLock, Thread, current_thread

from PIL import Image

from sgan_lightning import latent
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder
from sgan_lightning.images import to_picture
from sgan_lightning.latent import Direction, Latents
from sgan_lightning.latent.projection.starts import encoder_of
from sgan_lightning.models import Model, load
from sgan_lightning.models.drawing import Precision
from sgan_lightning.models.latents import with_noise
from sgan_lightning.models.model import AnyModel
from sgan_lightning.models.outputs import save_picture
from sgan_lightning.runs.folder import Run, kimg_of

FOUND_DIRECTIONS, MOST_DIRECTIONS = 6, 32


@dataclass(frozen=True)
class View:
    """All that decides a picture. Image A, a seed or an upload, is mixed with B, edited and dragged."""

    checkpoint: int = -1
    seed: int = 0
    label: int | str | None = None
    upload: Latents | None = None  # takes the seed's place
    psi: float = 1
    noise: str = "const"
    b: "View | None" = None
    layers_from_b: tuple[str, ...] = ()
    strengths: tuple[float, ...] = ()  # one for each of the workbench's directions
    prompts: tuple[tuple[Direction, float], ...] = ()  # each with its strength
    edited_layers: str | None = None
    drags: tuple[Direction, ...] = ()

    def __str__(self) -> str:
        parts = [f"Seed {self.seed}" if self.upload is None else "The upload"]
        if self.b:
            parts.append(f"{' and '.join(self.layers_from_b)} layers from seed {self.b.seed}")
        if any(self.strengths) or any(strength for _, strength in self.prompts):
            parts.append("edited")
        return ", ".join(parts + ["dragged"] * bool(self.drags))


class Workbench:
    """Draws views of a model for all the tabs of the browser. The arguments are those of `launch`."""

    def __init__(
        self,
        model: AnyModel,
        directions: Iterable[Direction | str | Path] = (),
        out: str | Path = "studio",
        weights: str | None = None,
        clip_weights: str | None = None,
        device: str = "auto",
        precision: Precision | None = None,
    ) -> None:
        self.model = load(model, device, precision)
        encoder_of(self.model)  # now, so that the first upload need not wait for it
        self.earlier = _earlier_checkpoints(model, self.model) if isinstance(model, str | Path) else []
        self.given = latent.open_directions(self.model, directions, MOST_DIRECTIONS)
        if len(self.given) > MOST_DIRECTIONS:
            raise UserError(
                f"The studio shows up to {MOST_DIRECTIONS} directions. Name the files that you want."
            )
        self.out, self.weights, self.clip_weights = out_folder(out).absolute(), weights, clip_weights
        self._lock = RLock()  # drawing swaps a latent's noise into the generator
        self._workers: list[Thread] = []
        self._working, self._precision, self._closed = 0, ExitStack(), False
        self.model_at = lru_cache(12)(self._model_at)
        self.directions_at = cache(self._directions_at)
        self.picture = lru_cache(64)(self._picture)
        self._fingerprint_of = cache(lambda path: load(path, "cpu").fingerprint)

    def describe(self, checkpoint: int) -> str:
        with self.drawing():
            model = self.model_at(checkpoint)
            age = f" at {model.about['kimg']:g} kimg" if "kimg" in model.about else ""
            return f"Model {model.fingerprint}{age}"

    def checkpoint_of(self, fingerprint: str) -> int | None:
        if self.model.owns(fingerprint):
            return len(self.earlier)
        with self.drawing():
            for index, path in reversed(list(enumerate(self.earlier))):
                if path.exists() and self._fingerprint_of(path) == fingerprint:
                    return index
        return None

    def latent(self, view: View) -> Latents:
        with self.drawing():
            model, point = self.model_at(view.checkpoint), view.upload
            if point is None:
                point = latent.latents_of(model, [view.seed], label=view.label, psi=view.psi)
            if view.b:
                point = latent.mix_styles(model, point, self.latent(view.b), ",".join(view.layers_from_b))
            directions = self.directions_at(view.checkpoint) if any(view.strengths) else []
            for direction, strength in [*zip(directions, view.strengths, strict=False), *view.prompts]:
                if strength:
                    point = latent.move(model, point, direction, strength, view.edited_layers)
            for drag in view.drags:
                point = latent.move(model, point, drag, 1)
            return with_noise(model, point, view.noise, view.seed)

    def save(self, view: View) -> Path:
        """Write a picture and its latent as 0000.png and 0000.npz, under the first number that is free."""
        with self.drawing():
            paths = (self.out / f"{number:04d}.png" for number in count())
            path = next(path for path in paths if not path.exists() and not path.with_suffix(".npz").exists())
            save_picture(self.model_at(view.checkpoint), self.picture(view), path)
            self.latent(view).save(path.with_suffix(".npz"))
        return path

    def copy_of(self, checkpoint: int) -> Model:
        """Return a copy of a model for long work, so that the sliders answer meanwhile."""
        with self.drawing():
            return self.model_at(checkpoint).copy()

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Reserve the shared models for short work, one thread at a time."""
        with self._lock:
            self.check_open()
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """Mark long work that runs beside the drawing.

        Precision is process-wide, so it is held until the last worker leaves. Otherwise one thread's
        block, ending within another's, would drop an older GPU to float16.
        """
        with self.drawing():
            if not self._working:
                self._precision.enter_context(self.model.gradient_precision())
            self._working += 1
            self._workers.append(current_thread())
        try:
            yield
        finally:
            with self._lock:
                self._working -= 1
                if not self._working:
                    self._precision.close()

    def check_open(self) -> None:
        if self._closed:
            raise UserError("The studio was closed.")

    def close(self) -> None:
        """Stop any work, and wait for it: PyTorch aborts a program that ends while a thread is inside it."""
        self._closed = True
        with self._lock:
            workers = list(self._workers)
        for thread in workers:  # to their very end, since freeing a tensor is inside PyTorch too
            thread.join()

    def _model_at(self, checkpoint: int) -> Model:
        """Load a checkpoint by its index. The last index, and -1, give the model itself."""
        if not 0 <= checkpoint < len(self.earlier):
            return self.model
        if not (path := self.earlier[checkpoint]).exists():
            raise UserError(f"The run has since deleted {path.name}. Choose another checkpoint.")
        return load(path, self.model.device, self.model.precision)

    def _directions_at(self, checkpoint: int) -> list[Direction]:
        model = self.model_at(checkpoint)
        method = "ganspace" if model.has_w else "sefa"
        return self.given or latent.directions(model, method, count=FOUND_DIRECTIONS)

    def _picture(self, view: View) -> Image.Image:
        with self.drawing():
            return to_picture(latent.render(self.model_at(view.checkpoint), self.latent(view))[0])


def _earlier_checkpoints(name: str | Path, model: Model) -> list[Path]:
    """List a run folder's checkpoints that are older than its model. Any other MODEL has none."""
    return [path for path in Run(name).checkpoints if kimg_of(path) < round(model.about.get("kimg", 0), 3)]
