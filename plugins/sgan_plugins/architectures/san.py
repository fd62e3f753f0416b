"""Slicing adversarial networks (Takida et al., 2024): the last layer as a direction and a scale.

The direction learns by the Wasserstein loss, which turns it towards the difference between the mean features
of reals and fakes. All else learns by the experiment's loss. With labels, each class has a direction.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.interfaces import Discriminator, ImageSpec, Judgement, Loss
from sgan_plugins.architectures.fast.discriminator import FastDiscriminator
from sgan_plugins.architectures.projected.critic import CLASS_FEATURES, Critic
from sgan_plugins.architectures.projected.discriminator import ProjectedDiscriminator
from sgan_plugins.architectures.stylegan2.discriminator import StyleGAN2Discriminator
from sgan_plugins.losses import Wasserstein

DIRECTION = "_direction"  # ends the name of a head's twin, which trains its direction


def slice_logits(features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return ⟨weight, features⟩ with the direction held fixed, and a zero with the direction's gradient.

    Features are [N, D, K], the weight is [N or 1, D], and both results are [N, K]. The second is zero so that
    it adds nothing to scores, logs or penalties; the Wasserstein loss is linear, so it needs no value.
    """
    scale, direction = weight.norm(dim=1, keepdim=True), F.normalize(weight)[..., None]
    turning = (features.detach() * (direction - direction.detach())).sum(1)
    return scale * (features * direction.detach()).sum(1), scale.detach() * turning


class DirectionLoss(Wasserstein):
    replayable = True

    def overfitting(self, real: Tensor, fake: Tensor) -> None:  # type: ignore[override]
        return None


class Sliced(Discriminator):
    """A discriminator in which each head has a twin, whose Wasserstein loss trains the head's direction."""

    head_names: Collection[str] = ("image",)

    @property
    def head_losses(self) -> Mapping[str, Loss]:
        return dict.fromkeys((name + DIRECTION for name in self.head_names), DirectionLoss())


class SANFast(FastDiscriminator, Sliced):
    """The discriminator `fast`, with SAN's last layer."""

    replayable = judges_together = True

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        weight = self.out.weight * self.out.weight_gain
        if self.embed is not None:
            weight = weight + self.embed(labels) / math.sqrt(weight.shape[1])
        return _sliced(super().forward(images, labels), weight, self.out.bias)


class SANStyleGAN2(StyleGAN2Discriminator, Sliced):
    """The discriminator `stylegan2`, with SAN's last layer."""

    replayable = judges_together = True

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        out = getattr(self, self.block_names[-1]).out
        weight, bias = out.weight * out.weight_gain, out.bias
        if self.mapping is not None:
            classes = self.mapping(None, labels) / math.sqrt(len(weight))
            weight, bias = classes @ weight, classes @ bias[:, None]
        return _sliced(super().forward(images, labels), weight, bias)


def _sliced(judgement: Judgement, weight: Tensor, bias: Tensor) -> Judgement:
    assert judgement.features is not None
    logits, turning = slice_logits(judgement.features[..., None], weight)
    return replace(judgement, logits={"image": logits + bias, "image" + DIRECTION: turning})


class SANProjected(ProjectedDiscriminator, Sliced):
    """The discriminator `projected`, with SAN's last layer in every critic, as in StyleSAN-XL."""

    replayable = True

    def __init__(self, spec: ImageSpec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        for head in self.heads.values():
            head.critics = nn.ModuleList(map(SlicedCritic, cast(Iterable[Critic], head.critics)))
        self.head_names = list(self.heads)

    def forward(self, images: Tensor, labels: Tensor, *, augment: bool = True) -> Judgement:
        logits = {}
        for name, pair in super().forward(images, labels, augment=augment).logits.items():
            logits[name], logits[name + DIRECTION] = pair.unbind(2)
        return Judgement(logits)


class SlicedCritic(nn.Module):
    """A critic whose last convolution is sliced instead of spectrally normalised: [N, K, 2]."""

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        self.blocks, self.out, self.embed_proj = critic.blocks, critic.out, critic.embed_proj

    def forward(self, x: Tensor, embeddings: Tensor | None) -> Tensor:
        weight = self.out.weight.flatten(1)
        if self.embed_proj is not None:
            weight = self.embed_proj(embeddings) @ weight / math.sqrt(CLASS_FEATURES)
        patches = F.unfold(self.blocks(x).to(weight.dtype), self.out.weight.shape[2:])
        return torch.stack(slice_logits(patches, weight), 2)
