"""Tiny untrained models of every kind."""

import imageio_ffmpeg
import numpy as np
import torch
from PIL import Image

from formats.assembling import small_generator
from sgan_lightning.interfaces import ImageSpec, Stage
from sgan_lightning.models import Model
from sgan_lightning.testing import ToyGenerator
from sgan_plugins.architectures.pggan.generator import ProgressiveGenerator
from sgan_plugins.architectures.stylegan.generator import StyleGANGenerator
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator
from sgan_plugins.architectures.stylegan_xl.generator import StyleGANXLGenerator

CLASSES = ("cat", "dog", "owl")
NARROW = {"z_dim": 8, "channel_base": 64, "channel_max": 8}
KINDS = ["stylegan2", "conditional", "growing", "stylegan3", "xl", "third-party", "pggan"]


def make_model(kind="stylegan2"):
    spec = ImageSpec(3, 16, 16, CLASSES)
    if kind in ("stylegan2", "conditional"):
        return Model(small_generator(CLASSES * (kind == "conditional"), 16), {"config": {}})
    generator = {
        "growing": lambda: StyleGANGenerator(ImageSpec(1, 32, 16), w_dim=8, mapping_layers=2, **NARROW),
        "stylegan3": lambda: StyleGAN3Generator(spec, w_dim=8, layers=3, margin=2, **NARROW),
        "xl": lambda: StyleGANXLGenerator(spec, w_dim=8, layers=3, margin=2, embedding_dim=8, **NARROW),
        "third-party": ToyGenerator,
        "pggan": lambda: ProgressiveGenerator(spec, **NARROW),
    }[kind]()
    for weight in generator.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight)
    if kind == "growing":
        generator.stage = Stage(16, 0.5)
    return Model(generator.eval())


def assert_same_pixels(first, second):
    """Batches of other sizes may round the other way."""
    torch.testing.assert_close(first.int(), second.int(), rtol=0, atol=1)


def read_frames(path):
    """A video or a folder of frames, as integers [N, H, W, C]."""
    if path.is_dir():
        return np.array([np.array(Image.open(each)) for each in sorted(path.glob("*.png"))], int)
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *about["size"][::-1], 3).astype(int)


def changes(frames):
    """How much each frame differs from the next."""
    return np.sqrt(np.square(np.diff(frames, axis=0)).mean((1, 2, 3)))
