"""Turns images, as people keep them, into the bytes that training reads."""

from sgan_lightning.data.decoding import Unreadable
from sgan_lightning.data.image_set import ImageSet, read_image
from sgan_lightning.data.labels import Labels
from sgan_lightning.data.opening import inspect_images, open_images
from sgan_lightning.data.settings import DataSettings, upgraded
from sgan_lightning.data.source import Listing, Source, is_source

__all__ = [
    "DataSettings",
    "ImageSet",
    "Labels",
    "Listing",
    "Source",
    "Unreadable",
    "inspect_images",
    "is_source",
    "open_images",
    "read_image",
    "upgraded",
]
