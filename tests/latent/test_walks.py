import os

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from latent.subjects import KINDS, changes, make_model, read_frames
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
    batches = walk.frames(np.linspace(0, 3, 300, endpoint=False))
    frames = [batch[start : start + 2] for batch in batches for start in range(0, len(batch), 2)]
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


def test_the_picture_changes_at_an_even_speed_between_near_and_far_keys(tmp_path):
    model = make_model()
    a, b, c = latents_of(model, range(3)).ws
    keys, spread = torch.stack([a, a.lerp(b, 0.2), b, c]), {}
    for even in (False, True):
        out = interpolate(model, keys, seconds=8, loop=False, even=even, out=tmp_path / str(even))
        by_half_second = changes(read_frames(out)[::12])
        spread[even] = by_half_second.std() / by_half_second.mean()
    assert spread[True] < 0.2 < 0.4 < spread[False]


@pytest.mark.parametrize("loop", [True, False])
def test_a_hold_rests_on_each_seed_and_eases_away(loop, tmp_path):
    model = make_model()
    frames = read_frames(interpolate(model, [3, 5], hold=1, fps=10, loop=loop, out=tmp_path / "eased"))
    assert len(frames) == (60 if loop else 40)
    abrupt = read_frames(interpolate(model, [3, 5], hold=1, ease=0, fps=10, loop=loop, out=tmp_path / "not"))
    for seed in model.generate([3, 5]).permute(0, 2, 3, 1).numpy():
        assert 10 <= (np.abs(abrupt - seed).max((1, 2, 3)) <= 1).sum() <= 11
    assert changes(frames)[10:12].sum() < changes(abrupt)[10:12].sum() / 4


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_size_keeps_shapes_and_is_the_same_in_a_video_and_a_folder(fit, tmp_path):
    frame = torch.full([3, 32, 32], 100, dtype=torch.uint8)
    frame[:, 12:20, 12:20] = 240
    for name in ("a.mp4", "frames"):
        Video(tmp_path / name, (32, 32), 10, size=(192, 96), fit=fit).write([frame] * 2)
    video, folder = (read_frames(tmp_path / name)[0, :, :, 1] for name in ("a.mp4", "frames"))
    side = 48 if fit == "crop" else 24
    assert video.shape == (96, 192) and (video[48] > 170).sum() == (video[:, 96] > 170).sum() == side
    assert video[48, 0] == pytest.approx(100 * (fit == "crop"), abs=2)
    assert len(np.unique(folder)) > 20 and np.abs(video - folder).mean() < 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": (8000, 100)}, "from 64 to 4096 px"),
        ({"size": (100, 100), "scale": 2}, "Give one of them"),
        ({"fit": "stretch"}, "crop or pad"),
        ({"hold": 1, "seconds": 4}, "no time to move"),
        ({"ease": float("nan")}, "from 0 to 1"),
        ({"pulse": 2}, "--audio"),
    ],
)
def test_a_wrong_option_is_named(options, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        interpolate(make_model(), out=tmp_path / "a.mp4", **options)
    assert not list(tmp_path.iterdir())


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
    assert np.abs(np.frombuffer(frames[0], np.uint8).reshape(-1, 3) - colour.int().numpy()).max() <= 3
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
