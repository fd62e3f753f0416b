import errno
import gc
import os
import shutil
import time

import pytest

from sgan_lightning.data import cache
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir

NAMES = [f"{index % 2}/{index}.png" for index in range(10)]

DAMAGE = {
    "halved": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "one bit": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
}


def contents(images):
    pixels, labels = images.read(range(len(images)))
    return images.fingerprint, images.names, pixels.tolist(), labels.tolist()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "pattern", ["records.bin", "pixels.bin", "names.npy", "labels-*", "*.seal", "memos/*"]
)
def test_any_damaged_file_means_preparing_again(make_folder, inspect, pattern, damage):
    expected = contents(inspect(folder := make_folder(*NAMES), conditional=True)[0])
    files = [file for file in cache_dir("").rglob(pattern) if file.stat().st_size]
    time.sleep(0.02)  # a tick of the file system's clock
    for file in files:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert files and contents(inspect(folder, conditional=True)[0]) == expected


def test_a_chmod_a_link_or_a_copy_prepares_nothing(make_folder, inspect, tmp_path, capsys):
    first, _ = inspect(folder := make_folder(*NAMES))
    capsys.readouterr()
    (folder / NAMES[0]).chmod(0o400)
    for copy in shutil.copy, os.link:
        assert (
            inspect(shutil.copytree(folder, tmp_path / copy.__name__, copy_function=copy))[0].entry
            == first.entry
        )
    assert inspect(folder)[0].entry == first.entry
    assert "Preparing" not in capsys.readouterr().err


def test_an_edit_that_keeps_the_size_and_date_is_noticed(make_folder, inspect):
    file = make_folder(files={"a.pgm": b"P5 1 1 255 a"}) / "a.pgm"
    before, status = inspect(file.parent)[0], file.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    file.write_bytes(b"P5 1 1 255 b")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (before.pixels([0]).max(), inspect(file.parent)[0].pixels([0]).max()) == (ord("a"), ord("b"))


def test_the_cache_evicts_the_oldest_that_nothing_uses(make_folder, inspect, monkeypatch):
    monkeypatch.setenv("SGAN_CACHE_GB", str(450_000 / 1e9))  # room for three of these
    folder = make_folder(*NAMES)
    for kind in "features", "weights":
        cache_dir(kind).mkdir(parents=True)
        (cache_dir(kind) / f"{0:032x}.float32").write_bytes(bytes(100_000))
    in_use = inspect(folder, resolution=64)[0]
    entries = []
    for side in 65, 66, 67:
        entries.append(inspect(folder, resolution=side)[0].entry)
        gc.collect()
    assert [entry.exists() for entry in (in_use.entry, *entries)] == [True, False, True, True]
    assert [(cache_dir(kind) / f"{0:032x}.float32").exists() for kind in ("features", "weights")] == [
        False,
        True,
    ]
    monkeypatch.setenv("SGAN_CACHE_GB", "0")
    cache.make_room(0)
    assert in_use.entry.exists()
    cache._process_lock(cache_dir("memos"), os.getpid()).release()  # as when the run is killed
    cache.make_room(0)
    assert not in_use.entry.exists()
    monkeypatch.setenv("SGAN_CACHE_GB", "5 GB")
    with pytest.raises(UserError, match="SGAN_CACHE_GB is a number"):
        cache.make_room(0)


def test_eviction_spares_files_that_the_cache_did_not_make(monkeypatch, tmp_path):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path))
    monkeypatch.setenv("SGAN_CACHE_GB", "0")
    own = [tmp_path / "images" / name for name in ("cat.jpg", f"{1:032x}.jpg", "holiday/sea.png")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"a photograph")
    cache.make_room(0)
    assert all(path.exists() for path in own)


def test_a_cache_with_no_lock_service_works(make_folder, inspect, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert len(inspect(make_folder(*NAMES))[0]) == 10
