"""What the callbacks share: acting by the clock of images, writing in the background, and the real images."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from sgan_lightning.data import ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.references import as_settings, open_like
from sgan_lightning.interfaces import Sampler
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import callbacks_of

T = TypeVar("T")


class Writer(Callback):
    """A callback that writes its files on another thread, so that training does not wait for them."""

    job: futures.Future[None] | None = None

    def write_later(self, trainer: Trainer, write: Callable[[], None]) -> None:
        """Call `write` after the other callbacks' earlier jobs, so that no checkpoint overtakes a grid."""
        self.wait()
        thread = futures.ThreadPoolExecutor(1)
        thread.submit(futures.wait, [each.job for each in find(trainer, Writer) if each.job])
        self.job = thread.submit(write)
        thread.shutdown(wait=False)

    def wait(self) -> None:
        """Wait for this callback's last job, and raise any error that it raised."""
        job, self.job = self.job, None
        if job:
            job.result()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.wait()


class Periodic(Writer, ABC):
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
        """Return the last multiple of the interval that the clock has reached, in images."""
        interval = max(round((self.every_kimg or self.longest_kimg) * 1000), 1)
        return module.clock.images - module.clock.images % interval

    def due(self, trainer: Trainer, module: GANModule) -> bool:
        """Return True if this step crossed the interval. All ranks agree."""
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
        self.wait()


def gan(pl_module: LightningModule) -> GANModule:
    return cast(GANModule, pl_module)


def sampler_of(module: GANModule) -> Sampler | None:
    """Return the variant's own way of drawing for reals, if it has one."""
    if type(module).sample is GANModule.sample:
        return None
    return lambda generator, z, reals: module.sample(generator, z, module.prepare(reals))


def find(trainer: Trainer, kind: type[T]) -> list[T]:
    """Return the Trainer's callbacks of one class."""
    return [each for each in callbacks_of(trainer) if isinstance(each, kind)]


def finish_writing(trainer: Trainer) -> None:
    """Wait until the files that callbacks are writing are whole."""
    for writer in find(trainer, Writer):
        writer.wait()


def kimg_name(kimg: float) -> str:
    return f"kimg-{kimg:010.3f}"


def kimg_of(path: Path) -> float:
    return float(path.stem.rpartition("kimg-")[2])


def find_reals(trainer: Trainer, given: object = None) -> ImageSet:
    """Open the images that were `given`, or else the Trainer's, which are there once training starts."""
    if given is None:
        given = getattr(trainer.datamodule, "images", None)  # type: ignore[attr-defined]
        if not isinstance(given, ImageSet):
            given = getattr(trainer.train_dataloader, "dataset", None)
    if given is None:
        raise UserError("The real images cannot be found from this Trainer's data. Give them as `reals`.")
    if isinstance(given, ImageSet):
        return given
    return open_like(gan(trainer.lightning_module).generator.spec, as_settings(given))


def some_of(reals: ImageSet, count: int) -> Tensor:
    """Read a random choice of the reals, which is the same every time."""
    return reals.read(np.random.default_rng(0).permutation(len(reals))[:count].tolist())[0]
