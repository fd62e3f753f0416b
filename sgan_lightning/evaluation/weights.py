"""Pretrained weights, which come from the user's file or are downloaded once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from sgan_lightning.config import paths
from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, move_hub_cache, user_path, utf8_name
from sgan_lightning.models.downloads import from_hub, from_web
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.pickles import is_safetensors


class WeightsError(UserError):
    """Weights cannot be had. The message ends by naming `option`, which takes a local file of them."""

    option = "the setting `weights`"

    def __str__(self) -> str:
        return f"{self.args[0]} Fetch {self.args[1]} and give its path in {self.option}."


@contextmanager
def weights_option(name: str) -> Iterator[None]:
    """Make the block's errors about weights point to `name`, the option in which the caller takes a file."""
    try:
        yield
    except WeightsError as error:
        error.option = name
        raise


def digest(path: Path) -> str:
    """Return the start of a file's SHA-256, which names the file without saying where it is."""
    return str(paths.digest(path))[:16]


@dataclass(frozen=True)
class Weights:
    """The weights of one network. Nothing is downloaded until `path` is asked for."""

    network: str
    origin: str  # a URL, or OWNER/REPO/FILE on the Hugging Face Hub
    local: str | None = None
    megabytes: int | None = None

    def __str__(self) -> str:
        return f"{self.network} ({self.megabytes:,} MB)" if self.megabytes else self.network

    @property
    def cached(self) -> bool:
        """Whether `path` needs no download."""
        return self.local is not None or _in_cache(self.origin) is not None

    @cached_property
    def path(self) -> Path:
        if self.local is not None:
            if not (path := user_path(self.local)).is_file():
                raise self._error(f"There is no file of {self.network} weights at {path}.")
            return path
        if not self.cached:
            say(f"Downloading the weights of {self}, which is needed only once.")
        try:
            if "://" not in self.origin:  # the cache comes first, so that an offline node does not wait
                return _in_cache(self.origin) or from_hub(f"hf://{self.origin}")
            from_web(self.origin, path := _place_of(self.origin), _read)
            return path
        except UserError as error:
            raise self._error(f"The {self.network} weights are missing. {error}") from error

    @cached_property
    def digest(self) -> str:
        return digest(self.path)

    @contextmanager
    def loading(self) -> Iterator[dict[str, Tensor]]:
        """Yield the tensors, read without running code. An error in the block is blamed on the file."""
        path = self.path
        try:
            with damage_reported(path):
                yield _read(path)
        except UserError as error:
            raise self._error(f"{path} does not hold {self.network} weights.") from error

    def _error(self, cause: str) -> WeightsError:
        hub = "" if "://" in self.origin else " from the Hugging Face Hub"
        return WeightsError(cause, self.origin + hub)


def _read(path: Path) -> dict[str, Tensor]:
    with damage_reported(path), utf8_name(path) as name:
        return load_file(name) if is_safetensors(path) else torch.load(path, "cpu", weights_only=True)


def _place_of(url: str) -> Path:
    return cache_dir("weights") / url.rpartition("/")[2]


def _in_cache(origin: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    repo, _, name = origin.rpartition("/")
    move_hub_cache()
    path = _place_of(origin) if "://" in origin else try_to_load_from_cache(repo, name)
    return Path(path) if isinstance(path, str | Path) and Path(path).exists() else None
