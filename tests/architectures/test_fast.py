import pytest
import torch

from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_lightning.runs.launch import preview
from sgan_plugins.architectures.fast.discriminator import FastDiscriminator
from sgan_plugins.architectures.fast.generator import FastGenerator
from sgan_plugins.variants.fast import falling_rate

SPEC = ImageSpec(3, 16, 16, ("a", "b"))
NARROW = {"channel_base": 128, "channel_max": 8}
LABELS = torch.eye(2).repeat(2, 1)


def generator(**settings):
    torch.manual_seed(0)
    return FastGenerator(SPEC, z_dim=8, w_dim=8, **NARROW, **settings)


def test_clipping_changes_no_pixel_that_a_file_can_hold():
    z = torch.randn(4, 8)
    clipped, free = generator()(z, LABELS), generator(clip=False)(z, LABELS)
    assert free.abs().max() > 1.2
    assert clipped.abs().max() < 1.1
    torch.testing.assert_close(clipped.clamp(-1, 1), free.clamp(-1, 1))


def test_an_image_that_is_clipped_everywhere_still_learns():
    network = generator()
    network.torgb.bias.data.fill_(-20)
    images = network(torch.randn(4, 8), LABELS)
    images.mean().backward()
    assert images.max() < -1
    assert (network.torgb.bias.grad > 0).all()


def test_the_discriminator_sees_a_checkerboard_of_single_pixels():
    discriminator = FastDiscriminator(SPEC, **NARROW)
    board = (torch.arange(16)[:, None] + torch.arange(16)) % 2 - 0.5
    inside = discriminator.layers["b16"](board.expand(1, 3, 16, 16))[:, :, 1:-1, 1:-1]
    assert inside.abs().mean() > 0.05


def test_the_discriminator_reads_the_labels():
    discriminator, images = FastDiscriminator(SPEC, **NARROW), torch.randn(4, 3, 16, 16)
    assert (discriminator(images, LABELS).score != discriminator(images, 1 - LABELS).score).all()


@pytest.mark.parametrize(("size", "base", "widest", "rate"), [(32, 512, 128, 0.02), (256, 4096, 512, 0.01)])
def test_widths_and_rates_follow_the_resolution(size, base, widest, rate):
    config = preview("fast", f"data.resolution={size}").config
    for role in ("generator", "discriminator"):
        assert (config[role]["channel_base"], config[role]["channel_max"]) == (base, widest)
    assert max(config["variant"]["discriminator_lr"]["values"].values()) == pytest.approx(rate)


def test_rates_fall_to_an_eighth_and_stay():
    rates = [falling_rate(8, SPEC).at(Clock(1000 * kimg)) for kimg in (0, 100, 400, 1600, 6400, 50_000)]
    assert rates == [8, 8, 4, 2, 1, 1]


def test_the_demo_is_the_recipe_with_nothing_retuned():
    demo, recipe = preview("demo/fast"), preview("fast", "data.resolution=32")
    assert demo.learning_settings() == recipe.learning_settings()


@pytest.mark.parametrize("size", [(4, 4), (8, 8), (12, 20)])
def test_small_and_oblong_images(size):
    spec, labels = ImageSpec(1, *size), torch.zeros(4, 0)
    images = FastGenerator(spec, z_dim=8, w_dim=8, **NARROW)(torch.randn(4, 8), labels)
    assert images.shape == (4, 1, *size)
    assert FastDiscriminator(spec, **NARROW)(images, labels).score.shape == (4,)
