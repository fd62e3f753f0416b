import json

import pytest
import torch
from torch import nn

from sgan_lightning import train
from sgan_lightning.config import schema
from sgan_lightning.interfaces import Augmentation, Clock, Discriminator, ImageSpec, Judgement
from sgan_lightning.testing import ToyDiscriminator, ToyGenerator, make_pass
from sgan_plugins.regularizers.bcr import BalancedConsistency
from small import tiny

SPEC = ImageSpec(1, 8, 8)
COUNT = 4000
RAMP = torch.arange(8.0).expand(COUNT, 1, 8, 8)


class Centre(Discriminator):
    """Each head is a multiple of a pixel near the centre. On a ramp, a shift by t changes that by t."""

    def __init__(self, *gains):
        super().__init__(SPEC)
        self.gains, self.calls = nn.Parameter(torch.tensor(gains)), 0

    def forward(self, images, labels):
        self.calls += 1
        return Judgement({str(head): gain * images[:, :, 3, 3] for head, gain in enumerate(self.gains)})


class Jitter(Augmentation):
    def forward(self, images, clock):
        return images + torch.randn(len(images), 1, 1, 1)


def ramp_pass(bcr, discriminator, **options):
    """The fakes are twice as steep as the reals."""
    batch = make_pass(bcr, None, discriminator, reals=RAMP, **options)
    batch.fakes = 2 * RAMP
    return batch


def roughly(expected):
    return pytest.approx(expected, rel=0.05)  # over three standard errors


@pytest.mark.parametrize(("real_weight", "fake_weight"), [(10, 10), (3, 0), (0, 1)])
def test_penalty_is_the_weighted_variance_of_the_shift(real_weight, fake_weight):
    bcr = BalancedConsistency(real_weight=real_weight, fake_weight=fake_weight)
    variance = 2 / 3  # of a shift by -1, 0 or 1
    assert bcr(ramp_pass(bcr, Centre(1.0))).item() == roughly(variance * (real_weight + 4 * fake_weight))


def test_heads_are_summed_and_both_sides_carry_gradient():
    bcr, discriminator = BalancedConsistency(real_weight=1, fake_weight=0), Centre(1.0, 3.0)
    penalty = bcr(ramp_pass(bcr, discriminator))
    assert penalty.item() == roughly(2 / 3 * (1 + 9))
    penalty.backward()
    torch.testing.assert_close(discriminator.gains.grad, penalty.detach() / 10 * torch.tensor([2.0, 6.0]))


def test_half_of_the_images_are_flipped():
    bcr = BalancedConsistency(real_weight=1, fake_weight=0, translation=0, flip=True)
    assert bcr(ramp_pass(bcr, Centre(1.0))).item() == roughly((4 - 3) ** 2 / 2)


def test_augmentations_are_not_part_of_what_must_be_ignored():
    bcr = BalancedConsistency(translation=0)
    assert bcr(ramp_pass(bcr, Centre(1.0), augmentations={"jitter": Jitter()})) == 0


def test_it_adds_only_two_passes_to_those_of_the_loss():
    bcr, discriminator = BalancedConsistency(), Centre(1.0)
    dict(ramp_pass(bcr, discriminator).terms())
    assert discriminator.calls == 4


def test_rests_while_both_weights_are_zero():
    assert not BalancedConsistency(real_weight=0, fake_weight=0).active(Clock())


def test_reads_nothing_from_the_device():
    with torch.device("meta"):  # whose tensors have no values to read
        bcr = BalancedConsistency(flip=True)
        assert bcr(make_pass(bcr, ToyGenerator(), ToyDiscriminator())).is_meta


@pytest.mark.parametrize("recipe", ["stylegan2", "stylegan2-ada"])
def test_one_override_trains(recipe, tmp_path):
    train(*tiny(recipe), "regularizers.bcr={}", out=tmp_path / "run")
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["loss/bcr"] > 0
    assert last["non_finite_steps"] == 0


@pytest.mark.parametrize("name", ["projected", "san-projected"])
def test_a_discriminators_own_augmentation_is_not_penalised(name):
    backbone = {"model": "test_efficientnet", "size": 16, "taps": [0, 1], "pretrained": False}
    settings = {"backbones": {"cnn": backbone}, "channel_base": 64, "group_size": 4}
    discriminator = schema.build("discriminators", name, settings, ImageSpec(3, 16, 16))
    still, shifting = BalancedConsistency(translation=0), BalancedConsistency()
    for _ in range(5):  # spectral normalisation must settle first
        shifted = shifting(make_pass(shifting, None, discriminator))
    assert still(make_pass(still, None, discriminator)) < shifted / 100
