"""The images to project, read as the model's training images were."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from torch import Tensor, uint8

from sgan_lightning.data import is_source, open_images, read_image
from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.references import data_settings, preparation
from sgan_lightning.files import user_path
from sgan_lightning.models import Model

Images: TypeAlias = str | Path | Tensor  # an image file, a SOURCE, or uint8 [N, C, H, W]


@dataclass(frozen=True)
class Targets:
    names: list[str]
    read: Callable[[list[int]], Tensor]  # uint8 [N, C, H, W]
    is_one_file: bool = False


def open_targets(model: Model, images: Images) -> Targets:
    spec = model.spec
    if not isinstance(images, str | Path):
        shape = spec.channels, spec.height, spec.width
        if not isinstance(images, Tensor) or images.dtype != uint8 or images.shape[1:] != shape:
            raise UserError(f"Give a file, a folder, or a uint8 tensor of shape {['N', *shape]}.")
        if not len(images):
            raise UserError("Give one or more images.")
        return Targets([str(index) for index in range(len(images))], lambda rows: images[rows].cpu())
    trained = preparation(model.about.get("config", {}).get("data", {}))
    size = {"resolution": (spec.height, spec.width), "channels": spec.channels}
    settings = data_settings(trained | size | {"source": str(images), "cache": False})
    path = user_path(images)
    # A mistyped photos/cat.jpg has the form of a Hub data set's name, and must not be sent there.
    if not path.is_dir() and (path.suffix.lower() in SUFFIXES or not is_source(str(images))):
        pixels = read_image(path, spec, settings)[None]
        return Targets([path.name], lambda rows: pixels[rows], is_one_file=True)
    source = open_images(settings)
    return Targets(source.names, lambda rows: source.read(rows)[0])
