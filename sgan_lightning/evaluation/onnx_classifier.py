"""Attributes of images, from the user's own ONNX classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import digest
from sgan_lightning.images import to_float
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.interfaces.metric import Extractor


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
