"""The DataModule: each step's reals, for this rank."""

import os
from collections.abc import Generator, Iterator
from typing import Any, Literal

from lightning import LightningDataModule

from sgan_lightning.data import DataSettings, ImageSet, open_images
from sgan_lightning.data.loading import Batch, load
from sgan_lightning.data.parallel import cores
from sgan_lightning.data.sampler import Stream
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Held, Schedule, Scheduled

MOST_WORKERS = 8


class ImageDataModule(LightningDataModule):
    """Feeds a `GANModule` from a SOURCE; `settings` are those of a config's `data` section.

    `batch` is over all devices. An epoch is one pass over the images, unless the stream is `endless`.
    A batch is a dict of uint8 `images`, `labels`, each image's `index`, and whether it is `mirrored`.
    """

    def __init__(
        self,
        source: Any,
        *,
        batch: Scheduled = 32,
        seed: int = 0,
        workers: int | Literal["auto"] = 0,
        endless: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__()
        if not isinstance(source, ImageSet):
            source = os.fspath(source) if isinstance(source, str | os.PathLike) else Held.of(source)
            source = open_images(DataSettings(source=source, **settings))
        self.images: ImageSet = source
        self.spec = self.images.spec
        self.stream = Stream(len(self.images), mirror=self.images.settings.mirror, seed=seed)
        self.batch, self.workers, self.endless = batch, workers, endless
        self.failure: UserError | None = None  # ends an endless stream, so that all ranks can save first
        self._batches: Generator[Batch, None, None] | None = None

    def train_dataloader(self) -> "_Steps":
        assert self.trainer is not None
        check_batch(self.batch, self.trainer.world_size)
        return _Steps(self)

    def teardown(self, stage: str) -> None:
        if self._batches:
            self._batches.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def positions(self) -> Iterator[list[int]]:
        """This rank's share of each coming step's positions in the stream."""
        assert self.trainer is not None
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        length = self.stream.epoch_length
        for draws in self.trainer.lightning_module.upcoming_reals(self.batch):  # type: ignore[operator]
            share = len(draws[0]) // world_size
            yield [position for draw in draws for position in draw[rank * share : (rank + 1) * share]]
            if not self.endless and draws[-1].stop // length > draws[0].start // length:
                return

    def worker_count(self) -> int:
        """`auto` leaves the training process a core, and takes none for a cached set."""
        if self.workers != "auto":
            return self.workers
        assert self.trainer is not None
        return 0 if self.images.source is None else min(cores(self.trainer.num_devices) - 1, MOST_WORKERS)

    def _load(self) -> Generator[Batch, None, None]:
        assert self.trainer is not None
        draws, device = map(self.stream.at, self.positions()), self.trainer.strategy.root_device
        started = False
        try:
            for batch in load(self.images, draws, self.worker_count(), device):
                yield batch
                started = True
        except UserError as error:
            if not (self.endless and started):
                raise
            self.failure = error


def batch_sizes(batch: Scheduled) -> list[int]:
    """Every size that a batch takes."""
    if isinstance(batch, Schedule) and batch.by == "kimg" and batch.shape != "step":
        raise UserError("A schedule for train.batch cannot pass through fractions. Give it `shape: step`.")
    return sorted(
        {round(size) for size in (batch.values.values() if isinstance(batch, Schedule) else [batch])}
    )


def check_batch(batch: Scheduled, world_size: int) -> None:
    for size in batch_sizes(batch):
        if size < world_size or size % world_size:
            raise UserError(f"train.batch is over all devices, and {size} does not split among {world_size}.")


class _Steps:
    """Not itself a DataLoader, so that Lightning adds no sampler to one that is sharded already."""

    def __init__(self, data: ImageDataModule) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Batch]:
        self.data._batches = self.data._load()
        return self.data._batches
