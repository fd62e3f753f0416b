"""Watches every operator that runs. PyTorch's means for that are private, so only this file names them."""

from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode as OperatorMode
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["OperatorMode", "aliases", "tensors_in"]


def tensors_in(result: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]


def aliases(arguments: Any) -> Any:
    """Return tensors on the same memory, whose shapes no later in-place view can change."""
    return tree_map_only(Tensor, Tensor.detach, arguments)
