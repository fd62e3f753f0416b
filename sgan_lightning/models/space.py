"""A generator's latent space: from seeds and labels to z, from z to w, and from w to float images."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Generator, StyleGenerator
from sgan_lightning.models import conditioning
from sgan_lightning.models.conditioning import Label, Vector
from sgan_lightning.models.drawing import synthesize, to_device
from sgan_lightning.models.layers import Layers, NoiseMaps, rows_of

Centre: TypeAlias = Literal["cluster", "class", "saved"]

CENTRE_SAMPLES = 4096


def check_seeds(seeds: Sequence[int]) -> None:
    if not len(seeds) or not all(isinstance(seed, Integral) and 0 <= int(seed) < 2**32 for seed in seeds):
        raise UserError("Give one or more seeds, as numbers from 0 to 2^32 - 1.")


class LatentSpace:
    """The part of a `Model` that works on tensors, and can be differentiated."""

    def __init__(self, generator: Generator, about: dict[str, Any] | None = None) -> None:
        self.generator, self.spec, self.about = generator, generator.spec, about or {}
        self._class_means: dict[int, Tensor] = {}

    @property
    def device(self) -> torch.device:
        return next(self.generator.parameters()).device

    @property
    def has_w(self) -> bool:
        return isinstance(self.generator, StyleGenerator)

    def style_generator(self, purpose: str) -> StyleGenerator:
        """Return the generator, or raise `UserError` that `purpose`, such as "style mixing", needs a W."""
        if not isinstance(self.generator, StyleGenerator):
            raise UserError(f"This model's generator has no W space, which {purpose} needs.")
        return self.generator

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and buffers, which is the same whichever file they came from."""
        digest = hashlib.sha256()
        for name, value in sorted(self.generator.state_dict().items()):
            if name not in self.generator.not_in_fingerprint:
                digest.update(name.encode() + value.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def owns(self, fingerprint: str) -> bool:
        """Tell whether that model's latents are also this one's. Pivotal tuning leaves W as it was."""
        return fingerprint in (self.fingerprint, self.about.get("tuned_from"))

    def latents(self, seeds: Sequence[int]) -> Tensor:
        """Return z [N, z_dim] for the seeds, as the official code draws it."""
        seeds = seeds.tolist() if isinstance(seeds, Tensor) else seeds
        check_seeds(seeds)
        random, draws = np.random.RandomState(0), np.empty((len(seeds), self.generator.z_dim), np.float32)
        for row, seed in zip(draws, seeds, strict=True):
            random.seed(seed)
            row[:] = random.randn(len(row))
        return to_device(torch.from_numpy(draws), self.device)

    @cached_property
    def label_sample(self) -> Tensor | None:
        """The label vectors [K, num_classes] that seeds take in turn, or None if the model has classes."""
        return conditioning.sample_labels(self.about, self.spec.num_classes)

    def resolve_label(self, label: Label, seed: int = 0) -> int | Vector | None:
        """Return a class's index or a vector. Without a label, seeds take the model's labels in turn."""
        classes, sample = self.spec.classes, self.label_sample
        if not classes:
            if label is not None:
                raise UserError("This model is unconditional, so it takes no class.")
            return None
        if label is None:
            return int(seed) % len(classes) if sample is None else tuple(sample[seed % len(sample)].tolist())
        if sample is None:
            return conditioning.read_classes(classes, label)
        if vector := conditioning.parse_vector(label, len(classes)):
            return vector
        raise UserError(
            f"This model was trained on vectors of {len(classes)} numbers, and '{label}' is not one. "
            f"Give one like --label {conditioning.vector_text(tuple(sample[0].tolist())):.200}"
        )

    def label_name(self, label: Label, seed: int = 0) -> str | None:
        """Return a class's name or a vector's numbers, as a user could type them."""
        found = self.resolve_label(label, seed)
        if found is None:
            return None
        return self.spec.classes[found] if isinstance(found, int) else conditioning.vector_text(found)

    def each_label(self, label: Label | Sequence[Label], count: int) -> list[Label]:
        """Return `count` labels, from one label for all or from a list of one for each."""
        if not isinstance(label, Iterable) or isinstance(label, str | dict):
            return [label] * count
        given: Any = label.tolist() if isinstance(label, Tensor | np.ndarray) else list(label)
        if not isinstance(given, list):
            return [given] * count
        # Whole numbers are a class for each image, unless the model takes vectors.
        numbers = all(isinstance(one, Real) for one in given)
        if numbers and (self.label_sample is not None or not all(isinstance(one, Integral) for one in given)):
            return [tuple(given)] * count
        if len(given) != count:
            raise UserError(f"Give one label, or one for each of the {count:,} images, not {len(given):,}.")
        return [tuple(one) if isinstance(one, list) else one for one in given]

    def labels(self, seeds: Sequence[int], label: Label | Sequence[Label] = None) -> Tensor:
        """Return labels [N, num_classes] for the seeds, from one label for all or one for each."""
        return self.label_tensor(list(map(self.resolve_label, self.each_label(label, len(seeds)), seeds)))

    def label_tensor(self, resolved: Sequence[Any]) -> Tensor:
        """Turn results of `resolve_label` into labels [N, num_classes]."""
        labels = np.zeros((len(resolved), self.spec.num_classes), np.float32)
        for row, found in zip(labels, resolved, strict=True):
            if isinstance(found, int):
                row[found] = 1
            elif found is not None:
                row[:] = found
        return to_device(torch.from_numpy(labels), self.device)

    @cached_property
    @torch.no_grad()
    def has_clusters(self) -> bool:
        """Whether W has modes, each with a centre of its own."""
        generator, labels = self.generator, self.labels([0])
        if not isinstance(generator, StyleGenerator):
            return False
        return generator.own_centre(generator.map(self.latents([0]), labels), labels) is not None

    def truncates_to(self, centre: Centre | None = None) -> Centre:
        """Return the kind of centre: by default the most specific, or `saved` for others' models."""
        if centre in (None, "cluster") and self.has_clusters:
            return "cluster"
        return "class" if self.estimates_centres(centre) else "saved"

    def estimates_centres(self, centre: Centre | None = None) -> bool:
        """Tell whether `w_centre` gives class centres that the generator does not hold."""
        wanted = centre == "class" if centre else "config" in self.about
        if not (wanted and self.has_w and self.spec.classes) or self.label_sample is not None:
            return False
        return self.style_generator("truncation").w_centre(self.labels([0])).ndim == 1

    def w_centre(self, labels: Tensor, centre: Centre | None = None) -> Tensor:
        """Return the centre of W: [w_dim], or [N, w_dim] if each class has its own.

        The one centre that most generators save lies between the classes, so truncating towards it would
        blend them (Dobler et al., 2022). Only a label that is no mix of classes keeps that centre.
        """
        saved = self.style_generator("truncation").w_centre(labels)
        if not self.estimates_centres(centre) or not (used := labels.any(0).nonzero().flatten().tolist()):
            return saved
        mixed = labels[:, used] @ torch.stack([self._class_mean(index) for index in used])
        return mixed.where((labels.sum(1, keepdim=True) - 1).abs() < 1e-3, saved)

    @torch.no_grad()
    def _class_mean(self, index: int) -> Tensor:
        if index not in self._class_means:
            z = torch.randn(CENTRE_SAMPLES, self.generator.z_dim, generator=torch.Generator().manual_seed(0))
            labels = self.labels([0], index).repeat(len(z), 1)
            self._class_means[index] = self.style_generator("truncation").map(z.to(labels), labels).mean(0)
        return self._class_means[index]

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
        """Map z to ws [N, num_ws, w_dim], truncated by `psi` in `layers`, the first `cutoff` rows or all."""
        generator = self.style_generator("truncation")
        w = generator.map(z, labels)
        ws = generator.broadcast(w).clone()
        if psi != 1:
            rows = slice(cutoff) if layers is None else rows_of(generator, layers)
            own = generator.own_centre(w, labels) if self.truncates_to(centre) == "cluster" else None
            ws[:, rows] = (self.w_centre(labels, centre) if own is None else own).lerp(w, psi)[:, None]
        return ws

    def synthesize(self, ws: Tensor, *, noise: str = "const", maps: NoiseMaps | None = None) -> Tensor:
        """Draw float images from ws. They are differentiable in ws and in `maps`, a projection's noise."""
        return synthesize(self.style_generator("synthesis from w"), ws, noise, maps or {})

    def forward(
        self, z: Tensor, labels: Tensor, *, psi: float = 1, noise: str = "const", **truncation: Any
    ) -> Tensor:
        """Draw float images in about [-1, 1] from z. `truncation` holds the other options of `styles`."""
        if self.has_w or psi != 1:
            return self.synthesize(self.styles(z, labels, psi, **truncation), noise=noise)
        return self.generator(z, labels)
