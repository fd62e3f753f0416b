"""The LightningModule that every variant is a child of."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Annotated, Any, cast

import torch
from lightning import Callback, LightningModule
from pydantic import PositiveFloat
from torch import Tensor, nn

from sgan_lightning import ranks
from sgan_lightning.devices import random_state, set_random_state
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import (
    Augmentation,
    Clock,
    Derived,
    Discriminator,
    Generator,
    Growable,
    Loss,
    Player,
    Regularizer,
    Scheduled,
    Stage,
    value_at,
)
from sgan_lightning.models.native import FORMAT_VERSION, HEADER
from sgan_lightning.models.saved import describe
from sgan_lightning.training.acceleration import Acceleration
from sgan_lightning.training.batches import unpack, warn_if_unscaled
from sgan_lightning.training.compatibility import check_parts, matching_state
from sgan_lightning.training.growth import Growth, fit_to_stage
from sgan_lightning.training.mixing import StyleMixing
from sgan_lightning.training.optimizers import Adam
from sgan_lightning.training.phases import PLAYERS, derive_phases, due, lazy_ratio
from sgan_lightning.training.running import RunningBuffers, half_life_decay, update_average
from sgan_lightning.training.step import Step
from sgan_lightning.training.strategy import check_trainer
from sgan_lightning.training.tally import NonFiniteSteps, Tally


class GANModule(LightningModule):
    """Two players, their objective and the one training step.

    A variant sets `mixing` and `growth`, declares what its networks must be, and overrides a few hooks.

    Args:
        generator_lr: The generator's learning rate, before the correction for lazy regularisers.
        discriminator_lr: The discriminator's.
        beta1: Adam's momentum.
        beta2: Adam's decay of squared gradients.
        first: The player that steps first.
        discriminator_repeats: Its steps, each on fresh reals, for each of the generator's.
        fresh_reals: The generator's phase draws reals and labels of its own.
        share_fakes: Both players learn from one generator pass; needs the discriminator first.
        ema_half_life_kimg: Of the averaged generator.
        ema_rampup: Caps that half-life at this share of the images seen so far.
    """

    generator_needs: tuple[type, ...] = ()
    discriminator_needs: tuple[type, ...] = ()

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator,
        loss: Loss,
        regularizers: Mapping[str, Regularizer] | None = None,
        augmentations: Mapping[str, Augmentation] | None = None,
        *,
        generator_lr: Scheduled = 0.002,
        discriminator_lr: Scheduled = 0.002,
        beta1: Scheduled = 0,
        beta2: Scheduled = 0.99,
        first: Player = "generator",
        discriminator_repeats: Scheduled = 1,
        fresh_reals: bool = False,
        share_fakes: bool = False,
        ema_half_life_kimg: Annotated[Scheduled, Derived(lambda spec, batch: 10 * batch / 32)] = 10,
        ema_rampup: PositiveFloat | None = 0.05,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.discriminator, self.loss = generator, discriminator, loss
        self.regularizers = cast(Mapping[str, Regularizer], nn.ModuleDict(regularizers))
        self.augmentations = cast(Mapping[str, Augmentation], nn.ModuleDict(augmentations))
        check_parts(self)
        if share_fakes and (first != "discriminator" or fresh_reals):
            raise UserError("variant.share_fakes needs variant.first=discriminator and no fresh_reals.")
        self.average = deepcopy(generator).requires_grad_(False).eval()
        self.phases = derive_phases(
            self.regularizers,
            first=first,
            discriminator_repeats=discriminator_repeats,
            fresh_reals=fresh_reals,
        )
        self.adam = {
            player: Adam(lr, beta1, beta2, lazy_ratio(self.phases, player))
            for player, lr in zip(PLAYERS, (generator_lr, discriminator_lr), strict=True)
        }
        self.share_fakes, self.ema_half_life_kimg, self.ema_rampup = (
            share_fakes,
            ema_half_life_kimg,
            ema_rampup,
        )
        self.mixing = StyleMixing()
        self.growth: Growth | None = None
        self.micro_batch: Scheduled | None = None  # the most images in one pass
        self.acceleration = Acceleration()
        self.about: dict[str, Any] = {}  # saved with checkpoints, as `Snapshot.about`
        self.clock = Clock(resolution=generator.spec.resolution)
        self.reals_drawn = 0
        self.tally, self.non_finite = Tally(), NonFiniteSteps()
        self._saved_random: list[dict[str, Tensor]] = []

    # Hooks for variants

    def average_decay(self, clock: Clock) -> float:
        """The share of the averaged generator that survives this step."""
        return half_life_decay(clock, value_at(self.ema_half_life_kimg, clock), self.ema_rampup)

    def on_stage_change(self, before: Stage, after: Stage) -> None:
        """A fade has begun or ended, or the resolution has changed. By default Adam starts afresh."""
        for optimizer in self.trainer.optimizers:
            optimizer.state.clear()

    # The step

    def training_step(self, batch: Any) -> None:
        spec, stage = self.generator.spec, self._enter_stage()
        phases = due(self.phases, self.clock)
        reals, labels = (part.to(self.dtype) for part in unpack(batch, spec))
        count = sum(phase.fresh_reals for phase in phases)
        size = len(reals) // count
        self.clock = replace(self.clock, batch=size * ranks.count())
        draws = zip(fit_to_stage(reals, spec, stage).split(size), labels.split(size), strict=True)
        self.make_step().run(phases, list(draws))

        self._running.settle()
        for augmentation in self.augmentations.values():
            augmentation.update(self.clock)
        update_average(self.average, self.generator, self.average_decay(self.clock))
        self.reals_drawn += count * self.clock.batch
        self.clock = self.clock_after(self.clock)

    def make_step(self) -> Step:
        """The benchmark puts a timed one here."""
        return Step(self)

    # The clock

    def stage_at(self, images: int) -> Stage:
        return self.growth.stage_at(images) if self.growth else Stage(self.generator.spec.resolution)

    def clock_after(self, clock: Clock) -> Clock:
        repeats = sum(phase.name == "discriminator" for phase in due(self.phases, clock))
        images = clock.images + repeats * clock.batch
        stage = self.stage_at(images)
        return Clock(images, clock.steps + 1, clock.batch, stage.resolution, stage.kimg)

    def upcoming_reals(self, batch: Scheduled) -> Iterator[list[range]]:
        """For each step to come, the places in the stream of reals that each of its draws takes."""
        position = self.reals_drawn
        clock = replace(self.clock, resolution=self.stage_at(self.clock.images).resolution)
        while True:
            clock = replace(clock, batch=round(value_at(batch, clock)))
            end = position + clock.batch * sum(phase.fresh_reals for phase in due(self.phases, clock))
            yield [range(start, start + clock.batch) for start in range(position, end, clock.batch)]
            position, clock = end, self.clock_after(clock)

    def _enter_stage(self) -> Stage:
        stage = self.stage_at(self.clock.images)
        self.clock = replace(self.clock, resolution=stage.resolution, stage_kimg=stage.kimg)
        growing = [
            net for net in (self.generator, self.average, self.discriminator) if isinstance(net, Growable)
        ]
        before = growing[0].stage if growing else stage
        for network in growing:
            network.stage = stage
        if self.clock.steps and (before.resolution, before.alpha < 1) != (stage.resolution, stage.alpha < 1):
            self.on_stage_change(before, stage)
        return stage

    # Lightning's hooks

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        """Images from the averaged generator."""
        return self.average(z, z.new_zeros(len(z), 0) if labels is None else labels)

    def train(self, mode: bool = True) -> "GANModule":
        super().train(mode)
        self.average.eval()
        return self

    def configure_callbacks(self) -> list[Callback]:
        check_trainer(self.trainer)  # the earliest hook: no rank has connected yet
        return []

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = []
        for player in PLAYERS:
            owners = [
                getattr(self, player),
                *(term for term in self.regularizers.values() if term.player == player),
            ]
            optimizers.append(self.adam[player].build([p for owner in owners for p in owner.parameters()]))
        return optimizers

    def on_train_start(self) -> None:
        self.train()
        self.acceleration.prepare(self.average, self.device)
        self._running = RunningBuffers(
            self.generator,
            self.discriminator,
            self.loss,
            *self.regularizers.values(),
            *self.augmentations.values(),
        )
        if self._saved_random:
            same_ranks = len(self._saved_random) == ranks.count()
            set_random_state(self._saved_random[ranks.rank() if same_ranks else 0], self.device)
        if len(self._saved_random) != ranks.count() and ranks.count() > 1:
            torch.manual_seed(int(torch.randint(2**62, [])) + ranks.rank())
        self._saved_random = []

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.clock.steps == 1:
            warn_if_unscaled(batch)
        interval = max(self.trainer.log_every_n_steps, 1)  # type: ignore[attr-defined]
        if self.loggers and self.clock.steps % interval == 0:
            figures = self.figures()
            for logger in self.loggers:
                logger.log_metrics(figures, self.clock.steps)
        elif self.clock.steps % 32 == 0:
            self.non_finite.check()

    def figures(self) -> dict[str, float]:
        """The means since the last call. All ranks must call this together."""
        self.non_finite.check()
        figures = {"kimg": self.clock.kimg, **self.tally.read(), "non_finite_steps": self.non_finite.skipped}
        for name, augmentation in self.augmentations.items():
            figures |= {f"{name}/{key}": value for key, value in augmentation.report(self.clock).items()}
        if self.growth:
            stage = self.stage_at(self.clock.images)
            figures |= {"growth/resolution": stage.resolution, "growth/alpha": stage.alpha}
        return figures

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.non_finite.check()
        networks = {"generator": self.generator, "discriminator": self.discriminator}
        checkpoint[HEADER] = {
            "format_version": FORMAT_VERSION,
            "spec": asdict(self.generator.spec),
            **{
                role: dict(zip(("name", "settings"), describe(net), strict=True))
                for role, net in networks.items()
            },
            "about": self.about | {"kimg": self.clock.kimg},
            "clock": asdict(self.clock),
            "reals_drawn": self.reals_drawn,
            "non_finite_steps": self.non_finite.skipped,
            "random": ranks.gather(random_state(self.device)),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = matching_state(checkpoint["state_dict"], self.state_dict())
        header = checkpoint[HEADER]
        self.about = {key: value for key, value in header["about"].items() if key != "kimg"}
        self.clock, self.reals_drawn = Clock(**header["clock"]), header["reals_drawn"]
        self.non_finite, self._saved_random = NonFiniteSteps(header["non_finite_steps"]), header["random"]
