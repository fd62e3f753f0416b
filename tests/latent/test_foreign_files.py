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
from sgan_lightning.latent import latents_of, load_direction, load_latents, open_directions, render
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


BANKS = {
    "rows": lambda x: x,
    "list": list,
    "sefa": lambda x: {"ckpt": "model.pt", "eigvec": x.T},
    "ganspace": lambda x: {"mean": x[:1], "comp": x[:, None] / 4, "std": torch.full([len(x)], 4.0)},
    "ganspace's cache": lambda x: {"act_comp": -x, "lat_comp": x / 4, "lat_stdev": torch.full([len(x)], 4.0)},
    "named": lambda x: {"accuracy": x[0, 0]} | dict(zip("xyzabcde", x[:, None], strict=False)),
    "nested": lambda x: {f"a{index}": {"boundary": row, "mean": -row} for index, row in enumerate(x)},
}


@pytest.mark.parametrize("kind", BANKS)
@pytest.mark.parametrize("count", [3, 6, 8])  # W+ has 6 rows, and W is 8 wide
def test_one_of_several_directions_is_picked(kind, count, tmp_path):
    model, vectors, path = make_model(), torch.randn(count, 8), tmp_path / "bank.pt"
    torch.save(BANKS[kind](vectors), path)
    moved = edit(model, path, 1, 1, pick="2").ws - latents_of(model, [1]).ws
    torch.testing.assert_close(moved, vectors[2].expand(1, 6, 8))
    with pytest.raises(UserError, match=f"no direction '-1'.*--pick.*0 to {count - 1}"):
        load_direction(path, model, -1)
    if count != 6 or kind not in ("rows", "list"):
        assert [each.vector.tolist() for each in open_directions(model, path, 2)] == vectors[:2].tolist()
        with pytest.raises(UserError, match=f"holds {count} directions. Choose one with --pick"):
            load_direction(path, model)


def test_a_name_is_picked_before_a_number(tmp_path):
    model, vectors = make_model(), torch.randn(3, 8)
    torch.save(dict(zip(["warm", "round", "0"], vectors, strict=True)), path := tmp_path / "a.pt")
    assert [load_direction(path, model, pick).name for pick in ("round", 1, 0)] == ["round", "round", "0"]
    with pytest.raises(UserError, match="or a name: warm, round, 0"):
        load_direction(path, model, "cold")


@pytest.mark.parametrize("truncation", [{}, {"psi": 0.5}, {"psi": -1, "cutoff": 2}])
@pytest.mark.parametrize("name", ["z.npy", "step.z.npy", "named.npz", "ours.npz"])
def test_a_step_in_z_leads_to_the_other_seed(name, truncation, tmp_path):
    model = make_model("conditional")
    start, end = (latents_of(model, [seed], label="owl", **truncation) for seed in (1, 2))
    step = (end.z - start.z).numpy()
    np.save(tmp_path / "z.npy", step)
    np.save(tmp_path / "step.z.npy", step)
    np.savez(tmp_path / "named.npz", z=step, accuracy=0.9)
    load_direction(tmp_path / "z.npy", model).save(tmp_path / "ours.npz")
    edited = edit(model, tmp_path / name, start, 1)
    torch.testing.assert_close((edited.ws, edited.z), (end.ws, end.z))
    partly = edit(model, tmp_path / name, start, 1, layers="0-2")
    torch.testing.assert_close(partly.ws, torch.cat([end.ws[:, :3], start.ws[:, 3:]], 1))
    with pytest.raises(UserError, match="is in Z, so it moves only seeds"):
        edit(model, tmp_path / name, partly)


def test_a_bare_array_follows_its_files_name_or_says_which_space_it_took(tmp_path, capsys):
    model = make_model()
    for name in ("z", "a.Z", "a.w", "a"):
        np.save(tmp_path / f"{name}.npy", model.latents([5]).numpy())
    for name in ("z", "a.Z"):
        assert gather(model, tmp_path / f"{name}.npy").ws.equal(latents_of(model, [5]).ws)
    in_w = gather(model, tmp_path / "a.w.npy").ws
    assert not capsys.readouterr().err
    assert gather(model, tmp_path / "a.npy").ws.equal(in_w) and in_w[:, 0].equal(model.latents([5]))
    assert not load_direction(tmp_path / "a.npy", model).in_z
    assert capsys.readouterr().err.count("taken to be in W. If it is in Z, rename it a.z.npy") == 2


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
