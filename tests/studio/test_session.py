"""A page's state and its long work, without a browser."""

import time
from dataclasses import replace

import gradio as gr
import numpy as np
import pytest
import torch

from latent.subjects import make_model
from projection.test_encoder import add_encoder
from sgan_lightning.errors import UserError
from sgan_lightning.latent import drag, latents_of, load_direction
from sgan_lightning.models import Model
from sgan_lightning.studio.layout import Layout
from sgan_lightning.studio.session import Session
from sgan_lightning.studio.workbench import View, Workbench

MOVE = (4, 9), (8, 7)


def session_for(model=None, **options):
    bench = Workbench(model or make_model(), **options)
    with gr.Blocks(analytics_enabled=False):
        return Session(bench, {name: control.value for name, control in Layout(bench).controls.items()})


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finish(session):
    until(lambda: session.task is None)
    with session.lock:
        assert not session.error
        return session.bench.latent(session.view()).ws


def upload_picture(session):
    session.open("a.png", session.bench.picture(View())._repr_png_())


def prompt(session, towards, against=""):
    session.settings |= {"towards": towards, "against": against}
    session.follow_prompt()


@pytest.mark.parametrize("kind", ["conditional", "stylegan3"])
def test_uploads_prompts_and_drags_add_up(kind, device, quick, tmp_path):
    session = session_for(model := Model(make_model(kind).generator.to(device)), out=tmp_path)
    upload_picture(session)
    uploaded = finish(session)
    prompt(session, "red")
    edited = finish(session)
    torch.testing.assert_close((edited - uploaded)[0], 2 * load_direction(tmp_path / "red.npz", model).vector)
    session.point(*MOVE)
    dragged = finish(session)
    before = session.bench.latent(replace(session.view(), drags=()))
    torch.testing.assert_close(dragged, drag(model, before, [MOVE]).latent.ws)
    assert not torch.equal(dragged, edited)


def test_an_encoder_shows_an_upload_before_the_search_ends(quick, gate, tmp_path):
    session = session_for(add_encoder(make_model(), tmp_path))
    upload_picture(session)
    until(lambda: session.task.share)
    first = session.upload
    session.set("strength0", 1)
    gate.set()
    finish(session)
    assert not session.upload.ws.equal(first.ws) and session.settings["strength0"] == 1


def test_a_poor_likeness_is_reported(quick, monkeypatch):
    monkeypatch.setattr("sgan_lightning.latent.projection.projector.FAMILIAR", 2)
    monkeypatch.setattr("sgan_lightning.latent.projection.projector.CLOSE_PSNR", 1000)
    upload_picture(session := session_for())
    finish(session)
    assert "The likeness is poor" in session.message


def test_a_prompt_replaces_no_file(quick, tmp_path):
    (tmp_path / "red.npz").write_text("mine")
    session = session_for(out=tmp_path)
    for against in ("blue", ""):
        prompt(session, "red", against)
        finish(session)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["blue-to-red.npz", "red-2.npz", "red.npz"]
    assert (tmp_path / "red.npz").read_text() == "mine"


def test_missing_weights_name_the_option():
    session = session_for(weights="lost", clip_weights="lost")
    for start, option in (
        (lambda each: prompt(each, "a cat"), "--clip-weights"),
        (upload_picture, "--weights"),
    ):
        start(session)
        until(lambda: session.task is None)
        with session.lock:
            assert "weights at lost" in session.error and session.error.endswith(f"in {option}.")


def test_latents_of_any_origin_open(tmp_path):
    session = session_for()
    latents = latents_of(session.bench.model, [7, 8])
    np.save(tmp_path / "bare.npy", latents.ws.numpy())
    for path in (latents.save(tmp_path / "own.npz"), tmp_path / "bare.npy"):
        session.open(path.name.upper(), path.read_bytes())
        assert torch.equal(finish(session), latents.ws[:1])
        assert session.message.endswith("first of its 2 latents.") and "another model" not in session.message
    session.open("a.npz", latents_of(make_model(), [0]).save(tmp_path / "foreign.npz").read_bytes())
    assert "another model" in session.message


@pytest.mark.parametrize("name", ["../notes.jpg", "notes.npz"])
def test_a_bad_upload_is_reported_by_its_own_name(name):
    with pytest.raises(UserError, match=rf"^(Cannot read )?{name}\b.* not a"):
        session_for().open(name, b"milk, eggs")


def test_closing_stops_a_projection(quick, gate):
    upload_picture(session := session_for())
    until(lambda: session.task.share)
    session.bench.close()
    assert session.error == "The studio was closed."  # which its thread says last of all
