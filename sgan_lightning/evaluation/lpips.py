"""The learned perceptual distance LPIPS (Zhang et al., 2018), on VGG-16."""

from importlib.resources import as_file, files

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.images import to_rgb

SMALLEST_SIDE = 16  # VGG-16 halves an image four times
STAGES = ((0, 4), (4, 9), (9, 16), (16, 23), (23, 30))  # its layers, up to the last ReLU at each size


def vgg_weights(local: str | None = None) -> Weights:
    return Weights("VGG-16", "timm/vgg16.tv_in1k/model.safetensors", local, megabytes=553)


def resized(images: Tensor, side: int) -> Tensor:
    """Shrink images to at most `side` px, but leave them, or make them, large enough for VGG-16."""
    sides = images.shape[2:]
    scale = max(min(side / max(sides), 1), SMALLEST_SIDE / min(sides))
    return images if scale == 1 else F.interpolate(images, [round(x * scale) for x in sides], mode="area")


class LPIPS(nn.Module):
    """Distances [N] between two batches of images in about [-1, 1], differentiable in both.

    Args:
        weights: VGG-16's weights, which are downloaded by default. The linear layers come from torchmetrics.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, weights: Weights | None = None) -> None:
        from torchvision.models import vgg

        super().__init__()
        self.weights = weights or vgg_weights()
        with torch.random.fork_rng([]):
            layers = vgg.make_layers(vgg.cfgs["D"])
        with self.weights.loading() as state:
            layers.load_state_dict({key: state[f"features.{key}"] for key in layers.state_dict()})
        self.stages = nn.ModuleList(layers[start:end] for start, end in STAGES)
        with as_file(files("torchmetrics") / "functional/image/lpips_models/vgg.pth") as path:
            self.linears = nn.ParameterList(torch.load(path, map_location="cpu", weights_only=True).values())
        # ImageNet's, for pixels from -1 to 1.
        self.register_buffer("mean", torch.tensor([-0.030, -0.088, -0.188])[:, None, None])
        self.register_buffer("std", torch.tensor([0.458, 0.448, 0.450])[:, None, None])
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def features(self, images: Tensor) -> list[Tensor]:
        """Return unit vectors at each pixel of each stage. Keep them to compare one image with many."""
        if min(images.shape[2:]) < SMALLEST_SIDE:
            raise UserError(f"LPIPS needs images of at least {SMALLEST_SIDE} px a side.")
        x = (to_rgb(images + 1, 2) - 1 - self.mean) / self.std
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x * (x.square().sum(1, keepdim=True) + 1e-8).rsqrt())
        return features

    def between(self, a: list[Tensor], b: list[Tensor]) -> Tensor:
        """Return the distances between two results of `features` (equation 1)."""
        stages = zip(a, b, self.linears, strict=True)
        distances = [(linear * (x - y).square()).sum(1).mean((1, 2)) for x, y, linear in stages]
        return torch.stack(distances).sum(0)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.between(self.features(a), self.features(b))
