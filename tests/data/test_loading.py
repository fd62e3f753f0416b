import errno
import multiprocessing
import os
import signal
import threading
from itertools import count, islice
from types import SimpleNamespace

import pytest
import torch

from sgan_lightning.data import ImageSet
from sgan_lightning.data.module import ImageDataModule, load
from sgan_lightning.errors import UserError
from sgan_plugins.sources.folder import Folder

NAMES = [f"{index % 2}/{index}.png" for index in range(8)]
DRAWS = [([step % 8, (3 * step) % 8], [step % 2 == 0, False]) for step in range(9)]
CPU = torch.device("cpu")


def plain(batches):
    return [{name: part.tolist() for name, part in batch.items()} for batch in batches]


def attached(images, devices=1, **settings):
    data = ImageDataModule(images, batch=2, endless=True, **settings)
    module = SimpleNamespace(upcoming_reals=lambda batch: ([range(n, n + 2)] for n in count(0, 2)))
    data.trainer = SimpleNamespace(
        lightning_module=module,
        global_rank=0,
        world_size=1,
        num_devices=devices,
        strategy=SimpleNamespace(root_device=CPU),
    )
    return data


def test_coming_batches_are_read_while_a_step_runs(make_folder, inspect, monkeypatch):
    images, _ = inspect(make_folder(*NAMES), conditional=True)
    expected, reads, pixels = plain(load(images, DRAWS, 0, CPU)), threading.Semaphore(0), ImageSet.pixels
    monkeypatch.setattr(ImageSet, "pixels", lambda *arguments: (pixels(*arguments), reads.release())[0])
    batches = load(images, DRAWS, 0, CPU)
    first = next(batches)
    assert all(reads.acquire(timeout=30) for _ in range(3))
    assert plain([first, *batches]) == expected


@pytest.mark.gpu
def test_a_gpu_gets_the_same_batches(make_folder, inspect):
    images, _ = inspect(make_folder(*NAMES), conditional=True, mirror=True)
    batches = list(load(images, DRAWS, 0, torch.device("cuda")))
    assert all(part.is_cuda for batch in batches for part in batch.values())
    assert plain(batches) == plain(load(images, DRAWS, 0, CPU))


def test_a_failed_read_is_retried_and_a_changed_image_is_refused(make_folder, noise, inspect, monkeypatch):
    images, _ = inspect(folder := make_folder(*NAMES), cache=False)
    expected, read, failures = (
        images.read([0])[0],
        Folder.read,
        [OSError(errno.ESTALE, "Stale file handle")] * 2,
    )

    def flaky(self, name):
        if failures:
            raise failures.pop()
        return read(self, name)

    monkeypatch.setattr(Folder, "read", flaky)
    assert images.read([0])[0].equal(expected)
    (folder / NAMES[0]).write_bytes(noise(99))
    with pytest.raises(UserError, match="its pixels differ"):
        images.read([0])


def test_a_lost_image_ends_the_stream_so_that_the_run_can_save(make_folder, inspect):
    data = attached(inspect(folder := make_folder(*NAMES), cache=False)[0])
    (folder / data.images.name(data.stream.at([5])[0][0])).unlink()
    assert len(list(data.train_dataloader())) == 2
    assert "has changed while in use" in str(data.failure)


@pytest.mark.parametrize("granted, devices, expected", [(None, 1, 8), (4, 1, 3), (12, 4, 2), (1, 1, 0)])
def test_workers_follow_the_jobs_cores(make_folder, inspect, monkeypatch, granted, devices, expected):
    direct, cached = (inspect(make_folder("a.png"), cache=cache)[0] for cache in (False, True))
    monkeypatch.setattr("joblib.cpu_count", lambda: 128)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(granted or ""))
    assert attached(direct, devices, workers="auto").worker_count() == expected
    assert attached(cached, devices, workers="auto").worker_count() == 0


@pytest.mark.slow
def test_a_worker_outlives_a_signal_and_exits_after_a_failure(make_folder, inspect):
    images, _ = inspect(folder := make_folder(*NAMES), cache=False, mirror=True)
    expected, data = plain(islice(attached(images).train_dataloader(), 9)), attached(images, workers=1)
    batches = iter(data.train_dataloader())
    first = next(batches)
    (worker,) = multiprocessing.active_children()
    os.kill(worker.pid, signal.SIGTERM)
    assert plain([first, *islice(batches, 8)]) == expected
    (folder / NAMES[0]).unlink()
    assert len(list(batches)) < 16
    assert "Put it back" in str(data.failure)
    assert not multiprocessing.active_children()
