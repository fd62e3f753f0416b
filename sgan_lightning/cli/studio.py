"""`sgan studio`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sgan_lightning.cli.options import DeviceOption, ModelArgument, PrecisionOption


def studio(
    model: ModelArgument,
    directions: Annotated[
        list[Path] | None,
        Option(help="Files or folders from `sgan directions`, to edit with.", show_default="GANSpace's"),
    ] = None,
    out: Annotated[Path, Option(help="The folder that Save writes to.")] = Path("studio"),
    port: Annotated[
        int | None, Option(help="The port to listen on.", show_default="7860, or any free one")
    ] = None,
    weights: Annotated[str | None, Option(help="A file of VGG-16's weights, to spare a download.")] = None,
    clip_weights: Annotated[str | None, Option(help="A file of CLIP's weights, to spare a download.")] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Explore a model or a run in the browser."""
    from sgan_lightning.console import say
    from sgan_lightning.studio import launch

    with launch(
        model,
        directions=directions or (),
        out=out,
        port=port,
        weights=weights,
        clip_weights=clip_weights,
        device=device,
        precision=precision,  # type: ignore[arg-type]  # `load` checks it
    ) as running:
        say(f"The studio is at {running.url}\nKeep that address to yourself. Ctrl-C stops it.")
        running.wait()
