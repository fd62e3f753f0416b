"""Reads batches, and copies them to a GPU, ahead of the step that takes them."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.data.image_set import ImageSet
from sgan_lightning.errors import UserError

Batch: TypeAlias = dict[str, Tensor]
Draw: TypeAlias = tuple[list[int], list[bool]]  # images, and whether each is mirrored

_worker_images: ImageSet  # in a worker process


def load(images: ImageSet, draws: Iterable[Draw], workers: int, device: torch.device) -> Iterator[Batch]:
    """A batch for each draw, on the device."""
    if device.type != "cuda":
        batches = read_ahead(images, draws, workers) if workers else (_read(images, draw) for draw in draws)
    else:
        batches = _copied(read_ahead(images, draws, workers, pinned=True), device)
    for batch in batches:
        if images.settings.mirror:
            pixels = batch["images"]
            batch["images"] = torch.where(batch["mirrored"][:, None, None, None], pixels.flip(3), pixels)
        yield batch


def read_ahead(
    images: ImageSet, draws: Iterable[Draw], workers: int, pinned: bool = False
) -> Iterator[Batch]:
    """A thread fills each batch, from the cache or from what `workers` processes decode.

    Only the caller's thread allocates, since a CUDA call from another would spoil a graph being captured.
    """
    thread, processes = ThreadPoolExecutor(1), _start_workers(images, workers) if workers else None
    pending: deque[tuple[Batch, Future[None]]] = deque()

    def fill(target: np.ndarray, indices: list[int], decoded: Future[np.ndarray] | None) -> None:
        target[:] = decoded.result() if decoded else images.pixels(indices)

    def finished() -> Batch:
        batch, filled = pending.popleft()
        filled.result()
        return batch

    try:
        for draw in draws:
            pixels = torch.empty(len(draw[0]), *images.frame.shape, dtype=torch.uint8, pin_memory=pinned)
            batch = {
                name: part.pin_memory() if pinned else part for name, part in _rest(images, draw).items()
            }
            decoded = processes.submit(_decode, draw[0]) if processes else None
            filled = thread.submit(fill, pixels.numpy(), draw[0], decoded)
            pending.append(({"images": pixels.permute(0, 3, 1, 2)} | batch, filled))
            if len(pending) > workers + 2:
                yield finished()
        while pending:
            yield finished()
    except BrokenExecutor:
        raise UserError(
            "A process that reads images has died. If memory ran out, lower train.workers; in a script, "
            'call train under `if __name__ == "__main__":`.'
        ) from None
    finally:
        for pool in filter(None, (processes, thread)):
            pool.shutdown(cancel_futures=True)


def _read(images: ImageSet, draw: Draw) -> Batch:
    return {"images": torch.from_numpy(images.pixels(draw[0])).permute(0, 3, 1, 2)} | _rest(images, draw)


def _rest(images: ImageSet, draw: Draw) -> Batch:
    indices, mirrored = draw
    return {
        "labels": images.labels(indices),
        "index": torch.tensor(indices),
        "mirrored": torch.tensor(mirrored),
    }


def _copied(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """The host runs ahead of the GPU, so a copy on a stream of its own overlaps the step before."""
    side = torch.cuda.Stream(device)
    for batch in batches:
        with torch.cuda.stream(side):
            copy = {name: part.to(device, non_blocking=True) for name, part in batch.items()}
        main = torch.cuda.current_stream(device)
        main.wait_stream(side)
        for part in copy.values():
            part.record_stream(main)
        yield copy


def _start_workers(images: ImageSet, count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _become_worker, (images,))


def _become_worker(images: ImageSet) -> None:
    """A terminal or a scheduler signals the whole job while the trainer has a step to finish.

    So a worker ignores signals, and ends when it is told to or when the trainer is gone.
    """
    global _worker_images
    _worker_images = images
    for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _decode(indices: list[int]) -> np.ndarray:
    return _worker_images.pixels(indices)
