"""Files of NVIDIA's PyTorch code, and of the forks that keep its layout."""

from collections.abc import Callable
from pathlib import Path

from sgan_lightning.interfaces import Format, SavedNetwork, Snapshot
from sgan_lightning.models.pickles import PickledModule, read_pickle
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.licences import NVIDIA
from sgan_plugins.formats.nvidia import bare, stylegan2, stylegan3, stylegan_xl
from sgan_plugins.formats.optional import optional_discriminator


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
            return bare.read(path)
        if critic and "b4" not in critic:  # projected: timm's objects, which only their own code can rebuild
            critic = None
        saved = convert(average)
        is_stylegan2 = saved.name == "stylegan2"
        spec = stylegan2_layout.image_spec(saved.state) if is_stylegan2 else stylegan3.image_spec(average)
        return Snapshot(
            spec,
            saved,
            convert(trained) if trained else None,
            optional_discriminator(stylegan2.discriminator, critic, spec),
            {"licence": NVIDIA},
        )


def _converter(generator: PickledModule) -> Callable[[PickledModule], SavedNetwork] | None:
    """Choose a converter by the layers, since every repository calls its class Generator."""
    if "synthesis.b4" in generator:
        return stylegan2.generator
    if "head_layer_names" in generator or "mapping.embed.num_embeddings" in generator:
        return stylegan_xl.generator
    if "synthesis.input" in generator:
        return stylegan3.generator
    return None
