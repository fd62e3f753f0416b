"""Points in a model's latent space: from seeds, from files, and into images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.latent.archive import check_model, read_archive, write_archive
from sgan_lightning.models import Model
from sgan_lightning.models.centres import Centre
from sgan_lightning.models.layers import Layers
from sgan_lightning.models.model import Label
from sgan_lightning.models.noise import draw_maps, parse_noise
from sgan_lightning.nn import full_precision

NOISE = "noise/"  # before a buffer's name, in a file


@dataclass(frozen=True, eq=False, kw_only=True)
class Latents:
    """What decides N images. They are drawn from `ws`, or from `z` if the model has no W."""

    ws: Tensor | None = None  # [N, num_ws, w_dim]
    z: Tensor | None = None  # [N, z_dim]; a projected or edited point has none
    labels: Tensor  # [N, num_classes]
    noise: dict[str, Tensor] = field(default_factory=dict)  # [N, 1, H, W] in place of the model's buffers
    model: str  # its fingerprint
    about: dict[str, Any] = field(default_factory=dict)  # anything that JSON can hold

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def codes(self) -> Tensor:
        """[N, D], in the space where directions live: the mean of ws, or else z."""
        codes = self.z if self.ws is None else self.ws.mean(1)
        assert codes is not None
        return codes

    def __getitem__(self, which: int | slice | list[int]) -> Self:
        """Some of them, still as a batch."""
        rows = which if isinstance(which, slice | list) else [int(which)]
        return replace(
            self,
            ws=None if self.ws is None else self.ws[rows],
            z=None if self.z is None else self.z[rows],
            labels=self.labels[rows],
            noise={name: maps[rows] for name, maps in self.noise.items()},
        )

    def save(self, path: str | Path) -> Path:
        """As an .npz, with ws under `w` as the official projector has it."""
        noise = {NOISE + name: maps for name, maps in self.noise.items()}
        tensors = {"w": self.ws, "z": self.z, "labels": self.labels, **noise}
        return write_archive(path, tensors, {"model": self.model, "about": self.about})


@torch.no_grad()
def latents_of(
    model: Model,
    seeds: Sequence[int],
    *,
    label: Label | Sequence[Label] = None,
    psi: float = 1,
    layers: Layers | None = None,
    centre: Centre | None = None,
) -> Latents:
    """The latents behind `model.generate` with the same arguments."""
    model.check_options(psi=psi, layers=layers, centre=centre)
    z, labels = model.latents(seeds), model.labels(seeds, label)
    with full_precision():
        ws = model.styles(z, labels, psi, layers=layers, centre=centre) if model.has_w else None
    about = {"seeds": [int(seed) for seed in seeds], "psi": float(psi)}
    return Latents(ws=ws, z=z, labels=labels, model=model.fingerprint, about=about)


def with_noise(model: Model, latents: Latents, noise: str, seed: int) -> Latents:
    """With the maps that `model.generate` draws for `seed` as their own, so that files keep them."""
    generator = model.generator
    if not isinstance(generator, StyleGenerator) or not generator.noise_rows or noise == "const":
        return latents
    modes = parse_noise(generator, noise)
    by_buffer = modes if isinstance(modes, dict) else dict.fromkeys(generator.noise_rows, modes)
    with own_randomness(model.device, seed):
        return replace(latents, noise=latents.noise | dict(draw_maps(generator, by_buffer, len(latents))))


def load_latents(path: str | Path, model: Model) -> Latents:
    """A file of ours, which must be for this model, or the official projector's, which must fit it."""
    path = user_path(path)
    tensors, record = read_archive(path)
    if "w" not in tensors and "z" not in tensors:
        cause = "it is a direction" if "direction" in tensors else "it has neither a `w` nor a `z`"
        raise UserError(f"{path} holds no latents: {cause}.")
    check_model(model, record.get("model", model.fingerprint), path)
    tensors = {name: value.to(model.device) for name, value in tensors.items()}
    needed = "w" if model.has_w else "z"
    if needed not in tensors:
        raise UserError(f"{path} has no `{needed}`, which is what this model draws from.")
    count = tensors[needed].shape[0] if tensors[needed].ndim else 0
    shapes = _shapes(model, max(count, 1))
    tensors = {name: value for name, value in tensors.items() if name in shapes}
    for name, value in tensors.items():
        if value.shape != shapes[name]:
            raise UserError(
                f"{path} is for another model: its `{name}` has shape {list(value.shape)}, "
                f"and this one takes {list(shapes[name])}."
            )
    return Latents(
        ws=tensors.get("w"),
        z=tensors.get("z"),
        labels=tensors.get("labels", torch.zeros(shapes["labels"], device=model.device)),
        noise={name.removeprefix(NOISE): maps for name, maps in tensors.items() if name.startswith(NOISE)},
        model=record.get("model", model.fingerprint),
        about=record.get("about", {}),
    )


@torch.no_grad()
def render(model: Model, latents: Latents, *, noise: str = "const", seed: int = 0) -> Tensor:
    """uint8 [N, C, H, W] on the CPU. Constant noise is the latents' own, if any; `seed` fixes random."""
    check_model(model, latents.model, "The latent")
    model.check_options(noise=noise)
    size = model.batch_size
    batches = (latents[start : start + size] for start in range(0, len(latents), size))
    with full_precision(), own_randomness(model.device, seed):
        return torch.cat([images.to_bytes(_draw(model, batch, noise)).cpu() for batch in batches])


def _draw(model: Model, latents: Latents, noise: str) -> Tensor:
    device = model.device
    if latents.ws is not None:
        maps = {name: value.to(device) for name, value in latents.noise.items()}
        return model.synthesize(latents.ws.to(device), noise=noise, maps=maps)
    assert latents.z is not None
    return model.forward(latents.z.to(device), latents.labels.to(device), noise=noise)


def _shapes(model: Model, count: int) -> dict[str, tuple[int, ...]]:
    generator = model.generator
    shapes: dict[str, tuple[int, ...]] = {"z": (count, generator.z_dim)}
    shapes["labels"] = (count, model.spec.num_classes)
    if isinstance(generator, StyleGenerator):
        shapes["w"] = (count, generator.num_ws, generator.w_dim)
        for name in generator.noise_rows:
            shapes[NOISE + name] = (count, 1, *generator.get_buffer(name).shape)
    return shapes
