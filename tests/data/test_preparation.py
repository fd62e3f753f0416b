import errno
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sgan_lightning.data import preparation
from sgan_lightning.data.preparation import spread
from sgan_lightning.errors import UserError
from sgan_plugins.sources.folder import Folder

MANY = [f"{index:03d}.png" for index in range(100)]


@pytest.fixture
def reads(monkeypatch):
    """The names of the files read from folders."""
    names, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda self, name: names.append(name) or read(self, name))
    return names


def everything(images):
    return images.read(range(len(images)))[0]


@pytest.mark.parametrize(
    "size, expected", [((28, 28), 32), ((136, 128), 128), ((800, 600), 256), ((512, 512), 512), ((1, 1), 4)]
)
def test_auto_resolution(make_folder, noise, inspect, size, expected):
    assert inspect(make_folder(files={"a.png": noise(0, size, "1")}))[0].settings.resolution == expected


def test_one_colour_image_keeps_colour(make_folder, noise, inspect):
    grey = {f"{index}.png": noise(index, mode="L") for index in range(300)}
    assert inspect(make_folder(files=grey))[0].spec.channels == 1
    assert inspect(make_folder("z.png"))[0].spec.channels == 3


def test_a_subset_is_spread_evenly_without_locking_on_to_a_cycle():
    chosen = spread(1000, 100)
    assert (chosen // 10).tolist() == list(range(100))
    assert len(set(chosen % 10)) == 10
    assert spread(100, 4).tolist() == [13, 42, 65, 88]  # saved runs depend on this choice


def test_a_subset_and_an_unexpected_count_are_reported(make_folder, inspect):
    images, report = inspect(make_folder(*MANY[:9]), max_images=4, expected_images=5)
    assert (len(images), report.ignored) == (4, {"beyond data.max_images": 5})
    assert "expects 5 images and this source gives 4" in report.warnings[0]


def test_a_second_start_reads_no_image(make_folder, inspect, reads):
    first, _ = inspect(folder := make_folder("a/0.png", "b/1.png"))
    reads.clear()
    inspect(folder)
    inspect(folder, conditional=True, mirror=True)
    again, _ = inspect(**asdict(first.settings))
    assert torch.equal(everything(again), everything(first))
    assert reads == []


def test_the_fingerprint_follows_content_and_nothing_else(make_folder, noise, inspect, tmp_path):
    folder = make_folder("a/0.png", "b/1.png")
    original = inspect(folder)[0].fingerprint
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "b").rename(copy / "c")
    (copy / "broken.png").touch()
    same = [(copy, {}), (shutil.make_archive(copy, "zip", copy), {}), (folder, {"cache": False})]
    assert {inspect(source, **settings)[0].fingerprint for source, settings in same} == {original}

    others = [{"resolution": 4}, {"resolution": 4, "resize_filter": "box"}, {"channels": 1}]
    different = [inspect(folder, **settings)[0].fingerprint for settings in [*others, {"conditional": True}]]
    different.append(inspect(copy, conditional=True)[0].fingerprint)
    different.append(inspect(make_folder("b/1.png", "a/0.png"))[0].fingerprint)
    assert len({original, *different}) == 7


@pytest.mark.parametrize("cache", [True, False])
def test_a_set_pickles_small_even_after_use(make_folder, inspect, cache):
    images, _ = inspect(make_folder(*(f"{n % 2}/{n}.png" for n in range(400))), conditional=True, cache=cache)
    pixels, labels = images.read([399, 0, 399])
    pickled = pickle.dumps(images)
    assert len(pickled) < 2000
    assert all(map(torch.equal, pickle.loads(pickled).read([399, 0, 399]), (pixels, labels)))


def test_a_set_too_large_for_the_disk_is_read_from_its_files(make_folder, inspect, monkeypatch):
    folder = make_folder(*MANY[:5], files={"002b.png": ""})
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000, total=10**9))
        direct, _ = inspect(folder, resolution=16)
        with pytest.raises(UserError, match="Set SGAN_CACHE to a larger disk"):
            inspect(folder, resolution=16, cache=True)
    assert direct.settings.cache is False
    assert (direct.entry / "pixels.bin").stat().st_size == 0
    assert torch.equal(everything(direct), everything(inspect(folder, resolution=16, cache=True)[0]))
    (folder / MANY[0]).unlink()
    with pytest.raises(UserError, match=r"000\.png in .* has changed while in use"):
        direct.read([0])


