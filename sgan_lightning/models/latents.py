"""Points in a model's latent space, from seeds, random draws, tensors and files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from sgan_lightning.console import say
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.models.archive import check_finite, find_array, only_array, read_archive, write_archive
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.layers import draw_maps, parse_noise
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.space import LatentSpace
from sgan_lightning.nn import full_precision

NOISE = "noise/"  # before a buffer's name, in a file
W_KEYS = ("w", "ws", "latent", "latents", "dlatents", "dlatent", "w_plus")


@dataclass(frozen=True, eq=False, kw_only=True)
class Latents:
    """The inputs of N images. Every tool takes them wherever it takes seeds.

    Indexing gives some of them, still as a batch. `dataclasses.replace(latents, ws=...)` gives changed ones.

    Args:
        ws: The styles [N, num_ws, w_dim] that the images are drawn from, or None if the model has no W.
        z: The latents [N, z_dim] that the styles came from. Projected, mixed and edited styles have none.
        labels: The labels [N, num_classes].
        noise: Maps [N, 1, H, W] that replace the model's constant noise, by the names of its buffers.
        model: The fingerprint of the model that they were made for.
        about: How they were made, as anything that JSON can hold.
    """

    ws: Tensor | None = None
    z: Tensor | None = None
    labels: Tensor
    noise: dict[str, Tensor] = field(default_factory=dict)
    model: str
    about: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inputs(self) -> Tensor:
        """What the generator draws from: ws, or else z."""
        inputs = self.z if self.ws is None else self.ws
        assert inputs is not None
        return inputs

    @property
    def codes(self) -> Tensor:
        """The points [N, D] in the space where directions live: the mean of ws, or else z."""
        return self.inputs if self.ws is None else self.ws.mean(1)

    def __getitem__(self, which: int | slice | list[int]) -> Self:
        rows = which if isinstance(which, slice | list) else [int(which)]
        return replace(
            self,
            ws=None if self.ws is None else self.ws[rows],
            z=None if self.z is None else self.z[rows],
            labels=self.labels[rows],
            noise={name: maps[rows] for name, maps in self.noise.items()},
        )

    def split(self, size: int) -> list[Self]:
        """Cut them into batches of `size`, of which the last may be smaller."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def save(self, path: str | Path) -> Path:
        """Write an .npz file, with ws under the name `w` as the official projector has it."""
        noise = {NOISE + name: maps for name, maps in self.noise.items()}
        tensors = {"w": self.ws, "z": self.z, "labels": self.labels, **noise}
        return write_archive(path, tensors, {"model": self.model, "about": self.about})


def latents_of(
    model: LatentSpace, seeds: Sequence[int], *, label: Label | Sequence[Label] = None, **truncation: Any
) -> Latents:
    """Return the latents behind `model.generate`, given the same label, psi, cutoff, layers and centre."""
    options = DrawOptions(**truncation).checked(model)
    z, labels = model.latents(seeds), model.labels(seeds, label)
    about = {"seeds": [int(seed) for seed in seeds], "psi": float(options.psi)}
    ws = options.styles(model, z, labels)
    return Latents(ws=ws, z=z, labels=labels, model=model.fingerprint, about=about)


@dataclass(frozen=True)
class Sample:
    """Random latents, which show how they spread in W, or in Z if the model has no W."""

    codes: Tensor  # w or z, [N, D] on the CPU
    latents: Latents

    @property
    def deviation(self) -> float:
        """The standard deviation of a typical coordinate."""
        return float(self.codes.var(0).mean().sqrt())


@torch.no_grad()
def sample_latents(model: LatentSpace, count: int, label: Label = None, seed: int = 0) -> Sample:
    """Draw a fixed sample of latents, which are not those of the seeds that users type."""
    generator, labels = model.generator, model.labels(range(count), label)
    z = torch.randn(count, generator.z_dim, generator=torch.Generator().manual_seed(seed)).to(model.device)
    codes, ws = z, None
    if isinstance(generator, StyleGenerator):
        with full_precision():
            codes = torch.cat(list(map(generator.map, z.split(4096), labels.split(4096))))
        ws = generator.broadcast(codes)
    return Sample(codes.cpu(), Latents(ws=ws, z=z, labels=labels, model=model.fingerprint))


def with_noise(model: LatentSpace, latents: Latents, noise: str, seed: int) -> Latents:
    """Attach the noise maps that `model.generate` draws for `seed`, so that a saved file keeps them."""
    generator = model.generator
    if not isinstance(generator, StyleGenerator) or not generator.noise_rows or noise == "const":
        return latents
    modes = parse_noise(generator, noise)
    by_buffer = modes if isinstance(modes, dict) else dict.fromkeys(generator.noise_rows, modes)
    with own_randomness(model.device, seed):
        return replace(latents, noise=latents.noise | dict(draw_maps(generator, by_buffer, len(latents))))


