"""StyleGAN3's pickled generator."""

from typing import Any

from sgan_lightning.interfaces import ImageSpec, SavedNetwork
from sgan_lightning.models.foreign import numbered_spec
from sgan_lightning.models.pickles import PickledModule
from sgan_plugins.formats.nvidia.stylegan2 import mapping_settings
from sgan_plugins.formats.shapes import State, count

# Our name for each of the synthesis network's arguments, with the default that a file leaves out.
ARGUMENTS = {
    "channel_base": ("channel_base", 32768),
    "channel_max": ("channel_max", 512),
    "layers": ("num_layers", 14),
    "critical_layers": ("num_critical", 2),
    "first_cutoff": ("first_cutoff", 2),
    "first_stopband": ("first_stopband", 2**2.1),
    "last_stopband_ratio": ("last_stopband_rel", 2**0.3),
    "margin": ("margin_size", 10),
}


def generator(network: PickledModule) -> SavedNetwork:
    spec, waves = image_spec(network), network["synthesis.input"]
    margin = network["synthesis._init_kwargs"].get("margin_size", 10)
    # A rectangle's margin is either whole, or cut in proportion along with the rest of the layer.
    whole = waves["sampling_rate"] * min(spec.height, spec.width) / spec.resolution + 2 * margin
    cropped = {"crop_margin": True} if min(waves["size"]) < whole else {}
    return SavedNetwork("stylegan3", settings(network) | cropped, without_filters(network.state_dict()))


def image_spec(network: PickledModule) -> ImageSpec:
    synthesis = network["synthesis"]
    last = synthesis[synthesis["layer_names"][-1]]
    width, height = map(int, last.get("out_size", [network["img_resolution"]] * 2))
    return numbered_spec(network["img_channels"], height, width, network["c_dim"])


def settings(network: PickledModule) -> dict[str, Any]:
    """From the layers' attributes where they have them, else from the constructor's arguments."""
    synthesis = network["synthesis"]
    arguments, first = synthesis["_init_kwargs"], synthesis[synthesis["layer_names"][0]]
    return {
        "z_dim": network["z_dim"],
        "w_dim": network["w_dim"],
        "mapping_layers": count(r"fc\d+", network["mapping"].children),
        **mapping_settings(network["mapping"]),
        **{ours: arguments.get(theirs, default) for ours, (theirs, default) in ARGUMENTS.items()},
        "kernel": first["weight"].shape[-1],
        "radial_filters": arguments.get("use_radial_filters", False),
        "filter_size": arguments.get("filter_size", 6),
        "oversampling": arguments.get("lrelu_upsampling", 2),
        "output_scale": synthesis["output_scale"],
        "conv_clamp": first["conv_clamp"],
        "half_resolutions": synthesis["num_fp16_res"],
        "magnitude_ema_beta": first["magnitude_ema_beta"],
    }


def without_filters(state: State) -> State:
    """The weights without the filters, which are rebuilt from the settings."""
    return {name: value for name, value in state.items() if not name.endswith("_filter")}
