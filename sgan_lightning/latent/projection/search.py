"""The search for w and noise (Karras et al., 2020, section 5)."""

import torch
from torch import Tensor

from sgan_lightning.latent.latents import Latents
from sgan_lightning.latent.projection.descent import Advance, descend
from sgan_lightning.latent.projection.likeness import Likeness
from sgan_lightning.latent.projection.prior import Prior
from sgan_lightning.latent.projection.whiteness import noise_penalty

ROUGH_STEPS = 150
# VGG-16 costs several times the generator at 256 px, so most of its steps see a quarter of the pixels.
QUICK_SIDE, QUICK_SHARE = 128, 0.75
ROUGH_RATE, FINE_RATE = 0.2, 0.1  # in deviations of W
NOISE_WEIGHT = 0.01
# The noise's rate times its steps. Thin lines pass for white noise, so with more room they get drawn in it.
NOISE_TRAVEL = 3


def rough_steps(steps: int) -> int:
    return min(steps // 2, ROUGH_STEPS)


def search(
    prior: Prior,
    likeness: Likeness,
    steps: int,
    advance: Advance,
    *,
    per_layer: bool,
    fit_noise: bool,
    starts: int,
) -> Latents:
    """First one w by pixels alone, from each start; then the best, and the noise, by LPIPS too."""
    model, generator = prior.model, prior.generator
    fine_steps = steps - rough_steps(steps)
    tries = [
        _rough(prior, likeness, w, rough_steps(steps), advance)
        for w in prior.starts(likeness.targets, starts)
    ]
    ws, errors = map(torch.stack, zip(*tries, strict=True))
    w = ws[errors.argmin(0), range(ws.shape[1])]

    rows = w[:, None].repeat(1, generator.num_ws if per_layer else 1, 1)
    names = generator.noise_rows if fit_noise else {}
    maps = {name: generator.get_buffer(name).repeat(len(w), 1, 1, 1) for name in names}

    quick = Likeness(likeness.network, likeness.targets, QUICK_SIDE)

    def fine(step: int) -> Tensor:
        images = model.synthesize(rows.expand(-1, generator.num_ws, -1), maps=maps)
        loss = (quick if step < QUICK_SHARE * fine_steps else likeness).loss(images)
        return loss + NOISE_WEIGHT * sum(map(noise_penalty, maps.values()))

    noise_rate = min(NOISE_TRAVEL / fine_steps, FINE_RATE)
    descend(
        [([rows], FINE_RATE * prior.deviation), ([*maps.values()], noise_rate)], fine, fine_steps, advance
    )
    ws = rows.expand(-1, generator.num_ws, -1).contiguous()
    return Latents(ws=ws, labels=prior.labels_near(ws.mean(1)), noise=maps, model=model.fingerprint)


def _rough(
    prior: Prior, likeness: Likeness, w: Tensor, steps: int, advance: Advance
) -> tuple[Tensor, Tensor]:
    """Where w ends, and each image's error there."""

    def errors(_: int) -> Tensor:
        return likeness.pixels(prior.model.synthesize(prior.generator.broadcast(w)))

    descend([([w], ROUGH_RATE * prior.deviation)], errors, steps, advance)
    return w, errors(0)
