from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from sgan_lightning.data import Unreadable, read_image
from sgan_lightning.data.decoding import Change, decode

GREY = np.linspace(0, 255, 64).reshape(8, 8).round().astype(np.uint8)
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], 2)
UNIT, UNIT_COLOUR = GREY / 255, COLOUR / 255


def tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


def twelve_bits(unit):
    return (unit * 4095).round().astype(np.uint16)


def pixels(images):
    return images.pixels(range(len(images))).squeeze()


FILES = {
    "12 bits in 16": (tiff(twelve_bits(UNIT)), GREY),
    "12 bits packed": (tiff(twelve_bits(UNIT), bitspersample=12), GREY),
    "offset": (tiff(twelve_bits(UNIT) + 31000, compression="lzw", predictor=True), GREY),
    "signed": (tiff((UNIT * 2000 - 1000).round().astype(np.int16), byteorder=">"), GREY),
    "32 bits": (tiff(GREY.astype(np.uint32) << 20, bigtiff=True), GREY),
    "float to 255": (tiff(GREY.astype(np.float32)), GREY),
    "float from -1": (tiff(UNIT * 2 - 1), GREY),
    "float colour": (tiff(UNIT_COLOUR.astype(np.float32), photometric="rgb"), COLOUR),
    "half planes": (
        tiff(UNIT_COLOUR.transpose(2, 0, 1).astype(np.float16), photometric="rgb", planarconfig="separate"),
        COLOUR,
    ),
    "12-bit colour": (tiff(twelve_bits(UNIT_COLOUR), photometric="rgb", tile=(16, 16)), COLOUR),
    "white is zero": (tiff(GREY.astype(np.uint16) * 257, photometric="miniswhite"), 255 - GREY),
    "turned": (tiff(twelve_bits(UNIT), extratags=[(274, "H", 1, 6)]), np.rot90(GREY, -1)),
    "grey PNG": (imagecodecs.png_encode(twelve_bits(UNIT)), GREY),
    "colour PNG": (imagecodecs.png_encode(twelve_bits(UNIT_COLOUR)), COLOUR),
    "colour JPEG 2000": (imagecodecs.jpeg2k_encode(twelve_bits(UNIT_COLOUR), reversible=True), COLOUR),
    "colour PPM": (b"P6 8 8 65535\n" + twelve_bits(UNIT_COLOUR).astype(">u2").tobytes(), COLOUR),
}


@pytest.mark.parametrize("kind", FILES)
def test_deep_images_run_from_black_to_white(make_folder, inspect, kind):
    content, expected = FILES[kind]
    images, _ = inspect(make_folder(files={"a.tif": content}))
    assert np.array_equal(pixels(images), expected)
    with pytest.raises(Unreadable):
        decode(content[: len(content) - 40])


