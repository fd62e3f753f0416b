from contextlib import nullcontext

import pytest
import torch

from conformance import assert_matches, read_vectors
from sgan_lightning import nn

CASES = {"fir": 8, "upsample": 3, "downsample": 3, "blur": 3, "conv": 4, "modconv2_": 6, "mbstd": 3}


def apply(case, x, f=None, w=None, s=None, noise=None):
    op = case["op"]
    if op == "fir":
        f = f.flip(list(range(f.ndim))) if case["flip_filter"] else f
        return nn.fir(x, f, **{key: case[key] for key in ("up", "down", "padding", "gain")})
    if op == "conv_resample":
        return nn.conv_resample(x, w, f=f, up=case["up"], down=case["down"])
    if op == "modconv2":
        return nn.modulated_conv2d(x, w, s, demodulate=case["demodulate"], noise=noise, f=f, up=case["up"])
    if op == "mbstd":
        return nn.minibatch_stddev(x, case["group_size"], case["num_channels"])
    return getattr(nn, op)(x, f)


@pytest.mark.parametrize("operators", [nullcontext, nn.reference_operators])
@pytest.mark.parametrize(
    "name", [f"{kind}{index}" for kind, count in CASES.items() for index in range(count)]
)
def test_operators_match_the_official_ones(shared, device, name, operators):
    tensors, metadata = read_vectors(shared, "ops", device)
    inputs = {key.partition(".")[2]: value for key, value in tensors.items() if key.startswith(f"{name}.")}
    expected = inputs.pop("y")
    with operators(), nn.full_precision():
        assert_matches(apply(metadata["cases"][name], **inputs), expected)


F = nn.lowpass()
OPERATIONS = {
    "fir": lambda x, w, s: nn.fir(x, torch.arange(15.0).view(3, 5), up=3, down=2, padding=(4, -1, -2, 3)),
    "separable": lambda x, w, s: nn.fir(x, torch.arange(6.0), up=2, padding=(1, 5, 3, 2), gain=4),
    "downsample": lambda x, w, s: nn.downsample(x[:, :, 1:], F),
    "conv": lambda x, w, s: nn.conv_resample(x, w, s[0]),
    "grouped": lambda x, w, s: nn.conv2d(x, w[:, :2], stride=2, padding=1, groups=2),
    "down": lambda x, w, s: nn.conv_resample(x, w, s[0], f=F, down=2),
    "up": lambda x, w, s: nn.conv_resample(x, w, s[0], f=F, up=2),
    "weights_from_input": lambda x, w, s: nn.conv2d(x, w * x.mean()),
    "modulated": lambda x, w, s: nn.modulated_conv2d(x, w, s, gain=2),
    "modulated_up": lambda x, w, s: nn.modulated_conv2d(x, w, s, f=F, up=2),
    "to_rgb": lambda x, w, s: nn.modulated_conv2d(x, w[:, :, :1, :1], s, demodulate=False, gain=2),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_fast_operators_equal_their_references_to_the_second_derivative(name):
    shapes = (2, 4, 6, 8), (4, 4, 3, 3), (2, 4)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def derivatives():
        y = OPERATIONS[name](*inputs)
        first = torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True, materialize_grads=True)
        penalty = nn.input_gradient(y.sin(), inputs[0]).square().sum()
        return y, first, torch.autograd.grad(penalty, inputs, materialize_grads=True)

    fast = derivatives()
    with nn.reference_operators():
        torch.testing.assert_close(fast, derivatives())


@pytest.mark.parametrize("shape", [None, (6, 8), (2, 1, 6, 8)])
def test_modulation_in_place_equals_the_reference(shape):
    x, w, s = torch.randn(2, 4, 6, 8), torch.randn(5, 4, 3, 3), torch.randn(2, 4)
    noise = shape and torch.randn(shape)
    with nn.reference_operators():
        expected = nn.modulated_conv2d(x, w, s, noise=noise)
    with torch.no_grad():
        torch.testing.assert_close(nn.modulated_conv2d(x, w, s, noise=noise), expected)


def test_a_slowed_layer_starts_like_any_other():
    y = nn.Dense(256, 256, lr_multiplier=0.01, bias_init=1)(torch.randn(256, 256))
    assert (y.mean().item(), y.std().item()) == pytest.approx((1, 1), abs=0.05)


def test_a_penaltys_first_pass_computes_no_weight_gradient():
    """This rests on a private function of PyTorch's."""
    x, w = torch.randn(1, 2, 4, 4, requires_grad=True), torch.randn(3, 2, 3, 3, requires_grad=True)

    def operators(*inputs):
        y = nn.conv2d(x, 2 * w).sum()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            torch.autograd.grad(y, inputs, create_graph=True)
        return {event.name for event in profile.events()}

    assert "aten::convolution_backward" in operators(x, w) - operators(x)
