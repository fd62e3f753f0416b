"""Adaptive pseudo augmentation (Jiang et al., 2021, "Deceive D")."""

import torch
from torch import Tensor

from sgan_lightning.interfaces import Clock, ImageKind, Pass
from sgan_plugins.augmentations.steering import Steered


class APA(Steered):
    """Passes fakes off as reals: each real gives its place to a generated image with probability p."""

    replayable = True
    runs_first = True  # the other augmentations must treat these images as they treat reals

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        return images

    def in_pass(self, images: Tensor, batch: Pass, kind: ImageKind | None) -> Tensor:
        if kind != "reals" or batch.player != "discriminator":
            return images
        swapped = torch.rand(len(images), 1, 1, 1, device=images.device) < self.device_p(batch.clock, images)
        # R1 differentiates by the reals. Through this zero it finds the slope at a swapped image too.
        return batch.fakes.detach().where(swapped, images.detach()) + (images - images.detach())
