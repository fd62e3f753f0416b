"""Matches a saved network's weights to a network for other images or classes."""

import re
from dataclasses import replace

import torch
from torch import Tensor

from sgan_lightning.interfaces import Network

State = dict[str, Tensor]


def match_weights(saved: State, classes: tuple[str, ...], network: Network) -> tuple[State, float]:
    """Return the saved values that fit, under the network's names, and their share of the model.

    `classes` are those that `saved` was trained on.
    """
    state, old_names = network.state_dict(), {_position(name): name for name in saved}
    sources = {name: old_names[_position(name)] for name in state if _position(name) in old_names}
    values = {name: saved[source] for name, source in sources.items()}
    if classes and network.spec.classes and classes != network.spec.classes:
        values = _by_class_name(values, classes, network)
    fitting = {name: value for name, value in values.items() if value.shape == state[name].shape}
    matrices = [name for name, value in fitting.items() if value.ndim > 1]
    # A layer's scalars, such as the magnitude of its input, mean nothing without its weights.
    fitting = {
        name: value
        for name, value in fitting.items()
        if value.ndim or any(matrix.startswith(name[: name.rfind(".") + 1]) for matrix in matrices)
    }
    # Take the better side: fewer classes leave much unused, and more pixels add much that is new.
    return fitting, max(_share({sources[name] for name in fitting}, saved), _share(set(fitting), state))


def _position(name: str) -> str:
    """Return the name without an alias-free layer's size and channels, which change with the resolution."""
    return re.sub(r"\b(L\d+)_\d+_\d+\b", r"\1", name)


def _by_class_name(values: State, classes: tuple[str, ...], network: Network) -> State:
    """Move each class's weights to its new index. A new class keeps the network's own.

    A second network with another number of classes shows which axes count them. They come last on each.
    """
    new, values, state = network.spec.classes, dict(values), network.state_dict()
    resized = len(classes) != len(new)
    with torch.random.fork_rng(devices=[]):
        spec = replace(network.spec, classes=classes if resized else (*new, ""))
        other = type(network)(spec, **network.settings)
    old_index = {name: index for index, name in enumerate(classes)}
    kept = [(index, old_index[name]) for index, name in enumerate(new) if name in old_index]
    for name, probe in other.state_dict().items():
        if name not in values or probe.shape == state[name].shape:
            continue
        old, merged = values.pop(name), state[name].clone()
        if old.shape != (probe if resized else merged).shape:
            continue
        axis = next(axis for axis, size in enumerate(probe.shape) if size != merged.shape[axis])
        shared = max(merged.shape[axis] - len(new), 0)  # such as z, where a label is joined to it
        pairs = [(index, index) for index in range(shared)] + [(shared + to, shared + at) for to, at in kept]
        if pairs and merged.shape[axis] == shared + len(new):
            targets, origins = torch.tensor(pairs).unbind(1)
            scale = _gain(other, name) / _gain(network, name) if resized else 1
            moved = old.index_select(axis, origins).to(merged) * scale
            values[name] = merged.index_copy_(axis, targets, moved)
    return values


def _gain(network: Network, name: str) -> float:
    """Return an equalised layer's scale, which depends on its inputs and so perhaps on the classes."""
    layer, _, kind = name.rpartition(".")
    return getattr(network.get_submodule(layer), "weight_gain", 1) if kind == "weight" else 1


def _share(kept: set[str], whole: State) -> float:
    """Return the share of weight matrices and kernels that fit, by size or by count, whichever is less."""
    sizes = {name: value.numel() for name, value in whole.items() if value.ndim > 1}
    found = [size for name, size in sizes.items() if name in kept]
    return min(sum(found) / sum(sizes.values()), len(found) / len(sizes))
