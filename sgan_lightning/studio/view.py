"""From the positions of the controls to a latent."""

from collections.abc import Sequence
from dataclasses import dataclass

from sgan_lightning.latent import Direction, Latents, latents_of, mix_styles
from sgan_lightning.latent.editing import move
from sgan_lightning.latent.latents import for_model, with_noise
from sgan_lightning.models import Model


@dataclass(frozen=True)
class View:
    """All that decides a picture. Image A is a seed or an upload; it is mixed with B, and then edited."""

    checkpoint: int = -1
    seed: int = 0
    label: int | None = None
    upload: Latents | None = None  # takes the seed's place
    psi: float = 1
    noise: str = "const"
    seed_b: int = 1
    label_b: int | None = None
    layers_from_b: tuple[str, ...] = ()
    strengths: tuple[float, ...] = ()  # one for each direction
    edited_layers: str | None = None

    @property
    def a(self) -> "View":
        return View(self.checkpoint, self.seed, self.label, self.upload, self.psi)

    @property
    def b(self) -> "View":
        return View(self.checkpoint, self.seed_b, self.label_b, psi=self.psi)

    def __str__(self) -> str:
        """It names what the controls in the other tabs add."""
        parts = [f"Seed {self.seed}" if self.upload is None else "The upload"]
        if self.layers_from_b:
            parts.append(f"{' and '.join(self.layers_from_b)} layers from seed {self.seed_b}")
        if any(self.strengths):
            parts.append("edited")
        return ", ".join(parts)

    def latent(self, model: Model, directions: Sequence[Direction] = ()) -> Latents:
        if self.upload is None:
            latent = latents_of(model, [self.seed], label=self.label, psi=self.psi)
        else:
            latent = for_model(model, self.upload)
        if self.layers_from_b:
            latent = mix_styles(model, latent, self.b.latent(model), ",".join(self.layers_from_b))
        for direction, strength in zip(directions, self.strengths, strict=False):
            if strength:
                latent = move(model, latent, direction, strength, self.edited_layers)
        return with_noise(model, latent, self.noise, self.seed)
