"""The mapping network of StyleGAN2 and its successors."""

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.nn import Dense, normalize


class Mapping(nn.Module):
    """Maps latents and labels to w. With a z_dim of 0 it embeds labels alone, as a discriminator needs."""

    w_avg: Tensor

    def __init__(
        self,
        z_dim: int,
        num_classes: int,
        w_dim: int,
        layers: int,
        lr_multiplier: float,
        w_avg_beta: float | None = None,
    ) -> None:
        super().__init__()
        self.embed = Dense(num_classes, w_dim) if num_classes else None
        features = z_dim + (w_dim if num_classes else 0)
        self.layer_names = [f"fc{index}" for index in range(layers)]
        for name in self.layer_names:
            self.add_module(name, Dense(features, w_dim, activation=True, lr_multiplier=lr_multiplier))
            features = w_dim
        self.w_avg_beta = w_avg_beta
        if w_avg_beta is not None:
            self.register_buffer("w_avg", torch.zeros(w_dim))

    def forward(self, z: Tensor | None, labels: Tensor, track: bool = False) -> Tensor:
        inputs = [] if z is None else [normalize(z)]
        if self.embed is not None:
            inputs.append(normalize(self.embed(labels)))
        x = torch.cat(inputs, 1)
        for name in self.layer_names:
            x = getattr(self, name)(x)
        if track and self.w_avg_beta is not None:
            self.w_avg.lerp_(x.detach().mean(0), 1 - self.w_avg_beta)
        return x


class MappedGenerator(StyleGenerator):
    """A generator whose `mapping` turns z into w, and keeps the centre of W in its buffer `w_avg`."""

    mapping: nn.Module

    def map(self, z: Tensor, labels: Tensor, *, track: bool = False) -> Tensor:
        return self.mapping(z, labels, track)

    def w_centre(self, labels: Tensor) -> Tensor:
        return self.mapping.get_buffer("w_avg")
