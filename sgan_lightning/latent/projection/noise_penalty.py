"""Noise regularisation (Karras et al., 2020, appendix D): noise maps must not carry the picture."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

CHANCE = 2  # standard errors


def noise_penalty(maps: Tensor) -> Tensor:
    """Measure how far maps [N, 1, H, W] are from white noise, at every scale down to 8 px. Returns [N].

    The paper drives autocorrelation to zero. True noise has a little by chance, so that would push
    a model's own images off their answer. Here a statistic costs only beyond what chance explains.
    """
    scores = [_z_scores(maps)]
    while min(maps.shape[2:]) > 8:
        maps = 2 * F.avg_pool2d(maps, 2)  # white noise keeps its variance of 1
        scores.append(_z_scores(maps))
    return (torch.cat(scores, 1).abs() - CHANCE).relu().square().sum(1)


def _z_scores(x: Tensor) -> Tensor:
    """Return the mean, the variance and both autocorrelations, each standard normal for white noise."""
    terms = x, (x.square() - 1) / math.sqrt(2), x * x.roll(1, 2), x * x.roll(1, 3)
    return torch.cat(terms, 1).sum((2, 3)) / math.sqrt(x[0].numel())
