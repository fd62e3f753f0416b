"""Refuses parts that cannot work together, before any training."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Schedule, Scheduled
from sgan_lightning.models.limits import MAX_CHANNELS

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule


def check_parts(module: "GANModule") -> None:
    generator, discriminator = module.generator, module.discriminator
    if generator.spec != discriminator.spec:
        raise UserError(
            f"The generator makes {generator.spec}, but the discriminator takes {discriminator.spec}."
        )
    if generator.spec.channels > MAX_CHANNELS:
        raise UserError(
            f"The images have {generator.spec.channels} channels; a model file holds at most {MAX_CHANNELS}."
        )
    for role, needs in (("generator", module.generator_needs), ("discriminator", module.discriminator_needs)):
        network = getattr(module, role)
        for contract in needs:
            if not isinstance(network, contract):
                raise UserError(
                    f"The {type(module).__name__} variant needs a {role} that is a {contract.__name__}, and "
                    f"{type(network).__name__} is not. Use that {role}'s own recipe, or another {role}.name."
                )
    for name, regularizer in module.regularizers.items():
        try:
            regularizer.check(generator, discriminator)
        except UserError as error:
            raise UserError(f"{error} Remove it with regularizers.{name}=null.") from None
    if discriminator.classifies and not any(term.uses_class_logits for term in module.regularizers.values()):
        raise UserError(
            f"{type(discriminator).__name__} conditions by predicting labels, which no term of the "
            f"{type(module).__name__} variant trains. Change discriminator.name or variant.name."
        )
    adaptive = [name for name, augmentation in module.augmentations.items() if augmentation.adaptive]
    if adaptive and module.loss.overfitting(torch.ones(2, 1), -torch.ones(2, 1)) is None:
        raise UserError(
            f"augmentations.{adaptive[0]} steers by the loss's overfitting statistic, and "
            f"{type(module.loss).__name__} has none. Give it a fixed p (target=null) or change the loss."
        )


def check_betas(*betas: Scheduled) -> None:
    for number, beta in enumerate(betas, 1):
        if (max(beta.values.values()) if isinstance(beta, Schedule) else beta) >= 1:
            raise UserError(f"variant.beta{number} must be below 1.")


def check_players(module: "GANModule") -> None:
    """Check the players. Call it after the variant has added its own."""
    for name, term in module.regularizers.items():
        if term.player not in module.players:
            raise UserError(
                f"The regulariser '{name}' trains the player '{term.player}', and the "
                f"{type(module).__name__} variant has only {' and '.join(module.players)}."
            )


def matching_state(saved: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """A checkpoint's state for a module whose objective may have changed, though not its networks."""
    for key in saved.keys() | fresh.keys():
        fits = key in saved and key in fresh and saved[key].shape == fresh[key].shape
        if not fits and key.startswith(("generator.", "discriminator.")):
            raise UserError(
                f"The checkpoint's networks differ from these, at {key}. "
                "To carry weights into another architecture, use train.init_from."
            )
    return {key: saved.get(key, value) for key, value in fresh.items()}
