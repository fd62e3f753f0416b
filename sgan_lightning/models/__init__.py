"""Trained models: finding them, reading and writing every format, and drawing from them."""

from sgan_lightning.models.conditioning import fit_labels, has_label_vectors, without_training_labels
from sgan_lightning.models.exporting import export
from sgan_lightning.models.generating import generate, write_dataset, write_grid, write_images
from sgan_lightning.models.model import Model, load
from sgan_lightning.models.reading import is_model, read_snapshot
from sgan_lightning.models.saved import restore, save
from sgan_lightning.models.summary import info

__all__ = [
    "Model",
    "export",
    "fit_labels",
    "generate",
    "has_label_vectors",
    "info",
    "is_model",
    "load",
    "read_snapshot",
    "restore",
    "save",
    "without_training_labels",
    "write_dataset",
    "write_grid",
    "write_images",
]
