"""Linear separability (Karras et al., 2019, section 4.2)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import find_extractor
from sgan_lightning.evaluation.extractors import OnnxAttributes, fit_probes
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import Generator, LocalPath, StyleGenerator
from sgan_lightning.interfaces.metric import Metric, Reference, Score, Trial
from sgan_plugins.metrics.common import Samples, Space, Spaces, check_spaces

MOST_LABELLED = 50000  # real images that a classifier is fitted to


def fit_attributes(features: Tensor, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """Fit a classifier for each label that varies. Return a function from features to logits [N, labels]."""
    present = labels > 0.5
    if present.shape[1] == 2 and (present[:, 0] != present[:, 1]).all():
        present = present[:, :1]  # two classes are one attribute
    if not (varies := present.any(0) & ~present.all(0)).any():
        raise UserError("Separability needs real images of at least two classes.")
    return fit_probes(features, present[:, varies])


def most_confident(logits: Tensor) -> Tensor:
    """Return the surer half of each answer. The surer half of all would lose a rare attribute."""
    order = logits.abs().argsort(descending=True, stable=True)
    sides = order[logits[order] > 0], order[logits[order] <= 0]
    return torch.cat([side[: (len(side) + 1) // 2] for side in sides])


def conditional_entropy(latents: Tensor, present: Tensor) -> float:
    """Return H(Y|X) in nats: what is left unknown of an attribute Y, given a linear SVM's guess X."""
    from scipy.stats import entropy
    from sklearn.preprocessing import scale
    from sklearn.svm import LinearSVC

    if present.all() or not present.any():
        return 0.0
    # Standardised, or the SVM's penalty would favour whichever space has the larger scale.
    inputs, truth = scale(latents.double().numpy()), present.numpy()
    guess = LinearSVC(dual=False, random_state=0).fit(inputs, truth).predict(inputs)
    joint = np.bincount(2 * guess + truth, minlength=4).reshape(2, 2)
    return float(entropy(joint.ravel()) - entropy(joint.sum(1)))


class LinearSeparability(Metric):
    """How well hyperplanes in a latent space split the images' attributes. The best score is 1.

    Args:
        samples: How many images to generate. The more confidently classified half is used.
        spaces: The latent spaces to score: z, w or both.
        classifier: An ONNX file that gives a logit for each attribute. By default one is fitted to labels.
        features: The extractor on which a classifier is fitted.
        weights: A local file of the extractor's weights, in place of a download.
        reference: Labelled images other than the training set: a source, or data settings.
    """

    higher_is_better, measures_quality = False, False

    def __init__(
        self,
        *,
        samples: Samples = 200000,
        spaces: Spaces = ("z", "w"),
        classifier: LocalPath | None = None,
        features: str = "dinov2",
        weights: LocalPath | None = None,
        reference: Reference = None,
    ) -> None:
        self.samples, self.spaces, self.reference = samples, spaces, reference
        self.labelled = classifier is None
        if classifier is None:
            self.extractor = find_extractor(features, weights)
        else:
            self.extractor = OnnxAttributes(user_path(classifier))

    def check(self, generator: Generator | None) -> None:
        check_spaces(generator, self.spaces)

    @property
    def names(self) -> list[str]:
        return [f"separability_{space}" for space in self.spaces]

    def measure(self, trial: Trial) -> dict[str, Score]:
        logits = trial.fake_features()
        if self.labelled:
            classify = fit_attributes(trial.real_features(MOST_LABELLED), trial.real_labels(MOST_LABELLED))
            logits = classify(logits)
        return {f"separability_{space}": self._score(trial, space, logits) for space in self.spaces}

    def _score(self, trial: Trial, space: Space, logits: Tensor) -> Score:
        def code(z: Tensor, labels: Tensor) -> Tensor:
            if space == "z":
                return torch.cat([z, labels], 1)  # all that w is made from
            assert isinstance(trial.generator, StyleGenerator)
            return trial.generator.map(z, labels)

        def unknown(attributes: Tensor) -> Tensor:
            (attribute,) = attributes.cpu()
            kept = most_confident(attribute)
            return torch.tensor([conditional_entropy(latents[kept], attribute[kept] > 0)])

        latents = trial.over_latents(f"Collecting latents in {space.upper()}", code)
        entropies = trial.over_rows(f"Separating attributes in {space.upper()}", logits.T.float(), 1, unknown)
        protocol = {"attributes": logits.shape[1]}
        return Score(math.exp(entropies.sum()), False, protocol, caveat=_caveat(logits, latents.shape[1]))


def _caveat(logits: Tensor, size: int) -> str | None:
    counts = (logits > 0).sum(0)
    rarer = torch.minimum(counts, len(logits) - counts)
    if constant := int((rarer == 0).sum()):
        return f"{constant} of {len(rarer)} attributes never vary in these images, and count as separated."
    if (fewest := int(rarer.min()) // 2) < size:
        return (
            f"An attribute has {fewest:,} examples, too few for {size:,} dimensions, "
            "where a hyperplane can split almost anything. The score comes out too low."
        )
    return None
