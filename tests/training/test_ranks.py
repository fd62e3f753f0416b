"""Two ranks, forked so that neither pays for its imports."""

import sys

import pytest
import torch
from torch import nn

from sgan_lightning.interfaces import fixed_shapes
from sgan_lightning.testing import Taped
from sgan_lightning.training import Acceleration, GANModule, GANStrategy
from sgan_plugins.losses import Hinge
from sgan_plugins.regularizers.r1 import R1
from small import Probe, fit, networks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:::lightning"),
]


class Normed(Probe):
    replayable = True


class Saving(GANModule):
    def on_train_end(self):
        graphs = list(self.step.paths.replayed.graphs) if self.step.paths.replayed else []
        torch.save((self.state_dict(), graphs), self.folder / f"{self.global_rank}.pt")


def states_of_two_ranks(folder, acceleration):
    torch.manual_seed(0)
    normed = Normed("generator", lambda self, batch: self.norm(batch.fakes).square().mean())
    normed.norm = nn.BatchNorm2d(1)
    module = Saving(*networks(), Hinge(), {"normed": normed, "r1": R1(gamma=1, interval=2)})
    module.folder, module.acceleration, module.micro_batch = folder, acceleration, 4
    with fixed_shapes():
        fit(module, 5, batch=8, devices=2, strategy=GANStrategy(start_method="fork"), default_root_dir=folder)
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


def test_ranks_replay_their_phases_and_stay_equal_in_every_buffer(tmp_path):
    (eager, _), (other, _) = states_of_two_ranks(tmp_path, Acceleration())
    assert eager["regularizers.normed.norm.running_mean"] != 0
    torch.testing.assert_close(other, eager, rtol=0, atol=0)
    for state, graphs in states_of_two_ranks(tmp_path, Taped(cuda_graphs=True)):
        assert graphs == ["generator", "discriminator", "r1"]
        torch.testing.assert_close(state, eager, rtol=0, atol=0)
