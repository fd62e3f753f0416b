"""The five colour transforms. Nothing is clipped."""

from functools import cache

import torch
from kornia.enhance import adjust_brightness
from torch import Tensor

from sgan_plugins.augmentations.ada.draws import Draws
from sgan_plugins.augmentations.ada.transforms import COLOR


def transform_color(images: Tensor, draws: Draws) -> Tensor:
    """Three or four channels are RGB and an alpha that stays as it is; any others are each a grey."""
    if not draws.uses(COLOR):
        return images
    if images.shape[1] == 4:
        return torch.cat([transform_color(images[:, :3], draws), images[:, 3:]], 1)
    images = adjust_brightness(images, draws["brightness"][0], clip_output=False)
    # Kornia's contrast reads its factor on the host, and its hue and saturation work in HSV and clip.
    contrast = draws["contrast"].exp2()
    luma = contrast * (1 - 2 * draws["lumaflip"])
    if images.shape[1] != 3:
        return images * luma.view(-1, 1, 1, 1)
    hue, chroma = draws["hue"], contrast * draws["saturation"].exp2()
    gains = torch.cat([luma, chroma * hue.cos(), chroma * hue.sin()])
    matrix = (gains[..., None, None] * _projections(images.dtype, images.device)).sum(0)
    return torch.bmm(matrix, images.flatten(2)).view(images.shape)


@cache
@torch.inference_mode(False)
def _projections(dtype: torch.dtype, device: torch.device) -> Tensor:
    """The part of a colour along the grey axis, the rest, and the rest after a quarter turn about it."""
    luma = torch.full((3, 3), 1 / 3, dtype=dtype)
    turned = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], dtype=dtype) / 3**0.5
    return torch.stack([luma, torch.eye(3) - luma, turned])[:, None].to(device)
