"""A trained generator, ready to sample from."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Self, cast, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.devices import choose_device, own_randomness
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import Generator, Snapshot, StyleGenerator
from sgan_lightning.models.centres import Centre, ClassCentres
from sgan_lightning.models.labels import Label as Label
from sgan_lightning.models.labels import (
    Vector,
    find_class,
    no_class,
    parse_vector,
    sample_labels,
    vector_text,
)
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.noise import NoiseMaps, draw_maps, parse_noise, using_maps
from sgan_lightning.models.reading import read_snapshot
from sgan_lightning.models.saved import restore
from sgan_lightning.nn import full_precision


def load(model: str | Path, device: str | torch.device = "auto") -> "Model":
    """Open a run folder, a checkpoint, a file in any installed format, or an https:// or hf:// address."""
    target = choose_device(device)
    loaded = Model.from_snapshot(read_snapshot(model), target)
    if "://" not in str(model) and user_path(model).is_file():
        loaded.path = user_path(model).absolute()
    return loaded


def check_seeds(seeds: Sequence[int]) -> None:
    if not len(seeds) or not all(not isinstance(seed, str) and 0 <= seed < 2**32 for seed in seeds):
        raise UserError("Give one or more seeds, as numbers from 0 to 2^32 - 1.")


class Model:
    path: Path | None = None  # the local file that `load` was given

    def __init__(self, generator: Generator, about: dict[str, Any] | None = None) -> None:
        self.generator, self.spec, self.about = generator, generator.spec, about or {}

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, device: str | torch.device = "cpu") -> Self:
        generator = cast(Generator, restore("generators", snapshot.generator, snapshot.spec))
        if not all(weight.isfinite().all() for weight in generator.parameters()):
            raise UserError("The model's weights hold NaN or infinity: it is damaged, or its run diverged.")
        return cls(generator.requires_grad_(False).to(device), snapshot.about)

    @property
    def batch_size(self) -> int:
        """Images drawn at once. It is fixed for a model and a device, because rounding depends on it."""
        if self.device.type == "cpu":  # larger batches overflow its caches
            return min(max(256 // self.spec.resolution, 1) ** 2, 16)
        return min(max(2**21 // self.spec.resolution**2, 1), 64)

    @property
    def device(self) -> torch.device:
        return next(self.generator.parameters()).device

    @property
    def has_w(self) -> bool:
        return isinstance(self.generator, StyleGenerator)

    def style_generator(self, purpose: str) -> StyleGenerator:
        """The generator, or a `UserError` that `purpose`, such as "style mixing", needs a W space."""
        if not isinstance(self.generator, StyleGenerator):
            raise UserError(f"This model's generator has no W space, which {purpose} needs.")
        return self.generator

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and buffers, so it is the same whichever file they came from."""
        digest = hashlib.sha256()
        for name, value in sorted(self.generator.state_dict().items()):
            digest.update(name.encode() + value.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def latents(self, seeds: Sequence[int]) -> Tensor:
        """z for each seed, by the official convention."""
        check_seeds(seeds)
        random, draws = np.random.RandomState(), np.empty((len(seeds), self.generator.z_dim), np.float32)
        for row, seed in zip(draws, seeds, strict=True):
            random.seed(seed)
            row[:] = random.randn(len(row))
        return torch.from_numpy(draws).to(self.device)

    @cached_property
    def label_sample(self) -> Tensor | None:
        """The label vectors [K, num_classes] that seeds take in turn, or None if the model has classes."""
        return sample_labels(self.about, self.spec.num_classes)

    def resolve_label(self, label: Label, seed: int = 0) -> int | Vector | None:
        """A class's index, or a vector. With none given, seeds take the classes or `label_sample` in turn."""
        classes, sample = self.spec.classes, self.label_sample
        if not classes:
            if label is not None:
                raise UserError("This model is unconditional, so it takes no class.")
            return None
        if label is None:
            return int(seed) % len(classes) if sample is None else tuple(sample[seed % len(sample)].tolist())
        if sample is None and (index := find_class(classes, label)) is not None:
            return index
        # Other programs' files do not say whether their labels were vectors, but they name no classes.
        unnamed = sample is not None or all(name.isdecimal() for name in classes)
        if unnamed and (vector := parse_vector(label, len(classes))):
            return vector
        if sample is None:
            raise no_class(classes, label)
        raise UserError(
            f"This model was trained on vectors of {len(classes)} numbers, and '{label}' is not one. "
            f"Give one like --label {vector_text(tuple(sample[0].tolist())):.200}"
        )

    def class_index(self, label: Label, seed: int = 0) -> int | None:
        """None if there is no class: the model is unconditional, or the label is a vector."""
        found = self.resolve_label(label, seed)
        return found if isinstance(found, int) else None

    def label_name(self, label: Label, seed: int = 0) -> str | None:
        """A class's name or a vector's numbers, as they may be typed."""
        found = self.resolve_label(label, seed)
        if found is None:
            return None
        return self.spec.classes[found] if isinstance(found, int) else vector_text(found)

    def labels(self, seeds: Sequence[int], label: Label | Sequence[Label] = None) -> Tensor:
        """[N, num_classes], from one label for all the seeds or one for each."""
        each: list[Any] = [label] * len(seeds)
        if isinstance(label, Iterable) and not isinstance(label, str):
            given = label.tolist() if isinstance(label, Tensor | np.ndarray) else list(label)
            is_vector = self.label_sample is not None and all(isinstance(one, Real) for one in given)
            each = [given] * len(seeds) if is_vector else given
        labels = np.zeros((len(seeds), self.spec.num_classes), np.float32)
        for row, seed, one in zip(labels, seeds, each, strict=True):
            found = self.resolve_label(tuple(one) if isinstance(one, list) else one, seed)
            if isinstance(found, int):
                row[found] = 1
            elif found is not None:
                row[:] = found
        return torch.from_numpy(labels).to(self.device)

    @cached_property
    @torch.no_grad()
    def has_clusters(self) -> bool:
        """Whether W has modes, each with a centre of its own."""
        generator, labels = self.generator, self.labels([0])
        if not isinstance(generator, StyleGenerator):
            return False
        return generator.own_centre(generator.map(self.latents([0]), labels), labels) is not None

    def truncates_to(self, centre: Centre | None = None) -> Centre:
        """The kind of centre: by default the most specific, or `saved` for another program's model."""
        if centre in (None, "cluster") and self.has_clusters:
            return "cluster"
        return "class" if self.estimates_centres(centre) else "saved"

    def estimates_centres(self, centre: Centre | None = None) -> bool:
        """Whether `w_centre` gives class centres that the generator does not hold."""
        wanted = centre == "class" if centre else "config" in self.about
        return wanted and self._lacks_class_centres

    @cached_property
    def _lacks_class_centres(self) -> bool:
        generator = self.generator
        if (
            not isinstance(generator, StyleGenerator)
            or not self.spec.classes
            or self.label_sample is not None
        ):
            return False
        return generator.w_centre(self.labels([0])).ndim == 1

    def w_centre(self, labels: Tensor, centre: Centre | None = None) -> Tensor:
        """[w_dim], or [N, w_dim] if each class has its own."""
        if self.estimates_centres(centre):
            return self._class_centres(labels)
        return self.style_generator("truncation").w_centre(labels)

    @cached_property
    def _class_centres(self) -> ClassCentres:
        return ClassCentres(self.style_generator("truncation"))

    def styles(
        self,
        z: Tensor,
        labels: Tensor,
        psi: float = 1,
        cutoff: int | None = None,
        *,
        layers: Layers | None = None,
        centre: Centre | None = None,
    ) -> Tensor:
        """ws, pulled towards the centre of W by `psi` in `layers`, in the first `cutoff` rows, or in all."""
        generator = self.style_generator("truncation")
        w = generator.map(z, labels)
        ws = generator.broadcast(w).clone()
        if psi != 1:
            rows = slice(cutoff) if layers is None else rows_of(generator, layers)
            own = generator.own_centre(w, labels) if self.truncates_to(centre) == "cluster" else None
            ws[:, rows] = (self.w_centre(labels, centre) if own is None else own).lerp(w, psi)[:, None]
        return ws

    def synthesize(self, ws: Tensor, *, noise: str = "const", maps: NoiseMaps | None = None) -> Tensor:
        """Float images, differentiable in ws and in `maps`, which stand in for the constant noise."""
        generator = self.style_generator("synthesis from w")
        modes, maps = parse_noise(generator, noise), dict(maps or {})
        if isinstance(modes, dict):
            maps |= draw_maps(generator, modes, len(ws))
        with using_maps(generator, maps):
            return generator.synthesize(ws, noise="const" if isinstance(modes, dict) else modes)

    def forward(
        self, z: Tensor, labels: Tensor, *, psi: float = 1, noise: str = "const", **truncation: Any
    ) -> Tensor:
        """Float images in about [-1, 1]; `truncation` is the rest of the options of `styles`."""
        if self.has_w or psi != 1:
            return self.synthesize(self.styles(z, labels, psi, **truncation), noise=noise)
        return self.generator(z, labels)

    def check_options(
        self,
        *,
        psi: float = 1,
        cutoff: int | None = None,
        layers: Layers | None = None,
        centre: Centre | None = None,
        noise: str = "const",
        translate: tuple[float, float] = (0, 0),
        rotate: float = 0,
    ) -> None:
        """Raise `UserError` unless `generate` can honour them."""
        if not all(map(math.isfinite, (psi, *translate, rotate))):
            raise UserError("psi, translate and rotate must be finite numbers.")
        if cutoff is not None and cutoff < 0:
            raise UserError("The cutoff is a number of layers, from 0 up.")
        if cutoff is not None and layers is not None:
            raise UserError("The cutoff and the layers both choose what to truncate. Give one of them.")
        if centre not in (None, *get_args(Centre)):
            raise UserError(f"There is no centre '{centre}'. {suggest(str(centre), get_args(Centre))}")
        if centre == "cluster" and not self.has_clusters:
            raise UserError("This model's W has no clusters. Truncate towards the centre class or saved.")
        if psi != 1 or layers is not None:
            rows_of(self.style_generator("truncation"), "all" if layers is None else layers)
        parse_noise(self.generator, noise)
        if any((*translate, rotate)) and getattr(self.generator, "input_transform", None) is None:
            raise UserError(
                "Translating and rotating need a Fourier input: StyleGAN3's, or generator.input=fourier."
            )

    @torch.no_grad()
    def generate(
        self,
        seeds: Sequence[int],
        *,
        label: Label | Sequence[Label] = None,
        psi: float = 1,
        cutoff: int | None = None,
        layers: Layers | None = None,
        centre: Centre | None = None,
        noise: str = "const",
        translate: tuple[float, float] = (0, 0),
        rotate: float = 0,
    ) -> Tensor:
        """uint8 [N, C, H, W] on the CPU. Each image depends on its own seed and nothing else.

        `psi` truncates `layers`, such as "coarse" or "0-3". `noise` is const, random or none, or a list such
        as "none,fine=random". `translate` is in image widths and `rotate` in degrees; they need
        a Fourier input.
        """
        options: dict[str, Any] = {"psi": psi, "cutoff": cutoff, "layers": layers, "centre": centre}
        self.check_options(**options, noise=noise, translate=translate, rotate=rotate)
        seeds = list(seeds)
        pixels = torch.empty(
            len(seeds), self.spec.channels, self.spec.height, self.spec.width, dtype=torch.uint8
        )
        z, labels = self.latents(seeds), self.labels(seeds, label)
        size = 1 if "random" in noise else self.batch_size
        with full_precision(), self.moved(translate, rotate):
            for slots in _fixed_slots(seeds, size):
                rows = [slots.get(slot, min(slots.values())) for slot in range(size)]
                with own_randomness(self.device, seeds[rows[0]]):
                    batch = self.forward(z[rows], labels[rows], **options, noise=noise)
                pixels[list(slots.values())] = images.to_bytes(batch).cpu()[list(slots)]
        return pixels

    def grid(
        self, seeds: Sequence[int] = range(64), columns: int | None = None, **options: Any
    ) -> Image.Image:
        """One picture of many seeds; `options` are those of `generate`."""
        return images.to_picture(images.grid(self.generate(seeds, **options), columns))

    def _repr_png_(self) -> bytes | None:
        return self.grid(range(16), columns=8)._repr_png_()

    @contextmanager
    def moved(self, translate: tuple[float, float], rotate: float) -> Iterator[None]:
        """Within the block, images are translated and rotated as by `generate`."""
        if not any((*translate, rotate)):
            yield
            return
        transform = cast(Tensor, self.generator.input_transform)
        cos, sin = math.cos(math.radians(rotate)), math.sin(math.radians(rotate))
        before = transform.clone()
        transform.copy_(
            torch.tensor([[cos, sin, translate[0]], [-sin, cos, translate[1]], [0, 0, 1]]).inverse()
        )
        try:
            yield
        finally:
            transform.copy_(before)


def _fixed_slots(seeds: Sequence[int], size: int) -> list[dict[int, int]]:
    """Batches as {slot: index into seeds}.

    Rounding depends on a batch's size and on the place within it, so both are fixed for each seed.
    """
    batches: list[dict[int, int]] = []
    used = [0] * size
    for index, seed in enumerate(seeds):
        slot = seed % size
        if used[slot] == len(batches):
            batches.append({})
        batches[used[slot]][slot] = index
        used[slot] += 1
    return batches
