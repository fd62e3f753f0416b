"""Pivotal tuning (Roich et al., 2021): keep the latents, and move the generator the rest of the way."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.evaluation.lpips import LPIPS
from sgan_lightning.images import to_float
from sgan_lightning.latent.projection.descent import Advance, descend
from sgan_lightning.latent.projection.likeness import Likeness
from sgan_lightning.latent.projection.prior import Prior
from sgan_lightning.latent.projection.result import Projection
from sgan_lightning.models import Model


def tune(
    prior: Prior, lpips: LPIPS, pivots: Sequence[Projection], steps: int, advance: Advance
) -> list[Projection]:
    """One copy of the model learns all the targets, with `steps` on each. Its mapping gets no gradient."""
    original = prior.model
    about = {key: value for key, value in original.about.items() if key != "scores"}
    model = Model(deepcopy(original.generator), {"tuned_from": original.fingerprint} | about)
    likenesses = [Likeness(lpips, to_float(pivot.target[None]).to(model.device)) for pivot in pivots]

    def loss(step: int) -> Tensor:
        latent, likeness = pivots[step % len(pivots)].latent, likenesses[step % len(pivots)]
        assert latent.ws is not None
        # Locality: halfway to a random sample, the picture should stay as it was.
        nearby = latent.ws.lerp(prior.w[step % len(prior.w)], 0.5)
        with torch.no_grad():
            before = original.synthesize(nearby)
        drift = F.mse_loss(model.synthesize(nearby), before)
        return likeness.loss(model.synthesize(latent.ws, maps=latent.noise)) + drift

    weights = list(model.generator.parameters())
    descend([(weights, _rate(weights))], loss, steps * len(pivots), advance)
    return [
        Projection.of(pivot.name, model, replace(pivot.latent, model=model.fingerprint), pivot.target, lpips)
        for pivot in pivots
    ]


def _rate(weights: Sequence[Tensor]) -> float:
    """The paper's rate at its 30 million weights, and higher for fewer, to have the same effect."""
    return min(3e-4 * (30e6 / sum(weight.numel() for weight in weights)) ** 0.5, 0.01)
