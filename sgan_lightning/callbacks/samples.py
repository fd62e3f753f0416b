"""Draws grids of the same seeds from the averaged generator, so that progress can be seen."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image

from sgan_lightning.callbacks.base import Periodic, find_reals, gan, kimg_name, sampler_of, some_of
from sgan_lightning.data import ImageSet
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.subjects import sampler_for
from sgan_lightning.files import replacing, user_path
from sgan_lightning.images import grid, to_bytes, to_picture, with_row_captions
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import warn_on_error

MOST_ROWS, MOST_PIXELS, LONGEST_NAME = 100, 2**25, 24


class Samples(Periodic):
    """Saves a grid, and shows it in TensorBoard or W&B as `samples`. Each class has a labelled row.

    Args:
        every_kimg: The interval between grids; by default each epoch, and at most 50.
        folder: Where to write; by default `samples` in the Trainer's `log_dir`.
        log_reals: Whether to also show the loggers a grid of training images, once.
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
            with warn_on_error("The grid of real images", UserError):
                reals = find_reals(trainer)
                self._show(trainer, "reals", to_picture(grid(some_of(reals, grid_side(reals.spec) ** 2))))

    def act(self, trainer: Trainer, module: GANModule) -> None:
        if trainer.is_global_zero:
            with warn_on_error("The sample grid", torch.OutOfMemoryError):
                path = self.folder / f"{kimg_name(module.clock.kimg)}.png"
                self._show(trainer, "samples", self._draw(trainer, module), path)

    def _draw(self, trainer: Trainer, module: GANModule) -> Image.Image:
        images = getattr(trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        if sampler_of(module) or (isinstance(images, ImageSet) and sampler_for(module.average, images)):
            return paired_grid(module, find_reals(trainer))
        return sample_grid(Model(module.average, module.about))

    def _show(self, trainer: Trainer, name: str, picture: Image.Image, path: Path | None = None) -> None:
        """Give the picture to each logger that has `log_image`, and write it on another thread."""
        step = gan(trainer.lightning_module).clock.steps
        boards = [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]
        self.write_later(trainer, partial(_write, picture.copy(), path, boards, name, step))
        for logger in trainer.loggers:
            if hasattr(logger, "log_image"):
                logger.log_image(name, [picture], step)


@warn_on_error("Writing the grid")
def _write(
    picture: Image.Image, path: Path | None, boards: list[TensorBoardLogger], name: str, step: int
) -> None:
    if path:
        with replacing(path) as scratch:
            picture.save(scratch, "PNG", compress_level=1)
    for board in boards:
        board.experiment.add_image(name, np.atleast_3d(np.array(picture)), step, dataformats="HWC")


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
    return with_row_captions(picture, [_caption(index, spec.classes[index]) for index in shown])


def _caption(index: int, name: str) -> str:
    """Put a class's name on one short line. The font has Latin letters only, so others get their number."""
    name = name if name.isascii() else f"{index} {name}"
    return " ".join(name.encode(errors="replace").decode().split())[:LONGEST_NAME]


@torch.no_grad()
def paired_grid(module: GANModule, images: ImageSet) -> Image.Image:
    """Draw rows of a few reals' extra pictures, the samples for those reals, and the reals themselves."""
    count, device = grid_side(images.spec), module.device
    with own_randomness(device, 0):
        reals = module.prepare(images.batch(torch.randint(len(images), (count,)).tolist(), device))
        drawn = module.sample(module.average, torch.randn(count, module.average.z_dim).to(device), reals)
    rows = [(name, extra) for name, extra in reals.extras.items() if extra.shape == drawn.shape]
    names, pictures = zip(*rows, ("sample", drawn), ("real", reals.images), strict=True)
    return with_row_captions(to_picture(grid(to_bytes(torch.cat(pictures)), count)), names)
