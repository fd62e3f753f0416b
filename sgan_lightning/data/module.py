"""The DataModule, which gives each step its real images, for this rank and on its device."""

import atexit
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sgan_lightning import ranks
from sgan_lightning.data import DataSettings, ImageSet, open_images
from sgan_lightning.data.preparation import cores, map_in_order
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import InMemorySource, Schedule, Scheduled

Reals: TypeAlias = dict[str, Tensor]
Draw: TypeAlias = tuple[list[int], list[bool]]  # the images' indices, and whether each is mirrored

MOST_WORKERS = 8


class ImageDataModule(LightningDataModule):
    """Feeds a `GANModule` from a SOURCE. The `settings` are those of a config's `data` section.

    `batch` counts images over all devices. An epoch is one pass over them, unless the stream is `endless`.
    A batch is a dict of uint8 `images`, `labels`, each image's `index`, whether it is `mirrored`, and extras.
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
            source = os.fspath(source) if isinstance(source, str | os.PathLike) else InMemorySource.of(source)
            source = open_images(DataSettings(source=source, **settings))
        self.images: ImageSet = source
        self.spec = self.images.spec
        classes = self.images.label_values.numpy() if self.images.settings.balance else None
        self.stream = Stream(len(self.images), mirror=self.images.settings.mirror, seed=seed, classes=classes)
        self.batch, self.workers, self.endless = batch, workers, endless
        self.failure: UserError | None = None  # ends an endless stream, so that all ranks can save first
        self._batches: Generator[Reals, None, None] | None = None

    def train_dataloader(self) -> Iterable[Reals]:
        assert self.trainer is not None
        check_batch(self.batch, self.trainer.world_size)
        return _Steps(self)

    def teardown(self, stage: str) -> None:
        if self._batches:
            self._batches.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def positions(self) -> Iterator[list[int]]:
        """Yield this rank's share of each coming step's positions in the stream."""
        assert self.trainer is not None
        rank, world_size, length = self.trainer.global_rank, self.trainer.world_size, self.stream.epoch_length
        for draws in self.trainer.lightning_module.upcoming_reals(self.batch):  # type: ignore[operator]
            share = len(draws[0]) // world_size
            yield [position for draw in draws for position in draw[rank * share : (rank + 1) * share]]
            if not self.endless and draws[-1].stop // length > draws[0].start // length:
                return

    def worker_count(self) -> int:
        """Count the reading processes. `auto` leaves training a core, and takes none for a cached set."""
        if self.workers != "auto":
            return self.workers
        assert self.trainer is not None
        return 0 if self.images.source is None else min(cores(self.trainer.num_devices) - 1, MOST_WORKERS)

    def _load(self) -> Generator[Reals, None, None]:
        """Yield the batches. Enough are held back for the ranks to agree on a stop if an image is lost."""
        assert self.trainer is not None
        draws, device = map(self.stream.at, self.positions()), self.trainer.strategy.root_device
        held, started = deque[Reals](), False
        try:
            for batch in load(self.images, draws, self.worker_count(), device):
                held.append(batch)
                if len(held) > ranks.vote_delay():
                    started = True
                    yield held.popleft()
        except UserError as error:
            if not (self.endless and started):
                raise
            self.failure = error
        yield from held


class Stream:
    """One shuffle of the set after another, in which any position can be looked up, for exact resuming.

    With `classes`, an epoch has equally many of each: it repeats a small class and samples a large one.
    """

    def __init__(self, size: int, *, mirror: bool, seed: int, classes: np.ndarray | None = None) -> None:
        if classes is not None and classes.ndim != 1:
            raise UserError("data.balance evens out the classes, but these images have label vectors.")
        self.size, self.seed, self.classes = size, seed, classes
        self.epoch_length = size * (2 if mirror else 1)  # mirroring doubles the set, as in the papers

    def at(self, positions: Sequence[int]) -> Draw:
        pairs = (divmod(position, self.epoch_length) for position in positions)
        items = [int(_shuffle(self, epoch)[offset]) for epoch, offset in pairs]
        return [item % self.size for item in items], [item >= self.size for item in items]


@lru_cache(maxsize=2)
def _shuffle(stream: Stream, epoch: int) -> np.ndarray:
    # NumPy promises that the legacy generator never changes, so a run resumes alike after an upgrade.
    random = np.random.RandomState([stream.seed, epoch])
    items = random.permutation(stream.epoch_length)
    if stream.classes is None:
        return items
    classes = stream.classes[items % stream.size]
    present = random.permutation(np.unique(classes))
    rounds = np.stack(
        [np.resize(items[classes == each], len(items) // len(present) + 1) for each in present], 1
    )
    return random.permutation(rounds.flatten()[: len(items)])


def load(images: ImageSet, draws: Iterable[Draw], workers: int, device: torch.device) -> Iterator[Reals]:
    """Yield a batch for each draw, on the device. A thread or `workers` processes read ahead."""
    reader, side = _Reader(images), torch.cuda.Stream(device) if device.type == "cuda" else None
    read = _in_workers(reader, draws, workers) if workers else map_in_order(reader.__getitem__, draws, 1, 1)
    with closing(read):  # or an error's traceback would keep the workers alive
        for (indices, mirrored), pixels in read:
            if isinstance(pixels, UserError):
                raise pixels
            batch = {"images": torch.from_numpy(pixels).permute(0, 3, 1, 2), "labels": images.labels(indices)}
            batch |= images.extras(indices, mirrored)
            if side:
                batch = _copied(batch, side)
            if images.settings.mirror:
                plain = batch["images"]
                batch["images"] = torch.where(batch["mirrored"][:, None, None, None], plain.flip(3), plain)
            yield batch


def batch_sizes(batch: Scheduled) -> list[int]:
    """Return every size that a batch takes."""
    if isinstance(batch, Schedule) and batch.by == "kimg" and batch.shape != "step":
        raise UserError("A schedule for train.batch cannot pass through fractions. Give it `shape: step`.")
    sizes = batch.values.values() if isinstance(batch, Schedule) else [batch]
    return sorted({round(size) for size in sizes})


def check_batch(batch: Scheduled, world_size: int) -> None:
    for size in batch_sizes(batch):
        if size < world_size or size % world_size:
            raise UserError(f"train.batch is over all devices, and {size} does not split among {world_size}.")


class _Steps:
    """The batches of an epoch. It is not a DataLoader, so that Lightning does not shard it again."""

    def __init__(self, data: ImageDataModule) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Reals]:
        self.data._batches = self.data._load()
        return self.data._batches


class _Reader(Dataset[Any]):
    """Reads a draw's pixels. It returns an error, to whose message a DataLoader would add a traceback."""

    def __init__(self, images: ImageSet) -> None:
        self.images = images

    def __getitem__(self, draw: Draw) -> tuple[Draw, np.ndarray | UserError]:
        try:
            return draw, self.images.pixels(draw[0])
        except UserError as error:
            return draw, error


