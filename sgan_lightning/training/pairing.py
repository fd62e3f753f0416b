"""Reals and fakes in one pass of the discriminator, which halves the calls that it takes."""

from collections.abc import Callable

import torch
from torch import Tensor

from sgan_lightning.interfaces import Judgement
from sgan_lightning.training.batches import Batch


def judge_together(
    judge: Callable[[Batch], Judgement], reals: Batch, fakes: Tensor, group: int
) -> tuple[Judgement, Judgement]:
    """What `judge` says of the reals, and of the fakes under the same labels, as if called twice.

    The members of a `minibatch_stddev` group are evenly spread over a batch, so interleaving the two
    batches in `group` runs leaves every group as it was.
    """

    def join(first: Tensor, second: Tensor) -> Tensor:
        runs = group, len(first) // group
        return torch.cat([first.unflatten(0, runs), second.unflatten(0, runs)], 1).flatten(0, 1)

    extras = {name: join(extra, extra) for name, extra in reals.extras.items()}
    both = judge(Batch(join(reals.images, fakes), join(reals.labels, reals.labels), extras))

    def half(index: int) -> Judgement:
        def take(x: Tensor) -> Tensor:
            return x.unflatten(0, (group, 2, -1))[:, index].flatten(0, 1)

        others = (None if x is None else take(x) for x in (both.class_logits, both.features))
        return Judgement({head: take(logits) for head, logits in both.logits.items()}, *others)

    return half(0), half(1)
