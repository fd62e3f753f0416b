"""Fine-tuning: starting a run from another model's recipe, architecture and weights."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.layers import Config
from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import ImageSpec, Network, SavedNetwork, Snapshot
from sgan_lightning.models import Model, read_snapshot
from sgan_lightning.models.downloads import is_address
from sgan_lightning.models.matching import match_weights
from sgan_lightning.models.native import HEADER, read_checkpoint
from sgan_lightning.models.reading import locate, short_name
from sgan_lightning.models.recipes import name_in, recipe_for
from sgan_lightning.models.saved import describe
from sgan_lightning.runs.folder import Run
from sgan_lightning.training import GANModule

MIN_SHARE = 0.5
NEW_WIDTH = 32  # the last layer's in the official 1024 px models
NO_RAMP_UP = {"ema_rampup": None}  # it would overwrite the trained average at the first step
ROLES = ("generator", "discriminator")
# These say how to train and not what the weights mean, so another project's are left behind.
TRAINING_SETTINGS = ("half_resolutions", "group_size", "w_avg_beta", "magnitude_ema_beta")
CLAMPS = ("conv_clamp", "head_conv_clamp")


def inherited(model: str, recipe: Config | None = None) -> Config:
    """The settings that default to the model's. Unless the user named a `recipe`, `extends` names one."""
    snapshot = _snapshot(model)
    spec, recorded = snapshot.spec, snapshot.about.get("config", {})
    networks = {role: recorded[role] for role in ROLES if role in recorded}
    for role, saved in zip(ROLES, (snapshot.generator, snapshot.discriminator), strict=True):
        if saved is not None:
            networks[role] = _architecture(saved, networks.get(role, {}))
    parts = networks | {"variant": recorded.get("variant")}
    own = recipe_for(parts)
    if own and recipe:
        _check_generation(model, parts, recipe, own[0])
        # Two recipes may share a generator. The one that was named keeps its discriminator.
        if (
            name_in(recipe, "discriminator")
            != name_in(parts, "discriminator")
            == name_in(own[1], "discriminator")
        ):
            del networks["discriminator"]
    resolution = spec.height if spec.height == spec.width else [spec.height, spec.width]
    return {
        **({"extends": own[0]} if own and not recipe else {}),
        "data": {"resolution": resolution, "channels": spec.channels},
        "variant": NO_RAMP_UP,
        **{role: node | _width_floor(role, node, spec) for role, node in networks.items()},
    }


def inherited_by(run: Run, recipe: Config | None = None) -> Config:
    """As `inherited`, for a run that has started and no longer needs the model's file."""
    config = run.experiment.config
    own = None if recipe else recipe_for(config)
    return {
        **({"extends": own[0]} if own else {}),
        "data": {key: config["data"][key] for key in ("resolution", "channels")},
        "variant": NO_RAMP_UP,
        **{role: config[role] for role in ROLES},
    }


def check_same_origin(checkpoint: Path, model: str) -> None:
    """Refuse another `train.init_from`. The original may have moved, or be gone."""
    if not (is_address(model) or user_path(model).exists()):
        return
    origin = read_checkpoint(checkpoint)[HEADER]["about"].get("origin", {})
    if origin.get("fingerprint") != _fingerprint(read_snapshot(model, for_training=True)):
        raise UserError(f"This run started from another model than {model}. Choose another --out.")


def initialize(module: GANModule, model: str) -> dict[str, Any]:
    """Copy in every weight that fits, and return a note of where they came from."""
    snapshot = _snapshot(model)
    _read.cache_clear()  # or the weights would stay in memory for the whole run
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
    origin = {"model": short_name(model), "fingerprint": _fingerprint(snapshot)}
    return origin | {key: snapshot.about[key] for key in ("licence", "origin") if key in snapshot.about}


def _snapshot(model: str) -> Snapshot:
    """Read the model once, for both the config and the weights."""
    path = locate(model, for_training=True)
    status = path.stat()
    return _read(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _read(path: Path, version: tuple[int, ...]) -> Snapshot:
    return read_snapshot(path, for_training=True)


def _fingerprint(snapshot: Snapshot) -> str:
    return Model.from_snapshot(snapshot).fingerprint


def _architecture(saved: SavedNetwork, recorded: Config) -> Config:
    """A network's node of the config. Half precision needs a clamp, so a missing one is not inherited."""
    node = {"name": saved.name, **saved.settings}
    for key in saved.settings:
        if key in TRAINING_SETTINGS or (key in CLAMPS and node[key] is None):
            del node[key]
            node |= {key: recorded[key]} if key in recorded else {}
    return node


def _check_generation(model: str, parts: Config, recipe: Config, own: str) -> None:
    """A model may also go on under the recipe that it was trained with, whatever its generator."""
    theirs, ours = name_in(parts, "generator"), name_in(recipe, "generator")
    if theirs != ours and any(
        name_in(parts, key) != name_in(recipe, key) for key in ("variant", "discriminator")
    ):
        raise UserError(
            f"The generator in {short_name(model)} is {theirs}, and this recipe's is {ours}. "
            f"Name the recipe {own}, or name none."
        )


def _width_floor(role: str, node: Config, spec: ImageSpec) -> Config:
    """Widths halve with each doubling of the resolution. This floor changes only layers above the model's."""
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
