"""The small discriminator that judges one projected map."""

import math
from collections.abc import Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.spectral_norm import SpectralNorm

from sgan_lightning.nn import Dense, conv2d

CLASS_FEATURES = 64


class SpectralConv(nn.Module):
    """A convolution divided by its largest singular value (Miyato et al., 2018, algorithm 1).

    PyTorch's iteration is called directly: a parametrised module cannot be pickled, nor a hooked one copied.
    """

    u: Tensor

    def __init__(self, in_channels: int, out_channels: int, kernel: int, *, down: bool) -> None:
        super().__init__()
        weight = nn.Conv2d(in_channels, out_channels, kernel, bias=False).weight.detach()
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("u", F.normalize(torch.randn(out_channels), dim=0))
        self.stride, self.padding = (2, 1) if down else (1, 0)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.permute(0, 2, 3, 1)  # as it lies in memory
        u, v = self.u if self.training else self.u.clone(), weight.new_empty(weight[0].numel())
        state: Any = SimpleNamespace(weight_orig=weight, weight_u=u, weight_v=v)
        weight = SpectralNorm().compute_weight(state, do_power_iteration=True).permute(0, 3, 1, 2)
        return conv2d(x, weight.to(x.dtype), stride=self.stride, padding=self.padding)


class DownBlock(nn.Module):
    """Halves a map. Its batch norm works on groups of a fixed size, so the micro-batch does not matter."""

    def __init__(self, in_channels: int, out_channels: int, group_size: int) -> None:
        super().__init__()
        self.conv = SpectralConv(in_channels, out_channels, 4, down=True)
        self.norm = nn.BatchNorm2d(out_channels, track_running_stats=False)
        self.group_size = group_size

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if len(x) <= self.group_size:
            return F.leaky_relu_(self.norm(x), 0.2)
        return F.leaky_relu_(torch.cat([self.norm(group) for group in x.split(self.group_size)]), 0.2)


class Critic(nn.Module):
    """Halves a map once for each step in `widths`, then gives a logit for each patch, [N, K]."""

    def __init__(self, widths: Sequence[int], side: int, embedding_dim: int, group_size: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(DownBlock(*pair, group_size) for pair in pairwise(widths)))
        kernel = min(side >> len(self.blocks), 4)
        self.out = SpectralConv(widths[-1], CLASS_FEATURES if embedding_dim else 1, kernel, down=False)
        self.embed_proj = Dense(embedding_dim, CLASS_FEATURES, activation=True) if embedding_dim else None

    def forward(self, x: Tensor, embeddings: Tensor | None) -> Tensor:
        x = self.out(self.blocks(x).to(self.out.weight.dtype))
        if self.embed_proj is not None:
            x = (x * self.embed_proj(embeddings)[:, :, None, None]).sum(1) / math.sqrt(CLASS_FEATURES)
        return x.flatten(1)
