"""The pickled networks of NVIDIA's PyTorch code, and of the forks that keep its layout."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Format, ImageSpec, SavedNetwork, Snapshot, Stage
from sgan_lightning.models.foreign import numbered_spec
from sgan_lightning.models.pickles import PickledModule, read_pickle
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.conversion import NVIDIA, State, count, grown_to, optional_discriminator
from sgan_plugins.formats.nvidia_state_dicts import read_state_dict
from sgan_plugins.formats.stylegan2_layout import without_filters


class NvidiaFormat(Format):
    """A network-snapshot .pkl of StyleGAN2-ADA, StyleGAN3 or StyleGAN-XL, or a state dict with its names."""

    def read(self, path: Path) -> Snapshot | None:
        content = read_pickle(path)
        networks = content if isinstance(content, dict) else {"G_ema": content}
        average, trained, critic = (
            PickledModule.of(networks.get(key, networks.get(key.lower()))) for key in ("G_ema", "G", "D")
        )
        average = average or trained
        if average is None or (convert := _converter(average)) is None:
            return read_state_dict(path)
        if critic and "b4" not in critic:  # projected: timm's objects, which only their own code can rebuild
            critic = None
        saved = convert(average)
        is_stylegan2 = saved.name == "stylegan2"
        spec = stylegan2_layout.image_spec(saved.state) if is_stylegan2 else _stylegan3_spec(average)
        return Snapshot(
            spec,
            saved,
            convert(trained) if trained else None,
            optional_discriminator(_discriminator, critic, spec),
            {"licence": NVIDIA},
        )


def _converter(generator: PickledModule) -> Callable[[PickledModule], SavedNetwork] | None:
    """Choose a converter by the layers, since every repository calls its class Generator."""
    if "synthesis.b4" in generator:
        return _stylegan2
    if "head_layer_names" in generator or "mapping.embed.num_embeddings" in generator:
        return _stylegan_xl
    if "synthesis.input" in generator:
        return _stylegan3
    return None


def _stylegan2(network: PickledModule) -> SavedNetwork:
    """Take the settings from the layers' attributes, since constructors' defaults differ among forks."""
    return stylegan2_layout.generator(
        _stylegan2_weights(network),
        conv_clamp=network["synthesis.b4.conv1.conv_clamp"],
        half_resolutions=_half_blocks(network["synthesis"]),
        **_mapping_settings(network["mapping"]),
    )


def _discriminator(network: PickledModule, spec: ImageSpec) -> SavedNetwork:
    """Convert a discriminator. Layers that its run froze are not frozen here: the next run chooses."""
    return stylegan2_layout.discriminator(
        _stylegan2_weights(network),
        spec,
        conv_clamp=network["b4.conv.conv_clamp"],
        half_resolutions=_half_blocks(network),
        group_size=network.get("b4.mbstd.group_size"),
        mapping_lr_multiplier=network.get("mapping.fc0.bias_gain", 0.01),
    )


def _mapping_settings(mapping: PickledModule) -> dict[str, Any]:
    return {"mapping_lr_multiplier": mapping["fc0.bias_gain"], "w_avg_beta": mapping["w_avg_beta"]}


def _half_blocks(blocks: PickledModule) -> int:
    return sum(block.get("use_fp16") is True for block in blocks.children.values())


def _stylegan2_weights(network: PickledModule) -> State:
    """Return the weights. Another activation is refused, since it would draw wrong images."""
    for prefix, layer in network.walk():
        linear = prefix.endswith(("affine.", "skip.", "embed.", "out."))
        if layer.get("activation") not in (None, "linear" if linear else "lrelu"):
            raise UserError(f"The model's {prefix[:-1]} has an activation that StyleGAN2's does not.")
    return network.state_dict()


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


def _stylegan3(network: PickledModule) -> SavedNetwork:
    spec, waves = _stylegan3_spec(network), network["synthesis.input"]
    margin = network["synthesis._init_kwargs"].get("margin_size", 10)
    # A rectangle's margin is either whole, or cut in proportion along with the rest of the layer.
    whole = waves["sampling_rate"] * min(spec.height, spec.width) / spec.resolution + 2 * margin
    cropped = {"crop_margin": True} if min(waves["size"]) < whole else {}
    settings = _stylegan3_settings(network) | cropped
    return SavedNetwork("stylegan3", settings, without_filters(network.state_dict()))


def _stylegan3_spec(network: PickledModule) -> ImageSpec:
    synthesis = network["synthesis"]
    last = synthesis[synthesis["layer_names"][-1]]
    width, height = map(int, last.get("out_size", [network["img_resolution"]] * 2))
    return numbered_spec(network["img_channels"], height, width, network["c_dim"])


def _stylegan3_settings(network: PickledModule) -> dict[str, Any]:
    """Take each setting from the layers' attributes, or else from the constructor's arguments."""
    synthesis = network["synthesis"]
    arguments, first = synthesis["_init_kwargs"], synthesis[synthesis["layer_names"][0]]
    return {
        "z_dim": network["z_dim"],
        "w_dim": network["w_dim"],
        "mapping_layers": count(r"fc\d+", network["mapping"].children),
        **_mapping_settings(network["mapping"]),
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


FIXED = ("critical_layers", "first_cutoff", "first_stopband", "last_stopband_ratio")
CRITICAL_LAYERS = 2


def _stylegan_xl(network: PickledModule) -> SavedNetwork:
    """Convert StyleGAN-XL's generator: a stem, and what each super-resolution stage added to it."""
    settings = _stylegan3_settings(network)  # the stem's
    for name in FIXED:
        if not math.isclose(settings.pop(name), ARGUMENTS[name][1]):
            raise UserError(f"The model was built with another {name} than StyleGAN-XL's.")
    del settings["magnitude_ema_beta"]
    synthesis, resolution = network["synthesis"], network["img_resolution"]
    layers = {name: synthesis[name] for name in synthesis["layer_names"]}
    stages = _stages(list(layers.values()))
    (stem, depth), *heads = _depths(stages, resolution).items()
    settings |= {
        "stem_resolution": stem,
        "layers": depth,
        "first_stage": resolution,
        "head_conv_clamp": stages[-1][0]["conv_clamp"],
    }
    if heads:
        first, depths = stages[1][0], dict(heads)
        is_regular = len(set(depths.values())) == 1 and stem << len(depths) == resolution
        settings |= {
            "head_layers": depths[resolution] if is_regular else depths,  # a number suits any resolution
            # The trainer's first release gave heads 3×3 kernels; later ones give them the stem's design.
            "head_kernel": first["weight"].shape[-1],
            "head_radial_filters": first.get("down_radial", False),
        }
    names = _layer_names(layers, len(stages[0]), resolution)
    state = {
        ".".join(names.get(part, part) for part in name.split(".")): value
        for name, value in without_filters(network.state_dict()).items()
    }
    table = state.pop("mapping.embed.weight", None)
    if network["c_dim"] and table is not None:  # it has ImageNet's 1,000 rows, whatever the classes
        state["mapping.embed.weight"], settings["embedding_dim"] = table[: network["c_dim"]], table.shape[1]
    return SavedNetwork("stylegan-xl", settings, state | grown_to(Stage(resolution)))


