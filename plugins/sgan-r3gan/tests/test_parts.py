import pytest
import torch

from sgan_lightning import testing
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_r3gan import layers
from sgan_r3gan.layers import Level, ResidualBlock
from sgan_r3gan.networks import R3GANDiscriminator, R3GANGenerator
from sgan_r3gan.snapshots import R3GANFormat
from sgan_r3gan.training import R1R2, R2, Relativistic

LABELLED = ImageSpec(3, 16, 16, ("a", "b", "c"))
SMALL = {"channel_base": 128, "channel_max": 16, "group_width": 8}


@pytest.mark.parametrize("spec", [ImageSpec(1, 4, 4), LABELLED, ImageSpec(4, 12, 20)])
def test_networks_meet_their_contracts(spec):
    testing.check_generator(R3GANGenerator(spec, **SMALL))
    testing.check_discriminator(R3GANDiscriminator(spec, **SMALL))


def test_objective_meets_its_contracts():
    testing.check_loss(Relativistic())
    testing.check_regularizer(R2())
    testing.check_regularizer(R1R2())


def test_format_meets_its_contract(conformance):
    testing.check_format(R3GANFormat(), conformance / "r3gan.pkl")


def test_a_block_starts_as_the_identity_with_fixup_scales():
    block = ResidualBlock(Level(width=128, inner_width=256, group_width=16, blocks=2, half=False), depth=16)
    x = torch.randn(1, 128, 4, 4)
    assert torch.equal(block(x), x)
    gain = (2 / 1.04) ** 0.5 / 2
    assert block.expand.weight.std().item() == pytest.approx(gain / 128**0.5, rel=0.02)
    assert block.spatial.weight.std().item() == pytest.approx(gain / (16 * 9) ** 0.5, rel=0.02)


def test_the_class_embedding_keeps_initial_logits_small():
    discriminator = R3GANDiscriminator(ImageSpec(3, 4, 4, tuple("abcdefgh")), widths=256, blocks=1)
    judgement = discriminator(torch.randn(64, 3, 4, 4), torch.eye(8).repeat(8, 1))
    # A one-hot label picks a column of deviation 1/√(width · classes).
    assert judgement.score.std().item() == pytest.approx(judgement.features.std().item() / 8**0.5, rel=0.3)


def test_overfitting_ignores_a_shift_of_all_logits():
    real, fake = torch.tensor([[-5.0], [-7], [-7], [-9]]), torch.full((4, 1), -8.0)
    assert Relativistic().overfitting(real, fake) == 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"blocks": (1, 1)}, r"3 resolutions: \[4, 8, 16\]"), ({"widths": 12}, "groups of 16")],
)
def test_impossible_layouts_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        R3GANGenerator(LABELLED, **settings)


def test_bfloat16_blocks_give_nearly_the_same_float32_results(monkeypatch):
    generator, discriminator = R3GANGenerator(LABELLED, **SMALL), R3GANDiscriminator(LABELLED, **SMALL)
    z, labels = torch.randn(3, 64), torch.eye(3)

    def run():
        images = generator(z, labels)
        return images, discriminator(images, labels).features

    expected = run()
    monkeypatch.setattr(
        layers, "working_dtype", lambda weight, half, float16: torch.bfloat16 if half else weight.dtype
    )
    for actual, full in zip(run(), expected, strict=True):
        assert actual.dtype == torch.float32
        assert 0 < (actual - full).abs().max() < 0.03 * full.abs().max()  # a few roundings to 8 bits
