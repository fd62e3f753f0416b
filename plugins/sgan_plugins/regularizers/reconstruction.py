"""Draws each fake towards the real whose code it was made from."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, Generator, Pass, Regularizer
from sgan_plugins.architectures.aided.discriminator import AidedDiscriminator

THUMBNAIL = 16


class Reconstruction(Regularizer):
    """Distances between each fake and its real, which must get the same augmentation.

    Args:
        content: Weight of the cosine distance between their mean tokens in the trunk.
        tokens: Weight of that between their tokens at each place.
        pixels: Weight of the mean absolute difference between their 16 px thumbnails.
    """

    player = "generator"
    replayable = True

    def __init__(
        self, *, content: NonNegativeFloat = 16, tokens: NonNegativeFloat = 1, pixels: NonNegativeFloat = 2
    ) -> None:
        super().__init__()
        self.content, self.tokens, self.pixels = content, tokens, pixels

    def check(self, generator: Generator, discriminator: Discriminator) -> None:
        if "codes" not in generator.extras or not isinstance(discriminator, AidedDiscriminator):
            raise UserError("regularizers.reconstruction needs the aided generator and discriminator.")

    def forward(self, batch: Pass) -> Tensor:
        network = batch.discriminator
        assert isinstance(network, AidedDiscriminator)
        fake, real = (torch.stack(network.aligned(x), 1) for x in (batch.fake_features, batch.real_features))
        # Most of a token is common to all images, and would hide their differences.
        groups = real.unflatten(0, (-1, min(network.group_size, len(real))))
        common = groups.mean((1, 4, 5), keepdim=True).expand_as(groups).flatten(0, 1)
        content = 1 - F.cosine_similarity(fake.mean((3, 4)), real.mean((3, 4)), 2).mean()
        tokens = 1 - F.cosine_similarity(fake - common, real - common, 2).mean()
        factor = max(network.spec.resolution // THUMBNAIL, 1)
        pixels = F.avg_pool2d(batch.fakes - batch.reals, factor).abs().mean()
        return self.content * content + self.tokens * tokens + self.pixels * pixels
