"""An optimiser's state survives a resume, wherever the optimiser keeps it."""

from copy import deepcopy

import pytest
import torch

from sgan_lightning import testing
from sgan_lightning.interfaces import Optimizer
from sgan_lightning.training import GANModule
from sgan_plugins.losses import Hinge
from sgan_plugins.optimizers import Muon
from small import fit, networks

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class CountsInItsGroups(torch.optim.Optimizer):
    """Like schedule-free AdamW, it keeps its count of steps beside its settings."""

    def __init__(self, params, lr=0.1, warmup=10):
        super().__init__(params, {"lr": lr, "warmup": warmup, "k": 0})

    def share(self, group):
        group["k"] += 1
        return group["k"] / group["warmup"]

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            rate = group["lr"] * self.share(group)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.sub_(rate * parameter.grad)


class CountsInAnAttribute(CountsInItsGroups):
    steps = 0

    def share(self, group):
        self.steps += 1
        return self.steps / group["warmup"]


class ChangesASetting(CountsInItsGroups):
    def share(self, group):
        group["warmup"] -= 1
        return 1 / group["warmup"]


class Warming(Optimizer):
    def __init__(self, kind=CountsInItsGroups, warmup=10):
        self.kind, self.warmup = kind, warmup

    def build(self, parameters):
        return self.kind(parameters, warmup=self.warmup)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(Warming(), Warming(warmup=20), {"k": 3, "warmup": 20}), (Muon(), Muon(scale=3), {"scale": 3})],
)
def test_resuming_keeps_the_state_in_the_groups_and_takes_new_settings(tmp_path, before, after, expected):
    first = GANModule(*networks(), Hinge())
    second = deepcopy(first)
    first.players["generator"].optimizer, second.players["generator"].optimizer = before, after
    fit(first, 2).save_checkpoint(path := tmp_path / "a.ckpt")
    (group,) = fit(second, 3, ckpt_path=path).optimizers[0].param_groups
    assert {key: group[key] for key in expected} == expected


@pytest.mark.parametrize("kind", [CountsInAnAttribute, ChangesASetting])
def test_the_check_catches_state_that_a_resume_would_lose(kind):
    testing.check_optimizer(Warming())
    with pytest.raises(AssertionError, match="takes other steps"):
        testing.check_optimizer(Warming(kind))
