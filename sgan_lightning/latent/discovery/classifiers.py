"""Labels for random latents, from a classifier of their images."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.data.survey import spread
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import find_extractor
from sgan_lightning.evaluation.onnx_classifier import OnnxAttributes
from sgan_lightning.evaluation.standalone import open_reals
from sgan_lightning.evaluation.subjects import batch_size
from sgan_lightning.files import user_path
from sgan_lightning.latent.discovery.boundaries import Labelled, find_name
from sgan_lightning.latent.discovery.sampling import Sample
from sgan_lightning.latent.latents import render
from sgan_lightning.models import Model

# From uint8 [N, C, H, W] to logits: [N] by name, or [N, K] with the names "0", "1" and so on.
Classifier: TypeAlias = Callable[[Tensor], Mapping[str, Tensor] | Tensor]

MOST_REALS = 5000


@torch.no_grad()
def classify(
    model: Model, sample: Sample, classifier: Classifier | str | Path, names: Sequence[str]
) -> Labelled:
    """A path is an ONNX file, from images in [-1, 1] to [N, K] logits."""
    if not callable(classifier):
        classifier = OnnxAttributes(user_path(classifier)).load(model.spec, model.device)
    count, size = len(sample.codes), batch_size(model.spec)
    scores: dict[str, list[Tensor]] = {name: [] for name in names}
    with progress("Classifying generated images", count) as advance:
        for start in range(0, count, size):
            pixels = render(model, sample.latents[start : start + size]).to(model.device)
            logits = classifier(pixels)
            if isinstance(logits, Tensor):
                logits = {str(index): column for index, column in enumerate(logits.view(len(pixels), -1).T)}
            for name in scores:
                scores[name].append(logits[find_name(name, list(logits))].float().cpu())
            advance(len(pixels))
    return Labelled(sample.codes, {name: torch.cat(parts) for name, parts in scores.items()}, guessed=True)


@torch.no_grad()
def fit_classifier(
    model: Model, source: str | Path, features: str, weights: str | None, names: Sequence[str]
) -> Classifier:
    """A logistic regression for each of these classes of real images, on a pretrained network's features."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    reals = open_reals(model, {"source": str(source), "conditional": True})
    classes, chosen = reals.spec.classes, torch.as_tensor(spread(len(reals), MOST_REALS))
    labels = reals.labels(chosen.tolist()) > 0.5
    truths = {name: labels[:, classes.index(find_name(name, classes))] for name in names}
    for name, truth in truths.items():
        if truth.all() or not truth.any():
            raise UserError(f"To learn '{name}', {source} must hold images with it and images without it.")
    extract, batches = find_extractor(features, weights).load(model.spec, model.device), []
    with progress("Reading real images", len(chosen)) as advance:
        for indices in chosen.split(batch_size(model.spec)):
            batches.append(extract(reals.read(indices.tolist())[0].to(model.device)).cpu())
            advance(len(indices))
    probes = {
        name: make_pipeline(
            StandardScaler(), LogisticRegression(C=0.01, max_iter=1000, class_weight="balanced")
        ).fit(torch.cat(batches).numpy(), truth.numpy())
        for name, truth in truths.items()
    }

    def classifier(pixels: Tensor) -> dict[str, Tensor]:
        seen = extract(pixels).cpu().numpy()
        return {name: torch.from_numpy(probe.decision_function(seen)) for name, probe in probes.items()}

    return classifier
