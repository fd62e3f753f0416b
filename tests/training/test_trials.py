"""Steps that are tried before training begins."""

from copy import deepcopy

import pytest
import torch

from sgan_lightning.interfaces import ImageSpec, Stage
from sgan_lightning.nn import MismatchError
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training import GANModule
from sgan_lightning.training.trials import check_against_cpu, measure_step
from sgan_plugins.losses import Hinge
from small import Probe, networks, tiny

CPU = torch.device("cpu")


def built(recipe):
    experiment = preview(*tiny(recipe), "data.channels=3")
    return build_module(experiment, ImageSpec(3, *2 * [experiment.data.resolution]))


@pytest.mark.parametrize("recipe", ["stylegan2-ada", "aided"])
def test_trials_leave_no_trace(recipe):
    module = built(recipe)
    before = deepcopy(module.state_dict()), torch.get_rng_state()
    check_against_cpu(module, CPU)
    assert measure_step(module, Stage(module.generator.spec.resolution), 4, CPU).seconds > 0
    torch.testing.assert_close((module.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)


def test_a_step_is_measured_at_the_given_stage_and_batch_size():
    module, shapes = built("pggan"), []
    module.add_term(
        "probe", Probe("generator", lambda self, batch: shapes.append(batch.fakes.shape) or self.scale)
    )
    measure_step(module, Stage(8), 12, CPU)
    assert shapes == [(12, 3, 8, 8)] * 2  # the first step only warms up


def test_a_device_that_gives_another_gradient_is_refused():
    factors = iter([1, 10])
    drifting = Probe("generator", lambda self, batch: next(factors) * batch.fakes.square().mean())
    with pytest.raises(MismatchError, match="the generator phase"):
        check_against_cpu(GANModule(*networks(), Hinge(), {"drifting": drifting}), CPU)


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs a Mac's GPU")
def test_a_mac_takes_the_same_step():
    check_against_cpu(built("stylegan2-ada"), torch.device("mps"))
