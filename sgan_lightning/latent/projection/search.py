"""The search for w and noise (Karras et al., 2020, section 5), and pivotal tuning (Roich et al., 2021)."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.evaluation.lpips import LPIPS, resized
from sgan_lightning.latent.projection.lbfgs import minimize
from sgan_lightning.models.latents import Latents, Sample
from sgan_lightning.models.layers import NoiseMaps
from sgan_lightning.models.model import Model

Advance = Callable[[int], object]  # is told how many more steps or images are done
Progress = Callable[[str, int, str], AbstractContextManager[Advance]]  # like `console.progress`

LARGEST_SIDE = 256  # VGG-16 learnt from images of about this size
RAMP_UP, RAMP_DOWN = 0.05, 0.25  # shares of the steps
ROUGH_STEPS = 50
# VGG-16 costs several times the generator at 256 px, so most of its steps see a quarter of the pixels.
QUICK_SIDE, QUICK_SHARE = 128, 0.75
FINE_RATE, LAYER_RATE = 0.1, 0.3  # in deviations of W: for the move of all rows, and for each row's own
# Below these root mean square errors, 20 and 34 dB, the rates of w and of the noise fall in proportion.
LOOSE_FIT, NOISY_FIT = 0.2, 0.04
NOISE_WEIGHT = 0.01
# The noise's rate times its steps. Thin lines pass for white noise, so with more room they get drawn in it.
NOISE_TRAVEL = 3
CHANCE = 2  # how many standard errors a statistic of the noise may be off without a penalty


class ProjectionLoss:
    """Measures how far images are from targets [N, C, H, W] in [-1, 1]. LPIPS sees at most `side` px."""

    def __init__(self, lpips: LPIPS, targets: Tensor, side: int = LARGEST_SIDE) -> None:
        self.network, self.targets, self.side = lpips, targets, side

    def pixels(self, images: Tensor) -> Tensor:
        return (self._clipped(images) - self.targets).square().mean((1, 2, 3))

    def lpips(self, images: Tensor) -> Tensor:
        return self.network.between(self._features(self._clipped(images)), self._target_features)

    def __call__(self, images: Tensor) -> Tensor:
        """Add LPIPS and the squared error. LPIPS alone lets colours drift, and misses fine detail."""
        return self.lpips(images) + self.pixels(images)

    @cached_property
    def _target_features(self) -> list[Tensor]:
        return self._features(self.targets)

    def _features(self, images: Tensor) -> list[Tensor]:
        return self.network.features(resized(images, self.side))

    def _clipped(self, images: Tensor) -> Tensor:
        """Clip overshoot where the target is pure black or white, since saving would clip it too."""
        beyond = (self.targets.abs() == 1) & (images * self.targets > 1)
        return torch.where(beyond, self.targets, images)


def optimize(
    model: Model,
    groups: Sequence[tuple[Sequence[Tensor], float]],
    losses: Callable[[int], Tensor],
    steps: int,
    advance: Advance,
) -> None:
    """Run Adam on groups of tensors, each at its own rate, under the paper's schedule.

    `losses` takes the step and gives a loss for each image. They are summed, so no image affects another.
    """
    tensors = [tensor.requires_grad_() for group, _ in groups for tensor in group]
    adam = torch.optim.Adam([{"params": group, "lr": rate} for group, rate in groups], betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: _ramp((step + 1) / (steps + 1)))
    with torch.enable_grad(), model.gradient_precision():
        for step in range(steps):
            each = losses(step)
            each.sum().backward(inputs=tensors)
            adam.step()
            adam.zero_grad()
            schedule.step()
            advance(len(each))
    for tensor in tensors:
        tensor.requires_grad_(False)


def _ramp(t: float) -> float:
    return min(t / RAMP_UP, 1) * (1 - math.cos(math.pi * min((1 - t) / RAMP_DOWN, 1))) / 2


def rough_steps(steps: int) -> int:
    return min(steps // 4, ROUGH_STEPS)


def search(
    model: Model,
    loss: ProjectionLoss,
    deviation: float,
    starts: list[Latents],
    steps: int,
    advance: Advance,
    *,
    per_layer: bool,
    fit_noise: bool,
) -> Latents:
    """Fit the pixels alone from each start. Then fit the best of them, and the noise, by LPIPS too."""
    generator = model.style_generator("projection")
    count, fine_steps = len(loss.targets), steps - rough_steps(steps)
    quick = ProjectionLoss(loss.network, loss.targets, QUICK_SIDE)

    def draw(rows: Tensor, maps: NoiseMaps | None = None) -> Tensor:
        return model.synthesize(rows.expand(-1, generator.num_ws, -1), maps=maps)

    def fit_pixels(start: Tensor) -> Tensor:
        def moved(x: Tensor) -> Tensor:
            moves = deviation * x.unflatten(1, (-1, generator.w_dim))  # one for all rows, then each row's own
            return start + moves[:, :1] + moves[:, 1:] if per_layer else start + moves

        def errors(x: Tensor) -> Tensor:
            advance(count)
            return loss.pixels(draw(moved(x)))

        still = start.new_zeros(count, (1 + generator.num_ws * per_layer) * generator.w_dim)
        with model.gradient_precision():
            return moved(minimize(errors, still, rough_steps(steps)))

    fitted = [fit_pixels(each.inputs if per_layer else each.codes[:, None]) for each in starts]
    scores = [quick(draw(each)) for each in fitted] if len(starts) > 1 else [loss.targets.new_zeros(count)]
    best = torch.stack(scores).argmin(0), torch.arange(count)
    rows, labels = torch.stack(fitted)[best], torch.stack([each.labels for each in starts])[best]

    # Adam's steps have one size however small the error, so they would shake a close fit off its answer.
    error = loss.pixels(draw(rows)).sqrt()[:, None, None]
    reach, noise_reach = deviation * (error / LOOSE_FIT).clamp(max=1), (error / NOISY_FIT).clamp(max=1)
    own = {name: generator.get_buffer(name) for name in generator.noise_rows if fit_noise and steps}
    shared, apart = torch.zeros_like(rows[:, :1]), torch.zeros_like(rows)
    shifts = [rows.new_zeros(count, *each.shape) for each in own.values()]

    def found() -> tuple[Tensor, dict[str, Tensor]]:
        maps = {name: (own[name] + noise_reach * x)[:, None] for name, x in zip(own, shifts, strict=True)}
        return rows + reach * (shared + apart), maps

    def fine(step: int) -> Tensor:
        ws, maps = found()
        errors = (quick if step < QUICK_SHARE * fine_steps else loss)(draw(ws, maps))
        return errors + NOISE_WEIGHT * sum(map(noise_penalty, maps.values()))

    noise_rate = min(NOISE_TRAVEL / max(fine_steps, 1), FINE_RATE)
    groups = [([shared], FINE_RATE), ([apart] * per_layer, LAYER_RATE), (shifts, noise_rate)]
    optimize(model, groups, fine, fine_steps, advance)
    ws, maps = found()
    ws = ws.expand(-1, generator.num_ws, -1).contiguous()
    return Latents(ws=ws, labels=labels, noise=maps, model=model.fingerprint)


def tune_model(
    original: Model,
    prior: Sample,
    pivots: Sequence[tuple[Latents, ProjectionLoss]],
    steps: int,
    advance: Advance,
) -> Model:
    """Train a copy of the model to draw each target from its latent, for `steps` each. W stays as it is."""
    model, w = original.copy(), prior.codes.to(original.device)
    model.about.pop("scores", None)
    model.about.setdefault("tuned_from", original.fingerprint)

    def errors(step: int) -> Tensor:
        latent, loss = pivots[step % len(pivots)]
        # Halfway to a random sample, the picture should stay as it was.
        nearby = latent.inputs.lerp(w[step % len(w)], 0.5)
        with torch.no_grad():
            before = original.synthesize(nearby)
        drift = F.mse_loss(model.synthesize(nearby), before)
        return loss(model.synthesize(latent.inputs, maps=latent.noise)) + drift

    weights = list(model.generator.parameters())
    # This is the paper's rate at its 30 million weights, and higher for fewer, to have the same effect.
    rate = min(3e-4 * (30e6 / sum(weight.numel() for weight in weights)) ** 0.5, 0.01)
    optimize(model, [(weights, rate)], errors, steps * len(pivots), advance)
    return model


def noise_penalty(maps: Tensor) -> Tensor:
    """Measure how far maps [N, 1, H, W] are from white noise, at every scale down to 8 px. Returns [N].

    The paper (appendix D) drives autocorrelation to zero. True noise has a little by chance, so that would
    push a model's own images off their answer. Here a statistic costs only beyond what chance explains.
    """
    scores = [_z_scores(maps)]
    while min(maps.shape[2:]) > 8:
        maps = 2 * F.avg_pool2d(maps, 2)  # white noise keeps its variance of 1
        scores.append(_z_scores(maps))
    return (torch.cat(scores, 1).abs() - CHANCE).relu().square().sum(1)


def _z_scores(x: Tensor) -> Tensor:
    """Return the mean, the variance and both autocorrelations, each standard normal for white noise."""
    terms = x, (x.square() - 1) / math.sqrt(2), x * x.roll(1, 2), x * x.roll(1, 3)
    return torch.cat(terms, 1).sum((2, 3)) / math.sqrt(x[0].numel())
