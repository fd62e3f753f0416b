"""Fixed random mixing of a backbone's features across channels and scales (Sauer et al., 2021).

Left unmixed, a discriminator attends to a few prominent features and ignores the rest.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.nn import conv2d, conv_transpose2d
from sgan_plugins.architectures.backbone import Backbone


class RandomConv(nn.Module):
    """Resizes by `scale`. Its weights are PyTorch's initial ones, as buffers: saved but never trained."""

    weight: Tensor
    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int, scale: float = 1) -> None:
        super().__init__()
        self.scale = scale
        if scale > 1:
            drawn: nn.Module = nn.ConvTranspose2d(in_channels, out_channels, int(scale))
        else:
            drawn = nn.Conv2d(in_channels, out_channels, 1 if scale == 1 else 3)
        for name, value in drawn.named_parameters():
            self.register_buffer(name, value.detach())

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        if self.scale > 1:
            return conv_transpose2d(x, weight, stride=int(self.scale)) + bias[:, None, None]
        return conv2d(x, weight, bias, stride=round(1 / self.scale), padding=int(self.scale < 1))


def _pyramid(channels: int, depth: int) -> tuple[list[RandomConv], int]:
    """Shapes a ViT's taps like a CNN's: the deepest is halved, and each above is larger and narrower."""
    width, scale = max(channels >> depth, 1), 2.0 ** (depth - 1)
    return [RandomConv(channels, width), *([RandomConv(width, width, scale)] if scale != 1 else [])], width


class Projector(nn.Module):
    """Images to one map for each tap, shallowest first. `shapes` has their channels and sides."""

    def __init__(self, backbone: Backbone, widths: Sequence[int]) -> None:
        super().__init__()
        self.backbone = backbone
        self.channel_mixing, self.scale_mixing = nn.ModuleList(), nn.ModuleList()
        self.shapes: list[tuple[int, int]] = []
        for level, (channels, side) in enumerate(backbone.shapes):
            depth = len(widths) - 1 - level
            layers: list[RandomConv] = []
            if backbone.is_flat:
                layers, channels = _pyramid(channels, depth)
                side = side << depth - 1 if depth else (side + 1) // 2
            out_channels = widths[max(level - 1, 0)]
            self.channel_mixing.append(nn.Sequential(*layers, RandomConv(channels, widths[level])))
            self.scale_mixing.append(RandomConv(widths[level], out_channels))
            self.shapes.append((out_channels, 2 * side))

    def forward(self, images: Tensor) -> list[Tensor]:
        taps = [mix(x) for mix, x in zip(self.channel_mixing, self.backbone(images), strict=True)]
        maps: list[Tensor] = []
        for x, mix in zip(taps[::-1], list(self.scale_mixing)[::-1], strict=True):
            if maps:
                x = x + _resize(maps[0], x.shape[2:])  # only odd sides need resizing
            # A 1×1 convolution commutes with the enlargement, and costs a quarter before it.
            maps.insert(0, _resize(mix(x), [2 * side for side in x.shape[2:]]))
        return maps


def _resize(x: Tensor, size: Sequence[int]) -> Tensor:
    return (
        x if list(x.shape[2:]) == list(size) else F.interpolate(x, size, mode="bilinear", align_corners=True)
    )
