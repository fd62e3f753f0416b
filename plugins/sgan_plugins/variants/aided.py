"""Training with the aid of a frozen vision transformer, and a code for each real image."""

import math
from dataclasses import replace
from typing import Annotated, Any, cast

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.data import ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, Player, Schedule, Scheduled
from sgan_lightning.training import Batch, GANModule
from sgan_plugins.architectures.aided.cache import cached_features, features_key
from sgan_plugins.architectures.aided.codes import CODE_DIM
from sgan_plugins.architectures.aided.discriminator import AidedDiscriminator
from sgan_plugins.architectures.aided.generator import AidedGenerator
from sgan_plugins.augmentations.paired import DRAWS
from sgan_plugins.variants.stylegan2 import Probability

MOST_FITTED = 50_000  # codes; more would only slow the fit
# Nothing in it depends on the run's length, so a run can be extended.
FALLING_RATE = Schedule("kimg", {12 * 4**halvings: 0.005 / 2**halvings for halvings in range(4)})


def _redraw(images: int) -> float:
    """Few codes leave gaps between them, where the generator would otherwise never learn."""
    return round(min(max(0.25 * math.log(1000 / images), 0), 0.75), 2)


class Aided(GANModule):
    """Each fake is drawn from the code of a real, and judged as a picture of that code.

    Args:
        cluster_size: About how many codes share a cluster of the mixture.
        redraw: The share of a real's code that training draws afresh from its cluster.
    """

    generator_needs = (AidedGenerator,)
    discriminator_needs = (AidedDiscriminator,)
    default_kimg = Derived(lambda spec, batch, images: min(max(round(3 * images**0.5), 20), 1000))
    fitted_to: Tensor

    def __init__(
        self,
        *parts: Any,
        cluster_size: Annotated[
            PositiveInt, Derived(lambda spec, batch, images: min(10 + images // 25, 48))
        ] = 48,
        redraw: Annotated[Probability, Derived(lambda spec, batch, images: _redraw(images))] = 0,
        generator_lr: Scheduled = FALLING_RATE,
        discriminator_lr: Scheduled = 0.003,
        first: Player = "discriminator",
        share_fakes: bool = True,
        ema_half_life_kimg: Scheduled = 20,
        ema_rampup: PositiveFloat | None = 0.05,
        **settings: Any,
    ) -> None:
        super().__init__(
            *parts,
            generator_lr=generator_lr,
            discriminator_lr=discriminator_lr,
            first=first,
            share_fakes=share_fakes,
            ema_half_life_kimg=ema_half_life_kimg,
            ema_rampup=ema_rampup,
            **settings,
        )
        self.cluster_size, self.redraw = cluster_size, redraw
        self.register_buffer("fitted_to", torch.zeros(16, dtype=torch.uint8))
        self.codes = torch.zeros(1, 1, CODE_DIM)  # by view and image; not a buffer, so that no file holds it

    def on_fit_start(self) -> None:
        images = getattr(self.trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        if not isinstance(images, ImageSet):
            raise UserError("The aided variant reads all the images first. Fit it on an ImageDataModule.")
        generator = cast(AidedGenerator, self.generator)
        encoder, trunk = generator.encoder, cast(AidedDiscriminator, self.discriminator).trunk.settings
        if encoder.model == trunk.model:  # a local file of weights then serves both
            encoder = replace(encoder, weights=encoder.weights or trunk.weights)
        features = cached_features(images, encoder, self.device)
        key = list(bytes.fromhex(features_key(images, encoder)))
        if self.fitted_to.tolist() != key:
            self._fit(features, images)
            self.fitted_to.copy_(torch.tensor(key))
        self.codes = torch.stack([generator.coder(view.to(generator.w_avg)) for view in features])

    def prepare(self, batch: Batch) -> Batch:
        codes = self.codes[batch.extras["mirrored"].long(), batch.extras["index"]]
        if self.redraw:
            codes = cast(AidedGenerator, self.generator).mixture.redraw(codes, batch.labels, self.redraw)
        draws = torch.rand(len(batch), DRAWS, dtype=codes.dtype, device=codes.device)
        return replace(batch, extras={**batch.extras, "codes": codes, "draws": draws})

    def _fit(self, features: Tensor, images: ImageSet) -> None:
        """The principal components and the mixture, of both generators. Every rank takes the first one's."""
        generator = cast(AidedGenerator, self.generator)
        if ranks.rank() == 0:
            order = torch.randperm(features.shape[:2].numel(), generator=torch.Generator().manual_seed(0))
            chosen = order[:MOST_FITTED]
            features = features.flatten(0, 1)[chosen]
            generator.coder.fit(features)
            codes = generator.coder(features.to(generator.w_avg)).cpu()
            generator.mixture.fit(codes, images.labels((chosen % len(images)).tolist()), self.cluster_size)
        for name in ("coder", "mixture"):
            state = {key: value.cpu() for key, value in generator.get_submodule(name).state_dict().items()}
            state = ranks.gather(state)[0]
            for network in (generator, self.average):
                network.get_submodule(name).load_state_dict(state)
