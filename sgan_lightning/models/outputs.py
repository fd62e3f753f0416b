"""Writes generated pictures. Each PNG records what made it, which decides what happens to one in the way.

The rule is the same for every tool: an existing file is replaced only with --overwrite. `generate` also
keeps a picture whose record is the one that it would write, so that a repeated command continues.
"""

import hashlib
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing
from sgan_lightning.models.archive import read_archive
from sgan_lightning.models.space import LatentSpace

Record: TypeAlias = Mapping[str, str]

MARKS = {"Software": "sgan-lightning", "synthetic": "true"}
# IPTC's term for the output of a trained model, which photo tools and search engines look for.
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"/>'
    "</rdf:RDF></x:xmpmeta>"
)
PNG_END = b"IEND\xaeB`\x82"


def save_png(picture: Image.Image, path: Path, record: Record, overwrite: bool = True) -> None:
    """Write a PNG with its record. It is not synced to disk, which would cost more than drawing it."""
    info = PngInfo()
    for key, text in {**MARKS, **record}.items():
        info.add_text(key, text)
    info.add_itxt("XML:com.adobe.xmp", XMP)
    with replacing(path, overwrite=overwrite, sync=False) as scratch:
        # The default compression takes five times as long, and gains little on photographs.
        picture.save(scratch, "PNG", pnginfo=info, compress_type=zlib.Z_RLE)


def save_picture(model: LatentSpace, picture: Image.Image, path: Path) -> None:
    """Write a PNG that records only its model, such as a contact sheet."""
    save_png(picture, path, {"model": model.fingerprint})


@contextmanager
def png_writer() -> Iterator[Callable[..., None]]:
    """Yield a `save_png` that works on other threads, so that the next images are drawn meanwhile."""
    threads, waiting = torch.get_num_threads(), deque[Future[None]]()

    def save(*arguments: Any) -> None:
        waiting.append(pool.submit(save_png, *arguments))
        if len(waiting) > 2 * threads:
            waiting.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        yield save
    for future in waiting:
        future.result()


def digest(*tensors: Tensor) -> str:
    """Return a short hash, by which a record names an image or a latent."""
    return hashlib.sha256(b"".join(each.numpy(force=True).tobytes() for each in tensors)).hexdigest()[:16]


def read_record(path: Path) -> dict[str, str] | None:
    """Return what a PNG says made it, or None if it was not generated here."""
    with path.open("rb") as file:
        try:
            found = Image.open(file, formats=["PNG"]).info
        except (OSError, ValueError, Image.DecompressionBombError):
            return None
    if found.get("Software") != MARKS["Software"]:
        return None
    # Our keys are in lower case, unlike those that other programs add.
    text = {str(key): value for key, value in found.items() if isinstance(value, str) and key not in MARKS}
    return {key: value for key, value in text.items() if re.fullmatch("[a-z_]+", key)}


def is_written(path: Path, record: Record, overwrite: bool) -> bool:
    """Tell whether an existing file is this very image, whole. Without `overwrite`, another is an error."""
    if not path.stat().st_size:
        return False
    if (found := read_record(path)) != record:
        if overwrite:
            return False
        cause = "exists and was not generated here" if found is None else differences(found, record)
        raise UserError(f"{path} {cause}. Choose another folder, or give --overwrite.")
    with path.open("rb") as file:
        file.seek(-len(PNG_END), os.SEEK_END)
        return file.read() == PNG_END


def differences(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """Say how a record differs from the one wanted, as "was generated with psi 1.0, not 0.5"."""
    found, wanted = ({"precision": "float32", **record} for record in (found, wanted))
    changed = [key for key in {**wanted, **found} if found.get(key) != wanted.get(key)]
    changes = (f"{key} {found.get(key)!s:.60}, not {wanted.get(key)!s:.60}" for key in changed)
    return f"was generated with {'; '.join(changes)}"


def is_tool_output(path: Path) -> bool:
    """Tell whether a tool wrote this PNG or .npz. A renamed direction or seed's picture does not count."""
    if not path.is_file():
        return False
    if path.suffix == ".png":
        return (found := read_record(path)) is not None and found.keys() <= {"model"}
    try:
        record = read_archive(path)[1]
    except UserError:
        return False
    return bool(record) and record.get("name", path.stem) == path.stem


def remove_earlier(folder: Path, pattern: str) -> list[Path]:
    """Remove and return an earlier job's files, whose names match `pattern`. It may have written more."""
    earlier = [path for path in folder.glob("*") if re.fullmatch(pattern, path.name) and is_tool_output(path)]
    for path in earlier:
        path.unlink()
    return earlier
