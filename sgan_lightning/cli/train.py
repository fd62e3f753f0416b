"""The commands that train a run, and those that show what it can be given."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

import sgan_lightning
from sgan_lightning.cli import options
from sgan_lightning.console import say

if TYPE_CHECKING:
    from sgan_lightning.runs import Run


def train(
    configs: options.ConfigsArgument,
    out: Annotated[Path | None, Option(help="The run folder; by default one under runs/.")] = None,
) -> None:
    """Train an experiment, or continue it if its folder exists."""
    _exit(sgan_lightning.train(*configs, out=out))


def resume(
    run: Annotated[Path, Argument(help="The run folder.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE...]", help="Settings to change.")
    ] = None,
    from_kimg: Annotated[
        float | None, Option("--from", help="Branch from the checkpoint at this kimg.")
    ] = None,
    out: Annotated[Path | None, Option(help="The branch's folder. A branch may change any setting.")] = None,
) -> None:
    """Continue a run exactly, or branch from one of its checkpoints."""
    _exit(sgan_lightning.resume(run, *overrides or (), from_kimg=from_kimg, out=out))


def _exit(run: "Run") -> None:
    # One process a node reports it: a launcher takes any other's status for a crash, and kills the rest.
    if run.local_rank == 0:
        raise Exit(run.exit_status)


def timelapse(
    context: Context,
    run: Annotated[Path, Argument(help="The run folder.")],
    out: options.VideoOption,
    seconds: Annotated[
        float | None,
        Option(help="How long the video lasts.", show_default="half a second for each grid, from 2 to 30"),
    ] = None,
    fps: options.FpsOption = 25,
    scale: options.ScaleOption = 1,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Make a video of a run's sample grids."""
    say(f"Wrote {sgan_lightning.timelapse(**context.params)}")


def download(configs: options.ConfigsArgument) -> None:
    """Fetch and prepare an experiment's data and weights, so that it can train with no network."""
    from sgan_lightning.runs.launch import download

    download(*configs)


def config(configs: options.ConfigsArgument) -> None:
    """Validate an experiment and print all of it. What depends on the data shows as auto."""
    from sgan_lightning.runs.launch import preview

    print(preview(*configs).to_yaml(), end="")


def plugins(
    name: Annotated[str | None, Argument(help="Show the settings of this plugin or section.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List what is installed, or show one plugin's settings."""
    from sgan_lightning.config import catalogue

    found: Any = catalogue.installed() if name is None else catalogue.look_up(name)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print(_listing(found) if name is None else "\n\n".join(map(_page, found)))


def _listing(installed: dict[str, list[dict[str, str]]]) -> str:
    lines = []
    for group, entries in installed.items():
        lines.append(f"{group}:")
        for entry in entries:
            owner = "" if entry["distribution"] == "sgan-lightning" else f" [{entry['distribution']}]"
            lines.append(f"  {entry['name']:<22} {entry['summary']}{owner}")
    return "\n".join(lines)


def _page(entry: dict[str, Any]) -> str:
    lines = [f"{entry['name']} ({entry['group']}, from {entry['distribution']})", entry["summary"]]
    for name, setting in entry["settings"].items():
        default = "(required)" if setting["required"] else json.dumps(setting["default"])
        lines += [
            f"  {name}: {default}  # {setting['type']}",
            *textwrap.wrap(setting["help"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    return "\n".join(lines)
