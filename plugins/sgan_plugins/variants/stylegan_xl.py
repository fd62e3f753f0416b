"""StyleGAN-XL (Sauer et al., 2022)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

import torch
from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.console import warn
from sgan_lightning.data import ImageSet
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Derived, Discriminator, Growable, Scheduled, Stage
from sgan_lightning.training import GANModule, Growth
from sgan_lightning.training.batches import unpack
from sgan_plugins.architectures.backbone import SMALL_CNN, Backbone, BackboneChoice
from sgan_plugins.architectures.class_table import blank_tables, class_means
from sgan_plugins.architectures.stylegan_xl.generator import StyleGANXLGenerator

StageLength: TypeAlias = Annotated[
    Scheduled, Derived(lambda spec, batch: 10_000 // max(spec.resolution.bit_length() - 4, 1))
]
EMBEDDING_BATCH = 16


class StyleGANXL(GANModule):
    """StyleGAN-XL: a stem learns first, then each super-resolution head in turn against a new discriminator.

    Args:
        stage_kimg: How long each stage but the last trains. By default the doublings from 16 px share 10,000.
        freeze_input: Freeze the Fourier input with the stem, which spares the backward pass through it.
        embedding: The backbone whose features of each class start its embedding; null starts at random.
        embedding_images: How many images of each class it looks at.
    """

    generator_needs = (StyleGANXLGenerator,)
    discriminator_needs = (Growable,)
    generator: StyleGANXLGenerator
    average: StyleGANXLGenerator
    generator_lr: Scheduled = 0.0025

    def __init__(
        self,
        *parts: Any,
        stage_kimg: StageLength = 10_000,
        freeze_input: bool = False,
        embedding: BackboneChoice | None = SMALL_CNN,
        embedding_images: PositiveInt = 64,
        **settings: Any,
    ) -> None:
        super().__init__(*parts, **settings)
        spec = self.generator.spec
        self.growth = Growth(self.generator.resolutions, stage_kimg)
        self.freeze_input, self.embedding_images = freeze_input, embedding_images
        self.embedder = Backbone(spec, embedding) if embedding and spec.classes else None

    def average_decay(self, clock: Clock) -> float:
        """Restart the ramp-up with each head, whose first weights must soon be forgotten."""
        return super().average_decay(replace(clock, images=round(1000 * min(clock.kimg, clock.stage_kimg))))

    def on_train_start(self) -> None:
        if self.embedder is not None and blank_tables(self.generator):
            self._embed_training_classes()
        self._share_embeddings(self.discriminator)
        self._freeze(self.stage_at(self.clock.images))
        super().on_train_start()

    def on_stage_change(self, before: Stage, after: Stage) -> None:
        super().on_stage_change(before, after)
        self.generator.load_state_dict(self.average.state_dict())
        self._freeze(after)
        with own_randomness(self.device, after.resolution):  # the ranks' own streams differ
            fresh: Any = type(self.discriminator)(self.discriminator.spec, **self.discriminator.settings)
        fresh.stage = after
        self._share_embeddings(fresh)
        self.discriminator.load_state_dict(fresh.state_dict())

    @torch.no_grad()
    def embed_classes(self, batches: Iterable[Any]) -> None:
        """Start each class's embedding from its images in these batches of (images, labels)."""
        if (embedder := self.embedder) is None:
            raise UserError("Class embeddings need conditional networks and a backbone in `embedding`.")
        like = embedder.mean
        unpacked = (unpack(batch, self.generator.spec) for batch in batches)
        means = class_means((embedder.embed(each.images.to(like)), each.labels.to(like)) for each in unpacked)
        for generator in (self.generator, self.average):
            generator.class_table.fill(means)

    def _embed_training_classes(self) -> None:
        images = getattr(getattr(self.trainer, "datamodule", None), "images", None)
        if not isinstance(images, ImageSet):  # reading ahead in a user's loader could use it up
            warn("The class embeddings start at random. Call module.embed_classes(loader) to compute them.")
            return
        parts = some_of_each_class(images, self.embedding_images).split(EMBEDDING_BATCH)
        share = parts[ranks.rank() :: ranks.count()] if len(parts) >= ranks.count() else parts
        self.embed_classes(images.read(part.tolist()) for part in share)

    def _share_embeddings(self, discriminator: Discriminator) -> None:
        for table in blank_tables(discriminator):
            table.fill(self.generator.class_table.weight)

    def _freeze(self, stage: Stage) -> None:
        inherited = self.generator.inherited(stage.resolution)
        for module in inherited:
            module.requires_grad_(False)
        if inherited and self.freeze_input:
            self.generator.synthesis.input.requires_grad_(False)


def some_of_each_class(images: ImageSet, count: int) -> Tensor:
    """Return the indices of up to `count` images of each class, spread evenly over the set."""
    labels = images.label_values
    classes = labels.argmax(1) if labels.ndim == 2 else labels
    members = classes.argsort(stable=True).split(classes.unique(return_counts=True)[1].tolist())
    return torch.cat([group[:: max(len(group) // count, 1)][:count] for group in members])
