"""Merges layers, left to right, into one plain config."""

import re
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import reduce
from typing import Any

from sgan_lightning.config.layers import Config, ConfigSource, Layer, is_override, read_layers, read_override
from sgan_lightning.config.sections import COLLECTIONS, COMPONENTS, implied_name
from sgan_lightning.errors import UserError

_REFERENCE = re.compile(r"\$\{([\w.-]+)\}")


def compose(arguments: Sequence[ConfigSource], inherit: Callable[[str], Config] | None = None) -> Config:
    """Configs and then overrides, on the `default` config unless one of the configs is a recipe.

    When fine-tuning, each layer's `transfer` section applies just after that layer, and what `inherit`
    takes from the model just after the last built-in layer. So whatever the user wrote wins.
    """
    layers = read_layers([argument for argument in arguments if not is_override(argument)])
    if not any(_is_recipe(layer.config) for layer in layers):
        layers = read_layers(["default"]) + layers
    layers.append(Layer(overrides(str(argument) for argument in arguments if is_override(argument))))
    transfers = [layer.config.pop("transfer", None) or {} for layer in layers]
    if not all(isinstance(transfer, dict) for transfer in transfers):
        raise UserError("transfer: expected a mapping of the settings that apply when fine-tuning.")
    config = resolve(reduce(merge, (layer.config for layer in layers), {}))

    model = config["train"].get("init_from") if isinstance(config.get("train"), dict) else None
    if not isinstance(model, str) or inherit is None:
        return config
    steps = [
        step for layer, transfer in zip(layers, transfers, strict=True) for step in (layer.config, transfer)
    ]
    if builtin := [index for index, layer in enumerate(layers) if layer.builtin]:
        steps.insert(2 * builtin[-1] + 2, inherit(model))
    return resolve(reduce(merge, steps, {}))


def overrides(arguments: Iterable[str]) -> Config:
    """All the overrides as one layer, so that a new plugin's name may come after its settings."""
    return reduce(_overlay, (_spelled_out(read_override(argument)) for argument in arguments), {})


def merge(base: Config, layer: Config) -> Config:
    """`layer` over `base`. Another plugin or a new schedule replaces a node; null removes an entry."""
    merged = deepcopy(base)
    for section, node in _spelled_out(layer).items():
        old = merged.get(section)
        if section in COLLECTIONS and isinstance(node, dict) and isinstance(old, dict):
            for key, entry in node.items():
                if entry is None and old.get(key) is not None:
                    del old[key]
                else:
                    old[key] = _merge_plugin(old.get(key), entry, implied_name(section, key))
        else:
            merged[section] = _merge_plugin(old, node) if section in COMPONENTS else _overlay(old, node)
    return merged


def resolve(config: Config) -> Config:
    """Replace each ${section.key}. Only plain values can be named, so nothing runs and nothing grows."""

    def lookup(key: str, path: str) -> Any:
        value: Any = config
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if not isinstance(value, str | int | float) or "${" in str(value):
            raise UserError(f"{path}: ${{{key}}} must name a number or text that the config sets itself.")
        return value

    def visit(node: Any, path: str) -> Any:
        if isinstance(node, dict):
            return {key: visit(value, f"{path}.{key}".lstrip(".")) for key, value in node.items()}
        if isinstance(node, list):
            return [visit(value, path) for value in node]
        if not isinstance(node, str):
            return node
        if "${" in _REFERENCE.sub("", node) or node.count("${") > 32:
            raise UserError(f"{path}: only references such as ${{train.batch}} are allowed, not resolvers.")
        if whole := _REFERENCE.fullmatch(node):
            return lookup(whole[1], path)
        return _REFERENCE.sub(lambda match: str(lookup(match[1], path)), node)

    return visit(config, "")


def _is_recipe(config: Config) -> bool:
    """A recipe names every part. A file that only swaps some of them builds on the default."""
    nodes = [_spelled_out(config).get(section) for section in COMPONENTS]
    return all(isinstance(node, dict) and "name" in node for node in nodes)


def _spelled_out(layer: Config) -> Config:
    """`loss: hinge` is short for `loss: {name: hinge}`."""

    def named(node: Any) -> Any:
        return {"name": node} if isinstance(node, str) else node

    layer = {key: named(node) if key in COMPONENTS else node for key, node in layer.items()}
    if isinstance(layer.get("optimizers"), dict):
        layer["optimizers"] = {player: named(node) for player, node in layer["optimizers"].items()}
    return layer


def _merge_plugin(old: Any, new: Any, implied: str | None = None) -> Any:
    both = isinstance(old, dict) and isinstance(new, dict)
    renamed = both and "name" in new and new["name"] != old.get("name", implied)
    return deepcopy(new) if renamed else _overlay(old, new)


def _overlay(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)) or {"by", "values"} <= new.keys():
        return deepcopy(new)
    return old | {key: _overlay(old.get(key), value) for key, value in new.items()}
