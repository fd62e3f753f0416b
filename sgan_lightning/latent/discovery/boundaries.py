"""InterFaceGAN (Shen et al., 2020): the normal of a hyperplane that separates an attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import torch
from torch import Tensor

from sgan_lightning.errors import UserError, suggest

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
        """The latents that show `attribute`, and those that show `against` or else lack it."""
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


def find_name(name: str, known: Sequence[str]) -> str:
    for candidate in sorted(known, key=lambda candidate: candidate != name):
        if normalize("NFKC", candidate).casefold() == normalize("NFKC", name).casefold():
            return candidate
    raise UserError(f"There is no attribute or class '{name}'. {suggest(name, known)}")


def boundary(present: Tensor, absent: Tensor) -> tuple[Tensor, float]:
    """A linear SVM's unit normal, which points towards `present`, and its cross-validated accuracy.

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
    scores = [
        cross_val_score(svm, *examples, cv=FEWEST_EXAMPLES, scoring="balanced_accuracy").mean()
        for svm in svms
    ]
    chosen = next(index for index, score in enumerate(scores) if score >= max(scores) - ACCURACY_SLACK)
    normal = torch.from_numpy(svms[chosen].fit(*examples).coef_[0])
    return normal / normal.norm(), float(scores[chosen])


def interfacegan(
    labelled: Labelled, attribute: str, against: str | None, keep: Sequence[str]
) -> tuple[Tensor, dict[str, Any]]:
    """The normal for `attribute`, less its part along those of the attributes to `keep` as they are.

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
    return (length * normal / normal.norm()).float(), {
        "accuracy": accuracy,
        "examples": [len(present), len(absent)],
        "keep": list(keep),
    }
