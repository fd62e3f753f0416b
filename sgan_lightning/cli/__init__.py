"""The `sgan` command. Each subcommand imports what it needs when it runs, so that --help is instant."""

import io
import runpy
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from sgan_lightning.allocator import keep_freed_memory
from sgan_lightning.cli.benchmark import benchmark
from sgan_lightning.cli.compare import compare
from sgan_lightning.cli.data import data
from sgan_lightning.cli.download import download
from sgan_lightning.cli.drawing import generate, info, interpolate, mix
from sgan_lightning.cli.editing import blend, directions, drag, edit, project
from sgan_lightning.cli.evaluate import evaluate
from sgan_lightning.cli.export import export
from sgan_lightning.cli.inspect import config, plugins
from sgan_lightning.cli.studio import studio
from sgan_lightning.cli.sweep import sweep
from sgan_lightning.cli.timelapse import timelapse
from sgan_lightning.cli.train import resume, train
from sgan_lightning.errors import UserError

app = typer.Typer(
    help="Train, compare and use every generation of StyleGAN.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train,
    resume,
    sweep,
    compare,
    config,
    plugins,
    data,
    download,
    info,
    generate,
    mix,
    interpolate,
    timelapse,
    project,
    directions,
    edit,
    drag,
    blend,
    studio,
    export,
    evaluate,
    benchmark,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sgan-lightning {version('sgan-lightning')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def _write_any_text() -> None:
    """Redirected on Windows, a stream is cp1252, which has no γ; and a file's name may be in any encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and (stream.encoding != "utf-8" or stream.errors == "strict"):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    _write_any_text()
    keep_freed_memory()
    try:
        app()
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def script() -> None:
    """Run as `python -m sgan_lightning`, so that Lightning can start more ranks from Windows's sgan.exe."""
    runpy.run_module("sgan_lightning", run_name="__main__", alter_sys=True)
