"""Each kernel against its operator's plain definition, on a GPU or in Triton's interpreter."""

import pytest
import torch

from sgan_lightning import nn
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.nn import activation, resampling
from sgan_lightning.nn import kernels as choice
from sgan_lightning.nn.kernels.checking import Verdict
from sgan_lightning.nn.precision import half_dtype
from sgan_lightning.nn.watching import OperatorMode
from sgan_plugins.architectures.stylegan2.discriminator import StyleGAN2Discriminator
from sgan_plugins.architectures.stylegan2.generator import StyleGAN2Generator
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator
from sgan_plugins.architectures.stylegan3.nonlinearity import FilteredLeakyReLU, design_lowpass


@pytest.fixture
def kernels(triton, device, monkeypatch):
    """The interpreter cannot ruin a process, so there the check is left to the test."""
    if device.type == "cpu":
        monkeypatch.setattr(choice._checker, "check", lambda case: Verdict())
    with nn.choose_kernels(True, device):
        yield


def features(*shape, device):
    return torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)


def derivatives(function, *inputs):
    """The value, the gradients of a loss, and the gradients of a penalty on those."""
    inputs = [x.clone().requires_grad_() for x in inputs]
    y = function(*inputs)
    first = torch.autograd.grad(y.sin().sum(), inputs, create_graph=True)
    return y, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)


