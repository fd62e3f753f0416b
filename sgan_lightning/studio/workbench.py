"""The model behind the page: its checkpoints, directions and pictures."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from threading import Condition

from PIL import Image

from sgan_lightning import latent
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder, user_path
from sgan_lightning.images import to_picture
from sgan_lightning.latent import Direction, Latents
from sgan_lightning.latent.archive import belongs_to, read_archive
from sgan_lightning.latent.direction import opened_direction
from sgan_lightning.latent.points import AnyModel
from sgan_lightning.latent.sheets import save_picture
from sgan_lightning.models import Model, load
from sgan_lightning.nn import full_precision
from sgan_lightning.runs.folder import Run, kimg_of
from sgan_lightning.studio.view import View

FOUND_DIRECTIONS, MOST_DIRECTIONS = 6, 32


class Workbench:
    """Every tab of the browser shares one. The arguments are those of `launch`."""

    def __init__(
        self,
        model: AnyModel,
        directions: Iterable[Direction | str | Path] = (),
        out: str | Path = "studio",
        weights: str | None = None,
        clip_weights: str | None = None,
        device: str = "auto",
    ) -> None:
        self.model = model if isinstance(model, Model) else load(model, device)
        self.earlier = [] if isinstance(model, Model) else _earlier_checkpoints(model, self.model)
        self.given = list(_open_directions(self.model, directions))
        if len(self.given) > MOST_DIRECTIONS:
            raise UserError(
                f"The studio shows up to {MOST_DIRECTIONS} directions. Name the files that you want."
            )
        self.out, self.weights, self.clip_weights = out_folder(out).absolute(), weights, clip_weights
        self._lock = Condition()  # reentrant; drawing swaps a latent's noise into the generator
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
        if belongs_to(self.model, fingerprint):
            return len(self.earlier)
        with self.working():
            for index, path in reversed(list(enumerate(self.earlier))):
                self.check_open()
                if path.exists() and self._fingerprint_of(path) == fingerprint:
                    return index
        return None

    def latent(self, view: View) -> Latents:
        with self.drawing():
            directions = self.directions_at(view.checkpoint) if any(view.strengths) else []
            return view.latent(self.model_at(view.checkpoint), directions)

    def render(self, checkpoint: int, point: Latents) -> Image.Image:
        with self.drawing():
            return to_picture(latent.render(self.model_at(checkpoint), point)[0])

    def save(self, view: View) -> str:
        """As 0000.png and 0000.npz, under the first number that is free."""
        with self.drawing():
            point = self.latent(view)
            stems = (self.out / f"{number:04d}.png" for number in count())
            path = next(path for path in stems if not path.exists() and not path.with_suffix(".npz").exists())
            save_picture(self.model_at(view.checkpoint), self.render(view.checkpoint, point), path)
            point.save(path.with_suffix(".npz"))
        return f"Saved {path} and {path.stem}.npz"

    def copy_of(self, checkpoint: int) -> Model:
        """For long work, so that the sliders answer meanwhile."""
        with self.drawing():
            model = self.model_at(checkpoint)
            return Model(deepcopy(model.generator), model.about)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """For short work on the shared models, one thread at a time."""
        with self._lock:
            self.check_open()
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """For long work beside the drawing.

        Precision is process-wide, so it is held until the last worker leaves. Otherwise one thread's
        block, ending within another's, would drop a GPU to half precision.
        """
        with self.drawing():
            if not self._working:
                self._precision.enter_context(full_precision())
            self._working += 1
        try:
            yield
        finally:
            with self._lock:
                self._working -= 1
                if not self._working:
                    self._precision.close()
                self._lock.notify_all()

    def check_open(self) -> None:
        if self._closed:
            raise UserError("The studio was closed.")

    def close(self) -> None:
        """Stop any work, and wait for it: PyTorch aborts a program that ends while a thread is inside it."""
        self._closed = True
        with self._lock:
            self._lock.wait_for(lambda: not self._working)

    def _model_at(self, checkpoint: int) -> Model:
        """The last index, and -1, is the model itself."""
        if not 0 <= checkpoint < len(self.earlier):
            return self.model
        if not (path := self.earlier[checkpoint]).exists():
            raise UserError(f"The run has since deleted {path.name}. Choose another checkpoint.")
        return load(path, self.model.device)

    def _directions_at(self, checkpoint: int) -> list[Direction]:
        model = self.model_at(checkpoint)
        method = "ganspace" if model.has_w else "sefa"
        return self.given or latent.directions(model, method, count=FOUND_DIRECTIONS)

    def _picture(self, view: View) -> Image.Image:
        return self.render(view.checkpoint, self.latent(view))


def _earlier_checkpoints(name: str | Path, model: Model) -> list[Path]:
    """A run folder's checkpoints that are older than its model. Any other MODEL has none."""
    return [path for path in Run(name).checkpoints if kimg_of(path) < round(model.about.get("kimg", 0), 3)]


def _open_directions(model: Model, given: Iterable[Direction | str | Path]) -> Iterator[Direction]:
    for each in given:
        if isinstance(each, Direction) or not (path := user_path(each)).is_dir():
            yield opened_direction(each, model)
            continue
        files = [file for file in sorted(path.glob("[!.]*.npz")) if "direction" in read_archive(file)[0]]
        if not files:
            raise UserError(f"{path} holds no directions. `sgan directions` finds them.")
        yield from (latent.load_direction(file, model) for file in files)
