"""State dicts with NVIDIA's names. Settings that shapes cannot tell take the official defaults."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork, Snapshot
from sgan_lightning.models.foreign import numbered_spec
from sgan_lightning.models.state_dicts import discriminator_with, generators_with, read_tensors
from sgan_plugins.architectures.stylegan3.layers import LayerDesign
from sgan_plugins.architectures.stylegan3.schedule import Band, crop_to, layer_schedule
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.conversion import NVIDIA, State, optional_discriminator

MAX_LAYERS = 100
MAX_TAPS = 192
USE_PICKLE = "Open the .pkl that it came from, which records them."


def read_state_dict(path: Path) -> Snapshot | None:
    tensors = read_tensors(path)
    average, trained = generators_with(tensors, "synthesis.b4.const")
    convert = _stylegan2
    if average is None:
        average, trained = generators_with(tensors, "synthesis.input.freqs")
        convert = _stylegan3
    if average is None or "mapping.fc0.weight" not in average:
        return None
    rate = stylegan2_layout.mapping_rate(average)
    spec, saved = convert(average, rate)
    weights = discriminator_with(tensors, "b4.out.weight")
    critic = optional_discriminator(stylegan2_layout.discriminator, weights, spec)
    return Snapshot(spec, saved, convert(trained, rate)[1] if trained else None, critic, {"licence": NVIDIA})


def _stylegan2(state: State, rate: float) -> tuple[ImageSpec, SavedNetwork]:
    return stylegan2_layout.image_spec(state), stylegan2_layout.generator(state, mapping_lr_multiplier=rate)


def _stylegan3(state: State, rate: float) -> tuple[ImageSpec, SavedNetwork]:
    """Find the settings that give these layers' names and filters, which depend on nearly all of them."""
    found = (re.fullmatch(r"(synthesis\.L(\d{1,3})_(\d{1,5})_\d+)\.weight", name) for name in state)
    layers = sorted((int(match[2]), match[1], int(match[3])) for match in found if match)
    names, sizes = [layer[1] for layer in layers], [layer[2] for layer in layers]
    is_one_stage = 3 < len(names) <= MAX_LAYERS and layers[-1][0] < len(names)
    if "mapping.embed_proj.weight" in state or not is_one_stage:
        raise UserError(f"This looks like a StyleGAN-XL state dict, which omits its stages. {USE_PICKLE}")
    channels = [len(state[f"{name}.weight"]) for name in names]
    filters = [state.get(f"{name}.down_filter") for name in names[:-1]]
    design: dict[str, Any] = {
        "kernel": state[f"{names[0]}.weight"].shape[-1],
        "radial_filters": any(f is not None and f.ndim == 2 for f in filters),
        "filter_size": 6 if filters[0] is None else min(len(filters[0]), MAX_TAPS) // 2,
    }
    if filters[0] is None:  # nothing else tells config R
        design["radial_filters"] = design["kernel"] == 1
    # Names give widths only. The second shape is StyleGAN-Human's, twice as high as wide.
    for height in (sizes[-1], 2 * sizes[-1]):
        spec = numbered_spec(channels[-1], height, sizes[-1], stylegan2_layout.num_classes(state))
        for schedule in _schedules(spec, channels):
            cropped = {"crop_margin": height != spec.width}
            bands = crop_to(spec, layer_schedule(spec.resolution, spec.channels, **schedule), **cropped)
            fits = [(band.shape[1], band.channels) for band in bands] == [*zip(sizes, channels, strict=True)]
            if fits and _same_filters(LayerDesign(1, **design), bands, filters):
                settings = stylegan2_layout.mapping_sizes(state) | design | schedule | cropped
                settings["mapping_lr_multiplier"] = rate
                settings["w_dim"] = state["synthesis.input.affine.weight"].shape[1]
                return spec, SavedNetwork("stylegan3", settings, stylegan2_layout.without_filters(state))
    raise UserError(
        f"This StyleGAN3 state dict was built with unusual settings, which it omits. {USE_PICKLE}"
    )


def _schedules(spec: ImageSpec, channels: list[int]) -> Iterator[dict[str, Any]]:
    """Yield settings to try. The last width is channel_base / resolution, rounded or cut at channel_max."""
    last, layers = channels[-2], len(channels) - 1
    for critical in (each for each in (2, 1, 3, 4) if each < layers):
        shared = {"layers": layers, "critical_layers": critical, "channel_max": max(channels[:-1])}
        # Every width that is below the maximum bounds the base from both sides.
        cutoffs = [band.cutoff for band in layer_schedule(spec.resolution, 1, channel_base=1, **shared)]
        pairs = list(zip(channels[:-1], cutoffs, strict=False))
        low = max((width - 0.5) * 2 * cutoff for width, cutoff in pairs)
        narrower = [(width, cutoff) for width, cutoff in pairs if width < shared["channel_max"]]
        high = min(((width + 0.5) * 2 * cutoff for width, cutoff in narrower), default=low)
        for base in (last * spec.resolution, round((low + high) / 2)):
            yield shared | {"channel_base": max(base, 1)}


def _same_filters(design: LayerDesign, bands: list[Band], filters: list[Tensor | None]) -> bool:
    for (source, target), theirs in zip(pairwise([bands[0], *bands]), filters, strict=False):
        ours = design.nonlinearity(source, target).down_filter.float()
        # Loose enough for a file in half precision.
        if theirs is not None and (
            theirs.shape != ours.shape or not torch.allclose(theirs.float(), ours, atol=5e-4)
        ):
            return False
    return True
