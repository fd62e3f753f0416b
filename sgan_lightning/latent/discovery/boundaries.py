"""InterFaceGAN (Shen et al., 2020): the normal of a hyperplane that separates an attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.errors import UserError, suggest

FEWEST_EXAMPLES = 5


@dataclass(frozen=True)
class Labelled:
    """Latents [N, D], and for each attribute [N] scores: above 0 where it is present, and NaN if unknown."""

    codes: Tensor
    scores: Mapping[str, Tensor]
    guessed: bool = False  # by a classifier, so only the surer half is believed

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
        if candidate.casefold() == name.casefold():
            return candidate
    raise UserError(f"There is no attribute or class '{name}'. {suggest(name, known)}")


def boundary(present: Tensor, absent: Tensor) -> tuple[Tensor, float]:
    """A linear SVM's unit normal, which points towards `present`, and its cross-validated accuracy."""
    from sklearn.model_selection import cross_val_score
    from sklearn.svm import LinearSVC

    codes = torch.cat([present, absent]).double()
    # One scale for all axes keeps the angles. At unit length the margin is wide, so the normal follows
    # the way that latents really vary, and not some narrow axis that happens to separate them.
    codes -= codes.mean(0)
    codes /= codes.square().sum(1).mean().sqrt()
    truth = (torch.arange(len(codes)) < len(present)).numpy()
    svm = LinearSVC(dual=False, class_weight="balanced")
    accuracy = cross_val_score(svm, codes.numpy(), truth, cv=FEWEST_EXAMPLES, scoring="balanced_accuracy")
    normal = torch.from_numpy(svm.fit(codes.numpy(), truth).coef_[0])
    return normal / normal.norm(), float(accuracy.mean())


def interfacegan(
    labelled: Labelled, attribute: str, against: str | None, keep: Sequence[str]
) -> tuple[Tensor, dict[str, Any]]:
    """The normal for `attribute`, less its part along those of the attributes to `keep` as they are."""
    present, absent = labelled.sides(attribute, against)
    normal, accuracy = boundary(present, absent)
    if keep:
        others = torch.stack([boundary(*labelled.sides(name, None))[0] for name in keep], 1)
        normal = normal - others @ others.pinverse() @ normal
    if normal.norm() < 1e-3:
        raise UserError(f"Nothing is left of '{attribute}' once {', '.join(keep)} must stay. Keep fewer.")
    return normal, {"accuracy": accuracy, "examples": [len(present), len(absent)], "keep": list(keep)}
