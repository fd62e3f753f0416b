"""Builds StyleGAN2's networks from weights under their usual names, whichever file those came from.

Files call the first block b4 whatever its grid. Ours go by their longer side, rounded up to a power of two.
"""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork
from sgan_lightning.models.foreign import numbered_spec
from sgan_lightning.nn import lowpass, relative_error
from sgan_plugins.architectures.mapping import Mapping
from sgan_plugins.formats.conversion import State, channel_settings, count, widths_of

GENERATOR_WIDTHS = "synthesis.b{}.conv1.weight"
USUAL_RATE, MAPPING_RATES = 0.01, (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_BLOCK = re.compile(r"(?<![^.])b(\d{1,5})(?=\.)")


def image_spec(generator: State) -> ImageSpec:
    """Work out the images' shape from the constant's grid, which each later block doubles."""
    first, *_ = blocks = _blocks(generator)
    height, width = (side << len(blocks) - 1 for side in generator[f"synthesis.b{first}.const"].shape[1:])
    channels = len(generator[f"synthesis.b{blocks[-1]}.torgb.weight"])
    return numbered_spec(channels, height, width, num_classes(generator))


def num_classes(state: State) -> int:
    return state["mapping.embed.weight"].shape[1] if "mapping.embed.weight" in state else 0


def mapping_sizes(state: State) -> dict[str, int]:
    w_dim, inputs = state["mapping.fc0.weight"].shape
    z_dim = inputs - len(state.get("mapping.embed.weight", ()))
    return {"z_dim": z_dim, "w_dim": w_dim, "mapping_layers": count(r"mapping\.fc\d+\.weight", state)}


def generator(state: State, **settings: Any) -> SavedNetwork:
    """Describe the generator with these weights. `settings` are those that shapes cannot tell."""
    spec = image_spec(state)
    state, first = _renumbered(state, spec)
    architecture = "skip" if f"synthesis.b{first}.torgb.weight" in state else "plain"
    found = {
        **mapping_sizes(state),
        "architecture": "residual" if f"synthesis.b{2 * first}.skip.weight" in state else architecture,
        **channel_settings(widths_of(state, GENERATOR_WIDTHS)),
        **_grid_settings(spec, first),
    }
    return SavedNetwork("stylegan2", found | settings, state | _missing_noise(state, spec))


def discriminator(state: State, spec: ImageSpec, **settings: Any) -> SavedNetwork:
    state, first = _renumbered(state, spec)
    channels, with_stddev = state[f"b{first}.conv.weight"].shape[:2]
    architecture = "skip" if f"b{first}.fromrgb.weight" in state else "plain"
    found = {
        "architecture": "residual" if f"b{2 * first}.skip.weight" in state else architecture,
        "stddev_features": with_stddev - channels,
        **channel_settings(widths_of(state, "b{}.conv0.weight") | {first: channels}),
        **_grid_settings(spec, first),
    }
    if "mapping.embed.weight" in state:
        found["mapping_layers"] = count(r"mapping\.fc\d+\.weight", state)
    return SavedNetwork("stylegan2", found | settings, state)


def _blocks(state: State) -> list[int]:
    return sorted({int(match[1]) for name in state if (match := _BLOCK.search(name))})


def _renumbered(state: State, spec: ImageSpec) -> tuple[State, int]:
    """Return the weights under our blocks' names and without filters, and the first block's resolution."""
    state, blocks = without_filters(state), _blocks(state)
    first = spec.resolution >> len(blocks) - 1
    ours = {theirs: f"b{first << level}" for level, theirs in enumerate(blocks)}
    return {_BLOCK.sub(lambda block: ours[int(block[1])], name, 1): state[name] for name in state}, first


def _grid_settings(spec: ImageSpec, first: int) -> dict[str, int]:
    """Name the first grid, unless it is the default one, which should follow a new resolution."""
    is_smallest = first == 4 or (4 < first <= 16 and any(side % 2 for side in spec.size_at(first)))
    return {} if is_smallest else {"first_resolution": first}


def _missing_noise(state: State, spec: ImageSpec) -> State:
    """Make up unsaved noise maps from a fixed seed, and give a layer without noise a strength of 0."""
    seeded, missing = torch.Generator().manual_seed(0), {}
    for resolution in widths_of(state, GENERATOR_WIDTHS):
        for layer in (f"synthesis.b{resolution}.conv{index}" for index in range(2)):
            if f"{layer}.weight" not in state or f"{layer}.noise_const" in state:
                continue
            if f"{layer}.noise_strength" in state:
                missing[f"{layer}.noise_const"] = torch.randn(spec.size_at(resolution), generator=seeded)
            else:
                missing[f"{layer}.noise_const"] = torch.zeros(1).expand(spec.size_at(resolution))
                missing[f"{layer}.noise_strength"] = torch.zeros([])
    return missing


def convolution(index: int) -> str:
    """Return a file's name for the generator's convolution that takes this row of ws."""
    level, layer = divmod(index + 1, 2)
    return f"synthesis.b{4 << level}.conv{layer}"


def without_filters(state: State) -> State:
    """Drop the filters, which our networks build themselves. One that StyleGAN2 does not use is refused."""
    for f in (f for name, f in state.items() if name.endswith(("resample_filter", ".kernel"))):
        if f.shape != (4, 4) or not torch.allclose(f.float() / f.sum(), lowpass()):
            raise UserError("The model resamples with another filter than StyleGAN2's [1, 3, 3, 1].")
    return {name: value for name, value in state.items() if not name.endswith(("_filter", ".kernel"))}


def mapping_rate(state: State) -> float:
    """Find the mapping's rate multiplier, which a state dict omits although every picture depends on it.

    The right one makes the mean of w equal the saved `w_avg`. Weights start with a deviation of 1/rate and
    do not shrink, which rules out the lower rates, and confirms the usual one if `w_avg` cannot.
    """
    weights = [value for name, value in state.items() if re.fullmatch(r"mapping\.fc\d+\.weight", name)]
    deviation = torch.cat([weight.float().flatten() for weight in weights]).std()
    possible = [rate for rate in MAPPING_RATES if rate * deviation > 0.7]
    if (w_avg := state.get("mapping.w_avg")) is not None and possible:
        error, rate = min((relative_error(mean_w(state, rate, 256), w_avg), rate) for rate in possible)
        if error < 0.5:  # the next rate is twice or half this one, in each of the layers
            return rate
    if USUAL_RATE not in possible:
        raise UserError(
            f"This state dict's mapping was not trained at the usual rate multiplier of {USUAL_RATE}, and "
            "its w_avg does not tell which it was. Open the .pkl or the run that it came from."
        )
    return USUAL_RATE


@torch.no_grad()
def mean_w(state: State, rate: float, samples: int) -> Tensor:
    """Estimate the centre of W from fixed latents, with the classes taken in turn."""
    z_dim, w_dim, layers = mapping_sizes(state).values()
    with torch.device("meta"):
        mapping = Mapping(z_dim, num_classes(state), w_dim, layers=layers, lr_multiplier=rate)
    weights = {key: state[f"mapping.{key}"].float() for key in mapping.state_dict()}
    mapping.load_state_dict(weights, assign=True)
    z = torch.randn(samples, z_dim, generator=torch.Generator().manual_seed(0))
    labels = F.one_hot(torch.arange(samples) % max(num_classes(state), 1), max(num_classes(state), 1))
    return mapping(z, labels.float()).double().mean(0).float()
