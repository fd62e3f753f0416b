"""From the positions of the controls to a latent."""

from collections.abc import Sequence
from dataclasses import dataclass

from sgan_lightning.latent import Direction, Latents, latents_of, load_direction, load_latents, mix_styles
from sgan_lightning.latent.editing import move
from sgan_lightning.latent.latents import with_noise
from sgan_lightning.models import Model
from sgan_lightning.studio.private import kept


@dataclass(frozen=True)
class View:
    """All that decides a picture. Image A, a seed or an upload, is mixed with B, edited and dragged.

    `upload`, `prompts` and `drags` hold names from `private.keep`.
    """

    checkpoint: int = -1
    seed: int = 0
    label: int | str | None = None
    upload: str | None = None  # takes the seed's place
    psi: float = 1
    noise: str = "const"
    seed_b: int = 1
    label_b: int | str | None = None
    layers_from_b: tuple[str, ...] = ()
    strengths: tuple[float, ...] = ()  # one for each direction
    prompts: tuple[tuple[str, float], ...] = ()  # each with its strength
    edited_layers: str | None = None
    drags: tuple[str, ...] = ()

    @property
    def a(self) -> "View":
        return View(self.checkpoint, self.seed, self.label, self.upload, self.psi)

    @property
    def b(self) -> "View":
        return View(self.checkpoint, self.seed_b, self.label_b, psi=self.psi)

    @property
    def source(self) -> str:
        """Names image A. Each has its own drags."""
        return self.upload or f"{self.seed}:{self.label}"

    def __str__(self) -> str:
        parts = [f"Seed {self.seed}" if self.upload is None else "The upload"]
        if self.layers_from_b:
            parts.append(f"{' and '.join(self.layers_from_b)} layers from seed {self.seed_b}")
        if any(self.strengths) or any(strength for _, strength in self.prompts):
            parts.append("edited")
        if self.drags:
            parts.append("dragged")
        return ", ".join(parts)

    def latent(self, model: Model, directions: Sequence[Direction] = ()) -> Latents:
        if self.upload is None:
            latent = latents_of(model, [self.seed], label=self.label, psi=self.psi)
        else:
            latent = load_latents(kept(self.upload, "upload"), model)
        if self.layers_from_b:
            latent = mix_styles(model, latent, self.b.latent(model), ",".join(self.layers_from_b))
        prompted = [(load_direction(kept(name, "prompt"), model), by) for name, by in self.prompts]
        for direction, strength in [*zip(directions, self.strengths, strict=False), *prompted]:
            if strength:
                latent = move(model, latent, direction, strength, self.edited_layers)
        for name in self.drags:
            latent = move(model, latent, load_direction(kept(name, "drag"), model), 1)
        return with_noise(model, latent, self.noise, self.seed)
