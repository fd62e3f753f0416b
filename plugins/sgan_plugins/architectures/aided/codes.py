"""An image's code: what it shows, then how it is laid out (after Casanova et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec
from sgan_plugins.architectures.aided.trunk import Trunk

CONTENT_DIM, LAYOUT_DIM = 64, 32
CODE_DIM = CONTENT_DIM + LAYOUT_DIM
CONTENT_FEATURES = 768  # a wider trunk's are cut to this, and a narrower one's padded
THUMBNAIL = 8


def describe(trunk: Trunk, images: Tensor) -> Tensor:
    """The features that codes are made from: the trunk's embedding, then a thumbnail."""
    content = trunk.embed(trunk.resize(images))
    content = F.normalize(F.pad(content, (0, CONTENT_FEATURES - content.shape[1])))
    return torch.cat([content, F.adaptive_avg_pool2d(images, THUMBNAIL).flatten(1)], 1)


class Components(nn.Module):
    """Principal components, half whitened, with a mean square of 1."""

    mean: Tensor
    axes: Tensor
    inverse: Tensor

    def __init__(self, features: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.zeros(features, count))
        self.register_buffer("inverse", torch.zeros(count, features))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.axes

    def invert(self, components: Tensor) -> Tensor:
        return components @ self.inverse + self.mean

    def fit(self, features: Tensor) -> None:
        before = self.axes.cpu().double()
        x = features.double() - features.double().mean(0)
        variances, axes = torch.linalg.eigh(x.T @ x / len(x))
        variances, axes = variances[-before.shape[1] :], axes[:, -before.shape[1] :]
        axes = (axes / variances**0.25).where(variances > 1e-8, 0)  # few images span few directions
        axes = axes / (x @ axes).square().mean().sqrt().clamp(min=1e-8)
        if before.any():
            # Fine-tuning: turn the new components towards the old, which the networks understand.
            left, _, right = torch.linalg.svd((x @ axes).T @ (x @ before))
            axes = axes @ left @ right
        self.mean.copy_(features.mean(0))
        self.axes.copy_(axes)
        self.inverse.copy_(torch.linalg.pinv(axes, rtol=1e-6))


class Coder(nn.Module):
    """From the features that `describe` gives to codes."""

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__()
        self.content = Components(CONTENT_FEATURES, CONTENT_DIM)
        self.layout = Components(spec.channels * THUMBNAIL**2, LAYOUT_DIM)

    def forward(self, features: Tensor) -> Tensor:
        content, layout = features.tensor_split([CONTENT_FEATURES], 1)
        return torch.cat([self.content(content), self.layout(layout)], 1)

    def fit(self, features: Tensor) -> None:
        content, layout = features.tensor_split([CONTENT_FEATURES], 1)
        self.content.fit(content)
        self.layout.fit(layout)
