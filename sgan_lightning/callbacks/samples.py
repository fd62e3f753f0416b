"""Grids of the same seeds, from the averaged generator."""

import os
from pathlib import Path

import torch
from lightning import LightningModule, Trainer
from PIL import Image, ImageDraw, ImageFont

from sgan_lightning.callbacks.periodic import Periodic, gan
from sgan_lightning.callbacks.publishing import expendable, publish_picture
from sgan_lightning.callbacks.reals import find_reals, some_of
from sgan_lightning.data import ImageSet
from sgan_lightning.files import replacing, user_path
from sgan_lightning.images import grid, to_picture
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model
from sgan_lightning.training import GANModule

MOST_ROWS, MOST_PIXELS, LONGEST_NAME = 100, 2**25, 24


def kimg_name(kimg: float) -> str:
    return f"kimg-{kimg:010.3f}"


def kimg_of(path: Path) -> float:
    return float(path.stem.rpartition("kimg-")[2])


class Samples(Periodic):
    """Saves a grid, and shows it in TensorBoard or W&B as `samples`. Each class has a labelled row.

    Args:
        every_kimg: The interval; by default each epoch, and at most 50.
        folder: By default `samples` in the Trainer's `log_dir`.
        log_reals: Also show the loggers a grid of training images, once.
    """

    def __init__(
        self,
        *,
        every_kimg: float | None = None,
        folder: str | os.PathLike[str] | None = None,
        log_reals: bool = False,
    ) -> None:
        super().__init__(every_kimg)
        self.given_folder, self.log_reals = folder, log_reals

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self.folder = user_path(self.given_folder or Path(trainer.log_dir or ".", "samples"))
        images = getattr(trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        if isinstance(images, ImageSet) and (labels := images.label_sample()) is not None:
            gan(pl_module).about["label_sample"] = labels.tolist()
        if self.log_reals and trainer.is_global_zero:
            with expendable("The grid of real images"):
                reals = find_reals(trainer)
                pixels, _ = reals.read(some_of(reals, grid_side(reals.spec) ** 2))
                publish_picture(trainer, "reals", to_picture(grid(pixels)))

    def act(self, trainer: Trainer, module: GANModule) -> None:
        if trainer.is_global_zero:
            with expendable("The sample grid"):
                picture = sample_grid(Model(module.average, module.about))
                publish_picture(trainer, "samples", picture)
                with replacing(self.folder / f"{kimg_name(module.clock.kimg)}.png") as scratch:
                    picture.save(scratch, "PNG")


def grid_side(spec: ImageSpec) -> int:
    return 8 if spec.resolution <= 256 else 4


def sample_grid(model: Model) -> Image.Image:
    spec, columns = model.spec, grid_side(model.spec)
    if not spec.classes or model.label_sample is not None:
        return model.grid(range(columns**2), columns)
    most = max(min(MOST_ROWS, MOST_PIXELS // (columns * spec.height * spec.width)), 1)
    shown = torch.linspace(0, spec.num_classes - 1, min(spec.num_classes, most)).round().int().tolist()
    labels = [index for index in shown for _ in range(columns)]
    picture = model.grid(range(len(labels)), columns, label=labels)
    # The font has Latin letters only, so other names are also given their number.
    names = [name if (name := spec.classes[index]).isascii() else f"{index} {name}" for index in shown]
    return _with_names(picture, names)


def _with_names(picture: Image.Image, names: list[str]) -> Image.Image:
    """Write each row's name on its left."""
    row = picture.height // len(names)
    font = ImageFont.load_default(max(row // 8, min(row, 12)))
    names = [" ".join(name.encode(errors="replace").decode().split())[:LONGEST_NAME] for name in names]
    margin = 2 * round(max(map(font.getlength, names)) / 2) + 8
    sheet = Image.new(picture.mode, (margin + picture.width, picture.height), "white")
    sheet.paste(picture, (margin, 0))
    for index, name in enumerate(names):
        ImageDraw.Draw(sheet).text((margin - 4, (index + 0.5) * row), name, "black", font, anchor="rm")
    return sheet
