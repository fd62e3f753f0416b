"""Work in a trained model's latent space, written once for every generation."""

from sgan_lightning.latent.blending import blend
from sgan_lightning.latent.direction import Direction, load_direction
from sgan_lightning.latent.discovery.finding import directions
from sgan_lightning.latent.dragging import DragStep, drag, drag_steps
from sgan_lightning.latent.editing import contact_sheet, edit
from sgan_lightning.latent.generating import generate
from sgan_lightning.latent.latents import Latents, latents_of, load_latents, render
from sgan_lightning.latent.mixing import mix, mix_styles
from sgan_lightning.latent.projection import Projection, project, write_projections
from sgan_lightning.latent.sheets import picture
from sgan_lightning.latent.walks import interpolate

__all__ = [
    "Direction",
    "DragStep",
    "Latents",
    "Projection",
    "blend",
    "contact_sheet",
    "directions",
    "drag",
    "drag_steps",
    "edit",
    "generate",
    "interpolate",
    "latents_of",
    "load_direction",
    "load_latents",
    "mix",
    "mix_styles",
    "picture",
    "project",
    "render",
    "write_projections",
]
