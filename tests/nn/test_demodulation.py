"""Why StyleGAN2 replaced instance norm by demodulation (Karras et al., 2020, section 2), on toy textures.

A generator can turn down a whole normalised map by making one bright spot in it: the droplet artefact.
"""

import pytest
import torch
import torch.nn.functional as F

from sgan_lightning.nn import modulated_conv2d
from sgan_plugins.architectures.stylegan.generator import adain

IMAGES, CHANNELS, SIDE = 4, 16, 32


class StyledConvolution:
    """One random 3×3 convolution under widely spread styles, without the border that padding reaches."""

    def __init__(self):
        self.weight = torch.randn(CHANNELS, CHANNELS, 3, 3)
        self.styles = (1.2 * torch.randn(IMAGES, CHANNELS)).exp()

    def modulated(self, x, demodulate=False):
        return modulated_conv2d(x, self.weight, self.styles, demodulate=demodulate)[:, :, 1:-1, 1:-1]

    def demodulated(self, x):
        return self.modulated(x, demodulate=True)

    def normalised(self, x):
        return adain(self.modulated(x), torch.ones(IMAGES, CHANNELS), torch.zeros(IMAGES, CHANNELS))


@pytest.fixture(params=range(5))
def layer(request):
    torch.manual_seed(request.param)
    return StyledConvolution()


def deviations(x):
    return x.std((2, 3), correction=0)


def texture(blur=1):
    x = F.avg_pool2d(torch.randn(IMAGES, CHANNELS, SIDE + blur - 1, SIDE + blur - 1), blur, stride=1)
    return x / deviations(x)[:, :, None, None]


def test_both_bring_output_deviations_near_one(layer):
    x = texture()
    assert deviations(layer.modulated(x)).min() > 5
    assert (deviations(layer.normalised(x)) - 1).abs().max() < 1e-5
    assert (deviations(layer.demodulated(x)) - 1).abs().max() < 0.08


def test_demodulation_relies_on_independent_pixels(layer):
    spread = deviations(layer.demodulated(texture(blur=9)))
    assert spread.min() < 0.75 and spread.max() > 1.25


def test_a_spike_shrinks_the_rest_of_a_map_only_under_instance_norm(layer):
    x = texture()
    spiked = x.clone()
    spiked[0, :, 15, 15] += 200
    far = torch.ones(SIDE - 2, SIDE - 2, dtype=torch.bool)
    far[11:18, 11:18] = False

    def ratio(convolve):
        after, before = (convolve(each)[0][:, far].std(1).square().mean().sqrt() for each in (spiked, x))
        return (after / before).item()

    assert ratio(layer.normalised) == pytest.approx(0.15, abs=0.03)
    assert ratio(layer.demodulated) == pytest.approx(1, abs=1e-5)
