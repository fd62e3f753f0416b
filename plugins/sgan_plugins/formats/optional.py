"""A discriminator only helps fine-tuning, so one of another design is skipped with a warning."""

from collections.abc import Callable
from typing import TypeVar

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork

T = TypeVar("T")


def optional_discriminator(
    convert: Callable[[T, ImageSpec], SavedNetwork], discriminator: T | None, spec: ImageSpec
) -> SavedNetwork | None:
    try:
        return None if discriminator is None else convert(discriminator, spec)
    except (UserError, KeyError) as error:
        cause = error if isinstance(error, UserError) else f"It lacks {error}."
        warn(f"The file's discriminator is passed over. {cause}")
        return None
