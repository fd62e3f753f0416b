"""Inputs and comparisons that the checks share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sgan_lightning.devices import own_randomness
from sgan_lightning.interfaces import ImageSpec

BATCH = 4


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    with own_randomness(torch.device("cpu"), seed):
        yield


def some_images(spec: ImageSpec, count: int = BATCH, resolution: int | None = None) -> Tensor:
    return torch.rand(count, spec.channels, *spec.size_at(resolution or spec.resolution)) * 2 - 1


def some_labels(spec: ImageSpec, count: int = BATCH) -> Tensor:
    """Return labels that take the classes in turn."""
    if not spec.classes:
        return torch.zeros(count, 0)
    return torch.eye(spec.num_classes)[torch.arange(count) % spec.num_classes]


def close(a: Tensor, b: Tensor) -> bool:
    """Say whether two tensors are equal but for rounding."""
    return a.shape == b.shape and bool((a - b).abs().max() <= 1e-3 * b.abs().max())


def assert_tensor(value: object, shape: Sequence[int], what: str) -> None:
    assert isinstance(value, Tensor), f"{what} must be a tensor, not {type(value).__name__}."
    assert value.shape == tuple(shape), f"{what} must have shape {list(shape)}, not {list(value.shape)}."
    assert value.dtype == torch.float32, f"{what} must be float32, not {value.dtype}."
    assert value.isfinite().all(), f"{what} must be finite."


def assert_gradient(value: Tensor, inputs: Iterable[Tensor], what: str) -> None:
    """Check that some of the inputs get a gradient from the value, and that all they get is finite."""
    inputs = [each for each in inputs if each.requires_grad]
    assert value.requires_grad and inputs, f"No gradient reaches {what}."
    found = [each for each in torch.autograd.grad(value, inputs, allow_unused=True) if each is not None]
    assert all(each.isfinite().all() for each in found), f"The gradient of {what} must be finite."
    assert any(each.any() for each in found), f"No gradient reaches {what}."


def assert_twice_differentiable(output: Tensor, images: Tensor, what: str) -> None:
    """Take R1's two derivatives. The square leaves a second one even where the function is linear."""
    assert output.requires_grad, f"No gradient passes through {what} to the images."
    try:
        (slope,) = torch.autograd.grad(
            (output + 1).square().sum(), images, create_graph=True, allow_unused=True
        )
        assert slope is not None and slope.any(), f"No gradient passes through {what} to the images."
        (curvature,) = torch.autograd.grad(slope.square().sum(), images)
    except RuntimeError as error:
        raise AssertionError(f"Gradient penalties need {what} to be twice differentiable: {error}") from error
    assert curvature.isfinite().all(), f"The second derivative of {what} must be finite."


def state_of(module: nn.Module) -> dict[str, Tensor]:
    state = module.state_dict()
    for name, value in state.items():
        assert isinstance(value, Tensor), f"Saved state must be tensors, and {name} is not one."
    return {name: value.clone() for name, value in state.items()}


def changed_since(state: dict[str, Tensor], module: nn.Module) -> list[str]:
    return [name for name, value in module.state_dict().items() if not torch.equal(value, state[name])]


@contextmanager
def buffers_kept(module: nn.Module) -> Iterator[None]:
    """Check that buffers change in place, since training keeps references to average them."""
    before = dict(module.named_buffers())
    yield
    for name, buffer in module.named_buffers():
        assert buffer is before.get(name), f"The buffer {name} was replaced. Change it in place."
        assert not buffer.requires_grad, f"The buffer {name} holds on to a graph. Detach what goes into it."
