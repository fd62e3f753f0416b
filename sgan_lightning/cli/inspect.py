"""`sgan config` and `sgan plugins`."""

import json
import textwrap
from typing import Annotated, Any

import typer

from sgan_lightning.cli.options import JsonOption
from sgan_lightning.cli.train import Configs


def config(configs: Configs) -> None:
    """Validate an experiment and print all of it. What depends on the data shows as auto."""
    from sgan_lightning.config.compose import compose
    from sgan_lightning.config.experiment import Experiment
    from sgan_lightning.runs.transfer import inherited

    print(Experiment.preview(compose(configs, inherited)).to_yaml(), end="")


def plugins(
    name: Annotated[str | None, typer.Argument(help="Show the settings of this plugin or section.")] = None,
    as_json: JsonOption = False,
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
