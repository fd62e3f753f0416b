"""Conditioning through a discriminator that predicts labels (Odena et al., 2017)."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.interfaces import Discriminator, Pass, Player, Regularizer


class LabelCrossEntropy(Regularizer):
    """Both players want fakes classified as their labels; the discriminator learns from reals too."""

    uses_class_logits = True
    replayable = True

    def __init__(self, player: Player, weight: float) -> None:
        super().__init__()
        self.player, self.weight = player, weight

    def forward(self, batch: Pass) -> Tensor:
        judgements = [batch.fake_judgement]
        if self.player == "discriminator":
            judgements.append(batch.real_judgement)
        logits = [judgement.class_logits for judgement in judgements if judgement.class_logits is not None]
        return self.weight * torch.stack([F.cross_entropy(each, batch.labels) for each in logits]).sum()


def with_label_terms(
    regularizers: Mapping[str, Regularizer] | None, discriminator: Discriminator, weight: float = 1
) -> dict[str, Regularizer]:
    """The regularisers, and each player's cross-entropy if this discriminator conditions by classifying."""
    players: tuple[Player, ...] = ("generator", "discriminator") if discriminator.classifies else ()
    return {f"{player}_labels": LabelCrossEntropy(player, weight) for player in players} | dict(
        regularizers or {}
    )
