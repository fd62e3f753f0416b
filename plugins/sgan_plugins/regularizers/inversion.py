"""The encoder's loss (after Richardson et al., 2021, and Tov et al., 2021)."""

from typing import cast

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from sgan_lightning.interfaces import Pass, Regularizer, StyleGenerator
from sgan_plugins.architectures.encoder import TrunkEncoder

REGIONS = 16  # along the shorter side


def _regions(images: Tensor) -> Tensor:
    """Return each region's mean and deviation. Matching single pixels would wash the contrast out."""
    side = max(min(images.shape[2:]) // REGIONS, 2)
    mean = F.avg_pool2d(images, side)
    return torch.cat([mean, (F.avg_pool2d(images.square(), side) - mean.square() + 1e-3).sqrt()], 1)


class Inversion(Regularizer):
    """How far an image is from what the generator draws for the encoder's answer.

    Args:
        pixels: How strongly the error in each region's colour and contrast counts.
        features: How strongly the distance between the trunk's patch tokens counts.
        classes: How strongly the class's cross-entropy counts, for images that have one.
        offsets: How strongly the rows of ws are held together, so that the answer stays editable.
    """

    player = "encoder"

    def __init__(
        self,
        *,
        pixels: NonNegativeFloat = 2,
        features: NonNegativeFloat = 0.3,
        classes: NonNegativeFloat = 0.1,
        offsets: NonNegativeFloat = 0.1,
    ) -> None:
        super().__init__()
        self.pixels, self.features, self.classes, self.offsets = pixels, features, classes, offsets

    def forward(self, batch: Pass) -> Tensor:
        encoder = cast(TrunkEncoder, batch.network(self.player))
        wanted = encoder.describe(batch.reals)
        ws, logits = encoder.heads(wanted)
        drawn = cast(StyleGenerator, batch.generator).synthesize(ws, noise="const")
        similarity = F.cosine_similarity(encoder.describe(drawn).tokens, wanted.tokens, 2)
        is_class = ((batch.labels == 0) | (batch.labels == 1)).all(1) & (batch.labels.sum(1) == 1)
        return (
            self.pixels * F.mse_loss(_regions(drawn), _regions(batch.reals))
            + self.features * (1 - similarity.mean())
            - self.classes * (is_class * (batch.labels * logits.log_softmax(1)).sum(1)).mean()
            + self.offsets * ((ws - ws.mean(1, keepdim=True)) / encoder.deviation).square().mean()
        )
