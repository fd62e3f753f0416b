"""Checks cheaply for the failures that leave the losses looking fine."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer
from torch import Tensor

from sgan_lightning.callbacks.base import Periodic, find_reals, sampler_of, some_of
from sgan_lightning.callbacks.samples import grid_side
from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.subjects import Generated, batch_size
from sgan_lightning.images import to_float
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import publish, warn_on_error

GRACE_STEPS = 500  # an untrained generator is expected to be flat and off-colour
Row = Mapping[str, Any]


class Health(Periodic):
    """Warns once when colour drift, collapse, a saturated discriminator or ADA at its cap begins.

    Args:
        every_kimg: The interval between checks; by default each epoch, and at most 50.
        reals: The images to compare with, as for `Scores`; by default the training data.
    """

    def __init__(self, *, every_kimg: float | None = None, reals: object = None) -> None:
        super().__init__(every_kimg)
        self.given_reals = reals
        self.rows: list[Row] = []  # since the last check
        self.warned: list[str] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self.reals = find_reals(trainer, self.given_reals)
        self.real_thumbnails: Tensor | None = None

    def on_publish(self, trainer: Trainer, values: Row) -> None:
        if "loss/discriminator" in values:
            self.rows.append(values)

    def act(self, trainer: Trainer, module: GANModule) -> None:
        rows, self.rows = self.rows, []
        if not trainer.is_global_zero or module.freezes_generator or module.clock.steps < GRACE_STEPS:
            return
        with warn_on_error("The health check", UserError, torch.OutOfMemoryError):
            findings = examine(*self._thumbnails(module), rows)
            new = [findings[kind] for kind in findings if kind not in self.warned]
            self.warned = list(findings)
            for text in new:
                warn(f"At {module.clock.kimg:g} kimg: {text}")
            if new:
                publish(trainer, {"warnings": new})

    @torch.no_grad()
    def _thumbnails(self, module: GANModule) -> tuple[Tensor, Tensor]:
        """Return thumbnails of fakes and of reals. Both have the reals' mix of classes."""
        count, size = grid_side(self.reals.spec) ** 2, batch_size(self.reals.spec)
        drawn = Generated(module.average, self.reals, module.device, seed=0, sample=sampler_of(module))
        fakes = [drawn.pixels(range(start, min(start + size, count))) for start in range(0, count, size)]
        if self.real_thumbnails is None:
            self.real_thumbnails = thumbnails(some_of(self.reals, 4 * count))
        return thumbnails(torch.cat(fakes).cpu()), self.real_thumbnails

    def state_dict(self) -> dict[str, Any]:
        return {"warned": self.warned}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.warned = state_dict["warned"]


def thumbnails(pixels: Tensor) -> Tensor:
    """Shrink uint8 images to 4×4, so that the checks are blind to noise and fair to a growing network."""
    return F.adaptive_avg_pool2d(to_float(pixels), 4)


def examine(fakes: Tensor, reals: Tensor, rows: Sequence[Row]) -> dict[str, str]:
    """Return warnings by kind, from thumbnails and the rows that were logged since the last check."""
    findings = {
        "colour": colour_drift(fakes, reals),
        "diversity": collapse(fakes, reals),
        "discriminator": saturation(rows),
        "augmentation": augmentation_at_cap(rows),
    }
    return {kind: message for kind, message in findings.items() if message}


def colour_drift(fakes: Tensor, reals: Tensor) -> str | None:
    if fakes.shape[1] < 3:
        return None
    fake, real = (x[:, :3].mean((2, 3)) - x[:, :3].mean((1, 2, 3))[:, None] for x in (fakes, reals))
    drift = fake.mean(0) - real.mean(0)
    chance = real.std(0, correction=0) * (1 / len(fake) + 1 / len(real)) ** 0.5
    channel = int(drift.abs().argmax())
    if drift[channel].abs() < 0.1 + 4 * chance[channel]:
        return None
    tint = (("cyan", "red"), ("magenta", "green"), ("yellow", "blue"))[channel][bool(drift[channel] > 0)]
    return (
        f"The generated images have a {tint} tint, {drift[channel].abs() * 127.5:.0f} levels from the real "
        "ones' colour. If it lasts, branch from before it with a lower rate or less colour augmentation."
    )


def collapse(fakes: Tensor, reals: Tensor) -> str | None:
    fake, real = (torch.pdist(x.flatten(1)).mean() for x in (fakes, reals))
    if not fake < 0.35 * real:
        return None
    return (
        f"The generated images differ from each other only {fake / real:.0%} as much as real ones do: the "
        "generator is collapsing. Branch from before it with a lower rate or a stronger gradient penalty."
    )


def saturation(rows: Sequence[Row]) -> str | None:
    judged = [row for row in rows if "logits/overfitting" in row and "loss/discriminator" in row]
    if not judged or fmean(row["logits/overfitting"] for row in judged) < 0.98:
        return None
    if fmean(abs(row["loss/discriminator"]) for row in judged) > 0.02:
        return None
    return (
        "The discriminator is never wrong, so the generator has little to learn from. "
        "Add augmentation or images, or strengthen the gradient penalty."
    )


def augmentation_at_cap(rows: Sequence[Row]) -> str | None:
    for name in (key.removesuffix("/max_p") for key in (rows[-1] if rows else ()) if key.endswith("/max_p")):
        cap = rows[-1][f"{name}/max_p"]
        if all(row.get(f"{name}/p", 0) >= 0.99 * cap for row in rows):
            return (
                f"{name}'s p is stuck at its cap of {cap:g}, and the discriminator still overfits. "
                "Add images, turn on data.mirror, or fine-tune a trained model."
            )
    return None
