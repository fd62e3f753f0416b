"""Reals and fakes in one pass of the discriminator, which halves the calls that it takes."""

from collections.abc import Callable

import torch
from torch import Tensor

from sgan_lightning.interfaces import Discriminator, Judgement


def may_judge_together(discriminator: Discriminator) -> bool:
    """A parent class's word is not enough, since its child may have added a batch norm."""
    return "judges_together" in vars(type(discriminator)) and discriminator.judges_together


def judge_together(
    judge: Callable[[Tensor, Tensor], Judgement], reals: Tensor, fakes: Tensor, labels: Tensor, group: int
) -> tuple[Judgement, Judgement]:
    """What `judge` says of each, as if called twice.

    The members of a `minibatch_stddev` group are evenly spread over a batch, so interleaving the two
    batches in `group` runs leaves every group as it was.
    """

    def join(first: Tensor, second: Tensor) -> Tensor:
        runs = group, len(first) // group
        return torch.cat([first.unflatten(0, runs), second.unflatten(0, runs)], 1).flatten(0, 1)

    both = judge(join(reals, fakes), join(labels, labels))

    def half(index: int) -> Judgement:
        def take(x: Tensor) -> Tensor:
            return x.unflatten(0, (group, 2, -1))[:, index].flatten(0, 1)

        extras = (None if x is None else take(x) for x in (both.class_logits, both.features))
        return Judgement({head: take(logits) for head, logits in both.logits.items()}, *extras)

    return half(0), half(1)
