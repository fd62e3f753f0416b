"""The one test that every fast path must pass: kernels, compiled networks and replayed graphs.

A fixed tolerance cannot serve them all, since half precision alone moves some gradients by a tenth and
others by a thousandth. So a fast path is held to the error that the plain path makes on the same input.
"""

import math

import torch
from torch import Tensor

MARGIN = 3  # two ways of rounding the same sums err by about as much as each other
FLOAT32_ERROR = 1e-4  # what adding in another order may cost, where the plain path is float32 itself


class MismatchError(RuntimeError):
    """A fast path gave a wrong result, so it must not be used."""


def relative_error(found: Tensor, exact: Tensor) -> float:
    """Return |found − exact| / |exact| in the L2 norm, or infinity if either holds a non-finite value."""
    found, exact = found.detach().float(), exact.detach().float()
    if not (found.isfinite().all() and exact.isfinite().all()):
        return math.inf
    if torch.equal(found, exact):
        return 0
    largest = exact.abs().max()  # dividing by it keeps the squares within float32's range
    return float(((found - exact) / largest).norm() / (exact / largest).norm()) if largest else math.inf


def require_accurate(
    fast: Tensor, plain: Tensor, exact: Tensor, what: str, *, floor: float = FLOAT32_ERROR
) -> None:
    """Raise `MismatchError` unless the fast result is about as near the exact one as the plain result is.

    Args:
        fast: The fast path's result.
        plain: The plain path's result, in the same precision and from the same inputs and random numbers.
        exact: The plain path's result within `full_precision()`. For work that is all float32, pass `plain`.
        what: What the message calls the result, such as "the generator's gradient".
        floor: A relative error that passes however exact the plain path is.
    """
    require_close(fast, exact, relative_error(plain, exact), what, floor=floor)


def require_close(
    found: Tensor, expected: Tensor, usual: float, what: str, *, floor: float = FLOAT32_ERROR
) -> None:
    """Do the same check, where the plain path's own error was measured elsewhere and is `usual`."""
    if found.shape != expected.shape:
        raise MismatchError(f"{what} has the shape {list(found.shape)}, not {list(expected.shape)}")
    if math.isinf(usual) or not expected.isfinite().all():
        raise MismatchError(f"{what} cannot be checked, because the plain path's result is not finite")
    if not found.isfinite().all():
        raise MismatchError(f"{what} is not finite, though the plain path's is")
    if (error := relative_error(found, expected)) > max(MARGIN * usual, floor):
        raise MismatchError(f"{what} is off by {error:.2%}, where the plain path errs by {usual:.2%}")
