"""An unpickler that cannot import or call anything. Stand-ins take the place of what a pickle names.

`pickle.Unpickler` can be told which names to refuse, but it still lets a file set attributes on
allowed objects, hash costly keys and size the memo. Following the opcodes here allows none of that.
"""

import math
import pickletools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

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
    """Return what `builders` makes of a call to this name, or else an inert record of the call."""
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
    """Decode an array. Text and complex numbers are no part of a network, and come back empty."""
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
    """Stand in for an object saved along with the source of its class. The source is dropped unread."""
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


MAX_OPCODES = 2_000_000  # a tensor takes about 25 however large it is, and a module about 100

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINSTRING", "BINSTRING"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


def unpickle(
    file: IO[bytes], persistent: Callable[[Any], Any] | None = None, builders: Builders = BUILDERS
) -> Any:
    """Read the next pickle in `file`. `persistent` fetches what is stored outside it. Sets become lists."""
    machine = _Machine(persistent, builders)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count > MAX_OPCODES:
            raise ValueError(f"it has more than {MAX_OPCODES:,} parts, far more than any model")
        machine.run(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, persistent: Callable[[Any], Any] | None, builders: Builders) -> None:
        self.persistent, self.builders = persistent, builders
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = self.stack[-1]
            case "MARK":
                self.marks.append(len(self.stack))
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if opcode == "SETITEM" else None)
                if isinstance(self.stack[-1], dict):
                    self.stack[-1].update(zip(map(_key, items[::2]), items[1::2], strict=True))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1 if opcode == "APPEND" else None)
                if isinstance(self.stack[-1], list):
                    self.stack[-1].extend(items)
            case "BUILD":
                state = self.stack.pop()
                set_state(self.stack[-1], state)
            case "POP" | "POP_MARK":
                self._take(1 if opcode == "POP" else None)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                self.stack.append(argument if opcode in _LITERALS else self._value(opcode, argument))

    def _value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self.memo[argument]
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                return _CONSTANTS[opcode]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "FROZENSET":
                return tuple(self._take())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(opcode[-1])))
            case "GLOBAL":
                return Global(argument.replace(" ", ".", 1))
            case "STACK_GLOBAL":
                return Global(".".join(part[:200] for part in self._take(2)))
            case "REDUCE" | "NEWOBJ":
                function, args = self._take(2)
                return call(function, args, self.builders)
            case "NEWOBJ_EX":
                function, args, _ = self._take(3)
                return call(function, args, self.builders)
            case "BINPERSID" if self.persistent is not None:
                return self.persistent(self.stack.pop())
        raise ValueError(f"it uses the pickle instruction {opcode}, which model files do not")

    def _take(self, count: int | None = None) -> list[Any]:
        """Pop the top `count` values, or all of them since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("its pickle instructions are out of order")
        taken, self.stack[start:] = self.stack[start:], []
        return taken


def _key(key: Any) -> Any:
    """Check a dict's key. Hashing nested tuples, or numbers chosen to collide, could take for ever."""
    plain = key is None or isinstance(key, str) or (isinstance(key, int) and abs(key) < 2**32)
    return key if plain else Instance("key", (key,))
