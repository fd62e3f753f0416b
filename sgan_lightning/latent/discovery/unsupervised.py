"""The eigenvectors behind GANSpace and SeFa, which need no labels."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.models import Model


def sefa(model: Model, rows: Sequence[int] | None) -> tuple[Tensor, Tensor]:
    """Return AᵀA's eigenvectors, where A stacks the weights that read the latent (Shen and Zhou, 2021)."""
    weights = _reading_weights(model, rows)
    if not weights:
        raise UserError("SeFa needs a dense layer that reads the latent, and these layers have none.")
    stacked = F.normalize(torch.cat(weights).cpu())  # so that all units weigh the same
    return eigenvectors(stacked.T @ stacked)


def eigenvectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit eigenvectors as rows, the most important first, and their shares of the trace."""
    values, columns = torch.linalg.eigh(matrix.double())
    vectors = columns.T.flip(0)
    # A sign is arbitrary, and would otherwise differ between machines.
    vectors *= vectors.gather(1, vectors.abs().argmax(1, keepdim=True)).sign()
    return vectors.float(), (values.flip(0) / values.sum()).float()


@torch.no_grad()
def _reading_weights(model: Model, rows: Sequence[int] | None) -> list[Tensor]:
    """Find the matrices that read those rows of ws, or z, by watching the generator run."""
    weights: list[Tensor] = []

    def watch(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        given, weight, size = inputs[0] if inputs else None, module.get_parameter("weight"), wanted.shape[1]
        if not isinstance(given, Tensor) or given.shape != (1, weight.shape[1]) or given.shape[1] < size:
            return
        # Labels may follow the latent, and a normalisation may scale it.
        if F.cosine_similarity(given[:, :size], wanted).max() > 0.9999:
            weights.append(weight[:, :size])

    with ExitStack() as hooks:
        for name, parameter in model.generator.named_parameters():
            owner, _, kind = name.rpartition(".")
            if kind == "weight" and parameter.ndim == 2:
                hooks.enter_context(model.generator.get_submodule(owner).register_forward_pre_hook(watch))
        if model.has_w:
            generator = model.style_generator("SeFa")
            ws = torch.randn(generator.num_ws, generator.w_dim, generator=torch.Generator().manual_seed(0))
            ws = ws.to(model.device)
            wanted = ws if rows is None else ws[list(rows)]
            model.synthesize(ws[None])
        else:
            wanted = model.latents([0])
            model.forward(wanted, model.labels([0]))
    return weights
