"""What the studio does, apart from how it looks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, RLock

from PIL import Image

from sgan_lightning import latent
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.images import to_picture
from sgan_lightning.latent import Direction, Latents
from sgan_lightning.latent.archive import read_archive
from sgan_lightning.latent.direction import opened_direction
from sgan_lightning.latent.points import AnyModel
from sgan_lightning.latent.projection.descent import Advance
from sgan_lightning.latent.sheets import save_picture
from sgan_lightning.models import Model, load
from sgan_lightning.runs.folder import Run, kimg_of
from sgan_lightning.studio.view import View

FOUND_DIRECTIONS, MOST_DIRECTIONS = 6, 32


class Workbench:
    """Every tab of the browser shares one. The arguments are those of `launch`."""

    def __init__(
        self,
        model: AnyModel,
        directions: Iterable[Direction | str | Path],
        out: str | Path,
        weights: str | None,
        device: str,
    ) -> None:
        self.model = model if isinstance(model, Model) else load(model, device)
        self.earlier = [] if isinstance(model, Model) else _earlier_checkpoints(model, self.model)
        self.given = list(_open_directions(self.model, directions))
        if len(self.given) > MOST_DIRECTIONS:
            raise UserError(
                f"The studio shows up to {MOST_DIRECTIONS} directions. Name the files that you want."
            )
        self.out, self.weights = user_path(out).absolute(), weights
        refuse_existing([self.out / "0000.png"], overwrite=True)
        self._drawing = RLock()  # a latent's noise is drawn by swapping it into the generator
        self._uploading, self._closed = Lock(), False
        self.model_at = lru_cache(12)(self._model_at)
        self.directions_at = lru_cache(None)(self._directions_at)
        self.picture = lru_cache(64)(self._picture)

    def describe(self, checkpoint: int) -> str:
        model = self.model_at(checkpoint)
        age = f" at {model.about['kimg']:g} kimg" if "kimg" in model.about else ""
        return f"Model {model.fingerprint}{age}"

    def save(self, view: View) -> str:
        """As 0000.png and 0000.npz, under the first number that is free."""
        with self._drawing:
            picture = self.picture(view)
            stems = (self.out / f"{number:04d}.png" for number in count())
            path = next(path for path in stems if not path.exists() and not path.with_suffix(".npz").exists())
            save_picture(self.model_at(view.checkpoint), picture, path)
            self._latent(view).save(path.with_suffix(".npz"))
        return f"Saved {path} and {path.stem}.npz"

    def open_upload(
        self, checkpoint: int, name: str, content: bytes, space: str, show: Callable[[float], object]
    ) -> tuple[Latents, str]:
        """A saved latent or a projected picture, and a line about it. `show` is told the share done."""
        model, is_latent = self.model_at(checkpoint), name.lower().endswith(".npz")
        with self._uploading, TemporaryDirectory() as folder:
            path = Path(folder) / ("upload.npz" if is_latent else "upload.png")  # content decides the format
            path.write_bytes(content)
            try:
                if is_latent:
                    return latent.load_latents(path, model)[0], f"Opened {name}"
                with self._drawing:  # on a copy, so that the sliders work meanwhile
                    twin = Model(deepcopy(model.generator), model.about)
                progress = partial(self._progress, show)
                (found,) = latent.project(twin, path, space=space, weights=self.weights, progress=progress)
            except UserError as error:
                raise UserError(str(error).replace(str(path), name)) from None
        return found.latent, f"Projected {name}: PSNR {found.psnr:.1f} dB, LPIPS {found.lpips:.4f}"

    def close(self) -> None:
        """Stop any work, and wait for it: PyTorch aborts a program that ends while a thread is inside it."""
        self._closed = True
        with self._uploading, self._drawing:
            self.picture.cache_clear()

    def _check_open(self) -> None:
        if self._closed:
            raise UserError("The studio was closed.")

    @contextmanager
    def _progress(self, show: Callable[[float], object], _: str, total: int) -> Iterator[Advance]:
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            self._check_open()
            done += amount
            show(done / total)

        yield advance

    def _model_at(self, checkpoint: int) -> Model:
        """The last place, and -1, is the model itself."""
        if 0 <= checkpoint < len(self.earlier):
            return load(self.earlier[checkpoint], self.model.device)
        return self.model

    def _directions_at(self, checkpoint: int) -> list[Direction]:
        model = self.model_at(checkpoint)
        method = "ganspace" if model.has_w else "sefa"
        return self.given or latent.directions(model, method, count=FOUND_DIRECTIONS)

    def _latent(self, view: View) -> Latents:
        directions = self.directions_at(view.checkpoint) if any(view.strengths) else []
        return view.latent(self.model_at(view.checkpoint), directions)

    def _picture(self, view: View) -> Image.Image:
        with self._drawing:
            self._check_open()
            return to_picture(latent.render(self.model_at(view.checkpoint), self._latent(view))[0])


def _earlier_checkpoints(name: str | Path, model: Model) -> list[Path]:
    """None unless it is a run folder. The model itself stands for the checkpoint of its own age."""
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
