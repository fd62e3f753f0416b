import pytest
import torch

from sgan_lightning import evaluate, train
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_plugins.architectures.stylegan2.generator import StyleGAN2Generator
from small import NARROW, tiny


def test_only_the_fourier_input_has_a_transform_and_it_moves_the_waves():
    spec = ImageSpec(1, 16, 16)
    assert StyleGAN2Generator(spec, **NARROW).input_transform is None
    generator = StyleGAN2Generator(spec, input="fourier", **NARROW)
    waves, w = generator.synthesis["b4"].input, torch.randn(2, 8)
    still = waves(w)
    assert torch.equal(still, waves(-w))

    generator.input_transform[0, 2] = 1 / 4  # one sample of the 4×4 grid
    torch.testing.assert_close(waves(w)[..., :-1], still[..., 1:], atol=1e-5, rtol=0)


def test_a_rectangle_is_refused():
    with pytest.raises(UserError, match="square"):
        StyleGAN2Generator(ImageSpec(1, 16, 32), input="fourier", **NARROW)


def test_it_trains_and_its_equivariance_can_be_measured(tmp_path):
    run = train(*tiny(), "generator.input=fourier", "train.kimg=0.008", out=tmp_path)
    scores = evaluate(run.path, {"source": "sample", "max_images": 22}, "equivariance", samples=8)
    assert 0 < scores["eq_t"].value < 40  # it moves, but its layers stick to the pixel grid
    assert torch.equal(run.load().generator.input_transform, torch.eye(3))
