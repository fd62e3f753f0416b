"""Projection: from an image back to the latent that draws it."""
