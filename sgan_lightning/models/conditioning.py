"""The labels that a conditional model takes: a class, a mix of classes, or a vector such as `5,45`."""

import math
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.models.limits import damage_reported

Vector: TypeAlias = tuple[float, ...]
Label: TypeAlias = int | str | Vector | dict[Any, float] | None

SAMPLE, DISTRIBUTION = "label_sample", "label_distribution"  # keys of a model's `about`
MOST_LISTED = 30  # classes in a message
GROUP, MOST_LEVELS, MOST_FACTORS = 5, 20, 16


def find_class(classes: Sequence[str], label: Label) -> int | None:
    """Return a class's index. An exact name comes first, then one in another case, then a number."""
    if isinstance(label, str):
        if label in classes:
            return classes.index(label)
        if label.casefold() in (folded := [name.casefold() for name in classes]):
            return folded.index(label.casefold())
    return int(str(label)) if str(label).isdecimal() and int(str(label)) < len(classes) else None


def read_classes(classes: Sequence[str], label: Label) -> int | Vector:
    """Return a class's index, or the vector of a mix such as {"cat": 3, "dog": 1} or `cat=3,dog=1`."""
    if (index := find_class(classes, label)) is not None:
        return index
    if isinstance(label, dict) or (isinstance(label, str) and "=" in label):
        shares = class_weights(classes, label)
        return tuple(float(shares.get(index, 0)) for index in range(len(classes)))
    # Other programs' files do not say whether their labels were vectors, but they name no classes.
    vector, unnamed = parse_vector(label, len(classes)), all(name.isdecimal() for name in classes)
    if vector and (unnamed or (min(vector) >= 0 and abs(sum(vector) - 1) < 1e-3)):
        return vector
    raise no_class(classes, label)


def no_class(classes: Sequence[str], label: Label) -> UserError:
    """Return the error for a class that the model lacks, which lists those that it has."""
    nearest = "".join(f" Did you mean '{name}'?" for name in get_close_matches(str(label), classes, n=1))
    rest = " and more, which `sgan info` lists" if len(classes) > MOST_LISTED else ""
    return UserError(
        f"The model has no class '{label}'.{nearest} Its classes, numbered from 0 to {len(classes) - 1}, "
        f"are: {', '.join(classes[:MOST_LISTED])}{rest}."
    )


def class_weights(classes: Sequence[str], weights: Mapping[Any, float] | str) -> dict[int, Fraction]:
    """Turn weights by class, or text such as `cat=3,dog=1`, into shares by index that sum to exactly 1."""
    if isinstance(weights, str):
        # An entry ends only after its number, so a class's name may hold commas and spaces.
        entry = r"(.+?)=\s*(\d+\.?\d*|\.\d+)%?(?:\s*,|\s|$)"
        pairs = [(name.strip(), float(share)) for name, share in re.findall(entry, weights)]
        if not pairs or re.sub(entry, "", weights).strip():
            raise UserError(f"'{weights}' is not a list of shares. Write them like cat=3,dog=1.")
    else:
        pairs = list(weights.items())
    given: dict[int, float] = {}
    for label, share in pairs:
        if (index := find_class(classes, label)) is None:
            raise no_class(classes, label)
        if index in given:
            raise UserError("The shares name one class twice.")
        given[index] = share
    if not all(0 <= share < math.inf for share in given.values()) or not any(given.values()):
        raise UserError("Shares must be numbers from 0 up, and not all 0.")
    exact = {index: Fraction(str(share)) for index, share in sorted(given.items()) if share}
    total = sum(exact.values())
    return {index: share / total for index, share in exact.items()}


def parse_vector(label: Label, length: int) -> Vector | None:
    """Read `length` finite numbers, separated by commas or spaces. Return None for anything else."""
    parts = label if isinstance(label, tuple) else re.split(r"[,\s]+", str(label).strip("[]() "))
    try:
        vector = tuple(map(float, parts))
    except (TypeError, ValueError):
        return None
    return vector if len(vector) == length and all(map(math.isfinite, vector)) else None


def vector_text(vector: Vector) -> str:
    """Write a vector in the shortest text that gives the same float32 numbers back."""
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
