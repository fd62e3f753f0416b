"""Directions from text. The quick tests use a stand-in for CLIP that knows only colours."""

import pytest
import torch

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
        return images.expand(-1, 3, -1, -1).tanh().mean((2, 3))


@pytest.fixture
def colours(monkeypatch):
    monkeypatch.setattr(text, "CLIP", Colours)
    monkeypatch.setattr(text, "STEPS", 8)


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
def test_clip_turns_a_yellow_flower_purple(shared):
    model = load(shared / "data" / "flowers-256.safetensors", "cpu")
    (found,) = directions(model, "text", attribute="a purple flower", against="a flower")
    before, after = (render(model, edit(model, found, "1:buttercup", by))[0].float() for by in (0, 2))
    petals = (before[0] > 180) & (before[2] < 80)
    red, green, blue = after[:, petals].mean(1)
    assert petals.sum() > 5000 and min(red, blue) > 1.5 * green
