"""Labels as users give them: a class's name or number, or a vector such as `5,45`."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError, suggest
from sgan_lightning.models.limits import damage_reported

Vector: TypeAlias = tuple[float, ...]
Label: TypeAlias = int | str | Vector | None

SAMPLE, DISTRIBUTION = "label_sample", "label_distribution"  # keys of a model's `about`
GROUP, MOST_LEVELS, MOST_FACTORS = 5, 20, 16


def find_class(classes: Sequence[str], label: Label) -> int | None:
    """An exact name comes first, then one in another case, then a number."""
    if isinstance(label, str):
        if label in classes:
            return classes.index(label)
        if label.casefold() in (folded := [name.casefold() for name in classes]):
            return folded.index(label.casefold())
    return int(str(label)) if str(label).isdecimal() and int(str(label)) < len(classes) else None


def no_class(classes: Sequence[str], label: Label) -> UserError:
    hint = suggest(str(label), classes) if len(classes) <= 100 or not str(label).isdecimal() else ""
    return UserError(
        f"The model has no class '{label}'; its numbers run from 0 to {len(classes) - 1}. {hint}"
    )


def parse_vector(label: Label, length: int) -> Vector | None:
    """None unless it is `length` finite numbers. Spaces may part them too, as in a list of SEED:CLASS."""
    parts = label if isinstance(label, tuple) else re.split(r"[,\s]+", str(label).strip("[]() "))
    try:
        vector = tuple(map(float, parts))
    except (TypeError, ValueError):
        return None
    return vector if len(vector) == length and all(map(math.isfinite, vector)) else None


def vector_text(vector: Vector) -> str:
    """The shortest that gives the same float32 numbers back."""
    return ",".join(np.format_float_positional(np.float32(value), trim="-") for value in vector)


def has_label_vectors(about: Mapping[str, Any]) -> bool:
    """Tell whether a model was trained on vectors of numbers, as opposed to classes."""
    return SAMPLE in about or DISTRIBUTION in about


def without_training_labels(about: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the training labels that format version 1 kept in `about` by a distribution fitted to them."""
    shared = dict(about)
    if rows := shared.pop(SAMPLE, None):
        with damage_reported("The model's sample of labels"):
            shared[DISTRIBUTION] = fit_labels(torch.tensor(rows))
    return shared


def fit_labels(labels: Tensor) -> dict[str, Any]:
    """Fit a Gaussian copula to label vectors [N, D], so that a model can draw similar ones and keep none.

    `levels` describes each number alone, by the means of its sorted values in groups of five or more.
    `factors` holds the main correlations, and `whole` marks the numbers that never have a fraction.
    """
    labels = labels.double()
    groups = labels.sort(0).values.tensor_split(min(max(len(labels) // GROUP, 1), MOST_LEVELS))
    scores = (labels - labels.mean(0)) / labels.std(0, correction=0).clamp(min=1e-12)
    _, strengths, axes = torch.linalg.svd(scores / math.sqrt(len(labels)), full_matrices=False)
    factors = (strengths[:, None] * axes)[: min(len(labels) // (2 * GROUP), MOST_FACTORS)]
    return {
        "levels": [[float(f"{value:.4g}") for value in group.mean(0).tolist()] for group in groups],
        "factors": factors.round(decimals=3).tolist(),
        "whole": (labels == labels.round()).all(0).tolist(),
    }


def sample_labels(about: Mapping[str, Any], length: int) -> Tensor | None:
    """Return the label vectors [K, length] that seeds take in turn, or None if the model has classes."""
    if not has_label_vectors(about):
        return None
    with damage_reported("The model's record of its labels"):
        if SAMPLE in about:
            return torch.tensor(about[SAMPLE], dtype=torch.float32).view(-1, length)
        fit, count = about[DISTRIBUTION], min(max(2**22 // length, 16), 4096)
        levels, factors = (np.reshape(fit[key], (-1, length)) for key in ("levels", "factors"))
        random, own = np.random.RandomState(0), np.sqrt((1 - np.square(factors).sum(0)).clip(0))
        scores = random.randn(count, len(factors)) @ factors + random.randn(count, length) * own
        places = torch.special.ndtr(torch.from_numpy(scores)).numpy() * len(levels) - 0.5
        drawn = np.stack(
            [np.interp(at, range(len(of)), of) for at, of in zip(places.T, levels.T, strict=True)], 1
        )
        return torch.from_numpy(np.where(fit["whole"], drawn.round(), drawn)).float()
