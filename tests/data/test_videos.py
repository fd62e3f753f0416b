import os
import subprocess

import numpy as np
import pytest
from imageio_ffmpeg import get_ffmpeg_exe

from sgan_lightning.errors import UserError


def ffmpeg(*arguments, input=None):
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *map(str, arguments)], input=input, check=True)


def film(path, count, rate=10, options="-c:v ffv1", size=(16, 16)):
    """Frame n is red with the value 8n."""
    frames = np.zeros((count, *size, 3), np.uint8)
    frames[..., 0] = 8 * np.arange(count)[:, None, None]
    path.parent.mkdir(parents=True, exist_ok=True)
    source = f"-f rawvideo -pix_fmt rgb24 -s {size[1]}x{size[0]} -r {rate} -i - {options}"
    ffmpeg(*source.split(), f"file:{path}", input=frames.tobytes())
    return path


def still(path, colour, options, size="16x16"):
    """One frame of one colour, which is RGBA."""
    width, height = map(int, size.split("x"))
    source = f"-f rawvideo -pix_fmt rgba -s {size} -i - {options}"
    ffmpeg(*source.split(), path, input=bytes(colour) * width * height)
    return path


def centre(images):
    return images.pixels([0])[0, images.spec.height // 2, images.spec.width // 2].astype(int)


def numbers(images):
    return np.rint(images.pixels(range(len(images)))[..., 0].mean((1, 2)) / 8).astype(int).tolist()


@pytest.mark.parametrize(
    "rate, fps, expected",
    [(10, None, range(25)), (10, 2, range(0, 25, 5)), (30, 3, [0, 10, 20]), (10, 60, range(25))],
)
def test_frames_are_taken_at_the_chosen_rate_and_never_repeated(tmp_path, inspect, rate, fps, expected):
    images, _ = inspect(film(tmp_path / "a clip: 100%.mkv", 25, rate), fps=fps, cache=False)
    assert numbers(images) == list(expected)


def test_a_folder_of_videos_has_classes_and_survives_a_broken_one(make_folder, inspect):
    folder = make_folder(files={"cat/broken.mov": "<html>"})
    film(folder / "cat" / "a.MP4", 4, options="-pix_fmt yuv420p -qp 1")
    film(folder / "dog" / "b.avi", 2)
    images, report = inspect(folder, conditional=True)
    assert numbers(images) == [0, 1, 2, 3, 0, 1]
    assert (images.name(4), report.classes) == ("dog/b.avi/0000000", {"cat": 4, "dog": 2})
    assert "not a readable video" in report.skipped["cat/broken.mov"]
    (folder / "metadata.jsonl").write_text(
        '{"file_name": "cat/a.MP4", "label": "x"}\n{"file_name": "dog/b.avi", "label": "y"}'
    )
    assert inspect(folder, conditional=True)[1].classes == {"x": 4, "y": 2}


def test_videos_among_photos_are_read_only_when_asked(make_folder, inspect):
    folder = make_folder("a.png", "b.png")
    film(folder / "c.mkv", 3)
    images, report = inspect(folder)
    assert len(images) == 2 and "data.kind=videos" in report.notes[0]
    assert len(inspect(folder, kind="videos")[0]) == 3
    assert len(inspect(folder, fps=10)[0]) == 5


def test_frames_are_upright_with_square_pixels(tmp_path, inspect):
    wide = film(tmp_path / "wide.mp4", 1, options="-vf setsar=2", size=(16, 32))
    assert inspect(wide)[1].sizes == {"64x16": 1}
    ffmpeg("-display_rotation", 90, "-i", wide, "-c", "copy", tmp_path / "phone.mp4")
    width, height = map(int, next(iter(inspect(tmp_path / "phone.mp4")[1].sizes)).split("x"))
    assert height == 4 * width


def test_a_playlist_under_a_videos_name_opens_no_other_file(tmp_path, inspect):
    film(tmp_path / "private.mkv", 2)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mkv\n")
    with pytest.raises(UserError, match="not a readable video"):
        inspect(tmp_path / "a.mp4")


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_video_is_not_washed_out(tmp_path, inspect, transfer):
    to_hdr = (
        f"zscale=tin=iec61966-2-1:pin=bt709:min=gbr:rin=full:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203"
    )
    path = film(tmp_path / "a.mkv", 13, options=f"-vf format=gbrp,{to_hdr},format=yuv444p10le -c:v ffv1")
    assert np.abs(inspect(path)[0].pixels([12])[0, 8, 8].astype(int) - [96, 0, 0]).max() <= 6


def test_a_video_that_was_cut_short_says_so(tmp_path, inspect):
    path = film(tmp_path / "a.mkv", 30)
    path.write_bytes(path.read_bytes()[:-600])
    images, report = inspect(path)
    assert numbers(images) == list(range(len(images)))
    assert f"a.mkv is damaged, and gives {len(images)} frames" in report.notes[1]


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for ffmpeg is a shell script")
@pytest.mark.parametrize("stage, length", [("rawvideo", 7), ("image2pipe", 3000)])
def test_a_killed_ffmpeg_is_an_error_and_leaves_nothing_wrong(tmp_path, inspect, monkeypatch, stage, length):
    path, real = film(tmp_path / "a.mkv", 12), get_ffmpeg_exe()
    killed = f'case "$*" in *{stage}*) "{real}" "$@" | head -c {length}; kill -9 $$;; esac'
    (wrapper := tmp_path / "ffmpeg").write_text(f'#!/bin/sh\n{killed}\nexec "{real}" "$@"\n')
    wrapper.chmod(0o700)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="ffmpeg was stopped"):
        patch.setenv("IMAGEIO_FFMPEG_EXE", str(wrapper))
        inspect(path, resolution=16, channels=3)
    assert numbers(inspect(path, resolution=16, channels=3)[0]) == list(range(12))


