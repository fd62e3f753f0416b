"""Dragging, on a generator whose blobs sit wherever its first style says."""

from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from latent.subjects import KINDS, assert_same_pixels, make_model
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, StyleGenerator
from sgan_lightning.latent import drag, drag_steps, load_latents, render
from sgan_lightning.latent.dragging import FeatureMap, read_mask
from sgan_lightning.models import Model


class Blobs(nn.Module):
    """Two blobs that share a shift, at half the image's resolution and with an alias-free layer's margin."""

    def forward(self, w):
        y, x = torch.meshgrid(2 * torch.arange(-4, 36) + 0.5, 2 * torch.arange(-4, 68) + 0.5, indexing="ij")
        maps = []
        for home, shift in (((30, 30), w[:, :2] + w[:, 2:4]), ((95, 30), w[:, 2:4])):
            dx, dy = x - home[0] - 4 * shift[:, 0, None, None], y - home[1] - 4 * shift[:, 1, None, None]
            maps += [(-(dx**2 + dy**2) / spread).exp() for spread in (50, 200)]
        return torch.stack(maps, 1)


class BlobGenerator(StyleGenerator):
    z_dim = w_dim = 4
    num_ws = 2

    def __init__(self):
        super().__init__(ImageSpec(3, 64, 128))
        self.blobs, self.gain = Blobs(), nn.Parameter(torch.ones([]))

    def map(self, z, labels, *, track=False):
        return z

    def w_centre(self, labels):
        return torch.zeros(4)

    def synthesize(self, ws, *, noise="random", track=False):
        cropped = self.blobs(ws[:, 0])[:, :3, 4:-4, 4:-4]
        return nn.functional.interpolate(cropped, scale_factor=2, mode="bilinear") * 2 * self.gain - 1


def blob_at(model, latent, channel=0):
    """x and y of a blob's centre of mass, from the pixels."""
    weights = render(model, latent)[0, channel].double()
    sums = weights.sum(0), weights.sum(1)
    return np.array([float((each * torch.arange(len(each))).sum() / each.sum()) for each in sums])


def test_the_handle_ends_at_its_target_and_the_saved_latent_draws_it(tmp_path):
    model = Model(BlobGenerator())
    last = drag(model, 0, [((30, 30), (42, 36))], psi=0, out=tmp_path)
    saved = load_latents(tmp_path / "dragged.npz", model)
    assert last.arrived and np.linalg.norm(blob_at(model, saved) - (42, 36)) < 2
    written = torch.from_numpy(np.array(Image.open(tmp_path / "dragged.png"))).permute(2, 0, 1)
    assert_same_pixels(written, render(model, saved)[0])
    assert saved.ws[0, 1].equal(torch.zeros(4))


def test_a_mask_holds_the_rest_still():
    model, mask = Model(BlobGenerator()), torch.zeros(64, 128)
    mask[:, :64] = 1
    free, held = (drag(model, 0, [((30, 30), (42, 30))], psi=0, mask=each) for each in (None, mask))
    assert held.arrived
    assert blob_at(model, free.latent, 2)[0] > 99 and abs(blob_at(model, held.latent, 2)[0] - 95) < 1


def test_each_handle_goes_its_own_way():
    model = Model(BlobGenerator())
    last = drag(model, 0, [((30, 30), (30, 36)), ((95, 30), (95, 25))], psi=0)
    assert [blob_at(model, last.latent, channel)[1] for channel in (0, 2)] == pytest.approx([36, 25], abs=2)


@pytest.mark.parametrize("kind", KINDS[:5])
def test_every_generator_takes_steps_and_is_left_alone(kind):
    model = make_model(kind)
    before = model.generate([3])
    first, _, third = islice(drag_steps(model, 3, [((4, 4), (12, 12))]), 3)
    assert_same_pixels(render(model, first.latent), before)
    assert not third.latent.ws.equal(first.latent.ws) and model.generate([3]).equal(before)
    features = FeatureMap(model, first.latent.ws, {})
    assert [features.stride * side for side in features(first.latent.ws).shape[2:]] == list(before.shape[2:])


def test_a_drag_runs_on_each_device(device):
    model = Model(make_model().generator.to(device))
    assert drag(model, 0, [((4, 4), (12, 12))], mask=torch.ones(16, 16), steps=2).latent.ws.isfinite().all()


def test_masks_as_people_save_them(tmp_path):
    model, painted = make_model(), np.zeros((32, 32), np.uint8)
    painted[:, :8] = 255
    stroke = np.zeros((32, 32, 4), np.uint8)
    stroke[..., 3] = painted  # black paint on a transparent layer
    kinds = {
        "a.jpg": painted,
        "b.png": painted > 0,
        "c.png": stroke,
        "d.png": painted.astype(np.uint16) * 257,
    }
    for name, values in kinds.items():
        Image.fromarray(values).save(tmp_path / name)
        assert read_mask(model, tmp_path / name).equal((torch.arange(16) < 4).expand(16, 16))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"moves": [((1, 1), (16, 1))]}, "16,1 is outside the image"),
        ({"moves": [((1, float("nan")), (1, 1))]}, "outside the image"),
        ({"moves": [(1, 2)]}, "each a handle and a target"),
        ({"point": [0, 1]}, "one seed or latent, not 2"),
        ({"mask": torch.ones(4, 16)}, "proportions"),
        ({"mask": torch.zeros(16, 16)}, "all black"),
        ({"mask": 1 - torch.eye(16)}, "outside the mask"),
    ],
)
def test_a_mistake_is_named_before_any_step(options, cause):
    with pytest.raises(UserError, match=cause):
        drag_steps(make_model(), **{"point": 0, "moves": [((1, 1), (5, 5))]} | options)
