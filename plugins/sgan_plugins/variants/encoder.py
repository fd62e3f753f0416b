"""Training an encoder for a frozen generator."""

from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.data import ImageSet
from sgan_lightning.evaluation.subjects import in_batches, seeded
from sgan_lightning.evaluation.weights import weights_option
from sgan_lightning.interfaces import (
    Derived,
    Generator,
    ImageSpec,
    Schedule,
    Scheduled,
    StyleGenerator,
)
from sgan_lightning.models import Model
from sgan_lightning.training import Batch, GANModule
from sgan_plugins.absent import OWN_SAMPLES
from sgan_plugins.architectures.aided.trunk import DINOV2
from sgan_plugins.architectures.backbone import BackboneChoice
from sgan_plugins.architectures.encoder import Features, TrunkEncoder

RATE = 0.0005


def _samples(spec: ImageSpec, batch: int, device: torch.device) -> int:
    return 4000 if device.type == "cpu" else 16_000


def _falling_rate(spec: ImageSpec, batch: int, kimg: float) -> Scheduled:
    return Schedule("kimg", {0: RATE, kimg: RATE / 20})


class EncoderTraining(GANModule):
    """Adds an encoder to a trained model. It learns from the model's own samples and any real images given.

    Args:
        trunk: The frozen vision transformer: a timm name, or {model, size, weights}.
        width: How many features the encoder's correcting network has.
        samples: How many of the model's own samples the encoder's linear map is fitted to, before the steps.
        encoder_lr: The encoder's learning rate. By default it falls over the run.
    """

    generator_needs, freezes_generator = (StyleGenerator,), True
    generator: StyleGenerator
    encoder: TrunkEncoder

    beta1: Scheduled = 0.9
    default_kimg = Derived(lambda spec, batch, device: 2 if device.type == "cpu" else 100)
    default_batch = Derived(lambda spec, batch, device: 4 if device.type == "cpu" else 16)

    def __init__(
        self,
        *parts: Any,
        trunk: BackboneChoice = DINOV2,
        width: PositiveInt = 128,
        samples: Annotated[int, Field(ge=16), Derived(_samples)] = 4000,
        encoder_lr: Annotated[Scheduled, Derived(_falling_rate)] = RATE,
        **settings: Any,
    ) -> None:
        super().__init__(*parts, **settings)
        sizes = {"w_dim": self.generator.w_dim, "num_ws": self.generator.num_ws}
        with weights_option("variant.trunk.weights"):
            encoder = TrunkEncoder(self.generator.spec, **sizes, trunk=trunk, width=width)
        self.add_player("encoder", encoder, lr=encoder_lr)
        self.samples, self.has_reals = samples, True
        self.own_labels = torch.eye(1, self.generator.spec.num_classes)

    def prepare(self, batch: Batch) -> Batch:
        """Put the model's own samples in place of a quarter of the reals, or of all if none were given."""
        if not (count := len(batch) // 4 if self.has_reals else len(batch)):
            return batch
        images, _, labels = self._draw(count)
        return replace(
            batch,
            images=torch.cat([images, batch.images[count:]]),
            labels=torch.cat([labels, batch.labels[count:]]),
        )

    def sample(self, generator: Generator, z: Tensor, reals: Batch) -> Tensor:
        """Draw the reals again, from the encoder's answers."""
        return self.generator.synthesize(self.encoder(reals.images)[0], noise="const")

    def on_fit_start(self) -> None:
        images = getattr(self.trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        self.has_reals = not isinstance(images, ImageSet) or images.settings.source != OWN_SAMPLES
        model = Model(self.generator.eval(), self.about)
        self.own_labels = model.labels(
            range(model.spec.num_classes if model.label_sample is None else 1024) or [0]
        )
        if not self.encoder.weight.any():
            self._fit(min(model.batch_size * 4, 64))

    @torch.no_grad()
    def _fit(self, batch: int) -> None:
        def measure(rows: range) -> list[Tensor]:
            with seeded(self.device, torch.initial_seed(), rows.start):
                images, w, labels = self._draw(len(rows))
            return [each.cpu() for each in (w, labels, *self.encoder.describe(images))]

        measured = (
            each for _, each in in_batches("Drawing samples to learn from", self.samples, batch, measure)
        )
        w, labels, *features = (torch.cat(parts).to(self.device) for parts in zip(*measured, strict=True))
        self.encoder.fit(Features(*features), w, labels)
        self.encoder.load_state_dict(
            ranks.gather({k: x.cpu() for k, x in self.encoder.state_dict().items()})[0]
        )

    @torch.no_grad()
    def _draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return random images as their files would hold them, with their w and their labels."""
        z = torch.randn(count, self.generator.z_dim, device=self.device)
        labels = self.own_labels[torch.randint(len(self.own_labels), (count,))].to(z)
        w = self.generator.map(z, labels)
        return self.generator.synthesize(self.generator.broadcast(w), noise="const").clamp(-1, 1), w, labels
