"""The pickles of NVIDIA's TensorFlow code, read without TensorFlow."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Format, ImageSpec, SavedNetwork, Snapshot, Stage
from sgan_lightning.models.foreign import numbered_spec
from sgan_lightning.models.pickles import Instance, read_pickle
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.conversion import (
    NVIDIA,
    State,
    channel_settings,
    count,
    grown_to,
    optional_discriminator,
    renamed,
    widths_of,
)

CLASSES = ("dnnlib.tflib.network.Network", "tfutil.Network")
THEANO = "network.Network"


@dataclass(frozen=True)
class TensorFlowNetwork:
    """A pickled network's arguments, and its variables by name."""

    arguments: dict[str, Any]
    variables: State  # its own and its components'

    @classmethod
    def of(cls, pickled: Instance) -> Self:
        parts = [*pickled.state.get("components", {}).values(), pickled]  # its own `lod` is the one in force
        arguments: dict[str, Any] = {}
        variables: State = {}
        for part in parts:
            given = part.state["static_kwargs"]
            arguments |= {key: value for key, value in given.items() if type(key) is str}
            for name, value in part.state["variables"]:
                variables[name[:200]] = value if isinstance(value, Tensor) else torch.tensor(float(value))
        return cls(arguments, _square_scopes(variables))

    def require(self, **usual: Any) -> None:
        """Refuse the papers' ablations, which would load without complaint and draw wrong images."""
        for name, value in usual.items():
            found = self.arguments.get(name, value)
            if (list(found) if isinstance(found, tuple) else found) != value:
                raise UserError(f"The model was built with another {name} than the paper's, {value}.")

    def weights(self, rules: Mapping[str, str]) -> State:
        """Return the weights in PyTorch's layout, which is [out, in, kh, kw], and renamed by `rules`."""
        state = {}
        for name, value in self.variables.items():
            if re.fullmatch(r"noise\d+", name):
                value = value[0, 0]
            elif name.endswith("/const"):
                value = value[0]
            elif name.endswith("weight") and value.ndim > 1:
                value = value.permute(3, 2, 0, 1) if value.ndim == 4 else value.T
            if name != "lod":
                state[self._with_resolution(name)] = value
        return renamed(state, rules)

    def stage(self) -> State:
        """Return the stage of growth. `lod` counts the doublings to come, and its fraction is a fade."""
        remaining, halvings = math.modf(float(self.variables.get("lod", 0)))
        return grown_to(Stage(self.arguments["resolution"] >> int(halvings), 1 - remaining))

    def _with_resolution(self, name: str) -> str:
        """8x8/Conv0 becomes b8/Conv0, and in a 32 px network ToRGB_lod2 becomes b8/ToRGB."""
        if match := re.fullmatch(r"(\w+)_lod(\d+)(/.*)", name):
            return f"b{self.arguments['resolution'] >> int(match[2])}/{match[1]}{match[3]}"
        return re.sub(r"^(\d+)x\d+/", r"b\1/", name)


def _square_scopes(variables: State) -> State:
    """Some forks name blocks by their grids, 3x5, 6x10 and so on. These become 4x4, 8x8 and so on."""
    scopes = {name: re.match(r"(\d{1,5})x\d{1,5}(/.*)", name) for name in variables}
    heights = sorted({int(scope[1]) for scope in scopes.values() if scope})
    sides = {height: 4 << level for level, height in enumerate(heights[:16])}
    return {
        "{0}x{0}{1}".format(sides[int(scope[1])], scope[2]) if scope else name: variables[name]
        for name, scope in scopes.items()
    }