def _in_workers(reader: _Reader, draws: Iterable[Draw], workers: int) -> Generator[Any, None, None]:
    """Read in processes. They send arrays, since tensors would overflow a container's shared memory."""
    loader = DataLoader(
        reader,
        batch_size=None,
        sampler=draws,
        num_workers=workers,
        collate_fn=tuple,
        worker_init_fn=_ignore_signals,
        multiprocessing_context="spawn",
        generator=torch.Generator(),  # or it would draw from the run's random numbers
    )
    others = set(multiprocessing.active_children())
    batches = iter(loader)
    for worker in set(multiprocessing.active_children()) - others:
        atexit.register(worker.kill)  # after a crash, Python would wait for it to obey SIGTERM
    yield from batches


def _ignore_signals(_: int) -> None:
    """Keep a worker alive when the whole job is signalled, since the trainer has a step to finish."""
    for name in {"SIGINT", "SIGTERM", "SIGUSR1"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.SIG_IGN)


def _copied(batch: Reals, side: torch.cuda.Stream) -> Reals:
    """Copy on a stream of its own, to overlap the step before. A pinning thread would spoil a capture."""
    with torch.cuda.stream(side):
        copy = {name: part.pin_memory().to(side.device, non_blocking=True) for name, part in batch.items()}
    main = torch.cuda.current_stream(side.device)
    main.wait_stream(side)
    for part in copy.values():
        part.record_stream(main)
    return copy
