"""One micro-batch on its way through one phase."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sgan_lightning.interfaces import Discriminator, Generator, Judgement, StyleGenerator
from sgan_lightning.training.acceleration import EAGER, Acceleration
from sgan_lightning.training.pairing import judge_together, may_judge_together
from sgan_lightning.training.phases import Phase

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule


@dataclass(frozen=True)
class Fakes:
    latents: Tensor
    images: Tensor


class TrainingPass:
    """Implements `interfaces.Pass`. It lives for one phase, so no result outlasts the weights it came from.

    The exception is asked for: with `keep_graph`, `drawn` can be `shared` with the generator's phase.
    """

    def __init__(
        self,
        module: "GANModule",
        phase: Phase,
        reals: Tensor,
        labels: Tensor,
        *,
        keep_graph: bool = False,
        shared: Fakes | None = None,
        acceleration: Acceleration = EAGER,
    ) -> None:
        self.module, self.phase, self.labels = module, phase, labels
        self.clock, self.generator, self.discriminator = module.clock, module.generator, module.discriminator
        self._differentiated = {kind for term in phase.regularizers.values() for kind in term.input_gradients}
        self._keep_graph, self._shared, self._acceleration = keep_graph, shared, acceleration
        self.reals = reals.detach().requires_grad_("reals" in self._differentiated)

    @cached_property
    def latents(self) -> Tensor:
        if self._shared is not None:
            return self._shared.latents
        return torch.randn(
            len(self.reals), self.generator.z_dim, device=self.reals.device, dtype=self.reals.dtype
        )

    @cached_property
    def drawn(self) -> Fakes:
        if self._shared is not None:
            return self._shared
        run = self._acceleration.run
        with torch.set_grad_enabled(self._keep_graph or self.phase.player == "generator"):
            if not isinstance(self.generator, StyleGenerator):
                return Fakes(self.latents, run(_generate, self.generator, self.latents, self.labels))
            track = self.phase.adversarial and self.phase.player == "discriminator"
            ws = self.styles(self.latents, self.labels, track)
            return Fakes(self.latents, run(_synthesize, self.generator, ws, track))

    @cached_property
    def fakes(self) -> Tensor:
        if self.phase.player == "generator":
            return self.drawn.images
        return self.drawn.images.detach().requires_grad_("fakes" in self._differentiated)

    @cached_property
    def augmented_reals(self) -> Tensor:
        return self.augment(self.reals)

    @cached_property
    def augmented_fakes(self) -> Tensor:
        return self.augment(self.fakes)

    @cached_property
    def real_judgement(self) -> Judgement:
        return self._judge(self.augmented_reals, self.labels, twice="reals" in self._differentiated)

    @cached_property
    def fake_judgement(self) -> Judgement:
        return self._judge(self.augmented_fakes, self.labels, twice="fakes" in self._differentiated)

    def styles(self, z: Tensor, labels: Tensor, track: bool = False) -> Tensor:
        assert isinstance(self.generator, StyleGenerator)
        return self.module.mixing(self.generator, z, labels, track)

    def augment(self, images: Tensor) -> Tensor:
        for augmentation in self.module.augmentations.values():
            images = augmentation(images, self.clock)
        return images

    def judge(self, images: Tensor, labels: Tensor) -> Judgement:
        return self.discriminator(self.augment(images), labels)

    def terms(self) -> Iterator[tuple[str, Tensor]]:
        """Each of the phase's terms, as a scalar."""
        if self.phase.adversarial:
            yield self.phase.player, self._adversarial()
        for name, regularizer in self.phase.regularizers.items():
            yield name, regularizer(self)

    def _judge(self, images: Tensor, labels: Tensor, twice: bool = False) -> Judgement:
        """Only an eager pass can be differentiated `twice`."""
        return (EAGER if twice else self._acceleration).run(_judge, self.discriminator, images, labels)

    def _judge_both(self) -> None:
        """Not under a gradient penalty, whose second derivative would cost double."""
        group = self.discriminator.group_size
        if may_judge_together(self.discriminator) and not (self._differentiated or len(self.reals) % group):
            fakes, reals = self.augmented_fakes, self.augmented_reals
            self.real_judgement, self.fake_judgement = judge_together(
                self._judge, reals, fakes, self.labels, group
            )

    def _adversarial(self) -> Tensor:
        if self.phase.player == "discriminator":
            self._judge_both()
        loss, fake = self.module.loss, self.fake_judgement.logits
        if self.phase.player == "discriminator":
            real = self.real_judgement.logits
            heads = [loss.discriminator(real[head], fake[head]) for head in fake]
        elif loss.relativistic:
            heads = [loss.generator(self.real_judgement.logits[head], fake[head]) for head in fake]
        else:
            heads = [loss.generator(None, logits) for logits in fake.values()]
        return torch.stack([head.mean() for head in heads]).sum()

    @torch.no_grad()
    def diagnostics(self) -> dict[str, Tensor]:
        """How the discriminator's main phase went."""
        real, fake = self.real_judgement, self.fake_judgement
        figures = {"logits/real": real.score.mean(), "logits/fake": fake.score.mean()}
        heads = [self.module.loss.overfitting(real.logits[head], fake.logits[head]) for head in real.logits]
        if known := [head for head in heads if head is not None]:
            figures["logits/overfitting"] = torch.stack(known).mean()
        return figures


# What is compiled.


def _generate(generator: Generator, z: Tensor, labels: Tensor) -> Tensor:
    return generator(z, labels)


def _synthesize(generator: StyleGenerator, ws: Tensor, track: bool) -> Tensor:
    return generator.synthesize(ws, track=track)


def _judge(discriminator: Discriminator, images: Tensor, labels: Tensor) -> Judgement:
    return discriminator(images, labels)
