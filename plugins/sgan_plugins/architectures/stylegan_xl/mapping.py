"""The conditional mapping network (Sauer et al., 2022, section 3.1)."""

import torch
from torch import Tensor, nn

from sgan_lightning.nn import Dense, normalize
from sgan_plugins.architectures.class_table import ClassTable


class ClassMapping(nn.Module):
    """Joins z to a class embedding of the same width. Each class has its own centre in W."""

    w_avg: Tensor

    def __init__(
        self,
        z_dim: int,
        num_classes: int,
        w_dim: int,
        *,
        embedding_dim: int,
        layers: int,
        lr_multiplier: float,
        w_avg_beta: float,
    ) -> None:
        super().__init__()
        self.embed = ClassTable(num_classes, embedding_dim)
        self.embed_proj = Dense(embedding_dim, z_dim, activation=True)
        self.layer_names = [f"fc{index}" for index in range(layers)]
        for name, features in zip(self.layer_names, [2 * z_dim] + [w_dim] * layers, strict=False):
            self.add_module(name, Dense(features, w_dim, activation=True, lr_multiplier=lr_multiplier))
        self.w_avg_beta = w_avg_beta
        self.register_buffer("w_avg", torch.zeros(num_classes, w_dim))

    def forward(self, z: Tensor, labels: Tensor, track: bool = False) -> Tensor:
        x = torch.cat([normalize(z), normalize(self.embed_proj(self.embed(labels)))], 1)
        for name in self.layer_names:
            x = getattr(self, name)(x)
        if track:
            # A class's centre decays once for each of its samples.
            counts = labels.abs().sum(0)[:, None]
            decay = torch.full_like(counts, self.w_avg_beta) ** counts
            self.w_avg.lerp_(labels.T @ x.detach() / counts.clamp(min=1e-8), 1 - decay)
        return x