@pytest.mark.parametrize("cache", [True, False])
def test_one_range_serves_the_whole_set_and_is_recorded(make_folder, inspect, cache, capsys):
    Image.fromarray(GREY // 4).save(shallow := BytesIO(), "PNG")
    files = {
        "a.png": shallow.getvalue(),
        "b.tif": tiff(twelve_bits(UNIT / 5)),
        "c.tif": tiff(twelve_bits(UNIT)),
    }
    images, report = inspect(folder := make_folder(files=files), cache=cache)
    assert pixels(images).max((1, 2)).tolist() == [63, 51, 255]
    assert images.settings.derived()["range"] == (0, 4095)
    report.show()
    assert "0 is black and 4095 is white" in capsys.readouterr().err
    assert inspect(folder, cache=cache, **images.settings.derived())[0].entry == images.entry
    assert read_image(folder / "b.tif", images.spec, images.settings).max() == 51
    assert pixels(inspect(folder, range=(0, 819))[0]).max((1, 2)).tolist() == [63, 255, 255]


def test_data_that_fills_its_type_keeps_the_types_range(make_folder, inspect):
    middle = GREY.clip(40, 200)
    files = {"a.tif": tiff(middle.astype(np.uint16) * 257), "b.tif": tiff(middle / 255)}
    images, report = inspect(make_folder(files=files))
    assert np.array_equal(pixels(images), [middle, middle])
    assert report.range == {"uint16": [0, 65535], "float": [0, 1]}


WIDE = np.tile(GREY, (4, 4))


@pytest.mark.parametrize(
    "values, strays, expected",
    [
        (WIDE / 255, [-9999], (0, 1)),
        (WIDE / 255, [1e30, np.inf], (0, 1)),
        (WIDE / 127.5 - 1, [-1.4, 1.4], (-1, 1)),
        (WIDE // 3, [], (0, 255)),
        (WIDE.astype(np.int64) // 3, [-1], (0, 255)),
        (WIDE.clip(30, 200) * 1.0, [300], (0, 255)),
        (WIDE * 10.0 + 500, [-9999], (500, 3050)),
    ],
)
def test_stray_values_are_clipped_and_have_no_say_in_the_range(tmp_path, inspect, values, strays, expected):
    stack = np.stack([values] * 5).astype(np.float32 if values.dtype == np.uint8 else values.dtype)
    stack[0, 3, 3 : 3 + len(strays)] = strays
    np.save(tmp_path / "a.npy", stack)
    images, _ = inspect(tmp_path / "a.npy")
    assert list(images.value_ranges.values()) == [list(expected)]


def test_voids_are_black_and_do_not_stretch_the_range():
    heights = GREY.astype(np.float32) + 500
    heights[1, :2] = np.nan, -9999
    picture = np.asarray(decode(tiff(heights, extratags=[(42113, "s", 0, "-9999")])).picture)
    assert picture[1, :2].tolist() == [0, 0]
    assert np.array_equal(picture[2:], GREY[2:])


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [
        (np.int16, "-32768"),
        (np.int16, "-9999"),
        (np.float32, "-3.4028235e+38"),
        (np.float32, "-3.4028234663852886e+38"),
    ],
)
def test_the_usual_void_markers_are_known_and_sea_level_is_no_void(dtype, marker):
    heights = GREY.astype(dtype) - GREY[4, 4]
    heights[1] = float(marker)
    picture = np.asarray(decode(tiff(heights, extratags=[(42113, "s", 0, marker)])).picture)
    assert not picture[1].any()
    assert np.array_equal(picture[2:], GREY[2:])


@pytest.mark.parametrize(
    ("dtype", "offset", "stuck"), [(np.uint16, 0, 65535), (np.uint16, 40000, 0), (np.int16, -1000, -32768)]
)
def test_a_stuck_pixel_does_not_flatten_the_set(make_folder, inspect, dtype, offset, stuck):
    sound = np.tile(twelve_bits(UNIT), (2, 2)).astype(dtype) + offset
    faulty = sound.copy()
    faulty[3, 3] = stuck
    images, _ = inspect(make_folder(files={"a.tif": tiff(sound), "b.tif": tiff(faulty)}))
    assert images.settings.range == (offset, offset + 4095)
    assert np.array_equal(pixels(images)[0], np.tile(GREY, (2, 2)))


def test_a_white_background_is_not_stuck(make_folder, inspect):
    drawing = np.tile(twelve_bits(UNIT), (2, 2))
    drawing[:4] = 65535
    assert inspect(make_folder(files={"a.tif": tiff(drawing)}))[0].settings.range == (0, 65535)


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_alpha_is_not_scaled_like_the_colours(opaque):
    alpha = np.where(GREY > 100, opaque, 0).astype(np.uint16)
    content = tiff(
        np.dstack([twelve_bits(UNIT_COLOUR), alpha]), photometric="rgb", extrasamples=["unassalpha"]
    )
    assert np.array_equal(decode(content).picture, np.dstack([COLOUR, (GREY > 100) * 255]))


def test_a_stack_gives_its_first_page_and_many_bands_are_named():
    stack = decode(tiff(np.stack([twelve_bits(UNIT)] * 5)))
    assert np.array_equal(stack.picture, GREY)
    assert Change.FIRST_FRAME_ONLY in stack.changes
    with pytest.raises(Unreadable, match="neither grey nor RGB"):
        decode(tiff(np.zeros((8, 8, 7), np.uint16), photometric="minisblack", planarconfig="contig"))


@pytest.mark.parametrize(
    "name", ["deep.tif", "shallow.tif", "imagej.tif", "huge.tif", "a.gif", "a.png", "a.webp"]
)
def test_a_stack_or_an_animation_gives_its_frames(make_folder, inspect, name):
    frames, path = np.stack([np.roll(GREY, step) for step in range(5)]), make_folder() / name
    if name.endswith(".tif"):
        values = frames if name == "shallow.tif" else frames.astype(np.uint16) * 257
        tifffile.imwrite(path, values, imagej=name in ("imagej.tif", "huge.tif"), truncate=name == "huge.tif")
    else:
        first, *rest = map(Image.fromarray, frames)
        first.save(path, save_all=True, append_images=rest, lossless=True)
    assert np.array_equal(pixels(inspect(path, channels=1)[0]), frames)
    assert np.array_equal(pixels(inspect(path.parent, channels=1, kind="stacks")[0]), frames)
    assert "data.kind=stacks" in inspect(path.parent)[1].notes[0]
