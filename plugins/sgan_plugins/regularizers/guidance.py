"""Classifier guidance (Sauer et al., 2022, section 3.4)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec, Pass, Regularizer, Scheduled, device_scalar, value_at
from sgan_lightning.nn import Dense, normalize
from sgan_plugins.architectures.backbone import SMALL_VIT, Backbone, BackboneChoice


class ClassifierGuidance(Regularizer):
    """The cross-entropy of a classifier on the unaugmented fakes.

    Args:
        weight: How strongly the term counts. While a schedule holds it at 0, the classifier does not run.
        backbone: The frozen classifier, as a timm name or {model, size, taps, weights, pretrained}.
        head: A linear layer that learns your classes from the reals as training goes (fitted), or the
            backbone's own (pretrained), if your classes are the ones it knows, in its order.
    """

    player = "generator"
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        weight: Scheduled = 1,
        backbone: BackboneChoice = SMALL_VIT,
        head: Literal["fitted", "pretrained"] = "fitted",
    ) -> None:
        super().__init__()
        if not spec.classes:
            raise UserError(
                "Classifier guidance needs classes. Set data.conditional=true or regularizers.guidance=null."
            )
        self.weight, self.backbone = weight, Backbone(spec, backbone)
        self.head = None
        if head == "fitted":
            self.head = Dense(self.backbone.shapes[-1][0], spec.num_classes)
            torch.nn.init.zeros_(self.head.weight)  # so that it pulls nowhere until it has learned
        elif (known := self.backbone.network.num_classes) != spec.num_classes:
            raise UserError(
                f"{self.backbone.name} knows {known:,} classes of its own, and the data has "
                f"{spec.num_classes:,}. Set regularizers.guidance.head=fitted to learn yours."
            )

    def active(self, clock: Clock) -> bool:
        return value_at(self.weight, clock) > 0

    def forward(self, batch: Pass) -> Tensor:
        weight = device_scalar(self.weight, batch.clock, batch.fakes)
        if self.head is None:
            return weight * F.cross_entropy(self.backbone.classify(batch.fakes), batch.labels)
        # The head learns from reals alone; from fakes it would learn to agree with the generator.
        fixed = {name: parameter.detach() for name, parameter in self.head.named_parameters()}
        logits = torch.func.functional_call(self.head, fixed, (self._features(batch.fakes),))
        fit = F.cross_entropy(self.head(self._features(batch.reals.detach())), batch.labels)
        return weight * F.cross_entropy(logits, batch.labels) + (fit - fit.detach())

    def _features(self, images: Tensor) -> Tensor:
        return normalize(self.backbone.embed(images))
