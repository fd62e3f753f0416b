"""Attribute classifiers, which tell linear separability what each generated image shows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError


def fit_attributes(features: Tensor, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """A logistic regression for each label, as a function from features to logits [N, attributes]."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    present = (labels > 0.5).numpy()
    if present.shape[1] == 2 and (present[:, 0] != present[:, 1]).all():
        present = present[:, :1]  # two classes are one attribute
    attributes = [column for column in present.T if column.any() and not column.all()]
    if not attributes:
        raise UserError("Separability needs real images of at least two classes.")
    scaler = StandardScaler()
    inputs = scaler.fit_transform(features.numpy())
    probes = [LogisticRegression(C=0.01, max_iter=1000).fit(inputs, column) for column in attributes]

    def logits(features: Tensor) -> Tensor:
        inputs = scaler.transform(features.numpy())
        return torch.from_numpy(np.stack([probe.decision_function(inputs) for probe in probes], 1))

    return logits
