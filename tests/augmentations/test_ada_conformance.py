"""ADA against the official pipeline's outputs, with every draw fixed at a percentile."""

from contextlib import nullcontext

import pytest
import torch
from scipy.special import erfinv

from conformance import assert_matches, read_vectors
from sgan_lightning.interfaces import ImageSpec, fixed_shapes
from sgan_lightning.nn import full_precision, reference_operators
from sgan_plugins.augmentations.ada import ADA
from sgan_plugins.augmentations.ada.appearance import filter_bank
from sgan_plugins.augmentations.ada.draws import BANDS, PRESETS, Draws
from sgan_plugins.augmentations.ada.supersampling import SYM6

CASES = [*PRESETS["bgcfnc"], "imgfilter", "bg", "color", "bgc", "bgcfnc", "bgc_gray", "bgc_wide"]


class Percentile(Draws):
    """The vectors' convention: each transform is on once, and normal quantiles lack their √2."""

    def __init__(self, q, image, transforms, noise):
        self.q, self.noise = q, noise
        super().__init__(image, image.new_ones([]), transforms)
        self["rotate"][1] = 0

    def random_numbers(self, shape, device):
        uniform = torch.full(shape, self.q, device=device)
        normal = (2 * uniform - 1).erfinv()
        normal[self.table.rows["noise"]] = erfinv(self.q)
        return uniform, uniform, normal

    def white_noise(self, images):
        return self.noise


def our_names(enabled):
    transforms = dict(enabled)
    if transforms.pop("imgfilter", 0):
        transforms.update(zip(BANDS, transforms.pop("imgfilter_bands", [1] * 4), strict=True))
    return transforms


@pytest.mark.parametrize("operators", [nullcontext, fixed_shapes, reference_operators])
@pytest.mark.parametrize("case", CASES)
def test_outputs_match(shared, device, case, operators):
    vectors, about = read_vectors(shared, "ada", device)
    image = vectors[about["cases"][case]["input"]]
    ada = ADA(ImageSpec(*image.shape[1:]), transforms=our_names(about["cases"][case]["enabled"]))
    draws = [Percentile(q, image, ada.multipliers, vectors["unit_noise"]) for q in about["percentiles"]]
    with full_precision(), operators():
        outputs = torch.cat([ada.transform(image, draw) for draw in draws])
    assert_matches(outputs, vectors[f"out.{case}"])


def test_every_case_is_covered_and_presets_agree(shared):
    cases = read_vectors(shared, "ada")[1]["cases"]
    assert set(CASES) == set(cases)
    for preset in PRESETS.keys() & cases:
        assert set(PRESETS[preset]) == set(our_names(cases[preset]["enabled"]))


def test_filters_match(shared):
    vectors, _ = read_vectors(shared, "ada")
    assert_matches(torch.tensor(SYM6), vectors["geometry_filter"], 1e-6)
    assert_matches(torch.from_numpy(filter_bank()), vectors["band_filters"], 1e-6)
