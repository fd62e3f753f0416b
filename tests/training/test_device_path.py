"""What a GPU would be asked to do, seen on the meta device and the CPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sgan_lightning import train
from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_lightning.nn import precision
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training.passes import TrainingPass
from sgan_lightning.training.step import Step
from small import RECIPES, tiny

aten = torch.ops.aten


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.convolved = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator is aten._to_copy.default and args[0].device != result.device:
            self.waits += [] if kwargs.get("non_blocking") else [args[0].shape]
        if operator in (aten.convolution.default, aten.convolution_backward.default):
            self.convolved.append(args[0])
        return result


def watch_every_phase(arguments, device):
    """The second time round, when operators have made their tables."""
    experiment = preview(*arguments, "data.channels=3")
    side = experiment.data.resolution
    module = build_module(experiment, ImageSpec(3, side, side)).to(device)
    module.clock = Clock(batch=4, resolution=side)
    for augmentation in module.augmentations.values():
        augmentation.hold(0.5)
    reals, labels = torch.randn(4, 3, side, side, device=device), torch.zeros(4, 0, device=device)
    for watch in (Watch(), Watch()):
        with watch:
            for phase in module.phases:
                sum(value for _, value in TrainingPass(module, phase, reals, labels).terms()).backward()
    return watch


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_phase_waits_for_the_device(recipe):
    """Reading a meta tensor raises, so only copies to the device are left to look for."""
    assert watch_every_phase(tiny(recipe), "meta").waits == []


@pytest.mark.parametrize("recipe", ["stylegan2", "stylegan3-t"])
def test_the_highest_resolutions_are_half_precision_and_channels_last(monkeypatch, recipe):
    monkeypatch.setattr(precision, "half_dtype", lambda device: torch.bfloat16)
    half = [f"{role}.half_resolutions=4" for role in ("generator", "discriminator")]
    convolved = watch_every_phase([*tiny(recipe), *half], "cpu").convolved
    features = [x for x in convolved if x.shape[1] > 3 and x.shape[2] >= 16]
    assert {x.dtype for x in features} == {torch.bfloat16}
    assert {x.stride(1) for x in features} == {1}


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_phases_never_synchronise_on_a_gpu(monkeypatch, recipe, tmp_path):
    run, strict = Step.run, []

    def run_strictly(step, *arguments):
        strict.append(step.module.clock.images >= 64)  # by then every stage has made its tables
        torch.cuda.set_sync_debug_mode("error" if strict[-1] else "default")
        try:
            run(step, *arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Step, "run", run_strictly)
    train(*tiny(recipe), "trainer.accelerator=cuda", "train.kimg=0.128", out=tmp_path)
    assert any(strict)
