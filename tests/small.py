"""Experiments small enough to train in a fraction of a second."""

import sys
from pathlib import Path

import torch
from lightning import Trainer
from torch.utils.data import DataLoader

from sgan_lightning.config.layers import builtins
from sgan_lightning.interfaces import ImageSpec, Regularizer
from sgan_lightning.models.native import HEADER, read_checkpoint
from sgan_lightning.runs.launch import preview
from sgan_plugins.architectures.stylegan2.discriminator import StyleGAN2Discriminator
from sgan_plugins.architectures.stylegan2.generator import StyleGAN2Generator

FRAGMENTS = Path(__file__).parent / "tiny"
RECIPES = sorted(name.removeprefix("demo/") for name in builtins() if name.startswith("demo/"))
SGAN = [sys.executable, "-m", "sgan_lightning"]
NARROW = {"z_dim": 8, "w_dim": 8, "channel_base": 64, "channel_max": 8}


def tiny(recipe="stylegan2-ada"):
    """Arguments for a recipe's demo at 16 px and batch 4, narrowed, and adjusted by its file in tiny/."""
    config = preview(f"demo/{recipe}").config
    fragment = FRAGMENTS / f"{recipe}.yaml"
    narrowed = [
        f"{role}.{key}={value}"
        for role in ("generator", "discriminator")
        for key, value in NARROW.items()
        if key in config[role] and not (fragment.exists() and f"{role}:" in fragment.read_text())
    ]
    return [f"demo/{recipe}", str(FRAGMENTS / "all.yaml"), *([str(fragment)] * fragment.exists()), *narrowed]


def networks(channels=1, size=8, classes=()):
    spec = ImageSpec(channels, size, size, classes)
    return (
        StyleGAN2Generator(spec, mapping_layers=1, **NARROW),
        StyleGAN2Discriminator(spec, channel_base=64, channel_max=8, mapping_layers=1),
    )


QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def fit(module, steps, images=None, batch=4, ckpt_path=None, **options):
    """In a bare Trainer, which is returned."""
    images = torch.rand(32, 1, 8, 8) * 2 - 1 if images is None else images
    trainer = Trainer(max_steps=steps, **{"logger": False, "enable_checkpointing": False} | QUIET | options)
    trainer.fit(
        module, DataLoader(images, batch_size=batch, generator=torch.Generator()), ckpt_path=ckpt_path
    )
    return trainer


class Probe(Regularizer):
    """A term made of a function, with a parameter and a buffer for it to use."""

    def __init__(self, player, penalty, interval=1):
        super().__init__()
        self.player, self.penalty, self.interval = player, penalty, interval
        self.scale = torch.nn.Parameter(torch.ones([]))
        self.register_buffer("running", torch.zeros([]))

    def forward(self, batch):
        return self.penalty(self, batch)


def training_state(run):
    """All that decides a run's future, from its newest checkpoint."""
    checkpoint = read_checkpoint(run.checkpoints[-1])
    header = checkpoint[HEADER]
    return {
        "weights": checkpoint["state_dict"],
        "adam": [optimizer["state"] for optimizer in checkpoint["optimizer_states"]],
        **{key: header[key] for key in ("clock", "reals_drawn", "random")},
    }


def assert_same_training(run, other):
    torch.testing.assert_close(training_state(run), training_state(other), rtol=0, atol=0)
