"""The networks whose features metrics compare: the papers' Inception, any timm model, or an ONNX file."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation.weights import Weights, digest
from sgan_lightning.images import to_float, to_picture, to_rgb
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.interfaces.metric import Extractor

INCEPTION = "inception"
# How each project brings an image to Inception's 299 px, by the name of the features that follow it.
INCEPTION_RESIZES = {
    INCEPTION: "TensorFlow 1 bilinear",
    "inception_clean": "clean-fid's bicubic",
    "inception_pytorch": "pytorch-fid's bilinear",
}
SHORT_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet18_grey": "resnet18.a1_in1k",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_large": "vit_large_patch14_dinov2.lvd142m",
    "vgg16": "vgg16.tv_in1k",
}
# These two are meant to be cheap, so small images are not enlarged all the way to 224:
# the side at which a 32 px image is seen, and what every side is a multiple of.
SMALL_INPUTS = {"resnet18": (64, 32), "dinov2": (84, 14)}


def find_extractor(name: str, weights: str | None = None) -> Extractor:
    """Return the extractor `inception`, one of a short name, or a timm model. It downloads on first use."""
    if name in INCEPTION_RESIZES:
        return Inception.using(weights, name)
    model, origin = find_timm_model(SHORT_NAMES.get(name, name))
    kind = {"resnet18_grey": GreyResNet, "dinov2_large": PublishedDINOv2}.get(name, TimmExtractor)
    return kind(model, Weights(name, origin, weights), SMALL_INPUTS.get(name))


def find_timm_model(name: str) -> tuple[str, str]:
    """Return a timm model's name with its tag, and where its weights are published."""
    import timm

    known = timm.list_pretrained()
    if not any(name in (model, model.partition(".")[0]) for model in known):
        names = [*INCEPTION_RESIZES, *SHORT_NAMES]
        hint = suggest(name, names + known)
        raise UserError(
            f"'{name}' is not a feature extractor. "
            + (hint if hint.endswith("?") else f"Choose {', '.join(names)} or a pretrained timm model.")
        )
    config = timm.get_pretrained_cfg(name)
    assert config is not None
    origin = f"{config.hf_hub_id}/{config.hf_hub_filename or 'model.safetensors'}"
    model = ".".join(filter(None, [config.architecture, config.tag]))
    return model, origin if config.hf_hub_id else str(config.url)


def family(name: str) -> str:
    """Return a name that a network's short name, its timm tags, and all sizes of DINOv2 share."""
    architecture = SHORT_NAMES.get(name, name).partition(".")[0]
    return "dinov2" if architecture.endswith("_dinov2") else architecture


def families_in(settings: Any) -> set[str]:
    """Return every pretrained network that these plain settings may name, at any depth."""
    if isinstance(settings, dict):
        settings = [] if settings.get("pretrained") is False else list(settings.values())
    if isinstance(settings, list):
        return set().union(*map(families_in, settings))
    return {family(settings)} if isinstance(settings, str) else set()


