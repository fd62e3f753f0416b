"""Training with the aid of a frozen vision transformer, and a code for each real image."""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.data import ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Derived, ImageSpec, Player, Schedule, Scheduled, Share
from sgan_lightning.models.native import HEADER
from sgan_lightning.training import Batch, GANModule, Growth
from sgan_plugins.architectures.aided.cache import cached_features, features_key
from sgan_plugins.architectures.aided.discriminator import AidedDiscriminator
from sgan_plugins.architectures.aided.generator import AidedGenerator
from sgan_plugins.augmentations.paired import DRAWS

MOST_PASSES = 160  # over the images, in a run of the default length; by 400 the nearest samples are copies
MOST_FITTED = 50_000  # images, besides one of each class; more would only slow the fit
# Nothing in it depends on the run's length, so a run can be extended.
FALLING_RATE = Schedule("kimg", {12 * 4**halvings: 0.005 / 2**halvings for halvings in range(4)})
# How long each resolution trains on a CPU. Other lengths are shared out in the same proportions.
STAGE_KIMG = {32: 5, 64: 9, 128: 2.5, 256: 3.5, 512: 3, 1024: 3}


def _stages(spec: ImageSpec) -> dict[int, float]:
    return {each: STAGE_KIMG.get(each, 3) for each in spec.pyramid() if each >= min(STAGE_KIMG)}


def _stage_kimg(spec: ImageSpec, batch: int, kimg: float) -> Scheduled:
    stages = _stages(spec)
    shares = {float(each): float(f"{kimg * stages[each] / sum(stages.values()):.3g}") for each in stages}
    return Schedule("resolution", shares) if shares else 0


def _length(spec: ImageSpec, batch: int, images: int, device: torch.device) -> int:
    """Give a GPU a longer run for more images. A CPU's takes a little over half an hour at 256 px."""
    kimg = sum(_stages(spec).values()) if device.type == "cpu" else 3 * images**0.5
    return min(max(round(kimg), 20), max(round(MOST_PASSES * images / 1000), 4), 1000)


def _batch(spec: ImageSpec, batch: int, device: torch.device) -> Scheduled:
    """Give a CPU smaller batches at the high resolutions, where it has time for few images."""
    grows_on_cpu = device.type == "cpu" and len(_stages(spec)) > 1
    return Schedule("resolution", {32: 32, 64: 16, 256: 8, 1024: 4}) if grows_on_cpu else 16


def _redraw(spec: ImageSpec, batch: int, images: int) -> float:
    """Few codes leave gaps between them, where the generator would otherwise never learn.

    The share is capped, since it also teaches the generator to draw a real for codes that lie far from it.
    """
    return round(min(max(0.25 * math.log(1000 / images), 0), 0.3), 2)


