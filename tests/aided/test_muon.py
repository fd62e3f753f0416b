"""Muon's steps."""

from copy import deepcopy

import pytest
import torch

from sgan_plugins.optimizers import Muon


def stepping(*shapes):
    torch.manual_seed(0)
    parameters = [torch.nn.Parameter(torch.zeros(shape)) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter) * torch.logspace(-1, 0, parameter.shape[-1])
    optimizer = (plugin := Muon()).build(parameters)
    plugin.tune(optimizer.param_groups[0], 0.1, (0.0, 0.99))
    return parameters, optimizer


@pytest.mark.parametrize("shape", [(8, 24), (24, 8), (6, 4, 3, 3)])
def test_a_step_is_the_gradient_with_equal_singular_values(shape):
    parameters, optimizer = stepping(shape, shape, (5,))
    optimizer.step()
    for parameter in parameters[:2]:
        left, _, right = torch.linalg.svd(parameter.grad.flatten(1), full_matrices=False)
        step = -parameter.detach().flatten(1)
        assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), 0) > 0.97
        assert step.square().mean().sqrt() == pytest.approx(0.1, rel=0.25)
    torch.testing.assert_close(parameters[2].detach(), -0.1 * parameters[2].grad.sign())  # Adam's first


def test_a_step_that_is_not_finite_changes_nothing():
    parameters, optimizer = stepping((4, 6), (5,))
    optimizer.step()
    before = deepcopy([parameters, optimizer.state_dict()["state"]])
    parameters[0].grad[0, 0] = torch.nan
    optimizer.found_inf = torch.ones([])
    optimizer.step()
    torch.testing.assert_close([parameters, optimizer.state_dict()["state"]], before, rtol=0, atol=0)
