"""Refuses parts that cannot work together, before any training."""

from collections.abc import Mapping

import torch

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Schedule, Scheduled
from sgan_lightning.models.limits import MAX_CHANNELS
from sgan_lightning.training.passes import Parts


def check_parts(parts: Parts, variant: str, needs: Mapping[str, tuple[type, ...]]) -> None:
    """Check the parts that a variant is given. `needs` holds the classes that each network must be."""
    generator, discriminator = parts.generator, parts.discriminator
    if generator.spec != discriminator.spec:
        raise UserError(
            f"The generator makes {generator.spec}, but the discriminator takes {discriminator.spec}."
        )
    if generator.spec.channels > MAX_CHANNELS:
        raise UserError(
            f"The images have {generator.spec.channels} channels; a model file holds at most {MAX_CHANNELS}."
        )
    for role, contracts in needs.items():
        network = getattr(parts, role)
        for contract in contracts:
            if not isinstance(network, contract):
                raise UserError(
                    f"The {variant} variant needs a {role} that is a {contract.__name__}, and "
                    f"{type(network).__name__} is not. Use that {role}'s own recipe, or another {role}.name."
                )
    for name, regularizer in parts.regularizers.items():
        try:
            regularizer.check(generator, discriminator)
        except UserError as error:
            raise UserError(f"{error} Remove it with regularizers.{name}=null.") from None
    adaptive = [name for name, augmentation in parts.augmentations.items() if augmentation.adaptive]
    if adaptive and parts.loss.overfitting(torch.ones(2, 1), -torch.ones(2, 1)) is None:
        raise UserError(
            f"augmentations.{adaptive[0]} steers by the loss's overfitting statistic, and "
            f"{type(parts.loss).__name__} has none. Give it a fixed p (target=null) or change the loss."
        )


def check_betas(*betas: Scheduled) -> None:
    for number, beta in enumerate(betas, 1):
        if (max(beta.values.values()) if isinstance(beta, Schedule) else beta) >= 1:
            raise UserError(f"variant.beta{number} must be below 1.")


def check_terms(parts: Parts, variant: str) -> None:
    """Check the terms and the players. Call it after the variant has added its own."""
    if "discriminator" in parts.players and not list(parts.discriminator.parameters()):
        raise UserError(f"The {variant} variant trains a discriminator. Give discriminator.name.")
    for name, term in parts.regularizers.items():
        if term.player not in parts.players:
            raise UserError(
                f"The regulariser '{name}' trains the player '{term.player}', and the "
                f"{variant} variant has only {' and '.join(parts.players)}."
            )
    if parts.discriminator.classifies and not any(
        term.uses_class_logits for term in parts.regularizers.values()
    ):
        raise UserError(
            f"{type(parts.discriminator).__name__} conditions by predicting labels, which no term of the "
            f"{variant} variant trains. Change discriminator.name or variant.name."
        )
