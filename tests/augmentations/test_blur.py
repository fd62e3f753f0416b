from itertools import permutations

import pytest
import torch

from conformance import assert_matches
from sgan_lightning.interfaces import Clock
from sgan_lightning.training import GANModule
from sgan_plugins.augmentations.ada import ADA
from sgan_plugins.augmentations.apa import APA
from sgan_plugins.augmentations.blur import FadingBlur
from sgan_plugins.losses import Hinge
from small import networks


def test_an_impulse_becomes_the_taps_of_the_current_sigma():
    impulse = torch.zeros(1, 1, 21, 21)
    impulse[0, 0, 10, 10] = 1
    offsets = torch.arange(-10, 11)
    taps = 2 ** -((offsets / 2.5) ** 2) * (offsets.abs() <= 7)
    assert_matches(FadingBlur()(impulse, Clock(images=150_000))[0, 0], taps.outer(taps) / taps.sum() ** 2)


def test_zeros_surround_an_image_smaller_than_the_filter():
    taps = 2 ** -((torch.arange(-30, 31) / 10) ** 2)
    corner = FadingBlur()(torch.ones(1, 3, 4, 4), Clock())[0, 0, 0, 0]
    assert corner.item() == pytest.approx((taps[30:34].sum() / taps.sum()).item() ** 2, rel=1e-5)


@pytest.mark.parametrize("kimg", [300, 900])
def test_it_ends_on_time(kimg):
    blur, clock, images = FadingBlur(sigma=2, fade_kimg=300), Clock(1000 * kimg), torch.randn(1, 3, 8, 8)
    assert torch.equal(blur(images, clock), images)
    assert blur.report(clock) == {"sigma": 0}


@pytest.mark.parametrize("listed", list(permutations(["apa", "blur", "ada"])))
def test_the_blur_follows_apa_and_precedes_the_rest_however_they_are_listed(listed):
    generator, discriminator = networks()
    parts = {"apa": APA(), "blur": FadingBlur(), "ada": ADA(generator.spec)}
    module = GANModule(generator, discriminator, Hinge(), {}, {name: parts[name] for name in listed})
    assert list(module.augmentations) == ["apa", "blur", "ada"]
