"""The layout of rosinality's stylegan2-pytorch, which most editing and inversion tools expect."""

import json
from pathlib import Path

import torch

from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing
from sgan_lightning.interfaces import Format, Snapshot
from sgan_lightning.models import Model
from sgan_lightning.models.native import HEADER
from sgan_lightning.models.pickles import read_pickle
from sgan_lightning.models.state_dicts import discriminator_with, generators_with, read_tensors
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.licences import ROSINALITY
from sgan_plugins.formats.optional import optional_discriminator
from sgan_plugins.formats.rosinality import reading, writing

CHECK_SEEDS = range(4)


class RosinalityFormat(Format):
    """A StyleGAN2 state dict with rosinality's names, alone or inside a training or encoder checkpoint."""

    def read(self, path: Path) -> Snapshot | None:
        tensors = read_tensors(path)
        average, trained = generators_with(tensors, "input.input")
        if average is None or "conv1.conv.modulation.weight" not in average:
            return None
        generator = reading.generator(average, tensors.get("latent_avg"))
        spec = stylegan2_layout.image_spec(generator.state)
        critic = discriminator_with(tensors, "final_linear.1.weight")
        content = read_pickle(path)
        about = content.get(HEADER) if isinstance(content, dict) else None
        return Snapshot(
            spec,
            generator,
            reading.generator(trained, generator.state["mapping.w_avg"]) if trained else None,
            optional_discriminator(reading.discriminator, critic, spec),
            dict(json.loads(about)) if about else {"licence": ROSINALITY},
        )

    def write(self, snapshot: Snapshot, path: Path) -> None:
        writing.check_fits(snapshot)
        content = {
            "g_ema": writing.generator(snapshot),
            "latent_avg": snapshot.generator.state["mapping.w_avg"].clone(),
            HEADER: json.dumps(snapshot.about),
        }
        with replacing(path) as scratch:
            with scratch.open("wb") as file:
                torch.save(content, file)
            _check_pixels(snapshot, self.read(scratch))
        writing.warn_of_unusual_sizes(snapshot)


def _check_pixels(original: Snapshot, written: Snapshot | None) -> None:
    assert written is not None
    before, after = (Model.from_snapshot(each).generate(CHECK_SEEDS).int() for each in (original, written))
    if (error := int((before - after).abs().max())) > 1:
        raise UserError(
            f"In rosinality's layout this model's pixels change by up to {error} levels, as they do if it "
            "relies on conv_clamp, which that layout lacks. Export it as safetensors or onnx."
        )
