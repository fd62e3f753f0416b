import pytest
import torch

from conformance import assert_matches
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec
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
