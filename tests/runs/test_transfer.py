import shutil
from pathlib import Path

import pytest
import torch

from formats.assembling import (
    jittered,
    persistent,
    pickled_stylegan2,
    small_generator,
    tensorflow_network,
    tensorflow_variables,
    write_pickle,
)
from sgan_lightning import load, resume, train
from sgan_lightning.config import schema
from sgan_lightning.config.layers import builtins
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model, export, read_snapshot
from sgan_lightning.models.matching import match_weights
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs.launch import preview
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator
from small import RECIPES, networks, tiny, training_state

BRIEF = [
    "data.source=sample",
    "data.max_images=22",
    "metrics=null",
    "train={batch: 4, kimg: 0.004}",
    "wandb.mode=disabled",
    "trainer.accelerator=cpu",
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(*tiny(), "generator.channel_base=256", out=tmp_path_factory.mktemp("source"))


def fine_tune(model, out, *settings):
    return train("stylegan2-ada", *BRIEF, f"train.init_from={model.__fspath__()}", *settings, out=out)


def test_the_model_gives_the_architecture_and_the_recipe_its_transfer_settings(source):
    config = preview("stylegan2-ada", f"train.init_from={source.path}").config
    for role in ("generator", "discriminator"):
        assert config[role] | {"channel_min": 1} == source.experiment.config[role]
    assert (config["data"]["resolution"], config["data"]["channels"]) == (16, 1)
    assert (config["augmentations"]["ada"]["adjust_kimg"], config["variant"]["ema_rampup"]) == (100, None)
    assert config["train"]["kimg"] == 1000
    own = {"train": {"kimg": 7, "init_from": str(source.path)}, "data": {"channels": 3}}
    experiment = preview("stylegan2-ada", own)
    assert (experiment.train.kimg, experiment.data.channels) == (7, 3)


def test_all_three_networks_are_carried_and_frozen_layers_stay(source, tmp_path):
    run = fine_tune(source, tmp_path, "discriminator.freeze_layers=2", "variant.generator_lr=0")
    before, after = training_state(source)["weights"], training_state(run)["weights"]
    assert torch.equal(after["generator.mapping.fc0.weight"], before["generator.mapping.fc0.weight"])
    torch.testing.assert_close(
        after["average.mapping.fc0.weight"], before["average.mapping.fc0.weight"], atol=1e-3, rtol=0
    )
    unchanged = [
        torch.equal(after[key], before[key]) for key in (f"discriminator.b16.conv{i}.weight" for i in "01")
    ]
    assert unchanged == [True, False]
    assert load(resume(run, "train.kimg=0.008")).about["origin"]["fingerprint"] == load(source).fingerprint


@pytest.mark.parametrize(
    ("change", "new"),
    [
        ("data.channels=3", "synthesis.b4.torgb"),
        ("data.conditional=true", "mapping.embed"),
        ("data.resolution=32", "synthesis.b32"),
    ],
)
def test_a_change_of_data_keeps_what_fits_and_lists_the_rest(source, tmp_path, capsys, change, new):
    assert fine_tune(source, tmp_path, change).finished
    assert f"New: {new}" in capsys.readouterr().err


def test_a_conditional_model_fine_tunes_without_labels(shared, tmp_path):
    assert fine_tune(shared / "conformance" / "sg2_cond.pkl", tmp_path).finished


def test_the_model_is_part_of_the_experiment_but_may_move_or_go(source, tmp_path):
    model, out = Path(shutil.copy(source.checkpoints[-1], tmp_path / "a.ckpt")), tmp_path / "run"
    run = fine_tune(model, out)
    with pytest.raises(UserError, match="did not start from other"):
        fine_tune(Path(shutil.copy(run.checkpoints[-1], tmp_path / "other.ckpt")), out)
    with pytest.raises(UserError, match="starts from a model"):
        train(*tiny(), "generator.channel_base=256", f"train.init_from={model}", out=source)
    moved = model.rename(tmp_path / "b.ckpt")
    assert fine_tune(moved, out, "train.kimg=0.008").finished
    moved.unlink()
    assert fine_tune(moved, out, "train.kimg=0.012").finished


def test_a_setting_that_the_file_lacks_takes_its_default_and_not_its_rule(source, tmp_path):
    snapshot, path = read_snapshot(source.model_file), tmp_path / "older.safetensors"
    settings = snapshot.generator.settings
    del settings["channel_base"]  # the rule would halve it at this size
    SafetensorsFormat().write(snapshot, path)
    assert preview(f"train.init_from={path}").config["generator"]["channel_base"] == 32768


def test_a_poor_match_is_an_error(source, tmp_path):
    with pytest.raises(UserError, match="nearly a fresh start"):
        fine_tune(source, tmp_path, "generator.channel_max=6")


def test_a_discriminator_far_larger_than_its_weights_is_not_built(source, tmp_path):
    checkpoint = torch.load(source.checkpoints[-1], weights_only=True)
    checkpoint["sgan_lightning"]["discriminator"]["settings"] |= {"channel_base": 2**20, "channel_max": 2**20}
    torch.save(checkpoint, tmp_path / "huge.ckpt")
    with pytest.raises(UserError, match="far larger"):
        fine_tune(tmp_path / "huge.ckpt", tmp_path / "run")


def test_a_file_without_a_discriminator_is_said_to_be(source, tmp_path, capsys):
    assert fine_tune(source.model_file, tmp_path).finished
    assert "holds no discriminator" in capsys.readouterr().err


def test_an_official_snapshot_keeps_its_licence(shared, tmp_path):
    run = fine_tune(shared / "conformance" / "sg2_ada.pkl", tmp_path)
    assert (
        load(run).about["origin"]["licence"] == load(shared / "conformance" / "sg2_ada.pkl").about["licence"]
    )


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_fine_tunes_from_its_own_models(recipe, tmp_path, capsys):
    first = train(*tiny(recipe), "train.kimg=0.032", out=tmp_path / "first")
    second = train(
        *tiny(recipe), f"train.init_from={first.path}", "train.kimg=0.004", out=tmp_path / "second"
    )
    base = recipe if recipe in builtins() else first.experiment.config["generator"]["name"]
    picked = "stylegan2-ada" if base == "stylegan2" else base
    for model in (first.path, first.model_file):
        assert (
            preview(f"train.init_from={model}").config == preview(picked, f"train.init_from={model}").config
        )
    assert preview(f"train.init_from={first.path}").config["variant"].get("start_resolution") is None
    assert capsys.readouterr().err.count("New: nothing") == 2
    assert second.experiment.config["variant"]["ema_rampup"] is None


@pytest.mark.parametrize(
    ("name", "recipe"), [("sg2_tf", "stylegan2-ada"), ("sg3_t", "stylegan3-t"), ("sg3_r", "stylegan3-r")]
)
def test_an_official_file_picks_its_recipe_and_refuses_another_generations(shared, name, recipe):
    start = f"train.init_from={shared / 'conformance' / name}.pkl"
    assert preview(start).config == preview(recipe, start).config
    with pytest.raises(UserError, match=f"Name the recipe {recipe},"):
        preview("demo/fast" if name == "sg3_t" else "stylegan", start)


def test_a_picked_recipe_continues_and_the_file_is_read_once(tmp_path, monkeypatch):
    model = export(Model(alias_free(16)), "safetensors", tmp_path / "a.safetensors")
    readings, read = [], SafetensorsFormat.read
    monkeypatch.setattr(
        SafetensorsFormat, "read", lambda self, path: readings.append(path) or read(self, path)
    )
    arguments = *BRIEF, f"train.init_from={model}", "discriminator.channel_max=4"
    assert train(*arguments, out=tmp_path / "run").experiment.config["variant"]["name"] == "stylegan3"
    assert train(*arguments, "train.kimg=0.008", out=tmp_path / "run").finished
    assert readings.count(model) == 1


@pytest.mark.parametrize("layout", ["tensorflow", "converted"])
def test_another_projects_training_settings_are_left_behind(tmp_path, layout):
    g, d = small_generator(), networks(channels=3)[1]
    if layout == "tensorflow":
        g, d = (tensorflow_network(tensorflow_variables(each), {}, {}) for each in (g, d))
        content = (g, d, g)
    else:
        g = pickled_stylegan2(g, {"synthesis.b4.conv1.conv_clamp": None})
        content = {"G_ema": g, "D": persistent(d.state_dict(), {"b4.conv.conv_clamp": None})}
    config = preview(f"train.init_from={write_pickle(tmp_path / 'ffhq.pkl', content)}").config
    for role in ("generator", "discriminator"):
        assert [config[role][key] for key in ("half_resolutions", "conv_clamp", "channel_max")] == [4, 256, 8]
    assert config["discriminator"]["group_size"] == 4


@pytest.mark.parametrize("name", ["fast", "stylegan2", "stylegan", "pggan"])
def test_new_layers_are_as_wide_as_the_models_last(tmp_path, name):
    small = schema.build("generators", name, {"channel_base": 512, "channel_max": 32}, ImageSpec(3, 32, 32))
    model = export(Model(small), "safetensors", tmp_path / "a.safetensors")
    _, settings = preview(f"train.init_from={model}", "data.resolution=256").plugin("generator")
    large = schema.build("generators", name, settings, ImageSpec(3, 256, 256))
    kernels = {key: value for key, value in large.state_dict().items() if value.shape[2:] == (3, 3)}
    assert min(len(kernel) for kernel in kernels.values()) == 16
    assert {key for key in kernels if key in small.state_dict()} <= set(
        match_weights(small.state_dict(), (), large)[0]
    )


def alias_free(side):
    return jittered(StyleGAN3Generator(ImageSpec(1, side, side), z_dim=4, w_dim=4, channel_max=4, layers=6))


@pytest.mark.parametrize("side", [16, 128])
def test_stylegan3_keeps_its_layers_at_another_resolution(side):
    old, new = alias_free(64), alias_free(side)
    fitting, share = match_weights(old.state_dict(), (), new)
    assert share == 1 and list(fitting) == list(new.state_dict()) != list(old.state_dict())
    torch.testing.assert_close(list(fitting.values()), list(old.state_dict().values()), rtol=0, atol=0)


@pytest.mark.parametrize("classes", [("fox", "cat", "dog"), ("owl", "dog", "cat"), ("dog", "ant"), "bcde"])
@pytest.mark.parametrize("name", ["stylegan2", "fast", "stylegan", "stylegan3", "stylegan-xl"])
def test_classes_are_kept_by_name(name, classes):
    sizes = {"z_dim": 4, "w_dim": 4, "channel_max": 4}
    before, after = (ImageSpec(1, 8, 8, tuple(each)) for each in (("cat", "dog", "fox"), classes))
    old, new = (
        jittered(schema.build("generators", name, sizes, before)),
        schema.build("generators", name, sizes, after),
    )
    new.load_state_dict(match_weights(old.state_dict(), before.classes, new)[0], strict=False)
    z = torch.randn(1, 4).expand(4, -1)
    known, drawn = old.map(z[:3], torch.eye(3)), new.map(z[: len(classes)], torch.eye(len(classes)))
    for label, w in zip(classes, drawn, strict=True):
        same = [
            each
            for each, other in zip(before.classes, known, strict=True)
            if torch.allclose(w, other, atol=1e-6)
        ]
        assert same == ([label] if label in before.classes else [])
    if name == "stylegan-xl":  # new classes still get an embedding from their images
        assert new.class_table.blank.tolist() == [label not in before.classes for label in classes]


@pytest.mark.parametrize("name", ["pggan", "r3gan"])
def test_a_generator_with_no_mapping_keeps_its_classes_by_name(name):
    old, new = (
        schema.build("generators", name, {"z_dim": 4, "channel_max": 16}, ImageSpec(1, 8, 8, classes))
        for classes in (("cat", "dog", "fox"), ("dog", "ant"))
    )
    new.load_state_dict(match_weights(old.state_dict(), old.spec.classes, new)[0])
    z = torch.randn(1, 4)
    torch.testing.assert_close(new(z, torch.eye(2)[:1]), old(z, torch.eye(3)[1:2]))


@pytest.mark.parametrize("name", ["stylegan2", "fast", "stylegan", "pggan"])
def test_a_discriminator_keeps_its_classes_by_name(name):
    old, new = (
        schema.build("discriminators", name, {"channel_max": 4}, ImageSpec(1, 8, 8, classes))
        for classes in (("cat", "dog", "fox"), ("dog", "ant"))
    )
    new.load_state_dict(match_weights(jittered(old).state_dict(), old.spec.classes, new)[0])
    images = torch.randn(4, 1, 8, 8)
    before, after = old(images, torch.eye(3)[[1] * 4]), new(images, torch.eye(2)[[0] * 4])
    torch.testing.assert_close(after.score, before.score)
    if name == "pggan":
        torch.testing.assert_close(after.class_logits[:, 0], before.class_logits[:, 1])


def test_stylegan_xl_embeds_only_the_classes_that_are_new(tmp_path):
    for name in ("before/cat", "before/dog", "after/ant", "after/cat"):
        (tmp_path / name).mkdir(parents=True)
        for seed in range(2):
            Model(small_generator(side=16)).grid([seed]).save(tmp_path / name / f"{seed}.png")
    settings = (
        *tiny("stylegan-xl"),
        "data.conditional=true",
        "variant.generator_lr=0",
        "variant.stage_kimg=0.004",
    )
    first = train(*settings, f"data.source={tmp_path / 'before'}", "train.kimg=0.008", out=tmp_path / "first")
    settings = *settings, f"data.source={tmp_path / 'after'}", "train.kimg=0.008"
    tuned = train(*settings, f"train.init_from={first.path}", out=tmp_path / "tuned")
    fresh = train(*settings, out=tmp_path / "fresh")
    before, after, computed = (load(run, "cpu").generator.class_table.weight for run in (first, tuned, fresh))
    torch.testing.assert_close(after, torch.stack([computed[0], before[0]]))
    assert not torch.allclose(before[0], computed[1])
