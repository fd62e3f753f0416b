"""What the metrics that compare features have in common."""

from typing import Annotated, TypeAlias

import torch
from pydantic import Field
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import find_extractor
from sgan_lightning.evaluation.extractors import INCEPTION
from sgan_lightning.interfaces import LocalPath
from sgan_lightning.interfaces.metric import Metric, Reference

Samples: TypeAlias = Annotated[int, Field(ge=2)]


class FeatureMetric(Metric):
    def __init__(self, features: str, samples: int, weights: LocalPath | None, reference: Reference) -> None:
        self.features, self.samples, self.reference = features, samples, reference
        self.extractor = find_extractor(features, weights)

    def named(self, on_inception: str, otherwise: str) -> str:
        """The score's name: FID and KID mean Inception, so other features are named in it."""
        return on_inception if self.features == INCEPTION else f"{otherwise}_{self.features}"


class Extracted(nn.Identity):
    """Stands in for the network of a torchmetrics metric, which is then fed features, not images."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features


def with_float64(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


def require(least: int, real: Tensor, fake: Tensor) -> None:
    if min(len(real), len(fake)) < least:
        raise UserError(
            f"A metric needs {least} images a side, but has {len(real)} real ones and {len(fake)} to score."
        )
