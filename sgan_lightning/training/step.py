"""The one training step. It runs the phases that are due, and never asks which generation they belong to."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from sgan_lightning import ranks
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import value_at
from sgan_lightning.nn import choose_kernels
from sgan_lightning.training.batches import Batch, micro_batch_sizes
from sgan_lightning.training.dry_run import dry_run
from sgan_lightning.training.eager import Eager
from sgan_lightning.training.fast_paths import Fallbacks, FastPaths
from sgan_lightning.training.means import Values
from sgan_lightning.training.memory import largest_fitting
from sgan_lightning.training.phases import LATE, Phase, active
from sgan_lightning.training.players import gradients_of

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule


PROBED_DEVICES = ("cuda",)  # others do not report running out of memory


class Step:
    """The training step and its state, for one `fit`."""

    def __init__(self, module: "GANModule") -> None:
        self.module, optimizers = module, module.trainer.optimizers
        if len(optimizers) != len(module.players):
            raise UserError(f"configure_optimizers must give one optimiser each for {list(module.players)}.")
        self.optimizers = dict(zip(module.players, optimizers, strict=True))
        self.paths: FastPaths | None = None
        self.micro_batch = 0
        self._shapes: object = None
        self.fallbacks = Fallbacks(module.acceleration)

    def run(self, phases: list[Phase], draws: list[Batch]) -> None:
        """A phase that takes no fresh reals uses the latest draw, or the first if none is taken yet."""
        paths, taken = self._prepare(draws[0]), 0
        learners = paths.eager.with_learners(phases)
        for phase in phases:
            taken += phase.fresh_reals
            if phase in learners:
                self.run_phase(paths, phase, draws[max(taken - 1, 0)].split(self.micro_batch))

    def run_phase(self, paths: FastPaths, phase: Phase, micro_batches: list[Batch]) -> None:
        module, runner, optimizer = self.module, paths.runner(phase), self.optimizers[phase.player]
        runner.begin(phase)
        for batch in micro_batches:
            values = runner.accumulate(phase, batch, module.manual_backward)
            module.means.add(values)
            if "logits/overfitting" in values.names:
                for augmentation in module.augmentations.values():
                    augmentation.observe(values.get("logits/overfitting"))
        if ranks.count() > 1:
            ranks.average(gradients_of(optimizer))
        # Lightning's optimiser wrapper would call these hooks too late for the check, and never in a replay.
        for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
            callback.on_before_optimizer_step(module.trainer, module, optimizer)
        module.on_before_optimizer_step(optimizer)
        norm = paths.update(phase)
        module.means.add(Values((f"grad_norm/{phase.name}",), norm[None]))
        module.skipped_steps.add(phase.name, norm, values)

    def release(self) -> None:
        if self.paths:
            self.paths.release()
        self.paths = None

    def _prepare(self, draw: Batch) -> FastPaths:
        """A new stage or batch size means new kernels to check, and perhaps another micro-batch."""
        module, setting = self.module, self.module.micro_batch
        limit = len(draw) if setting is None or setting == "auto" else round(value_at(setting, module.clock))
        fading = module.stage_at(module.clock.images).alpha < 1
        shapes = [tensor.shape for tensor in draw.tensors()], limit, fading
        if self.paths is None or shapes != self._shapes:
            self.release()
            sizes = micro_batch_sizes(len(draw), limit, module.discriminator.group_size)
            self.paths, self._shapes = self._choose(draw, sizes), shapes
        self.paths.refresh(draw.split(self.micro_batch)[0])
        return self.paths

    def _choose(self, draw: Batch, sizes: list[int]) -> FastPaths:
        module, eager = self.module, Eager(self.module, self.optimizers)
        # Terms that become active later must find their kernels checked, and fit in memory, too.
        phases = eager.with_learners(active(module.phases, module.clock, replace(module.clock, images=LATE)))
        work = partial(dry_run, eager, phases, draw.split(sizes[-1])[0])
        kernels = choose_kernels(module.acceleration.triton, module.device, work)

        def paths_at(size: int) -> FastPaths:
            self.micro_batch = size
            return FastPaths(Eager(module, self.optimizers, len(draw) // size, kernels), self.fallbacks)

        def attempt(size: int) -> FastPaths:
            paths, batch = paths_at(size), draw.split(size)[0]
            dry_run(paths.eager, phases, batch)
            paths.refresh(batch, probing=size > sizes[-1])
            torch.cuda.empty_cache()
            # Check again, now that the graphs hold their memory.
            dry_run(paths.eager, [phase for phase in phases if paths.runner(phase) is paths.eager], batch)
            return paths

        if module.micro_batch == "auto" and module.device.type in PROBED_DEVICES:
            return largest_fitting(sizes, attempt, module.device)
        return paths_at(sizes[0])
