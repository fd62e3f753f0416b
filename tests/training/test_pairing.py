from dataclasses import asdict

import pytest
import torch

from sgan_lightning import registry
from sgan_lightning.interfaces import ImageSpec, declares
from sgan_lightning.training import Batch
from sgan_lightning.training.passes import judge_together

SPEC = ImageSpec(3, 8, 8, ("a", "b", "c"))


def may_judge_together(discriminator):
    return declares(discriminator, "judges_together")


def build(name, **settings):
    return registry.load("discriminators", name)(SPEC, channel_base=64, channel_max=8, **settings)


@pytest.mark.parametrize("group", [1, 2, 4, 12])
@pytest.mark.parametrize("name", ["pggan", "stylegan", "stylegan2", "fast"])
def test_one_pass_says_what_two_would(name, group):
    D = build(name, group_size=group).double()
    reals, fakes = torch.randn(2, 12, 3, 8, 8, dtype=torch.float64)
    labels = torch.eye(3, dtype=torch.float64)[torch.randint(3, [12])]
    assert may_judge_together(D)
    with torch.no_grad():
        together = judge_together(
            lambda both: D(both.images, both.labels), Batch(reals, labels), fakes, D.group_size
        )
        for judgement, images in zip(together, (reals, fakes), strict=True):
            torch.testing.assert_close(asdict(judgement), asdict(D(images, labels)))


def test_a_group_as_large_as_any_batch_keeps_them_apart():
    assert not may_judge_together(build("stylegan2", group_size=None))


@pytest.mark.parametrize("name", ["pggan", "stylegan2"])
def test_a_subclass_does_not_inherit_the_declaration(name):
    class Changed(registry.load("discriminators", name)):
        pass

    assert not may_judge_together(Changed(SPEC, channel_base=64, channel_max=8))
