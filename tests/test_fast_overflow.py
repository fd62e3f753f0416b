"""The recipe fast keeps its pixels in range when frozen features judge them."""

import pytest

from sgan_lightning import testing
from sgan_lightning.interfaces import ImageSpec
from sgan_plugins.architectures.backbone import BackboneSettings
from sgan_plugins.architectures.fast.discriminator import FastDiscriminator
from sgan_plugins.architectures.fast.generator import FastGenerator
from sgan_plugins.architectures.projected.discriminator import ProjectedDiscriminator
from sgan_plugins.losses import Hinge
from sgan_plugins.variants.fast import Fast


def test_a_projected_discriminator_brings_a_penalty_that_sees_through_the_clipping():
    spec = ImageSpec(3, 16, 16)
    generator = FastGenerator(spec, z_dim=8, w_dim=8, channel_base=64, channel_max=8)
    backbone = BackboneSettings("test_efficientnet", size=16, taps=(0, 1), pretrained=False)
    module = Fast(
        generator, ProjectedDiscriminator(spec, backbones={"cnn": backbone}, channel_base=64), Hinge()
    )
    penalty = next(phase for phase in module.phases if phase.name == "generator").terms["overflow"]
    generator.torgb.gain = 0
    generator.torgb.bias.data.fill_(3)
    assert penalty(testing.make_pass(penalty, generator)).item() == pytest.approx(10 * 2**2, rel=1e-3)
    assert not Fast(generator, FastDiscriminator(spec, channel_base=64, channel_max=8), Hinge()).regularizers
