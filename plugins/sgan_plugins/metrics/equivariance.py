"""Equivariance to translation and rotation (Karras et al., 2021, sections 3 and E.3)."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias

import torch
from pydantic import Field
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Generator, StyleGenerator
from sgan_lightning.interfaces.metric import Metric, Score, Trial
from sgan_lightning.nn import full_precision
from sgan_plugins.metrics.common import Samples, draw_noise
from sgan_plugins.metrics.warps import pseudo_rotate, rotate, rotation, translate

Motion: TypeAlias = Literal["t", "t_frac", "r"]
Render: TypeAlias = Callable[[Tensor], Tensor]  # from an input transform to images

MAX_TRANSLATION = 1 / 8  # of the image's side
GROUP = 4  # images that share a motion
PEAK = 2  # images span [-1, 1]
LEAST_ERROR = 1e-15  # about float32's rounding, squared; it keeps a perfect score finite


def _translation_error(render: Render, still: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    size = still.shape[-1]
    pixels = (torch.rand(2) * 2 - 1) * MAX_TRANSLATION * size
    if whole:
        pixels = pixels.round()
    transform = torch.eye(3)
    transform[:2, 2] = -pixels / size  # it maps the output's coordinates to the input's
    expected, valid = translate(still, *pixels.tolist())
    return render(transform) - expected, valid


def _rotation_error(render: Render, still: Tensor) -> tuple[Tensor, Tensor]:
    angle = float(torch.rand(()) * 2 - 1) * math.pi
    expected, valid = rotate(still, angle)
    rendered, also_valid = pseudo_rotate(render(rotation(-angle)), angle)
    return rendered - expected, valid & also_valid


class Equivariance(Metric):
    """The PSNR in dB between moving a generator's input and moving its image: eq_t, eq_t_frac and eq_r.

    Args:
        samples: How many images to move.
        motions: Any of t (whole pixels), t_frac (fractions of a pixel) and r (rotation).
    """

    higher_is_better, measures_quality, needs_images = True, False, False

    def __init__(
        self,
        *,
        samples: Samples = 50000,
        motions: Annotated[Sequence[Motion], Field(min_length=1)] = ("t", "t_frac", "r"),
    ) -> None:
        self.samples, self.motions = samples, motions

    def check(self, generator: Generator | None) -> None:
        if not isinstance(generator, StyleGenerator) or generator.input_transform is None:
            raise UserError("It needs a Fourier input to move: StyleGAN3's, or generator.input=fourier.")
        if generator.spec.height != generator.spec.width or generator.spec.height < 16:
            raise UserError("It needs square images of at least 16 px.")

    @property
    def names(self) -> list[str]:
        return [f"eq_{motion}" for motion in self.motions]

    def measure(self, trial: Trial) -> dict[str, Score]:
        generator = trial.generator
        assert isinstance(generator, StyleGenerator)

        def errors(z: Tensor, labels: Tensor) -> Tensor:
            ws = generator.broadcast(generator.map(z, labels))
            return torch.cat([self._errors(generator, group) for group in ws.split(GROUP)])

        with full_precision():
            squares, counts = trial.over_latents("Measuring equivariance", errors).double().sum(0).T
        psnr = 10 * torch.log10(PEAK**2 / (squares / counts).clamp(min=LEAST_ERROR))
        protocol = {"max_translation": MAX_TRANSLATION, "precision": "float32"}
        return {
            name: Score(value, higher_is_better=True, protocol=protocol)
            for name, value in zip(self.names, psnr.tolist(), strict=True)
        }

    def _errors(self, generator: StyleGenerator, ws: Tensor) -> Tensor:
        """Return [N, motions, 2]: the sum of squared errors, and how many values it is over."""
        buffer = generator.input_transform
        assert buffer is not None
        same_noise = draw_noise(ws.device)

        def render(transform: Tensor) -> Tensor:
            saved = buffer.clone()
            buffer.copy_(saved @ transform.to(saved))
            try:
                with same_noise():
                    return generator.synthesize(ws)
            finally:
                buffer.copy_(saved)

        still = render(torch.eye(3))
        sums = []
        for motion in self.motions:
            if motion == "r":
                error, valid = _rotation_error(render, still)
            else:
                error, valid = _translation_error(render, still, whole=motion == "t")
            squares = error[:, :, valid].square().flatten(1)
            sums.append(torch.stack([squares.sum(1), torch.ones_like(squares).sum(1)], 1))
        return torch.stack(sums, 1)
