"""Merges layers, left to right, into one plain config."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, TypeAlias

from omegaconf import MISSING

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.layers import (
    Config,
    ConfigSource,
    Layer,
    is_override,
    read_layers,
    read_mapping,
    read_override,
)
from sgan_lightning.config.sections import COLLECTIONS, COMPONENTS, implied_name
from sgan_lightning.errors import UserError

# Given a MODEL, and the built-in configs that name a recipe if any do: the settings that default to the
# model's. Without such configs, its `extends` may name the recipe that suits the model.
Inherit: TypeAlias = Callable[[str, Config | None], Config]

MAX_REFERENCES = 32  # in one value
_REFERENCE = re.compile(r"\$\{(seed|[\w-]+(?:\.[\w-]+)+)\}")
_RESOLVER = re.compile(r"\$\{[\w.]+:.*\}")


def compose(arguments: Sequence[ConfigSource], inherit: Inherit | None = None) -> Config:
    """Merge the configs and then the overrides. Unless a config is a recipe, they build on `default`.

    When fine-tuning, each layer's `transfer` section applies just after that layer, and what `inherit`
    takes from the model just after the last built-in layer. So whatever the user wrote wins.
    """
    named = read_layers([argument for argument in arguments if not is_override(argument)])
    has_recipe = any(_is_recipe(layer.config) for layer in named)
    named.append(Layer.of(overrides(filter(is_override, arguments))))
    layers = named if has_recipe else read_layers(["default"]) + named
    config = _resolve(_merged(layers))

    model = config["train"].get("init_from") if isinstance(config.get("train"), dict) else None
    if not isinstance(model, str) or model == MISSING or inherit is None:
        return config
    builtin_part = _merged(layer for layer in named if layer.builtin) if has_recipe else None
    inherited = dict(inherit(model, builtin_part))
    if (recipe := inherited.pop("extends", None)) and not has_recipe:
        layers = read_layers([recipe]) + named
    steps = [step for layer in layers for step in (layer, Layer(layer.transfer, {}, layer.builtin))]
    if builtin := [index for index, layer in enumerate(layers) if layer.builtin]:
        steps.insert(2 * builtin[-1] + 2, Layer(inherited, {}, builtin=True))
    return _resolve(_merged(steps))


def overrides(changes: Iterable[ConfigSource]) -> Config:
    """Join overrides and dicts into one layer, so that a new plugin's name may come after its settings."""
    layers = (
        read_mapping(change) if isinstance(change, Mapping) else read_override(str(change))
        for change in changes
    )
    return reduce(lambda base, layer: _overlay(base, _spelled_out(layer)), layers, {})


def merge(base: Config, layer: Config, *, carry: bool = True) -> Config:
    """Lay `layer` over `base`. A new schedule replaces the old, and null removes a collection's entry.

    A plugin with a new name starts from its own defaults, and with `carry`, from the earlier settings that
    mean the same to it.
    """
    base, layer = dict(base), _spelled_out(layer)
    for section in base.keys() & layer.keys():
        old, new = base[section], layer[section]
        if section in COMPONENTS:
            base[section] = _before_renaming(COMPONENTS[section], old, new, None, carry)
        elif section in COLLECTIONS and isinstance(old, dict) and isinstance(new, dict):
            removed = {key for key in new if new[key] is None and old.get(key) is not None}
            layer[section] = {key: entry for key, entry in new.items() if key not in removed}
            base[section] = {
                key: _before_renaming(section, entry, new.get(key), implied_name(section, key), carry)
                for key, entry in old.items()
                if key not in removed
            }
    return _overlay(base, layer)


def flatten(node: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted path."""
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _merged(layers: Iterable[Layer]) -> Config:
    """Merge the layers. Recipes and built-in configs give their plugins in full, so nothing is carried."""
    config: Config = {}
    for layer in layers:
        config = merge(config, layer.config, carry=not (layer.builtin or _is_recipe(layer.config)))
    return config


def _overlay(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict) and not {"by", "values"} <= new.keys():
        return old | {key: _overlay(old[key], value) if key in old else value for key, value in new.items()}
    return old if new == MISSING else new


def _before_renaming(group: str, old: Any, new: Any, implied: str | None, carry: bool) -> Any:
    """Return what stays of a plugin's settings if `new` names another plugin.

    Networks share the meaning of settings such as `channel_base`, and a subclass shares its parent's.
    """
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old
    if new.get("name", MISSING) in (MISSING, earlier := old.get("name", implied)):
        return old
    kept = {}
    if carry and earlier in registry.names(group) and new["name"] in registry.names(group):
        cls = registry.load(group, new["name"])
        if group in ("generators", "discriminators") or issubclass(cls, registry.load(group, earlier)):
            for name in old.keys() & schema.parameters(cls).keys():
                with suppress(ValueError):
                    if "${" not in str(old[name]):
                        schema.parameters(cls)[name].parse(old[name])
                    kept[name] = old[name]
    return kept


def _resolve(config: Config) -> Config:
    """Replace each ${section.key}. Only plain values can be named, so nothing runs and nothing grows."""
    values = dict(flatten(config))

    def look_up(key: str, path: str) -> Any:
        if not isinstance(values.get(key), str | int | float) or _REFERENCE.search(str(values[key])):
            raise UserError(f"{path}: ${{{key}}} must name a number or text that the config sets itself.")
        return values[key]

    def resolved(node: Any, path: str) -> Any:
        if isinstance(node, dict):
            return {key: resolved(value, f"{path}.{key}".lstrip(".")) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [resolved(value, path) for value in node]
        if type(node) is not str:
            return node
        if _RESOLVER.search(node) or len(_REFERENCE.findall(node)) > MAX_REFERENCES:
            raise UserError(f"{path}: only references such as ${{train.batch}} are allowed, not resolvers.")
        if whole := _REFERENCE.fullmatch(node):
            return look_up(whole[1], path)
        return _REFERENCE.sub(lambda found: str(look_up(found[1], path)), node)

    return resolved(config, "")


def _is_recipe(config: Config) -> bool:
    """Return whether a config names every part, as a recipe does."""
    nodes = [_spelled_out(config).get(section) for section in COMPONENTS]
    return all(isinstance(node, dict) and "name" in node for node in nodes)


def _spelled_out(layer: Config) -> Config:
    """Expand `loss: hinge` to `loss: {name: hinge}`, and likewise a player's optimiser."""

    def named(node: Any) -> Any:
        return {"name": node} if isinstance(node, str) else node

    layer = {key: named(node) if key in COMPONENTS else node for key, node in layer.items()}
    if isinstance(layer.get("optimizers"), dict):
        layer["optimizers"] = {player: named(node) for player, node in layer["optimizers"].items()}
    return layer
