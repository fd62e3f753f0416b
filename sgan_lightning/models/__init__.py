"""Trained models: finding them, reading and writing every format, and drawing from them."""

from sgan_lightning.models.conditioning import has_label_vectors
from sgan_lightning.models.exporting import export
from sgan_lightning.models.generating import generate, write_dataset, write_grid, write_images
from sgan_lightning.models.model import Model, load
from sgan_lightning.models.reading import is_model, read_snapshot
from sgan_lightning.models.saved import restore, save
from sgan_lightning.models.summary import info

__all__ = [
    "Model",
    "export",
    "generate",
    "has_label_vectors",
    "info",
    "is_model",
    "load",
    "read_snapshot",
    "restore",
    "save",
    "write_dataset",
    "write_grid",
    "write_images",
]
