"""A run that began under version 1 of the reading rules goes on seeing the data that it began with."""

import json

import imagecodecs
import numpy as np
import pytest
import tifffile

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
        assert (now.settings.reader_version, now.fingerprint != images.fingerprint) == (2, True)
