"""Lightning's DDP for two players, and the Trainer settings that a GAN cannot take."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from sgan_lightning import ranks
from sgan_lightning.errors import UserError


class GANStrategy(DDPStrategy):
    """Launches and connects the ranks as DDP does, but leaves the module unwrapped.

    DDP's wrapper expects one backward pass over all parameters. The training step instead averages
    the active player's gradients itself, once a phase.
    """

    def setup(self, trainer: Trainer) -> None:
        super().setup(trainer)
        set_private_attributes(trainer)

    def configure_ddp(self) -> None:
        module = self.lightning_module
        assert module is not None
        for tensor in (*module.parameters(), *module.buffers()):
            first = tensor.detach().contiguous()
            dist.broadcast(first, 0)
            tensor.detach().copy_(first)

    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Raise a failed write on every rank, or the others would wait for the first for ever."""
        failure = None
        try:
            super().save_checkpoint(*args, **kwargs)
        except OSError as error:
            failure = error
        if failure := ranks.gather(failure)[0]:
            raise failure


def set_private_attributes(
    trainer: Trainer, monitors: Iterable[EarlyStopping | ModelCheckpoint] = ()
) -> None:
    """Turn off two habits of Lightning that have no public switch. This is why we bound its version.

    Before every batch it broadcasts a flag for SIGTERM and reads it, which keeps the host from running ahead
    of the GPU; `Stop` does that job without waiting. And it runs `monitors` at the end of each epoch, when a
    value that follows the clock of images is stale.
    """
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    for monitor in monitors:
        if isinstance(monitor, EarlyStopping):
            monitor._check_on_train_epoch_end = False
        else:
            monitor._save_on_train_epoch_end = False


def check_trainer(trainer: Trainer) -> None:
    """Refuse a strategy or a precision that would train a GAN wrongly."""
    if not isinstance(trainer.strategy, SingleDeviceStrategy | GANStrategy):
        raise UserError(
            f"{type(trainer.strategy).__name__} cannot follow a GAN's two players. For several devices "
            "pass Trainer(strategy=sgan_lightning.training.GANStrategy()); for one, devices=1."
        )
    if trainer.precision not in ("32-true", "64-true"):
        raise UserError(
            f"Trainer(precision='{trainer.precision}') would also round the augmentation's matrices and the "
            "gradient penalties. Leave it at '32-true': the networks use half precision where it is safe."
        )


def count_step(trainer: Trainer) -> None:
    """Make `global_step` count training steps. Lightning would count each player's, and none in a replay."""
    progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
    progress.increment_ready()
    progress.increment_completed()
