"""A pretrained timm network as a fixed function of images."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation.extractors import find_timm_model
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.interfaces import ImageSpec, LocalPath
from sgan_lightning.nn import working_dtype
from sgan_lightning.nn.modes import wants_own_backward

SMALL_CNN = "efficientnet_b0.ra_in1k"
SMALL_VIT = "deit_tiny_patch16_224.fb_in1k"


@dataclass(frozen=True)
class BackboneSettings:
    model: str  # a timm name
    size: PositiveInt | None = None  # the side it sees; by default twice the images', from 64 to 224
    taps: tuple[NonNegativeInt, ...] | None = None  # a CNN's scales or a ViT's blocks; by default four
    weights: LocalPath | None = None  # a local file, in place of the download
    pretrained: bool = True  # false gives fixed random weights, and downloads nothing


BackboneChoice: TypeAlias = BackboneSettings | str


def settings_of(choice: BackboneChoice) -> BackboneSettings:
    """Return a backbone's settings, which may be given as its timm name alone."""
    return BackboneSettings(choice) if isinstance(choice, str) else choice


class Backbone(nn.Module):
    """A frozen network that follows its owner's device and type, but stays out of its `state_dict`.

    A network has no input for transparency, so it sees alpha as a second, grey image, whose features
    follow those of the colours.
    """

    network: Any
    mean: Tensor
    std: Tensor

    def __init__(self, spec: ImageSpec, choice: BackboneChoice, *, half: bool = False) -> None:
        super().__init__()
        settings = settings_of(choice)
        self.name, self.may_use_half = settings.model, half
        self.size = settings.size or min(max(2 * spec.resolution, 64), 224)
        self.views = 2 if spec.channels == 4 else 1
        with own_randomness(torch.device("cpu"), 0):
            network = create_timm(settings, self.size)
        _replace_hard_sigmoids(network)
        # Not a submodule, so no optimiser, checkpoint, `train()` or `requires_grad_()` can reach it.
        self.__dict__["network"] = network.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        mean, std = torch.tensor([network.pretrained_cfg[key] for key in ("mean", "std")])[..., None, None]
        self.register_buffer("mean", 2 * mean - 1, persistent=False)  # for images in [-1, 1]
        self.register_buffer("std", 2 * std, persistent=False)

        with _AttentionWatch() as watch:
            levels = self._probe()
        self.attends = watch.seen
        self.is_flat = levels[0][1] == levels[-1][1]  # one scale throughout, as in a ViT
        self.taps = self._choose_taps(settings.taps, len(levels))
        self.shapes = [(levels[tap][0] * self.views, levels[tap][1]) for tap in self.taps]  # channels, side

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature map at each tap, shallowest first. With `half` a GPU may give bfloat16."""
        x = self._prepare(images)
        maps = _twice_differentiable(self._maps, x) if self.attends else self._maps(x)
        return [torch.cat(x.chunk(self.views), 1) for x in maps] if self.views > 1 else maps

    def embed(self, images: Tensor) -> Tensor:
        """Return the last tap's mean over positions, [N, channels]."""
        return self(images)[-1].mean((2, 3))

    def classify(self, images: Tensor) -> Tensor:
        """Return the logits of the classes that it was trained on."""
        return self.network(self._prepare(images[:, :3]))

    def _maps(self, x: Tensor) -> list[Tensor]:
        dtype = working_dtype(x, self.may_use_half, float16=False)  # its small gradients would vanish
        # Autocast keeps the norms in float32.
        with nullcontext() if dtype == x.dtype else torch.autocast(x.device.type, dtype, cache_enabled=False):
            maps = self.network.forward_intermediates(
                x, indices=self.taps, stop_early=True, intermediates_only=True
            )
        return [each.to(dtype) for each in maps]

    def _prepare(self, images: Tensor) -> Tensor:
        if images.shape[1] == 4:
            images = torch.cat([images[:, :3], images[:, 3:].expand(-1, 3, -1, -1)])
        fixed = self.is_flat or self.network.pretrained_cfg.get("fixed_input_size")
        if fixed or min(images.shape[2:]) < self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bilinear")
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def _probe(self) -> list[tuple[int, int]]:
        """Find the channels and side of every level that can be tapped."""
        if not hasattr(self.network, "forward_intermediates"):
            raise UserError(f"timm gives no inner feature maps of {self.name}. Choose another backbone.")
        blank = torch.zeros(1, 3, self.size, self.size)
        try:
            maps = self.network.forward_intermediates(blank, intermediates_only=True)
        except (AssertionError, RuntimeError) as error:
            raise UserError(
                f"{self.name} cannot take {self.size} px images ({error}). Change the backbone's `size`."
            ) from None
        return [(x.shape[1], x.shape[2]) for x in maps]

    def _choose_taps(self, asked: tuple[int, ...] | None, levels: int) -> list[int]:
        if asked is None:
            quarters = {max(levels * quarter // 4 - 1, 0) for quarter in (1, 2, 3, 4)}
            return sorted(quarters) if self.is_flat else list(range(levels))[-4:]
        if not asked or list(asked) != sorted(set(asked)) or asked[-1] >= levels:
            raise UserError(f"The taps of {self.name} must rise, from 0 to {levels - 1}; got {list(asked)}.")
        return list(asked)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.network._apply(fn)
        return super()._apply(fn, recurse)


class _AttentionWatch(TorchFunctionMode):
    seen = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen |= "attention" in getattr(function, "__name__", "")
        return function(*args, **kwargs or {})


def create_timm(settings: BackboneSettings, size: int) -> Any:
    """Build the timm network that the settings name, for images of `size`."""
    import timm

    try:
        model, origin = find_timm_model(settings.model)
    except UserError:
        hint = suggest(settings.model, timm.list_pretrained())
        raise UserError(
            f"'{settings.model}' is not a pretrained timm model. "
            + (hint if hint.endswith("?") else "`timm.list_pretrained()` names them.")
        ) from None
    config: Any = timm.get_pretrained_cfg(model)
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    if not settings.pretrained or torch.get_default_device().type == "meta":
        return timm.create_model(model, **options)
    with Weights(model, origin, settings.weights).loading() as state:
        overlay = {"state_dict": state, "custom_load": False}
        return timm.create_model(model, pretrained=True, pretrained_cfg_overlay=overlay, **options)


def _replace_hard_sigmoids(network: nn.Module) -> None:
    """Swap PyTorch's hard sigmoid, which has no second derivative, for timm's version of it."""
    from timm.layers import HardSigmoid

    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Hardsigmoid):
            network.set_submodule(name, HardSigmoid())


def _twice_differentiable(frozen: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> list[Tensor]:
    """Run a network in which nothing learns or is random, in a way that a gradient penalty can differentiate.

    Fused attention has no second derivative, so a penalty's backward pass runs the network again unfused.
    """
    results = frozen(x)
    return list(_Rerun.apply(frozen, x, *results) if wants_own_backward(x) else results)


class _Rerun(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frozen: Any, x: Tensor, *results: Tensor) -> tuple[Tensor, ...]:
        ctx.frozen = frozen
        ctx.save_for_backward(x)
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, None, *grads
        x = ctx.saved_tensors[0].view_as(ctx.saved_tensors[0])  # so that x's hooks do not fire twice
        with sdpa_kernel(SDPBackend.MATH):
            results = ctx.frozen(x)
        return None, *torch.autograd.grad(results, x, grads, create_graph=True), *[None] * len(grads)
