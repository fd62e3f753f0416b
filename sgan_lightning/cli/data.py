"""`sgan data` shows a source as training will see it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sgan_lightning.cli.options import JsonOption
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path


def data(
    source: Annotated[
        str,
        Argument(help="A folder, zip, tar, video, stack, NumPy or Parquet file, hf://OWNER/NAME or sample."),
    ],
    resolution: Annotated[str, Option(help="The side in pixels, HEIGHT,WIDTH or auto.")] = "auto",
    channels: Annotated[str, Option(help="1 (grey), 3 (RGB), 4 (RGBA) or auto.")] = "auto",
    out: Annotated[Path | None, Option(help="Write each image here, as training sees it.")] = None,
    sheet: Annotated[Path | None, Option(help="Write the contact sheet here, not in the cache.")] = None,
    overwrite: Annotated[
        bool, Option(help="Replace an earlier --sheet, and an earlier --out's images.")
    ] = False,
    as_json: JsonOption = False,
    conditional: Annotated[bool, Option(help="Require a label for every image.")] = False,
    range: Annotated[str, Option(help="The values of black and white in deep images: BLACK,WHITE.")] = "auto",
    fps: Annotated[float | None, Option(help="Take only this many frames from each second.")] = None,
    fit: Annotated[str, Option(help="Whether to crop or pad an image of another shape.")] = "crop",
    background: Annotated[str, Option(help="The colour behind transparency and padding.")] = "white",
    resize_filter: Annotated[
        str, Option(help="Resize by lanczos, bicubic, bilinear, hamming, box or nearest.")
    ] = "lanczos",
    kind: Annotated[
        str | None, Option(help="Read a folder's images, stacks, videos, archives, arrays or tables.")
    ] = None,
    batched: Annotated[bool | None, Option(help="Say whether each array holds many images.")] = None,
    split: Annotated[str | None, Option(help="The split or subfolder to read, or all.")] = None,
    subset: Annotated[str | None, Option(help="The Hugging Face data set's configuration.")] = None,
    revision: Annotated[str | None, Option(help="The Hugging Face set's branch, tag or commit.")] = None,
    image_column: Annotated[str | None, Option(help="The column of images or file names.")] = None,
    label_column: Annotated[str | None, Option(help="The column of labels.")] = None,
    max_images: Annotated[int | None, Option(help="Use only this many images, evenly spread.")] = None,
    expected_images: Annotated[int | None, Option(help="Warn unless there are this many images.")] = None,
    cache: Annotated[str, Option(help="Keep a decoded copy for training: true, false or auto.")] = "auto",
    reader_version: Annotated[int | None, Option(help="Read by the rules of this earlier version.")] = None,
) -> None:
    """Prepare a source of images, report on it and write a contact sheet."""
    from sgan_lightning.console import say
    from sgan_lightning.data import inspect_images
    from sgan_lightning.data.export import claiming_outputs, write_contact_sheet, write_images

    settings = _settings(locals())
    out, sheet = (path and user_path(path).resolve() for path in (out, sheet))
    with claiming_outputs(source, out, sheet, overwrite):
        images, report = inspect_images(settings)
        report.show(full=True)
        write_contact_sheet(images, sheet := sheet or images.entry / "contact-sheet.png")
        say(f"Contact sheet: {sheet}")
        if out:
            write_images(images, out)
            say(f"Images: {out}")
    if as_json:
        print(json.dumps(asdict(report) | {"contact_sheet": str(sheet)}, indent=2))


def _settings(options: dict[str, Any]) -> Any:
    """Build the `DataSettings` from the options that have their names."""
    from sgan_lightning.config import schema, syntax
    from sgan_lightning.data import DataSettings

    values = {}
    for name, parameter in schema.parameters(DataSettings).items():
        if (value := options.get(name)) is None:
            continue
        try:
            if parameter.default == "auto" and isinstance(value, str):  # a number, a pair or a word
                value = syntax.parse(f"[{value.strip('[]')}]" if "," in value else value)
            values[name] = parameter.parse(value)
        except ValueError as error:
            raise UserError(f"--{name.replace('_', '-')}: {error}") from None
    return DataSettings(**values)
