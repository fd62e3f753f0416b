"""The adversarial loss as a term of each player."""

import torch
from torch import Tensor

from sgan_lightning.interfaces import Loss, Pass, Regularizer


class Adversarial(Regularizer):
    """Averaged within each of the discriminator's heads, and summed over them."""

    replayable = True

    def __init__(self, player: str, loss: Loss) -> None:
        super().__init__()
        self.player, self.loss = player, loss

    def forward(self, batch: Pass) -> Tensor:
        heads = []
        for head, fake in batch.fake_judgement.logits.items():
            loss = batch.discriminator.head_losses.get(head, self.loss)
            if self.player == "discriminator":
                heads.append(loss.discriminator(batch.real_judgement.logits[head], fake))
            else:
                heads.append(
                    loss.generator(batch.real_judgement.logits[head] if loss.relativistic else None, fake)
                )
        return torch.stack([head.mean() for head in heads]).sum()


@torch.no_grad()
def logit_statistics(batch: Pass, loss: Loss) -> dict[str, Tensor]:
    real, fake = batch.real_judgement, batch.fake_judgement
    statistics = {"logits/real": real.score.mean(), "logits/fake": fake.score.mean()}
    own = batch.discriminator.head_losses
    heads = [own.get(head, loss).overfitting(real.logits[head], fake.logits[head]) for head in real.logits]
    if known := [head for head in heads if head is not None]:
        statistics["logits/overfitting"] = torch.stack(known).mean()
    return statistics
