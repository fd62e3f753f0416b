"""The `data:` section of an experiment."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from PIL import ImageColor
from pydantic import PositiveFloat, PositiveInt

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import LocalPath


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Which images to train on, and how they are brought to one size.

    Args:
        source: A folder, zip, tar, video, NumPy or Parquet file, a Hub data set (OWNER/NAME) or `sample`.
        resolution: The side in pixels, or [height, width]; `auto` is a power of two that suits the images.
        channels: 1 is grey, 3 is RGB and 4 is RGBA; `auto` is 1 if every image is grey, else 3.
        conditional: Whether the networks are given the images' labels.
        mirror: Whether training also sees each image flipped left to right.
        split: The split or subfolder to read, or `all`; by default `train` if there are others beside it.
        subset: A Hub data set's configuration, if it has several.
        revision: A Hub data set's branch, tag or commit.
        image_column: The column of images, or of file names in a metadata file; found if not given.
        label_column: The column of labels; found if it has a usual name such as `label` or `class`.
        range: The values of black and white in images of over 8 bits; `auto` finds them from the set.
        fps: Frames taken from each second of a video; by default all.
        resize_filter: The filter that resizes the images.
        fit: Whether an image of another shape is cropped at its centre or padded.
        background: The colour behind transparency and padding: a name or `#rrggbb`.
        max_images: Use only this many images, a fixed choice spread evenly over the source.
        expected_images: Warn unless this many images are used.
        cache: Whether to train from a decoded copy; `auto` does if it fits in half of the free disk.
        reader_version: Which release's rules turn files into images and labels; a run keeps its own.
    """

    source: LocalPath
    resolution: PositiveInt | tuple[PositiveInt, PositiveInt] | Literal["auto"] = "auto"
    channels: Literal[1, 3, 4, "auto"] = "auto"
    conditional: bool = False
    mirror: bool = False
    split: str | None = None
    subset: str | None = None
    revision: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    range: tuple[float, float] | Literal["auto"] = "auto"
    fps: PositiveFloat | None = None
    resize_filter: Literal["lanczos", "bicubic", "bilinear", "hamming", "box", "nearest"] = "lanczos"
    fit: Literal["crop", "pad"] = "crop"
    background: str = "white"
    max_images: PositiveInt | None = None
    expected_images: PositiveInt | None = None
    cache: bool | Literal["auto"] = "auto"
    reader_version: Literal[1, 2, "auto"] = "auto"

    def __post_init__(self) -> None:
        if self.range != "auto" and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise UserError(f"data.range is [BLACK, WHITE], with the lower first, not {list(self.range)}.")
        try:
            ImageColor.getrgb(self.background)
        except ValueError:
            raise UserError(
                f"data.background '{self.background}' is not a colour. Give a name or '#rrggbb', in quotes."
            ) from None

    def derived(self) -> dict[str, Any]:
        """What a run records of the settings that `open_images` fills in."""
        return {name: getattr(self, name) for name in ("resolution", "channels", "range", "reader_version")}


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """The `data` section of a run or model. One saved before the rules had versions follows the first."""
    return saved | {"reader_version": saved.get("reader_version", 1)}
