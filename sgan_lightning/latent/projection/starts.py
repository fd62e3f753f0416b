"""Where a search starts: at the encoder's answer, or at those of the model's samples that are most alike."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.lpips import LPIPS, resized
from sgan_lightning.images import to_float
from sgan_lightning.interfaces import Encoder
from sgan_lightning.latent.projection.search import Progress
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import Latents, Sample, sample_latents
from sgan_lightning.models.model import Model, render_batches

PRIOR_SAMPLES = 4096
THUMBNAIL, CONTENT_SIDE = 32, 96
NEIGHBOURS = 8  # a class is likely if one of an image's nearest samples has it


def encoder_of(model: Model) -> Encoder | None:
    """Return the model's encoder, or None if it has none or its pretrained trunk cannot be had."""
    try:
        encoder = model.network("encoder") if "encoder" in model.networks else None
    except UserError as error:
        warn(f"The search starts without the model's encoder. {error.args[0]}")
        return None
    return encoder if isinstance(encoder, Encoder) else None


@torch.no_grad()
def encoded(model: Model, encoder: Encoder, targets: Tensor, label: Label = None) -> Latents:
    """Return the encoder's answers. A given label moves each from the centre of the class that it guessed."""
    ws, labels = encoder(targets)
    if model.spec.classes and model.label_sample is None:
        labels = F.one_hot(labels.argmax(1), model.spec.num_classes).to(ws)
    else:  # label vectors are no classes, so each takes that of the nearest sample in W
        labels = labels_near(sample_latents(model, PRIOR_SAMPLES if model.spec.classes else 1), ws)
    if label is not None:
        guessed, labels = labels, model.labels(range(len(ws)), label)
        ws = ws + (model.w_centre(labels, "class") - model.w_centre(guessed, "class")).unsqueeze(-2)
    return Latents(ws=ws, labels=labels, model=model.fingerprint)


def labels_near(prior: Sample, ws: Tensor) -> Tensor:
    """Return the labels of the samples that are nearest in W."""
    return prior.latents.labels[torch.cdist(ws.mean(1).cpu(), prior.codes).argmin(1)]


def content(lpips: LPIPS, images: Tensor) -> Tensor:
    """Describe what images show, wherever it lies, as unit vectors [N, D] of VGG-16's deepest features."""
    deepest = lpips.features(resized(images, CONTENT_SIDE))[-2:]
    return F.normalize(torch.cat([stage.mean((2, 3)) for stage in deepest], 1))


@torch.no_grad()
def familiarity(model: Model, lpips: LPIPS, targets: Tensor, starts: list[Latents]) -> list[float]:
    """Return the cosine between each target's content and that of its most similar start.

    The search's result would not tell, since it can fool VGG-16 with a smear of any picture.
    """
    drawn = torch.stack([content(lpips, model.synthesize(start.inputs).clamp(-1, 1)) for start in starts])
    return (drawn * content(lpips, targets)).sum(2).amax(0).tolist()


@dataclass
class Neighbours:
    """Finds starts among samples of a model, which are drawn once, when the first is needed."""

    model: Model
    lpips: LPIPS
    candidates: Latents
    progress: Progress

    @torch.no_grad()
    def starts(self, targets: Tensor, count: int) -> list[Latents]:
        """Return `count` starts: the nearest sample of each likely class, and then the next nearest.

        If the generator can guess a w itself, that guess takes the first one's place.
        """
        pairs = zip(self._describe(targets), self._drawn, strict=True)
        distances = [torch.cdist(ours, theirs).square() for ours, theirs in pairs]
        combined = sum(each / each.std(1, keepdim=True).clamp(min=1e-12) for each in distances)
        nearest = torch.as_tensor(combined).argsort(1)[:, :NEIGHBOURS]
        labels = self.candidates.labels.cpu()[nearest]
        is_repeat = (labels[:, :, None] == labels[:, None]).all(3).tril(-1).any(2)
        chosen = nearest.gather(1, is_repeat.argsort(dim=1, stable=True))
        found = [self.candidates[rows] for rows in chosen.T[:count].tolist()]
        generator = self.model.style_generator("projection")
        if (w := generator.encode(targets, found[0].labels)) is not None:
            found[0] = replace(found[0], ws=generator.broadcast(w))
        return found

    def _describe(self, images: Tensor) -> list[Tensor]:
        return [F.adaptive_avg_pool2d(images.cpu(), THUMBNAIL).flatten(1), content(self.lpips, images).cpu()]

    @cached_property
    def _drawn(self) -> list[Tensor]:
        described = []
        with self.progress("Looking for a start", len(self.candidates), "images") as advance:
            for pixels in render_batches(self.model, self.candidates):
                described.append(self._describe(to_float(pixels).to(self.model.device)))
                advance(len(pixels))
        return [torch.cat(parts) for parts in zip(*described, strict=True)]