def load_latents(path: str | Path, model: LatentSpace, *, label: Label = None, **truncation: Any) -> Latents:
    """Read our latents or another program's for this model. The options apply only to a bare z."""
    path = user_path(path)
    tensors, record = read_archive(path)
    w, z = find_array(tensors, W_KEYS), tensors.get("z")
    if w is None and z is None:
        if "direction" in tensors:
            raise UserError(f"{path} holds no latents: it is a direction.")
        if (only := only_array(tensors)) is None:
            names = ", ".join(W_KEYS[:5])
            raise UserError(f"{path} holds no latents: none of its arrays is named {names} or z.")
        w, z = (None, only) if is_in_z(model, only, path, next(iter(tensors))) else (only, None)
    noise = {name.removeprefix(NOISE): maps for name, maps in tensors.items() if name.startswith(NOISE)}
    made_for, about = str(record.get("model", model.fingerprint)), record.get("about", {})
    labels = tensors.get("labels", torch.empty(0))
    given = Latents(ws=w, z=z, labels=labels, noise=noise, model=made_for, about=about)
    return _fitted(model, given, path, label, **truncation)


def is_in_z(model: LatentSpace, values: Tensor, path: Path, key: str) -> bool:
    """Tell whether another program's array is in Z, by its key, its file's name or its shape.

    The official models' Z and W are equally wide. If nothing else decides, W is taken, with a note.
    """
    generator = model.generator
    if not isinstance(generator, StyleGenerator):
        return True
    for name in (*key.lower().split("/"), path.stem.lower().rpartition(".")[2]):
        if name in ("z", "w", "ws", "wp", "w_plus", "dlatent", "dlatents"):
            return name == "z"
    if generator.z_dim != generator.w_dim:
        return values.shape[-1:] == (generator.z_dim,)
    if values.shape[-1:] == (generator.w_dim,) and values.shape[-2:-1] != (generator.num_ws,):
        in_z, in_w = (f"{path.stem}.{space}{path.suffix}" for space in "zw")
        say(f"Note: {path} is taken to be in W. If it is in Z, rename it {in_z}, and otherwise {in_w}.")
    return False


def from_tensor(model: LatentSpace, values: Tensor, label: Any = None, **truncation: Any) -> Latents:
    """Take [N, z_dim] for z, and [N, num_ws, w_dim] or [N, 1, w_dim] for w, as the official code does."""
    is_z = values.ndim < 3 and (values.shape[-1:] == (model.generator.z_dim,) or not model.has_w)
    values = values.detach().float()
    ws, z = (None, values) if is_z else (values, None)
    given = Latents(ws=ws, z=z, labels=torch.empty(0), model=model.fingerprint)
    return _fitted(model, given, "The tensor", label, **truncation)


def for_model(model: LatentSpace, latents: Latents) -> Latents:
    """Return the latents as this model's. Another model's are taken with a note, if their shape fits."""
    return latents if model.owns(latents.model) else _fitted(model, latents, "The latent")


@cache  # once, however many files there are
def note_other_model(kind: str, made_for: str, used_with: str) -> None:
    say(
        f"Note: using {kind} of the model {made_for} with {used_with}. "
        "That is meaningful if both come from one run, or one was fine-tuned from the other."
    )


def _fitted(
    model: LatentSpace, given: Latents, what: object, label: Any = None, **truncation: Any
) -> Latents:
    """Bring latents to this model's shapes and device. Noise and labels of other shapes are dropped."""
    generator, device, own = model.generator, model.device, model.owns(given.model)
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

    labels, shape = given.labels.to(device), (count, model.spec.num_classes)
    if labels.shape != shape:  # styles already hold their class, so they need no label
        labels = model.labels(range(count), label) if ws is None else ws.new_zeros(shape)
    noise = {}
    if isinstance(generator, StyleGenerator):
        if z is not None and ws is None:
            ws = DrawOptions(**truncation).checked(model).styles(model, z, labels)
        shapes = {name: (count, 1, *generator.get_buffer(name).shape) for name in generator.noise_rows}
        noise = {name: x.to(device) for name, x in given.noise.items() if x.shape == shapes.get(name)}
    if not own:
        note_other_model("a latent", given.model, model.fingerprint)
    return Latents(ws=ws, z=z, labels=labels, noise=noise, model=model.fingerprint, about=given.about)


def _as_ws(generator: StyleGenerator, given: Tensor, what: object) -> Tensor:
    """Read W or W+, batched or not, as ws. A latent whose rows are all alike is in W."""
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
