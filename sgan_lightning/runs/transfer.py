"""Starts from earlier weights, to fine-tune another model or to branch from a run's checkpoint."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import Config
from sgan_lightning.console import say
from sgan_lightning.data import ImageSet
from sgan_lightning.data.cache import file_stamp
from sgan_lightning.data.report import some
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Network, SavedNetwork, Snapshot
from sgan_lightning.models import Model, read_snapshot
from sgan_lightning.models.downloads import is_address
from sgan_lightning.models.matching import match_weights
from sgan_lightning.models.model import generators_record
from sgan_lightning.models.reading import locate, short_name
from sgan_lightning.models.recipes import name_in, recipe_for
from sgan_lightning.models.saved import describe
from sgan_lightning.training import GANModule

MIN_SHARE = 0.5
NEW_WIDTH = 32  # the last layer's in the official 1024 px models
FRAMING = ("fit", "background", "resize_filter")
ROLES = ("generator", "discriminator")
# These say how to train and not what the weights mean, so another project's are left behind.
TRAINING_SETTINGS = ("half_resolutions", "group_size", "w_avg_beta", "magnitude_ema_beta")
CLAMPS = ("conv_clamp", "head_conv_clamp")


def inherited(model: str, recipe: Config | None = None) -> Config:
    """Return the settings that default to the model's, with its recipe unless the user named a `recipe`."""
    snapshot = _snapshot(model)
    spec, recorded = snapshot.spec, generators_record(snapshot.about).get("config", {})
    resolution = spec.height if spec.height == spec.width else [spec.height, spec.width]
    data = recorded.get("data", {}) | {"resolution": resolution, "channels": spec.channels}
    if _freezes_generator(recipe or {}):
        name, settings = describe(Model.from_snapshot(snapshot).generator)
        return defaults_from({"data": data, "generator": {"name": name, **settings}}, recipe)
    config = {"data": data, "variant": recorded.get("variant")}
    for role, saved in zip(ROLES, (snapshot.generator, snapshot.discriminator), strict=True):
        node = recorded.get(role, {})
        if saved is not None:
            node = _architecture(f"{role}s", saved, node)
        if node:
            config[role] = node | _width_floor(role, node, spec)
    if recipe and (own := recipe_for(config)):
        _check_generation(model, config, recipe, own[0])
        # Two recipes may share a generator. The one that was named keeps its discriminator.
        named, used, usual = (name_in(each, "discriminator") for each in (recipe, config, own[1]))
        if named != used == usual:
            del config["discriminator"]
    return defaults_from(config, recipe)


def defaults_from(config: Config, recipe: Config | None) -> Config:
    """Pick what fine-tuning inherits from a model's config, or from that of a run that is under way."""
    size = {key: config["data"][key] for key in ("resolution", "channels")}
    if _freezes_generator(recipe or {}):
        framing = {key: value for key, value in config["data"].items() if key in FRAMING}
        return {"data": framing | size, "generator": config["generator"]}
    own = None if recipe else recipe_for(config)
    return {
        **({"extends": own[0]} if own else {}),
        "data": size,
        "variant": {"ema_rampup": None},  # it would overwrite the trained average at the first step
        **{role: config[role] for role in ROLES if role in config},
    }


def _freezes_generator(config: Config) -> bool:
    name = name_in(config, "variant")
    return name in registry.names("variants") and registry.load("variants", name).freezes_generator


def with_models_classes(images: ImageSet, experiment: Experiment, checkpoint: Path | None) -> ImageSet:
    """Give the images the classes of a frozen generator. If they have no labels, theirs are all zero."""
    if not _freezes_generator(experiment.config):
        return images
    if not (model := checkpoint or experiment.train.init_from):
        raise UserError("This variant adds to a trained model. Name one in train.init_from.")
    spec = _snapshot(str(model)).spec
    if replace(images.spec, classes=spec.classes) != spec:
        raise UserError("The generator is frozen, so leave data.resolution and data.channels to the model.")
    if images.spec.classes not in ((), spec.classes):
        ours, theirs = (some(each.classes, 8) or "none" for each in (images.spec, spec))
        raise UserError(
            f"The images' classes ({ours}) are not the model's ({theirs}). Set data.conditional=false."
        )
    return replace(images, spec=spec)


def check_same_origin(about: dict[str, Any], model: str) -> None:
    """Refuse a `train.init_from` other than the one that a checkpoint's notes name."""
    try:
        path = locate(model, for_training=True)
    except UserError:  # the original may be gone, and is not needed
        return
    if about.get("origin", {}).get("fingerprint") != _fingerprint(read_snapshot(path, for_training=True)):
        raise UserError(
            f"This run did not start from {short_name(model)}. "
            "To fine-tune that model, use `sgan train` with a new --out."
        )


def without_secrets(experiment: Experiment) -> Experiment:
    """Drop the query, which may hold a token, from an address in `train.init_from`."""
    model = experiment.train.init_from
    if not (model and is_address(model)):
        return experiment
    return experiment.updated("train", init_from=short_name(model))


def apply_new_settings(module: GANModule, experiment: Experiment) -> None:
    """Let a branch's changes take effect where the checkpoint's state has just overwritten them.

    That state is the random numbers, for a new seed, and starting values such as ADA's `p`.
    """
    before, now = module.about.get("config", {}), experiment.shareable()
    if before.get("seed", now["seed"]) != now["seed"]:
        module.saved_random = []
        torch.manual_seed(now["seed"])
    for section in ("regularizers", "augmentations"):
        for key, old in before.get(section, {}).items():
            if now[section].get(key, old) != old and (part := getattr(module, section)[key]).state_dict():
                starts = [
                    _starting_state(section, key, node, module)
                    for node in (old, experiment.config[section][key])
                ]
                changed = {
                    name: value
                    for name, value in starts[1].items()
                    if name not in starts[0] or not torch.equal(value, starts[0][name])
                }
                part.load_state_dict(changed, strict=False)


