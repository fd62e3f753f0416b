"""StyleGAN2's pickled modules. Their constructors' defaults differ between repositories, so
settings come from the layers' own attributes.
"""

from typing import Any

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork
from sgan_lightning.models.pickles import PickledModule
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.shapes import State


def generator(network: PickledModule) -> SavedNetwork:
    return stylegan2_layout.generator(
        _weights(network),
        conv_clamp=network["synthesis.b4.conv1.conv_clamp"],
        half_resolutions=_half_blocks(network["synthesis"]),
        **mapping_settings(network["mapping"]),
    )


def discriminator(network: PickledModule, spec: ImageSpec) -> SavedNetwork:
    """Layers that the file's run froze are not frozen here: that is a choice for the next run."""
    return stylegan2_layout.discriminator(
        _weights(network),
        spec,
        conv_clamp=network["b4.conv.conv_clamp"],
        half_resolutions=_half_blocks(network),
        group_size=network.get("b4.mbstd.group_size"),
        mapping_lr_multiplier=network.get("mapping.fc0.bias_gain", 0.01),
    )


def mapping_settings(mapping: PickledModule) -> dict[str, Any]:
    return {"mapping_lr_multiplier": mapping["fc0.bias_gain"], "w_avg_beta": mapping["w_avg_beta"]}


def _half_blocks(blocks: PickledModule) -> int:
    return sum(block.get("use_fp16") is True for block in blocks.children.values())


def _weights(network: PickledModule) -> State:
    """The weights. Another filter or activation is refused, since it would draw wrong images."""
    for prefix, layer in network.walk():
        linear = prefix.endswith(("affine.", "skip.", "embed.", "out."))
        if layer.get("activation") not in (None, "linear" if linear else "lrelu"):
            raise UserError(f"The model's {prefix[:-1]} has an activation that StyleGAN2's does not.")
    return without_filters(network.state_dict())


def without_filters(state: State) -> State:
    for name in state:
        if name.endswith("resample_filter"):
            stylegan2_layout.check_filter(state[name])
    return {name: value for name, value in state.items() if not name.endswith("resample_filter")}
