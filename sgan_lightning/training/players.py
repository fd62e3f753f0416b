"""The networks that learn, and their optimisers' steps."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.interfaces import Clock, Optimizer, declares, device_scalar
from sgan_lightning.interfaces.replay import HostInputs


@dataclass
class PlayerState:
    """A network and the plugin that builds its optimiser. Its terms' parameters learn with it."""

    network: nn.Module
    optimizer: Optimizer = field(default_factory=lambda: registry.load("optimizers", "adam")())
    built: torch.optim.Optimizer | None = None

    def build(self, terms: Iterable[nn.Module]) -> torch.optim.Optimizer:
        parameters = dict.fromkeys(p for owner in (self.network, *terms) for p in owner.parameters())
        self.built = self.optimizer.build(list(parameters))
        for group in self.built.param_groups:
            group["kind"] = type(self.built).__name__
        self.built.register_load_state_dict_pre_hook(partial(_keep_settings, type(self.optimizer)))
        return self.built

    def tune(self, lr: float, betas: tuple[float, float]) -> None:
        """Set the coming step's rate and betas. An optimiser that a variant built itself keeps its own."""
        for group in self.built.param_groups if self.built else []:
            self.optimizer.tune(group, lr, betas)


def _keep_settings(plugin: type, optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """Load an optimiser's state but not its settings, which a branch may change. Another kind starts afresh.

    Parameter groups hold both. The settings are the keys that the plugin's or the optimiser's constructor
    names, and the rest is state, such as schedule-free AdamW's count of steps.
    """
    groups = optimizer.state_dict()["param_groups"]
    ours, theirs = (
        [(group.get("kind", "Adam"), len(group["params"])) for group in each]
        for each in (groups, saved["param_groups"])
    )
    if ours != theirs:
        return {"state": {}, "param_groups": groups}
    settings = set(schema.parameters(plugin)).union(
        *(inspect.signature(cls.__init__).parameters for cls in type(optimizer).__mro__)  # type: ignore[misc]
    )
    for group, before in zip(groups, saved["param_groups"], strict=True):
        group |= {key: value for key, value in before.items() if key not in settings}
    return {"state": saved["state"], "param_groups": groups}


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def learning(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for parameter in parameters_of(optimizer) if parameter.requires_grad]


def gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [p.grad for p in learning(optimizer) if p.grad is not None]


def stays_on_device(optimizer: torch.optim.Optimizer) -> bool:
    """Say whether it takes its rate, and `found_inf` to skip a step, as device tensors. Fused Adam does."""
    if parameters_of(optimizer)[0].is_mps:  # there, fused Adam is not known to honour `found_inf`
        return False
    if type(optimizer) in (torch.optim.Adam, torch.optim.AdamW):
        return all(group["fused"] for group in optimizer.param_groups)
    return declares(optimizer, "replayable")


def step_if_finite(optimizer: torch.optim.Optimizer) -> Tensor:
    """Step unless the gradients' norm is not finite, and return that norm."""
    norm = nn.utils.get_total_norm(gradients_of(optimizer))
    if stays_on_device(optimizer):
        optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        with _rates_on_device(optimizer, norm):
            optimizer.step()
    elif norm.isfinite():
        optimizer.step()
    return norm


@contextmanager
def _rates_on_device(optimizer: torch.optim.Optimizer, like: Tensor) -> Iterator[None]:
    """Make the rates tensors for one step. Otherwise they are the numbers that callbacks expect."""
    before = [
        {"lr": group["lr"], "capturable": group.get("capturable", False)} for group in optimizer.param_groups
    ]
    for group in optimizer.param_groups:
        rate = device_scalar(lambda _, group=group: float(group["lr"]), Clock(), like)  # type: ignore[misc]
        group.update(lr=rate.float(), capturable=like.is_cuda and HostInputs.current is not None)
    try:
        yield
    finally:
        for group, settings in zip(optimizer.param_groups, before, strict=True):
            group.update(settings)


@contextmanager
def frozen(parameters: list[Tensor]) -> Iterator[None]:
    """Spare the cost of a player's weight gradients while another learns through it."""
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
