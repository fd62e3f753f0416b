"""Perceptual path length (Karras et al., 2019, section 4.1)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Annotated, Literal, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.lpips import LPIPS, SMALLEST_SIDE, vgg_weights
from sgan_lightning.interfaces import Generator, LocalPath, StyleGenerator
from sgan_lightning.interfaces.metric import Metric, Score, Trial
from sgan_lightning.nn import full_precision
from sgan_plugins.metrics.common import Samples, Space, Spaces, check_spaces, draw_noise

Sampling: TypeAlias = Literal["end", "full"]
Distance: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def slerp(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    """Go along the great circle from a to b, on the sphere of radius √D near which Gaussian latents lie."""
    a, b = F.normalize(a), F.normalize(b)
    cosine = (a * b).sum(1, keepdim=True)
    angle = t * cosine.clamp(-1, 1).acos()
    return (a * angle.cos() + F.normalize(b - cosine * a) * angle.sin()) * math.sqrt(a.shape[1])


def trimmed_mean(lengths: Tensor) -> float:
    """Return the mean of the values between the 1st and 99th percentiles."""
    values = lengths.double().numpy()
    low, high = np.percentile(values, 1, method="lower"), np.percentile(values, 99, method="higher")
    return float(values[(low <= values) & (values <= high)].mean())


class PerceptualPathLength(Metric):
    """How quickly the image changes along paths in a latent space. Scores are named like ppl_wend.

    Args:
        samples: How many paths to measure.
        spaces: Where paths run: straight in w, along great circles in z, or both.
        sampling: Where the step is taken: at a path's end, anywhere along it (full), or both.
        epsilon: The step, as a share of the path.
        crop: Keep only the face of an aligned portrait, as the first StyleGAN paper does.
        weights: A local file of VGG-16's weights, in place of a download.
    """

    higher_is_better, measures_quality, needs_images = False, False, False

    def __init__(
        self,
        *,
        samples: Samples = 50000,
        spaces: Spaces = ("w",),
        sampling: Annotated[Sequence[Sampling], Field(min_length=1)] = ("end",),
        epsilon: PositiveFloat = 1e-4,
        crop: bool = False,
        weights: LocalPath | None = None,
    ) -> None:
        self.samples, self.spaces, self.sampling = samples, spaces, sampling
        self.epsilon, self.crop = epsilon, crop
        self.weights = vgg_weights(weights)

    def check(self, generator: Generator | None) -> None:
        spec = check_spaces(generator, self.spaces).spec
        least = SMALLEST_SIDE * (2 if self.crop else 1)
        if min(spec.height, spec.width) < least:
            raise UserError(f"It needs images of at least {least} px a side.")
        self.load_distance(torch.device("cpu"))

    def load_distance(self, device: torch.device) -> tuple[Distance, dict[str, str]]:
        """Return the squared distance between images, and what identifies it."""
        return LPIPS(self.weights).to(device), {"distance": "lpips-vgg16", "weights": self.weights.digest}

    @property
    def names(self) -> list[str]:
        return [f"ppl_{space}{sampling}" for space, sampling in product(self.spaces, self.sampling)]

    def measure(self, trial: Trial) -> dict[str, Score]:
        distance, about = self.load_distance(trial.device)
        protocol = {**about, "epsilon": self.epsilon, "crop": self.crop, "resize": "at most 256 px, area"}
        protocol["precision"] = "float32"  # the step is far smaller than half precision's rounding
        scores = {}
        for name, (space, sampling) in zip(self.names, product(self.spaces, self.sampling), strict=True):
            step = partial(self._lengths, trial.generator, distance, space, sampling)
            with full_precision():
                lengths = trial.over_latents(f"Measuring {name}", step)
            scores[name] = Score(trimmed_mean(lengths), False, protocol)
        return scores

    def _lengths(
        self, generator: Generator, distance: Distance, space: Space, at: Sampling, z: Tensor, labels: Tensor
    ) -> Tensor:
        other = torch.randn(z.shape).to(z.device)
        t = torch.rand(len(z), 1).to(z.device) * (at == "full")
        same_noise = draw_noise(z.device)

        def image_at(t: Tensor) -> Tensor:
            with same_noise():
                if space == "z":
                    return generator(slerp(z, other, t), labels)
                assert isinstance(generator, StyleGenerator)
                w = generator.map(z, labels).lerp(generator.map(other, labels), t)
                return generator.synthesize(generator.broadcast(w))

        return distance(self._frame(image_at(t)), self._frame(image_at(t + self.epsilon))) / self.epsilon**2

    def _frame(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        if self.crop:
            images = images[:, :, height * 3 // 8 : height * 7 // 8, width * 2 // 8 : width * 6 // 8]
        # The factor is the whole image's, even after a crop, as in the published figures.
        return F.avg_pool2d(images, math.ceil(max(height, width) / 256))
