import json
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from evaluation.toys import Linear, fakes_of, write_images
from sgan_lightning import registry
from sgan_lightning.cli.experiments import evaluate as command
from sgan_lightning.config import schema
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import evaluate
from sgan_lightning.evaluation.reporting import as_json, as_text
from sgan_lightning.files import cache_dir
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.interfaces.metric import Metric
from sgan_lightning.models import load, save


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def model(labelled, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    settings = {"z_dim": 8, "w_dim": 8, "channel_max": 8, "mapping_layers": 1}
    generator = schema.build("generators", "stylegan2", settings, labelled.spec)
    registry.load("formats", "safetensors")().write(Snapshot(labelled.spec, save(generator)), path)
    return path


@pytest.mark.parametrize("name", registry.names("metrics"))
def test_every_metric_builds_from_its_documented_defaults(name):
    assert isinstance(schema.build("metrics", name, {"samples": 100}), Metric)
    assert all(parameter.help for parameter in schema.parameters(registry.load("metrics", name)).values())


def test_json_holds_every_score_and_nothing_else(model, folder, resnet_weights, tmp_path):
    features, weights = resnet_weights
    names = ["fd", "precision_recall", "memorization"]
    output = run(
        *(model, "--data", folder, "--metrics", ",".join(names), "--features", features),
        *("--samples", 6, "--repeats", 2, "--out", tmp_path, "--json", "data.max_images=8"),
        *(f"{name}.weights={weights}" for name in names),
    )
    scores = json.loads(output)["metrics"]
    assert list(scores) == ["fd_test_resnet", "precision", "recall", "memorization"]
    assert scores["fd_test_resnet"]["value"] > 0 and scores["fd_test_resnet"]["spread"] > 0
    assert (
        scores["recall"]["protocol"].items() >= {"samples": 6, "reference_samples": 8, "repeats": 2}.items()
    )
    assert Image.open(tmp_path / "memorization.png").height == 20 + 6 * 128


def test_a_picture_is_never_written_among_the_real_images(model, folder, resnet_weights):
    features, weights = resnet_weights
    options = "--metrics", "memorization", "--features", features, "--samples", 6, "--out", folder
    run(model, "--data", folder, *options, f"memorization.weights={weights}")
    assert not list(Path(folder).rglob("memorization.png"))
    assert list(cache_dir("pictures").glob("*/memorization.png"))


def test_a_picture_is_replaced_only_when_asked(model, folder, resnet_weights, tmp_path):
    features, weights = resnet_weights
    options = "--metrics", "memorization", "--features", features, "--samples", 6, "--out", tmp_path
    arguments = model, "--data", folder, *options, f"memorization.weights={weights}"
    (picture := tmp_path / "memorization.png").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        run(*arguments)
    assert picture.read_text() == "mine"
    run(*arguments, "--overwrite")
    assert Image.open(picture).width > 5 * 128


def test_a_network_that_the_model_was_trained_against_is_marked(model, folder, resnet_weights):
    features, weights = resnet_weights
    trained = load(model, "cpu")
    for backbone, flattered in (("test_resnet.r160_in1k", True), ("resnet18.a1_in1k", False)):
        trained.about["config"] = {"discriminator": {"backbones": {"cnn": {"model": backbone}}}}
        scores = evaluate(trained, folder, {"fd": {"weights": weights}}, features=features, samples=6)
        assert as_json(scores["fd_test_resnet"])["flattered"] is flattered
        assert ("used in training" in as_text(scores["fd_test_resnet"])) is flattered


def test_a_model_and_its_saved_images_score_alike(model, folder, labelled, resnet_weights, tmp_path):
    features, weights = resnet_weights
    images = write_images(tmp_path / "fakes", fakes_of(load(model, "cpu").generator, labelled, 6))
    scores = evaluate(model, folder, {"fd": {"weights": weights}}, features=features, samples=6, device="cpu")
    table = run(images, "--data", folder, "--features", features, "--device", "cpu", f"fd.weights={weights}")
    name, value = table.splitlines()[1].split()[:2]
    assert float(value) == pytest.approx(scores[name].value, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metrics", "fdi"], "Did you mean"),
        (["--metrics", ","], "at least one metric"),
        (["--samples", "1"], "fd.samples"),
        (["--samples", "1000000000"], "past the limit of 1,000,000"),
        (["fd.sample=3"], "Did you mean 'samples'"),
        (["ppl.crop=true"], "not among --metrics"),
        (["fd"], "METRIC.SETTING=VALUE"),
        (["data.fit=stretch"], r"data\.fit: got 'stretch'"),
        (["--metrics", "equivariance"], r"Fourier input.*generator\.input=fourier\.$"),
    ],
)
def test_mistakes_are_explained(model, folder, arguments, message):
    with pytest.raises(UserError, match=message):
        run(model, "--data", folder, *arguments)


def test_the_protocol_records_the_precision_and_the_range_of_deep_values(
    model, pixels, resnet_weights, tmp_path
):
    features, weights = resnet_weights
    np.save(floats := tmp_path / "floats.npy", pixels.permute(0, 2, 3, 1).numpy() / np.float32(127.5) - 1)
    np.save(plain := tmp_path / "bytes.npy", pixels.permute(0, 2, 3, 1).numpy())

    def protocol(subject, reals):
        scores = evaluate(
            subject, reals, {"fd": {"weights": weights}}, features=features, samples=4, device="cpu"
        )
        return scores["fd_test_resnet"].protocol

    assert protocol(Linear(), plain)["precision"] == "float32"
    assert not {"range", "reference_range"} & set(protocol(plain, plain))
    assert list(protocol(floats, plain)["range"].values()) == [[-1, 1]]
    assert list(protocol(plain, floats)["reference_range"].values()) == [[-1, 1]]
