"""Finds the installed recipe that trains a given model."""

from collections.abc import Iterator
from typing import Any

from sgan_lightning.config.compose import compose
from sgan_lightning.config.layers import Config, builtins
from sgan_lightning.errors import UserError


def name_in(config: Config, section: str) -> Any:
    node = config.get(section)
    return node.get("name") if isinstance(node, dict) else None


def recipe_for(model: Config) -> tuple[str, Config] | None:
    """Return the name and config of the recipe nearest to a model's generator, discriminator and variant.

    The result is None if no recipe has its generator, as for a plugin that ships none.
    """
    generator, default = model["generator"], compose(["default"])

    def nearness(recipe: tuple[str, Config]) -> tuple[int, ...]:
        name, config = recipe
        switches = {key: value for key, value in config["generator"].items() if isinstance(value, bool)}
        return (
            name_in(config, "discriminator") == name_in(model, "discriminator"),
            sum(1 if generator.get(key) == value else -1 for key, value in switches.items()),
            config == default,  # stylegan2-ada before stylegan2, since fine-tuning sets are small
            name_in(config, "variant") == name_in(model, "variant"),
            name == generator["name"],
        )

    fitting = (recipe for recipe in _recipes() if name_in(recipe[1], "generator") == generator["name"])
    return max(fitting, key=nearness, default=None)


def _recipes() -> Iterator[tuple[str, Config]]:
    """Yield the installed configs that are outside any folder and leave the data to the user."""
    for name in sorted(builtins()):
        if "/" not in name and name != "default":
            try:
                config = compose([name])
            except UserError:  # a broken plugin fails only those who ask for it
                continue
            if "source" not in config.get("data", {}):
                yield name, config
