import pytest
import torch

from sgan_lightning import resume, train
from sgan_lightning.callbacks import health
from sgan_lightning.data import DataSettings, open_images
from small import tiny


def test_real_images_pass_for_healthy_ones():
    pixels = open_images(DataSettings(source="sample", channels=3, max_images=320)).read(range(320))[0]
    tinted = (pixels * torch.rand(320, 3, 1, 1)).byte()
    rows = [{"logits/overfitting": 0.6, "loss/discriminator": 0.9, "ada/p": 0.7, "ada/max_p": 0.8}]
    for images in (pixels, tinted):
        assert health.examine(*health.thumbnails(images).split([64, 256]), rows) == {}


def test_a_critic_that_separates_well_is_not_saturated():
    assert health.saturation([{"logits/overfitting": 1, "loss/discriminator": -20}]) is None


def green(state):
    state["average.synthesis.b16.torgb.bias"][1] += 3


def collapsed(state):
    state["average.mapping.fc0.weight"].zero_()


def obvious(state):
    """Fakes far brighter than any real, and a discriminator that looks at brightness alone."""
    state["generator.synthesis.b16.torgb.bias"] += 100
    for key, value in state.items():
        if key.startswith("discriminator."):
            value.fill_(1 if key.endswith("weight") else 0)
    state["discriminator.b16.fromrgb.bias"].fill_(-5)
    state["discriminator.b4.out.weight"].fill_(-1)
    state["discriminator.b4.out.bias"].fill_(50)


@pytest.mark.parametrize(
    ("sabotage", "settings", "words"),
    [
        (green, [], "green tint"),
        (collapsed, [], "collapsing"),
        (obvious, ["augmentations=null"], "never wrong"),
        (obvious, ["augmentations.ada={max_p: 0.01, p: 0.01}"], "stuck at its cap"),
    ],
)
def test_each_check_fires_on_a_model_broken_on_purpose(
    tmp_path, monkeypatch, capsys, sabotage, settings, words
):
    still = [
        "variant.ema_rampup=null",
        "variant.ema_half_life_kimg=1e6",
        "train.keep_latest=1",
        "data.channels=3",
    ]
    run = train(*tiny(), *still, *settings, "train.kimg=0.004", out=tmp_path)
    (first,) = run.checkpoints
    checkpoint = torch.load(first, weights_only=True)
    sabotage(checkpoint["state_dict"])
    torch.save(checkpoint, first)

    monkeypatch.setattr(health, "GRACE_STEPS", 0)
    resume(run, "train.kimg=0.016", "train.sample_every_kimg=0.004", "train.checkpoint_every_kimg=0.012")
    assert capsys.readouterr().err.count(words) == 1
    assert any(words in warning for warning in run.rows[1]["warnings"])
    assert first.exists()
