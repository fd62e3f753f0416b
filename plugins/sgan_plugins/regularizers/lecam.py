"""LeCam regularisation (Tseng et al., 2021)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.interfaces import Pass, Regularizer, Scheduled, device_scalar


class LeCam(Regularizer):
    """Pulls the logits of reals down to the running mean of the fakes', and the fakes' up to the reals'.

    As in the authors' code, a logit that is already past its anchor is left alone. All heads share
    the two anchors.

    Args:
        weight: How strongly the penalty counts. Fewer images call for more. At 0 the anchors still move.
        decay: The share of each anchor that survives a step.
    """

    player = "discriminator"
    replayable = True
    real_anchor: Tensor
    fake_anchor: Tensor

    def __init__(
        self, *, weight: Scheduled = 0.01, decay: Annotated[float, Field(ge=0, lt=1)] = 0.99
    ) -> None:
        super().__init__()
        self.weight, self.decay = weight, decay
        self.register_buffer("real_anchor", torch.zeros([]))
        self.register_buffer("fake_anchor", torch.zeros([]))

    def forward(self, batch: Pass) -> Tensor:
        real, fake = batch.real_judgement, batch.fake_judgement
        # A step's micro-batches share its decay, so that their size does not change the anchors' memory.
        kept = self.decay ** (len(batch.reals) * ranks.count() / batch.clock.batch)
        for anchor, judgement in ((self.real_anchor, real), (self.fake_anchor, fake)):
            anchor.lerp_(judgement.score.detach().mean() / len(judgement.logits), 1 - kept)
        gaps = [logits - self.fake_anchor for logits in real.logits.values()]
        gaps += [self.real_anchor - logits for logits in fake.logits.values()]
        penalty = torch.stack([gap.relu().square().mean() for gap in gaps]).sum()
        return device_scalar(self.weight, batch.clock, penalty) * penalty
