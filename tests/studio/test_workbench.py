"""What the studio does, without a browser."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import pytest
import torch

from latent.subjects import KINDS, make_model
from sgan_lightning import directions, edit, load, train
from sgan_lightning.data import read_image
from sgan_lightning.errors import UserError
from sgan_lightning.images import to_picture
from sgan_lightning.latent import latents_of, load_latents, mix_styles, render
from sgan_lightning.studio.page import build_page
from sgan_lightning.studio.view import View
from sgan_lightning.studio.workbench import Workbench
from small import tiny


def bench_for(model, out="unused", given=()):
    return Workbench(model, given, out, None, "cpu")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_gets_a_page_and_directions(kind):
    bench = bench_for(make_model(kind))
    build_page(bench)
    assert bench.picture(View(strengths=(3,))) != bench.picture(View())


def test_a_view_is_what_the_other_tools_make():
    model = make_model("conditional")
    bench = bench_for(model)
    a, b = latents_of(model, [3], label=2, psi=0.5), latents_of(model, [4], psi=0.5)
    edited = edit(model, bench.directions_at(0)[1], mix_styles(model, a, b, "fine"), 2, layers="coarse")
    view = View(seed=3, label=2, psi=0.5, seed_b=4, layers_from_b=("fine",))
    view = replace(view, strengths=(0, 2), edited_layers="coarse")
    assert bench.picture(view) == to_picture(render(model, edited)[0])


def test_each_saved_latent_redraws_its_picture_and_replaces_nothing(tmp_path):
    model = make_model()
    (tmp_path / "0000.npz").write_text("mine")
    pictures = set()
    for number, noise in enumerate(["const", "random", "none"], 1):
        bench_for(model, tmp_path).save(View(noise=noise))
        saved = read_image(tmp_path / f"000{number}.png", model.spec)
        assert torch.equal(render(model, load_latents(tmp_path / f"000{number}.npz", model))[0], saved)
        pictures.add(saved.numpy().tobytes())
    assert len(pictures) == 3 and (tmp_path / "0000.npz").read_text() == "mine"


def test_a_runs_checkpoints_have_their_own_pictures_and_latents(tmp_path):
    run = train(*tiny(), "train.kimg=0.008", "train.checkpoint_every_kimg=0.004", out=tmp_path)
    bench = bench_for(run.path)
    assert [bench.model_at(place).fingerprint for place in range(len(bench.earlier) + 1)] == [
        load(path).fingerprint for path in run.checkpoints
    ]
    assert bench.picture(View(checkpoint=0)) != bench.picture(View(checkpoint=1))
    assert bench.picture(View(checkpoint=0, upload=latents_of(bench.model, [0]))).size == (16, 16)


def test_directions_come_from_files_and_folders(tmp_path):
    model = make_model()
    directions(model, "sefa", count=2, out=tmp_path)
    latents_of(model, [0]).save(tmp_path / "latent.npz")
    bench = bench_for(model, given=[tmp_path, tmp_path / "sefa00.npz"])
    assert [each.name for each in bench.directions_at(0)] == ["sefa00", "sefa01", "sefa00"]
    assert len(bench_for(make_model(), given=[tmp_path]).directions_at(0)) == 2


def test_a_saved_latent_can_be_uploaded(tmp_path):
    bench = bench_for(make_model())
    content = latents_of(bench.model, [7]).save(tmp_path / "seven.npz").read_bytes()
    upload, _ = bench.open_upload(0, "seven.NPZ", content, "w", print)
    assert bench.picture(View(upload=upload)) == bench.picture(View(seed=7))


@pytest.mark.parametrize("name", ["../notes.jpg", "notes.npz"])
def test_a_bad_upload_is_reported_by_its_own_name(name):
    with pytest.raises(UserError, match=rf"^(Cannot read )?{name}\b.* not a"):
        bench_for(make_model()).open_upload(0, name, b"milk, eggs", "w", print)


def test_closing_stops_a_projection(no_vgg):
    bench, started = bench_for(make_model()), Event()
    content = bench.picture(View())._repr_png_()
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(bench.open_upload, 0, "a.png", content, "w", lambda share: started.set())
        assert started.wait(60)
        bench.close()
        with pytest.raises(UserError, match="closed"):
            upload.result()
