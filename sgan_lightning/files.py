"""Where caches live, and how a file is written so that a kill cannot leave half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from sgan_lightning.errors import UserError


def user_path(text: str | os.PathLike[str]) -> Path:
    """A path as a user writes it, with ~ for the home folder."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise UserError(f"'{text}' starts with an unknown user's home. For your own, write ~/.") from None


def out_folder(text: str | os.PathLike[str]) -> Path:
    """A folder to write into, which need not exist yet."""
    folder = user_path(text)
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise UserError(f"{file} is a file, where a folder is needed. Choose another --out.")
    return folder


def cache_dir(name: str) -> Path:
    """One of the caches, all of which SGAN_CACHE moves."""
    root = os.environ.get("SGAN_CACHE") or user_cache_path("sgan-lightning", appauthor=False)
    return user_path(root) / name


def move_hub_cache() -> None:
    """Call before any download from the Hugging Face Hub, so that SGAN_CACHE moves that cache too."""
    from huggingface_hub import constants

    if os.environ.get("SGAN_CACHE") and "HF_HUB_CACHE" not in os.environ:
        constants.HF_HUB_CACHE = str(cache_dir("hub"))
        os.environ.setdefault("HF_XET_CACHE", str(cache_dir("xet")))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
