"""Brings a picture to the size and channels of the networks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageColor

from sgan_lightning.data.decoding import Change, Content, Decoded, decode, is_grey
from sgan_lightning.data.deep import ANY_TYPE, MODES, Ranges
from sgan_lightning.data.settings import DataSettings
from sgan_lightning.interfaces import ImageSpec


@dataclass(frozen=True)
class Frame:
    """Every setting that decides an image's pixels."""

    channels: int
    height: int
    width: int
    resize_filter: str
    pad: bool
    background: tuple[int, ...]
    ranges: Ranges | None  # empty until a deep image turns up; None scales each by itself
    reader_version: int

    @classmethod
    def of(cls, spec: ImageSpec, settings: DataSettings, found: Ranges | None = None) -> Self:
        """Gather the settings. `found` are the set's own ranges, which apply if the settings give none."""
        pad, background = settings.fit == "pad", ImageColor.getrgb(settings.background)[:3]
        if settings.range != "auto":
            found = {ANY_TYPE: (float(settings.range[0]), float(settings.range[1]))}
        size = spec.channels, spec.height, spec.width
        return cls(*size, settings.resize_filter, pad, background, found, settings.version)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def decode(self, content: Content) -> Decoded:
        return decode(content, self.ranges, self.reader_version)

    def fit(self, picture: Image.Image) -> tuple[np.ndarray, Change]:
        """Return uint8 [H, W, C] pixels, and the changes that were made."""
        picture, changes = self._recolour(picture)
        ratios = self.width / picture.width, self.height / picture.height
        scale = min(ratios) if self.pad else max(ratios)
        if scale > 1:
            changes |= Change.ENLARGED
        picture, reshaped = self._pad(picture, scale) if self.pad else self._crop(picture, scale)
        return np.array(picture).reshape(self.shape), changes | reshaped

    def _recolour(self, picture: Image.Image) -> tuple[Image.Image, Change]:
        changes = Change.MADE_GREY if self.channels == 1 and not is_grey(picture) else Change(0)
        if picture.mode.endswith("A") and self.channels != 4:
            picture = Image.alpha_composite(self._canvas(picture.size, 255), picture.convert("RGBA"))
            changes |= Change.LAID_ON_BACKGROUND
        return picture.convert(MODES[self.channels]), changes

    def _crop(self, picture: Image.Image, scale: float) -> tuple[Image.Image, Change]:
        width, height = max(round(self.width / scale), 1), max(round(self.height / scale), 1)
        centre = Image.new(picture.mode, (width, height), None)  # `crop` refuses a phone's 200 megapixels
        centre.paste(picture, (-((picture.width - width) // 2), -((picture.height - height) // 2)))
        changes = Change(0) if centre.size == picture.size else Change.CROPPED
        return self._resize(centre, self.width, self.height), changes

    def _pad(self, picture: Image.Image, scale: float) -> tuple[Image.Image, Change]:
        width, height = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
        canvas = self._canvas((self.width, self.height), 0).convert(picture.mode)
        corner = (self.width - width) // 2, (self.height - height) // 2
        canvas.paste(self._resize(picture, width, height), corner)
        return canvas, Change(0) if canvas.size == (width, height) else Change.PADDED

    def _resize(self, picture: Image.Image, width: int, height: int) -> Image.Image:
        return picture.resize((width, height), Image.Resampling[self.resize_filter.upper()])

    def _canvas(self, size: tuple[int, int], alpha: int) -> Image.Image:
        return Image.new("RGBA", size, (*self.background, alpha))
