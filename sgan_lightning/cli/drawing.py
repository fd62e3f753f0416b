"""The commands that use a model. Each passes its options on to a function."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import sgan_lightning
from sgan_lightning.cli import options
from sgan_lightning.cli.options import LAYERS, POINTS, SEEDS
from sgan_lightning.console import say
from sgan_lightning.errors import UserError


def parse_shift(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise UserError(f"'{text}' is not a shift. Write it like 0.1,-0.2.") from None
    return x, y


def parse_pair(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,4})[x×](\d{1,4})", text.strip().lower())):
        raise UserError(f"'{text}' is not a grid or a size. Write them like 4x2 and 1920x1080, across first.")
    return int(match[1]), int(match[2])


def info(model: options.ModelArgument, as_json: options.JsonOption = False) -> None:
    """Show a model's size, classes, origin, training and scores."""
    found = sgan_lightning.info(model)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    found["classes"] = [f"{index} {name}" for index, name in enumerate(found["classes"])]
    found["scores"] = {
        name: f"{score['value']:.5g}" + " (extractor used in training)" * bool(score.get("flattered"))
        for name, score in found["scores"].items()
    }
    for key, value in found.items():
        if value is not None:
            title = "Also holds" if key == "networks" else key.replace("_", " ").capitalize()
            print(f"{title:<12} {_as_line(value) or 'none'}")


def _as_line(value: Any) -> str:
    if isinstance(value, dict):
        value = [
            f"{key} ({_as_line(part)})" if isinstance(part, dict) else f"{key} {_as_line(part)}"
            for key, part in value.items()
        ]
    if isinstance(value, list):
        return ", ".join(map(_as_line, value))
    return f"{value:,}" if isinstance(value, int) else "".join(filter(str.isprintable, str(value)))


def generate(
    context: Context,
    model: options.ModelArgument,
    out: options.FolderOption,
    points: Annotated[
        list[str] | None, Option(*SEEDS, metavar="LIST", help=f"Draw these {POINTS}.", show_default="0-63")
    ] = None,
    psi: options.PsiOption = 1,
    cutoff: Annotated[int | None, Option(min=0, help="Truncate only this many layers.")] = None,
    layers: Annotated[str | None, Option(help=f"Truncate only these layers: {LAYERS}.")] = None,
    centre: Annotated[
        str | None, Option(help="Truncate towards this centre: cluster, class or saved.")
    ] = None,
    label: options.ClassOption = None,
    noise: options.NoiseOption = "const",
    translate: Annotated[
        str, Option(metavar="X,Y", callback=parse_shift, help="Shift by this many widths (StyleGAN3, XL).")
    ] = "0,0",
    rotate: Annotated[float, Option(help="Turn by this many degrees (StyleGAN3-R).")] = 0,
    grid: Annotated[bool, Option("--grid", help="Write one grid.png.")] = False,
    captions: Annotated[bool, Option("--captions", help="Label the grid's cells with SEED:CLASS.")] = False,
    count: Annotated[int | None, Option(min=1, help="Write or continue a data set of this size.")] = None,
    shares: Annotated[str | None, Option(help="Give its classes these shares, such as cat=3,dog=1.")] = None,
    drop_copies: Annotated[
        str | None, Option(metavar="SOURCE", help="Leave near copies of these real images out of it.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Write images of seeds, a grid, or a whole data set."""
    context.params["points"] = points or None
    new, kept = sgan_lightning.generate(**context.params)
    if grid:
        say(f"The grid is {out / 'grid.png'}")
    else:
        say(f"Wrote {new:,} image{'s' * (new != 1)} to {out}" + f"; {kept:,} already there" * bool(kept))


def mix(
    context: Context,
    model: options.ModelArgument,
    out: Annotated[Path, Option(help="The PNG to write, or a folder for mix.png.")],
    rows: Annotated[str, Option(help=f"Change these {POINTS}.")] = "0-3",
    columns: Annotated[str, Option("--columns", "--cols", help="Take the styles from these.")] = "4-9",
    layers: Annotated[str, Option(help=f"Take these layers from the columns: {LAYERS}.")] = "coarse",
    label: options.ClassOption = None,
    psi: options.PsiOption = 1,
    noise: options.NoiseOption = "const",
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Draw a style-mixing grid."""
    sgan_lightning.mix(**context.params)
    say(f"Wrote the grid to {out}")


def interpolate(
    context: Context,
    model: options.ModelArgument,
    out: options.VideoOption,
    through: Annotated[
        list[str] | None,
        Option(*SEEDS, metavar="LIST", help=f"Stop at these {POINTS}.", show_default="4 a cell"),
    ] = None,
    space: Annotated[str | None, Option(help="Walk in z or w.", show_default="w if there is one")] = None,
    seconds: Annotated[
        float | None, Option(help="The video's length.", show_default="2 a stop, or the sound's")
    ] = None,
    fps: options.FpsOption = 25,
    grid: Annotated[
        str, Option(metavar="COLUMNSxROWS", callback=parse_pair, help="Share the stops among several walks.")
    ] = "1x1",
    loop: Annotated[bool, Option(help="Return to the start.")] = True,
    even: Annotated[bool, Option(help="Change the picture at an even speed.")] = True,
    hold: Annotated[float, Option(help="Rest at each stop for this many seconds.")] = 0,
    ease: Annotated[
        float | None, Option(help="Slow down at each stop, from 0 to 1.", show_default="1 with a hold")
    ] = None,
    audio: Annotated[Path | None, Option(help="A sound or video file, whose sound to follow.")] = None,
    pulse: Annotated[float, Option(help="How strongly beats move the picture.")] = 1,
    pace: Annotated[float, Option(help="How strongly loudness sets the speed.")] = 1,
    bands: Annotated[float, Option(help="How strongly bass moves coarse layers, and treble fine ones.")] = 1,
    scale: options.ScaleOption = 1,
    size: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", callback=parse_pair, help="Resample to this size.")
    ] = None,
    fit: Annotated[str, Option(metavar="crop|pad", help="How to reach a size of another shape.")] = "crop",
    label: options.ClassOption = None,
    psi: options.PsiOption = 1,
    noise: options.NoiseOption = "const",
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Film a smooth walk through seeds or saved latents, silent or to music."""
    context.params["through"] = through or None
    say(f"Wrote {sgan_lightning.interpolate(**context.params)}")


def export(
    context: Context,
    model: options.ModelArgument,
    format: Annotated[str, Option(help="One of web, onnx, onnx-split, safetensors, hub and rosinality.")],
    out: Annotated[Path, Option(help="The file to write, or for web, onnx-split and hub the folder.")],
    half: Annotated[bool, Option("--half", help="Store the weights as float16, in half the space.")] = False,
    directions: Annotated[
        list[Path] | None, Option(help="For web and onnx-split: files or folders from `sgan directions`.")
    ] = None,
    title: Annotated[str | None, Option(help="For web: the page's title.")] = None,
    runtime: Annotated[
        Path | None, Option(help="For web: a copy of onnxruntime-web, to spare a download.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a model's generator in another format, or as a web page that runs it."""
    from sgan_lightning.models import export

    say(f"Wrote {export(**context.params)}")


def studio(
    context: Context,
    model: options.ModelArgument,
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
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
) -> None:
    """Explore a model or a run in the browser."""
    from sgan_lightning.studio import launch

    context.params["directions"] = directions or ()
    with launch(**context.params) as running:
        say(f"The studio is at {running.url}\nKeep that address to yourself. Ctrl-C stops it.")
        running.wait()
