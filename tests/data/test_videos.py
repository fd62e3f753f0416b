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
    assert len(images) == 2 and "data.fps" in report.notes[0]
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
