"""StyleGAN-XL's conditional mapping, stem and super-resolution heads (Sauer et al., 2022, section 3)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from sgan_lightning.nn import Dense, normalize
from sgan_plugins.architectures.class_table import ClassTable
from sgan_plugins.architectures.stylegan3.fourier import FourierInput
from sgan_plugins.architectures.stylegan3.layers import LayerDesign, build_layers
from sgan_plugins.architectures.stylegan3.schedule import Band


class ClassMapping(nn.Module):
    """Joins z to a class embedding of the same width. Each class has its own centre in W."""

    w_avg: Tensor

    def __init__(
        self,
        z_dim: int,
        num_classes: int,
        w_dim: int,
        *,
        embedding_dim: int,
        layers: int,
        lr_multiplier: float,
        w_avg_beta: float,
    ) -> None:
        super().__init__()
        self.embed = ClassTable(num_classes, embedding_dim)
        self.embed_proj = Dense(embedding_dim, z_dim, activation=True)
        self.layer_names = [f"fc{index}" for index in range(layers)]
        for name, features in zip(self.layer_names, [2 * z_dim] + [w_dim] * layers, strict=False):
            self.add_module(name, Dense(features, w_dim, activation=True, lr_multiplier=lr_multiplier))
        self.w_avg_beta = w_avg_beta
        self.register_buffer("w_avg", torch.zeros(num_classes, w_dim))

    def forward(self, z: Tensor, labels: Tensor, track: bool = False) -> Tensor:
        x = torch.cat([normalize(z), normalize(self.embed_proj(self.embed(labels)))], 1)
        for name in self.layer_names:
            x = getattr(self, name)(x)
        if track:
            # A class's centre decays once for each of its samples.
            counts = labels.abs().sum(0)[:, None]
            decay = torch.full_like(counts, self.w_avg_beta) ** counts
            self.w_avg.lerp_(labels.T @ x.detach() / counts.clamp(min=1e-8), 1 - decay)
        return x


def plan_stages(
    schedule: Callable[..., list[Band]], depths: Mapping[int, int]
) -> Iterator[tuple[int, list[Band]]]:
    """Plan the bands that each stage adds. A head rises from the last that is not critically sampled."""
    kept = None
    for resolution, layers in depths.items():
        if kept is None:
            bands = schedule(resolution, layers=layers)
        else:
            stopband = kept.cutoff + kept.half_width
            rising = schedule(resolution, layers=layers, first_cutoff=kept.cutoff, first_stopband=stopband)
            bands = [replace(kept, stopband=stopband), *rising[1:]]
        yield resolution, bands
        kept = [band for band in bands if not band.critical][-1]


class StagedSynthesis(nn.Module):
    """A trunk that each stage lengthens, and for each stage the layers that end it, under `to<resolution>`.

    Those last layers are critically sampled and so alias, which is why no later stage builds on them.
    """

    def __init__(
        self,
        stages: Mapping[int, Sequence[Band]],
        stem: LayerDesign,
        head: LayerDesign,
        *,
        first_stage: int,
        pose_lr_multiplier: float,
        output_scale: float,
    ) -> None:
        super().__init__()
        self.input = FourierInput(stem.w_dim, stages[min(stages)][0], pose_lr_multiplier=pose_lr_multiplier)
        self.output_scale = output_scale
        self.routes: dict[int, list[str]] = {}  # the layers that each stage runs
        self.inherited: dict[int, list[str]] = {}  # those of them that earlier stages added
        trunk: list[str] = []
        for resolution, bands in stages.items():
            inherited, ending = list(trunk), nn.ModuleDict()
            layers = (
                build_layers(head, bands, first_index=len(trunk) + 1) if trunk else build_layers(stem, bands)
            )
            for name, layer in layers.items():
                if layer.band.critical:
                    ending[name] = layer
                else:
                    self.add_module(name, layer)
                    trunk.append(name)
            if resolution >= first_stage:
                self.add_module(f"to{resolution}", ending)
                self.routes[resolution] = trunk + [f"to{resolution}.{name}" for name in ending]
                self.inherited[resolution] = inherited

    def forward(self, ws: Tensor, route: Sequence[str]) -> Tensor:
        first, *rows = ws.unbind(1)
        x = self.input(first)
        for name, w in zip(route, rows, strict=False):
            x = self.get_submodule(name)(x, w)
        return x.to(ws.dtype) * self.output_scale