def assert_equals_reference(function, *inputs):
    with nn.reference_operators():
        expected = derivatives(function, *(x.double() for x in inputs))
    with nn.full_precision():
        found = derivatives(function, *inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def error(found, expected):
    return ((found.double() - expected).norm() / expected.norm()).item()


FILTERS = {
    "blur": ((4, 4), {"padding": (2, 2, 2, 2), "gain": 4}),
    "down": ((4, 4), {"down": 2, "padding": (1, 1, 1, 1)}),
    "lopsided": ((3, 5), {"up": 3, "down": 2, "padding": (4, -1, -2, 3)}),
    "separable": ((6,), {"up": 2, "padding": (1, 5, 3, 2), "gain": 4}),
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("planar", [False, True], ids=["channels last", "planar"])
def test_fir(kernels, device, name, planar):
    shape, settings = FILTERS[name]
    f = torch.randn(shape, device=device) / 8
    x = torch.randn(1, 2, 6, 7, device=device) if planar else features(2, 3, 6, 7, device=device)
    assert_equals_reference(lambda x: nn.fir(x, f, **settings), x)
    assert (nn.fir(x, f, **settings).stride(1) == 1) != planar
    assert choice._chosen[resampling.KERNEL.name, x.dtype]


def test_fir_over_several_blocks_of_pixels_and_channels(kernels, device):
    x, f = features(1, 70, 9, 10, device=device), nn.lowpass().to(device)
    with nn.reference_operators():
        expected = nn.blur(x.double(), f)
    assert error(nn.blur(x, f), expected) < 1e-6
    assert error(nn.blur(x.half(), f), expected) < torch.finfo(torch.float16).eps


@pytest.mark.parametrize("name", FILTERS)
def test_the_route_of_a_gpu_without_triton(monkeypatch, device, name):
    shape, settings = FILTERS[name]
    f, depthwise = torch.randn(shape, device=device) / 8, resampling._depthwise

    def as_on_cuda(x, *rest):
        return (resampling._without_cudnn if torch.backends.cudnn.enabled else depthwise)(x, *rest)

    monkeypatch.setattr(resampling, "_depthwise", as_on_cuda)
    with nn.choose_kernels(False, device):
        assert_equals_reference(lambda x: nn.fir(x, f, **settings), features(2, 3, 6, 7, device=device))


ACTIVATIONS = {
    "bias": lambda x, b, s, n: nn.bias_act(x + 0 * (s.sum() + n.sum()), b),
    "everything": lambda x, b, s, n: nn.bias_act(x + 0, b, scale=s, noise=n, clamp=0.7),
    "shared noise": lambda x, b, s, n: nn.bias_act(x + 0, b, scale=s, noise=n[0, 0], activation=False),
    "scale": lambda x, b, s, n: activation.scale_channels(x, s * b) + n,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("fails", [False, True], ids=["kernel", "left out"])
def test_bias_act(kernels, monkeypatch, device, name, fails):
    x = features(2, 3, 4, 5, device=device)
    inputs = [torch.randn(shape, device=device) / 2 for shape in ((3,), (2, 3), (2, 1, 4, 5))]
    if fails:
        choice._failures[activation.KERNEL.name, x.dtype] = "it is wrong"
    with nn.choose_kernels("auto", device):
        assert_equals_reference(ACTIVATIONS[name], x, *inputs)
    assert bool(choice._chosen[activation.KERNEL.name, x.dtype]) != fails


def test_bias_act_over_several_blocks_stops_gradients_at_a_clamp_that_half_precision_rounds(kernels, device):
    x, bias = 4 * features(2, 130, 5, 4, device=device).half(), torch.randn(130, device=device)
    y = nn.bias_act(x.requires_grad_(), bias, clamp=0.7)
    (gradient,) = torch.autograd.grad(y.sum(), x)
    with nn.reference_operators():
        assert error(y, nn.bias_act(x.double(), bias, clamp=0.7)) < torch.finfo(torch.float16).eps
    assert torch.equal(gradient == 0, y.abs() == y.max())


SINC, JINC = design_lowpass(12, 6, 8, 32), design_lowpass(12, 6, 4, 32, radial=True)
NONLINEARITIES = {
    "separable": FilteredLeakyReLU(SINC, SINC, 2, 2, (9, 8, 9, 8), clamp=1.5),
    "doubling and cropped": FilteredLeakyReLU(design_lowpass(24, 4, 8, 64), SINC, 4, 2, (-6, -9, -6, -9)),
    "radial and clamped": FilteredLeakyReLU(SINC, JINC, 2, 2, (11, 10, 11, 10), clamp=0.1),
    "padded past the filter": FilteredLeakyReLU(SINC, SINC, 2, 2, (40, 0, -3, 40)),
    "lopsided": FilteredLeakyReLU(SINC[:7], JINC[1:4, 2:7], 3, 1, (5, 2, -1, 4), gain=1.3, slope=0.1),
}


@pytest.mark.parametrize("name", NONLINEARITIES)
def test_filtered_lrelu(kernels, device, name):
    assert_equals_reference(NONLINEARITIES[name], features(1, 2, 15, 24, device=device))
    assert any(choice._chosen.values())


@pytest.mark.parametrize("name", list(NONLINEARITIES)[:2])
def test_filtered_lrelu_over_many_planes(kernels, monkeypatch, device, name):
    """It rounds as the kernel for one plane does, which the test above holds to the reference."""
    from sgan_plugins.architectures.stylegan3 import fused

    monkeypatch.setattr(fused, "PLANES", 2)
    dtype = half_dtype(device) or torch.float16  # the interpreter cannot multiply bfloat16
    operator, x = NONLINEARITIES[name], features(1, 3, 15, 24, device=device).to(dtype)
    y = operator(x)
    assert (y - operator.reference(x.float())).abs().max() < 8 * torch.finfo(dtype).eps
    for linearized in ((torch.randn_like(y), True), (torch.randn_like(x), False)):
        arguments = x, operator.description, *linearized
        assert error(fused.launch(*arguments), fused.launch_without_loop(*arguments).double()) < 1e-3


def test_layouts_change_tile_by_tile(triton, device):
    from sgan_plugins.architectures.stylegan3.kernel import relayout

    x = features(2, 70, 9, 10, device=device)
    planar = relayout(x, torch.contiguous_format)
    back = relayout(planar, torch.channels_last)
    assert planar.is_contiguous() and back.stride() == x.stride()
    assert torch.equal(planar, x) and torch.equal(back, x)


def every_derivative(G, D, count):
    """The images, and the gradients of a loss, of R1 and of path length in one vector."""
    torch.manual_seed(1)
    z = torch.randn(count, G.z_dim, device=next(G.parameters()).device)
    ws = G.broadcast(G.map(z, z[:, :0]))
    images = G.synthesize(ws)
    if D is None:
        loss = images.square().mean()
    else:
        score = D(images, z[:, :0]).score
        slopes = nn.input_gradient(score, images), nn.input_gradient(images.mean(), ws)
        loss = score.mean() + sum(slope.square().sum() for slope in slopes)
    parameters = [*G.parameters(), *(D.parameters() if D else ())]
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return images.detach(), torch.cat([each.flatten() for each in gradients])


class Convolutions(OperatorMode):
    def __init__(self):
        super().__init__()
        self.groups = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket is torch.ops.aten.convolution:
            self.groups.add(args[-1])
        elif operator.overloadpacket is torch.ops.aten.convolution_backward:
            self.groups.add(args[-2])
        return operator(*args, **kwargs or {})


@pytest.mark.slow
def test_with_kernels_stylegan2_calls_no_depthwise_convolution(kernels, monkeypatch, device):
    spec, widths = ImageSpec(3, 8, 8), {"channel_max": 8}
    G = StyleGAN2Generator(spec, z_dim=4, w_dim=4, mapping_layers=1, **widths).to(device)
    D = StyleGAN2Discriminator(spec, **widths).to(device)
    with nn.full_precision():
        with nn.reference_operators():
            expected = every_derivative(G, D, 1)
        monkeypatch.delattr(resampling, "_depthwise")  # the only one inside our own operators
        with Convolutions() as seen:
            found = every_derivative(G, D, 1)
    assert seen.groups == {1}
    assert all(error(*pair) < 1e-4 for pair in zip(found, expected, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "settings", "name"),
    [
        (StyleGAN2Generator, {}, "fir"),
        (StyleGAN3Generator, {"layers": 3, "margin": 1}, "filtered_lrelu"),
    ],
)
def test_the_compiler_keeps_the_operators_in_one_graph(generator, settings, name, device):
    from functorch.compile import aot_module_simplified, make_boxed_func

    G, called = generator(ImageSpec(3, 8, 8), w_dim=4, channel_max=8, **settings).to(device), []

    def note(graph, inputs):
        called.append(f"torch.ops.sgan.{name}" in graph.code)
        return make_boxed_func(graph)

    def backend(graph, inputs):
        return aot_module_simplified(graph, inputs, note)

    ws, results = torch.randn(2, G.num_ws, 4, device=device, requires_grad=True), []
    for synthesize in G.synthesize, torch.compile(G.synthesize, backend=backend, fullgraph=True):
        with nn.full_precision():
            results += torch.autograd.grad(synthesize(ws, noise="const").square().sum(), ws)
    assert called == [True, True]  # forward and backward
    assert error(*results) < 1e-4


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_compiler_is_told_the_truth_about_fir(layout):
    x = torch.randn(2, 3, 6, 7).contiguous(memory_format=layout).requires_grad_()
    arguments = x, nn.lowpass(), (2, 1, 2, 1), (1, 2, 0, 3), 4.0, False, layout == torch.channels_last
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    assert set(torch.library.opcheck(resampling._fir, arguments, test_utils=checks).values()) == {"SUCCESS"}


@pytest.mark.gpu
@pytest.mark.parametrize(("side", "channel_base"), [(256, 16384), (1024, 32768)])
@pytest.mark.parametrize("generator", [StyleGAN2Generator, StyleGAN3Generator])
def test_at_the_layer_shapes_of_the_real_networks(generator, side, channel_base):
    """Under `True` a kernel that differs from its reference at any of these shapes raises."""
    pytest.importorskip("triton")
    spec, cuda = ImageSpec(3, side, side), torch.device("cuda")
    with cuda:
        G = generator(spec, channel_base=channel_base)
        D = (
            StyleGAN2Discriminator(spec, channel_base=channel_base)
            if generator is StyleGAN2Generator
            else None
        )
    with nn.choose_kernels(False, cuda):
        stock = every_derivative(G, D, 1)
        with nn.full_precision():
            exact = every_derivative(G, D, 1)
    with nn.choose_kernels(True, cuda):
        found = every_derivative(G, D, 1)
    for ours, theirs, expected in zip(found, stock, exact, strict=True):
        assert error(ours, expected) < 3 * error(theirs, expected)  # both are half precision's rounding


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fir", "bias_act", "filtered_lrelu"])
def test_a_batch_of_more_values_than_32_bits_count(name):
    pytest.importorskip("triton")
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 22 * 2**30:
        pytest.skip("needs 22 GB")
    f, bias = nn.lowpass().cuda(), torch.randn(32, device="cuda")
    operators = {"fir": lambda x: nn.blur(x, f), "bias_act": lambda x: nn.bias_act(x, bias)}
    operator = operators.get(name, NONLINEARITIES["separable"])
    x = torch.randn(66, 1024, 1024, 32, device="cuda", dtype=torch.float16).permute(0, 3, 1, 2)
    with nn.choose_kernels(True, x.device):
        assert torch.equal(operator(x)[-1:], operator(x[-1:]))
