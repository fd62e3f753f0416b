"""Turns batches of latents into pixels, as quickly as the device allows.

Every picture is drawn by a `Drawer`. On a CPU, and at full precision, it simply calls the generator.
In half precision on a GPU, a longer job replays a CUDA graph and a very long one may be compiled.
Each of the three is first checked against the plainer route, on the user's own card.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, pairwise
from typing import Any, Literal, TypeAlias, get_args

import torch
from torch import Tensor

from sgan_lightning.console import say, warn
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.graphs import Call, CudaRecorder, Graph, call_compiled, call_eagerly, cause_of
from sgan_lightning.images import to_bytes
from sgan_lightning.interfaces import Clock, Generator
from sgan_lightning.models.layers import NoiseMaps, draw_maps, parse_noise, using_maps
from sgan_lightning.nn import full_precision, relative_error, require_accurate, require_close
from sgan_lightning.nn.precision import half_dtype

Precision: TypeAlias = Literal["auto", "full"]
Draw: TypeAlias = Callable[..., Tensor]

FULL = "float32"
MOST_HALF_ERROR = 0.05  # relative to the float32 images; bfloat16 rounds each value by up to 0.004
CAPTURE_BATCHES = 16  # capturing and checking a graph costs several batches
BURST_SECONDS = 0.5
COMPILE_SECONDS = 300  # a shorter job would not win back the time that compiling takes


def synthesize(
    generator: Generator, ws: Tensor, noise: str, maps: NoiseMaps, call: Call = call_eagerly
) -> Tensor:
    """Draw float images from ws. They are differentiable in ws and in `maps`, a latent's own noise."""
    mode = parse_noise(generator, noise)
    if isinstance(mode, dict):
        maps = {**maps, **draw_maps(generator, mode, len(ws))}
        mode = "const"
    with using_maps(generator, maps):
        return call(_from_ws, generator, ws, mode)


def _from_ws(generator: Any, ws: Tensor, noise: str) -> Tensor:
    return generator.synthesize(ws, noise=noise)


def _from_z(generator: Generator, z: Tensor, labels: Tensor) -> Tensor:
    return generator(z, labels)


def check_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise UserError(f"There is no precision '{precision}'. {suggest(precision, get_args(Precision))}")


@torch.no_grad()
def choose_dtype(generator: Generator, device: torch.device, precision: Precision) -> str:
    """Name the type to draw in: for `auto`, a GPU's half precision if it gives nearly float32's images."""
    if precision == "full" or (half := half_dtype(device)) is None:
        return FULL
    name, classes = str(half).removeprefix("torch."), generator.spec.num_classes
    z = torch.randn(2, generator.z_dim, generator=torch.Generator().manual_seed(0))
    draw = partial(generator, z.to(device), torch.eye(1, classes, device=device).repeat(2, 1))
    quick, exact = (_trial(draw, device, dtype) for dtype in (name, FULL))
    if exact.isfinite().all() and relative_error(quick, exact) > MOST_HALF_ERROR:
        warn(f"This model draws in float32, which is slower, because {name} changes its images too much.")
        return FULL
    return name


def _drawing_in(dtype: str) -> AbstractContextManager[Any]:
    if dtype == FULL:
        return full_precision()
    # Algorithms that cuDNN chose by timing them would round differently from one run to the next.
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=True)


def _trial(draw: Callable[[], Tensor], device: torch.device, dtype: str) -> Tensor:
    """Draw with fixed noise, for a check that leaves the job's random numbers alone."""
    with own_randomness(device, 0), _drawing_in(dtype):
        return draw().clone()


