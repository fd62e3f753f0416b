"""Muon with no host synchronisation. PyTorch's and timm's cannot be replayed as a CUDA graph."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.nn import quickest_dtype

NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # Jordan et al. (2024)


def orthogonalize(x: Tensor) -> Tensor:
    """Bring the singular values of matrices [N, rows, columns] near to 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    a, b, c = NEWTON_SCHULZ
    y = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)).to(quickest_dtype(x))
    for _ in range(5):
        gram = y @ y.mT
        y = torch.baddbmm(y, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), y, beta=a)
    return y.to(x.dtype)


class FusedMuon(torch.optim.AdamW):
    """Like fused Adam, it takes a rate that is a tensor, and skips a step if `found_inf` is 1."""

    replayable = True

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        gradients = {}
        for group in self.param_groups:
            alike = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.ndim > 1:
                    alike[parameter.shape].append(parameter)
                    gradients[parameter] = parameter.grad
            for parameters in alike.values():
                self._step_matrices(parameters, group)
        for parameter in gradients:  # so that Adam passes over them
            parameter.grad = None
        super().step()
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        return loss

    def _step_matrices(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for parameter in parameters:
            if not self.state[parameter]:  # Adam's loading of a state needs a step count
                self.state[parameter].update(
                    step=parameter.new_zeros([]), momentum=torch.zeros_like(parameter)
                )
        go = 1 - getattr(self, "found_inf", 0)
        momenta = [_rows(self.state[parameter]["momentum"]) for parameter in parameters]
        gradients = torch.stack([_rows(parameter.grad) for parameter in parameters]).nan_to_num_(0, 0, 0)
        momentum = torch.stack(momenta).lerp_(gradients, go * (1 - group["momentum"]))
        torch._foreach_copy_(momenta, momentum.unbind())
        steps = orthogonalize(gradients.lerp_(momentum, group["momentum"]).flatten(2))  # Nesterov's
        rate = go * group["lr"]
        steps *= rate * (group["scale"] * max(steps.shape[1:]) ** 0.5)
        if group["weight_decay"]:
            torch._foreach_mul_(parameters, 1 - rate * group["weight_decay"])
        torch._foreach_sub_(list(map(_rows, parameters)), steps.reshape(momentum.shape).unbind())


def _rows(x: Tensor) -> Tensor:
    """View a weight in the order that channels-last kernels have in memory."""
    return x.movedim(1, -1)
