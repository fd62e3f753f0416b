"""ONNX, for running a generator without Python or PyTorch: as one graph, or as mapping and synthesis."""

import json
import logging
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder, replacing
from sgan_lightning.interfaces import Format, Snapshot, StyleGenerator
from sgan_lightning.latent import Direction, latents_of, open_directions
from sgan_lightning.latent.editing import move
from sgan_lightning.models import Model, has_label_vectors
from sgan_lightning.models.exporting import credits_of, halved, licences_of, write_folder
from sgan_lightning.models.layers import layer_groups
from sgan_lightning.models.native import HEADER, header_of

OPSET = 18
TOLERANCE, HALF_TOLERANCE = 1, 2  # levels of a pixel
Inputs = dict[str, Tensor]


class OnnxFormat(Format):
    """An .onnx graph from z, a class or label, and psi to images, for any batch size. Written only.

    Args:
        half: Store the large weights as float16, which halves their size.
    """

    def __init__(self, *, half: bool = False) -> None:
        if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
            raise UserError("Exporting to ONNX needs an extra. In your clone, run: pip install '.[onnx]'")
        self.half = half

    def write(self, snapshot: Snapshot, path: Path) -> None:
        model = Model.from_snapshot(snapshot)
        graph = self._trace(Sampler(model), _inputs(model, range(2), 1.0))
        graph.metadata_props.add(key=HEADER, value=json.dumps(header_of(snapshot)))
        graph.metadata_props.add(key="fingerprint", value=model.fingerprint)
        content = graph.SerializeToString()
        self._check(model, [content])
        with replacing(path) as scratch:
            scratch.write_bytes(content)

    def _trace(self, sampler: "Sampler", inputs: Inputs) -> Any:
        say(f"Tracing the graph from {', '.join(inputs)} to {sampler.output}.")
        batch = torch.export.Dim("batch")
        # The exporter warns about its own workings, and `_check` verifies the result.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), ExitStack() as restore:
            restore.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.WARNING)
            program = torch.onnx.export(
                sampler.eval(),
                kwargs={"inputs": inputs},
                input_names=list(inputs),
                output_names=[sampler.output],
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
        if self.half:
            _halve(graph)
        return proto

    @torch.no_grad()
    def _check(self, model: Model, graphs: Iterable[bytes]) -> None:
        """Run graphs in turn, and compare with PyTorch on other inputs and batch sizes than were traced."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        sessions = [onnxruntime.InferenceSession(each, options, ["CPUExecutionProvider"]) for each in graphs]
        errors = []
        for seeds, psi in ((range(2, 3), 1.0), (range(3, 6), 0.6)):
            inputs = _inputs(model, seeds, psi) | {"label": model.labels(seeds)}
            known = {name: value.numpy() for name, value in inputs.items()}
            for session in sessions:
                feed = {each.name: known[each.name] for each in session.get_inputs()}
                (known[session.get_outputs()[0].name],) = session.run(None, feed)
            expected = model.forward(inputs["z"], inputs["label"], psi=psi if model.has_w else 1)
            errors.append((torch.from_numpy(known["image"]) - expected).abs().max())
        levels = 127.5 * float(torch.stack(errors).max())
        if not levels <= (HALF_TOLERANCE if self.half else TOLERANCE):
            raise UserError(
                f"The ONNX graph's images differ from PyTorch's by {levels:.2g} of their 255 levels, so it "
                "was not written." + " Try without --half." * self.half
            )
        say(f"onnxruntime draws the same images as PyTorch, to within {levels:.2g} of their 255 levels.")


class SplitOnnxFormat(OnnxFormat):
    """A folder with mapping.onnx, synthesis.onnx and model.json, so that an application can steer w.

    Args:
        directions: The directions to include, or their files, or folders of those.
    """

    def __init__(
        self, *, half: bool = False, directions: Iterable[Direction | str | Path] | str | Path = ()
    ) -> None:
        super().__init__(half=half)
        self.directions = directions

    def write(self, snapshot: Snapshot, path: Path) -> None:
        write_folder(out_folder(path), self.files(Model.from_snapshot(snapshot)))

    def files(self, model: Model) -> dict[str, bytes]:
        """Make and check the content of each file."""
        files = {"model.json": json.dumps(self.describe(model)).encode(), **credits_of(model.about)}
        inputs, traced = _inputs(model, range(2), 1.0, label=True), {}
        if model.has_w:
            traced["mapping.onnx"] = self._trace(mapping := Sampler(model, "ws"), inputs)
            inputs = {"ws": mapping(inputs)}
        traced["synthesis.onnx"] = self._trace(Sampler(model), inputs)
        graphs = {name: graph.SerializeToString() for name, graph in traced.items()}
        self._check(model, graphs.values())
        return graphs | files

    def describe(self, model: Model) -> dict[str, Any]:
        """Gather what an application needs besides the graphs."""
        generator, sample = model.generator, model.label_sample
        groups = layer_groups(generator) if isinstance(generator, StyleGenerator) else {}
        return asdict(model.spec) | {
            "z_dim": generator.z_dim,
            "layers": {name: list(rows) for name, rows in groups.items()},
            "label_sample": None if sample is None else _listed(sample),
            "directions": [_direction(model, each) for each in open_directions(model, self.directions)],
            "fingerprint": model.fingerprint,
            "licences": licences_of(model.about),
        }


class Sampler(nn.Module):
    """A graph's interface, from z or ws to the `output` ws or image. It lacks inputs that have no effect."""

    def __init__(self, model: Model, output: str = "image") -> None:
        super().__init__()
        self.generator, self.output = model.generator, output
        estimated = model.estimates_centres()
        self.centres = model.w_centre(model.labels(range(model.spec.num_classes))) if estimated else None

    def forward(self, inputs: Inputs) -> Tensor:
        generator: Any = self.generator
        if "ws" in inputs:
            return generator.synthesize(inputs["ws"], noise="const")
        z = inputs["z"]
        labels = inputs["label"] if "label" in inputs else z.new_zeros(z.shape[0], generator.spec.num_classes)
        if "class" in inputs:
            labels = labels.scatter(1, inputs["class"][:, None], 1)
        if not isinstance(generator, StyleGenerator):
            return generator(z, labels)
        w = generator.map(z, labels)
        if (centre := generator.own_centre(w, labels)) is None:
            centre = generator.w_centre(labels) if self.centres is None else labels @ self.centres
        ws = generator.broadcast(centre + inputs["psi"][:, None] * (w - centre))
        return ws.contiguous() if self.output == "ws" else self({"ws": ws})


def _inputs(model: Model, seeds: range, psi: float, label: bool = False) -> Inputs:
    """With `label`, classes too are given as vectors, which can mix them."""
    inputs = {"z": model.latents(seeds)}
    if has_label_vectors(model.about) or (label and model.spec.classes):
        inputs["label"] = model.labels(seeds)
    elif model.spec.classes:
        inputs["class"] = model.labels(seeds).argmax(1)
    if model.has_w:
        inputs["psi"] = torch.full([len(seeds)], psi)
    return inputs


def _halve(graph: Any) -> None:
    """Store the large weights as float16, behind casts that a runtime folds when it loads the graph."""
    from onnx import TensorProto, helper, numpy_helper

    for weight in graph.initializer:
        if (stored := halved(torch.tensor(numpy_helper.to_array(weight)))).dtype == torch.float16:
            name = f"{weight.name}.half"
            graph.node.insert(0, helper.make_node("Cast", [name], [weight.name], to=TensorProto.FLOAT))
            weight.CopyFrom(numpy_helper.from_array(stored.numpy(), name))


def _direction(model: Model, direction: Direction) -> dict[str, Any]:
    """Describe a direction as one step to add to z, or to all the rows of ws."""
    start = latents_of(model, [0])
    end = move(model, start, direction, 1)
    if end.z is not None:
        return {"name": direction.name, "moves": "z", "step": _listed(direction.vector)}
    if direction.in_z:
        raise UserError(
            f"'{direction.name}' is a direction in Z for only some layers, which cannot be exported."
        )
    return {"name": direction.name, "moves": "ws", "step": _listed(end.inputs[0] - start.inputs[0])}


def _listed(values: Tensor) -> list[Any]:
    return values.double().round(decimals=6).tolist()
