"""The `sgan` command. Each subcommand imports what it needs when it runs, so that --help is instant."""

import io
import runpy
import sys
from collections.abc import Callable
from importlib.metadata import version
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sgan_lightning.allocator import keep_freed_memory
from sgan_lightning.cli.data import data
from sgan_lightning.cli.drawing import export, generate, info, interpolate, mix, studio
from sgan_lightning.cli.editing import blend, directions, drag, edit, project
from sgan_lightning.cli.experiments import benchmark, compare, evaluate, sweep
from sgan_lightning.cli.train import config, download, plugins, resume, timelapse, train
from sgan_lightning.errors import UserError

COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Train": [data, train, resume, timelapse],
    "Use a model": [studio, info, generate, mix, interpolate, export],
    "Edit pictures and models": [project, directions, edit, drag, blend],
    "Test an idea": [evaluate, sweep, compare, benchmark],
    "Set up": [config, plugins, download],
}
EXAMPLES = """
Examples:
  sgan generate demo --seeds 0-15 --grid --out flowers
  sgan train aided data.source=photos/ data.resolution=256 --out runs/mine
  sgan studio runs/mine

`sgan COMMAND --help` explains a command's options.
"""


class _GroupedHelp(TyperGroup):
    """Lists the commands under headings, each with the whole first paragraph of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for heading, commands in COMMANDS.items():
            rows = [(each.__name__.ljust(11), str(each.__doc__).partition("\n\n")[0]) for each in commands]
            with formatter.section(heading):
                formatter.write_dl(rows)
        formatter.write(EXAMPLES)


app = typer.Typer(
    cls=_GroupedHelp,
    help="Train, compare and use every generation of StyleGAN.",
    no_args_is_help=True,
    subcommand_metavar="COMMAND [ARGS]...",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in chain(*COMMANDS.values()):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    asked: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if asked:
        print(f"sgan-lightning {version('sgan-lightning')}")
        raise typer.Exit


def _write_any_text() -> None:
    """Let the streams take any text. Redirected on Windows they are cp1252, which has no γ."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and (stream.encoding != "utf-8" or stream.errors == "strict"):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    _write_any_text()
    keep_freed_memory()
    try:
        app(prog_name="sgan")
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def script() -> None:
    """Run as `python -m sgan_lightning`, so that Lightning can start more ranks from Windows's sgan.exe."""
    runpy.run_module("sgan_lightning", run_name="__main__", alter_sys=True)
