"""Gives parts that were built in Python the derived defaults that a config would give them."""

from collections.abc import Iterable

from sgan_lightning.config import schema
from sgan_lightning.interfaces import ImageSpec, Part


def derive_defaults(variant: type, parts: Iterable[Part], spec: ImageSpec, batch: int) -> None:
    """For each `Derived` setting that was not given, and that the part keeps under its own name."""
    for part in parts:
        cls: type = type(part)
        for name, parameter in schema.parameters(cls).items():
            untouched = name not in part._keywords and getattr(part, name, ...) == parameter.default
            if untouched and (rule := schema.rule(variant, cls, name)) and rule.knows():
                part._keywords[name] = parameter.parse(rule.apply(spec, batch))
                setattr(part, name, part._keywords[name])
