import pytest
import torch
import torch.nn.functional as F

from sgan_lightning.benchmark.arithmetic import FlopCounter
from sgan_plugins.architectures.stylegan3.nonlinearity import FilteredLeakyReLU


@pytest.mark.parametrize(
    ("operation", "shapes", "products"),
    [
        (torch.mm, [(2, 3), (3, 5)], 2 * 3 * 5),
        (lambda x, w: F.linear(x, w, torch.ones(5)), [(2, 3), (5, 3)], 2 * 3 * 5),
        (torch.bmm, [(7, 2, 3), (7, 3, 5)], 7 * 2 * 3 * 5),
        (lambda x, w: F.conv2d(x, w, stride=2, groups=2), [(1, 4, 9, 9), (6, 2, 3, 3)], 6 * 4 * 4 * 2 * 9),
        (lambda x, w: F.conv_transpose2d(x, w, stride=2), [(1, 4, 5, 5), (4, 6, 3, 3)], 4 * 5 * 5 * 6 * 9),
    ],
)
def test_each_gradient_costs_one_more_forward_pass(operation, shapes, products):
    for gradients in range(3):
        inputs = [torch.randn(shape, requires_grad=index < gradients) for index, shape in enumerate(shapes)]
        with FlopCounter() as counter:
            y = operation(*inputs)
            if gradients:
                y.sum().backward()
        assert counter.flops == {torch.float32: 2 * products * (1 + gradients)}


def test_the_products_within_our_own_operators_count():
    operator = FilteredLeakyReLU(torch.ones(1).double(), torch.ones(1).double(), 1, 1, (0, 0, 0, 0))
    with FlopCounter() as counter:
        operator(torch.randn(2, 3, 4, 4))
    assert counter.flops[torch.float32] == 2 * 3 * 4 * (2 * 4**3)  # four 4×4 products for each plane
