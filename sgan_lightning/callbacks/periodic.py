"""The parent of callbacks that act by the clock of images."""

from abc import ABC, abstractmethod
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from sgan_lightning.errors import UserError
from sgan_lightning.training import GANModule


def gan(pl_module: LightningModule) -> GANModule:
    return cast(GANModule, pl_module)


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


class Periodic(Callback, ABC):
    """Acts on every rank, on the first step past each multiple of `every_kimg`, and when training ends.

    Without `every_kimg` it acts after each epoch, and within a long or endless one every `longest_kimg`.
    """

    longest_kimg: float = 50

    def __init__(self, every_kimg: float | None = None) -> None:
        if every_kimg is not None and not every_kimg > 0:
            raise UserError(f"{type(self).__name__}: every_kimg must be above 0, not {every_kimg}.")
        self.every_kimg = every_kimg
        self.acted_at = self.step_began_at = 0  # in images

    @abstractmethod
    def act(self, trainer: Trainer, module: GANModule) -> None: ...

    def last_multiple(self, module: GANModule) -> int:
        """The last multiple of the interval that the clock has reached, in images."""
        interval = max(round((self.every_kimg or self.longest_kimg) * 1000), 1)
        return module.clock.images - module.clock.images % interval

    def due(self, trainer: Trainer, module: GANModule) -> bool:
        """Whether to act after this step. Equal on every rank, and before and after acting."""
        if self.every_kimg is None:
            return module.clock.images - self.acted_at >= self.longest_kimg * 1000 or self.has_acted(module)
        return self.last_multiple(module) > self.step_began_at

    def has_acted(self, module: GANModule) -> bool:
        return self.acted_at == module.clock.images

    def act_once(self, trainer: Trainer, module: GANModule) -> None:
        if not self.has_acted(module):
            self.acted_at = module.clock.images
            self.act(trainer, module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.acted_at = self.step_began_at = gan(pl_module).clock.images

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.step_began_at = gan(pl_module).clock.images

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.due(trainer, gan(pl_module)):
            self.act_once(trainer, gan(pl_module))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.every_kimg is None:
            self.act_once(trainer, gan(pl_module))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.act_once(trainer, gan(pl_module))