def _stages(layers: list[PickledModule]) -> list[list[PickledModule]]:
    """Group the layers that are not critically sampled by stage. Each begins with one that keeps its band."""
    stages: list[list[PickledModule]] = []
    for layer in layers:
        if not layer["is_critically_sampled"]:
            if math.isclose(layer["in_cutoff"], layer["out_cutoff"]):
                stages.append([])
            stages[-1].append(layer)
    return stages


def _depths(stages: list[list[PickledModule]], last: int) -> dict[int, int]:
    """Return each stage's depth by its resolution. The file omits those, but the cutoffs reveal them."""
    depths, resolution = {}, 2
    for stage in stages[:-1]:
        start = stage[0]["out_cutoff"]
        if len(stage) > 1:
            goal = start * (stage[1]["out_cutoff"] / start) ** len(stage)
            resolution = 2 ** round(math.log2(2 * goal))
        else:  # nothing that is left of this stage depends on its resolution
            resolution = max(2 * resolution, stage[0]["out_sampling_rate"])
        depths[resolution] = len(stage) + CRITICAL_LAYERS
    return depths | {last: len(stages[-1]) + CRITICAL_LAYERS}


def _layer_names(layers: dict[str, PickledModule], stem: int, resolution: int) -> dict[str, str]:
    """Give each layer our name. Numbers skip one after the stem, and the last stage's ending is apart."""
    names = {}
    for index, (name, layer) in enumerate(layers.items()):
        ending = f"to{resolution}." if layer["is_critically_sampled"] else ""
        skip = index >= stem and len(layers) > stem + CRITICAL_LAYERS + 1
        names[name] = f"{ending}L{index + skip}_{name.partition('_')[2]}"
    return names
