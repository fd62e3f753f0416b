"""Work in a trained model's latent space, written once for every generation."""

from sgan_lightning.latent.latents import Latents, latents_of, load_latents, render

__all__ = ["Latents", "latents_of", "load_latents", "render"]
