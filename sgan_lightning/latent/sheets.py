"""Latents as pictures, and those pictures as files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder
from sgan_lightning.latent.latents import render
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.models import Model
from sgan_lightning.models.output.pictures import MAX_GRID_PIXELS
from sgan_lightning.models.output.provenance import save_png

CELL_SIDES = 64, 256  # in a captioned sheet, images are brought to within these
CAPTION_HEIGHT = 20


def picture(
    model: AnyModel, points: Points, columns: int | None = None, *, noise: str = "const"
) -> Image.Image:
    """One grid of any latents."""
    model = opened(model)
    latents = gather(model, points)
    check_grid(model, len(latents))
    return images.to_picture(images.grid(render(model, latents, noise=noise), columns))


def captioned(pixels: Tensor, columns: Sequence[str], rows: Sequence[str] = ()) -> Image.Image:
    """uint8 [N, C, H, W], row by row, under the captions of the columns and beside any of the rows."""
    (least, most), side = CELL_SIDES, max(pixels.shape[2:])
    scale = max(least // side, 1) if side <= most else most / side
    tiles = images.to_picture(images.grid(pixels, len(columns))).convert("RGBA")
    size = round(tiles.width * scale), round(tiles.height * scale)
    tiles = tiles.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS)

    font = ImageFont.load_default(12)
    left = max((round(font.getlength(caption)) + 12 for caption in rows), default=0)
    sheet = Image.new("RGB", (left + tiles.width, CAPTION_HEIGHT + tiles.height), "white")
    sheet.paste(tiles, (left, CAPTION_HEIGHT), tiles)
    draw = ImageDraw.Draw(sheet)
    for index, caption in enumerate(columns):
        x = left + (index + 0.5) * tiles.width / len(columns)
        draw.text((x, CAPTION_HEIGHT / 2), caption, "black", font, anchor="mm")
    for index, caption in enumerate(rows):
        y = CAPTION_HEIGHT + (index + 0.5) * tiles.height / len(rows)
        draw.text((left / 2, y), caption, "black", font, anchor="mm")
    return sheet


def check_grid(model: Model, cells: int) -> None:
    if cells > (most := MAX_GRID_PIXELS // (model.spec.height * model.spec.width)):
        raise UserError(f"A grid holds up to {most:,} images of this size. Give fewer seeds.")


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Even `overwrite` cannot put a file inside a file, or in the place of a folder."""
    for path in paths:
        out_folder(path.parent)
        if path.is_dir():
            raise UserError(f"{path} is a folder, where a file is needed. Choose another --out.")
        if not overwrite and path.exists():
            raise UserError(f"{path} already exists. Choose another place, or give --overwrite.")


def save_picture(model: Model, image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_png(image, path, {"model": model.fingerprint})
