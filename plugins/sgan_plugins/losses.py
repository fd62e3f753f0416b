"""Adversarial losses."""

import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.interfaces import Loss


class NonSaturating(Loss):
    """The logistic loss, with the generator maximising log D (Goodfellow et al., 2014)."""

    replayable = True

    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor:
        return F.softplus(-fake)

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(fake) + F.softplus(-real)

    def overfitting(self, real: Tensor, fake: Tensor) -> Tensor:
        return real.sign().mean()


class Hinge(Loss):
    """The hinge loss (Lim and Ye, 2017)."""

    replayable = True

    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor:
        return -fake

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.relu(1 + fake) + F.relu(1 - real)

    def overfitting(self, real: Tensor, fake: Tensor) -> Tensor:
        return real.sign().mean()


class Wasserstein(Loss):
    """The critic's loss (Arjovsky et al., 2017). It needs a gradient penalty to stay bounded."""

    replayable = True

    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor:
        return -fake

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return fake - real

    def overfitting(self, real: Tensor, fake: Tensor) -> Tensor:
        # A critic's zero is arbitrary, so the sign is taken about the point midway between the two means.
        return (real - (real.mean() + fake.mean()) / 2).sign().mean()
