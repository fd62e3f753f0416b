"""The relativistic pairing loss (Jolicoeur-Martineau, 2019)."""

import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.interfaces import Loss


class Relativistic(Loss):
    """RpGAN: each fake is ranked against one real, so no single boundary can satisfy the discriminator."""

    relativistic = True
    replayable = True

    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor:
        assert real is not None
        return F.softplus(real - fake)

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(fake - real)

    def overfitting(self, real: Tensor, fake: Tensor) -> Tensor:
        # Only differences within a pair are trained, so a logit's own sign says nothing.
        return (real - fake).sign().mean()
