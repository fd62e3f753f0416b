"""StyleGAN-XL's generator (Sauer et al., 2022, section 3)."""

from collections.abc import Mapping as Table
from dataclasses import replace
from functools import partial
from typing import Annotated, TypeAlias

import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Growable, ImageSpec, Noise, StyleGenerator, guarded
from sgan_plugins.architectures.class_table import ClassTable
from sgan_plugins.architectures.mapping import Mapping
from sgan_plugins.architectures.stylegan3.generator import Decay, Margin, Oversampling, Span
from sgan_plugins.architectures.stylegan3.layers import LayerDesign
from sgan_plugins.architectures.stylegan3.schedule import layer_schedule
from sgan_plugins.architectures.stylegan_xl.layers import ClassMapping, StagedSynthesis, plan_stages

# Two layers are critically sampled, and one must rise to them.
Depth: TypeAlias = Annotated[int, Field(ge=3, le=100)]


def stage_depths(
    resolution: int, stem: int, layers: int, head_layers: int | Table[int, int]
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


class StyleGANXLGenerator(StyleGenerator, Growable):
    """Alias-free layers in a low-resolution stem, and super-resolution heads that take over from it in turn.

    Args:
        embedding_dim: How many numbers each class's embedding has.
        pose_lr_multiplier: The input's rotation and translation learn at this multiple of the learning rate.
        channel_base: A layer with cutoff f has channel_base / 2f channels.
        stem_resolution: The resolution that the first stage draws. Images no larger than this need no head.
        layers: How many layers the stem has between its input and ToRGB.
        head_layers: How many layers each doubling adds. {resolution: layers} also chooses the doublings.
        first_stage: Leave out the layers that only stages below this resolution run.
        kernel: How many pixels wide the stem's convolutions are.
        radial_filters: Give the stem radially symmetric filters.
        head_kernel: How many pixels wide the heads' convolutions are.
        head_radial_filters: Give the heads radially symmetric filters.
        filter_size: How long the filters are, in samples at a layer's own rate.
        oversampling: The nonlinearity runs at this multiple of a layer's rate.
        margin: How many samples are kept outside the image on each side, so that no layer can see a border.
        output_scale: The last layer's output is multiplied by this to give the image.
        conv_clamp: The stem's activations are clamped to this size, which keeps float16 from overflowing.
        head_conv_clamp: The heads' activations are clamped to this size.
        half_resolutions: How many of a stage's highest sampling rates use half precision on a GPU.
        w_avg_beta: How much of the running mean of w is kept at each step, or at each sample of its class.
    """

    mapping: Mapping | ClassMapping
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 64,
        w_dim: PositiveInt = 512,
        embedding_dim: PositiveInt = 320,
        mapping_layers: PositiveInt = 2,
        mapping_lr_multiplier: PositiveFloat = 0.01,
        pose_lr_multiplier: PositiveFloat = 1,
        channel_base: PositiveInt = 65536,
        channel_max: PositiveInt = 1024,
        channel_min: PositiveInt = 1,
        stem_resolution: PositiveInt = 16,
        layers: Depth = 10,
        head_layers: Depth | dict[PositiveInt, Depth] = 7,
        first_stage: PositiveInt | None = None,
        kernel: Span = 3,
        radial_filters: bool = False,
        head_kernel: Span = 3,
        head_radial_filters: bool = False,
        filter_size: Span = 6,
        oversampling: Oversampling = 2,
        margin: Margin = 10,
        output_scale: PositiveFloat = 0.25,
        conv_clamp: PositiveFloat | None = 256,
        head_conv_clamp: PositiveFloat | None = 256,
        half_resolutions: NonNegativeInt = 4,
        w_avg_beta: Decay = 0.998,
    ) -> None:
        super().__init__(spec)
        if not spec.height == spec.width == spec.resolution:
            raise UserError(
                f"StyleGAN-XL cannot give {spec.height}×{spec.width} images. Set data.resolution to one "
                f"power of two, such as {spec.resolution}, or use stylegan3-t, which takes rectangles."
            )
        self.z_dim, self.w_dim = z_dim, w_dim
        mapping = partial(ClassMapping, embedding_dim=embedding_dim) if spec.classes else Mapping
        self.mapping = mapping(
            z_dim,
            spec.num_classes,
            w_dim,
            layers=mapping_layers,
            lr_multiplier=mapping_lr_multiplier,
            w_avg_beta=w_avg_beta,
        )
        schedule = partial(
            layer_schedule,
            image_channels=spec.channels,
            channel_base=channel_base,
            channel_max=channel_max,
            channel_min=channel_min,
            margin=margin,
        )
        head = LayerDesign(
            w_dim,
            kernel=head_kernel,
            radial_filters=head_radial_filters,
            filter_size=filter_size,
            oversampling=oversampling,
            conv_clamp=head_conv_clamp,
            half_resolutions=half_resolutions,
        )
        self.synthesis = StagedSynthesis(
            dict(plan_stages(schedule, stage_depths(spec.resolution, stem_resolution, layers, head_layers))),
            replace(head, kernel=kernel, radial_filters=radial_filters, conv_clamp=conv_clamp),
            head,
            first_stage=min(first_stage or 0, spec.resolution),
            pose_lr_multiplier=pose_lr_multiplier,
            output_scale=output_scale,
        )
        self.resolutions = list(self.synthesis.routes)  # of the stages that it can run
        self.num_ws = len(self.synthesis.routes[spec.resolution]) + 1

    @property
    def active_ws(self) -> int:
        return len(self._route) + 1

    @property
    def input_transform(self) -> Tensor:
        return self.synthesis.input.transform

    @property
    def class_table(self) -> ClassTable:
        assert isinstance(self.mapping, ClassMapping)
        return self.mapping.embed

    def inherited(self, resolution: int) -> list[nn.Module]:
        """Return the mapping and the layers that this stage takes over from the one before it."""
        if resolution == self.resolutions[0]:
            return []
        return [self.mapping, *map(self.synthesis.get_submodule, self.synthesis.inherited[resolution])]

    def map(self, z: Tensor, labels: Tensor, *, track: bool = False) -> Tensor:
        return self.mapping(z, labels, track)

    def w_centre(self, labels: Tensor) -> Tensor:
        return labels @ self.mapping.w_avg if self.spec.classes else self.mapping.w_avg

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        """Draw images without noise. Unlike StyleGAN3's, the layers do not track their input's magnitude."""
        images = self.synthesis(ws, guarded(lambda _: self._route, Clock()))
        factor = self.spec.resolution // self.stage.resolution
        return images if self.training or factor == 1 else F.interpolate(images, scale_factor=factor)

    @property
    def _route(self) -> list[str]:
        if self.stage.resolution not in self.resolutions:
            raise UserError(
                f"This generator has stages at {self.resolutions} px, not at {self.stage.resolution}. "
                "Train it with variant.name=stylegan-xl."
            )
        return self.synthesis.routes[self.stage.resolution]
