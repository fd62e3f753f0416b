"""`sgan export`."""

from pathlib import Path
from typing import Annotated

import typer

from sgan_lightning.cli.options import ModelArgument


def export(
    model: ModelArgument,
    format: Annotated[str, typer.Option(help="The format to write: safetensors, onnx, rosinality or hub.")],
    out: Annotated[Path, typer.Option(help="The file to write, or for hub the folder.")],
    half: Annotated[
        bool, typer.Option("--half", help="Store the weights as float16, in half the space.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")] = False,
) -> None:
    """Write a model's generator in another format."""
    from sgan_lightning import models
    from sgan_lightning.console import say

    say(f"Wrote {models.export(model, format, out, half=half, overwrite=overwrite)}")
