"""A module's parts as names and settings in a checkpoint, and the module built again from them."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Part
from sgan_lightning.models.saved import describe
from sgan_lightning.training.passes import Parts
from sgan_lightning.training.phases import ADVERSARIES

COLLECTIONS = ("regularizers", "augmentations")


def describe_module(variant: Part, module: Parts) -> dict[str, Any]:
    """The networks as in a model file, and the other parts as in a config."""
    networks = {
        role: dict(zip(("name", "settings"), describe(getattr(module, role)), strict=True))
        for role in ADVERSARIES
    }
    return {"spec": asdict(module.generator.spec), **networks, "parts": _describe_parts(variant, module)}


def _describe_parts(variant: Part, module: Parts) -> dict[str, Any]:
    parts = {"variant": _describe("variants", variant), "loss": _describe("losses", module.loss)}
    for group in COLLECTIONS:
        parts[group] = {key: _describe(group, part) for key, part in getattr(module, group).items()}
    optimizers = {name: _describe("optimizers", player.optimizer) for name, player in module.players.items()}
    return parts | {"optimizers": optimizers}


def _describe(group: str, part: Part) -> dict[str, Any]:
    """The name is None if it is no plugin, or has a setting that is not plain data."""
    cls: type = type(part)
    known = schema.parameters(cls)
    settings = {name: part._keywords.get(name, parameter.default) for name, parameter in known.items()}
    try:
        return {"name": registry.name_of(group, cls)} | schema.plain(settings)
    except ValueError:
        return {"name": None}


def rebuild(cls: type, header: dict[str, Any], given: dict[str, Any]) -> Any:
    """`given` holds parts and settings of the variant, which replace the saved ones."""
    spec = ImageSpec(**header["spec"] | {"classes": tuple(header["spec"]["classes"])})
    saved, given = header.get("parts") or header["about"].get("config") or {}, dict(given)

    def build(group: str, entry: dict[str, Any], key: str | None = None) -> Any:
        settings = dict(entry)
        name = settings.pop("name", key)
        return schema.build(group, name, settings, spec) if name in registry.names(group) else None

    networks = {role: {"name": header[role]["name"], **header[role]["settings"]} for role in ADVERSARIES}
    parts = []
    for role, group in (("generator", "generators"), ("discriminator", "discriminators"), ("loss", "losses")):
        parts.append(given.pop(role) if role in given else build(group, (saved | networks).get(role, {})))
        if parts[-1] is None:
            raise _needs(role)
    own = [group for group in COLLECTIONS if group in given]
    for group in COLLECTIONS:
        entries = {} if group in own else saved.get(group, {})
        built = {key: build(group, entry, key) for key, entry in entries.items()}
        parts.append(given.pop(group, {key: part for key, part in built.items() if part is not None}))

    settings = dict(saved.get("variant", {}))
    name = settings.pop("name", None)
    if name and issubclass(variant := registry.load("variants", name), cls):
        cls = variant
    module = schema.construct(cls, settings | given, *parts, path="variant")
    for group in set(COLLECTIONS).difference(own):
        if saved.get(group, {}).keys() - getattr(module, group).keys():  # after the variant has added its own
            raise _needs(group)
    for player, entry in saved.get("optimizers", {}).items():
        module.players[player].optimizer = build("optimizers", entry) or module.players[player].optimizer
    return module


def _needs(argument: str) -> UserError:
    return UserError(
        f"The checkpoint does not name an installed plugin for its {argument}. Install it, or pass your "
        f"own: load_from_checkpoint(path, {argument}=...)."
    )


def matching_state(saved: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """A checkpoint's state for a module whose objective may have changed, though not its networks."""
    for key in saved.keys() | fresh.keys():
        fits = key in saved and key in fresh and saved[key].shape == fresh[key].shape
        now_grows = key not in saved and key.partition(".")[2] == "_extra_state"  # see `Growable`
        if not (fits or now_grows) and key.startswith(("generator.", "discriminator.")):
            raise UserError(
                f"The checkpoint's networks differ from these, at {key}. "
                "To carry weights into another architecture, use train.init_from."
            )
    return {key: saved.get(key, value) for key, value in fresh.items()}
