"""StyleGAN-XL's generator (Sauer et al., 2022, section 3)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Growable, ImageSpec, Noise, guarded
from sgan_lightning.nn import Dense, normalize
from sgan_plugins.architectures.class_table import ClassTable
from sgan_plugins.architectures.mapping import Mapping
from sgan_plugins.architectures.stylegan3.generator import AliasFreeGenerator, Span
from sgan_plugins.architectures.stylegan3.layers import LayerDesign, Synthesis, build_layers
from sgan_plugins.architectures.stylegan3.schedule import Band

# Two layers are critically sampled, and one must rise to them.
Depth: TypeAlias = Annotated[int, Field(ge=3, le=100)]


class ClassMapping(nn.Module):
    """Joins z to a class embedding of the same width. Each class has its own centre in W."""

    w_avg: Tensor

    def __init__(
        self,
        z_dim: int,
        num_classes: int,
        w_dim: int,
        layers: int,
        lr_multiplier: float,
        w_avg_beta: float,
        embedding_dim: int,
    ) -> None:
        super().__init__()
        self.embed = ClassTable(num_classes, embedding_dim)
        self.embed_proj = Dense(embedding_dim, z_dim, activation=True)
        self.layer_names = [f"fc{index}" for index in range(layers)]
        for name, features in zip(self.layer_names, [2 * z_dim] + [w_dim] * layers, strict=False):
            self.add_module(name, Dense(features, w_dim, activation=True, lr_multiplier=lr_multiplier))
        self.w_avg_beta = w_avg_beta
        self.register_buffer("w_avg", torch.zeros(num_classes, w_dim))

    def forward(self, z: Tensor, labels: Tensor, track: bool = False) -> Tensor:
        x = torch.cat([normalize(z), normalize(self.embed_proj(self.embed(labels)))], 1)
        for name in self.layer_names:
            x = getattr(self, name)(x)
        if track:
            # A class's centre decays once for each of its samples.
            counts = labels.abs().sum(0)[:, None]
            decay = torch.full_like(counts, self.w_avg_beta) ** counts
            self.w_avg.lerp_(labels.T @ x.detach() / counts.clamp(min=1e-8), 1 - decay)
        return x


def stage_depths(
    resolution: int, stem: int, layers: int, head_layers: int | dict[int, int]
) -> dict[int, int]:
    """Return how many layers each stage adds, by its resolution."""
    doublings = [4 << level for level in range(resolution.bit_length() - 2)]
    stem = min(stem, resolution)
    if stem not in doublings:
        raise UserError(f"The stem's resolution must be a power of two from 4, and is {stem}.")
    above = [each for each in doublings if each > stem]
    heads = dict.fromkeys(above, head_layers) if isinstance(head_layers, int) else head_layers
    if max([stem, *heads]) != resolution or not set(heads) <= set(above):
        raise UserError(
            f"generator.head_layers names the resolutions {sorted(heads)}. They must be powers of two "
            f"above the stem's {stem}, and end at the images' {resolution}."
        )
    return {stem: layers} | dict(sorted(heads.items()))


def plan_stages(
    schedule: Callable[..., list[Band]], depths: dict[int, int]
) -> Iterator[tuple[int, list[Band]]]:
    """Plan the bands that each stage adds. A head rises from the last that is not critically sampled."""
    kept = None
    for resolution, layers in depths.items():
        if kept is None:
            bands = schedule(resolution, layers=layers)
        else:
            stopband = kept.cutoff + kept.half_width
            rising = schedule(resolution, layers=layers, first_cutoff=kept.cutoff, first_stopband=stopband)
            bands = [replace(kept, stopband=stopband), *rising[1:]]
        yield resolution, bands
        kept = [band for band in bands if not band.critical][-1]


class StyleGANXLGenerator(AliasFreeGenerator, Growable):
    """Alias-free layers in a low-resolution stem, and super-resolution heads that take over from it in turn.

    Args:
        embedding_dim: How many numbers each class's embedding has.
        stem_resolution: The resolution that the first stage draws. Images no larger than this need no head.
        layers: How many layers the stem has between its input and ToRGB.
        head_layers: How many layers each doubling adds. {resolution: layers} also chooses the doublings.
        first_stage: Leave out the layers that only stages below this resolution run.
        kernel: How many pixels wide the stem's convolutions are.
        radial_filters: Give the stem radially symmetric filters.
        head_kernel: How many pixels wide the heads' convolutions are.
        head_radial_filters: Give the heads radially symmetric filters.
        conv_clamp: The stem's activations are clamped to this size, which keeps float16 from overflowing.
        head_conv_clamp: The heads' activations are clamped to this size.
        half_resolutions: How many of a stage's highest sampling rates use half precision on a GPU.
        w_avg_beta: How much of the running mean of w is kept at each step, or at each sample of its class.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 64,
        embedding_dim: PositiveInt = 320,
        channel_base: PositiveInt = 65536,
        channel_max: PositiveInt = 1024,
        stem_resolution: PositiveInt = 16,
        layers: Depth = 10,
        head_layers: Depth | dict[PositiveInt, Depth] = 7,
        first_stage: PositiveInt | None = None,
        head_kernel: Span = 3,
        head_radial_filters: bool = False,
        head_conv_clamp: PositiveFloat | None = 256,
        **settings: Any,
    ) -> None:
        mapping = partial(ClassMapping, embedding_dim=embedding_dim) if spec.classes else Mapping
        super().__init__(spec, z_dim, mapping, **settings)
        if not spec.height == spec.width == spec.resolution:
            raise UserError(
                f"StyleGAN-XL cannot give {spec.height}×{spec.width} images. Set data.resolution to one "
                f"power of two, such as {spec.resolution}, or use stylegan3-t, which takes rectangles."
            )
        schedule = partial(self.schedule, channel_base=channel_base, channel_max=channel_max)
        depths = stage_depths(spec.resolution, stem_resolution, layers, head_layers)
        stages = dict(plan_stages(schedule, depths))
        head = replace(
            self.design, kernel=head_kernel, radial_filters=head_radial_filters, conv_clamp=head_conv_clamp
        )
        first_band = stages[min(stages)][0]
        self.synthesis = Synthesis(self.w_dim, first_band, self.pose_lr_multiplier, self.output_scale)
        self.routes: dict[int, list[str]] = {}  # the layers that each stage runs
        self.taken_over: dict[int, list[str]] = {}  # those of them that earlier stages added
        for resolution, bands in stages.items():
            runs = resolution >= min(first_stage or 0, spec.resolution)
            self._add_stage(resolution, bands, head, runs=runs)
        self.resolutions = list(self.routes)  # of the stages that it can run
        self.num_ws = len(self.routes[spec.resolution]) + 1

    def _add_stage(self, resolution: int, bands: list[Band], head: LayerDesign, *, runs: bool) -> None:
        """Lengthen the trunk and, if the stage runs, keep the layers that end it under `to<resolution>`.

        Those last layers are critically sampled and so alias, which is why no later stage builds on them.
        """
        earlier = list(self.synthesis.layer_names)
        layers = build_layers(head, bands, len(earlier) + 1) if earlier else build_layers(self.design, bands)
        ending = {name: layer for name, layer in layers.items() if layer.band.critical}
        self.synthesis.extend({name: layer for name, layer in layers.items() if name not in ending})
        if runs:
            key = f"to{resolution}"
            self.synthesis.add_module(key, nn.ModuleDict(ending))
            self.routes[resolution] = self.synthesis.layer_names + [f"{key}.{name}" for name in ending]
            self.taken_over[resolution] = earlier

    @property
    def active_ws(self) -> int:
        return len(self._route) + 1

    @property
    def class_table(self) -> ClassTable:
        assert isinstance(self.mapping, ClassMapping)
        return self.mapping.embed

    def inherited(self, resolution: int) -> list[nn.Module]:
        """Return the mapping and the layers that this stage takes over from the one before it."""
        if resolution == self.resolutions[0]:
            return []
        return [self.mapping, *map(self.synthesis.get_submodule, self.taken_over[resolution])]

    def w_centre(self, labels: Tensor) -> Tensor:
        centres = super().w_centre(labels)
        return labels @ centres if self.spec.classes else centres

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        """Draw images without noise. Unlike StyleGAN3's, the layers do not track their input's magnitude."""
        images = self.synthesis(ws, route=guarded(lambda _: self._route, Clock()))
        factor = self.spec.resolution // self.stage.resolution
        return images if self.training or factor == 1 else F.interpolate(images, scale_factor=factor)

    @property
    def _route(self) -> list[str]:
        if self.stage.resolution not in self.resolutions:
            raise UserError(
                f"This generator has stages at {self.resolutions} px, not at {self.stage.resolution}. "
                "Train it with variant.name=stylegan-xl."
            )
        return self.routes[self.stage.resolution]
