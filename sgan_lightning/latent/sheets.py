"""Latents as pictures, and those pictures as files."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.latent.latents import render
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.models import Model
from sgan_lightning.models.output.pictures import check_grid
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


def save_picture(model: Model, image: Image.Image, path: Path) -> None:
    save_png(image, path, {"model": model.fingerprint})
