"""What a GPU would be asked to do, seen on the meta device and the CPU."""

from contextlib import nullcontext

import pytest
import torch

from sgan_lightning.graphs import RefuseHostWork
from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_lightning.nn import precision
from sgan_lightning.nn.watching import OperatorMode
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training import Batch
from sgan_lightning.training.passes import TrainingPass
from small import RECIPES, tiny

aten = torch.ops.aten


class Convolutions(OperatorMode):
    def __init__(self):
        super().__init__()
        self.convolved = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in (aten.convolution.default, aten.convolution_backward.default):
            self.convolved.append(args[0])
        return operator(*args, **kwargs or {})


def watch_every_phase(arguments, device, watch):
    """The second time round, when operators have made their tables."""
    experiment = preview(*arguments, "data.channels=3")
    side = experiment.data.resolution
    module = build_module(experiment, ImageSpec(3, side, side))
    module.clock = Clock(batch=4, resolution=side)
    for augmentation in module.augmentations.values():
        augmentation.hold(0.5)
    extras = {"index": torch.zeros(4).long(), "mirrored": torch.zeros(4).bool()}
    batch = module.prepare(Batch(torch.randn(4, 3, side, side), torch.zeros(4, 0), extras)).map(
        lambda x: x.to(device)
    )
    module.to(device)
    for mode in (nullcontext(), watch):
        with mode:
            for phase in module.phases:
                sum(TrainingPass(module.parts, phase, batch).terms().values()).backward()
    return module


@pytest.mark.parametrize("recipe", RECIPES)
def test_no_phase_reads_copies_or_draws_on_the_host(recipe):
    module = watch_every_phase(tiny(recipe), "meta", RefuseHostWork(torch.device("meta")))
    assert any(parameter.grad is not None for parameter in module.generator.parameters())


@pytest.mark.parametrize("recipe", ["stylegan2", "stylegan3-t"])
def test_the_highest_resolutions_are_half_precision_and_channels_last(monkeypatch, recipe):
    monkeypatch.setattr(precision, "half_dtype", lambda device: torch.bfloat16)
    half = [f"{role}.half_resolutions=4" for role in ("generator", "discriminator")]
    watch_every_phase([*tiny(recipe), *half], "cpu", watch := Convolutions())
    features = [x for x in watch.convolved if x.shape[1] > 3 and x.shape[2] >= 16]
    assert {x.dtype for x in features} == {torch.bfloat16}
    assert {x.stride(1) for x in features} == {1}