def _starting_state(section: str, key: str, node: Config, module: GANModule) -> dict[str, torch.Tensor]:
    settings = dict(node)
    with own_randomness(torch.device("cpu"), 0):
        return schema.build(section, settings.pop("name", key), settings, module.generator.spec).state_dict()


def initialize(module: GANModule, model: str) -> dict[str, Any]:
    """Copy in every weight that fits, and return a note of where they came from."""
    snapshot = _snapshot(model)
    _read.cache_clear()  # or the weights would stay in memory for the whole run
    if module.freezes_generator:
        _keep_whole(module, snapshot, model)
    else:
        _carry_over(module, snapshot, model)
    origin = {"model": short_name(model), "fingerprint": _fingerprint(snapshot)}
    about = generators_record(snapshot.about)
    return origin | {key: about[key] for key in ("licence", "credits", "origin") if key in about}


def _keep_whole(module: GANModule, snapshot: Snapshot, model: str) -> None:
    """Take the averaged generator exactly as it is, and its record with it."""
    original = Model.from_snapshot(snapshot)
    if describe(original.generator) != describe(module.generator):
        raise UserError("The generator is frozen, so leave its name and its settings to the model.")
    for generator in (module.generator, module.average):
        generator.load_state_dict(original.generator.state_dict())
    foreign = {} if "config" in original.about else {"converted_from": short_name(model)}
    module.about["frozen"] = foreign | original.about


def _carry_over(module: GANModule, snapshot: Snapshot, model: str) -> None:
    spec, critic = snapshot.spec, snapshot.discriminator
    say(_copy(snapshot.training_generator or snapshot.generator, spec, module.generator, "generator"))
    module.average.load_state_dict(module.generator.state_dict())
    _copy(snapshot.generator, spec, module.average, "generator")
    if critic is None:
        say(f"{short_name(model)} holds no discriminator, so a new one learns from scratch.")
    elif critic.name != (name := describe(module.discriminator)[0]):
        say(f"The model's discriminator is {critic.name}, so this {name} one is new.")
    else:
        say(_copy(critic, spec, module.discriminator, "discriminator"))
    if spec.classes and (classes := module.generator.spec.classes):
        kept = len(set(classes) & set(spec.classes))
        say(f"The model knows {kept} of these {len(classes)} classes by name; any others start afresh.")


def _snapshot(model: str) -> Snapshot:
    """Read the model once, for both the config and the weights."""
    path = locate(model, for_training=True).absolute()
    return _read(path, file_stamp(path))


@lru_cache(maxsize=1)
def _read(path: Path, stamp: str) -> Snapshot:
    return read_snapshot(path, for_training=True)


def _fingerprint(snapshot: Snapshot) -> str:
    return Model.from_snapshot(snapshot).fingerprint


def _architecture(group: str, saved: SavedNetwork, recorded: Config) -> Config:
    """Return a network's part of the config. A missing clamp is not inherited: half precision needs one.

    A setting that is newer than the file takes its signature's default, as it does when the model is loaded.
    """
    known = schema.parameters(registry.load(group, saved.name)) if saved.name in registry.names(group) else {}
    newer = {
        key: schema.plain(parameter.default)
        for key, parameter in known.items()
        if parameter.derived
        and parameter.default is not schema.REQUIRED
        and key not in (*TRAINING_SETTINGS, *CLAMPS)
    }
    node = {"name": saved.name, **newer, **saved.settings}
    for key in saved.settings:
        if key in TRAINING_SETTINGS or (key in CLAMPS and node[key] is None):
            del node[key]
            node |= {key: recorded[key]} if key in recorded else {}
    return node


def _check_generation(model: str, parts: Config, recipe: Config, own: str) -> None:
    """Refuse a recipe for another generator, unless the model was trained with that recipe."""
    theirs, ours = name_in(parts, "generator"), name_in(recipe, "generator")
    if theirs != ours and any(
        name_in(parts, key) != name_in(recipe, key) for key in ("variant", "discriminator")
    ):
        raise UserError(
            f"The generator in {short_name(model)} is {theirs}, and this recipe's is {ours}. "
            f"Name the recipe {own}, or name none."
        )


def _width_floor(role: str, node: Config, spec: ImageSpec) -> Config:
    """Keep new, higher layers from getting too narrow, since widths halve as the resolution doubles."""
    group, base = f"{role}s", node.get("channel_base")
    if node["name"] not in registry.names(group) or not isinstance(base, int):
        return {}
    if "channel_min" not in schema.parameters(registry.load(group, node["name"])):
        return {}
    return {"channel_min": max(min(base // spec.resolution, NEW_WIDTH), node.get("channel_min", 1))}


def _copy(saved: SavedNetwork, spec: ImageSpec, network: Network, role: str) -> str:
    """Load what fits, and say what did not."""
    fitting, share = match_weights(saved.state, spec.classes, network)
    if share < MIN_SHARE:
        raise UserError(
            f"Only {share:.0%} of the {saved.name} {role} in train.init_from fits this one: nearly a fresh "
            "start. Let the recipe, its settings and the resolution default to the model's, or drop "
            "train.init_from."
        )
    network.load_state_dict(fitting, strict=False)
    names = list(network.state_dict())
    new = dict.fromkeys(name.rpartition(".")[0] or name for name in names if name not in fitting)
    taken = f"The {role} takes {len(fitting)} of its {len(names)} tensors from the model."
    return f"{taken} New: {', '.join(new) or 'nothing'}."
