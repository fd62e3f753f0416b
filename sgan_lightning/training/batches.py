"""Turns what a DataLoader gives into the micro-batches of a step."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.data.module import batch_sizes, check_batch
from sgan_lightning.errors import UserError
from sgan_lightning.images import to_float
from sgan_lightning.interfaces import Batch, ImageSpec, Scheduled

IMAGE_KEYS = ("images", "image", "pixel_values", "img")
LABEL_KEYS = ("labels", "label")
FAR_OUTSIDE = 8  # beyond standardised pixels, and far below bytes


def unpack(batch: Any, spec: ImageSpec, dtype: torch.dtype = torch.float32) -> Batch:
    """Read a tensor, tuple or dict of images (uint8 or in [-1, 1]) and any labels (indices or vectors)."""
    images, labels, extras = _fields(batch)
    if not isinstance(images, Tensor) or images.shape[1:] != (spec.channels, spec.height, spec.width):
        given = list(images.shape) if isinstance(images, Tensor) else f"a {type(images).__name__}"
        expected = f"[N, {spec.channels}, {spec.height}, {spec.width}]"
        raise UserError(f"The networks take a tensor of images {expected}, and the data gives {given}.")
    images = (to_float(images) if images.dtype == torch.uint8 else images).to(dtype)
    if not spec.classes:
        labels = images.new_zeros(len(images), 0)
    elif not isinstance(labels, Tensor):
        raise UserError("The networks are conditional, so each batch must hold labels beside its images.")
    labels = (F.one_hot(labels.long(), spec.num_classes) if labels.ndim == 1 else labels).to(dtype)
    rows = {name: x for name, x in extras.items() if isinstance(x, Tensor) and x.shape[:1] == (len(images),)}
    return Batch(images, labels, rows)


def _fields(batch: Any) -> tuple[Any, Any, dict[str, Any]]:
    if isinstance(batch, Mapping):
        rest = dict(batch)
        images, labels = (
            next((rest.pop(key) for key in keys if key in rest), None) for keys in (IMAGE_KEYS, LABEL_KEYS)
        )
        if images is None:
            raise UserError(f"A batch has the keys {list(batch)}. Put its images under 'images'.")
        return images, labels, rest
    images, labels, *_ = [*batch, None] if isinstance(batch, list | tuple) else [batch, None]
    return images, labels, {}


def check_range(batch: Any) -> None:
    images = _fields(batch)[0]
    if images.dtype == torch.uint8:
        return
    low, high = float(images.min()), float(images.max())
    found = f"The first batch has values from {low:g} to {high:g}. Give images as uint8 or in [-1, 1]."
    if not -FAR_OUTSIDE <= low <= high <= FAR_OUTSIDE:
        raise UserError(found)
    if low >= 0 or max(-low, high) > 1.5:  # dark images and overshooting filters can look like this too
        warn(found)


def micro_batch_sizes(batch: int, limit: int, group: int) -> list[int]:
    """List the divisors of a device's batch, up to the limit, that hold whole groups, largest first."""
    group = min(group, batch)
    if batch < 1 or batch % group:
        raise UserError(
            f"A batch of {batch} images on each device does not split into the discriminator's groups of "
            f"{group}. Change train.batch or discriminator.group_size (in a DataLoader, drop_last=True)."
        )
    sizes = [size for size in range(group, min(limit, batch) + 1, group) if batch % size == 0]
    if not sizes:
        raise UserError(
            f"A micro-batch of {limit} is smaller than the discriminator's groups of {group}. "
            "Raise train.micro_batch or lower discriminator.group_size."
        )
    return sizes[::-1]


def check_batches(
    batch: Scheduled, micro_batch: Scheduled | Literal["auto"], group: int, world_size: int
) -> None:
    """Refuse now any size that would be refused later in the run."""
    check_batch(batch, world_size)
    for size in batch_sizes(batch):
        limit = size if micro_batch == "auto" else min(batch_sizes(micro_batch))
        micro_batch_sizes(size // world_size, limit, group)
