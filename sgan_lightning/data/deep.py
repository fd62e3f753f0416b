"""Reads images of more than 8 bits, and chooses which of their values are black and white."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

Range: TypeAlias = tuple[float, float]
Ranges: TypeAlias = Mapping[str, Range]  # by type of value, or under ANY_TYPE
Summary: TypeAlias = tuple[str, np.ndarray]  # an image's type; its lowest and highest value, then a sample

ANY_TYPE = "any"
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
SAMPLED_VALUES = 1 << 20  # from a whole set
STRAY_SHARE = 0.01  # this share of the values, at each end, has no say in the range
OVERSHOOT = 0.2  # how far values may pass a usual range, as a generator's unclamped output does
HIGHEST_VOID = -9999  # the usual marks of missing data are this or lower


class RangeNeeded(Exception):
    """A deep image has turned up before the set's range is known."""


@dataclass(frozen=True)
class Deep:
    """An image that Pillow cannot read whole. So far, only its header has been read."""

    shape: tuple[int, int, int]  # height, width, channels; a second or fourth channel is alpha
    type: str  # "float", or such as "uint16" and "int12"; "uint8" needs no range
    load: Callable[[], np.ndarray]
    white_is_zero: bool = False
    premultiplied: bool = False
    profile: bytes | None = None
    orientation: int = 1
    more_frames: bool = False
    void: float = math.nan  # the value that marks missing data

    def summary(self, images: int, version: int) -> Summary:
        """Sample the colour values, as one of a set of that many `images`."""
        values = self.load().reshape(self.shape)[..., : self._colours]
        values = values[np.isfinite(values) & (values != self.void)]
        if not values.size:
            return self.type, np.empty(0)
        if version < 3:
            return self.type, np.array(_without_stuck(values, self.type))
        count = max(SAMPLED_VALUES // images, 4)
        spots = np.arange(1, min(count, values.size) + 1) * 0.618034 % 1  # the golden ratio spreads them
        sample = values if values.size <= count else values[(spots * values.size).astype(int)]
        return self.type, np.r_[values.min(), values.max(), sample].astype(float)

    def in_eight_bits(self, values: np.ndarray, ranges: Ranges) -> Image.Image:
        """Scale the loaded values to a picture."""
        bounds = (0, 255) if self.type == "uint8" else ranges.get(self.type) or ranges.get(ANY_TYPE)
        if not bounds:
            raise RangeNeeded
        pixels = _scaled(values[..., : self._colours], *(bounds[::-1] if self.white_is_zero else bounds))
        if self.shape[2] > self._colours:
            # Alpha ignores the set's range: it has its type's, or as many bits of it as are in use.
            alpha, opaque = values[..., -1:], _own_range(self.type)[1]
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
    return "float" if dtype.kind == "f" else f"{'u' * (dtype.kind == 'u')}int{bits or dtype.itemsize * 8}"


def from_tiff(page: Any) -> Deep | None:
    """Describe one of tifffile's pages. Return None for 8 bits, palettes, CMYK and Lab: Pillow's work."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
    dtype, bits, bands, void = page.dtype, page.bitspersample, page.samplesperpixel, math.nan
    too_large = bits == 8 and page.imagelength * page.imagewidth > (Image.MAX_IMAGE_PIXELS or math.inf)
    if not plain or dtype is None or not isinstance(bits, int):
        return None
    if bits <= 8 and dtype.kind != "i" and not too_large:
        return None
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    if dtype.kind == "c" or page.imagedepth > 1 or bands > 4 or (bands == 2 and not has_alpha):
        raise NotImplementedError(f"{page.shape} values of {dtype} are neither grey nor RGB")
    channels = 3 if bands == 4 and not has_alpha else bands
    with suppress(ValueError):  # page.nodata is 0 for the usual marker, the lowest float32
        void = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))

    def load() -> np.ndarray:
        if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
            raise ValueError("the file is cut short")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, H, W, samples]
        values = np.concatenate(list(planes), 2)[..., :channels]
        return np.where(values == void, np.nan, values) if dtype.kind == "f" else values

    return Deep(
        (page.imagelength, page.imagewidth, channels),
        type_name(dtype, bits),
        load,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        premultiplied=has_alpha and page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA,
        profile=page.iccprofile,
        orientation=int(page.tags.valueof("Orientation", 1)),
        more_frames=page.parent.pages.is_multipage
        or (page.parent.imagej_metadata or {}).get("images", 1) > 1,
        void=void,
    )


def choose_ranges(summaries: Iterable[Summary], version: int) -> dict[str, Range]:
    """Choose black and white for each type of value in a set."""
    by_type: dict[str, list[np.ndarray]] = {}
    for type, values in summaries:
        by_type.setdefault(type, []).extend([values] if values.size else [])
    return {
        type: _range(type, parts, version) if parts else _own_range(type) for type, parts in by_type.items()
    }


def _range(type: str, parts: list[np.ndarray], version: int) -> Range:
    """Take a usual range if nearly all the values fit it, and otherwise the one that they span."""
    values = np.concatenate(parts)
    lowest, highest = float(values.min()), float(values.max())
    if version >= 3:
        sample = np.concatenate([part[2:] for part in parts])
        low, high = _bulk(sample)
        lowest, highest = -_outermost(-values, -low, -high), _outermost(values, high, low)
        if type == "uint16":  # a camera's few bright spots are its picture
            low, high = lowest, highest
        signed, reach = low < -OVERSHOOT * high, max(high, -low)
        if 1 / 16 <= reach <= 1 + OVERSHOOT:
            return -1.0 if signed else 0.0, 1.0
        if not signed and reach <= 255 * (1 + OVERSHOOT) and (reach >= 128 or not np.any(sample % 1)):
            return 0.0, 255.0
    black, white = _own_range(type, signed=lowest < -0.5)
    fills = black <= lowest and highest <= white and highest - lowest >= (white - black) / 2
    return (black, white) if fills or highest <= lowest else (lowest, highest)


def _bulk(sample: np.ndarray) -> Range:
    """Return the ends of nearly all the values. A flat background counts once, lest it be all of them."""
    sample = sample[sample > HIGHEST_VOID] if sample.max() > HIGHEST_VOID else sample
    middle = np.quantile(sample, 0.5, method="lower")
    rest = np.sort(np.append(sample[sample != middle], middle))
    strays = min(math.ceil(STRAY_SHARE * len(rest)), (len(rest) - 1) // 2)
    return float(min(rest[strays], middle)), float(max(rest[-1 - strays], middle))


def _outermost(values: np.ndarray, start: float, other_end: float) -> float:
    """Follow the values up from `start`, until a gap is wider than all that lies below it."""
    tail = np.unique(np.append(values[values > start], start))
    return float(tail[np.argmax(np.diff(tail, append=math.inf) > tail - other_end)])


def _without_stuck(values: np.ndarray, type: str) -> Range:
    """Return an image's extremes as reader version 2 does, without a few far values at the type's limits."""
    (black, white), extremes = _own_range(type), (float(values.min()), float(values.max()))
    rest = values[(values > black) & (values < white)]
    if type == "float" or not rest.size:
        return extremes
    low, high = float(rest.min()), float(rest.max())
    stuck = [end for end in extremes if np.mean(values == end) < STRAY_SHARE]
    lowest = low if extremes[0] in stuck and low - extremes[0] > high - low else extremes[0]
    return lowest, high if extremes[1] in stuck and extremes[1] - high > high - low else extremes[1]


def _own_range(type: str, signed: bool = False) -> Range:
    if type == "float":
        return -1.0 if signed else 0.0, 1.0
    count = 2.0 ** int(type.rpartition("int")[2])
    return (0.0, count - 1) if type.startswith("u") else (-count / 2, count / 2 - 1)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Scale to bytes. Values beyond the range are clipped, and NaN is black."""
    with np.errstate(all="ignore"):
        levels = (values.astype(np.result_type(values, np.float32)) - black) * (255 / (white - black))
    return np.rint(np.nan_to_num(levels, copy=False).clip(0, 255)).astype(np.uint8)
