"""What a model file may ask for, and how one that is damaged is reported."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork

MAX_FILE_BYTES = 8 << 30
MAX_CLASSES = 100_000
MAX_SIDE = 8192
MAX_CHANNELS = 4
MAX_SETTING = 2**20
MAX_TENSORS = 20_000
MAX_ENTRIES = 200_000
MAX_NAME = 500  # characters in the name of a nested entry


class DamagedFileError(UserError):
    """A file is malformed or cut short."""


@contextmanager
def damage_reported(subject: Path | str) -> Iterator[None]:
    """Turn any exception into a `DamagedFileError`, since a malformed file can raise any."""
    try:
        yield
    except (UserError, PermissionError):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        cause = "".join(filter(str.isprintable, cause.partition("\n")[0][:200])).rstrip(".")
        raise DamagedFileError(f"{subject} is damaged or cut short: {cause}.") from error


def check_size(size: int, subject: Path | str, most: int | None = None) -> None:
    if size > (most := most or MAX_FILE_BYTES):
        raise UserError(f"{subject} is {size / 2**30:,.1f} GiB; the limit is {most >> 30} GiB.")


def check_file_size(path: Path) -> None:
    check_size(path.stat().st_size, path)


def check_archive(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuse a zip that unpacks to far more than its size, since weights hardly compress."""
    if (size := sum(member.file_size for member in archive.infolist())) > 4 * path.stat().st_size:
        raise DamagedFileError(f"{path} would unpack to {size:,} bytes, too many for a model of its size.")


def leaves(content: Any, separator: str, *, in_lists: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the values in nested dicts and lists, named by their keys. A pickled one may hold itself."""
    pending = [("", content)]
    for name, value in pending:
        if isinstance(value, dict) or (in_lists and isinstance(value, list | tuple)):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            prefix = name[-MAX_NAME:] + separator if name else ""
            pending += [(prefix + str(key)[:MAX_NAME], item) for key, item in items]
        else:
            yield name, value
        if len(pending) > MAX_ENTRIES:
            raise ValueError("it has absurdly many entries")


def check_spec(spec: ImageSpec) -> None:
    for what, size, least, most in (
        ("channels", spec.channels, 1, MAX_CHANNELS),
        ("pixels of height", spec.height, 1, MAX_SIDE),
        ("pixels of width", spec.width, 1, MAX_SIDE),
        ("classes", spec.num_classes, 0, MAX_CLASSES),
    ):
        if type(size) is not int:
            raise ValueError(f"its number of {what} is not a whole number")
        if not least <= size <= most:
            raise UserError(f"The model claims {size:,} {what}; the limits are {least} and {most:,}.")
    if not all(isinstance(name, str) for name in spec.classes):
        raise ValueError("its class names are not text")


def check_network(saved: SavedNetwork) -> None:
    """Require settings that are plain values, and small enough that building from them ends quickly."""
    if not isinstance(saved.name, str) or not all(map(torch.is_tensor, saved.state.values())):
        raise ValueError("it holds something else where a network belongs")
    for name, value in leaves(saved.settings, "."):
        if not isinstance(value, int | float | str | None):
            raise ValueError(f"its {name} is not a plain value")
        if _magnitude(value) > MAX_SETTING:
            raise UserError(f"The model claims a {name} above {MAX_SETTING:,}, which no network has.")


def _magnitude(value: float | str | None) -> float:
    """Return a setting's size. Text counts too, since validation turns it into a number."""
    try:
        return abs(float(value or 0))
    except ValueError:
        return 0
    except OverflowError:
        return math.inf


class SizeLimit(TorchFunctionMode):
    """Stops a constructor once it has allocated more than `values` numbers, or too many tensors."""

    FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)

    def __init__(self, values: int) -> None:
        super().__init__()
        self.values, self.tensors = values, MAX_TENSORS

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in self.FACTORIES:
            shape = args[0] if args and not isinstance(args[0], int) else args or kwargs["size"]
            self.values -= math.prod(shape)
            self.tensors -= 1
            if self.values < 0 or self.tensors < 0:
                raise DamagedFileError("The model's settings describe a far larger network than it holds.")
        return function(*args, **(kwargs or {}))
