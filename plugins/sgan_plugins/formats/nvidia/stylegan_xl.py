"""StyleGAN-XL's pickled generator: a stem, and what each super-resolution stage added to it."""

import math

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import SavedNetwork, Stage
from sgan_lightning.models.pickles import PickledModule
from sgan_plugins.formats.nvidia import stylegan3
from sgan_plugins.formats.shapes import State, grown_to

FIXED = ("critical_layers", "first_cutoff", "first_stopband", "last_stopband_ratio")
CRITICAL_LAYERS = 2


def generator(network: PickledModule) -> SavedNetwork:
    settings = stylegan3.settings(network)  # the stem's
    for name in FIXED:
        if not math.isclose(settings.pop(name), stylegan3.ARGUMENTS[name][1]):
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
    state = _weights(network, _layer_names(layers, len(stages[0]), resolution))
    table = state.pop("mapping.embed.weight", None)
    if network["c_dim"] and table is not None:  # it has ImageNet's 1,000 rows, whatever the classes
        state["mapping.embed.weight"], settings["embedding_dim"] = table[: network["c_dim"]], table.shape[1]
    return SavedNetwork("stylegan-xl", settings, state | grown_to(Stage(resolution)))


def _stages(layers: list[PickledModule]) -> list[list[PickledModule]]:
    """Each stage's layers, less the critically sampled. A stage starts with one that keeps its band."""
    stages: list[list[PickledModule]] = []
    for layer in layers:
        if not layer["is_critically_sampled"]:
            if math.isclose(layer["in_cutoff"], layer["out_cutoff"]):
                stages.append([])
            stages[-1].append(layer)
    return stages


def _depths(stages: list[list[PickledModule]], last: int) -> dict[int, int]:
    """Depth by resolution. The file omits the earlier resolutions, so they come from how the cutoffs rise."""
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
    """Our name for each layer. Numbers skip one after the stem, and the last stage's ending is set apart."""
    names = {}
    for index, (name, layer) in enumerate(layers.items()):
        ending = f"to{resolution}." if layer["is_critically_sampled"] else ""
        skip = index >= stem and len(layers) > stem + CRITICAL_LAYERS + 1
        names[name] = f"{ending}L{index + skip}_{name.partition('_')[2]}"
    return names


def _weights(network: PickledModule, names: dict[str, str]) -> State:
    return {
        ".".join(names.get(part, part) for part in name.split(".")): value
        for name, value in stylegan3.without_filters(network.state_dict()).items()
    }
