"""Work in a trained model's latent space, written once for every generation."""

from sgan_lightning.latent.archive import SUFFIXES, belongs_to, read_archive
from sgan_lightning.latent.blending import blend
from sgan_lightning.latent.direction import Direction, load_direction, opened_direction
from sgan_lightning.latent.discovery.finding import directions
from sgan_lightning.latent.dragging import DragStep, drag, drag_steps
from sgan_lightning.latent.editing import contact_sheet, edit
from sgan_lightning.latent.generating import generate
from sgan_lightning.latent.latents import Latents, latents_of, load_latents, render, with_noise
from sgan_lightning.latent.mixing import mix, mix_styles
from sgan_lightning.latent.points import AnyModel
from sgan_lightning.latent.projection import Projection, project, write_projections
from sgan_lightning.latent.projection.descent import Advance
from sgan_lightning.latent.projection.targets import open_targets
from sgan_lightning.latent.sheets import picture, save_picture
from sgan_lightning.latent.walks import interpolate

__all__ = [
    "SUFFIXES",
    "Advance",
    "AnyModel",
    "Direction",
    "DragStep",
    "Latents",
    "Projection",
    "belongs_to",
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
    "open_targets",
    "opened_direction",
    "picture",
    "project",
    "read_archive",
    "render",
    "save_picture",
    "with_noise",
    "write_projections",
]