def test_an_interrupted_pass_continues(make_folder, inspect, reads, monkeypatch):
    folder, read = make_folder(*MANY), Folder.read

    def fail_late(self, name):
        if name == MANY[80]:
            raise OSError(errno.EIO, "Input/output error")
        return read(self, name)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="Input/output error"):
        patch.setattr(Folder, "read", fail_late)
        inspect(folder, resolution=8, channels=3)
    os.truncate(next(folder.parent.rglob("pixels.bin")), 50 * 8 * 8 * 3 + 7)  # as a kill leaves it
    reads.clear()
    images, _ = inspect(folder, resolution=8, channels=3)
    assert sorted(reads) == MANY[50:]
    unbroken, _ = inspect(folder, cache=False)
    assert images.fingerprint == unbroken.fingerprint
    assert torch.equal(everything(images), everything(unbroken))


def test_of_several_simultaneous_starts_one_prepares(make_folder, inspect, reads):
    folder = make_folder(*MANY)
    with ThreadPoolExecutor(4) as pool:
        sets = list(pool.map(lambda _: inspect(folder, resolution=8, channels=3)[0], range(4)))
    assert sorted(reads) == MANY
    assert all(torch.equal(everything(images), everything(sets[0])) for images in sets)


def test_an_unusable_cache_folder_names_the_setting(make_folder, inspect, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match="SGAN_CACHE moves that folder"):
        inspect(make_folder("a.png"))


@pytest.mark.slow
def test_a_waiting_process_takes_over_from_a_killed_one(make_folder, inspect, tmp_path):
    folder = make_folder(*MANY)
    script = f"""
import time
from sgan_lightning.data import DataSettings, open_images
from sgan_plugins.sources.folder import Folder
read = Folder.read
Folder.read = lambda self, name: time.sleep(600) if name == "090.png" else read(self, name)
open_images(DataSettings(source={str(folder)!r}, resolution=64, channels=3))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process, ThreadPoolExecutor(1) as pool:
        try:
            while not any(file.stat().st_size for file in tmp_path.rglob("pixels.bin")):
                assert process.poll() is None
                time.sleep(0.05)
            waiting = pool.submit(inspect, folder, resolution=64, channels=3)
            time.sleep(0.5)
            assert not waiting.done()
        finally:
            process.kill()
    direct, _ = inspect(folder, resolution=64, cache=False)
    assert torch.equal(everything(waiting.result()[0]), everything(direct))


@pytest.mark.slow
def test_two_million_images_are_listed_and_sampled(make_folder, noise, inspect, monkeypatch):
    """The files are imaginary, and so is the pass that checks them; what is sampled is really decoded."""
    count = 2_000_000
    entries = ((f"class{index % 10}/{index:07d}.png", "") for index in range(count))
    record = np.array((512, 512, "RGB", 0, bytes(16), bytes(16)), preparation.RECORD).tobytes()[:16]
    checked = ((record + index.to_bytes(16) + bytes(16), b"") for index in range(count))
    monkeypatch.setattr(Folder, "identity", lambda *arguments: "imaginary")
    monkeypatch.setattr("sgan_lightning.data.image_set.digest", lambda pixels: bytes(16))
    monkeypatch.setattr(Folder, "entries", lambda self: entries)
    monkeypatch.setattr(Folder, "read", lambda self, name: noise(int(name[-11:-4])))
    monkeypatch.setattr(preparation, "map_images", lambda function, source, names: checked)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**12, total=10**12))
    images, _ = inspect(make_folder(), resolution=512, channels=3, conditional=True)
    assert (len(images), images.settings.cache) == (count, False)
    pickled = pickle.dumps(images)
    assert len(pickled) < 2000
    pixels, labels = pickle.loads(pickled).read([0, count // 2, count - 1])
    assert pixels.shape == (3, 3, 512, 512)
    assert labels.argmax(1).tolist() == [0, 5, 9]
    assert images.name(count - 1) == "class9/1999999.png"
