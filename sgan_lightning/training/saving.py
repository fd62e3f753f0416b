"""Describes a module by its parts' names and settings, and builds one from such a description."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.sections import COMPONENTS
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import ImageSpec, Network, Part
from sgan_lightning.models.saved import describe
from sgan_lightning.training.passes import Parts
from sgan_lightning.training.phases import ADVERSARIES

COLLECTIONS = ("regularizers", "augmentations")


def describe_module(variant: Part, module: Parts) -> dict[str, Any]:
    """Describe the networks as a model file does, and the other parts as a config does."""

    def entry(network: Network) -> dict[str, Any]:
        return dict(zip(("name", "settings"), describe(network), strict=True))

    networks = {role: entry(getattr(module, role)) for role in ADVERSARIES}
    networks["networks"] = {name: entry(network) for name, network in added_networks(module).items()}
    parts = {"variant": describe_part("variants", variant), "loss": describe_part("losses", module.loss)}
    for group in COLLECTIONS:
        parts[group] = {key: describe_part(group, part) for key, part in getattr(module, group).items()}
    optimizers = {
        name: describe_part("optimizers", player.optimizer) for name, player in module.players.items()
    }
    return {"spec": asdict(module.generator.spec), **networks, "parts": parts | {"optimizers": optimizers}}


def added_networks(module: Parts) -> dict[str, Network]:
    """Return the networks of the players that a variant has added, if they are installed plugins."""
    added = {name: player.network for name, player in module.players.items() if name not in ADVERSARIES}
    return {
        name: network
        for name, network in added.items()
        if isinstance(network, Network) and registry.name_of("networks", type(network))
    }


def describe_part(group: str, part: Part) -> dict[str, Any]:
    """Return a part's name and settings. The name is None unless it is a plugin with plain settings."""
    cls: type = type(part)
    known = schema.parameters(cls)
    settings = {name: part._keywords.get(name, parameter.default) for name, parameter in known.items()}
    try:
        return {"name": registry.name_of(group, cls)} | schema.plain(settings)
    except ValueError:
        return {"name": None}


def rebuild(cls: type, header: dict[str, Any], given: dict[str, Any]) -> Any:
    """Build the module that a checkpoint's header describes, without its weights."""
    spec = ImageSpec(**header["spec"] | {"classes": tuple(header["spec"]["classes"])})
    saved = header.get("parts") or header["about"].get("config") or {}
    networks = {role: {"name": header[role]["name"], **header[role]["settings"]} for role in ADVERSARIES}
    return assemble(cls, saved | networks, spec, **given)


def assemble(cls: type, config: dict[str, Any], spec: ImageSpec, /, **given: Any) -> Any:
    """Build a module from its parts' names and settings, as a config or a checkpoint holds them.

    The module is the config's variant if that is a `cls`. `given` replaces parts, or the variant's settings.
    """

    def build(group: str, entry: dict[str, Any], key: str | None = None) -> Any:
        settings = dict(entry)
        name = settings.pop("name", key)
        return schema.build(group, name, settings, spec) if name in registry.names(group) else None

    parts, unknown = [], []
    for role in (*ADVERSARIES, "loss"):
        parts.append(given.pop(role) if role in given else build(COMPONENTS[role], config.get(role, {})))
        if parts[-1] is None:
            raise _needs(role)
    for group in COLLECTIONS:
        entries = {} if group in given else config.get(group, {})
        built = {key: build(group, entry, key) for key, entry in entries.items()}
        unknown += [(group, key) for key, part in built.items() if part is None]
        parts.append(given.pop(group, {key: part for key, part in built.items() if part is not None}))

    settings = dict(config.get("variant", {}))
    name = settings.pop("name", None)
    if name and issubclass(variant := registry.load("variants", name), cls):
        cls = variant
    module = schema.construct(cls, settings | given, *parts, path="variant")
    for group, key in unknown:
        if key not in getattr(module, group):  # the variant may have added it itself
            raise _needs(group)
    for player, entry in config.get("optimizers", {}).items():
        if player not in module.players:
            raise UserError(
                f"optimizers.{player}: there is no such player. {suggest(player, module.players)}"
            )
        module.players[player].optimizer = build("optimizers", entry) or module.players[player].optimizer
    return module


def _needs(argument: str) -> UserError:
    return UserError(
        f"The checkpoint does not name an installed plugin for its {argument}. Install it, or pass your "
        f"own: load_from_checkpoint(path, {argument}=...)."
    )


def matching_state(saved: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fit a checkpoint's state to a module whose objective may have changed, though not its networks."""
    for key in saved.keys() | fresh.keys():
        fits = key in saved and key in fresh and saved[key].shape == fresh[key].shape
        now_grows = key not in saved and key.partition(".")[2] == "_extra_state"  # see `Growable`
        if not (fits or now_grows) and key.startswith(("generator.", "discriminator.")):
            raise UserError(
                f"The checkpoint's networks differ from these, at {key}. "
                "To carry weights into another architecture, use train.init_from."
            )
    return {key: saved.get(key, value) for key, value in fresh.items()}
