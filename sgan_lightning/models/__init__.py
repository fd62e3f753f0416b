"""Trained models: finding them, reading and writing every format, and sampling from them."""

from sgan_lightning.models.exporting import export
from sgan_lightning.models.labels import fit_labels, has_label_vectors, without_training_labels
from sgan_lightning.models.model import Model, load
from sgan_lightning.models.output.dataset import write_dataset
from sgan_lightning.models.output.pictures import write_grid, write_images
from sgan_lightning.models.reading import is_model, read_snapshot
from sgan_lightning.models.saved import restore, save

__all__ = [
    "Model",
    "export",
    "fit_labels",
    "has_label_vectors",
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
