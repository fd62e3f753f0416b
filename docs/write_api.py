"""Write api.md from the docstrings: python docs/write_api.py"""

import inspect
import re
from pathlib import Path

import sgan_lightning
from sgan_lightning import evaluation, images, latent, models
from sgan_lightning.latent.discovery.finding import Search
from sgan_lightning.latent.projection.projector import Projector
from sgan_lightning.models.options import DrawOptions

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# The Python API

<!-- `python docs/write_api.py` writes this page from the docstrings. -->

Each command has a function of the same name, which takes what the command takes. A mistake raises
`sgan_lightning.errors.UserError`. Where a function takes `**loading`, those are the `device` and `precision`
of `load`. The classes for plugins are in [the page on plugins](plugins.md).
"""
MODEL_METHODS = "generate grid latents labels styles synthesize forward copy".split()  # noqa: SIM905


def sections() -> dict[str, dict[str, object]]:
    def named(module: object, names: list[str]) -> dict[str, object]:
        return {name: getattr(module, name) for name in names}

    top = named(sgan_lightning, sgan_lightning.__all__)
    return {
        "`sgan_lightning`": top,
        "`sgan_lightning.models`": {
            "Model": models.Model,
            **{f"Model.{name}": getattr(models.Model, name) for name in MODEL_METHODS},
            **named(models, ["export", "write_images", "write_grid", "write_dataset"]),
        },
        "`sgan_lightning.latent`": named(latent, [name for name in latent.__all__ if name not in top]),
        "`sgan_lightning.evaluation`": named(evaluation, ["Score", "find_extractor"]),
        "`sgan_lightning.images`": named(images, ["to_bytes", "to_float", "to_picture", "grid"]),
        "Options that functions take as keywords": {
            each.__name__: each for each in (DrawOptions, Projector, Search)
        },
    }


def entry(name: str, thing: object) -> str:
    """Return a heading, the signature without its types, the description and a table of the arguments."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self"
    ]
    signature = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))
    text, _, arguments = inspect.getdoc(thing).partition("\nArgs:\n")
    arguments, _, rest = arguments.partition("\n\n")
    rows = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    table = "".join(f"| `{key}` | {' '.join(said.split()).replace('|', '&#124;')} |\n" for key, said in rows)
    table = table and f"| Argument | Meaning |\n|---|---|\n{table}"
    return "\n\n".join(
        filter(None, map(str.strip, [f"### {name}", f"`{name}{signature}`", text, table, rest]))
    )


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for title, things in sections().items():
        parts += [f"## {title}", *(entry(name, thing) for name, thing in things.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
