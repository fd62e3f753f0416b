"""Chooses how the step runs on this device: its micro-batch, its kernels, compilation and graphs.

Each fast path is compared with the plain one before it is used. One that fails costs speed, never the run.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.console import listening, say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.graphs import CudaRecorder, Recorder, call_compiled, call_eagerly, cause_of
from sgan_lightning.interfaces import Batch
from sgan_lightning.nn import choose_kernels
from sgan_lightning.nn.kernels import has_kernels
from sgan_lightning.training.passes import Parts
from sgan_lightning.training.phases import LATE, Phase, active
from sgan_lightning.training.speed.dry_runs import (
    NotFiniteError,
    compare,
    dry_run,
    expected_outcomes,
    outcomes,
    seconds_of,
)
from sgan_lightning.training.speed.replay import ReplayedStep, ReplayedUpdate, obstacles, structure
from sgan_lightning.training.step import PhaseResult, Step

Choice: TypeAlias = bool | Literal["auto"]

# Compiling takes a minute or two and saves up to a third of a step, so it repays a run of this length.
COMPILE_FROM_SECONDS = 400
COMPILED_DEVICES = ("cuda",)  # on a CPU, compiled networks are slower than eager ones
PROBED_DEVICES = ("cuda",)  # others do not report running out of memory
SPARE_MEMORY = 0.1  # this share is kept for the optimisers' state, for scoring, and for fragmentation
# Capturing this many times within this many steps costs more than it saves.
MAX_CAPTURES, CAPTURE_WINDOW = 8, 100


@dataclass(frozen=True)
class Acceleration:
    """Holds the `trainer` settings for a GPU's fast paths. None of them changes what is saved.

    A path that fails is left out under auto, and is an error under true.
    """

    compile: Choice = "auto"
    cuda_graphs: Choice = "auto"
    triton: Choice = "auto"

    def check(self, device: str) -> None:
        possible = {"cuda_graphs": device == "cuda", "triton": has_kernels(torch.device(device))}
        if asked := [name for name in possible if getattr(self, name) is True and not possible[name]]:
            raise UserError(
                f"trainer.{asked[0]} needs CUDA, and this run is on the {device}. Set it to auto."
            )

    def recorder(self, device: torch.device) -> type[Recorder] | None:
        """Return the class that captures phases on this device, if there is one."""
        return CudaRecorder if self.cuda_graphs and device.type == "cuda" else None


class FastStep(ReplayedStep):
    """The training step with every fast path that works here.

    Args:
        plain: The step to speed up.
        settings: Which paths may or must be used.
        device: Where the parts are.
        hooked: The module and its callbacks, whose hooks a replay could skip.
        remaining: Gives the steps and the most seconds that are left, which tell whether compiling repays.
    """

    def __init__(
        self,
        plain: Step,
        settings: Acceleration,
        device: torch.device,
        hooked: Sequence[object],
        remaining: Callable[[], tuple[float, float]],
    ) -> None:
        super().__init__(**vars(plain))
        self.settings, self.device, self.hooked, self.remaining = settings, device, hooked, remaining
        self.recorder, self.kernels = settings.recorder(device), choose_kernels(settings.triton, device)
        self.left_out: set[str] = set()
        self.said: list[str] = []
        self.shapes: object = None
        self._start_afresh(1)

    def run(self, parts: Parts, draws: Sequence[Batch], average_decay: float) -> list[PhaseResult]:
        with self.kernels, listening(self.said.append):
            return super().run(parts, draws, average_decay)

    def prepare(self, draw: Batch) -> None:
        """Choose the micro-batch and check the kernels again whenever the stage or the batch changes."""
        sizes = self.allowed_sizes(draw)
        fading = any(network.stage.alpha < 1 for network in self.parts.growable)
        shapes = [tensor.shape for tensor in draw.tensors()], sizes, fading
        if shapes != self.shapes:
            self._choose_micro_batch(draw, sizes)
            self.shapes = shapes
        self._refresh(draw.split(len(draw) // self.micro_batches)[0])

    def update(self, phase: Phase) -> Tensor:
        """Replay the optimiser's step, which is captured once an eager one has made its state."""
        optimizer = self.optimizers[phase.player]
        if self.recorder and phase.name in self.graphs and self._wants("cuda_graphs"):
            if phase.name not in self.updates and ReplayedUpdate.is_possible(optimizer):
                with self._attempt("cuda_graphs"):
                    self.updates[phase.name] = ReplayedUpdate(optimizer, self.recorder(self.device))
            if (update := self.updates.get(phase.name)) and update.holds():
                return update.replay()
        return super().update(phase)

    def release(self) -> None:
        super().release()
        self.updates: dict[str, ReplayedUpdate] = {}

    def report_other_ranks(self) -> None:
        """Show on the first rank what only another has said, such as a fallback. All ranks must call this."""
        for rank, messages in enumerate(ranks.gather(self.said)):
            for message in messages if ranks.rank() == 0 else []:
                if message not in self.said:
                    self.said.append(message)
                    say(f"Rank {rank}: {message}", "yellow")

    # Memory

    def _choose_micro_batch(self, draw: Batch, sizes: list[int]) -> None:
        """Check the kernels, then take the largest size that fits on every rank."""
        # Terms that become active later must find their kernels checked, and fit in memory, too.
        clock = self.parts.clock
        phases = self.with_learners(active(self.parts.phases, clock, replace(clock, images=LATE)))
        advice = (
            f"Even {sizes[-1]} images at a time do not fit in the GPU's memory. Lower data.resolution, "
            "the networks' channel_base or discriminator.group_size."
        )
        self._start_afresh(1)
        try:
            work = partial(dry_run, self.plain(), phases, draw.split(sizes[-1])[0])
            choose_kernels(self.settings.triton, self.device, work)
        except torch.OutOfMemoryError:
            raise UserError(advice) from None
        probes = self.parts.micro_batch == "auto" and self.device.type in PROBED_DEVICES
        for size in sizes:
            self._start_afresh(len(draw) // size)
            if not probes or all(ranks.gather(self._fits(phases, draw.split(size)[0], size == sizes[-1]))):
                return
        raise UserError(advice)

    def _fits(self, phases: Sequence[Phase], batch: Batch, is_smallest: bool) -> bool:
        """Whether the micro-batch fits in memory, on the very paths that will run."""
        gc.collect()
        torch.cuda.empty_cache()
        try:
            dry_run(self.plain(), phases, batch)
            self._refresh(batch, probing=not is_smallest)
            torch.cuda.empty_cache()
            # Check again, now that the graphs hold their memory.
            dry_run(self.plain(), [phase for phase in phases if phase.name not in self.graphs], batch)
        except torch.OutOfMemoryError:
            return False
        return is_smallest or _has_room_to_spare(self.device)

    def _start_afresh(self, micro_batches: int) -> None:
        self.release()
        self.micro_batches, self.call = micro_batches, call_eagerly
        self.captures: deque[int] = deque(maxlen=MAX_CAPTURES)
        self.structure: object = None
        self.compile_pays: bool | None = True if self.settings.compile is True else None

    # Compilation and graphs

    def _refresh(self, batch: Batch, *, probing: bool = False) -> None:
        """Compile and capture again if anything that they froze has changed."""
        wanted = [name for name in ("cuda_graphs", "compile") if self._wants(name)]
        if not wanted:
            return
        clock = self.parts.clock
        phases = self.with_learners(active(self.parts.phases, clock))
        now = structure(self, phases), self._growing()
        if now == self.structure and self.graphs_hold():
            return
        self.structure, self.call = now, call_eagerly
        self.release()
        if len(self.captures) == MAX_CAPTURES and clock.steps - self.captures[0] < CAPTURE_WINDOW:
            for name in wanted:
                self._leave_out(name, "the terms or their settings change too often, or they are not finite")
            return
        self.captures.append(clock.steps)
        if "compile" in wanted and self.compile_pays is None:
            self.compile_pays = self._long_enough_to_compile(phases, batch, probing)
        if self._wants("compile"):
            self.release()
            self._compile(phases, batch, probing)
        if not self.graphs:
            self._capture(phases, batch, probing)

    def _wants(self, name: str) -> bool:
        if name in self.left_out:
            return False
        if name == "cuda_graphs":
            return self.recorder is not None
        asked = self.settings.compile is True or (
            self.settings.compile and self.device.type in COMPILED_DEVICES
        )
        return bool(asked) and self.compile_pays is not False and not self._growing()

    def _growing(self) -> bool:
        return any(network.is_growing for network in self.parts.growable)

    def _long_enough_to_compile(self, phases: Sequence[Phase], batch: Batch, probing: bool) -> bool:
        """Time the main phases as they would run uncompiled."""
        steps, seconds = self.remaining()
        if not steps or seconds < COMPILE_FROM_SECONDS:
            return False
        self._capture(phases, batch, probing)
        main = [phase for phase in phases if phase.is_main]
        each = min(seconds_of(self, main, batch) for _ in range(2))
        return steps * each * self.micro_batches >= COMPILE_FROM_SECONDS

    def _compile(self, phases: Sequence[Phase], batch: Batch, probing: bool) -> None:
        main = [phase for phase in phases if phase.is_main]
        self._say_once("Compiling the networks, which takes minutes. trainer.compile=false skips it.")
        with self._attempt("compile", probing=probing):
            expected = expected_outcomes(self.plain(), main, batch)
            compare(outcomes(replace(self.plain(), call=call_compiled), main, batch), expected)
            self.call = call_compiled

    def _capture(self, phases: Sequence[Phase], batch: Batch, probing: bool) -> None:
        if not (self.recorder and self._wants("cuda_graphs")):
            return
        blocked = obstacles(self, phases, self.hooked)
        if names := ", ".join(sorted(set().union(*blocked.values()))):
            eager = ", ".join(name for name, found in blocked.items() if found)
            self._say_once(f"These phases run without graphs, since {names} cannot be replayed: {eager}.")
        if chosen := [phase for phase in phases if not blocked[phase.name]]:
            with self._attempt("cuda_graphs", probing=probing):
                self.capture(chosen, batch, self.recorder(self.device))
                return
            self.release()
            gc.collect()  # the traceback held the broken graphs and their memory

    # Falling back

    @contextmanager
    def _attempt(self, name: str, *, probing: bool = False) -> Iterator[None]:
        """Leave this path out if the block fails. A memory probe still gets its out-of-memory error."""
        try:
            yield
        except NotFiniteError:
            self.structure = None  # try again on the next step's images
        except Exception as error:  # compilers and drivers raise errors of every type
            if isinstance(error, UserError) or (probing and isinstance(error, torch.OutOfMemoryError)):
                raise
            self._leave_out(name, cause_of(error))

    def _leave_out(self, name: str, cause: str) -> None:
        if getattr(self.settings, name) is True:
            raise UserError(f"trainer.{name} failed: {cause}. Set it to auto to go on without it.")
        self.left_out.add(name)
        warn(f"Training goes on without trainer.{name}: {cause}.")

    def _say_once(self, message: str) -> None:
        if message not in self.said:
            say(message)


def _has_room_to_spare(device: torch.device) -> bool:
    """Whether enough memory is free, beside the graphs' pool and the eager phases' cache."""
    free, total = torch.cuda.mem_get_info(device)
    return free >= SPARE_MEMORY * total
