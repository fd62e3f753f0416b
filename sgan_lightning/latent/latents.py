"""Points in a model's latent space: from seeds, from files, and into images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import say
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.latent.archive import (
    belongs_to,
    check_finite,
    find_array,
    note_other_model,
    only_array,
    read_archive,
    write_archive,
)
from sgan_lightning.models import Model
from sgan_lightning.models.centres import Centre
from sgan_lightning.models.layers import Layers
from sgan_lightning.models.model import Label
from sgan_lightning.models.noise import draw_maps, parse_noise
from sgan_lightning.nn import full_precision

NOISE = "noise/"  # before a buffer's name, in a file
W_KEYS = ("w", "ws", "latent", "latents", "dlatents", "dlatent", "w_plus")


@dataclass(frozen=True, eq=False, kw_only=True)
class Latents:
    """The inputs of N images, which are drawn from `ws`, or from `z` if the model has no W."""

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
    """Attach the noise maps that `model.generate` draws for `seed`, so that a saved file keeps them."""
    generator = model.generator
    if not isinstance(generator, StyleGenerator) or not generator.noise_rows or noise == "const":
        return latents
    modes = parse_noise(generator, noise)
    by_buffer = modes if isinstance(modes, dict) else dict.fromkeys(generator.noise_rows, modes)
    with own_randomness(model.device, seed):
        return replace(latents, noise=latents.noise | dict(draw_maps(generator, by_buffer, len(latents))))


def load_latents(path: str | Path, model: Model, *, label: Label = None, psi: float = 1) -> Latents:
    """Ours or another program's, of a shape that this model takes. `label` and `psi` apply to a bare z."""
    path = user_path(path)
    tensors, record = read_archive(path)
    w, z = find_array(tensors, W_KEYS), tensors.get("z")
    if w is None and z is None:
        only = None if "direction" in tensors else only_array(tensors)
        if only is None:
            cause = (
                "it is a direction"
                if "direction" in tensors
                else f"none of its arrays is named {', '.join(W_KEYS[:5])} or z"
            )
            raise UserError(f"{path} holds no latents: {cause}.")
        is_w = isinstance(model.generator, StyleGenerator) and (
            only.shape[-1:] != (model.generator.z_dim,) or model.generator.z_dim == model.generator.w_dim
        )
        w, z = (only, None) if is_w else (None, only)
    noise = {name.removeprefix(NOISE): maps for name, maps in tensors.items() if name.startswith(NOISE)}
    made_for, about = str(record.get("model", model.fingerprint)), record.get("about", {})
    labels = tensors.get("labels", torch.empty(0))
    return _fitted(
        model, Latents(ws=w, z=z, labels=labels, noise=noise, model=made_for, about=about), path, label, psi
    )


def for_model(model: Model, latents: Latents) -> Latents:
    """Another model's latents as this one's, with a note, if their shape fits."""
    return latents if belongs_to(model, latents.model) else _fitted(model, latents, "The latent")


@torch.no_grad()
def render(model: Model, latents: Latents, *, noise: str = "const", seed: int = 0) -> Tensor:
    """uint8 [N, C, H, W] on the CPU. Constant noise is the latents' own, if any; `seed` fixes random."""
    latents, size = for_model(model, latents), model.batch_size
    model.check_options(noise=noise)
    batches = (latents[start : start + size] for start in range(0, len(latents), size))
    with full_precision(), own_randomness(model.device, seed):
        return torch.cat([images.to_bytes(draw(model, batch, noise)).cpu() for batch in batches])


def draw(model: Model, latents: Latents, noise: str = "const") -> Tensor:
    """Float images, differentiable in the latents."""
    device = model.device
    if latents.ws is not None:
        maps = {name: value.to(device) for name, value in latents.noise.items()}
        return model.synthesize(latents.ws.to(device), noise=noise, maps=maps)
    assert latents.z is not None
    return model.forward(latents.z.to(device), latents.labels.to(device), noise=noise)


@torch.no_grad()
def _fitted(model: Model, given: Latents, what: object, label: Label = None, psi: float = 1) -> Latents:
    """In this model's shapes and on its device. Noise and labels of other shapes give way to the model's."""
    generator, device, own = model.generator, model.device, belongs_to(model, given.model)
    for value in (given.ws, given.z, given.labels, *given.noise.values()):
        if value is not None:
            check_finite(value, what)
    ws = z = None
    if given.ws is not None and isinstance(generator, StyleGenerator):
        ws = _as_ws(generator, given.ws, what).to(device)
        count = len(ws)
        if own and given.z is not None and given.z.shape == (count, generator.z_dim):
            z = given.z.to(device)
    elif given.z is None:
        raise UserError(f"{what} is in W, and this model has no W space: it draws from a `z`.")
    elif given.z.shape[-1:] != (generator.z_dim,) or not given.z.numel():
        raise _wrong_shape(what, given.z, f"[N, {generator.z_dim}] in Z")
    else:
        z = given.z.reshape(-1, generator.z_dim).to(device)
        count = len(z)

    labels = given.labels.to(device)
    if labels.shape != (count, model.spec.num_classes):
        # Styles already hold their class.
        labels = (
            model.labels(range(count), label) if ws is None else ws.new_zeros(count, model.spec.num_classes)
        )
    noise = {}
    if isinstance(generator, StyleGenerator):
        if z is not None and ws is None:
            model.check_options(psi=psi)
            ws = model.styles(z, labels, psi)
        shapes = {name: (count, 1, *generator.get_buffer(name).shape) for name in generator.noise_rows}
        noise = {
            name: maps.to(device) for name, maps in given.noise.items() if maps.shape == shapes.get(name)
        }
    if not own:
        note_other_model("a latent", given.model, model.fingerprint)
    return Latents(ws=ws, z=z, labels=labels, noise=noise, model=model.fingerprint, about=given.about)


def _as_ws(generator: StyleGenerator, given: Tensor, what: object) -> Tensor:
    """W or W+, batched or not. A latent whose rows are all alike is in W, however many it has."""
    rows, width = generator.num_ws, generator.w_dim
    error = _wrong_shape(what, given, f"[N, {rows}, {width}] in W+ or [N, {width}] in W")
    if given.shape[-1:] != (width,) or not given.numel():
        raise error
    ws = torch.atleast_2d(given)
    ws = ws.reshape(-1, *ws.shape[-2:])
    if ws.shape[1] != rows and not (ws == ws[:, :1]).all():
        if given.ndim > 2:
            raise error
        say(f"Note: {what} is read as {len(given):,} latents in W. One in W+ would have {rows} rows.")
        ws = given[:, None]
    return ws if ws.shape[1] == rows else ws[:, :1].repeat(1, rows, 1)


def _wrong_shape(what: object, given: Tensor, wanted: str) -> UserError:
    return UserError(
        f"{what} is for another model: its shape is {list(given.shape)}, and this one takes {wanted}."
    )
