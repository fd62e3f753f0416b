"""One micro-batch on its way through the networks, in one phase."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from sgan_lightning.graphs import Call, call_eagerly
from sgan_lightning.interfaces import (
    Augmentation,
    Batch,
    Clock,
    Discriminator,
    Generator,
    Growable,
    ImageKind,
    Judgement,
    Loss,
    Regularizer,
    Scheduled,
    StyleGenerator,
    TrunkDiscriminator,
    declares,
    host_sync_is_free,
)
from sgan_lightning.training.phases import Phase
from sgan_lightning.training.players import PlayerState


@dataclass(frozen=True)
class StyleMixing:
    """Takes a micro-batch's later styles from second latents, by this chance (Karras et al., 2019)."""

    probability: float = 0
    replayable = True

    def __call__(
        self, generator: StyleGenerator, z: Tensor, labels: Tensor, track: bool = False, **extras: Tensor
    ) -> Tensor:
        ws = generator.broadcast(generator.map(z, labels, track=track, **extras))
        if not self.probability or generator.active_ws < 2:
            return ws
        mixes = torch.rand([], device=z.device) < self.probability
        cut, other = torch.randint(1, generator.active_ws, [], device=z.device), torch.randn_like(z)
        if host_sync_is_free(z) and not mixes:
            return ws
        later = mixes & (torch.arange(generator.num_ws, device=z.device) >= cut)
        other_ws = generator.broadcast(generator.map(other, labels, track=False, **extras))
        return other_ws.where(later[:, None], ws)


@dataclass(frozen=True)
class Parts:
    """All that a step knows of a variant. `GANModule.parts` gathers them afresh for each step."""

    generator: Generator
    discriminator: Discriminator
    average: Generator
    loss: Loss
    regularizers: Mapping[str, Regularizer]
    augmentations: Mapping[str, Augmentation]
    mixing: StyleMixing
    players: Mapping[str, PlayerState]
    phases: Sequence[Phase]
    share_fakes: bool
    micro_batch: Scheduled | Literal["auto"] | None
    clock: Clock

    @property
    def growable(self) -> list[Growable]:
        """The networks whose stage follows the clock. A frozen generator keeps its own."""
        networks = (self.generator, self.average, self.discriminator) if "generator" in self.players else ()
        return [network for network in networks if isinstance(network, Growable)]


