"""Which class each image of a data set gets."""

import heapq
import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import repeat

from sgan_lightning.errors import UserError
from sgan_lightning.models.model import Model

Shares = Mapping[int | str, float]  # by class name or number, in any unit


def class_shares(model: Model, shares: Shares | None) -> dict[int, Fraction]:
    """Exact, summing to 1, by class index: equal if none are given, and empty if there are no classes."""
    if shares is None:
        return dict.fromkeys(range(model.spec.num_classes), Fraction(1, model.spec.num_classes or 1))
    if model.label_sample is not None or any(model.class_index(label) is None for label in shares):
        raise UserError("Shares are for classes, not label vectors. Give one vector with --label.")
    given = {model.class_index(label) or 0: share for label, share in shares.items()}
    if len(given) < len(shares):
        raise UserError("The shares name one class twice.")
    if not all(0 <= share < math.inf for share in given.values()) or not any(given.values()):
        raise UserError("Shares must be numbers from 0 up, and not all 0.")
    exact = {index: Fraction(str(share)) for index, share in sorted(given.items()) if share}
    total = sum(exact.values())
    return {index: share / total for index, share in exact.items()}


def class_order(shares: dict[int, Fraction]) -> Iterator[int | None]:
    """Endless, and in proportion wherever it is cut, so that a set can be stopped early or extended.

    This is Sainte-Laguë's rule for seats: the next goes to the least (2 · held + 1) / share.
    """
    if not shares:
        yield from repeat(None)
    queue = sorted((1 / share, index) for index, share in shares.items())
    while True:
        claim, index = queue[0]
        yield index
        heapq.heapreplace(queue, (claim + 2 / shares[index], index))
