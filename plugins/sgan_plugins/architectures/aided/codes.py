"""An image's code: a few numbers that say what it shows and where (after Casanova et al., 2021).

In order, a code has a mark for mirror images, then the principal components of the image's pose, texture,
content and layout. A generator without `pose` has the last two alone.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec
from sgan_plugins.architectures.aided.trunk import Trunk

DIMS = {"pose": 40, "texture": 12, "content": 64, "layout": 32}
SHORT_CODE_DIM, CODE_DIM = DIMS["content"] + DIMS["layout"], 1 + sum(DIMS.values())
MIRRORED = 3  # the mark of a mirror image. An original's is 0
POSE_GAIN = 1.5  # so that the pose counts for more in the mixture, and against the jitter
CONTENT_FEATURES = 768  # a wider trunk's are cut to this, and a narrower one's padded
THUMBNAIL = 8
PLACES = 6  # the side of the maps of pose and texture
POSE_CHANNELS, TEXTURE_BANDS = 32, 3


def describe(trunk: Trunk, images: Tensor, pose: bool) -> Tensor:
    """Compute the features that codes are made from, side by side in the order of `DIMS`."""
    content, tokens = trunk.embed(trunk.resize(images))
    content = F.normalize(F.pad(content, (0, CONTENT_FEATURES - content.shape[1])))
    features = [content, _pool(images, THUMBNAIL)]
    if pose:
        # What a token has beyond its image's mean says which part of the subject lies there.
        parts = F.normalize(tokens - tokens.mean((2, 3), keepdim=True))
        parts = F.pad(parts, (0, 0, 0, 0, 0, -parts.shape[1] % POSE_CHANNELS))
        parts = parts.unflatten(1, (-1, POSE_CHANNELS)).sum(1)
        features = [_pool(parts, PLACES), _texture(images), *features]
    return torch.cat([each.flatten(1) for each in features], 1)


def _texture(images: Tensor) -> Tensor:
    """Measure how much detail each place has in the finest octaves, as a map of logarithms."""
    grey, levels = images.mean(1, keepdim=True), []
    for _ in range(TEXTURE_BANDS):
        coarse = F.avg_pool2d(grey, 2, ceil_mode=True)
        levels.append(_pool((grey - F.interpolate(coarse, grey.shape[2:], mode="bilinear")).abs(), PLACES))
        grey = coarse
    return (torch.cat(levels, 1) + 0.005).log()


def _pool(maps: Tensor, side: int) -> Tensor:
    """Average down to a square grid. MPS can do that only where the grid divides the map."""
    return F.adaptive_avg_pool2d(maps.cpu() if maps.is_mps else maps, side).to(maps.device)


class Components(nn.Module):
    """Principal components that are half whitened, and have a mean square of 1."""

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

    def deviation(self, components: Tensor) -> Tensor:
        """Return how the features differ from their mean, scaled to a mean square of about 1."""
        return components @ self.inverse * (self.inverse.square().sum(0).mean() + 1e-12).rsqrt()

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


class Coder(nn.ModuleDict):
    """Turns the features that `describe` gives into codes, and codes into maps for the generator."""

    def __init__(self, spec: ImageSpec, pose: bool) -> None:
        sizes = {"pose": POSE_CHANNELS * PLACES**2, "texture": TEXTURE_BANDS * PLACES**2} if pose else {}
        sizes |= {"content": CONTENT_FEATURES, "layout": spec.channels * THUMBNAIL**2}
        super().__init__({name: Components(size, DIMS[name]) for name, size in sizes.items()})
        self.has_pose, self.sizes = pose, list(sizes.values())
        self.dim = CODE_DIM if pose else SHORT_CODE_DIM

    def forward(self, features: Tensor, mirrored: bool = False) -> Tensor:
        codes = [part(x) for part, x in zip(self.values(), features.split(self.sizes, 1), strict=True)]
        if self.has_pose:
            codes[0] = F.pad(POSE_GAIN * codes[0], (1, 0), value=MIRRORED * mirrored)
        return torch.cat(codes, 1)

    def fit(self, features: Tensor) -> None:
        for name, x in zip(self, features.split(self.sizes, 1), strict=True):
            self._part(name).fit(x)

    def thumbnail(self, codes: Tensor) -> Tensor:
        return (
            self._part("layout").invert(codes[:, -DIMS["layout"] :]).unflatten(1, (-1, THUMBNAIL, THUMBNAIL))
        )

    def places(self, codes: Tensor) -> Tensor:
        """Return the maps of pose and texture, [N, POSE_CHANNELS + TEXTURE_BANDS, PLACES, PLACES]."""
        _, pose, texture, _ = codes.split([1, DIMS["pose"], DIMS["texture"], SHORT_CODE_DIM], 1)
        maps = self._part("pose").deviation(pose / POSE_GAIN), self._part("texture").deviation(texture)
        return torch.cat(maps, 1).unflatten(1, (-1, PLACES, PLACES))

    def _part(self, name: str) -> Components:
        return cast(Components, self[name])
