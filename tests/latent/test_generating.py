"""Saved latents, SEED:CLASS and label vectors, wherever seeds go."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from formats.assembling import small_generator
from latent.subjects import assert_same_pixels, make_model
from sgan_lightning.errors import UserError
from sgan_lightning.latent import interpolate, latents_of, render
from sgan_lightning.models import Model, generate, write_dataset, write_images
from sgan_lightning.models.points import gather, list_points

SAMPLE = [[5, 45], [1.1, 0], [21, 150]]


@pytest.fixture
def measured():
    return Model(small_generator(("0", "1")), {"config": {}, "label_sample": SAMPLE})


def pixels_of(path):
    return torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)


def test_each_kind_of_point_gets_a_file_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_model("conditional")
    for path, seeds in (("me/latent.npz", [1]), ("you/latent.npz", [2]), ("walk.npz", [3, 4])):
        latents_of(model, seeds).save(path)
    points = list_points("7,7-8:OWL,me/latent.npz,you/latent.npz,walk.npz,7")
    assert generate(model, points, out="out", psi=0.5) == (7, 0)
    truncated = model.generate([7, 7, 8], label=[None, "owl", "owl"], psi=0.5)
    expected = torch.cat([truncated, model.generate([1, 2, 3, 4])])
    names = "seed0007", "seed0007-owl", "seed0008-owl", "me-latent", "you-latent", "walk-0000", "walk-0001"
    assert_same_pixels(torch.stack([pixels_of(f"out/{name}.png") for name in names]), expected)
    assert generate(model, points, out="out", psi=0.5) == (0, 7)

    generate(model, points[1:5], out="out", psi=0.5, grid=True)
    assert_same_pixels(pixels_of("out/grid.png")[:, 16:, :16], expected[3])
    latents_of(model, [5, 6]).save("walk.npz")
    with pytest.raises(UserError, match="generated with latent"):
        generate(model, "walk.npz", out="out")


def test_a_class_morph_keeps_its_seed(tmp_path):
    model = make_model("conditional")
    interpolate(model, "7:cat,7:owl", seconds=1, fps=3, loop=False, out=tmp_path)
    frames = torch.stack([pixels_of(path) for path in sorted(tmp_path.iterdir())])
    assert_same_pixels(frames[::2], model.generate([7, 7], label=["cat", "owl"]))


def test_seeds_take_labels_like_the_training_sets(measured):
    assert measured.labels(range(4)).equal(torch.tensor([*SAMPLE, SAMPLE[0]]))
    for label in ("3,-7.5", "[3, -7.5]", (3, -7.5), np.array([3, -7.5]), [[3, -7.5]] * 2):
        assert measured.labels([0, 1], label).tolist() == [[3, -7.5]] * 2
    assert gather(measured, "1:3 4").labels.tolist() == [[3, 4]]
    for wrong in (1, "1,2,3", "1,nan"):
        with pytest.raises(UserError, match=r"vectors of 2 numbers.*--label 5,45"):
            measured.labels([0], wrong)


def test_a_vector_truncates_to_the_saved_centre_even_if_the_model_has_no_sample(measured):
    for model in (measured, Model(measured.generator, {"config": {}})):
        torch.testing.assert_close(
            latents_of(model, [0], label="5,45", psi=0).ws[0, 0], model.generator.mapping.w_avg
        )


def test_pictures_and_data_sets_record_their_vectors(measured, tmp_path):
    write_images(measured, tmp_path, [1])
    assert Image.open(tmp_path / "seed0001.png").text["class"] == "1.1,0"
    assert_same_pixels(render(measured, gather(measured, tmp_path / "seed0001.png")), measured.generate([1]))
    for label, expected in ((None, SAMPLE), ("2,3", [[2, 3]] * 3)):
        write_dataset(measured, out := tmp_path / str(label), 3, label=label)
        listed = json.loads((out / "dataset.json").read_text())["labels"]
        assert np.allclose([vector for _, vector in listed], expected)
        assert pixels_of(out / listed[2][0]).equal(measured.generate([2], label=expected[2])[0])


def test_a_generator_with_clusters_truncates_towards_each_samples_own(tmp_path):
    model = make_model("conditional")
    model.generator.own_centre = lambda w, labels: w.sign()
    assert latents_of(model, [1], psi=0).ws.equal(latents_of(model, [1]).ws.sign())
    assert not latents_of(model, [1], psi=0, centre="class").ws.abs().eq(1).any()
    write_images(model, tmp_path, [1], psi=0.5)
    assert gather(model, tmp_path / "seed0001.png").ws.equal(latents_of(model, [1], psi=0.5).ws)
