"""The search for w and noise (Karras et al., 2020, section 5), and pivotal tuning (Roich et al., 2021)."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.evaluation.lpips import LPIPS, SMALLEST_SIDE
from sgan_lightning.images import to_float
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import Latents, sample_latents
from sgan_lightning.models.model import Model, render_batches

Advance = Callable[[int], object]  # is told how many more steps or images are done
Progress = Callable[[str, int, str], AbstractContextManager[Advance]]  # like `console.progress`

PRIOR_SAMPLES = 4096
THUMBNAIL = 32
LARGEST_SIDE = 256  # VGG-16 learnt from images of about this size
RAMP_UP, RAMP_DOWN = 0.05, 0.25  # shares of the steps
ROUGH_STEPS = 150
# VGG-16 costs several times the generator at 256 px, so most of its steps see a quarter of the pixels.
QUICK_SIDE, QUICK_SHARE = 128, 0.75
ROUGH_RATE, FINE_RATE = 0.2, 0.1  # in deviations of W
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
        sides = images.shape[2:]
        scale = max(min(self.side / max(sides), 1), SMALLEST_SIDE / min(sides))
        if scale != 1:
            images = F.interpolate(images, [round(side * scale) for side in sides], mode="area")
        return self.network.features(images)

    def _clipped(self, images: Tensor) -> Tensor:
        """Clip overshoot where the target is pure black or white, since saving would clip it too."""
        beyond = (self.targets.abs() == 1) & (images * self.targets > 1)
        return torch.where(beyond, self.targets, images)


class Prior:
    """Samples of W, which give the search its scale and its start, and a projected image its class."""

    def __init__(self, model: Model, label: Label, seed: int, candidates: int, progress: Progress) -> None:
        self.model, self.label, self.generator = model, label, model.style_generator("projection")
        self.sample, self.progress = sample_latents(model, PRIOR_SAMPLES, label, seed), progress
        self.w, self.labels = self.sample.codes.to(model.device), self.sample.latents.labels
        self.candidates = self.sample.latents[:candidates]  # these are drawn, as possible starts

    @torch.no_grad()
    def starts(self, targets: Tensor, count: int) -> list[Tensor]:
        """Return up to `count` starts [N, w_dim]: the generator's own guess, then the nearest samples."""
        encoded = self.generator.encode(targets, self.labels[: len(targets)] * (self.label is not None))
        found = [] if encoded is None else [encoded.clone()]
        if len(found) < count:
            order = torch.cdist(_thumbnails(targets), self._drawn).argsort(1)
            found += [self.w[nearest] for nearest in order.T[: count - len(found)]]
        return found

    def labels_near(self, w: Tensor) -> Tensor:
        return self.labels[torch.cdist(w, self.w).argmin(1)]

    @cached_property
    def _drawn(self) -> Tensor:
        thumbnails = []
        with self.progress("Looking for a start", len(self.candidates), "images") as advance:
            for pixels in render_batches(self.model, self.candidates):
                thumbnails.append(_thumbnails(to_float(pixels)))
                advance(len(pixels))
        return torch.cat(thumbnails)


def _thumbnails(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images.cpu(), THUMBNAIL).flatten(1)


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
    adam = torch.optim.Adam([{"params": group, "lr": rate} for group, rate in groups], betas=(0.9, 0.99))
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
    return min(steps // 2, ROUGH_STEPS)


def search(
    prior: Prior,
    loss: ProjectionLoss,
    starts: list[Tensor],
    steps: int,
    advance: Advance,
    *,
    per_layer: bool,
    fit_noise: bool,
) -> Latents:
    """Fit one w by pixels alone from each start. Then fit the best of them, and the noise, by LPIPS too."""
    model, generator, deviation = prior.model, prior.generator, prior.sample.deviation
    fine_steps = steps - rough_steps(steps)

    def rough(w: Tensor, _step: int) -> Tensor:
        return loss.pixels(model.synthesize(generator.broadcast(w)))

    for w in starts:
        optimize(model, [([w], ROUGH_RATE * deviation)], partial(rough, w), rough_steps(steps), advance)
    best = torch.stack([rough(w, 0) for w in starts]).argmin(0)
    w = torch.stack(starts)[best, range(len(best))]

    rows = w[:, None].repeat(1, generator.num_ws if per_layer else 1, 1)
    names = generator.noise_rows if fit_noise else {}
    maps = {name: generator.get_buffer(name).repeat(len(w), 1, 1, 1) for name in names}
    quick = ProjectionLoss(loss.network, loss.targets, QUICK_SIDE)

    def fine(step: int) -> Tensor:
        images = model.synthesize(rows.expand(-1, generator.num_ws, -1), maps=maps)
        errors = (quick if step < QUICK_SHARE * fine_steps else loss)(images)
        return errors + NOISE_WEIGHT * sum(map(noise_penalty, maps.values()))

    noise_rate = min(NOISE_TRAVEL / fine_steps, FINE_RATE)
    groups = [([rows], FINE_RATE * deviation), ([*maps.values()], noise_rate)]
    optimize(model, groups, fine, fine_steps, advance)
    ws = rows.expand(-1, generator.num_ws, -1).contiguous()
    return Latents(ws=ws, labels=prior.labels_near(ws.mean(1)), noise=maps, model=model.fingerprint)


def tune_model(
    prior: Prior, pivots: Sequence[tuple[Latents, ProjectionLoss]], steps: int, advance: Advance
) -> Model:
    """Train a copy of the model to draw each target from its latent, for `steps` each. W stays as it is."""
    original, model = prior.model, prior.model.copy()
    model.about.pop("scores", None)
    model.about.setdefault("tuned_from", original.fingerprint)

    def errors(step: int) -> Tensor:
        latent, loss = pivots[step % len(pivots)]
        # Halfway to a random sample, the picture should stay as it was.
        nearby = latent.inputs.lerp(prior.w[step % len(prior.w)], 0.5)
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
