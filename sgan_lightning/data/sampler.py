"""The order of the reals: an endless stream in which any position can be looked up, for exact resuming."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


class Stream:
    """One shuffle of the set after another. Mirroring doubles the set, as in the papers."""

    def __init__(self, size: int, *, mirror: bool, seed: int) -> None:
        self.size, self.seed = size, seed
        self.epoch_length = size * (2 if mirror else 1)

    def at(self, positions: Sequence[int]) -> tuple[list[int], list[bool]]:
        """The image at each position, and whether it is mirrored."""
        pairs = (divmod(position, self.epoch_length) for position in positions)
        items = [int(_shuffle(self.epoch_length, self.seed, epoch)[offset]) for epoch, offset in pairs]
        return [item % self.size for item in items], [item >= self.size for item in items]


@lru_cache(maxsize=2)
def _shuffle(length: int, seed: int, epoch: int) -> NDArray[np.int64]:
    # NumPy promises that the legacy generator never changes, so a run resumes alike after an upgrade.
    return np.random.RandomState([seed, epoch]).permutation(length)