def test_a_variable_rate_is_no_damage(tmp_path, inspect):
    uneven = (
        "-vf settb=1/1000,setpts=100*N+90*mod(N\\,2) -fps_mode passthrough -enc_time_base 1/1000 -c:v ffv1"
    )
    images, report = inspect(film(tmp_path / "a.mkv", 20, options=uneven))
    assert numbers(images) == list(range(20))
    assert not any("damaged" in note for note in report.notes)


@pytest.mark.parametrize(
    "name, codec",
    [
        ("a.mov", "prores_ks -pix_fmt yuva444p10le"),
        ("a.mov", "qtrle"),
        ("a.webm", "libvpx-vp9 -pix_fmt yuva420p"),
    ],
)
def test_transparency_is_kept(tmp_path, inspect, name, codec):
    path = still(tmp_path / name, [0, 255, 0, 0], f"-c:v {codec}")
    assert centre(inspect(path)[0]).min() >= 253
    assert centre(inspect(path, channels=4)[0])[3] <= 2


def test_interlaced_frames_are_not_combed(tmp_path, inspect):
    path = film(tmp_path / "a.mkv", 24, options="-vf tinterlace=interleave_top,setfield=tff -c:v ffv1")
    assert np.ptp(inspect(path, reader_version=2)[0].pixels([5])[0, 4:12, 8, 0]) >= 8
    images, _ = inspect(path)
    assert len(images) == 12 and np.ptp(images.pixels([5])[0, 4:12, 8, 0]) <= 1


@pytest.mark.parametrize(
    "size, filters",
    [
        ("1280x720", "zscale=m=bt709:r=tv,format=yuv444p,setparams=colorspace=unknown"),
        ("640x480", "zscale=m=bt470bg:r=tv,format=yuv444p,setparams=colorspace=unknown"),
        ("1280x720", "zscale=m=bt470bg:r=tv,format=yuv444p"),
        ("16x16", "zscale=p=smpte432:m=bt709:r=tv,format=yuv444p10le"),
        ("16x16", "zscale=p=bt2020:m=bt2020nc:r=tv,format=yuv444p10le"),
        (
            "16x16",
            "zscale=t=arib-std-b67:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv444p10le,"
            "setparams=colorspace=unknown:color_primaries=unknown",
        ),
    ],
    ids=["untagged HD", "untagged SD", "BT.601 HD", "P3", "BT.2020", "HLG with one tag"],
)
def test_colours_come_out_as_srgb(tmp_path, inspect, size, filters):
    srgb = "format=gbrp,setparams=color_primaries=bt709:color_trc=iec61966-2-1"
    path = still(tmp_path / "a.mkv", [50, 140, 50, 255], f"-vf {srgb},{filters} -c:v ffv1", size)
    assert np.abs(centre(inspect(path, resolution=8)[0]) - [50, 140, 50]).max() <= 4
