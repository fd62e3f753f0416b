"""Chooses how the phases run: with which kernels, compiled or not, replayed or not.

Each fast path is compared with the plain one before it is used. One that fails costs speed, never the run.
"""

import gc
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.graphs import call_compiled, call_eagerly
from sgan_lightning.interfaces import Growable
from sgan_lightning.training.acceleration import Acceleration
from sgan_lightning.training.batches import Batch
from sgan_lightning.training.dry_run import compare, outcomes, seconds_of
from sgan_lightning.training.eager import Eager
from sgan_lightning.training.graphs import Replayed, ReplayedUpdate
from sgan_lightning.training.phases import Phase, active
from sgan_lightning.training.replayability import obstacles, structure

# Compiling takes a minute or two and saves up to a third of a step, so it repays a run of this length.
COMPILE_FROM_SECONDS = 400
COMPILED_DEVICES = ("cuda",)  # on a CPU, compiled networks are slower than eager ones
COMPILE_TOLERANCE = 0.25  # fusing changes where half precision rounds; a wrong kernel errs by far more
MAX_CAPTURES, CAPTURE_WINDOW = (
    8,
    100,
)  # within this many steps, beyond which capturing costs more than it saves


class Fallbacks:
    """The fast paths that a run has left out. Each is reported once."""

    def __init__(self, settings: Acceleration) -> None:
        self.settings = settings
        self.left_out: set[str] = set()
        self.said: set[str] = set()

    def say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            say(message)

    def leave_out(self, name: str, cause: str) -> None:
        if getattr(self.settings, name) is True:
            raise UserError(f"trainer.{name} failed: {cause}. Set it to auto to go on without it.")
        self.left_out.add(name)
        warn(f"Training goes on without trainer.{name}: {cause}.")

    @contextmanager
    def attempt(self, name: str, *, probing: bool = False) -> Iterator[None]:
        """Fall back if the block fails. A memory probe still gets its out-of-memory error."""
        try:
            yield
        except Exception as error:
            if isinstance(error, UserError) or (probing and isinstance(error, torch.OutOfMemoryError)):
                raise
            reason = getattr(error, "inner_exception", error)  # the compiler wraps its backend's errors
            cause = next(iter(str(reason).strip().splitlines()), type(reason).__name__)
            self.leave_out(name, cause[:300].rstrip("."))


class FastPaths:
    """The compiled and captured phases, for one stage and one size of micro-batch."""

    def __init__(self, eager: Eager, fallbacks: Fallbacks) -> None:
        self.eager, self.module, self.fallbacks = eager, eager.module, fallbacks
        self.settings, self.device = fallbacks.settings, eager.module.device
        self.recorder = self.settings.recorder(self.device)
        self.replayed: Replayed | None = None
        self.updates: dict[str, ReplayedUpdate] = {}
        self.captures: deque[int] = deque(maxlen=MAX_CAPTURES)
        self.structure: object = None
        self.compile_pays: bool | None = True if self.settings.compile is True else None

    def runner(self, phase: Phase) -> Eager | Replayed:
        return self.replayed if self.replayed and phase.name in self.replayed.graphs else self.eager

    def refresh(self, batch: Batch, *, probing: bool = False) -> None:
        """Capture again if anything that the graphs froze has changed."""
        wanted = [name for name in ("cuda_graphs", "compile") if self._wants(name)]
        if not wanted:
            return
        clock = self.module.clock
        phases = self.eager.with_learners(active(self.module.phases, clock))
        now = structure(self.eager, phases), self._growing()
        if now == self.structure and (self.replayed is None or self.replayed.holds(clock)):
            return
        self.structure, self.eager.call = now, call_eagerly
        self.release()
        if len(self.captures) == MAX_CAPTURES and clock.steps - self.captures[0] < CAPTURE_WINDOW:
            for name in wanted:
                self.fallbacks.leave_out(name, "the terms or their settings change too often")
            return
        self.captures.append(clock.steps)
        if "compile" in wanted and self.compile_pays is None:
            self.compile_pays = self._long_enough_to_compile(phases, batch, probing)
        if self._wants("compile"):
            self.release()
            self._compile(phases, batch, probing)
        if self.replayed is None:
            self._capture(phases, batch, probing)

    def update(self, phase: Phase) -> Tensor:
        """The optimiser's step. It is captured once an eager one has made its state."""
        optimizer = self.eager.optimizers[phase.player]
        if self.recorder and self.runner(phase) is self.replayed and self._wants("cuda_graphs"):
            if phase.name not in self.updates and ReplayedUpdate.is_possible(optimizer):
                with self.fallbacks.attempt("cuda_graphs"):
                    self.updates[phase.name] = ReplayedUpdate(optimizer, self.recorder(self.device))
            if (update := self.updates.get(phase.name)) and update.holds():
                return update.replay()
        return self.eager.update(phase)

    def release(self) -> None:
        if self.replayed and self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.replayed, self.updates = None, {}

    def _wants(self, name: str) -> bool:
        if name in self.fallbacks.left_out:
            return False
        if name == "cuda_graphs":
            return self.recorder is not None
        asked = self.settings.compile is True or (
            self.settings.compile and self.device.type in COMPILED_DEVICES
        )
        return bool(asked) and self.compile_pays is not False and not self._growing()

    def _growing(self) -> bool:
        networks = self.module.generator, self.module.discriminator
        return any(isinstance(network, Growable) and network.is_growing for network in networks)

    def _long_enough_to_compile(self, phases: Sequence[Phase], batch: Batch, probing: bool) -> bool:
        """Times the main phases as they would run uncompiled."""
        steps, seconds = self.module.remaining()
        if not steps or seconds < COMPILE_FROM_SECONDS:
            return False
        self._capture(phases, batch, probing)
        main = [phase for phase in phases if phase.is_main]
        all_replayed = all(self.runner(phase) is self.replayed for phase in main)
        runner = self.replayed if self.replayed and all_replayed else self.eager
        each = min(seconds_of(runner, main, batch) for _ in range(2))
        return steps * each * self.eager.count >= COMPILE_FROM_SECONDS

    def _compile(self, phases: Sequence[Phase], batch: Batch, probing: bool) -> None:
        main = [phase for phase in phases if phase.is_main]
        self.fallbacks.say_once(
            "Compiling the networks, which takes minutes. trainer.compile=false skips it."
        )
        with self.fallbacks.attempt("compile", probing=probing):
            expected = outcomes(replace(self.eager), main, batch)
            compare(
                outcomes(replace(self.eager, call=call_compiled), main, batch), expected, COMPILE_TOLERANCE
            )
            self.eager.call = call_compiled

    def _capture(self, phases: Sequence[Phase], batch: Batch, probing: bool) -> None:
        if not (self.recorder and self._wants("cuda_graphs")):
            return
        blocked = obstacles(self.eager, phases, self.module.trainer.callbacks)  # type: ignore[attr-defined]
        if names := ", ".join(sorted(set().union(*blocked.values()))):
            eager = ", ".join(name for name, found in blocked.items() if found)
            self.fallbacks.say_once(f"Not replayable: {names}. These phases run without graphs: {eager}.")
        if chosen := [phase for phase in phases if not blocked[phase.name]]:
            with self.fallbacks.attempt("cuda_graphs", probing=probing):
                self.replayed = Replayed(self.eager, chosen, batch, self.recorder(self.device))
            if self.replayed is None:
                gc.collect()  # the traceback held the broken graphs and their memory
