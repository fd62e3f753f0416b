import os

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from latent.subjects import KINDS, make_model
from sgan_lightning import interpolate
from sgan_lightning.errors import UserError
from sgan_lightning.latent import latents_of
from sgan_lightning.latent.video import Video
from sgan_lightning.latent.walks import Walk


@pytest.mark.parametrize("space", ["z", "w"])
def test_a_loop_passes_through_its_keys_without_a_jolt(space):
    model = make_model("conditional")
    keys = latents_of(model, range(6), psi=0.7)
    walk = Walk(model, keys, 2, space, loop=True, psi=0.7)
    frames = [batch[start : start + 2] for batch in walk.frames(300) for start in range(0, len(batch), 2)]
    for index in range(3):
        torch.testing.assert_close(frames[100 * index].ws, keys.ws[[index, 3 + index]], rtol=0, atol=1e-4)
    path = torch.stack([frame.ws if space == "w" else frame.z for frame in frames])
    speed = path.roll(1, 0) - path
    assert (speed.roll(1, 0) - speed).abs().max() < 0.1 * speed.abs().max()
    if space == "z":
        assert path.norm(dim=2).min() > 0.9 * keys.z.norm(dim=1).min()


@pytest.mark.parametrize("kind", KINDS)
def test_every_model_walks(kind, tmp_path):
    model = make_model(kind)
    gif = Image.open(interpolate(model, [1, 2], out=tmp_path / "a.gif", seconds=0.2, fps=20, loop=False))
    frames = [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 4
    for frame, expected in zip(frames[::3], model.generate([1, 2]), strict=True):
        assert np.abs(frame - expected.permute(1, 2, 0).numpy()).mean() < 2


def test_a_gif_loops_and_lasts_as_long_as_asked(tmp_path):
    gif = Image.open(
        interpolate(make_model(), out=tmp_path / "a.GIF", seconds=1, fps=30, grid=(3, 2), scale=2)
    )
    assert (gif.size, gif.n_frames, gif.info["loop"]) == ((96, 64), 30, 0)
    assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == pytest.approx(1000, abs=10)


def test_an_mp4_is_what_players_take(tmp_path):
    colour = torch.tensor([200, 40, 90], dtype=torch.uint8)
    Video(path := tmp_path / "a: b.mp4", (65, 71), fps=10).write(
        [colour[:, None, None].expand(3, 65, 71)] * 5
    )
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    assert (about["codec"], about["size"], about["fps"], len(frames)) == ("h264", (72, 66), 10, 5)
    assert about["pix_fmt"].startswith("yuv420p")
    assert np.abs(np.frombuffer(frames[0], np.uint8)[:3] - colour.int().numpy()).max() <= 3
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_an_interrupted_video_leaves_the_old_one(tmp_path):
    def frames():
        yield torch.zeros(3, 8, 8, dtype=torch.uint8)
        raise KeyboardInterrupt

    (path := tmp_path / "a.gif").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        Video(path, (8, 8), fps=10, overwrite=True).write(frames())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_walk_needs_its_space(tmp_path):
    with pytest.raises(UserError, match="no W space"):
        interpolate(make_model("pggan"), space="w", out=tmp_path / "a.gif")


def test_a_webm_holds_every_frame(tmp_path):
    about, *frames = imageio_ffmpeg.read_frames(
        str(interpolate(make_model(), fps=1, out=tmp_path / "a.webm"))
    )
    assert (about["codec"], about["size"], len(frames)) == ("vp9", (64, 64), 8)


def test_a_shorter_film_replaces_all_the_earlier_frames_and_nothing_else(tmp_path):
    model = make_model()
    interpolate(model, seconds=5, fps=1, out=tmp_path)
    Image.new("L", (4, 4)).save(tmp_path / "frame000009.png")
    with pytest.raises(UserError, match="--overwrite"):
        interpolate(model, seconds=2, fps=1, out=tmp_path)
    interpolate(model, seconds=2, fps=1, scale=2, out=tmp_path, overwrite=True)
    assert [Image.open(path).width for path in sorted(tmp_path.iterdir())] == [32, 32, 4]


@pytest.mark.skipif(os.name != "posix", reason="stands a shell script in for ffmpeg")
@pytest.mark.parametrize(
    ("script", "cause"),
    [("kill -XFSZ $$", "File size limit exceeded"), ("echo No space left >&2", "No space left")],
)
def test_ffmpegs_failure_names_the_file_and_the_cause(script, cause, tmp_path, monkeypatch):
    (program := tmp_path / "ffmpeg").write_text(f"#!/bin/sh\nulimit -c 0\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(program))
    with pytest.raises(UserError, match=f"a.mp4: {cause}"):
        interpolate(make_model(), fps=1, out=tmp_path / "a.mp4")
    assert list(tmp_path.iterdir()) == [program]
