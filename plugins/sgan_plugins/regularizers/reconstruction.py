"""Draws each fake towards the real whose code it was made from."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, Discriminator, Generator, Pass, Regularizer
from sgan_plugins.architectures.aided.discriminator import AidedDiscriminator

THUMBNAIL = 16


class Reconstruction(Regularizer):
    """Measures the distance between each fake and its real, which must get the same augmentation.

    Args:
        content: How strongly the cosine distance between their mean tokens in the trunk counts.
        tokens: How strongly the cosine distance between their tokens at each place counts.
        pixels: How strongly the mean absolute difference between their 16 px thumbnails counts.
        detail: How strongly the distance between their mean features in the discriminator's CNN counts.
    """

    player = "generator"
    replayable = True

    def __init__(
        self,
        *,
        content: NonNegativeFloat = 16,
        tokens: Annotated[NonNegativeFloat, Derived(lambda spec, batch: 24)] = 1,
        pixels: Annotated[NonNegativeFloat, Derived(lambda spec, batch: 8)] = 2,
        detail: NonNegativeFloat = 2,
    ) -> None:
        super().__init__()
        self.content, self.tokens, self.pixels, self.detail = content, tokens, pixels, detail

    def check(self, generator: Generator, discriminator: Discriminator) -> None:
        if "codes" not in generator.extras or not isinstance(discriminator, AidedDiscriminator):
            raise UserError("regularizers.reconstruction needs the aided generator and discriminator.")

    def forward(self, batch: Pass) -> Tensor:
        network = batch.discriminator
        assert isinstance(network, AidedDiscriminator)
        both = batch.fake_features, batch.real_features
        fake, real = (torch.stack(network.aligned(features), 1) for features in both)
        # Most of a token is common to all images, and would hide their differences.
        groups = real.unflatten(0, (-1, min(network.group_size, len(real))))
        common = groups.mean((1, 4, 5), keepdim=True).expand_as(groups).flatten(0, 1)
        content = 1 - F.cosine_similarity(fake.mean((3, 4)), real.mean((3, 4)), 2).mean()
        tokens = 1 - F.cosine_similarity(fake - common, real - common, 2).mean()
        factor = max(network.stage.resolution // THUMBNAIL, 1)
        pixels = F.avg_pool2d(batch.fakes - batch.reals, factor).abs().mean()
        total = self.content * content + self.tokens * tokens + self.pixels * pixels
        for fake, real in zip(*map(network.summaries, both), strict=True):
            total = total + self.detail * _relative_distance(fake, real, groups.shape[1])
        return total


def _relative_distance(fake: Tensor, real: Tensor, group_size: int) -> Tensor:
    """Return the mean squared distance from each fake to its real, over that between a group's reals."""
    fake, real = (x.unflatten(0, (-1, group_size)) for x in (fake, real))
    # The floor keeps it finite in a group of one image, or of one image's copies.
    spread = (
        2 * real.var(1, correction=int(group_size > 1)).mean(1) + 0.01 * real.square().mean((1, 2)) + 1e-12
    )
    return ((fake - real).square().mean((1, 2)) / spread).mean()
