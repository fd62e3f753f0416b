import pytest
import torch

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.runs.memory import largest_fitting, rehearse
from small import RECIPES, tiny


@pytest.mark.parametrize(("room", "expected"), [(99, 48), (47, 24), (15, 12), (7, 4)])
def test_the_micro_batch_divides_the_batch_and_holds_whole_groups(room, expected):
    assert largest_fitting(48, 4, lambda size: size <= room) == expected


def test_a_model_that_cannot_fit_says_what_to_lower():
    with pytest.raises(UserError, match="channel_base"):
        largest_fitting(48, 4, lambda size: False)


@pytest.mark.parametrize("recipe", RECIPES)
def test_rehearsing_leaves_no_trace(recipe):
    spec = ImageSpec(3, 16, 16, ("a", "b"))
    module = build_module(preview(*tiny(recipe)).derive(spec), spec)
    before = {key: value.clone() for key, value in module.state_dict().items()}, torch.get_rng_state()
    for resolution in module.growth.resolutions if module.growth else [16]:
        rehearse(module, resolution, 4)
    torch.testing.assert_close((module.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in module.parameters())
