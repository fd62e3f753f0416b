from contextlib import nullcontext

import pytest
import torch

from conformance import assert_matches
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.nn import full_precision, precision, reference_operators
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator

SMALL = {"z_dim": 8, "w_dim": 8, "channel_max": 6, "layers": 4, "margin": 6, "filter_size": 4}
CONFIGS = {"t": SMALL, "r": SMALL | {"kernel": 1, "radial_filters": True}}
GREY = ImageSpec(1, 16, 16)


@pytest.fixture(params=CONFIGS)
def generator(request):
    return StyleGAN3Generator(GREY, **CONFIGS[request.param]).requires_grad_(False)


def draw(generator, z, transform=None):
    generator.input_transform.copy_(torch.eye(3) if transform is None else torch.tensor(transform))
    return generator(z, torch.zeros(len(z), 0))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_channels_and_classes(channels):
    generator = StyleGAN3Generator(ImageSpec(channels, 8, 8, ("a", "b")), **SMALL)
    images = generator(torch.randn(1, 8).expand(2, -1), torch.eye(2))
    assert images.shape == (2, channels, 8, 8)
    assert not torch.allclose(images[0], images[1])


@pytest.mark.parametrize(
    ("size", "settings", "reason"),
    [
        ((32, 32), {"layers": 2}, "must exceed generator.critical_layers"),
        ((32, 32), {"first_cutoff": 5}, "above generator.first_cutoff"),
    ],
)
def test_what_cannot_be_built_is_refused(size, settings, reason):
    with pytest.raises(UserError, match=reason):
        StyleGAN3Generator(ImageSpec(3, *size), **settings)


def test_an_image_does_not_depend_on_its_batch(generator):
    ws = torch.randn(2, generator.num_ws, 8)
    ws[1] *= 1e6  # normalised together with these styles, the first image's would sink below epsilon
    assert_matches(generator.synthesize(ws)[:1], generator.synthesize(ws[:1]), 1e-5)


def test_the_reference_operators_give_the_same_images(generator):
    z = torch.randn(2, 8)
    with reference_operators():
        expected = draw(generator, z)
    assert_matches(draw(generator, z), expected)


@pytest.mark.parametrize("recipe", ["stylegan3-t", "stylegan3-r"])
def test_the_demos_move_with_their_input(recipe):
    """3 pixels are a fraction of a sample in the early layers, so aliasing or a border would show."""
    generator = build_module(preview(f"demo/{recipe}"), ImageSpec(1, 32, 32)).average
    z = torch.randn(2, generator.z_dim)
    still = draw(generator, z)
    shifted = draw(generator, z, [[1, 0, 3 / 32], [0, 1, 0], [0, 0, 1]])
    assert_matches(shifted[..., :-3], still[..., 3:], 0.02)
    if recipe == "stylegan3-r":
        assert_matches(draw(generator, z, [[0, -1, 0], [1, 0, 0], [0, 0, 1]]), still.rot90(1, (2, 3)))


def test_a_slower_pose_starts_from_the_same_place():
    waves = StyleGAN3Generator(GREY, pose_lr_multiplier=0.02, **SMALL).synthesis.input
    torch.testing.assert_close(waves.pose(torch.randn(1, 8))[0], torch.eye(3)[:2])
    assert waves.affine.bias_gain == 0.02


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.1), (torch.float16, 0.02)])
def test_half_precision_stays_close(generator, monkeypatch, dtype, tolerance):
    """The bounds are a dozen roundings of each type. On the CPU this rehearses a GPU's path."""
    z, seen = torch.randn(2, 8), set()
    expected = draw(generator, z)
    monkeypatch.setattr(precision, "half_dtype", lambda device: dtype)
    for name in generator.synthesis.layer_names:
        generator.synthesis.get_submodule(name).register_forward_hook(lambda _, __, y: seen.add(y.dtype))
    images = draw(generator.requires_grad_(), z)
    assert seen == {dtype} and images.dtype == torch.float32
    assert_matches(images, expected, tolerance)
    images.sum().backward()
    assert all(p.grad.isfinite().all() for p in generator.parameters())


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("t-ffhq", 22.3),
        ("r-ffhq", 15.1),
        ("t-metfaces", 22.3),
        ("r-metfaces", 15.1),
        ("t-ffhqu-256", 23.3),
        ("r-ffhqu-256", 15.8),
    ],
)
def test_paper_configs_have_the_official_sizes(name, millions):
    experiment = preview(f"paper/stylegan3-{name}")
    size = experiment.data.resolution
    with torch.device("meta"):
        generator = build_module(experiment, ImageSpec(3, size, size)).generator
    assert round(sum(p.numel() for p in generator.parameters()) / 1e6, 1) == millions


def test_the_blur_comes_first_and_the_schedules_follow_the_batch():
    experiment = preview("paper/stylegan3-r-afhqv2", "train.batch=64")
    with torch.device("meta"):
        module = build_module(experiment, ImageSpec(3, 512, 512))
    assert list(module.augmentations) == ["blur", "ada"]
    assert module.augmentations["blur"].fade_kimg == 400
    assert module.ema_half_life_kimg == 20
    assert module.generator.settings["magnitude_ema_beta"] == pytest.approx(0.5 ** (64 / 20_000))


def test_spare_channels_in_half_precision_change_nothing(monkeypatch):
    monkeypatch.setattr(precision, "half_dtype", lambda device: torch.float32)  # half of float64
    G, widths = StyleGAN3Generator(GREY, **SMALL | {"channel_max": 5}).double(), []
    layers = [G.synthesis.get_submodule(name) for name in G.synthesis.layer_names]
    layers[1].register_forward_hook(lambda _, __, y: widths.append(y.shape[1]))
    ws, results = torch.randn(2, G.num_ws, 8, dtype=torch.float64), []
    for precision_block in nullcontext(), full_precision():
        for layer in layers:
            layer.magnitude_ema.fill_(0.01)
        with precision_block:
            images = G.synthesize(ws, track=True)
        gradient = torch.autograd.grad(images.square().sum(), layers[1].weight)
        results.append((images, gradient, layers[2].magnitude_ema.clone()))
    assert widths == [8, 5]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6)
