"""Directions from text. The quick tests use a stand-in for CLIP that knows only colours."""

import pytest
import torch
import torch.nn.functional as F

from latent.subjects import KINDS, make_model
from sgan_lightning import directions, edit, load
from sgan_lightning.errors import UserError
from sgan_lightning.latent import latents_of, render
from sgan_lightning.latent.discovery import text


class Colours:
    def __init__(self, weights, device):
        self.device = device

    def of_text(self, prompt):
        return torch.tensor([float(name in prompt) for name in ("red", "green", "blue")], device=self.device)

    def of_images(self, images):
        return images.tanh().mean((2, 3))

    def of_patches(self, images):
        return F.adaptive_avg_pool2d(images, 4).permute(0, 2, 3, 1) / 4


@pytest.fixture
def colours(monkeypatch):
    monkeypatch.setattr(text, "CLIP", Colours)
    monkeypatch.setattr(text, "STEPS", 8)
    monkeypatch.setattr(text, "IMAGES", 8)


@pytest.mark.parametrize("kind", KINDS)
def test_its_file_leads_towards_the_prompt(kind, colours, tmp_path):
    model = make_model(kind)
    directions(model, "text", attribute="Very red", samples=100, shown=0, out=tmp_path)
    edits = (edit(model, tmp_path / "very-red.npz", range(16), strength) for strength in (-1, 0, 1))
    reds = [render(model, each)[:, 0].float().mean().item() for each in edits]
    assert reds == sorted(set(reds))


def test_it_keeps_to_its_layers(colours):
    model = make_model()
    (found,) = directions(model, "text", attribute="red", against="blue", layers="fine", samples=100)
    moved = (edit(model, found, 0).ws - latents_of(model, [0]).ws).any(2)[0]
    assert moved.nonzero().flatten().tolist() == found.layers == [4, 5]


@pytest.mark.parametrize(("allowed", "first"), [(float("inf"), 2), (0, 0)])
def test_the_coarse_layers_join_only_if_the_others_fall_short(allowed, first, colours, monkeypatch):
    monkeypatch.setattr(text, "MOST_SHORTFALL", allowed)
    (found,) = directions(model := make_model(), "text", attribute="red", samples=100)
    assert found.vector.any(1).nonzero().flatten().tolist() == found.about["rows"] == [*range(first, 6)]
    less, more = (render(model, edit(model, found, range(16), by))[:, 0].float().mean() for by in (-1, 1))
    assert less < more


def test_a_mask_follows_the_outline_of_what_matches():
    image = torch.zeros(1, 3, 64, 64)
    image[:, 0, 12:44, 20:56] = 1
    matches = F.adaptive_avg_pool2d(image[:, 0], 7) / 10
    assert (text._subject_masks(image, matches) > 0.5).equal(image[:, :1] == 1)
    assert text._subject_masks(image, matches / 10).min() > 0.99


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "prompt is empty"),
        ({"attribute": " "}, "prompt is empty"),
        ({"attribute": "a cat", "against": "A  cat"}, "the same"),
        ({"attribute": "a cat", "keep": "dog"}, "for --method interfacegan"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(UserError, match=cause):
        directions(make_model(), "text", **options)


def test_missing_weights_are_named():
    with pytest.raises(UserError, match="no file of CLIP weights at lost"):
        directions(make_model(), "text", attribute="a cat", weights="lost.safetensors", samples=100)


@pytest.mark.slow
def test_clip_reddens_a_white_daisy_and_keeps_its_background():
    model = load("demo", "cpu")
    (found,) = directions(model, "text", attribute="a red flower", against="a flower")
    before, after = (render(model, edit(model, found, "0:daisy", by, psi=0.8))[0].float() for by in (0, 2))
    petals, background = before.amin(0) > 130, before.amax(0) < 100
    red, green, blue = after[:, petals].mean(1)
    assert petals.sum() > 5000 and red > 3 * green and red > 1.5 * blue
    assert (after - before)[:, background].abs().median() < 15
