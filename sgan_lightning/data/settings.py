"""The `data:` section of an experiment."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import ImageColor
from pydantic import PositiveFloat, PositiveInt

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import LocalPath

READER_VERSION = 3  # raise it when a source's pixels, labels or files change, and keep the old rules working
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Which images to train on, and how they are brought to one size.

    Args:
        source: Where the images are: a folder, zip, tar, video, TIFF stack, NumPy or Parquet file, a Hugging
            Face data set as hf://OWNER/NAME, or `sample`.
        resolution: The side in pixels, or [height, width]. `auto` is a power of two that suits the images.
        channels: 1 is grey, 3 is RGB and 4 is RGBA. `auto` is 1 if every image is grey, and otherwise 3.
        conditional: Whether the networks are given the images' labels.
        mirror: Whether training also sees each image flipped left to right.
        balance: Whether training draws every class equally often, however many images it has.
        kind: Which of a folder's files are read. `stacks` reads every frame of TIFF stacks and animations.
        split: The split or subfolder to read, or `all`. By default it is `train`, if others lie beside it.
        subset: Which configuration of a Hugging Face data set is read, if it has several.
        revision: Which branch, tag or commit of a Hugging Face data set is read.
        image_column: The column that holds the images, or their file names. A usual name is found by itself.
        label_column: The column that holds the labels. A name such as `label` or `class` is found by itself.
        batched: Whether each NumPy array holds many images along its first axis, or is one image.
        range: The values of black and white in images of over 8 bits. `auto` finds them from the set.
        fps: How many frames are taken from each second of a video. By default all are.
        resize_filter: The filter that resizes the images.
        fit: Whether an image of another shape is cropped at its centre or padded.
        background: The colour behind transparency and padding, as a name or `#rrggbb`.
        max_images: Use only this many images, a fixed choice spread evenly over the source.
        expected_images: Warn unless this many images are used.
        cache: Whether to train from a decoded copy. `auto` does if it fits in half of the free disk.
        reader_version: Which release's rules turn files into images and labels. A run keeps its own.
    """

    source: LocalPath
    resolution: PositiveInt | tuple[PositiveInt, PositiveInt] | Literal["auto"] = "auto"
    channels: Literal[1, 3, 4, "auto"] = "auto"
    conditional: bool = False
    mirror: bool = False
    balance: bool = False
    kind: Literal["images", "stacks", "videos", "archives", "arrays", "tables"] | None = None
    split: str | None = None
    subset: str | None = None
    revision: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    batched: bool | None = None
    range: tuple[float, float] | Literal["auto"] = "auto"
    fps: PositiveFloat | None = None
    resize_filter: Literal["lanczos", "bicubic", "bilinear", "hamming", "box", "nearest"] = "lanczos"
    fit: Literal["crop", "pad"] = "crop"
    background: str = "white"
    max_images: PositiveInt | None = None
    expected_images: PositiveInt | None = None
    cache: bool | Literal["auto"] = "auto"
    reader_version: Literal[1, 2, 3, "auto"] = "auto"

    def __post_init__(self) -> None:
        if self.range != "auto" and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise UserError(f"data.range is [BLACK, WHITE], with the lower first, not {list(self.range)}.")
        if self.balance and not self.conditional:
            raise UserError("data.balance evens out the classes, so it needs data.conditional=true.")
        try:
            ImageColor.getrgb(self.background)
        except ValueError:
            advice = "Give a name or '#rrggbb', in quotes."
            raise UserError(f"data.background '{self.background}' is not a colour. {advice}") from None

    @property
    def version(self) -> int:
        """The reader version that applies."""
        return READER_VERSION if self.reader_version == "auto" else self.reader_version

    def derived(self) -> dict[str, Any]:
        """Return the settings that `open_images` fills in, for a run to record."""
        return {name: getattr(self, name) for name in ("resolution", "channels", "range", "reader_version")}


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """Bring the `data` section of a saved run or model up to date, so that it names the same images."""
    version, source = saved.get("reader_version", 1), saved.get("source")
    if version in (1, 2) and HUB_NAME.fullmatch(str(source)) and not Path(str(source)).parent.is_dir():
        saved = saved | {"source": f"hf://{source}"}  # a bare OWNER/NAME then meant the Hugging Face Hub
    return saved | {"reader_version": version}
