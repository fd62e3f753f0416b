from types import SimpleNamespace

import pytest
import torch

from sgan_lightning.interfaces import Clock
from sgan_lightning.nn import input_gradient
from sgan_plugins.augmentations.apa import APA


def a_pass(fakes, player="discriminator"):
    return SimpleNamespace(fakes=fakes, player=player, clock=Clock())


def test_each_real_becomes_its_fake_with_the_steered_probability():
    apa, (reals, fakes) = APA(adjust_kimg=1, interval=1), torch.randn(2, 3000, 1, 2, 2)
    assert torch.equal(apa.in_pass(reals, a_pass(fakes), "reals"), reals)

    apa.observe(torch.ones([]))
    apa.update(Clock(batch=300))
    seen = apa.in_pass(reals, a_pass(fakes), "reals")
    swapped, kept = ((seen == images).flatten(1).all(1) for images in (fakes, reals))
    assert torch.equal(swapped, ~kept)
    assert swapped.float().mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("kind", "player"), [("fakes", "discriminator"), (None, "discriminator"), ("reals", "generator")]
)
def test_only_the_discriminators_reals_change(kind, player):
    images, fakes = torch.randn(2, 4, 1, 2, 2)
    assert APA(target=None, p=1).in_pass(images, a_pass(fakes, player), kind) is images


def test_r1_is_taken_at_the_image_that_was_shown_and_the_generator_gets_no_gradient():
    reals, fakes = (torch.randn(16, 1, 2, 2, requires_grad=True) for _ in range(2))
    seen = APA(target=None, p=0.5).in_pass(reals, a_pass(fakes), "reals")
    torch.testing.assert_close(input_gradient(seen.sin(), reals), seen.cos())
    seen.sum().backward()
    assert fakes.grad is None
