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
from sgan_plugins.architectures.backbone import BackboneChoice, create_timm, settings_of

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


class Trunk(nn.Module):
    """A vision transformer whose weights no checkpoint, optimiser or `train()` can reach.

    It is built for 7/8 of the images' size, from 56 px to `largest`, and also takes other whole numbers of
    patches. Alpha passes as a second, grey image, whose features follow those of the colours.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, spec: ImageSpec, choice: BackboneChoice, *, largest: int = 224, bfloat16: bool = True
    ) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        self.spec = spec
        self.settings = settings = settings_of(choice)
        self.side = settings.size or min(max(max(spec.height, spec.width) * 7 // 8, 56), largest)
        with own_randomness(torch.device("cpu"), 0):
            network = create_timm(settings, self.side)
        if not isinstance(network, VisionTransformer):
            raise UserError(f"The trunk must be a plain vision transformer, and {settings.model} is not.")
        self.patch = network.patch_embed.patch_size[0]
        self.size = self.size_for(self.side)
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
        self.resize = Resize((spec.height, spec.width), self.size)

    def size_for(self, side: int) -> tuple[int, int]:
        """Return the size in whole patches that has the images' shape and about this longer side."""
        sides = self.spec.height, self.spec.width
        height, width = (max(round(side * each / max(sides) / self.patch), 2) * self.patch for each in sides)
        return height, width

    def forward(self, images: Tensor, taps: list[int]) -> list[Tensor]:
        """Map the patch tokens, each plus the class token, before the first block and after each tap."""
        network, x = self._enter(images)
        found = [x]
        for index, block in enumerate(network.blocks[: taps[-1] + 1]):
            x = block(x)
            found += [x] * (index in taps)
        return [self._as_map(x[:, network.num_prefix_tokens :] + x[:, :1], images) for x in found]

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last block's class token [N, channels] and the map of its patch tokens."""
        network, x = self._enter(images)
        x = network.norm(network.blocks(x))
        whole = torch.cat(x[:, 0].chunk(self.views), 1).to(images.dtype)
        return whole, self._as_map(x[:, network.num_prefix_tokens :], images)

    def _enter(self, images: Tensor) -> tuple[Any, Tensor]:
        """Return the network for these images' device and size, and its first tokens."""
        dtype = quickest_dtype(images) if self.may_use_bfloat16 else images.dtype
        size = tuple(images.shape[2:])
        if (key := (images.device, dtype, size)) not in self.copies:
            copy = deepcopy(self.copies[None])
            copy.set_input_size(size)
            self.copies[key] = copy.requires_grad_(False).to(images.device, dtype)
        network = self.copies[key]
        if self.views == 2:
            images = torch.cat([images[:, :3], images[:, 3:].expand(-1, 3, -1, -1)])
        x = ((images - self.mean) / self.std).to(dtype)
        # As a product, the patch embedding's backward pass is far quicker than as a strided convolution.
        x = x.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch)).permute(0, 2, 4, 1, 3, 5)
        projection = network.patch_embed.proj
        x = F.linear(x.flatten(3).flatten(1, 2), projection.weight.flatten(1), projection.bias)
        return network, network.norm_pre(network._pos_embed(network.patch_embed.norm(x)))

    def _as_map(self, tokens: Tensor, images: Tensor) -> Tensor:
        grid = tokens.unflatten(1, (images.shape[2] // self.patch, -1))
        return torch.cat(grid.chunk(self.views), 3).to(images.dtype).permute(0, 3, 1, 2)


class Resize(nn.Module):
    """Bicubic resizing by two matrices, which unlike `interpolate` has a deterministic backward pass."""

    rows: Tensor
    columns: Tensor

    def __init__(self, before: tuple[int, int], after: tuple[int, int]) -> None:
        super().__init__()
        for name, old, new in zip(("rows", "columns"), before, after, strict=True):
            matrix = F.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", antialias=True)
            self.register_buffer(name, matrix[0, 0], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.rows @ images @ self.columns.T
