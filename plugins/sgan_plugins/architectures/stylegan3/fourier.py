"""The continuous input that replaces the learned constant (Karras et al., 2021, appendix F)."""

import math

import torch
from torch import Tensor, nn

from sgan_lightning.nn import Dense
from sgan_plugins.architectures.stylegan3.schedule import Band


class FourierInput(nn.Module):
    """Fixed plane waves within `band`, which w rotates and translates, and then `transform` does."""

    freqs: Tensor
    phases: Tensor
    transform: Tensor

    def __init__(self, w_dim: int, band: Band, *, pose_lr_multiplier: float = 1) -> None:
        super().__init__()
        self.band = band
        radius, angle = band.cutoff * torch.rand(band.channels).sqrt(), math.tau * torch.rand(band.channels)
        self.register_buffer("freqs", torch.stack([radius * angle.cos(), radius * angle.sin()], 1))
        self.register_buffer("phases", torch.rand(band.channels) - 0.5)
        self.register_buffer("transform", torch.eye(3))
        self.weight = nn.Parameter(torch.randn(band.channels, band.channels))
        self.affine = Dense(w_dim, 4, lr_multiplier=pose_lr_multiplier)
        with torch.no_grad():  # no rotation and no translation, whatever w is
            self.affine.weight.zero_()
            self.affine.bias[0] = 1 / pose_lr_multiplier

    def forward(self, w: Tensor) -> Tensor:
        """Turn w [N, w_dim] into waves [N, channels, height, width]."""
        band = self.band
        moved = self.freqs @ self.pose(w) @ self.transform
        freqs, phases = moved[..., :2], self.phases + moved[..., 2]
        # A transform that zooms out raises the frequencies, which must fade before they alias.
        excess = (freqs.norm(dim=2) - band.cutoff) / max(band.rate / 2 - band.cutoff, 1e-8)
        mixing = self.weight.T * ((1 - excess).clamp(0, 1) / math.sqrt(band.channels))[:, :, None]

        y, x = (
            (torch.arange(n, dtype=w.dtype, device=w.device) + (1 - n) / 2) / band.rate for n in band.shape
        )
        across = math.tau * (x[:, None] * freqs[:, None, :, 0] + phases[:, None])
        down = math.tau * y[:, None] * freqs[:, None, :, 1]
        waves = (down[:, :, None] + across[:, None]).sin()
        return (waves.flatten(1, 2) @ mixing).unflatten(1, band.shape).permute(0, 3, 1, 2)

    def pose(self, w: Tensor) -> Tensor:
        """Return the top two rows of each image's rotation times its translation, [N, 2, 3]."""
        pose = self.affine(w)
        cos, sin, x, y = (pose / pose[:, :2].norm(dim=1, keepdim=True)).unbind(1)
        return torch.stack([cos, -sin, sin * y - cos * x, sin, cos, -sin * x - cos * y], 1).view(-1, 2, 3)
