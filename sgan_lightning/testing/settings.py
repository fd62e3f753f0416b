"""The contract of every plugin: its signature is its schema."""

import inspect
from typing import Any

import torch

from sgan_lightning.config import schema
from sgan_lightning.testing.toys import SPEC
from sgan_lightning.training import GANModule


def check_settings(plugin: type) -> None:
    """Check that the class has a summary, and settings that a config can give, validate and record."""
    name = plugin.__name__
    assert plugin.__doc__, f"{name} needs a docstring: `sgan plugins` shows its first line."
    supplied = 5 if issubclass(plugin, GANModule) else 1  # a variant's parts, or the spec
    _, *declared = inspect.signature(plugin.__init__).parameters.values()  # type: ignore[misc]
    for parameter in declared[supplied:]:
        assert (
            parameter.kind is not parameter.POSITIONAL_OR_KEYWORD or parameter.default is parameter.empty
        ), f"No config can set {name}'s `{parameter.name}`. Put it after a * to make it keyword-only."
    for key, setting in schema.parameters(plugin).items():
        assert setting.annotation is not Any, f"{name}'s `{key}` needs a type, to validate configs by."
        defaults = [] if setting.default is schema.REQUIRED else [setting.default]
        if setting.derived:
            defaults.append(
                setting.derived.apply(SPEC, 32, images=1000, kimg=100, device=torch.device("cpu"))
            )
        for default in defaults:
            try:
                setting.parse(schema.plain(default))
            except ValueError as error:
                raise AssertionError(f"The default of {name}'s `{key}` is not valid: {error}") from error
