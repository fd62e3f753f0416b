"""A style-based generator with one convolution for each resolution."""

import math
from typing import Annotated, TypeAlias

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Derived, ImageSpec, Noise
from sgan_lightning.nn import Dense, lowpass, working_dtype
from sgan_plugins.architectures.mapping import MappedGenerator, Mapping
from sgan_plugins.architectures.stylegan2.layers import StyledConv, ToRGB
from sgan_plugins.architectures.stylegan2.settings import plan_levels

LEAK = 0.001  # without one, an image that is clipped everywhere could never learn again
SEARCH_LEAK = 0.1  # of the gradient alone, outside training: a projection must reach clipped pixels
TO_RGB_SCALE = 0.5  # so that few pixels start out clipped


def widest(spec: ImageSpec) -> int:
    return min(max(4 * spec.resolution, 128), 512)


ChannelBase: TypeAlias = Annotated[PositiveInt, Derived(lambda spec, batch: 16 * max(spec.resolution, 32))]
ChannelMax: TypeAlias = Annotated[PositiveInt, Derived(lambda spec, batch: widest(spec))]


class FastGenerator(MappedGenerator):
    """StyleGAN2's demodulated layers, one for each resolution, on a first grid that w draws directly.

    Args:
        taps: The weights of the filter that smooths the features after each doubling.
        clip: Clip the images to [-1, 1] as files do, so that pure black and white are easy to reach.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: Annotated[PositiveInt, Derived(lambda spec, batch: widest(spec) // 2)] = 256,
        w_dim: ChannelMax = 512,
        mapping_layers: PositiveInt = 2,
        mapping_lr_multiplier: PositiveFloat = 0.1,
        channel_base: ChannelBase = 4096,
        channel_max: ChannelMax = 512,
        channel_min: PositiveInt = 1,
        taps: tuple[PositiveInt, ...] = (1, 1),
        clip: bool = True,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec)
        levels = plan_levels(spec, channel_base, channel_max, channel_min, half_resolutions)
        lowest, *self.levels = levels
        self.z_dim, self.w_dim, self.num_ws, self.clip = z_dim, w_dim, len(levels) + 1, clip
        self.mapping = Mapping(z_dim, spec.num_classes, w_dim, mapping_layers, mapping_lr_multiplier, 0.995)
        self.grid = (*lowest.size, lowest.channels)
        self.stem = Dense(w_dim, math.prod(self.grid), activation=True)
        self.layers = nn.ModuleDict()
        for level in self.levels:
            layer = StyledConv(level.below, level.channels, w_dim, level.size, up=2)
            layer.f = lowpass(taps)
            self.layers[f"b{level.resolution}"] = layer
        self.torgb = ToRGB(levels[-1].channels, spec.channels, w_dim)
        self.torgb.gain *= TO_RGB_SCALE

    @property
    def noise_rows(self) -> dict[str, int]:
        return {f"layers.{name}.noise_const": row for row, name in enumerate(self.layers, 1)}

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        first, *rows, last = ws.unbind(1)
        x = self.stem(first).unflatten(1, self.grid).permute(0, 3, 1, 2)
        for layer, w, level in zip(self.layers.values(), rows, self.levels, strict=True):
            x = layer(x.to(working_dtype(w, level.half)), w, noise)
        image = self.torgb(x, last)
        if not self.clip:
            return image
        clipped = image.clamp(-1, 1)
        if self.training or not image.requires_grad:
            return clipped.lerp(image, LEAK)
        excess = image - clipped
        return clipped.lerp(image, LEAK) + SEARCH_LEAK * (excess - excess.detach())
