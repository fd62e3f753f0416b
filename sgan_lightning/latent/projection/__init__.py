"""Projection: from an image back to the latent that draws it."""

from sgan_lightning.latent.projection.output import write_projections
from sgan_lightning.latent.projection.projector import Projector, project
from sgan_lightning.latent.projection.result import Projection

__all__ = ["Projection", "Projector", "project", "write_projections"]
