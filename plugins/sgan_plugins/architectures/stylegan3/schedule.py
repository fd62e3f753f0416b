"""What each layer's output may contain, and how it is sampled (Karras et al., 2021, section 3.2)."""

import math
from dataclasses import dataclass, replace

from sgan_lightning.interfaces import ImageSpec


@dataclass(frozen=True)
class Band:
    """A feature map as a signal. Frequencies are in cycles, and the rate in samples, per canvas side."""

    cutoff: float
    stopband: float
    rate: int
    size: int  # the rate, plus a margin outside the square canvas on each side
    channels: int
    critical: bool = False  # sampled so that it keeps all the detail the image can hold, at some aliasing
    crop: tuple[int, int] = (0, 0)  # rows and columns of the canvas that a smaller image does not need

    @property
    def shape(self) -> tuple[int, int]:
        return self.size - self.crop[0], self.size - self.crop[1]

    @property
    def half_width(self) -> float:
        """Half the width of the filters' transition band, which is as wide as the rate allows."""
        return max(self.stopband, self.rate / 2) - self.cutoff


def layer_schedule(
    resolution: int,
    image_channels: int,
    *,
    layers: int,
    channel_base: int,
    channel_max: int,
    critical_layers: int = 2,
    first_cutoff: float = 2,
    first_stopband: float = 2**2.1,
    last_stopband_ratio: float = 2**0.3,
    channel_min: int = 1,
    margin: int = 10,
) -> list[Band]:
    """Plan the output of each layer and then of ToRGB, in geometric steps up to the image's own band."""
    last_cutoff = resolution / 2
    last_stopband = last_cutoff * last_stopband_ratio
    rising = layers - critical_layers
    bands = []
    for index in range(layers + 1):
        progress = min(index / rising, 1)
        cutoff = first_cutoff * (last_cutoff / first_cutoff) ** progress
        stopband = first_stopband * (last_stopband / first_stopband) ** progress
        rate = 2 ** math.ceil(math.log2(min(2 * stopband, resolution)))
        size = resolution if index >= layers - 1 else rate + 2 * margin
        width = min(max(round(channel_base / 2 / cutoff), channel_min), channel_max)
        channels = image_channels if index == layers else width
        bands.append(Band(cutoff, stopband, rate, size, channels, critical=index >= rising))
    return bands


def crop_to(spec: ImageSpec, bands: list[Band], *, crop_margin: bool) -> list[Band]:
    """Keep the middle of each band, for images that do not fill the canvas. The filters stay as they are."""

    def unused(band: Band, side: int, exact: bool) -> int:
        if exact or crop_margin:
            return band.size - max(band.size * side // spec.resolution, 1)
        return band.rate * (spec.resolution - side) // spec.resolution // 2 * 2  # as many at each end

    sides, last = (spec.height, spec.width), len(bands) - 2
    return [
        replace(band, crop=(unused(band, sides[0], index >= last), unused(band, sides[1], index >= last)))
        for index, band in enumerate(bands)
    ]
