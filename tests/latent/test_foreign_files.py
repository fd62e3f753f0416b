"""Latents and directions that other programs, or other models, saved."""

import os
import pickle

import numpy as np
import pytest
import torch

from formats.assembling import small_generator
from latent.subjects import make_model
from sgan_lightning import directions, edit
from sgan_lightning.errors import UserError
from sgan_lightning.latent import latents_of, load_direction, load_latents, render
from sgan_lightning.models import Model, write_images
from sgan_lightning.models.latents import note_other_model
from sgan_lightning.models.points import gather

WRITERS = {
    "a.npy": lambda path, x: np.save(path, x.double().numpy()),
    "only.npz": lambda path, x: np.savez_compressed(path, x.numpy()),
    "keyed.npz": lambda path, x: np.savez(path, dlatents=x.numpy(), name="me", loss=0.1, extra=[{}]),
    "a.pt": lambda path, x: torch.save(x.clone().requires_grad_(), path),
    "old.pt": lambda path, x: torch.save(
        {"latent": x, "steps": 5}, path, _use_new_zipfile_serialization=False
    ),
    "nested.pt": lambda path, x: torch.save({"a/me.png": {"img": torch.ones(3, 4, 4), "latent": x}}, path),
    "a.pkl": lambda path, x: path.write_bytes(pickle.dumps({"ws": x.numpy()})),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_and_shape_gives_the_same_latents(name, tmp_path):
    model, path = make_model("conditional"), tmp_path / name
    plus, w = torch.randn(3, 6, 8), torch.randn(3, 1, 8)
    wide = w.expand(3, 6, 8)
    shapes = [(plus, plus), (plus[0], plus[:1]), (plus[:, None], plus), (w, wide), (w[:, 0], wide)]
    for saved, expected in [*shapes, (w[0, 0], wide[:1]), (w[0], wide[:1]), (w[0].expand(18, 8), wide[:1])]:
        WRITERS[name](path, saved)
        assert gather(model, path).ws.equal(expected)


def test_lists_and_dicts_by_image_are_batches(tmp_path):
    model, ws = make_model(), torch.randn(2, 6, 8)
    for content in (list(ws), {"a.jpg": ws[:1], "b.jpg": ws[1:]}, {"latents": list(ws.numpy())}):
        torch.save(content, tmp_path / "a.pt")
        assert load_latents(tmp_path / "a.pt", model).ws.equal(ws)


@pytest.mark.parametrize("kind", ["conditional", "pggan"])
def test_a_bare_z_is_treated_as_a_seed_is(kind, tmp_path):
    model = make_model(kind)
    options = {"label": "owl", "psi": 0.5 if model.has_w else 1}
    np.savez(tmp_path / "a.npz", z=model.latents([4])[0].numpy())
    assert render(model, gather(model, tmp_path / "a.npz", **options)).equal(
        render(model, gather(model, 4, **options))
    )


@pytest.mark.parametrize("name", ["a.npy", "only.npz", "a.pt"])
@pytest.mark.parametrize("shape", [(8,), (1, 8), (6, 8), (1, 6, 8)])
def test_a_direction_in_w_or_w_plus(name, shape, tmp_path):
    model, vector = make_model(), torch.randn(shape)
    WRITERS[name](tmp_path / name, vector)
    moved = edit(model, tmp_path / name, 1, 2, layers="0-1").ws - latents_of(model, [1]).ws
    torch.testing.assert_close(moved, 2 * vector.expand(1, 6, 8) * (torch.arange(6) < 2)[:, None])


def test_several_directions_are_not_taken_for_one(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(8))
    with pytest.raises(UserError, match=r"its shape is \[8, 8\]"):
        load_direction(tmp_path / "a.npy", make_model())


def test_a_related_model_takes_them_with_one_note(tmp_path, capsys):
    note_other_model.cache_clear()
    parent, child = make_model("conditional"), Model(small_generator((), 32))
    latents = latents_of(parent, [1, 2])
    (found,) = directions(parent, count=1, samples=100)
    files = latents.save(tmp_path / "a.npz"), latents
    edited = edit(child, found.save(tmp_path / "d.npz"), files, 1)
    torch.testing.assert_close(edited.ws[:2, 7], latents.ws[:, 0] + found.vector)
    assert edited.model == child.fingerprint and render(child, edited).shape == (4, 3, 32, 32)
    assert capsys.readouterr().err.count(f"of the model {parent.fingerprint}") == 2


def test_a_png_records_no_latent_so_another_model_refuses_it(tmp_path):
    write_images(make_model(), tmp_path, [4])
    with pytest.raises(UserError, match="records only its seed, 4"):
        gather(make_model(), tmp_path / "seed0004.png")


def test_a_pickle_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"w": torch.zeros(8), "options": MakesFolder()}, tmp_path / "a.pt")
    np.save(tmp_path / "b.npy", {"w": MakesFolder()})
    assert len(load_latents(tmp_path / "a.pt", make_model())) == 1
    with pytest.raises(UserError, match=r"Python objects.*numpy\.savez"):
        load_latents(tmp_path / "b.npy", make_model())
    assert not (tmp_path / "made").exists()
