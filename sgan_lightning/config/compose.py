"""Merges layers, left to right, into one plain config."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias, cast

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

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
_OPENING = re.compile(r"(\\*)(\$\{)")
_ANY_VALUE = {"allow_objects": True}  # data.source may hold a data set


def compose(arguments: Sequence[ConfigSource], inherit: Inherit | None = None) -> Config:
    """Configs and then overrides, on the `default` config unless one of the configs is a recipe.

    When fine-tuning, each layer's `transfer` section applies just after that layer, and what `inherit`
    takes from the model just after the last built-in layer. So whatever the user wrote wins.
    """
    named = read_layers([argument for argument in arguments if not is_override(argument)])
    has_recipe = any(_is_recipe(layer.config) for layer in named)
    named.append(Layer.of(overrides(filter(is_override, arguments))))
    layers = named if has_recipe else read_layers(["default"]) + named
    config = _resolve(_merged(layer.config for layer in layers))

    model = config["train"].get("init_from") if isinstance(config.get("train"), dict) else None
    if not isinstance(model, str) or model == MISSING or inherit is None:
        return config
    builtin_part = _merged(layer.config for layer in named if layer.builtin) if has_recipe else None
    inherited = dict(inherit(model, builtin_part))
    if (recipe := inherited.pop("extends", None)) and not has_recipe:
        layers = read_layers([recipe]) + named
    steps = [step for layer in layers for step in (layer.config, layer.transfer)]
    if builtin := [index for index, layer in enumerate(layers) if layer.builtin]:
        steps.insert(2 * builtin[-1] + 2, inherited)
    return _resolve(_merged(steps))


def overrides(changes: Iterable[ConfigSource]) -> Config:
    """Overrides and dicts as one layer, so that a new plugin's name may come after its settings."""
    layers = (
        read_mapping(change) if isinstance(change, Mapping) else read_override(str(change))
        for change in changes
    )
    return reduce(lambda base, layer: _overlay(base, _spelled_out(layer), renames=False), layers, {})


def merge(base: Config, layer: Config) -> Config:
    """`layer` over `base`. Another plugin or a new schedule replaces a node; null removes an entry."""
    layer = _spelled_out(layer)
    merged = _overlay(base, layer, renames=True)
    for section in COLLECTIONS:
        if isinstance(base.get(section), dict) and isinstance(layer.get(section), dict):
            for key, entry in layer[section].items():
                if entry is None and base[section].get(key) is not None:
                    del merged[section][key]
    return merged


def flatten(node: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _merged(layers: Iterable[Config]) -> Config:
    return reduce(merge, filter(None, layers), {})


def _overlay(base: Config, layer: Config, *, renames: bool) -> Config:
    def kept(old: Any, new: Any, path: tuple[Any, ...]) -> Any:
        """`old` without the nodes that `new` replaces whole."""
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return old if new == MISSING else None
        if {"by", "values"} <= new.keys() or (renames and _names_another_plugin(old, new, path)):
            return None
        return old | {key: kept(old[key], new[key], (*path, key)) for key in old.keys() & new.keys()}

    touched = {key: kept(base[key], layer[key], (key,)) for key in layer if key in base}
    try:
        merged = OmegaConf.merge(*(OmegaConf.create(_escaped(c), flags=_ANY_VALUE) for c in (touched, layer)))
    except OmegaConfBaseException as error:
        raise UserError(f"The configs cannot be merged: {str(error).splitlines()[0]}") from None
    return base | cast(Config, OmegaConf.to_container(merged, resolve=True))


def _names_another_plugin(old: Config, new: Config, path: tuple[Any, ...]) -> bool:
    if len(path) == 2 and path[0] in COLLECTIONS:
        return "name" in new and new["name"] != old.get("name", implied_name(*path))
    return len(path) == 1 and path[0] in COMPONENTS and "name" in new and new["name"] != old.get("name")


def _resolve(config: Config) -> Config:
    """Replace each ${section.key}. Only plain values can be named, so nothing runs and nothing grows."""
    values = dict(flatten(config))
    texts = [(path, str(value)) for path, value in values.items() if "${" in str(value)]
    for path, text in texts:
        if _RESOLVER.search(text) or len(keys := _REFERENCE.findall(text)) > MAX_REFERENCES:
            raise UserError(f"{path}: only references such as ${{train.batch}} are allowed, not resolvers.")
        for key in keys:
            if not isinstance(values.get(key), str | int | float) or _REFERENCE.search(str(values[key])):
                raise UserError(f"{path}: ${{{key}}} must name a number or text that the config sets itself.")
    escaped = _escaped(config, keep_references=True)
    return cast(Config, OmegaConf.to_container(OmegaConf.create(escaped, flags=_ANY_VALUE), resolve=True))


def _escaped(node: Any, *, keep_references: bool = False) -> Any:
    """Escape text so that OmegaConf keeps a folder called `d${x`, and backslashes, as they are."""

    def escape(match: re.Match[str]) -> str:
        is_kept = keep_references and _REFERENCE.match(node, match.start(2))
        return 2 * match[1] + ("${" if is_kept else "\\${")

    if isinstance(node, dict):
        return {key: _escaped(value, keep_references=keep_references) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_escaped(value, keep_references=keep_references) for value in node]
    return _OPENING.sub(escape, node) if type(node) is str else node


def _is_recipe(config: Config) -> bool:
    """A recipe names every part. A file that only swaps some of them builds on the default."""
    nodes = [_spelled_out(config).get(section) for section in COMPONENTS]
    return all(isinstance(node, dict) and "name" in node for node in nodes)


def _spelled_out(layer: Config) -> Config:
    """`loss: hinge` is short for `loss: {name: hinge}`, and likewise for a player's optimiser."""

    def named(node: Any) -> Any:
        return {"name": node} if isinstance(node, str) else node

    layer = {key: named(node) if key in COMPONENTS else node for key, node in layer.items()}
    if isinstance(layer.get("optimizers"), dict):
        layer["optimizers"] = {player: named(node) for player, node in layer["optimizers"].items()}
    return layer
