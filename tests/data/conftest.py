import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from sgan_lightning.data import DataSettings, inspect_images


@pytest.fixture
def noise():
    """The PNG of a different 8×8 picture for each seed."""

    def encode(seed, size=(8, 8), mode="RGB"):
        pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
        Image.fromarray(pixels).convert(mode).save(file := BytesIO(), "PNG")
        return file.getvalue()

    return encode


@pytest.fixture
def make_folder(tmp_path, noise):
    """Each name becomes a picture; `files` gives the bytes or text of any others."""

    def make(*names, files=None, folder="photos"):
        contents = {name: noise(seed) for seed, name in enumerate(names)} | (files or {})
        (root := tmp_path / folder).mkdir(exist_ok=True)
        for name, content in contents.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return make


@pytest.fixture(params=["folder", "zip"])
def pack(request):
    """Leaves a folder as it is, or zips it with the folder itself at the top."""
    if request.param == "folder":
        return lambda folder: folder
    return lambda folder: shutil.make_archive(folder, "zip", folder.parent, folder.name)


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    """Returns a source's images and report, starting from an empty cache."""
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("sgan_lightning.data.image_set.RETRY_SECONDS", (0, 0))
    return lambda source, **settings: inspect_images(DataSettings(source=str(source), **settings))
