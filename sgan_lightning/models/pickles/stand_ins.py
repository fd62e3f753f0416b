"""What takes the place of the classes and functions that a pickle names."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Global:
    """A class, function or constant, by name alone: "torch.float32"."""

    name: str


@dataclass(eq=False)
class Instance:
    """An object that was not built: the name of its class, and what the class would have been given."""

    name: str
    args: tuple[Any, ...] = field(default=(), repr=False)
    state: Any = field(default=None, repr=False)


Builders = Mapping[str, Callable[..., Any]]


def call(function: Any, args: Any, builders: Builders) -> Any:
    """What `builders` makes of a call to this name, or else an inert record of the call."""
    if not isinstance(args, tuple):
        raise ValueError("its pickle instructions are out of order")
    name = function.name if isinstance(function, Global) else ""
    # NumPy's modules differ between its versions, and dill names the compiled one.
    builder = builders.get(
        name.replace("numpy.core.", "numpy._core.").replace("_multiarray_umath", "multiarray")
    )
    return Instance(name, args) if builder is None else builder(*args)


def set_state(target: Any, state: Any) -> None:
    if isinstance(target, Instance):
        target.state = state
    elif isinstance(target, Tensor):  # a NumPy array, which is pickled empty and then filled
        _, shape, dtype, fortran, data = state
        target.data = _array(data, dtype, shape, "F" if fortran else "C")


def _tensor(
    storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Tensor:
    tensor = storage.as_strided(shape, strides, offset)  # which checks the storage's bounds
    if math.prod(shape) > max(len(storage), 2**16):
        raise ValueError(f"a tensor claims {math.prod(shape):,} values but stores {len(storage):,}")
    return tensor


def _module(name: str, *_: Any) -> Global:
    return Global(name[:200])


def _attribute(owner: Any, name: Any, *_: Any) -> Global | Instance:
    """dill spells some names as an attribute of an imported module."""
    if isinstance(owner, Global) and isinstance(name, str):
        return Global(f"{owner.name[:200]}.{name[:200]}")
    return Instance("getattr", (owner, name))


def _dtype(code: str, *_: Any) -> Instance:
    if not re.fullmatch(r"[biufcSU]\d+", code):
        raise ValueError("it holds a NumPy array of objects, which could be anything")
    return Instance("numpy.dtype", (code,))


def _numbers(data: bytes | str, dtype: Instance) -> np.ndarray:
    """Text and complex numbers are no part of a network, and come back empty."""
    code, order = dtype.args[0], dtype.state[1]
    if not re.fullmatch(r"[biuf][1248]", code):
        return np.zeros(0)
    data = data.encode("latin-1") if isinstance(data, str) else data  # as Python 2 wrote it
    return np.frombuffer(data, (">" if order == ">" else "<") + code).astype(code)


def _array(data: bytes, dtype: Instance, shape: tuple[int, ...], order: Any) -> Tensor:
    numbers = _numbers(data, dtype)
    return torch.from_numpy(numbers.reshape(shape, order=order) if numbers.size else numbers)


def _scalar(dtype: Instance, data: bytes) -> Any:
    numbers = _numbers(data, dtype)
    return numbers.item() if numbers.size else None


def _dill_array(constructor: Any, args: Any, state: Any, *_: Any) -> Tensor:
    set_state(array := torch.empty(0), state)
    return array


def _with_source(description: dict[str, Any]) -> Instance:
    """An object saved along with the source of its class. The source is dropped unread."""
    return Instance(description["class_name"][:200], state=description["state"])


BUILDERS: Builders = {
    "collections.OrderedDict": lambda *_: {},
    "dnnlib.util.EasyDict": lambda *_: {},
    "__builtin__.bytes": lambda *_: b"",
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda function, _, args, *__: call(function, args, BUILDERS),
    "torch_utils.persistence._reconstruct_persistent_obj": _with_source,
    "numpy.dtype": _dtype,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.multiarray._reconstruct": lambda *_: torch.empty(0),
    "numpy._core.numeric._frombuffer": _array,
    "dill._dill._create_array": _dill_array,
    "dill._dill._import_module": _module,
    "dill._dill._get_attr": _attribute,
    "builtins.getattr": _attribute,
}