class TensorFlowFormat(Format):
    """A TensorFlow-era .pkl of Progressive GAN, StyleGAN or StyleGAN2: (G, D, Gs), or Gs alone."""

    def read(self, path: Path) -> Snapshot | None:
        content = read_pickle(path)
        is_triple = isinstance(content, tuple | list) and len(content) == 3
        pickled = content if is_triple else [None, None, content]
        if not isinstance(pickled[2], Instance) or pickled[2].name not in (*CLASSES, THEANO):
            return None
        if pickled[2].name == THEANO:
            raise UserError(f"{path} is from Progressive GAN's Theano code. Use its TensorFlow release.")
        trained, critic = (each and TensorFlowNetwork.of(each) for each in pickled[:2])
        average = TensorFlowNetwork.of(pickled[2])
        sign = next((name for name in CONVERTERS if name in average.variables), None)
        if sign is None:
            raise UserError(f"{path} holds another network than Progressive GAN, StyleGAN or StyleGAN2.")
        generator, discriminator = CONVERTERS[sign]
        saved, given = generator(average), average.arguments
        if saved.name == "stylegan2":
            spec = stylegan2_layout.image_spec(saved.state)
        else:
            side = given["resolution"]
            spec = numbered_spec(given["num_channels"], side, side, given.get("label_size", 0))
        return Snapshot(
            spec,
            saved,
            generator(trained) if trained else None,
            optional_discriminator(discriminator, critic, spec),
            {"licence": NVIDIA},
        )


# Our up convolutions apply the flipped kernel, as TensorFlow's fused ones did. Its unfused ones did not.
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


LAYERS = {
    "/Conv0(_up)?/": ".conv0.",
    "/Conv1(_down)?/": ".conv1.",
    "/Skip/": ".skip.",
    "^LabelEmbed/": "mapping.embed.",
}
STYLEGAN2 = {
    **LAYERS,
    "^dlatent_avg$": "mapping.w_avg",
    r"^Dense(\d+)/": r"mapping.fc\1.",
    r"^(b\d+)": r"synthesis.\1",
    "/Const/": ".",
    "/Conv/": ".conv1.",
    "/ToRGB/": ".torgb.",
    "mod_": "affine.",
}
STYLEGAN2_DISCRIMINATOR = {
    **LAYERS,
    r"^Mapping(\d+)/": r"mapping.fc\1.",
    "/FromRGB/": ".fromrgb.",
    "/Conv/": ".conv.",
    "/Dense0/": ".fc.",
    "^Output/": "b4.out.",
}


def stylegan2_generator(network: TensorFlowNetwork) -> SavedNetwork:
    network.require(mapping_nonlinearity="lrelu", normalize_latents=True, use_noise=True)
    if "LabelConcat/weight" in network.variables:
        raise UserError("The model takes its labels as StyleGAN2 did before ADA, which is not supported.")
    state = _stylegan2_weights(network, STYLEGAN2)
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


def stylegan2_discriminator(network: TensorFlowNetwork, spec: ImageSpec) -> SavedNetwork:
    given = network.arguments
    if given.get("label_size") and "LabelEmbed/weight" not in network.variables:
        raise UserError("It has an output for each class, where ours projects a label.")
    return stylegan2_layout.discriminator(
        _stylegan2_weights(network, STYLEGAN2_DISCRIMINATOR),
        spec,
        group_size=given.get("mbstd_group_size"),  # the whole batch if not given, as in NVIDIA's converter
        mapping_lr_multiplier=given.get("mapping_lrmul", 0.1),
        conv_clamp=given.get("conv_clamp"),
        half_resolutions=given.get("num_fp16_res", 0),
    )


def _stylegan2_weights(network: TensorFlowNetwork, rules: dict[str, str]) -> State:
    """Rename the weights, without the disused RGB layers that the paper's configurations B to D keep."""
    network.require(nonlinearity="lrelu", resample_kernel=[1, 3, 3, 1])
    variables = {name: value for name, value in network.variables.items() if not re.search("_lod[1-9]", name)}
    if len(variables) < len(network.variables) and variables.get("lod", 0) != 0:
        raise UserError("The model is a StyleGAN2 that had not finished growing, which is not supported.")
    return TensorFlowNetwork(network.arguments, variables).weights(rules)


# By a variable that only that generation has. A file's version tells the repository, not the network.
CONVERTERS = {
    "4x4/Conv/mod_weight": (stylegan2_generator, stylegan2_discriminator),
    "4x4/Conv/StyleMod/weight": (stylegan_generator, stylegan_discriminator),
    "4x4/Dense/weight": (pggan_generator, pggan_discriminator),
}
