"""The features of every training image, computed once."""

from dataclasses import replace

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.data import ImageSet
from sgan_lightning.data.cache import checksum, ensure, key
from sgan_lightning.evaluation.weights import weights_option
from sgan_lightning.files import cache_dir, replacing, user_path
from sgan_lightning.images import to_float
from sgan_plugins.architectures.aided.codes import describe
from sgan_plugins.architectures.aided.trunk import Trunk
from sgan_plugins.architectures.backbone import BackboneSettings

VERSIONS = {False: 1, True: 2}  # of `describe`, without the pose and with it
PIXELS = 32 * 256**2  # in one batch
BYTES_PER_IMAGE = 10_000


def features_key(images: ImageSet, encoder: BackboneSettings, pose: bool) -> str:
    """Name everything that the features depend on."""
    weights = encoder.weights and checksum(user_path(encoder.weights))
    return key(VERSIONS[pose], images.fingerprint, images.settings.mirror, replace(encoder, weights=weights))


def cached_features(images: ImageSet, encoder: BackboneSettings, pose: bool, device: torch.device) -> Tensor:
    """Return [views, images, features] on the host. The second view, if there is one, is the mirror image."""
    path = cache_dir("features") / f"{features_key(images, encoder, pose)}.codes"

    def build() -> None:
        with weights_option("generator.encoder.weights"):
            trunk = Trunk(images.spec, encoder)
        features = _compute(images, trunk.to(device), pose, device)
        with replacing(path) as scratch:
            save_file({"features": features}, scratch)

    _lease = ensure(path, BYTES_PER_IMAGE * len(images), build)
    return load_file(path)["features"]


@torch.no_grad()
def _compute(images: ImageSet, trunk: Trunk, pose: bool, device: torch.device) -> Tensor:
    parts, batch = [], min(max(PIXELS // images.spec.resolution**2, 1), 32)
    with progress("Computing the images' codes", len(images)) as advance:
        for start in range(0, len(images), batch):
            pixels = to_float(images.read(range(start, min(start + batch, len(images))))[0].to(device))
            views = [pixels, pixels.flip(3)] if images.settings.mirror else [pixels]
            parts.append(torch.stack([describe(trunk, view, pose) for view in views]).half().cpu())
            advance(len(pixels))
    return torch.cat(parts, 1)
