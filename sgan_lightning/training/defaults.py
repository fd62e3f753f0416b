"""The settings that every variant has, and the defaults that follow from the data."""

import inspect
from collections.abc import Iterable
from typing import Annotated, Any

import torch
from pydantic import PositiveFloat

from sgan_lightning.config import schema
from sgan_lightning.interfaces import Derived, ImageSpec, Part, Player, Scheduled


class VariantSettings:
    """A variant changes one of these defaults by declaring it again, with its type, in its own body.

    Args:
        generator_lr: The generator's learning rate, before the correction for lazy regularisers.
        discriminator_lr: The discriminator's learning rate, before the same correction.
        beta1: How much of the optimisers' momentum survives a step.
        beta2: How much of the optimisers' mean of squared gradients survives a step.
        first: Which player steps first.
        discriminator_repeats: How many steps the discriminator takes for each of the generator's.
        fresh_reals: Whether the generator's phase draws reals and labels of its own.
        share_fakes: Whether both players learn from one generator pass. The discriminator must step first.
        ema_half_life_kimg: How long the averaged generator takes to forget half of what it holds.
        ema_rampup: That half-life is at most this share of the images seen so far.
    """

    generator_lr: Scheduled = 0.002
    discriminator_lr: Scheduled = 0.002
    beta1: Scheduled = 0
    beta2: Scheduled = 0.99
    first: Player = "generator"
    discriminator_repeats: Scheduled = 1
    fresh_reals: bool = False
    share_fakes: bool = False
    ema_half_life_kimg: Annotated[Scheduled, Derived(lambda spec, batch: 10 * batch / 32)] = 10
    ema_rampup: PositiveFloat | None = 0.05

    @classmethod
    def class_settings(cls) -> dict[str, tuple[Any, Any]]:
        """Give each of these settings' type and default in this variant, for its schema."""
        found = {}
        for name in inspect.get_annotations(VariantSettings):
            owner = next(each for each in cls.__mro__ if name in vars(each))
            if name not in (types := inspect.get_annotations(owner, eval_str=True)):
                raise TypeError(f"{owner.__name__}.{name} needs a type annotation, to validate configs by.")
            found[name] = types[name], getattr(cls, name)
        return found


def derive_defaults(
    variant: type, parts: Iterable[Part], spec: ImageSpec, batch: int, device: torch.device
) -> None:
    """Give parts that were built in Python the derived defaults that a config would give them.

    This reaches each `Derived` setting that was not given, and that the part keeps under its own name.
    """
    for part in parts:
        cls: type = type(part)
        for name, parameter in schema.parameters(cls).items():
            untouched = name not in part._keywords and getattr(part, name, ...) == parameter.default
            if untouched and (rule := schema.rule(variant, cls, name)) and rule.knows(device=device):
                part._keywords[name] = parameter.parse(rule.apply(spec, batch, device=device))
                setattr(part, name, part._keywords[name])
