"""An unpickler that cannot import or call anything.

`pickle.Unpickler` can be told which names to refuse, but it still lets a file set attributes on
allowed objects, hash costly keys and size the memo. Following the opcodes here allows none of that.
"""

import pickletools
from collections.abc import Callable
from typing import IO, Any

from sgan_lightning.models.pickles.stand_ins import BUILDERS, Builders, Global, Instance, call, set_state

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
    """The next pickle in `file`. `persistent` fetches what is stored outside it. Sets become lists."""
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
        """The top `count` values, or all of them since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("its pickle instructions are out of order")
        taken, self.stack[start:] = self.stack[start:], []
        return taken


def _key(key: Any) -> Any:
    """Check a dict's key. Hashing nested tuples, or numbers chosen to collide, could take for ever."""
    plain = key is None or isinstance(key, str) or (isinstance(key, int) and abs(key) < 2**32)
    return key if plain else Instance("key", (key,))
