"""StyleGAN3's generator (Karras et al., 2021, section 3)."""

from typing import Annotated, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, ImageSpec, Noise
from sgan_plugins.architectures.mapping import MappedGenerator
from sgan_plugins.architectures.stylegan3.fourier import FourierInput
from sgan_plugins.architectures.stylegan3.layers import LayerDesign, Synthesis, build_layers
from sgan_plugins.architectures.stylegan3.schedule import crop_to, layer_schedule

Decay: TypeAlias = Annotated[float, Field(ge=0, le=1)]
# These size filters and feature maps that no weight reflects, so a model file could ask for any amount.
Span: TypeAlias = Annotated[int, Field(ge=1, le=32)]
Oversampling: TypeAlias = Annotated[int, Field(ge=1, le=8)]
Margin: TypeAlias = Annotated[int, Field(ge=0, le=64)]


class StyleGAN3Generator(MappedGenerator):
    """The alias-free generator. Its defaults are config T; R has 1×1 kernels and radial filters.

    Args:
        pose_lr_multiplier: The input's rotation and translation learn at this multiple of the learning rate.
        channel_base: A layer with cutoff f has channel_base / 2f channels.
        layers: How many layers the synthesis has between its input and ToRGB, at any resolution.
        critical_layers: How many of the last layers trade a little aliasing for the finest detail.
        kernel: How many pixels wide the convolutions are. Only 1 commutes with rotation.
        radial_filters: Downsample with radially symmetric filters, which commute with rotation.
        filter_size: How long the filters are, in samples at a layer's own rate.
        oversampling: The nonlinearity runs at this multiple of a layer's rate.
        margin: How many samples are kept outside the image on each side, so that no layer can see a border.
        crop_margin: Shrink a rectangle's margin in proportion to its side, as StyleGAN-Human does.
        first_cutoff: The input's highest frequency, in cycles per image.
        first_stopband: The frequency from which the first layer's filters must block.
        last_stopband_ratio: The last layer's stopband is this multiple of its cutoff.
        output_scale: The last layer's output is multiplied by this to give the image.
        half_resolutions: How many of the highest sampling rates use half precision on a GPU.
        magnitude_ema_beta: How much of each layer's running input magnitude is kept at each step. The
            default gives a half-life of 20 kimg.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 512,
        w_dim: PositiveInt = 512,
        mapping_layers: PositiveInt = 2,
        mapping_lr_multiplier: PositiveFloat = 0.01,
        pose_lr_multiplier: PositiveFloat = 1,
        channel_base: PositiveInt = 32768,
        channel_max: PositiveInt = 512,
        channel_min: PositiveInt = 1,
        layers: Annotated[int, Field(ge=1, le=100)] = 14,
        critical_layers: PositiveInt = 2,
        kernel: Span = 3,
        radial_filters: bool = False,
        filter_size: Span = 6,
        oversampling: Oversampling = 2,
        margin: Margin = 10,
        crop_margin: bool = False,
        first_cutoff: PositiveFloat = 2,
        first_stopband: PositiveFloat = 2**2.1,
        last_stopband_ratio: Annotated[float, Field(ge=1)] = 2**0.3,
        output_scale: PositiveFloat = 0.25,
        conv_clamp: PositiveFloat | None = 256,
        half_resolutions: NonNegativeInt = 4,
        w_avg_beta: Decay = 0.998,
        magnitude_ema_beta: Annotated[Decay, Derived(lambda spec, batch: 0.5 ** (batch / 20_000))] = 0.999,
    ) -> None:
        super().__init__(spec, z_dim, w_dim, mapping_layers, mapping_lr_multiplier, w_avg_beta)
        if layers <= critical_layers:
            raise UserError(f"generator.layers must exceed generator.critical_layers, {critical_layers}.")
        if not first_cutoff < first_stopband or first_cutoff > spec.resolution / 2 or first_stopband < 1:
            raise UserError(
                "generator.first_stopband must be at least 1 and above generator.first_cutoff, which "
                f"cannot exceed the {spec.resolution / 2:g} cycles that the images hold."
            )
        bands = layer_schedule(
            spec.resolution,
            spec.channels,
            layers=layers,
            channel_base=channel_base,
            channel_max=channel_max,
            channel_min=channel_min,
            critical_layers=critical_layers,
            first_cutoff=first_cutoff,
            first_stopband=first_stopband,
            last_stopband_ratio=last_stopband_ratio,
            margin=margin,
        )
        bands = crop_to(spec, bands, crop_margin=crop_margin)
        design = LayerDesign(
            w_dim,
            kernel=kernel,
            radial_filters=radial_filters,
            filter_size=filter_size,
            oversampling=oversampling,
            conv_clamp=conv_clamp,
            half_resolutions=half_resolutions,
            magnitude_ema_beta=magnitude_ema_beta,
        )
        waves = FourierInput(w_dim, bands[0], pose_lr_multiplier=pose_lr_multiplier)
        self.synthesis = Synthesis(waves, build_layers(design, bands), output_scale)
        self.num_ws = len(bands) + 1

    @property
    def input_transform(self) -> Tensor:
        return self.synthesis.input.transform

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        """Draw images from ws. This generator has no noise, which would stick to the pixel grid."""
        return self.synthesis(ws, track)
