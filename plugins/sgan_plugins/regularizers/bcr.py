"""Balanced consistency regularisation (Zhao et al., 2021)."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning.interfaces import (
    Clock,
    Judgement,
    Pass,
    Regularizer,
    Scheduled,
    Share,
    device_scalar,
    guarded,
    value_at,
)
from sgan_plugins.augmentations.diffaugment import translate


class BalancedConsistency(Regularizer):
    """λ · (D(x) − D(Tx))² on reals and on fakes: a shift must not change the logits.

    T comes after any augmentations, so the discriminator is never asked to ignore those.

    Args:
        real_weight: How strongly the penalty on reals counts.
        fake_weight: How strongly the penalty on fakes counts. With 0 it is that of Zhang et al. (2020).
        translation: The largest shift, as a share of the side.
        flip: Also mirror half of the images, as the paper does. The generator then learns mirrored ones.
        interval: How many steps pass between penalties.
    """

    player = "discriminator"
    replayable = True

    def __init__(
        self,
        *,
        real_weight: Scheduled = 10,
        fake_weight: Scheduled = 10,
        translation: Share = 0.125,
        flip: bool = False,
        interval: PositiveInt = 1,
    ) -> None:
        super().__init__()
        self.real_weight, self.fake_weight = real_weight, fake_weight
        self.translation, self.flip, self.interval = translation, flip, interval

    def active(self, clock: Clock) -> bool:
        return value_at(self.real_weight, clock) + value_at(self.fake_weight, clock) > 0

    def forward(self, batch: Pass) -> Tensor:
        penalty = batch.reals.new_zeros([])
        if guarded(lambda clock: value_at(self.real_weight, clock) > 0, batch.clock):
            change = self.inconsistency(batch, batch.augmented_reals, batch.real_judgement)
            penalty = penalty + device_scalar(self.real_weight, batch.clock, change) * change
        if guarded(lambda clock: value_at(self.fake_weight, clock) > 0, batch.clock):
            change = self.inconsistency(batch, batch.augmented_fakes, batch.fake_judgement)
            penalty = penalty + device_scalar(self.fake_weight, batch.clock, change) * change
        return penalty

    def inconsistency(self, batch: Pass, images: Tensor, before: Judgement) -> Tensor:
        if batch.discriminator.augments:  # the loss's logits come from a draw that cannot be repeated
            before = batch.judge(images.detach(), batch.labels, augment=False)
        after = batch.judge(self.transform(images.detach()), batch.labels, augment=False)
        changes = [after.logits[head] - logits for head, logits in before.logits.items()]
        return torch.stack([change.square().mean() for change in changes]).sum()

    def transform(self, images: Tensor) -> Tensor:
        if self.flip:
            mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
            images = images.flip(3).where(mirrored, images)
        return translate(images, self.translation)
