import json
from pathlib import Path

import pytest
import torch

from conformance import assert_matches
from formats.assembling import small_generator
from sgan_lightning import edit, registry
from sgan_lightning.config import schema
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, StyleGenerator
from sgan_lightning.latent import Direction
from sgan_lightning.models import Model, export
from sgan_plugins.formats import onnx

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow

NARROW = {"z_dim": 8, "w_dim": 8, "mapping_layers": 1, "channel_base": 64, "channel_max": 8}
SHALLOW = {"layers": 3, "head_layers": 3, "stem_resolution": 4}
CASES = [(name, {}, ("cat", "dog", "owl")) for name in registry.names("generators")]
CASES += [("stylegan3", {"kernel": 1, "radial_filters": True}, ())]


@pytest.mark.parametrize(("name", "settings", "classes"), CASES)
def test_every_generator_runs_in_onnxruntime_at_any_batch(tmp_path, name, settings, classes):
    cls = registry.load("generators", name)
    known = schema.parameters(cls)
    small = {key: value for key, value in (NARROW | SHALLOW).items() if key in known}
    generator = cls(ImageSpec(3, 8, 8, classes), **small | settings).eval().requires_grad_(False)
    for value in (*generator.parameters(), *(b for key, b in generator.named_buffers() if "w_avg" in key)):
        value += 0.01 * torch.randn_like(value)
    model = Model(generator)
    path = export(model, "onnx", tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(path)
    z, labels = model.latents(range(5)), model.labels(range(5))
    psi = [1, 0.5, 0, -1, 1.5] if isinstance(generator, StyleGenerator) else [1] * 5
    feed = {"z": z.numpy()}
    if classes:
        feed["class"] = labels.argmax(1).numpy()
    if isinstance(generator, StyleGenerator):
        feed["psi"] = torch.tensor(psi).numpy()
    assert [each.name for each in session.get_inputs()] == list(feed)
    expected = torch.cat([model.forward(z[[row]], labels[[row]], psi=psi[row]) for row in range(5)])
    assert_matches(torch.from_numpy(session.run(["image"], feed)[0]), expected)

    header = json.loads(session.get_modelmeta().custom_metadata_map["sgan_lightning"])
    assert header["spec"]["classes"] == list(classes)
    for source in (onnx.__file__, torch.__file__):
        assert str(Path(source).parents[1]).encode() not in path.read_bytes()


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    faithful = onnx.Sampler.forward
    monkeypatch.setattr(onnx.Sampler, "forward", lambda self, inputs: faithful(self, inputs) + 0.1)
    with pytest.raises(UserError, match="differ from PyTorch"):
        export(Model(small_generator(side=4)), "onnx", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_of_label_vectors_takes_one(tmp_path):
    model = Model(small_generator(("0", "1"), side=(8, 4)), {"label_sample": [[5, 45.5], [21, 0.25]]})
    session = onnxruntime.InferenceSession(export(model, "onnx", tmp_path / "model.onnx"))
    z, label = model.latents([0]), torch.tensor([[3, 7.5]])
    (image,) = session.run(None, {"z": z.numpy(), "label": label.numpy(), "psi": torch.tensor([0.7]).numpy()})
    assert_matches(torch.from_numpy(image), model.forward(z, label, psi=0.7))


def test_the_manuals_example_runs_on_a_conditional_model(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "models-and-formats.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    export(model := Model(small_generator(("cat", "dog"), side=4)), "onnx", "faces.onnx")
    exec(page.partition("```python\n")[2].partition("```")[0], names := {})
    expected = model.forward(model.latents([0]), model.labels([0], 0), psi=0.7)
    assert_matches(torch.from_numpy(names["image"]), expected)


def test_the_manuals_application_steers_a_split_model_of_half_the_size(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "models-and-formats.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    model = Model(small_generator(("cat", "dog"), channel_base=512, channel_max=64), {"config": {}})
    direction = Direction(name="smile", vector=torch.randn(8), layers=[1, 2], model=model.fingerprint)
    folder = export(model, "onnx-split", "pets", half=True, directions=direction.save("smile.npz"))
    weights = sum(each.numel() for each in model.generator.parameters())
    assert (folder / "synthesis.onnx").stat().st_size < 2.5 * weights
    exec(page.split("```python\n")[2].partition("```")[0], names := {})
    expected = model.synthesize(edit(model, direction, [0], 2, label={"cat": 3, "dog": 1}, psi=0.7).ws)
    assert (torch.from_numpy(names["image"]) - expected).abs().max() < 2 / 127.5
