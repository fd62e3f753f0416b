"""The tools that work in a trained model's latent space, written once for every generation."""

from sgan_lightning.latent.blending import blend
from sgan_lightning.latent.direction import Direction, load_direction, open_directions
from sgan_lightning.latent.discovery.finding import directions
from sgan_lightning.latent.dragging import DragStep, drag, drag_steps
from sgan_lightning.latent.editing import contact_sheet, edit, move
from sgan_lightning.latent.mixing import mix, mix_styles
from sgan_lightning.latent.projection.output import write_projections
from sgan_lightning.latent.projection.projector import Projection, encode, project
from sgan_lightning.latent.walks import interpolate
from sgan_lightning.models.latents import Latents, latents_of, load_latents
from sgan_lightning.models.model import picture, render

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
    "encode",
    "interpolate",
    "latents_of",
    "load_direction",
    "load_latents",
    "mix",
    "mix_styles",
    "move",
    "open_directions",
    "picture",
    "project",
    "render",
    "write_projections",
]
