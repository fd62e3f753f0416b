"""Augmentation that treats each fake exactly as it treats the real that the fake was drawn for."""

from typing import Annotated

import torch
from torch import Tensor

from sgan_lightning.interfaces import Augmentation, Clock, Derived, ImageKind, Pass, Share
from sgan_plugins.augmentations.diffaugment import jitter_color

DRAWS = 5


class PairedAugment(Augmentation):
    """Clips as a file would, then varies colour and position. The draws are the batch's extra `draws`.

    Args:
        color: The strength of changes to brightness, saturation and contrast; DiffAugment's is 1.
        translation: The largest shift, as a share of the side. The image is reflected behind it.
    """

    replayable = True

    def __init__(
        self,
        *,
        color: Annotated[Share, Derived(lambda spec, batch: 0.5)] = 1,
        translation: Annotated[Share, Derived(lambda spec, batch: 0)] = 0.125,
    ) -> None:
        super().__init__()
        self.color, self.translation = color, translation

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        return self._change(images, torch.rand(len(images), DRAWS, dtype=images.dtype, device=images.device))

    def in_pass(self, images: Tensor, batch: Pass, kind: ImageKind | None) -> Tensor:
        if kind is None or "draws" not in batch.extras:
            return self(images, batch.clock)
        return self._change(images, batch.extras["draws"])

    def _change(self, images: Tensor, draws: Tensor) -> Tensor:
        images = images.clamp(-1, 1)
        if self.color:
            images = jitter_color(images, 0.5 + self.color * (draws[:, :3].T - 0.5))
        for axis, draw in enumerate(draws[:, 3:].T if self.translation else (), 2):
            last = images.shape[axis] - 1
            shift = ((2 * draw[:, None] - 1) * self.translation * last).round().long()
            index = (torch.arange(last + 1, device=images.device) + shift).abs()
            index = (last - (last - index).abs())[:, None, :, None]
            images = images.take_along_dim(index if axis == 2 else index.mT, axis)
        return images
