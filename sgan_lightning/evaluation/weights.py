"""Pretrained weights: from the user's file, or downloaded once."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, move_hub_cache, user_path, utf8_name
from sgan_lightning.models.native import is_safetensors

SETTING = "the setting `weights`"


@contextmanager
def weights_option(name: str) -> Iterator[None]:
    """Errors about weights point to `name`: the option or setting in which this caller takes a file."""
    try:
        yield
    except UserError as error:
        error.args = (str(error).replace(SETTING, name),)
        raise


def digest(path: Path) -> str:
    """The start of a file's SHA-256, which names it without saying where it is."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@dataclass(frozen=True)
class Weights:
    network: str
    origin: str  # a URL, or OWNER/REPO/FILE on the Hugging Face Hub
    local: str | None = None
    megabytes: int | None = None

    @property
    def cached(self) -> bool:
        """Whether `path` needs no download."""
        return self.local is not None or _in_cache(self.origin) is not None

    @cached_property
    def path(self) -> Path:
        if self.local is not None:
            path = user_path(self.local)
            if not path.is_file():
                raise UserError(f"There is no file of {self.network} weights at {path}. {self._remedy}")
            return path
        # The cache comes first, so that a node with no network does not wait for one.
        if cached := _in_cache(self.origin):
            return cached
        size = f" ({self.megabytes:,} MB)" if self.megabytes else ""
        say(f"Downloading the {self.network} weights{size}, once.")
        try:
            return _download(self.origin)
        except Exception as error:  # each client has its own family of errors
            raise UserError(
                f"The {self.network} weights could not be downloaded ({_gist(error)}). {self._remedy}"
            ) from error

    @cached_property
    def digest(self) -> str:
        return digest(self.path)

    @contextmanager
    def loading(self) -> Iterator[dict[str, Tensor]]:
        """Yield the tensors, read without running code. An error in the block is blamed on the file."""
        path = self.path
        try:
            if is_safetensors(path):  # the Hub's cache keeps files with no suffix
                with utf8_name(path) as name:
                    yield load_file(name)
            else:
                yield torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise UserError(
                f"{path} does not hold {self.network} weights ({type(error).__name__}). {self._remedy}"
            ) from error

    @property
    def _remedy(self) -> str:
        place = self.origin if "://" in self.origin else f"{self.origin} from the Hugging Face Hub"
        return f"Fetch {place} and give its path in {SETTING}."


def _in_cache(origin: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    place, _, name = origin.rpartition("/")
    move_hub_cache()
    path = cache_dir("weights") / name if "://" in origin else try_to_load_from_cache(place, name)
    return Path(path) if isinstance(path, str | Path) and Path(path).exists() else None


def _download(origin: str) -> Path:
    from huggingface_hub import hf_hub_download

    place, _, name = origin.rpartition("/")
    if "://" not in origin:
        return Path(hf_hub_download(place, name))
    path = cache_dir("weights") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.hub.download_url_to_file(origin, str(path))
    return path


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:120].rstrip(". ") or type(error).__name__
