import subprocess

import numpy as np
import pytest
import soundfile
import torch
from imageio_ffmpeg import get_ffmpeg_exe

from latent.subjects import changes, make_model, read_frames
from sgan_lightning import interpolate
from sgan_lightning.errors import UserError
from sgan_lightning.latent import latents_of
from sgan_lightning.latent.music import RATE, Music, decoded
from sgan_lightning.models.layers import layer_groups

# librosa compiles its functions at first use.
pytestmark = pytest.mark.slow

HITS = np.array([0.53, 0.91, 1.77, 2.02, 3.31, 4.05, 4.66, 5.47, 5.9])  # they cross a block's end


def drums(seconds=6.4):
    """A kick, a snare and a hi-hat in turn."""
    sound, t = np.zeros(round(seconds * RATE)), np.arange(RATE // 2) / RATE
    noise = np.random.default_rng(0).normal(size=len(t) + 1)
    kit = np.sin(2 * np.pi * 60 * t), 0.3 * noise[1:], 0.1 * np.diff(noise)
    for index, hit in enumerate(HITS):
        sound[round(hit * RATE) :][: len(t)] += 0.7 * kit[index % 3] * np.exp(-t / 0.04)
    return sound


def tone(hertz, seconds=2):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE)


def wav(folder, sound):
    soundfile.write(folder / "sound.wav", sound, RATE)
    return folder / "sound.wav"


def ffmpeg(*arguments):
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *map(str, arguments)], check=True)


@pytest.mark.parametrize(
    ("kind", "source", "out", "options"),
    [
        ("conditional", "a: b.mp3", "a.mp4", {"grid": (2, 1)}),
        ("stylegan2", "a.m4a", "a.webm", {"fps": 30, "pace": 0, "bands": 0}),
        ("pggan", "a.flac", "a.mp4", {"pace": 0}),
    ],
)
def test_the_picture_moves_within_a_frame_of_each_hit(kind, source, out, options, tmp_path):
    ffmpeg("-i", wav(tmp_path, drums()), "-ar", 44100, tmp_path / source)
    video = interpolate(make_model(kind), audio=tmp_path / source, out=tmp_path / out, **options)
    fps, frames = options.get("fps", 25), read_frames(video)
    assert len(frames) == pytest.approx(6.4 * fps, abs=1)
    change = np.r_[0, changes(frames)]
    for hit in np.round(HITS * fps).astype(int):
        assert change[hit - 1 : hit + 2].max() > 2 * change[hit - 3 : hit - 1].max()

    with decoded(video, 60) as path:
        heard = soundfile.read(path)[0][:, 0]
    assert len(heard) / RATE == pytest.approx(6.4, abs=0.05)
    assert np.corrcoef(heard[: 6 * RATE], drums()[: 6 * RATE])[0, 1] > 0.9


def test_loudness_sets_the_pace(tmp_path):
    sound = wav(tmp_path, np.r_[0.05 * tone(440), tone(440)])
    video = interpolate(make_model(), audio=sound, pulse=0, bands=0, loop=False, out=tmp_path / "a.mp4")
    quiet, loud = changes(read_frames(video)[[0, 24, 60, 84]])[::2]
    assert loud > 3 * quiet


@pytest.mark.parametrize(("hertz", "layers"), [(80, "coarse"), (8000, "fine")])
def test_a_band_moves_its_own_layers_and_a_steady_tone_has_no_beats(hertz, layers, tmp_path):
    model, music = make_model(), Music(wav(tmp_path, tone(hertz)), 10)
    still = latents_of(model, [0] * 20)
    (moved,) = music.moving(model, [still], 1, pulse=1, bands=1)
    by_row = (moved.ws - still.ws)[15].norm(dim=1)
    assert torch.nonzero(by_row > 0.1 * by_row.max()).flatten().tolist() == [
        *layer_groups(model.generator)[layers]
    ]


def test_silence_gives_the_plain_walk_and_seconds_cut_the_sound(tmp_path, capsys):
    model, sound = make_model(), wav(tmp_path, np.zeros(3 * RATE))
    silent = interpolate(model, [0, 1], audio=sound, seconds=1, out=tmp_path / "silent")
    plain = interpolate(model, [0, 1], seconds=1, out=tmp_path / "plain")
    assert np.abs(read_frames(silent) - read_frames(plain)).max() <= 1
    said = capsys.readouterr().err
    assert "is silent" in said and "only an .mp4 or a .webm" in said


def test_files_without_usable_sound_are_refused_and_the_source_is_kept(tmp_path):
    model = make_model()
    (tmp_path / "notes.mp3").write_text("not music")
    mute = interpolate(model, fps=1, out=tmp_path / "mute.mp4")
    for audio, cause in (
        (mute, "has no sound"),
        (tmp_path / "notes.mp3", "could not read the sound"),
        (tmp_path / "none.mp3", "There is no file"),
        (wav(tmp_path, np.zeros(100)), "too short"),
    ):
        with pytest.raises(UserError, match=cause):
            interpolate(model, audio=audio, out=tmp_path / "a.mp4")
    assert not (tmp_path / "a.mp4").exists()
    with pytest.raises(UserError, match="also an input"):
        interpolate(model, audio=mute, out=mute, overwrite=True)
