"""The LightningModule that every variant is a child of."""

import math
import os
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, fields, replace
from typing import Any, Literal, Self, TypeVar, cast

import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn

from sgan_lightning import ranks
from sgan_lightning.devices import random_state, set_random_state
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import (
    Augmentation,
    Batch,
    Clock,
    Discriminator,
    Generator,
    Loss,
    Part,
    Regularizer,
    SavedNetwork,
    Scheduled,
    Stage,
    sample_with_extras,
    value_at,
)
from sgan_lightning.models.native import FORMAT_VERSION, HEADER, read_checkpoint
from sgan_lightning.models.saved import save
from sgan_lightning.training.batches import check_range, unpack
from sgan_lightning.training.compatibility import check_betas, check_parts, check_terms
from sgan_lightning.training.defaults import VariantSettings, derive_defaults
from sgan_lightning.training.divergence import SkippedSteps
from sgan_lightning.training.growth import Growth, fit_to_stage
from sgan_lightning.training.passes import Parts, StyleMixing
from sgan_lightning.training.phases import ADVERSARIES, Phase, derive_phases, draws_due, due, lazy_ratio
from sgan_lightning.training.players import PlayerState
from sgan_lightning.training.publishing import Means, callbacks_of, publish
from sgan_lightning.training.saving import added_networks, describe_module, matching_state, rebuild
from sgan_lightning.training.speed.fast_step import Acceleration, FastStep
from sgan_lightning.training.step import RunningBuffers, Step, Values, half_life_decay
from sgan_lightning.training.strategy import check_trainer, count_step

Term = TypeVar("Term", bound=Regularizer)


