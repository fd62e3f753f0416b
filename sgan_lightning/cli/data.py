"""`sgan data`: see a source as training will."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path

if TYPE_CHECKING:
    from sgan_lightning.data import DataSettings


def data(
    source: Annotated[
        str, Argument(help="A folder, zip, tar, video, NumPy or Parquet file, Hub data set or 'sample'.")
    ],
    resolution: Annotated[str, Option(help="The side in pixels, HEIGHT,WIDTH or auto.")] = "auto",
    channels: Annotated[str, Option(help="1 (grey), 3 (RGB), 4 (RGBA) or auto.")] = "auto",
    out: Annotated[Path | None, Option(help="Write each image here, as training sees it.")] = None,
    sheet: Annotated[
        Path | None, Option(help="The contact sheet's PNG file; by default in the cache.")
    ] = None,
    overwrite: Annotated[
        bool, Option(help="Replace an earlier --sheet, or the images of an earlier --out.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    conditional: Annotated[bool, Option(help="Require a label for every image.")] = False,
    black_and_white: Annotated[
        str, Option("--range", help="BLACK,WHITE: those values in images of over 8 bits; or auto.")
    ] = "auto",
    fps: Annotated[float | None, Option(help="Frames from each second of a video; by default all.")] = None,
    fit: Annotated[str, Option(help="crop or pad.")] = "crop",
    background: Annotated[str, Option(help="The colour behind transparency and padding.")] = "white",
    resize_filter: Annotated[
        str, Option(help="lanczos, bicubic, bilinear, hamming, box or nearest.")
    ] = "lanczos",
    split: Annotated[str | None, Option(help="The split or subfolder to read, or all.")] = None,
    subset: Annotated[str | None, Option(help="A Hub data set's configuration.")] = None,
    revision: Annotated[str | None, Option(help="A Hub data set's branch, tag or commit.")] = None,
    image_column: Annotated[str | None, Option(help="The column of images or file names.")] = None,
    label_column: Annotated[str | None, Option(help="The column of labels.")] = None,
    max_images: Annotated[int | None, Option(help="Use only this many, evenly spread.")] = None,
    expected_images: Annotated[int | None, Option(help="Warn unless there are this many.")] = None,
    cache: Annotated[str, Option(help="Keep a decoded copy for training: true, false or auto.")] = "auto",
    reader_version: Annotated[
        int | None, Option(help="Read as a run with this data.reader_version does.")
    ] = None,
) -> None:
    """Prepare a source of images, report on it and write a contact sheet."""
    from sgan_lightning.console import say
    from sgan_lightning.data import inspect_images
    from sgan_lightning.data.export import check_outputs, write_contact_sheet, write_images

    settings = _validated(
        source=source,
        resolution=_parse_resolution(resolution),
        channels=int(channels) if channels.isdecimal() else channels,
        conditional=conditional,
        range=_parse_range(black_and_white),
        fps=fps,
        fit=fit,
        background=background,
        resize_filter=resize_filter,
        split=split,
        subset=subset,
        revision=revision,
        image_column=image_column,
        label_column=label_column,
        max_images=max_images,
        expected_images=expected_images,
        cache=cache,
        reader_version=reader_version or "auto",
    )
    out, sheet = (path and user_path(path).resolve() for path in (out, sheet))
    check_outputs(source, out, sheet, overwrite)
    images, report = inspect_images(settings)
    report.show(full=True)
    sheet = sheet or images.entry / "contact-sheet.png"
    try:
        write_contact_sheet(images, sheet)
        say(f"Contact sheet: {sheet}")
        if out:
            write_images(images, out)
            say(f"Images: {out}")
    except OSError as error:
        raise UserError(f"Cannot write the images: {error}") from error
    if as_json:
        print(json.dumps(asdict(report) | {"contact_sheet": str(sheet)}, indent=2))


def _parse_resolution(text: str) -> int | tuple[int, int] | str:
    if match := re.fullmatch(r"\[?(\d+)(?:, *(\d+))?\]?", text):
        return (int(match[1]), int(match[2])) if match[2] else int(match[1])
    if text != "auto":
        raise UserError(f"--resolution is a side such as 256, HEIGHT,WIDTH or auto, not '{text}'.")
    return text


def _parse_range(text: str) -> tuple[float, float] | str:
    try:
        black, white = map(float, text.strip("[]").split(","))
    except ValueError:
        if text == "auto":
            return text
        raise UserError(f"--range is BLACK,WHITE, such as 0,4095, or auto, not '{text}'.") from None
    return black, white


def _validated(**values: object) -> "DataSettings":
    from pydantic import TypeAdapter, ValidationError

    from sgan_lightning.data import DataSettings

    try:
        return TypeAdapter(DataSettings).validate_python(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        flag = "".join(f"--{name}: ".replace("_", "-") for name in error["loc"][:1])
        raise UserError(flag + error["msg"].removeprefix("Value error, ")) from None
