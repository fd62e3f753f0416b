"""L-BFGS (Liu and Nocedal, 1989) for a batch of separate problems, which PyTorch's would treat as one."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

HISTORY = 50
FIRST_STEP = 0.03  # the root mean square of the first move, before any curvature is known


def minimize(losses: Callable[[Tensor], Tensor], x: Tensor, steps: int) -> Tensor:
    """Lower `losses`, which gives [N] for x [N, D], with `steps` evaluations of it. Return the best x.

    A move that does not lower its row's loss is taken back, and the next is shorter. That is the line search.
    """
    history = deque[tuple[Tensor, Tensor, Tensor]](maxlen=HISTORY)
    best, slope = torch.full_like(x[:, :1], torch.inf), torch.zeros_like(x)
    trial, length, scale = x, torch.ones_like(best), torch.zeros_like(best)
    for step in range(steps):
        with torch.enable_grad():
            loss = losses(point := trial.detach().requires_grad_())
            gradient = torch.autograd.grad(loss.sum(), point)[0].nan_to_num(0, 0, 0)
        if step:
            move, change = trial - x, gradient - slope
            is_convex = (curvature := _dot(move, change)) > 1e-20
            history.append((move, change, (1 / curvature).where(is_convex, 0)))
            scale = (curvature / _dot(change, change)).where(is_convex, scale)
        else:
            scale = FIRST_STEP * (gradient.square().mean(1, keepdim=True) + 1e-30).rsqrt()
        is_better = loss.detach()[:, None] < best
        x, slope, best = (
            trial.where(is_better, x),
            gradient.where(is_better, slope),
            best.fmin(loss.detach()[:, None]),
        )
        length = (2 * length).clamp(max=1).where(is_better, length / 3)
        trial = x - length * _newton_step(slope, history, scale)
    return x


def _newton_step(slope: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]], scale: Tensor) -> Tensor:
    """Multiply the gradient by the inverse Hessian that the history implies, by the two-loop recursion."""
    shares = []
    for move, change, weight in reversed(history):
        shares.append(weight * _dot(move, slope))
        slope = slope - shares[-1] * change
    step = scale * slope
    for move, change, weight in history:
        step = step + (shares.pop() - weight * _dot(change, step)) * move
    return step


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
