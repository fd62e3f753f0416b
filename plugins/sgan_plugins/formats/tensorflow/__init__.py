"""The pickles of NVIDIA's TensorFlow code, read without TensorFlow."""

from pathlib import Path

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Format, Snapshot
from sgan_lightning.models.foreign import numbered_spec
from sgan_lightning.models.pickles import Instance, read_pickle
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.licences import NVIDIA
from sgan_plugins.formats.optional import optional_discriminator
from sgan_plugins.formats.tensorflow import growing, stylegan2
from sgan_plugins.formats.tensorflow.network import TensorFlowNetwork

CLASSES = ("dnnlib.tflib.network.Network", "tfutil.Network")
THEANO = "network.Network"

# By a variable that only that generation has. A file's version tells the repository, not the network.
CONVERTERS = {
    "4x4/Conv/mod_weight": (stylegan2.generator, stylegan2.discriminator),
    "4x4/Conv/StyleMod/weight": (growing.stylegan_generator, growing.stylegan_discriminator),
    "4x4/Dense/weight": (growing.pggan_generator, growing.pggan_discriminator),
}


class TensorFlowFormat(Format):
    """A TensorFlow-era .pkl of Progressive GAN, StyleGAN or StyleGAN2: (G, D, Gs), or Gs alone."""

    def read(self, path: Path) -> Snapshot | None:
        content = read_pickle(path)
        pickled = (
            content if isinstance(content, tuple | list) and len(content) == 3 else [None, None, content]
        )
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
