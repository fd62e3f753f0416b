"""InterFaceGAN (Shen et al., 2020): the normal of a hyperplane that separates an attribute."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

import torch
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.data.preparation import spread
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation import find_extractor
from sgan_lightning.evaluation.extractors import OnnxAttributes, fit_probes
from sgan_lightning.evaluation.references import open_reals
from sgan_lightning.evaluation.subjects import batch_size
from sgan_lightning.files import user_path
from sgan_lightning.models.latents import Sample
from sgan_lightning.models.model import Model, render_batches

# From uint8 [N, C, H, W] to logits: [N] by name, or [N, K] with the names "0", "1" and so on.
Classifier: TypeAlias = Callable[[Tensor], Mapping[str, Tensor] | Tensor]

MOST_REALS = 5000  # that a classifier is fitted to
FEWEST_EXAMPLES = 5
PENALTIES = 1, 10, 100, 1000  # on the mean hinge loss, from the widest margin to the narrowest
ACCURACY_SLACK = 0.1


@dataclass(frozen=True)
class Labelled:
    """Latents [N, D], and for each attribute [N] scores: above 0 where it is present, and NaN if unknown."""

    codes: Tensor
    scores: Mapping[str, Tensor]
    guessed: bool = False  # by a classifier, so only the more confident half is used

    def sides(self, attribute: str, against: str | None) -> tuple[Tensor, Tensor]:
        """Return the latents that show `attribute`, and those that show `against` or else lack it."""
        score = self.scores[find_name(attribute, list(self.scores))]
        other = -score if against is None else self.scores[find_name(against, list(self.scores))]
        sides = []
        for name, own, rival in ((attribute, score, other), (against or f"not {attribute}", other, score)):
            (found,) = torch.where((own > 0) & ~(rival >= own))
            if self.guessed:
                found = found[own[found].argsort(descending=True)[: (len(found) + 1) // 2]]
            if len(found) < FEWEST_EXAMPLES:
                raise UserError(
                    f"Only {len(found)} of the {len(score):,} latents clearly show '{name}', and a direction "
                    f"needs {FEWEST_EXAMPLES} on each side. Give more labels or samples."
                )
            sides.append(self.codes[found])
        return sides[0], sides[1]


def folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def find_name(name: str, known: Sequence[str]) -> str:
    for candidate in sorted(known, key=lambda candidate: candidate != name):
        if folded(candidate) == folded(name):
            return candidate
    raise UserError(f"There is no attribute or class '{name}'. {suggest(name, known)}")


def boundary(present: Tensor, absent: Tensor) -> tuple[Tensor, float]:
    """Return a linear SVM's unit normal, which points towards `present`, and its cross-validated accuracy.

    It takes the widest margin that separates about as well as any. A narrow one finds axes along which
    latents barely vary: they tell the sides apart, but moving along them changes little.
    """
    from sklearn.model_selection import cross_val_score
    from sklearn.svm import LinearSVC

    codes = torch.cat([present, absent]).double()
    codes -= codes.mean(0)
    codes /= codes.square().sum(1).mean().sqrt()  # one scale for all axes keeps the angles
    examples = codes.numpy(), (torch.arange(len(codes)) < len(present)).numpy()
    svms = [LinearSVC(C=penalty / len(codes), dual=False, class_weight="balanced") for penalty in PENALTIES]
    validate = partial(cross_val_score, cv=FEWEST_EXAMPLES, scoring="balanced_accuracy")
    scores = [validate(svm, *examples).mean() for svm in svms]
    chosen = next(index for index, score in enumerate(scores) if score >= max(scores) - ACCURACY_SLACK)
    normal = torch.from_numpy(svms[chosen].fit(*examples).coef_[0])
    return normal / normal.norm(), float(scores[chosen])


def interfacegan(
    labelled: Labelled, attribute: str, against: str | None, keep: Sequence[str]
) -> tuple[Tensor, dict[str, Any]]:
    """Return the direction of `attribute`, less its part along the attributes to `keep`, and how it did.

    It is half as long as the gap between the two sides' means, so that two steps cross it.
    """
    present, absent = labelled.sides(attribute, against)
    normal, accuracy = boundary(present, absent)
    length = (present.mean(0) - absent.mean(0)).double() @ normal / 2
    if keep:
        others = torch.stack([boundary(*labelled.sides(name, None))[0] for name in keep], 1)
        normal = normal - others @ others.pinverse() @ normal
    if normal.norm() < 1e-3:
        raise UserError(f"Nothing is left of '{attribute}' once {', '.join(keep)} must stay. Keep fewer.")
    about = {"accuracy": accuracy, "examples": [len(present), len(absent)], "keep": list(keep)}
    return (length * normal / normal.norm()).float(), about


@torch.no_grad()
def classify(
    model: Model, sample: Sample, classifier: Classifier | str | Path, names: Sequence[str]
) -> Labelled:
    """Label the sample by a classifier of its images, which is a function or an ONNX file."""
    if not callable(classifier):
        classifier = OnnxAttributes(user_path(classifier)).load(model.spec, model.device)
    scores: dict[str, list[Tensor]] = {name: [] for name in names}
    with progress("Classifying generated images", len(sample.codes)) as advance:
        for pixels in render_batches(model, sample.latents):
            logits = classifier(pixels.to(model.device))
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
    """Fit a logistic regression for each of these classes of real images, on a pretrained network."""
    reals = open_reals(model, {"source": str(source), "conditional": True})
    classes, chosen = reals.spec.classes, torch.as_tensor(spread(len(reals), MOST_REALS))
    columns = [classes.index(find_name(name, classes)) for name in names]
    truths = reals.labels(chosen.tolist())[:, columns] > 0.5
    for name, truth in zip(names, truths.T, strict=True):
        if truth.all() or not truth.any():
            raise UserError(f"To learn '{name}', {source} must hold images with it and images without it.")
    extract, batches = find_extractor(features, weights).load(model.spec, model.device), []
    with progress("Reading real images", len(chosen)) as advance:
        for indices in chosen.split(batch_size(model.spec)):
            batches.append(extract(reals.read(indices.tolist())[0].to(model.device)).cpu())
            advance(len(indices))
    logits = fit_probes(torch.cat(batches), truths, balanced=True)
    return lambda pixels: dict(zip(names, logits(extract(pixels).cpu()).T, strict=True))


def own_classes(model: Model, sample: Sample) -> Labelled:
    """Label the sample by a conditional model's classes. That needs W, since z says nothing of the class."""
    if not model.spec.classes or not model.has_w or model.label_sample is not None:
        raise UserError(
            "InterFaceGAN must learn the attribute from something: give --labels, --classifier or --data."
        )
    scores = 2 * sample.latents.labels.cpu().T - 1
    return Labelled(sample.codes, dict(zip(model.spec.classes, scores, strict=True)))
