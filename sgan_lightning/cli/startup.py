"""A quick start for commands that read plugins' signatures and train nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from types import ModuleType

# Lightning imports these at once, but uses them only to train. They bring in torchvision, SciPy,
# Matplotlib, SymPy and Triton, which take longer than all else together.
_ONLY_FOR_TRAINING = ("torchmetrics", "torch._dynamo", "torch.utils.flop_counter")


class _Placeholder(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__spec__, self.__version__ = ModuleSpec(name, None), version(name.partition(".")[0])

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {"__init__": lambda *_, **__: None})


@contextmanager
def reading_signatures() -> Iterator[None]:
    """Give Lightning placeholders for its slow imports. Torch and plugins get the real modules."""
    gc.disable()  # imports make many objects and little garbage
    try:
        import_module("torch")
        skipped = [name for name in _ONLY_FOR_TRAINING if name not in sys.modules]
        sys.modules.update({name: _Placeholder(name) for name in skipped})
        try:
            import_module("lightning")
        finally:
            for name in skipped:
                del sys.modules[name]
        yield
    finally:
        gc.freeze()  # or the collections at exit would walk them all
        gc.enable()
