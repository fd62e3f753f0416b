"""Regularisers, augmentations and optimisers: what shapes the two players' learning."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeAlias

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces.clock import Clock
from sgan_lightning.interfaces.networks import Discriminator, Generator, Judgement
from sgan_lightning.interfaces.part import Part

Player: TypeAlias = Literal["generator", "discriminator"]
ImageKind: TypeAlias = Literal["reals", "fakes"]


class Pass(Protocol):
    """One micro-batch of one phase. Each result is computed when first read, then shared by all terms."""

    clock: Clock
    player: str  # the one that this phase trains
    generator: Generator
    discriminator: Discriminator
    reals: Tensor  # in [-1, 1], before augmentation
    labels: Tensor  # of the reals, and also of the fakes
    extras: Mapping[str, Tensor]  # whatever else the batch holds for each image

    @property
    def latents(self) -> Tensor: ...

    @property
    def fakes(self) -> Tensor:
        """The generated images, before augmentation. Gradients reach the generator only in its phases."""

    @property
    def augmented_reals(self) -> Tensor:
        """The augmented reals that `real_judgement` was computed from."""

    @property
    def augmented_fakes(self) -> Tensor: ...

    @property
    def real_features(self) -> list[Tensor]:
        """What a `TrunkDiscriminator` extracts from `augmented_reals`."""

    @property
    def fake_features(self) -> list[Tensor]: ...

    @property
    def real_judgement(self) -> Judgement: ...

    @property
    def fake_judgement(self) -> Judgement: ...

    def network(self, player: str) -> nn.Module:
        """Return the network of any player, including one that the variant adds."""

    def styles(self, z: Tensor, labels: Tensor) -> Tensor:
        """Return a style generator's ws as training draws them, with mixing."""

    def augment(self, images: Tensor) -> Tensor:
        """Apply a fresh draw of every augmentation, in order."""

    def judge(self, images: Tensor, labels: Tensor, *, augment: bool = True) -> Judgement:
        """Run the discriminator on these images. Without `augment`, even its own augmentations are off."""


class Regularizer(Part, nn.Module, ABC):
    """A term of one player's loss. Training logs it, saves its state and trains its parameters."""

    player: str  # generator, discriminator, or a player that the variant adds
    interval: int = 1  # above 1 it is lazy: a phase of its own, weighted by the interval
    input_gradients: tuple[ImageKind, ...] = ()  # the images that it takes gradients with respect to
    uses_class_logits: bool = False

    def check(self, generator: Generator, discriminator: Discriminator) -> None:
        """Raise `UserError` if it cannot work with these networks."""

    def active(self, clock: Clock) -> bool:
        return True

    @abstractmethod
    def forward(self, batch: Pass) -> Tensor:
        """Return the weighted penalty, as a scalar."""


class Augmentation(Part, nn.Module, ABC):
    """A twice differentiable change to every image that the discriminator sees.

    Random numbers come from torch's global generators, which are saved with the run. Buffers that
    change during a step are averaged over devices before `update`.
    """

    adaptive: bool = False  # needs the loss's overfitting statistic
    runs_first: bool = False  # it runs before the others, wherever it is listed
    runs_early: bool = False  # it runs next after those

    @abstractmethod
    def forward(self, images: Tensor, clock: Clock) -> Tensor: ...

    def in_pass(self, images: Tensor, batch: Pass, kind: ImageKind | None) -> Tensor:
        """Augment images in training. Override it to see the pass. `kind` is None for a term's own images."""
        return self(images, batch.clock)

    def observe(self, overfitting: Tensor) -> None:
        """Take note of how much the discriminator overfits a batch of reals that it learns from."""

    def update(self, clock: Clock) -> None:
        """Adjust itself as a step ends. The clock is that step's."""

    def hold(self, p: float) -> None:
        """Fix the strength, if it has one that moves, so that a benchmark's cost does not drift."""

    def report(self, clock: Clock) -> dict[str, float]:
        """Return the values to log, such as p."""
        return {}


class Optimizer(Part, ABC):
    """Builds one player's torch optimiser. Rates and betas are the variant's, and follow the clock."""

    @abstractmethod
    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer: ...

    def tune(self, group: dict[str, Any], lr: float, betas: tuple[float, float]) -> None:
        """Put the coming step's settings into one of the parameter groups."""
        group["lr"] = lr
        if "betas" in group:
            group["betas"] = betas
