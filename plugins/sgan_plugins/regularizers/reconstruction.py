"""Draws each fake towards the real whose code it was made from."""

from typing import Annotated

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
        crops: The two cosine distances count this many times as much on each paired crop.
    """

    player = "generator"
    replayable = True

    def __init__(
        self,
        *,
        content: NonNegativeFloat = 16,
        tokens: Annotated[NonNegativeFloat, Derived(lambda spec, batch: 24)] = 1,
        pixels: Annotated[NonNegativeFloat, Derived(lambda spec, batch: 8)] = 2,
        crops: NonNegativeFloat = 0.4,
    ) -> None:
        super().__init__()
        self.content, self.tokens, self.pixels, self.crops = content, tokens, pixels, crops

    def check(self, generator: Generator, discriminator: Discriminator) -> None:
        if "codes" not in generator.extras or not isinstance(discriminator, AidedDiscriminator):
            raise UserError("regularizers.reconstruction needs the aided generator and discriminator.")

    def forward(self, batch: Pass) -> Tensor:
        network = batch.discriminator
        assert isinstance(network, AidedDiscriminator)
        pairs = zip(network.aligned(batch.fake_features), network.aligned(batch.real_features), strict=True)
        whole, *crops = (self._distance(fake, real, network.group_size) for fake, real in pairs)
        factor = max(network.stage.resolution // THUMBNAIL, 1)
        pixels = F.avg_pool2d(batch.fakes - batch.reals, factor).abs().mean()
        return whole + self.crops * sum(crops) + self.pixels * pixels

    def _distance(self, fake: Tensor, real: Tensor, group_size: int) -> Tensor:
        """Compare two stacks of maps, [N, maps, channels, height, width]."""
        # Most of a token is common to all images, and would hide their differences.
        groups = real.unflatten(0, (-1, min(group_size, len(real))))
        common = groups.mean((1, 4, 5), keepdim=True).expand_as(groups).flatten(0, 1)
        content = 1 - F.cosine_similarity(fake.mean((3, 4)), real.mean((3, 4)), 2).mean()
        tokens = 1 - F.cosine_similarity(fake - common, real - common, 2).mean()
        return self.content * content + self.tokens * tokens
