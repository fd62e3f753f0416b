"""A feature map from inside any style generator, found by watching its layers run."""

from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.models import Model
from sgan_lightning.models.noise import NoiseMaps

SIDES = 64, 256  # the map has half the image's resolution, within these


class _Reached(Exception):  # no error: it skips the layers after the map
    pass


class FeatureMap:
    """Works on a copy of the generator, so that other threads can draw with the model meanwhile."""

    def __init__(self, model: Model, ws: Tensor, noise: NoiseMaps) -> None:
        self.model, self.noise = Model(deepcopy(model.generator)), noise
        self.size = model.spec.height, model.spec.width
        shapes = self._output_shapes(ws)
        if not shapes:
            raise UserError("This generator has no layer that gives a feature map, which dragging needs.")
        wanted = min(max(model.spec.resolution // 2, SIDES[0]), SIDES[1])
        strides = {layer: self._stride(shape) for layer, shape in shapes.items()}
        stride = min(strides.values(), key=lambda stride: abs(model.spec.resolution / stride - wanted))
        self.layer = [layer for layer in strides if strides[layer] == stride][-1]
        self.stride = stride

    def __call__(self, ws: Tensor) -> Tensor:
        """[1, C, H / stride, W / stride], without the margin that alias-free layers keep around the image."""
        found = []

        def stop(_: nn.Module, __: Any, output: Tensor) -> None:
            found.append(output)
            raise _Reached

        with self.layer.register_forward_hook(stop), suppress(_Reached):
            self.model.synthesize(ws, maps=self.noise)
        (features,) = found
        rows, columns = (
            (has - side // self.stride) // 2 for has, side in zip(features.shape[2:], self.size, strict=True)
        )
        return F.pad(features.float(), (-columns, -columns, -rows, -rows))

    def at(self, features: Tensor, points: Tensor) -> Tensor:
        """The features [A, B, C] at points [A, B, 2], which are x and y in the image's pixels."""
        grid = (2 * points + 1) / points.new_tensor(self.size[::-1]) - 1
        sampled = F.grid_sample(features, grid[None], padding_mode="border", align_corners=False)
        return sampled[0].permute(1, 2, 0)

    def _stride(self, shape: torch.Size) -> int:
        """Pixels to a cell: the least power of two at which the image fits in the map."""
        return 1 << (-(-self.size[0] // shape[2]) - 1).bit_length()

    @torch.no_grad()
    def _output_shapes(self, ws: Tensor) -> dict[nn.Module, torch.Size]:
        """Of the layers that give more channels than an image has, in the order in which they finish."""
        shapes = {}

        def watch(layer: nn.Module, _: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and output.shape[1] > self.model.spec.channels:
                shapes[layer] = output.shape

        with ExitStack() as hooks:
            for layer in self.model.generator.modules():
                hooks.enter_context(layer.register_forward_hook(watch))
            self.model.synthesize(ws)
        return shapes
