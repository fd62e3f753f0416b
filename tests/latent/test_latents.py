from dataclasses import replace

import numpy as np
import pytest
import torch

from latent.subjects import KINDS, assert_same_pixels, make_model
from sgan_lightning.errors import UserError
from sgan_lightning.latent import latents_of, load_latents, render
from sgan_lightning.models import Model, write_images
from sgan_lightning.models.points import gather


@pytest.mark.parametrize("kind", KINDS)
def test_saved_latents_draw_what_their_seeds_do(kind, tmp_path):
    model = make_model(kind)
    options = {"psi": 0.6, "layers": "coarse"} if model.has_w else {}
    path = latents_of(model, [5, 1], **options).save(tmp_path / "two.npz")
    assert_same_pixels(render(model, load_latents(path, model)), model.generate([5, 1], **options))


def test_a_latent_keeps_its_own_noise_beside_seeds(tmp_path):
    model = make_model()
    rows = model.generator.noise_rows
    silence = {name: torch.zeros(1, 1, *model.generator.get_buffer(name).shape) for name in rows}
    path = replace(latents_of(model, [1]), noise=silence).save(tmp_path / "quiet.npz")
    expected = torch.cat([model.generate([2]), model.generate([1], noise="none")])
    assert_same_pixels(render(model, gather(model, [2, path])), expected)


def test_a_tuned_model_takes_the_latents_of_its_parent(tmp_path):
    parent = make_model()
    tuned = Model(make_model().generator, {"tuned_from": parent.fingerprint})
    assert len(load_latents(latents_of(parent, [1]).save(tmp_path / "one.npz"), tuned)) == 1


def test_the_official_projectors_file_is_checked_by_shape(tmp_path):
    model, path = make_model(), tmp_path / "projected_w.npz"
    np.savez(path, w=latents_of(model, [7]).ws.numpy())
    assert_same_pixels(render(model, load_latents(path, model)), model.generate([7]))
    np.savez(path, w=np.zeros((1, 18, 512)))
    with pytest.raises(UserError, match=r"another model.*\[1, 18, 512\]"):
        load_latents(path, model)


@pytest.mark.parametrize(
    "options",
    [
        {"cutoff": 2},
        {"cutoff": 0},
        {"layers": "fine"},
        {"centre": "saved"},
        {"noise": "random"},
        {"noise": "none"},
        {"noise": "coarse=none,fine=random"},
    ],
)
def test_a_generated_png_stands_for_its_latent(options, tmp_path):
    model = make_model("conditional")
    write_images(model, tmp_path, [4], label="owl", psi=0.5, **options)
    expected = model.generate([4], label="owl", psi=0.5, **options)
    assert_same_pixels(render(model, gather(model, tmp_path / "seed0004.png")), expected)


def test_a_moved_picture_does_not_pass_for_its_seed(tmp_path):
    write_images(model := make_model("stylegan3"), tmp_path, [4], translate=(0.1, 0))
    with pytest.raises(UserError, match="rotated"):
        gather(model, tmp_path / "seed0004.png")


def test_numbers_may_come_from_numpy_or_torch():
    model, one = make_model("conditional"), np.int64(1)
    expected = latents_of(model, [0, 1], label=1, psi=0.5, layers=1)
    assert torch.equal(latents_of(model, np.arange(2), label=one, psi=0.5, layers=one).ws, expected.ws)
    assert torch.equal(expected[one].ws, expected.ws[1:])
    assert torch.equal(gather(model, torch.arange(2)).z, expected.z)
    with pytest.raises(UserError, match="not a float"):
        gather(model, [1.5])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"w": np.array([{}], object)}, "Python objects"),
        ({"w": np.full((1, 6, 8), np.nan)}, "NaN"),
        ({"w": np.zeros((0, 6, 8))}, "shape"),
        ({"x": np.zeros(8), "y": np.zeros(8)}, "holds no latents"),
        ({"record": '{"format_version": 2}'}, "newer"),
    ],
)
def test_a_bad_file_is_named(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(UserError, match=cause):
        load_latents(tmp_path / "bad.npz", make_model())
