"""Planted copies are found, and new images are not."""

import io

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.transforms.v2 import functional as edits

from evaluation.toys import Linear, Quarters, on_quarters, score, write_images
from sgan_lightning.console import listening
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.images import to_picture
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model, generate, load
from sgan_plugins.metrics.alignment import aligned_distance, thumbnails
from sgan_plugins.metrics.memorization import Memorization


def compressed(image):
    to_picture(image).save(file := io.BytesIO(), "JPEG", quality=50)
    return edits.pil_to_tensor(Image.open(file))


EDITS = {
    "crop": lambda pixels: edits.resized_crop(pixels, 8, 2, 54, 54, [64, 64]),
    "shift": lambda pixels: pixels.roll((2, 2), (2, 3)),
    "blur": lambda pixels: edits.gaussian_blur(pixels, [5, 5], [0.7, 0.7]),
    "colour": lambda pixels: edits.adjust_brightness(pixels.roll(1, 1), 0.8),
    "jpeg": lambda pixels: torch.stack([compressed(each) for each in pixels]),
}


def clouds(count, seed):
    """Smooth 64 px patterns, each with a tint of its own, by which `Quarters` finds its copies."""
    random = torch.Generator().manual_seed(seed)
    pattern = F.interpolate(torch.randn(count, 1, 12, 12, generator=random), 64, mode="bicubic")
    return (15 * pattern + torch.randint(50, 200, (count, 3, 1, 1), generator=random)).clamp(0, 255).byte()


def image_set(folder, pixels):
    return open_images(DataSettings(source=write_images(folder, pixels), resolution=64))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_image_stays_near_its_original_alone(edit):
    real, edited = thumbnails(clouds(8, 0)), thumbnails(EDITS[edit](clouds(8, 0)))
    assert aligned_distance(edited, real).max() < 0.25
    assert aligned_distance(edited, real.roll(1, 0)).min() > 0.7


def test_a_blank_image_is_no_copy():
    blank, real = torch.full((1, 3, 32, 32), 0.5), thumbnails(clouds(1, 0))
    assert aligned_distance(torch.cat([blank, real]), torch.cat([real, blank])).min() > 0.99


@pytest.mark.parametrize("held_out", [False, True])
def test_loose_copies_are_found_although_the_set_has_duplicates(tmp_path, device, held_out):
    real = clouds(20, 0)
    rough = torch.lerp(real[:1].float(), clouds(1, 3).float(), 0.3).byte()
    rough = rough - rough.float().mean((2, 3), keepdim=True) + real[:1].float().mean((2, 3), keepdim=True)
    planted = torch.cat([rough.byte(), real[9:10].flip(3), EDITS["crop"](real[12:13])])
    reals = image_set(tmp_path / "real", torch.cat([real, real[5:10] + 1]))
    fakes = image_set(tmp_path / "fake", torch.cat([clouds(7, 1), planted]))
    settings = {"held_out": write_images(tmp_path / "new", clouds(12, 2))} if held_out else {}
    with listening((said := []).append):
        result = score(on_quarters(Memorization(shown=3, **settings)), fakes, reals, device)["memorization"]
    assert result.value == pytest.approx(0.3)
    assert ("0 of 12 held-out images" if held_out else "10 of 25 real images") in " ".join(said)
    assert "0 does not show" in result.caveat
    assert result.protocol.get("held_out_samples") == (12 if held_out else None)
    first_row = result.picture[:, 20:148, -5 * 128 :]
    assert result.picture.shape[1] == 20 + 3 * 128
    assert (first_row[..., :128].int() - first_row[..., 128:256]).abs().max() <= 1  # flipped to match


def test_held_out_images_that_training_saw_are_named(reals, pixels, tmp_path):
    held_out = write_images(tmp_path / "test", torch.cat([255 - pixels[:3], pixels[7:8]]))
    with pytest.raises(UserError, match=r"1 of the 4 held-out images are also training images: 003\.png"):
        score(on_quarters(Memorization(held_out=held_out)), reals, reals)


@pytest.mark.slow
def test_the_default_features_find_copies_with_every_edit_at_once(tmp_path):
    flowers = edits.resize(load("demo", "cpu").generate(range(60)), [64, 64])
    copies = flowers[:20].flip(3)
    for name in ("crop", "blur", "colour", "jpeg"):
        copies = EDITS[name](copies)
    reals = image_set(tmp_path / "real", flowers[:40])
    assert score(Memorization(), image_set(tmp_path / "copies", copies), reals)["memorization"].value >= 0.95
    assert score(Memorization(), image_set(tmp_path / "new", flowers[40:]), reals)["memorization"].value == 0


def test_a_data_set_leaves_out_copies_and_can_be_extended(tmp_path, monkeypatch):
    monkeypatch.setattr("sgan_plugins.metrics.common.find_extractor", lambda *_: Quarters())
    model, out = Model(Linear(ImageSpec(3, 16, 16, ("a", "b")))), tmp_path / "set"
    real = write_images(tmp_path / "real", model.generate([1, 4]))
    assert generate(model, out=out, count=4, drop_copies=real) == (3, 0)
    assert generate(model, out=out, count=6, drop_copies=real) == (1, 3)
    kept = open_images(DataSettings(source=str(out), conditional=True))
    assert torch.equal(kept.read(range(len(kept)))[0], model.generate([0, 2, 3, 5]))
    assert len((out / "metadata.csv").read_text().splitlines()) == 1 + 4
    with pytest.raises(UserError, match="already holds more than 4"):
        generate(model, out=out, count=4, drop_copies=real)
    with pytest.raises(UserError, match="drop_copies"):
        generate(model, out=out, count=6)
