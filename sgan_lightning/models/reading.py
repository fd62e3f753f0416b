"""From a MODEL, as a user names it, to a snapshot."""

from dataclasses import replace
from pathlib import Path

from sgan_lightning import registry
from sgan_lightning.config.paths import public_name
from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.models.downloads import check_download, from_hub, from_web, is_address
from sgan_lightning.models.limits import check_file_size, check_network, check_spec, damage_reported
from sgan_lightning.models.pickles import parsing_once
from sgan_lightning.models.saved import MisfitError, restore
from sgan_lightning.models.unsupported import describe_content

RUN_MODEL = "model.safetensors"
SUFFIXES = (".safetensors", ".ckpt", ".pkl", ".pt", ".pth")


def is_model(name: str | Path) -> bool:
    """Whether this names a model, as opposed to images."""
    if is_address(name):
        return not str(name).startswith("hf://datasets/")
    path = user_path(name)
    return path.suffix.lower() in SUFFIXES or (path / RUN_MODEL).is_file() or (path / "run.json").is_file()


def short_name(name: str | Path) -> str:
    """For records that others may see: an address without its secrets, or a path's last name."""
    return public_name(str(name)) if is_address(name) else public_name(str(user_path(name).absolute()))


def locate(name: str | Path, *, for_training: bool = False) -> Path:
    """The file itself. For a run folder that is its model or, to train on, its newest checkpoint."""
    if is_address(name):
        return from_hub(str(name), RUN_MODEL) if str(name).startswith("hf://") else from_web(str(name))
    path = user_path(name)
    if path.is_dir():
        checkpoints, model = sorted(path.glob("checkpoints/*.ckpt")), path / RUN_MODEL
        if checkpoints and (for_training or not model.is_file()):
            return checkpoints[-1]
        if not model.is_file():
            raise UserError(f"{path} holds no {RUN_MODEL} and no checkpoint yet.")
        return model
    if not path.is_file():
        raise UserError(
            f"There is no model at {path}. Give a run folder, a model file, an https address or "
            "hf://OWNER/REPO/FILE."
        )
    return path


def read_snapshot(name: str | Path, *, for_training: bool = False) -> Snapshot:
    path = locate(name, for_training=for_training)
    check_file_size(path)
    check_download(path, path)
    broken = []
    with parsing_once(), damage_reported(path):
        for format_name in registry.names("formats"):
            try:
                reader = registry.load("formats", format_name)()
            except UserError as error:
                broken.append(str(error))
                continue
            if (snapshot := reader.read(path)) is not None:
                return _checked(snapshot, for_training)
        content = describe_content(path)
    formats = ", ".join(registry.names("formats"))
    verdict = f"{path} holds {content}. It is" if content else f"{path} is"
    raise UserError(" ".join([f"{verdict} in none of the installed model formats ({formats}).", *broken]))


def _checked(snapshot: Snapshot, for_training: bool) -> Snapshot:
    check_spec(snapshot.spec)
    for network in filter(None, (snapshot.generator, snapshot.training_generator, snapshot.discriminator)):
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