def _cluster_size(spec: ImageSpec, batch: int, images: int) -> int:
    """Keep clusters large even in a small set. In a small cluster, one image often dominates a draw."""
    return min(max(10 + images // 25, 24), 48)


class Aided(GANModule):
    """Each fake is drawn from the code of a real, and judged as a picture of that code. The networks grow.

    Args:
        start_resolution: Where growing begins; null starts fully grown.
        stage_kimg: How long each resolution trains before the next is added. The last one trains to the end.
        cluster_size: About how many codes share a cluster of the mixture.
        redraw: The share of a real's code that training draws afresh from its cluster.
    """

    generator_needs = (AidedGenerator,)
    discriminator_needs = (AidedDiscriminator,)
    generator: AidedGenerator
    average: AidedGenerator
    discriminator: AidedDiscriminator
    fitted_to: Tensor

    generator_lr: Scheduled = FALLING_RATE
    discriminator_lr: Scheduled = 0.003
    first: Player = "discriminator"
    share_fakes: bool = True
    ema_half_life_kimg: Scheduled = 20
    ema_rampup: PositiveFloat | None = 0.05
    default_kimg, default_batch = Derived(_length), Derived(_batch)

    def __init__(
        self,
        *parts: Any,
        start_resolution: Annotated[PositiveInt | None, Derived(lambda spec, batch: min(STAGE_KIMG))] = None,
        stage_kimg: Annotated[Scheduled, Derived(_stage_kimg)] = 5,
        cluster_size: Annotated[PositiveInt, Derived(_cluster_size)] = 48,
        redraw: Annotated[Share, Derived(_redraw)] = 0,
        **settings: Any,
    ) -> None:
        super().__init__(*parts, **settings)
        if start_resolution and start_resolution < 16:
            raise UserError("variant.start_resolution must be at least 16, where aided begins to draw.")
        self.growth = Growth.starting_at(start_resolution, self.generator.spec, stage_kimg, 0)
        if self.growth:
            self.generator.silence_above(self.growth.resolutions[0])
            self.average.silence_above(self.growth.resolutions[0])
        self.cluster_size, self.redraw = cluster_size, redraw
        self.register_buffer("fitted_to", torch.zeros(16, dtype=torch.uint8))
        # By view and image. It is not a buffer, so that no file holds it.
        self.codes = torch.zeros(1, 1, self.generator.coder.dim)

    def average_decay(self, clock: Clock) -> float:
        """Start the ramp-up again with each new block, whose first weights must soon be forgotten."""
        return super().average_decay(replace(clock, images=round(min(clock.images, 3000 * clock.stage_kimg))))

    def prepare(self, batch: Batch) -> Batch:
        codes = self.codes[batch.extras["mirrored"].long(), batch.extras["index"]]
        if self.redraw:
            marks = int(self.generator.coder.has_pose)  # a mirror image keeps its mark
            redrawn = self.generator.mixture.redraw(codes, batch.labels, self.redraw)
            codes = torch.cat([codes[:, :marks], redrawn[:, marks:]], 1)
        draws = torch.rand(len(batch), DRAWS, dtype=codes.dtype, device=codes.device)
        return replace(batch, extras={**batch.extras, "codes": codes, "draws": draws})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved = checkpoint[HEADER].get("parts", {}).get("variant", {})
        if saved.get("cluster_size", self.cluster_size) != self.cluster_size:  # a branch, which fits again
            checkpoint["state_dict"]["fitted_to"] = torch.zeros_like(self.fitted_to)

    def on_fit_start(self) -> None:
        images = getattr(self.trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        if not isinstance(images, ImageSet):
            raise UserError("The aided variant reads all the images first. Fit it on an ImageDataModule.")
        encoder, trunk, coder = (
            self.generator.encoder,
            self.discriminator.trunk.settings,
            self.generator.coder,
        )
        if encoder.model == trunk.model:  # a local file of weights then serves both
            encoder = replace(encoder, weights=encoder.weights or trunk.weights)
        features = cached_features(images, encoder, coder.has_pose, self.device)
        key = list(bytes.fromhex(features_key(images, encoder, coder.has_pose)))
        if self.fitted_to.tolist() != key:
            self._fit(features, images.label_values)
            self.fitted_to.copy_(torch.tensor(key))
        self.codes = torch.stack([self._encode(view, bool(index)) for index, view in enumerate(features)])

    def _encode(self, features: Tensor, mirrored: bool = False) -> Tensor:
        coder, like = self.generator.coder, self.generator.w_avg
        return torch.cat([coder(part.to(like), mirrored) for part in features.split(MOST_FITTED)])

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        """Fit both generators' principal components and mixture. Every rank takes the first one's.

        The mixture sees no mirror images, so samples come out the originals' way round.
        """
        if ranks.rank() == 0:
            order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
            self.generator.coder.fit(features[:, order[:MOST_FITTED]].flatten(0, 1).float())
            chosen = torch.arange(len(order)) < MOST_FITTED
            if labels.ndim == 1:
                chosen[np.unique(labels[order], return_index=True)[1]] = True
            codes = self._encode(features[0, order[chosen]]).cpu()
            self.generator.mixture.fit(codes, labels[order[chosen]], self.cluster_size)
        for name in ("coder", "mixture"):
            state = self.generator.get_submodule(name).state_dict()
            state = ranks.gather({key: value.cpu() for key, value in state.items()})[0]
            for network in (self.generator, self.average):
                network.get_submodule(name).load_state_dict(state)
