"""`sgan blend`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sgan_lightning.cli.options import LAYERS, DeviceOption, ModelArgument, OverwriteOption


def blend(
    base: ModelArgument,
    other: Annotated[str, Argument(help="A related model, such as a fine-tuned copy.")],
    layers: Annotated[str, Option(help=f"Those that come from OTHER: {LAYERS}.")],
    out: Annotated[Path, Option(help="The .safetensors file to write.")],
    amount: Annotated[float, Option(help="How far those layers go towards OTHER's, from 0 to 1.")] = 1,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Make a model with some layers from one model and the rest from another."""
    from sgan_lightning import latent, models
    from sgan_lightning.console import say

    pair = models.load(base, device), models.load(other, device)
    latent.blend(*pair, layers, amount, out=out, overwrite=overwrite)
    say(f"Wrote {out}")
