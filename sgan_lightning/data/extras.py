"""Prepares the named extras that a source gives for each image, as one array for each name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from PIL import Image

from sgan_lightning.console import progress
from sgan_lightning.data.decoding import Unreadable
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.source import Source
from sgan_lightning.errors import UserError

TAKEN = ("images", "labels", "index", "mirrored")  # a batch's own keys


def read_extras(source: Source, name: str, frame: Frame) -> dict[str, np.ndarray]:
    """Return an image's extras. Pictures become uint8 [H, W, C] as it does, and numbers int64 or float32."""
    try:
        return {key: _as_array(key, value, frame) for key, value in source.extras(name).items()}
    except (Unreadable, OSError, ValueError) as error:
        raise UserError(f"The extras of {name} cannot be read: {error}") from None


def _as_array(key: str, value: object, frame: Frame) -> np.ndarray:
    if key in TAKEN or not key.isidentifier():
        raise ValueError(f"'{key}' is no name for one. Choose a Python name other than {', '.join(TAKEN)}.")
    if isinstance(value, bytes | Image.Image):
        return frame.fit(frame.decode(value).picture)[0]
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise ValueError(f"'{key}' is neither a picture nor finite numbers.")
    return numbers.astype(np.float32 if numbers.dtype.kind == "f" else np.int64)


def write_extras(entry: Path, source: Source, names: Sequence[str], frame: Frame) -> None:
    """Write NAME.npy for each extra, with a row for each image."""

    def form(extras: dict[str, np.ndarray]) -> str:
        return ", ".join(f"{key} {x.dtype}{list(x.shape)}" for key, x in sorted(extras.items())) or "none"

    entry.mkdir(exist_ok=True)
    first = read_extras(source, names[0], frame)
    files = {
        k: open_memmap(entry / f"{k}.npy", "w+", x.dtype, (len(names), *x.shape)) for k, x in first.items()
    }
    with progress("Preparing the extras", len(names)) as advance:
        for row, name in enumerate(names):
            if form(extras := read_extras(source, name, frame)) != form(first):
                raise UserError(f"The extras of {name} are {form(extras)}, and of {names[0]} {form(first)}.")
            for key, file in files.items():
                file[row] = extras[key]
            advance(1)
    for file in files.values():
        file.flush()
