"""The real images that a callback compares with."""

import numpy as np
from lightning import Trainer

from sgan_lightning.callbacks.periodic import gan
from sgan_lightning.data import ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.references import as_settings, open_like


def find_reals(trainer: Trainer, given: object = None) -> ImageSet:
    """From what was `given`, or else from the Trainer's data, which is there once training starts."""
    if given is None:
        given = getattr(trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        if not isinstance(given, ImageSet):
            given = getattr(trainer.train_dataloader, "dataset", None)
    if given is None:
        raise UserError("The real images cannot be found from this Trainer's data. Give them as `reals`.")
    if isinstance(given, ImageSet):
        return given
    return open_like(gan(trainer.lightning_module).generator.spec, as_settings(given))


def some_of(reals: ImageSet, count: int) -> list[int]:
    """A random choice of the reals, which is the same every time."""
    return np.random.default_rng(0).permutation(len(reals))[:count].tolist()
