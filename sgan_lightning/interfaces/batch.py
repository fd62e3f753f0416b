"""Real images with all that goes with each, and the drawing of pictures for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces.networks import Generator, Network


@dataclass(frozen=True)
class Batch:
    """Reals in [-1, 1], labels [N, num_classes], and any other tensors with a row for each image."""

    images: Tensor
    labels: Tensor
    extras: Mapping[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    def tensors(self) -> list[Tensor]:
        return [self.images, self.labels, *self.extras.values()]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        extras = {name: change(extra) for name, extra in self.extras.items()}
        return Batch(change(self.images), change(self.labels), extras)

    def split(self, size: int) -> list["Batch"]:
        if size == len(self):
            return [self]
        columns = zip(*(tensor.split(size) for tensor in self.tensors()), strict=True)
        return [Batch(x, y, dict(zip(self.extras, rest, strict=True))) for x, y, *rest in columns]

    def extras_for(self, network: Network, count: int | None = None) -> dict[str, Tensor]:
        """Return the extras that a network names, for the first `count` images or for all."""
        if missing := [name for name in network.extras if name not in self.extras]:
            raise UserError(
                f"{type(network).__name__} needs '{missing[0]}' for each image, which neither the data nor "
                "the variant gives. Use that network's own recipe."
            )
        return {name: self.extras[name][:count] for name in network.extras}


Sampler: TypeAlias = Callable[[Generator, Tensor, Batch], Tensor]  # draws an image for each z and real


def sample_with_extras(generator: Generator, z: Tensor, reals: Batch) -> Tensor:
    """Draw an image for each real, from its label and from the extras that the generator names."""
    return generator(z, reals.labels, **reals.extras_for(generator))
