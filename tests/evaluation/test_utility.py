"""The classifiers learn from the right images and labels."""

import pytest
import torch

from evaluation.toys import Linear, on_quarters, write_images
from sgan_lightning.console import listening
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import evaluate
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model
from sgan_plugins.metrics.utility import Utility


class Shades(Linear):
    """Bright in its first class, and dark in its second."""

    def map(self, z, labels, *, track=False):
        return labels[:, :1].expand_as(z) - 0.5

    def synthesize(self, ws, *, noise="random", track=False):
        return ws[:, :1, :1, None] + 0.1 * torch.randn(len(ws), 3, 16, 16)


def classes(root, **images):
    for name, pixels in images.items():
        write_images(root / name, pixels)
    return str(root)


def values(subject, folder, held_out):
    scores = evaluate(subject, folder, on_quarters(Utility(samples=100, held_out=held_out)))
    return {name: score.value for name, score in scores.items()}


@pytest.fixture
def held_out(pixels, tmp_path):
    return classes(tmp_path / "test", dark=pixels[:9] + 1, light=pixels[30:33] + 1)


@pytest.mark.parametrize(("names", "expected"), [(("light", "dark"), 1), (("dark", "light"), 0)])
def test_a_models_classes_are_matched_by_name(folder, held_out, names, expected):
    found = values(Model(Shades(ImageSpec(3, 16, 16, names))), folder, held_out)
    assert (found["utility"], found["label_fidelity"], found["utility_real"]) == (expected, expected, 1)
    assert found["utility_both"] == expected  # there are more fakes than reals


def test_each_class_has_its_own_fidelity_and_counts_equally(folder, held_out, pixels, tmp_path):
    found = values(classes(tmp_path / "fake", dark=pixels[:20], light=pixels[28:36]), folder, held_out)
    assert (found["label_fidelity_dark"], found["label_fidelity_light"]) == (1, 0.75)
    assert found["label_fidelity"] == 0.875


def test_labels_that_it_uses_are_not_called_unused(folder, held_out):
    with listening((said := []).append):
        values(str(folder), folder, held_out)
    assert "Labels: 2 classes" in " ".join(said) and "not used" not in " ".join(said)


def test_what_is_missing_is_named(folder, held_out, labelled, pixels, tmp_path):
    model, flat = Model(Shades(labelled.spec)), write_images(tmp_path / "flat", pixels[:4] + 2)
    strange = classes(tmp_path / "strange", dark=pixels[:2] + 2, grey=pixels[2:4] + 2)
    for subject, test, message in (
        (model, None, "--held-out"),
        (model, flat, "needs labels, and .*flat has none"),
        (model, strange, "held-out images have classes that the real ones lack: grey"),
        (model, str(folder), "40 of the 40 held-out images are also training images"),
        (flat, held_out, "classes of the images that it scores"),
        (Model(Linear()), held_out, "a model with classes"),
    ):
        with pytest.raises(UserError, match=message):
            values(subject, folder, test)
