"""One micro-batch on its way through one phase."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.graphs import Call, call_eagerly
from sgan_lightning.interfaces import (
    Discriminator,
    Generator,
    ImageKind,
    Judgement,
    Network,
    StyleGenerator,
    TrunkDiscriminator,
    declares,
)
from sgan_lightning.training.batches import Batch
from sgan_lightning.training.pairing import judge_together
from sgan_lightning.training.phases import Phase

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule


class TrainingPass:
    """Implements `interfaces.Pass`. It lives for one phase, so no result outlasts its weights."""

    def __init__(self, module: "GANModule", phase: Phase, batch: Batch, call: Call = call_eagerly) -> None:
        self.module, self.phase, self.player, self._call = module, phase, phase.player, call
        self.clock, self.generator, self.discriminator = module.clock, module.generator, module.discriminator
        self._differentiated = {kind for term in phase.terms.values() for kind in term.input_gradients}
        self.reals = batch.images.detach().requires_grad_("reals" in self._differentiated)
        self.labels, self.extras = batch.labels, batch.extras

    def network(self, player: str) -> nn.Module:
        return self.module.players[player].network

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
        return self.module.mixing(
            self.generator, z, labels, track, **self._extras_for(self.generator, len(z))
        )

    def augment(self, images: Tensor, kind: ImageKind | None = None) -> Tensor:
        for augmentation in self.module.augmentations.values():
            images = augmentation.in_pass(images, self, kind)
        return images

    def judge(self, images: Tensor, labels: Tensor, *, augment: bool = True) -> Judgement:
        extras = self._extras_for(self.discriminator, len(images))
        return self.discriminator(self.augment(images) if augment else images, labels, **extras)

    def terms(self) -> dict[str, Tensor]:
        return {name: term(self) for name, term in self.phase.terms.items()}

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
        """Reals and fakes judged in one pass; None under a gradient penalty, which would cost double."""
        network, group = self.discriminator, self.discriminator.group_size
        pairs = declares(network, "judges_together") and not isinstance(network, TrunkDiscriminator)
        if not pairs or self.phase.name != "discriminator" or self._differentiated or len(self.reals) % group:
            return None
        fakes, reals = (
            self.augmented_fakes,
            Batch(self.augmented_reals, self.labels, self._extras_for(network)),
        )
        return judge_together(
            lambda both: self._call(_judge, network, both.images, both.labels, both.extras),
            reals,
            fakes,
            group,
        )

    def _call_for(self, kind: ImageKind) -> Call:
        """Choose the eager or the compiled call. Only an eager one can be differentiated twice."""
        return call_eagerly if kind in self._differentiated else self._call

    def _extras_for(self, network: Network, count: int | None = None) -> dict[str, Tensor]:
        if missing := [name for name in network.extras if name not in self.extras]:
            raise UserError(
                f"{type(network).__name__} needs '{missing[0]}' for each image, which neither the data nor "
                f"the {type(self.module).__name__} variant gives. Use that network's own recipe."
            )
        return {name: self.extras[name][:count] for name in network.extras}


# What is compiled. Each has its own code, because the compiler keeps only a few versions of one function.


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
