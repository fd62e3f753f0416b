"""Progressive growing (Karras et al., 2018, section 2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.interfaces import Clock, ImageSpec, Scheduled, Stage, value_at


@dataclass(frozen=True)
class Growth:
    """Says which stage a run is in. Each resolution after the first fades in, then holds for a while."""

    resolutions: Sequence[int]
    stable_kimg: Scheduled
    fade_kimg: Scheduled = 0

    @classmethod
    def starting_at(
        cls, resolution: int | None, spec: ImageSpec, stable_kimg: Scheduled, fade_kimg: Scheduled
    ) -> "Growth | None":
        """Plan growth from `resolution` to the images' own size. Returns None if there is nothing to grow."""
        resolutions = [each for each in spec.pyramid() if each >= (resolution or spec.resolution)]
        return cls(resolutions, stable_kimg, fade_kimg) if len(resolutions) > 1 else None

    def stage_at(self, images: int) -> Stage:
        kimg = images / 1000
        for resolution in self.resolutions:
            clock = Clock(images, resolution=resolution)
            fade = value_at(self.fade_kimg, clock) if resolution != self.resolutions[0] else 0
            length = fade + value_at(self.stable_kimg, clock)
            if kimg < length or resolution == self.resolutions[-1]:
                break
            kimg -= length
        return Stage(resolution, min(kimg / fade, 1) if fade else 1, kimg)


def fit_to_stage(reals: Tensor, spec: ImageSpec, stage: Stage) -> Tensor:
    """Shrink full-size images to the stage, and fade their newest detail in as the generator does."""
    if stage.resolution < spec.resolution:
        reals = F.avg_pool2d(reals, spec.resolution // stage.resolution)
    if stage.alpha < 1:
        reals = F.interpolate(F.avg_pool2d(reals, 2), scale_factor=2).lerp(reals, stage.alpha)
    return reals
