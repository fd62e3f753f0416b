"""The search for w and noise (Karras et al., 2020, section 5)."""

from torch import Tensor

from sgan_lightning.latent.latents import Latents
from sgan_lightning.latent.projection.descent import Advance, descend
from sgan_lightning.latent.projection.likeness import Likeness
from sgan_lightning.latent.projection.prior import Prior
from sgan_lightning.latent.projection.whiteness import noise_penalty

ROUGH_STEPS = 150
ROUGH_RATE, FINE_RATE = 0.2, 0.1  # in deviations of W
NOISE_WEIGHT = 0.01
# The noise's rate times its steps. Thin lines pass for white noise, so with more room they get drawn in it.
NOISE_TRAVEL = 3


def search(
    prior: Prior, likeness: Likeness, steps: int, advance: Advance, *, per_layer: bool, fit_noise: bool
) -> Latents:
    """First one w by pixels alone, which spares VGG-16; then w or W+, and the noise, by LPIPS too."""
    model, generator = prior.model, prior.generator
    rough_steps = min(steps // 2, ROUGH_STEPS)
    fine_steps = steps - rough_steps
    w = prior.start(likeness.targets)

    def rough(_: int) -> Tensor:
        return likeness.pixels(model.synthesize(generator.broadcast(w)))

    descend([([w], ROUGH_RATE * prior.deviation)], rough, rough_steps, advance)

    rows = w[:, None].repeat(1, generator.num_ws if per_layer else 1, 1)
    names = generator.noise_rows if fit_noise else {}
    maps = {name: generator.get_buffer(name).repeat(len(w), 1, 1, 1) for name in names}

    def fine(_: int) -> Tensor:
        images = model.synthesize(rows.expand(-1, generator.num_ws, -1), maps=maps)
        return likeness.loss(images) + NOISE_WEIGHT * sum(map(noise_penalty, maps.values()))

    noise_rate = min(NOISE_TRAVEL / fine_steps, FINE_RATE)
    descend(
        [([rows], FINE_RATE * prior.deviation), ([*maps.values()], noise_rate)], fine, fine_steps, advance
    )
    ws = rows.expand(-1, generator.num_ws, -1).contiguous()
    return Latents(ws=ws, labels=prior.labels_near(ws.mean(1)), noise=maps, model=model.fingerprint)
