import pytest
import torch

from conformance import assert_matches
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec, fixed_shapes
from sgan_lightning.nn import full_precision, input_gradient, reference_operators
from sgan_plugins.augmentations.ada import ADA, supersampling
from sgan_plugins.augmentations.ada.draws import PRESETS
from sgan_plugins.augmentations.ada.geometry import filtered_warp

SPEC = ImageSpec(3, 32, 32)


def fixed(p, **settings):
    return ADA(SPEC, target=None, p=p, **settings)


def repeatable(ada):
    def augment(images):
        torch.manual_seed(1)
        return ada(images, Clock())

    return augment


def through_r1(ada, images):
    images = images.clone().requires_grad_()
    augmented = repeatable(ada)(images)
    gradient = input_gradient(augmented.sin(), images)
    return augmented, gradient, torch.autograd.grad(gradient.square().sum(), images)[0]


def share_changed(ada, count=1500, side=22):
    images = torch.randn(1, 3, side, side).expand(count, -1, -1, -1)
    return ((ada(images, Clock()) - images).abs().amax((1, 2, 3)) > 1e-4).float().mean().item()


@pytest.mark.parametrize("transform", PRESETS["bgcfnc"])
def test_each_image_has_its_own_gate(transform):
    # One that is on may still draw the identity. At 8 px, each axis of a shift rounds to 0 half the time.
    visible = {"xflip": 1 / 2, "rotate90": 3 / 4, "xint": 3 / 4, "lumaflip": 1 / 2}.get(transform, 1)
    ada = fixed(0.8, transforms={transform: 0.5}, filtered=False)
    share = share_changed(ada, side=22 if transform.startswith("band") else 8)
    assert share == pytest.approx(0.4 * visible, abs=0.04)


def test_gates_are_independent():
    ada = fixed(0.3, transforms={"scale": 1, "brightness": 1, "cutout": 1}, filtered=False)
    assert share_changed(ada, side=8) == pytest.approx(1 - 0.7**3, abs=0.04)


def test_a_multiplier_can_make_a_transform_certain():
    assert share_changed(fixed(0.5, transforms={"rotate": 3}), count=20, side=8) == 1


def test_nothing_happens_at_p_zero():
    images = torch.randn(4, 3, 32, 32)
    assert torch.equal(ADA(SPEC, transforms="bgcfnc")(images, Clock()), images)


@pytest.mark.parametrize("size", [(4, 4), (6, 10), (32, 32)])
def test_skipping_the_warp_of_an_unmoved_image_changes_nothing(size):
    images, unmoved = torch.randn(1, 3, *size), torch.eye(2, 3)[None]
    with reference_operators():
        warped = filtered_warp(images, unmoved)
    assert_matches(warped, images, 1e-5)


@pytest.mark.parametrize("size", [(4, 4), (16, 16), (23, 37)])
@pytest.mark.parametrize("largest_untiled", [0, 64])
def test_products_equal_the_plain_filters(monkeypatch, device, size, largest_untiled):
    monkeypatch.setattr(supersampling, "LARGEST_UNTILED", largest_untiled)
    images = torch.randn(4, 3, *size, dtype=torch.float64, device=device)
    fast = through_r1(fixed(0.5), images)
    with reference_operators():
        plain = through_r1(fixed(0.5), images)
    for actual, expected in zip(fast, plain, strict=True):
        assert_matches(actual, expected, 1e-10)


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize("p", [0.15, 1])
def test_second_derivatives_match_finite_differences(device, filtered, p):
    augment = repeatable(fixed(p, transforms="bgcfnc", filtered=filtered))
    images = torch.randn(3, 3, 22, 24, dtype=torch.float64, device=device, requires_grad=True)
    checks = {"fast_mode": True, "nondet_tol": 1e-9}  # a GPU's sampler adds in any order
    assert torch.autograd.gradcheck(augment, images, **checks)
    assert torch.autograd.gradgradcheck(lambda x: augment(x).sin(), images, **checks)


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 1, 8), (4, 3, 5), (4, 24, 40), (1, 96, 48)])
@pytest.mark.parametrize("filtered", [True, False])
def test_any_size_and_layout(device, shape, filtered):
    augment = repeatable(fixed(0.5, transforms="bgcfnc", filtered=filtered))
    images = torch.randn(5, *shape, device=device)
    with full_precision():
        augmented = augment(images)
        assert augmented.shape == images.shape
        assert_matches(augment(images.contiguous(memory_format=torch.channels_last)), augmented)


