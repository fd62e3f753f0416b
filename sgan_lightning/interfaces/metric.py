"""Metrics, what they are given and what they return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from pydantic import ConfigDict, with_config
from torch import Tensor
from typing_extensions import TypedDict

from sgan_lightning.interfaces.networks import Generator
from sgan_lightning.interfaces.settings import LocalPath
from sgan_lightning.interfaces.spec import ImageSpec


@with_config(ConfigDict(extra="allow"))
class DataChanges(TypedDict, total=False):
    """Any data settings. `source` is spelt out so that it is known to be a path."""

    source: LocalPath


# A source of images, or the data settings in which it differs from the training set.
Reference: TypeAlias = LocalPath | DataChanges | None


@dataclass(frozen=True)
class Score:
    """A value and how it was measured. Only scores with equal protocols can be compared."""

    value: float
    higher_is_better: bool
    protocol: dict[str, Any] = field(default_factory=dict)  # JSON with no local paths
    spread: float | None = None  # the standard deviation over repeats
    caveat: str | None = None  # why it may mislead, such as too few samples
    picture: Tensor | None = field(default=None, compare=False, repr=False)  # uint8; may show real images
    extractor_used_in_training: bool = False  # so the model scores too well on it


class Statistics(NamedTuple):
    """The mean [D] and covariance [D, D] of features in float64, and how many images gave them, if known."""

    mean: Tensor
    covariance: Tensor
    images: int | None


class Extractor(ABC):
    """A network that turns images into features. Make it a frozen dataclass: equal ones share their work."""

    @abstractmethod
    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        """Return all that decides the features of such images. It is the key of their cache."""

    @abstractmethod
    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return a function from uint8 [N, C, H, W] to float32 [N, D]. Missing weights are a `UserError`."""


class Trial(Protocol):
    """One metric's access to the images and features. What it reads is added to its protocol.

    Tensors come back on the CPU, whole and equal on every rank. Gradients are off, and torch's global
    generators are seeded for the trial and restored after it.
    """

    @property
    def device(self) -> torch.device: ...

    @property
    def generator(self) -> Generator:
        """The generator, in evaluation mode. It raises `UserError` if a set of images is being scored."""

    @property
    def held_out(self) -> "Trial | None":
        """The same trial with the metric's `held_out` images as its real ones, or None if it has none."""

    def fake_features(self) -> Tensor:
        """Return the fakes' features [samples, D], or fewer if a smaller set of images is being scored."""

    def real_features(self, most: int | None = None) -> Tensor:
        """Return the reference set's features [N, D] in order, or those of a fixed choice of `most`."""

    def real_statistics(self) -> Statistics:
        """Return the statistics of `real_features()`, or those in the file that is the reference."""

    def real_labels(self, most: int | None = None) -> Tensor:
        """Return the labels [N, classes] that match `real_features(most)`. The metric must be `labelled`."""

    def real_classes(self, most: int | None = None) -> list[str]:
        """Return the name of the class in each row of `real_labels(most)`."""

    def fake_classes(self) -> list[str]:
        """Return the name of the class in each row of `fake_features()`."""

    def fakes(self, indices: Sequence[int]) -> Tensor:
        """Return the uint8 images behind those rows of `fake_features()`."""

    def reals(self, indices: Sequence[int]) -> Tensor:
        """Return the uint8 images behind those rows of `real_features()`."""

    def over_latents(self, description: str, compute: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Join `compute(z, labels)`, a row for each, over the latents behind `fake_features()`."""

    def over_rows(
        self, description: str, rows: Tensor, batch: int, compute: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Join `compute(block)` over blocks of `rows`, shared among the ranks and moved to the device."""


class Metric(ABC):
    """Scores a generator or a set of images. It is not a module, so it is never saved with a run."""

    samples: int
    extractor: Extractor | None = None
    reference: Reference = None
    held_out: Reference = None  # real images that training never saw; any overlap is refused
    needs_images: bool = True  # false if it reads no more of the reals than `real_statistics()`
    labelled: bool = False  # needs the reference set's labels, even for an unconditional generator
    higher_is_better: bool | None = None  # if all its scores agree; it lets a monitor's `mode` be checked
    draws: bool = False  # its scores come with pictures
    measures_quality: bool = True  # false if an untrained model can score well, as it does on memorisation

    @property
    def names(self) -> list[str]:
        """The names of its scores, in order. Others may follow, but only these can be monitored."""
        return []

    def check(self, generator: Generator | None) -> None:  # noqa: B027
        """Fetch any weights besides the extractor's, and raise `UserError` if it cannot score this.

        The generator is None when a set of images is scored.
        """

    @abstractmethod
    def measure(self, trial: Trial) -> dict[str, Score]:
        """Return the scores by name, with the main one first."""
