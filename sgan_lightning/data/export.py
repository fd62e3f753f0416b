"""Writes images as training sees them, for people and other programs to look at."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image

from sgan_lightning.console import progress
from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.data.image_set import ImageSet
from sgan_lightning.data.preparation import map_in_order, spread
from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, replacing, user_path, write_text, writing
from sgan_lightning.images import grid, to_picture

SHEET_IMAGES = 100
SHEET_SIDE = 2048
WRITTEN = ".sgan-data.json"  # lists the images of --out, the only ones that --overwrite removes


@contextmanager
def claiming_outputs(source: str, out: Path | None, sheet: Path | None, overwrite: bool) -> Iterator[None]:
    """Reserve the outputs, unless files would be lost there or would later be taken for training images."""
    folder = user_path(source).resolve()
    for path in filter(None, (out, sheet)):
        if source != "sample" and path.is_relative_to(folder):
            raise UserError(f"{path} is inside the source, and would be trained on. Choose a place outside.")
    if out and folder.is_dir() and folder.is_relative_to(out):
        raise UserError(f"{out} holds the source. Choose another --out.")
    if sheet and sheet.suffix.lower() != ".png":
        raise UserError(f"Give the contact sheet a name that ends in .png, not {sheet.name}.")
    if out and sheet and sheet.is_relative_to(out):
        raise UserError(f"The contact sheet would be mixed in with the images. Put it outside {out}.")
    with claiming([sheet] if sheet else [], overwrite), claiming([out / WRITTEN] if out else [], True):
        if out and (present := _images_in(out)):
            if others := sorted(present - _written_earlier(out)):
                raise UserError(f"{out} already holds other images: {some(others)}. Choose an empty folder.")
            if not overwrite:
                raise UserError(f"{out} holds earlier images. Choose another place, or give --overwrite.")
        yield


def write_images(images: ImageSet, out: Path) -> None:
    """Write each image as NAME.png, keeping its own suffix so that a.jpg and a.png stay apart."""
    for name in _images_in(out) & _written_earlier(out):
        (out / name).unlink()
    write_text(out / WRITTEN, json.dumps([f"{name}.png" for name in images.names]))

    def write(index: int) -> None:
        path = out / f"{images.name(index)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing(path):
            to_picture(images.read([index])[0][0]).save(path)

    with progress("Writing", len(images)) as advance:
        for _ in map_in_order(write, range(len(images))):
            advance(1)


def write_contact_sheet(images: ImageSet, path: Path) -> None:
    pixels, _ = images.read(spread(len(images), SHEET_IMAGES).tolist())
    sheet = to_picture(grid(pixels))
    sheet.thumbnail((SHEET_SIDE, SHEET_SIDE), Image.Resampling.LANCZOS)
    with replacing(path) as scratch:
        sheet.save(scratch, "PNG")


def _images_in(out: Path) -> set[str]:
    return {path.relative_to(out).as_posix() for path in out.rglob("*") if path.suffix.lower() in SUFFIXES}


def _written_earlier(out: Path) -> set[str]:
    with suppress(OSError, ValueError, TypeError):
        return set(json.loads((out / WRITTEN).read_text()))
    return set()
