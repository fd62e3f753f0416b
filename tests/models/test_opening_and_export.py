import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from typer.testing import CliRunner

from formats.assembling import pickled_stylegan2, small_generator, write_pickle
from sgan_lightning import registry
from sgan_lightning.cli import app
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model, export, has_label_vectors, is_model, load, reading
from sgan_lightning.models.exporting import credits_of
from sgan_plugins.architectures.stylegan2.generator import StyleGAN2Generator


@pytest.fixture
def model():
    return Model(small_generator(("cat", "dog")))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The files of the repository someone/pets, as an offline client finds them in its cache."""
    repository, commit = tmp_path / "models--someone--pets", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (files := repository / "snapshots" / commit).mkdir(parents=True)
    return files


def test_a_hub_address_opens_any_format(model, hub):
    export(model, "hub", hub)
    (hub / "old").mkdir()
    write_pickle(hub / "old" / "pets.pkl", {"G_ema": pickled_stylegan2(model.generator)})
    for ending in ("", "/model.safetensors", "@main/old/pets.pkl"):
        assert is_model(f"hf://someone/pets{ending}")
        assert load(f"hf://someone/pets{ending}", "cpu").fingerprint == model.fingerprint


@pytest.mark.parametrize(
    ("address", "cause"), [("hf://someone", "should read"), ("hf://someone/pets/a.pkl", "not be downloaded")]
)
def test_a_wrong_hub_address(hub, address, cause):
    with pytest.raises(UserError, match=cause):
        load(address)


def test_safetensors_keeps_class_names_whatever_the_file_is_called(model, tmp_path):
    assert load(export(model, "safetensors", tmp_path / "pets.bin")).spec == model.spec


def test_an_export_has_the_permissions_of_any_new_file(model, tmp_path):
    (usual := tmp_path / "usual").touch()
    assert export(model, "safetensors", tmp_path / "pets.safetensors").stat().st_mode == usual.stat().st_mode


@pytest.mark.parametrize("name", ["safetensors", "hub"])
def test_the_command_overwrites_only_when_told_to(model, tmp_path, name):
    source = export(model, "safetensors", tmp_path / "source.safetensors")
    out = export(other := Model(small_generator()), name, tmp_path / "out")
    arguments = ["export", str(source), "--format", name, "--out", str(out)]
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)
    assert load(out).fingerprint == other.fingerprint
    assert CliRunner().invoke(app, [*arguments, "--overwrite"]).exit_code == 0
    assert load(out).fingerprint == model.fingerprint


@pytest.mark.parametrize(("name", "hint"), [("onxx", "Did you mean 'onnx'"), ("nvidia", "hub, onnx")])
def test_a_format_that_cannot_be_written(model, tmp_path, name, hint):
    with pytest.raises(UserError, match=hint):
        export(model, name, tmp_path / "out")


def test_the_fingerprint_covers_buffers(model):
    before = model.fingerprint
    model.generator.mapping.w_avg += 1
    assert Model(model.generator).fingerprint != before


def test_the_commands_import_nothing_heavy():
    script = "import sys, sgan_lightning.cli.drawing; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("out", ["hub", "hub/model.safetensors", "hub/../hub/model.safetensors", "link"])
@pytest.mark.parametrize("source", ["hub", "hub/model.safetensors"])
def test_an_export_never_replaces_its_source(model, tmp_path, source, out):
    weights = export(model, "hub", tmp_path / "hub") / "model.safetensors"
    (tmp_path / "link").symlink_to(weights)
    before = weights.stat().st_ino
    with pytest.raises(UserError, match="would be destroyed"):
        export(tmp_path / source, "hub" if out == "hub" else "rosinality", tmp_path / out, overwrite=True)
    assert weights.stat().st_ino == before


@pytest.mark.parametrize("out", [".", "best.safetensors", "config.yaml", "checkpoints/000001.ckpt"])
def test_an_export_never_replaces_a_runs_own_files(model, tmp_path, out):
    (tmp_path / "checkpoints").mkdir()
    for name in (
        "run.json",
        "best.safetensors",
        "config.yaml",
        "checkpoints/000001.ckpt",
        "mine.safetensors",
    ):
        (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match="belongs to a training run"):
        export(model, "hub" if out == "." else "safetensors", tmp_path / out, overwrite=True)
    assert (
        load(export(model, "safetensors", tmp_path / "mine.safetensors", overwrite=True)).spec == model.spec
    )


@pytest.mark.parametrize("name", ["safetensors", "hub", "rosinality"])
def test_an_export_cuts_the_paths_in_a_models_record(tmp_path, name):
    settings = {"tables": ["/private/a.npy", "C:\\private\\b.npy"], "url": "https://private@host/c?private"}
    model = Model(small_generator(), {"config": {"regularizers": {"mine": settings}}})
    out = export(model, name, tmp_path / "out")
    assert not any(b"private" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert load(out).about["config"]["regularizers"]["mine"]["tables"] == ["a.npy", "b.npy"]


@pytest.mark.parametrize("name", ["safetensors", "hub"])
def test_an_export_of_an_older_model_drops_its_training_labels(model, tmp_path, name):
    model.about["label_sample"] = [[5, 45.5], [21, 0.25], [9, 7]]
    opened = load(export(model, name, tmp_path / "out"), "cpu")
    assert has_label_vectors(opened.about) and "45.5" not in str(opened.about)


def test_an_export_cuts_a_generators_own_path_setting(tmp_path, monkeypatch):
    class Tabled(StyleGAN2Generator):
        def __init__(self, spec, *, table: Path, **settings):
            super().__init__(spec, **settings)

    monkeypatch.setattr(registry, "name_of", lambda group, cls: "stylegan2")
    real = registry.load
    monkeypatch.setattr(
        registry, "load", lambda group, name: Tabled if group == "generators" else real(group, name)
    )
    generator = Tabled(ImageSpec(1, 8, 8), table=Path("private/table.npy"), z_dim=4, w_dim=4, channel_max=4)
    content = export(Model(generator), "safetensors", tmp_path / "a.safetensors").read_bytes()
    assert b"table.npy" in content and b"private" not in content


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always Unicode")
def test_a_model_opens_from_a_folder_whose_name_is_not_utf8(model, tmp_path):
    path = export(model, "safetensors", tmp_path / "caf\udce9" / "model.safetensors")
    assert load(path, "cpu").fingerprint == model.fingerprint


def test_half_precision_halves_the_file_and_opens_as_float32(tmp_path):
    model = Model(StyleGAN2Generator(ImageSpec(3, 16, 16), z_dim=64, w_dim=64, channel_max=64).eval())
    whole, half = export(model, "safetensors", tmp_path / "whole.safetensors"), tmp_path / "half.safetensors"
    arguments = ["export", str(whole), "--format", "safetensors", "--half", "--out", str(half)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert half.stat().st_size < 0.55 * whole.stat().st_size
    opened = load(half, "cpu")
    assert {each.dtype for each in opened.generator.parameters()} == {torch.float32}
    assert (opened.generate(range(4)).int() - model.generate(range(4)).int()).abs().max() <= 1
    with pytest.raises(UserError, match="rosinality takes no --half"):
        export(model, "rosinality", tmp_path / "a.pt", half=True)


def test_demo_is_the_bundled_model_unless_the_user_has_one_of_that_name(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "DEMO", export(model, "safetensors", tmp_path / "bundled.safetensors"))
    assert is_model("demo") and load("demo").fingerprint == model.fingerprint
    Path("demo").mkdir()  # as after `sgan generate demo --out demo`
    assert not is_model("demo") and load("demo").fingerprint == model.fingerprint
    assert "is the bundled model" in capsys.readouterr().err
    export(own := Model(small_generator()), "safetensors", "demo/model.safetensors")
    assert load("demo").fingerprint == own.fingerprint


def test_our_own_files_are_read_without_loading_other_formats(model, tmp_path, monkeypatch):
    path, asked, real = export(model, "safetensors", tmp_path / "a.safetensors"), [], registry.load
    monkeypatch.setattr(registry, "load", lambda group, name: asked.append(name) or real(group, name))
    load(path)
    assert set(asked) & set(registry.names("formats")) <= {"safetensors", "checkpoint"}


def test_two_exports_cannot_share_a_place(model, tmp_path):
    with (
        claiming([out := tmp_path / "a.safetensors"], False),
        pytest.raises(UserError, match="Another command"),
    ):
        export(model, "safetensors", out)


def test_the_bundled_model_is_small_credited_and_draws_each_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = load("demo", "cpu")
    pixels = model.generate(["0:daisy", "0:tulips"]).float()
    assert pixels.shape == (2, 3, 256, 256) and (pixels[0] - pixels[1]).abs().mean() > 10
    assert reading.DEMO.stat().st_size < 8e6 and list(model.networks) == ["encoder"]
    assert "CC-BY" in reading.DEMO.with_name("CREDITS.txt").read_text(encoding="utf-8")
    assert "CC BY 2.0" in str(load(export(model, "safetensors", "shared.safetensors")).about)
    assert b"CC-BY" in credits_of({"origin": model.about})["CREDITS.txt"] and not credits_of(
        {"licence": "MIT"}
    )


def test_credits_follow_the_demos_weights_whatever_a_licence_says(model, tmp_path, monkeypatch):
    owed = {"CREDITS.txt": reading.DEMO.with_name("CREDITS.txt").read_bytes()}
    assert not credits_of({"licence": load(reading.DEMO).about["licence"]})
    model.about["licence"] = "Other words."
    monkeypatch.setattr(reading, "DEMO", export(model, "safetensors", tmp_path / "bundled.safetensors"))
    copy = shutil.copy(reading.DEMO, tmp_path / "copy.safetensors")
    assert credits_of(load(export(copy, "safetensors", tmp_path / "shared.safetensors")).about) == owed
    assert (export(copy, "hub", tmp_path / "hub") / "CREDITS.txt").read_bytes() == owed["CREDITS.txt"]