class Drawer:
    """Draws the batches of one job.

    Args:
        generator: The generator, in evaluation mode.
        dtype: The result of `choose_dtype`.
        batches: About how many batches the job has, which decides what is worth preparing.
        noise: The noise option, for batches of ws.
        may_compile: Allow compiling. It rounds differently, so it is not for the pictures of seeds,
            which must not depend on the size of the job.
    """

    def __init__(
        self, generator: Generator, dtype: str, batches: int, noise: str = "const", may_compile: bool = False
    ) -> None:
        self.generator, self.dtype, self.batches = generator, dtype, batches
        self.noise, self.may_compile = noise, may_compile
        self._fast: dict[object, Draw] = {}  # for the shapes of the first batch only, since it holds memory

    @torch.no_grad()
    def __call__(self, codes: Tensor, labels: Tensor, maps: NoiseMaps | None = None) -> Tensor:
        """Draw uint8 [N, C, H, W] on the device, from ws [N, num_ws, w_dim] or from z [N, z_dim]."""
        names, inputs = tuple(maps or ()), [codes, labels, *(maps or {}).values()]
        shapes = names, tuple(x.shape for x in inputs)
        repays = self.dtype != FULL and self.generator.replayable and self.batches >= CAPTURE_BATCHES
        if repays and not self._fast:
            self._fast[shapes] = self._fastest(names, inputs)
        with _drawing_in(self.dtype):
            draw = self._fast.get(shapes) or partial(self._draw, call_eagerly, names)
            return to_bytes(draw(*inputs))

    def _draw(self, call: Call, names: Sequence[str], codes: Tensor, labels: Tensor, *maps: Tensor) -> Tensor:
        if codes.ndim == 2:
            return call(_from_z, self.generator, codes, labels)
        return synthesize(self.generator, codes, self.noise, dict(zip(names, maps, strict=True)), call)

    def _fastest(self, names: Sequence[str], inputs: list[Tensor]) -> Draw:
        """Return the quickest way to draw batches like this one that passes its check."""
        plain = partial(self._draw, call_eagerly, names)
        device, best = inputs[0].device, plain
        # The checks take other values than the capture did, which exposes any that it froze.
        other = [inputs[0] / 2, *(x.flip(0) for x in inputs[1:])]

        def result(draw: Draw, dtype: str = self.dtype) -> Tensor:
            return _trial(partial(draw, *other), device, dtype)

        def seconds(draw: Draw) -> float:
            started = time.perf_counter()
            result(draw).sum().item()  # reading it waits for the GPU
            return time.perf_counter() - started

        try:
            expected, graph = result(plain), self._capture(plain, inputs)
            require_close(result(graph), expected, 0, "the replayed image", floor=0)
            best = graph
            if self.may_compile and seconds(graph) * self.batches > COMPILE_SECONDS:
                say("Compiling the generator, which a job this long repays.")
                compiled = self._capture(partial(self._draw, call_compiled, names), inputs)
                require_accurate(result(compiled), expected, result(plain, FULL), "the compiled image")
                best = min(graph, compiled, key=seconds)
        except RuntimeError as error:
            lost = "a CUDA graph" if best is plain else "compiling"
            warn(f"Drawing more slowly, without {lost}: {cause_of(error)}.")
        return best

    def _capture(self, draw: Draw, inputs: list[Tensor]) -> Any:
        """Return `draw` as a CUDA graph. Each call overwrites the result of the one before."""
        fixed, device = [x.clone(memory_format=torch.contiguous_format) for x in inputs], inputs[0].device
        recorder = CudaRecorder(device)
        with own_randomness(device, 1), _drawing_in(self.dtype), recorder.session():
            draw(*fixed)  # libraries set themselves up at the first call, which a capture forbids
            graph = Graph(partial(draw, *fixed), recorder, fixed[0])

        def replay(*given: Tensor) -> Tensor:
            for place, value in zip(fixed, given, strict=True):
                place.copy_(value)
            return graph.replay(Clock())

        return replay


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device without waiting for the work that a GPU has queued."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def to_host(batches: Iterable[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Yield the batches on the CPU, timed so that encoding them delays the drawing as little as it can.

    A GPU is given the next batch first, and draws it meanwhile. A CPU's threads would all wait for the one
    that shares its core with an encoder, so it draws in bursts, after which encoders can use every core.
    """
    if device.type != "cuda":
        burst, started = [], time.monotonic()
        for batch in batches:
            burst.append(batch.cpu())
            if time.monotonic() - started > BURST_SECONDS:
                yield from burst
                burst, started = [], time.monotonic()
        yield from burst
        return
    stream = torch.cuda.current_stream(device)
    copies = ((batch.to("cpu", non_blocking=True), stream.record_event()) for batch in batches)
    for copy, _ in pairwise(chain(copies, [None])):
        assert copy is not None
        pixels, copied = copy
        copied.synchronize()
        yield pixels
