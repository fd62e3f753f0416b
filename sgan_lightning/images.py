"""Converts between the networks' range of [-1, 1], bytes and pictures, and lays pictures out in sheets."""

import math
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

CELL_SIDES = 64, 256  # a sheet with captions shows its images at a size between these
CAPTION_HEIGHT = 20


def to_float(pixels: Tensor) -> Tensor:
    """Scale uint8 pixels to [-1, 1]."""
    return pixels.to(torch.float32, copy=True).div_(127.5).sub_(1)  # in place, as a batch may take 400 MB


def to_bytes(images: Tensor) -> Tensor:
    """Round images in [-1, 1] to uint8, as the official code does."""
    return (images.float() * 127.5 + 128).clamp(0, 255).to(torch.uint8)


def to_picture(pixels: Tensor) -> Image.Image:
    """Turn one uint8 [C, H, W] image into a grey, RGB or RGBA Pillow image."""
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).cpu().numpy())


def to_rgb(images: Tensor, white: float) -> Tensor:
    """Give [N, C, H, W] three channels, with transparency laid over white. Values run from 0 to `white`."""
    if images.shape[1] == 4:
        alpha = images[:, 3:] / white
        return images[:, :3] * alpha + white * (1 - alpha)
    return images.expand(-1, 3, -1, -1)


def grid(pixels: Tensor, columns: int | None = None) -> Tensor:
    """Tile [N, C, H, W] row by row into one [C, H', W'] image, by default about square."""
    count, channels, height, width = pixels.shape
    columns = columns or math.ceil(math.sqrt(count))
    cells = torch.cat([pixels, pixels.new_zeros(-count % columns, channels, height, width)])
    rows = cells.unflatten(0, (-1, columns))
    return rows.permute(2, 0, 3, 1, 4).reshape(channels, -1, columns * width)


def captioned(pixels: Tensor, columns: Sequence[str], rows: Sequence[str] = ()) -> Image.Image:
    """Tile uint8 [N, C, H, W] row by row, with a caption above each column and any beside each row."""
    (least, most), side = CELL_SIDES, max(pixels.shape[2:])
    scale = max(least // side, 1) if side <= most else most / side
    tiles = to_picture(grid(pixels, len(columns))).convert("RGBA")
    size = round(tiles.width * scale), round(tiles.height * scale)
    tiles = tiles.resize(size, Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS)

    sheet = Image.new("RGB", (tiles.width, CAPTION_HEIGHT + tiles.height), "white")
    sheet.paste(tiles, (0, CAPTION_HEIGHT), tiles)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for index, caption in enumerate(columns):
        x = (index + 0.5) * tiles.width / len(columns)
        draw.text((x, CAPTION_HEIGHT / 2), caption, "black", font, anchor="mm")
    return with_row_captions(sheet, rows, top=CAPTION_HEIGHT) if rows else sheet


def with_row_captions(picture: Image.Image, captions: Sequence[str], top: int = 0) -> Image.Image:
    """Add a margin on the left, with a caption for each row of the picture. The rows begin at `top`."""
    row = (picture.height - top) // len(captions)
    font = ImageFont.load_default(max(row // 16, min(row, 12)))
    margin = 2 * round(max(map(font.getlength, captions)) / 2) + 8
    sheet = Image.new(picture.mode, (margin + picture.width, picture.height), "white")
    sheet.paste(picture, (margin, 0))
    for index, caption in enumerate(captions):
        y = top + (index + 0.5) * row
        ImageDraw.Draw(sheet).text((margin - 4, y), caption, "black", font, anchor="rm")
    return sheet


def captioned_cells(pixels: Tensor, captions: Sequence[str]) -> Image.Image:
    """Tile uint8 [N, C, H, W] about square, with a caption under each. Small images are enlarged."""
    scale = math.ceil(2 * CELL_SIDES[0] / pixels.shape[3])
    width, height = scale * pixels.shape[3], scale * pixels.shape[2]
    font, columns = ImageFont.load_default(max(width // 18, 12)), math.ceil(math.sqrt(len(pixels)))
    band = max(width // 12, CAPTION_HEIGHT)
    sheet = Image.new("RGB", (columns * width, math.ceil(len(pixels) / columns) * (height + band)), "white")
    for index, (image, caption) in enumerate(zip(pixels, captions, strict=True)):
        cell = Image.new("RGB", (width, height + band), "white")
        tile = to_picture(image).convert("RGBA").resize((width, height), Image.Resampling.NEAREST)
        cell.paste(tile, mask=tile)
        ImageDraw.Draw(cell).text((4, height + band / 2), caption, "black", font, anchor="lm")
        sheet.paste(cell, (index % columns * width, index // columns * cell.height))
    return sheet
