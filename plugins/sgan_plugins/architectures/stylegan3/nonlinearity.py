"""The filtered nonlinearity (Karras et al., 2021, section 2.1 and appendix D)."""

import json
import math
from dataclasses import dataclass, field

import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn import fir, use_reference
from sgan_lightning.nn.activation import limit
from sgan_lightning.nn.reference import is_exporting
from sgan_plugins.architectures.stylegan3.operators import filtered_lrelu


@dataclass(frozen=True, eq=False)
class FilteredLeakyReLU:
    """Upsample, apply the leaky ReLU where its new frequencies have room, remove them, and downsample.

    The filters are float64 on the CPU, 1-D if separable. `padding` is that of `fir`, going up.
    """

    up_filter: Tensor
    down_filter: Tensor
    up: int
    down: int
    padding: tuple[int, int, int, int]
    gain: float = math.sqrt(2)
    slope: float = 0.2
    clamp: float | None = None
    description: str = field(init=False, repr=False)  # the fields above, as an operator can take them

    def __post_init__(self) -> None:
        object.__setattr__(self, "description", json.dumps(vars(self), default=Tensor.tolist))

    def __call__(self, x: Tensor) -> Tensor:
        if use_reference() or is_exporting():
            return self.reference(x)
        return filtered_lrelu(x, self.description)

    def reference(self, x: Tensor) -> Tensor:
        x = fir(x, self.up_filter.to(x.dtype).to(x.device), up=self.up, padding=self.padding, gain=self.up**2)
        x = limit(F.leaky_relu(x, self.slope) * self.gain, self.clamp)
        return fir(x, self.down_filter.to(x.dtype).to(x.device), down=self.down)
