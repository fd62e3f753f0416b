"""Finds the file of a MODEL, as a user names it, and reads it in whichever format it has."""

import filecmp
import hashlib
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from sgan_lightning import registry
from sgan_lightning.config.paths import public_name
from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, user_path
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.models.downloads import from_hub, from_web, is_address
from sgan_lightning.models.limits import check_file_size, check_network, check_spec, damage_reported
from sgan_lightning.models.pickles import parsing_once
from sgan_lightning.models.saved import MisfitError, restore
from sgan_lightning.models.state_dicts import describe_content

RUN_MODEL = "model.safetensors"
SUFFIXES = (".safetensors", ".ckpt", ".pkl", ".pt", ".pth")
OWN_FORMATS = ("safetensors", "checkpoint")
DEMO = Path(__file__).parent / "demo" / "demo.safetensors"


def is_model(name: str | Path) -> bool:
    """Tell whether this names a model, as opposed to images."""
    if is_address(name):
        return not str(name).startswith("hf://datasets/")
    path = user_path(name)
    is_run = (path / RUN_MODEL).is_file() or (path / "run.json").is_file()
    return is_run or path.suffix.lower() in SUFFIXES or (name == "demo" and not path.exists())


def short_name(name: str | Path) -> str:
    """Name a model in a record that others may see: an address without its secrets, or a path's end."""
    return public_name(str(name)) if is_address(name) else public_name(str(user_path(name).absolute()))


def locate(name: str | Path, *, for_training: bool = False) -> Path:
    """Find a MODEL's file. For a run folder that is its model or, to train on, its newest checkpoint.

    `demo` is the bundled model, unless the working folder has a model of that name.
    """
    if str(name).startswith("hf://"):
        return from_hub(str(name), RUN_MODEL)
    if is_address(name):
        read_snapshot(name)
        return _cached(str(name))
    path = user_path(name)
    if path.is_file():
        return path
    checkpoints, model = sorted(path.glob("checkpoints/*.ckpt")), path / RUN_MODEL
    if checkpoints and (for_training or not model.is_file()):
        return checkpoints[-1]
    if model.is_file():
        return model
    if name == "demo" and not (path / "run.json").is_file():
        if path.exists():
            warn(f"The folder {path.absolute()} holds no {RUN_MODEL}, so `demo` is the bundled model.")
        return DEMO
    if path.is_dir():
        raise UserError(f"{path} holds no {RUN_MODEL} and no checkpoint yet.")
    raise UserError(
        f"There is no model at {path}. Give a run folder, a model file, an https address, "
        "hf://OWNER/REPO/FILE or demo."
    )


def read_snapshot(name: str | Path, *, for_training: bool = False) -> Snapshot:
    """Read any MODEL as plain data. With `for_training`, a run folder gives its newest checkpoint."""
    if is_address(name) and not str(name).startswith("hf://"):
        return from_web(str(name), _cached(str(name)), partial(_read, for_training=for_training))
    return _read(locate(name, for_training=for_training), for_training)


def _cached(address: str) -> Path:
    name = re.sub(r"[^\w.-]", "_", unquote(re.split("[?#]", address)[0]).rpartition("/")[2], flags=re.ASCII)
    return cache_dir("models") / f"{hashlib.sha256(ascii(address).encode()).hexdigest()[:16]}-{name[-100:]}"


def _read(path: Path, for_training: bool) -> Snapshot:
    check_file_size(path)
    formats, broken = sorted(registry.names("formats"), key=lambda name: name not in OWN_FORMATS), []
    _refuse_placeholders(path)
    with parsing_once(), damage_reported(path):
        for name in formats:
            try:
                reader = registry.load("formats", name)()
            except UserError as error:
                broken.append(str(error))
                continue
            if (snapshot := reader.read(path)) is not None:
                if filecmp.cmp(path, DEMO):  # the mark follows the weights, as their licence does
                    snapshot.about["credits"] = "demo"
                return _checked(snapshot, for_training)
        content = describe_content(path)
    verdict = f"{path} holds {content}. It is" if content else f"{path} is"
    message = f"{verdict} in none of the installed model formats ({', '.join(formats)})."
    raise UserError(" ".join([message, *broken]))


def _refuse_placeholders(path: Path) -> None:
    """Refuse what a failed download leaves under a model's name."""
    with path.open("rb") as file:
        start = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        raise UserError(f"{path} is empty. Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<!--")):
        raise UserError(f"{path} is a web page, not the model. Download the file that the page offers.")


def _checked(snapshot: Snapshot, for_training: bool) -> Snapshot:
    check_spec(snapshot.spec)
    adversaries = snapshot.generator, snapshot.training_generator, snapshot.discriminator
    for network in filter(None, (*adversaries, *snapshot.networks.values())):
        check_network(network)
    if for_training:  # a run builds from these settings with no size limit, so they must suit the weights
        restore("generators", snapshot.generator, snapshot.spec)
        if snapshot.discriminator is not None:
            try:
                restore("discriminators", snapshot.discriminator, snapshot.spec)
            except MisfitError as error:  # as from a fork that changed only the discriminator
                warn(f"The file's discriminator is passed over. {error}")
                return replace(snapshot, discriminator=None)
    return snapshot
