"""How far drawn images are from their targets."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.evaluation.lpips import LPIPS, SMALLEST_SIDE

LARGEST_SIDE = 256  # VGG-16 learnt from images of about this size


class Likeness:
    """Errors [N] against fixed targets [N, C, H, W] in [-1, 1]. LPIPS sees them at up to `side` px."""

    def __init__(self, lpips: LPIPS, targets: Tensor, side: int = LARGEST_SIDE) -> None:
        self.network, self.targets, self.side = lpips, targets, side

    def pixels(self, images: Tensor) -> Tensor:
        return (self._clipped(images) - self.targets).square().mean((1, 2, 3))

    def lpips(self, images: Tensor) -> Tensor:
        return self.network.between(self._features(self._clipped(images)), self._target_features)

    def loss(self, images: Tensor) -> Tensor:
        """LPIPS plus squared error: LPIPS alone lets colours drift, and misses detail beyond 256 px."""
        return self.lpips(images) + self.pixels(images)

    @cached_property
    def _target_features(self) -> list[Tensor]:
        return self._features(self.targets)

    def _features(self, images: Tensor) -> list[Tensor]:
        sides = images.shape[2:]
        scale = max(min(self.side / max(sides), 1), SMALLEST_SIDE / min(sides))
        if scale != 1:
            images = F.interpolate(images, [round(side * scale) for side in sides], mode="area")
        return self.network.features(images)

    def _clipped(self, images: Tensor) -> Tensor:
        """Where the target is pure black or white, overshooting is no error, since saving clips it."""
        beyond = (self.targets.abs() == 1) & (images * self.targets > 1)
        return torch.where(beyond, self.targets, images)


def psnr(a: Tensor, b: Tensor) -> float:
    """In dB, between uint8 images. Equal ones score as if one value were off by one, to stay finite."""
    squared_error = (a.double() - b.double()).square().sum().clamp(min=1)
    return float(10 * torch.log10(255**2 * a.numel() / squared_error))