def fit_probes(features: Tensor, truths: Tensor, balanced: bool = False) -> Callable[[Tensor], Tensor]:
    """Fit a logistic regression to each column of `truths`. Return a function from features to logits."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    inputs = scaler.fit_transform(features.numpy())
    options = {"C": 0.01, "max_iter": 1000, "class_weight": "balanced" if balanced else None}
    probes = [LogisticRegression(**options).fit(inputs, column.numpy()) for column in truths.T]

    def logits(features: Tensor) -> Tensor:
        inputs = scaler.transform(features.numpy())
        return torch.stack([torch.from_numpy(each.decision_function(inputs)) for each in probes], 1)

    return logits


@dataclass(frozen=True)
class Inception(Extractor):
    """The 2015 TensorFlow Inception-v3. FID depends on the resize, and the papers' is TensorFlow 1's."""

    weights: Weights
    name: str = INCEPTION

    @classmethod
    def using(cls, weights: str | None, name: str = INCEPTION) -> "Inception":
        from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3

        return cls(Weights("Inception", URL_INCEPTION_V3, weights, megabytes=96), name)

    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        return {
            "extractor": "inception-2015-12-05",
            "weights": self.weights.digest,
            "resize": f"299 px, {INCEPTION_RESIZES[self.name]}",
        }

    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        from torchmetrics.image.fid import NoTrainInceptionV3

        with self.weights.loading() as state:
            # The class unpickles whatever it is given, so it gets our copy and never the user's file.
            copy: Any = io.BytesIO()
            torch.save(state, copy)
            copy.seek(0)
            network = NoTrainInceptionV3("inception-v3-compat", ["2048"], copy, antialias=False)
        network.to(device)
        layers = torch.nn.Sequential(*network.children())[:-1]  # without its own resize, and the classifier

        def extract(pixels: Tensor) -> Tensor:
            images = to_rgb(pixels.float(), 255).round()
            if self.name == "inception_clean":
                images = F.interpolate(images, (299, 299), mode="bicubic", antialias=True).clamp(0, 255)
                return layers(images / 128 - 1).flatten(1)
            if self.name == "inception_pytorch":
                return layers(F.interpolate(images, (299, 299), mode="bilinear") / 127.5 - 1).flatten(1)
            return network(images.byte())

        return extract

    def logits(self, features: Tensor) -> Tensor:
        """Return logits [N, 1008] without the bias, which the original Inception Score leaves out."""
        with self.weights.loading() as state:
            classifier = state["fc.weight"]
        return features @ classifier.T


@dataclass(frozen=True)
class TimmExtractor(Extractor):
    """A timm model, whose features are what it feeds to its classifier."""

    model: str
    weights: Weights
    small_input: tuple[int, int] | None = None

    def side(self, spec: ImageSpec) -> int:
        if self.small_input is None:
            return self._config.input_size[-1]
        at_32, unit = self.small_input
        scaled = at_32 * max(spec.height, spec.width, 32) / 32
        return min(round(scaled / unit) * unit, 224)

    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        resize = f"{self.side(spec)} px, bicubic" + (", antialiased" if self._shrinks(spec) else "")
        return {"extractor": self.model, "weights": self.weights.digest, "resize": resize}

    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        config, side, shrinks = self._config, self.side(spec), self._shrinks(spec)
        network = self._network(side).to(device)
        mean, std = torch.tensor([config.mean, config.std], device=device)[..., None, None]

        def extract(pixels: Tensor) -> Tensor:
            images = F.interpolate(to_rgb(pixels / 255, 1), (side, side), mode="bicubic", antialias=shrinks)
            return network((images - mean) / std)

        return extract

    def _network(self, side: int) -> Any:
        import timm

        options: dict[str, Any] = {"img_size": side} if self._config.fixed_input_size else {}
        with self.weights.loading() as state:
            overlay = {"state_dict": state, "custom_load": False}
            network = timm.create_model(
                self.model, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0, **options
            )
        return network.eval().requires_grad_(False)

    @property
    def _config(self) -> Any:
        import timm

        return timm.get_pretrained_cfg(self.model)

    def _shrinks(self, spec: ImageSpec) -> bool:
        return max(spec.height, spec.width) > self.side(spec)


@dataclass(frozen=True)
class PublishedDINOv2(TimmExtractor):
    """DINOv2 at 224 px as Stein et al. (2023) run it, with Pillow's resize and its authors' positions."""

    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        return super().protocol(spec) | {"resize": "224 px, Pillow's bicubic"}

    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        network = self._network(518)
        # The authors shrink the 37×37 positions with this offset and no antialiasing, unlike timm.
        first, positions = network.pos_embed[:, :1], network.pos_embed[:, 1:].mT.unflatten(2, (37, 37))
        positions = F.interpolate(positions, scale_factor=16.1 / 37, mode="bicubic").flatten(2).mT
        network.set_input_size((224, 224))
        network.pos_embed.data = torch.cat([first, positions], 1)
        network.requires_grad_(False).to(device)
        mean, std = torch.tensor([self._config.mean, self._config.std], device=device)[..., None, None]

        def extract(pixels: Tensor) -> Tensor:
            pictures = map(to_picture, to_rgb(pixels.float(), 255).round().byte())
            resized = [np.asarray(each.resize((224, 224), Image.Resampling.BICUBIC)) for each in pictures]
            images = torch.from_numpy(np.stack(resized)).to(device).permute(0, 3, 1, 2)
            return network((images / 255 - mean) / std)

        return extract


@dataclass(frozen=True)
class GreyResNet(TimmExtractor):
    """A ResNet's middle stages, which see a small grey image both ways round. Edits change them little."""

    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        return super().protocol(spec) | {"resize": "32 px, grey, then 64 px, with its flip", "stages": [2, 3]}

    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        network = self._network(64).to(device, memory_format=torch.channels_last)

        def stages(grey: Tensor) -> Tensor:
            images = grey.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
            maps = network.forward_intermediates(images, [2, 3], stop_early=True, intermediates_only=True)
            return torch.cat([each.mean((2, 3)) for each in maps], 1)

        def extract(pixels: Tensor) -> Tensor:
            grey = to_rgb(pixels / 255, 1).mean(1, keepdim=True)
            small = F.interpolate(grey, (32, 32), mode="bilinear", antialias=True)
            grey = F.instance_norm(F.interpolate(small, (64, 64), mode="bicubic"))
            return (stages(grey) + stages(grey.flip(3))) / 2

        return extract


@dataclass(frozen=True)
class OnnxAttributes(Extractor):
    """The user's own classifier, whose features are its logits. ONNX holds any network, and no code."""

    path: Path

    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        return {"extractor": "onnx", "weights": digest(self.path), "resize": None}

    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        try:
            from onnxruntime import InferenceSession
        except ImportError as error:
            raise UserError(
                "A classifier needs an extra. In your clone, run: pip install '.[onnx]'"
            ) from error

        def classify(pixels: Tensor) -> Tensor:
            logits = session.run(None, {session.get_inputs()[0].name: to_float(pixels).cpu().numpy()})[0]
            return torch.from_numpy(logits).view(len(pixels), -1)

        shape = spec.channels, spec.height, spec.width
        try:
            session = InferenceSession(self.path, providers=["CPUExecutionProvider"])
            for count in (1, 2):
                classify(torch.zeros(count, *shape, dtype=torch.uint8))
        except Exception as error:  # ONNX Runtime's errors have no common parent
            raise UserError(
                f"The classifier must be an ONNX file that takes float32 [N, {str(shape)[1:-1]}]: {error}"
            ) from error
        return classify
