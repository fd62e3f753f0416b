"""Attribution (Karras et al., 2020, section 5.1): a model's own images project more exactly than others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal, Self, TypeAlias

Verdict: TypeAlias = Literal["own", "unclear", "other"]

STARTS = 6  # a single search sometimes misses an image that the model did draw
EACH = 8  # references with constant noise, and as many with random noise
MARGIN = 2  # eight references understate the worst case
SPREAD = 3.18  # deviations that bound 99% of new draws, given 8: t(0.99, 7) · √(1 + 1/8)


@dataclass(frozen=True)
class Thresholds:
    """The highest LPIPS for each verdict. Random noise is only partly recovered, which makes it unclear."""

    own: float
    unclear: float

    @classmethod
    def from_references(cls, lpips: Sequence[float]) -> Self:
        # With random noise the errors differ tenfold between images, about log-normally.
        logs = [math.log(max(error, 1e-9)) for error in lpips[EACH:]]
        likely = math.exp(fmean(logs) + SPREAD * stdev(logs))
        # One failed search among the references must not let real images pass as own.
        usual = sorted(lpips[:EACH])[-2]
        return cls(MARGIN * usual, max(MARGIN * max(lpips), likely))

    def verdict(self, lpips: float) -> Verdict:
        return "own" if lpips <= self.own else "unclear" if lpips <= self.unclear else "other"
