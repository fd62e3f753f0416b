"""In place of LPIPS, a distance that needs no weights and next to no time."""

import pytest
import torch


class SquaredError(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()

    def features(self, images):
        assert min(images.shape[2:]) >= 16 and max(images.shape[2:]) <= 256
        return [images]

    def between(self, a, b):
        return (a[0] - b[0]).square().mean((1, 2, 3))


@pytest.fixture
def no_vgg(monkeypatch):
    monkeypatch.setattr("sgan_lightning.latent.projection.projector.LPIPS", SquaredError)
