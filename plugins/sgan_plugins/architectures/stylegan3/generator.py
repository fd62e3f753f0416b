"""StyleGAN3's generator (Karras et al., 2021, section 3)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, ImageSpec, Noise, Share
from sgan_plugins.architectures.mapping import MappedGenerator, Mapping
from sgan_plugins.architectures.stylegan3.layers import LayerDesign, Synthesis, build_layers
from sgan_plugins.architectures.stylegan3.schedule import crop_to, layer_schedule

# Filters and margins are bounded because no weight reflects their size, so a model file could ask for any.
Span: TypeAlias = Annotated[int, Field(ge=1, le=32)]


class AliasFreeGenerator(MappedGenerator):
    """What StyleGAN3 and StyleGAN-XL share: the mapping, and the design of the layers that a child builds.

    Args:
        pose_lr_multiplier: The input's rotation and translation learn at this multiple of the learning rate.
        channel_base: A layer with cutoff f has channel_base / 2f channels.
        kernel: How many pixels wide the convolutions are. Only 1 commutes with rotation.
        radial_filters: Downsample with radially symmetric filters, which commute with rotation.
        filter_size: How long the filters are, in samples at a layer's own rate.
        oversampling: The nonlinearity runs at this multiple of a layer's rate.
        margin: How many samples are kept outside the image on each side, so that no layer can see a border.
        output_scale: The last layer's output is multiplied by this to give the image.
        half_resolutions: How many of the highest sampling rates use half precision on a GPU.
    """

    synthesis: Synthesis

    def __init__(
        self,
        spec: ImageSpec,
        z_dim: int,
        mapping: Callable[..., nn.Module],
        *,
        w_dim: PositiveInt = 512,
        mapping_layers: PositiveInt = 2,
        mapping_lr_multiplier: PositiveFloat = 0.01,
        pose_lr_multiplier: PositiveFloat = 1,
        channel_min: PositiveInt = 1,
        kernel: Span = 3,
        radial_filters: bool = False,
        filter_size: Span = 6,
        oversampling: Annotated[int, Field(ge=1, le=8)] = 2,
        margin: Annotated[int, Field(ge=0, le=64)] = 10,
        output_scale: PositiveFloat = 0.25,
        conv_clamp: PositiveFloat | None = 256,
        half_resolutions: NonNegativeInt = 4,
        w_avg_beta: Share = 0.998,
    ) -> None:
        super().__init__(spec)
        self.z_dim, self.w_dim = z_dim, w_dim
        self.mapping = mapping(
            z_dim, spec.num_classes, w_dim, mapping_layers, mapping_lr_multiplier, w_avg_beta
        )
        self.schedule = partial(
            layer_schedule, image_channels=spec.channels, channel_min=channel_min, margin=margin
        )
        self.design = LayerDesign(
            w_dim, kernel, radial_filters, filter_size, oversampling, conv_clamp, half_resolutions
        )
        self.pose_lr_multiplier, self.output_scale = pose_lr_multiplier, output_scale

    @property
    def input_transform(self) -> Tensor:
        return self.synthesis.input.transform


class StyleGAN3Generator(AliasFreeGenerator):
    """The alias-free generator. Its defaults are config T; R has 1×1 kernels and radial filters.

    Args:
        layers: How many layers the synthesis has between its input and ToRGB, at any resolution.
        critical_layers: How many of the last layers trade a little aliasing for the finest detail.
        crop_margin: Shrink a rectangle's margin in proportion to its side, as StyleGAN-Human does.
        first_cutoff: The input's highest frequency, in cycles per image.
        first_stopband: The frequency from which the first layer's filters must block.
        last_stopband_ratio: The last layer's stopband is this multiple of its cutoff.
        magnitude_ema_beta: How much of each layer's running input magnitude is kept at each step. The
            default gives a half-life of 20 kimg.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 512,
        channel_base: PositiveInt = 32768,
        channel_max: PositiveInt = 512,
        layers: Annotated[int, Field(ge=1, le=100)] = 14,
        critical_layers: PositiveInt = 2,
        crop_margin: bool = False,
        first_cutoff: PositiveFloat = 2,
        first_stopband: PositiveFloat = 2**2.1,
        last_stopband_ratio: Annotated[float, Field(ge=1)] = 2**0.3,
        magnitude_ema_beta: Annotated[Share, Derived(lambda spec, batch: 0.5 ** (batch / 20_000))] = 0.999,
        **settings: Any,
    ) -> None:
        super().__init__(spec, z_dim, Mapping, **settings)
        if layers <= critical_layers:
            raise UserError(f"generator.layers must exceed generator.critical_layers, {critical_layers}.")
        if not first_cutoff < first_stopband or first_cutoff > spec.resolution / 2 or first_stopband < 1:
            raise UserError(
                "generator.first_stopband must be at least 1 and above generator.first_cutoff, which "
                f"cannot exceed the {spec.resolution / 2:g} cycles that the images hold."
            )
        bands = self.schedule(
            spec.resolution,
            layers=layers,
            channel_base=channel_base,
            channel_max=channel_max,
            critical_layers=critical_layers,
            first_cutoff=first_cutoff,
            first_stopband=first_stopband,
            last_stopband_ratio=last_stopband_ratio,
        )
        bands = crop_to(spec, bands, crop_margin=crop_margin)
        design = replace(self.design, magnitude_ema_beta=magnitude_ema_beta)
        self.synthesis = Synthesis(self.w_dim, bands[0], self.pose_lr_multiplier, self.output_scale)
        self.synthesis.extend(build_layers(design, bands))
        self.num_ws = len(bands) + 1

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        """Draw images from ws. This generator has no noise, which would stick to the pixel grid."""
        return self.synthesis(ws, track)
