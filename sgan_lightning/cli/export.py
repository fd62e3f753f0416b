"""`sgan export`."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    model: Annotated[
        str, typer.Argument(help="A run folder, a model file, an https address or hf://OWNER/REPO/FILE.")
    ],
    format: Annotated[str, typer.Option(help="safetensors, onnx, rosinality, or hub for a model folder.")],
    out: Annotated[Path, typer.Option(help="The file to write; for hub, the folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")] = False,
) -> None:
    """Write a model's generator in another format."""
    from sgan_lightning import models
    from sgan_lightning.console import say

    say(f"Wrote {models.export(model, format, out, overwrite=overwrite)}")
