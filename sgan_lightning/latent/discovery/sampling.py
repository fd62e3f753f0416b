"""Random latents, in the space where directions live: W, or Z if the model has no W."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.latent.latents import Latents
from sgan_lightning.models import Model
from sgan_lightning.models.model import Label

SAMPLE_LIMITS = 100, 500_000
BATCH = 4096


@dataclass(frozen=True)
class Sample:
    codes: Tensor  # w or z, [N, D] on the CPU
    latents: Latents

    @property
    def deviation(self) -> float:
        """The standard deviation of a typical coordinate."""
        return float(self.codes.var(0).mean().sqrt())

    def spanning(self, unit: Tensor) -> Tensor:
        """A unit vector, made as long as the standard deviation along it."""
        return unit * (self.codes @ unit).std()


@torch.no_grad()
def draw_sample(model: Model, count: int, label: Label = None) -> Sample:
    """A fixed sample, drawn apart from the seeds that users type."""
    if not SAMPLE_LIMITS[0] <= count <= SAMPLE_LIMITS[1]:
        raise UserError("The samples must number from {:,} to {:,}.".format(*SAMPLE_LIMITS))
    generator, labels = model.generator, model.labels(range(count), label)
    z = torch.randn(count, generator.z_dim, generator=torch.Generator().manual_seed(0)).to(model.device)
    codes, ws = z, None
    if isinstance(generator, StyleGenerator):
        codes = torch.cat(
            [generator.map(*batch) for batch in zip(z.split(BATCH), labels.split(BATCH), strict=True)]
        )
        ws = generator.broadcast(codes)
    return Sample(codes.cpu(), Latents(ws=ws, z=z, labels=labels, model=model.fingerprint))
