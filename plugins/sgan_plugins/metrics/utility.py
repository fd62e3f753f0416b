"""Whether generated images can teach a classifier (after Ravuri and Vinyals, 2019)."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Generator
from sgan_lightning.interfaces.metric import Reference, Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, Samples


class Utility(FeatureMetric):
    """A linear classifier's accuracy on held-out images, after learning from fakes, from reals or both.

    Args:
        held_out: Labelled real images that training never saw, on which the classifiers are tested.
    """

    names = ["utility", "utility_real", "utility_both", "label_fidelity"]  # noqa: RUF012
    higher_is_better, labelled = True, True

    def __init__(
        self,
        *,
        features: str = "resnet18",
        samples: Samples = 5000,
        reference_samples: Samples = 50000,
        held_out: Reference = None,
        **settings: Any,
    ) -> None:
        self.features, self.reference_samples, self.held_out = features, reference_samples, held_out
        super().__init__(samples=samples, **settings)

    def check(self, generator: Generator | None) -> None:
        if generator is not None and not generator.spec.classes:
            raise UserError("It needs a model with classes. Train one with data.conditional=true.")
        if self.held_out is None:
            raise UserError("It needs labelled images that training never saw: --held-out, or `held_out`.")

    def measure(self, trial: Trial) -> dict[str, Score]:
        assert trial.held_out is not None
        most = self.reference_samples
        real, fake, test = trial.real_classes(most), trial.fake_classes(), trial.held_out.real_classes()
        for kind, classes in ("generated", fake), ("held-out", test):
            if unknown := sorted(set(classes) - set(real)):
                raise UserError(f"The {kind} images have classes that the real ones lack: {some(unknown)}.")
        reals, fakes, tests = trial.real_features(most), trial.fake_features(), trial.held_out.real_features()
        if not fakes.isfinite().all():
            return dict.fromkeys(self.names, Score(np.nan, True))

        by_reals = _classify(reals, real, torch.cat([tests, fakes]))
        guesses = {
            "utility": _classify(fakes, fake, tests),
            "utility_real": by_reals[: len(test)],
            "utility_both": _classify(torch.cat([reals, fakes]), real + fake, tests),
        }
        values = {name: fmean(_recalls(test, guess).values()) for name, guess in guesses.items()}
        fidelity = _recalls(fake, by_reals[len(test) :])
        values["label_fidelity"] = fmean(fidelity.values())
        values |= {f"label_fidelity_{name}": value for name, value in fidelity.items()}

        counts = np.unique(test, return_counts=True)[1]
        caveat = (
            f"With {len(test):,} held-out images, an accuracy is uncertain by up to "
            f"±{np.sqrt((1 / counts).sum()) / len(counts):.3f} (two standard errors). "
            "Label fidelity is judged by the classifier of utility_real, which makes mistakes of its own."
        )
        return {
            name: Score(each, True, caveat=caveat if name == "utility" else None)
            for name, each in values.items()
        }


def _classify(features: Tensor, classes: Sequence[str], unknown: Tensor) -> np.ndarray:
    """Fit a logistic regression in which every class counts equally, and return its guesses for `unknown`."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(set(classes)) == 1:
        return np.full(len(unknown), classes[0])
    model = make_pipeline(
        StandardScaler(), LogisticRegression(C=0.01, max_iter=1000, class_weight="balanced")
    )
    return model.fit(features.numpy(), classes).predict(unknown.numpy())


def _recalls(classes: Sequence[str], guesses: np.ndarray) -> dict[str, float]:
    """Return the share of each class that was guessed right."""
    truth = np.array(classes)
    return {name: float((guesses[truth == name] == name).mean()) for name in sorted(set(classes))}
