"""ONNX, for running a generator without Python or PyTorch."""

import json
import logging
import warnings
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing
from sgan_lightning.interfaces import Format, Snapshot, StyleGenerator
from sgan_lightning.models import Model, has_label_vectors
from sgan_lightning.models.native import HEADER, header_of

OPSET = 18
TOLERANCE = 1 / 127.5  # one level of a pixel


class OnnxFormat(Format):
    """An .onnx graph from z, a class or label, and psi to images, for any batch size. Written only."""

    def write(self, snapshot: Snapshot, path: Path) -> None:
        if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
            raise UserError("Exporting to ONNX needs an extra. In your clone, run: pip install '.[onnx]'")
        model = Model.from_snapshot(snapshot)
        say("Tracing the generator for ONNX.")
        graph = _trace(model)
        graph.metadata_props.add(key=HEADER, value=json.dumps(header_of(snapshot)))
        graph.metadata_props.add(key="fingerprint", value=model.fingerprint)
        content = graph.SerializeToString()
        _check(model, content)
        with replacing(path) as scratch:
            scratch.write_bytes(content)


class Sampler(nn.Module):
    """The graph's interface. An input that would have no effect on this model is left out."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.generator = model.generator
        estimated = model.estimates_centres()
        self.centres = model.w_centre(model.labels(range(model.spec.num_classes))) if estimated else None

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        generator, z = self.generator, inputs["z"]
        labels = inputs["label"] if "label" in inputs else z.new_zeros(z.shape[0], generator.spec.num_classes)
        if "class" in inputs:
            labels = labels.scatter(1, inputs["class"][:, None], 1)
        if not isinstance(generator, StyleGenerator):
            return generator(z, labels)
        w = generator.map(z, labels)
        if (centre := generator.own_centre(w, labels)) is None:
            centre = generator.w_centre(labels) if self.centres is None else labels @ self.centres
        w = centre + inputs["psi"][:, None] * (w - centre)
        return generator.synthesize(generator.broadcast(w), noise="const")


def _inputs(model: Model, seeds: range, psi: float) -> dict[str, Tensor]:
    inputs = {"z": model.latents(seeds)}
    if has_label_vectors(model.about):
        inputs["label"] = model.labels(seeds)
    elif model.spec.classes:
        inputs["class"] = model.labels(seeds).argmax(1)
    if isinstance(model.generator, StyleGenerator):
        inputs["psi"] = torch.full([len(seeds)], psi)
    return inputs


def _trace(model: Model) -> Any:
    inputs, batch = _inputs(model, range(2), 1.0), torch.export.Dim("batch")
    # The exporter warns about its own workings, and `_check` verifies the result.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        program = torch.onnx.export(
            Sampler(model).eval(),
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["image"],
            dynamic_shapes={"inputs": {name: {0: batch} for name in inputs}},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto: Any = program.model_proto
    graph = proto.graph
    values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
    for part in (proto, graph, *graph.node, *values):  # each holds a stack trace, full of local paths
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return proto


@torch.no_grad()
def _check(model: Model, content: bytes) -> None:
    """Compare with PyTorch on other latents, classes, psi and batch sizes than were traced."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    errors = []
    for seeds, psi in ((range(2, 3), 1.0), (range(3, 6), 0.6)):
        inputs = _inputs(model, seeds, psi)
        (drawn,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        expected = model.forward(inputs["z"], model.labels(seeds), psi=psi if "psi" in inputs else 1)
        errors.append((torch.from_numpy(drawn) - expected).abs().max())
    if not (error := float(torch.stack(errors).max())) <= TOLERANCE:
        raise UserError(
            f"The ONNX graph's images differ from PyTorch's by {error:.2g}, so it was not written."
        )
    say(f"onnxruntime draws the same images as PyTorch, to within {error * 127.5:.2g} of their 255 levels.")
