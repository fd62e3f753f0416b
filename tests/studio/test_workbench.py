"""What the studio does, without a browser."""

from dataclasses import replace

import pytest
import torch

from latent.subjects import KINDS, make_model
from sgan_lightning import directions, edit, load
from sgan_lightning.data import read_image
from sgan_lightning.images import to_picture
from sgan_lightning.latent import latents_of, load_latents, mix_styles, render
from sgan_lightning.studio.events import build_page
from sgan_lightning.studio.workbench import View, Workbench


def bench_for(model, out="unused", given=()):
    return Workbench(model, given, out, device="cpu")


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
    view = View(seed=3, label=2, psi=0.5, b=View(seed=4, psi=0.5), layers_from_b=("fine",))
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


def test_a_runs_checkpoints_have_their_own_pictures_and_latents(run):
    bench = bench_for(run.path)
    assert [bench.model_at(place).fingerprint for place in range(len(bench.earlier) + 1)] == [
        load(path).fingerprint for path in run.checkpoints
    ]
    assert bench.picture(View(checkpoint=0)) != bench.picture(View(checkpoint=1))
    assert bench.picture(View(checkpoint=0, upload=latents_of(bench.model, [0]))).size == (
        16,
        16,
    )


def test_directions_come_from_files_and_folders(tmp_path):
    model = make_model()
    directions(model, "sefa", count=2, out=tmp_path)
    latents_of(model, [0]).save(tmp_path / "latent.npz")
    bench = bench_for(model, given=[tmp_path, tmp_path / "sefa00.npz"])
    assert [each.name for each in bench.directions_at(0)] == ["sefa00", "sefa01", "sefa00"]
    assert len(bench_for(make_model(), given=[tmp_path]).directions_at(0)) == 2


def test_a_label_vector_is_typed():
    model = make_model("conditional")
    model.about["label_sample"] = [[0.5, 1, 2]]
    bench = bench_for(model)
    assert "Label" in [getattr(block, "label", None) for block in build_page(bench).blocks.values()]
    assert bench.picture(View(label="3,0,1")) == to_picture(model.generate([0], label="3,0,1")[0])


def test_jobs_that_overlap_keep_full_precision_and_then_restore_it():
    bench, cudnn = Workbench(make_model()), torch.backends.cudnn
    first, second = bench.working(), bench.working()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not cudnn.allow_tf32
    assert cudnn.allow_tf32
