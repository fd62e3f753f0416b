"""From images as people keep them to the bytes that training reads."""

from sgan_lightning.data.fitting import read_image
from sgan_lightning.data.image_set import ImageSet
from sgan_lightning.data.opening import inspect_images, open_images
from sgan_lightning.data.settings import DataSettings, upgraded
from sgan_lightning.data.sources import is_source

__all__ = ["DataSettings", "ImageSet", "inspect_images", "is_source", "open_images", "read_image", "upgraded"]
