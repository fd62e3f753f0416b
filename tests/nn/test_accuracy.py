import pytest
import torch

from sgan_lightning.nn import MismatchError, require_accurate


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_a_fast_path_may_err_about_as_much_as_the_plain_one(scale):
    exact = scale * torch.randn(1000)
    plain = exact.bfloat16()
    require_accurate(exact * 1.003, plain, exact, "it")
    with pytest.raises(MismatchError, match=r"it is off by 1.00%, where the plain path errs by 0.1\d%"):
        require_accurate(exact * 1.01, plain, exact, "it")


def test_in_float32_only_the_order_of_sums_may_differ():
    exact = torch.randn(1000)
    require_accurate(exact * 1.00001, exact, exact, "it")
    require_accurate(exact * 0, exact * 0, exact * 0, "it")
    require_accurate(exact[:0], exact[:0], exact[:0], "it")
    for fast, right in (exact * 1.001, exact), (exact, exact * 0), (exact[1:], exact):
        with pytest.raises(MismatchError):
            require_accurate(fast, right, right, "it")


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("broken", [{0}, {1}, {2}, {0, 1}, {0, 1, 2}], ids=str)
def test_results_that_are_not_finite_are_never_equal(value, broken):
    results = [torch.tensor([1, value if index in broken else 1.0]) for index in range(3)]
    with pytest.raises(MismatchError, match="not finite"):
        require_accurate(*results, "it")
