"""Generators, discriminators and the adversarial loss between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces.clock import Clock
from sgan_lightning.interfaces.part import Part
from sgan_lightning.interfaces.replay import device_scalar, guarded
from sgan_lightning.interfaces.spec import ImageSpec

Noise: TypeAlias = Literal["const", "random", "none"]


class Network(Part, nn.Module, ABC):
    """A network that can be saved by its plugin's name. One with a setting of these names inherits its help.

    Args:
        z_dim: How many numbers the latent z has.
        channel_base: A layer at resolution r has channel_base / r channels.
        channel_max: No layer has more channels than this.
        channel_min: No layer has fewer channels than this.
        first_resolution: The smallest grid's longer side, rounded up to a power of two. By default the images
            are halved for as long as they can be, down to 4.
        conv_clamp: Activations are clamped to this size, which keeps float16 from overflowing.
        half_resolutions: How many of the highest resolutions use half precision on a GPU.
        freeze_layers: How many layers, from the image inwards, do not learn (Mo et al., 2020).
    """

    # Names among the batch's extras. Training, grids and scores pass them as keywords to `forward`, or to a
    # style generator's `map`. The tools have only seeds, so a generator must also work without them.
    extras: tuple[str, ...] = ()

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__()
        self.spec = spec


class Generator(Network):
    z_dim: int
    # Names in its state that were added after models had been saved, whose fingerprints must not change.
    not_in_fingerprint: tuple[str, ...] = ()

    @abstractmethod
    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        """Turn latents [N, z_dim] and labels [N, num_classes] into float32 images in about [-1, 1]."""


class StyleGenerator(Generator):
    """A mapping to W, and a synthesis that takes one w per layer.

    `track` asks for running statistics, such as the centre of W, to be updated. Training does so
    once a step, on the discriminator's fakes.

    Args:
        w_dim: How many numbers the intermediate latent w has.
        mapping_layers: How many layers the mapping network has.
        mapping_lr_multiplier: The mapping network learns at this multiple of the learning rate.
        w_avg_beta: How much of the running mean of w is kept at each step. Truncation pulls towards it.
    """

    w_dim: int
    num_ws: int

    @abstractmethod
    def map(self, z: Tensor, labels: Tensor, *, track: bool = False) -> Tensor:
        """Map latents [N, z_dim] to w [N, w_dim]."""

    @abstractmethod
    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        """Draw images from ws [N, num_ws, w_dim]."""

    @abstractmethod
    def w_centre(self, labels: Tensor) -> Tensor:
        """Return what truncation pulls towards: [w_dim], or [N, w_dim] if each class has its own centre."""

    def own_centre(self, w: Tensor, labels: Tensor) -> Tensor | None:
        """Return the centre [N, w_dim] of each w's mode, if W has modes. Truncation prefers it."""
        return None

    def encode(self, images: Tensor, labels: Tensor) -> Tensor | None:
        """Return a w [N, w_dim] near each image, if it can tell. Projection tries it as a start."""
        return None

    @property
    def active_ws(self) -> int:
        """How many rows of ws affect the image; fewer than all while growing."""
        return self.num_ws

    @property
    def noise_rows(self) -> dict[str, int]:
        """Each [H, W] buffer of constant noise, by name, and the row of ws that styles its layer.

        Projection and noise by layer put [N, 1, H, W] maps in the place of these buffers.
        """
        return {}

    @property
    def input_transform(self) -> Tensor | None:
        """The 3×3 buffer that moves a Fourier input, if there is one. Set it in place."""
        return None

    def broadcast(self, w: Tensor) -> Tensor:
        return w[:, None].expand(-1, self.num_ws, -1)

    def forward(self, z: Tensor, labels: Tensor, *, noise: Noise = "random", **extras: Any) -> Tensor:
        return self.synthesize(self.broadcast(self.map(z, labels, **extras)), noise=noise)


