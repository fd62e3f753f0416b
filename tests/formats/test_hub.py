import json

import pytest
import yaml

from formats.assembling import pickled_stylegan2, small_generator, write_pickle
from sgan_lightning.models import Model, export, load
from sgan_lightning.runs import train
from small import tiny

ABOUT = {
    "config": {"data": {"source": "my ``` pets"}, "train": {"kimg": 12.5}},
    "kimg": 12.5,
    "images": 1200,
    "scores": {
        "fd_resnet18": {"value": 61.234, "kimg": 10, "flattered": True, "protocol": {"samples": 2000}}
    },
    "origin": {"model": "afhq.safetensors", "origin": {"model": "ffhq.pkl", "licence": "Non-commercial"}},
}


def card(folder):
    _, header, body = (folder / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    return yaml.safe_load(header), body


def test_the_card_gives_data_scores_recipe_and_an_inherited_licence(tmp_path):
    model = Model(small_generator(("<b>cat</b>", "`dog`")), ABOUT)
    header, body = card(export(model, "hub", tmp_path))
    assert header["license"] == "other"
    assert "`<b>cat</b>`, `` `dog` ``" in body
    assert "```` my ``` pets ````, 1,200 images, for 12.5 kimg" in body
    assert "`fd_resnet18` was **61.23** at 10 kimg, with `{samples: 2000}`. **Training used" in body
    assert "Fine-tuned from `afhq.safetensors`, which came from `ffhq.pkl`" in body
    assert "keep the licence of their source: `Non-commercial`" in body
    assert yaml.safe_load(body.split("````yaml\n")[1].removesuffix("````\n")) == ABOUT["config"]
    assert load(tmp_path, "cpu").fingerprint == model.fingerprint
    assert json.loads((tmp_path / "config.json").read_text())["spec"]["classes"] == list(model.spec.classes)


def test_the_card_of_a_converted_model_claims_no_more_than_its_file(tmp_path):
    source = write_pickle(tmp_path / "ffhq.pkl", {"G_ema": pickled_stylegan2(small_generator())})
    _, body = card(export(source, "hub", tmp_path / "hub"))
    assert "Converted from `ffhq.pkl`" in body and "does not record its data" in body
    assert "Not stated in the file" in body and "from scratch" not in body


@pytest.mark.slow
def test_exports_of_a_run_hold_no_local_paths(tmp_path):
    photos = tmp_path / "private" / "photos"
    photos.mkdir(parents=True)
    for seed in range(8):
        Model(small_generator(side=16)).grid([seed]).save(photos / f"{seed}.png")
    train(*tiny(), f"data.source={photos}", "data.conditional=false", out=tmp_path / "private" / "run")
    for name, out in (("hub", "hub"), ("safetensors", "a.safetensors"), ("rosinality", "a.pt")):
        export(tmp_path / "private" / "run", name, tmp_path / "public" / out)
    files = [path for path in (tmp_path / "public").rglob("*") if path.is_file()]
    assert len(files) == 6 and not any(b"private" in path.read_bytes() for path in files)
    assert "Trained on `photos`, 8 images" in card(tmp_path / "public" / "hub")[1]