def test_colour_leaves_alpha_alone():
    augment, images = repeatable(fixed(1, transforms="color")), torch.randn(4, 4, 8, 8)
    assert_matches(augment(images), torch.cat([augment(images[:, :3]), images[:, 3:]], 1))


def test_unfiltered_blitting_moves_whole_pixels():
    images = torch.randn(1, 1, 8, 8)
    turned = [image.rot90(k, (2, 3)) for image in (images, images.flip(3)) for k in range(4)]
    ada = fixed(1, transforms={"xflip": 1, "rotate90": 1}, filtered=False)
    distances = torch.cdist(
        ada(images.expand(64, -1, -1, -1), Clock()).flatten(1), torch.cat(turned).flatten(1)
    )
    assert distances.amin(1).max() < 0.01
    assert len(distances.argmin(1).unique()) == 8


@pytest.mark.parametrize("side", [32, 128])
def test_no_value_is_read_from_the_device(side):
    ada = ADA(SPEC, transforms="bgcfnc", p=0.3).to("meta")
    images = torch.empty(8, 3, side, side, device="meta")
    assert ada(images, Clock()).shape == images.shape
    ada.observe(images.mean())
    ada.update(Clock(steps=3, batch=8))


def test_training_can_follow_inference():
    ada, images = fixed(1, transforms="bgcfnc"), torch.randn(2, 3, 25, 27)  # a size with no tables yet
    with torch.inference_mode():
        ada(images, Clock())
    assert through_r1(ada, images)[2].any()


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ("bgcc", "Did you mean 'bgc'"),
        ({"rotat": 1}, "Did you mean 'rotate'"),
        ({"xflip": 0}, "list every transform"),
        ("bgcf", "at least 22 px"),
    ],
)
def test_unusable_transforms_are_refused(transforms, message):
    with pytest.raises(UserError, match=message):
        ADA(ImageSpec(3, 16, 64), transforms=transforms)


@pytest.mark.parametrize("size", [(4, 4), (16, 16), (9, 20)])
def test_upright_images_need_no_sampler(monkeypatch, size):
    turns = {"rotate90": 1} if size[0] == size[1] else {}
    ada = fixed(0.9, transforms=dict.fromkeys(["xflip", "xint", "scale", "aniso", "xfrac"], 1) | turns)
    images = torch.randn(32, 2, *size, dtype=torch.float64)
    with reference_operators():
        plain = through_r1(ada, images)
    monkeypatch.delattr(torch.nn.functional, "grid_sample")
    torch.testing.assert_close(through_r1(ada, images), plain, rtol=0, atol=1e-10)


@pytest.mark.parametrize("size", [(4, 4), (24, 24), (66, 70)])
@pytest.mark.parametrize(
    "transforms", ["bgcfnc", {"xflip": 1, "xint": 1, "scale": 1, "xfrac": 1, "noise": 1}]
)
@pytest.mark.parametrize("p", [0, 0.4])
def test_shortcuts_change_neither_results_nor_draws(size, transforms, p):
    ada, images = fixed(p, transforms=transforms), torch.randn(8, 3, *size, dtype=torch.float64)
    short, after = through_r1(ada, images), torch.rand([])
    with fixed_shapes():
        full = through_r1(ada, images)
    assert torch.rand([]) == after
    for actual, expected in zip(short, full, strict=True):
        assert_matches(actual, expected, 1e-5)  # as closely as the filters cancel on an unmoved image


@pytest.mark.parametrize("size", [(17, 65), (70, 66)])
def test_the_folded_canvas_equals_whole_reflections_and_the_zeros_beyond(size):
    images = torch.randn(2, 1, *size, dtype=torch.float64)
    far_out = torch.tensor([[[4.3, 0.4, 1.3], [-0.3, 4.1, -2]], [[0.9, 0.7, 50], [-0.7, 0.9, 25]]]).double()
    with fixed_shapes():
        folded = filtered_warp(images, far_out)
        with reference_operators():
            assert_matches(folded, filtered_warp(images, far_out), 1e-10)
