"""What several metrics share: their settings and their checks."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Annotated, Literal, TypeAlias

import torch
from pydantic import Field
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.extractors import INCEPTION, find_extractor
from sgan_lightning.evaluation.subjects import seeded
from sgan_lightning.interfaces import Generator, LocalPath, StyleGenerator
from sgan_lightning.interfaces.metric import Metric, Reference

Space: TypeAlias = Literal["z", "w"]
Spaces: TypeAlias = Annotated[Sequence[Space], Field(min_length=1)]
Samples: TypeAlias = Annotated[int, Field(ge=2)]


class FeatureMetric(Metric):
    """A metric that compares the `features` of generated images with those of real ones.

    Args:
        features: The extractor: inception, dinov2, resnet18, vgg16 or any timm model.
        samples: How many images to generate.
        reference_samples: The most real images to use.
        weights: A local file of the extractor's weights, in place of a download.
        reference: Real images other than the training set: a source, or data settings. For a Fréchet
            distance it can be a file of their statistics.
    """

    features = INCEPTION  # a subclass that offers a choice sets it before calling this constructor

    def __init__(
        self, *, samples: Samples = 50000, weights: LocalPath | None = None, reference: Reference = None
    ) -> None:
        self.samples, self.reference = samples, reference
        self.extractor = find_extractor(self.features, weights)

    def named(self, on_inception: str, otherwise: str) -> str:
        """Return the score's name. FID and KID mean Inception, so other features are named in it."""
        return on_inception if self.features == INCEPTION else f"{otherwise}_{self.features}"


def require(least: int, real: Tensor, fake: Tensor) -> None:
    if min(len(real), len(fake)) < least:
        raise UserError(
            f"A metric needs {least} images a side, but has {len(real)} real ones and {len(fake)} to score."
        )


def check_spaces(generator: Generator | None, spaces: Sequence[Space]) -> Generator:
    if generator is None:
        raise UserError("It needs a model's latents, which a set of images does not have.")
    if "w" in spaces and not isinstance(generator, StyleGenerator):
        raise UserError(f"{type(generator).__name__} has no W space. Set `spaces` to [z].")
    return generator


def draw_noise(device: torch.device) -> Callable[[], AbstractContextManager[None]]:
    """Fix one draw of random noise: a generator uses it again in every block that the result opens."""
    return partial(seeded, device, int(torch.randint(2**31, ())))
