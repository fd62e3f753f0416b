"""Lightning's DDP for two players, and the Trainer settings that a GAN cannot take."""

import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from sgan_lightning.errors import UserError


class GANStrategy(DDPStrategy):
    """Launches and connects the ranks as DDP does, but leaves the module unwrapped.

    DDP's wrapper expects one backward pass over all parameters. The training step instead averages
    the active player's gradients itself, once a phase.
    """

    def configure_ddp(self) -> None:
        module = self.lightning_module
        assert module is not None
        for tensor in (*module.parameters(), *module.buffers()):
            first = tensor.detach().contiguous()
            dist.broadcast(first, 0)
            tensor.detach().copy_(first)


def check_trainer(trainer: Trainer) -> None:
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