class TrainingPass:
    """Computes each result when a term first asks for it. `interfaces.Pass` describes the results.

    A pass lives for one phase, so no result outlasts the weights that made it.
    """

    def __init__(self, parts: Parts, phase: Phase, batch: Batch, call: Call = call_eagerly) -> None:
        self.parts, self.phase, self.player, self._call = parts, phase, phase.player, call
        self.clock, self.generator, self.discriminator = parts.clock, parts.generator, parts.discriminator
        self._differentiated = {kind for term in phase.terms.values() for kind in term.input_gradients}
        self.reals = batch.images.detach().requires_grad_("reals" in self._differentiated)
        self.labels, self.extras, self._extras_for = batch.labels, batch.extras, batch.extras_for

    def network(self, player: str) -> nn.Module:
        return self.parts.players[player].network

    @cached_property
    def latents(self) -> Tensor:
        reals = self.reals
        return torch.randn(len(reals), self.generator.z_dim, device=reals.device, dtype=reals.dtype)

    @cached_property
    def fakes(self) -> Tensor:
        if self.player == "generator":
            return self._generate()
        with torch.no_grad():
            return self._generate().requires_grad_("fakes" in self._differentiated)

    @cached_property
    def augmented_reals(self) -> Tensor:
        return self.augment(self.reals, "reals")

    @cached_property
    def augmented_fakes(self) -> Tensor:
        return self.augment(self.fakes, "fakes")

    @cached_property
    def real_features(self) -> list[Tensor]:
        return self._call_for("reals")(_extract, self.discriminator, self.augmented_reals)

    @cached_property
    def fake_features(self) -> list[Tensor]:
        return self._call_for("fakes")(_extract, self.discriminator, self.augmented_fakes)

    @cached_property
    def real_judgement(self) -> Judgement:
        return self._paired[0] if self._paired else self._judgement("reals")

    @cached_property
    def fake_judgement(self) -> Judgement:
        return self._paired[1] if self._paired else self._judgement("fakes")

    def styles(self, z: Tensor, labels: Tensor, track: bool = False) -> Tensor:
        assert isinstance(self.generator, StyleGenerator)
        return self.parts.mixing(self.generator, z, labels, track, **self._extras_for(self.generator, len(z)))

    def augment(self, images: Tensor, kind: ImageKind | None = None) -> Tensor:
        for augmentation in self.parts.augmentations.values():
            images = augmentation.in_pass(images, self, kind)
        return images

    def judge(self, images: Tensor, labels: Tensor, *, augment: bool = True) -> Judgement:
        extras = self._extras_for(self.discriminator, len(images))
        own = {"augment": False} if self.discriminator.augments and not augment else {}
        return self.discriminator(self.augment(images) if augment else images, labels, **extras, **own)

    def terms(self) -> dict[str, Tensor]:
        return {name: term(self) for name, term in self.phase.terms.items()}

    @torch.no_grad()
    def logit_statistics(self) -> dict[str, Tensor]:
        """Return the mean logits, and the overfitting statistic that steers the augmentations."""
        real, fake, own = self.real_judgement, self.fake_judgement, self.discriminator.head_losses
        statistics = {"logits/real": real.score.mean(), "logits/fake": fake.score.mean()}
        heads = [
            own.get(head, self.parts.loss).overfitting(logits, fake.logits[head])
            for head, logits in real.logits.items()
        ]
        if known := [head for head in heads if head is not None]:
            statistics["logits/overfitting"] = torch.stack(known).mean()
        return statistics

    def share(self) -> dict[str, Any]:
        """Compute now, with their graphs, the results that stay valid while the discriminator learns."""
        fakes = self._generate()
        shared: dict[str, Any] = {"latents": self.latents, "fakes": fakes}
        self.fakes = fakes.detach().requires_grad_("fakes" in self._differentiated)
        if isinstance(self.discriminator, TrunkDiscriminator) and not self._differentiated:
            augmented = self.augment(fakes, "fakes")
            features = self._call(_extract, self.discriminator, augmented)
            self.augmented_fakes, self.fake_features = augmented.detach(), [x.detach() for x in features]
            shared |= {"augmented_fakes": augmented, "fake_features": features}
            shared |= {"augmented_reals": self.augmented_reals, "real_features": self.real_features}
        return shared

    def take(self, shared: Mapping[str, Any]) -> None:
        """Use what an earlier pass over the same reals has shared, as if it had been computed here."""
        names = ("latents", "fakes") if self._differentiated else shared
        vars(self).update({name: shared[name] for name in names})

    def _generate(self) -> Tensor:
        if not isinstance(self.generator, StyleGenerator):
            extras = self._extras_for(self.generator)
            return self._call(_forward, self.generator, self.latents, self.labels, extras)
        track = self.phase.name == "discriminator"
        return self._call(_synthesize, self.generator, self.styles(self.latents, self.labels, track), track)

    def _judgement(self, kind: ImageKind) -> Judgement:
        call, extras = self._call_for(kind), self._extras_for(self.discriminator)
        if isinstance(self.discriminator, TrunkDiscriminator):
            features = self.real_features if kind == "reals" else self.fake_features
            return call(_judge_features, self.discriminator, features, self.labels, extras)
        images = self.augmented_reals if kind == "reals" else self.augmented_fakes
        return call(_judge, self.discriminator, images, self.labels, extras)

    @cached_property
    def _paired(self) -> tuple[Judgement, Judgement] | None:
        """Judge reals and fakes in one pass where possible. A gradient penalty would then cost double."""
        network, group = self.discriminator, self.discriminator.group_size
        pairs = declares(network, "judges_together") and not isinstance(network, TrunkDiscriminator)
        if not pairs or self.phase.name != "discriminator" or self._differentiated or len(self.reals) % group:
            return None
        fakes = self.augmented_fakes
        reals = Batch(self.augmented_reals, self.labels, self._extras_for(network))
        return judge_together(
            lambda both: self._call(_judge, network, both.images, both.labels, both.extras),
            reals,
            fakes,
            group,
        )

    def _call_for(self, kind: ImageKind) -> Call:
        """Choose the eager or the compiled call. Only an eager one can be differentiated twice."""
        return call_eagerly if kind in self._differentiated else self._call


def judge_together(
    judge: Callable[[Batch], Judgement], reals: Batch, fakes: Tensor, group: int
) -> tuple[Judgement, Judgement]:
    """Judge the reals, and the fakes under the same labels, in one call that gives the results of two.

    The members of a `minibatch_stddev` group are evenly spread over a batch, so interleaving the two
    batches in `group` runs leaves every group as it was.
    """

    def join(first: Tensor, second: Tensor) -> Tensor:
        runs = group, len(first) // group
        return torch.cat([first.unflatten(0, runs), second.unflatten(0, runs)], 1).flatten(0, 1)

    extras = {name: join(extra, extra) for name, extra in reals.extras.items()}
    both = judge(Batch(join(reals.images, fakes), join(reals.labels, reals.labels), extras))

    def half(index: int) -> Judgement:
        def take(x: Tensor) -> Tensor:
            return x.unflatten(0, (group, 2, -1))[:, index].flatten(0, 1)

        others = (None if x is None else take(x) for x in (both.class_logits, both.features))
        return Judgement({head: take(logits) for head, logits in both.logits.items()}, *others)

    return half(0), half(1)


# These functions are compiled. Each has its own code, since the compiler keeps few versions of each.


def _forward(generator: Generator, z: Tensor, labels: Tensor, extras: Mapping[str, Tensor]) -> Tensor:
    return generator(z, labels, **extras)


def _synthesize(generator: StyleGenerator, ws: Tensor, track: bool) -> Tensor:
    return generator.synthesize(ws, track=track)


def _judge(network: Discriminator, images: Tensor, labels: Tensor, extras: Mapping[str, Tensor]) -> Judgement:
    return network(images, labels, **extras)


def _extract(network: TrunkDiscriminator, images: Tensor) -> list[Tensor]:
    return network.extract(images)


def _judge_features(
    network: TrunkDiscriminator, features: list[Tensor], labels: Tensor, extras: Mapping[str, Tensor]
) -> Judgement:
    return network.judge(features, labels, **extras)
