"""Discriminators on frozen, randomly mixed features (Sauer et al., 2021; 2022)."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, Discriminator, Growable, ImageSpec, Judgement
from sgan_plugins.architectures.backbone import SMALL_CNN, SMALL_VIT, Backbone, BackboneChoice
from sgan_plugins.architectures.class_table import ClassTable
from sgan_plugins.architectures.projected.critic import Critic
from sgan_plugins.architectures.projected.projector import Projector
from sgan_plugins.augmentations.diffaugment import diffaugment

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
        channel_max: The most channels in a map.
        embedding_dim: Features of a class's embedding.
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
        self.group_size, self.augment = group_size, augment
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

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        embeddings = None if self.embed is None else self.embed(labels)
        logits = {}
        for name, head in self.heads.items():
            seen = diffaugment(images, cutout=0.2) if self.augment and self.training else images
            logits[name] = head(seen, embeddings)
        return Judgement(logits)
