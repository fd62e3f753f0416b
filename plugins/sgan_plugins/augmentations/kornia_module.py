"""Any of Kornia's augmentations for images, by name."""

import inspect
from typing import Any

import kornia.augmentation as K
import torch
from pydantic import JsonValue
from torch import Tensor, nn

from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import Augmentation, Clock, ImageSpec
from sgan_plugins.augmentations.sampling import twice_differentiable_sampling

MODULES: dict[str, type[nn.Module]] = {
    name: member
    for name, member in inspect.getmembers(K, inspect.isclass)
    if issubclass(member, K.AugmentationBase2D | K.MixAugmentationBaseV2) and "Base" not in name
}


class KorniaModule(Augmentation):
    """A `kornia.augmentation` module. It is tried once at the start, so one that cannot train fails early.

    Args:
        module: Which class of kornia.augmentation to use, such as RandomAffine.
        args: The arguments of its constructor. Pixel values among them are on Kornia's scale, 0 to 1.
    """

    def __init__(self, spec: ImageSpec, *, module: str, args: dict[str, JsonValue] | None = None) -> None:
        super().__init__()
        kind = _find(module)
        known = inspect.signature(kind).parameters
        for key in args or {}:
            if key not in known:
                raise UserError(f"Kornia's {module} has no argument '{key}'. {suggest(key, known)}")
        always = {"p": 1.0} if "p" in known else {}
        try:
            arguments = {key: _convert(value, known[key].annotation) for key, value in (args or {}).items()}
            self.module = kind(**arguments)
            _check_derivatives(kind(**arguments | always), spec)
        except Exception as error:  # Kornia reports bad arguments with many types
            raise UserError(f"Kornia's {module} cannot be used with these settings: {error}") from error

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        return _augment(self.module, images)


def _augment(module: nn.Module, images: Tensor) -> Tensor:
    # Generated pixels can overshoot [-1, 1], where Kornia's intensity transforms are undefined. Clipping
    # would hide that from the discriminator, so the overshoot goes round them.
    inside = images.clamp(-1, 1) if isinstance(module, K.IntensityAugmentationBase2D) else images
    with twice_differentiable_sampling():
        augmented = 2 * module((inside + 1) / 2) - 1
    if augmented.shape != images.shape:
        raise UserError(
            f"{type(module).__name__} turns images of shape {list(images.shape[1:])} into "
            f"{list(augmented.shape[1:])}, and the discriminator needs them to keep their shape."
        )
    return augmented if inside is images else augmented + (images - inside)


def _find(name: str) -> type[nn.Module]:
    if name == "RandomDissolving":  # hands its arguments to a loader that can fetch and run code
        raise UserError("Kornia's RandomDissolving downloads a diffusion model and is not differentiable.")
    if name not in MODULES:
        raise UserError(f"Kornia has no augmentation '{name}' for images. {suggest(name, MODULES)}")
    return MODULES[name]


def _check_derivatives(module: nn.Module, spec: ImageSpec) -> None:
    """Take R1's two derivatives through the module, leaving the run's random numbers alone."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        images = torch.randn(4, spec.channels, spec.height, spec.width, requires_grad=True)
        energy = _augment(module, images.tanh()).square().sum()
        (gradient,) = torch.autograd.grad(energy, images, create_graph=True)
        if gradient.flatten(1).any(1).sum() <= len(images) / 2:  # a few may have drawn the identity
            raise ValueError("no gradient passes through it, so the generator could not learn.")
        gradient.square().sum().backward()


def _convert(value: JsonValue, annotation: Any = None) -> Any:
    """Turn YAML's lists into the tuples or tensors that Kornia often insists on."""
    if annotation is Tensor:
        return torch.tensor(value, dtype=torch.float32)
    return tuple(_convert(item) for item in value) if isinstance(value, list) else value
