"""Progressive GAN and StyleGAN as TensorFlow stored them.

Our up convolutions apply the flipped kernel, as the fused ones did. The unfused ones did not.
"""

import re
from typing import Any

from sgan_lightning.interfaces import ImageSpec, SavedNetwork
from sgan_plugins.formats.shapes import State, channel_settings, count, widths_of
from sgan_plugins.formats.tensorflow.network import TensorFlowNetwork

RGB = {r"^(b\d+)/ToRGB/": r"torgb.\1.", r"^(b\d+)/FromRGB/": r"fromrgb.\1."}
BLOCKS = {r"^(b\d+)/Conv([01])(_up|_down)?/": r"blocks.\1.conv\2."}
PGGAN = {**RGB, **BLOCKS, "^b4/Dense/": "stem.", "^b4/Conv/": "stem.conv."}
STYLEGAN = {
    **RGB,
    "^dlatent_avg$": "mapping.w_avg",
    "^LabelConcat/weight$": "mapping.embedding",
    r"^Dense(\d+)/": r"mapping.layers.\1.",
    r"^(b\d+)/(Const|Conv0_up)/": r"synthesis.\1.conv0.",
    r"^(b\d+)/Conv1?/": r"synthesis.\1.conv1.",
    "Noise/weight$": "noise_strength",
    "StyleMod/": "affine.",
}
DISCRIMINATOR = {
    **RGB,
    **BLOCKS,
    "^b4/Conv/": "epilogue.conv.",
    "^b4/Dense0/": "epilogue.fc.",
    "^b4/Dense1/": "epilogue.out.",
}


def pggan_generator(network: TensorFlowNetwork) -> SavedNetwork:
    network.require(use_wscale=True, use_pixelnorm=True, use_leakyrelu=True, normalize_latents=True)
    state = network.weights(PGGAN)
    fused = "8x8/Conv0_up/weight" in network.variables
    for name, value in state.items():
        if name.endswith("conv0.weight"):
            state[name] = value.transpose(0, 1) if fused else value.flip(2, 3)
    z_dim = state["stem.weight"].shape[1] - network.arguments.get("label_size", 0)
    return SavedNetwork("pggan", {"z_dim": z_dim, **_generator_channels(state)}, state | network.stage())


def stylegan_generator(network: TensorFlowNetwork) -> SavedNetwork:
    network.require(use_wscale=True, nonlinearity="lrelu", blur_filter=[1, 2, 1], use_noise=True)
    network.require(use_pixel_norm=False, use_instance_norm=True, const_input_layer=True)
    network.require(mapping_nonlinearity="lrelu", normalize_latents=True)
    state, fused = network.weights(STYLEGAN), network.arguments.get("fused_scale", "auto")
    for name, value in list(state.items()):
        if match := re.fullmatch(r"noise(\d\d?)", name):
            level, layer = divmod(int(match[1]), 2)
            state[f"synthesis.b{4 << level}.conv{layer}.noise_const"] = state.pop(name)
        elif match := re.fullmatch(r"synthesis\.b(\d+)\.conv0\.weight", name):
            is_fused = int(match[1]) >= 128 if fused == "auto" else fused
            state[name] = value if is_fused else value.flip(2, 3)
        elif name == "mapping.embedding":
            state[name] = value.T  # a table of rows, not a dense layer
    settings = {
        "z_dim": state["mapping.layers.0.weight"].shape[1] // (2 if "mapping.embedding" in state else 1),
        "w_dim": len(state["mapping.w_avg"]),
        "mapping_layers": count(r"mapping\.layers\.\d+\.weight", state),
        "mapping_lr_multiplier": network.arguments.get("mapping_lrmul", 0.01),
        "w_avg_beta": network.arguments.get("dlatent_avg_beta") or 0.995,
    }
    return SavedNetwork("stylegan", settings | _generator_channels(state), state | network.stage())


def pggan_discriminator(network: TensorFlowNetwork, spec: ImageSpec) -> SavedNetwork:
    return _discriminator("pggan", network, fused_scale="8x8/Conv1_down/weight" in network.variables)


def stylegan_discriminator(network: TensorFlowNetwork, spec: ImageSpec) -> SavedNetwork:
    network.require(nonlinearity="lrelu", blur_filter=[1, 2, 1], mbstd_num_features=1)
    return _discriminator("stylegan", network)


def _discriminator(name: str, network: TensorFlowNetwork, **settings: Any) -> SavedNetwork:
    network.require(use_wscale=True)
    state = network.weights(DISCRIMINATOR)
    widths = widths_of(state, "fromrgb.b{}.weight") | {2: len(state["epilogue.fc.weight"])}
    settings |= channel_settings(widths) | {"group_size": network.arguments.get("mbstd_group_size", 4) or 1}
    return SavedNetwork(name, settings, state | network.stage())


def _generator_channels(state: State) -> dict[str, int]:
    return channel_settings(widths_of(state, "torgb.b{}.weight", axis=1))
