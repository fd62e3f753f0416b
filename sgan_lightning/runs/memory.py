from typing import Any

from sgan_lightning.training import batches


def check_batches(settings: Any, module: Any, world_size: int) -> None:
    batches.check_batches(settings.batch, settings.micro_batch, module.discriminator.group_size, world_size)
