"""The long jobs, without a browser."""

import numpy as np
import pytest
import torch

from latent.subjects import make_model
from sgan_lightning.errors import UserError
from sgan_lightning.latent import drag, latents_of, load_direction
from sgan_lightning.models import Model
from sgan_lightning.studio.tools import Drag, Prompt, Upload
from sgan_lightning.studio.view import View
from sgan_lightning.studio.workbench import Workbench

MOVES = [((4, 9), (8, 7))]


def finished(job):
    assert job.start().ended.wait(120)
    assert job.error is None
    return job


def picture_file(bench):
    return bench.picture(View())._repr_png_()


@pytest.mark.parametrize("kind", ["conditional", "stylegan3"])
def test_uploads_prompts_and_drags_add_up(kind, device, quick, tmp_path):
    model = Model(make_model(kind).generator.to(device))
    bench = Workbench(model, out=tmp_path)
    upload = finished(Upload(bench, 0, "a.png", picture_file(bench), "w"))
    prompt = finished(Prompt(bench, 0, "red", ""))
    view = View(upload=upload.kept, prompts=((prompt.kept, 1),))
    moved = bench.latent(view).ws - bench.latent(view.a).ws
    torch.testing.assert_close(moved[0], load_direction(tmp_path / "red.npz", model).vector)
    job = finished(Drag(bench, view, MOVES))
    dragged = bench.latent(View(**vars(view) | {"drags": (job.keep(job.step),)}))
    torch.testing.assert_close(dragged.ws, job.step.latent.ws)
    assert not torch.equal(dragged.ws, bench.latent(view).ws)


def test_a_drag_ends_where_the_commands_does(quick):
    model = make_model()
    job = finished(Drag(Workbench(model), View(seed=2), MOVES))
    assert torch.equal(job.step.latent.ws, drag(model, 2, MOVES).latent.ws)


def test_a_prompt_replaces_no_file(quick, tmp_path):
    (tmp_path / "red.npz").write_text("mine")
    finished(Prompt(Workbench(make_model(), out=tmp_path), 0, "red", "blue"))
    finished(Prompt(Workbench(make_model(), out=tmp_path), 0, "red", ""))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["blue-to-red.npz", "red-2.npz", "red.npz"]
    assert (tmp_path / "red.npz").read_text() == "mine"


def test_missing_weights_name_the_option():
    bench = Workbench(make_model(), weights="lost", clip_weights="lost")
    jobs = Prompt(bench, 0, "a cat", ""), Upload(bench, 0, "a.png", picture_file(bench), "w")
    for job, option in zip(jobs, ("--clip-weights", "--weights"), strict=True):
        assert job.start().ended.wait(120)
        assert "weights at lost" in job.error and job.error.endswith(f"in {option}.")


def test_latents_of_any_origin_open(tmp_path):
    bench = Workbench(make_model())
    latents = latents_of(bench.model, [7, 8])
    np.save(tmp_path / "bare.npy", latents.ws.numpy())
    for path in (latents.save(tmp_path / "own.npz"), tmp_path / "bare.npy"):
        job = finished(Upload(bench, 0, path.name.upper(), path.read_bytes(), "w"))
        assert torch.equal(bench.latent(View(upload=job.kept)).ws, latents.ws[:1])
        assert job.status.endswith("first of its 2 latents.") and "another model" not in job.status
    foreign = latents_of(make_model(), [0]).save(tmp_path / "foreign.npz")
    assert "another model" in Upload(bench, 0, "a.npz", foreign.read_bytes(), "w").status


@pytest.mark.parametrize("name", ["../notes.jpg", "notes.npz"])
def test_a_bad_upload_is_reported_by_its_own_name(name):
    with pytest.raises(UserError, match=rf"^(Cannot read )?{name}\b.* not a"):
        Upload(Workbench(make_model()), 0, name, b"milk, eggs", "w")


def test_closing_stops_a_projection(quick, gate):
    bench = Workbench(make_model())
    job = Upload(bench, 0, "a.png", picture_file(bench), "w").start()
    while not job.share:
        assert not job.ended.wait(0.01)
    bench.close()
    assert job.ended.wait(120) and job.error == "The studio was closed."


def test_jobs_that_overlap_keep_full_precision_and_then_restore_it():
    bench, cudnn = Workbench(make_model()), torch.backends.cudnn
    first, second = bench.working(), bench.working()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not cudnn.allow_tf32
    assert cudnn.allow_tf32
