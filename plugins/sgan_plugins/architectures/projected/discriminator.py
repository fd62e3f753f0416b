"""Discriminators on frozen, randomly mixed features (Sauer et al., 2021; 2022).

Fixed random layers mix a backbone's features across channels and scales. Without that, a discriminator
attends to a few prominent features and ignores the rest.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Derived, Discriminator, Growable, ImageSpec, Judgement
from sgan_lightning.nn import conv2d, conv_transpose2d
from sgan_plugins.architectures.backbone import SMALL_CNN, SMALL_VIT, Backbone, BackboneChoice
from sgan_plugins.architectures.class_table import ClassTable
from sgan_plugins.architectures.projected.critic import Critic
from sgan_plugins.augmentations.diffaugment import DiffAugment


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
    """Shape a ViT's taps like a CNN's: the deepest is halved, and each above is larger and narrower."""
    width, scale = max(channels >> depth, 1), 2.0 ** (depth - 1)
    return [RandomConv(channels, width), *([RandomConv(width, width, scale)] if scale != 1 else [])], width


class Projector(nn.Module):
    """Turns images into one map for each tap, shallowest first. `shapes` has their channels and sides."""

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


SMALL_BACKBONES = {"cnn": SMALL_CNN, "vit": SMALL_VIT}


class Head(nn.Module):
    """One backbone, and a critic for each of its projected maps."""

    def __init__(self, backbone: Backbone, widths: list[int], embedding_dim: int, group_size: int) -> None:
        super().__init__()
        self.projector = Projector(backbone, widths)
        self.critics = nn.ModuleList()
        for level, (channels, side) in enumerate(self.projector.shapes):
            if side >> len(widths) - level < 2:
                raise UserError(
                    f"At {backbone.size} px the maps of {backbone.name} are too small to judge. "
                    "Raise the backbone's `size`, or choose fewer or earlier `taps`."
                )
            self.critics.append(Critic([channels, *widths[level:]], side, embedding_dim, group_size))

    def forward(self, images: Tensor, embeddings: Tensor | None) -> Tensor:
        pairs = zip(self.critics, self.projector(images), strict=True)
        return torch.cat([critic(x, embeddings) for critic, x in pairs], 1)


class ProjectedDiscriminator(Discriminator, Growable):
    """Small discriminators on the frozen features of pretrained networks. It takes images of any size.

    Args:
        backbones: Each is a timm name, or {model, size, taps, weights, pretrained}; null removes one.
        channel_base: A backbone's deepest map has channel_base / 8 channels, and each one above half as many.
        embedding_dim: How many numbers each class's embedding has.
        group_size: How many images share their batch norm statistics.
        augment: Give each backbone its own draw of DiffAugment while training.
        half_precision: Use bfloat16 on a GPU that has it.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        backbones: Mapping[str, BackboneChoice | None] = SMALL_BACKBONES,
        channel_base: Annotated[
            PositiveInt, Derived(lambda spec, batch: min(max(32 * spec.resolution, 1024), 4096))
        ] = 4096,
        channel_max: PositiveInt = 512,
        embedding_dim: PositiveInt = 320,
        group_size: PositiveInt = 8,
        augment: bool = True,
        half_precision: bool = True,
    ) -> None:
        super().__init__(spec)
        self.group_size, self.augments = group_size, augment
        self.diffaugment = DiffAugment(cutout=0.2)
        self.embed = ClassTable(spec.num_classes, embedding_dim) if spec.classes else None
        self.heads = nn.ModuleDict()
        for name, choice in backbones.items():
            if choice is not None:
                backbone = Backbone(spec, choice, half=half_precision)
                depths = reversed(range(len(backbone.taps)))
                widths = [min(max(channel_base // 8 >> depth, 1), channel_max) for depth in depths]
                self.heads[name] = Head(backbone, widths, embedding_dim if spec.classes else 0, group_size)
        if not self.heads:
            raise UserError("discriminator.backbones is empty. Name at least one timm model.")

    def forward(self, images: Tensor, labels: Tensor, *, augment: bool = True) -> Judgement:
        embeddings = None if self.embed is None else self.embed(labels)
        logits, augment = {}, augment and self.augments and self.training
        for name, head in self.heads.items():
            seen = self.diffaugment(images, Clock()) if augment else images
            logits[name] = head(seen, embeddings)
        return Judgement(logits)
