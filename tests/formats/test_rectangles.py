"""Rectangular models, in the layouts of the forks that train them."""

import pytest
import torch

from conformance import assert_matches
from formats.assembling import (
    common_attributes,
    jittered,
    numbered_from_four,
    persistent,
    pickled_stylegan2,
    small_generator,
    tensorflow_network,
    tensorflow_variables,
    write_pickle,
)
from sgan_lightning import train
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model, export, load, read_snapshot, restore
from sgan_plugins.architectures.stylegan2.discriminator import StyleGAN2Discriminator
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator
from sgan_plugins.formats.rosinality import generator_names
from small import tiny

ALIAS_FREE = {"z_dim": 4, "w_dim": 4, "channel_base": 128, "channel_max": 4, "layers": 5}


def written(path, layout, grid, generator, critic):
    if layout == "pickle":
        pickled = persistent(
            numbered_from_four(critic), {"b4.conv.conv_clamp": 256, "b4.mbstd.group_size": 4}
        )
        return write_pickle(path, {"G_ema": pickled_stylegan2(generator), "D": pickled})
    if layout == "state dict":
        torch.save({"G_ema": numbered_from_four(generator), "D": numbered_from_four(critic)}, path)
        return path

    def scope(side):
        return f"{grid[0] * side // 4}x{grid[1] * side // 4}" if layout == "grid scopes" else f"{side}x{side}"

    g, d = (tensorflow_network(tensorflow_variables(each, scope), {}, {}) for each in (generator, critic))
    return write_pickle(path, (g, d, g))


@pytest.mark.parametrize("layout", ["pickle", "state dict", "grid scopes", "square scopes"])
@pytest.mark.parametrize("grid", [(4, 2), (3, 5), (5, 3), (4, 6), (8, 4), (2, 2), (3, 3), (5, 18)])
def test_stylegan2_opens_from_any_first_grid(tmp_path, grid, layout):
    first = ImageSpec(3, *grid).resolution
    sizes = {"first_resolution": first, "channel_base": 8 * first, "channel_max": 6}
    generator = small_generator(side=(4 * grid[0], 4 * grid[1]), **sizes)
    assert generator.synthesis[f"b{first}"].const.shape[1:] == grid
    critic = jittered(StyleGAN2Discriminator(generator.spec, **sizes))
    snapshot = read_snapshot(written(tmp_path / "model.pkl", layout, grid, generator, critic))

    z, labels = torch.randn(4, 8), torch.zeros(4, 0)
    images = generator(z, labels, noise="const")
    assert_matches(Model.from_snapshot(snapshot).forward(z, labels), images)
    opened = restore("discriminators", snapshot.discriminator, snapshot.spec)
    assert_matches(opened(images, labels).score, critic(images, labels).score)


def test_rosinalitys_layout_may_be_tall(tmp_path):
    generator = small_generator(side=(16, 8))
    ours, theirs = generator.state_dict(), {}
    for alias in generator_names(levels=3, mapping_layers=2):
        value = ours[alias.ours]
        theirs[alias.theirs] = value.reshape(*[1] * alias.leading, *value.shape, *[1] * alias.trailing)
    torch.save({"g_ema": theirs}, tmp_path / "model.pt")
    assert torch.equal(load(tmp_path / "model.pt", "cpu").generate([0]), Model(generator).generate([0]))


@pytest.mark.parametrize("size", [(32, 16), (12, 20), (24, 24)])
@pytest.mark.parametrize("design", [{}, {"kernel": 1, "radial_filters": True}])
def test_a_rectangular_stylegan3_draws_the_middle_of_the_square(size, design):
    square = jittered(StyleGAN3Generator(ImageSpec(3, 32, 32), **ALIAS_FREE, **design))
    rectangle = StyleGAN3Generator(ImageSpec(3, *size), **ALIAS_FREE, **design)
    rectangle.load_state_dict(dict(zip(rectangle.state_dict(), square.state_dict().values(), strict=True)))
    z, labels = torch.randn(2, 4), torch.zeros(2, 0)
    top, left = ((32 - side) // 2 for side in size)
    assert_matches(rectangle(z, labels), square(z, labels)[..., top : 32 - top, left : 32 - left])


@pytest.mark.parametrize("crop_margin", [True, False])
@pytest.mark.parametrize("size", [(32, 16), (16, 32)])
def test_a_rectangular_stylegan3_opens_with_either_margin(tmp_path, size, crop_margin):
    generator = jittered(StyleGAN3Generator(ImageSpec(3, *size), **ALIAS_FREE, crop_margin=crop_margin))
    names, band = generator.synthesis.layer_names, generator.synthesis.input.band
    attributes = common_attributes(generator) | {
        "synthesis._init_kwargs": {"channel_base": 128, "channel_max": 4, "num_layers": 5},
        "synthesis.layer_names": names,
        "synthesis.output_scale": 0.25,
        "synthesis.num_fp16_res": 4,
        "synthesis.input.size": list(band.shape[::-1]),
        "synthesis.input.sampling_rate": band.rate,
        f"synthesis.{names[0]}.conv_clamp": 256,
        f"synthesis.{names[0]}.magnitude_ema_beta": 0.999,
        f"synthesis.{names[-1]}.out_size": list(size[::-1]),
    }
    path = write_pickle(tmp_path / "model.pkl", {"G_ema": persistent(generator.state_dict(), attributes)})
    again = load(export(path, "safetensors", tmp_path / "model.safetensors"), "cpu")
    assert torch.equal(again.generate([0]), Model(generator).generate([0]))


def test_a_rectangular_stylegan3_trains(tmp_path):
    run = train(*tiny("stylegan3-t"), "data.resolution=[12, 20]", "train.kimg=0.008", out=tmp_path)
    assert run.load("cpu").generate([0]).shape == (1, 1, 12, 20)
