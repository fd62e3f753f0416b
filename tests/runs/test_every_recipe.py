"""Runs over what is installed, so a new variant with a demo config is tested by being there."""

import pytest
import torch

from sgan_lightning import load, registry, resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.runs.launch import preview
from small import RECIPES, assert_same_training, tiny


def test_every_variant_that_trains_a_generator_has_a_demo():
    assert {preview(f"demo/{recipe}").plugin("variant")[0] for recipe in RECIPES} == {
        name for name in registry.names("variants") if not registry.load("variants", name).freezes_generator
    }


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_resumed_at_every_step_equals_an_unbroken_one(recipe, tmp_path):
    arguments = [*tiny(recipe), "data.conditional=true", "data.mirror=true", "train.kimg=0.032"]
    whole = train(*arguments, out=tmp_path / "whole")
    broken = train(*arguments, "train.max_seconds=1e-9", out=tmp_path / "broken")
    while not broken.finished:
        resume(broken)
    assert len(broken.rows) > 3
    assert_same_training(whole, broken)
    if "growth/resolution" in broken.rows[0]:
        assert len({(row["growth/resolution"], row["growth/alpha"]) for row in broken.rows}) > 1

    model, from_checkpoint = load(whole, "cpu"), load(whole.checkpoints[-1], "cpu")
    images = model.generate(range(3), label=1)
    assert images.shape == (3, 1, 16, 16)
    assert images.float().std() > 0
    assert torch.equal(images, from_checkpoint.generate(range(3), label=model.spec.classes[1]))


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("recipe", RECIPES)
def test_colour_and_transparency(recipe, channels, tmp_path):
    run = train(*tiny(recipe), f"data.channels={channels}", "train.kimg=0.004", out=tmp_path)
    assert run.load("cpu").generate([0]).shape == (1, channels, 16, 16)


@pytest.mark.parametrize("recipe", ["pggan", "stylegan", "stylegan2-ada", "fast"])
def test_rectangles(recipe, tmp_path):
    run = train(*tiny(recipe), "data.resolution=[12, 20]", out=tmp_path)
    assert run.load("cpu").generate([0]).shape == (1, 1, 12, 20)


@pytest.mark.parametrize(
    ("recipe", "swap", "figure"),
    [
        ("pggan", "augmentations.ada={}", "ada/p"),
        ("pggan", "loss=hinge", "loss/gradient_penalty"),
        ("stylegan2-ada", "loss=wasserstein", "ada/p"),
        ("stylegan2", "augmentations.diffaugment={}", "loss/r1"),
        ("stylegan2", "augmentations.kornia={module: RandomAffine, args: {degrees: 10}}", "loss/r1"),
        ("stylegan", "regularizers.path_length={}", "loss/path_length"),
        ("stylegan3-t", "regularizers.lecam={}", "loss/lecam"),
        ("stylegan3-t", "regularizers.bcr={}", "loss/bcr"),
    ],
)
def test_parts_swap_by_one_override(recipe, swap, figure, tmp_path):
    (row,) = train(*tiny(recipe), swap, out=tmp_path).rows
    assert figure in row
    assert row["non_finite_steps"] == 0


@pytest.mark.parametrize(
    ("recipe", "swap", "reason"),
    [
        ("pggan", "regularizers.path_length={}", "has no W"),
        ("pggan", "discriminator.name=stylegan2", "Growable"),
        ("stylegan2", "generator.name=pggan", "StyleGenerator"),
        ("stylegan2", "variant.first=generator", "share_fakes"),
        ("stylegan2", "train.batch=6", "groups of 4"),
        ("stylegan2", "train.micro_batch=2", "smaller than"),
        ("stylegan2", "data.resolution=100", "multiples of 8"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(recipe, swap, reason, tmp_path):
    arguments = [
        argument for argument in tiny(recipe) if not argument.startswith(swap.partition(".")[0] + ".")
    ]
    with pytest.raises(UserError, match=reason):
        train(*arguments, swap, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_training_and_resuming_on_a_gpu(recipe, tmp_path):
    config = preview(f"demo/{recipe}").config
    half = [
        f"{role}.half_resolutions=4"
        for role in ("generator", "discriminator")
        if "half_resolutions" in config[role]
    ]
    run = train(*tiny(recipe), *half, "trainer.accelerator=cuda", "train.kimg=0.012", out=tmp_path)
    last = resume(run, "train.kimg=0.032").rows[-1]
    assert last["kimg"] >= 0.032
    assert last["non_finite_steps"] == 0
    assert run.load("cuda").generate(range(2)).float().std() > 0
