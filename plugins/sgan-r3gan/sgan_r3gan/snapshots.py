"""The official code's snapshots, turned into this package's settings and weights."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Format, SavedNetwork, Snapshot
from sgan_lightning.models.foreign import numbered_spec, unstated
from sgan_lightning.models.pickles import Global, PickledModule, read_pickle
from sgan_lightning.nn import lowpass

BLOCK = {
    "expand.weight": "LinearLayer1.Layer.weight",
    "expand.bias": "NonLinearity1.Bias",
    "spatial.weight": "LinearLayer2.Layer.weight",
    "spatial.bias": "NonLinearity2.Bias",
    "project.weight": "LinearLayer3.Layer.weight",
}


class R3GANFormat(Format):
    """A network-snapshot .pkl of the official R3GAN code."""

    def read(self, path: Path) -> Snapshot | None:
        content = read_pickle(path)
        if not isinstance(content, dict):
            return None
        average, trained, critic = (PickledModule.of(content.get(key)) for key in ("G_ema", "G", "D"))
        if average is None or "Model.AggregationLayer" not in average:
            return None
        channels, side = len(average["Model.AggregationLayer.Layer.weight"]), average["img_resolution"]
        about: dict[str, Any] = {"licence": unstated("the R3GAN code", "for non-commercial use only")}
        if "cur_nimg" in content:
            about["kimg"] = content["cur_nimg"] / 1000
        return Snapshot(
            numbered_spec(channels, side, side, average["c_dim"]),
            generator(average["Model"]),
            generator(trained["Model"]) if trained else None,
            discriminator(critic["Model"]) if critic else None,
            about,
        )


def generator(model: PickledModule) -> SavedNetwork:
    stages = list(model["MainLayers"].children.values())
    first = _layers(stages[0])[0]
    settings = _layout(stages)
    state = _body(stages) | {
        "basis": first["Basis"],
        "scales.weight": first["LinearLayer.weight"],
        "to_image.weight": model["AggregationLayer.Layer.weight"],
    }
    if "EmbeddingLayer" in model:
        state["embedding.weight"] = model["EmbeddingLayer.weight"]
        settings["embedding_dim"] = len(state["embedding.weight"])
    settings["z_dim"] = state["scales.weight"].shape[1] - settings.get("embedding_dim", 0)
    return SavedNetwork("r3gan", settings, state)


def discriminator(model: PickledModule) -> SavedNetwork:
    stages = list(model["MainLayers"].children.values())
    last = _layers(stages[-1])[-1]
    settings = _layout(stages[::-1])
    state = _body(stages) | {
        "from_image.weight": model["ExtractionLayer.Layer.weight"],
        "basis": last["Basis.weight"][:, 0],
        "out.weight": last["LinearLayer.weight"],
    }
    if "EmbeddingLayer" in model:
        state["embedding.weight"] = model["EmbeddingLayer.weight"]
        settings["embedding_dim"] = len(state["embedding.weight"])
    return SavedNetwork("r3gan", settings, state)


def _layers(stage: PickledModule, holding: str | None = None) -> list[PickledModule]:
    return [layer for layer in stage["Layers"].children.values() if holding is None or holding in layer]


def _layout(stages: list[PickledModule]) -> dict[str, Any]:
    """Work out the settings from the blocks' shapes. `stages` run from the lowest resolution up."""
    levels = [_layers(stage, "LinearLayer2") for stage in stages]
    inner_width, width = levels[0][0][BLOCK["expand.weight"]].shape[:2]
    return {
        "widths": [blocks[0][BLOCK["expand.weight"]].shape[1] for blocks in levels],
        "blocks": [len(blocks) for blocks in levels],
        "expansion": inner_width // width,
        "group_width": [blocks[0][BLOCK["spatial.weight"]].shape[1] for blocks in levels],
        "half_resolutions": sum(stage["DataType"] == Global("torch.bfloat16") for stage in stages),
    }


def _body(stages: list[PickledModule]) -> dict[str, Tensor]:
    """Collect the weights of the blocks, and of the changes of width between stages."""
    state = {
        f"levels.{level}.{index}.{ours}": block[theirs]
        for level, stage in enumerate(stages)
        for index, block in enumerate(_layers(stage, "LinearLayer2"))
        for ours, theirs in BLOCK.items()
    }
    for index, transition in enumerate(layer for stage in stages for layer in _layers(stage, "Resampler")):
        # Another filter would load without complaint and draw wrong images.
        f = transition["Resampler.Kernel"]
        if f.shape != (4, 4) or not torch.allclose(f.float(), lowpass()):
            raise UserError("The model resamples with another filter than R3GAN's bilinear one.")
        if "LinearLayer" in transition:
            state[f"transitions.{index}.weight"] = transition["LinearLayer.Layer.weight"]
    return state
