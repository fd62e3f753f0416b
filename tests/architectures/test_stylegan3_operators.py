import pytest
import torch

from conformance import assert_matches, read_vectors
from sgan_lightning.nn import full_precision, modulated_conv2d, reference_operators
from sgan_plugins.architectures.stylegan3 import banded, nonlinearity
from sgan_plugins.architectures.stylegan3.banded import separable_terms
from sgan_plugins.architectures.stylegan3.nonlinearity import FilteredLeakyReLU, design_lowpass


@pytest.fixture(params=["fast", "reference"])
def cases(request, shared, device):
    """The parameters and tensors of each official case of an operator."""
    vectors, metadata = read_vectors(shared, "ops", device)

    def find(op):
        names = [name for name, case in metadata["cases"].items() if case["op"] == op]
        assert names
        for name in names:
            tensors = {
                key.split(".")[1]: value for key, value in vectors.items() if key.startswith(f"{name}.")
            }
            yield metadata["cases"][name], tensors

    with full_precision(), reference_operators() if request.param == "reference" else torch.no_grad():
        yield find


def test_official_filters(cases):
    for case, t in cases("design"):
        f = design_lowpass(case["numtaps"], case["cutoff"], case["width"], case["fs"], radial=case["radial"])
        assert_matches(f, t["y"].cpu())


def test_official_modulated_convolutions(cases):
    for case, t in cases("modconv3"):
        settings = {
            "gain": t["input_gain"],
            "demodulate": case["demodulate"],
            "padding": t["w"].shape[-1] - 1,
        }
        assert_matches(modulated_conv2d(t["x"], t["w"], t["s"], **settings), t["y"])


def test_official_filtered_nonlinearities(cases):
    for case, t in cases("filtered_lrelu"):
        filters = [t.get(name, torch.ones(1)).cpu().double() for name in ("fu", "fd")]
        settings = {key: value for key, value in case.items() if key != "op"}
        assert_matches(FilteredLeakyReLU(*filters, **settings)(t["x"] + t["b"][:, None, None]), t["y"])


def derivatives(function, *inputs):
    """The value, the gradients of a loss, and the gradients of a penalty on those."""
    inputs = [x.clone().requires_grad_() for x in inputs]
    y = function(*inputs)
    first = torch.autograd.grad(y.sin().sum(), inputs, create_graph=True)
    return y, first, torch.autograd.grad(sum(g.square().sum() for g in first), inputs)


def assert_equals_reference(function, *inputs):
    with reference_operators():
        expected = derivatives(function, *inputs)
    torch.testing.assert_close(derivatives(function, *inputs), expected, rtol=1e-9, atol=1e-9)


SINC, JINC = design_lowpass(12, 6, 8, 32), design_lowpass(12, 6, 4, 32, radial=True)
OPERATORS = {
    "separable": FilteredLeakyReLU(SINC, SINC, 2, 2, (9, 8, 9, 8)),
    "radial and clamped": FilteredLeakyReLU(SINC, JINC, 2, 2, (11, 10, 11, 10), clamp=0.1),
    "doubling and cropped": FilteredLeakyReLU(design_lowpass(24, 4, 8, 64), SINC, 4, 2, (-6, -9, -6, -9)),
    "padded past the filter": FilteredLeakyReLU(SINC, SINC, 2, 2, (40, 0, -3, 40)),
    "lopsided": FilteredLeakyReLU(SINC[:7], JINC[1:4, 2:7], 3, 1, (5, 2, -1, 4), gain=1.3, slope=0.1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_banded_products_equal_the_reference(name, device):
    assert_equals_reference(OPERATORS[name], torch.randn(2, 3, 15, 18, dtype=torch.float64, device=device))


@pytest.mark.parametrize("shape", [(5, 3), (2, 19)], ids=["several images", "part of an image"])
@pytest.mark.parametrize("strip", [5, 128])
def test_blocking_changes_nothing(monkeypatch, shape, strip):
    monkeypatch.setattr(banded, "CPU_BLOCKING", (strip, 1))
    monkeypatch.setattr(banded, "_plan", banded.BandedPlan)
    assert_equals_reference(OPERATORS["radial and clamped"], torch.randn(*shape, 6, 7, dtype=torch.float64))


def test_the_compiler_is_told_the_truth_about_the_operators():
    description, x = OPERATORS["lopsided"].description, torch.randn(2, 3, 6, 7, requires_grad=True)
    results = torch.library.opcheck(
        nonlinearity.filtered_lrelu,
        (x, description),
        test_utils=("test_schema", "test_autograd_registration", "test_faketensor"),
    )
    assert set(results.values()) == {"SUCCESS"}


def test_only_the_input_is_kept_for_the_backward_pass():
    x, kept = torch.randn(2, 3, 16, 16, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda _: None):
        OPERATORS["radial and clamped"](x)
    assert kept == [x.numel()]


def test_a_radial_filter_is_a_few_separable_ones():
    f = design_lowpass(12, 4, 8, 32, radial=True)
    vertical, horizontal = separable_terms(f, 1e-5)
    assert len(vertical) == 3
    assert_matches(vertical.T @ horizontal, f, 1e-5)


def test_a_radial_filter_of_odd_length_peaks_at_its_centre():
    f = design_lowpass(5, 4, 8, 32, radial=True)
    assert f.isfinite().all() and f.argmax() == 12


@pytest.mark.parametrize(("kernel", "demodulate"), [(3, True), (1, True), (1, False)])
def test_modulation_equals_the_reference(kernel, demodulate, device):
    shapes = (3, 4, 5, 6), (5, 4, kernel, kernel), (3, 4), (5,)
    inputs = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    settings = {"gain": inputs[0].new_tensor(0.7), "demodulate": demodulate, "padding": kernel - 1}
    assert_equals_reference(lambda x, w, s, b: modulated_conv2d(x, w, s, bias=b, **settings), *inputs)
