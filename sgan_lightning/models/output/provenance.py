"""PNGs that record what made them. The record also keeps other images from being overwritten."""

import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import writing
from sgan_lightning.images import to_picture
from sgan_lightning.models.centres import Centre
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import Model

Provenance = Mapping[str, str]

KEYS = (
    "model",
    "seed",
    "latent",
    "class",
    "psi",
    "cutoff",
    "layers",
    "centre",
    "noise",
    "translate",
    "rotate",
)
PNG_END = b"IEND\xaeB`\x82"
# IPTC's term for the output of a trained model, which photo tools and search engines look for.
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"/>'
    "</rdf:RDF></x:xmpmeta>"
)


def provenance(
    model: Model,
    *,
    psi: float = 1,
    cutoff: int | None = None,
    layers: Layers | None = None,
    centre: Centre | None = None,
    noise: str = "const",
    translate: tuple[float, float] = (0, 0),
    rotate: float = 0,
) -> dict[str, str]:
    """All that decides an image besides its seed and class. The options are those of `Model.generate`."""
    model.check_options(
        psi=psi, cutoff=cutoff, layers=layers, centre=centre, noise=noise, translate=translate, rotate=rotate
    )
    described: dict[str, Any] = {"model": model.fingerprint, "psi": float(psi), "noise": noise}
    if cutoff is not None and psi != 1:
        described["cutoff"] = cutoff
    if layers is not None and psi != 1:
        described["layers"] = ",".join(map(str, rows_of(model.style_generator("truncation"), layers)))
    if psi != 1 and (used := model.truncates_to(centre)) != "saved":
        described["centre"] = used
    if any(translate):
        described["translate"] = ",".join(str(float(shift)) for shift in translate)
    if rotate:
        described["rotate"] = float(rotate)
    return {key: str(value) for key, value in described.items()}


def save_png(picture: Image.Image, path: Path, made_by: Provenance) -> None:
    """Atomic, but not synced to disk, which would cost more than drawing a small image."""
    info = PngInfo()
    for key, text in {"Software": "sgan-lightning", "synthetic": "true", **made_by}.items():
        info.add_text(key, text)
    info.add_itxt("XML:com.adobe.xmp", XMP)
    scratch = path.with_name(f".{path.name}.partial")  # after a kill, the next attempt takes it over
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            # The default compression takes five times as long, and gains little on photographs.
            picture.save(scratch, "PNG", pnginfo=info, compress_type=zlib.Z_RLE)
            scratch.replace(path)
    except BaseException:
        with suppress(OSError):
            scratch.unlink()
        raise


@contextmanager
def png_writer() -> Iterator[Callable[[Tensor, Path, Provenance], None]]:
    """Yields a function that saves uint8 [C, H, W] on other threads, while the next images are drawn."""
    threads = min(torch.get_num_threads(), 16)
    pending: deque[Future[None]] = deque()

    def save(pixels: Tensor, path: Path, made_by: Provenance) -> None:
        pending.append(pool.submit(save_png, to_picture(pixels), path, made_by))
        if len(pending) > 64:
            pending.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        yield save
    for future in pending:
        future.result()


def generated_files(folder: Path, pattern: str) -> list[Path]:
    """The PNGs there that a tool wrote under such a name. A seed's picture that was renamed is not one."""
    named = (path for path in folder.glob("*.png") if re.fullmatch(pattern, path.name) and path.is_file())
    return [
        path for path in named if (found := read_provenance(path)) is not None and found.keys() <= {"model"}
    ]


def read_provenance(path: Path) -> dict[str, str] | None:
    """None if the file was not generated here."""
    with path.open("rb") as file:
        try:
            found = Image.open(file, formats=["PNG"]).info
        except (OSError, ValueError, Image.DecompressionBombError):
            return None
    return (
        {key: found[key] for key in KEYS if key in found}
        if found.get("Software") == "sgan-lightning"
        else None
    )


def is_written(path: Path, made_by: Provenance) -> bool:
    """Whether this very image is there, whole. `UserError` if any other is."""
    if not path.exists() or not path.stat().st_size:
        return False
    if (found := read_provenance(path)) is None:
        raise UserError(f"{path} exists and was not generated here. Choose another folder, or move it.")
    refuse_another(path, found, made_by)
    with path.open("rb") as file:
        file.seek(-len(PNG_END), os.SEEK_END)
        return file.read() == PNG_END


def refuse_another(path: Path, found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if changed := [key for key in {**wanted, **found} if found.get(key) != wanted.get(key)]:
        changes = [f"{key} {found.get(key)!s:.60}, not {wanted.get(key)!s:.60}" for key in changed]
        raise UserError(f"{path} was generated with {'; '.join(changes)}. Choose another folder.")
