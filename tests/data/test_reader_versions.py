"""A run that began under an earlier version of the reading rules goes on seeing the same data."""

import json
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

RAMP = np.arange(64, dtype=np.uint16).reshape(8, 8)

# As the first release computed them. Never change one: runs have recorded such values.
FINGERPRINTS = {
    "splits": "7cfd683f4ff72dc66922894ec62e3588",
    "deep": "d6b0000a45bf559554cd6ade02d5511d",
    "metadata": "0294f749a996d21770da875edb146376",
    "among others": "0294f749a996d21770da875edb146376",
}


def write(kind, folder):
    def png(name, values):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(imagecodecs.png_encode(values))

    names = [f"{'ab'[index % 2]}/{index}.png" for index in range(4)]
    for index, name in enumerate(names):
        split = f"{('train', 'test')[index // 2]}/" if kind == "splits" else ""
        png(split + name, (RAMP + 9 * index).astype(np.uint8))
    if kind == "deep":
        png("a/dim.png", RAMP * 60)
        png("a/colour.png", np.dstack([RAMP * 60] * 3))
        tifffile.imwrite(folder / "a/negative.tif", RAMP * 70, photometric="miniswhite")
        tifffile.imwrite(folder / "b/signed.tif", RAMP.astype(np.int16) - 30)
        tifffile.imwrite(folder / "b/float.tif", np.dstack([RAMP / np.float32(63)] * 3), photometric="rgb")
    if kind == "metadata":
        rows = [json.dumps({"file_name": name, "label": name[2]}) for name in names]
        (folder / "metadata.jsonl").write_text("\n".join(rows))
        (folder / "metadata.csv").write_text("file_name,mood\n" + "".join(f"{name},calm\n" for name in names))
    if kind == "among others":
        for index in range(5):
            (folder / f"{index}.mp4").touch()
    return folder


@pytest.mark.parametrize("kind", FINGERPRINTS)
def test_version_1_gives_the_first_releases_data(tmp_path, inspect, kind):
    images, _ = inspect(write(kind, tmp_path / "photos"), conditional=True, reader_version=1, cache=False)
    assert images.fingerprint == FINGERPRINTS[kind]
    assert len(images.pixels(range(len(images)))) == len(images)
    if kind != "among others":
        now, _ = inspect(tmp_path / "photos", conditional=True)
        assert (now.settings.reader_version, now.fingerprint != images.fingerprint) == (3, True)


# As the second release computed them.
FINGERPRINTS_OF_VERSION_2 = {
    "outvoted": "d21be64d52b773e1f8006af1df263197",
    "linear": "4985ea122cb0cc430e94d55695bbdc01",
    "strays": "12204fc853ca76f39c12db74f3a460e5",
    "stuck": "e86deb569765d9ef9f9b498797db2474",
    "arrays": "25b5d0df4689e6af6632b39d98cd2b83",
}


def write_for_version_2(kind, folder):
    folder.mkdir()
    grey = (4 * RAMP).astype(np.uint8)
    if kind == "outvoted":
        Image.fromarray(grey).save(folder / "a.png")
        for index in range(2):
            with zipfile.ZipFile(folder / f"{index}.zip", "w") as archive:
                archive.writestr("a.png", imagecodecs.png_encode(grey + index + 1))
    if kind == "linear":
        (info := PngImagePlugin.PngInfo()).add(b"gAMA", (100_000).to_bytes(4))
        Image.fromarray(grey).save(folder / "a.png", pnginfo=info)
    if kind == "strays":
        np.save(folder / "a.npy", np.where(RAMP == 5, -9999, np.stack([RAMP / 63] * 5)))
    if kind == "stuck":
        values = np.tile(RAMP * 60, (2, 2))
        values[3, 3] = 65535
        tifffile.imwrite(folder / "a.tif", values)
    if kind == "arrays":
        for index, shape in enumerate([(1000, 784), (5, 8, 8), (3, 8, 8), (40, 10, 3), (3200, 784)]):
            np.save(folder / str(index), np.resize(grey + index, shape))
    return folder


@pytest.mark.parametrize("kind", FINGERPRINTS_OF_VERSION_2)
def test_version_2_gives_the_second_releases_data(tmp_path, inspect, kind):
    images, _ = inspect(write_for_version_2(kind, tmp_path / "photos"), reader_version=2, resolution=8)
    assert images.fingerprint == FINGERPRINTS_OF_VERSION_2[kind]
