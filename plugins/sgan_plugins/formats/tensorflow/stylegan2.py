"""StyleGAN2 and StyleGAN2-ADA as TensorFlow stored them."""

import re

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.shapes import State
from sgan_plugins.formats.tensorflow.network import TensorFlowNetwork

LAYERS = {
    "/Conv0(_up)?/": ".conv0.",
    "/Conv1(_down)?/": ".conv1.",
    "/Skip/": ".skip.",
    "^LabelEmbed/": "mapping.embed.",
}
GENERATOR = {
    **LAYERS,
    "^dlatent_avg$": "mapping.w_avg",
    r"^Dense(\d+)/": r"mapping.fc\1.",
    r"^(b\d+)": r"synthesis.\1",
    "/Const/": ".",
    "/Conv/": ".conv1.",
    "/ToRGB/": ".torgb.",
    "mod_": "affine.",
}
DISCRIMINATOR = {
    **LAYERS,
    r"^Mapping(\d+)/": r"mapping.fc\1.",
    "/FromRGB/": ".fromrgb.",
    "/Conv/": ".conv.",
    "/Dense0/": ".fc.",
    "^Output/": "b4.out.",
}


def generator(network: TensorFlowNetwork) -> SavedNetwork:
    network.require(mapping_nonlinearity="lrelu", normalize_latents=True, use_noise=True)
    if "LabelConcat/weight" in network.variables:
        raise UserError("The model takes its labels as StyleGAN2 did before ADA, which is not supported.")
    state = _weights(network, GENERATOR)
    for name, value in list(state.items()):
        if name.endswith("affine.bias"):
            state[name] = value + 1
        elif name.endswith(("conv0.weight", "skip.weight")):
            state[name] = value.flip(2, 3)
        elif match := re.fullmatch(r"noise(\d\d?)", name):
            state[f"{stylegan2_layout.convolution(int(match[1]))}.noise_const"] = state.pop(name)
    given = network.arguments
    return stylegan2_layout.generator(
        state,
        mapping_lr_multiplier=given.get("mapping_lrmul", 0.01),
        w_avg_beta=given.get("dlatent_avg_beta") or 0.995,
        conv_clamp=given.get("conv_clamp"),
        half_resolutions=given.get("num_fp16_res", 0),
    )


def discriminator(network: TensorFlowNetwork, spec: ImageSpec) -> SavedNetwork:
    given = network.arguments
    if given.get("label_size") and "LabelEmbed/weight" not in network.variables:
        raise UserError("It has an output for each class, where ours projects a label.")
    return stylegan2_layout.discriminator(
        _weights(network, DISCRIMINATOR),
        spec,
        group_size=given.get("mbstd_group_size"),  # the whole batch if not given, as in NVIDIA's converter
        mapping_lr_multiplier=given.get("mapping_lrmul", 0.1),
        conv_clamp=given.get("conv_clamp"),
        half_resolutions=given.get("num_fp16_res", 0),
    )


def _weights(network: TensorFlowNetwork, rules: dict[str, str]) -> State:
    """The paper's configurations B to D grew, and keep a disused RGB layer for each lower resolution."""
    network.require(nonlinearity="lrelu", resample_kernel=[1, 3, 3, 1])
    variables = {name: value for name, value in network.variables.items() if not re.search("_lod[1-9]", name)}
    if len(variables) < len(network.variables) and variables.get("lod", 0) != 0:
        raise UserError("The model is a StyleGAN2 that had not finished growing, which is not supported.")
    return TensorFlowNetwork(network.arguments, variables).weights(rules)
