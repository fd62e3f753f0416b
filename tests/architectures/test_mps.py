"""The networks use only operators that PyTorch implements for a Mac's GPU, going by its own table of them."""

from importlib.resources import files

import pytest
import torch
import yaml

from sgan_lightning import nn
from sgan_lightning.config import schema
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.nn.watching import OperatorMode, tensors_in

SPEC, WIDTHS = ImageSpec(3, 16, 16, ("a", "b")), {"channel_base": 64, "channel_max": 8}
PAIRS = {"stylegan3": "stylegan2", "stylegan-xl": "san-stylegan2"}


@pytest.fixture(scope="module")
def on_mps():
    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def has_kernel(entry):
        backends = str(list(entry.get("dispatch", ["Composite"])))
        if "structured_delegate" in entry and "MPS" not in backends.replace("SparseMPS", ""):
            return has_kernel(entries[entry["structured_delegate"]])
        return "MPS" in backends.replace("SparseMPS", "") or "Composite" in backends

    return {name for name, entry in entries.items() if has_kernel(entry)}


class Operators(OperatorMode):
    """Notes the operators that run off the CPU, those within our own included."""

    def __init__(self):
        super().__init__()
        self.names, self.dtypes = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "sgan":
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)
        result = operator(*args, **kwargs or {})
        if dtypes := {x.dtype for x in tensors_in(result) if x.is_meta}:
            self.names.add(operator.name().removeprefix("aten::"))
            self.dtypes |= dtypes
        return result


@pytest.mark.parametrize("name", ["pggan", "stylegan", "stylegan2", "stylegan3", "stylegan-xl", "fast"])
def test_a_penalised_step_needs_nothing_that_mps_lacks(name, on_mps):
    depth = {"layers": 3} if name in PAIRS else {}
    G = schema.build("generators", name, WIDTHS | depth, SPEC).to("meta")
    D = schema.build("discriminators", PAIRS.get(name, name), WIDTHS, SPEC).to("meta")
    z, labels = torch.empty(4, G.z_dim, device="meta", requires_grad=True), torch.empty(4, 2, device="meta")
    with Operators() as seen:
        score = D(G(z, labels), labels).score
        (score.sum() + nn.input_gradient(score, z).square().sum()).backward()
    assert "convolution_backward" in seen.names and torch.float64 not in seen.dtypes
    assert not seen.names - on_mps
