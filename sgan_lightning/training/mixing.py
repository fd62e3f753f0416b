"""Mixing regularisation (Karras et al., 2019, section 3.1)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sgan_lightning.interfaces import StyleGenerator, may_read


@dataclass(frozen=True)
class StyleMixing:
    """With this probability, a micro-batch takes its later styles from second latents."""

    probability: float = 0
    replayable = True

    def __call__(
        self, generator: StyleGenerator, z: Tensor, labels: Tensor, track: bool = False, **extras: Tensor
    ) -> Tensor:
        ws = generator.broadcast(generator.map(z, labels, track=track, **extras))
        if not self.probability or generator.active_ws < 2:
            return ws
        mixes = torch.rand([], device=z.device) < self.probability
        cut, other = torch.randint(1, generator.active_ws, [], device=z.device), torch.randn_like(z)
        if may_read(z) and not mixes:
            return ws
        later = mixes & (torch.arange(generator.num_ws, device=z.device) >= cut)
        return generator.broadcast(generator.map(other, labels, track=False, **extras)).where(
            later[:, None], ws
        )
