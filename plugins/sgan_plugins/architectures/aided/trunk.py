"""A frozen vision transformer that gives its patch tokens."""

from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.nn import quickest_dtype
from sgan_plugins.architectures.backbone import BackboneChoice, BackboneSettings, create_timm

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


class Trunk(nn.Module):
    """It holds no weights that a checkpoint, an optimiser or `train()` can reach.

    Alpha passes as a second, grey image, whose features follow those of the colours.
    """

    rows: Tensor
    columns: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, spec: ImageSpec, choice: BackboneChoice, *, bfloat16: bool = True) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        self.settings = settings = BackboneSettings(choice) if isinstance(choice, str) else choice
        longer = max(spec.height, spec.width)
        side = settings.size or min(max(longer * 7 // 8, 56), 224)
        with own_randomness(torch.device("cpu"), 0):
            network = create_timm(settings, side)
        if not isinstance(network, VisionTransformer):
            raise UserError(f"The trunk must be a plain vision transformer, and {settings.model} is not.")
        self.patch = network.patch_embed.patch_size[0]
        self.grid = [max(round(side * each / longer / self.patch), 2) for each in (spec.height, spec.width)]
        self.size = self.grid[0] * self.patch, self.grid[1] * self.patch
        network.set_input_size(self.size)
        vars(network)["dynamic_img_size"] = False
        for attention in network.modules():
            # The fused kernels have no second derivative, and are slow in a CPU's bfloat16.
            vars(attention)["fused_attn"] = False

        depth = len(network.blocks)
        self.taps = list(settings.taps or sorted({max(depth * sixth // 6 - 1, 0) for sixth in (1, 2, 3)}))
        if self.taps != sorted(set(self.taps)) or self.taps[-1] >= depth:
            raise UserError(
                f"The taps of {settings.model} must rise, from 0 to {depth - 1}; got {self.taps}."
            )
        self.views = 2 if spec.channels == 4 else 1
        self.channels, self.may_use_bfloat16 = network.embed_dim * self.views, bfloat16
        self.copies: dict[object, Any] = {None: network.eval().requires_grad_(False)}
        config: Any = network.pretrained_cfg
        mean, std = torch.tensor([config[key] for key in ("mean", "std")])[..., None, None]
        self.register_buffer("mean", 2 * mean - 1, persistent=False)  # for images in [-1, 1]
        self.register_buffer("std", 2 * std, persistent=False)
        self.register_buffer("rows", resampling(spec.height, self.size[0]), persistent=False)
        self.register_buffer("columns", resampling(spec.width, self.size[1]), persistent=False)

    def resize(self, images: Tensor) -> Tensor:
        return self.rows @ images @ self.columns.T

    def forward(self, images: Tensor, taps: list[int]) -> list[Tensor]:
        """Maps of the patch tokens, each plus the class token, before the first block and after each tap."""
        network, x = self._enter(images)
        found = [x]
        for index, block in enumerate(network.blocks[: taps[-1] + 1]):
            x = block(x)
            found += [x] * (index in taps)
        maps = [(x[:, network.num_prefix_tokens :] + x[:, :1]).unflatten(1, self.grid) for x in found]
        return [torch.cat(x.chunk(self.views), 3).to(images.dtype).permute(0, 3, 1, 2) for x in maps]

    def embed(self, images: Tensor) -> Tensor:
        """The last class token, [N, channels]."""
        network, x = self._enter(images)
        return torch.cat(network.norm(network.blocks(x))[:, 0].chunk(self.views), 1).to(images.dtype)

    def _enter(self, images: Tensor) -> tuple[Any, Tensor]:
        """The network on these images' device, and its first tokens."""
        key = images.device, quickest_dtype(images) if self.may_use_bfloat16 else images.dtype
        if key not in self.copies:
            self.copies[key] = deepcopy(self.copies[None]).to(*key)
        network = self.copies[key]
        if self.views == 2:
            images = torch.cat([images[:, :3], images[:, 3:].expand(-1, 3, -1, -1)])
        x = ((images - self.mean) / self.std).to(key[1])
        # As a product, the patch embedding's backward pass is far quicker than as a strided convolution.
        x = x.reshape(-1, 3, self.grid[0], self.patch, self.grid[1], self.patch).permute(0, 2, 4, 1, 3, 5)
        projection = network.patch_embed.proj
        x = F.linear(x.flatten(3).flatten(1, 2), projection.weight.flatten(1), projection.bias)
        return network, network.norm_pre(network._pos_embed(network.patch_embed.norm(x)))


def resampling(before: int, after: int) -> Tensor:
    """Bicubic resizing as a matrix, which unlike `interpolate` has a deterministic backward pass."""
    identity = torch.eye(before)[None, None]
    return F.interpolate(identity, (after, before), mode="bicubic", antialias=True)[0, 0]
