import json
import pickle
import tarfile
import threading
from io import BytesIO

import psutil
import pytest

from sgan_lightning.data import cache
from sgan_lightning.errors import UserError
from sgan_plugins.sources import archive


def tar(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, {".gz": "w:gz", ".xz": "w:xz"}.get(path.suffix, "w")) as file:
        for name, content in files.items():
            member, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            member.size = len(content)
            file.addfile(member, BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz"])
def test_a_tar_equals_the_folder_that_it_holds(make_folder, noise, inspect, tmp_path, name):
    path = tar(tmp_path / name, {"./dog/c.png": noise(2), "../cat/b.png": noise(1), "cat/a.png": noise(0)})
    images, _ = inspect(path, conditional=True, cache=False)
    folder, _ = inspect(make_folder("cat/a.png", "cat/b.png", "dog/c.png"), conditional=True)
    assert images.fingerprint == folder.fingerprint
    assert pickle.loads(pickle.dumps(images)).read([2, 0])[0].equal(folder.read([2, 0])[0])
    assert images.name(1) == f"{name}/cat/b.png"


@pytest.mark.parametrize(
    "sidecar, expected",
    [
        (lambda n: {"cls": f"{n % 2}\n"}, {"0": 2, "1": 2}),
        (lambda n: {"json": json.dumps({"label": "ab"[n > 0]}), "txt": "A caption"}, {"a": 1, "b": 3}),
    ],
)
def test_webdataset_shards_give_their_labels_and_only_train(noise, inspect, tmp_path, sidecar, expected):
    for shard in "train-000", "train-001", "val-000":
        numbers = (2, 3) if shard == "train-001" else (0, 1)
        files = {
            f"{n % 2}.{kind}": part
            for n in numbers
            for kind, part in (sidecar(n) | {"png": noise(n)}).items()
        }
        tar(tmp_path / "shards" / f"{shard}.tar", files)
    (tmp_path / "shards" / "preview.png").write_bytes(noise(9))
    images, report = inspect(tmp_path / "shards", conditional=True, kind="archives")
    assert (len(images), report.classes, report.ignored["outside train/"]) == (4, expected, 2)
    assert inspect(tmp_path / "shards", split="validation", kind="archives")[0].name(0) == "val-000.tar/0.png"


def test_masks_are_not_mixed_in_with_their_images(noise, inspect, tmp_path):
    path = tar(
        tmp_path / "a.tar", {f"{n}.{kind}": noise(n) for n in range(2) for kind in ("jpg", "mask.png")}
    )
    with pytest.raises(UserError, match=r"image_column to one of: jpg, mask\.png"):
        inspect(path)
    assert inspect(path, image_column="jpg")[0].names == ["a.tar/0.jpg", "a.tar/1.jpg"]


@pytest.mark.parametrize("name, length", [("a.tar", 1024), ("a.tar", 1600), ("a.tar.gz", 400), ("a.tar", 0)])
def test_a_tar_that_was_cut_short_is_refused(noise, inspect, tmp_path, name, length):
    path = tar(tmp_path / name, {f"{n}.png": noise(n) for n in range(3)})
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match="not a whole tar"):
        inspect(path)


def test_a_tar_that_expands_too_far_is_refused(inspect, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "HARMLESS_BYTES", 1000)
    with pytest.raises(UserError, match="limit of 250 times"):
        inspect(tar(tmp_path / "a.tar.gz", {"a.png": bytes(1_000_000)}))


@pytest.mark.skipif(psutil.WINDOWS, reason="counts file descriptors")
def test_many_compressed_shards_cost_no_thread_file_or_scan_each(noise, inspect, tmp_path, monkeypatch):
    for number in range(40):
        tar(tmp_path / "shards" / f"{number}.tar.gz", {"a.png": noise(number)})
    scans, make_room = [], cache.make_room
    monkeypatch.setattr(cache, "make_room", lambda size: scans.append(size) or make_room(size))
    threads, files = threading.active_count(), psutil.Process().num_fds()
    images, _ = inspect(tmp_path / "shards", cache=False)
    assert len(images) == 40 and len(scans) < 5
    assert threading.active_count() < threads + 5 and psutil.Process().num_fds() < files + 10
