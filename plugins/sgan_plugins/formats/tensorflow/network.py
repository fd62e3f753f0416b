"""A pickled TensorFlow-era network: its arguments, and its variables in PyTorch's layout."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Stage
from sgan_lightning.models.pickles import Instance
from sgan_plugins.formats.shapes import State, grown_to, renamed


@dataclass(frozen=True)
class TensorFlowNetwork:
    arguments: dict[str, Any]
    variables: State  # its own and its components'

    @classmethod
    def of(cls, pickled: Instance) -> Self:
        parts = [*pickled.state.get("components", {}).values(), pickled]  # its own `lod` is the one in force
        arguments: dict[str, Any] = {}
        variables: State = {}
        for part in parts:
            arguments |= {
                key: value for key, value in part.state["static_kwargs"].items() if type(key) is str
            }
            variables |= {
                name[:200]: torch.as_tensor(_plain(value)) for name, value in part.state["variables"]
            }
        return cls(arguments, _square_scopes(variables))

    def require(self, **usual: Any) -> None:
        """Refuse the papers' ablations, which would load without complaint and draw wrong images."""
        for name, value in usual.items():
            found = self.arguments.get(name, value)
            if (list(found) if isinstance(found, tuple) else found) != value:
                raise UserError(f"The model was built with another {name} than the paper's, {value}.")

    def weights(self, rules: Mapping[str, str]) -> State:
        """Kernels go from [kh, kw, in, out] to [out, in, kh, kw], and dense weights are transposed."""
        state = {}
        for name, value in self.variables.items():
            if re.fullmatch(r"noise\d+", name):
                value = value[0, 0]
            elif name.endswith("/const"):
                value = value[0]
            elif name.endswith("weight") and value.ndim > 1:
                value = value.permute(3, 2, 0, 1) if value.ndim == 4 else value.T
            if name != "lod":
                state[self._with_resolution(name)] = value
        return renamed(state, rules)

    def stage(self) -> State:
        """`lod` counts the halvings still to be undone; its fraction is what remains of a fade."""
        remaining, halvings = math.modf(float(self.variables.get("lod", 0)))
        return grown_to(Stage(self.arguments["resolution"] >> int(halvings), 1 - remaining))

    def _with_resolution(self, name: str) -> str:
        """8x8/Conv0 becomes b8/Conv0, and in a 32 px network ToRGB_lod2 becomes b8/ToRGB."""
        if match := re.fullmatch(r"(\w+)_lod(\d+)(/.*)", name):
            return f"b{self.arguments['resolution'] >> int(match[2])}/{match[1]}{match[3]}"
        return re.sub(r"^(\d+)x\d+/", r"b\1/", name)


def _square_scopes(variables: State) -> State:
    """Some forks name blocks by their grids, 3x5, 6x10 and so on. These become 4x4, 8x8 and so on."""
    scopes = {name: re.match(r"(\d{1,5})x\d{1,5}(/.*)", name) for name in variables}
    heights = sorted({int(scope[1]) for scope in scopes.values() if scope})
    sides = {height: 4 << level for level, height in enumerate(heights[:16])}
    return {
        "{0}x{0}{1}".format(sides[int(scope[1])], scope[2]) if scope else name: variables[name]
        for name, scope in scopes.items()
    }


def _plain(value: Any) -> Tensor | float:
    return value if isinstance(value, Tensor) else float(value)
