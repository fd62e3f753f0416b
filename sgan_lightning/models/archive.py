"""Files of latents and directions: our .npz with its JSON record, and those of other programs."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing, user_path
from sgan_lightning.models.limits import check_size, damage_reported, leaves
from sgan_lightning.models.state_dicts import read_data

FORMAT_VERSION = 1
SUFFIXES = (".npz", ".npy", ".pt", ".pth")
MAX_BYTES = 2 << 30


def write_archive(path: str | Path, tensors: Mapping[str, Tensor | None], record: Mapping[str, Any]) -> Path:
    arrays: Any = {name: value.numpy(force=True) for name, value in tensors.items() if value is not None}
    path = user_path(path)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, record=json.dumps({"format_version": FORMAT_VERSION, **record}), **arrays)
    return path


def check_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the file in it that you want.")
    if not path.exists():
        raise UserError(f"There is no file {path}.")


def read_archive(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's arrays as float32, named like `a/b` if nested, and its record if it is ours."""
    check_file(path)
    check_size(path.stat().st_size, path, MAX_BYTES)
    with damage_reported(path):
        entries = dict(leaves(_content(path), "/"))
        text = entries.get("record")
        is_ours = isinstance(text, np.ndarray) and text.dtype.kind == "U"
        record = dict(json.loads(entries["record"].item())) if is_ours else {}
        if record.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{path} was saved by a newer sgan-lightning. Upgrade to open it.")
    return {
        name: value.float() if isinstance(value, Tensor) else torch.from_numpy(value.astype(np.float32))
        for name, value in entries.items()
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
    }, record


def find_arrays(tensors: Mapping[str, Tensor], keys: Sequence[str]) -> dict[str, Tensor]:
    """Return the arrays under the first of `keys` that is there, at any depth."""
    for key in keys:
        if found := {name: value for name, value in tensors.items() if key in name.lower().split("/")}:
            return found
    return {}


def find_array(tensors: Mapping[str, Tensor], keys: Sequence[str]) -> Tensor | None:
    """Return the array under the first of `keys` that is there. Several, as in a list, are stacked."""
    return _stacked(list(find_arrays(tensors, keys).values()))


def only_array(tensors: Mapping[str, Tensor]) -> Tensor | None:
    """Return the file's only array, or the stack of a list of them, or of one for each image's name."""
    listed = all(re.search(r"(^|/)\d+$|\.(png|jpe?g)$", name.lower()) for name in tensors)
    return _stacked(list(tensors.values())) if len(tensors) == 1 or listed else None


def check_finite(value: Tensor, what: object) -> None:
    if not value.isfinite().all():
        raise UserError(f"{what} holds NaN or infinity.")


def _content(path: Path) -> Any:
    """Read a file in the format that its content shows. Nothing in the file is run."""
    with path.open("rb") as file:
        if file.read(6) == np.lib.format.MAGIC_PREFIX:
            return _read_arrays({"": file}, path)[""]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), path, MAX_BYTES)
            if names := [name for name in archive.namelist() if name.endswith(".npy")]:
                return _read_arrays({name.removesuffix(".npy"): archive.open(name) for name in names}, path)
    if (content := read_data(path)) is None:
        raise UserError(f"{path} is not an .npz, .npy or .pt file, as latents and directions are.")
    return content


def _read_arrays(files: Mapping[str, IO[bytes]], path: Path) -> dict[str, np.ndarray]:
    """Read .npy files, leaving out those of Python objects, which could run code."""
    npy, arrays = np.lib.format, {}
    for name, file in files.items():
        file.seek(0)
        is_first_version = npy.read_magic(file) == (1, 0)
        *_, dtype = npy.read_array_header_1_0(file) if is_first_version else npy.read_array_header_2_0(file)
        if not dtype.hasobject:
            file.seek(0)
            arrays[name] = npy.read_array(file, allow_pickle=False)
    if not arrays:
        raise UserError(
            f"{path} holds pickled Python objects, such as a dict, which could run code. "
            "Save the arrays themselves, with numpy.savez(FILE, w=array) or torch.save."
        )
    return arrays


def _stacked(arrays: list[Tensor]) -> Tensor | None:
    if len({array.shape for array in arrays}) != 1:
        return None
    return arrays[0] if len(arrays) == 1 else torch.stack(arrays)
