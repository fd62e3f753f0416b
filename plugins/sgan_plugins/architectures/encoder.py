"""An encoder of small heads on a frozen vision transformer (after Richardson et al., 2021)."""

from dataclasses import replace
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Encoder, ImageSpec
from sgan_plugins.architectures.aided.trunk import DINOV2, Resize, Trunk
from sgan_plugins.architectures.backbone import BackboneChoice, settings_of

THUMBNAIL = 16
TOKEN_AXES = 16  # principal components of each patch token
OFFSET_RANK = 24
RIDGE = 1000  # against features with a mean square of 1; it counts for less as the samples grow in number
CERTAINTY = 10  # turns least squares' estimate of a one-hot label into logits


class Features(NamedTuple):
    """What the heads see of N images."""

    content: Tensor  # the trunk's class token, [N, channels]
    tokens: Tensor  # its patch tokens, [N, places, channels]
    thumbnail: Tensor  # flattened; it has the colours, which the trunk mostly ignores


class TrunkEncoder(Encoder):
    """A linear map from frozen features to w and the class, and a small network that corrects each row of ws.

    Args:
        w_dim: How many numbers the generator's w has.
        num_ws: How many rows the generator's ws has.
        trunk: The frozen vision transformer: a timm name, or {model, size, weights}.
        width: How many features the correcting network has.
    """

    axes: Tensor
    mean: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    deviation: Tensor  # of a typical coordinate of w

    def __init__(
        self,
        spec: ImageSpec,
        *,
        w_dim: PositiveInt,
        num_ws: PositiveInt,
        trunk: BackboneChoice = DINOV2,
        width: PositiveInt = 128,
    ) -> None:
        super().__init__(spec)
        trunk = settings_of(trunk)
        self.trunk = Trunk(spec, replace(trunk, size=trunk.size or (84 if spec.resolution > 64 else 56)))
        self.shrink, self.sizes = (
            Resize((spec.height, spec.width), (THUMBNAIL, THUMBNAIL)),
            [w_dim, spec.num_classes],
        )
        places = self.trunk.size[0] * self.trunk.size[1] // self.trunk.patch**2
        inputs = self.trunk.channels + places * TOKEN_AXES + spec.channels * THUMBNAIL**2
        self.register_buffer("axes", torch.eye(self.trunk.channels, TOKEN_AXES))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.register_buffer("weight", torch.zeros(inputs, sum(self.sizes)))
        self.register_buffer("bias", torch.zeros(sum(self.sizes)))
        self.register_buffer("deviation", torch.ones([]))
        self.hidden = nn.Sequential(nn.Linear(inputs, width), nn.GELU())
        self.shared, self.narrow = nn.Linear(width, sum(self.sizes)), nn.Linear(width, OFFSET_RANK)
        self.offsets = nn.Linear(OFFSET_RANK, num_ws * w_dim)
        for parameter in (*self.shared.parameters(), *self.offsets.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads(self.describe(images))

    def describe(self, images: Tensor) -> Features:
        content, tokens = self.trunk.embed(self.trunk.resize(images))
        return Features(content, tokens.flatten(2).mT, self.shrink(images).flatten(1))

    def heads(self, features: Features) -> tuple[Tensor, Tensor]:
        x = (torch.cat(self._parts(features), 1) - self.mean) * self.scale
        hidden = self.hidden(x)
        w, labels = (x @ self.weight + self.bias + self.shared(hidden)).split(self.sizes, 1)
        offsets = self.offsets(self.narrow(hidden)).unflatten(1, (-1, w.shape[1]))
        return self.deviation * (w[:, None] + offsets), CERTAINTY * labels

    @torch.no_grad()
    def fit(self, features: Features, w: Tensor, labels: Tensor) -> None:
        """Solve for the linear map by ridge regression, which needs fewer samples than gradient descent."""
        self.axes.copy_(torch.linalg.eigh(features.tokens.flatten(0, 1).T.cov())[1][:, -TOKEN_AXES:])
        parts = self._parts(features)
        self.scale.copy_(torch.cat([(x.var(0).mean() + 1e-8).rsqrt().expand(x.shape[1]) for x in parts]))
        self.mean.copy_(torch.cat(parts, 1).mean(0))
        self.deviation.copy_(w.var(0).mean().sqrt().clamp(min=1e-8))
        x, y = (torch.cat(parts, 1) - self.mean) * self.scale, torch.cat([w / self.deviation, labels], 1)
        self.bias.copy_(y.mean(0))
        self.weight.copy_(
            torch.linalg.solve(x.T @ x + RIDGE * torch.eye(x.shape[1]).to(x), x.T @ (y - self.bias))
        )

    def _parts(self, features: Features) -> list[Tensor]:
        return [features.content, (features.tokens @ self.axes).flatten(1), features.thumbnail]
