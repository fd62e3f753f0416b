"""The settings for a GPU's fast paths. None of them changes what is saved."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch

from sgan_lightning.errors import UserError
from sgan_lightning.graphs import CudaRecorder, Recorder
from sgan_lightning.nn.kernels import has_kernels

Choice: TypeAlias = bool | Literal["auto"]


@dataclass(frozen=True)
class Acceleration:
    """As the `trainer` settings. A path that fails is left out under auto, and is an error under true."""

    compile: Choice = "auto"
    cuda_graphs: Choice = "auto"
    triton: Choice = "auto"

    def check(self, device: str) -> None:
        for name, possible in (
            ("cuda_graphs", device == "cuda"),
            ("triton", has_kernels(torch.device(device))),
        ):
            if getattr(self, name) is True and not possible:
                raise UserError(
                    f"trainer.{name} needs CUDA, and this run is on the {device}. Set it to auto."
                )

    def recorder(self, device: torch.device) -> type[Recorder] | None:
        """What captures phases on this device, if anything."""
        return CudaRecorder if self.cuda_graphs and device.type == "cuda" else None
