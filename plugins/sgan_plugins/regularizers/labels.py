"""Conditioning through a discriminator that predicts labels (Odena et al., 2017)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, Generator, Pass, Player, Regularizer


class LabelCrossEntropy(Regularizer):
    """Asks that fakes be classified as their labels. The discriminator learns from the reals too.

    Args:
        player: Which player learns from this term.
    """

    uses_class_logits = True
    replayable = True

    def __init__(self, *, player: Player = "discriminator") -> None:
        super().__init__()
        self.player, self.weight = player, 1.0  # pggan sets the weight from `variant.label_weight`

    def check(self, generator: Generator, discriminator: Discriminator) -> None:
        if not discriminator.classifies:
            raise UserError(
                f"This term trains predicted labels, and {type(discriminator).__name__} gives none."
            )

    def forward(self, batch: Pass) -> Tensor:
        judgements = [batch.fake_judgement]
        if self.player == "discriminator":
            judgements.append(batch.real_judgement)
        logits = [judgement.class_logits for judgement in judgements if judgement.class_logits is not None]
        return self.weight * torch.stack([F.cross_entropy(each, batch.labels) for each in logits]).sum()


def label_terms(discriminator: Discriminator) -> dict[str, LabelCrossEntropy]:
    """Make a term for each player, by name, if this discriminator conditions by predicting labels."""
    players: tuple[Player, ...] = ("generator", "discriminator") if discriminator.classifies else ()
    return {f"{player}_labels": LabelCrossEntropy(player=player) for player in players}