class Encoder(Network):
    """Inverts a style generator. Projection starts from the one that a model holds as `encoder`."""

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return ws [N, num_ws, w_dim] that draw nearly these images, and class logits [N, num_classes]."""


@dataclass(frozen=True)
class Judgement:
    """A discriminator's output for N images. A loss is averaged within a head and summed over heads."""

    logits: dict[str, Tensor]  # float32 [N, K] for each head
    class_logits: Tensor | None = None
    features: Tensor | None = None

    @property
    def score(self) -> Tensor:
        """One number an image, [N]: what a gradient penalty differentiates."""
        return torch.stack([head.mean(1) for head in self.logits.values()]).sum(0)


class Loss(Part, nn.Module, ABC):
    """An adversarial loss. It turns one head's logits [N, K] into values that training averages."""

    relativistic: bool = False  # the generator's term needs the real logits too

    @abstractmethod
    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor: ...

    @abstractmethod
    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor: ...

    def overfitting(self, real: Tensor, fake: Tensor) -> Tensor | None:
        """Measure overfitting, if this loss can: 0 if reals look like fakes, 1 if all are recognised."""
        return None


class Discriminator(Network):
    group_size: int = 1  # images judged together; micro-batches are multiples of it
    # Images affect each other only in `minibatch_stddev`, so reals and fakes may share a pass.
    judges_together: bool = False
    classifies: bool = False  # it gives class logits instead of looking at the labels
    augments: bool = False  # it augments on its own, unless `forward` is given `augment=False`

    @property
    def head_losses(self) -> Mapping[str, Loss]:
        """The heads that bring a loss of their own, in place of the run's."""
        return {}

    @abstractmethod
    def forward(self, images: Tensor, labels: Tensor) -> Judgement: ...


class TrunkDiscriminator(Discriminator):
    """Heads that learn on the features of a trunk that does not.

    The features stay valid while the heads learn, so with `share_fakes` both players use one pass of it.
    """

    @abstractmethod
    def extract(self, images: Tensor) -> list[Tensor]:
        """Compute the frozen trunk's features. No parameter that it uses may learn."""

    @abstractmethod
    def judge(self, features: list[Tensor], labels: Tensor, **extras: Tensor) -> Judgement: ...

    def forward(self, images: Tensor, labels: Tensor, **extras: Tensor) -> Judgement:
        return self.judge(self.extract(images), labels, **extras)


@dataclass(frozen=True)
class Stage:
    """How far a network has grown."""

    resolution: int
    alpha: float = 1.0  # the newest block's weight in the fade
    kimg: float = float("inf")  # since that block was added


class Growable(Network):
    """A network that holds every resolution from the start and runs up to `stage`, which is saved with it.

    In training mode a generator's images have the stage's size. In evaluation mode they are enlarged
    to the full size, so that nothing outside training has to know about growth.
    """

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__(spec)
        self.stage = Stage(spec.resolution)
        self.register_load_state_dict_pre_hook(_fully_grown_by_default)

    @property
    def is_growing(self) -> bool:
        """Whether it still differs from the network at `Stage(spec.resolution)`."""
        return self.stage.resolution < self.spec.resolution or self.stage.alpha < 1

    def fade(
        self, like: Tensor, weight: Callable[[Stage], float] = lambda stage: stage.alpha
    ) -> Tensor | None:
        """Return a fade's weight in `like`'s type, or None once it has reached 1. Replays follow it."""
        if guarded(lambda _: weight(self.stage) >= 1, Clock()):
            return None
        return device_scalar(lambda _: weight(self.stage), Clock(), like).to(like.dtype)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(astuple(self.stage), dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        resolution, alpha, kimg = state.tolist()
        self.stage = Stage(int(resolution), alpha, kimg)


def _fully_grown_by_default(network: Growable, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Read a state that has no stage, which was saved before its network could grow, as fully grown."""
    whole = torch.tensor(astuple(Stage(network.spec.resolution)), dtype=torch.float64, device="cpu")
    state.setdefault(f"{prefix}_extra_state", whole)