class GANModule(VariantSettings, Part, LightningModule):
    """Holds the players and their objective, and trains them by the one step in `step.py`.

    A variant changes the defaults of `VariantSettings`, sets `mixing` and `growth`, declares what its
    networks must be, and overrides a few hooks. One with a setting of these names inherits its help.

    Args:
        mixing: The probability that a micro-batch mixes the styles of two latents.
        start_resolution: Where growing begins; null starts fully grown.
        fade_kimg: How long each new resolution takes to fade in.
        stable_kimg: How long it then trains before the next is added.
    """

    generator_needs: tuple[type, ...] = ()
    discriminator_needs: tuple[type, ...] = ()
    # Only the players that the variant adds learn, and the generator stays exactly that of `train.init_from`.
    freezes_generator: bool = False

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator,
        loss: Loss,
        regularizers: Mapping[str, Regularizer] | None = None,
        augmentations: Mapping[str, Augmentation] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if unknown := settings.keys() - self.class_settings().keys():
            raise TypeError(f"{type(self).__name__} has no setting '{min(unknown)}'.")
        vars(self).update(settings)
        self.automatic_optimization = False
        self.generator, self.discriminator, self.loss = generator, discriminator, loss
        self.regularizers = cast(Mapping[str, Regularizer], nn.ModuleDict(regularizers))
        ordered = sorted((augmentations or {}).items(), key=lambda x: (-x[1].runs_first, -x[1].runs_early))
        self.augmentations = cast(Mapping[str, Augmentation], nn.ModuleDict(dict(ordered)))
        check_betas(self.beta1, self.beta2)
        if self.share_fakes and (self.first != "discriminator" or self.fresh_reals):
            raise UserError("variant.share_fakes needs variant.first=discriminator and no fresh_reals.")
        self.average = deepcopy(generator).requires_grad_(False).eval()
        self.players = {name: PlayerState(getattr(self, name)) for name in ADVERSARIES}
        if self.freezes_generator:
            self.players.clear()
            generator.requires_grad_(False)
        self.phases = self._derive_phases()
        self.mixing = StyleMixing()
        self.growth: Growth | None = None
        self.micro_batch: Scheduled | Literal["auto"] | None = None  # the most images in one pass
        self.acceleration = Acceleration()
        # Where this fit will stop, which tells whether compiling repays.
        self.planned_kimg: float | None = None
        self.planned_seconds: float | None = None
        self.about: dict[str, Any] = {}  # saved with checkpoints, as `Snapshot.about`
        # One image's extras, for the trial steps that come before any data.
        self.example_extras = {"index": torch.tensor([0]), "mirrored": torch.tensor([False])}
        self.clock = Clock(resolution=generator.spec.resolution)
        self.reals_drawn = 0
        self.means, self.skipped_steps = Means(), SkippedSteps()
        self.logs_metrics = True  # unless a callback calls `read_metrics` on a clock of its own
        self.step: FastStep | None = None  # during a fit
        self.saved_random: list[dict[str, Tensor]] = []
        needs = {"generator": self.generator_needs, "discriminator": self.discriminator_needs}
        check_parts(self.parts, type(self).__name__, needs)

    @property
    def parts(self) -> Parts:
        """What the training step works with, as it stands now."""
        return Parts(**{field.name: getattr(self, field.name) for field in fields(Parts)})

    @property
    def saved_networks(self) -> dict[str, SavedNetwork]:
        """The added players whose networks are plugins. The model's file holds them beside the generator."""
        return {name: save(network) for name, network in added_networks(self.parts).items()}

    def add_term(self, name: str, term: Term) -> Term:
        """Add a regulariser, unless the config has one of this name. Returns the one that will be used."""
        if name not in self.regularizers:
            cast(nn.ModuleDict, self.regularizers)[name] = term
        self.phases = self._derive_phases()
        return cast(Term, self.regularizers[name])

    def add_player(
        self,
        name: str,
        network: nn.Module,
        terms: Mapping[str, Regularizer] | None = None,
        *,
        lr: Scheduled = 0.002,
    ) -> None:
        """Add a network that steps after the other two, and learns from the terms with this `player`."""
        self.add_module(name, network)
        setattr(self, f"{name}_lr", lr)
        self.players[name] = PlayerState(network)
        self.phases = self._derive_phases()
        for key, term in (terms or {}).items():
            self.add_term(key, term)

    def check(self) -> None:
        """Refuse terms that have no player, and labels that no term trains, once the variant is built."""
        check_terms(self.parts, type(self).__name__)

    def _derive_phases(self) -> list[Phase]:
        return derive_phases(
            sorted(self.players, key=lambda name: name != self.first),
            self.loss,
            self.regularizers,
            discriminator_repeats=self.discriminator_repeats,
            fresh_reals=self.fresh_reals,
        )

    # Hooks for variants

    def prepare(self, batch: Batch) -> Batch:
        """Add extras to a step's full-size reals. This runs before the phases, and is never replayed."""
        return batch

    def sample(self, generator: Generator, z: Tensor, reals: Batch) -> Tensor:
        """Draw an image for each prepared real. If a variant overrides this, grids and scores use it."""
        return sample_with_extras(generator, z, reals)

    def average_decay(self, clock: Clock) -> float:
        """Return the share of the averaged generator that survives this step."""
        return half_life_decay(clock, value_at(self.ema_half_life_kimg, clock), self.ema_rampup)

    def on_stage_change(self, before: Stage, after: Stage) -> None:
        """Restart the optimisers, because a fade has begun or ended, or the resolution has changed."""
        for optimizer in self.trainer.optimizers:
            optimizer.state.clear()

    # The step

    def training_step(self, batch: Any) -> None:
        spec, stage = self.generator.spec, self._enter_stage()
        reals = unpack(batch, spec, cast(torch.dtype, self.dtype))
        count = draws_due(self.phases, self.clock)
        size = len(reals) // count
        self.clock = replace(self.clock, batch=size * ranks.count())
        if self.step is None:
            check_range(batch)
            self._start()
        assert self.step is not None
        reals = self.prepare(reals)
        reals = replace(reals, images=fit_to_stage(reals.images, spec, stage))
        results = self.step.run(self.parts, reals.split(size), self.average_decay(self.clock))
        for name, values, norm in results:
            for each in (*values, Values((f"grad_norm/{name}",), norm[None])):
                self.means.add(each)
            self.skipped_steps.add(name, norm, values[-1])
        self.reals_drawn += count * self.clock.batch
        self.clock = self.clock_after(self.clock)
        self._tune_optimizers()
        count_step(self.trainer)
        self._log()

    def _start(self) -> None:
        """Finish setting up at the first batch, since some defaults depend on its size."""
        parts = [self, self.loss, *self.regularizers.values(), *self.augmentations.values()]
        derive_defaults(type(self), parts, self.generator.spec, self.clock.batch, self.device)
        self._tune_optimizers()
        trainer: Any = self.trainer
        if len(trainer.optimizers) != len(self.players):
            raise UserError(f"configure_optimizers must give one optimiser each for {list(self.players)}.")
        averaged = set(self.average.buffers())
        plain = Step(
            self.parts,
            dict(zip(self.players, trainer.optimizers, strict=True)),
            self.manual_backward,
            self._before_update,
            trainer.profiler.profile,
            RunningBuffers.by_type(buffer for buffer in self.buffers() if buffer not in averaged),
        )
        self.step = FastStep(
            plain, self.acceleration, self.device, [self, *trainer.callbacks], self.remaining
        )

    def _before_update(self, optimizer: torch.optim.Optimizer) -> None:
        """Call the hooks that Lightning's optimiser would call too late, and never in a replay."""
        for callback in callbacks_of(self.trainer):
            callback.on_before_optimizer_step(self.trainer, self, optimizer)
        self.on_before_optimizer_step(optimizer)

    def _tune_optimizers(self) -> None:
        """Set the rates before the step, so that a callback reads those that it will use."""
        for name, player in self.players.items():
            ratio = lazy_ratio(self.phases, name)
            beta1, beta2 = (value_at(beta, self.clock) ** ratio for beta in (self.beta1, self.beta2))
            player.tune(value_at(getattr(self, f"{name}_lr"), self.clock) * ratio, (beta1, beta2))

    # Logging

    def read_metrics(self) -> dict[str, float]:
        """Return the means since the last call, and the present rates. All ranks must call this together."""
        self.skipped_steps.check()
        if self.step:
            self.step.report_other_ranks()
        metrics = {"kimg": self.clock.kimg, **self.means.read(), "non_finite_steps": self.skipped_steps.count}
        for name, optimizer in zip(self.players, self.trainer.optimizers, strict=True):
            metrics[f"lr/{name}"] = float(optimizer.param_groups[0]["lr"])
        for name, augmentation in self.augmentations.items():
            metrics |= {f"{name}/{key}": value for key, value in augmentation.report(self.clock).items()}
        if self.growth:
            stage = self.stage_at(self.clock.images)
            metrics |= {"growth/resolution": stage.resolution, "growth/alpha": stage.alpha}
        return metrics

    def _log(self) -> None:
        """Publish a row every `log_every_n_steps`, and show Lightning's monitors each step's own values."""
        interval = self.logs_metrics and self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.logs_metrics:
            self.trainer.callback_metrics.update(self.means.latest(), kimg=torch.tensor(self.clock.kimg))
        if interval and self.clock.steps % interval == 0:
            publish(self.trainer, self.read_metrics())
        elif self.clock.steps % (32 if self.device.type == "cpu" else 1024) == 0:  # a GPU would have to wait
            self.skipped_steps.check()

    # The clock

    def stage_at(self, images: int) -> Stage:
        return self.growth.stage_at(images) if self.growth else Stage(self.generator.spec.resolution)

    def clock_after(self, clock: Clock) -> Clock:
        repeats = max(sum(phase.name == "discriminator" for phase in due(self.phases, clock)), 1)
        images = clock.images + repeats * clock.batch
        stage = self.stage_at(images)
        return Clock(images, clock.steps + 1, clock.batch, stage.resolution, stage.kimg)

    def remaining(self) -> tuple[float, float]:
        """Return the steps left to this fit, or 0 if unknown, and the most seconds that it may take."""
        trainer = self.trainer
        limits: list[float] = [trainer.max_steps - trainer.global_step] if trainer.max_steps > 0 else []
        if self.planned_kimg:
            limits.append((self.planned_kimg * 1000 - self.clock.images) / self.clock.batch)
        return max(min(limits, default=0), 0), self.planned_seconds or math.inf

    def upcoming_reals(self, batch: Scheduled) -> Iterator[list[range]]:
        """Yield, for each step to come, the positions in the stream of reals that each draw takes."""
        position = self.reals_drawn
        clock = replace(self.clock, resolution=self.stage_at(self.clock.images).resolution)
        while True:
            clock = replace(clock, batch=round(value_at(batch, clock)))
            end = position + clock.batch * draws_due(self.phases, clock)
            yield [range(start, start + clock.batch) for start in range(position, end, clock.batch)]
            position, clock = end, self.clock_after(clock)

    def _enter_stage(self) -> Stage:
        stage = self.stage_at(self.clock.images)
        self.clock = replace(self.clock, resolution=stage.resolution, stage_kimg=stage.kimg)
        growing = self.parts.growable
        before = growing[0].stage if growing else stage
        for network in growing:
            network.stage = stage
        if self.clock.steps and (before.resolution, before.alpha < 1) != (stage.resolution, stage.alpha < 1):
            self.on_stage_change(before, stage)
        return stage

    # Lightning's hooks

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        """Draw images from the averaged generator."""
        return self.average(z, z.new_zeros(len(z), 0) if labels is None else labels)

    def train(self, mode: bool = True) -> "GANModule":
        super().train(mode)
        self.average.eval()
        self.generator.train(mode and not self.freezes_generator)
        return self

    def configure_callbacks(self) -> list[Callback]:
        check_trainer(self.trainer)  # the earliest hook: no rank has connected yet
        self.check()
        return []

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Build an optimiser for each player, in the order of `players`."""
        return [
            player.build(term for term in self.regularizers.values() if term.player == name)
            for name, player in self.players.items()
        ]

    def on_train_start(self) -> None:
        self.train()
        self.step = None
        self.clock = replace(self.clock, resolution=self.stage_at(self.clock.images).resolution)
        self._tune_optimizers()
        if self.saved_random:
            same_ranks = len(self.saved_random) == ranks.count()
            set_random_state(self.saved_random[ranks.rank() if same_ranks else 0], self.device)
        if len(self.saved_random) != ranks.count() and ranks.count() > 1:
            torch.manual_seed(int(torch.randint(2**62, [])) + ranks.rank())
        self.saved_random = []

    def teardown(self, stage: str) -> None:
        if self.step:
            self.step.release()
        self.step = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"step": None}  # graphs cannot be copied

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: Any = "cpu", **given: Any
    ) -> Self:
        """Load the module as it was saved. Keywords replace its parts, such as `loss`, or its settings."""
        given.pop("weights_only", None)  # it always is
        checkpoint = read_checkpoint(user_path(checkpoint_path))
        with torch.random.fork_rng(devices=[]):
            module = cast(Self, rebuild(cls, checkpoint[HEADER], given))
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        module.saved_random = []
        return module.to(map_location or "cpu")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.skipped_steps.check()
        checkpoint[HEADER] = {
            "format_version": FORMAT_VERSION,
            **describe_module(self, self.parts),
            "about": self.about | {"kimg": self.clock.kimg},
            "clock": asdict(self.clock),
            "reals_drawn": self.reals_drawn,
            "non_finite_steps": self.skipped_steps.count,
            "random": self.saved_random or ranks.gather(random_state(self.device)),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = matching_state(checkpoint["state_dict"], self.state_dict())
        header = checkpoint[HEADER]
        self.about = {key: value for key, value in header["about"].items() if key != "kimg"}
        self.clock, self.reals_drawn = Clock(**header["clock"]), header["reals_drawn"]
        self.skipped_steps, self.saved_random = SkippedSteps(header["non_finite_steps"]), header["random"]
