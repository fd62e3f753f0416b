"""Images of more than 8 bits: reading their values whole, and choosing which are black and white."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import TypeAlias

import numpy as np
from PIL import Image

Range: TypeAlias = tuple[float, float]
Ranges: TypeAlias = Mapping[str, Range]  # by type of value, or under ANY_TYPE

ANY_TYPE = "any"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
STUCK_SHARE = 0.01  # of an image; more values than this at a type's limit are part of the picture
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

for _name in "tifffile", "imagecodecs":  # their complaints name no file
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class RangeNeeded(Exception):
    """A deep image has turned up before the set's range is known."""


@dataclass(frozen=True)
class Deep:
    """A deep image, of which only the header has been read."""

    shape: tuple[int, int, int]  # height, width, channels; a second or fourth channel is alpha
    type: str  # "float", or such as "uint16" and "int12"
    load: Callable[[], np.ndarray]
    white_is_zero: bool = False
    premultiplied: bool = False
    profile: bytes | None = None
    orientation: int = 1
    more_frames: bool = False
    void: float = math.nan  # the value that marks missing data

    def values(self) -> np.ndarray:
        return self.load().reshape(self.shape)

    def extent(self) -> Range | None:
        """The lowest and highest colour value, apart from voids and stuck pixels."""
        colours = self.values()[..., : self._colours]
        if self.type == "float" or not math.isnan(self.void):
            colours = colours[np.isfinite(colours) & (colours != self.void)]
        if not colours.size:
            return None
        whole = float(colours.min()), float(colours.max())
        return whole if self.type == "float" else _without_stuck(colours, whole, own_range(self.type))

    def in_eight_bits(self, values: np.ndarray, ranges: Ranges) -> Image.Image:
        if not (bounds := ranges.get(self.type) or ranges.get(ANY_TYPE)):
            raise RangeNeeded
        pixels = _scaled(values[..., : self._colours], *(bounds[::-1] if self.white_is_zero else bounds))
        if self.shape[2] > self._colours:
            # Alpha ignores the set's range: it has its type's, or as many bits of it as are in use.
            alpha, opaque = values[..., -1:], own_range(self.type)[1]
            if bounds[1] != opaque:
                opaque = 2 ** max(int(np.nanmax(alpha)), 1).bit_length() - 1
            pixels = np.concatenate([pixels, _scaled(alpha, 0, opaque)], 2)
        mode = MODES[self.shape[2]]
        stored = mode.replace("A", "a") if self.premultiplied else mode
        return Image.frombytes(stored, self.shape[1::-1], pixels.tobytes()).convert(mode)

    @property
    def _colours(self) -> int:
        return 1 if self.shape[2] < 3 else 3


def type_name(dtype: np.dtype, bits: int | None = None) -> str:
    if dtype.kind == "f":
        return "float"
    return f"{'uint' if dtype.kind == 'u' else 'int'}{bits or dtype.itemsize * 8}"


def own_range(type: str, signed: bool = False) -> Range:
    if type == "float":
        return -1.0 if signed else 0.0, 1.0
    count = 2.0 ** int(type.rpartition("int")[2])
    return (0.0, count - 1) if type.startswith("u") else (-count / 2, count / 2 - 1)


def choose_ranges(extents: Iterable[tuple[str, Range | None]]) -> dict[str, Range]:
    """For each type: its full range if the values span half of it or are equal, else their own."""
    found: dict[str, Range] = {}
    for type, extent in extents:
        lowest, highest = found.setdefault(type, (math.inf, -math.inf))
        if extent:
            found[type] = min(lowest, extent[0]), max(highest, extent[1])
    for type, (lowest, highest) in found.items():
        black, white = own_range(type, signed=lowest < -0.5)
        fills = black <= lowest and highest <= white and highest - lowest >= (white - black) / 2
        if fills or highest <= lowest:
            found[type] = black, white
    return found


def from_tiff(content: bytes) -> Deep | None:
    """None for 8-bit files and for palettes, CMYK and Lab, which Pillow converts."""
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    file = tifffile.TiffFile(BytesIO(content))
    page = file.pages.first
    plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
    dtype, bits, bands = page.dtype, page.bitspersample, page.samplesperpixel
    if not plain or dtype is None or not isinstance(bits, int) or (bits <= 8 and dtype.kind != "i"):
        return None
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    if dtype.kind == "c" or page.imagedepth > 1 or bands > 4 or (bands == 2 and not has_alpha):
        raise NotImplementedError(f"{page.shape} values of {dtype} are neither grey nor RGB")
    channels = 3 if bands == 4 and not has_alpha else bands
    void = math.nan
    with suppress(ValueError):  # page.nodata is 0 for the usual marker, the lowest float32
        void = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))

    def load() -> np.ndarray:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(content):
            raise ValueError("the file is cut short")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, H, W, samples]
        values = np.concatenate(list(planes), 2)[..., :channels]
        if dtype.kind == "f":
            values[values == void] = np.nan
        return values

    return Deep(
        (page.imagelength, page.imagewidth, channels),
        type_name(dtype, bits),
        load,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        premultiplied=has_alpha and page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA,
        profile=page.iccprofile,
        orientation=int(page.tags.valueof("Orientation", 1)),
        more_frames=file.pages.is_multipage,
        void=void,
    )


def whole_values(image: Image.Image, content: bytes) -> tuple[int, str, Callable[[], np.ndarray]] | None:
    """The channels, type and loader of a deep file that Pillow has opened; None for others."""
    if image.mode.startswith(("I", "F")):
        type = "float" if image.mode == "F" else "int32" if image.mode == "I" and not content else "uint16"
        if "transparency" not in image.info:
            return 1, type, lambda: np.asarray(image)
        return 2, type, lambda: _keyed(np.asarray(image), image.info["transparency"])
    if not content:
        return None
    if image.format == "PNG" and content[24] == 16:
        from imagecodecs import png_decode

        channels = 2 if content[25] == 4 else 4 if image.has_transparency_data else 3
        return channels, "uint16", lambda: png_decode(content)
    if image.format == "JPEG2000" and (bits := content[content.index(b"\xffO\xffQ") + 42] + 1) in range(
        9, 17
    ):
        from imagecodecs import jpeg2k_decode

        return len(image.mode), f"uint{bits}", lambda: jpeg2k_decode(content)
    if content.startswith(b"P6") and (tile := image.tile[0]).codec_name == "ppm" and tile.args[-1] > 255:  # type: ignore[attr-defined]
        count, type = 3 * image.width * image.height, f"uint{tile.args[-1].bit_length()}"
        return 3, type, lambda: np.frombuffer(content, ">u2", count, tile.offset)
    return None


def _without_stuck(values: np.ndarray, extent: Range, limits: Range) -> Range:
    """A few values at a type's limit are stuck if they lie further from the rest than the rest spreads."""
    rest = values[(values > limits[0]) & (values < limits[1])]
    if not rest.size:
        return extent
    low, high = float(rest.min()), float(rest.max())

    def end(outer: float, inner: float) -> float:
        stuck = abs(outer - inner) > high - low and np.mean(values == outer) < STUCK_SHARE
        return inner if stuck else outer

    return end(extent[0], low), end(extent[1], high)


def _keyed(values: np.ndarray, transparent: int) -> np.ndarray:
    return np.stack([values, np.where(values == transparent, 0, 65535)], 2)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Values beyond the range are clipped, and NaN is black."""
    with np.errstate(all="ignore"):
        levels = (values.astype(np.result_type(values, np.float32)) - black) * (255 / (white - black))
    return np.rint(np.nan_to_num(levels, copy=False).clip(0, 255)).astype(np.uint8)
