import torch
from kornia.geometry.transform import rotate

from conformance import assert_matches
from sgan_plugins.augmentations import sampling


def operations(node):
    return {node.name()}.union(*(operations(child) for child, _ in node.next_functions if child))


def test_r1_never_differentiates_the_samplers_backward():
    images, angles = torch.randn(2, 3, 6, 8, requires_grad=True), torch.tensor([20.0, 70.0])
    with sampling.twice_differentiable_sampling():
        turned = rotate(images, angles)
    (gradient,) = torch.autograd.grad(turned.square().sum(), images, create_graph=True)

    assert not any("GridSampler" in name for name in operations(gradient.grad_fn))
    assert_matches(gradient, torch.autograd.grad(rotate(images, angles).square().sum(), images)[0])
