import pytest
import torch

from conformance import assert_matches
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_plugins.augmentations.ada import ADA
from sgan_plugins.augmentations.kornia_module import KorniaModule

SPEC = ImageSpec(3, 8, 12)


def test_kornia_sees_its_own_range():
    images = 2 * torch.rand(2, 3, 8, 12) - 1
    squared = KorniaModule(SPEC, module="RandomGamma", args={"gamma": [2, 2], "p": 1})(images, Clock())
    assert_matches(squared, 2 * ((images + 1) / 2) ** 2 - 1)


@pytest.mark.parametrize(
    ("module", "args", "effect"),
    [
        ("RandomHorizontalFlip", {"p": 1}, lambda x: x.flip(3)),
        ("RandomBrightness", {"brightness": [1, 1], "p": 1}, lambda x: x),
        ("RandomGamma", {"gamma": [0.5, 2], "p": 0}, lambda x: x),
    ],
)
def test_pixels_beyond_the_range_are_not_clipped(module, args, effect):
    images = 2 * torch.randn(2, 3, 8, 12)
    assert_matches(KorniaModule(SPEC, module=module, args=args)(images, Clock()), effect(images))


@pytest.mark.parametrize(
    ("module", "args"),
    [
        ("RandomAffine", {"degrees": 10, "translate": [0.1, 0.1]}),
        ("RandomPerspective", {}),
        ("RandomFisheye", {"center_x": [-0.3, 0.3], "center_y": [-0.3, 0.3], "gamma": [0.9, 1.1]}),
        ("ColorJiggle", {"brightness": 0.2, "hue": 0.1}),
    ],
)
def test_second_derivatives_match_finite_differences(device, module, args):
    augmentation = KorniaModule(SPEC, module=module, args={**args, "p": 1}).to(device)

    def augment(images):
        torch.manual_seed(1)
        return augmentation(images, Clock()).sin()

    images = (torch.rand(2, 3, 8, 12, dtype=torch.float64, device=device) - 0.5).requires_grad_()
    assert torch.autograd.gradgradcheck(augment, images, fast_mode=True, nondet_tol=1e-9)


def test_building_one_draws_no_random_numbers():
    before = torch.get_rng_state()
    KorniaModule(SPEC, module="RandomAffine", args={"degrees": 10})
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("module", "args", "message"),
    [
        ("RandomAfine", {}, "Did you mean 'RandomAffine'"),
        ("RandomAffine", {"degres": 10}, "Did you mean 'degrees'"),
        ("RandomAffine", {}, "missing 1 required positional argument: 'degrees'"),
        ("RandomAffine3D", {"degrees": 10}, "no augmentation 'RandomAffine3D' for images"),
        ("container", {}, "no augmentation 'container'"),
        ("RandomDissolving", {}, "downloads a diffusion model"),
        ("RandomPosterize", {"p": 0.1}, "no gradient passes"),
        ("CenterCrop", {"size": 4}, "keep their shape"),
    ],
)
def test_what_cannot_train_is_refused(module, args, message):
    with pytest.raises(UserError, match=message):
        KorniaModule(SPEC, module=module, args=args)


def test_ada_steers_each_module_with_its_own_gate():
    modules = {"RandomInvert": {"p": 1}, "RandomHorizontalFlip": {}, "RandomHue": None}
    ada = ADA(SPEC, transforms=None, kornia=modules, adjust_kimg=1, interval=1)
    images = torch.tensor([0.25, 0.5]).expand(3000, 3, 1, 2)
    assert torch.equal(ada(images, Clock()), images)

    ada.observe(torch.ones([]))
    ada.update(Clock(batch=600))
    left = ada(images, Clock())[:, 0, 0, 0]
    inverted, flipped = left < 0, left.abs() > 0.4
    shares = [chosen.float().mean().item() for chosen in (inverted, flipped, inverted & flipped)]
    assert shares == pytest.approx([0.6, 0.6 * 0.5, 0.6 * 0.3], abs=0.03)  # the flip's own p is 0.5
    assert not ada.replayable


def test_r1_passes_through_steered_modules_without_the_samplers_own_second_derivative(device):
    modules = {"RandomAffine": {"degrees": 30, "p": 1}, "RandomPerspective": {}, "RandomGaussianNoise": {}}
    ada = ADA(SPEC, kornia=modules, p=0.7).to(device)

    def augment(images):
        torch.manual_seed(1)
        return ada(images, Clock()).sin()

    images = (torch.rand(4, 3, 8, 12, dtype=torch.float64, device=device) / 10).requires_grad_()
    assert torch.autograd.gradgradcheck(augment, images, fast_mode=True, nondet_tol=1e-9)
    (gradient,) = torch.autograd.grad(augment(images).sum(), images, create_graph=True)
    assert not any("GridSampler" in name for name in operations(gradient.grad_fn))  # torch 2.11 lacks it


def operations(last):
    seen, waiting = set(), [last]
    while waiting:
        if (node := waiting.pop()) and node not in seen:
            seen.add(node)
            waiting += [child for child, _ in node.next_functions]
    return {node.name() for node in seen}
